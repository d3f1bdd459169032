//! Running the shards through one *round*: a push, a flush or another step, and the output of it.

use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use rayon::ThreadPool;
use rayon::prelude::*;

use super::merge::{self, Lane};
use super::prepare::{Slice, Timeline};
use super::shard::{Late, Round, Shard};
use super::{Engine, Status};
use crate::plan::Windows;
use crate::window::Window;
use crate::{Error, Result};

/// Below this many rows, waking other threads costs more than it saves.
const PARALLEL_ROWS: usize = 2048;

impl Engine {
    pub(super) fn check_running(&self) -> Result<()> {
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
    pub(super) fn step<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.check_running()?;
        self.failing(|engine| engine.finish_round().and_then(|()| work(engine)))
    }

    fn finish_round(&mut self) -> Result<()> {
        while let Some(batch) = self.next_of_round()? {
            self.ready.push_back(batch);
        }
        Ok(())
    }

    pub(super) fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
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

    pub(super) fn stream_mark(&self) -> i64 {
        self.plan().rule.stream_mark(self.clock).max(self.floor)
    }

    pub(super) fn new_round(&self, timeline: Timeline, mark_before: i64) -> Round {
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
    pub(super) fn start_round(&mut self, start: impl Fn(&mut Shard, &Round) -> Result<()> + Sync) -> Result<()> {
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

    pub(super) fn place_grid(&mut self, first_time: i64) {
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

    pub(super) fn take_in(&mut self, slice: &Slice, late: &mut Vec<Late>) -> Result<()> {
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

pub(super) fn on_lanes(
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
