//! The logical node.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::{Column, DFSchema, DFSchemaRef, internal_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, LogicalPlanBuilder, SortExpr, UserDefinedLogicalNodeCore,
};
use panewise::{Engine, Job};
use panewise_core::internal::ADDED;

use crate::{event_time, failure};

/// What the node does, whatever its input becomes.
#[derive(Clone, Debug)]
pub(crate) struct Task {
    pub job: Job,
    /// The queries that give its look-up tables, by name. Until they have run, the job has those without rows.
    pub lookups: Vec<(String, LogicalPlan)>,
    /// Why it cannot take an input without an end, if it cannot.
    pub unfit_for_live: Option<String>,
    /// The input is the columns that the job reads, then one for each of these.
    pub order: Vec<SortOptions>,
    /// Whether the user gave the order, and a lateness.
    pub states_order: bool,
    pub states_lateness: bool,
    pub needs_order: bool,
    pub schema: DFSchemaRef,
    /// The output's columns that come in ascending order.
    pub ascending: Vec<usize>,
    /// The column of the end, or of a probe's time, if all rows come from the flush in its order.
    pub end: Option<usize>,
    /// The columns of the keys.
    pub keys: Range<usize>,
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
    /// Conditions on the output. DataFusion pushes one that names no column, such as `random() < 0.1`,
    /// through any node of ours, where it would sample the rows and not the windows.
    pub samples: Vec<Expr>,
}

/// `parse` reads an expression over the input.
pub(crate) fn plan(
    input: LogicalPlan,
    job: &Job,
    lookups: Vec<(String, LogicalPlan)>,
    mut order_by: Vec<SortExpr>,
    parse: impl FnMut(&str) -> Result<Expr>,
) -> Result<LogicalPlan> {
    let schema = input.schema().clone();
    let states_order = !order_by.is_empty();
    let column = |index: usize| Expr::Column(Column::from(schema.qualified_field(index)));
    let read = job.columns(schema.inner()).map_err(failure)?;
    if !states_order {
        order_by.extend(
            event_time::expressions(job, &schema, &read, parse)?.into_iter().map(|part| part.sort(true, false)),
        );
    }
    let order = order_by.iter().map(|sort| SortOptions::new(!sort.asc, sort.nulls_first)).collect();
    let keys = order_by.into_iter().enumerate().map(|(index, sort)| sort.expr.alias(format!("{ADDED}order{index}")));
    let input = LogicalPlanBuilder::from(input).project(read.into_iter().map(column).chain(keys))?.build()?;
    let stated = job;
    let job = job.for_unordered_input().map_err(failure)?;
    let engine = Engine::new(&job, input.schema().inner().clone()).map_err(failure)?;
    if engine.stage_outputs().len() > 1 {
        return plan_err!("a query has one result, and this job gives that of an earlier stage too; run each apart");
    }
    let output = engine.output_schema();
    let ascending = engine.ascending_columns();
    let is_bound = |field: &&FieldRef| ["window_start", "window_end"].contains(&field.name().as_str());
    let (times, end) = match job.is_rolling() {
        false => (output.fields().iter().take(2).take_while(is_bound).count(), output.index_of("window_end").ok()),
        true => (1, Some(0)),
    };
    let task = Task {
        lookups,
        unfit_for_live: engine.check_live().err().map(|error| error.to_string()),
        order,
        states_order,
        states_lateness: stated.states_lateness() == job.states_lateness(),
        needs_order: engine.needs_order(),
        schema: Arc::new(DFSchema::try_from(output)?),
        end: end.filter(|end| engine.waits_for_flush() && ascending.contains(end)),
        ascending,
        keys: times..times + job.keys().len(),
        job,
    };
    Ok(LogicalPlan::Extension(Extension { node: Arc::new(Node { input, task: Arc::new(task), samples: vec![] }) }))
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.task, &other.task) && self.input == other.input && self.samples == other.samples
    }
}

impl Eq for Node {}

impl PartialOrd for Node {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (&self.input, &self.samples)
            .partial_cmp(&(&other.input, &other.samples))
            .filter(|_| Arc::ptr_eq(&self.task, &other.task))
    }
}

impl Hash for Node {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (Arc::as_ptr(&self.task), &self.input, &self.samples).hash(state);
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
        self.samples.clone()
    }

    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![(0..self.input.schema().fields().len()).collect()])
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Panewise: {}", self.task)?;
        self.samples.iter().try_for_each(|sample| write!(f, ", then filter {sample}"))
    }

    fn with_exprs_and_inputs(&self, mut samples: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let input = match inputs.pop() {
            None => return internal_err!("Panewise needs an input"),
            Some(LogicalPlan::Filter(pushed)) if pushed.predicate.is_volatile() && *pushed.input == self.input => {
                samples.push(pushed.predicate);
                self.input.clone()
            }
            Some(input) => input,
        };
        Ok(Self { input, task: self.task.clone(), samples })
    }
}
