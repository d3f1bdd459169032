//! Where the stream as a whole stands in time.

use super::prepare::{Slice, Spread};
use super::round::Stamped;
use crate::plan::Plan;
use crate::watermark::Watermark;
use crate::window::Windower;
use crate::{Error, Result};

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

    /// Moves the clock past `slice`, whose first row has the number `first_row`.
    pub fn stamp(&mut self, slice: Slice, first_row: u64, plan: &Plan) -> Result<Stamped> {
        if let Some(spread) = slice.spread {
            self.begin(slice.timeline.instants[0].saturating_add(plan.shift()));
            self.check_range(spread, plan)?;
        }
        Ok(Stamped::new(slice, first_row, &mut self.watermark))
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
        Err(Error::overflow(format!(
            "a window that holds {time} does not fit {}; skip such rows with --where or --until",
            plan.axis.bounds
        )))
    }
}
