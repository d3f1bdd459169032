//! `AT TIME ZONE` by the same rules as the grid's. DataFusion's own has Arrow's, which are older.

use arrow_schema::DataType;
use datafusion_common::tree_node::Transformed;
use datafusion_common::{DataFusionError, Result};
use datafusion_expr::{Expr, lit};
use panewise_sql::rewrite_up;

use super::Scope;
use super::opaque::opaque;
use crate::time::Zone;

/// `expr` must have its types.
pub(super) fn use_current_rules(expr: Expr, scope: &Scope) -> Result<Expr> {
    let failed = |error: crate::Error| DataFusionError::External(error.into());
    let mut rewrite = |expr: Expr| {
        if let Expr::ScalarFunction(call) = &expr
            && call.func == datafusion_functions::datetime::timezone()
            && let [Expr::Literal(name, _), times] = &call.args[..]
            && let Some(name) = name.try_as_str().flatten()
            && let DataType::Timestamp(..) = scope.type_of(times)?
        {
            let zone = Zone::named(name).map_err(failed)?;
            let warnings = scope.warnings.clone();
            let convert = move |args: Vec<_>| zone.convert(&args[0], &warnings).map_err(failed);
            return Ok(Transformed::yes(opaque(lit(name), scope.type_of(&expr)?, vec![times.clone()], convert)));
        }
        Ok(Transformed::no(expr))
    };
    rewrite_up(expr, &mut rewrite)
}
