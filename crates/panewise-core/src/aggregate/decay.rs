//! The mean with weights that halve as time passes: `ema(x, '5m')`.

use arrow_array::ArrayRef;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_schema::DataType;

use super::columns::{floats, floats_of};
use super::ema::weighted;
use super::fold::{Fold, plain_columns};
use super::folded::folded;
use super::function::{Call, Family, Form, Function, Request, Stat};
use super::records::States;
use super::state::Rows;
use crate::Result;
use crate::error::refuse;
use crate::job::duration::Span;

/// What `ema` is when its span is a duration.
pub(crate) const BY_TIME: Function = Function::new("ema", "x, half_life", "", plan).ordered();

fn plan(call: &Call<'_>) -> Result<Request> {
    call.check_numbers(1)?;
    let span = Span::positive(&"the half-life".into(), &call.constant(1).unwrap_or_default())?;
    let Some(nanos) = span.length.nanos() else { refuse!("{span} has no fixed length; use days") };
    let stat = Stat::Decayed { half_life: nanos as f64 };
    Ok(Request { family: &DECAY, stat, forms: vec![Form::Cast(DataType::Float64)], result: DataType::Float64 })
}

static DECAY: Family = Family::new("decay", 1, |setup| {
    let nanos = if let Stat::Decayed { half_life } = setup.stats[0] { half_life } else { f64::INFINITY };
    folded(Decay { halvings_per_tick: setup.hold.tick as f64 / nanos }, setup)
})
.unshared();

struct Decay {
    halvings_per_tick: f64,
}

/// It is empty while it has no weight.
#[derive(Clone, Copy, Default)]
struct Decayed {
    /// That of its latest value, whose weight is 1.
    time: i64,
    weight: f64,
    sum: f64,
}

impl Fold for Decay {
    type State = Decayed;

    fn add(&self, mut states: States<'_, Decayed>, rows: &Rows<'_>) {
        states.update(rows.slots, rows.times.iter().zip(floats_of(&rows.args[0])), |state, (&time, &sum)| {
            *state = self.merge(state, &Decayed { time, weight: 1.0, sum });
        });
    }

    #[inline]
    fn merge(&self, a: &Decayed, b: &Decayed) -> Decayed {
        if a.weight == 0.0 || b.weight == 0.0 {
            return if a.weight == 0.0 { *b } else { *a };
        }
        let (older, newer) = if a.time <= b.time { (a, b) } else { (b, a) };
        let left = (-(newer.time.abs_diff(older.time) as f64) * self.halvings_per_tick).exp2();
        Decayed {
            time: newer.time,
            weight: weighted(older.weight, left) + newer.weight,
            sum: weighted(older.sum, left) + newer.sum,
        }
    }

    fn finish(&self, _: Stat, windows: &[Decayed]) -> Result<ArrayRef> {
        Ok(floats(windows.iter().map(|state| (state.weight > 0.0).then(|| state.sum / state.weight))))
    }

    plain_columns!("time" => time: Int64Type, "weight" => weight: Float64Type, "sum" => sum: Float64Type);
}
