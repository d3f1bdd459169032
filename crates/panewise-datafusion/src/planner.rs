//! From the logical node to the operator.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};

use crate::arrival::Arrival;
use crate::exec::PanewiseExec;
use crate::node::Node;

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
            Arc::new(PanewiseExec::new(input.clone(), node.task.clone(), arrival, vec![])?);
        for sample in &node.samples {
            let condition = planner.create_physical_expr(sample, &node.task.schema, session, context)?;
            plan = Arc::new(FilterExec::try_new(condition, plan)?);
        }
        Ok(Some(plan))
    }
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
