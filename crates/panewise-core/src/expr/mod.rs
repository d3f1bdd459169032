//! Expressions: from SQL text or an `Expr` to something that runs on a batch.

mod advice;
mod clocks;
mod functions;
pub(crate) mod glossary;
mod lazy;
mod nested;
mod numeric;
mod opaque;
pub(crate) mod ordering;
mod packed;
mod parse;
mod rules;
pub(crate) mod sequence;
mod user;
mod zones;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{DataType, Schema};
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, DataFusionError};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{Expr, ExprSchemable, Volatility};
use datafusion_optimizer::simplify_expressions::ExprSimplifier;
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
pub use functions::call;
pub(crate) use functions::{Dialect, Functions, built_in_aggregate, is_standard};
pub(crate) use numeric::{Division, is_arithmetic, is_bitwise};
pub(crate) use packed::is_packed_text;
pub(crate) use parse::{leading_name, resolve, syntax_tree};
pub use rules::Rules;
pub use user::{BoxedError, aggregate_fn};

use crate::error::{guarded, refuse};
use crate::time::is_text;
use crate::value::{plain, plain_type};
use crate::{Error, Result, message};

/// Typing an expression takes time in the cube of its depth, so a deeper one is planned in stages.
const STAGE_DEPTH: usize = 12;

/// A failure while planning is the job's fault.
pub(crate) fn refused(error: DataFusionError) -> Error {
    match error {
        DataFusionError::External(inner) => {
            inner.downcast::<Error>().map_or_else(|other| Error::Job(other.to_string().into()), |own| *own)
        }
        other => Error::Job(other.find_root().message().lines().next().unwrap_or_default().into()),
    }
}

/// One of our errors, on its way through DataFusion.
pub(crate) fn external(error: Error) -> DataFusionError {
    DataFusionError::External(error.into())
}

/// The parts of `expr`, one level down.
pub(crate) fn children(expr: &Expr) -> Vec<&Expr> {
    let mut children = vec![];
    // The closure cannot fail.
    drop(expr.apply_children(|child| {
        children.push(child);
        Ok(TreeNodeRecursion::Continue)
    }));
    children
}

/// The text of a literal.
pub(crate) fn literal_text(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str().flatten()
}

/// The columns that expressions may name.
pub(crate) struct Scope {
    schema: Arc<DFSchema>,
    simplifier: ExprSimplifier,
    rules: Rules,
}

impl Scope {
    pub fn new(schema: Schema, rules: &Rules) -> Result<Self> {
        let schema = Arc::new(DFSchema::try_from(schema).map_err(refused)?);
        let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(schema.clone()).build());
        Ok(Self { schema, simplifier, rules: rules.clone() })
    }

    /// Other columns, in the same job.
    pub fn of(&self, schema: Schema) -> Result<Self> {
        Self::new(schema, &self.rules)
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn schema(&self) -> &Schema {
        self.schema.as_arrow()
    }

    pub fn coerce(&self, expr: Expr) -> Result<Expr, DataFusionError> {
        self.simplifier.coerce(expr, &self.schema)
    }

    fn type_of(&self, expr: &Expr) -> Result<DataType, DataFusionError> {
        expr.get_type(&self.schema)
    }

    /// The type that `expr` will have once it is coerced.
    fn coerced_type(&self, expr: &Expr) -> Result<DataType, DataFusionError> {
        match expr {
            Expr::Column(_) | Expr::Literal(..) => self.type_of(expr),
            _ => self.type_of(&self.coerce(expr.clone())?),
        }
    }

    /// Builds a value that rows are sorted by.
    pub fn sort_key(&self, expr: Expr, division: Division) -> Result<Compiled> {
        let compiled = self.compile(expr.clone(), division)?;
        if !is_text(&compiled.kind) || self.rules.orders_by_letter(&expr) {
            return Ok(compiled);
        }
        self.build(ordering::ranked(compiled.logical, &ordering::order_of(&[&expr])))
    }

    /// Gives a scalar expression its types and the numeric rules, and folds its constants.
    pub fn settle(&self, expr: Expr, division: Division) -> Result<Expr> {
        check_scalar(&expr)?;
        let (expr, _) = self.stage(expr, division)?;
        self.settle_shallow(expr, division)
    }

    fn settle_shallow(&self, expr: Expr, division: Division) -> Result<Expr> {
        let settle = || {
            let widened = numeric::widen(expr, self, division)?;
            zones::check_unmixed(&widened, self)?;
            let typed = self.coerce(ordering::order_text_by_value(widened, self)?)?;
            let guarded = numeric::guard(zones::localise(typed, self)?, self)?;
            self.simplifier.simplify(lazy::shield(guarded)?)
        };
        settle().map_err(refused)
    }

    /// Builds the deep parts of `expr`, and puts a call in the place of each. It also gives the depth that is left.
    fn stage(&self, expr: Expr, division: Division) -> Result<(Expr, usize)> {
        let mut depth = 1;
        let staged = panewise_sql::rewrite_children(expr, &mut |child| {
            let (child, below) = self.stage(child, division).map_err(external)?;
            depth = depth.max(below + 1);
            Ok(Transformed::yes(child))
        });
        let expr = staged.map_err(refused)?;
        if depth < STAGE_DEPTH {
            return Ok((expr, depth));
        }
        let settled = self.settle_shallow(expr, division)?;
        let columns: BTreeSet<_> = settled.column_refs().into_iter().cloned().collect();
        if columns.is_empty() {
            return Ok((settled, 1));
        }
        let indices =
            columns.iter().map(|column| self.schema().index_of(&column.name)).collect::<Result<Vec<_>, _>>()?;
        let schema = self.schema().project(&indices)?;
        let Compiled { logical, physical, .. } = self.of(schema.clone())?.build(settled)?;
        let kind = physical.data_type(&schema).map_err(refused)?;
        let schema = Arc::new(schema);
        let evaluate = move |args| {
            let batch = RecordBatch::try_new(schema.clone(), args)?;
            physical.evaluate(&batch)?.into_array(batch.num_rows())
        };
        Ok((opaque::opaque(logical, kind, columns.into_iter().map(Expr::Column).collect(), evaluate), 2))
    }

    /// Builds an expression that is settled.
    pub fn build(&self, expr: Expr) -> Result<Compiled> {
        let physical =
            create_physical_expr(&expr, &self.schema, &ExecutionProps::new(), &PhysicalPlanningContext::default())
                .and_then(lazy::install)
                .and_then(|physical| packed::install(physical, self.schema()))
                .map_err(refused)?;
        let kind = plain_type(&physical.data_type(self.schema()).map_err(refused)?).clone();
        Ok(Compiled { logical: expr, physical, kind })
    }

    pub fn compile(&self, expr: Expr, division: Division) -> Result<Compiled> {
        self.build(self.settle(expr, division)?)
    }

    pub fn condition(&self, expr: Expr, division: Division) -> Result<Compiled> {
        let compiled = self.compile(expr, division)?;
        if compiled.kind != DataType::Boolean {
            refuse!("a condition must be true or false, and this is {}; compare it with something", compiled.kind);
        }
        Ok(compiled)
    }
}

fn check_scalar(expr: &Expr) -> Result<()> {
    let mut fault = None;
    let mut check = |expr: &Expr| {
        fault = match expr {
            Expr::AggregateFunction(call) => Some(format!("the aggregate {}() cannot be used here", call.func.name())),
            Expr::WindowFunction(_) => Some("over (…) is not taken in an Expr; write the metric as SQL text".into()),
            Expr::ScalarFunction(call) if sequence::Sequence::of(expr).is_some() => {
                Some(format!("{0}() works only inside an aggregate, as in max({0}(x))", call.name()))
            }
            Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable => Some(format!(
                "{}() is not immutable, so a replay would not give the same result; use a constant",
                call.name()
            )),
            _ => None,
        };
        Ok(if fault.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    expr.apply(&mut check).map_err(refused)?;
    fault.map_or(Ok(()), |fault| Err(Error::Job(fault.into())))
}

#[derive(Clone, Debug)]
pub(crate) struct Compiled {
    pub logical: Expr,
    pub physical: Arc<dyn PhysicalExpr>,
    pub kind: DataType,
}

impl Compiled {
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let array = plain(&guarded(|| self.physical.evaluate(batch)?.into_array(batch.num_rows()))?)?;
        if array.len() != batch.num_rows() || !array.data_type().equals_datatype(&self.kind) {
            let rows = batch.num_rows();
            let kind = &self.kind;
            return Err(Error::Data(message!(
                "it gave {} values of type {}, not {rows} of type {kind}",
                array.len(),
                array.data_type()
            )));
        }
        Ok(array)
    }

    /// The rows for which a condition is true.
    pub fn mask(&self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        self.evaluate(batch).map(|values| true_rows(&values))
    }
}

pub(crate) fn true_rows(values: &ArrayRef) -> BooleanBuffer {
    let values = values.as_boolean();
    values.nulls().map_or_else(|| values.values().clone(), |nulls| nulls.inner() & values.values())
}
