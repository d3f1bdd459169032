//! Text in comparisons and extremes is ordered by its [rank](crate::text_order).

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::DataType;
use datafusion_common::Result;
use datafusion_common::tree_node::Transformed;
use datafusion_expr::expr::ScalarFunction;
use datafusion_expr::{BinaryExpr, Expr, Operator, binary_expr, cast, lit};
use panewise_sql::rewrite_up;

use super::opaque::opaque;
use super::{Scope, external, is_standard, literal_text};
use crate::text_order::{Ranks, TextOrder, is_letters, texts_of};
use crate::time::is_text;

/// An order for the texts of `parts`, which messages name by their first column.
pub(crate) fn order_of(parts: &[&Expr]) -> Arc<TextOrder> {
    let values = parts.iter().flat_map(|&part| match part {
        Expr::Case(case) => case.when_then_expr.iter().map(|(_, then)| &**then).collect(),
        other => vec![other],
    });
    let names = values.flat_map(Expr::column_refs).map(|column| column.name.as_str());
    // The planner's own columns, which stand for aggregates, begin with a sign.
    TextOrder::new(names.filter(|name| !name.starts_with('#')).min().unwrap_or("x").into())
}

fn ranks(text: Expr, order: &Arc<TextOrder>, form: Ranks) -> Expr {
    let order = order.clone();
    let kernel = move |args: Vec<ArrayRef>| {
        let (ranks, verdict) = order.ranks(&args[0], form).map_err(external)?;
        verdict.map(|()| ranks).map_err(external)
    };
    let meaning = if form == Ranks::Compared { "rank" } else { "reversible rank" };
    opaque(lit(meaning), DataType::LargeBinary, vec![text], kernel)
}

/// The rank of `text`, from which [`unranked`] gives it back.
pub(crate) fn ranked(text: Expr, order: &Arc<TextOrder>) -> Expr {
    ranks(text, order, Ranks::Reversible)
}

/// The text of a rank, as the type `kind`.
pub(crate) fn unranked(rank: Expr, kind: DataType) -> Expr {
    let result = kind.clone();
    let kernel = move |args: Vec<ArrayRef>| texts_of(&args[0], &kind).map_err(external);
    opaque(lit(format!("{result} of a rank")), result, vec![rank], kernel)
}

/// How some values are ordered among one another.
enum OrderedBy {
    /// Some are not text, so the others are cast.
    Type,
    Letter,
    Value,
}

fn ordering(parts: &[&Expr], scope: &Scope) -> Result<OrderedBy> {
    if parts.iter().any(|part| part.as_literal().is_some() && literal_text(part).is_none()) {
        return Ok(OrderedBy::Type);
    }
    for part in parts {
        if !is_text(&scope.coerced_type(part)?) {
            return Ok(OrderedBy::Type);
        }
    }
    let is_stated = |part: &&Expr| literal_text(part).is_some_and(is_letters) || scope.rules().orders_by_letter(part);
    Ok(if parts.iter().any(is_stated) { OrderedBy::Letter } else { OrderedBy::Value })
}

fn compared(left: Expr, op: Operator, right: Expr, scope: &Scope) -> Result<Expr> {
    Ok(match ordering(&[&left, &right], scope)? {
        OrderedBy::Type => binary_expr(left, op, right),
        // As bytes they stay so if they are planned again, after the simplifier has dropped the user's cast.
        OrderedBy::Letter => binary_expr(cast(left, DataType::LargeBinary), op, cast(right, DataType::LargeBinary)),
        OrderedBy::Value => {
            let order = order_of(&[&left, &right]);
            binary_expr(ranks(left, &order, Ranks::Compared), op, ranks(right, &order, Ranks::Compared))
        }
    })
}

fn extreme(call: ScalarFunction, scope: &Scope) -> Result<Expr> {
    let parts: Vec<_> = call.args.iter().collect();
    let (Some(first), OrderedBy::Value) = (parts.first(), ordering(&parts, scope)?) else {
        return Ok(Expr::ScalarFunction(call));
    };
    let kind = scope.coerced_type(first)?;
    let order = order_of(&parts);
    Ok(unranked(call.func.call(call.args.into_iter().map(|arg| ranked(arg, &order)).collect()), kind))
}

/// It comes before coercion, whose casts could not be told from the user's.
pub(super) fn order_text_by_value(expr: Expr, scope: &Scope) -> Result<Expr> {
    use Operator::{Gt, GtEq, Lt, LtEq};
    let mut rewrite = |expr: Expr| match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Lt | LtEq | Gt | GtEq), right }) => {
            compared(*left, op, *right, scope).map(Transformed::yes)
        }
        Expr::ScalarFunction(call) if matches!(call.name(), "greatest" | "least") && is_standard(&call.func) => {
            extreme(call, scope).map(Transformed::yes)
        }
        other => Ok(Transformed::no(other)),
    };
    rewrite_up(expr, &mut rewrite)
}
