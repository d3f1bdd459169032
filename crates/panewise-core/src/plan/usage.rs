//! What a job does with each column. That tells a reader whether `007` is a number, and whether an offset matters.

use std::collections::{BTreeMap, BTreeSet};

use arrow_schema::{DataType, Field, Schema};
use datafusion_expr::Expr;

use super::fill::is_on_a_line;
use super::metrics::Total;
use super::needs::{Need, Use, parts_of};
use super::paths::{narrowed, path_of, paths_below};
use super::reads::BOUNDS;
use crate::Job;
use crate::expr::resolve;
use crate::job::duration::{DAY, Length};
use crate::job::key::{StatedKey, formula_of};
use crate::job::metric::{Formula, StatedMetric};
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
    /// `afterwards` are expressions over the job's output. One that does not fit `input` is passed over.
    /// If `job` is for one side, `other` has the other's columns. It must run on the planning stack.
    pub(crate) fn of(job: &Job, input: &Schema, other: &Schema, afterwards: &[String]) -> Self {
        let both = united(input, other);
        let expanded = |metric: &StatedMetric| match metric.is_star() {
            true => input.fields().iter().map(|field| StatedMetric::of_column(field.name())).collect(),
            false => metric.for_each_column(&both).unwrap_or_default(),
        };
        let metrics: Vec<_> = job.stage.metrics.iter().flat_map(expanded).collect();
        let keys: Vec<_> =
            job.stage.keys.iter().filter_map(|key| Some((key, StatedKey::parse(key, input).ok()?))).collect();
        let key_name =
            |key: &StatedKey<'_>| if let StatedKey::Expression { name, .. } = key { name.clone() } else { None };
        let mut outputs: Vec<String> = BOUNDS.iter().chain(&["is_final"]).map(|name| (*name).into()).collect();
        outputs.extend(keys.iter().filter_map(|(_, key)| key_name(key)));
        outputs.extend(
            metrics.iter().flat_map(|metric| &metric.names).filter(|name| crate::names::is_word(name)).cloned(),
        );
        let mut walk = Walk::new(job, &both, outputs);

        // Later expressions name earlier ones, so they go first and tell what is done with those.
        let sql = |text: &str| Formula::Sql(text.into());
        for text in afterwards {
            walk.formula(&sql(formula_of(text)), Use::of(Need::AsWritten), Level::Output);
        }
        if let Some(text) = &job.stage.having {
            walk.formula(&sql(text), Use::of(Need::Value), Level::Output);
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
        Self { job, names, usage: Usage { paths: Some(vec![]), ..Usage::default() }, outputs: BTreeMap::new() }
    }

    fn take_output(&mut self, name: &str) -> Use {
        self.outputs.remove(&name.to_lowercase()).unwrap_or_default()
    }

    fn formula(&mut self, formula: &Formula, whole: Use, level: Level) {
        match resolve(formula, &self.names, self.job.functions()) {
            Ok((expr, _)) => self.expr(&expr, whole, level),
            Err(_) => self.usage.paths = None,
        }
    }

    fn expr(&mut self, expr: &Expr, whole: Use, level: Level) {
        let Some(path) = path_of(expr) else {
            let level = if matches!(expr, Expr::AggregateFunction(_)) { Level::Events } else { level };
            for (part, own) in parts_of(expr, whole) {
                self.expr(part, own, level);
            }
            return;
        };
        let uses = match level {
            Level::Events if self.job.side == Some(Side::Probes) => return,
            Level::Input | Level::Events => &mut self.usage.columns,
            Level::Output => &mut self.outputs,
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
