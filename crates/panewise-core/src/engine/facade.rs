//! The engine as its users see it.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;

use arrow::compute::concat_batches;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Schema, SchemaRef, SortOptions};

use super::executor::Executor;
use super::explain::explain;
use super::halves::Command;
use super::late::{Late, LateRows};
use super::memory::Memory;
use super::open::{OpenWindow, open_windows};
use super::prepare::{Prepared, Preparer};
use super::round::{Round, Stamped};
use super::shard::Shard;
use super::snapshot;
use super::spill::Spill;
use super::stats::Stats;
use super::stream::Stream;
use crate::batcher::batch_of;
use crate::error::refuse;
use crate::expr::{Scope, resolve};
use crate::job::metric::Formula;
use crate::plan::{Plan, Windows, on_planning_stack, order};
use crate::sides::Side;
use crate::watermark::NEVER;
use crate::{Error, Result, message};

/// Runs a [`Job`](crate::Job) over a sequence of record batches. The crate's first page has an example.
///
/// A call that fails leaves the engine either unchanged (a batch that has the wrong schema, or on
/// which an expression fails) or refusing all further use with [`Error::Unusable`]. It never goes
/// on with half a batch.
pub struct Engine {
    preparer: Preparer,
    stream: Stream,
    executor: Executor,
    /// If there is one, it takes the rows, and the executor has no shards.
    spill: Option<Spill>,
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").field("stats", &self.stats()).finish_non_exhaustive()
    }
}

impl Engine {
    pub(super) fn assemble(preparer: Preparer, executor: Executor, spill: Option<Spill>) -> Self {
        Self { preparer, stream: Stream::new(executor.plan()), executor, spill }
    }

    fn plan(&self) -> &Arc<Plan> {
        self.executor.plan()
    }

    /// The schema of the batches that it takes. Any column may also come as a dictionary.
    pub fn input_schema(&self) -> SchemaRef {
        self.plan().input.schema.clone()
    }

    /// The schema of the batches that [`push_probes`](Self::push_probes) takes, if it has a second input.
    pub fn probe_schema(&self) -> Option<SchemaRef> {
        self.plan().probes.as_ref().map(|probes| probes.schema.clone())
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
        self.plan().axis.parse(&"the time".into(), text).map(|nanos| self.plan().axis.ceil(nanos))
    }

    /// Its counts so far.
    pub fn stats(&self) -> Stats {
        self.executor.stats()
    }

    /// The furthest watermark of any key, in ticks. There is none before the first row, or under an
    /// unbounded lateness.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use panewise::arrow::array::*;
    /// let days = RecordBatch::try_from_iter([("day", Arc::new(Date32Array::from(vec![40, 30])) as ArrayRef)])?;
    /// let job = panewise::Job::builder().time("day").size("1w").lateness("10d").metric("count(*)").build()?;
    /// let mut engine = panewise::Engine::new(&job, days.schema())?;
    /// engine.push(&days)?.into_batch()?;
    /// assert_eq!(engine.watermark(), Some(engine.parse_time("1970-01-31")?));
    /// # Ok::<(), panewise::Error>(())
    /// ```
    pub fn watermark(&self) -> Option<i64> {
        let stream = self.stream.watermark();
        let mark = stream.mark().max(self.plan().rule.key_mark(stream.clock()));
        (mark != NEVER).then(|| mark.saturating_add(self.plan().shift()))
    }

    /// Takes in a batch, and gives the windows that it closed and its late rows. Unless the job states a lateness,
    /// late rows that are not [taken](Output::take_late) are an error of the output.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<Output<'_>> {
        self.executor.check_running()?;
        self.push_all([self.preparer.prepare_on(batch, self.executor.pool().map(Arc::as_ref))?])
    }

    /// [`push`](Self::push) for the second input of a join. [`EngineBuilder::probes`](crate::EngineBuilder::probes) has an example.
    pub fn push_probes(&mut self, batch: &RecordBatch) -> Result<Output<'_>> {
        self.executor.check_running()?;
        self.push_all([self.preparer.for_probes().prepare_on(batch, self.executor.pool().map(Arc::as_ref))?])
    }

    /// The windows that earlier calls closed and that have not been taken.
    pub fn output(&mut self) -> Output<'_> {
        Output { executor: &mut self.executor, late: VecDeque::new(), has_begun: false }
    }

    /// A round without rows, after `before` has had its say on the stream.
    fn command(&mut self, command: &Command<'_>, before: impl FnOnce(&mut Stream)) -> Result<Output<'_>> {
        let Self { preparer, stream, executor, .. } = self;
        executor.step(|executor| {
            before(stream);
            start_round(executor, stream, preparer, vec![], command)
        })?;
        Ok(self.output())
    }

    /// Ends the input: every open window closes, and the engine takes no more rows.
    pub fn flush(&mut self) -> Result<Output<'_>> {
        if self.executor.is_flushed() {
            return Ok(self.output());
        }
        if let Some((spill, first_time)) = self.spill.take().zip(self.stream.first_time()) {
            let clock = self.stream.watermark().clock();
            self.executor.step(|executor| {
                let (windows, skipped) = spill.finish(first_time, clock)?;
                executor.end_with(windows, skipped);
                Ok(())
            })?;
            return Ok(self.output());
        }
        self.release_backlog()?;
        self.command(&Command::Flush, |_| {})
    }

    fn release_backlog(&mut self) -> Result<()> {
        let Some(backlog) = self.executor.step(|executor| Ok(executor.take_backlog()))? else { return Ok(()) };
        let release = || {
            for rows in backlog.release(self.preparer(), self.executor.pool().cloned())? {
                drop(self.push(&rows?)?);
            }
            Ok(())
        };
        // Half of the rows cannot be put back.
        release().or_else(|error| self.executor.step(|_| Err(error)))
    }

    /// Raises every key's watermark to at least `time`, in ticks, closing the windows that end by then.
    pub fn advance_watermark(&mut self, time: i64) -> Result<Output<'_>> {
        if matches!(self.plan().windows, Windows::Bars { .. }) {
            return Ok(self.output());
        }
        let instant = time.saturating_sub(self.plan().shift());
        self.command(&Command::None, |stream| stream.watermark_mut().raise_floor(instant))
    }

    /// Does what is due by the wall clock: closes windows under system time, and reports windows
    /// that changed more than twice `update`, and at least two seconds, ago.
    pub fn tick(&mut self) -> Result<Output<'_>> {
        let now = self.preparer.now();
        if self.plan().has_system_time() {
            drop(self.advance_clock(now)?);
        }
        let Some(every) = self.plan().update else { return Ok(self.output()) };
        let wait = (i128::from(every) * i128::from(self.tick_nanos()) / 500_000).clamp(2000, i64::MAX.into());
        self.report_changes(now.saturating_sub(wait as i64))
    }

    /// Reports the windows of the keys that changed at or before the wall time `since`.
    pub(crate) fn report_changes(&mut self, since: i64) -> Result<Output<'_>> {
        self.command(&Command::Report(since), |_| {})
    }

    /// Closes all windows of the keys for which `filter`, SQL over the key columns, is true, and
    /// frees those keys. One that comes again starts afresh, so its windows may be output again.
    pub fn purge_keys(&mut self, filter: &str) -> Result<Output<'_>> {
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
        self.command(&Command::Purge(&choose), |_| {})
    }

    /// Frees the keys that have no open window, and with them their clocks.
    pub fn purge_idle_keys(&mut self) -> Result<Output<'_>> {
        self.command(&Command::PurgeIdle, |_| {})
    }

    /// Writes all state to `sink`, for [`EngineBuilder::restore`](crate::EngineBuilder::restore).
    /// The closed windows must have been taken first. Resume the input at row `stats().rows`.
    ///
    /// ```
    /// # use panewise::{Engine, Job, arrow::datatypes::*};
    /// # let schema = std::sync::Arc::new(Schema::new(vec![Field::new("t", DataType::Date32, true)]));
    /// # let job = Job::builder().time("t").size("1w").metric("count(*)").build()?;
    /// # let mut engine = Engine::new(&job, schema.clone())?;
    /// let mut saved = vec![];
    /// engine.snapshot(&mut saved)?;
    /// let resumed = Engine::builder(&job, schema).threads(4).restore(&saved)?;
    /// assert_eq!(resumed.stats(), engine.stats());
    /// # Ok::<(), panewise::Error>(())
    /// ```
    pub fn snapshot(&mut self, sink: impl Write) -> Result<()> {
        self.executor.step(|_| Ok(()))?;
        if self.executor.has_ready() {
            return Err(Error::Unusable(
                "closed windows are waiting, and a snapshot would lose them; take the output first".into(),
            ));
        }
        snapshot::save(&mut self.executor, &self.stream, sink)
    }

    /// Whether `snapshot` has windows of elapsed hours, where this engine's lie on a local clock.
    pub(super) fn is_off_the_grid_of(&self, snapshot: &[u8]) -> bool {
        snapshot::has_elapsed_hours(self.plan(), snapshot)
    }

    pub(super) fn load(&mut self, snapshot: &[u8]) -> Result<()> {
        snapshot::load(&mut self.executor, &mut self.stream, snapshot, self.preparer.now())
            .map_err(|error| self.plan().spelled(error))
    }

    /// Measures the state. This walks all of it.
    pub fn memory(&self) -> Memory {
        self.executor.memory()
    }

    /// The open windows, in order of start. This walks all keys.
    pub fn open_windows(&mut self) -> Vec<OpenWindow> {
        // Windows that have closed are not open, even if they have not been taken. After a failure
        // there is still a list to give.
        drop(self.executor.step(|_| Ok(())));
        open_windows(self.executor.shards_mut().iter_mut().map(Shard::ledger_mut))
    }

    /// The open window that ends first. This walks all keys.
    pub fn next_window_to_close(&mut self) -> Option<OpenWindow> {
        self.open_windows().into_iter().min_by(|a, b| a.window.closing_order(b.window))
    }

    /// The plan in words: the output's columns, the panes, and what each metric keeps.
    pub fn explain(&self) -> String {
        explain(self.plan())
    }
}

/// # For hosts
///
/// Everyday use needs none of these. [`host`](crate::host) says what each is for.
impl Engine {
    /// A handle that prepares batches for this engine on other threads.
    pub fn preparer(&self) -> Preparer {
        self.preparer.clone()
    }

    /// [`push`](Self::push) for one or more batches from this engine's [`preparer`](Self::preparer), with the same
    /// output. The engine's threads wait for one another only once, so this is the faster way to replay.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use panewise::arrow::array::*;
    /// # use panewise::{Engine, Job};
    /// let batch = |days: Vec<i32>| RecordBatch::try_from_iter([("day", Arc::new(Date32Array::from(days)) as ArrayRef)]);
    /// let batches = [batch(vec![0, 40])?, batch(vec![70, 1])?];
    /// let job = Job::builder().time("day").size("1mo").metric("count(*)").build()?;
    /// let mut engine = Engine::builder(&job, batches[0].schema()).threads(2).build()?;
    ///
    /// let preparer = engine.preparer();
    /// let mut output = engine.push_all([preparer.prepare(&batches[0])?, preparer.prepare(&batches[1])?])?;
    /// let late = output.take_late().expect("day 1 comes after its month has closed");
    /// assert_eq!((late.batch_index(), late.positions()), (1, &[1][..]));
    /// assert_eq!(output.into_batch()?.num_rows(), 2);
    /// # Ok::<(), panewise::Error>(())
    /// ```
    pub fn push_all(&mut self, batches: impl IntoIterator<Item = Prepared>) -> Result<Output<'_>> {
        let batches: Vec<_> = batches.into_iter().collect();
        if !batches.iter().all(|prepared| prepared.is_for(self.plan())) {
            return Err(Error::Data("the batch was prepared for another engine".into()));
        }
        let Self { preparer, stream, executor, spill } = self;
        let late = executor.step(|executor| {
            let first_row = executor.rows();
            let mut next_row = first_row;
            let mut stamped = vec![];
            let mut sources = vec![];
            let mut late = vec![];
            for (batch, side, mut slices) in batches.into_iter().map(Prepared::into_parts) {
                if let Some(backlog) = executor.backlog_mut() {
                    backlog.add(&batch, &slices)?;
                    late.extend(executor.set_aside(&std::mem::take(&mut slices))?);
                }
                sources.push((batch, side));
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
                late.extend(start_round(executor, stream, preparer, stamped, &Command::None)?);
            }
            late_rows(executor.plan(), &sources, first_row, &late)
        })?;
        Ok(Output { executor, late, has_begun: false })
    }

    /// Counts rows that a reader left out because they lie outside the [range](Preparer::time_range).
    pub fn count_skipped(&mut self, rows: u64) {
        self.executor.count_skipped(rows);
    }

    /// Gives the stream's first time, in ticks, for `origin = first-row` in an engine that sees only
    /// some of the keys. It does nothing once a row has moved a clock.
    pub fn set_first_time(&mut self, time: i64) {
        self.stream.begin(time);
    }

    /// Moves the stream's clock to at least `time`, in ticks, as a row of another key would. A host
    /// that gives the engine only some of a stream's keys calls it before the end.
    pub fn advance_clock(&mut self, time: i64) -> Result<Output<'_>> {
        let instant = time.saturating_sub(self.plan().shift());
        self.command(&Command::None, |stream| stream.watermark_mut().advance_clock(instant))
    }

    /// The greatest time that has moved a clock, in ticks.
    pub fn stream_clock(&self) -> Option<i64> {
        let clock = self.stream.watermark().clock();
        (clock != NEVER).then(|| clock.saturating_add(self.plan().shift()))
    }

    /// The state's bytes when last measured. It needs [`EngineBuilder::track_memory`](crate::EngineBuilder::track_memory)
    /// or a limit.
    pub fn tracked_memory(&self) -> usize {
        self.executor.tracked_memory()
    }

    /// Whether no window can come out before the flush, unless the host closes it.
    pub fn waits_for_flush(&self) -> bool {
        self.plan().waits_for_flush()
    }

    /// Whether the same rows in another order could give other windows or values. They cannot under an
    /// unbounded lateness if the metrics are counts, exact sums, extremes or quantiles.
    ///
    /// ```
    /// # use panewise::{Engine, Job, arrow::datatypes::*};
    /// # let schema = SchemaRef::new(Schema::new(vec![Field::new("t", DataType::Date32, true), Field::new("x", DataType::Float64, true)]));
    /// let job = Job::builder().time("t").size("1d").lateness("unbounded").metric("max(x)");
    /// assert!(!Engine::new(&job.clone().build()?, schema.clone())?.needs_order());
    /// assert!(Engine::new(&job.metric("sum(x)").build()?, schema)?.needs_order());
    /// # Ok::<(), panewise::Error>(())
    /// ```
    pub fn needs_order(&self) -> bool {
        order::needs_order(self.plan())
    }

    /// The indices of the output's columns whose values never fall from one row to the next, as long as
    /// the host purges no keys.
    pub fn ascending_columns(&self) -> Vec<usize> {
        order::ascending_columns(self.plan())
    }

    /// [`flush`](Self::flush), with its windows in order of end and then of these keys, each given by its
    /// place among the job's keys. Under a linear fill, one that waits for a value comes later.
    pub fn flush_sorted_by(&mut self, keys: &[(usize, SortOptions)]) -> Result<Output<'_>> {
        let count = self.plan().keys.fields.len();
        if let Some((key, _)) = keys.iter().find(|(key, _)| *key >= count) {
            refuse!("cannot sort by key {key}, because the job has {count}; they are numbered from 0");
        }
        if !self.executor.is_flushed() {
            self.release_backlog()?;
            self.executor.step(|executor| executor.rank_keys(keys))?;
        }
        self.flush()
    }
}

fn start_round(
    executor: &mut Executor,
    stream: &Stream,
    preparer: &Preparer,
    slices: Vec<Stamped>,
    command: &Command<'_>,
) -> Result<Vec<Late>> {
    if let Some(time) = stream.first_time() {
        executor.place_grid(time);
    }
    let now = if executor.plan().update.is_some() { preparer.now() } else { 0 };
    executor.start(Round::new(executor.plan(), slices, executor.rows(), stream.watermark(), now), command)
}

/// Divides `late`, which is in order, among `batches`, whose first row has the number `first_row`.
fn late_rows(
    plan: &Arc<Plan>,
    batches: &[(RecordBatch, Side)],
    mut first_row: u64,
    mut late: &[Late],
) -> Result<VecDeque<LateRows>> {
    let mut found = VecDeque::new();
    for (index, batch) in batches.iter().enumerate() {
        let next_row = first_row + batch.0.num_rows() as u64;
        let own;
        (own, late) = late.split_at(late.partition_point(|late| late.row < next_row));
        if !own.is_empty() {
            found.push_back(LateRows::new(plan, batch, index, first_row, own)?);
        }
        first_row = next_row;
    }
    Ok(found)
}

/// The windows that a call closed, as an iterator of batches of bounded size.
///
/// They are computed as they are taken, so a huge flush needs little memory. Windows that are not
/// taken are not lost: they come first in the next `Output`.
///
/// If it has late rows that the job [has not agreed to drop](LateRows::refusal), and they have not been taken, its
/// first item is that error. The batch's other rows have been taken in, and the engine can go on.
#[must_use = "the closed windows stay in the engine until they are taken"]
pub struct Output<'a> {
    executor: &'a mut Executor,
    late: VecDeque<LateRows>,
    has_begun: bool,
}

impl Output<'_> {
    /// The rows of the pushed batch that were late, if any were. After [`Engine::push_all`], each
    /// call gives those of the next batch that had any.
    pub fn take_late(&mut self) -> Option<LateRows> {
        self.late.pop_front()
    }

    /// All the windows as one batch, which may have no rows.
    pub fn into_batch(self) -> Result<RecordBatch> {
        let schema = self.executor.plan().output.clone();
        let mut batches = self.collect::<Result<Vec<_>>>()?;
        Ok(if batches.len() == 1 { batches.remove(0) } else { concat_batches(&schema, &batches)? })
    }
}

impl Iterator for Output<'_> {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        if !std::mem::replace(&mut self.has_begun, true)
            && let Some((_, refusal)) = self.late.iter().find_map(LateRows::refusal)
        {
            return Some(Err(refusal));
        }
        self.executor.next_batch().transpose()
    }
}
