//! What a job does with each column. That tells a reader whether `007` is a number, and whether an offset matters.

use std::collections::{BTreeMap, BTreeSet};

use arrow_schema::{DataType, Field, Schema};
use datafusion_expr::Expr;
use panewise_sql::ast;

use super::fill::is_on_a_line;
use super::metrics::Total;
use super::needs::{Need, Use, parts_of};
use super::paths::{narrowed, path_of, paths_below};
use super::reads::BOUNDS;
use crate::Job;
use crate::expr::{leading_name, resolve, syntax_tree};
use crate::job::duration::{DAY, Length};
use crate::job::key::{StatedKey, formula_of};
use crate::job::metric::{Formula, StatedMetric};
use crate::job::over::{OverStep, OverValue};
use crate::job::stages::Node;
use crate::job::window_call::WindowFunction;
use crate::job::{Origin, Shape};
use crate::names::united;
use crate::sides::Side;
use crate::time::grammar::is_wall_time;

/// What a job does with the columns of its input.
#[derive(Debug, Default)]
pub struct Usage {
    /// By name in lower case.
    columns: BTreeMap<String, Use>,
    /// Each is a column, and the fields that lead down to a value that is read. `None` if some may be missing.
    paths: Option<Vec<Vec<String>>>,
}

impl Usage {
    /// `afterwards` are expressions over the job's output. If `job` is for one side, `other` has the other's columns.
    /// It must run on the planning stack.
    pub(crate) fn of(job: &Job, input: &Schema, other: &Schema, afterwards: &[String]) -> Self {
        Self::in_stages(job, |stage| stage.source.is_none(), input, other, afterwards)
    }

    /// The same for the look-up table `name`.
    pub(crate) fn of_table(job: &Job, name: &str, table: &Schema) -> Self {
        let reads_it = |stage: &Node| stage.job.stage.lookups.iter().any(|lookup| lookup.table == name);
        Self::in_stages(job, reads_it, table, &Schema::empty(), &[])
    }

    /// What the stages that `see_input` do with its columns, and later ones with what is passed on of them.
    fn in_stages(
        job: &Job,
        see_input: impl Fn(&Node) -> bool,
        input: &Schema,
        other: &Schema,
        afterwards: &[String],
    ) -> Self {
        let stages = job.stages();
        let mut all = Self::of_nothing();
        let mut of_outputs: Vec<_> = stages.iter().map(|_| Self::of_nothing()).collect();
        for stage in stages.iter().rev() {
            let later = of_outputs.pop().unwrap_or_default();
            let afterwards = if stage.has_output { afterwards } else { &[] };
            let known = if see_input(stage) { input } else { &Schema::empty() };
            let own = Self::in_stage(&stage.job, known, other, later, afterwards);
            if let Some(source) = stage.source {
                of_outputs[source].add(&own);
            }
            if see_input(stage) {
                all.add(&own);
            }
        }
        all
    }

    fn of_nothing() -> Self {
        Self { paths: Some(vec![]), ..Self::default() }
    }

    fn add(&mut self, other: &Self) {
        for (name, own) in &other.columns {
            let known = self.columns.entry(name.clone()).or_default();
            *known = known.and(*own);
        }
        self.paths = self.paths.take().zip(other.paths.clone()).map(|(own, other)| [own, other].concat());
    }

    /// `later` is what later stages do with this one's output.
    fn in_stage(job: &Job, input: &Schema, other: &Schema, later: Self, afterwards: &[String]) -> Self {
        let both = united(input, other);
        let expanded = |metric: &StatedMetric| match metric.is_star() {
            true => input.fields().iter().map(|field| StatedMetric::of_column(field.name())).collect(),
            false => metric.for_each_column(&both).unwrap_or_default(),
        };
        let metrics: Vec<_> = job.stage.metrics.iter().flat_map(expanded).collect();
        // A name that the input lacks may be one of a look-up table.
        let parsed = |key| StatedKey::parse(key, input).unwrap_or(StatedKey::Expression { formula: key, name: None });
        let keys: Vec<_> = job.stage.keys.iter().map(|key| (key, parsed(key))).collect();
        let key_name =
            |key: &StatedKey<'_>| if let StatedKey::Expression { name, .. } = key { name.clone() } else { None };
        let mut outputs: Vec<String> = BOUNDS.iter().chain(&["is_final"]).map(|name| (*name).into()).collect();
        outputs.extend(keys.iter().filter_map(|(_, key)| key_name(key)));
        outputs.extend(
            metrics.iter().flat_map(|metric| &metric.names).filter(|name| crate::names::is_word(name)).cloned(),
        );
        let mut walk = Walk::new(job, &both, outputs);
        walk.outputs = later.columns;

        // Later expressions name earlier ones, so they go first and tell what is done with those.
        let sql = |text: &str| Formula::Sql(text.into());
        for text in afterwards {
            walk.formula(&sql(formula_of(text)), Use::of(Need::AsWritten), Level::Output);
        }
        let over = job.stage.over.as_ref();
        if let Some(text) = job.stage.having.as_ref().or(over.and_then(|over| over.having.as_ref())) {
            walk.formula(&sql(text), Use::of(Need::Value), Level::Output);
        }
        for step in over.iter().flat_map(|over| &over.steps).rev() {
            walk.over_step(step);
        }
        for metric in metrics.iter().rev() {
            let is_filled = metric.names.iter().any(|name| is_on_a_line(job, name, Total::Neither));
            let own = Use::of(if is_filled { Need::Number } else { Need::AsWritten });
            let whole = metric.names.iter().fold(own, |whole, name| whole.and(walk.take_output(name)));
            walk.formula(&metric.formula, whole, Level::Output);
        }
        for (text, key) in &keys {
            let named = key_name(key).map(|name| walk.take_output(&name)).unwrap_or_default();
            let formula =
                if let StatedKey::Column(index) = key { input.field(*index).name() } else { formula_of(text) };
            walk.formula(&sql(formula), named.and(Use::of(Need::AsWritten)), Level::Input);
        }
        let mut time = Use::of(Need::Value).with_period(local_period(job));
        for bound in BOUNDS {
            time = time.with_period(walk.take_output(bound).period);
        }
        for text in job.time_parts(input) {
            walk.formula(&sql(text), time, Level::Input);
        }
        if let Shape::Bars { weight, .. } = &job.stage.shape {
            walk.formula(&sql(weight), Use::of(Need::Number), Level::Input);
        }
        let conditions = job.probe_condition().into_iter().chain(job.clocks.column.as_deref());
        let sides = [Side::Events, Side::Probes].into_iter().filter(|side| job.side.is_none_or(|own| own == *side));
        let conditions = conditions.chain(sides.filter_map(|side| job.filter_of(side)));
        for condition in conditions.map(sql).chain(job.stage.filter.clone()) {
            walk.formula(&condition, Use::of(Need::Value), Level::Input);
        }
        let matched =
            job.stage.lookups.iter().flat_map(|lookup| &lookup.on).flat_map(|on| [&on.of_input, &on.of_table]);
        for name in matched {
            walk.path(vec![name.clone()], Use::of(Need::AsWritten), Level::Input);
        }
        let told_apart = Use { is_told_apart: true, ..Use::of(Need::AsWritten) };
        match &job.stage.dedupe {
            Some(dedupe) if dedupe.is_star() => {
                for field in input.fields() {
                    walk.path(vec![field.name().clone()], told_apart, Level::Input);
                }
            }
            dedupe => {
                for text in dedupe.iter().flat_map(|dedupe| &dedupe.columns) {
                    walk.formula(&sql(text), told_apart, Level::Input);
                }
            }
        }
        walk.finish()
    }

    /// What the job does with a column. `None` if it is known not to read it.
    pub fn of_column(&self, name: &str) -> Option<Use> {
        let own = self.columns.get(&name.to_lowercase()).copied();
        own.or(self.paths.is_none().then_some(Use::of(Need::Value)))
    }

    /// The part that the job reads of a column of type `kind`.
    pub fn read_part(&self, column: &str, kind: &DataType) -> DataType {
        let Some(paths) = &self.paths else { return kind.clone() };
        narrowed(kind, &paths_below(paths.iter().map(Vec::as_slice), column))
    }
}

/// The [period](Use::period) of the job's windows and range.
fn local_period(job: &Job) -> Option<i64> {
    if job.time.from.iter().chain(&job.time.until).any(|time| is_wall_time(time)) {
        return Some(DAY);
    }
    let grid = job.stage.grid()?;
    match (grid.size.length, grid.step.length) {
        (Length::Elapsed(_), Length::Elapsed(_)) if grid.hours.is_empty() => {
            let has_local_origin = matches!(&grid.origin, Origin::At(origin) if is_wall_time(origin));
            grid.clock_period().map(|period| period.min(DAY)).or(has_local_origin.then_some(DAY))
        }
        _ => Some(DAY),
    }
}

/// Whose columns a name is looked for among first.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Input,
    /// Inside an aggregate, which of two inputs sees only the events.
    Events,
    Output,
    /// In an aggregate over the output of all keys.
    Over,
}

struct Walk<'a> {
    job: &'a Job,
    /// The input's columns, and then the output's.
    names: Schema,
    usage: Usage,
    /// The uses of names outside any aggregate, in lower case. Those that no output takes are the input's.
    outputs: BTreeMap<String, Use>,
}

impl<'a> Walk<'a> {
    fn new(job: &'a Job, input: &Schema, mut outputs: Vec<String>) -> Self {
        let mut taken: BTreeSet<_> = input.fields().iter().map(|field| field.name().to_lowercase()).collect();
        outputs.retain(|name| taken.insert(name.to_lowercase()));
        let outputs = outputs.into_iter().map(|name| Field::new(name, DataType::Null, true).into());
        let names = Schema::new(input.fields().iter().cloned().chain(outputs).collect::<Vec<_>>());
        Self { job, names, usage: Usage::of_nothing(), outputs: BTreeMap::new() }
    }

    fn take_output(&mut self, name: &str) -> Use {
        self.outputs.remove(&name.to_lowercase()).unwrap_or_default()
    }

    fn over_step(&mut self, step: &OverStep) {
        let whole = self.take_output(&step.name).and(Use::of(Need::AsWritten));
        let mut text = |text: &String, own: Use| self.formula(&Formula::Sql(text.clone()), own, Level::Output);
        let call = match &step.value {
            OverValue::Formula(formula) => return text(formula, whole),
            OverValue::Call(call) => call,
        };
        for part in &call.partition {
            text(part, Use::of(Need::AsWritten));
        }
        for (part, _) in &call.order {
            text(part, Use::of(Need::Value));
        }
        match &call.function {
            WindowFunction::Ranking(_) => {}
            WindowFunction::Shift { value, otherwise, .. } => {
                for part in [value].into_iter().chain(otherwise) {
                    text(part, whole);
                }
            }
            WindowFunction::Aggregate { call, .. } => self.formula(&Formula::Sql(call.clone()), whole, Level::Over),
        }
    }

    /// Takes the names in `text` that it does not know for columns. They are those of look-up tables and of other
    /// stages, or else the planner will refuse them.
    fn learn_names(&mut self, text: &str) {
        let Ok(mut tree) = syntax_tree(text) else { return };
        let mut fields = self.names.fields().to_vec();
        panewise_sql::visit_parts_down(&mut tree, &mut |expr| {
            let is_new = |name: &&ast::Ident| {
                fields.iter().all(|field| field.name().to_lowercase() != name.value.to_lowercase())
            };
            if let Some(name) = leading_name(expr).filter(is_new) {
                fields.push(Field::new(&name.value, DataType::Null, true).into());
            }
        });
        self.names = Schema::new(fields);
    }

    fn formula(&mut self, formula: &Formula, whole: Use, level: Level) {
        let mut resolved = resolve(formula, &self.names, self.job.functions());
        if let (Err(_), Formula::Sql(text)) = (&resolved, formula) {
            self.learn_names(text);
            resolved = resolve(formula, &self.names, self.job.functions());
        }
        match resolved {
            Ok((expr, _)) => self.expr(&expr, whole, level),
            Err(_) => self.usage.paths = None,
        }
    }

    fn expr(&mut self, expr: &Expr, whole: Use, level: Level) {
        let Some(path) = path_of(expr) else {
            let reads_rows = matches!(expr, Expr::AggregateFunction(_)) && level != Level::Over;
            let level = if reads_rows { Level::Events } else { level };
            for (part, own) in parts_of(expr, whole) {
                self.expr(part, own, level);
            }
            return;
        };
        self.path(path, whole, level);
    }

    fn path(&mut self, path: Vec<String>, whole: Use, level: Level) {
        let uses = match level {
            Level::Events if self.job.side == Some(Side::Probes) => return,
            Level::Input | Level::Events => &mut self.usage.columns,
            Level::Output | Level::Over => &mut self.outputs,
        };
        let known = uses.entry(path[0].to_lowercase()).or_default();
        *known = known.and(whole);
        if let Some(paths) = &mut self.usage.paths {
            paths.push(path);
        }
    }

    fn finish(mut self) -> Usage {
        for (name, own) in self.outputs.into_iter().filter(|_| self.job.side != Some(Side::Events)) {
            let known = self.usage.columns.entry(name).or_default();
            *known = known.and(own);
        }
        if self.job.time.tz.is_some() {
            for own in self.usage.columns.values_mut() {
                own.period = None;
            }
        }
        self.usage
    }
}
