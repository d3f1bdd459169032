//! The stateless part of a push, which any thread can do.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow::buffer::BooleanBuffer;
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use rayon::ThreadPool;
use rayon::prelude::*;

use super::select::{Selected, Undivided};
use super::slice::Slice;
use crate::clock::Clock;
use crate::plan::{InputPlan, Plan, Source};
use crate::sides::{Places, Side, Sides};
use crate::{Error, Result};

/// A batch is cut into slices of at most this many rows, so that each step finds them in the cache.
const SLICE_ROWS: usize = 1 << 16;

/// A batch that is ready for [`Engine::push_all`](super::Engine::push_all).
pub struct Prepared {
    plan: Arc<Plan>,
    batch: RecordBatch,
    side: Side,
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

    pub(super) fn into_parts(self) -> (RecordBatch, Side, Vec<Slice>) {
        (self.batch, self.side, self.slices)
    }
}

/// Does the part of an engine's work that needs no state, so that a pipeline can do it for many
/// batches at once, on any thread. Get one from [`Engine::preparer`](super::Engine::preparer).
#[derive(Clone)]
pub struct Preparer {
    plan: Arc<Plan>,
    /// Whose rows it is given, if the engine has two inputs.
    side: Side,
    shards: usize,
    clock: Arc<dyn Clock>,
    latest: Arc<AtomicI64>,
}

impl Preparer {
    pub(super) fn new(plan: Arc<Plan>, shards: usize, clock: Arc<dyn Clock>) -> Self {
        Self { plan, side: Side::Events, shards, clock, latest: Arc::new(AtomicI64::new(i64::MIN)) }
    }

    /// The same for batches of probes, in an engine that [has them](super::EngineBuilder::probes) as a second input.
    #[must_use]
    pub fn for_probes(&self) -> Self {
        Self { side: Side::Probes, ..self.clone() }
    }

    fn input(&self) -> &InputPlan {
        self.plan.input_of(self.side)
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
        if let Some(Sides { events, probes, are_probes }) = Sides::of(batch) {
            let events: Vec<_> = Self { side: Side::Events, ..self.clone() }.event_times(&events)?.iter().collect();
            let probes: Vec<_> = self.for_probes().event_times(&probes)?.iter().collect();
            return Ok(Places::of(&are_probes).weave(&events, &probes).into());
        }
        self.input().check(batch)?;
        let selected = Selected::of(batch, self.input(), &self.plan, self.stamp());
        let selected = selected.map_err(|error| self.plan.spelled(error))?;
        if selected.kept.is_none() && self.plan.shift() == 0 {
            return Ok(Int64Array::new(selected.instants, None));
        }
        let mut times = vec![None; batch.num_rows()];
        for (at, instant) in (0..).zip(&selected.instants) {
            times[selected.row(at) as usize] = Some(instant + self.plan.shift());
        }
        Ok(times.into())
    }

    /// The value of each key in each row, whether or not the row is skipped.
    pub fn keys(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.input().check(batch)?;
        let rows = self.input().rows_of(batch)?;
        self.input().keys.iter().map(|key| key.values(batch, &rows).map_err(|error| self.plan.spelled(error))).collect()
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
        if self.side == Side::Probes && self.plan.probes.is_none() {
            return Err(Error::Data("the engine has one input; give its builder the schema of the probes".into()));
        }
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
            side: self.side,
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
        self.plan.has_system_time().then(|| self.now())
    }

    fn slice(&self, batch: &RecordBatch, stamp: Option<i64>) -> Result<Slice> {
        let plan = &self.plan;
        let Some(probe_input) = &plan.probes else {
            plan.input.check(batch)?;
            return Undivided::of_one(batch, plan, stamp)?.divide(plan, self.shards);
        };
        let none = |input: &InputPlan| RecordBatch::new_empty(input.schema.clone());
        let rows = batch.num_rows();
        let sides = Sides::of(batch).unwrap_or_else(|| match self.side {
            Side::Events => {
                Sides { events: batch.clone(), probes: none(probe_input), are_probes: BooleanBuffer::new_unset(rows) }
            }
            Side::Probes => {
                Sides { events: none(&plan.input), probes: batch.clone(), are_probes: BooleanBuffer::new_set(rows) }
            }
        });
        plan.input.check(&sides.events)?;
        probe_input.check(&sides.probes)?;
        Undivided::of_two(&sides, probe_input, plan, stamp)?.divide(plan, self.shards)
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
    let (input, row) = own_input(&preparer.plan, preparer.side, row);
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
