//! The streaming operator.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::SortOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{internal_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{
    EquivalenceProperties, LexOrdering, OrderingRequirements, PhysicalExpr, PhysicalSortExpr,
};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, Gauge, MetricBuilder, MetricsSet};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements,
    Partitioning, PlanProperties,
};
use futures::StreamExt;
use panewise::Engine;

use crate::failure;
use crate::node::Task;

/// How often the wall clock is consulted while an unbounded input is silent.
const TICK: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(crate) struct PanewiseExec {
    input: Arc<dyn ExecutionPlan>,
    task: Arc<Task>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl PanewiseExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, task: Arc<Task>) -> Result<Self> {
        if input.boundedness().is_unbounded() && !task.states_lateness {
            return plan_err!(
                "the input is unbounded, so no window would ever close; state a lateness, as in lateness => '0'"
            );
        }
        let columns = EquivalenceProperties::new(task.schema.inner().clone());
        let properties = PlanProperties::new(
            columns,
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            input.boundedness(),
        );
        Ok(Self { input, task, properties: Arc::new(properties), metrics: ExecutionPlanMetricsSet::new() })
    }

    /// The order that makes the result independent of how the input is partitioned: the stated one,
    /// then every column read. An unbounded input cannot be sorted, so it is taken as it comes.
    fn order(&self) -> Option<LexOrdering> {
        let (schema, is_unbounded) = (self.input.schema(), self.input.boundedness().is_unbounded());
        let read = schema.fields().len() - self.task.order.len();
        let stated = (read..).zip(self.task.order.iter().copied()).filter(|_| self.task.states_order || !is_unbounded);
        let ties = (0..read).map(|index| (index, SortOptions::default())).filter(|_| !is_unbounded);
        let sort = |(index, options): (usize, _)| {
            PhysicalSortExpr::new(Arc::new(Column::new(schema.field(index).name(), index)), options)
        };
        LexOrdering::new(stated.chain(ties).map(sort))
    }

    /// An input that is taken as it comes must not have been dealt out to threads on the way.
    fn in_arrival_order(&self) -> Result<Arc<dyn ExecutionPlan>> {
        let rejoin = |plan: Arc<dyn ExecutionPlan>| match plan.downcast_ref::<RepartitionExec>() {
            Some(dealer) if matches!(dealer.partitioning(), Partitioning::RoundRobinBatch(_)) => {
                Ok(Transformed::yes(dealer.input().clone()))
            }
            _ if plan.output_partitioning().partition_count() > 1 => {
                plan_err!("the input has several partitions and no order; give order_by")
            }
            _ => Ok(Transformed::no(plan)),
        };
        Ok(self.input.clone().transform_up(rejoin)?.data)
    }
}

impl DisplayAs for PanewiseExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PanewiseExec: {}", self.task)
    }
}

impl ExecutionPlan for PanewiseExec {
    fn name(&self) -> &str {
        "PanewiseExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::SinglePartition])
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        vec![self.order().map(Into::into)]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(input) = children.pop() else { return internal_err!("PanewiseExec needs an input") };
        Ok(Arc::new(Self::new(input, self.task.clone())?))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let is_live = self.input.boundedness().is_unbounded();
        let input = if is_live && self.order().is_none() { self.in_arrival_order()? } else { self.input.clone() };
        let threads = context
            .session_config()
            .target_partitions()
            .clamp(1, std::thread::available_parallelism().map_or(1, Into::into));
        let running = Running {
            engine: Engine::builder(&self.task.job, input.schema())
                .threads(threads)
                .track_memory()
                .build()
                .map_err(failure)?,
            memory: MemoryConsumer::new("PanewiseExec").register(context.memory_pool()),
            baseline: BaselineMetrics::new(&self.metrics, partition),
            counts: ["input_rows", "late_rows", "skipped_rows", "keys_held"]
                .map(|name| MetricBuilder::new(&self.metrics).gauge(name, partition)),
            input: Some(input.execute(partition, context)?),
            is_live,
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::try_unfold(running, Running::next))))
    }
}

struct Running {
    engine: Engine,
    /// `None` once it has ended.
    input: Option<SendableRecordBatchStream>,
    is_live: bool,
    memory: MemoryReservation,
    baseline: BaselineMetrics,
    counts: [Gauge; 4],
}

enum Step {
    Take,
    Push(RecordBatch),
    Tick,
    Flush,
}

impl Running {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let mut step = Step::Take;
        loop {
            // The engine computes on a blocking thread, so that the runtime's own stay free.
            let computed = tokio::task::spawn_blocking(move || (self.compute(step), self)).await;
            let windows;
            (windows, self) = computed.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?;
            if let Some(windows) = windows? {
                return Ok(Some((windows, self)));
            }
            let Some(input) = &mut self.input else { return Ok(None) };
            let next = if self.is_live {
                tokio::time::timeout(TICK, input.next()).await.ok()
            } else {
                Some(input.next().await)
            };
            step = match next {
                None => Step::Tick,
                Some(Some(batch)) => Step::Push(batch?),
                Some(None) => Step::Flush,
            };
        }
    }

    fn compute(&mut self, step: Step) -> Result<Option<RecordBatch>> {
        let _timer = self.baseline.elapsed_compute().timer();
        self.input.take_if(|_| matches!(step, Step::Flush));
        let output = match step {
            Step::Take => Ok(self.engine.output()),
            Step::Push(batch) => self.engine.push(&batch),
            Step::Tick => self.engine.tick(),
            Step::Flush => self.engine.flush(),
        };
        let windows = output.and_then(|mut output| output.next().transpose()).map_err(failure)?;
        let stats = self.engine.stats();
        for (gauge, count) in self.counts.iter().zip([stats.rows, stats.late_rows, stats.skipped_rows, stats.keys_held])
        {
            gauge.set(count as usize);
        }
        self.baseline.record_output(windows.as_ref().map_or(0, RecordBatch::num_rows));
        self.memory.try_resize(self.engine.tracked_memory())?;
        Ok(windows)
    }
}
