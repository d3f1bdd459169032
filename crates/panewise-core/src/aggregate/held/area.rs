//! The area under a held value: `twavg`, `integral` and `duration`.

use arrow_array::ArrayRef;
use arrow_schema::DataType;

use super::panes::held;
use super::trace::{Measure, Point, Total, Trace};
use crate::Result;
use crate::aggregate::columns::{floats, floats_of};
use crate::aggregate::function::{Call, Family, Hold, Request, Stat};
use crate::error::refuse;

pub(super) static AREA: Family = Family::new("held_area", 1, |setup| held(Area { hold: setup.hold }, setup)).holding();

/// A condition is 1 while it is true, so its area is the time for which it is.
pub(super) fn plan_duration(call: &Call<'_>) -> Result<Request> {
    if call.kind() != &DataType::Boolean {
        refuse!("duration(condition) needs true or false, not {}; compare it, as in duration(x > 0)", call.kind());
    }
    call.floats(&AREA, Stat::Sum)
}

#[derive(Clone)]
struct Area {
    hold: Hold,
}

impl Area {
    /// The part from `start` to `end` of what lies under a value that no other follows before `end`.
    #[inline(always)]
    fn under(&self, point: &Point<f64>, start: i64, end: i64) -> Total<f64> {
        let ticks = end.min(point.time.saturating_add(self.hold.limit)).saturating_sub(start).max(0);
        // A value that is held for no time adds nothing, even if it is infinite.
        Total { amount: if ticks > 0 { point.value * ticks as f64 } else { 0.0 }, ticks, has_overflowed: false }
    }
}

impl Measure for Area {
    type Value = f64;
    const HAS_TOTAL: bool = true;

    fn read(column: &ArrayRef) -> impl Iterator<Item = f64> {
        floats_of(column).iter().copied()
    }

    fn encode<'a>(&self, values: impl Iterator<Item = Option<&'a f64>>) -> Result<ArrayRef> {
        Ok(floats(values.map(Option::<&f64>::copied)))
    }

    fn decode(&self, column: &ArrayRef) -> Result<Vec<f64>> {
        Ok(floats_of(column).to_vec())
    }

    #[inline(always)]
    fn between(&self, from: &Point<f64>, to: &Point<f64>) -> Total<f64> {
        self.under(from, from.time, to.time)
    }

    #[inline(always)]
    fn plus(&self, earlier: &Total<f64>, later: &Total<f64>) -> Total<f64> {
        let ticks = earlier.ticks.saturating_add(later.ticks);
        Total { amount: earlier.amount + later.amount, ticks, has_overflowed: false }
    }

    fn with_edges(&self, window: &Trace<f64>, start: i64, end: i64) -> Total<f64> {
        let Trace { prior, first, last, total } = window;
        let part = |point: &Point<f64>, start, end| match point.exists() {
            true => self.under(point, start, end),
            false => Total::default(),
        };
        let lead = part(prior, start, if window.is_empty() { end } else { first.time });
        self.plus(&self.plus(&lead, total), &part(last, last.time, end))
    }

    fn finish(&self, stat: Stat, windows: &[Trace<f64>]) -> Result<ArrayRef> {
        let result = |total: &Total<f64>| match stat {
            Stat::Avg => total.amount / total.ticks as f64,
            _ => self.hold.in_seconds(total.amount),
        };
        Ok(floats(windows.iter().map(|window| (window.total.ticks > 0).then(|| result(&window.total)))))
    }
}
