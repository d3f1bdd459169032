//! The operator, as DataFusion's optimiser sees it.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{internal_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, OrderingRequirements, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements, Partitioning,
    PlanProperties, SortOrderPushdownResult,
};

use crate::arrival::Arrival;
use crate::node::Task;
use crate::running::Running;

#[derive(Debug)]
pub(crate) struct PanewiseExec {
    input: Arc<dyn ExecutionPlan>,
    task: Arc<Task>,
    arrival: Arrival,
    /// The keys, by their places among the job's, that order the windows of one end.
    sorted_by: Vec<(usize, SortOptions)>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl PanewiseExec {
    pub fn new(
        input: Arc<dyn ExecutionPlan>,
        task: Arc<Task>,
        arrival: Arrival,
        sorted_by: Vec<(usize, SortOptions)>,
    ) -> Result<Self> {
        if input.boundedness().is_unbounded() && !task.states_lateness {
            return plan_err!(
                "the input is unbounded, so no window would ever close; state a lateness, as in lateness => '0'"
            );
        }
        if let Some(cause) = task.unfit_for_live.as_ref().filter(|_| input.boundedness().is_unbounded()) {
            return plan_err!("{cause}");
        }
        let schema = task.schema.inner();
        let sort = |index: usize, options| {
            PhysicalSortExpr::new(Arc::new(Column::new(schema.field(index).name(), index)), options)
        };
        let mut columns = EquivalenceProperties::new(schema.clone());
        for &bound in &task.ascending {
            let keys = sorted_by
                .iter()
                .filter(|_| Some(bound) == task.end)
                .map(|&(key, how)| sort(task.keys.start + key, how));
            columns.add_ordering([sort(bound, SortOptions::new(false, false))].into_iter().chain(keys));
        }
        let properties = PlanProperties::new(
            columns,
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            input.boundedness(),
        );
        let metrics = ExecutionPlanMetricsSet::new();
        Ok(Self { input, task, arrival, sorted_by, properties: Arc::new(properties), metrics })
    }

    /// The keys of `order`, if it is by the end and then by keys, and the flush can give it.
    fn keys_of(&self, order: &[PhysicalSortExpr]) -> Option<Vec<(usize, SortOptions)>> {
        let index = |sort: &PhysicalSortExpr| sort.expr.downcast_ref::<Column>().map(Column::index);
        let (first, rest) = order.split_first()?;
        let key = |sort: &PhysicalSortExpr| {
            let column = index(sort).filter(|column| self.task.keys.contains(column))?;
            Some((column - self.task.keys.start, sort.options))
        };
        let is_by_end = index(first)? == self.task.end? && !first.options.descending;
        (is_by_end && self.sorted_by.is_empty()).then(|| rest.iter().map(key).collect())?
    }
}

impl DisplayAs for PanewiseExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PanewiseExec: {}, order={}", self.task, self.arrival.name())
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

    /// The input's partitions still run side by side. The engine divides the keys among its own threads,
    /// which costs less than a repartition, and leaves it one clock for the stream.
    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![self.arrival.distribution()])
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        vec![self.arrival.required(&self.input).map(Into::into)]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(input) = children.pop() else { return internal_err!("PanewiseExec needs an input") };
        Ok(Arc::new(Self::new(input, self.task.clone(), self.arrival.clone(), self.sorted_by.clone())?))
    }

    fn try_pushdown_sort(&self, order: &[PhysicalSortExpr]) -> Result<SortOrderPushdownResult<Arc<dyn ExecutionPlan>>> {
        let Some(keys) = self.keys_of(order) else { return Ok(SortOrderPushdownResult::Unsupported) };
        let sorted = Self::new(self.input.clone(), self.task.clone(), self.arrival.clone(), keys)?;
        Ok(SortOrderPushdownResult::Exact { inner: Arc::new(sorted) })
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Self { input, task, arrival, sorted_by, metrics, .. } = self;
        let running = Running::new(&task.job, input, arrival, sorted_by.clone(), metrics, &context)?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::try_unfold(running, Running::next))))
    }
}
