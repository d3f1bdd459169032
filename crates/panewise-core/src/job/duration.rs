//! Durations as users write them: `250ms`, `1h30m`, `2 weeks`.

use crate::Result;
use crate::error::refuse;
use crate::message::{Message, NamesOptions};

pub(crate) const SECOND: i64 = 1_000_000_000;
pub(crate) const DAY: i64 = 86_400 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Length {
    /// Elapsed nanoseconds.
    Elapsed(i128),
    Days(i64),
    /// Like days, but counted from a Monday.
    Weeks(i64),
    Months(i64),
}

/// A duration, with the words that it was given in.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub length: Length,
    /// The flag and the text as typed, for messages.
    quoted: Message,
}

const UNITS: &[(&[&str], Length)] = &[
    (&["ns", "nanosecond", "nanoseconds"], Length::Elapsed(1)),
    (&["us", "µs", "μs", "microsecond", "microseconds"], Length::Elapsed(1_000)),
    (&["ms", "millisecond", "milliseconds"], Length::Elapsed(1_000_000)),
    (&["s", "sec", "secs", "second", "seconds"], Length::Elapsed(SECOND as i128)),
    (&["m", "min", "mins", "minute", "minutes"], Length::Elapsed(60 * SECOND as i128)),
    (&["h", "hr", "hrs", "hour", "hours"], Length::Elapsed(3600 * SECOND as i128)),
    (&["d", "day", "days"], Length::Days(1)),
    (&["w", "week", "weeks"], Length::Weeks(1)),
    (&["mo", "month", "months"], Length::Months(1)),
    (&["y", "year", "years"], Length::Months(12)),
];

impl Length {
    /// Nanoseconds, taking a day as 24 hours. Months have none.
    pub fn nanos(self) -> Option<i128> {
        match self {
            Self::Elapsed(nanos) => Some(nanos),
            Self::Months(_) => None,
            _ => self.days().map(|days| i128::from(days) * i128::from(DAY)),
        }
    }

    pub fn days(self) -> Option<i64> {
        match self {
            Self::Days(days) => Some(days),
            Self::Weeks(weeks) => Some(weeks * 7),
            _ => None,
        }
    }

    /// Nanoseconds, taking a month as the shortest one.
    pub fn least_nanos(self) -> i128 {
        match self {
            Self::Months(months) => i128::from(months) * 28 * i128::from(DAY),
            _ => self.nanos().unwrap_or_default(),
        }
    }

    /// This unit times the decimal `number`, if that is exact and of a sane size.
    fn times(self, number: &str) -> Option<Self> {
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        let scale = 10_i128.checked_pow(fraction.len().try_into().ok()?)?;
        let count = i32::try_from(digits / scale).ok().filter(|_| digits % scale == 0).map(i64::from);
        match (self, count) {
            (Self::Days(_), Some(count)) => Some(Self::Days(count)),
            (Self::Weeks(_), Some(count)) => Some(Self::Weeks(count)),
            (Self::Months(months), Some(count)) => Some(Self::Months(count * months)),
            _ => {
                let nanos = self.nanos()?.checked_mul(digits)?;
                (nanos % scale == 0 && nanos / scale < 1 << 100).then(|| Self::Elapsed(nanos / scale))
            }
        }
    }

    fn plus(self, other: Self) -> Option<Self> {
        match (self, other, self.days().zip(other.days())) {
            (Self::Months(a), Self::Months(b), _) => Some(Self::Months(a + b)),
            (_, _, Some((a, b))) => Some(Self::Days(a + b)),
            _ => Some(Self::Elapsed(self.nanos()? + other.nanos()?)),
        }
    }

    fn negated(self) -> Self {
        match self {
            Self::Elapsed(nanos) => Self::Elapsed(-nanos),
            Self::Days(days) => Self::Days(-days),
            Self::Weeks(weeks) => Self::Weeks(-weeks),
            Self::Months(months) => Self::Months(-months),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        if text == "0" {
            return Some(Self::Elapsed(0));
        }
        let mut rest = Some(text).filter(|text| text.len() <= 200)?;
        let mut total = None::<Self>;
        while !rest.is_empty() {
            let (number, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
            let after = after.trim_start();
            let (word, after) = after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
            // `M` is a month in pandas and DolphinDB and a minute elsewhere, so it is neither here.
            let (_, unit) =
                UNITS.iter().find(|(names, _)| word != "M" && names.contains(&word.to_lowercase().as_str()))?;
            let part = unit.times(number)?;
            total = Some(total.map_or(Some(part), |total| total.plus(part))?);
            rest = after.trim_start();
        }
        total
    }
}

impl Span {
    /// Parses a duration of either sign, given for `flag`.
    pub fn signed(flag: &Message, text: &str) -> Result<Self> {
        let trimmed = text.trim();
        let length = match trimmed.strip_prefix('-') {
            Some(rest) => Length::parse(rest).map(Length::negated),
            None => Length::parse(trimmed.strip_prefix('+').unwrap_or(trimmed)),
        };
        match length {
            Some(length) => Ok(Self { length, quoted: flag.with_value(trimmed) }),
            None => refuse!(
                "{} is not a duration; write one like 250ms, 90s, 1h30m or 0 \
                 (units: ns us ms s m h d w mo y; months do not mix with smaller units)",
                flag.with_value(&format!("{text:?}"))
            ),
        }
    }

    pub fn parse(flag: &Message, text: &str) -> Result<Self> {
        let span = Self::signed(flag, text)?;
        if span.length.least_nanos() < 0 {
            refuse!("{span} must not be negative");
        }
        Ok(span)
    }

    pub fn positive(flag: &Message, text: &str) -> Result<Self> {
        let span = Self::signed(flag, text)?;
        if span.length.least_nanos() <= 0 {
            refuse!("{span} must be more than 0");
        }
        Ok(span)
    }

    pub fn negated(self) -> Self {
        Self { length: self.length.negated(), ..self }
    }

    /// How long after `start` it is, if both are offsets that are counted in the same way.
    pub fn since(&self, start: &Self) -> Option<Self> {
        Some(Self { length: self.length.plus(start.length.negated())?, quoted: self.quoted.clone() })
    }

    /// The length in ticks of `tick` nanoseconds, taking a day as 24 hours.
    pub fn ticks(&self, tick: i64) -> Result<i64> {
        let Some(nanos) = self.length.nanos() else {
            refuse!("{self}: months and years have no fixed length; use days");
        };
        if nanos % i128::from(tick) != 0 {
            let tick = format_duration(tick.into());
            refuse!("{self} is not a whole number of the time column's ticks of {tick}; use a multiple of {tick}");
        }
        // Half the range, so that the sum of two durations still fits.
        match i64::try_from(nanos / i128::from(tick)) {
            Ok(ticks) if ticks.unsigned_abs() < 1 << 62 => Ok(ticks),
            _ => refuse!("{self} is too long for the time column's unit (overflow); use a shorter one"),
        }
    }

    /// One spelling for all the ways to write this length. Snapshots store it.
    pub fn canonical(&self) -> String {
        match self.length {
            Length::Elapsed(nanos) => format_duration(nanos),
            Length::Days(days) => format!("{days}d"),
            Length::Weeks(weeks) => format!("{weeks}w"),
            Length::Months(months) => format!("{months}mo"),
        }
    }
}

impl NamesOptions for Span {
    fn message(&self) -> Message {
        self.quoted.clone()
    }
}

/// Writes nanoseconds as a duration that any option accepts.
///
/// ```
/// assert_eq!(panewise::format_duration(5_400_250_000_000), "1h30m250ms");
/// ```
pub fn format_duration(nanos: i128) -> String {
    let mut text = String::from(if nanos < 0 { "-" } else { "" });
    let mut rest = nanos.unsigned_abs();
    for (names, unit) in UNITS.iter().rev() {
        if let Length::Elapsed(unit) = unit
            && rest >= unit.unsigned_abs()
        {
            text += &format!("{}{}", rest / unit.unsigned_abs(), names[0]);
            rest %= unit.unsigned_abs();
        }
    }
    if nanos == 0 { "0".into() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings() {
        for (text, canonical) in [
            ("90s", "1m30s"),
            ("1.5h", "1h30m"),
            ("1 hour 30 Minutes", "1h30m"),
            ("1w2d", "9d"),
            ("1d12h", "36h"),
            ("1y6mo", "18mo"),
            ("-2ms", "-2ms"),
            ("0", "0"),
        ] {
            assert_eq!(Span::signed(&Message::option("size"), text).unwrap().canonical(), canonical);
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "5", "m", "1M", "1mo1d", "0.5ns", "1..2s", "--1s", "1.5mo", &"9".repeat(50)] {
            assert!(Span::signed(&Message::option("size"), text).is_err(), "{text}");
        }
    }
}
