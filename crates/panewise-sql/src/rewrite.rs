//! Walks that replace the parts of an `Expr`.

use datafusion_common::Result;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::Expr;

type Step<'a> = &'a mut dyn FnMut(Expr) -> Result<Transformed<Expr>>;

/// Gives `step` each part after its children.
pub fn rewrite_up(expr: Expr, step: Step<'_>) -> Result<Expr> {
    Ok(expr.transform_up(step)?.data)
}

/// Gives `step` each part before its children.
pub fn rewrite_down(expr: Expr, step: Step<'_>) -> Result<Expr> {
    Ok(expr.transform_down(step)?.data)
}

/// Gives `step` only the direct children.
pub fn rewrite_children(expr: Expr, step: Step<'_>) -> Result<Expr> {
    Ok(expr.map_children(step)?.data)
}
