//! An `Expr` as text of our own, by which a snapshot knows its job. DataFusion's may change with any version.

use arrow::util::display::array_value_to_string;
use datafusion_common::ScalarValue;
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::expr::{AggregateFunctionParams, NullTreatment};
use datafusion_expr::{Expr, Like};

/// Each node is its name, and then its children in brackets: `>(column "qty", Int32 "100")`.
pub(crate) fn spell(expr: &Expr) -> String {
    let mut children = vec![];
    let listed = expr.apply_children(|child| {
        children.push(spell(child));
        Ok(TreeNodeRecursion::Continue)
    });
    match expr {
        Expr::Alias(alias) => spell(&alias.expr),
        _ if listed.is_err() || children.is_empty() => node(expr),
        _ => format!("{}({})", node(expr), children.join(", ")),
    }
}

/// All that a node means, apart from its children.
fn node(expr: &Expr) -> String {
    let not = |is_negated: bool| if is_negated { "not " } else { "" };
    let like = |name: &str, like: &Like| {
        let case = if like.case_insensitive { " ignoring case" } else { "" };
        let escape = like.escape_char.map(|escape| format!(" escape {escape}")).unwrap_or_default();
        format!("{}{name}{case}{escape}", not(like.negated))
    };
    match expr {
        Expr::Column(column) => format!("column \"{}\"", column.name),
        Expr::Literal(value, _) => literal(value),
        Expr::BinaryExpr(binary) => binary.op.to_string(),
        Expr::Like(pattern) => like("like", pattern),
        Expr::SimilarTo(pattern) => like("similar to", pattern),
        Expr::Not(_) => "not".into(),
        Expr::Negative(_) => "negative".into(),
        Expr::IsNull(_) | Expr::IsUnknown(_) => "is null".into(),
        Expr::IsNotNull(_) | Expr::IsNotUnknown(_) => "is not null".into(),
        Expr::IsTrue(_) => "is true".into(),
        Expr::IsNotTrue(_) => "is not true".into(),
        Expr::IsFalse(_) => "is false".into(),
        Expr::IsNotFalse(_) => "is not false".into(),
        Expr::Between(between) => format!("{}between", not(between.negated)),
        Expr::InList(list) => format!("{}in", not(list.negated)),
        Expr::Case(case) => if case.expr.is_some() { "case of" } else { "case" }.into(),
        Expr::Cast(cast) => format!("cast to {}", cast.field.data_type()),
        Expr::TryCast(cast) => format!("try cast to {}", cast.field.data_type()),
        Expr::ScalarFunction(call) => call.name().into(),
        Expr::AggregateFunction(call) => format!("{}{}", call.func.name(), clauses(&call.params)),
        // No other kind can be in a job that runs.
        other => other.to_string(),
    }
}

fn literal(value: &ScalarValue) -> String {
    let text = value.to_array().ok().and_then(|array| array_value_to_string(&array, 0).ok());
    match text {
        _ if value.is_null() => format!("{} null", value.data_type()),
        Some(text) => format!("{} \"{}\"", value.data_type(), text.replace('"', "\"\"")),
        None => format!("{value:?}"),
    }
}

/// The filter and the sort keys are the last children.
fn clauses(params: &AggregateFunctionParams) -> String {
    let stated = [
        (params.distinct, " distinct"),
        (params.null_treatment == Some(NullTreatment::IgnoreNulls), " ignoring nulls"),
        (params.filter.is_some(), " filtered"),
    ];
    let sorts = params.order_by.iter().flat_map(|sort| {
        [if sort.asc { " ascending" } else { " descending" }, if sort.nulls_first { " nulls first" } else { "" }]
    });
    stated.into_iter().filter(|(is_stated, _)| *is_stated).map(|(_, words)| words).chain(sorts).collect()
}
