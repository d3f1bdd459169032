//! A job's windows, without its metrics.

use arrow_schema::DataType;

use super::{Grid, GridPlan, Window};
use crate::error::refuse;
use crate::job::Shape;
use crate::time::TimeAxis;
use crate::{Error, Job, Result};

/// Tells which windows hold a time, from the same grid that the engine uses.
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
    kind: Kind,
    closed_right: bool,
}

#[derive(Debug)]
enum Kind {
    /// The grid is built on the first time, which may decide its origin.
    Grid(Box<GridPlan>, Option<Box<dyn Grid>>),
    Sessions(i64),
}

impl Windower {
    /// The windower of `job` for a time column of type `time`.
    pub fn new(job: &Job, time: &DataType) -> Result<Self> {
        let axis = TimeAxis::new(
            std::slice::from_ref(time),
            job.time_unit,
            job.tz.as_deref(),
            job.time.as_deref().unwrap_or("time"),
        )?;
        let kind = match &job.shape {
            Shape::Grid(shape) => Kind::Grid(Box::new(GridPlan::new(shape, &axis)?), None),
            Shape::Sessions { gap } => Kind::Sessions(gap.ticks(axis.tick)?),
            Shape::Bars { .. } => refuse!("threshold bars do not follow from a time alone, so they have no windower"),
        };
        Ok(Self { kind, closed_right: job.closed_right })
    }

    /// The windows that hold `time`, in the order in which they close. For sessions it is the
    /// row's claim, to be given to [`OpenWindows::merge`](super::OpenWindows::merge).
    pub fn windows_of(&mut self, time: i64) -> Result<Vec<Window>> {
        let windows = match &mut self.kind {
            Kind::Sessions(gap) => vec![Window::new(time, time.saturating_add(*gap))],
            Kind::Grid(plan, grid) => {
                let (grid, instant) =
                    (grid.get_or_insert_with(|| plan.build(time)), time.saturating_sub(self.closed_right.into()));
                let first = grid.pane(instant).first;
                let all =
                    std::iter::successors(Some(first), |&window| (!window.overflowed()).then(|| grid.next(window)));
                all.take_while(|window| window.start <= instant).collect()
            }
        };
        if windows.iter().any(|window| window.overflowed()) {
            return Err(Error::overflow(format!("a window that holds {time} does not fit 64 bits")));
        }
        Ok(windows)
    }
}
