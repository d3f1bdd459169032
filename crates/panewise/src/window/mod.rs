//! Windows, and the parts that the engine finds and keeps them with.
//!
//! Times here are *ticks*: integers in the unit of the time column.

mod align;
mod calendar;
mod fixed;
mod hours;
mod numbered;
mod open;
mod select;
mod windower;
pub(crate) mod zone;

use std::cmp::Ordering;

pub use open::OpenWindows;
pub(crate) use select::GridPlan;
pub use windower::Windower;

/// A span of time, from `start` to `end` in ticks. Windows are ordered by start, then end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Window {
    /// Where it begins.
    pub start: i64,
    /// Where it ends.
    pub end: i64,
}

impl Window {
    /// The window from `start` to `end`.
    pub const fn new(start: i64, end: i64) -> Self {
        Self { start, end }
    }

    pub(crate) fn holds(self, instant: i64) -> bool {
        self.start <= instant && instant < self.end
    }

    /// Grids stop at the ends of the integers rather than wrap, so a bound there did not fit.
    pub(crate) fn overflowed(self) -> bool {
        self.start == i64::MIN || self.end == i64::MAX
    }

    /// The order in which the windows of one grid close.
    pub(crate) fn closing_order(self, other: Self) -> Ordering {
        (self.end, self.start).cmp(&(other.end, other.start))
    }
}

/// The time between two neighbouring window edges. All of it lies in the same windows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pane {
    pub span: Window,
    /// The first window that ends after the pane begins.
    pub first: Window,
}

impl Pane {
    const NONE: Self = Self { span: Window::new(0, 0), first: Window::new(0, 0) };

    /// False for the time between windows.
    pub fn in_a_window(self) -> bool {
        self.first.start <= self.span.start
    }
}

/// A map from time to panes and windows: the seam behind which every kind of grid sits.
///
/// A grid is always left-closed. The engine gives it *instants*, which under `--closed right`
/// are times less one tick. Methods take `&mut self` so that a grid can remember answers.
pub(crate) trait Grid: Send + Sync + std::fmt::Debug {
    fn pane(&mut self, instant: i64) -> Pane;

    /// The window that closes after `window`.
    fn next(&mut self, window: Window) -> Window;

    /// Where the last `steps` steps of `window` begin.
    fn tail(&mut self, window: Window, steps: i64) -> i64;

    /// The latest multiple of `every` on the grid, at or before `instant`.
    fn slice(&mut self, instant: i64, every: i64) -> i64 {
        let start = self.pane(instant).span.start;
        instant - instant.saturating_sub(start) % every
    }

    /// The pane of each instant, named by its start.
    fn pane_ids(&mut self, instants: &[i64], ids: &mut Vec<i64>) {
        ids.clear();
        let mut span = Pane::NONE.span;
        // Nearly every run lies in one pane, and the test for that compiles to vector instructions.
        for run in instants.chunks(64) {
            let width = span.end.abs_diff(span.start);
            if run.iter().fold(true, |all, instant| all & ((instant.wrapping_sub(span.start) as u64) < width)) {
                ids.resize(ids.len() + run.len(), span.start);
                continue;
            }
            ids.extend(run.iter().map(|&instant| {
                if !span.holds(instant) {
                    span = self.pane(instant).span;
                }
                span.start
            }));
        }
    }
}
