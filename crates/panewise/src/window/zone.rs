//! From wall-clock time to real instants: the only time-zone look-up that the grids need.

use arrow::array::timezone::Tz;
use chrono::{DateTime, Offset, TimeZone};

use crate::job::duration::SECOND;

fn offset_at(zone: Tz, second: i64) -> Option<i64> {
    Some(
        zone.offset_from_utc_datetime(&DateTime::from_timestamp(second, 0)?.naive_utc()).fix().local_minus_utc().into(),
    )
}

/// What the clocks of `zone` show at `instant`. Both are nanoseconds since 1970.
pub(crate) fn wall_time(zone: Option<Tz>, instant: i128) -> Option<i128> {
    let Some(zone) = zone else { return Some(instant) };
    Some(instant + i128::from(offset_at(zone, instant.div_euclid(SECOND.into()).try_into().ok()?)? * SECOND))
}

/// The first instant at which the clocks of `zone` show `wall` or later: the earlier one when a
/// time comes twice, the end of the jump when it is skipped. `None` beyond the calendar's years.
pub(crate) fn first_instant(zone: Option<Tz>, wall: i128) -> Option<i128> {
    let Some(zone) = zone else { return Some(wall) };
    let second = i64::try_from(wall.div_euclid(SECOND.into())).ok()?;
    if let Some(offset) = zone.offset_from_local_datetime(&DateTime::from_timestamp(second, 0)?.naive_utc()).earliest()
    {
        return Some(wall - i128::from(offset.fix().local_minus_utc()) * i128::from(SECOND));
    }
    let (mut before, mut after) = (second - 86_400, second + 86_400);
    while after - before > 1 {
        let middle = before.midpoint(after);
        if middle + offset_at(zone, middle)? >= second { after = middle } else { before = middle }
    }
    Some(i128::from(after) * i128::from(SECOND))
}

/// [`first_instant`] in ticks, remembering recent answers.
#[derive(Clone, Debug)]
pub(crate) struct LocalClock {
    zone: Option<Tz>,
    tick: i128,
    known: Vec<Option<(i128, i128)>>,
}

impl LocalClock {
    /// A prime, so that whole days spread over all the places.
    const REMEMBERED: usize = 1021;

    pub fn new(zone: Option<Tz>, tick: i64) -> Self {
        Self { zone, tick: tick.into(), known: vec![None; Self::REMEMBERED] }
    }

    pub fn instant(&mut self, wall: i128) -> Option<i128> {
        let place = &mut self.known[(wall as u64 % Self::REMEMBERED as u64) as usize];
        if let Some((_, instant)) = place.filter(|(known, _)| *known == wall) {
            return Some(instant);
        }
        let instant = -(-first_instant(self.zone, wall)?).div_euclid(self.tick);
        *place = Some((wall, instant));
        Some(instant)
    }
}
