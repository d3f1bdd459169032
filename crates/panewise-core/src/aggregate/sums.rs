//! Counts, sums and products.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::datatypes::i256;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Decimal256Type, DecimalType, Float64Type, Int64Type, UInt64Type};
use arrow_array::{ArrayRef, ArrowPrimitiveType, PrimitiveArray};
use arrow_schema::DataType;

use super::columns::{floats, floats_of, integers};
use super::fold::{Fold, plain_columns};
use super::folded::folded;
use super::function::{Call, Family, Form, Function, Request, Setup, Stat, exact_sum_type};
use super::moments::MOMENTS;
use super::records::States;
use super::state::{Aggregate, Rows};
use crate::value::primitives;
use crate::{Error, Result, message};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("count", "[x]", "The number of values, or of rows for count(*); 0 for none", count),
    Function::new("sum", "x", "The sum, exact for integers and decimals", |call| total(call, Stat::Sum)),
    Function::new("avg", "x", "The mean", |call| total(call, Stat::Avg)).also(&["mean"]),
    Function::new("sum2", "x", "The sum of squares", |call| call.floats(&POWERS, Stat::Sum2)),
    Function::new("sum3", "x", "The sum of cubes", |call| call.floats(&POWERS, Stat::Sum3)),
    Function::new("sum4", "x", "The sum of fourth powers", |call| call.floats(&POWERS, Stat::Sum4)),
    Function::new("prod", "x", "The product", |call| call.floats(&POWERS, Stat::Product)).also(&["product"]),
];

/// The count of a number is read from the state that its sum would have, which may be there already.
fn count(call: &Call<'_>) -> Result<Request> {
    if call.args.first().is_some_and(|arg| arg.kind.is_numeric()) {
        return total(call, Stat::Count);
    }
    let forms = call.args.iter().map(|arg| Form::Cast(arg.kind.clone())).collect();
    Ok(Request { family: &COUNT, stat: Stat::Count, forms, result: DataType::Int64 })
}

fn total(call: &Call<'_>, stat: Stat) -> Result<Request> {
    call.check_numbers(1)?;
    let (family, sum) = exact_sum_type(call.kind()).map_or((&MOMENTS, DataType::Float64), |sum| (&EXACT, sum));
    let result = match stat {
        Stat::Count => DataType::Int64,
        Stat::Avg => DataType::Float64,
        _ => sum.clone(),
    };
    Ok(Request { family, stat, forms: vec![Form::Cast(sum)], result })
}

/// The mean of whole numbers. That of equal ones is their own float, even where their sum has none.
#[inline]
fn quotient(sum: i128, n: i64) -> f64 {
    let is_exact = sum.unsigned_abs() < 1 << f64::MANTISSA_DIGITS;
    if is_exact || sum % i128::from(n) != 0 { sum as f64 / n as f64 } else { (sum / i128::from(n)) as f64 }
}

static COUNT: Family = Family::new("count", 1, |setup| folded(Count, setup)).commutative().exact();
static EXACT: Family = Family::new("exact_sum", 1, exact).commutative();
static POWERS: Family = Family::new("power_sum", 1, powers).unshared();

struct Count;

#[derive(Clone, Default)]
struct Counted {
    n: i64,
}

impl Fold for Count {
    type State = Counted;

    fn add(&self, mut states: States<'_, Counted>, rows: &Rows<'_>) {
        states.update(rows.slots, rows.slots, |state, _| state.n += 1);
    }

    fn merge(&self, a: &Counted, b: &Counted) -> Counted {
        Counted { n: a.n + b.n }
    }

    fn finish(&self, _: Stat, windows: &[Counted]) -> Result<ArrayRef> {
        Ok(integers(windows.iter().map(|state| state.n)))
    }

    plain_columns!("n" => n: Int64Type);
}

/// A fold of floats that only has to know whether it saw any.
struct Reduce<M, C> {
    map: M,
    combine: C,
}

#[derive(Clone, Default)]
struct Reduced {
    n: i64,
    value: f64,
}

fn powers(setup: &Setup) -> Box<dyn Aggregate> {
    let add = |a: f64, b: f64| a + b;
    match setup.stats[0] {
        Stat::Sum2 => folded(Reduce { map: |x| x * x, combine: add }, setup),
        Stat::Sum3 => folded(Reduce { map: |x| x * x * x, combine: add }, setup),
        Stat::Sum4 => folded(Reduce { map: |x| (x * x) * (x * x), combine: add }, setup),
        _ => folded(Reduce { map: |x| x, combine: |a, b| a * b }, setup),
    }
}

impl<M: Fn(f64) -> f64 + Send + 'static, C: Fn(f64, f64) -> f64 + Send + 'static> Fold for Reduce<M, C> {
    type State = Reduced;

    fn add(&self, mut states: States<'_, Reduced>, rows: &Rows<'_>) {
        states.update(rows.slots, floats_of(&rows.args[0]), |state, &x| {
            *state = self.merge(state, &Reduced { n: 1, value: (self.map)(x) });
        });
    }

    #[inline]
    fn merge(&self, a: &Reduced, b: &Reduced) -> Reduced {
        match (a.n, b.n) {
            (0, _) => b.clone(),
            (_, 0) => a.clone(),
            _ => Reduced { n: a.n + b.n, value: (self.combine)(a.value, b.value) },
        }
    }

    fn finish(&self, _: Stat, windows: &[Reduced]) -> Result<ArrayRef> {
        Ok(floats(windows.iter().map(|state| (state.n > 0).then_some(state.value))))
    }

    plain_columns!("n" => n: Int64Type, "value" => value: Float64Type);
}

fn exact(setup: &Setup) -> Box<dyn Aggregate> {
    match setup.args[0].kind {
        DataType::UInt64 => folded(IntegerSum::<UInt64Type>(PhantomData), setup),
        DataType::Decimal128(_, scale) => {
            folded(DecimalSum::<Decimal128Type, _> { scale, widen: i256::from_i128, narrow: i256::to_i128 }, setup)
        }
        DataType::Decimal256(_, scale) => {
            folded(DecimalSum::<Decimal256Type, _> { scale, widen: |x| x, narrow: Some }, setup)
        }
        _ => folded(IntegerSum::<Int64Type>(PhantomData), setup),
    }
}

fn too_large(kind: &DataType) -> Error {
    Error::overflow(message!("a window's sum does not fit {kind}; cast the argument to double, or to a wider decimal"))
}

/// Sums in 128 bits, so that only a window's total can overflow.
struct IntegerSum<T>(PhantomData<fn(T)>);

#[derive(Clone, Default)]
struct Wide {
    n: i64,
    low: u64,
    high: i64,
}

impl Wide {
    #[inline]
    fn sum(&self) -> i128 {
        i128::from(self.high) << 64 | i128::from(self.low)
    }

    #[inline]
    fn plus(&self, n: i64, sum: i128) -> Self {
        let sum = self.sum().wrapping_add(sum);
        Self { n: self.n + n, low: sum as u64, high: (sum >> 64) as i64 }
    }
}

impl<T: ArrowPrimitiveType<Native: Into<i128> + TryFrom<i128>>> Fold for IntegerSum<T> {
    type State = Wide;

    fn add(&self, mut states: States<'_, Wide>, rows: &Rows<'_>) {
        let values = rows.args[0].as_primitive::<T>().values();
        states.update(rows.slots, values, |state, &x| *state = state.plus(1, x.into()));
    }

    fn merge(&self, a: &Wide, b: &Wide) -> Wide {
        a.plus(b.n, b.sum())
    }

    fn finish(&self, stat: Stat, windows: &[Wide]) -> Result<ArrayRef> {
        let sum = |state: &Wide| T::Native::try_from(state.sum()).ok();
        Ok(match stat {
            Stat::Count => integers(windows.iter().map(|state| state.n)),
            Stat::Avg => floats(windows.iter().map(|state| (state.n > 0).then(|| quotient(state.sum(), state.n)))),
            _ if windows.iter().any(|state| sum(state).is_none()) => return Err(too_large(&T::DATA_TYPE)),
            _ => primitives::<T>(windows.iter().map(|state| sum(state).filter(|_| state.n > 0))),
        })
    }

    plain_columns!("n" => n: Int64Type, "low" => low: UInt64Type, "high" => high: Int64Type);
}

/// Sums in 256 bits and counts the wrap-arounds, for the same reason.
struct DecimalSum<T: DecimalType, W> {
    scale: i8,
    widen: W,
    narrow: fn(i256) -> Option<T::Native>,
}

#[derive(Clone, Default)]
struct Wider {
    n: i64,
    sum: i256,
    wraps: i64,
}

impl<T: DecimalType, W: Fn(T::Native) -> i256 + Send + 'static> Fold for DecimalSum<T, W> {
    type State = Wider;

    fn add(&self, mut states: States<'_, Wider>, rows: &Rows<'_>) {
        states.update(rows.slots, rows.args[0].as_primitive::<T>().values(), |state, &x| {
            *state = self.merge(state, &Wider { n: 1, sum: (self.widen)(x), wraps: 0 });
        });
    }

    #[inline]
    fn merge(&self, a: &Wider, b: &Wider) -> Wider {
        // No count of narrower values is great enough to wrap.
        let wrapped = if size_of::<T::Native>() < size_of::<i256>() || a.sum.checked_add(b.sum).is_some() {
            0
        } else if b.sum.is_negative() {
            -1
        } else {
            1
        };
        Wider { n: a.n + b.n, sum: a.sum.wrapping_add(b.sum), wraps: a.wraps + b.wraps + wrapped }
    }

    fn finish(&self, stat: Stat, windows: &[Wider]) -> Result<ArrayRef> {
        let kind = T::TYPE_CONSTRUCTOR(T::MAX_PRECISION, self.scale);
        let mean = |state: &Wider| {
            let (low, high) = state.sum.to_parts();
            let unscaled = match state.sum.to_i128().filter(|_| state.wraps == 0) {
                Some(sum) => quotient(sum, state.n),
                None => {
                    (high as f64 * 2_f64.powi(128) + low as f64 + state.wraps as f64 * 2_f64.powi(256)) / state.n as f64
                }
            };
            unscaled / 10_f64.powi(self.scale.into())
        };
        let sum = |state: &Wider| {
            let fits = |sum: &T::Native| state.wraps == 0 && T::is_valid_decimal_precision(*sum, T::MAX_PRECISION);
            (state.n > 0).then(|| (self.narrow)(state.sum).filter(fits).ok_or_else(|| too_large(&kind))).transpose()
        };
        Ok(match stat {
            Stat::Count => integers(windows.iter().map(|state| state.n)),
            Stat::Avg => floats(windows.iter().map(|state| (state.n > 0).then(|| mean(state)))),
            _ => Arc::new(windows.iter().map(sum).collect::<Result<PrimitiveArray<T>>>()?.with_data_type(kind.clone())),
        })
    }

    plain_columns!("n" => n: Int64Type, "sum" => sum: Decimal256Type, "wraps" => wraps: Int64Type);
}
