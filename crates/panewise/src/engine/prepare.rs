//! The stateless part of a push: filter, read the times, evaluate arguments, partition by key.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::{filter, filter_record_batch, take};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, NullArray, RecordBatch, RecordBatchOptions, UInt32Array};

use crate::key::Keys;
use crate::live::Clock;
use crate::plan::Plan;
use crate::time::stored_integers;
use crate::value::{plain, plain_type};
use crate::watermark::NEVER;
use crate::{Error, Result};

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

/// Rows that go through the shards together.
pub(super) struct Slice {
    pub rows: usize,
    pub timeline: Timeline,
    pub null_times: Vec<u32>,
    /// The least and greatest instant.
    pub span: Option<(i64, i64)>,
    pub parts: Vec<Part>,
}

/// A batch that is ready for [`Engine::push_prepared`](super::Engine::push_prepared).
pub struct Prepared {
    pub(super) plan: Arc<Plan>,
    pub(super) batch: RecordBatch,
    pub(super) slices: Vec<Slice>,
}

impl Prepared {
    /// The batch that it was made from.
    pub fn batch(&self) -> &RecordBatch {
        &self.batch
    }
}

/// Does the part of an engine's work that needs no state, so that a pipeline can do it for many
/// batches at once, on any thread. Get one from [`Engine::preparer`](super::Engine::preparer).
#[derive(Clone)]
pub struct Preparer {
    pub(super) plan: Arc<Plan>,
    pub(super) shards: usize,
    pub(super) clock: Arc<dyn Clock>,
    pub(super) latest: Arc<AtomicI64>,
}

impl Preparer {
    /// The wall clock, held back from ever running backwards.
    pub(super) fn now(&self) -> i64 {
        let now = self.clock.now_millis();
        self.latest.fetch_max(now, Ordering::Relaxed).max(now)
    }

    /// `from` and `until` in ticks, for a reader that can skip what lies outside them.
    pub fn time_range(&self) -> (Option<i64>, Option<i64>) {
        self.plan.range
    }

    /// The event time of each row, in ticks; see [`Engine::tick_nanos`](super::Engine::tick_nanos).
    /// It is null where the row has none, or is skipped by `where`, `from` or `until`.
    pub fn event_times(&self, batch: &RecordBatch) -> Result<Int64Array> {
        self.check(batch)?;
        let (timeline, ..) = self.select(batch)?;
        let mut times = vec![None; batch.num_rows()];
        for (index, instant) in timeline.instants.iter().enumerate() {
            times[timeline.row(index) as usize] = Some(instant + self.plan.shift());
        }
        Ok(times.into())
    }

    /// Prepares a batch. A failure here leaves the engine as it was.
    pub fn prepare(&self, batch: &RecordBatch) -> Result<Prepared> {
        self.check(batch)?;
        // A provisional report copies its window, so few may wait at once if windows keep values.
        let copies = self.plan.update.is_some() && self.plan.metrics.reaches.iter().any(|reach| reach.slides);
        let (most, rows) = (if copies { 128 } else { 1 << 22 }, batch.num_rows());
        let slices = match rows <= most {
            true => vec![self.slice(batch)?],
            false => (0..rows)
                .step_by(most)
                .map(|at| self.slice(&batch.slice(at, most.min(rows - at))))
                .collect::<Result<_>>()?,
        };
        Ok(Prepared { plan: self.plan.clone(), batch: batch.clone(), slices })
    }

    fn check(&self, batch: &RecordBatch) -> Result<()> {
        let (wanted, given) = (self.plan.input.fields(), batch.schema_ref().fields());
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
        Err(Error::Data(format!("the batch has {fault}; cast it to the schema that the engine was built with")))
    }

    /// The rows that move a clock, as expressions see them, and the rows that are late for want of a time.
    fn select(&self, batch: &RecordBatch) -> Result<(Timeline, RecordBatch, Vec<u32>)> {
        let (plan, count) = (&self.plan, batch.num_rows());
        let column = |(index, column)| {
            if plan.reads.columns.contains(&index) { plain(column) } else { Ok(Arc::new(NullArray::new(count)) as _) }
        };
        let columns = batch.columns().iter().enumerate().map(column).collect::<Result<_>>()?;
        let mut rows = RecordBatch::try_new_with_options(
            plan.rows.clone(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(count)),
        )?;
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
            let keep = condition.mask(&rows).map_err(|error| error.within("--where"))?;
            narrow(&mut rows, &mut kept, &BooleanArray::new(keep, None))?;
        }
        let mut times = self.times(&rows).map_err(|error| error.within("--time"))?;
        let (mut null_times, (from, until)) = (vec![], plan.range);
        if times.null_count() > 0 || from.or(until).is_some() {
            if from.or(until).is_none() {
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
        if plan.job.closed_right {
            times = times.unary(|time| time.saturating_sub(1));
        }
        Ok((
            Timeline { rows: kept.map(Into::into), instants: times.values().clone(), clocks: ScalarBuffer::default() },
            rows,
            null_times,
        ))
    }

    fn times(&self, rows: &RecordBatch) -> Result<Int64Array> {
        if self.plan.time.is_empty() {
            return Ok(Int64Array::from_value(self.now(), rows.num_rows()));
        }
        self.plan.axis.read(&self.plan.time.iter().map(|part| part.evaluate(rows)).collect::<Result<Vec<_>>>()?)
    }

    fn slice(&self, batch: &RecordBatch) -> Result<Slice> {
        let plan = &self.plan;
        let (mut timeline, rows, null_times) = self.select(batch)?;
        let kept = timeline.rows.clone().map(|rows| UInt32Array::new(rows, None));
        let column = |index: usize| {
            kept.as_ref().map_or(Ok(batch.column(index).clone()), |kept| take(batch.column(index), kept, None))
        };
        let instants = &timeline.instants;
        let (is_sorted, ends) = (is_sorted(instants), instants.first().copied().zip(instants.last().copied()));
        let widen = |(low, high): (i64, i64), &at: &i64| (low.min(at), high.max(at));
        let span = ends.map(|ends| if is_sorted { ends } else { instants.iter().fold((ends.0, ends.0), widen) });
        // Rows in order cannot make one another late, so they need not know one another's times.
        let is_punctual = |lag| is_sorted && lag >= plan.rule.early && plan.clock_column.is_none();
        if plan.rule.stream_lag.is_some_and(|lag| plan.has_row_events() || !is_punctual(lag)) {
            let given = plan.clock_column.map(|index| stored_integers(&column(index)?)).transpose()?;
            timeline.clocks = clocks_before(instants, given.as_ref(), plan.shift());
        }
        let keys = plan.keys.encode(
            &plan.key_columns.iter().map(|&index| column(index)).collect::<Result<Vec<_>, _>>()?,
            rows.num_rows(),
        )?;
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
        Ok(Slice { rows: batch.num_rows(), timeline, null_times, span, parts })
    }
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
