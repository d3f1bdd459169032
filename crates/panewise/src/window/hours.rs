//! Windows inside trading hours: the grid restarts at each opening and is cut at each close.

use super::numbered::Numbering;
use super::zone::LocalClock;
use crate::job::days::{Days, Ranges};
use crate::job::duration::{DAY, SECOND};

/// Lengths are in ticks.
#[derive(Clone, Debug)]
pub(super) struct Hours {
    pub clock: LocalClock,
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
        let opening = self.clock.instant(midnight + i128::from(opening * SECOND))?;
        let close = self.clock.instant(midnight + i128::from(close * SECOND))?;
        let into = n.rem_euclid(self.steps) * self.step;
        let (low, high) = self.part;
        let into = into.min((close - opening - 1).max(0) / self.step * self.step);
        let (start, end) =
            if self.cumulative { (into / high * high, into + self.step) } else { (into + low, into + high) };
        Some((close.min(opening + start), close.min(opening + end)))
    }
}
