//! What was probably meant by an expression that cannot be planned, or that reads two ways.

use std::sync::LazyLock;

use panewise_sql::ast::{self, BinaryOperator, FunctionArg, FunctionArgExpr, FunctionArguments};
use regex::Regex;

use super::functions::Dialect;
use crate::time::grammar::{self, DateOrder};
use crate::{Message, message};

/// Quoted text, or else three numbers of which the first or the last could be a year.
const QUOTE_OR_DATE: &str = r#"(?x)
    '[^']*' | "[^"]*" | `[^`]*`
    | \b (?<date> (?:19|20)[0-9]{2} [-/] [0-9]{1,2} [-/] [0-9]{1,2} | [0-9]{1,2} [-/] [0-9]{1,2} [-/] (?:19|20)[0-9]{2} ) \b"#;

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
pub(super) fn for_syntax(text: &str) -> Message {
    let count = |symbol: char| text.matches(symbol).count();
    if count('(') != count(')') {
        "its parentheses do not match".into()
    } else if count('\'') % 2 == 1 || count('"') % 2 == 1 {
        "a quote is not closed".into()
    } else if text.contains("**") {
        "for a power, write pow(x, 2)".into()
    } else if crate::job::metric::split_top_level(text, ',').len() > 1 {
        message!("give one expression, and each metric its own --metric")
    } else {
        "a name with spaces or symbols goes in double quotes".into()
    }
}

/// The first date in `text` that has no quotes, and would be a subtraction or a division.
pub(super) fn unquoted_date(text: &str) -> Option<&str> {
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(QUOTE_OR_DATE).ok());
    // Most expressions are spared the making of the pattern.
    if !text.contains("19") && !text.contains("20") {
        return None;
    }
    let is_date = |date: &&str| {
        [DateOrder::DayFirst, DateOrder::MonthFirst]
            .iter()
            .any(|&order| grammar::parse(date.as_bytes(), order).is_some())
    };
    PATTERN.as_ref()?.captures_iter(text).filter_map(|found| Some(found.name("date")?.as_str())).find(is_date)
}

/// A whole number that no integer type holds, and that would be rounded to a float.
fn is_long_id(expr: &ast::Expr) -> bool {
    let ast::Expr::Value(literal) = expr else { return false };
    let ast::Value::Number(digits, _) = &literal.value else { return false };
    digits.bytes().all(|digit| digit.is_ascii_digit()) && digits.parse::<u64>().is_err()
}

/// What is wrong with a form that parses, and is not supported or reads two ways.
pub(super) fn for_form(expr: &ast::Expr, dialect: Dialect) -> Option<Message> {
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
            "only count takes *; name a column, or several with columns('PATTERN')".into()
        }
        ast::Expr::Array(_) => {
            message!("a list cannot be written here; for several quantiles, give each its own --metric")
        }
        ast::Expr::BinaryOp { op: BinaryOperator::PGExp, .. } => "for a power, write pow(x, 2)".into(),
        ast::Expr::BinaryOp { op: BinaryOperator::BitwiseXor, .. } if dialect == Dialect::Own => {
            "^ is a power in some tools and the exclusive or in others; write pow(x, 2), or (x xor y)".into()
        }
        ast::Expr::BinaryOp { op: BinaryOperator::Eq | BinaryOperator::NotEq, left, right }
            if is_long_id(left) || is_long_id(right) =>
        {
            "a number this long would be rounded; if it is an id, put it in single quotes".into()
        }
        _ => return None,
    })
}
