//! Splits each metric into calls of aggregates and an expression over their results.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_expr::{Expr, cast};

use super::calls::{Planned, Site, States, column, pick_of};
use super::fill::is_on_a_line;
use super::inputs::Source;
use super::keys::KeyPlan;
use super::metrics::{CallPlan, Metrics, Operand, ResultPlan, Total};
use super::reach::{Cover, EventRange, Length, Pick, Reach};
use super::reads::BOUNDS;
use super::rolling::RollingPlan;
use crate::aggregate::function::{Hold, Stat};
use crate::error::refuse;
use crate::expr::{Division, Scope, external, refused, resolve};
use crate::job::metric::{Formula, StatedMetric};
use crate::job::rolling::Size;
use crate::job::spelled::spell;
use crate::names::ADDED;
use crate::names::{self, united};
use crate::window::GridPlan;
use crate::{Job, Message, Result, message};

/// The name of the leading column that only `--having` sees.
const EXTRA: &str = "#extra";

/// The windows that a metric's size is a part of.
#[derive(Clone, Copy)]
pub(super) enum Sizing<'a> {
    Grid(&'a GridPlan),
    Rolling(&'a RollingPlan),
    None,
}

impl Sizing<'_> {
    fn cover(self, size: Option<&Size>) -> Result<Cover> {
        match (self, size) {
            (Self::Rolling(rolling), size) => rolling.range(size).map(Cover::Events),
            (_, None) => Ok(Cover::Whole),
            (_, Some(Size::Rows(_))) => refuse!("a size in rows needs --rolling; give a duration, or leave it out"),
            (_, Some(Size::Range { .. })) => refuse!("a range needs --rolling; give a duration, or leave it out"),
            (Self::Grid(grid), Some(Size::Time(size))) => Ok(grid.steps_in(size)?.map_or(Cover::Whole, Cover::Steps)),
            (Self::None, Some(Size::Time(size))) => {
                refuse!("{size} needs windows with a --size and a --step; leave it out")
            }
        }
    }
}

/// All that a job's metrics are planned against.
pub(super) struct Setting<'a> {
    pub job: &'a Job,
    /// The columns inside an aggregate.
    pub rows: &'a Scope,
    /// Those outside one, if they are another input's.
    pub probe_rows: Option<&'a Scope>,
    /// The columns that `*` leaves out, because the output begins with them.
    pub leading: Vec<String>,
    pub bounds: &'a DataType,
    pub keys: &'a [KeyPlan],
    /// The output's column that is no bound, key or metric: a rolling job's time, or `is_final`.
    pub extra: Option<Field>,
    pub sizing: Sizing<'a>,
    pub hold: Hold,
    pub stop: &'a Arc<AtomicBool>,
}

impl<'a> Setting<'a> {
    /// The columns outside an aggregate, in a rolling job.
    fn own_rows(&self) -> &'a Scope {
        self.probe_rows.unwrap_or(self.rows)
    }
}

/// The columns that the metrics read, inside aggregates and outside them.
#[derive(Default)]
pub(super) struct Read {
    pub inside: Vec<Expr>,
    pub outside: Vec<Expr>,
}

struct Splitter<'a> {
    setting: &'a Setting<'a>,
    read: Read,
    metrics: Metrics,
    /// The bounds, the keys and the extra column.
    leading: Vec<FieldRef>,
    /// What the result that is being planned reads.
    operands: Vec<(Operand, FieldRef)>,
    /// The operands that are ordered by letter, because what they come from is.
    stated_text: Vec<String>,
    /// What the result that is being planned has turned out to be.
    is_having: bool,
    is_full: bool,
    is_held: bool,
}

pub(super) fn split(setting: &Setting<'_>) -> Result<(Metrics, Read)> {
    let job = setting.job;
    let mut splitter = Splitter::new(setting);
    for stated in &job.stage.metrics {
        for metric in splitter.expand(stated).map_err(|error| error.within(stated.place()))? {
            splitter.add_metric(&metric).map_err(|error| error.within(metric.place()))?;
            if stated.selector.is_some() || stated.is_star() {
                splitter.metrics.selected.extend(metric.names);
            }
        }
    }
    if let Some(having) = &job.stage.having {
        splitter.add_having(&Formula::Sql(having.clone())).map_err(|error| error.within(message!("--having")))?;
    }
    let Splitter { mut metrics, read, .. } = splitter;
    for state in &metrics.states.plans {
        let reach = &mut metrics.reaches[state.reach];
        reach.merges |= state.merges();
        reach.keeps_values |= state.keeps_values();
        reach.holds |= state.holds();
    }
    if job.stage.hold.is_some() && !metrics.holds() {
        refuse!("--hold has nothing to limit; it is for twavg, integral, duration, before, increase and rate");
    }
    Ok((metrics, read))
}

fn rewrite(expr: Expr, mut step: impl FnMut(Expr) -> Result<Transformed<Expr>>) -> Result<Expr> {
    let mut step = |expr| step(expr).map_err(external);
    panewise_sql::rewrite_down(expr, &mut step).map_err(refused)
}

/// An expression that is not looked into again.
fn finished(expr: Expr) -> Transformed<Expr> {
    Transformed::new(expr, true, TreeNodeRecursion::Jump)
}

impl<'a> Splitter<'a> {
    fn new(setting: &'a Setting<'a>) -> Self {
        let bounds = BOUNDS.map(|name| Field::new(name, setting.bounds.clone(), false));
        let keys = setting.keys.iter().map(|key| key.field.clone());
        let extra = setting.extra.clone().map(|extra| extra.with_name(EXTRA));
        let leading: Vec<_> = bounds.into_iter().chain(keys).chain(extra).map(Arc::new).collect();
        let metrics = Metrics {
            states: States::default(),
            reaches: vec![],
            fields: vec![],
            leading_types: leading.iter().map(|field| field.data_type().clone()).collect(),
            calls: vec![],
            call_types: vec![],
            call_texts: vec![],
            additions: Default::default(),
            results: vec![],
            reads_bounds: false,
            reads_keys: false,
            selected: vec![],
        };
        let read = Read::default();
        Self {
            setting,
            read,
            metrics,
            leading,
            operands: vec![],
            stated_text: vec![],
            is_having: false,
            is_full: false,
            is_held: false,
        }
    }

    /// The metrics that `stated` stands for: one for each column if it is `*` or has `columns(…)`, and else itself.
    fn expand(&self, stated: &StatedMetric) -> Result<Vec<StatedMetric>> {
        let Setting { job, rows, ref leading, .. } = *self.setting;
        let own = self.setting.own_rows().schema();
        if stated.is_star() {
            if !job.is_rolling() {
                refuse!("* is all of a row's columns, which needs --rolling; on a grid, write last(columns('.*'))");
            }
            let is_stated = |name: &str| {
                let is_itself = |other: &StatedMetric| other.names == [other.formula.to_string()];
                job.stage.metrics.iter().any(|other| is_itself(other) && other.names[0].eq_ignore_ascii_case(name))
            };
            let names = own.fields().iter().map(|field| field.name());
            let others = names.filter(|name| !(leading.contains(name) || is_stated(name) || name.starts_with(ADDED)));
            return Ok(others.map(|name| StatedMetric::of_column(name)).collect());
        }
        let of_both = stated.for_each_column(&united(rows.schema(), own))?;
        if self.setting.probe_rows.is_none() || stated.selector.is_none() {
            return Ok(of_both);
        }
        let (first, _) = self.resolve(&of_both[0].formula)?;
        let has_call = first.exists(|part| Ok(matches!(part, Expr::AggregateFunction(_)))).unwrap_or_default();
        stated.for_each_column(if has_call { rows.schema() } else { own })
    }

    fn add_metric(&mut self, metric: &StatedMetric) -> Result<()> {
        let (expr, division) = self.resolve(&metric.formula)?;
        let is_stated_text = self.setting.rows.rules().orders_by_letter(&expr);
        let call = if let Expr::AggregateFunction(call) = &expr { call.func.name().to_owned() } else { String::new() };
        let mut kind = self.add_result(expr, division, metric.size.as_ref(), &metric.place(), metric.names.len())?;
        let total = match &*call {
            "count" => Total::Count,
            "sum" => Total::Sum,
            _ if self.is_held => Total::Held,
            _ => Total::Neither,
        };
        if (kind.is_integer() || kind.is_decimal()) && is_on_a_line(self.setting.job, &metric.names[0], total) {
            kind = self.make_last_result_a_float()?;
        }
        if is_stated_text {
            self.stated_text.push(format!("#metric{}", self.metrics.fields.len()));
        }
        let kinds: Vec<_> = match (kind, metric.names.len()) {
            (kind, 1) => vec![kind],
            (DataType::Struct(fields), names) if fields.len() == names => {
                fields.iter().map(|field| field.data_type().clone()).collect()
            }
            (kind, names) => refuse!("{names} names need a struct of {names} fields, and the result is {kind}"),
        };
        let fields = metric.names.iter().zip(kinds).map(|(name, kind)| (Field::new(name, kind, true), total));
        self.metrics.fields.extend(fields);
        Ok(())
    }

    fn make_last_result_a_float(&mut self) -> Result<DataType> {
        let scope = self.scope_of_result()?;
        if let Some(result) = self.metrics.results.last_mut() {
            result.value = scope.build(cast(result.value.logical.clone(), DataType::Float64))?;
        }
        Ok(DataType::Float64)
    }

    /// The columns that the latest result is computed from.
    fn scope_of_result(&self) -> Result<Scope> {
        let rules = self.setting.rows.rules().clone().with_stated_text(&self.stated_text);
        Scope::new(Schema::new(Fields::from_iter(self.operands.iter().map(|(_, field)| field.clone()))), &rules)
    }

    fn add_having(&mut self, formula: &Formula) -> Result<()> {
        self.is_having = true;
        let (expr, division) = self.resolve(formula)?;
        match self.add_result(expr, division, None, &message!("--having"), 1)? {
            DataType::Boolean => Ok(()),
            kind => refuse!("a condition must be true or false, and this is {kind}; compare it with something"),
        }
    }

    /// Finds the formula's names among the input's columns and the output's so far.
    fn resolve(&self, formula: &Formula) -> Result<(Expr, Division)> {
        let events = self.setting.rows.schema();
        let Some(probes) = self.setting.probe_rows.map(Scope::schema) else { return self.resolve_in(formula, events) };
        // One name may have another type on each side, and the formula may make sense for only one of those.
        self.resolve_in(formula, &united(events, probes))
            .or_else(|error| self.resolve_in(formula, &united(probes, events)).map_err(|_| error))
    }

    fn resolve_in(&self, formula: &Formula, input: &Schema) -> Result<(Expr, Division)> {
        let functions = self.setting.job.functions();
        let with = |fields: &mut Vec<FieldRef>, field: &Field| {
            if fields.iter().all(|known| known.name() != field.name()) {
                fields.push(Arc::new(field.clone()));
            }
        };
        let mut fields = input.fields().to_vec();
        for field in &self.leading[..BOUNDS.len() + self.setting.keys.len()] {
            with(&mut fields, field);
        }
        let without_metrics = fields.len();
        let text = formula.to_string().to_lowercase();
        // An unnamed metric is named by its text, and the same text again is no mention of it.
        let is_word = names::is_word(&text);
        let may_be_named = |name: &str| {
            let name = name.to_lowercase();
            (is_word || name != text) && (text.contains(&name) || name.contains(['"', '`']))
        };
        let earlier = self.metrics.fields.iter().map(|(field, _)| field).chain(self.extra());
        for field in earlier.filter(|field| may_be_named(field.name())) {
            with(&mut fields, field);
        }
        // A metric may differ from a column only in case, and must not make that column's name ambiguous.
        let all = Schema::new(fields);
        resolve(formula, &all, functions).or_else(|error| {
            resolve(formula, &Schema::new(&all.fields()[..without_metrics]), functions).map_err(|_| error)
        })
    }

    fn extra(&self) -> Option<&Field> {
        self.setting.extra.as_ref().filter(|_| self.is_having)
    }

    /// Plans an expression that has so many output `columns`, and gives its type.
    fn add_result(
        &mut self,
        expr: Expr,
        division: Division,
        size: Option<&Size>,
        place: &Message,
        columns: usize,
    ) -> Result<DataType> {
        let Setting { rows, sizing, hold, stop, .. } = *self.setting;
        self.operands.clear();
        self.is_full = false;
        self.is_held = false;
        let cover = sizing.cover(size)?;
        let is_unbounded = matches!(cover, Cover::Events(range) if range.length == Length::Unbounded);
        let site = Site {
            scope: rows,
            division,
            place,
            reach: self.reach(cover),
            is_rolling: matches!(sizing, Sizing::Rolling(_)),
            only_grows: is_unbounded && matches!(sizing, Sizing::Rolling(rolling) if !rolling.inserts()),
            hold,
            stop,
        };
        let over = rewrite(expr, |expr| match expr {
            call @ Expr::AggregateFunction(_) => self.add_call(call, &site).map(finished),
            Expr::Column(bare) => self.bare_column(&bare.name, &site).map(finished),
            other => Ok(Transformed::no(other)),
        })?;
        for (index, field) in self.leading.iter().enumerate() {
            if over.column_refs().iter().any(|column| column.name == *field.name()) {
                self.operands.push((Operand::Leading(index), field.clone()));
            }
        }
        let scope = self.scope_of_result()?;
        let value = scope.compile(over, division)?;
        let kind = value.kind.clone();
        let first = self.metrics.fields.len();
        self.metrics.results.push(ResultPlan {
            value,
            schema: Arc::new(scope.schema().clone()),
            operands: self.operands.iter().map(|(operand, _)| *operand).collect(),
            place: place.into(),
            columns: first..first + columns,
            is_full: self.is_full,
        });
        Ok(kind)
    }

    fn reach(&mut self, cover: Cover) -> usize {
        let reaches = &mut self.metrics.reaches;
        reaches.iter().position(|reach| reach.cover == cover).unwrap_or_else(|| {
            reaches.push(Reach { cover, merges: false, keeps_values: false, holds: false });
            reaches.len() - 1
        })
    }

    fn add_call(&mut self, call: Expr, site: &Site<'_>) -> Result<Expr> {
        let call = rewrite(call, |expr| match expr {
            Expr::Column(inner) => self.inner_column(&inner.name, site.division).map(finished),
            other => Ok(Transformed::no(other)),
        })?;
        self.read.inside.push(call.clone());
        self.pass_on_stated_text(&call);
        // Only where there is a division does it matter what that gives.
        let text = spell(&call);
        let text = if site.division == Division::AsTyped && text.contains("/(") { text + " as typed" } else { text };
        let Expr::AggregateFunction(call) = call else { refuse!("{call} is not an aggregate") };
        let name = call.func.name().to_owned();
        let cover = match (self.metrics.reaches[site.reach].cover, pick_of(&call)?) {
            (Cover::Events(range), pick) => Cover::Events(EventRange { pick, ..range }),
            (cover, Pick::All) => cover,
            _ => refuse!(
                "{name}() goes by the place of a probe, so it needs --rolling; on a grid, use first() or last()"
            ),
        };
        let reach = self.reach(cover);
        let planned = self.metrics.states.add(call, &Site { reach, ..*site })?;
        let state = &self.metrics.states.plans[planned.state];
        self.is_full |= matches!(state.source, Source::Full(_));
        if let (Source::BuiltIn(_, setup), true) = (&state.source, state.holds()) {
            self.is_held = true;
            match (self.setting.sizing, cover) {
                (Sizing::None, _) => refuse!(
                    "{name}() holds a value across a window's edge, which sessions and bars do not share; use --size or --rolling"
                ),
                (_, Cover::Events(EventRange { length: Length::Unbounded | Length::Rows(_), .. }))
                    if matches!(setup.stats[planned.output], Stat::Rate(_)) =>
                {
                    refuse!("rate() needs a window with a length in time; give it one, as in '5m: rate(x)'")
                }
                _ => {}
            }
        }
        Ok(self.result_of(planned, format!("{cover}: {text}")))
    }

    /// Has the result of the next call ordered by letter, if its `source` is.
    fn pass_on_stated_text(&mut self, source: &Expr) {
        if self.setting.rows.rules().orders_by_letter(source) {
            self.stated_text.push(format!("#aggregate{}", self.metrics.calls.len()));
        }
    }

    /// What a name means inside an aggregate.
    fn inner_column(&self, name: &str, division: Division) -> Result<Expr> {
        let input = self.setting.rows.schema();
        let key = self.setting.keys.iter().find(|key| key.field.name() == name);
        match (names::column_if_any(input, name), key.and_then(|key| key.meaning(input, division))) {
            _ if input.index_of(name).is_ok() => Ok(column(name)),
            (_, Some(meaning)) => Ok(meaning),
            _ if BOUNDS.contains(&name) => refuse!(
                "{name} cannot be used inside an aggregate, because a row may be in several windows; use it outside"
            ),
            (Some(index), _) => Ok(column(input.field(index).name())),
            _ if self.setting.own_rows().schema().index_of(name).is_ok() => refuse!(
                "{name} is a column of the probes, and an aggregate sees only events; use it outside, as in \
                 {name} - avg(x), or match the sides on it with --key"
            ),
            _ => refuse!("{name} is a column of the output, so it cannot be used inside an aggregate; use it outside"),
        }
    }

    /// What a name means outside any aggregate.
    fn bare_column(&mut self, name: &str, site: &Site<'_>) -> Result<Expr> {
        let only = |names: Vec<&str>| names::only(&names, name);
        let fixed = &self.leading[..BOUNDS.len() + self.setting.keys.len()];
        let scope = self.setting.own_rows();
        // The events' spelling of a name may have been taken for the probes'.
        let is_of_events = site.scope.schema().index_of(name).is_ok();
        let own = names::column_if_any(scope.schema(), name).map(|index| scope.schema().field(index).name());
        let own = own.filter(|own| site.is_rolling && (is_of_events || *own == name));
        let is_own = own.is_some();
        let name = own.map_or(name, String::as_str);
        let metric = only(self.metrics.fields.iter().map(|(field, _)| field.name().as_str()).collect());
        // Of a probe's column and a metric that differ in case, the one that is spelled so is meant.
        let metric = metric.filter(|&index| !is_own || self.metrics.fields[index].0.name() == name);
        match only(fixed.iter().map(|field| field.name().as_str()).collect()) {
            Some(key) if key >= BOUNDS.len() && (!is_own || fixed[key].name() == name) => {
                self.metrics.reads_keys = true;
                Ok(column(fixed[key].name()))
            }
            Some(bound) if !is_own => self.bound(BOUNDS[bound]),
            _ if self.extra().is_some_and(|extra| extra.name() == name) => Ok(column(EXTRA)),
            _ if let Some(index) = metric => Ok(self.earlier_metric(index)),
            _ if is_own => {
                self.read.outside.push(column(name));
                self.pass_on_stated_text(&column(name));
                let site = Site { scope, reach: self.reach(Cover::Probe), ..*site };
                let planned = self.metrics.states.add_own(name, &site)?;
                Ok(self.result_of(planned, format!("{}: {name}", Cover::Probe)))
            }
            _ if site.is_rolling => refuse!(
                "{name} is a column of the events, and outside an aggregate a column is the probe's; put it in one, as \
                 in last({name}), or match the sides on it with --key"
            ),
            // An earlier job's output has columns such as `count(*)`.
            _ if !names::is_word(name) => refuse!(
                "the column \"{name}\" is outside any aggregate; put it in one, as in last(\"{name}\"), or make it a \
                 --key. If the column is not meant, put the expression in parentheses"
            ),
            _ => refuse!(
                "the column {name} is outside any aggregate; put it in one, as in last({name}), or make it a --key"
            ),
        }
    }

    fn bound(&mut self, name: &str) -> Result<Expr> {
        if name == BOUNDS[0] && matches!(self.setting.sizing, Sizing::Rolling(rolling) if rolling.start.is_none()) {
            refuse!("this window has no start in time; for that of its first event, use min() of the time");
        }
        self.metrics.reads_bounds = true;
        Ok(column(name))
    }

    fn earlier_metric(&mut self, index: usize) -> Expr {
        let (field, total) = &self.metrics.fields[index];
        self.is_held |= *total == Total::Held;
        self.operand(Operand::Field(index), format!("#metric{index}"), field.data_type().clone())
    }

    /// Notes a call that has been planned, and gives the column that stands for its result.
    fn result_of(&mut self, Planned { state, output, kind }: Planned, text: String) -> Expr {
        self.metrics.call_texts.push(text);
        self.metrics.call_types.push(kind.clone());
        let index = self.metrics.calls.len();
        self.metrics.calls.push(CallPlan { metric: self.metrics.results.len(), state, output });
        self.operand(Operand::Call(index), format!("#aggregate{index}"), kind)
    }

    fn operand(&mut self, operand: Operand, name: String, kind: DataType) -> Expr {
        if self.operands.iter().all(|(known, _)| *known != operand) {
            self.operands.push((operand, Arc::new(Field::new(&name, kind, true))));
        }
        column(&name)
    }
}
