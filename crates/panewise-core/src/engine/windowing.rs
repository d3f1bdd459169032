//! From rows to the windows of each key: the part of a stage that has clocks and shards.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Schema, SortOptions};

use super::executor::Executor;
use super::halves::Command;
use super::late::Late;
use super::round::{Round, Stamped};
use super::select::Arrival;
use super::shard::Shard;
use super::slicer::{Sliced, Slicer};
use super::snapshot::{self, Besides, Leeway};
use super::spill::Spill;
use super::stream::Stream;
use crate::batcher::batch_of;
use crate::expr::{Scope, resolve};
use crate::job::metric::Formula;
use crate::plan::{Plan, Windows, on_planning_stack};
use crate::sides::Side;
use crate::watermark::NEVER;
use crate::window::Window;
use crate::{Error, Result, message};

/// Where a method takes `now`, that is the wall time in milliseconds.
pub(super) struct Windowing {
    slicer: Slicer,
    stream: Stream,
    executor: Executor,
    /// If there is one, it takes the rows, and the executor has no shards.
    spill: Option<Spill>,
}

impl Windowing {
    /// Slices have `parts` parts.
    pub fn new(executor: Executor, spill: Option<Spill>, parts: usize) -> Self {
        Self {
            slicer: Slicer::new(executor.plan().clone(), parts),
            stream: Stream::new(executor.plan()),
            executor,
            spill,
        }
    }

    /// The whole output of a job whose input is one batch.
    pub fn run_alone(plan: &Arc<Plan>, batch: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let executor = Executor::new(plan.clone(), vec![Shard::new(plan, 0, false)], None, None, None);
        let mut alone = Self::new(executor, None, 1);
        alone.push(vec![alone.slice(batch, Arrival::default())?], 0)?;
        alone.flush(0)?;
        std::iter::from_fn(|| alone.executor.next_batch().transpose()).collect()
    }

    pub fn plan(&self) -> &Arc<Plan> {
        self.executor.plan()
    }

    pub fn slicer(&self) -> &Slicer {
        &self.slicer
    }

    pub fn executor(&self) -> &Executor {
        &self.executor
    }

    pub fn executor_mut(&mut self) -> &mut Executor {
        &mut self.executor
    }

    /// Prepares a batch of its only input, on its own threads.
    pub fn slice(&self, batch: &RecordBatch, arrival: Arrival) -> Result<Sliced> {
        self.slicer.slice_all(batch, Side::Events, &arrival, self.executor.pool().map(Arc::as_ref))
    }

    /// Takes in batches, and gives their late rows in order, numbered from the first of these.
    pub fn push(&mut self, batches: Vec<Sliced>, now: i64) -> Result<Vec<Late>> {
        let Self { stream, executor, spill, .. } = self;
        executor.step(|executor| {
            let first_row = executor.rows();
            let mut next_row = first_row;
            let mut stamped = vec![];
            let mut late = vec![];
            for Sliced { batch, slices } in batches {
                if let Some(backlog) = executor.backlog_mut() {
                    backlog.add(&batch, &slices)?;
                    late.extend(executor.set_aside(&slices)?);
                    continue;
                }
                for slice in slices {
                    let rows = slice.rows as u64;
                    stamped.push(stream.stamp(slice, next_row, executor.plan())?);
                    next_row += rows;
                }
            }
            if let Some(spill) = spill {
                // One slice at a time, because keys take far more room once they are out of their dictionary.
                for stamped in stamped {
                    spill.add(&stamped)?;
                    late.extend(executor.set_aside([&stamped.slice])?);
                }
            } else {
                late.extend(start_round(executor, stream, stamped, &Command::None, now)?);
            }
            Ok(late.into_iter().map(|late| Late { row: late.row - first_row, ..late }).collect())
        })
    }

    /// A round without rows, after `before` has had its say on the stream.
    fn round(&mut self, command: &Command<'_>, now: i64, before: impl FnOnce(&mut Stream)) -> Result<()> {
        let Self { stream, executor, .. } = self;
        executor.step(|executor| {
            before(stream);
            start_round(executor, stream, vec![], command, now).map(drop)
        })
    }

    pub fn obey(&mut self, command: &Command<'_>, now: i64) -> Result<()> {
        self.round(command, now, |_| {})
    }

    pub fn flush(&mut self, now: i64) -> Result<()> {
        if self.executor.is_flushed() {
            return Ok(());
        }
        if let Some((spill, first_time)) = self.spill.take().zip(self.stream.first_time()) {
            let clock = self.stream.watermark().clock();
            return self.executor.step(|executor| {
                let (windows, left_out) = spill.finish(first_time, clock)?;
                executor.end_with(windows, left_out);
                Ok(())
            });
        }
        self.release_backlog(now)?;
        self.obey(&Command::Flush, now)
    }

    /// Has the windows of the flush come out in the order of these keys.
    pub fn rank_keys(&mut self, keys: &[(usize, SortOptions)], now: i64) -> Result<()> {
        if self.executor.is_flushed() {
            return Ok(());
        }
        self.release_backlog(now)?;
        self.executor.step(|executor| executor.rank_keys(keys))
    }

    fn release_backlog(&mut self, now: i64) -> Result<()> {
        let Some(backlog) = self.executor.step(|executor| Ok(executor.take_backlog()))? else { return Ok(()) };
        let release = || {
            for rows in backlog.release(self.slicer.clone(), self.executor.pool().cloned())? {
                let mut rows = self.slice(&rows?, Arrival::default())?;
                for slice in &mut rows.slices {
                    // They were counted as they came.
                    slice.unmatched = 0;
                }
                self.push(vec![rows], now)?;
            }
            Ok(())
        };
        // Half of the rows cannot be put back.
        release().inspect_err(|error| self.executor.fail(error))
    }

    /// Raises every key's watermark to at least `instant`.
    pub fn raise_floor(&mut self, instant: i64, now: i64) -> Result<()> {
        if matches!(self.plan().windows, Windows::Bars { .. }) {
            return Ok(());
        }
        self.round(&Command::None, now, |stream| stream.watermark_mut().raise_floor(instant))
    }

    pub fn floor(&self) -> i64 {
        self.stream.watermark().floor()
    }

    pub fn advance_clock(&mut self, time: i64, now: i64) -> Result<()> {
        let instant = time.saturating_sub(self.plan().shift());
        self.round(&Command::None, now, |stream| stream.watermark_mut().advance_clock(instant))
    }

    /// See [`pass_time`](crate::internal::pass_time).
    pub fn pass_time(&mut self, time: i64, now: i64) -> Result<()> {
        self.advance_clock(time, now)?;
        if self.plan().rule.stream_lag.is_some() { Ok(()) } else { self.raise_floor(self.furthest_mark(), now) }
    }

    pub fn set_first_time(&mut self, time: i64) {
        self.stream.begin(time);
    }

    fn time_of(&self, instant: i64) -> Option<i64> {
        (instant != NEVER).then(|| instant.saturating_add(self.plan().shift()))
    }

    pub fn stream_clock(&self) -> Option<i64> {
        self.time_of(self.stream.watermark().clock())
    }

    fn furthest_mark(&self) -> i64 {
        let stream = self.stream.watermark();
        stream.mark().max(self.plan().rule.key_mark(stream.clock())).max(stream.earlier_mark())
    }

    /// The furthest watermark of any key, as a time.
    pub fn watermark(&self) -> Option<i64> {
        self.time_of(self.furthest_mark())
    }

    /// The least start and the least end of any window that it has yet to close, if it is to tell that and knows it.
    pub fn frontier(&mut self) -> Option<Window> {
        let plan = self.executor.plan().clone();
        let mark = if plan.has_keys() { self.stream.watermark().mark() } else { self.furthest_mark() };
        if mark == NEVER || !plan.role.tells_frontier {
            return None;
        }
        match &plan.windows {
            Windows::Grid(grid) if grid.waits_for_first_row() && self.stream.first_time().is_none() => None,
            Windows::Grid(_) => Some(self.stream.first_open_window(mark)),
            Windows::Rolling(rolling) => Some(rolling.frontier(mark)),
            Windows::Sessions { .. } => {
                let shards = self.executor.shards_mut().iter_mut();
                let start = shards.filter_map(|shard| shard.ledger_mut().first_session_start()).fold(mark, i64::min);
                Some(Window::new(start, mark.saturating_add(1)))
            }
            Windows::Bars { .. } => None,
        }
    }

    /// Closes and frees the keys for which `filter` is true.
    pub fn purge_keys(&mut self, filter: &str, now: i64) -> Result<()> {
        let plan = self.plan().clone();
        if plan.sorts_rows() {
            let cause = message!(
                "bars by event time are made only at the flush, so no key can end sooner; give `--lateness 0`"
            );
            return Err(plan.spelled(Error::Job(cause)));
        }
        let schema = Arc::new(Schema::new(plan.keys.fields.clone()));
        let condition = on_planning_stack(|| {
            let (expr, division) = resolve(&Formula::Sql(filter.into()), &schema, plan.job.functions())?;
            Scope::new(Schema::clone(&schema), &plan.rules)?.condition(expr, division)
        });
        let condition = condition.map_err(|error| error.within("the purge filter"))?;
        let choose = |keys: &ArrayRef| {
            let keys = batch_of(schema.clone(), plan.keys.decode(keys)?, keys.len())?;
            condition.mask(&keys).map_err(|error| error.within("the purge filter"))
        };
        self.obey(&Command::Purge(&choose), now)
    }

    pub fn save(&mut self, besides: &Besides<'_>, sink: impl Write) -> Result<()> {
        snapshot::save(&mut self.executor, &self.stream, besides, sink)
    }

    pub fn load<'a>(&mut self, snapshot: &'a [u8], leeway: Leeway, now: i64) -> Result<Besides<'a>> {
        snapshot::load(&mut self.executor, &mut self.stream, snapshot, leeway, now)
    }
}

fn start_round(
    executor: &mut Executor,
    stream: &Stream,
    slices: Vec<Stamped>,
    command: &Command<'_>,
    now: i64,
) -> Result<Vec<Late>> {
    if let Some(time) = stream.first_time() {
        executor.place_grid(time);
    }
    executor.start(Round::new(executor.plan(), slices, executor.rows(), stream.watermark(), now), command)
}
