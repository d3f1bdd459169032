//! The sizes that a job's metrics cover.

use std::fmt;

use crate::window::{Window, Windower};

/// The part of a window that a metric covers, counted from its end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cover {
    Whole,
    /// Of a grid.
    Steps(i64),
    /// In a rolling job.
    Events(EventRange),
    /// No event, but the probe's own row.
    Probe,
}

/// The events that a metric of a rolling job covers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct EventRange {
    pub length: Length,
    /// In ticks from the probe's time.
    pub end: i64,
    pub pick: Pick,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Length {
    Unbounded,
    Ticks(i64),
    Rows(i64),
}

/// Which of a window's events count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pick {
    All,
    /// The one that is closest in time to the probe.
    Nearest,
    /// The one that is so many before the probe.
    Lag(usize),
}

/// Snapshots store it.
impl fmt::Display for Cover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole => f.write_str("whole"),
            Self::Steps(steps) => write!(f, "{steps} steps"),
            Self::Events(range) => range.fmt(f),
            Self::Probe => f.write_str("probe"),
        }
    }
}

/// Snapshots store it.
impl fmt::Display for EventRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pick {
            Pick::All => {}
            Pick::Nearest => f.write_str("nearest of ")?,
            Pick::Lag(rows) => write!(f, "lag {rows} of ")?,
        }
        match self.length {
            Length::Unbounded => write!(f, "all to {}", self.end),
            Length::Ticks(ticks) => write!(f, "{ticks} ticks to {}", self.end),
            Length::Rows(rows) => write!(f, "{rows} rows to {}", self.end),
        }
    }
}

/// One size, and what the states of that size do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reach {
    pub cover: Cover,
    /// Whether some state of this size is merged, and whether some keeps its values instead.
    pub merges: bool,
    pub keeps_values: bool,
    /// Whether some holds values past the end of a window.
    pub holds: bool,
}

impl Reach {
    /// `None` for the whole window.
    #[inline]
    pub fn steps(self) -> Option<i64> {
        if let Cover::Steps(steps) = self.cover { Some(steps) } else { None }
    }

    /// Where the part of `window` that it covers begins.
    #[inline]
    pub fn start(self, window: Window, windower: &mut Windower) -> i64 {
        self.steps().map_or(window.start, |steps| windower.tail(window, steps).max(window.start))
    }
}
