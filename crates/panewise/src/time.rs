//! The time axis: from any kind of time column to integer ticks, and back to the output's bounds.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::{string_to_datetime, string_to_time_nanoseconds};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, Int64Array};
use arrow_schema::{DataType, TimeUnit};
use chrono::{DateTime, FixedOffset, Utc};

use crate::error::refuse;
use crate::job::duration::{DAY, SECOND};
use crate::window::zone::first_instant;
use crate::{Error, Result};

/// A cast that fails rather than give null.
pub(crate) fn strict_cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// The integers that a column of times, dates or integers stores.
pub(crate) fn stored_integers(array: &dyn Array) -> Result<Int64Array> {
    // Even a cast to the same type builds the array anew, which a push of one row would feel.
    if let Some(integers) = array.as_primitive_opt::<Int64Type>() {
        return Ok(integers.clone());
    }
    Ok(strict_cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

/// The inverse of [`stored_integers`].
pub(crate) fn from_stored_integers(values: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    match to {
        DataType::Date32 | DataType::Time32(_) => strict_cast(&strict_cast(values, &DataType::Int32)?, to),
        _ => strict_cast(values, to),
    }
}

pub(crate) fn is_text(kind: &DataType) -> bool {
    matches!(kind, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
}

fn nanos_in(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => SECOND,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

fn unit_of(nanos: i64) -> TimeUnit {
    let units = [TimeUnit::Nanosecond, TimeUnit::Microsecond, TimeUnit::Millisecond];
    units.into_iter().find(|&unit| nanos_in(unit) == nanos).unwrap_or(TimeUnit::Second)
}

/// Nanoseconds since 1970 of an ISO time, and whether it carries an offset.
fn parse_iso(text: &str) -> Option<(i128, bool)> {
    let as_utc: DateTime<Utc> = string_to_datetime(&Utc, text).ok()?;
    let has_offset = text.len() > 16 && string_to_datetime(&FixedOffset::east_opt(3600)?, text).ok()? == as_utc;
    Some((
        i128::from(as_utc.timestamp()) * i128::from(SECOND) + i128::from(as_utc.timestamp_subsec_nanos()),
        has_offset,
    ))
}

#[derive(Clone, Debug)]
pub(crate) struct TimeAxis {
    /// Nanoseconds in one tick.
    pub tick: i64,
    /// The type of the output's bounds.
    pub bounds: DataType,
    /// `None` for wall-clock time.
    pub zone: Option<Tz>,
    /// Nanoseconds in one unit of a numeric column.
    unit: Option<i64>,
}

impl TimeAxis {
    /// `kinds` is the type of the time column, or those of a date and a time of day.
    pub fn new(kinds: &[DataType], unit: Option<i64>, tz: Option<&str>, name: &str) -> Result<Self> {
        use DataType::{Date32, Date64, Duration, Time32, Time64, Timestamp};
        let utc = |tick| (tick, Timestamp(unit_of(tick), Some("UTC".into())));
        let is_date = |kind: &DataType| is_text(kind) || matches!(kind, Date32 | Date64 | Timestamp(_, None));
        let (tick, mut bounds) = match (kinds, unit) {
            ([kind], Some(unit)) if kind.is_integer() || kind.is_null() => utc(unit),
            // A file with only a header.
            ([DataType::Null], None) => (1_000, Timestamp(TimeUnit::Microsecond, tz.map(Into::into))),
            ([kind], Some(unit)) if kind.is_floating() => utc(if unit > 1_000 { 1_000 } else { 1 }),
            ([kind], Some(_)) if kind.is_numeric() => utc(1),
            ([kind], None) if kind.is_numeric() => {
                refuse!("--time {name} is a number ({kind}); say what it counts with --time-unit min, s, ms, us or ns")
            }
            (_, Some(_)) => {
                refuse!("--time-unit is for numeric times, and --time {name} is {}; leave it out", kinds[0])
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
                "--time {name} has type {kinds:?}; it must be a timestamp, a date, a time of day, text, a number, \
                 or a date and a time of day"
            ),
        };
        match (&mut bounds, tz) {
            (_, None) => {}
            (Timestamp(_, Some(zone)), Some(tz)) => *zone = tz.into(),
            (_, Some(tz)) => refuse!(
                "--tz is ambiguous: {name} has no time zone, so it is wall-clock time already. Leave --tz out to use it \
                 as it is, or give it the zone it was recorded in: --time \"{name} at time zone 'UTC'\" --tz {tz}"
            ),
        }
        let zone = match &bounds {
            Timestamp(_, Some(zone)) => match zone.parse() {
                Ok(zone) => Some(zone),
                Err(_) => {
                    refuse!("{zone:?} is not a time zone; give --tz a name like Europe/Berlin or an offset like +05:30")
                }
            },
            _ => None,
        };
        Ok(Self { tick, bounds, zone, unit })
    }

    pub fn is_time_of_day(&self) -> bool {
        matches!(self.bounds, DataType::Time32(_) | DataType::Time64(_))
    }

    /// The ticks of a time column, or of a date column and a time-of-day column.
    pub fn read(&self, columns: &[ArrayRef]) -> Result<Int64Array> {
        let too_far = || Error::overflow("a time is out of the range of its unit; check --time-unit");
        let column = &columns[0];
        if let Some(time) = columns.get(1) {
            let days = stored_integers(&strict_cast(column, &DataType::Date32)?)?;
            let time = if is_text(time.data_type()) {
                strict_cast(time, &DataType::Time64(TimeUnit::Nanosecond))?
            } else {
                time.clone()
            };
            let midnights =
                days.try_unary::<_, Int64Type, _>(|day| day.checked_mul(DAY / self.tick).ok_or_else(too_far))?;
            return stored_integers(&arrow::compute::kernels::numeric::add(&midnights, &stored_integers(&time)?)?);
        }
        let per_unit = self.unit.unwrap_or(self.tick) / self.tick;
        match column.data_type() {
            kind if is_text(kind) => self.read_text(column),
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
        let read = |text: &str| match parse_iso(text) {
            None => Err(Error::Data(format!(
                "{text:?} is not an ISO time; give --time-format, or to_timestamp(…) in --time"
            ))),
            Some((_, false)) if self.zone.is_some() => Err(Error::Data(format!(
                "{text:?} has no offset, so --tz is ambiguous; give it a zone, as in --time \"t::timestamp at time zone 'UTC'\""
            ))),
            Some((nanos, _)) => nanos.try_into().map_err(|_| {
                Error::overflow(format!(
                    "{text:?} is outside the years 1678 to 2261; use to_timestamp_micros(…) in --time"
                ))
            }),
        };
        let texts = cast(column, &DataType::LargeUtf8)?;
        texts
            .as_string::<i64>()
            .iter()
            .map(|text| text.map(str::trim).filter(|text| !text.is_empty()).map(read).transpose())
            .collect()
    }

    /// Nanoseconds since 1970 of the time that was given for `flag`.
    pub fn parse(&self, flag: &str, text: &str) -> Result<i128> {
        let text = text.trim();
        let parsed = match (self.unit.zip(text.parse::<i64>().ok()), self.zone) {
            (Some((unit, count)), _) => Some(i128::from(unit) * i128::from(count)),
            _ if self.is_time_of_day() => string_to_time_nanoseconds(text).ok().map(Into::into),
            // Arrow wants the seconds, which people leave out.
            (_, zone) => {
                match parse_iso(text).or_else(|| parse_iso(&format!("{}:00{}", text.get(..16)?, text.get(16..)?))) {
                    Some((wall, false)) => first_instant(zone, wall),
                    instant => instant.map(|(nanos, _)| nanos),
                }
            }
        };
        let example = if self.is_time_of_day() { "09:30:00" } else { "2024-03-04 or 2024-03-04T09:30:00" };
        parsed.ok_or_else(|| Error::Job(format!("{flag} {text:?} is not a time; write one like {example}")))
    }

    /// The first tick at or after `nanos`, held within range.
    pub fn ceil(&self, nanos: i128) -> i64 {
        (-(-nanos).div_euclid(self.tick.into())).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// Ticks as a column of the bounds' type.
    pub fn write(&self, ticks: Vec<i64>) -> Result<ArrayRef> {
        let mut ticks = Int64Array::from(ticks);
        let too_far = || {
            Error::overflow(format!("a bound does not fit {}; use smaller windows or a coarser time unit", self.bounds))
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
        self.write(vec![tick])
            .ok()
            .and_then(|time| {
                ArrayFormatter::try_new(&time, &FormatOptions::default()).ok()?.value(0).try_to_string().ok()
            })
            .unwrap_or_else(|| tick.to_string())
    }
}
