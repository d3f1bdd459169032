//! The stateless part of a push: filter, read the times, evaluate arguments, partition by key.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::{filter, filter_record_batch, take};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, UInt32Array};

use rayon::ThreadPool;
use rayon::prelude::*;

use crate::clock::Clock;
use crate::key::Keys;
use crate::plan::{KeyPlan, Plan, Source};
use crate::size::bytes_of;
use crate::time::stored_integers;
use crate::value::plain_type;
use crate::watermark::NEVER;
use crate::{Error, Result, message};

/// A batch is cut into slices of at most this many rows, so that each step finds them in the cache.
const SLICE_ROWS: usize = 1 << 16;

/// Rows that move a clock, in input order.
#[derive(Clone, Default)]
pub(super) struct Timeline {
    /// The index of each in its batch; `None` when they are all of its rows.
    pub rows: Option<ScalarBuffer<u32>>,
    pub instants: ScalarBuffer<i64>,
    /// The greatest instant in the batch before each row; empty if that decides nothing.
    pub clocks: ScalarBuffer<i64>,
}

impl Timeline {
    #[inline]
    pub fn row(&self, index: usize) -> u64 {
        self.rows.as_ref().map_or(index as u64, |rows| rows[index].into())
    }

    fn take(&self, chosen: &UInt32Array) -> Result<Self> {
        let pick = |values: &ScalarBuffer<i64>| -> Result<_> {
            if values.is_empty() {
                return Ok(values.clone());
            }
            Ok(take(&Int64Array::new(values.clone(), None), chosen, None)?.as_primitive::<Int64Type>().values().clone())
        };
        let rows = match &self.rows {
            Some(rows) => chosen.values().iter().map(|&index| rows[index as usize]).collect(),
            None => chosen.values().clone(),
        };
        Ok(Self { rows: Some(rows), instants: pick(&self.instants)?, clocks: pick(&self.clocks)? })
    }
}

/// One shard's rows.
pub(super) struct Part {
    pub timeline: Timeline,
    pub keys: Keys,
    pub columns: Vec<ArrayRef>,
}

impl Part {
    /// Some `rows` of the columns that are `wanted`. The others are left as they are.
    pub fn take(&self, rows: &UInt32Array, wanted: impl Fn(usize) -> bool) -> Result<Vec<ArrayRef>> {
        let mut columns = self.columns.clone();
        for (index, column) in self.columns.iter().enumerate().filter(|(index, _)| wanted(*index)) {
            // Several forms of one argument are still the same array.
            columns[index] = match (0..index).find(|&other| wanted(other) && Arc::ptr_eq(&self.columns[other], column))
            {
                Some(twin) => columns[twin].clone(),
                None => take(column, rows, None)?,
            };
        }
        Ok(columns)
    }
}

/// Rows that go through the shards together.
pub(super) struct Slice {
    pub rows: usize,
    pub timeline: Timeline,
    pub null_times: Vec<u32>,
    /// `None` if no row moves a clock.
    pub spread: Option<Spread>,
    /// Whether a host gave the stream's clock for its rows, which can be ahead of their own times.
    pub has_host_clock: bool,
    /// One for each shard.
    pub parts: Vec<Part>,
}

impl Slice {
    /// A slice for one shard, of rows that all move a clock.
    pub fn of_part(part: Part) -> Self {
        Self {
            rows: part.timeline.instants.len(),
            timeline: part.timeline.clone(),
            null_times: vec![],
            spread: Spread::of(&part.timeline.instants),
            has_host_clock: false,
            parts: vec![part],
        }
    }

    /// The bytes of its arguments and times. Some may be shared with its batch.
    pub fn bytes(&self) -> usize {
        let part =
            |part: &Part| size_of_val(&part.timeline.instants[..]) + part.columns.iter().map(bytes_of).sum::<usize>();
        self.parts.iter().map(part).sum()
    }
}

/// How a slice's instants lie.
#[derive(Clone, Copy)]
pub(super) struct Spread {
    pub least: i64,
    pub greatest: i64,
    /// The furthest that one is behind an earlier one.
    pub disorder: i64,
}

impl Spread {
    fn of(instants: &[i64]) -> Option<Self> {
        let (&first, &last) = instants.first().zip(instants.last())?;
        if is_sorted(instants) {
            return Some(Self { least: first, greatest: last, disorder: 0 });
        }
        let mut least = first;
        let mut greatest = first;
        let mut disorder = 0;
        for &instant in instants {
            least = least.min(instant);
            greatest = greatest.max(instant);
            // The difference is never negative, so it is right as an unsigned number.
            disorder = disorder.max(greatest.wrapping_sub(instant) as u64);
        }
        Some(Self { least, greatest, disorder: disorder.try_into().unwrap_or(i64::MAX) })
    }
}

/// A batch that is ready for [`Engine::push_all`](super::Engine::push_all).
pub struct Prepared {
    plan: Arc<Plan>,
    batch: RecordBatch,
    slices: Vec<Slice>,
}

impl Prepared {
    /// The batch that it was made from.
    pub fn batch(&self) -> &RecordBatch {
        &self.batch
    }

    /// About how many bytes it holds besides its batch, for a pipeline that bounds what is in flight.
    pub fn bytes(&self) -> usize {
        self.slices.iter().map(Slice::bytes).sum()
    }

    /// The least and the greatest time of its rows that move a clock, in ticks.
    pub fn times(&self) -> Option<(i64, i64)> {
        let spreads = || self.slices.iter().filter_map(|slice| slice.spread);
        let least = spreads().map(|spread| spread.least).min()?;
        let greatest = spreads().map(|spread| spread.greatest).max()?;
        Some((least.saturating_add(self.plan.shift()), greatest.saturating_add(self.plan.shift())))
    }

    pub(super) fn is_for(&self, plan: &Arc<Plan>) -> bool {
        Arc::ptr_eq(&self.plan, plan)
    }

    pub(super) fn into_parts(self) -> (RecordBatch, Vec<Slice>) {
        (self.batch, self.slices)
    }
}

/// Does the part of an engine's work that needs no state, so that a pipeline can do it for many
/// batches at once, on any thread. Get one from [`Engine::preparer`](super::Engine::preparer).
#[derive(Clone)]
pub struct Preparer {
    plan: Arc<Plan>,
    shards: usize,
    clock: Arc<dyn Clock>,
    latest: Arc<AtomicI64>,
}

impl Preparer {
    pub(super) fn new(plan: Arc<Plan>, shards: usize, clock: Arc<dyn Clock>) -> Self {
        Self { plan, shards, clock, latest: Arc::new(AtomicI64::new(i64::MIN)) }
    }

    /// The most rows in a batch whose computed arguments are likely to fit `bytes`.
    pub fn rows_within(&self, bytes: usize) -> usize {
        (bytes / (size_of::<f64>() * self.plan.metrics.states.inputs.computed().max(1))).max(1)
    }

    /// The wall clock, held back from ever running backwards.
    pub(super) fn now(&self) -> i64 {
        let now = self.clock.now_millis();
        self.latest.fetch_max(now, Ordering::Relaxed).max(now)
    }

    /// The ticks from which, and until which, rows can change the output, for a reader that can skip the others.
    /// The first is `from`, or earlier if the job remembers rows from before its windows.
    pub fn time_range(&self) -> (Option<i64>, Option<i64>) {
        (self.plan.earliest_needed(), self.plan.range.1)
    }

    /// The event time of each row, in ticks; see [`Engine::tick_nanos`](super::Engine::tick_nanos).
    /// It is null where the row has none, is skipped by `where`, or lies outside the [range](Self::time_range).
    pub fn event_times(&self, batch: &RecordBatch) -> Result<Int64Array> {
        self.check(batch)?;
        let (timeline, ..) = self.select(batch, self.stamp()).map_err(|error| self.plan.spelled(error))?;
        if timeline.rows.is_none() && self.plan.shift() == 0 {
            return Ok(Int64Array::new(timeline.instants, None));
        }
        let mut times = vec![None; batch.num_rows()];
        for (index, instant) in timeline.instants.iter().enumerate() {
            times[timeline.row(index) as usize] = Some(instant + self.plan.shift());
        }
        Ok(times.into())
    }

    /// The value of each key in each row, whether or not the row is skipped.
    pub fn keys(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.check(batch)?;
        let rows = self.plan.rows_of(batch)?;
        self.plan
            .key_plans
            .iter()
            .map(|key| key.values(batch, &rows).map_err(|error| self.plan.spelled(error)))
            .collect()
    }

    /// [`Engine::format_time`](super::Engine::format_time).
    pub fn format_time(&self, ticks: i64) -> String {
        self.plan.axis.show(ticks)
    }

    /// Prepares a batch. A failure here leaves the engine as it was.
    pub fn prepare(&self, batch: &RecordBatch) -> Result<Prepared> {
        self.prepare_on(batch, None)
    }

    pub(super) fn prepare_on(&self, batch: &RecordBatch, pool: Option<&ThreadPool>) -> Result<Prepared> {
        self.check(batch)?;
        let rows = batch.num_rows();
        let most = self.slice_rows();
        let stamp = self.stamp();
        let slice = |number: usize| self.slice(&batch.slice(number * most, most.min(rows - number * most)), stamp);
        let slices: Vec<_> = match pool {
            _ if rows <= most => vec![self.slice(batch, stamp)],
            Some(pool) => pool.install(|| (0..rows.div_ceil(most)).into_par_iter().map(slice).collect()),
            None => (0..rows.div_ceil(most)).map(slice).collect(),
        };
        Ok(Prepared {
            plan: self.plan.clone(),
            batch: batch.clone(),
            slices: slices.into_iter().collect::<Result<_>>().map_err(|error| self.plan.spelled(error))?,
        })
    }

    /// A report lists its window's panes, and copies the rows of a full aggregate. It is output when
    /// its slice ends, so short slices bound how many wait.
    fn slice_rows(&self) -> usize {
        let keeps_rows = self.plan.metrics.states.plans.iter().any(|state| matches!(state.source, Source::Full(_)));
        match self.plan.update {
            Some(_) if keeps_rows => 128,
            Some(_) if self.plan.overlaps() => 2048,
            _ => SLICE_ROWS,
        }
    }

    /// The time that rows arriving now get, under system time.
    fn stamp(&self) -> Option<i64> {
        self.plan.time.is_empty().then(|| self.now())
    }

    fn check(&self, batch: &RecordBatch) -> Result<()> {
        let wanted = self.plan.input.fields();
        let given = batch.schema_ref().fields();
        let differ = wanted
            .iter()
            .zip(given)
            .find(|(a, b)| a.name() != b.name() || plain_type(a.data_type()) != plain_type(b.data_type()));
        let fault = match differ {
            Some((a, b)) => format!(
                "{:?} of type {} where {:?} of type {} belongs",
                b.name(),
                b.data_type(),
                a.name(),
                a.data_type()
            ),
            None if wanted.len() != given.len() => format!("{} columns, not {}", given.len(), wanted.len()),
            None => return Ok(()),
        };
        Err(Error::Data(message!("the batch has {fault}; cast it to the schema that the engine was built with")))
    }

    /// The rows that move a clock, as expressions see them, and the rows that are late for want of a time.
    fn select(&self, batch: &RecordBatch, stamp: Option<i64>) -> Result<(Timeline, RecordBatch, Vec<u32>)> {
        let plan = &self.plan;
        let mut rows = plan.rows_of(batch)?;
        let mut kept: Option<Vec<u32>> = None;
        let narrow = |rows: &mut RecordBatch, kept: &mut Option<Vec<u32>>, keep: &BooleanArray| -> Result<()> {
            if keep.false_count() > 0 {
                *kept = Some(
                    keep.values().set_indices().map(|at| kept.as_ref().map_or(at as u32, |kept| kept[at])).collect(),
                );
                *rows = filter_record_batch(rows, keep)?;
            }
            Ok(())
        };
        if let Some(condition) = &plan.filter {
            let keep = condition.mask(&rows).map_err(|error| error.within(message!("--where")))?;
            narrow(&mut rows, &mut kept, &BooleanArray::new(keep, None))?;
        }
        let mut times = self.times(&rows, stamp).map_err(|error| error.within(message!("--time")))?;
        let mut null_times = vec![];
        let (from, until) = self.time_range();
        if times.null_count() > 0 || from.or(until).is_some() {
            if times.null_count() > 0 {
                let absent = (0..times.len()).filter(|&at| times.is_null(at));
                null_times = absent.map(|at| kept.as_ref().map_or(at as u32, |kept| kept[at])).collect();
            }
            let inside = |time: i64| from.is_none_or(|from| time >= from) && until.is_none_or(|until| time < until);
            let keep = BooleanArray::new(
                BooleanBuffer::collect_bool(times.len(), |at| times.is_valid(at) && inside(times.value(at))),
                None,
            );
            narrow(&mut rows, &mut kept, &keep)?;
            times = filter(&times, &keep)?.as_primitive().clone();
        }
        if plan.shift() > 0 {
            times = times.unary(|time| time.saturating_sub(1));
        }
        Ok((
            Timeline { rows: kept.map(Into::into), instants: times.values().clone(), clocks: ScalarBuffer::default() },
            rows,
            null_times,
        ))
    }

    fn times(&self, rows: &RecordBatch, stamp: Option<i64>) -> Result<Int64Array> {
        if let Some(stamp) = stamp {
            return Ok(Int64Array::from_value(stamp, rows.num_rows()));
        }
        let columns = self.plan.time.iter().map(|part| part.evaluate(rows)).collect::<Result<Vec<_>>>()?;
        self.plan.axis.read(&columns)
    }

    fn slice(&self, batch: &RecordBatch, stamp: Option<i64>) -> Result<Slice> {
        let plan = &self.plan;
        let (mut timeline, rows, null_times) = self.select(batch, stamp)?;
        let kept = timeline.rows.clone().map(|rows| UInt32Array::new(rows, None));
        let column = |index: usize| {
            kept.as_ref().map_or(Ok(batch.column(index).clone()), |kept| take(batch.column(index), kept, None))
        };
        let instants = &timeline.instants;
        let spread = Spread::of(instants);
        let is_sorted = spread.is_none_or(|spread| spread.disorder == 0);
        // Rows in order cannot make one another late, so they need not know one another's times.
        let is_punctual = |lag| is_sorted && lag >= plan.rule.early && plan.clock_column.is_none();
        if plan.rule.stream_lag.is_some_and(|lag| plan.has_row_events() || !is_punctual(lag)) {
            let given = plan.clock_column.map(|index| stored_integers(&column(index)?)).transpose()?;
            timeline.clocks = clocks_before(instants, given.as_ref(), plan.shift());
        }
        let key = |key: &KeyPlan| key.column().map_or_else(|| key.values(batch, &rows), |index| Ok(column(index)?));
        let keys = plan.keys.encode(&plan.key_plans.iter().map(key).collect::<Result<Vec<_>>>()?, rows.num_rows())?;
        let inputs = &plan.metrics.states.inputs;
        let parts = if self.shards == 1 {
            vec![Part { timeline: timeline.clone(), keys, columns: inputs.start(&rows)? }]
        } else {
            let arguments = inputs.dividing(&rows)?;
            let part = |chosen: Vec<u32>| {
                let chosen = UInt32Array::from(chosen);
                Ok(Part { timeline: timeline.take(&chosen)?, keys: keys.take(&chosen)?, columns: arguments(&chosen)? })
            };
            keys.partition(self.shards).into_iter().map(part).collect::<Result<_>>()?
        };
        Ok(Slice {
            rows: batch.num_rows(),
            timeline,
            null_times,
            spread,
            has_host_clock: plan.clock_column.is_some(),
            parts,
        })
    }
}

/// The position of a row that has the greatest time.
pub fn latest_row(Prepared { slices, .. }: &Prepared) -> Option<usize> {
    let greatest = |slice: &Slice| slice.spread.map(|spread| spread.greatest);
    let (number, slice) = slices.iter().enumerate().max_by_key(|(_, slice)| greatest(slice))?;
    let index = slice.timeline.instants.iter().rposition(|&instant| Some(instant) == greatest(slice))?;
    let rows_before: usize = slices[..number].iter().map(|slice| slice.rows).sum();
    Some(rows_before + slice.timeline.row(index) as usize)
}

/// The keys of a batch of one row, as `name=value`.
pub fn show_keys(preparer: &Preparer, row: &RecordBatch) -> String {
    preparer.plan.show_keys(row)
}

/// It may say no for times that span half of all integers.
fn is_sorted(instants: &[i64]) -> bool {
    let (Some(&first), Some(&last)) = (instants.first(), instants.last()) else { return true };
    // As in `Window::leading`, sign bits let this be vectorised. The second term sees a step that wraps.
    let signs = |(&earlier, &later): (&i64, &i64)| later.wrapping_sub(earlier) | later.wrapping_sub(first);
    let mut runs = instants.chunks(1024).zip(instants[1..].chunks(1024));
    first <= last
        && runs.all(|(earlier, later)| earlier.iter().zip(later).map(signs).fold(0, |all, sign| all | sign) >= 0)
}

/// The running maximum before each row, raised to the clock that a host gives for it.
fn clocks_before(instants: &[i64], given: Option<&Int64Array>, shift: i64) -> ScalarBuffer<i64> {
    let mut clock = NEVER;
    let mut pass = |instant: i64, given: i64| {
        let before = clock.max(given);
        clock = before.max(instant);
        before
    };
    match given {
        None => instants.iter().map(|&instant| pass(instant, NEVER)).collect::<Vec<_>>(),
        Some(given) => instants
            .iter()
            .zip(given)
            .map(|(&at, given)| pass(at, given.map_or(NEVER, |time| time.saturating_sub(shift))))
            .collect(),
    }
    .into()
}
