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
    /// Where windows start within a step, counting steps from the least integer.
    phase: u64,
    /// `2^64 / step`, for dividing by multiplication.
    reciprocal: u64,
    /// Where the undivided window starts, within a step. Sub-windows start later.
    origin: i64,
    /// How far into a step windows end.
    cut: i64,
}

impl Fixed {
    /// Window n is `part`, moved by `origin + n * step`.
    pub fn new(origin: i128, step: i64, part: Window) -> Self {
        let within_step = |time: i128| time.rem_euclid(step.into()) as i64;
        let size = part.end - part.start;
        Self {
            size,
            step,
            phase: within_step(origin + i128::from(part.start) - i128::from(i64::MIN)) as u64,
            reciprocal: u64::MAX / step as u64,
            origin: within_step(origin),
            cut: size % step,
        }
    }

    /// The time since the latest window's start.
    #[inline]
    fn since_start(&self, instant: i64) -> i64 {
        let step = self.step as u64;
        let Some(time) = instant.abs_diff(i64::MIN).checked_sub(self.phase) else {
            std::hint::cold_path();
            return (step - (self.phase - instant.abs_diff(i64::MIN))) as i64;
        };
        // The quotient is right or one short.
        let rest = time - ((u128::from(time) * u128::from(self.reciprocal)) >> 64) as u64 * step;
        rest.min(rest.wrapping_sub(step)) as i64
    }
}

impl Grid for Fixed {
    #[inline]
    fn pane(&mut self, instant: i64) -> Pane {
        let into = self.since_start(instant);
        let at = |offset: i64| instant.saturating_add(offset - into);
        let (span, end) = if into < self.cut {
            (Window::new(at(0), at(self.cut)), self.cut)
        } else {
            (Window::new(at(self.cut), at(self.step)), self.cut + self.step)
        };
        Pane { span, first: Window::new(at(end - self.size), at(end)) }
    }

    fn pane_ids(&mut self, instants: &[i64], ids: &mut Vec<i64>) {
        ids.clear();
        ids.extend(instants.iter().map(|&instant| {
            let into = self.since_start(instant) as u64;
            let into_pane = into.min(into.wrapping_sub(self.cut as u64));
            instant.saturating_sub_unsigned(into_pane)
        }));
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

#[cfg(test)]
mod tests {
    use super::{Fixed, Grid, Window};

    #[test]
    fn multiplying_finds_the_pane_that_dividing_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut any = move || rng.i64(..) >> rng.u32(..64);
        for _ in 0..100_000 {
            let origin = i128::from(any());
            let step = (any() / 4).abs().max(1);
            let instant = if any() % 8 == 0 { i64::MIN + (any() / 4).abs() } else { any() };
            let into = (i128::from(instant) - origin).rem_euclid(step.into()) as i64;
            let mut grid = Fixed::new(origin, step, Window::new(0, step));
            let mut ids = vec![];
            grid.pane_ids(&[instant], &mut ids);
            assert_eq!(
                [grid.pane(instant).span.start, ids[0]],
                [instant.saturating_sub(into); 2],
                "{instant} by {step}"
            );
        }
    }
}
