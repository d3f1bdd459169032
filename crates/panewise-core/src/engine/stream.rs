//! Where the stream as a whole stands in time.

use super::round::Stamped;
use super::slice::{Slice, Spread};
use crate::plan::Plan;
use crate::watermark::Watermark;
use crate::window::{Window, Windower};
use crate::{Error, Result, message};

pub(super) struct Stream {
    watermark: Watermark,
    windower: Windower,
    /// The first time to move a clock.
    first_time: Option<i64>,
}

impl Stream {
    pub fn new(plan: &Plan) -> Self {
        Self { watermark: Watermark::of_rule(plan.rule), windower: plan.windower(), first_time: None }
    }

    pub fn watermark(&self) -> &Watermark {
        &self.watermark
    }

    pub fn watermark_mut(&mut self) -> &mut Watermark {
        &mut self.watermark
    }

    pub fn first_time(&self) -> Option<i64> {
        self.first_time
    }

    /// Takes `time` as the first, unless there has been one.
    pub fn begin(&mut self, time: i64) {
        self.windower.place(*self.first_time.get_or_insert(time));
    }

    /// The first window of a grid that the watermark `mark` has not closed.
    pub fn first_open_window(&mut self, mark: i64) -> Window {
        self.windower.pane(mark).first
    }

    /// Moves the clock past `slice`, whose first row has the number `first_row`.
    pub fn stamp(&mut self, slice: Slice, first_row: u64, plan: &Plan) -> Result<Stamped> {
        if let Some(spread) = slice.spread {
            self.check_unit(&slice.timeline.instants, spread, plan)?;
            self.begin(slice.timeline.instants[0].saturating_add(plan.shift()));
            self.check_range(spread, plan)?;
        }
        Ok(Stamped::new(slice, first_row, &mut self.watermark))
    }

    /// Refuses numbers that are surely in a longer unit than the one stated: the first of all, and those that follow
    /// times of this century. A counter that began at 0 passes through such numbers, and is left alone.
    fn check_unit(&self, instants: &[i64], spread: Spread, plan: &Plan) -> Result<()> {
        let Some(century) = plan.axis.start_of_century().filter(|century| spread.least < *century) else {
            return Ok(());
        };
        if self.first_time.is_none() {
            plan.axis.check_unit(instants[0])?;
        }
        let mut clock = self.watermark.clock();
        if clock.max(spread.greatest) < century {
            return Ok(());
        }
        for &instant in instants {
            if clock >= century {
                plan.axis.check_unit(instant)?;
            }
            clock = clock.max(instant);
        }
        Ok(())
    }

    /// Refuses times whose windows do not fit 64 bits, so that nothing after this has to check.
    fn check_range(&mut self, Spread { least, greatest, .. }: Spread, plan: &Plan) -> Result<()> {
        let extent = match plan.rolling() {
            Some(rolling) => rolling.extent(least, greatest),
            None => self.windower.extent(least, greatest),
        };
        if !extent.overflowed() {
            return Ok(());
        }
        let time = plan.axis.show(if extent.end == i64::MAX { greatest } else { least });
        Err(Error::overflow(message!(
            "a window that holds {time} does not fit {}; skip such rows with --where or --until",
            plan.axis.bounds
        )))
    }
}
