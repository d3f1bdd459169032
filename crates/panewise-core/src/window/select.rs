//! Picks the grid that a job's options describe.

use super::calendar::{self, Anchor, Calendar};
use super::fixed::Fixed;
use super::hours::Hours;
use super::numbered::{Cumulative, Numbered};
use super::zone::LocalClock;
use super::{Grid, Window, align};
use crate::error::refuse;
use crate::job::duration::{DAY, Length, SECOND, Span};
use crate::job::{GridShape, Origin};
use crate::time::TimeAxis;
use crate::{Error, Result, message};

/// The most windows that one row may fall in.
const MOST_OVERLAP: i128 = 10_000_000;
/// The Monday before 1970-01-01.
const MONDAY: i128 = -3 * DAY as i128;

#[derive(Clone, Debug)]
enum Kind {
    /// `align` is set when the origin is still to be moved to the first row.
    Elapsed {
        origin: i128,
        align: Option<i64>,
        part: Window,
    },
    Calendar(Calendar),
    Hours(Hours),
}

/// How steps of hours lie on the clock of the job's zone.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Steps {
    /// They are elapsed time, counted from this many nanoseconds before midnight UTC. Where the zone's offsets
    /// differ by whole steps, that keeps them on its clock, and an hour that comes twice is two windows.
    Elapsed { early: i64 },
    /// Each bound is the first instant at which the clock shows it, so a step in which the clocks change is
    /// longer or shorter.
    OnTheClock,
}

impl Steps {
    const UTC: Self = Self::Elapsed { early: 0 };

    fn of(shape: &GridShape, axis: &TimeAxis) -> Self {
        let Some((zone, period)) = axis.zone.as_ref().zip(shape.clock_period()).filter(|_| !shape.keeps_elapsed_hours)
        else {
            return Self::UTC;
        };
        zone.common_remainder(period).map_or(Self::OnTheClock, |early| Self::Elapsed { early })
    }
}

/// A checked grid, of which each shard builds its own copy.
#[derive(Clone, Debug)]
pub(crate) struct GridPlan {
    kind: Kind,
    steps: Steps,
    tick: i64,
    step_span: Span,
    size_span: Span,
    /// The size and step in ticks; the least they can be, on a calendar.
    pub size: i64,
    pub step: i64,
    pub cumulative: bool,
    /// Every window is a single pane.
    pub tumbling: bool,
    /// Some times are in no window.
    pub has_gaps: bool,
}

fn is_elapsed(span: &Span) -> bool {
    matches!(span.length, Length::Elapsed(_))
}

impl GridPlan {
    pub fn new(shape: &GridShape, axis: &TimeAxis) -> Result<Self> {
        let GridShape { size, step, cumulative, .. } = shape;
        let least = |span: &Span| match span.length {
            Length::Months(_) => i64::try_from(span.length.least_nanos() / i128::from(axis.tick) * 2)
                .map(|twice| twice / 2)
                .map_err(|_| Error::Job(message!("{span} is too long for the time column's unit (overflow)"))),
            _ => span.ticks(axis.tick),
        };
        let size_ticks = least(size)?;
        let step_ticks = least(step)?;
        if i128::from(size_ticks / step_ticks) > MOST_OVERLAP {
            refuse!("{size} with {step} puts each row in more than {MOST_OVERLAP} windows; use a longer step");
        }
        if *cumulative && step_ticks > size_ticks {
            refuse!("--cumulative needs a step no longer than the size, and {step} is longer than {size}");
        }
        let part = match &shape.sub_window {
            Some((low, high)) => Window::new(low.ticks(axis.tick)?, high.ticks(axis.tick)?),
            None => Window::new(0, size_ticks),
        };
        if part.start >= part.end || part.end > size_ticks {
            refuse!("`--sub-window A..B` needs A < B, and B no more than {size}");
        }
        let in_months = [size, step].into_iter().chain(&shape.offset).any(|span| span.length.nanos().is_none());
        let in_utc = matches!(&axis.bounds, arrow_schema::DataType::Timestamp(_, Some(zone)) if ["UTC", "+00:00", "Etc/UTC"].contains(&&**zone));
        let restarts = !is_elapsed(size) && is_elapsed(step) && (DAY / axis.tick) % step_ticks != 0;
        let days_vary = axis.zone.is_some() && !in_utc;
        let steps = Steps::of(shape, axis);
        let is_on_the_clock = steps == Steps::OnTheClock;
        let kind = if !shape.hours.is_empty() {
            Kind::Hours(hours(shape, axis, part, is_on_the_clock)?)
        } else if in_months
            || is_on_the_clock
            || restarts
            || !shape.days.are_all()
            || (days_vary && !(is_elapsed(size) && is_elapsed(step)))
        {
            Kind::Calendar(calendar(shape, axis, part, is_on_the_clock)?)
        } else {
            let early = if let Steps::Elapsed { early } = steps { early } else { 0 };
            let (origin, align) = match &shape.origin {
                Origin::Epoch => ((epoch(shape) - i128::from(early)) / i128::from(axis.tick), None),
                Origin::FirstRow { round_time } => (0, Some(align::alignment(axis.tick, step_ticks, *round_time))),
                Origin::At(text) => (origin(text, axis)? / i128::from(axis.tick), None),
            };
            let offset = shape.offset.as_ref().map_or(Ok(0), |offset| offset.ticks(axis.tick))?;
            Kind::Elapsed { origin: origin + i128::from(offset), align, part }
        };
        let same = size.length == step.length;
        let regular = !matches!(kind, Kind::Calendar(_));
        Ok(Self {
            steps,
            tick: axis.tick,
            step_span: step.clone(),
            size_span: size.clone(),
            size: size_ticks,
            step: step_ticks,
            cumulative: *cumulative,
            tumbling: same || (regular && size_ticks <= step_ticks),
            has_gaps: !shape.hours.is_empty()
                || !shape.days.are_all()
                || part.end - part.start < step_ticks
                || (!regular && !same),
            kind,
        })
    }

    pub fn waits_for_first_row(&self) -> bool {
        matches!(self.kind, Kind::Elapsed { align: Some(_), .. })
    }

    /// Whether its steps of hours lie otherwise than those of UTC do.
    pub fn has_local_hours(&self) -> bool {
        self.steps != Steps::UTC
    }

    /// More ticks than any window has. Months and clock changes make some longer than their size.
    pub fn longest(&self) -> i64 {
        let clock_change = if self.steps == Steps::OnTheClock { DAY / self.tick } else { 0 };
        self.size.saturating_mul(2).saturating_add(clock_change)
    }

    /// `first_time` is the first time to move a clock.
    pub fn build(&self, first_time: i64) -> Box<dyn Grid> {
        let fixed_step = (is_elapsed(&self.step_span) && self.steps != Steps::OnTheClock).then_some(self.step);
        match &self.kind {
            Kind::Elapsed { origin, align, part } => {
                let origin =
                    origin + align.map_or(0, |align| i128::from(first_time) - i128::from(first_time.rem_euclid(align)));
                if !self.cumulative {
                    return Box::new(Fixed::new(origin, self.step, *part));
                }
                let windows = Cumulative {
                    origin: origin % i128::from(self.size),
                    size: self.size.into(),
                    step: self.step.into(),
                };
                Box::new(Numbered::new(windows, self.step, Some(self.step)))
            }
            Kind::Calendar(calendar) => Box::new(Numbered::new(calendar.clone(), self.step, fixed_step)),
            Kind::Hours(hours) => Box::new(Numbered::new(hours.clone(), self.step, fixed_step)),
        }
    }

    /// The mean time from one window to the next.
    pub fn spacing(&self) -> i64 {
        let Kind::Hours(hours) = &self.kind else { return self.step };
        let steps = |range: &(i64, i64)| (((range.1 - range.0) * SECOND / self.tick) as u64).div_ceil(self.step as u64);
        DAY / self.tick / hours.ranges.iter().map(steps).sum::<u64>().max(1) as i64
    }

    /// How many steps a metric's own size is; `None` when it is the whole window.
    pub fn steps_in(&self, own: &Span) -> Result<Option<i64>> {
        let step = &self.step_span;
        let size = &self.size_span;
        let steps = |span: &Span| match (span.length, step.length) {
            (Length::Months(months), Length::Months(step)) => (months % step == 0).then_some(i128::from(months / step)),
            (length, step) => length
                .nanos()
                .zip(step.nanos())
                .filter(|(nanos, step)| nanos % step == 0)
                .map(|(nanos, step)| nanos / step),
        };
        let (Some(own_steps), Some(all_steps)) = (steps(own), steps(size)) else {
            refuse!("{own} and {size} must both be multiples of the step ({step})");
        };
        if own_steps > all_steps {
            refuse!("{own} is longer than {size}; make --size the longest");
        }
        let cut_short = match &self.kind {
            Kind::Hours(hours) => {
                let mut ranges = hours.ranges.iter().chain(hours.days.other_hours().flatten());
                ranges.any(|range| ((range.1 - range.0) * SECOND / self.tick) % self.step != 0)
            }
            Kind::Calendar(calendar) if !calendar.days.are_all() && !is_elapsed(step) && own_steps < all_steps => {
                refuse!("{own} counts steps, and --days and --holiday leave some out; give it a job of its own")
            }
            Kind::Calendar(_) if self.steps == Steps::OnTheClock => false,
            Kind::Calendar(_) => is_elapsed(step) && (3600 * SECOND / self.tick) % self.step != 0,
            Kind::Elapsed { .. } => false,
        };
        if cut_short && own_steps < all_steps {
            refuse!(
                "{own} needs whole steps, and {step} is cut short at a close or a clock change; use a step that divides them"
            );
        }
        Ok((own_steps < all_steps).then_some(own_steps as i64))
    }

    /// The ticks between provisional reports.
    pub fn update_ticks(&self, update: &Span) -> Result<i64> {
        let every = update.ticks(self.tick)?;
        let step = if self.step_span.length.nanos().is_some() { self.step } else { DAY / self.tick };
        if every != 0 && step % every != 0 {
            refuse!("{update} must divide the step ({})", self.step_span);
        }
        Ok(every)
    }

    pub fn describe(&self) -> String {
        let size = self.size_span.canonical();
        let step = self.step_span.canonical();
        let kind = match (self.cumulative, self.tumbling) {
            (true, _) => "cumulative",
            (_, true) => "tumbling",
            _ => "hopping",
        };
        let basis = match self.kind {
            Kind::Elapsed { .. } => "elapsed time",
            Kind::Calendar(_) => "the local calendar",
            Kind::Hours(_) => "trading hours",
        };
        let steps = self.size / self.step;
        let uneven = self.size % self.step != 0 && !self.cumulative;
        let panes = if self.tumbling {
            1
        } else if uneven {
            2 * steps + 1
        } else {
            steps
        };
        format!("{kind}, size {size}, step {step}, on {basis}; panes in a window: {panes}")
    }
}

fn epoch(shape: &GridShape) -> i128 {
    let counted = if shape.cumulative || is_elapsed(&shape.step) { &shape.size } else { &shape.step };
    if matches!(counted.length, Length::Weeks(_)) { MONDAY } else { 0 }
}

fn origin(text: &str, axis: &TimeAxis) -> Result<i128> {
    let nanos = axis.parse(&message!("--origin"), text)?;
    if nanos % i128::from(axis.tick) != 0 {
        refuse!("`--origin {text}` is finer than the time column's ticks; round it");
    }
    Ok(nanos)
}

fn calendar(shape: &GridShape, axis: &TimeAxis, part: Window, is_on_the_clock: bool) -> Result<Calendar> {
    let GridShape { size, step, .. } = shape;
    if axis.is_time_of_day() {
        refuse!("{size} needs dates, and the time column is a time of day; join a date with `--time DATE,TIME`");
    }
    if is_elapsed(size) && (is_elapsed(step) || shape.cumulative) && !is_on_the_clock {
        refuse!(
            "{size} is elapsed time, so it takes no calendar offset or cumulative calendar step; use a size in days or months"
        );
    }
    if is_elapsed(step) && !is_elapsed(size) && step.length.least_nanos() > DAY.into() {
        refuse!("{step} restarts at each midnight within {size}, so it must be at most 24h; give it in days");
    }
    let out_of_range = || Error::Job(message!("--origin or --offset is beyond the calendar's years"));
    let wall = match &shape.origin {
        Origin::Epoch => epoch(shape),
        Origin::At(text) => axis.wall_time(origin(text, axis)?).ok_or_else(out_of_range)?,
        Origin::FirstRow { .. } => {
            refuse!("`--origin first-row` aligns elapsed time, and {size} follows the calendar; give --origin a date")
        }
    };
    let anchor = match &shape.offset {
        None => Anchor { wall, offset: 0 },
        Some(Span { length: months @ Length::Months(_), .. }) => {
            Anchor { wall: calendar::add(wall, *months, 1).ok_or_else(out_of_range)?, offset: 0 }
        }
        Some(offset) => Anchor { wall, offset: i128::from(offset.ticks(axis.tick)?) * i128::from(axis.tick) },
    };
    let tick = i128::from(axis.tick);
    let sub_window = shape.sub_window.as_ref().map(|_| (i128::from(part.start) * tick, i128::from(part.end) * tick));
    let clock = LocalClock::new(axis);
    let days = shape.days.clone();
    let cumulative = shape.cumulative;
    let calendar = Calendar {
        clock,
        tick,
        anchor,
        size: size.length,
        step: step.length,
        is_on_the_clock,
        cumulative,
        sub_window,
        days,
    };
    if !shape.days.are_all() {
        if step.length.nanos().is_none() || (cumulative && size.length != Length::Days(1)) {
            refuse!(
                "--days and --holiday choose the days on which windows open; leave out --cumulative, and step by days"
            );
        }
        if !(0..7).filter_map(|count| calendar.day(count)).any(|day| shape.days.is_listed(day)) {
            refuse!("with {step}, no window opens on one of --days; choose the first day with --origin");
        }
    }
    Ok(calendar)
}

fn hours(shape: &GridShape, axis: &TimeAxis, part: Window, is_on_the_clock: bool) -> Result<Hours> {
    let all = || shape.days.other_hours().chain([&shape.hours]);
    if axis.is_time_of_day() && !shape.days.are_all() {
        refuse!(
            "--days and --holiday need dates, and the time column is a time of day; join a date with `--time DATE,TIME`"
        );
    }
    if all().flatten().any(|range| (range.0 * SECOND) % axis.tick != 0 || (range.1 * SECOND) % axis.tick != 0)
        || axis.tick == DAY
    {
        refuse!("--hours is finer than the time column's ticks; use a column that has the time of day");
    }
    // Longer than any range, also on a day that the clocks go back.
    let whole_range = i128::from(2 * (DAY / axis.tick));
    let ticks = |span: &Span| match span.length {
        Length::Elapsed(_) => span.ticks(axis.tick).map(i128::from),
        Length::Days(1) => Ok(whole_range),
        _ => refuse!("{span} does not go with --hours, which cuts windows at each close; use 1d or less"),
    };
    let size = ticks(&shape.size)?;
    let step = ticks(&shape.step)?;
    if shape.cumulative && is_elapsed(&shape.size) && size % step != 0 {
        refuse!("--cumulative within --hours needs {} to be a multiple of {}", shape.size, shape.step);
    }
    let part = if shape.sub_window.is_some() { (part.start.into(), part.end.into()) } else { (0, size) };
    let longest = shape.hours.iter().map(|(opening, close)| (close - opening) * SECOND / axis.tick).max();
    if let Some((low, _)) =
        shape.sub_window.as_ref().filter(|_| longest.is_some_and(|longest| part.0 >= longest.into()))
    {
        refuse!("{low} begins after every range of --hours has closed, so there would be no windows; begin it sooner");
    }
    let clock = LocalClock::new(axis);
    Ok(Hours {
        clock,
        is_on_the_clock,
        ranges: shape.hours.clone(),
        days: shape.days.clone(),
        most_ranges: all().map(Vec::len).max().unwrap_or(1),
        steps: whole_range / step + 1,
        step,
        part,
        cumulative: shape.cumulative,
    })
}
