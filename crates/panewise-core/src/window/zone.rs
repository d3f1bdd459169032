//! From wall-clock time to real instants: the only time-zone look-up that the grids need.

use crate::time::TimeAxis;

/// [`TimeAxis::first_instant`] in ticks, remembering recent answers.
#[derive(Clone, Debug)]
pub(crate) struct LocalClock {
    axis: TimeAxis,
    known: Vec<Option<(i128, i128)>>,
}

impl LocalClock {
    /// A prime, so that whole days spread over all the places.
    const REMEMBERED: usize = 1021;

    pub fn new(axis: &TimeAxis) -> Self {
        Self { axis: axis.clone(), known: vec![None; Self::REMEMBERED] }
    }

    pub fn instant(&mut self, wall: i128) -> Option<i128> {
        let place = &mut self.known[(wall as u64 % Self::REMEMBERED as u64) as usize];
        if let Some((_, instant)) = place.filter(|(known, _)| *known == wall) {
            return Some(instant);
        }
        let instant = -(-self.axis.first_instant(wall)?).div_euclid(self.axis.tick.into());
        *place = Some((wall, instant));
        Some(instant)
    }

    /// The instant that is `ticks` after `wall`, in elapsed time or by the clock.
    pub fn after(&mut self, wall: i128, ticks: i128, is_on_the_clock: bool) -> Option<i128> {
        if is_on_the_clock {
            self.instant(wall + ticks * i128::from(self.axis.tick))
        } else {
            Some(self.instant(wall)? + ticks)
        }
    }

    /// How long it is from one wall-clock time to another, in elapsed time or by the clock.
    pub fn ticks_between(&mut self, from: i128, to: i128, is_on_the_clock: bool) -> Option<i128> {
        Some(if is_on_the_clock {
            (to - from) / i128::from(self.axis.tick)
        } else {
            self.instant(to)? - self.instant(from)?
        })
    }
}
