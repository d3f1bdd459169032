//! The half of a shard that computes: it keeps the aggregates' states, and does as the router says.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow_array::{ArrayRef, BooleanArray, Int64Array};

use super::between::RowsBetween;
use super::bins::Bins;
use super::carried::Carried;
use super::chunk::{Chunk, chunk_of};
use super::closed::Closed;
use super::filler::{Filled, Filling};
use super::halves::Calculate;
use super::lines::{Lines, Windows};
use super::round::{Order, Round};
use super::router::{Router, Work};
use super::slice::Part;
use super::slots::{Change, Edit, Freeze};
use super::states::{PARALLEL_ROWS, PARALLEL_WINDOWS, each_state};
use crate::Result;
use crate::aggregate::{Aggregate, RowKind, Slot};
use crate::expr::true_rows;
use crate::job::Label;
use crate::key::KeyId;
use crate::plan::{Feed, Filler, Plan, StatePlan};
use crate::threads::Threads;
use crate::window::Window;

pub(super) struct Calculator {
    plan: Arc<Plan>,
    /// One for each of the plan's states.
    aggregates: Vec<Box<dyn Aggregate>>,
    /// The states make room for this many slots when they next take rows.
    slot_limit: usize,
    carried: Carried,
    lines: Option<Lines>,
    /// `None` under a memory limit, where every row must show in the states at once.
    bins: Option<Bins>,
}

impl Calculator {
    pub fn new(plan: &Arc<Plan>, bins: Option<Bins>) -> Self {
        let aggregates = plan.metrics.states.plans.iter().map(StatePlan::build).collect();
        Self {
            plan: plan.clone(),
            aggregates,
            slot_limit: 0,
            carried: Carried::default(),
            lines: Lines::new(plan),
            bins,
        }
    }

    fn add(
        &mut self,
        part: Option<&Part>,
        slots: &[Slot],
        between: &RowsBetween,
        edits: &[Edit],
        threads: Threads,
    ) -> Result<()> {
        if let (Some(part), [], Some(bins)) = (part, edits, &mut self.bins)
            && between.is_empty()
            && bins.offer(part, slots, self.aggregates.len())?
        {
            return if bins.is_full() { self.add_sorted(threads) } else { Ok(()) };
        }
        self.add_sorted(threads)?;
        let (columns, times) = part.map(|part| (&part.columns[..], &part.timeline.instants[..])).unwrap_or_default();
        let inputs = &self.plan.metrics.states.inputs;
        let arrivals = Arrivals {
            count: slots.len(),
            in_windows: inputs.feed(columns, slots, times),
            in_none: inputs.feed(columns, between.slots(), times),
            between,
        };
        let threads = threads.only_if(slots.len() >= PARALLEL_ROWS);
        each_state(&self.plan, &mut self.aggregates, threads, |state, aggregate| {
            aggregate.grow(self.slot_limit);
            arrivals.add_to(state, &mut **aggregate, edits)
        })?;
        Ok(())
    }

    fn add_sorted(&mut self, threads: Threads) -> Result<()> {
        let Some(bins) = self.bins.as_mut().filter(|bins| !bins.is_empty()) else { return Ok(()) };
        let inputs = &self.plan.metrics.states.inputs;
        each_state(&self.plan, &mut self.aggregates, threads, |state, aggregate| {
            aggregate.grow(self.slot_limit);
            bins.feed(inputs, state, &mut **aggregate)
        })?;
        bins.clear();
        Ok(())
    }

    /// Adds the rows that were put aside, because the states are about to be read.
    pub fn catch_up(&mut self, threads: Threads) -> Result<()> {
        if let Some(bins) = &mut self.bins {
            bins.note_reading();
        }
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
        let starts = closed.take_starts();
        let is_shown = |row: usize| {
            closed.kinds()[row] != RowKind::Preview && plan.is_chosen(Window::new(starts[row], orders[row].end))
        };
        let shown =
            (self.lines.is_some() || plan.range.0.is_some()).then(|| BooleanBuffer::collect_bool(rows, is_shown));
        let mut leading = Vec::with_capacity(plan.output.fields().len() + 1);
        leading.extend([plan.axis.write(starts)?, plan.axis.write(orders.iter().map(|order| order.end).collect())?]);
        leading.extend(plan.keys.decode(keys)?);
        if plan.update.is_some() {
            let are_final = BooleanBuffer::collect_bool(rows, |row| closed.kinds()[row] != RowKind::Provisional);
            leading.push(Arc::new(BooleanArray::from(are_final)));
        }

        let calls = &self.close(&closed, threads.only_if(rows >= PARALLEL_WINDOWS))?;
        let Some(fill) = &plan.fill else {
            let metrics = plan.metrics.evaluate(leading.clone(), calls, &[])?;
            return self.chunk(leading, metrics, orders, shown, round);
        };
        let filling = Filling { metrics: &plan.metrics, fill, closed: &closed, leading: &leading, calls };
        let Filled { metrics, calls } = filling.evaluate(&mut self.carried)?;
        let (Some(lines), Some(shown)) = (&mut self.lines, &shown) else {
            return self.chunk(leading, metrics, orders, shown, round);
        };
        let columns = [&leading, &metrics[..plan.metrics.fields.len()], &calls].concat();
        let complete = lines.pass(Windows { columns, orders }, closed.keys(), closed.kinds(), shown)?;
        self.chunk_with_lines(complete, round)
    }

    /// The output of windows whose lines have been drawn.
    fn chunk_with_lines(&self, Windows { mut columns, orders }: Windows, round: &Round) -> Result<Option<Chunk>> {
        let plan = &self.plan;
        let mut metrics = columns.split_off(plan.metrics.leading_types().count());
        let calls = metrics.split_off(plan.metrics.fields.len());
        if let Some(fill) = plan.fill.as_ref().filter(|fill| fill.recomputes) {
            let given = |(filler, column): (&Filler, ArrayRef)| (!matches!(filler, Filler::Computed)).then_some(column);
            let given: Vec<_> = fill.fillers.iter().zip(metrics).map(given).collect();
            metrics = plan.metrics.evaluate(columns.clone(), &calls, &given)?;
        }
        self.chunk(columns, metrics, orders, None, round)
    }

    /// Outputs the windows of `keys`, or of all keys, that wait for a value which will not come.
    fn end(&mut self, keys: Option<&[KeyId]>, round: &Round) -> Result<Option<Chunk>> {
        let Some(lines) = &mut self.lines else { return Ok(None) };
        let windows = lines.end(keys)?;
        self.chunk_with_lines(windows, round)
    }

    /// The output's rows, from the columns that [`Metrics::evaluate`](crate::plan::Metrics::evaluate) takes and gives.
    fn chunk(
        &self,
        mut columns: Vec<ArrayRef>,
        mut metrics: Vec<ArrayRef>,
        orders: Vec<Order>,
        shown: Option<BooleanBuffer>,
        round: &Round,
    ) -> Result<Option<Chunk>> {
        let plan = &self.plan;
        let having = metrics.split_off(plan.metrics.fields.len());
        let are_shown = having.iter().map(true_rows).chain(shown);
        let are_final = plan.update.and_then(|_| columns.pop());
        match plan.job.stage.label {
            Label::Both => {}
            Label::Start => drop(columns.remove(1)),
            Label::End => drop(columns.remove(0)),
        }
        if let Some(started) = round.started {
            columns.push(Arc::new(Int64Array::from_value(started.elapsed().as_micros() as i64, orders.len())));
        }
        columns.extend(metrics.into_iter().chain(are_final));
        chunk_of(&plan.output, columns, orders, are_shown.reduce(|a, b| &a & &b))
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
        self.carried.bytes() + self.lines.as_ref().map_or(0, Lines::bytes) + self.bins.as_ref().map_or(0, Bins::bytes)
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

    pub fn lines(&self) -> Option<&Lines> {
        self.lines.as_ref()
    }

    pub fn lines_mut(&mut self) -> Option<&mut Lines> {
        self.lines.as_mut()
    }
}

impl Calculate<Router> for Calculator {
    fn run(&mut self, work: Work<'_>, round: &Round, threads: Threads) -> Result<Option<Chunk>> {
        match work {
            Work::Rows { part, slots, between, edits, slot_limit } => {
                self.slot_limit = slot_limit;
                self.add(part, &slots, &between, &edits, threads)?;
            }
            Work::Windows { closed, keys } => {
                self.catch_up(threads)?;
                return self.output(closed, &keys, round, threads);
            }
            Work::Forget(keys) => {
                self.carried.forget(&keys);
                for aggregate in &mut self.aggregates {
                    aggregate.forget(&keys);
                }
                return self.end(Some(&keys), round);
            }
            Work::End => return self.end(None, round),
        }
        Ok(None)
    }
}

/// The rows of a slice, ready for the states.
struct Arrivals<'a> {
    count: usize,
    in_windows: Feed<'a>,
    in_none: Feed<'a>,
    between: &'a RowsBetween,
}

impl Arrivals<'_> {
    fn add_to(&self, state: &StatePlan, aggregate: &mut dyn Aggregate, edits: &[Edit]) -> Result<()> {
        let mut added = 0;
        for Edit { position, change } in edits {
            self.feed(state, aggregate, added..*position)?;
            added = *position;
            match change {
                Change::Join { slot, later } => aggregate.join(*slot, *later),
                Change::Freeze { target, window: Freeze { key, end, panes, firsts } } => {
                    let (earlier, own) = panes.split_at(firsts[state.reach] as usize);
                    aggregate.freeze(*target, own);
                    aggregate.look_back(*target, *key, *end, earlier);
                }
            }
        }
        self.feed(state, aggregate, added..self.count)
    }

    fn feed(&self, state: &StatePlan, aggregate: &mut dyn Aggregate, rows: Range<usize>) -> Result<()> {
        if state.holds() && !self.between.is_empty() {
            state.feed_to(&mut |rows| aggregate.hold(rows, self.between.rows()), &self.in_none, rows.clone())?;
        }
        state.feed(aggregate, &self.in_windows, rows)
    }
}
