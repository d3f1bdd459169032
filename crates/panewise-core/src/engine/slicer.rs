//! Cuts a batch into the slices of one stage.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow_array::{Int64Array, RecordBatch};
use rayon::ThreadPool;
use rayon::prelude::*;

use super::select::{Arrival, Selected, Undivided};
use super::slice::Slice;
use crate::Result;
use crate::plan::{InputPlan, Plan, Source};
use crate::sides::{Side, Sides};

/// A batch is cut into slices of at most this many rows, so that each step finds them in the cache.
const SLICE_ROWS: usize = 1 << 16;

pub(super) struct Sliced {
    pub batch: RecordBatch,
    pub slices: Vec<Slice>,
}

#[derive(Clone)]
pub(super) struct Slicer {
    plan: Arc<Plan>,
    parts: usize,
}

impl Slicer {
    pub fn new(plan: Arc<Plan>, parts: usize) -> Self {
        Self { plan, parts }
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// The time of each row of one input that moves a clock. `stamp` is that of all, under system time.
    pub fn event_times(&self, batch: &RecordBatch, side: Side, stamp: Option<i64>) -> Result<Int64Array> {
        let plan = &self.plan;
        plan.input_of(side).check(batch)?;
        let selected = Selected::of(batch, plan.input_of(side), plan, Arrival { stamp, are_heartbeats: None });
        let selected = selected.map_err(|error| plan.spelled(error))?;
        if selected.kept.is_none() && plan.shift() == 0 {
            return Ok(Int64Array::new(selected.instants, None));
        }
        let mut times = vec![None; batch.num_rows()];
        for (at, instant) in (0..).zip(&selected.instants) {
            times[selected.row(at) as usize] = Some(instant + plan.shift());
        }
        Ok(times.into())
    }

    pub fn slice_all(
        &self,
        batch: &RecordBatch,
        side: Side,
        arrival: &Arrival,
        pool: Option<&ThreadPool>,
    ) -> Result<Sliced> {
        let rows = batch.num_rows();
        let most = self.slice_rows();
        let slice = |number: usize| {
            let first = number * most;
            let count = most.min(rows - first);
            self.slice(&batch.slice(first, count), side, arrival.slice(first, count))
        };
        let slices: Vec<_> = match pool {
            _ if rows <= most => vec![self.slice(batch, side, arrival.clone())],
            Some(pool) => pool.install(|| (0..rows.div_ceil(most)).into_par_iter().map(slice).collect()),
            None => (0..rows.div_ceil(most)).map(slice).collect(),
        };
        let slices = slices.into_iter().collect::<Result<_>>().map_err(|error| self.plan.spelled(error))?;
        Ok(Sliced { batch: batch.clone(), slices })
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

    fn slice(&self, batch: &RecordBatch, side: Side, arrival: Arrival) -> Result<Slice> {
        let plan = &self.plan;
        let Some(probe_input) = &plan.probes else {
            plan.input.check(batch)?;
            return Undivided::of_one(batch, plan, arrival)?.divide(plan, self.parts);
        };
        let none = |input: &InputPlan| RecordBatch::new_empty(input.schema.clone());
        let rows = batch.num_rows();
        let sides = Sides::of(batch).unwrap_or_else(|| match side {
            Side::Events => {
                Sides { events: batch.clone(), probes: none(probe_input), are_probes: BooleanBuffer::new_unset(rows) }
            }
            Side::Probes => {
                Sides { events: none(&plan.input), probes: batch.clone(), are_probes: BooleanBuffer::new_set(rows) }
            }
        });
        plan.input.check(&sides.events)?;
        probe_input.check(&sides.probes)?;
        Undivided::of_two(&sides, probe_input, plan, arrival)?.divide(plan, self.parts)
    }
}
