//! Time zones, by the rules that jiff bundles. Arrow's own rules are no longer kept up to date.

use std::sync::{Arc, LazyLock};

use arrow::array::timezone::Tz;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, Int64Array};
use arrow_schema::DataType;
use chrono::{DateTime, FixedOffset, Offset as _, SecondsFormat, TimeZone as _};
use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase};

use super::casts::{from_stored_integers, nanos_in, stored_integers};
use crate::error::refuse;
use crate::job::duration::SECOND;
use crate::warnings::Warnings;
use crate::{Error, Result};

/// Never the system's, so that a result does not depend on the machine.
static RULES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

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

    fn offsets_showing(&self, wall_second: i64) -> AmbiguousOffset {
        self.rules.to_ambiguous_timestamp(Offset::UTC.to_datetime(within_rules(wall_second))).offset()
    }

    /// The offset at which its clocks show a time, if they do so exactly once.
    pub(crate) fn only_offset_showing(&self, wall_second: i64) -> Option<i32> {
        match self.offsets_showing(wall_second) {
            AmbiguousOffset::Unambiguous { offset } => Some(offset.seconds()),
            _ => None,
        }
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

    /// The instants of wall-clock times, both in ticks of `tick` nanoseconds. As in SQL, a time that
    /// comes twice is the later one, and one that is skipped has the offset from before the jump.
    pub(crate) fn instants(&self, walls: &Int64Array, tick: i64, warnings: &Warnings) -> Result<Int64Array> {
        let per_second = (SECOND / tick).max(1);
        let name = &self.name;
        walls.try_unary::<_, Int64Type, _>(|wall| {
            let second = wall.div_euclid(per_second);
            let doubt = |what: &str| {
                let time = DateTime::from_timestamp(second, 0).unwrap_or_default().naive_utc();
                warnings.note_at(&format!("clock change in {name}"), second, || {
                    format!(
                        "{time} is ambiguous in {name}, {what}; to be sure, save the times with their offsets or in UTC"
                    )
                });
            };
            let offset = match self.offsets_showing(second) {
                AmbiguousOffset::Unambiguous { offset } => offset,
                AmbiguousOffset::Fold { after, .. } => {
                    doubt("whose clocks show it twice, and all such times are taken as the later one");
                    after
                }
                AmbiguousOffset::Gap { before, .. } => {
                    doubt("whose clocks skip it, and it is read as if they had not changed yet");
                    before
                }
            };
            wall.checked_sub(i64::from(offset.seconds()) * per_second).ok_or_else(too_far)
        })
    }

    /// Timestamps without a zone as the instants at which its clocks show them, and those with one as
    /// what its clocks show: SQL's `AT TIME ZONE`.
    pub fn convert(&self, times: &dyn Array, warnings: &Warnings) -> Result<ArrayRef> {
        let DataType::Timestamp(unit, zone) = times.data_type() else {
            return Err(Error::Data(format!("{} is not a timestamp", times.data_type())));
        };
        let ticks = stored_integers(times)?;
        let tick = nanos_in(*unit);
        let per_second = SECOND / tick;
        let shown = |instant: i64| {
            instant.checked_add(self.offset_at(instant.div_euclid(per_second)) * per_second).ok_or_else(too_far)
        };
        let converted = if zone.is_some() { ticks.try_unary(shown)? } else { self.instants(&ticks, tick, warnings)? };
        from_stored_integers(&converted, &DataType::Timestamp(*unit, zone.is_none().then(|| self.name.clone())))
    }

    /// An instant, in nanoseconds since 1970, as RFC 3339 text. `None` beyond the calendar's years.
    pub fn show(&self, nanos: i128) -> Option<String> {
        let second = nanos.div_euclid(SECOND.into()).try_into().ok()?;
        let instant = DateTime::from_timestamp(second, nanos.rem_euclid(SECOND.into()) as u32)?;
        let offset = FixedOffset::east_opt(self.offset_at(second) as i32)?;
        instant.naive_utc().checked_add_offset(offset)?;
        Some(instant.with_timezone(&offset).to_rfc3339_opts(SecondsFormat::AutoSi, true))
    }
}

fn too_far() -> Error {
    Error::overflow("a time is out of the range of its unit in that zone")
}
