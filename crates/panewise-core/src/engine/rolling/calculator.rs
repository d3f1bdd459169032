//! Keeps the states of a rolling job's aggregates, and builds its output.

use std::sync::Arc;
use std::time::Instant;

use arrow_array::{ArrayRef, Int64Array};

use super::work::{Answers, Step};
use crate::Result;
use crate::aggregate::{Aggregate, Roller};
use crate::engine::chunk::{Chunk, KeyColumns, chunk_of, seen_by_metrics};
use crate::engine::halves::{Calculate, Conditions, PARALLEL_ROWS};
use crate::expr::true_rows;
use crate::plan::{Cover, EventRange, Length, Plan, RollingPlan, StatePlan};
use crate::threads::Threads;

pub(in crate::engine) enum State {
    /// `range` is which of the job's ranges of events it covers.
    Events { roller: Box<dyn Roller>, range: usize },
    /// A column outside any aggregate.
    Probe(Box<dyn Aggregate>),
}

impl State {
    pub fn grow(&mut self, event_slots: usize, probe_slots: usize, keys: usize) {
        match self {
            Self::Events { roller, .. } => roller.grow(event_slots, keys),
            Self::Probe(own) => own.grow(probe_slots),
        }
    }
}

pub(in crate::engine) struct Calculator {
    plan: Arc<Plan>,
    rolling: RollingPlan,
    /// One for each of the plan's states.
    states: Vec<State>,
    keys: KeyColumns,
    /// As the last step left them.
    spare_slots: usize,
}

impl Calculator {
    pub fn new(plan: &Arc<Plan>, rolling: &RollingPlan) -> Self {
        let state = |state: &StatePlan| {
            let cover = plan.metrics.reaches[state.reach].cover;
            match plan.metrics.ranges().enumerate().find(|(_, (_, reach))| reach.cover == cover) {
                Some((range, (own, _))) => {
                    State::Events { roller: state.roller(own.length == Length::Unbounded), range }
                }
                None => State::Probe(state.build()),
            }
        };
        let states = plan.metrics.states.plans.iter().map(state).collect();
        Self { plan: plan.clone(), rolling: rolling.clone(), states, keys: KeyColumns::new(plan), spare_slots: 0 }
    }

    /// The results of each state, in the order of the output.
    fn roll(&mut self, step: &Step, threads: Threads) -> Result<Vec<Vec<ArrayRef>>> {
        let Step { events, probes, moves, turnover, answers, .. } = step;
        // For a single live row, the states then wait for memory together, and not each in its turn.
        for state in &self.states {
            if let State::Events { roller, range } = state {
                roller.prefetch(&moves[*range]);
            }
        }
        let states = &self.plan.metrics.states;
        let event_feed = states.inputs.feed(&events.columns, &events.slots, &events.times);
        let probe_feed = states.probe_inputs.feed(&probes.columns, &probes.slots, &probes.times);
        let threads = threads.only_if(events.slots.len() + answers.times.len() >= PARALLEL_ROWS);
        threads.try_map(states.plans.iter().zip(&mut self.states), |(plan, state)| {
            state.grow(turnover.answers.end, step.probe_limit, step.key_limit);
            let results = match state {
                State::Events { roller, range } => {
                    plan.feed_to(&mut |rows| roller.add(rows), &event_feed, 0..events.slots.len())?;
                    roller.roll(&moves[*range], turnover)
                }
                State::Probe(own) => {
                    plan.feed(&mut **own, &probe_feed, 0..probes.slots.len())?;
                    own.close(&answers.own_rows)
                }
            };
            plan.located(results)
        })
    }

    fn output(
        &mut self,
        answers: Answers,
        results: &[Vec<ArrayRef>],
        started: Option<Instant>,
    ) -> Result<Option<Chunk>> {
        let Answers { keys, times, orders, .. } = answers;
        let plan = &self.plan;
        let shifted = |offset: i64| plan.axis.write(orders.iter().map(|order| order.end + offset).collect());
        let mut columns = vec![plan.axis.write(times)?];
        columns.extend(self.keys.decode(&keys, plan)?);
        let bound = |offset| if plan.metrics.reads_bounds { shifted(offset) } else { Ok(columns[0].clone()) };
        let bounds = [bound(self.rolling.start.unwrap_or(0))?, bound(self.rolling.end)?];
        let leading = [&bounds, &seen_by_metrics(&columns[1..], plan)?[..], &columns[..1]].concat();
        let mut calls = plan.metrics.by_call(results);
        plan.metrics.hide_partial(&mut calls, |cover| {
            let reach = match cover {
                Cover::Events(range @ EventRange { length: Length::Ticks(length), .. }) => {
                    self.rolling.ahead_of(range) - length
                }
                _ => i64::MIN,
            };
            orders.iter().map(|order| order.end.saturating_add(reach)).collect()
        })?;
        let mut metrics = plan.metrics.evaluate(&leading, &calls, &[])?;
        let having = metrics.split_off(plan.metrics.fields.len());
        if let Some(started) = started {
            columns.push(Arc::new(Int64Array::from_value(started.elapsed().as_micros() as i64, orders.len())));
        }
        columns.extend(metrics);
        chunk_of(self.keys.schema(), columns, orders, having.first().map(true_rows))
    }

    pub fn states(&self) -> &[State] {
        &self.states
    }

    pub fn states_mut(&mut self) -> &mut [State] {
        &mut self.states
    }

    pub fn state_bytes(&self, index: usize) -> usize {
        match &self.states[index] {
            State::Events { roller, .. } => roller.bytes(self.spare_slots),
            State::Probe(own) => own.bytes(),
        }
    }
}

impl Calculate for Calculator {
    type Work = Box<Step>;

    fn run(&mut self, mut step: Box<Step>, Conditions { started, threads }: Conditions) -> Result<Option<Chunk>> {
        for (moves, (range, reach)) in step.moves.iter_mut().zip(self.plan.metrics.ranges()) {
            if reach.holds {
                moves.frames = step.answers.orders.iter().map(|order| self.rolling.frame(order.end, range)).collect();
            }
        }
        self.spare_slots = step.turnover.spare;
        let results = self.roll(&step, threads)?;
        if step.answers.orders.is_empty() { Ok(None) } else { self.output(step.answers, &results, started) }
    }
}
