//! From the logical node to the operator.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::compute::concat_batches;
use datafusion::catalog::Session;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, collect};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};

use panewise_core::internal::with_table;

use crate::arrival::Arrival;
use crate::exec::PanewiseExec;
use crate::failure;
use crate::node::{Node, Task};

/// Plans Panewise's logical node, for a context that has a query planner of its own.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct PanewisePlanner;

#[async_trait]
impl ExtensionPlanner for PanewisePlanner {
    async fn plan_extension(
        &self,
        planner: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        context: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let (Some(node), [input]) = (node.as_any().downcast_ref::<Node>(), inputs) else { return Ok(None) };
        let arrival = Arrival::choose(input, &node.task, &session.runtime_env().memory_pool.memory_limit())?;
        let mut plan: Arc<dyn ExecutionPlan> =
            Arc::new(PanewiseExec::new(input.clone(), with_lookups(&node.task, session).await?, arrival, vec![])?);
        for sample in &node.samples {
            let condition = planner.create_physical_expr(sample, &node.task.schema, session, context)?;
            plan = Arc::new(FilterExec::try_new(condition, plan)?);
        }
        Ok(Some(plan))
    }
}

/// `task`, once its look-up tables have been read.
async fn with_lookups(task: &Arc<Task>, session: &dyn Session) -> Result<Arc<Task>> {
    let mut task = Task::clone(task);
    for (name, query) in std::mem::take(&mut task.lookups) {
        let plan = session.create_physical_plan(&query).await?;
        if plan.boundedness().is_unbounded() {
            return plan_err!(
                "the look-up table {name} has no end, and it is read before the first row; give a bounded one"
            );
        }
        let rows = concat_batches(&plan.schema(), &collect(plan.clone(), session.task_ctx()).await?)?;
        task.job = with_table(&task.job, &name, rows).map_err(failure)?;
    }
    Ok(Arc::new(task))
}

#[derive(Debug)]
pub(crate) struct Planner;

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(PanewisePlanner)])
            .create_physical_plan(plan, session)
            .await
    }
}
