//! `AND`, `OR` and `coalesce`, whose right side runs only on the rows that their left leaves open.
//!
//! DataFusion's `AND` spares its right side only when few rows of a batch pass the left, so whether a
//! guarded cast failed would depend on the batch size. Its `coalesce` names each argument twice, so
//! nested ones take exponential time.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::compute::kernels::zip::zip;
use arrow::compute::{and_kleene, is_null, or_kleene};
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::{DataType, Schema};
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{Result, internal_err};
use datafusion_expr::expr::ScalarFunction;
use datafusion_expr::{
    ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion_physical_expr::expressions::{BinaryExpr, Column, IsNotNullExpr, IsNullExpr, Literal};
use datafusion_physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use panewise_sql::rewrite_up;

use super::true_rows;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    And,
    Or,
    Coalesce,
}

impl Kind {
    /// The rows whose result depends on the right side.
    fn open_rows(self, left: &ArrayRef) -> Result<BooleanArray> {
        Ok(match self {
            Self::And => (!&true_rows(&(Arc::new(arrow::compute::not(left.as_boolean())?) as ArrayRef))).into(),
            Self::Or => (!&true_rows(left)).into(),
            Self::Coalesce => is_null(left)?,
        })
    }

    fn combine(self, left: &ArrayRef, right: &ArrayRef) -> Result<ArrayRef> {
        Ok(match self {
            Self::And => Arc::new(and_kleene(left.as_boolean(), right.as_boolean())?),
            Self::Or => Arc::new(or_kleene(left.as_boolean(), right.as_boolean())?),
            Self::Coalesce => zip(&is_null(left)?, right, left)?,
        })
    }
}

/// `coalesce` of two values of one type, which the simplifier leaves alone.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Coalesce(Signature);

impl ScalarUDFImpl for Coalesce {
    fn name(&self) -> &str {
        "coalesce_lazily"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, kinds: &[DataType]) -> Result<DataType> {
        Ok(kinds[0].clone())
    }

    fn short_circuits(&self) -> bool {
        true
    }

    /// Only constants come here.
    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = ColumnarValue::values_to_arrays(&call.args)?;
        Kind::Coalesce.combine(&values[0], &values[1]).map(ColumnarValue::Array)
    }
}

/// Keeps the simplifier from repeating what is computed in a `coalesce`. `expr` must have its types.
pub(super) fn shield(expr: Expr) -> Result<Expr> {
    let is_computed = |arg: &Expr| !matches!(arg, Expr::Column(_) | Expr::Literal(..));
    let mut rewrite = |expr: Expr| match expr {
        Expr::ScalarFunction(ScalarFunction { func, args })
            if [datafusion_functions::core::coalesce(), datafusion_functions::core::nvl()].contains(&func)
                && args.iter().rev().skip(1).any(is_computed) =>
        {
            let coalesce = ScalarUDF::from(Coalesce(Signature::any(2, Volatility::Immutable)));
            Ok(Transformed::yes(halves(args, &coalesce)))
        }
        other => Ok(Transformed::no(other)),
    };
    rewrite_up(expr, &mut rewrite)
}

/// Joins the arguments in a balanced tree, so that a long list is not a deep one.
fn halves(mut args: Vec<Expr>, coalesce: &ScalarUDF) -> Expr {
    if args.len() == 1 {
        return args.remove(0);
    }
    let later = args.split_off(args.len() / 2);
    coalesce.call(vec![halves(args, coalesce), halves(later, coalesce)])
}

/// Comparisons of columns and constants cannot fail, and are quicker to run on all rows than on some.
fn may_fail(expr: &Arc<dyn PhysicalExpr>) -> bool {
    let is_comparison = |op: &Operator| {
        use Operator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
        matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or)
    };
    let is_safe = expr.is::<Column>()
        || expr.is::<Literal>()
        || expr.is::<IsNullExpr>()
        || expr.is::<IsNotNullExpr>()
        || expr.downcast_ref::<BinaryExpr>().is_some_and(|binary| is_comparison(binary.op()))
        || expr.downcast_ref::<ScalarFunctionExpr>().is_some_and(|call| super::numeric::only_ranks(call.fun()));
    !is_safe || expr.children().into_iter().any(may_fail)
}

/// Puts the lazy forms in place.
pub(super) fn install(expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
    let rewrite = |expr: Arc<dyn PhysicalExpr>| {
        let is_coalesce =
            |call: &ScalarFunctionExpr| (call.fun().inner().as_ref() as &dyn std::any::Any).is::<Coalesce>();
        let kind = match expr.downcast_ref::<BinaryExpr>().map(|binary| (*binary.op(), binary.right())) {
            Some((Operator::And, right)) if may_fail(right) => Kind::And,
            Some((Operator::Or, right)) if may_fail(right) => Kind::Or,
            _ if expr.downcast_ref().is_some_and(is_coalesce) => Kind::Coalesce,
            _ => return Ok(Transformed::no(expr)),
        };
        Lazy::of(kind, expr.children().into_iter().cloned().collect()).map(Transformed::yes)
    };
    Ok(expr.transform_up(rewrite)?.data)
}

#[derive(Debug, Eq)]
struct Lazy {
    kind: Kind,
    sides: [Arc<dyn PhysicalExpr>; 2],
}

impl Lazy {
    fn of(kind: Kind, sides: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        let Ok(sides) = sides.try_into() else { return internal_err!("{kind:?} has two sides") };
        Ok(Arc::new(Self { kind, sides }))
    }
}

impl PartialEq for Lazy {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind && self.sides == other.sides
    }
}

impl Hash for Lazy {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.kind, &self.sides).hash(state);
    }
}

impl fmt::Display for Lazy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({}, {})", self.kind, self.sides[0], self.sides[1])
    }
}

impl PhysicalExpr for Lazy {
    fn data_type(&self, schema: &Schema) -> Result<DataType> {
        if self.kind == Kind::Coalesce { self.sides[0].data_type(schema) } else { Ok(DataType::Boolean) }
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let left = self.sides[0].evaluate(batch)?.into_array(batch.num_rows())?;
        let open = self.kind.open_rows(&left)?;
        if open.true_count() == 0 {
            return Ok(ColumnarValue::Array(left));
        }
        let right = self.sides[1].evaluate_selection(batch, &open)?.into_array(batch.num_rows())?;
        self.kind.combine(&left, &right).map(ColumnarValue::Array)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        self.sides.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        Self::of(self.kind, children)
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
