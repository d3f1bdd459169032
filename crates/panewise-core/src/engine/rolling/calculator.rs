//! Keeps the states of a rolling job's aggregates, and builds its output.

use std::sync::{Arc, LazyLock};

use arrow::compute::take;
use arrow_array::{ArrayRef, Int64Array, UInt32Array};

use super::router::Router;
use super::work::{Answers, Limits, Placed, Rolls, Work};
use crate::Result;
use crate::aggregate::{Aggregate, Closing, Manner, Roller, Slot};
use crate::engine::chunk::{Chunk, chunk_of};
use crate::engine::halves::Calculate;
use crate::engine::prepare::Part;
use crate::engine::round::Round;
use crate::engine::states::{PARALLEL_WINDOWS, each_state};
use crate::expr::true_rows;
use crate::plan::{Cover, Plan, RollingPlan, StatePlan};
use crate::threads::Threads;

pub(in crate::engine) enum State {
    Events(Box<dyn Roller>),
    /// A column outside any aggregate. It is the first value of a window that holds only the probe.
    Probe(Box<dyn Aggregate>),
}

pub(in crate::engine) struct Calculator {
    plan: Arc<Plan>,
    rolling: RollingPlan,
    /// One for each of the plan's states.
    states: Vec<State>,
}

impl Calculator {
    pub fn new(plan: &Arc<Plan>, rolling: &RollingPlan) -> Self {
        let state = |state: &StatePlan| match plan.metrics.reaches[state.reach].cover {
            Cover::Probe => State::Probe(state.build()),
            cover => {
                let manner = Manner { is_unbounded: cover == Cover::Whole, revisits: rolling.revisits };
                State::Events(state.build().into_roller(manner))
            }
        };
        let states = plan.metrics.states.plans.iter().map(state).collect();
        Self { plan: plan.clone(), rolling: rolling.clone(), states }
    }

    pub fn grow(&mut self, limits: Limits) {
        for state in &mut self.states {
            match state {
                State::Events(roller) => roller.grow(limits.event_slots, limits.keys),
                State::Probe(own) => own.grow(limits.probe_slots),
            }
        }
    }

    /// Gives `placed` to the states of probes, or to the others.
    fn add(&mut self, part: &Part, Placed { rows, times, slots }: Placed, are_probes: bool) -> Result<()> {
        let inputs = &self.plan.metrics.states.inputs;
        let plans = &self.plan.metrics.states.plans;
        let is_chosen = |state: &State| matches!(state, State::Probe(_)) == are_probes;
        let chosen = plans.iter().zip(&self.states).filter(|(_, state)| is_chosen(state));
        let read: Vec<_> = chosen.flat_map(|(plan, _)| plan.args.iter().chain(&plan.filter).copied()).collect();
        let is_all = rows.len() == part.timeline.instants.len() && rows.is_sorted();
        let columns =
            if is_all { part.columns.clone() } else { part.take(&rows.into(), |index| read.contains(&index))? };
        let feed = &inputs.feed(&columns, &slots, &times);
        let mut chosen = plans.iter().zip(&mut self.states).filter(|(_, state)| is_chosen(state));
        chosen.try_for_each(|(plan, state)| match state {
            State::Events(roller) => plan.feed_to(&mut |rows| roller.add(rows), feed, 0..slots.len()),
            State::Probe(own) => plan.feed(&mut **own, feed, 0..slots.len()),
        })
    }

    /// The results of each state, in the order of the output.
    fn roll(
        &mut self,
        Rolls { mut moves, asked, places }: Rolls,
        probes: &[Slot],
        threads: Threads,
    ) -> Result<Vec<Vec<ArrayRef>>> {
        for (moves, reach) in moves.iter_mut().zip(&self.plan.metrics.reaches).filter(|(_, reach)| reach.holds) {
            moves.set_frames(asked.iter().map(|&time| self.rolling.frame(time, reach.cover)).collect());
        }
        let places = (!places.is_sorted()).then(|| UInt32Array::from(places));
        let in_order = |result: Result<ArrayRef>| match &places {
            Some(places) => Ok(take(&result?, places, None)?),
            None => result,
        };
        let own_rows = LazyLock::new(|| Closing::of_wholes(probes));
        each_state(&self.plan, &mut self.states, threads.only_if(asked.len() >= PARALLEL_WINDOWS), |plan, state| {
            let results = match state {
                State::Events(roller) => roller.roll(&moves[plan.reach]).into_iter().map(in_order).collect(),
                State::Probe(own) => own.close(&own_rows),
            };
            let places = results.into_iter().zip(&plan.places);
            places.map(|(result, place)| result.map_err(|error| error.within(place))).collect()
        })
    }

    fn output(
        &self,
        Answers { keys, orders, .. }: Answers,
        results: &[Vec<ArrayRef>],
        round: &Round,
    ) -> Result<Option<Chunk>> {
        let plan = &self.plan;
        let shifted = |offset: i64| plan.axis.write(orders.iter().map(|order| order.end + offset).collect());
        let mut columns = vec![shifted(0)?];
        columns.extend(plan.keys.decode(&keys)?);
        let bound = |offset| if plan.metrics.reads_bounds { shifted(offset) } else { Ok(columns[0].clone()) };
        let bounds = [bound(self.rolling.start.unwrap_or(0))?, bound(self.rolling.end)?];
        let leading = [&bounds, &columns[1..], &columns[..1]].concat();
        let mut metrics = plan.metrics.evaluate(leading, &plan.metrics.by_call(results), &[])?;
        let having = metrics.split_off(plan.metrics.fields.len());
        if let Some(started) = round.started {
            columns.push(Arc::new(Int64Array::from_value(started.elapsed().as_micros() as i64, orders.len())));
        }
        columns.extend(metrics);
        chunk_of(&plan.output, columns, orders, having.first().map(true_rows))
    }

    pub fn states(&self) -> &[State] {
        &self.states
    }

    pub fn states_mut(&mut self) -> &mut [State] {
        &mut self.states
    }

    pub fn state_bytes(&self, index: usize) -> usize {
        match &self.states[index] {
            State::Events(roller) => roller.bytes(),
            State::Probe(own) => own.bytes(),
        }
    }
}

impl Calculate<Router> for Calculator {
    fn run(&mut self, work: Work<'_>, round: &Round, threads: Threads) -> Result<Option<Chunk>> {
        match work {
            Work::Rows { part, events, probes, limits } => {
                self.grow(limits);
                self.add(part, events, false)?;
                self.add(part, probes, true)?;
            }
            Work::Roll { rolls, answers } => {
                let results = self.roll(rolls, &answers.slots, threads)?;
                if !answers.orders.is_empty() {
                    return self.output(answers, &results, round);
                }
            }
            Work::Forget(keys) => {
                for state in &mut self.states {
                    if let State::Events(roller) = state {
                        roller.forget(&keys);
                    }
                }
            }
        }
        Ok(None)
    }
}
