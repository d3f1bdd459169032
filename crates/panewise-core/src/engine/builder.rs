//! How an engine runs, as opposed to what it computes.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow_schema::SchemaRef;
use rayon::ThreadPool;

use super::backlog::Backlog;
use super::executor::Executor;
use super::facade::Engine;
use super::graph::Graph;
use super::memory::Watch;
use super::over::Groups;
use super::prepare::{Preparer, Reader};
use super::shard::Shard;
use super::spill::Spill;
use super::stage::{Outline, Stage};
use super::windowing::Windowing;
use crate::clock::{Clock, SystemClock};
use crate::plan::{Plan, StagePlan, StatePlan, plan_stages};
use crate::threads::start_pool;
use crate::{Error, Job, Result, message};

const MOST_THREADS: usize = 1024;
/// Unless more are asked for.
const MOST_SHARDS: usize = 64;

/// The inputs of an [`Engine`], and its settings, none of which changes its output.
#[must_use]
#[derive(Clone)]
pub struct EngineBuilder {
    job: Job,
    schema: SchemaRef,
    probe_schema: Option<SchemaRef>,
    threads: usize,
    shards: Option<usize>,
    pool: Option<Arc<ThreadPool>>,
    clock: Arc<dyn Clock>,
    memory_limit: Option<usize>,
    spills: bool,
    packs_text_keys: bool,
    /// Cuts short the work that one call can take long over.
    stop: Arc<AtomicBool>,
    tracks_memory: bool,
    reports_by_row: bool,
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
}

impl EngineBuilder {
    fn new(job: &Job, schema: SchemaRef) -> Self {
        let clock = Arc::new(SystemClock);
        Self {
            job: job.clone(),
            schema,
            threads: 1,
            shards: None,
            pool: None,
            clock,
            memory_limit: None,
            probe_schema: None,
            spills: false,
            packs_text_keys: false,
            stop: Arc::default(),
            tracks_memory: false,
            reports_by_row: true,
        }
    }

    /// Gives a rolling job a second input, whose rows are its probes. The rows of the first are then only events.
    /// Both move the same clocks, so push them in about the order of their times.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use panewise::arrow::array::*;
    /// # use panewise::{Engine, Job};
    /// let column = |values: Vec<i64>| Arc::new(Int64Array::from(values)) as ArrayRef;
    /// let quotes = RecordBatch::try_from_iter([("quoted", column(vec![1, 2])), ("bid", column(vec![10, 12]))])?;
    /// let trades = RecordBatch::try_from_iter([("t", column(vec![3])), ("price", column(vec![13]))])?;
    /// let job = Job::builder().time("quoted").probe_time("t").time_unit("s").rolling("unbounded");
    /// let job = job.metric("price - last(bid) as over").build()?;
    ///
    /// let mut engine = Engine::builder(&job, quotes.schema()).probes(trades.schema()).build()?;
    /// engine.push(&quotes)?.into_batch()?;
    /// engine.push_probes(&trades)?.into_batch()?;
    /// assert_eq!(&engine.flush()?.into_batch()?["over"], &column(vec![1]));
    /// # Ok::<(), panewise::Error>(())
    /// ```
    pub fn probes(mut self, schema: SchemaRef) -> Self {
        self.probe_schema = Some(schema);
        self
    }

    /// Runs on a pool of this many threads. The default, 1, runs on the caller's.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = threads;
        self.pool = None;
        self
    }

    /// Runs on a pool that the host shares with other work.
    pub fn thread_pool(mut self, pool: Arc<ThreadPool>) -> Self {
        self.threads = pool.current_num_threads();
        self.pool = Some(pool);
        self
    }

    /// Divides the keys among this many shards. By default it follows the threads.
    pub fn shards(mut self, shards: usize) -> Self {
        self.shards = Some(shards);
        self
    }

    /// Reads the wall clock from `clock`, for system time and timed updates.
    pub fn clock(mut self, clock: Arc<dyn Clock>) -> Self {
        self.clock = clock;
        self
    }

    /// Fails with [`Error::MemoryLimit`](crate::Error::MemoryLimit) once the state passes this many bytes.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.memory_limit = Some(bytes);
        self
    }

    /// Keeps [`Engine::tracked_memory`] up to date, for a host with a memory pool of its own.
    pub fn track_memory(mut self) -> Self {
        self.tracks_memory = true;
        self
    }

    /// Whether rows trigger the reports of `update`, as they do by default, or only the host does.
    pub(crate) fn reports_by_row(mut self, by_row: bool) -> Self {
        self.reports_by_row = by_row;
        self
    }

    pub(crate) fn spills(mut self) -> Self {
        self.spills = true;
        self
    }

    pub(crate) fn packs_text_keys(mut self) -> Self {
        self.packs_text_keys = true;
        self
    }

    pub(crate) fn stops_on(mut self, stop: Arc<AtomicBool>) -> Self {
        self.stop = stop;
        self
    }

    /// Binds the job to the schema, refusing one that does not fit it.
    pub fn build(self) -> Result<Engine> {
        if [self.threads, self.shards.unwrap_or(1)].iter().any(|count| !(1..=MOST_THREADS).contains(count)) {
            let refusal = message!("--threads must be from 1 to {MOST_THREADS}");
            return Err(Error::Job(refusal.spelled(self.job.spelling())));
        }
        let plans = plan_stages(&self.job, &self.schema, self.probe_schema.as_ref(), &self.stop)?;
        let pool = match self.pool.clone() {
            None if self.threads > 1 => Some(start_pool(self.threads, &mut vec![])?),
            given => given,
        };
        let stages = plans.into_iter().map(|plan| self.stage(plan, &pool)).collect::<Result<Vec<_>>>()?;
        let reader = |stage: &Stage| Reader {
            slicer: stage.windowing().slicer().clone(),
            name: (stages.len() > 1).then(|| stage.outline().name.clone()),
        };
        let readers = stages.iter().filter(|stage| stage.outline().link.is_none()).map(reader).collect();
        Ok(Engine::assemble(Preparer::new(readers, self.clock), Graph::new(stages)))
    }

    fn stage(&self, stage: StagePlan, pool: &Option<Arc<ThreadPool>>) -> Result<Stage> {
        let outline = Outline {
            name: stage.name.clone(),
            link: stage.link,
            output: stage.output().clone(),
            has_output: stage.has_output,
            horizon: stage.horizon(),
            waits_for_flush: stage.waits_for_flush(),
            cause_of_waiting: stage.cause_of_waiting().cloned(),
        };
        let StagePlan { mut plan, over, .. } = stage;
        // A later stage finds keys in a dictionary quickly, but rows that are merged or held would copy it.
        let is_wanted = if outline.has_output { self.packs_text_keys } else { self.memory_limit.is_none() };
        plan.packs_text_keys = is_wanted && over.is_none() && !plan.role.gives_heartbeats;
        let plan = Arc::new(plan);
        let most_held = self.memory_limit.filter(|_| self.spills).map_or(usize::MAX, |limit| limit / 4);
        let groups = over.map(|over| Groups::new(plan.clone(), over, most_held, pool.clone()));
        Ok(Stage::new(outline, self.windowing(plan, pool.clone())?, groups))
    }

    fn windowing(&self, plan: Arc<Plan>, pool: Option<Arc<ThreadPool>>) -> Result<Windowing> {
        if let Some(limit) = self.memory_limit.filter(|_| self.spills && plan.waits_for_flush()) {
            let spill = Spill::new(plan.clone(), limit, pool.clone(), self.stop.clone());
            let parts = spill.parts();
            return Ok(Windowing::new(Executor::new(plan, vec![], pool, None, None), Some(spill), parts));
        }
        let count = if !plan.has_keys() { 1 } else { self.shards.unwrap_or(usual_shards(&plan, self.threads)) };
        let shards = (0..count).map(|index| Shard::new(&plan, index, self.reports_by_row)).collect();
        let watch = (self.tracks_memory || self.memory_limit.is_some()).then(|| Watch::new(&plan, self.memory_limit));
        let backlog = plan.sorts_rows().then(|| Backlog::new(&plan)).transpose()?;
        Ok(Windowing::new(Executor::new(plan, shards, pool, watch, backlog), None, count))
    }

    /// Builds the engine with the state of a [snapshot](Engine::snapshot), taken under any number
    /// of threads. One that is damaged, or of another job or schema, is refused with the reason.
    pub fn restore(self, snapshot: &[u8]) -> Result<Engine> {
        self.build_from(snapshot, false)
    }

    /// The same for a job that may have changed where that falsifies no state: in `having`, to a greater lateness,
    /// in a holiday that is still to come, or by metrics that are dropped or added. An aggregate that is added is null
    /// in the windows that had begun.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use panewise::arrow::array::*;
    /// # use panewise::{Engine, Job};
    /// let days = |days: Vec<i32>| RecordBatch::try_from_iter([("day", Arc::new(Date32Array::from(days)) as ArrayRef)]);
    /// let job = Job::builder().time("day").size("1mo").metric("count(*) as n");
    /// let mut engine = Engine::new(&job.clone().build()?, days(vec![])?.schema())?;
    /// engine.push(&days(vec![0, 1])?)?.into_batch()?;
    /// let mut saved = vec![];
    /// engine.snapshot(&mut saved)?;
    ///
    /// let job = job.metric("min(day) as first").build()?;
    /// let mut engine = Engine::builder(&job, days(vec![])?.schema()).restore_changed(&saved)?;
    /// drop(engine.push(&days(vec![2, 40])?)?);
    /// let months = engine.flush()?.into_batch()?;
    /// assert_eq!(months["n"].as_ref(), &Int64Array::from(vec![3, 1]));
    /// assert_eq!(months["first"].as_ref(), &Date32Array::from(vec![None, Some(40)]));
    /// # Ok::<(), panewise::Error>(())
    /// ```
    pub fn restore_changed(self, snapshot: &[u8]) -> Result<Engine> {
        self.build_from(snapshot, true)
    }

    fn build_from(self, snapshot: &[u8], takes_changes: bool) -> Result<Engine> {
        let mut engine = self.clone().build()?;
        if engine.is_off_the_grid_of(snapshot) {
            engine = Self { job: self.job.keeping_elapsed_hours(), ..self }.build()?;
        }
        engine.load(snapshot, takes_changes)?;
        Ok(engine)
    }
}

/// One shard keeps two threads busy, with no rows to divide and no output to merge. That fails where
/// nearly all the work is in one state that keeps values, or in putting sessions in order at the end.
fn usual_shards(plan: &Plan, threads: usize) -> usize {
    let keeps_values = plan.metrics.states.plans.iter().any(StatePlan::keeps_values);
    let is_lopsided = keeps_values || (plan.grid().is_none() && plan.waits_for_flush());
    if threads <= 2 && !is_lopsided { 1 } else { threads.min(MOST_SHARDS) }
}
