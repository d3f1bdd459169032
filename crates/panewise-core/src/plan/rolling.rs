//! A rolling job's window, in ticks.

use super::reach::Cover;
use crate::aggregate::Frame;
use crate::error::refuse;
use crate::job::rolling::{Ends, Extent, RollingShape, Size};
use crate::window::Window;
use crate::{Result, format_duration};

#[derive(Clone, Debug)]
pub(crate) struct RollingPlan {
    /// The window's bounds as offsets from the probe's time. It has no start if it is unbounded or counts rows.
    pub start: Option<i64>,
    pub end: i64,
    closed: Ends,
    whole: Cover,
    tick: i64,
    /// A window holds the times before the probe's time plus this, and is complete once the watermark is there.
    pub ahead: i64,
    /// Whether a window can end before an earlier one did. One that ends before its probe may be complete as soon
    /// as the probe arrives, and probes arrive out of order.
    pub revisits: bool,
    /// Whether a window ends at its probe's own row, and not at its time.
    pub ends_at_row: bool,
    /// The index of `--at` among the inputs.
    pub at: Option<usize>,
}

impl Ends {
    /// How many ticks or rows lie in a window whose ends are `distance` apart.
    fn holding(self, distance: i64) -> i64 {
        distance - 1 + i64::from(self.start) + i64::from(self.end)
    }
}

impl RollingPlan {
    /// `allows_disorder` is whether the lateness is more than 0.
    pub fn new(shape: &RollingShape, tick: i64, allows_disorder: bool) -> Result<Self> {
        let closed = shape.closed;
        let (start, end, whole) = match &shape.extent {
            Extent::Rows(rows) => (None, 0, Cover::Rows(closed.holding(*rows))),
            Extent::Time { start: None, end } => (None, end.ticks(tick)?, Cover::Whole),
            Extent::Time { start: Some(start), end } => {
                let start = start.ticks(tick)?;
                let end = end.ticks(tick)?;
                if start == end && !(closed.start && closed.end) {
                    refuse!("--rolling has no length; make it longer, or give `--closed both` for rows of equal time");
                }
                (Some(start), end, Cover::Ticks(closed.holding(end - start)))
            }
        };
        let ahead = end + i64::from(closed.end);
        let ends_at_row = matches!(whole, Cover::Rows(_)) && shape.at.is_none();
        Ok(Self {
            start,
            end,
            closed,
            whole,
            tick,
            ahead,
            revisits: ahead < 0 && allows_disorder,
            ends_at_row,
            at: None,
        })
    }

    pub fn with_at(self, at: Option<usize>) -> Self {
        Self { at, ..self }
    }

    /// What a metric of this size covers.
    pub fn cover(&self, size: Option<&Size>) -> Result<Cover> {
        let Some(size) = size else { return Ok(self.whole) };
        let too_long = || refuse!("its size of {} is more than the window's; make --rolling longer", size.canonical());
        match (size, self.whole) {
            (Size::Rows(rows), Cover::Whole) => Ok(Cover::Rows(*rows)),
            (Size::Rows(rows), Cover::Rows(whole)) if self.closed.holding(*rows) > whole => too_long(),
            (Size::Rows(rows), Cover::Rows(whole)) => Ok(Cover::Rows(whole.min(*rows))),
            (Size::Time(span), Cover::Whole | Cover::Ticks(_)) => match span.ticks(self.tick)? {
                ticks if self.start.is_some_and(|start| ticks > self.end - start) => too_long(),
                ticks => Ok(Cover::Ticks(self.closed.holding(ticks))),
            },
            _ => {
                refuse!(
                    "sizes in time and in rows mix only under `--rolling unbounded`; use that, and size each metric"
                )
            }
        }
    }

    pub fn includes_own_row(&self) -> bool {
        self.closed.end
    }

    /// The window of a probe at `time`.
    pub fn window(&self, time: i64) -> Window {
        Window::new(self.start.map_or(i64::MIN, |start| time.saturating_add(start)), time.saturating_add(self.end))
    }

    /// Where the part of that window lies which `cover` is.
    pub fn frame(&self, time: i64, cover: Cover) -> Frame {
        let end = time.saturating_add(self.end);
        let length = if let Cover::Ticks(ticks) = cover { Some(ticks - self.closed.holding(0)) } else { None };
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
            Cover::Rows(rows) if self.closed.end => format!("the last {rows} events up to it"),
            Cover::Rows(rows) => format!("the last {rows} events before it"),
            _ => format!("{opening}{}, {}{closing}", self.start.map_or("unbounded".into(), offset), offset(self.end)),
        };
        format!("rolling; for each {} at t, {window}", if self.at.is_some() { "probe" } else { "row" })
    }
}
