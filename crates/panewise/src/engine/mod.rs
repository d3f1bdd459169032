//! The engine: batches in, closed windows out.

mod assign;
mod builder;
mod close;
mod container;
mod emit;
mod inspect;
mod merge;
mod output;
mod prepare;
mod recent;
mod shard;
mod slide;
mod slots;
mod snapshot;
mod state;
mod timers;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
pub use builder::EngineBuilder;
pub use inspect::{Memory, OpenWindow};
use merge::Lane;
pub use output::{LateRows, Output, Stats};
pub use prepare::{Prepared, Preparer};
use prepare::{Slice, Timeline};
use rayon::ThreadPool;
use rayon::prelude::*;
use shard::{Late, Round, Shard};

use crate::expr::{Scope, resolve};
use crate::job::metric::Formula;
use crate::key::KeyId;
use crate::plan::{Plan, Windows, on_planning_stack};
use crate::window::Window;
use crate::{Error, Job, Result};

/// Below this many rows, waking other threads costs more than it saves.
const PARALLEL_ROWS: usize = 2048;

enum Status {
    Running,
    Flushed,
    Failed(String),
}

/// Runs a [`Job`] over a sequence of record batches. See the [crate's example](crate).
///
/// A call that fails leaves the engine either unchanged (a batch that has the wrong schema, or on
/// which an expression fails) or refusing all further use with [`Error::Unusable`]. It never goes
/// on with half a batch.
pub struct Engine {
    preparer: Preparer,
    lanes: Vec<Lane>,
    pool: Option<Arc<ThreadPool>>,
    stats: Stats,
    /// The stream's clock, and the watermark that the host has set, as instants.
    clock: i64,
    floor: i64,
    /// The first time to move a clock.
    first_time: Option<i64>,
    /// The round whose windows are being handed out.
    round: Option<Round>,
    /// Windows of earlier rounds that were not taken.
    ready: VecDeque<RecordBatch>,
    status: Status,
    memory_limit: Option<usize>,
    tracks_memory: bool,
    /// The row count at which the state was last measured, and its bytes.
    measured: (u64, usize),
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").field("stats", &self.stats()).finish_non_exhaustive()
    }
}

impl Engine {
    /// An engine for batches of `schema` that runs on the caller's thread.
    pub fn new(job: &Job, schema: SchemaRef) -> Result<Self> {
        Self::builder(job, schema).build()
    }

    /// Starts an engine with other settings, or from a snapshot.
    pub fn builder(job: &Job, schema: SchemaRef) -> EngineBuilder {
        EngineBuilder::new(job, schema)
    }

    /// The schema of the batches that it takes. Any column may also come as a dictionary.
    pub fn input_schema(&self) -> SchemaRef {
        self.plan().input.clone()
    }

    /// The schema of the batches that it gives.
    pub fn output_schema(&self) -> SchemaRef {
        self.plan().output.clone()
    }

    /// The nanoseconds in one *tick*, the unit of the times that its methods take and give.
    pub fn tick_nanos(&self) -> i64 {
        self.plan().axis.tick
    }

    /// A time in ticks, written as its output's bounds would be.
    pub fn format_time(&self, ticks: i64) -> String {
        self.plan().axis.show(ticks)
    }

    /// The ticks of a time written as for `from`, rounded up.
    pub fn parse_time(&self, text: &str) -> Result<i64> {
        self.plan().axis.parse("the time", text).map(|nanos| self.plan().axis.ceil(nanos))
    }

    /// Gives the stream's first time, in ticks, for `origin = first-row` in an engine that sees only
    /// some of the keys. It does nothing once a row has moved a clock.
    pub fn set_first_time(&mut self, time: i64) {
        if self.first_time.is_none() {
            self.place_grid(time);
        }
    }

    /// Its counts so far.
    pub fn stats(&self) -> Stats {
        let held = self
            .lanes
            .iter()
            .filter(|_| !matches!(self.status, Status::Flushed))
            .map(|lane| lane.shard.table.len() as u64);
        Stats { keys_held: held.sum(), ..self.stats.clone() }
    }

    /// The state's bytes when last measured. It needs [`EngineBuilder::track_memory`] or a limit.
    pub fn tracked_memory(&self) -> usize {
        self.measured.1
    }

    /// A handle that prepares batches for this engine on other threads.
    pub fn preparer(&self) -> Preparer {
        self.preparer.clone()
    }

    /// Takes in a batch, and gives the windows that it closed and its late rows.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<Output<'_>> {
        self.check_running()?;
        self.push_prepared(self.preparer.prepare(batch)?)
    }

    /// [`push`](Self::push), for a batch from this engine's [`preparer`](Self::preparer).
    pub fn push_prepared(&mut self, prepared: Prepared) -> Result<Output<'_>> {
        if !Arc::ptr_eq(&prepared.plan, self.plan()) {
            return Err(Error::Data("the batch was prepared for another engine".into()));
        }
        let first_row = self.stats.rows;
        let late = self.step(|engine| {
            let mut late = vec![];
            for slice in &prepared.slices {
                engine.take_in(slice, &mut late)?;
            }
            engine.watch_memory()?;
            LateRows::new(engine.plan(), &prepared.batch, first_row, late)
        })?;
        Ok(Output { engine: self, late })
    }

    /// Counts rows that a reader left out because `from` or `until` would have skipped them.
    pub fn count_skipped(&mut self, rows: u64) {
        self.stats.rows += rows;
        self.stats.skipped_rows += rows;
    }

    /// The windows that earlier calls closed and that have not been taken.
    pub fn output(&mut self) -> Output<'_> {
        Output { engine: self, late: None }
    }

    /// Ends the input: every open window closes, and the engine takes no more rows.
    pub fn flush(&mut self) -> Result<Output<'_>> {
        if !matches!(self.status, Status::Flushed) {
            self.step(|engine| {
                engine.status = Status::Flushed;
                engine.start_round(|shard, round| {
                    shard.start_flush(None, round);
                    Ok(())
                })
            })?;
        }
        Ok(self.output())
    }

    /// Raises every key's watermark to at least `time`, in ticks, closing the windows that end by then.
    pub fn advance_watermark(&mut self, time: i64) -> Result<Output<'_>> {
        if matches!(self.plan().windows, Windows::Bars { .. }) {
            return Ok(self.output());
        }
        self.step(|engine| {
            engine.floor = engine.floor.max(time.saturating_sub(engine.plan().shift()));
            engine.start_round(|shard, round| {
                if !std::mem::replace(&mut shard.timed, true) {
                    shard.set_timers(shard.used_keys(), round);
                }
                Ok(())
            })
        })?;
        Ok(self.output())
    }

    /// Moves the stream's clock to at least `time`, in ticks, as a row of another key would. A host
    /// that gives the engine only some of a stream's keys calls it before the end.
    pub fn advance_clock(&mut self, time: i64) -> Result<Output<'_>> {
        self.step(|engine| {
            engine.clock = engine.clock.max(time.saturating_sub(engine.plan().shift()));
            engine.start_round(|_, _| Ok(()))
        })?;
        Ok(self.output())
    }

    /// Does what is due by the wall clock: closes windows under system time, and reports windows
    /// that changed more than twice `update`, and at least two seconds, ago.
    pub fn tick(&mut self) -> Result<Output<'_>> {
        let now = self.preparer.now();
        if self.plan().time.is_empty() {
            drop(self.advance_clock(now)?);
        }
        let Some(every) = self.plan().update else { return Ok(self.output()) };
        let wait = (i128::from(every) * i128::from(self.tick_nanos()) / 500_000).clamp(2000, i64::MAX.into());
        self.report_changes(now.saturating_sub(wait as i64))
    }

    /// Reports the windows of the keys that changed at or before the wall time `since`.
    pub(crate) fn report_changes(&mut self, since: i64) -> Result<Output<'_>> {
        self.step(|engine| {
            engine.start_round(|shard, round| {
                let due: Vec<_> =
                    shard.changed.iter().filter(|(_, changed)| **changed <= since).map(|(id, _)| *id).collect();
                shard.report_all(&due, round);
                Ok(())
            })
        })?;
        Ok(self.output())
    }

    /// Closes all windows of the keys for which `filter`, SQL over the key columns, is true, and
    /// frees those keys. One that comes again starts afresh, so its windows may be output again.
    pub fn purge_keys(&mut self, filter: &str) -> Result<Output<'_>> {
        let plan = self.plan().clone();
        let schema = Arc::new(Schema::new(plan.keys.fields.clone()));
        let condition = on_planning_stack(|| {
            let (expr, division) = resolve(&Formula::Sql(filter.into()), &schema, plan.job.functions())?;
            Scope::new(Schema::clone(&schema))?.condition(expr, division)
        });
        let condition = condition.map_err(|error| error.within("the purge filter"))?;
        self.purge(|shard, ids| {
            let options = arrow_array::RecordBatchOptions::new().with_row_count(Some(ids.len()));
            let keys =
                RecordBatch::try_new_with_options(schema.clone(), plan.keys.decode(&*shard.table, &ids)?, &options)?;
            Ok(condition
                .mask(&keys)
                .map_err(|error| error.within("the purge filter"))?
                .set_indices()
                .map(|row| ids[row])
                .collect())
        })
    }

    /// Frees the keys that have no open window, and with them their clocks.
    pub fn purge_idle_keys(&mut self) -> Result<Output<'_>> {
        self.purge(|shard, ids| {
            Ok(ids.into_iter().filter(|&id| shard.keys[id as usize].panes_from(i64::MIN).next().is_none()).collect())
        })
    }

    fn purge(&mut self, choose: impl Fn(&Shard, Vec<KeyId>) -> Result<Vec<KeyId>> + Sync) -> Result<Output<'_>> {
        self.step(|engine| {
            engine.start_round(|shard, round| {
                shard.start_flush(Some(choose(shard, shard.used_keys())?), round);
                Ok(())
            })
        })?;
        Ok(self.output())
    }

    fn plan(&self) -> &Arc<Plan> {
        &self.preparer.plan
    }

    fn check_running(&self) -> Result<()> {
        match &self.status {
            Status::Running => Ok(()),
            Status::Flushed => {
                Err(Error::Unusable("the engine was flushed, which ends its input; build a new one".into()))
            }
            Status::Failed(cause) => Err(Error::Unusable(format!(
                "the engine stopped after an earlier failure ({cause}); restore a snapshot or build a new one"
            ))),
        }
    }

    fn failing<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        work(self).inspect_err(|error| (self.status, self.round) = (Status::Failed(error.to_string()), None))
    }

    /// Changes the state, once the last round's windows are out of it.
    fn step<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.check_running()?;
        self.failing(|engine| engine.finish_round().and_then(|()| work(engine)))
    }

    fn finish_round(&mut self) -> Result<()> {
        while let Some(batch) = self.next_of_round()? {
            self.ready.push_back(batch);
        }
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        self.ready.pop_front().map_or_else(|| self.failing(Self::next_of_round), |batch| Ok(Some(batch)))
    }

    fn next_of_round(&mut self) -> Result<Option<RecordBatch>> {
        let Some(round) = &self.round else { return Ok(None) };
        if self.lanes.iter().any(Lane::is_starved) {
            on_lanes(&mut self.lanes, self.pool.as_deref(), |_, lane| lane.refill(round))?;
        }
        let batch = merge::merge(&mut self.lanes)?;
        match &batch {
            Some(batch) => self.stats.windows += batch.num_rows() as u64,
            None => self.round = None,
        }
        Ok(batch)
    }

    fn stream_mark(&self) -> i64 {
        self.plan().rule.stream_mark(self.clock).max(self.floor)
    }

    fn new_round(&self, timeline: Timeline, mark_before: i64) -> Round {
        let plan = self.plan();
        let now = if plan.update.is_some() { self.preparer.now() } else { 0 };
        let started = plan.job.elapsed.then(Instant::now);
        Round {
            first_row: self.stats.rows,
            timeline,
            mark_before,
            mark: self.stream_mark(),
            clock: self.clock,
            now,
            started,
        }
    }

    /// A round without rows.
    fn start_round(&mut self, start: impl Fn(&mut Shard, &Round) -> Result<()> + Sync) -> Result<()> {
        let (round, keys) = (
            self.new_round(Timeline::default(), self.stream_mark()),
            self.lanes.iter().map(|lane| lane.shard.keys.len()).sum(),
        );
        self.run_round(round, keys, |_, shard, round| start(shard, round))
    }

    fn run_round(
        &mut self,
        round: Round,
        size: usize,
        start: impl Fn(usize, &mut Shard, &Round) -> Result<()> + Sync,
    ) -> Result<()> {
        let round = self.round.insert(round);
        on_lanes(&mut self.lanes, self.pool.as_deref().filter(|_| size >= PARALLEL_ROWS), |index, lane| {
            start(index, &mut lane.shard, round)?;
            lane.more = true;
            lane.refill(round)
        })
    }

    fn place_grid(&mut self, first_time: i64) {
        self.first_time = Some(first_time);
        if let Some(grid) = self.preparer.plan.grid().filter(|grid| grid.waits_for_first_row()) {
            self.lanes.iter_mut().for_each(|lane| lane.shard.grid = Some(grid.build(first_time)));
        }
    }

    /// Refuses times whose windows do not fit 64 bits, so that nothing after this has to check.
    fn check_range(&mut self, low: i64, high: i64) -> Result<()> {
        let plan = &self.preparer.plan;
        let reach = match (&plan.windows, &mut self.lanes[0].shard.grid) {
            (Windows::Sessions { gap }, _) => Window::new(low, high.saturating_add(*gap)),
            (Windows::Grid(shape), Some(grid)) if high < i64::MAX => {
                let (first, mut last) = (grid.pane(low), grid.pane(high).first);
                if !shape.tumbling && (high.saturating_add(shape.size).saturating_add(shape.size) == i64::MAX) {
                    while let next = grid.next(last)
                        && next.start <= high
                        && !last.overflowed()
                    {
                        last = next;
                    }
                }
                Window::new(
                    first.first.start.min(low),
                    if last.start <= high || last.start == i64::MAX { last.end } else { high },
                )
            }
            _ => Window::new(low, high),
        };
        if reach.overflowed() {
            let time = plan.axis.show(if reach.end == i64::MAX { high } else { low });
            return Err(Error::overflow(format!(
                "a window that holds {time} does not fit {}; skip such rows with --where or --until",
                plan.axis.bounds
            )));
        }
        Ok(())
    }

    fn take_in(&mut self, slice: &Slice, late: &mut Vec<Late>) -> Result<()> {
        self.finish_round()?;
        let (mark_before, timeline) = (self.stream_mark(), &slice.timeline);
        if let Some((low, high)) = slice.span {
            self.set_first_time(timeline.instants[0].saturating_add(self.plan().shift()));
            self.check_range(low, high)?;
            self.clock = self.clock.max(high).max(timeline.clocks.last().copied().unwrap_or(high));
        }
        let round = self.new_round(timeline.clone(), mark_before);
        self.run_round(round, timeline.instants.len(), |index, shard, round| {
            shard.take_in(&slice.parts[index], round)
        })?;

        let (stats, plan, known) = (&mut self.stats, &self.preparer.plan, late.len());
        late.extend(slice.null_times.iter().map(|&row| Late { row: stats.rows + u64::from(row), behind: None }));
        for lane in &mut self.lanes {
            late.append(&mut lane.shard.late);
            stats.skipped_rows += std::mem::take(&mut lane.shard.skipped);
        }
        for late in &late[known..] {
            let ticks = late.behind.and_then(|behind| behind.lateness_needed(plan));
            let needed = ticks.map(|ticks| {
                Duration::from_nanos_u128((ticks as u128 * plan.axis.tick as u128).min(Duration::MAX.as_nanos()))
            });
            stats.hopeless_rows += u64::from(needed.is_none());
            stats.lateness_needed = stats.lateness_needed.max(needed);
        }
        stats.late_rows += (late.len() - known) as u64;
        stats.skipped_rows += (slice.rows - timeline.instants.len() - slice.null_times.len()) as u64;
        stats.rows += slice.rows as u64;
        Ok(())
    }
}

fn on_lanes(
    lanes: &mut [Lane],
    pool: Option<&ThreadPool>,
    work: impl Fn(usize, &mut Lane) -> Result<()> + Sync,
) -> Result<()> {
    match pool {
        // Collected first, so that the error reported does not depend on which thread was quicker.
        Some(pool) => pool
            .install(|| lanes.par_iter_mut().enumerate().map(|(index, lane)| work(index, lane)).collect::<Vec<_>>())
            .into_iter()
            .collect(),
        None => lanes.iter_mut().enumerate().try_for_each(|(index, lane)| work(index, lane)),
    }
}
