//! One execution of the operator: input in, windows out.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::SortOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, Gauge, MetricBuilder};
use futures::StreamExt;
use panewise::host::Timer;
use panewise::{Engine, Job};
use panewise_core::internal::start_pool;
use rayon::ThreadPool;

use crate::arrival::Arrival;
use crate::failure;
use crate::replay::{Replay, check_late_rows};

/// How the input is taken in.
pub(crate) enum Intake {
    /// Batch by batch, with a tick whenever the timer falls due.
    Live(Timer),
    Replay(Box<Replay>),
}

enum Action {
    Take,
    Push(RecordBatch),
    Advance,
    Tick,
    Flush,
}

pub(crate) struct Running {
    engine: Engine,
    pool: Arc<ThreadPool>,
    input: SendableRecordBatchStream,
    intake: Intake,
    /// The keys that order the windows of one end at the flush.
    sorted_by: Vec<(usize, SortOptions)>,
    is_flushed: bool,
    memory: MemoryReservation,
    baseline: BaselineMetrics,
    counts: [Gauge; 6],
}

impl Running {
    /// `arrival` is `None` for an unbounded input.
    pub fn new(
        job: &Job,
        input: SendableRecordBatchStream,
        arrival: Option<Arrival>,
        sorted_by: Vec<(usize, SortOptions)>,
        metrics: &ExecutionPlanMetricsSet,
        context: &TaskContext,
    ) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, Into::into);
        let threads = context.session_config().target_partitions().clamp(1, cores);
        let pool = start_pool(threads, &mut vec![])?;
        let engine = Engine::builder(job, input.schema()).thread_pool(pool.clone()).track_memory().build();
        Ok(Self {
            engine: engine.map_err(failure)?,
            pool,
            input,
            intake: match arrival {
                None => Intake::Live(Timer::default()),
                Some(arrival) => Intake::Replay(Box::new(Replay::new(arrival, threads))),
            },
            sorted_by,
            is_flushed: false,
            memory: MemoryConsumer::new("PanewiseExec").register(context.memory_pool()),
            baseline: BaselineMetrics::new(metrics, 0),
            counts: ["input_rows", "late_rows", "skipped_rows", "duplicate_rows", "unmatched_rows", "keys_held"]
                .map(|name| MetricBuilder::new(metrics).gauge(name, 0)),
        })
    }

    pub async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let mut step = Action::Take;
        loop {
            // The engine computes on a blocking thread, so that the runtime's own stay free.
            let computed = tokio::task::spawn_blocking(move || (self.compute(step), self)).await;
            let windows;
            (windows, self) = computed.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?;
            if let Some(windows) = windows? {
                return Ok(Some((windows, self)));
            }
            if self.is_flushed {
                return Ok(None);
            }
            step = self.next_step().await?;
        }
    }

    async fn next_step(&mut self) -> Result<Action> {
        match &mut self.intake {
            Intake::Live(timer) => {
                while !timer.take_due() {
                    if let Ok(batch) = tokio::time::timeout(timer.patience(), self.input.next()).await {
                        return Ok(batch.transpose()?.map_or(Action::Flush, Action::Push));
                    }
                }
                Ok(Action::Tick)
            }
            Intake::Replay(replay) => {
                while replay.wants_input() {
                    replay.add(self.input.next().await.transpose()?);
                    self.memory.try_resize(self.engine.tracked_memory() + replay.bytes())?;
                }
                Ok(if replay.is_done() { Action::Flush } else { Action::Advance })
            }
        }
    }

    fn compute(&mut self, step: Action) -> Result<Option<RecordBatch>> {
        let _timer = self.baseline.elapsed_compute().timer();
        let engine = &mut self.engine;
        self.is_flushed |= matches!(step, Action::Flush);
        match (step, &mut self.intake) {
            (Action::Push(batch), _) => engine.push(&batch).and_then(check_late_rows).map_err(failure)?,
            (Action::Advance, Intake::Replay(replay)) => self.pool.install(|| replay.advance(engine))?,
            (Action::Tick, _) => drop(engine.tick().map_err(failure)?),
            (Action::Flush, _) if self.sorted_by.is_empty() => drop(engine.flush().map_err(failure)?),
            (Action::Flush, _) => drop(engine.flush_sorted_by(&self.sorted_by).map_err(failure)?),
            (Action::Take | Action::Advance, _) => {}
        }
        let windows = engine.output().next().transpose().map_err(failure)?;
        let stats = engine.stats();
        let counts = [
            stats.rows,
            stats.late_rows,
            stats.skipped_rows,
            stats.duplicate_rows,
            stats.unmatched_rows,
            stats.keys_held,
        ];
        for (gauge, count) in self.counts.iter().zip(counts) {
            gauge.set(count as usize);
        }
        self.baseline.record_output(windows.as_ref().map_or(0, RecordBatch::num_rows));
        let held = if let Intake::Replay(replay) = &self.intake { replay.bytes() } else { 0 };
        self.memory.try_resize(engine.tracked_memory() + held)?;
        Ok(windows)
    }
}
