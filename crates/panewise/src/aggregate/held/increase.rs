//! How far a counter that may be reset has risen: `increase` and `rate`.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Decimal256Type, Float64Type, Int64Type, UInt64Type};
use arrow_array::{ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, PrimitiveArray};
use arrow_schema::DataType;

use super::panes::held;
use super::trace::{Measure, Point, Total, Trace};
use crate::aggregate::columns::floats;
use crate::aggregate::function::{Call, Family, Form, Hold, Request, Setup, Stat, exact_sum_type};
use crate::aggregate::state::Aggregate;
use crate::time::strict_cast;
use crate::{Error, Result};

static INCREASE: Family = Family::new("held_increase", 1, build).holding();

pub(super) fn plan(call: &Call<'_>, stat: Stat) -> Result<Request> {
    call.check_numbers(1)?;
    let sum = exact_sum_type(call.kind()).unwrap_or(DataType::Float64);
    let result = if stat == Stat::Rate { DataType::Float64 } else { sum.clone() };
    Ok(Request { family: &INCREASE, stat, forms: vec![Form::Cast(sum)], result })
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
    values: PhantomData<fn(T)>,
}

impl<T> Clone for Increase<T> {
    fn clone(&self) -> Self {
        Self { kind: self.kind.clone(), ..*self }
    }
}

impl<T: ArrowPrimitiveType> Increase<T> {
    fn build(setup: &Setup) -> Box<dyn Aggregate> {
        held(Self { kind: setup.args[0].kind.clone(), hold: setup.hold, values: PhantomData }, setup)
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

impl<T: ArrowPrimitiveType> Measure for Increase<T> {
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
        // After a fall, the counter has started again from zero.
        let base = std::hint::select_unpredictable(to.value >= from.value, from.value, T::Native::ZERO);
        let is_held = to.time.saturating_sub(from.time) <= self.hold.limit;
        Self::total(if is_held { to.value.sub_checked(base).ok() } else { Some(T::Native::ZERO) })
    }

    #[inline(always)]
    fn plus(&self, earlier: &Total<T::Native>, later: &Total<T::Native>) -> Total<T::Native> {
        let sum = earlier.amount.add_checked(later.amount).ok();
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
            return Err(Error::overflow(format!(
                "a window's increase does not fit {kind}; cast the argument to double"
            )));
        }
        if stat != Stat::Rate {
            return Ok(sums);
        }
        let sums = strict_cast(&sums, &DataType::Float64)?;
        let rate = |(sum, window): (Option<f64>, &Trace<T::Native>)| {
            sum.filter(|_| window.total.ticks > 0).map(|sum| sum / self.hold.in_seconds(window.total.ticks as f64))
        };
        Ok(floats(sums.as_primitive::<Float64Type>().iter().zip(windows).map(rate)))
    }
}
