//! How the rows of an input get the order in which the engine takes them.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::common::plan_err;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{Distribution, ExecutionPlan, ExecutionPlanProperties, Partitioning};

use crate::node::Task;
use crate::sort::SortColumns;

/// The result is that of the stated order, with ties broken by every column read, so that no partitioning
/// changes it. These are the ways to get that result.
#[derive(Clone, Debug)]
pub(crate) enum Arrival {
    /// Every order gives the same values.
    Any,
    /// An unbounded input cannot be sorted, and has no stated order.
    AsItComes,
    /// DataFusion orders the rows by these columns.
    Given(Vec<(usize, SortOptions)>),
    /// They come in order of the first column, and the operator breaks the ties.
    Tied(SortColumns),
    /// The operator holds all rows and sorts them, which is nearly free where batches do not overlap.
    Sorted(SortColumns),
}

impl Arrival {
    pub fn choose(input: &Arc<dyn ExecutionPlan>, task: &Task, memory: &MemoryLimit) -> Result<Self> {
        let schema = input.schema();
        let read = schema.fields().len() - task.order.len();
        let stated = (read..).zip(task.order.iter().copied());
        if input.boundedness().is_unbounded() {
            return Ok(if task.states_order { Self::Given(stated.collect()) } else { Self::AsItComes });
        }
        let columns: Vec<_> = stated.chain((0..read).map(|index| (index, SortOptions::default()))).collect();
        if !task.needs_order {
            return Ok(Self::Any);
        }
        // Only DataFusion's sort can spill.
        let order = SortColumns::new(&schema, &columns).filter(|_| matches!(memory, MemoryLimit::Infinite));
        let Some(order) = order else { return Ok(Self::Given(columns)) };
        let is_led = input.equivalence_properties().ordering_satisfy(sort_exprs(input, &columns[..1]))?;
        Ok(if is_led { Self::Tied(order) } else { Self::Sorted(order) })
    }

    /// What DataFusion must see to.
    pub fn required(&self, input: &Arc<dyn ExecutionPlan>) -> Option<LexOrdering> {
        match self {
            Self::Any | Self::AsItComes | Self::Sorted(_) => None,
            Self::Given(columns) => LexOrdering::new(sort_exprs(input, columns)),
            Self::Tied(order) => LexOrdering::new(sort_exprs(input, &[order.leading()])),
        }
    }

    /// Where the order that rows come in means nothing, the operator reads the partitions itself.
    pub fn distribution(&self) -> Distribution {
        match self {
            Self::Any | Self::Sorted(_) => Distribution::UnspecifiedDistribution,
            Self::AsItComes | Self::Given(_) | Self::Tied(_) => Distribution::SinglePartition,
        }
    }

    /// The word for it in `EXPLAIN`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Any => "any",
            Self::AsItComes => "as it comes",
            Self::Given(_) => "required",
            Self::Tied(_) => "the input's",
            Self::Sorted(_) => "sorted here",
        }
    }
}

fn sort_exprs(input: &Arc<dyn ExecutionPlan>, columns: &[(usize, SortOptions)]) -> Vec<PhysicalSortExpr> {
    let schema = input.schema();
    let sort = |&(index, options): &(usize, SortOptions)| {
        PhysicalSortExpr::new(Arc::new(Column::new(schema.field(index).name(), index)), options)
    };
    columns.iter().map(sort).collect()
}

/// An input that is taken as it comes must not have been dealt out to threads on the way.
pub(crate) fn undealt(input: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let rejoin = |plan: Arc<dyn ExecutionPlan>| match plan.downcast_ref::<RepartitionExec>() {
        Some(dealer) if matches!(dealer.partitioning(), Partitioning::RoundRobinBatch(_)) => {
            Ok(Transformed::yes(dealer.input().clone()))
        }
        _ if plan.output_partitioning().partition_count() > 1 => {
            plan_err!("the input has several partitions and no order; give order_by")
        }
        _ => Ok(Transformed::no(plan)),
    };
    Ok(input.transform_up(rejoin)?.data)
}
