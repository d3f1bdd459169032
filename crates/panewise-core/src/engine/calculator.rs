//! The half of a shard that computes: it keeps the aggregates' states, and does as the router says.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow_array::{ArrayRef, BooleanArray, Int64Array};
use smallvec::SmallVec;

use super::between::RowsBetween;
use super::carried::Carried;
use super::chunk::{Chunk, KeyColumns, chunk_of, seen_by_metrics};
use super::closed::Closed;
use super::filler::{Filled, Filling};
use super::halves::{Calculate, Conditions, PARALLEL_ROWS, PARALLEL_WINDOWS};
use super::lines::{Lines, Windows};
use super::round::Order;
use super::router::{Placed, Work};
use super::slots::{Change, Edit, Freeze};
use crate::Result;
use crate::aggregate::{Aggregate, BLOCK, Packer, RowKind, Slot, sampled_span};
use crate::expr::true_rows;
use crate::job::Label;
use crate::key::{KeyId, Keys};
use crate::plan::{Feed, Filler, Plan, StatePlan};
use crate::threads::Threads;
use crate::window::Window;

pub(super) struct Calculator {
    plan: Arc<Plan>,
    /// One for each of the plan's states.
    aggregates: Vec<Box<dyn Aggregate>>,
    /// How many neighbours among those each team has. A team's states lie in the same records.
    teams: Vec<usize>,
    carried: Carried,
    lines: Option<Lines>,
    keys: KeyColumns,
}

impl Calculator {
    pub fn new(plan: &Arc<Plan>) -> Self {
        let mut aggregates: Vec<_> = plan.metrics.states.plans.iter().map(StatePlan::build).collect();
        Self {
            plan: plan.clone(),
            teams: pack(&mut aggregates, plan),
            aggregates,
            carried: Carried::default(),
            lines: Lines::new(plan),
            keys: KeyColumns::new(plan),
        }
    }

    /// Runs `work` on each team. No state reads another, so each team can be on a thread of its own.
    fn each_team<T: Send>(
        &mut self,
        threads: Threads,
        work: impl Fn(&[StatePlan], &mut [Box<dyn Aggregate>]) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let mut states = &self.plan.metrics.states.plans[..];
        let mut aggregates = &mut self.aggregates[..];
        let teams =
            self.teams.iter().filter_map(|&size| states.split_off(..size).zip(aggregates.split_off_mut(..size)));
        threads.only_if(self.teams.len() > 1).try_map(teams, |(states, aggregates)| work(states, aggregates))
    }

    fn add(&mut self, rows: &Placed, threads: Threads) -> Result<()> {
        let Placed { columns, instants, slots, between, edits, slot_limit } = rows;
        let times = instants.as_deref().unwrap_or_default();
        let plan = self.plan.clone();
        let arrivals = Arrivals {
            in_windows: plan.metrics.states.inputs.feed(columns, slots, times),
            in_none: plan.metrics.states.inputs.feed(columns, between.slots(), times),
            between,
            slots,
        };
        self.each_team(threads.only_if(slots.len() >= PARALLEL_ROWS), |states, aggregates| {
            for aggregate in aggregates.iter_mut() {
                aggregate.grow(*slot_limit);
            }
            let mut added = 0;
            for run in edits.chunk_by(|a, b| a.position == b.position && a.as_join().is_some() && b.as_join().is_some())
            {
                arrivals.add(states, aggregates, added..run[0].position)?;
                added = run[0].position;
                edit(states, aggregates, run);
            }
            arrivals.add(states, aggregates, added..slots.len())
        })?;
        Ok(())
    }

    fn output(&mut self, mut closed: Closed, keys: &Keys, conditions: Conditions) -> Result<Option<Chunk>> {
        let plan = self.plan.clone();
        let rows = closed.len();
        let orders = closed.take_orders();
        let starts = closed.take_starts();
        let is_shown = |row: usize| {
            closed.kinds()[row] != RowKind::Preview && plan.is_chosen(Window::new(starts[row], orders[row].end))
        };
        let shown =
            (self.lines.is_some() || plan.range.0.is_some()).then(|| BooleanBuffer::collect_bool(rows, is_shown));
        let mut calls = self.close(&closed, conditions.threads.only_if(rows >= PARALLEL_WINDOWS))?;
        plan.metrics.hide_partial(&mut calls, |_| {
            let computed = starts.iter().zip(closed.kinds()).filter(|(_, kind)| **kind != RowKind::Filled);
            computed.map(|(start, _)| *start).collect()
        })?;
        let calls = &calls;

        let mut leading = Vec::with_capacity(plan.output.fields().len() + 1);
        leading.extend([plan.axis.write(starts)?, plan.axis.write(orders.iter().map(|order| order.end).collect())?]);
        let keys = self.keys.decode(keys, &plan)?;
        leading.extend(seen_by_metrics(&keys, &plan)?);
        if plan.update.is_some() {
            let are_final = BooleanBuffer::collect_bool(rows, |row| closed.kinds()[row] != RowKind::Provisional);
            leading.push(Arc::new(BooleanArray::from(are_final)));
        }

        let Some(fill) = &plan.fill else {
            let metrics = plan.metrics.evaluate(&leading, calls, &[])?;
            leading[2..2 + keys.len()].clone_from_slice(&keys);
            return self.chunk(leading, metrics, orders, shown, conditions);
        };
        let filling = Filling { metrics: &plan.metrics, fill, closed: &closed, leading: &leading, calls };
        let Filled { metrics, calls } = filling.evaluate(&mut self.carried)?;
        let (Some(lines), Some(shown)) = (&mut self.lines, &shown) else {
            return self.chunk(leading, metrics, orders, shown, conditions);
        };
        let columns = [&leading, &metrics[..plan.metrics.fields.len()], &calls].concat();
        let complete = lines.pass(Windows { columns, orders }, closed.keys(), closed.kinds(), shown)?;
        self.chunk_with_lines(complete, conditions)
    }

    /// The output of windows whose lines have been drawn.
    fn chunk_with_lines(
        &self,
        Windows { mut columns, orders }: Windows,
        conditions: Conditions,
    ) -> Result<Option<Chunk>> {
        let plan = &self.plan;
        let mut metrics = columns.split_off(plan.metrics.leading_types.len());
        let calls = metrics.split_off(plan.metrics.fields.len());
        if let Some(fill) = plan.fill.as_ref().filter(|fill| fill.recomputes) {
            let given = |(filler, column): (&Filler, ArrayRef)| (!matches!(filler, Filler::Computed)).then_some(column);
            let given: Vec<_> = fill.fillers.iter().zip(metrics).map(given).collect();
            metrics = plan.metrics.evaluate(&columns, &calls, &given)?;
        }
        self.chunk(columns, metrics, orders, None, conditions)
    }

    /// Outputs the windows of `keys`, or of all keys, that wait for a value which will not come.
    fn end(&mut self, keys: Option<&[KeyId]>, conditions: Conditions) -> Result<Option<Chunk>> {
        let Some(lines) = &mut self.lines else { return Ok(None) };
        let windows = lines.end(keys)?;
        self.chunk_with_lines(windows, conditions)
    }

    /// The output's rows, from the columns that [`Metrics::evaluate`](crate::plan::Metrics::evaluate) takes and gives.
    fn chunk(
        &self,
        mut columns: Vec<ArrayRef>,
        mut metrics: Vec<ArrayRef>,
        orders: Vec<Order>,
        shown: Option<BooleanBuffer>,
        conditions: Conditions,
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
        if let Some(started) = conditions.started {
            columns.push(Arc::new(Int64Array::from_value(started.elapsed().as_micros() as i64, orders.len())));
        }
        columns.extend(metrics.into_iter().chain(are_final));
        chunk_of(self.keys.schema(), columns, orders, are_shown.reduce(|a, b| &a & &b))
    }

    /// The result of each call.
    fn close(&mut self, closed: &Closed, threads: Threads) -> Result<Vec<ArrayRef>> {
        let close = |(state, aggregate): (&StatePlan, &mut Box<dyn Aggregate>)| {
            let results = state.located(aggregate.close(closed.closing(state.reach)));
            aggregate.clear(closed.dropped());
            results
        };
        let by_team = self.each_team(threads, |states, aggregates| {
            states.iter().zip(aggregates).map(close).collect::<Result<Vec<_>>>()
        })?;
        Ok(self.plan.metrics.by_call(&by_team.concat()))
    }

    /// The bytes that it holds besides the states.
    pub fn bytes(&self) -> usize {
        self.carried.bytes() + self.lines.as_ref().map_or(0, Lines::bytes)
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

impl Calculate for Calculator {
    type Work = Work;

    fn run(&mut self, work: Work, conditions: Conditions) -> Result<Option<Chunk>> {
        match work {
            Work::Rows(rows) => self.add(&rows, conditions.threads)?,
            Work::Windows { closed, keys } => return self.output(closed, &keys, conditions),
            Work::Forget(keys) => {
                self.carried.forget(&keys);
                for aggregate in &mut self.aggregates {
                    aggregate.forget(&keys);
                }
                return self.end(Some(&keys), conditions);
            }
            Work::End => return self.end(None, conditions),
        }
        Ok(None)
    }
}

/// Packs the states of neighbours into records, and gives the size of each team.
fn pack(aggregates: &mut [Box<dyn Aggregate>], plan: &Plan) -> Vec<usize> {
    let mut packer = Packer::default();
    let mut teams = vec![];
    for aggregate in aggregates {
        // Without keys there is one shard, and only its states can be spread over threads.
        if !plan.has_keys() || !aggregate.pack(&mut packer) {
            packer = Packer::default();
        }
        match teams.last_mut().filter(|_| packer.fields() > 1) {
            Some(size) => *size += 1,
            None => teams.push(1),
        }
    }
    teams
}

/// `run` is one freeze, or some joins.
fn edit(states: &[StatePlan], aggregates: &mut [Box<dyn Aggregate>], run: &[Edit]) {
    let Change::Freeze { target, window: Freeze { key, end, panes, firsts } } = &run[0].change else {
        let joins: SmallVec<[_; 4]> = run.iter().filter_map(Edit::as_join).collect();
        for aggregate in aggregates {
            aggregate.join(&joins);
        }
        return;
    };
    for (state, aggregate) in states.iter().zip(aggregates) {
        let (earlier, own) = panes.split_at(firsts[state.reach] as usize);
        aggregate.freeze(*target, own);
        aggregate.look_back(*target, *key, *end, earlier);
    }
}

/// The rows of a slice, ready for the states.
struct Arrivals<'a> {
    in_windows: Feed<'a>,
    in_none: Feed<'a>,
    between: &'a RowsBetween,
    slots: &'a [Slot],
}

impl Arrivals<'_> {
    /// The first of `rows`, as many as have records that stay in the cache together. Where each row may have one of its
    /// own, a whole block of those is too many.
    fn first_block(&self, rows: Range<usize>) -> Range<usize> {
        let up_to = |count: usize| rows.start..rows.end.min(rows.start + count);
        let is_scattered = rows.len() > BLOCK / 4 && sampled_span(&self.slots[up_to(BLOCK)]) > 2 * BLOCK;
        up_to(if is_scattered { BLOCK / 4 } else { BLOCK })
    }

    /// A team takes turns over a block of rows, whose records stay in the cache meanwhile.
    fn add(&self, states: &[StatePlan], aggregates: &mut [Box<dyn Aggregate>], mut rows: Range<usize>) -> Result<()> {
        while !rows.is_empty() {
            let block = self.first_block(rows.clone());
            rows.start = block.end;
            for (state, aggregate) in states.iter().zip(&mut *aggregates) {
                if state.holds() && !self.between.is_empty() {
                    state.feed_to(
                        &mut |rows| aggregate.hold(rows, self.between.rows()),
                        &self.in_none,
                        block.clone(),
                    )?;
                }
                state.feed(&mut **aggregate, &self.in_windows, block.clone())?;
            }
        }
        Ok(())
    }
}
