//! The count, sum, mean, variance and shape of one column.
//!
//! Powers are summed around a *shift* near the values, so that large values that differ little
//! lose no digits and a row costs no division. The shift starts as the first value, which may be
//! an outlier, and moves to the mean each time the count doubles.

use arrow_array::ArrayRef;
use arrow_array::types::{Float64Type, Int64Type};

use super::columns::{floats, floats_of, integers};
use super::fold::{Fold, plain_columns};
use super::folded::folded;
use super::function::{Family, Function, Setup, Stat};
use super::records::States;
use super::state::{Aggregate, Rows};
use crate::Result;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("var", "x", "The variance of a sample; null below two rows", |call| {
        call.floats(&MOMENTS, Stat::Variance { lost: 1 })
    })
    .also(&["var_samp", "var_sample", "variance"]),
    Function::new("varp", "x", "The variance of a population", |call| {
        call.floats(&MOMENTS, Stat::Variance { lost: 0 })
    })
    .also(&["var_pop", "var_population"]),
    Function::new("std", "x", "The standard deviation of a sample; null below two rows", |call| {
        call.floats(&MOMENTS, Stat::Deviation { lost: 1 })
    })
    .also(&["stddev", "stddev_samp"]),
    Function::new("stdp", "x", "The standard deviation of a population", |call| {
        call.floats(&MOMENTS, Stat::Deviation { lost: 0 })
    })
    .also(&["stddev_pop"]),
    Function::new("sem", "x", "The standard error of the mean", |call| call.floats(&MOMENTS, Stat::Sem)),
    Function::new("skew", "x", "The skewness, m3 / m2^1.5", |call| call.floats(&MOMENTS, Stat::Skew)),
    Function::new("kurtosis", "x", "m4 / m2^2, which is 3 for a normal distribution; it is not the excess", |call| {
        call.floats(&MOMENTS, Stat::Kurtosis)
    }),
];

pub(super) static MOMENTS: Family = Family::new("moments", 1, build);

/// Keeps only the powers that the functions need. The lower ones are the same bits either way.
fn build(setup: &Setup) -> Box<dyn Aggregate> {
    if setup.stats.iter().any(|stat| matches!(stat, Stat::Skew | Stat::Kurtosis)) {
        folded(Shape, setup)
    } else if setup.stats.iter().all(|stat| matches!(stat, Stat::Count | Stat::Sum | Stat::Avg)) {
        folded(Mean, setup)
    } else {
        folded(Spread, setup)
    }
}

/// A sum of squares above this gives no variance that rounds to zero.
const SLIGHTEST_SPREAD: f64 = 1e-260;

/// Whether a count that grew from `before` to `n` has passed a power of two from 64 up.
#[inline]
pub(super) fn has_doubled(before: i64, n: i64) -> bool {
    (before ^ n) > before.max(63)
}

#[derive(Clone, Copy, Default)]
struct Total {
    n: i64,
    sum: f64,
}

impl Total {
    #[inline]
    fn plus(self, n: i64, sum: f64) -> Self {
        Self { n: self.n + n, sum: self.sum + sum }
    }

    fn finish(stat: Stat, totals: impl Iterator<Item = Self>) -> ArrayRef {
        match stat {
            Stat::Count => integers(totals.map(|total| total.n)),
            Stat::Sum => floats(totals.map(|total| (total.n > 0).then_some(total.sum))),
            _ => floats(totals.map(|total| (total.n > 0).then(|| total.sum / total.n as f64))),
        }
    }
}

struct Mean;

impl Fold for Mean {
    type State = Total;

    fn add(&self, mut states: States<'_, Total>, rows: &Rows<'_>) {
        states.update(rows.slots, floats_of(&rows.args[0]), |state, &x| *state = state.plus(1, x));
    }

    fn merge(&self, a: &Total, b: &Total) -> Total {
        a.plus(b.n, b.sum)
    }

    fn finish(&self, stat: Stat, windows: &[Total]) -> Result<ArrayRef> {
        Ok(Total::finish(stat, windows.iter().copied()))
    }

    plain_columns!("n" => n: Int64Type, "sum" => sum: Float64Type);
}

/// `powers[k]` is the sum of `(x - shift)^(k + 1)`.
#[derive(Clone, Copy)]
struct Moments<const ORDER: usize> {
    total: Total,
    shift: f64,
    powers: [f64; ORDER],
}

impl<const ORDER: usize> Default for Moments<ORDER> {
    fn default() -> Self {
        Self { total: Total::default(), shift: 0.0, powers: [0.0; ORDER] }
    }
}

impl<const ORDER: usize> Moments<ORDER> {
    /// The power sums with `d` added to every deviation.
    #[inline]
    fn moved(&self, d: f64) -> [f64; ORDER] {
        let n = self.total.n as f64;
        let s = &self.powers;
        std::array::from_fn(|k| match k {
            0 => s[0] + n * d,
            1 => s[1] + d * (2.0 * s[0] + n * d),
            2 => s[k] + d * (3.0 * s[1] + d * (3.0 * s[0] + n * d)),
            _ => s[k] + d * (4.0 * s[k - 1] + d * (6.0 * s[1] + d * (4.0 * s[0] + n * d))),
        })
    }

    #[inline(always)]
    fn recentre(&mut self) {
        std::hint::cold_path();
        let shift = self.shift + self.powers[0] / self.total.n as f64;
        self.powers = self.moved(self.shift - shift);
        self.shift = shift;
    }

    #[inline(always)]
    fn add(&mut self, x: f64) {
        let before = self.total.n;
        // As integers, this selects without a branch.
        let fresh = u64::from(before == 0).wrapping_neg();
        self.shift = f64::from_bits(self.shift.to_bits() | (x.to_bits() & fresh));
        self.total = self.total.plus(1, x);
        let deviation = x - self.shift;
        let mut power = 1.0;
        for sum in &mut self.powers {
            power *= deviation;
            *sum += power;
        }
        if has_doubled(before, before + 1) {
            self.recentre();
        }
    }

    #[inline(always)]
    fn merge(&self, later: &Self) -> Self {
        // With a branch, and not a choice of addresses, a chain of merges need not wait for each count.
        if self.total.n < later.total.n {
            std::hint::cold_path();
            return later.with_fewer(self);
        }
        self.with_fewer(later)
    }

    #[inline(always)]
    fn with_fewer(&self, small: &Self) -> Self {
        let large = self;
        if small.total.n == 0 {
            return *large;
        }
        let moved = small.moved(small.shift - large.shift);
        let total = large.total.plus(small.total.n, small.total.sum);
        let mut merged =
            Self { total, shift: large.shift, powers: std::array::from_fn(|k| large.powers[k] + moved[k]) };
        if has_doubled(large.total.n, total.n) {
            merged.recentre();
        }
        merged
    }

    fn finish(stat: Stat, windows: &[Self]) -> ArrayRef {
        let variance = |state: &Self, lost: i64| {
            let n = state.total.n;
            let s = &state.powers;
            (n > lost).then(|| not_negative(s[1] - s[0] * s[0] / n as f64) / (n - lost) as f64)
        };
        let shape = |state: &Self, power: usize| {
            let n = state.total.n as f64;
            let second = variance(state, 0).filter(|second| *second != 0.0)?;
            let central = state.moved(-state.powers[0] / n);
            Some(central.get(power - 1)? / n / (second * if power == 3 { second.sqrt() } else { second }))
        };
        let windows = windows.iter();
        match stat {
            Stat::Variance { lost } => floats(windows.map(|state| variance(state, lost))),
            Stat::Deviation { lost } => floats(windows.map(|state| variance(state, lost).map(f64::sqrt))),
            Stat::Sem => floats(windows.map(|state| Some((variance(state, 1)? / state.total.n as f64).sqrt()))),
            Stat::Skew => floats(windows.map(|state| shape(state, 3))),
            Stat::Kurtosis => floats(windows.map(|state| shape(state, 4))),
            // The sum of equal values may be rounded, and a z-score would then be an infinity.
            Stat::Avg => floats(windows.map(|state| {
                let n = state.total.n as f64;
                let mean = state.total.sum / n;
                // Most windows are seen to have a deviation without the divisions that follow.
                if state.powers[1] * n > 1.001 * state.powers[0] * state.powers[0] + SLIGHTEST_SPREAD {
                    return Some(mean);
                }
                let value = state.shift + state.powers[0] / n;
                // Where a deviation was added to a job under way, the powers lack the rows before that.
                let have_all_rows = !mean.is_finite() || (value - mean).abs() <= n * f64::EPSILON * mean.abs();
                Some(if variance(state, 0)? == 0.0 && have_all_rows { value } else { mean })
            })),
            _ => Total::finish(stat, windows.map(|state| state.total)),
        }
    }
}

/// Rounding can take a sum of squares just below zero. Unlike `max`, this keeps a NaN.
pub(super) fn not_negative(x: f64) -> f64 {
    if x < 0.0 { 0.0 } else { x }
}

macro_rules! moments {
    ($fold:ident, $order:literal, $($name:literal $index:literal),+) => {
        struct $fold;

        impl Fold for $fold {
            type State = Moments<$order>;

            fn add(&self, mut states: States<'_, Self::State>, rows: &Rows<'_>) {
                states.update(rows.slots, floats_of(&rows.args[0]), #[inline(always)] |state, &x| state.add(x));
            }

            #[inline(always)]
            fn merge(&self, a: &Self::State, b: &Self::State) -> Self::State {
                a.merge(b)
            }

            fn finish(&self, stat: Stat, windows: &[Self::State]) -> Result<ArrayRef> {
                Ok(Moments::finish(stat, windows))
            }

            plain_columns!(
                "n" => total.n: Int64Type, "sum" => total.sum: Float64Type, "shift" => shift: Float64Type,
                $($name => powers[$index]: Float64Type),+
            );
        }
    };
}
moments!(Spread, 2, "s1" 0, "s2" 1);
moments!(Shape, 4, "s1" 0, "s2" 1, "s3" 2, "s4" 3);
