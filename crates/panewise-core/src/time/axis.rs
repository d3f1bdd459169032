//! The time axis: from any kind of time column to integer ticks, and back to the output's bounds.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::compute::{cast, max, min};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, Int64Array};
use arrow_schema::{DataType, TimeUnit};

use super::casts::{from_stored_integers, is_text, nanos_in, stored_integers, strict_cast};
use super::grammar::{self, Moment, certain};
use super::unit::Unit;
use super::zone::{Ambiguous, Zone};
use crate::error::refuse;
use crate::job::duration::{DAY, SECOND};
use crate::{Error, Job, Message, Result, message};

const MILLISECOND: i64 = 1_000_000;
/// The years 1 to 9999, in seconds since 1970. A number beyond them was surely in another unit.
const PLAUSIBLE: Range<i64> = -62_135_596_800..253_402_300_800;
/// The years 2000 to 2099, likewise.
const RECENT: Range<i64> = 946_684_800..4_102_444_800;
/// Excel's number for 1970-01-01.
const EXCEL_EPOCH: f64 = 25_569.0;

const MIXED: &str =
    "is not like the others, of which some have a zone and some are wall-clock time; give all an offset";

fn unit_of(nanos: i64) -> TimeUnit {
    let units = [TimeUnit::Nanosecond, TimeUnit::Microsecond, TimeUnit::Millisecond];
    units.into_iter().find(|&unit| nanos_in(unit) == nanos).unwrap_or(TimeUnit::Second)
}

/// Reads each text that is neither null nor blank.
fn each_text(column: &ArrayRef, mut read: impl FnMut(&str) -> Result<i64>) -> Result<Int64Array> {
    let texts = cast(column, &DataType::LargeUtf8)?;
    let texts = texts.as_string::<i64>().iter().map(|text| text.map(str::trim).filter(|text| !text.is_empty()));
    texts.map(|text| text.map(&mut read).transpose()).collect()
}

fn unreadable(text: &str, what: &str) -> Error {
    Error::Data(message!(
        "{text:?} is not {what} that reads only one way; give --time-format, or to_timestamp(…) in --time"
    ))
}

fn too_far() -> Error {
    Error::overflow(message!("a time is out of the range of its unit; check --time-unit"))
}

fn excel_millis(days: f64) -> Result<i64> {
    let per_day = (DAY / MILLISECOND) as f64;
    let millis = (days * per_day).round() - EXCEL_EPOCH * per_day;
    if millis.abs() < 9e18 { Ok(millis as i64) } else { Err(too_far()) }
}

#[derive(Clone, Debug)]
pub(crate) struct TimeAxis {
    /// Nanoseconds in one tick.
    pub tick: i64,
    /// The type of the output's bounds.
    pub bounds: DataType,
    /// `None` for wall-clock time.
    pub zone: Option<Zone>,
    /// That of a numeric column.
    unit: Option<Unit>,
    /// The zone of the clocks that a date and a time of day, or Excel's days, were read from.
    recorded_in: Option<Zone>,
    ambiguous: Ambiguous,
    /// For text: whether the times so far had offsets, once there has been one.
    text_has_offsets: Option<Arc<OnceLock<bool>>>,
}

impl TimeAxis {
    /// `kinds` is the type of the job's time column, or those of a date and a time of day.
    pub fn new(kinds: &[DataType], job: &Job) -> Result<Self> {
        use DataType::{Date32, Date64, Duration, Time32, Time64, Timestamp};
        // Of two inputs, a unit is for each whose time is a number.
        let may_be_number = matches!(kinds, [kind] if kind.is_numeric() || kind.is_null());
        let unit = job.time.unit.filter(|_| may_be_number || job.side.is_none());
        let tz = job.time.tz.as_deref();
        let name = job.time.formula.as_deref().unwrap_or("time");
        let utc = |tick| (tick, Timestamp(unit_of(tick), Some("UTC".into())));
        let is_date = |kind: &DataType| is_text(kind) || matches!(kind, Date32 | Date64 | Timestamp(_, None));
        let (tick, mut bounds) = match (kinds, unit) {
            ([kind], Some(Unit::Excel)) if kind.is_numeric() || kind.is_null() => {
                (MILLISECOND, Timestamp(TimeUnit::Millisecond, None))
            }
            ([kind], Some(Unit::Nanos(unit))) if kind.is_integer() || kind.is_null() => utc(unit),
            // A file with only a header.
            ([DataType::Null], None) => (1_000, Timestamp(TimeUnit::Microsecond, tz.map(Into::into))),
            ([kind], Some(Unit::Nanos(unit))) if kind.is_floating() => utc(if unit > 1_000 { 1_000 } else { 1 }),
            ([kind], Some(_)) if kind.is_numeric() => utc(1),
            ([kind], None) if kind.is_numeric() => {
                refuse!(
                    "`--time {name}` is a number ({kind}); say what it counts since 1970 with `--time-unit min`, s, ms, us or ns. \
                 For Excel's serial dates give `--time-unit excel`, and for digits like 20240130 `--time-format %Y%m%d`"
                )
            }
            (_, Some(_)) => {
                refuse!("--time-unit is for numeric times, and `--time {name}` is {}; leave it out", kinds[0])
            }
            ([kind @ (Timestamp(unit, _) | Time32(unit) | Time64(unit) | Duration(unit))], _) => {
                (nanos_in(*unit), kind.clone())
            }
            ([kind @ (Date32 | Date64)], _) => (DAY, kind.clone()),
            ([kind], _) if is_text(kind) => (1, Timestamp(TimeUnit::Nanosecond, tz.map(Into::into))),
            ([date, Time32(unit) | Time64(unit) | Duration(unit)], _) if is_date(date) => {
                (nanos_in(*unit), Timestamp(*unit, None))
            }
            ([date, time], _) if is_date(date) && is_text(time) => (1, Timestamp(TimeUnit::Nanosecond, None)),
            _ => refuse!(
                "`--time {name}` has type {kinds:?}; it must be a timestamp, a date, a time of day, text, a number, \
                 or a date and a time of day. For digits like 20240130 and 1610, give `--time-format '%Y%m%d %H%M'`"
            ),
        };
        let recorded_in = job.time.recorded_in.as_deref().map(Zone::named).transpose()?;
        if let (Timestamp(_, zone), Some(recorded_in)) = (&mut bounds, &recorded_in) {
            *zone = Some(recorded_in.name().clone());
        }
        match (&mut bounds, tz) {
            (_, None) => {}
            (Timestamp(_, Some(zone)), Some(tz)) => *zone = tz.into(),
            (_, Some(tz)) => refuse!(
                "--tz is ambiguous: {name} has no time zone, so it is wall-clock time already. Leave --tz out to use it \
                 as it is, or give it the zone it was recorded in: `--time \"{name} at time zone 'UTC'\"` `--tz {tz}`"
            ),
        }
        let zone = match &bounds {
            Timestamp(_, Some(zone)) => Some(Zone::named(zone).map_err(|error| error.within(message!("--tz")))?),
            _ => None,
        };
        let text_has_offsets = matches!(kinds, [kind] if is_text(kind) || kind.is_null()).then(Arc::default);
        Ok(Self { tick, bounds, zone, unit, recorded_in, ambiguous: job.time.ambiguous, text_has_offsets })
    }

    /// The axis on which the times of two sides are compared, which has the shorter tick. Text on one side is from
    /// then on held to what the other has: offsets, or wall-clock time.
    pub fn shared_by(events: &mut Self, probes: &mut Self) -> Result<Self> {
        events.follow(probes);
        probes.follow(events);
        let is_duration = |axis: &Self| matches!(axis.bounds, DataType::Duration(_));
        if events.is_time_of_day() != probes.is_time_of_day() || is_duration(events) != is_duration(probes) {
            refuse!(
                "the time is {} in the events and {} in the probes; give both one kind with --time and --probe-time",
                events.bounds,
                probes.bounds
            );
        }
        if events.zone.is_some() != probes.zone.is_some() {
            let [zoned, wall] = if events.zone.is_some() { ["events", "probes"] } else { ["probes", "events"] };
            let flag = if events.zone.is_some() { message!("--probe-time") } else { message!("--time") };
            refuse!(
                "the time of the {zoned} has a zone, and that of the {wall} is wall-clock time; give it the zone that \
                 it was recorded in, as in {}",
                flag.with_value("\"t at time zone 'UTC'\"")
            );
        }
        let mut shared = if events.tick < probes.tick { events.clone() } else { probes.clone() };
        shared.unit = events.unit.or(probes.unit);
        shared.take_zone(probes);
        Ok(shared)
    }

    /// If its times are text, which may have offsets or not, expects what `other` has.
    fn follow(&mut self, other: &Self) {
        if self.text_has_offsets.is_some() && self.zone.is_none() {
            let is_zoned = other.zone.is_some();
            self.text_has_offsets = other.text_has_offsets.clone().or_else(|| Some(Arc::new(is_zoned.into())));
            self.take_zone(other);
        }
    }

    fn take_zone(&mut self, other: &Self) {
        if let (DataType::Timestamp(_, name), Some(zone)) = (&mut self.bounds, &other.zone) {
            *name = if let DataType::Timestamp(_, own) = &other.bounds { own.clone() } else { None };
            self.zone = Some(zone.clone());
        }
    }

    /// Whether its times are numbers.
    pub fn has_unit(&self) -> bool {
        self.unit.is_some()
    }

    pub fn is_time_of_day(&self) -> bool {
        matches!(self.bounds, DataType::Time32(_) | DataType::Time64(_))
    }

    /// The ticks of a time column, or of a date column and a time-of-day column.
    pub fn read(&self, columns: &[ArrayRef]) -> Result<Int64Array> {
        let ticks = match columns {
            [date, time] => self.read_pair(date, time)?,
            _ => self.read_one(&columns[0])?,
        };
        if self.unit.is_some() {
            self.check_years(&ticks)?;
        }
        match &self.recorded_in {
            Some(zone) => ticks.try_unary(|wall| zone.instant(wall, self.tick, self.ambiguous)),
            None => Ok(ticks),
        }
    }

    fn read_pair(&self, date: &ArrayRef, time: &ArrayRef) -> Result<Int64Array> {
        let day_of = |text: &str| {
            let day = certain(text).and_then(|moment| moment.day).or_else(|| grammar::compact_date(text.as_bytes()));
            day.map(i64::from).ok_or_else(|| unreadable(text, "a date"))
        };
        let nanos_of = |text: &str| {
            let moment = certain(text).filter(|moment| moment.day.is_none());
            moment.and_then(|moment| moment.nanos).ok_or_else(|| unreadable(text, "a time of day"))
        };
        let days = match is_text(date.data_type()) {
            true => each_text(date, day_of)?,
            false => stored_integers(&strict_cast(date, &DataType::Date32)?)?,
        };
        let times = if is_text(time.data_type()) { each_text(time, nanos_of)? } else { stored_integers(time)? };
        let midnights =
            days.try_unary::<_, Int64Type, _>(|day| day.checked_mul(DAY / self.tick).ok_or_else(too_far))?;
        stored_integers(&arrow::compute::kernels::numeric::add(&midnights, &times)?)
    }

    fn lies_in(&self, years: Range<i64>, ticks: i128) -> bool {
        let second = ticks.saturating_mul(self.tick.into()).div_euclid(SECOND.into());
        (i128::from(years.start)..years.end.into()).contains(&second)
    }

    /// Numbers that are in a shorter unit than the one stated give absurd years.
    fn check_years(&self, ticks: &Int64Array) -> Result<()> {
        if [min(ticks), max(ticks)].into_iter().flatten().any(|ticks| !self.lies_in(PLAUSIBLE, ticks.into())) {
            return Err(Error::overflow(message!(
                "a time lies outside the years 1 to 9999; check --time-unit, for every input"
            )));
        }
        Ok(())
    }

    /// The tick at which this century begins, if times are numbers that could be in a longer unit.
    pub fn start_of_century(&self) -> Option<i64> {
        matches!(self.unit, Some(Unit::Nanos(..SECOND))).then(|| RECENT.start * (SECOND / self.tick))
    }

    /// Refuses a time early in 1970 that would be of this century in a longer unit.
    pub fn check_unit(&self, time: i64) -> Result<()> {
        let Some(Unit::Nanos(unit)) = self.unit else { return Ok(()) };
        for (name, longer) in [("s", SECOND), ("ms", MILLISECOND), ("us", 1_000)] {
            if longer > unit && self.lies_in(RECENT, i128::from(time) * i128::from(longer / unit)) {
                let own = if unit == MILLISECOND {
                    "millis"
                } else if unit == 1_000 {
                    "micros"
                } else {
                    "nanos"
                };
                return Err(Error::Evaluation {
                    place: message!("--time"),
                    detail: message!(
                        "a time is {}, and would be of this century under `--time-unit {name}`; give that for such an input. \
                         If 1970 is meant, write to_timestamp_{own}(…) in --time, with no unit",
                        self.show(time)
                    ),
                });
            }
        }
        Ok(())
    }

    fn read_one(&self, column: &ArrayRef) -> Result<Int64Array> {
        let per_unit = if let Some(Unit::Nanos(unit)) = self.unit { unit / self.tick } else { 1 };
        match column.data_type() {
            kind if is_text(kind) => self.read_text(column),
            _ if self.unit == Some(Unit::Excel) => {
                cast(column, &DataType::Float64)?.as_primitive::<Float64Type>().try_unary(excel_millis)
            }
            kind if kind.is_floating() => {
                cast(column, &DataType::Float64)?.as_primitive::<Float64Type>().try_unary(|time| {
                    // The whole part is exact; only the fraction is rounded to a tick.
                    let whole = (time.abs() < 9e18).then(|| (time.trunc() as i64).checked_mul(per_unit)).flatten();
                    whole
                        .and_then(|whole| whole.checked_add((time.fract() * per_unit as f64).round() as i64))
                        .ok_or_else(too_far)
                })
            }
            kind if kind.is_decimal() => {
                strict_cast(column, &DataType::Decimal128(38, 9))?.as_primitive::<Decimal128Type>().try_unary(|time| {
                    let ticks = time.checked_mul(per_unit.into()).map(|time| time.div_euclid(SECOND.into()));
                    ticks.and_then(|ticks| ticks.try_into().ok()).ok_or_else(too_far)
                })
            }
            DataType::Date64 => Ok(stored_integers(column)?.unary(|millis| millis.div_euclid(DAY / 1_000_000))),
            _ => stored_integers(column).map_err(|_| too_far()),
        }
    }

    fn read_text(&self, column: &ArrayRef) -> Result<Int64Array> {
        let known = self.text_has_offsets.as_deref();
        let mut has_offsets = known.and_then(OnceLock::get).copied();
        let ticks = each_text(column, |text| {
            let refused = |cause: Message| Error::Data(message!("{text:?} {cause}"));
            let moment =
                certain(text).filter(|moment| moment.day.is_some()).ok_or_else(|| unreadable(text, "a time"))?;
            let moment = moment.settled(self.ambiguous).ok_or_else(|| refused(Ambiguous::refusal()))?;
            self.check_offset(moment, &mut has_offsets).map_err(refused)?;
            moment.count(1).ok_or_else(|| {
                Error::overflow(message!(
                    "{text:?} is outside the years 1678 to 2261; use to_timestamp_micros(…) in --time"
                ))
            })
        })?;
        // Another thread may have read the other kind meanwhile.
        match known.zip(has_offsets) {
            Some((known, own)) if *known.get_or_init(|| own) != own => Err(Error::Data(message!("a time {MIXED}"))),
            _ => Ok(ticks),
        }
    }

    /// The bounds' type is fixed before any text is read, so without `--tz` they cannot show an offset.
    fn check_offset(&self, moment: Moment, has_offsets: &mut Option<bool>) -> Result<(), Message> {
        match (moment.offset, &self.zone) {
            (None, Some(_)) => Err(message!(
                "has no offset, so --tz is ambiguous; give it a zone, as in `--time \"t::timestamp at time zone 'UTC'\"`"
            )),
            (Some(offset), None) if offset != 0 => {
                Err(message!("has an offset but no zone; give --tz for the zone of the windows, as in `--tz UTC`"))
            }
            (offset, _) if *has_offsets.get_or_insert(offset.is_some()) != offset.is_some() => Err(MIXED.into()),
            _ => Ok(()),
        }
    }

    /// The first instant at which the axis's clocks show `wall` or later: the earlier one when a time
    /// comes twice, the end of the jump when it is skipped. Both are nanoseconds since 1970.
    pub fn first_instant(&self, wall: i128) -> Option<i128> {
        self.zone.as_ref().map_or(Some(wall), |zone| zone.first_instant(wall))
    }

    /// What the axis's clocks show at `instant`.
    pub fn wall_time(&self, instant: i128) -> Option<i128> {
        let second = instant.div_euclid(SECOND.into()).try_into().ok()?;
        Some(instant + i128::from(self.zone.as_ref().map_or(0, |zone| zone.offset_at(second) * SECOND)))
    }

    /// Nanoseconds since 1970 of the time that was given for `flag`.
    pub fn parse(&self, flag: &Message, text: &str) -> Result<i128> {
        let text = text.trim();
        let given = flag.with_value(&format!("{text:?}"));
        let parsed = match (self.unit, certain(text)) {
            (_, Some(moment)) if moment.day.is_none() != self.is_time_of_day() => None,
            (_, Some(moment)) => self.instant_of(moment).map_err(|cause| Error::Job(message!("{given} {cause}")))?,
            (Some(Unit::Nanos(unit)), None) => {
                text.parse::<i64>().ok().map(|count| i128::from(unit) * i128::from(count))
            }
            (Some(Unit::Excel), None) => {
                let millis = text.parse().ok().and_then(|days| excel_millis(days).ok());
                millis.and_then(|millis| self.first_instant(i128::from(millis) * i128::from(MILLISECOND)))
            }
            (None, None) => text.parse::<i64>().ok().filter(|_| self.is_time_of_day()).map(Into::into),
        };
        let example = if self.is_time_of_day() { "09:30:00" } else { "2024-03-04 or 2024-03-04T09:30:00" };
        parsed.ok_or_else(|| Error::Job(message!("{given} is not a time; write one like {example}")))
    }

    /// Nanoseconds since 1970 of a time that an option gives. `None` beyond the calendar's years.
    fn instant_of(&self, moment: Moment) -> Result<Option<i128>, Message> {
        let moment = moment.settled(self.ambiguous).ok_or_else(Ambiguous::refusal)?;
        let nanos = moment.total_nanos();
        match (moment.offset, &self.zone) {
            (Some(_), None) if self.text_has_offsets.is_none() => Err(message!(
                "has a zone, and the job's times are wall-clock time; leave its offset out, or give them a zone with at time zone in --time"
            )),
            (Some(_), _) => Ok(Some(nanos)),
            (None, Some(zone)) if moment.nanos.is_some() => {
                let offset = zone.offset_showing(nanos.div_euclid(SECOND.into()) as i64, self.ambiguous);
                Ok(Some(nanos - i128::from(offset.map_err(|_| Ambiguous::refusal())? * SECOND)))
            }
            // A date begins at its first real instant.
            (None, _) => Ok(self.first_instant(nanos)),
        }
    }

    /// The first tick at or after `nanos`, held within range.
    pub fn ceil(&self, nanos: i128) -> i64 {
        (-(-nanos).div_euclid(self.tick.into())).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// Ticks as a column of the bounds' type.
    pub fn write(&self, ticks: Vec<i64>) -> Result<ArrayRef> {
        let mut ticks = Int64Array::from(ticks);
        let too_far = || {
            Error::overflow(message!(
                "a bound does not fit {}; use smaller windows or a coarser time unit",
                self.bounds
            ))
        };
        let stored = match self.bounds {
            DataType::Date64 => 1_000_000,
            DataType::Timestamp(unit, _) => nanos_in(unit),
            _ => self.tick,
        };
        if self.is_time_of_day() {
            ticks = ticks.unary(|tick| tick.rem_euclid(DAY / self.tick));
        } else if stored != self.tick {
            ticks = ticks.try_unary(|tick| tick.checked_mul(self.tick / stored).ok_or_else(too_far))?;
        }
        from_stored_integers(&(Arc::new(ticks) as ArrayRef), &self.bounds).map_err(|_| too_far())
    }

    /// A time as messages show it.
    pub fn show(&self, tick: i64) -> String {
        let shown = match &self.zone {
            Some(zone) => zone.show(i128::from(tick) * i128::from(self.tick)),
            None => self.write(vec![tick]).ok().and_then(|time| {
                ArrayFormatter::try_new(&time, &FormatOptions::default()).ok()?.value(0).try_to_string().ok()
            }),
        };
        shown.unwrap_or_else(|| tick.to_string())
    }
}
