//! Windows, and the parts that the engine finds and keeps them with.
//!
//! Times here are *ticks*: integers in the unit of the time column.

mod align;
pub(crate) mod calendar;
mod fixed;
mod hours;
mod numbered;
mod open;
mod select;
mod tree;
mod windower;
pub(crate) mod zone;

use std::cmp::Ordering;

pub use open::OpenWindows;
pub(crate) use select::GridPlan;
pub(crate) use tree::{Hint, Search};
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

    /// How many of `instants` it holds, from the first on.
    pub(crate) fn leading(self, instants: &[i64]) -> usize {
        // Subtraction and sign bits are vector instructions on every processor, unlike comparison.
        let distances =
            |instant: &i64| instant.wrapping_sub(self.start) | self.end.wrapping_sub(1).wrapping_sub(*instant);
        let is_inside = |run: &&[i64; 32]| run.iter().fold(0, |signs, instant| signs | distances(instant)) >= 0;
        let whole = 32 * instants.as_chunks().0.iter().take_while(is_inside).count();
        whole + instants[whole..].iter().take_while(|instant| self.holds(**instant)).count()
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

    /// From its start to the end of its first window, when it can take no more rows.
    pub fn up_to_first_end(self) -> Window {
        Window::new(self.span.start, self.first.end)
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
        ids.extend(instants.iter().map(|&instant| self.pane(instant).span.start));
    }
}
