//! Windows counted in local days, weeks, months and years, or in hours on a local clock.

use chrono::{DateTime, Datelike, Months, NaiveDateTime};

use super::numbered::Numbering;
use super::zone::LocalClock;
use crate::job::days::Days;
use crate::job::duration::{DAY, Length, SECOND};

fn civil(wall: i128) -> Option<NaiveDateTime> {
    Some(DateTime::from_timestamp(wall.div_euclid(SECOND.into()).try_into().ok()?, 0)?.naive_utc())
}

/// The wall-clock time `count` times `length` after `wall`. A day that a month lacks becomes its last.
pub(crate) fn add(wall: i128, length: Length, count: i128) -> Option<i128> {
    let Length::Months(months) = length else { return wall.checked_add(length.nanos()?.checked_mul(count)?) };
    let from = civil(wall)?;
    let months = count.checked_mul(months.into())?;
    let by = Months::new(months.unsigned_abs().try_into().ok()?);
    let to = if months < 0 { from.checked_sub_months(by) } else { from.checked_add_months(by) }?;
    Some(wall + i128::from((to - from).num_seconds()) * i128::from(SECOND))
}

/// The wall-clock time that windows are counted from.
#[derive(Clone, Copy, Debug)]
pub(super) struct Anchor {
    pub wall: i128,
    /// Added after the counting, so that "a day before each month" is right for every month.
    pub offset: i128,
}

impl Anchor {
    fn at(self, length: Length, count: i128) -> Option<i128> {
        add(self.wall, length, count)?.checked_add(self.offset)
    }

    /// The greatest count whose time is at or before `wall`.
    fn count(self, length: Length, wall: i128) -> Option<i128> {
        let Length::Months(months) = length else {
            return Some((wall - self.offset - self.wall).div_euclid(length.nanos()?));
        };
        let month = |wall| civil(wall).map(|time| i128::from(time.year()) * 12 + i128::from(time.month()));
        let count = (month(wall - self.offset)? - month(self.wall)?).div_euclid(months.into());
        Some(count - i128::from(self.at(length, count)? > wall))
    }
}

/// A grid whose size or step, or both, are calendar lengths.
#[derive(Clone, Debug)]
pub(super) struct Calendar {
    pub clock: LocalClock,
    pub tick: i128,
    pub anchor: Anchor,
    pub size: Length,
    pub step: Length,
    /// Whether a step of hours is wall-clock time, as days are.
    pub is_on_the_clock: bool,
    pub cumulative: bool,
    /// Wall-clock nanoseconds from the start of a window.
    pub sub_window: Option<(i128, i128)>,
    /// Those on which a window may open.
    pub days: Days,
}

/// How many numbers a date has when its windows start every `step` nanoseconds: enough for the longest day.
fn steps_in_a_date(step: i128) -> i128 {
    2 * i128::from(DAY) / step + 1
}

impl Calendar {
    /// The local day on which the window at `count` steps opens, or those of the date at `count` days.
    pub fn day(&self, count: i128) -> Option<i128> {
        let period = if let Length::Elapsed(_) = self.step { Length::Days(1) } else { self.step };
        Some(self.anchor.at(period, count)?.div_euclid(DAY.into()))
    }

    /// The greatest number up to `n` whose window opens on an open day. So a closed day repeats the window before it.
    fn last_open(&self, n: i128) -> Option<i128> {
        let numbers = if let Length::Elapsed(step) = self.step { steps_in_a_date(step) } else { 1 };
        let mut count = n.div_euclid(numbers);
        while !self.days.is_open(self.day(count)?) {
            count -= 1;
        }
        Some(n.min((count + 1) * numbers - 1))
    }

    fn by_dates(&mut self, n: i128) -> Option<(i128, i128)> {
        if self.cumulative {
            return self.growing_by_dates(n);
        }
        let wall = self.anchor.at(self.step, n)?;
        let start = self.clock.instant(wall)?;
        let end = match (self.size, self.step) {
            (Length::Elapsed(nanos), _) if !self.is_on_the_clock => start + nanos / self.tick,
            // From the anchor, or a window from 28 February would end on 28 March under an origin on a 31st.
            (Length::Months(size), Length::Months(step)) => self
                .clock
                .instant(self.anchor.at(Length::Months(1), n.checked_mul(step.into())? + i128::from(size))?)?,
            (size, _) => self.clock.instant(add(wall, size, 1)?)?,
        };
        match self.sub_window {
            Some((low, high)) => {
                Some((self.clock.instant(wall + low)?.min(end), self.clock.instant(wall + high)?.min(end)))
            }
            None => Some((start, end)),
        }
    }

    fn growing_by_dates(&mut self, n: i128) -> Option<(i128, i128)> {
        let longest = self.size.least_nanos() * 31 / 28;
        let steps = longest / self.step.least_nanos() + 1;
        let cycle = n.div_euclid(steps);
        let step = n.rem_euclid(steps) + 1;
        let start = self.anchor.at(self.size, cycle)?;
        let limit = self.anchor.at(self.size, cycle + 1)?;
        Some((self.clock.instant(start)?, self.clock.instant(add(start, self.step, step)?.min(limit))?))
    }

    /// Steps of hours restart with each date, and the last of a date is cut short.
    fn by_hours(&mut self, n: i128, step: i128) -> Option<(i128, i128)> {
        let day = i128::from(DAY);
        let steps = steps_in_a_date(step);
        let midnight = self.anchor.at(Length::Days(1), n.div_euclid(steps))?;
        let step = step / self.tick;
        let length = self.clock.ticks_between(midnight, midnight + day, self.is_on_the_clock)?;
        let into = n.rem_euclid(steps).min((length - 1).max(0) / step) * step;
        if self.cumulative {
            let cycle = self.anchor.at(self.size, self.anchor.count(self.size, midnight)?)?;
            let end = self.clock.after(midnight, length.min(into + step), self.is_on_the_clock)?;
            return Some((self.clock.instant(cycle)?, end));
        }
        let last = add(midnight, self.size, 1)?;
        // The days that a short month lacks all end with it, which keeps the ends in order.
        let lacking = add(last, self.size, -1)? != midnight;
        let limit = self.clock.instant(last + day)?;
        let end = if lacking { limit } else { limit.min(self.clock.after(last, into, self.is_on_the_clock)?) };
        Some((self.clock.after(midnight, into, self.is_on_the_clock)?, end))
    }
}

impl Numbering for Calendar {
    fn window(&mut self, n: i128) -> Option<(i128, i128)> {
        let n = if self.days.are_all() { n } else { self.last_open(n)? };
        match (self.size, self.step) {
            (Length::Elapsed(_), _) => self.by_dates(n),
            (_, Length::Elapsed(step)) => self.by_hours(n, step),
            _ => self.by_dates(n),
        }
    }
}
