//! The logical node.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::common::{Column, DFSchema, DFSchemaRef, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, LogicalPlanBuilder, SortExpr, UserDefinedLogicalNodeCore,
};
use panewise::{Engine, Job, find_column};

use crate::failure;

/// What the node does, whatever its input becomes.
#[derive(Debug)]
pub(crate) struct Task {
    pub job: Job,
    /// The input is the columns that the job reads, then one for each of these.
    pub order: Vec<SortOptions>,
    /// Whether the user gave the order, and a lateness.
    pub states_order: bool,
    pub states_lateness: bool,
    pub schema: DFSchemaRef,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stated = panewise::JobBuilder::OPTIONS.iter().filter(|option| !self.job.get(option.name).is_empty());
        stated
            .into_iter()
            .try_for_each(|option| write!(f, "{}={}, ", option.name, self.job.get(option.name).join(",")))?;
        write!(f, "output=[{}]", self.schema.field_names().join(", "))
    }
}

#[derive(Debug)]
pub(crate) struct Node {
    pub input: LogicalPlan,
    pub task: Arc<Task>,
}

/// `parse` reads an expression over the input.
pub(crate) fn plan(
    input: LogicalPlan,
    job: &Job,
    mut order_by: Vec<SortExpr>,
    mut parse: impl FnMut(&str) -> Result<Expr>,
) -> Result<LogicalPlan> {
    let (schema, states_order) = (input.schema().clone(), !order_by.is_empty());
    let column = |index: usize| Expr::Column(Column::from(schema.qualified_field(index)));
    let read = job.columns(schema.inner()).map_err(failure)?;
    for time in job.get("time").iter().filter(|_| !states_order) {
        let find = |name: &str| find_column(schema.inner(), name.trim()).map(column);
        let columns = find(time).map(|time| vec![time]).or_else(|_| time.split(',').map(find).collect());
        order_by.extend(
            columns.or_else(|_| parse(time).map(|time| vec![time]))?.into_iter().map(|part| part.sort(true, false)),
        );
    }
    let order = order_by.iter().map(|sort| SortOptions::new(!sort.asc, sort.nulls_first)).collect();
    let keys = order_by.into_iter().enumerate().map(|(index, sort)| sort.expr.alias(format!("#order{index}")));
    let input = LogicalPlanBuilder::from(input).project(read.into_iter().map(column).chain(keys))?.build()?;
    let (stated, job) = (job, job.for_unordered_input().map_err(failure)?);
    let output = Engine::new(&job, input.schema().inner().clone()).map_err(failure)?.output_schema();
    let states_lateness = stated.get("lateness") == job.get("lateness");
    let task =
        Arc::new(Task { job, order, states_order, states_lateness, schema: Arc::new(DFSchema::try_from(output)?) });
    Ok(LogicalPlan::Extension(Extension { node: Arc::new(Node { input, task }) }))
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.task, &other.task) && self.input == other.input
    }
}

impl Eq for Node {}

impl PartialOrd for Node {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.input.partial_cmp(&other.input).filter(|_| Arc::ptr_eq(&self.task, &other.task))
    }
}

impl Hash for Node {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (Arc::as_ptr(&self.task), &self.input).hash(state);
    }
}

impl UserDefinedLogicalNodeCore for Node {
    fn name(&self) -> &str {
        "Panewise"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.task.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        vec![]
    }

    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![(0..self.input.schema().fields().len()).collect()])
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Panewise: {}", self.task)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        inputs.pop().map_or_else(
            || internal_err!("Panewise needs an input"),
            |input| Ok(Self { input, task: self.task.clone() }),
        )
    }
}
