//! Zoned times in expressions. DataFusion would read each in its own zone, by Arrow's outdated rules. So whatever
//! reads a zone's clocks is given wall-clock time instead, by way of [`Clocks`].

use arrow_schema::DataType::{self, Date32, Date64, Interval, Time32, Time64, Timestamp};
use arrow_schema::TimeUnit;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{Result, ScalarValue, plan_err};
use datafusion_expr::expr::ScalarFunction;
use datafusion_expr::{BinaryExpr, Expr, Operator, cast, try_cast};
use panewise_sql::rewrite_up;

use super::clocks::{Clocks, checked_days};
use super::{Scope, children, external, is_standard, literal_text};
use crate::time::{Zone, grammar, is_text};

/// What a time was made from, if `expr` only converts one.
fn source_of(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::Cast(cast) => Some(&cast.expr),
        Expr::TryCast(cast) => Some(&cast.expr),
        Expr::ScalarFunction(call) if call.name().starts_with("to_timestamp") || call.name() == "from_unixtime" => {
            call.args.first()
        }
        _ => None,
    }
}

fn is_text_with_offset(expr: &Expr) -> bool {
    match source_of(expr) {
        Some(source) => is_text_with_offset(source),
        None => literal_text(expr).and_then(grammar::certain).is_some_and(|moment| moment.offset.is_some()),
    }
}

/// DataFusion gives no zone to a time that it makes from a count since 1970 or from text with an offset, but it is UTC.
fn is_utc_in_disguise(expr: &Expr, scope: &Scope) -> bool {
    let is_count = |source| scope.coerced_type(source).is_ok_and(|kind| kind.is_numeric());
    is_text_with_offset(expr)
        || source_of(expr).is_some_and(|source| is_count(source) || is_utc_in_disguise(source, scope))
}

/// Refuses a wall-clock time that varies beside a zoned one. A constant one is taken in the other's zone.
pub(super) fn check_unmixed(expr: &Expr, scope: &Scope) -> Result<()> {
    let may_be_time = |kind: &DataType| kind.is_temporal() || kind.is_nested();
    let mut columns =
        expr.column_refs().into_iter().filter_map(|column| scope.schema().field_with_name(&column.name).ok());
    if !columns.any(|field| may_be_time(field.data_type())) {
        return Ok(());
    }
    let check = |expr: &Expr| {
        let parts = children(expr);
        if parts.len() < 2 || matches!(expr, Expr::ScalarFunction(call) if call.name().ends_with("struct")) {
            return Ok(TreeNodeRecursion::Continue);
        }
        let mut wall = None;
        let mut has_zoned = false;
        for part in parts {
            match scope.coerced_type(part)? {
                Timestamp(_, Some(_)) => has_zoned = true,
                _ if is_text_with_offset(part) => has_zoned = true,
                Timestamp(_, None) if !is_utc_in_disguise(part, scope) => {
                    wall = wall.or(part.column_refs().into_iter().min());
                }
                _ => {}
            }
        }
        match wall.filter(|_| has_zoned) {
            Some(column) => {
                let name = if column.name.starts_with('#') { "x" } else { &column.name };
                plan_err!(
                    "a time with a zone and a wall-clock time do not mix; give that one its zone, as in {name} at time zone 'UTC'"
                )
            }
            None => Ok(TreeNodeRecursion::Continue),
        }
    };
    expr.apply(check).map(drop)
}

/// The clocks by which a value of type `kind` is read. `None` unless it is zoned, or if DataFusion's are right.
fn clocks_of(kind: &DataType, scope: &Scope) -> Result<Option<Clocks>> {
    let Timestamp(unit, Some(name)) = kind else { return Ok(None) };
    let own = Zone::named(name).map_err(external)?;
    let zone = scope.rules().zone().unwrap_or(&own);
    Ok((!own.is_utc() || !zone.is_utc()).then(|| Clocks::new(zone.clone(), *unit, scope.rules().ambiguous())))
}

/// `AT TIME ZONE`, whose own zone is the one that counts.
fn at_time_zone(name: &str, times: &Expr, scope: &Scope) -> Result<Expr> {
    let zone = Zone::named(name).map_err(external)?;
    let from = scope.type_of(times)?;
    let unit = if let Timestamp(unit, _) = from { unit } else { TimeUnit::Nanosecond };
    let clocks = Clocks::new(zone, unit, scope.rules().ambiguous());
    let zoned = Timestamp(unit, Some(name.into()));
    Ok(match from {
        Timestamp(_, Some(_)) => clocks.wall(times.clone()),
        Timestamp(_, None) => clocks.instant(times.clone(), zoned),
        _ => given_a_zone(times, &from, &clocks, zoned, cast),
    })
}

/// A cast of `value`, which is of type `from` and has no zone, to the zoned type `to`.
fn given_a_zone(
    value: &Expr,
    from: &DataType,
    clocks: &Clocks,
    to: DataType,
    cast: fn(Expr, DataType) -> Expr,
) -> Expr {
    let wall = cast(value.clone(), clocks.wall_type());
    match from {
        Timestamp(..) => clocks.instant(wall, to),
        Date32 | Date64 => clocks.first_instant(wall, to),
        _ if is_text(from) => clocks.instant_of_text(value.clone(), wall, to),
        _ => cast(value.clone(), to),
    }
}

fn localise_cast(value: &Expr, to: &DataType, cast: fn(Expr, DataType) -> Expr, scope: &Scope) -> Result<Option<Expr>> {
    let from = scope.type_of(value)?;
    if let Some(clocks) = clocks_of(&from, scope)? {
        return Ok(match to {
            Date32 | Date64 | Time32(_) | Time64(_) | Timestamp(_, None) => {
                Some(cast(clocks.wall(value.clone()), to.clone()))
            }
            _ if is_text(to) => Some(cast(clocks.text(value.clone()), to.clone())),
            _ => None,
        });
    }
    Ok(match (&from, clocks_of(to, scope)?) {
        (Timestamp(_, Some(_)), _) => None,
        (Timestamp(_, None), Some(clocks)) if is_utc_in_disguise(value, scope) => {
            Some(cast(cast(cast(value.clone(), clocks.wall_type()), DataType::Int64), to.clone()))
        }
        (_, Some(clocks)) if from.is_temporal() || is_text(&from) => {
            Some(given_a_zone(value, &from, &clocks, to.clone(), cast))
        }
        (_, None) if from.is_integer() && *to == Date32 => Some(checked_days(cast(value.clone(), Date32))),
        _ => None,
    })
}

fn localise_call(call: &ScalarFunction, scope: &Scope) -> Result<Option<Expr>> {
    let (word, times) = match (call.name(), &call.args[..]) {
        ("timezone" | "date_part" | "date_trunc", [word, times]) => (literal_text(word).unwrap_or_default(), times),
        ("to_char" | "to_date" | "to_time" | "to_local_time", [times, ..]) => ("", times),
        _ => return Ok(None),
    };
    if call.name() == "timezone" {
        return at_time_zone(word, times, scope).map(Some);
    }
    let kind = scope.type_of(times)?;
    let Some(clocks) = clocks_of(&kind, scope)? else { return Ok(None) };
    let on_the_wall = || {
        let args = call.args.iter().map(|arg| if arg == times { clocks.wall(arg.clone()) } else { arg.clone() });
        call.func.call(args.collect())
    };
    Ok(match (call.name(), word.trim_matches(['\'', '"']).to_lowercase().as_str()) {
        ("date_part", "epoch") => None,
        ("date_part", "timezone") => Some(clocks.offset(times.clone(), "seconds", |seconds| seconds)),
        ("date_part", "timezone_hour") => Some(clocks.offset(times.clone(), "hours", |seconds| seconds / 3600)),
        ("date_part", "timezone_minute") => Some(clocks.offset(times.clone(), "minutes", |seconds| seconds / 60 % 60)),
        ("date_trunc", "day" | "week" | "month" | "quarter" | "year") => {
            Some(clocks.first_instant(on_the_wall(), kind))
        }
        ("date_trunc", _) => Some(clocks.with_offset_of(times.clone(), on_the_wall(), kind)),
        ("to_char", _) => {
            Some(cast(clocks.formatted(call.args.clone()), scope.type_of(&call.func.call(call.args.clone()))?))
        }
        _ => Some(on_the_wall()),
    })
}

/// Days and months are added on the local calendar.
fn localise_sum(BinaryExpr { left, op, right }: &BinaryExpr, scope: &Scope) -> Result<Option<Expr>> {
    let (times, interval) = match (scope.type_of(left)?, scope.type_of(right)?) {
        (Timestamp(..), Interval(_)) => (left, right),
        (Interval(_), Timestamp(..)) => (right, left),
        _ => return Ok(None),
    };
    if matches!(interval.as_literal(), Some(ScalarValue::IntervalMonthDayNano(Some(by))) if (by.months, by.days) == (0, 0))
    {
        return Ok(None);
    }
    let kind = scope.type_of(times)?;
    let interval = if *op == Operator::Minus { Expr::Negative(interval.clone()) } else { Expr::clone(interval) };
    Ok(clocks_of(&kind, scope)?.map(|clocks| clocks.moved(Expr::clone(times), interval, kind)))
}

/// `expr` must have its types.
pub(super) fn localise(expr: Expr, scope: &Scope) -> Result<Expr> {
    let mut rewrite = |expr: Expr| {
        let local = match &expr {
            Expr::Cast(own) => localise_cast(&own.expr, own.field.data_type(), cast, scope)?,
            Expr::TryCast(own) => localise_cast(&own.expr, own.field.data_type(), try_cast, scope)?,
            Expr::ScalarFunction(call) if is_standard(&call.func) => localise_call(call, scope)?,
            Expr::BinaryExpr(sum) if matches!(sum.op, Operator::Plus | Operator::Minus) => localise_sum(sum, scope)?,
            _ => None,
        };
        Ok(local.map_or(Transformed::no(expr), Transformed::yes))
    };
    rewrite_up(expr, &mut rewrite)
}
