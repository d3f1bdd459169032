//! The built-in aggregates: each name, the state that it needs, and what it reads from that state.

use arrow_schema::DataType;
use datafusion_common::ScalarValue;

use super::ranks::{Interpolation, Quantile};
use super::{Aggregate, ends, extremes, moments, pairs, position, sorted, sums};
use crate::Result;
use crate::error::refuse;
use crate::value::Codec;

/// Each function's name and arguments, and SQL's other names for it.
const FUNCTIONS: &[(&str, &str, &[&str])] = &[
    ("count", "x", &[]),
    ("sum", "x", &[]),
    ("avg", "x", &["mean"]),
    ("sum2", "x", &[]),
    ("sum3", "x", &[]),
    ("sum4", "x", &[]),
    ("prod", "x", &["product"]),
    ("min", "x", &[]),
    ("max", "x", &[]),
    ("first", "x", &["first_value"]),
    ("last", "x", &["last_value"]),
    ("firstnot", "x[, k]", &[]),
    ("lastnot", "x[, k]", &[]),
    ("ifirstnot", "x", &[]),
    ("ilastnot", "x", &[]),
    ("imax", "x", &[]),
    ("imin", "x", &[]),
    ("atimax", "by, x", &[]),
    ("atimin", "by, x", &[]),
    ("var", "x", &["var_samp", "var_sample", "variance"]),
    ("varp", "x", &["var_pop", "var_population"]),
    ("std", "x", &["stddev", "stddev_samp"]),
    ("stdp", "x", &["stddev_pop"]),
    ("sem", "x", &[]),
    ("covar", "x, y", &["covar_samp"]),
    ("covarp", "x, y", &["covar_pop"]),
    ("corr", "x, y", &[]),
    ("beta", "y, x", &["regr_slope"]),
    ("skew", "x", &[]),
    ("kurtosis", "x", &[]),
    ("wsum", "x, w", &[]),
    ("wavg", "x, w", &[]),
    ("med", "x", &["median"]),
    ("quantile", "x, q[, how]", &["quantile_cont", "percentile_cont"]),
    ("percentile", "x, p[, how]", &[]),
    ("searchk", "x, k", &[]),
    ("mode", "x", &[]),
    ("nunique", "x[, ignore_null]", &[]),
];

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    FUNCTIONS.iter().flat_map(|(name, _, others)| std::iter::once(name).chain(*others)).copied()
}

/// The built-in function that a lower-case name means.
pub(crate) fn canonical(name: &str) -> Option<&'static str> {
    FUNCTIONS.iter().find(|(own, _, others)| *own == name || others.contains(&name)).map(|(own, ..)| *own)
}

/// A kind of state. Calls with the same family, arguments, filter and size share one.
#[derive(Debug)]
pub(crate) struct Family {
    /// Snapshots store it.
    pub name: &'static str,
    /// A null in one of this many leading arguments drops the row.
    pub required: usize,
    /// Whether different functions can share the state.
    pub shared: bool,
    /// Whether it follows `Closing::steps` rather than `Closing::merges`.
    pub keeps_values: bool,
    pub build: fn(&Setup) -> Box<dyn Aggregate>,
}

impl Family {
    pub(super) const fn new(name: &'static str, required: usize, build: fn(&Setup) -> Box<dyn Aggregate>) -> Self {
        Self { name, required, shared: true, keeps_values: false, build }
    }

    pub(super) const fn unshared(self) -> Self {
        Self { shared: false, ..self }
    }

    pub(super) const fn keeping_values(self) -> Self {
        Self { keeps_values: true, ..self }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Setup {
    pub stats: Vec<Stat>,
    pub args: Vec<Codec>,
}

/// What to read from a state. The family gives it its meaning: `Max` of positions is `imax`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stat {
    Count,
    Sum,
    Avg,
    Sum2,
    Sum3,
    Sum4,
    Product,
    Min,
    Max,
    First,
    Last,
    /// `lost` is 1 for a sample and 0 for a population.
    Variance {
        lost: i64,
    },
    Deviation {
        lost: i64,
    },
    Sem,
    Skew,
    Kurtosis,
    Correlation,
    Beta,
    Quantile(Quantile),
    Kth(usize),
    Mode,
    Unique {
        ignore_null: bool,
    },
}

/// The form in which a family wants an argument.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Form {
    Cast(DataType),
    /// Cast to the type, then encoded for comparing.
    Ordered(DataType),
    /// Encoded for carrying.
    Exact,
}

/// What a call needs.
pub(crate) struct Request {
    pub family: &'static Family,
    pub stat: Stat,
    /// For the leading arguments; the rest were constants.
    pub forms: Vec<Form>,
    pub result: DataType,
}

pub(crate) struct Argument {
    pub kind: DataType,
    pub constant: Option<ScalarValue>,
}

fn is_number(kind: &DataType) -> bool {
    kind.is_numeric() || matches!(kind, DataType::Boolean | DataType::Null)
}

/// The type in which values of `kind` are summed exactly.
pub(crate) fn exact_sum_type(kind: &DataType) -> Option<DataType> {
    match *kind {
        DataType::UInt64 => Some(DataType::UInt64),
        DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) | DataType::Decimal128(_, scale) => {
            Some(DataType::Decimal128(38, scale))
        }
        DataType::Decimal256(_, scale) => Some(DataType::Decimal256(76, scale)),
        _ => (kind.is_integer() || kind == &DataType::Boolean).then_some(DataType::Int64),
    }
}

/// Plans a call of the function with the canonical `name`.
pub(crate) fn request(name: &str, args: &[Argument]) -> Result<Request> {
    use DataType::{Float64, Int64};
    let usage = FUNCTIONS.iter().find(|(own, ..)| *own == name).map_or("", |(_, usage, _)| usage);
    let most = usage.split(',').count();
    if name == "count" && args.is_empty() {
        return Ok(Request { family: &sums::COUNT, stat: Stat::Count, forms: vec![], result: Int64 });
    }
    if !(most - usage.matches('[').count()..=most).contains(&args.len()) {
        refuse!("{name}({usage}) was given {} arguments", args.len());
    }
    let kind = &args[0].kind;
    let numbers = |count: usize| match args[..count].iter().find(|arg| !is_number(&arg.kind)) {
        Some(arg) => {
            refuse!("{name}({usage}) needs numbers, not {}; cast the argument, as in cast(x as double)", arg.kind)
        }
        None => Ok(vec![Form::Cast(Float64); count]),
    };
    let float = |family, stat, count| Ok(Request { family, stat, forms: numbers(count)?, result: Float64 });
    let ordered = |family, stat, result: &DataType| {
        Ok(Request { family, stat, forms: vec![Form::Ordered(kind.clone())], result: result.clone() })
    };
    let carried = |family, stat| Ok(Request { family, stat, forms: vec![Form::Exact], result: kind.clone() });
    let at = |stat| {
        Ok(Request {
            family: &extremes::AT_EXTREME,
            stat,
            forms: vec![Form::Ordered(kind.clone()), Form::Exact],
            result: args[1].kind.clone(),
        })
    };
    let total = |stat| {
        let (family, sum) = exact_sum_type(kind).map_or((&moments::MOMENTS, Float64), |sum| (&sums::EXACT, sum));
        let result = [(Stat::Count, Int64), (Stat::Avg, Float64)]
            .into_iter()
            .find(|each| each.0 == stat)
            .map_or(sum.clone(), |each| each.1);
        numbers(1).map(|_| Request { family, stat, forms: vec![Form::Cast(sum)], result })
    };
    let quantile = |quantile: Quantile| {
        let values = if kind.is_decimal() { Float64 } else { kind.clone() };
        numbers(1).map(|_| Request {
            family: &sorted::SORTED,
            stat: Stat::Quantile(quantile),
            forms: vec![Form::Ordered(values)],
            result: Float64,
        })
    };
    let constant =
        |index: usize| args.get(index).map(|arg| arg.constant.as_ref().map(ToString::to_string).unwrap_or_default());
    match name {
        "count" if kind.is_numeric() => total(Stat::Count),
        "count" => Ok(Request {
            family: &sums::COUNT,
            stat: Stat::Count,
            forms: vec![Form::Cast(kind.clone())],
            result: Int64,
        }),
        "sum" => total(Stat::Sum),
        "avg" => total(Stat::Avg),
        "sum2" => float(&sums::POWERS, Stat::Sum2, 1),
        "sum3" => float(&sums::POWERS, Stat::Sum3, 1),
        "sum4" => float(&sums::POWERS, Stat::Sum4, 1),
        "prod" => float(&sums::POWERS, Stat::Product, 1),
        "min" => ordered(&extremes::RANGE, Stat::Min, kind),
        "max" => ordered(&extremes::RANGE, Stat::Max, kind),
        "first" => carried(&ends::ENDS, Stat::First),
        "last" => carried(&ends::ENDS, Stat::Last),
        "firstnot" => carried(&ends::PRESENT_ENDS, Stat::First),
        "lastnot" => carried(&ends::PRESENT_ENDS, Stat::Last),
        "ifirstnot" => ordered(&position::POSITION, Stat::First, &Int64),
        "ilastnot" => ordered(&position::POSITION, Stat::Last, &Int64),
        "imax" => ordered(&position::POSITION, Stat::Max, &Int64),
        "imin" => ordered(&position::POSITION, Stat::Min, &Int64),
        "atimax" => at(Stat::Max),
        "atimin" => at(Stat::Min),
        "var" | "varp" => float(&moments::MOMENTS, Stat::Variance { lost: (name == "var").into() }, 1),
        "std" | "stdp" => float(&moments::MOMENTS, Stat::Deviation { lost: (name == "std").into() }, 1),
        "sem" => float(&moments::MOMENTS, Stat::Sem, 1),
        "skew" => float(&moments::MOMENTS, Stat::Skew, 1),
        "kurtosis" => float(&moments::MOMENTS, Stat::Kurtosis, 1),
        "covar" | "covarp" => float(&pairs::COMOMENTS, Stat::Variance { lost: (name == "covar").into() }, 2),
        "corr" => float(&pairs::COMOMENTS, Stat::Correlation, 2),
        "beta" => float(&pairs::COMOMENTS, Stat::Beta, 2),
        "wsum" => float(&pairs::WEIGHTED, Stat::Sum, 2),
        "wavg" => float(&pairs::WEIGHTED, Stat::Avg, 2),
        "med" => quantile(parse_quantile("0.5", 1, None)?),
        "quantile" => quantile(parse_quantile(&constant(1).unwrap_or_default(), 1, constant(2))?),
        "percentile" => quantile(parse_quantile(&constant(1).unwrap_or_default(), 100, constant(2))?),
        "searchk" => match constant(1).and_then(|k| k.parse().ok()) {
            Some(k @ 1..) => ordered(&sorted::SORTED, Stat::Kth(k), kind),
            _ => refuse!("searchK(x, k) needs a constant k of 1 or more"),
        },
        "mode" => ordered(&sorted::SORTED, Stat::Mode, kind),
        _ => match constant(1).map_or(Ok(false), |flag| flag.parse()) {
            Ok(ignore_null) => ordered(&sorted::SORTED, Stat::Unique { ignore_null }, &Int64),
            Err(_) => refuse!("nunique(x, ignore_null) needs true or false"),
        },
    }
}

/// `text` is a decimal from 0 to `whole`.
fn parse_quantile(text: &str, whole: u64, how: Option<String>) -> Result<Quantile> {
    let how = match how.map(|how| how.to_lowercase()).as_deref() {
        None | Some("linear") => Interpolation::Linear,
        Some("lower") => Interpolation::Lower,
        Some("higher") => Interpolation::Higher,
        Some("midpoint") => Interpolation::Midpoint,
        Some("nearest") => Interpolation::Nearest,
        Some(other) => {
            refuse!("{other:?} is not an interpolation; use 'linear', 'lower', 'higher', 'midpoint' or 'nearest'")
        }
    };
    let (units, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction: String = fraction.chars().take(19 - whole.ilog10() as usize).collect();
    let denominator = whole * 10_u64.pow(fraction.chars().count() as u32);
    match format!("{units}{fraction}").parse() {
        Ok(numerator) if numerator <= denominator => Ok(Quantile { numerator, denominator, how }),
        _ => refuse!("the quantile must be a constant from 0 to {whole}"),
    }
}
