//! What was probably meant by an expression that cannot be planned.

use panewise_sql::ast::{self, BinaryOperator, FunctionArg, FunctionArgExpr, FunctionArguments};

/// Other tools' names for what has another here.
const FUNCTIONS: &[(&[&str], &str)] = &[
    (&["vwap", "weighted_avg", "avgweighted"], "wavg(price, qty)"),
    (&["arg_max", "argmax", "max_by", "idxmax"], "atImax(by, x), or imax(x) for the position"),
    (&["arg_min", "argmin", "min_by", "idxmin"], "atImin(by, x), or imin(x) for the position"),
    (&["count_if", "countif"], "count(*) filter (where …)"),
    (&["sum_if", "sumif"], "sum(x) filter (where …)"),
    (&["n_unique", "count_distinct", "uniq", "uniqexact"], "count(distinct x)"),
    (&["lag", "shift"], "before(x), or prev(x) inside an aggregate"),
    (&["diff", "delta", "derivative"], "increase(x) or rate(x) for a counter, or deltas(x) inside an aggregate"),
    (&["twa", "twap", "time_weight"], "twavg(x)"),
    (&["columns"], "columns('PATTERN') in a metric's text, with the pattern in single quotes"),
    (&["if", "iif"], "case when … then … else … end"),
];

/// What to write instead of a function that does not exist.
pub(super) fn for_function(name: &str) -> Option<&'static str> {
    FUNCTIONS.iter().find(|(names, _)| names.contains(&&*name.to_lowercase())).map(|(_, instead)| *instead)
}

/// For text that does not parse.
pub(super) fn for_syntax(text: &str) -> &'static str {
    let count = |symbol: char| text.matches(symbol).count();
    if count('(') != count(')') {
        "its parentheses do not match"
    } else if count('\'') % 2 == 1 || count('"') % 2 == 1 {
        "a quote is not closed"
    } else if text.contains("**") {
        "for a power, write pow(x, 2)"
    } else if crate::job::metric::split_top_level(text, ',').len() > 1 {
        "give one expression, and each metric its own --metric"
    } else {
        "a name with spaces or symbols goes in double quotes"
    }
}

/// What is wrong with a form that parses and is not supported.
pub(super) fn for_form(expr: &ast::Expr) -> Option<&'static str> {
    let has_star = |function: &ast::Function| match &function.args {
        FunctionArguments::List(list) => {
            list.args.iter().any(|arg| matches!(arg, FunctionArg::Unnamed(FunctionArgExpr::Wildcard)))
        }
        _ => false,
    };
    Some(match expr {
        ast::Expr::Function(call)
            if has_star(call) && !call.name.to_string().trim_matches('"').eq_ignore_ascii_case("count") =>
        {
            "only count takes *; name a column, or several with columns('PATTERN')"
        }
        ast::Expr::Array(_) => "a list cannot be written here; for several quantiles, give each its own --metric",
        ast::Expr::BinaryOp { op: BinaryOperator::PGExp, .. } => "for a power, write pow(x, 2)",
        _ => return None,
    })
}
