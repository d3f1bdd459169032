//! The least and greatest of some doubles.
//!
//! Other types are encoded as words or bytes of the same order. Comparing doubles as they are saves a pass over
//! each row.

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;

use super::columns::{floats, floats_of};
use super::fold::Fold;
use super::function::Stat;
use super::records::States;
use super::state::{Rows, Saved};
use crate::Result;

pub(super) struct FloatRange;

/// NaN is above every number. So `high` is NaN if any value is, and `low` only if all are.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    low: f64,
    high: f64,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { low: f64::INFINITY, high: f64::NEG_INFINITY }
    }
}

impl Bounds {
    fn is_empty(self) -> bool {
        self.low > self.high
    }

    #[inline(always)]
    fn with(self, other: Self) -> Self {
        if self.high.is_nan() || other.high.is_nan() {
            std::hint::cold_path();
            let low = |side: Self| if side.is_empty() { f64::NAN } else { side.low };
            // `min` passes over a NaN.
            return Self { low: low(self).min(low(other)), high: f64::NAN };
        }
        // Unlike `min` and `max`, these are one instruction each.
        let low = if self.low < other.low { self.low } else { other.low };
        let high = if self.high > other.high { self.high } else { other.high };
        Self { low, high }
    }
}

impl Fold for FloatRange {
    type State = Bounds;

    fn add(&self, mut states: States<'_, Bounds>, rows: &Rows<'_>) {
        states.update(
            rows.slots,
            floats_of(&rows.args[0]),
            #[inline(always)]
            |state, &x| *state = state.with(Bounds { low: x, high: x }),
        );
    }

    #[inline(always)]
    fn merge(&self, a: &Bounds, b: &Bounds) -> Bounds {
        a.with(*b)
    }

    fn finish(&self, stat: Stat, windows: &[Bounds]) -> Result<ArrayRef> {
        let bound = |state: &Bounds| if stat == Stat::Max { state.high } else { state.low };
        // Which zero or NaN a state has depends on the order of its rows, so there is one of each in a result.
        let canonical = |x: f64| if x.is_nan() { f64::NAN } else { x + 0.0 };
        Ok(floats(windows.iter().map(|state| (!state.is_empty()).then(|| canonical(bound(state))))))
    }

    fn save(&self, states: &[Bounds]) -> Result<Saved> {
        Ok(vec![("min", self.finish(Stat::Min, states)?), ("max", self.finish(Stat::Max, states)?)])
    }

    fn load(&self, columns: &[ArrayRef]) -> Result<Vec<Bounds>> {
        let lows = columns[0].as_primitive::<Float64Type>();
        let highs = columns[1].as_primitive::<Float64Type>();
        let state = |(low, high): (Option<f64>, Option<f64>)| low.zip(high).map(|(low, high)| Bounds { low, high });
        Ok(lows.iter().zip(highs).map(|bounds| state(bounds).unwrap_or_default()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_grouping_of_odd_values_gives_the_ends_of_their_total_order() -> Result<()> {
        let odd = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, -0.0, 1.5, -2.5];
        let rng = &mut fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut values: Vec<f64> = (0..rng.usize(..5)).map(|_| odd[rng.usize(..odd.len())]).collect();
            let of =
                |values: &[f64]| values.iter().fold(Bounds::default(), |all, &x| all.with(Bounds { low: x, high: x }));
            let (earlier, later) = values.split_at(rng.usize(..=values.len()));
            let (_, saved): (Vec<_>, Vec<_>) = FloatRange.save(&[of(earlier)])?.into_iter().unzip();
            let merged = [FloatRange.load(&saved)?[0].with(of(later))];

            for value in values.iter_mut().filter(|value| value.is_nan() || **value == 0.0) {
                *value = value.abs();
            }
            values.sort_by(f64::total_cmp);
            for (stat, expected) in [(Stat::Min, values.first()), (Stat::Max, values.last())] {
                let found = FloatRange.finish(stat, &merged)?.as_primitive::<Float64Type>().iter().flatten().next();
                assert_eq!(found.map(f64::to_bits), expected.map(|x| x.to_bits()), "{values:?}");
            }
        }
        Ok(())
    }
}
