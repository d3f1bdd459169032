//! The engine as its users see it.

use std::collections::{BTreeMap, VecDeque};
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_schema::{SchemaRef, SortOptions};

use super::explain::explain;
use super::graph::Graph;
use super::halves::Command;
use super::late::LateRows;
use super::memory::Memory;
use super::open::{OpenWindow, open_windows};
use super::output::Output;
use super::prepare::{Prepared, Preparer};
use super::shard::Shard;
use super::snapshot;
use super::stage::Stage;
use super::stats::{LeftOut, Stats};
use crate::error::refuse;
use crate::job::stages::in_stage;
use crate::plan::{Horizon, Plan, order};
use crate::{Error, Result, message};

/// Runs a [`Job`](crate::Job) over a sequence of record batches. The crate's first page has an example.
///
/// A call that fails leaves the engine either unchanged (a batch that has the wrong schema, or on
/// which an expression fails) or refusing all further use with [`Error::Unusable`]. It never goes
/// on with half a batch.
///
/// In a job of several stages, what it says of clocks and open windows is of the first.
pub struct Engine {
    preparer: Preparer,
    graph: Graph,
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").field("stats", &self.stats()).finish_non_exhaustive()
    }
}

impl Engine {
    pub(super) fn assemble(preparer: Preparer, graph: Graph) -> Self {
        Self { preparer, graph }
    }

    fn plan(&self) -> &Arc<Plan> {
        self.graph.first().plan()
    }

    /// The wall clock, which is read only for a job with updates.
    fn now(&self) -> i64 {
        if self.graph.stages().iter().any(has_updates) { self.preparer.now() } else { 0 }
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
        self.graph.last().outline().output.clone()
    }

    /// The name and the schema of each stage whose rows [`Output::of_stages`] gives, by the number that it gives them
    /// with.
    pub fn stage_outputs(&self) -> BTreeMap<usize, (String, SchemaRef)> {
        let outlines = self.graph.stages().iter().map(Stage::outline).enumerate();
        let outputs = outlines.filter(|(_, outline)| outline.has_output);
        outputs.map(|(index, outline)| (index, (outline.name.clone(), outline.output.clone()))).collect()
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
        self.graph.stats()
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
        self.graph.first().watermark()
    }

    /// Takes in a batch, and gives the windows that it closed and its late rows. Unless the job states a lateness,
    /// late rows that are not [taken](Output::take_late) are an error of the output.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<Output<'_>> {
        self.push_by(&self.preparer.clone(), batch)
    }

    /// [`push`](Self::push) for the second input of a join. [`EngineBuilder::probes`](crate::EngineBuilder::probes) has
    /// an example.
    pub fn push_probes(&mut self, batch: &RecordBatch) -> Result<Output<'_>> {
        self.push_by(&self.preparer.for_probes(), batch)
    }

    fn push_by(&mut self, preparer: &Preparer, batch: &RecordBatch) -> Result<Output<'_>> {
        let executor = self.graph.first().executor();
        executor.check_running()?;
        self.push_all([preparer.prepare_on(batch, executor.pool().map(Arc::as_ref))?])
    }

    /// The windows that earlier calls closed and that have not been taken.
    pub fn output(&mut self) -> Output<'_> {
        let now = self.now();
        Output::new(&mut self.graph, now, VecDeque::new())
    }

    /// Ends the input: every open window closes, and the engine takes no more rows.
    pub fn flush(&mut self) -> Result<Output<'_>> {
        let now = self.now();
        if !self.graph.first().executor().is_flushed() {
            self.graph.on_readers(|reader| reader.flush(now))?;
        }
        Ok(self.output())
    }

    /// Raises every key's watermark to at least `time`, in ticks, closing the windows that end by then.
    pub fn advance_watermark(&mut self, time: i64) -> Result<Output<'_>> {
        let now = self.now();
        self.graph.on_readers(|reader| reader.raise_floor(time.saturating_sub(reader.plan().shift()), now))?;
        Ok(self.output())
    }

    /// Does what is due by the wall clock: closes windows under system time, and reports windows
    /// that changed more than twice `update`, and at least two seconds, ago.
    pub fn tick(&mut self) -> Result<Output<'_>> {
        let now = self.preparer.now();
        if self.plan().has_system_time() {
            drop(self.advance_clock(now)?);
        }
        if !self.graph.stages().iter().any(has_updates) {
            return Ok(self.output());
        }
        self.graph.on_each(has_updates, |stage| {
            let every = i128::from(stage.plan().update.unwrap_or(0)) * i128::from(stage.plan().axis.tick);
            let wait = (every / 500_000).clamp(2000, i64::MAX.into());
            stage.obey(&Command::Report(now.saturating_sub(wait as i64)), now)
        })?;
        Ok(self.output())
    }

    /// Reports the windows of the keys that changed at or before the wall time `since`.
    pub(crate) fn report_changes(&mut self, since: i64) -> Result<Output<'_>> {
        let now = self.now();
        self.graph.on_readers(|reader| reader.obey(&Command::Report(since), now))?;
        Ok(self.output())
    }

    /// See [`allow_lag`](crate::internal::allow_lag). Whatever reads a stage's rows takes its frontier to say that it
    /// has them all, so only a plain job can.
    pub(crate) fn allow_lag(&mut self) -> bool {
        self.graph.is_plain() && self.graph.first_mut().executor_mut().allow_lag()
    }

    pub(crate) fn busy_time(&self, in_calls: Duration) -> Duration {
        self.graph.first().executor().busy_time(in_calls)
    }

    pub(crate) fn horizon(&self, stage: usize) -> Horizon {
        self.graph.stages().get(stage).map_or(Horizon::ENDLESS, |stage| stage.outline().horizon)
    }

    pub(crate) fn has_waiting_stage(&self) -> bool {
        let waits =
            |stage: &Stage| stage.plan().waits_for_flush() || (stage.spans_keys() && stage.outline().waits_for_flush);
        self.graph.stages().iter().any(waits)
    }

    /// A key that comes again after a purge gives its windows again, which nothing that reads them could take.
    fn check_can_purge(&self) -> Result<()> {
        if !self.graph.is_plain() {
            refuse!(
                "keys cannot be purged in a job that has later stages or over (…); the stream's clock frees quiet keys"
            );
        }
        Ok(())
    }

    /// Closes all windows of the keys for which `filter`, SQL over the key columns, is true, and
    /// frees those keys. One that comes again starts afresh, so its windows may be output again.
    pub fn purge_keys(&mut self, filter: &str) -> Result<Output<'_>> {
        self.check_can_purge()?;
        let now = self.now();
        self.graph.first_mut().purge_keys(filter, now)?;
        Ok(self.output())
    }

    /// Frees the keys that have no open window, and with them their clocks.
    pub fn purge_idle_keys(&mut self) -> Result<Output<'_>> {
        self.check_can_purge()?;
        let now = self.now();
        self.graph.first_mut().obey(&Command::PurgeIdle, now)?;
        Ok(self.output())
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
        let now = self.now();
        self.graph.save(sink, now)
    }

    /// Whether `snapshot` has windows of elapsed hours, where this engine's lie on a local clock.
    pub(super) fn is_off_the_grid_of(&self, snapshot: &[u8]) -> bool {
        snapshot::has_elapsed_hours(self.plan(), snapshot)
    }

    pub(super) fn load(&mut self, snapshot: &[u8], takes_changes: bool) -> Result<()> {
        self.graph.load(snapshot, takes_changes, self.preparer.now())
    }

    /// Measures the state. This walks all of it.
    pub fn memory(&self) -> Memory {
        self.graph.memory()
    }

    /// The open windows, in order of start. This walks all keys.
    pub fn open_windows(&mut self) -> Vec<OpenWindow> {
        // Windows that have closed are not open, even if they have not been taken. After a failure
        // there is still a list to give.
        let executor = self.graph.first_mut().executor_mut();
        drop(executor.step(|_| Ok(())));
        open_windows(executor.shards_mut().iter_mut().map(Shard::ledger_mut))
    }

    /// The open window that ends first. This walks all keys.
    pub fn next_window_to_close(&mut self) -> Option<OpenWindow> {
        self.open_windows().into_iter().min_by(|a, b| a.window.closing_order(b.window))
    }

    /// The plan in words: the output's columns, the panes, and what each metric keeps.
    pub fn explain(&self) -> String {
        explain(self.graph.stages())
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
        if !batches.iter().all(|prepared| prepared.is_from(&self.preparer)) {
            return Err(Error::Data("the batch was prepared for another engine".into()));
        }
        let mut sources = vec![];
        let mut sliced = vec![];
        for prepared in batches {
            let batch = prepared.batch().clone();
            let (side, own) = prepared.into_parts();
            sources.push((batch, side));
            sliced.push(own);
        }
        let now = self.now();
        let late = LateRows::of(&sources, &self.graph.push(sliced, now)?)?;
        let now = self.now();
        Ok(Output::new(&mut self.graph, now, late))
    }

    /// Counts rows that a reader left out because they lie outside the [range](Preparer::time_range).
    pub fn count_skipped(&mut self, rows: u64) {
        self.count_left_out(LeftOut { skipped: rows, duplicates: 0 });
    }

    pub(crate) fn count_left_out(&mut self, rows: LeftOut) {
        for reader in self.graph.readers_mut() {
            reader.executor_mut().count_unseen(rows);
        }
    }

    pub(crate) fn pass_time(&mut self, time: i64) -> Result<()> {
        let now = self.now();
        self.graph.on_readers(|reader| reader.pass_time(time, now))
    }

    /// Gives the stream's first time, in ticks, for `origin = first-row` in an engine that sees only
    /// some of the keys. It does nothing once a row has moved a clock.
    pub fn set_first_time(&mut self, time: i64) {
        for reader in self.graph.readers_mut() {
            reader.set_first_time(time);
        }
    }

    /// Moves the stream's clock to at least `time`, in ticks, as a row of another key would. A host
    /// that gives the engine only some of a stream's keys calls it before the end.
    pub fn advance_clock(&mut self, time: i64) -> Result<Output<'_>> {
        let now = self.now();
        self.graph.on_readers(|reader| reader.advance_clock(time, now))?;
        Ok(self.output())
    }

    /// The greatest time that has moved a clock, in ticks.
    pub fn stream_clock(&self) -> Option<i64> {
        self.graph.first().stream_clock()
    }

    /// The state's bytes when last measured. It needs
    /// [`EngineBuilder::track_memory`](crate::EngineBuilder::track_memory) or a limit.
    pub fn tracked_memory(&self) -> usize {
        self.graph.tracked_memory()
    }

    /// Whether no window can come out before the flush, unless the host closes it.
    pub fn waits_for_flush(&self) -> bool {
        match self.graph.stages() {
            [only] if !only.spans_keys() => only.plan().waits_for_flush(),
            stages => stages.iter().map(Stage::outline).all(|stage| stage.waits_for_flush || !stage.has_output),
        }
    }

    /// Refuses a job that is not fit for an input without an end: one in which a stage would wait for the end,
    /// although the job did not ask for that.
    ///
    /// ```
    /// # use panewise::{Engine, Job, arrow::datatypes::*};
    /// # let schema = SchemaRef::new(Schema::new(vec![Field::new("t", DataType::Date32, true), Field::new("k", DataType::Int32, true)]));
    /// let job = Job::builder().time("t").key("k").size("1d").metric("rank() over (order by count(*))");
    /// assert!(Engine::new(&job.clone().build()?, schema.clone())?.check_live().is_err());
    /// assert!(Engine::new(&job.clock("stream").build()?, schema)?.check_live().is_ok());
    /// # Ok::<(), panewise::Error>(())
    /// ```
    pub fn check_live(&self) -> Result<()> {
        let stages = self.graph.stages();
        for outline in stages.iter().map(Stage::outline) {
            let Some(cause) = &outline.cause_of_waiting else { continue };
            let error =
                self.plan().spelled(Error::Job(message!("nothing would be output until the input ends: {cause}")));
            return Err(if stages.len() > 1 { in_stage(error, &outline.name) } else { error });
        }
        Ok(())
    }

    /// Whether the same rows in another order could give other windows or values. They cannot under an
    /// unbounded lateness if the metrics are counts, exact sums, extremes or quantiles, and no duplicates are dropped.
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
        // The order of the first rows of windows is that of the output, which later sums follow.
        !self.graph.is_plain() || order::needs_order(self.plan())
    }

    /// The indices of the output's columns whose values never fall from one row to the next, as long as
    /// the host purges no keys.
    pub fn ascending_columns(&self) -> Vec<usize> {
        if self.graph.is_plain() { order::ascending_columns(self.plan()) } else { vec![] }
    }

    /// [`flush`](Self::flush), with its windows in order of end and then of these keys, each given by its
    /// place among the job's keys. Under a linear fill, one that waits for a value comes later.
    /// The job must have [one plain stage](crate::Job::is_plain).
    pub fn flush_sorted_by(&mut self, keys: &[(usize, SortOptions)]) -> Result<Output<'_>> {
        let count = self.plan().keys.fields.len();
        if let Some((key, _)) = keys.iter().find(|(key, _)| *key >= count) {
            refuse!("cannot sort by key {key}, because the job has {count}; they are numbered from 0");
        }
        if !self.graph.is_plain() {
            refuse!("only the windows of one stage without over (…) can be flushed in order; sort the output instead");
        }
        let now = self.now();
        self.graph.first_mut().rank_keys(keys, now)?;
        self.flush()
    }
}

fn has_updates(stage: &Stage) -> bool {
    stage.plan().update.is_some()
}
