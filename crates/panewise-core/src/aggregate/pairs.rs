//! Functions of two numeric columns: weighted sums, covariance, correlation and slope.

use arrow_array::ArrayRef;
use arrow_array::types::{Float64Type, Int64Type};

use super::columns::{floats, floats_of};
use super::fold::{Fold, plain_columns};
use super::folded::folded;
use super::function::{Family, Function, Stat};
use super::moments::{has_doubled, not_negative};
use super::records::States;
use super::state::Rows;
use crate::Result;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("covar", "x, y", "The covariance of a sample; null below two rows", |call| {
        call.floats(&COMOMENTS, Stat::Variance { lost: 1 })
    })
    .also(&["covar_samp"]),
    Function::new("covarp", "x, y", "The covariance of a population", |call| {
        call.floats(&COMOMENTS, Stat::Variance { lost: 0 })
    })
    .also(&["covar_pop"]),
    Function::new("corr", "x, y", "Pearson's correlation", |call| call.floats(&COMOMENTS, Stat::Correlation)),
    Function::new("beta", "y, x", "The slope of y on x", |call| call.floats(&COMOMENTS, Stat::Beta))
        .also(&["regr_slope"]),
    Function::new("wsum", "x, w", "The weighted sum", |call| call.floats(&WEIGHTED, Stat::Sum)),
    Function::new("wavg", "x, w", "The weighted mean, such as a VWAP; null for a total weight of 0", |call| {
        call.floats(&WEIGHTED, Stat::Avg)
    }),
];

static WEIGHTED: Family = Family::new("weighted", 2, |setup| folded(Weighted, setup));
static COMOMENTS: Family = Family::new("comoments", 2, |setup| folded(Covariance, setup));

fn pairs<'a>(rows: &'a Rows<'_>) -> impl Iterator<Item = (&'a f64, &'a f64)> {
    floats_of(&rows.args[0]).iter().zip(floats_of(&rows.args[1]))
}

struct Weighted;

#[derive(Clone, Default)]
struct WeightedSum {
    n: i64,
    sum: f64,
    weight: f64,
}

impl Fold for Weighted {
    type State = WeightedSum;

    fn add(&self, mut states: States<'_, WeightedSum>, rows: &Rows<'_>) {
        states.update(rows.slots, pairs(rows), |state, (&x, &weight)| {
            *state = self.merge(state, &WeightedSum { n: 1, sum: x * weight, weight });
        });
    }

    #[inline]
    fn merge(&self, a: &WeightedSum, b: &WeightedSum) -> WeightedSum {
        WeightedSum { n: a.n + b.n, sum: a.sum + b.sum, weight: a.weight + b.weight }
    }

    fn finish(&self, stat: Stat, windows: &[WeightedSum]) -> Result<ArrayRef> {
        Ok(match stat {
            Stat::Sum => floats(windows.iter().map(|state| (state.n > 0).then_some(state.sum))),
            _ => floats(windows.iter().map(|state| (state.weight != 0.0).then(|| state.sum / state.weight))),
        })
    }

    plain_columns!("n" => n: Int64Type, "sum" => sum: Float64Type, "weight" => weight: Float64Type);
}

struct Covariance;

/// Sums of deviations from `shift` and of their products, kept as `moments` keeps them.
#[derive(Clone, Copy, Default)]
struct Comoments {
    n: i64,
    shift: [f64; 2],
    x: f64,
    y: f64,
    xx: f64,
    yy: f64,
    xy: f64,
}

impl Comoments {
    #[inline]
    fn around(&self, shift: [f64; 2]) -> Self {
        let n = self.n as f64;
        let dx = self.shift[0] - shift[0];
        let dy = self.shift[1] - shift[1];
        Self {
            n: self.n,
            shift,
            x: self.x + n * dx,
            y: self.y + n * dy,
            xx: self.xx + dx * (2.0 * self.x + n * dx),
            yy: self.yy + dy * (2.0 * self.y + n * dy),
            xy: self.xy + dx * self.y + dy * (self.x + n * dx),
        }
    }

    /// Adds sums that are around the same shift.
    #[inline]
    fn plus(&self, b: &Self) -> Self {
        let a = self;
        let sum = Self {
            n: a.n + b.n,
            shift: a.shift,
            x: a.x + b.x,
            y: a.y + b.y,
            xx: a.xx + b.xx,
            yy: a.yy + b.yy,
            xy: a.xy + b.xy,
        };
        if has_doubled(a.n, sum.n) {
            sum.around([sum.shift[0] + sum.x / sum.n as f64, sum.shift[1] + sum.y / sum.n as f64])
        } else {
            sum
        }
    }

    fn value(&self, stat: Stat) -> Option<f64> {
        let n = Some(self.n as f64).filter(|n| *n > 0.0)?;
        let xy = self.xy - self.x * self.y / n;
        let xx = not_negative(self.xx - self.x * self.x / n);
        let yy = not_negative(self.yy - self.y * self.y / n);
        match stat {
            Stat::Variance { lost } => (self.n > lost).then(|| xy / (self.n - lost) as f64),
            Stat::Beta => (yy != 0.0).then(|| xy / yy),
            _ => {
                // One root is exact for a perfect line; two avoid overflow.
                let scale = if (xx * yy).is_normal() { (xx * yy).sqrt() } else { xx.sqrt() * yy.sqrt() };
                (xx != 0.0 && yy != 0.0).then(|| (xy / scale).clamp(-1.0, 1.0))
            }
        }
    }
}

impl Fold for Covariance {
    type State = Comoments;

    fn add(&self, mut states: States<'_, Comoments>, rows: &Rows<'_>) {
        states.update(
            rows.slots,
            pairs(rows),
            #[inline(always)]
            |state, (&x, &y)| {
                if state.n == 0 {
                    state.shift = [x, y];
                }
                let x = x - state.shift[0];
                let y = y - state.shift[1];
                *state = state.plus(&Comoments { n: 1, shift: state.shift, x, y, xx: x * x, yy: y * y, xy: x * y });
            },
        );
    }

    fn merge(&self, a: &Comoments, b: &Comoments) -> Comoments {
        let (large, small) = if a.n >= b.n { (a, b) } else { (b, a) };
        if small.n == 0 { *large } else { large.plus(&small.around(large.shift)) }
    }

    fn finish(&self, stat: Stat, windows: &[Comoments]) -> Result<ArrayRef> {
        Ok(floats(windows.iter().map(|state| state.value(stat))))
    }

    plain_columns!(
        "n" => n: Int64Type, "shift_x" => shift[0]: Float64Type, "shift_y" => shift[1]: Float64Type, "x" => x: Float64Type,
        "y" => y: Float64Type, "xx" => xx: Float64Type, "yy" => yy: Float64Type, "xy" => xy: Float64Type
    );
}
