//! The engine: batches in, closed windows out.

mod assign;
mod builder;
mod close;
mod control;
mod emit;
mod inspect;
mod merge;
mod output;
mod prepare;
mod recent;
mod round;
mod sealed;
mod shard;
mod slide;
mod slots;
mod snapshot;
mod state;
mod timers;

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
pub use builder::EngineBuilder;
pub use inspect::{Memory, OpenWindow};
use merge::Lane;
pub use output::{LateRows, Output, Stats};
pub use prepare::{Prepared, Preparer};
use rayon::ThreadPool;
use shard::Round;

use crate::plan::Plan;
use crate::{Error, Job, Result};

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

    fn plan(&self) -> &Arc<Plan> {
        &self.preparer.plan
    }
}
