//! How an engine runs, as opposed to what it computes.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use arrow_schema::SchemaRef;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::merge::Lane;
use super::shard::Shard;
use super::{Engine, Preparer, Stats, Status};
use crate::error::refuse;
use crate::live::{Clock, SystemClock};
use crate::plan::Plan;
use crate::watermark::NEVER;
use crate::{Job, Result};

const MOST_THREADS: usize = 1024;

/// The settings of an [`Engine`]. None of them changes its output.
#[must_use]
#[derive(Clone)]
pub struct EngineBuilder {
    job: Job,
    schema: SchemaRef,
    threads: usize,
    shards: Option<usize>,
    pool: Option<Arc<ThreadPool>>,
    clock: Arc<dyn Clock>,
    memory_limit: Option<usize>,
    tracks_memory: bool,
    pub(crate) reports_by_row: bool,
}

impl EngineBuilder {
    pub(super) fn new(job: &Job, schema: SchemaRef) -> Self {
        let clock = Arc::new(SystemClock);
        Self {
            job: job.clone(),
            schema,
            threads: 1,
            shards: None,
            pool: None,
            clock,
            memory_limit: None,
            tracks_memory: false,
            reports_by_row: true,
        }
    }

    /// Runs on a pool of this many threads. The default, 1, runs on the caller's.
    pub fn threads(mut self, threads: usize) -> Self {
        (self.threads, self.pool) = (threads, None);
        self
    }

    /// Runs on a pool that the host shares with other work.
    pub fn thread_pool(mut self, pool: Arc<ThreadPool>) -> Self {
        (self.threads, self.pool) = (pool.current_num_threads(), Some(pool));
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

    /// Binds the job to the schema, refusing one that does not fit it.
    pub fn build(self) -> Result<Engine> {
        let shards = self.shards.unwrap_or(self.threads.min(64));
        if [self.threads, shards].iter().any(|count| !(1..=MOST_THREADS).contains(count)) {
            refuse!("--threads must be from 1 to {MOST_THREADS}");
        }
        let plan = Arc::new(Plan::new(&self.job, &self.schema)?);
        // Beside a host's decoding, two threads have no time to spare for partitioning a light job.
        let is_unsplit = self.shards.is_none() && self.pool.is_some() && self.threads <= 2 && plan.is_light();
        let shards = if plan.key_columns.is_empty() || is_unsplit { 1 } else { shards };
        let pool = match self.pool {
            None if shards > 1 && self.threads > 1 => {
                let pool = ThreadPoolBuilder::new().num_threads(self.threads).stack_size(8 << 20).build();
                Some(Arc::new(pool.map_err(std::io::Error::other)?))
            }
            given => given,
        };
        Ok(Engine {
            lanes: (0..shards).map(|_| Lane::new(Shard::new(&plan, self.reports_by_row))).collect(),
            preparer: Preparer { plan, shards, clock: self.clock, latest: Arc::new(AtomicI64::new(i64::MIN)) },
            pool,
            stats: Stats::default(),
            clock: NEVER,
            floor: NEVER,
            first_time: None,
            round: None,
            ready: Default::default(),
            status: Status::Running,
            memory_limit: self.memory_limit,
            tracks_memory: self.tracks_memory,
            measured: (0, 0),
        })
    }

    /// Builds the engine with the state of a [snapshot](Engine::snapshot), taken under any number
    /// of threads. One that is damaged, or of another job or schema, is refused with the reason.
    pub fn restore(self, snapshot: &[u8]) -> Result<Engine> {
        let mut engine = self.build()?;
        engine.load(snapshot)?;
        Ok(engine)
    }
}
