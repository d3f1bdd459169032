//! Windows inside trading hours: the grid restarts at each opening and is cut at each close.

use super::numbered::Numbering;
use super::zone::LocalClock;
use crate::job::days::{Days, Ranges};
use crate::job::duration::{DAY, SECOND};

/// Lengths are in ticks.
#[derive(Clone, Debug)]
pub(super) struct Hours {
    pub clock: LocalClock,
    /// Whether steps are wall-clock time, which shows in a range during which the clocks change.
    pub is_on_the_clock: bool,
    /// Those of a usual day.
    pub ranges: Ranges,
    pub days: Days,
    /// The most that any day has.
    pub most_ranges: usize,
    /// More steps than any range has.
    pub steps: i128,
    pub step: i128,
    /// The part of a step and what follows it that a window covers.
    pub part: (i128, i128),
    pub cumulative: bool,
}

impl Numbering for Hours {
    fn window(&mut self, n: i128) -> Option<(i128, i128)> {
        let range = n.div_euclid(self.steps);
        let ranges = self.most_ranges as i128;
        let day = range.div_euclid(ranges);
        let midnight = day.checked_mul(DAY.into()).filter(|wall| wall.abs() < 1 << 120)?;
        // A range that the day lacks is an empty one after those that it has.
        let own = self.days.hours(day, &self.ranges).get(range.rem_euclid(ranges) as usize).copied();
        let (_, last_close) = self.days.span(day, &self.ranges);
        let (opening, close) = own.unwrap_or((last_close, last_close));
        let opening = midnight + i128::from(opening * SECOND);
        let length = self.clock.ticks_between(opening, midnight + i128::from(close * SECOND), self.is_on_the_clock)?;
        let into = n.rem_euclid(self.steps) * self.step;
        let (low, high) = self.part;
        let into = into.min((length - 1).max(0) / self.step * self.step);
        let (start, end) =
            if self.cumulative { (into / high * high, into + self.step) } else { (into + low, into + high) };
        let mut bound = |ticks: i128| self.clock.after(opening, ticks.min(length), self.is_on_the_clock);
        Some((bound(start)?, bound(end)?))
    }
}
