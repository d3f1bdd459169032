//! The stateless part of a push, which any thread can do.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Int64Array, RecordBatch};
use rayon::ThreadPool;

use super::select::Arrival;
use super::slice::Slice;
use super::slicer::{Sliced, Slicer};
use crate::clock::Clock;
use crate::job::stages::in_stage;
use crate::plan::{InputPlan, Plan};
use crate::sides::{Places, Side, Sides};
use crate::size::numbers_of;
use crate::{Error, Result};

/// A stage that reads the input.
pub(super) struct Reader {
    pub slicer: Slicer,
    /// For messages, if the job has several stages.
    pub name: Option<String>,
}

impl Reader {
    fn named(&self, error: Error) -> Error {
        match &self.name {
            Some(name) => in_stage(error, name),
            None => error,
        }
    }
}

/// A batch that is ready for [`Engine::push_all`](super::Engine::push_all).
pub struct Prepared {
    readers: Arc<[Reader]>,
    side: Side,
    /// One for each of those.
    sliced: Vec<Sliced>,
}

impl Prepared {
    /// The batch that it was made from.
    pub fn batch(&self) -> &RecordBatch {
        &self.sliced[0].batch
    }

    /// About how many bytes it holds besides its batch, for a pipeline that bounds what is in flight.
    pub fn bytes(&self) -> usize {
        // Times and arguments are mostly the batch's own columns, of which nothing is copied.
        let numbers = self.batch().columns().iter().filter_map(numbers_of);
        let mut shared: Vec<_> = numbers.map(|numbers| numbers.data_ptr()).collect();
        shared.sort_unstable();
        self.sliced.iter().flat_map(|sliced| &sliced.slices).map(|slice| slice.bytes_besides(&shared)).sum()
    }

    /// The least and the greatest time of its rows that move a clock, in ticks.
    pub fn times(&self) -> Option<(i64, i64)> {
        let mut times = None;
        for (reader, sliced) in self.readers.iter().zip(&self.sliced) {
            let shift = reader.slicer.plan().shift();
            for spread in sliced.slices.iter().filter_map(|slice| slice.spread) {
                let [least, greatest] = [spread.least, spread.greatest].map(|instant| instant.saturating_add(shift));
                let (earlier, later) = times.unwrap_or((least, greatest));
                times = Some((least.min(earlier), greatest.max(later)));
            }
        }
        times
    }

    pub(super) fn is_from(&self, preparer: &Preparer) -> bool {
        Arc::ptr_eq(&self.readers, &preparer.readers)
    }

    pub(super) fn into_parts(self) -> (Side, Vec<Sliced>) {
        (self.side, self.sliced)
    }
}

/// Does the part of an engine's work that needs no state, so that a pipeline can do it for many
/// batches at once, on any thread. Get one from [`Engine::preparer`](super::Engine::preparer).
///
/// Where several stages read the input, its keys are those of the first, and a row has a time if it has one in any.
#[derive(Clone)]
pub struct Preparer {
    /// There is at least one.
    readers: Arc<[Reader]>,
    /// Whose rows it is given, if the engine has two inputs.
    side: Side,
    clock: Arc<dyn Clock>,
    latest: Arc<AtomicI64>,
}

impl Preparer {
    pub(super) fn new(readers: Vec<Reader>, clock: Arc<dyn Clock>) -> Self {
        Self { readers: readers.into(), side: Side::Events, clock, latest: Arc::new(AtomicI64::new(i64::MIN)) }
    }

    fn plans(&self) -> impl Iterator<Item = &Arc<Plan>> {
        self.readers.iter().map(|reader| reader.slicer.plan())
    }

    fn plan(&self) -> &Plan {
        self.readers[0].slicer.plan()
    }

    /// The same for batches of probes, in an engine that [has them](super::EngineBuilder::probes) as a second input.
    #[must_use]
    pub fn for_probes(&self) -> Self {
        Self { side: Side::Probes, ..self.clone() }
    }

    fn input(&self) -> &InputPlan {
        self.plan().input_of(self.side)
    }

    /// The most rows in a batch whose computed arguments are likely to fit `bytes`.
    pub fn rows_within(&self, bytes: usize) -> usize {
        let computed: usize = self.plans().map(|plan| plan.metrics.states.inputs.computed()).sum();
        (bytes / (size_of::<f64>() * computed.max(1))).max(1)
    }

    /// The wall clock, held back from ever running backwards.
    pub(super) fn now(&self) -> i64 {
        let now = self.clock.now_millis();
        self.latest.fetch_max(now, Ordering::Relaxed).max(now)
    }

    /// The ticks from which, and until which, rows can change the output, for a reader that can skip the others.
    /// The first is `from`, or earlier if the job remembers rows from before its windows.
    pub fn time_range(&self) -> (Option<i64>, Option<i64>) {
        (self.plans().map(|plan| plan.earliest_needed()).min().flatten(), self.plan().range.1)
    }

    /// The event time of each row, in ticks; see [`Engine::tick_nanos`](super::Engine::tick_nanos).
    /// It is null where the row has none, is skipped by `where`, or lies outside the [range](Self::time_range).
    pub fn event_times(&self, batch: &RecordBatch) -> Result<Int64Array> {
        if let Some(Sides { events, probes, are_probes }) = Sides::of(batch) {
            let events: Vec<_> = Self { side: Side::Events, ..self.clone() }.event_times(&events)?.iter().collect();
            let probes: Vec<_> = self.for_probes().event_times(&probes)?.iter().collect();
            return Ok(Places::of(&are_probes).weave(&events, &probes).into());
        }
        let stamp = self.stamp();
        let of =
            |reader: &Reader| reader.slicer.event_times(batch, self.side, stamp).map_err(|error| reader.named(error));
        let mut times = of(&self.readers[0])?;
        for reader in &self.readers[1..] {
            if times.null_count() > 0 {
                times = zip(&is_not_null(&times)?, &times, &of(reader)?)?.as_primitive().clone();
            }
        }
        Ok(times)
    }

    /// The value of each key in each row, whether or not the row is skipped.
    pub fn keys(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.input().check(batch)?;
        self.input().key_columns(batch).map_err(|error| self.plan().spelled(error))
    }

    /// [`Engine::format_time`](super::Engine::format_time).
    pub fn format_time(&self, ticks: i64) -> String {
        self.plan().axis.show(ticks)
    }

    /// Prepares a batch. A failure here leaves the engine as it was.
    pub fn prepare(&self, batch: &RecordBatch) -> Result<Prepared> {
        self.prepare_on(batch, None)
    }

    pub(super) fn prepare_on(&self, batch: &RecordBatch, pool: Option<&ThreadPool>) -> Result<Prepared> {
        if self.side == Side::Probes && self.plan().probes.is_none() {
            return Err(Error::Data("the engine has one input; give its builder the schema of the probes".into()));
        }
        let arrival = Arrival { stamp: self.stamp(), are_heartbeats: None };
        let slice = |reader: &Reader| {
            reader.slicer.slice_all(batch, self.side, &arrival, pool).map_err(|error| reader.named(error))
        };
        let sliced = self.readers.iter().map(slice).collect::<Result<_>>()?;
        Ok(Prepared { readers: self.readers.clone(), side: self.side, sliced })
    }

    /// The time that rows arriving now get, under system time.
    fn stamp(&self) -> Option<i64> {
        self.plan().has_system_time().then(|| self.now())
    }
}

/// The position of a row that has the greatest time.
pub fn latest_row(prepared: &Prepared) -> Option<usize> {
    let slices = &prepared.sliced[0].slices;
    let greatest = |slice: &Slice| slice.spread.map(|spread| spread.greatest);
    let (number, slice) = slices.iter().enumerate().max_by_key(|(_, slice)| greatest(slice))?;
    let index = slice.timeline.instants.iter().rposition(|&instant| Some(instant) == greatest(slice))?;
    let rows_before: usize = slices[..number].iter().map(|slice| slice.rows).sum();
    Some(rows_before + slice.timeline.row(index) as usize)
}

/// The event time of each row, in ticks, whether or not the job skips it.
pub fn times_of_all(preparer: &Preparer, batch: &RecordBatch) -> Result<Int64Array> {
    let input = preparer.input();
    input.times(&input.rows_of(&input.lookups.widen(batch)?.batch)?)
}

/// The keys of a batch of one row, as `name=value`.
pub fn show_keys(preparer: &Preparer, row: &RecordBatch) -> String {
    let (input, row) = own_input(preparer.plan(), preparer.side, row);
    input.show_keys(&row)
}

/// The input that a batch of one row is from, and the row as that has it. It came as `side`, or among both.
pub(super) fn own_input<'a>(plan: &'a Plan, side: Side, row: &RecordBatch) -> (&'a InputPlan, RecordBatch) {
    match Sides::of(row) {
        Some(sides) if sides.probes.num_rows() > 0 => (plan.input_of(Side::Probes), sides.probes),
        Some(sides) => (&plan.input, sides.events),
        None => (plan.input_of(side), row.clone()),
    }
}
