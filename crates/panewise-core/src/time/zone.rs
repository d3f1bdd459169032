//! Time zones, by the rules that jiff bundles. Arrow's own are out of date, so no named zone is left to them.

use std::sync::{Arc, LazyLock};

use arrow::array::timezone::Tz;
use arrow_array::{Array, ArrayRef, Int64Array};
use arrow_schema::DataType;
use chrono::{DateTime, FixedOffset, Offset as _, SecondsFormat, TimeZone as _};
use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase};

use super::casts::{from_stored_integers, nanos_in, stored_integers};
use crate::error::refuse;
use crate::job::duration::SECOND;
use crate::{Error, Message, Result, message};

/// Never the system's, so that a result does not depend on the machine.
static RULES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

/// 2100 in seconds since 1970. A zone's rules only repeat themselves after it.
const LAST_NEW_RULE: i64 = 4_102_444_800;

/// What becomes of a local time that the clocks showed twice, or skipped.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Ambiguous {
    /// It is an error.
    #[default]
    Refused,
    /// It is the earlier of the two instants that it could mean.
    Earlier,
    /// It is the later one.
    Later,
}

impl Ambiguous {
    /// The rest of a sentence that begins with such a time.
    pub fn refusal() -> Message {
        message!(
            "is ambiguous, because the clocks showed it twice or skipped it; give `--ambiguous earlier` or `--ambiguous later`"
        )
    }

    /// Chooses between the offsets that give the earlier and the later instant.
    pub(crate) fn choose(self, earlier: i32, later: i32) -> Option<i32> {
        match self {
            _ if earlier == later => Some(earlier),
            Self::Refused => None,
            Self::Earlier => Some(earlier),
            Self::Later => Some(later),
        }
    }
}

/// A named time zone, or a fixed offset.
#[derive(Clone, Debug)]
pub struct Zone {
    name: Arc<str>,
    rules: TimeZone,
}

/// The rules end with the year 9999, and their last offset holds beyond it.
fn within_rules(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or(if second < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

impl Zone {
    /// It takes the names that Arrow does, because the name goes into a column's type.
    pub fn named(name: &str) -> Result<Self> {
        let rules = name.parse::<Tz>().ok().and_then(|zone| match name.starts_with(['+', '-']) {
            true => {
                let seconds = zone.offset_from_utc_datetime(&DateTime::UNIX_EPOCH.naive_utc()).fix().local_minus_utc();
                Offset::from_seconds(seconds).ok().map(TimeZone::fixed)
            }
            false => RULES.get(name).ok(),
        });
        match rules {
            Some(rules) => Ok(Self { name: name.into(), rules }),
            None => refuse!("{name:?} is not a time zone; give a name like Europe/Berlin or an offset like +05:30"),
        }
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.name
    }

    /// The seconds by which its clocks are ahead of UTC, at a second since 1970.
    pub(crate) fn offset_at(&self, second: i64) -> i64 {
        self.rules.to_offset(within_rules(second)).seconds().into()
    }

    /// Whether its clocks are always those of `other`.
    pub fn is_like(&self, other: &Self) -> bool {
        self.name == other.name || (self.is_fixed() && other.is_fixed() && self.offset_at(0) == other.offset_at(0))
    }

    fn is_fixed(&self) -> bool {
        self.rules.following(Timestamp::MIN).next().is_none()
    }

    pub(crate) fn is_utc(&self) -> bool {
        self.is_fixed() && self.offset_at(0) == 0
    }

    /// What each of its offsets since 1970 leaves when divided by `period`, if all leave the same. Both are in
    /// nanoseconds. Earlier offsets do not count, since nearly every zone began with the sun's time at some town.
    pub fn common_remainder(&self, period: i64) -> Option<i64> {
        let remainder = |offset: Offset| (i64::from(offset.seconds()) * SECOND).rem_euclid(period);
        let first = remainder(self.rules.to_offset(Timestamp::UNIX_EPOCH));
        let changes = self.rules.following(Timestamp::UNIX_EPOCH);
        let mut changes = changes.take_while(|change| change.timestamp().as_second() < LAST_NEW_RULE);
        changes.all(|change| remainder(change.offset()) == first).then_some(first)
    }

    fn offsets_showing(&self, wall_second: i64) -> AmbiguousOffset {
        self.rules.to_ambiguous_timestamp(Offset::UTC.to_datetime(within_rules(wall_second))).offset()
    }

    /// The offsets of the earlier and the later instant that a wall-clock time could mean. They are equal
    /// unless the clocks showed it twice or skipped it.
    pub(crate) fn possible_offsets(&self, wall_second: i64) -> (i32, i32) {
        match self.offsets_showing(wall_second) {
            AmbiguousOffset::Unambiguous { offset } => (offset.seconds(), offset.seconds()),
            AmbiguousOffset::Fold { before, after } => (before.seconds(), after.seconds()),
            AmbiguousOffset::Gap { before, after } => (after.seconds(), before.seconds()),
        }
    }

    /// The seconds by which its clocks are ahead of UTC when they show a second since 1970.
    pub(crate) fn offset_showing(&self, wall_second: i64, ambiguous: Ambiguous) -> Result<i64> {
        let (earlier, later) = self.possible_offsets(wall_second);
        let Some(offset) = ambiguous.choose(earlier, later) else {
            let time = DateTime::from_timestamp(wall_second, 0).unwrap_or_default().naive_utc();
            return Err(Error::Data(message!("{time} in {} {}", self.name, Ambiguous::refusal())));
        };
        Ok(offset.into())
    }

    /// The first instant at which its clocks show `wall` or later. Both are nanoseconds since 1970.
    /// `None` beyond the calendar's years.
    pub(crate) fn first_instant(&self, wall: i128) -> Option<i128> {
        let second = DateTime::from_timestamp(wall.div_euclid(SECOND.into()).try_into().ok()?, 0)?.timestamp();
        match self.offsets_showing(second) {
            AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Fold { before: offset, .. } => {
                Some(wall - i128::from(offset.seconds()) * i128::from(SECOND))
            }
            AmbiguousOffset::Gap { after, .. } => {
                let jump = self.rules.following(within_rules(second - i64::from(after.seconds()))).next()?;
                Some(i128::from(jump.timestamp().as_second()) * i128::from(SECOND))
            }
        }
    }

    /// The instant of a wall-clock time, both in ticks of `tick` nanoseconds.
    pub(crate) fn instant(&self, wall: i64, tick: i64, ambiguous: Ambiguous) -> Result<i64> {
        let per_second = (SECOND / tick).max(1);
        let offset = self.offset_showing(wall.div_euclid(per_second), ambiguous)?;
        wall.checked_sub(offset * per_second).ok_or_else(too_far)
    }

    /// What its clocks show at an instant, both in ticks of `tick` nanoseconds.
    pub(crate) fn wall(&self, instant: i64, tick: i64) -> Result<i64> {
        let per_second = (SECOND / tick).max(1);
        instant.checked_add(self.offset_at(instant.div_euclid(per_second)) * per_second).ok_or_else(too_far)
    }

    /// Timestamps without a zone as the instants at which its clocks show them, and those with one as
    /// what its clocks show: SQL's `AT TIME ZONE`.
    pub fn convert(&self, times: &dyn Array, ambiguous: Ambiguous) -> Result<ArrayRef> {
        let DataType::Timestamp(unit, zone) = times.data_type() else {
            return Err(Error::Data(message!("{} is not a timestamp", times.data_type())));
        };
        let ticks = stored_integers(times)?;
        let tick = nanos_in(*unit);
        let converted: Int64Array = match zone {
            Some(_) => ticks.try_unary(|instant| self.wall(instant, tick))?,
            None => ticks.try_unary(|wall| self.instant(wall, tick, ambiguous))?,
        };
        from_stored_integers(&converted, &DataType::Timestamp(*unit, zone.is_none().then(|| self.name.clone())))
    }

    /// An instant, in nanoseconds since 1970, with its offset. `None` beyond the calendar's years.
    pub(crate) fn date_time(&self, nanos: i128) -> Option<DateTime<FixedOffset>> {
        let second = nanos.div_euclid(SECOND.into()).try_into().ok()?;
        let instant = DateTime::from_timestamp(second, nanos.rem_euclid(SECOND.into()) as u32)?;
        let offset = FixedOffset::east_opt(self.offset_at(second) as i32)?;
        instant.naive_utc().checked_add_offset(offset)?;
        Some(instant.with_timezone(&offset))
    }

    /// The same as RFC 3339 text.
    pub fn show(&self, nanos: i128) -> Option<String> {
        Some(self.date_time(nanos)?.to_rfc3339_opts(SecondsFormat::AutoSi, true))
    }
}

pub(crate) fn too_far() -> Error {
    Error::overflow("a time is out of the range of its unit in that zone")
}
