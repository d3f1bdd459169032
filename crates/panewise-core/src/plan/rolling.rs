//! A rolling job's window, in ticks.

use super::reach::{EventRange, Length, Pick};
use crate::aggregate::Frame;
use crate::error::refuse;
use crate::job::duration::Span;
use crate::job::rolling::{Ends, Extent, RollingShape, Size};
use crate::window::Window;
use crate::{Result, format_duration, message};

#[derive(Clone, Debug)]
pub(crate) struct RollingPlan {
    /// The window's bounds as offsets from the probe's time. It has no start if it is unbounded or counts rows.
    pub start: Option<i64>,
    pub end: i64,
    closed: Ends,
    whole: Length,
    tick: i64,
    /// A window holds the times before the probe's time plus this, and is complete once the watermark is there.
    pub ahead: i64,
    /// Whether every row is both, as it is without `--at` or `--probes`.
    pub are_probes_events: bool,
    pub answers_on_arrival: bool,
    /// Whether a row that is behind an earlier one of its key is late.
    pub is_in_order: bool,
}

impl Ends {
    /// How many ticks or rows lie in a window whose ends are `distance` apart.
    fn holding(self, distance: i64) -> i64 {
        distance - 1 + i64::from(self.start) + i64::from(self.end)
    }

    fn between(self, start: Option<i64>, end: i64) -> Result<Length> {
        let Some(start) = start else { return Ok(Length::Unbounded) };
        if start == end && !(self.start && self.end) {
            refuse!("it has no length; make it longer, or give `--closed both` for rows of equal time");
        }
        Ok(Length::Ticks(self.holding(end - start)))
    }
}

impl RollingPlan {
    pub fn new(shape: &RollingShape, tick: i64, are_probes_events: bool, is_in_order: bool) -> Result<Self> {
        let closed = shape.closed;
        let (start, end, whole) = match &shape.extent {
            Extent::Rows(rows) => (None, 0, Length::Rows(closed.holding(*rows))),
            Extent::Time { start, end } => {
                let start = start.as_ref().map(|start| start.ticks(tick)).transpose()?;
                let end = end.ticks(tick)?;
                (start, end, closed.between(start, end).map_err(|error| error.within(message!("--rolling")))?)
            }
        };
        let ahead = end + i64::from(closed.end);
        let answers_on_arrival = shape.answers_on_arrival;
        Ok(Self { start, end, closed, whole, tick, ahead, are_probes_events, answers_on_arrival, is_in_order })
    }

    /// Whether a window can end before an earlier one of its key did. That takes probes which come out of order
    /// and need not wait: because they never do, or because their windows end before them.
    pub fn revisits(&self) -> bool {
        !self.is_in_order && (self.answers_on_arrival || self.ahead < 0)
    }

    /// Whether an event can enter before others that are in windows already.
    pub fn inserts(&self) -> bool {
        !self.is_in_order && self.answers_on_arrival
    }

    /// If the window ends at its probe's own row, and not at its time: whether it holds that row.
    pub fn holds_own_row(&self) -> Option<bool> {
        (self.are_probes_events && matches!(self.whole, Length::Rows(_))).then_some(self.closed.end)
    }

    /// The same as `ahead` for a metric's range.
    pub fn ahead_of(&self, range: EventRange) -> i64 {
        range.end + i64::from(self.closed.end)
    }

    /// What a metric of this size covers.
    pub fn range(&self, size: Option<&Size>) -> Result<EventRange> {
        let all = |length| Ok(EventRange { length, end: self.end, pick: Pick::All });
        let Some(size) = size else { return all(self.whole) };
        let shown = size.canonical();
        let too_long = || refuse!("its size of {shown} is more than the window's; make --rolling longer");
        match (size, self.whole) {
            (Size::Range { start, end }, Length::Unbounded | Length::Ticks(_)) => self.own_range(start.as_ref(), end),
            (Size::Time(_) | Size::Rows(_), _) if self.end > 0 => refuse!(
                "the window looks ahead, so {shown} could be its first part or its last; give the metric a range from \
                 the probe's time, as in '0..1s: last(x)', '..1s: last(x)' or '-1s..0: avg(x)'"
            ),
            (Size::Rows(rows), Length::Unbounded) => all(Length::Rows(*rows)),
            (Size::Rows(rows), Length::Rows(whole)) if self.closed.holding(*rows) > whole => too_long(),
            (Size::Rows(rows), Length::Rows(whole)) => all(Length::Rows(whole.min(*rows))),
            (Size::Time(span), Length::Unbounded | Length::Ticks(_)) => match span.ticks(self.tick)? {
                ticks if self.start.is_some_and(|start| ticks > self.end - start) => too_long(),
                ticks => all(Length::Ticks(self.closed.holding(ticks))),
            },
            _ => {
                refuse!(
                    "sizes in time and in rows mix only under `--rolling unbounded`; use that, and size each metric"
                )
            }
        }
    }

    fn own_range(&self, start: Option<&Span>, end: &Span) -> Result<EventRange> {
        let start = start.map(|start| start.ticks(self.tick)).transpose()?.or(self.start);
        let end = end.ticks(self.tick)?;
        if start < self.start || end > self.end || Some(end) < self.start {
            refuse!("its range is not inside the window; make --rolling longer, as in -5m..1m");
        }
        if Some(end) < start {
            refuse!("its range ends before it starts; an offset into the past is negative, as in -5m..-1m");
        }
        Ok(EventRange { length: self.closed.between(start, end)?, end, pick: Pick::All })
    }

    /// Has for both bounds the least time of a probe that has yet to be answered, when the watermark is at `mark`.
    pub fn frontier(&self, mark: i64) -> Window {
        let waiting = if self.answers_on_arrival { 0 } else { (self.ahead - 1).max(0) };
        let time = mark.saturating_sub(waiting);
        Window::new(time, time)
    }

    /// How far a watermark must trail the earliest probe to come, so that none is answered before an earlier one.
    pub fn probe_lead(&self) -> i64 {
        (1 - self.ahead).max(0)
    }

    /// The window of a probe at `time`.
    pub fn window(&self, time: i64) -> Window {
        Window::new(self.start.map_or(i64::MIN, |start| time.saturating_add(start)), time.saturating_add(self.end))
    }

    /// Where the part of that window lies which `range` is.
    pub fn frame(&self, time: i64, range: EventRange) -> Frame {
        let end = time.saturating_add(range.end);
        let length = if let Length::Ticks(ticks) = range.length { Some(ticks - self.closed.holding(0)) } else { None };
        Frame { start: length.map(|length| end.saturating_sub(length)), end }
    }

    /// A span that overflows if a window does of a probe from `least` to `greatest`.
    pub fn extent(&self, least: i64, greatest: i64) -> Window {
        let back = self.start.unwrap_or(self.end).min(0);
        Window::new(least.saturating_add(back), greatest.saturating_add(self.ahead.max(0)))
    }

    pub fn describe(&self) -> String {
        let offset = |ticks: i64| match format_duration(i128::from(ticks.abs()) * i128::from(self.tick)) {
            _ if ticks == 0 => "t".to_owned(),
            length => format!("t {} {length}", if ticks < 0 { '-' } else { '+' }),
        };
        let opening = if self.closed.start && self.start.is_some() { '[' } else { '(' };
        let closing = if self.closed.end { ']' } else { ')' };
        let window = match self.whole {
            Length::Rows(rows) if self.closed.end => format!("the last {rows} events up to it"),
            Length::Rows(rows) => format!("the last {rows} events before it"),
            _ => format!("{opening}{}, {}{closing}", self.start.map_or("unbounded".into(), offset), offset(self.end)),
        };
        let when = if self.answers_on_arrival { ", of the events that have arrived" } else { "" };
        format!("rolling; for each {} at t, {window}{when}", if self.are_probes_events { "row" } else { "probe" })
    }
}
