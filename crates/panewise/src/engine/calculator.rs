//! The half of a shard that computes: it keeps the aggregates' states, and does as the router says.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow_array::{ArrayRef, BooleanArray, Int64Array};

use super::carried::Carried;
use super::closed::Closed;
use super::filler::Filling;
use super::halves::Calculate;
use super::merge::Chunk;
use super::prepare::Part;
use super::relay::Threads;
use super::round::Round;
use super::router::{Router, Work};
use super::slots::{Change, Edit, Freeze};
use super::sorting::Sorting;
use super::states::{PARALLEL_ROWS, PARALLEL_WINDOWS, each_state};
use crate::Result;
use crate::aggregate::{Aggregate, RowKind, Slot};
use crate::expr::true_rows;
use crate::job::Label;
use crate::plan::{Feed, Plan, StatePlan};

pub(super) struct Calculator {
    plan: Arc<Plan>,
    /// One for each of the plan's states.
    aggregates: Vec<Box<dyn Aggregate>>,
    /// The states make room for this many slots when they next take rows.
    slot_limit: usize,
    carried: Carried,
    /// `None` under a memory limit, where every row must show in the states at once.
    sorting: Option<Sorting>,
}

impl Calculator {
    pub fn new(plan: &Arc<Plan>, sorting: Option<Sorting>) -> Self {
        let aggregates = plan.metrics.states.plans.iter().map(StatePlan::build).collect();
        Self { plan: plan.clone(), aggregates, slot_limit: 0, carried: Carried::default(), sorting }
    }

    fn add(&mut self, part: Option<&Part>, slots: &[Slot], edits: &[Edit], threads: Threads) -> Result<()> {
        if let (Some(part), [], Some(sorting)) = (part, edits, &mut self.sorting)
            && sorting.offer(part, slots, self.aggregates.len())?
        {
            return if sorting.is_full() { self.add_sorted(threads) } else { Ok(()) };
        }
        self.add_sorted(threads)?;
        let (columns, times) = part.map(|part| (&part.columns[..], &part.timeline.instants[..])).unwrap_or_default();
        let feed = self.plan.metrics.states.inputs.feed(columns, slots, times);
        let threads = threads.only_if(slots.len() >= PARALLEL_ROWS);
        each_state(&self.plan, &mut self.aggregates, threads, |state, aggregate| {
            aggregate.grow(self.slot_limit);
            add_rows(state, &mut **aggregate, &feed, slots.len(), edits)
        })?;
        Ok(())
    }

    fn add_sorted(&mut self, threads: Threads) -> Result<()> {
        let Some(sorting) = self.sorting.as_mut().filter(|sorting| !sorting.is_empty()) else { return Ok(()) };
        let inputs = &self.plan.metrics.states.inputs;
        each_state(&self.plan, &mut self.aggregates, threads, |state, aggregate| {
            aggregate.grow(self.slot_limit);
            sorting.feed(inputs, state, &mut **aggregate)
        })?;
        sorting.clear();
        Ok(())
    }

    /// Adds the rows that were put aside, because the states are about to be read.
    pub fn catch_up(&mut self, threads: Threads) -> Result<()> {
        self.sorting.iter_mut().for_each(Sorting::note_reading);
        self.add_sorted(threads)
    }

    fn output(
        &mut self,
        mut closed: Closed,
        keys: &ArrayRef,
        round: &Round,
        threads: Threads,
    ) -> Result<Option<Chunk>> {
        let plan = self.plan.clone();
        let rows = closed.len();
        let orders = closed.take_orders();
        let ends = || orders.iter().map(|order| order.end).collect::<Vec<_>>();
        let mut columns = Vec::with_capacity(plan.output.fields().len() + 1);
        columns.extend([plan.axis.write(closed.take_starts())?, plan.axis.write(ends())?]);
        columns.extend(plan.keys.decode(keys)?);
        let are_not = |other: RowKind| BooleanBuffer::collect_bool(rows, |row| closed.kinds()[row] != other);
        let are_final = plan.update.map(|_| Arc::new(BooleanArray::from(are_not(RowKind::Provisional))) as ArrayRef);

        let leading: Vec<_> = columns.iter().chain(&are_final).cloned().collect();
        let calls = &self.close(&closed, threads.only_if(rows >= PARALLEL_WINDOWS))?;
        let mut metrics = match &plan.fill {
            None => plan.metrics.evaluate(leading, calls, &[])?,
            Some(fill) => {
                Filling { metrics: &plan.metrics, fill, closed: &closed, ends: &ends(), leading: &leading, calls }
                    .evaluate(&mut self.carried)?
            }
        };
        let having = metrics.split_off(plan.metrics.fields.len());
        let are_shown = having.iter().map(true_rows).chain(plan.fills_on_a_line().then(|| are_not(RowKind::Preview)));

        match plan.job.label {
            Label::Both => {}
            Label::Start => drop(columns.remove(1)),
            Label::End => drop(columns.remove(0)),
        }
        if let Some(started) = round.started {
            columns.push(Arc::new(Int64Array::from_value(started.elapsed().as_micros() as i64, rows)));
        }
        columns.extend(metrics.into_iter().chain(are_final));
        Chunk::of(&plan.output, columns, orders, are_shown.reduce(|a, b| &a & &b))
    }

    /// The result of each call.
    fn close(&mut self, closed: &Closed, threads: Threads) -> Result<Vec<ArrayRef>> {
        let results = each_state(&self.plan, &mut self.aggregates, threads, |state, aggregate| {
            let results = aggregate.close(closed.closing(state.reach)).into_iter().zip(&state.places);
            aggregate.clear(closed.dropped());
            results.map(|(result, place)| result.map_err(|error| error.within(place))).collect()
        })?;
        Ok(self.plan.metrics.by_call(&results))
    }

    /// The bytes that it holds besides the states.
    pub fn bytes(&self) -> usize {
        self.carried.bytes() + self.sorting.as_ref().map_or(0, Sorting::bytes)
    }

    pub fn aggregates(&self) -> &[Box<dyn Aggregate>] {
        &self.aggregates
    }

    pub fn aggregates_mut(&mut self) -> &mut [Box<dyn Aggregate>] {
        &mut self.aggregates
    }

    pub fn carried(&self) -> &Carried {
        &self.carried
    }

    pub fn carried_mut(&mut self) -> &mut Carried {
        &mut self.carried
    }
}

impl Calculate<Router> for Calculator {
    fn run(&mut self, work: Work<'_>, round: &Round, threads: Threads) -> Result<Option<Chunk>> {
        match work {
            Work::Rows { part, slots, edits, slot_limit } => {
                self.slot_limit = slot_limit;
                self.add(part, &slots, &edits, threads)?;
            }
            Work::Windows { closed, keys } => {
                self.catch_up(threads)?;
                return self.output(closed, &keys, round, threads);
            }
            Work::Forget(keys) => {
                self.carried.forget(&keys);
                self.aggregates.iter_mut().for_each(|aggregate| aggregate.forget(&keys));
            }
        }
        Ok(None)
    }
}

fn add_rows(
    state: &StatePlan,
    aggregate: &mut dyn Aggregate,
    feed: &Feed<'_>,
    rows: usize,
    edits: &[Edit],
) -> Result<()> {
    let mut added = 0;
    for Edit { position, change } in edits {
        state.feed(aggregate, feed, added..*position)?;
        added = *position;
        match change {
            Change::Join { slot, later } => aggregate.join(*slot, *later),
            Change::Freeze { target, window: Freeze { key, panes, firsts } } => {
                let (earlier, own) = panes.split_at(firsts[state.reach] as usize);
                aggregate.freeze(*target, own);
                aggregate.look_back(*target, *key, earlier);
            }
        }
    }
    state.feed(aggregate, feed, added..rows)
}
