//! What describes a built-in aggregate: its names and arguments, and the state that serves a call.

use arrow_schema::DataType;
use datafusion_common::ScalarValue;

use super::quantile::Quantile;
use super::state::Aggregate;
use crate::Result;
use crate::error::refuse;
use crate::job::duration::SECOND;
use crate::value::{Codec, is_wide};

/// The one description of a built-in aggregate.
#[derive(Debug)]
pub(crate) struct Function {
    /// In lower case.
    pub name: &'static str,
    /// SQL's other names for it.
    pub aliases: &'static [&'static str],
    /// Optional ones are in brackets.
    pub arguments: &'static str,
    /// What it gives, in one line.
    pub summary: &'static str,
    /// Whether an `ORDER BY` in the call can change the result.
    pub is_ordered: bool,
    /// Whether its state is right only if the rows are added in order of time, as a rolling job's are.
    pub needs_order: bool,
    /// Set for one of DataFusion's own aggregates: the argument types for which this code gives
    /// the same result. DataFusion's code serves the others.
    pub stands_in_for: Option<fn(&DataType) -> bool>,
    plan: Planner,
}

type Planner = fn(&Call<'_>) -> Result<Request>;

impl Function {
    pub(super) const fn new(name: &'static str, arguments: &'static str, summary: &'static str, plan: Planner) -> Self {
        Self {
            name,
            aliases: &[],
            arguments,
            summary,
            is_ordered: false,
            needs_order: false,
            stands_in_for: None,
            plan,
        }
    }

    pub(super) const fn also(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    pub(super) const fn ordered(self) -> Self {
        Self { is_ordered: true, ..self }
    }

    pub(super) const fn needing_order(self) -> Self {
        Self { needs_order: true, ..self }
    }

    pub(super) const fn standing_in_for(self, types: fn(&DataType) -> bool) -> Self {
        Self { stands_in_for: Some(types), ..self }
    }

    /// Whether its result follows from the order of its first argument's values.
    pub fn ranks(&self) -> bool {
        matches!(self.name, "min" | "max" | "imin" | "imax" | "atimin" | "atimax" | "searchk")
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }

    /// Plans a call with these arguments.
    pub fn request(&self, args: &[Argument]) -> Result<Request> {
        let most = self.arguments.split(',').count();
        let least = most - self.arguments.matches('[').count();
        if !(least..=most).contains(&args.len()) {
            refuse!("{self} was given {} arguments", args.len());
        }
        (self.plan)(&Call { function: self, args })
    }
}

impl std::fmt::Display for Function {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}({})", self.name, self.arguments)
    }
}

pub(crate) struct Argument {
    pub kind: DataType,
    pub constant: Option<ScalarValue>,
}

/// A call that has the right number of arguments, and the usual ways to plan one.
pub(super) struct Call<'a> {
    function: &'a Function,
    pub args: &'a [Argument],
}

impl Call<'_> {
    /// The type of the first argument.
    pub fn kind(&self) -> &DataType {
        &self.args[0].kind
    }

    /// An argument as text, which is empty unless it is a constant. `None` if it was left out.
    pub fn constant(&self, index: usize) -> Option<String> {
        self.args.get(index).map(|arg| arg.constant.as_ref().map(ToString::to_string).unwrap_or_default())
    }

    pub fn check_numbers(&self, count: usize) -> Result<()> {
        let is_number = |kind: &DataType| kind.is_numeric() || matches!(kind, DataType::Boolean | DataType::Null);
        match self.args[..count].iter().find(|arg| !is_number(&arg.kind)) {
            Some(Argument { kind, .. }) => {
                refuse!("{} needs numbers, not {kind}; cast the argument, as in cast(x as double)", self.function)
            }
            None => Ok(()),
        }
    }

    /// Floats in, and a float out.
    pub fn floats(&self, family: &'static Family, stat: Stat) -> Result<Request> {
        self.check_numbers(self.args.len())?;
        let forms = vec![Form::Cast(DataType::Float64); self.args.len()];
        Ok(Request { family, stat, forms, result: DataType::Float64 })
    }

    /// The first argument is compared, and one of its values is the result.
    pub fn compared(&self, family: &'static Family, stat: Stat) -> Result<Request> {
        Ok(self.of_values(family, stat, Form::Ordered(self.kind().clone())))
    }

    /// The first argument is compared, and a count or a position is the result.
    pub fn counted(&self, family: &'static Family, stat: Stat) -> Result<Request> {
        Ok(Request { result: DataType::Int64, ..self.compared(family, stat)? })
    }

    /// The first argument is only carried, and one of its values is the result.
    pub fn carried(&self, family: &'static Family, stat: Stat) -> Result<Request> {
        Ok(self.of_values(family, stat, Form::Exact))
    }

    fn of_values(&self, family: &'static Family, stat: Stat, encoded: Form) -> Request {
        let form = if family.takes_wide && is_wide(self.kind()) { Form::Wide } else { encoded };
        Request { family, stat, forms: vec![form], result: self.kind().clone() }
    }
}

/// What a call needs.
pub(crate) struct Request {
    pub family: &'static Family,
    pub stat: Stat,
    /// For the leading arguments; the rest were constants.
    pub forms: Vec<Form>,
    pub result: DataType,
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
    /// Whether it keeps values, and so has no use for `Step::Split`.
    pub keeps_values: bool,
    /// Whether it holds values past the end of a window, and so must be told where its windows lie.
    pub holds: bool,
    /// Whether the same rows in any order give the same bits.
    is_commutative: bool,
    /// Whether nothing is rounded, so that adding a row to any state gives the same as merging it in.
    pub is_exact: bool,
    /// Whether it has code for wide values. Other families get those as bytes.
    takes_wide: bool,
    pub build: fn(&Setup) -> Box<dyn Aggregate>,
}

impl Family {
    pub(super) const fn new(name: &'static str, required: usize, build: fn(&Setup) -> Box<dyn Aggregate>) -> Self {
        Self {
            name,
            required,
            shared: true,
            keeps_values: false,
            holds: false,
            is_commutative: false,
            is_exact: false,
            takes_wide: false,
            build,
        }
    }

    pub(super) const fn unshared(self) -> Self {
        Self { shared: false, ..self }
    }

    pub(super) const fn keeping_values(self) -> Self {
        Self { keeps_values: true, ..self }
    }

    pub(super) const fn holding(self) -> Self {
        Self { holds: true, ..self }
    }

    pub(super) const fn commutative(self) -> Self {
        Self { is_commutative: true, ..self }
    }

    pub(super) const fn exact(self) -> Self {
        Self { is_exact: true, ..self }
    }

    pub(super) const fn taking_wide(self) -> Self {
        Self { takes_wide: true, ..self }
    }

    /// Whether the order of the rows can change nothing that `setup` reads from the state.
    pub fn ignores_order(&self, setup: &Setup) -> bool {
        self.is_commutative || setup.stats == [Stat::Count]
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Setup {
    pub stats: Vec<Stat>,
    pub args: Vec<Codec>,
    pub hold: Hold,
}

/// How a job holds values. Times are in ticks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hold {
    /// For how long at most.
    pub limit: i64,
    /// How far behind its key's clock a row can be without being late, if that has a bound.
    pub disorder: Option<i64>,
    /// The nanoseconds in a tick.
    pub tick: i64,
}

impl Hold {
    /// Rounds only once, because one of a tick and a second is a whole number of the other.
    pub(super) fn in_seconds(self, ticks: f64) -> f64 {
        if self.tick < SECOND { ticks / (SECOND / self.tick) as f64 } else { ticks * (self.tick / SECOND) as f64 }
    }
}

/// What to read from a state. The family gives it its meaning: `Max` of positions is `imax`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stat {
    /// The result of a family that has no other.
    Only,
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
    Increase(Dip),
    /// The increase for each second of the window.
    Rate(Dip),
    /// An average that moves this share of the way to each next value.
    Smoothed {
        step: f64,
    },
    /// A mean whose weights halve in this many nanoseconds.
    Decayed {
        half_life: f64,
    },
    Unique {
        ignore_null: bool,
    },
}

impl Stat {
    /// How a counter's falls are read, if it is of one. Only those that agree on that can share a state.
    pub fn dip(self) -> Option<Dip> {
        if let Self::Increase(dip) | Self::Rate(dip) = self { Some(dip) } else { None }
    }
}

/// A fall is a reset if it leaves at most `kept / whole` of a counter. Both are whole numbers, so that the
/// test is exact where the dip has no float, as 0.1 has not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Dip {
    pub kept: f64,
    pub whole: f64,
}

/// The form in which a family wants an argument.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Form {
    Cast(DataType),
    /// Cast to the type, then encoded for comparing.
    Ordered(DataType),
    /// Text that is encoded for ordering by its value.
    Ranked,
    /// Encoded for carrying.
    Exact,
    /// Decimals of two words, as they are.
    Wide,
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
