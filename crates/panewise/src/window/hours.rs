//! Windows inside trading hours: the grid restarts at each opening and is cut at each close.

use super::numbered::Numbering;
use super::zone::LocalClock;
use crate::job::duration::{DAY, SECOND};

/// Lengths are in ticks.
#[derive(Clone, Debug)]
pub(super) struct Hours {
    pub clock: LocalClock,
    /// Seconds since local midnight.
    pub ranges: Vec<(i64, i64)>,
    /// More steps than any range has.
    pub steps: i128,
    pub step: i128,
    /// The part of a step and what follows it that a window covers.
    pub part: (i128, i128),
    pub cumulative: bool,
}

impl Numbering for Hours {
    fn window(&mut self, n: i128) -> Option<(i128, i128)> {
        let (range, ranges) = (n.div_euclid(self.steps), self.ranges.len() as i128);
        let midnight = range.div_euclid(ranges).checked_mul(DAY.into()).filter(|wall| wall.abs() < 1 << 120)?;
        let (opening, close) = self.ranges[range.rem_euclid(ranges) as usize];
        let opening = self.clock.instant(midnight + i128::from(opening * SECOND))?;
        let close = self.clock.instant(midnight + i128::from(close * SECOND))?;
        let (into, (low, high)) = (n.rem_euclid(self.steps) * self.step, self.part);
        let into = into.min((close - opening - 1).max(0) / self.step * self.step);
        let (start, end) =
            if self.cumulative { (into / high * high, into + self.step) } else { (into + low, into + high) };
        Some((close.min(opening + start), close.min(opening + end)))
    }
}
