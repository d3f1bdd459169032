//! A job's windows, without its metrics.

use arrow_schema::DataType;

use super::{Grid, GridPlan, Pane, Window};
use crate::error::refuse;
use crate::job::Shape;
use crate::time::TimeAxis;
use crate::{Error, Job, Result, message};

/// Tells which windows hold a time. Each shard of an engine finds its panes and windows with one.
///
/// ```
/// use panewise::arrow::datatypes::{DataType, TimeUnit};
/// use panewise::window::{Window, Windower};
///
/// let job = panewise::Job::builder().time("t").size("60s").step("40s").metric("count(*)").build()?;
/// let mut windower = Windower::new(&job, &DataType::Timestamp(TimeUnit::Second, None))?;
/// assert_eq!(windower.windows_of(610)?, [Window::new(560, 620), Window::new(600, 660)]);
/// # Ok::<(), panewise::Error>(())
/// ```
#[derive(Debug)]
pub struct Windower {
    grid: Box<dyn Grid>,
    /// `None` for sessions.
    plan: Option<Box<GridPlan>>,
    /// `grid` again, if it is that of sessions. Each row asks, and a call through `grid` takes a twentieth of its time.
    claims: Option<Claims>,
    /// Whether the first time is still to decide where the grid lies.
    is_unplaced: bool,
    closed_right: bool,
    /// The last pane that was asked for, which is nearly always the next one too.
    last: Pane,
}

/// The grid of sessions before any have merged: each instant claims the gap that follows it.
#[derive(Clone, Copy, Debug)]
struct Claims {
    gap: i64,
}

impl Claims {
    #[inline]
    fn of(self, instant: i64) -> Window {
        Window::new(instant, instant.saturating_add(self.gap))
    }
}

impl Grid for Claims {
    fn pane(&mut self, instant: i64) -> Pane {
        Pane { span: Window::new(instant, instant.saturating_add(1)), first: self.of(instant) }
    }

    fn next(&mut self, window: Window) -> Window {
        self.pane(window.start.saturating_add(1)).first
    }

    fn tail(&mut self, window: Window, _: i64) -> i64 {
        window.start
    }
}

impl Windower {
    /// The windower of `job` for a time column of type `time`.
    pub fn new(job: &Job, time: &DataType) -> Result<Self> {
        let axis = TimeAxis::new(std::slice::from_ref(time), job)?;
        match &job.stage.shape {
            Shape::Grid(shape) => Ok(Self::on_grid(&GridPlan::new(shape, &axis)?, shape.closed_right)),
            Shape::Sessions { gap } => Ok(Self::of_sessions(gap.ticks(axis.tick)?)),
            Shape::Bars { .. } => refuse!("threshold bars do not follow from a time alone, so they have no windower"),
            Shape::Rolling(_) => refuse!("rolling windows follow from other rows' times, so they have no windower"),
        }
    }

    pub(crate) fn on_grid(plan: &GridPlan, closed_right: bool) -> Self {
        let is_unplaced = plan.waits_for_first_row();
        Self {
            grid: plan.build(0),
            plan: Some(Box::new(plan.clone())),
            claims: None,
            is_unplaced,
            closed_right,
            last: Pane::NONE,
        }
    }

    pub(crate) fn of_sessions(gap: i64) -> Self {
        let claims = Claims { gap };
        Self {
            grid: Box::new(claims),
            plan: None,
            claims: Some(claims),
            is_unplaced: false,
            closed_right: false,
            last: Pane::NONE,
        }
    }

    /// The windows that hold `time`, in the order in which they close. For sessions it is the
    /// row's claim, to be given to [`OpenWindows::merge`](super::OpenWindows::merge).
    pub fn windows_of(&mut self, time: i64) -> Result<Vec<Window>> {
        self.place(time);
        let instant = time.saturating_sub(self.closed_right.into());
        let first = self.first_window(instant);
        let all = std::iter::successors(Some(first), |&window| (!window.overflowed()).then(|| self.next(window)));
        let windows: Vec<_> = all.take_while(|window| window.start <= instant).collect();
        if windows.iter().any(|window| window.overflowed()) {
            return Err(Error::overflow(message!("a window that holds {time} does not fit 64 bits")));
        }
        Ok(windows)
    }

    /// Gives it the first time to move a clock. Later calls change nothing.
    pub(crate) fn place(&mut self, first_time: i64) {
        if let (true, Some(plan)) = (std::mem::take(&mut self.is_unplaced), &self.plan) {
            self.grid = plan.build(first_time);
            self.last = Pane::NONE;
        }
    }

    /// The first window that holds `instant`, which for sessions is its claim.
    #[inline(always)]
    pub(crate) fn first_window(&mut self, instant: i64) -> Window {
        match self.claims {
            Some(claims) => claims.of(instant),
            None => self.pane(instant).first,
        }
    }

    /// The pane of `instant`.
    #[inline]
    pub(crate) fn pane(&mut self, instant: i64) -> Pane {
        if !self.last.span.holds(instant) {
            self.last = self.grid.pane(instant);
        }
        self.last
    }

    /// The pane of each instant, named by its start.
    pub(crate) fn pane_ids(&mut self, instants: &[i64], ids: &mut Vec<i64>) {
        self.grid.pane_ids(instants, ids);
    }

    /// The window that closes after `window`.
    #[inline]
    pub(crate) fn next(&mut self, window: Window) -> Window {
        self.grid.next(window)
    }

    /// The first window that starts at or after `time`.
    pub(crate) fn first_from(&mut self, time: i64) -> Window {
        let mut window = self.pane(time).first;
        while window.start < time && window.end < i64::MAX {
            window = self.next(window);
        }
        window
    }

    /// Where the last `steps` steps of `window` begin.
    #[inline]
    pub(crate) fn tail(&mut self, window: Window, steps: i64) -> i64 {
        self.grid.tail(window, steps)
    }

    /// Whether a multiple of `every` on the grid lies after `earlier`, and at or before `later`.
    pub(crate) fn crosses(&mut self, earlier: i64, later: i64, every: i64) -> bool {
        later > earlier && self.grid.slice(later, every) > self.grid.slice(earlier, every)
    }

    /// A span that overflows if any window does that holds an instant from `low` to `high`.
    pub(crate) fn extent(&mut self, low: i64, high: i64) -> Window {
        if high == i64::MAX {
            return Window::new(low, high);
        }
        let start = self.pane(low).first.start.min(low);
        let mut last = self.pane(high).first;
        let is_near_the_end = |size: i64| high.saturating_add(size).saturating_add(size) == i64::MAX;
        if self.plan.as_ref().is_some_and(|plan| !plan.tumbling && is_near_the_end(plan.size)) {
            while let next = self.next(last)
                && next.start <= high
                && !last.overflowed()
            {
                last = next;
            }
        }
        Window::new(start, if last.start <= high || last.start == i64::MAX { last.end } else { high })
    }
}
