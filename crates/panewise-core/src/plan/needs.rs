//! What each kind of expression does with its parts.

use arrow_schema::DataType;
use datafusion_expr::expr::{AggregateFunction, ScalarFunction};
use datafusion_expr::{BinaryExpr, Expr, Operator};
use datafusion_functions::{datetime, math, regex, string, unicode};

use crate::expr::{built_in_aggregate, children, is_arithmetic, is_bitwise, literal_text};
use crate::job::duration::{DAY, SECOND};
use crate::time::grammar::is_wall_time;
use crate::time::is_text;

const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;

/// What a value must be for a job, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// It matters only whether it is null.
    #[default]
    Presence,
    /// It is passed on, or taken as text.
    AsWritten,
    /// It is compared by its value, which text can be too.
    Value,
    /// It is computed with.
    Number,
}

/// What a job does with a column.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Use {
    /// The most that it needs anywhere.
    pub need: Need,
    /// Whether its letters are read, so that `1.10` is not `1.1`.
    pub is_spelled: bool,
    /// Whether its distinct values are counted.
    pub is_told_apart: bool,
    /// If local days or hours of it are taken: the nanoseconds that an offset must be a multiple of to change nothing.
    pub period: Option<i64>,
}

impl Use {
    pub(super) const fn of(need: Need) -> Self {
        Self { need, is_spelled: false, is_told_apart: false, period: None }
    }

    const SPELLED: Self = Self { is_spelled: true, ..Self::of(Need::AsWritten) };

    pub(super) fn with_period(self, period: Option<i64>) -> Self {
        self.and(Self { period, ..Self::default() })
    }

    /// Both uses at once.
    pub(super) fn and(self, other: Self) -> Self {
        let period = match (self.period, other.period) {
            (Some(a), Some(b)) if a.max(b) % a.min(b) != 0 => Some(DAY),
            (a, b) => a.max(b),
        };
        Self {
            need: self.need.max(other.need),
            is_spelled: self.is_spelled || other.is_spelled,
            is_told_apart: self.is_told_apart || other.is_told_apart,
            period,
        }
    }
}

type Parts<'a> = Vec<(&'a Expr, Use)>;

fn all<'a>(parts: impl IntoIterator<Item = &'a Expr>, each: Use) -> Parts<'a> {
    parts.into_iter().map(|part| (part, each)).collect()
}

fn is_wall_time_literal(expr: &Expr) -> bool {
    literal_text(if let Expr::Cast(cast) = expr { &cast.expr } else { expr }).is_some_and(is_wall_time)
}

/// Values that are compared with one another.
fn compared(parts: Vec<&Expr>, is_for_equality: bool) -> Parts<'_> {
    let has_text = is_for_equality && parts.iter().any(|part| literal_text(part).is_some());
    let period = parts.iter().copied().any(is_wall_time_literal).then_some(DAY);
    all(parts, if has_text { Use::SPELLED } else { Use::of(Need::Value) }.with_period(period))
}

/// Values of which one becomes the result, whose use is `whole`. A number among them makes numbers of all.
fn passed_on(parts: Vec<&Expr>, whole: Use) -> Parts<'_> {
    let has_number = parts.iter().any(|part| part.as_literal().is_some_and(|value| value.data_type().is_numeric()));
    all(parts, if has_number { whole.and(Use::of(Need::Number)) } else { whole })
}

fn of_operator<'a>(BinaryExpr { left, op, right }: &'a BinaryExpr, whole: Use) -> Parts<'a> {
    use Operator::{And, Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq, Or};
    let sides = vec![&**left, right];
    match *op {
        Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom => compared(sides, true),
        Lt | LtEq | Gt | GtEq => compared(sides, false),
        And | Or => all(sides, Use::of(Need::Value)),
        op if is_arithmetic(op) || is_bitwise(op) => all(sides, Use::of(Need::Number).with_period(whole.period)),
        _ => all(sides, Use::SPELLED),
    }
}

fn of_cast(to: &DataType, whole: Use) -> Use {
    match to {
        _ if is_text(to) => Use::SPELLED,
        _ if to.is_numeric() => Use::of(Need::Number),
        DataType::Timestamp(..) => Use::of(Need::Value).with_period(whole.period),
        _ => Use::of(Need::Value).with_period(to.is_temporal().then_some(DAY)),
    }
}

/// The period of a function that reads a clock.
fn period_of(call: &ScalarFunction, whole: Use) -> Option<i64> {
    let unit = call.args.first().and_then(literal_text).unwrap_or_default().to_lowercase();
    let is_brief = unit == "epoch" || unit.contains("second");
    match (call.name(), unit.trim_end_matches('s')) {
        ("date_part", _) if is_brief => None,
        ("date_trunc", _) if is_brief => whole.period,
        ("date_part", "minute") | ("date_trunc", "hour") => Some(HOUR),
        ("date_trunc", "minute") => Some(MINUTE),
        ("date_part" | "date_trunc" | "to_char" | "to_date" | "to_time" | "to_local_time", _) => Some(DAY),
        ("timezone" | "to_unixtime", _) => None,
        _ => whole.period,
    }
}

fn of_function(call: &ScalarFunction, whole: Use) -> Parts<'_> {
    let args: Vec<_> = call.args.iter().collect();
    let is_among = |family: fn() -> Vec<_>| family().contains(&call.func);
    let reads_text = [string::functions, unicode::functions, regex::functions].into_iter().any(is_among)
        || (matches!(call.name(), "to_date" | "to_time") || call.name().starts_with("to_timestamp")) && args.len() > 1;
    match call.name() {
        "greatest" | "least" | "cummin" | "cummax" => passed_on(args, whole.and(Use::of(Need::Value))),
        "coalesce" | "nvl" | "nullif" | "prev" => passed_on(args, whole),
        "get_field" | "element" | "struct" | "named_struct" => all(args, whole),
        "concat" | "concat_ws" => all(args, Use::SPELLED),
        "cumsum" | "deltas" | "ratios" | "chr" | "to_hex" => all(args, Use::of(Need::Number)),
        _ if reads_text => {
            let each = |(index, arg)| (arg, if index == 0 { Use::SPELLED } else { Use::of(Need::Value) });
            args.into_iter().enumerate().map(each).collect()
        }
        _ if is_among(math::functions) => all(args, Use::of(Need::Number)),
        _ if is_among(datetime::functions) => all(args, Use::of(Need::Value).with_period(period_of(call, whole))),
        _ => all(args, Use::of(Need::Value)),
    }
}

fn of_aggregate(call: &AggregateFunction, whole: Use) -> Parts<'_> {
    let params = &call.params;
    let args: Vec<_> = params.args.iter().collect();
    let built_in = built_in_aggregate(&call.func);
    let told_apart = Use { is_told_apart: true, ..Use::of(Need::AsWritten) };
    let value = Use::of(Need::Value);
    let mut parts = match built_in.map_or(call.func.name(), |function| function.name) {
        "count" if params.distinct => all(args, told_apart),
        "nunique" | "approx_distinct" => all(args, told_apart),
        "count" | "ifirstnot" | "ilastnot" => all(args, Use::of(Need::Presence)),
        "first" | "last" | "firstnot" | "lastnot" | "before" | "array_agg" => passed_on(args, whole),
        "mode" => all(args, whole.and(told_apart)),
        "string_agg" => all(args, Use::SPELLED),
        "min" | "max" | "searchk" => all(args, whole.and(value)),
        "atimin" | "atimax" => args.into_iter().zip([value, whole]).collect(),
        "imin" | "imax" => all(args, value),
        _ if built_in.is_some() => all(args, Use::of(Need::Number)),
        _ => all(args, value),
    };
    parts.extend(all(params.filter.as_deref(), value));
    parts.extend(all(params.order_by.iter().map(|sort| &sort.expr), value));
    parts
}

/// The parts of `expr`, each with what is done with it. `whole` is what is done with `expr`.
pub(super) fn parts_of(expr: &Expr, whole: Use) -> Parts<'_> {
    let parts = children(expr);
    match expr {
        Expr::BinaryExpr(binary) => of_operator(binary, whole),
        Expr::InList(_) => compared(parts, true),
        Expr::Between(_) => compared(parts, false),
        Expr::Like(_) | Expr::SimilarTo(_) => all(parts, Use::SPELLED),
        Expr::IsNull(_) | Expr::IsNotNull(_) => all(parts, Use::of(Need::Presence)),
        Expr::Negative(_) => all(parts, Use::of(Need::Number)),
        Expr::Cast(cast) => all(parts, of_cast(cast.field.data_type(), whole)),
        Expr::TryCast(cast) => all(parts, of_cast(cast.field.data_type(), whole)),
        Expr::Case(case) => {
            let tests = case.expr.iter().chain(case.when_then_expr.iter().map(|(when, _)| when));
            let results = case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
            [compared(tests.map(Box::as_ref).collect(), true), passed_on(results.map(Box::as_ref).collect(), whole)]
                .concat()
        }
        Expr::ScalarFunction(call) => of_function(call, whole),
        Expr::AggregateFunction(call) => of_aggregate(call, whole),
        _ => all(parts, Use::of(Need::Value)),
    }
}
