//! One execution of the operator: input in, windows out.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::SortOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, Gauge, MetricBuilder};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::StreamExt;
use panewise::host::Timer;
use panewise::{Engine, Job};
use panewise_core::internal::start_pool;
use rayon::ThreadPool;

use crate::arrival::{Arrival, undealt};
use crate::failure;
use crate::replay::{Replay, check_late_rows};

/// So many batches of windows are taken from the engine at once, since each visit to it wakes two threads.
const BATCHES_AT_ONCE: usize = 16;

/// How the input is taken in.
enum Intake {
    /// Batch by batch, with a tick whenever the timer falls due.
    Live(SendableRecordBatchStream, Timer),
    Replay(Box<Replay>),
}

impl Intake {
    fn new(
        input: &Arc<dyn ExecutionPlan>,
        arrival: &Arrival,
        threads: usize,
        context: &Arc<TaskContext>,
    ) -> Result<Self> {
        let input = match arrival {
            Arrival::AsItComes => undealt(input.clone())?,
            _ => input.clone(),
        };
        let execute = |partition| input.execute(partition, context.clone());
        if input.boundedness().is_unbounded() {
            return Ok(Self::Live(execute(0)?, Timer::default()));
        }
        let partitions = (0..input.output_partitioning().partition_count()).map(execute).collect::<Result<_>>()?;
        Ok(Self::Replay(Box::new(Replay::new(partitions, arrival.clone(), threads))))
    }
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
    intake: Intake,
    /// What the engine has given, and the query has yet to take.
    ready: VecDeque<Result<RecordBatch>>,
    /// Whether the engine may have more windows without another step.
    may_have_more: bool,
    /// The keys that order the windows of one end at the flush.
    sorted_by: Vec<(usize, SortOptions)>,
    is_flushed: bool,
    memory: MemoryReservation,
    baseline: BaselineMetrics,
    counts: [Gauge; 6],
}

impl Running {
    pub fn new(
        job: &Job,
        input: &Arc<dyn ExecutionPlan>,
        arrival: &Arrival,
        sorted_by: Vec<(usize, SortOptions)>,
        metrics: &ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, Into::into);
        let threads = context.session_config().target_partitions().clamp(1, cores);
        let pool = start_pool(threads, &mut vec![])?;
        let engine = Engine::builder(job, input.schema()).thread_pool(pool.clone()).track_memory().build();
        Ok(Self {
            engine: engine.map_err(failure)?,
            pool,
            intake: Intake::new(input, arrival, threads, context)?,
            ready: VecDeque::new(),
            may_have_more: false,
            sorted_by,
            is_flushed: false,
            memory: MemoryConsumer::new("PanewiseExec").register(context.memory_pool()),
            baseline: BaselineMetrics::new(metrics, 0),
            counts: ["input_rows", "late_rows", "skipped_rows", "duplicate_rows", "unmatched_rows", "keys_held"]
                .map(|name| MetricBuilder::new(metrics).gauge(name, 0)),
        })
    }

    pub async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        loop {
            if let Some(windows) = self.ready.pop_front().transpose()? {
                self.baseline.record_output(windows.num_rows());
                return Ok(Some((windows, self)));
            }
            let step = match self.may_have_more {
                true => Action::Take,
                false if self.is_flushed => return Ok(None),
                false => self.next_step().await?,
            };
            // The engine computes on a blocking thread, so that the runtime's own stay free.
            let computed = tokio::task::spawn_blocking(move || self.compute(step).map(|()| self)).await;
            self = computed.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??;
        }
    }

    async fn next_step(&mut self) -> Result<Action> {
        match &mut self.intake {
            Intake::Live(input, timer) => {
                while !timer.take_due() {
                    if let Ok(batch) = tokio::time::timeout(timer.patience(), input.next()).await {
                        return Ok(batch.transpose()?.map_or(Action::Flush, Action::Push));
                    }
                }
                Ok(Action::Tick)
            }
            Intake::Replay(replay) => {
                while replay.wants_input() {
                    replay.read().await?;
                    self.memory.try_resize(self.engine.tracked_memory() + replay.bytes())?;
                }
                Ok(if replay.is_done() { Action::Flush } else { Action::Advance })
            }
        }
    }

    fn compute(&mut self, step: Action) -> Result<()> {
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
        self.ready.extend(engine.output().take(BATCHES_AT_ONCE).map(|windows| windows.map_err(failure)));
        self.may_have_more = self.ready.len() == BATCHES_AT_ONCE;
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
        let held = if let Intake::Replay(replay) = &self.intake { replay.bytes() } else { 0 };
        self.memory.try_resize(engine.tracked_memory() + held)
    }
}
