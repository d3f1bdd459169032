//! A grid from nothing but a numbering of its windows. Calendars and trading hours build on it.

use super::{Grid, Pane, Window};

/// Says where window `n` lies.
///
/// Neither bound may fall as `n` grows. A number may repeat the window before it or give an empty
/// one, which is how a day of 23 hours gets by with the numbers of a day of 25.
pub(super) trait Numbering: Send + Sync + std::fmt::Debug {
    /// The bounds in ticks; `None` beyond the calendar's years.
    fn window(&mut self, n: i128) -> Option<(i128, i128)>;
}

/// Finds panes and windows by searching a numbering, and remembers what it found.
#[derive(Debug)]
pub(super) struct Numbered<N> {
    numbering: N,
    /// The length of a step, where all but cut ones have the same.
    step: Option<i64>,
    /// Where the last search ended; the next is likely to end nearby.
    hint: i128,
    /// Panes by time, two for each place because an edge may cross it.
    panes: Vec<[Pane; 2]>,
    /// How many panes were pushed out of `panes` since it last grew.
    displaced: usize,
    /// A window and the one after it.
    successors: Vec<Option<[Window; 2]>>,
    shift: u32,
}

impl<N: Numbering> Numbered<N> {
    const REMEMBERED: usize = 2048;
    /// Rows in no order come back to their panes, so more are remembered, up to 16 MiB of them.
    const MOST_REMEMBERED: usize = 1 << 18;

    pub fn new(numbering: N, least_step: i64, step: Option<i64>) -> Self {
        let panes = vec![[Pane::NONE; 2]; Self::REMEMBERED];
        let successors = vec![None; Self::REMEMBERED];
        Self { numbering, step, hint: 0, panes, displaced: 0, successors, shift: least_step.max(1).ilog2() }
    }

    /// Where `instant` belongs in a table whose `length` is a power of two.
    fn place(&self, instant: i64, length: usize) -> usize {
        (instant >> self.shift) as usize & (length - 1)
    }

    fn remember(&mut self, instant: i64, pane: Pane) {
        let place = self.place(instant, self.panes.len());
        let [newer, older] = self.panes[place];
        self.panes[place] = [pane, newer];
        // Rows in order only ever push out earlier panes, which they will not need again.
        self.displaced += usize::from(older.span.start > instant && older.span.start < older.span.end);
        if self.displaced > self.panes.len() / 8 && self.panes.len() < Self::MOST_REMEMBERED {
            // An instant's new place is in the copy of its old one.
            self.panes = self.panes.repeat(2);
            self.displaced = 0;
        }
    }

    fn window(&mut self, n: i128) -> Window {
        let beyond = if n < 0 { i128::MIN } else { i128::MAX };
        let (start, end) = self.numbering.window(n).unwrap_or((beyond, beyond));
        let clamp = |bound: i128| bound.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        Window::new(clamp(start), clamp(end))
    }

    /// The least number whose window passes `test`, which all later ones pass too.
    fn first(&mut self, test: impl Fn(Window) -> bool) -> i128 {
        const FARTHEST: i128 = 1 << 90;
        let mut low = self.hint - 1;
        let mut high = self.hint;
        let mut stride = 1;
        while high < FARTHEST && !test(self.window(high)) {
            low = high;
            high += stride;
            stride *= 2;
        }
        while low > -FARTHEST && test(self.window(low)) {
            high = low;
            low -= stride;
            stride *= 2;
        }
        while high - low > 1 {
            let middle = low.midpoint(high);
            if test(self.window(middle)) { high = middle } else { low = middle }
        }
        self.hint = high.clamp(-FARTHEST, FARTHEST);
        high
    }

    /// The first window from number `n` on that is not empty.
    fn real_window(&mut self, n: i128) -> Window {
        let mut window = self.window(n);
        while window.start >= window.end && !window.overflowed() {
            let n = self.first(|other| other.end > window.end);
            window = self.window(n);
        }
        window
    }
}

impl<N: Numbering> Grid for Numbered<N> {
    fn pane(&mut self, instant: i64) -> Pane {
        let place = self.place(instant, self.panes.len());
        if let Some(pane) = self.panes[place].iter().find(|pane| pane.span.holds(instant)) {
            return *pane;
        }
        let ending = self.first(|window| window.end > instant);
        let starting = self.first(|window| window.start > instant);
        let start = self.window(ending - 1).end.max(self.window(starting - 1).start);
        let end = self.window(ending).end.min(self.window(starting).start);
        let pane = Pane { span: Window::new(start, end), first: self.real_window(ending) };
        self.remember(instant, pane);
        pane
    }

    fn next(&mut self, window: Window) -> Window {
        let place = self.place(window.end, Self::REMEMBERED);
        if let Some([_, next]) = self.successors[place].filter(|[known, _]| *known == window) {
            return next;
        }
        let n = self.first(|other| other.closing_order(window).is_gt());
        let next = self.real_window(n);
        self.successors[place] = Some([window, next]);
        next
    }

    fn tail(&mut self, window: Window, steps: i64) -> i64 {
        if let Some(step) = self.step {
            return window.end.saturating_sub(steps * step);
        }
        let n = self.first(|other| other.closing_order(window).is_ge());
        self.window(n - i128::from(steps)).end
    }
}

/// Cumulative windows of elapsed time: they grow a step at a time, then start over.
#[derive(Clone, Debug)]
pub(super) struct Cumulative {
    pub origin: i128,
    pub size: i128,
    pub step: i128,
}

impl Numbering for Cumulative {
    fn window(&mut self, n: i128) -> Option<(i128, i128)> {
        let steps = (self.size + self.step - 1) / self.step;
        let start = n.div_euclid(steps).checked_mul(self.size)?.checked_add(self.origin)?;
        Some((start, start.checked_add(self.size.min((n.rem_euclid(steps) + 1) * self.step))?))
    }
}
