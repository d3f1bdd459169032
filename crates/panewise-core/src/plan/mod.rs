//! A job bound to a schema: everything that is decided before the first row.

mod calls;
mod dedupe;
mod fill;
mod full;
mod horizon;
mod input;
mod inputs;
mod keys;
mod lookup;
mod metrics;
mod needs;
pub(crate) mod order;
mod over;
mod paths;
mod reach;
mod reads;
mod rolling;
mod running;
mod sources;
mod split;
mod stages;
mod usage;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow_array::StringArray;
use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef};
pub(crate) use dedupe::DedupePlan;
pub(crate) use fill::{FillPlan, Filler};
pub use horizon::Horizon;
pub(crate) use input::InputPlan;
pub(crate) use inputs::{Feed, Inputs, Source, StatePlan};
pub(crate) use keys::KeyPlan;
pub(crate) use lookup::Widened;
pub(crate) use metrics::{CallPlan, Metrics, with_one_nan};
pub use needs::{Need, Use};
pub(crate) use over::{Aggregation, CallStep, Computation, OverPlan, OverStep, OverValue};
pub(crate) use reach::{Cover, EventRange, Length, Pick, Reach};
pub(crate) use reads::BOUNDS;
pub(crate) use rolling::RollingPlan;
use sources::Sources;
use split::{Setting, Sizing};
pub(crate) use stages::{Link, StagePlan, plan_stages};
pub use usage::Usage;

use crate::aggregate::function::{Form, Hold, exact_sum_type};
use crate::error::{catching, refuse};
use crate::expr::{Compiled, Rules};
use crate::job::duration::Span;
use crate::job::{Label, Shape};
use crate::key::KeyCodec;
use crate::sides::Side;
use crate::time::{TimeAxis, strict_cast};
use crate::watermark::Rule;
use crate::window::{GridPlan, Window, Windower};
use crate::{Error, Job, Message, Result, message};

#[derive(Debug)]
pub(crate) enum Windows {
    Grid(Box<GridPlan>),
    Sessions {
        gap: i64,
    },
    /// `weight` is an index into the inputs.
    Bars {
        weight: usize,
        threshold: Threshold,
    },
    Rolling(RollingPlan),
}

/// Exact weights are summed exactly, in the units of their type.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Threshold {
    Exact(i128),
    Float(f64),
}

#[derive(Debug)]
pub(crate) struct Plan {
    pub job: Job,
    /// The only input, or that of the events.
    pub input: InputPlan,
    pub probes: Option<InputPlan>,
    /// What tells the probes among the rows of one input.
    pub at: Option<Compiled>,
    pub axis: TimeAxis,
    /// `--from` and `--until`, in ticks.
    pub range: (Option<i64>, Option<i64>),
    pub keys: KeyCodec,
    pub dedupe: Option<DedupePlan>,
    pub windows: Windows,
    is_closed_right: bool,
    pub rule: Rule,
    /// How far a key's watermark trails the stream under `--force-trigger`.
    pub force_trigger: Option<i64>,
    pub update: Option<i64>,
    /// For how many ticks a value is held, if any is.
    pub hold: Option<i64>,
    pub metrics: Metrics,
    pub fill: Option<FillPlan>,
    pub output: SchemaRef,
    /// Whether a rolling job gives its keys of text as dictionaries, for a writer that stores them so.
    pub packs_text_keys: bool,
    pub rules: Rules,
    pub role: Role,
}

/// What a stage is to the others.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Role {
    /// Whether an earlier stage raises its watermark for all keys.
    pub follows_source: bool,
    /// Whether a later stage asks for its frontier, and whether for that of each key.
    pub tells_frontier: bool,
    pub gives_heartbeats: bool,
}

/// Runs `work` on a stack deep enough for the deepest expression allowed.
pub(crate) fn on_planning_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(256 << 20).spawn_scoped(scope, || catching(work))?;
        let outcome = thread.join().unwrap_or_else(|_| Err(String::new()));
        outcome.unwrap_or_else(|message| refuse!("an expression could not be planned: {message}"))
    })
}

impl Job {
    /// The indices of the columns of `schema` that the job reads, in order.
    pub fn columns(&self, schema: &SchemaRef) -> Result<Vec<usize>> {
        self.columns_of(Side::Events, schema, None)
    }

    pub(crate) fn columns_of(&self, side: Side, input: &SchemaRef, probes: Option<&SchemaRef>) -> Result<Vec<usize>> {
        let stages = plan_stages(self, input, probes, &Arc::default())?;
        let reading = stages.iter().filter(|stage| stage.link.is_none());
        let columns: BTreeSet<_> = reading.flat_map(|stage| stage.plan.input_of(side).columns_read()).collect();
        Ok(columns.into_iter().collect())
    }
}

impl Plan {
    /// `error` as it leaves the library.
    pub fn spelled(&self, error: Error) -> Error {
        error.spelled(self.job.spelling())
    }

    /// It must run on the planning stack.
    fn bind(job: &Job, input: &SchemaRef, probes: Option<&SchemaRef>, stop: &Arc<AtomicBool>) -> Result<Self> {
        let rules = Rules::of(job)?;
        let mut sources = match probes {
            Some(probes) => Sources::of_two(job, input, probes, &rules)?,
            None => Sources::of_one(job, input, &rules)?,
        };
        let axis = sources.axis.clone();
        let bound = |flag: &Message, text: &Option<String>| {
            text.as_ref().map(|text| Ok::<_, Error>(axis.ceil(axis.parse(flag, text)?))).transpose()
        };
        let range = (bound(&message!("--from"), &job.time.from)?, bound(&message!("--until"), &job.time.until)?);
        if range.0.zip(range.1).is_some_and(|(from, until)| from >= until) {
            refuse!("--from must be before --until");
        }
        let weight = match &job.stage.shape {
            Shape::Bars { weight, .. } => Some(sources.input.value(job, message!("--weight"), weight)?),
            _ => None,
        };
        let keys = KeyCodec::new(sources.input.plan.keys.iter().map(|key| key.field.clone()).collect())?;
        check_names(BOUNDS.into_iter().chain(keys.fields.iter().map(|key| key.name().as_str())))?;

        let grid = match &job.stage.shape {
            Shape::Grid(shape) => Some(GridPlan::new(shape, &axis)?),
            _ => None,
        };
        let (rule, force_trigger) = rule(job, &axis, grid.as_ref())?;
        let update = job.stage.update().zip(grid.as_ref());
        let update = update.map(|(update, grid)| grid.update_ticks(update)).transpose()?;
        let is_in_order = job.clocks.lateness.as_ref().is_some_and(|lateness| lateness.length.least_nanos() == 0);
        let are_probes_events = sources.probes.is_none() && sources.at.is_none();
        let rolling = match &job.stage.shape {
            Shape::Rolling(shape) => Some(RollingPlan::new(shape, axis.tick, are_probes_events, is_in_order)?),
            _ => None,
        };
        let hold = hold(job, &axis)?;
        let time_name = sources.of_probes().plan.time_name.clone();
        let (mut metrics, read) = split::split(&Setting {
            job,
            leading: sources.of_probes().plan.leading_columns(),
            rows: &sources.input.scope,
            probe_rows: sources.probes.as_ref().map(|probes| &probes.scope),
            bounds: &axis.bounds,
            keys: &sources.input.plan.keys,
            extra: extra_column(job, &time_name, &axis),
            sizing: grid.as_ref().map(Sizing::Grid).or(rolling.as_ref().map(Sizing::Rolling)).unwrap_or(Sizing::None),
            hold,
            stop,
        })?;
        let windows = match (&job.stage.shape, grid, weight) {
            _ if let Some(rolling) = rolling => Windows::Rolling(rolling),
            (Shape::Sessions { gap }, ..) => Windows::Sessions { gap: gap.ticks(axis.tick)? },
            (Shape::Bars { threshold, .. }, _, Some(weight)) => bars(weight, threshold, &mut metrics.states.inputs)?,
            (_, Some(grid), _) => Windows::Grid(Box::new(grid)),
            _ => refuse!("the job has no windows"),
        };
        for call in &read.inside {
            sources.input.plan.reads.note(call);
        }
        for column in &read.outside {
            sources.of_probes().plan.reads.note(column);
        }
        Ok(Self {
            rules,
            role: Role::default(),
            dedupe: DedupePlan::new(job, &sources.input.plan, axis.tick)?,
            job: job.clone(),
            input: sources.input.plan.finished(),
            probes: sources.probes.map(|probes| probes.plan.finished()),
            at: sources.at,
            fill: FillPlan::new(job, &metrics.fields)?,
            output: output_schema(job, &time_name, &axis, &keys.fields, &metrics)?,
            packs_text_keys: false,
            axis,
            range,
            keys,
            windows,
            is_closed_right: job.stage.grid().is_some_and(|grid| grid.closed_right),
            rule,
            force_trigger,
            update,
            hold: metrics.holds().then_some(hold.limit),
            metrics,
        })
    }

    /// The input that rows of `side` are from.
    pub fn input_of(&self, side: Side) -> &InputPlan {
        self.probes.as_ref().filter(|_| side == Side::Probes).unwrap_or(&self.input)
    }

    pub fn has_keys(&self) -> bool {
        !self.keys.fields.is_empty()
    }

    pub fn has_system_time(&self) -> bool {
        self.input.time.is_empty()
    }

    /// Whether nothing closes a window before the flush, unless the host does.
    pub fn waits_for_flush(&self) -> bool {
        let is_driven = self.rule.key_lag.or(self.rule.stream_lag).or(self.update).is_some();
        !is_driven
            && !self.role.follows_source
            && !self.rolling().is_some_and(|rolling| rolling.answers_on_arrival)
            && !matches!(self.windows, Windows::Bars { .. })
    }

    /// Whether it makes threshold bars by event time, so that all rows wait for the flush.
    pub fn sorts_rows(&self) -> bool {
        matches!(self.windows, Windows::Bars { .. }) && self.job.clocks.lateness.is_none() && !self.has_system_time()
    }

    /// The earliest time that can change a window from `--from` on. `None` if any can.
    pub fn earliest_needed(&self) -> Option<i64> {
        let from = self.range.0?;
        let earliest = match &self.windows {
            // Whether a row is kept can depend on one of any age, by way of those between.
            _ if self.dedupe.as_ref().is_some_and(|dedupe| dedupe.within > 0) => return None,
            Windows::Grid(_) if self.fill.as_ref().is_some_and(FillPlan::looks_back) => return None,
            Windows::Grid(_) | Windows::Bars { .. } => from,
            Windows::Sessions { .. } => return None,
            Windows::Rolling(rolling) => from.saturating_add(rolling.start?.min(0)),
        };
        match self.hold {
            Some(i64::MAX) => None,
            hold => Some(earliest.saturating_sub(hold.unwrap_or(0))),
        }
    }

    /// For how many ticks a row can matter to later ones besides those of its windows: as a held value, or as the first
    /// of some duplicates.
    pub fn remembers_for(&self) -> Option<i64> {
        // A row of the same instant is late once the cell of the first has closed, if it is in one that a clock closes.
        let closes_with_cell = match &self.windows {
            Windows::Grid(grid) => !grid.has_gaps,
            Windows::Sessions { .. } => true,
            Windows::Bars { .. } | Windows::Rolling(_) => false,
        };
        let dedupe = self.dedupe.as_ref().filter(|dedupe| dedupe.within > 0 || !closes_with_cell);
        self.hold.max(dedupe.map(|dedupe| dedupe.within.saturating_add(1)))
    }

    /// Whether `--from` lets a window be output. A session that was under way then is output whole.
    pub fn is_chosen(&self, window: Window) -> bool {
        self.range.0.is_none_or(|from| match self.windows {
            Windows::Sessions { gap } => window.end - gap >= from,
            _ => window.start >= from,
        })
    }

    /// Whether a pane is in several windows.
    pub fn overlaps(&self) -> bool {
        self.grid().is_some_and(|grid| !grid.tumbling)
    }

    /// The time that every key is filled from.
    pub fn first_filled(&self) -> Option<i64> {
        self.fill.as_ref().and(self.range.0)
    }

    pub fn windower(&self) -> Windower {
        match &self.windows {
            Windows::Grid(grid) => Windower::on_grid(grid, self.is_closed_right),
            Windows::Sessions { gap } => Windower::of_sessions(*gap),
            // A row claims no time of its own.
            Windows::Bars { .. } | Windows::Rolling(_) => Windower::of_sessions(0),
        }
    }

    /// Whether a row itself can cause output for its key, apart from moving the stream's clock.
    pub fn has_row_events(&self) -> bool {
        self.rule.key_lag.is_some()
            || self.update.is_some()
            || self.first_filled().is_some()
            || self.fills_on_a_line()
            || self.rolling().is_some()
    }

    pub fn fills_on_a_line(&self) -> bool {
        self.fill.as_ref().is_some_and(|fill| !fill.lines.is_empty())
    }

    pub fn rolling(&self) -> Option<&RollingPlan> {
        if let Windows::Rolling(rolling) = &self.windows { Some(rolling) } else { None }
    }

    pub fn grid(&self) -> Option<&GridPlan> {
        if let Windows::Grid(grid) = &self.windows { Some(grid) } else { None }
    }

    /// What is taken from a time to make it an instant. See [`Grid`](crate::window::Grid).
    pub fn shift(&self) -> i64 {
        self.is_closed_right.into()
    }
}

fn rule(job: &Job, axis: &TimeAxis, grid: Option<&GridPlan>) -> Result<(Rule, Option<i64>)> {
    if matches!(job.stage.shape, Shape::Bars { .. }) {
        return Ok((Rule::default(), None));
    }
    let ticks = |span: &Option<Span>| span.as_ref().map(|span| span.ticks(axis.tick)).transpose();
    let clocks = &job.clocks;
    let lateness = ticks(&clocks.lateness)?;
    let forced = ticks(&clocks.force_trigger)?;
    let emit_early = job.stage.grid().and_then(|grid| grid.emit_early.clone());
    let early = ticks(&emit_early)?.unwrap_or(0);
    if let (Some(span), Some(lateness), Some(grid)) = (&emit_early, lateness, grid)
        && early >= lateness + grid.step
    {
        refuse!("{span} would close windows before they begin; it must be less than --lateness plus the step");
    }
    let (key_lag, stream_lag) =
        if clocks.stream_clock { (None, lateness.into_iter().chain(forced).min()) } else { (lateness, forced) };
    let by_row = clocks.row_rule || matches!(job.stage.shape, Shape::Rolling(_));
    Ok((Rule { key_lag, stream_lag, early, by_row }, forced))
}

fn hold(job: &Job, axis: &TimeAxis) -> Result<Hold> {
    let ticks = |span: &Option<Span>| span.as_ref().map(|span| span.ticks(axis.tick)).transpose();
    // Under the other rule, a row may be anywhere in an open window.
    let disorder = if job.clocks.row_rule { ticks(&job.clocks.lateness)? } else { None };
    Ok(Hold { limit: ticks(&job.stage.hold)?.unwrap_or(i64::MAX), disorder, tick: axis.tick })
}

/// The output's column that is no bound, key or metric, and is the same in every run.
fn extra_column(job: &Job, time_name: &str, axis: &TimeAxis) -> Option<Field> {
    match job.stage.shape {
        Shape::Rolling(_) => Some(Field::new(time_name, axis.bounds.clone(), false)),
        _ => job.stage.update().map(|_| Field::new("is_final", DataType::Boolean, false)),
    }
}

fn bars(weight: Compiled, text: &str, inputs: &mut Inputs) -> Result<Windows> {
    if !weight.kind.is_numeric() {
        refuse!("--weight must be a number, and it is {}", weight.kind);
    }
    let Some(float) = text.trim().parse::<f64>().ok().filter(|threshold| *threshold > 0.0 && threshold.is_finite())
    else {
        refuse!("`--threshold {text:?}` must be a number above 0");
    };
    let (kind, threshold) = match exact_sum_type(&weight.kind) {
        None => (DataType::Float64, Threshold::Float(float)),
        Some(kind) => {
            let scale =
                if let DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) = kind { scale } else { 0 };
            // Nine more places, so that a threshold between two weights can be rounded up.
            let fine =
                strict_cast(&StringArray::from(vec![text.trim()]), &DataType::Decimal128(38, scale.saturating_add(9)));
            let Ok(fine) = fine.map(|fine| fine.as_primitive::<Decimal128Type>().value(0)) else {
                refuse!("`--threshold {text}` has too many digits for the weight's type; cast the weight to double");
            };
            (DataType::Decimal128(38, scale), Threshold::Exact(((fine + 999_999_999) / 1_000_000_000).max(1)))
        }
    };
    Ok(Windows::Bars { weight: inputs.add(weight, Form::Cast(kind), &message!("--weight"))?.0, threshold })
}

fn check_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let mut seen = BTreeSet::new();
    match names.into_iter().find(|name| !seen.insert(*name)) {
        Some(name) => {
            refuse!("the output would have two columns named {name:?}; leave one out, or name a metric with 'as'")
        }
        None => Ok(()),
    }
}

/// The names of the output's leading columns.
fn time_names<'a>(job: &Job, time_name: &'a str) -> Vec<&'a str> {
    match (&job.stage.shape, job.stage.label) {
        (Shape::Rolling(_), _) => vec![time_name],
        (_, Label::Both) => BOUNDS.into(),
        (_, Label::Start) => vec![BOUNDS[0]],
        (_, Label::End) => vec![BOUNDS[1]],
    }
}

/// Under `--tz`, a metric that is a zoned time is output in that zone.
fn in_job_zone(field: &Field, job: &Job) -> Field {
    match (field.data_type(), &job.time.tz) {
        (DataType::Timestamp(unit, Some(_)), Some(tz)) => {
            field.clone().with_data_type(DataType::Timestamp(*unit, Some(tz.as_str().into())))
        }
        _ => field.clone(),
    }
}

fn output_schema(job: &Job, time_name: &str, axis: &TimeAxis, keys: &Fields, metrics: &Metrics) -> Result<SchemaRef> {
    let times = time_names(job, time_name).into_iter().map(|name| Field::new(name, axis.bounds.clone(), false));
    let fields: Fields = times
        .chain(keys.iter().map(|key| Field::clone(key)))
        .chain(job.stage.elapsed.then(|| Field::new("elapsed_us", DataType::Int64, false)))
        .chain(metrics.fields.iter().map(|(field, _)| in_job_zone(field, job)))
        .chain(job.stage.update().map(|_| Field::new("is_final", DataType::Boolean, false)))
        .collect();
    check_names(fields.iter().map(|field| field.name().as_str()))?;
    Ok(Arc::new(Schema::new(fields)))
}
