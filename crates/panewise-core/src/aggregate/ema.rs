//! The exponential moving average.
//!
//! It is a weighted sum in which each later value shrinks all the weights before it by the same factor,
//! so two runs of values merge without going through them again.

use arrow_array::ArrayRef;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_schema::DataType;

use super::columns::{floats, floats_of};
use super::fold::{Fold, plain_columns};
use super::folded::folded;
use super::function::{Call, Family, Form, Function, Request, Stat};
use super::records::States;
use super::state::Rows;
use crate::Result;
use crate::error::refuse;

pub(super) const FUNCTIONS: &[Function] = &[Function::new(
    "ema",
    "x, span",
    "The moving average that goes 2 / (span + 1) of the way to each next value; a span like '5m' is a half-life",
    plan,
)
.ordered()
.needing_order()];

fn plan(call: &Call<'_>) -> Result<Request> {
    call.check_numbers(1)?;
    let Some(span @ 1.0..=f64::MAX) = call.constant(1).and_then(|span| span.parse().ok()) else {
        refuse!("ema(x, span) needs a constant span of 1 or more, or a half-life in quotes, as in '5m'");
    };
    let stat = Stat::Smoothed { step: 2.0 / (span + 1.0) };
    Ok(Request { family: &EMA, stat, forms: vec![Form::Cast(DataType::Float64)], result: DataType::Float64 })
}

static EMA: Family = Family::new("ema", 1, |setup| match setup.stats[0] {
    Stat::Smoothed { step } => folded(Ema { step }, setup),
    _ => folded(Ema { step: 1.0 }, setup),
})
.unshared();

/// A smaller weight is taken as none, because arithmetic is slow on the floats that are nearest to zero.
const LEAST_WEIGHT: f64 = 1e-280;

struct Ema {
    /// The share of the way that the average moves to each next value.
    step: f64,
}

#[derive(Clone, Default)]
struct Smoothed {
    n: i64,
    first: f64,
    /// The weight of the first value, and the weighted sum of the others.
    weight: f64,
    rest: f64,
}

/// What has no weight adds nothing, even if it is infinite.
#[inline]
pub(super) fn weighted(value: f64, weight: f64) -> f64 {
    if weight < LEAST_WEIGHT { 0.0 } else { value * weight }
}

impl Fold for Ema {
    type State = Smoothed;

    fn add(&self, mut states: States<'_, Smoothed>, rows: &Rows<'_>) {
        states.update(rows.slots, floats_of(&rows.args[0]), |state, &first| {
            *state = self.merge(state, &Smoothed { n: 1, first, weight: 1.0, rest: 0.0 });
        });
    }

    #[inline]
    fn merge(&self, a: &Smoothed, b: &Smoothed) -> Smoothed {
        if a.n == 0 || b.n == 0 {
            return if a.n == 0 { b.clone() } else { a.clone() };
        }
        let kept = (1.0 - self.step) * b.weight;
        let weight = a.weight * kept;
        Smoothed {
            n: a.n + b.n,
            first: a.first,
            weight: if weight < LEAST_WEIGHT { 0.0 } else { weight },
            rest: weighted(a.rest, kept) + weighted(b.first, self.step * b.weight) + b.rest,
        }
    }

    fn finish(&self, _: Stat, windows: &[Smoothed]) -> Result<ArrayRef> {
        Ok(floats(windows.iter().map(|state| (state.n > 0).then(|| weighted(state.first, state.weight) + state.rest))))
    }

    plain_columns!(
        "n" => n: Int64Type, "first" => first: Float64Type, "weight" => weight: Float64Type, "rest" => rest: Float64Type
    );
}
