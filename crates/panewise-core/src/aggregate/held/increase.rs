//! How far a counter that may be reset has risen: `increase` and `rate`.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::datatypes::i256;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Decimal256Type, Float64Type, Int64Type, UInt64Type};
use arrow_array::{ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, PrimitiveArray};
use arrow_schema::DataType;

use super::panes::held;
use super::trace::{Measure, Point, Total, Trace};
use crate::aggregate::columns::floats;
use crate::aggregate::function::{Call, Dip, Family, Form, Hold, Request, Setup, Stat, exact_sum_type};
use crate::aggregate::state::Aggregate;
use crate::error::refuse;
use crate::time::strict_cast;
use crate::{Error, Result, message};

static INCREASE: Family = Family::new("held_increase", 1, build).holding();

/// The share by which a counter may fall without having been reset, unless the call says.
const USUAL_DIP: f64 = 0.1;
/// A dip is read to this many decimal places.
const DIP_PLACES: i32 = 9;

pub(super) fn plan(call: &Call<'_>, stat: fn(Dip) -> Stat) -> Result<Request> {
    call.check_numbers(1)?;
    let Some(dip) =
        call.constant(1).map_or(Some(USUAL_DIP), |text| text.parse().ok().filter(|dip| (0.0..=1.0).contains(dip)))
    else {
        refuse!("the dip of a counter must be a constant from 0 to 1, as in increase(x, 0.1)");
    };
    let stat = stat(fraction(dip));
    let sum = exact_sum_type(call.kind()).unwrap_or(DataType::Float64);
    let result = match (stat, &sum) {
        (Stat::Rate(_), _) => DataType::Float64,
        // A dip can make the total negative.
        (_, DataType::UInt64) => DataType::Int64,
        _ => sum.clone(),
    };
    Ok(Request { family: &INCREASE, stat, forms: vec![Form::Cast(sum)], result })
}

/// What is left after `dip`, over the least power of ten that makes it whole.
fn fraction(dip: f64) -> Dip {
    let mut whole = 10_f64.powi(DIP_PLACES);
    let mut kept = whole - (dip * whole).round();
    while whole > 1.0 && kept % 10.0 == 0.0 {
        kept /= 10.0;
        whole /= 10.0;
    }
    Dip { kept, whole }
}

/// A counter's reading, or a sum of its steps.
trait Reading: ArrowNativeTypeOp {
    fn as_float(self) -> f64;

    fn minus(self, other: Self) -> Option<Self> {
        self.sub_checked(other).ok()
    }

    fn plus(self, other: Self) -> Option<Self> {
        self.add_checked(other).ok()
    }
}

impl Reading for f64 {
    fn as_float(self) -> f64 {
        self
    }
}

impl Reading for i64 {
    fn as_float(self) -> f64 {
        self as f64
    }
}

impl Reading for i128 {
    fn as_float(self) -> f64 {
        self as f64
    }
}

impl Reading for i256 {
    fn as_float(self) -> f64 {
        let (low, high) = self.to_parts();
        self.to_i128().map_or(high as f64 * 2_f64.powi(128) + low as f64, |value| value as f64)
    }
}

/// Its steps and their sums have a sign, so they are the bits of an `i64`.
impl Reading for u64 {
    fn as_float(self) -> f64 {
        self as f64
    }

    fn minus(self, other: Self) -> Option<Self> {
        self.checked_signed_diff(other).map(i64::cast_unsigned)
    }

    fn plus(self, other: Self) -> Option<Self> {
        self.cast_signed().checked_add(other.cast_signed()).map(i64::cast_unsigned)
    }
}

fn build(setup: &Setup) -> Box<dyn Aggregate> {
    match setup.args[0].kind {
        DataType::Int64 => Increase::<Int64Type>::build(setup),
        DataType::UInt64 => Increase::<UInt64Type>::build(setup),
        DataType::Decimal128(..) => Increase::<Decimal128Type>::build(setup),
        DataType::Decimal256(..) => Increase::<Decimal256Type>::build(setup),
        _ => Increase::<Float64Type>::build(setup),
    }
}

struct Increase<T> {
    kind: DataType,
    hold: Hold,
    dip: Dip,
    values: PhantomData<fn(T)>,
}

impl<T> Clone for Increase<T> {
    fn clone(&self) -> Self {
        Self { kind: self.kind.clone(), ..*self }
    }
}

impl<T: ArrowPrimitiveType<Native: Reading>> Increase<T> {
    fn build(setup: &Setup) -> Box<dyn Aggregate> {
        let dip = setup.stats[0].dip().unwrap_or(fraction(USUAL_DIP));
        held(Self { kind: setup.args[0].kind.clone(), hold: setup.hold, dip, values: PhantomData }, setup)
    }

    /// Whether the counter has started again from zero. It has after a NaN, so that one spoils no later window.
    #[inline(always)]
    fn is_reset(&self, from: T::Native, to: T::Native) -> bool {
        let is_rise = to >= from;
        let is_dip = (to < T::Native::ZERO) | (to.as_float() * self.dip.whole > from.as_float() * self.dip.kept);
        !(is_rise | is_dip)
    }

    #[inline(always)]
    fn total(amount: Option<T::Native>) -> Total<T::Native> {
        Total { has_overflowed: amount.is_none(), amount: amount.unwrap_or_default(), ticks: 0 }
    }

    /// Whether each decimal has no more digits than its type allows.
    fn fits(&self, sums: &ArrayRef) -> bool {
        match self.kind {
            DataType::Decimal128(digits, _) => {
                sums.as_primitive::<Decimal128Type>().validate_decimal_precision(digits).is_ok()
            }
            DataType::Decimal256(digits, _) => {
                sums.as_primitive::<Decimal256Type>().validate_decimal_precision(digits).is_ok()
            }
            _ => true,
        }
    }
}

impl<T: ArrowPrimitiveType<Native: Reading>> Measure for Increase<T> {
    type Value = T::Native;
    const HAS_TOTAL: bool = true;

    fn read(column: &ArrayRef) -> impl Iterator<Item = T::Native> {
        column.as_primitive::<T>().values().iter().copied()
    }

    fn encode<'a>(&self, values: impl Iterator<Item = Option<&'a T::Native>>) -> Result<ArrayRef> {
        let values: PrimitiveArray<T> = values.map(Option::<&T::Native>::copied).collect();
        Ok(Arc::new(values.with_data_type(self.kind.clone())))
    }

    fn decode(&self, column: &ArrayRef) -> Result<Vec<T::Native>> {
        Ok(Self::read(column).collect())
    }

    #[inline(always)]
    fn between(&self, from: &Point<T::Native>, to: &Point<T::Native>) -> Total<T::Native> {
        let base = std::hint::select_unpredictable(self.is_reset(from.value, to.value), T::Native::ZERO, from.value);
        let is_held = to.time.saturating_sub(from.time) <= self.hold.limit;
        Self::total(if is_held { to.value.minus(base) } else { Some(T::Native::ZERO) })
    }

    #[inline(always)]
    fn plus(&self, earlier: &Total<T::Native>, later: &Total<T::Native>) -> Total<T::Native> {
        let sum = earlier.amount.plus(later.amount);
        Self::total(sum.filter(|_| !earlier.has_overflowed && !later.has_overflowed))
    }

    fn with_edges(&self, window: &Trace<T::Native>, start: i64, end: i64) -> Total<T::Native> {
        let has_lead = window.prior.exists() && !window.is_empty();
        let lead = if has_lead { self.between(&window.prior, &window.first) } else { Total::default() };
        Total { ticks: end.saturating_sub(start), ..self.plus(&lead, &window.total) }
    }

    fn finish(&self, stat: Stat, windows: &[Trace<T::Native>]) -> Result<ArrayRef> {
        let is_known = |window: &Trace<T::Native>| window.prior.exists() || !window.is_empty();
        let sums = self.encode(windows.iter().map(|window| is_known(window).then_some(&window.total.amount)))?;
        if windows.iter().any(|window| window.total.has_overflowed) || !self.fits(&sums) {
            let kind = &self.kind;
            return Err(Error::overflow(message!(
                "a window's increase does not fit {kind}; cast the argument to double"
            )));
        }
        let sums = match sums.as_primitive_opt::<UInt64Type>() {
            Some(bits) => Arc::new(bits.unary::<_, Int64Type>(u64::cast_signed)),
            None => sums,
        };
        if !matches!(stat, Stat::Rate(_)) {
            return Ok(sums);
        }
        let sums = strict_cast(&sums, &DataType::Float64)?;
        let rate = |(sum, window): (Option<f64>, &Trace<T::Native>)| {
            sum.filter(|_| window.total.ticks > 0).map(|sum| sum / self.hold.in_seconds(window.total.ticks as f64))
        };
        Ok(floats(sums.as_primitive::<Float64Type>().iter().zip(windows).map(rate)))
    }
}
