//! Windows of one length at one distance: tumbling, hopping, and sub-windows.

use super::{Grid, Pane, Window};

/// When the size is no multiple of the step, each step is cut once more, where a window ends:
///
/// ```text
/// size 5, step 3    [---------)
///                         [---------)
/// panes             |   |=|   |=|   |
/// ```
#[derive(Clone, Debug)]
pub(super) struct Fixed {
    size: i64,
    step: i64,
    /// Where windows start, within a step.
    phase: i64,
    /// Where the undivided window starts, within a step. It differs from `phase` for sub-windows.
    origin: i64,
    /// How far into a step windows end.
    cut: i64,
    /// The last answer, which is nearly always the next one too.
    last: Pane,
}

impl Fixed {
    /// Window n is `part`, moved by `origin + n * step`.
    pub fn new(origin: i128, step: i64, part: Window) -> Self {
        let within_step = |time: i128| time.rem_euclid(step.into()) as i64;
        let size = part.end - part.start;
        Self {
            size,
            step,
            phase: within_step(origin + i128::from(part.start)),
            origin: within_step(origin),
            cut: size % step,
            last: Pane::NONE,
        }
    }
}

impl Grid for Fixed {
    #[inline]
    fn pane(&mut self, instant: i64) -> Pane {
        if self.last.span.holds(instant) {
            return self.last;
        }
        let into = instant.rem_euclid(self.step) - self.phase;
        let into = if into < 0 { into + self.step } else { into };
        let at = |offset: i64| instant.saturating_add(offset - into);
        let (span, end) = if into < self.cut {
            (Window::new(at(0), at(self.cut)), self.cut)
        } else {
            (Window::new(at(self.cut), at(self.step)), self.cut + self.step)
        };
        self.last = Pane { span, first: Window::new(at(end - self.size), at(end)) };
        self.last
    }

    fn next(&mut self, window: Window) -> Window {
        Window::new(window.start.saturating_add(self.step), window.end.saturating_add(self.step))
    }

    fn tail(&mut self, window: Window, steps: i64) -> i64 {
        window.end.saturating_sub(steps * self.step)
    }

    fn slice(&mut self, instant: i64, every: i64) -> i64 {
        instant.saturating_sub((instant.rem_euclid(every) - self.origin).rem_euclid(every))
    }
}
