//! Dates and times as people write them.

use chrono::format::{Parsed, StrftimeItems};
use chrono::{Datelike, NaiveDate, Timelike};

pub(super) const SECOND: i64 = 1_000_000_000;
pub(super) const DAY: i64 = 86_400 * SECOND;
/// Days from year 1 to 1970.
const EPOCH: i32 = 719_163;

/// How to read `01/02/2024`. A year that comes first, or a month's name, leaves no doubt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// A date, a time of day, or both.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Moment {
    /// Since 1970.
    pub day: Option<i32>,
    /// Since midnight.
    pub nanos: Option<i64>,
    /// Seconds ahead of UTC.
    pub offset: Option<i32>,
}

impl Moment {
    /// Since 1970 in units of `unit` nanoseconds, if that is exact and fits.
    #[inline]
    pub fn count(self, unit: i64) -> Option<i64> {
        let nanos = self.nanos.unwrap_or(0) - i64::from(self.offset.unwrap_or(0)) * SECOND;
        let total = i128::from(self.day.unwrap_or(0)) * i128::from(DAY / unit) + i128::from(nanos / unit);
        total.try_into().ok().filter(|_| nanos % unit == 0)
    }
}

struct Scanner<'a>(&'a [u8]);

impl Scanner<'_> {
    #[inline]
    fn eat(&mut self, any_of: &[u8]) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| any_of.contains(first))?;
        self.0 = rest;
        Some(first)
    }

    fn word(&mut self, word: &str) -> bool {
        let found = self.0.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
        self.0 = &self.0[if found { word.len() } else { 0 }..];
        found
    }

    fn spaces(&mut self) {
        while self.eat(b" ").is_some() || self.word("\u{202f}") || self.word("\u{a0}") {}
    }

    /// Up to `most` digits, and how many there were.
    #[inline]
    fn number(&mut self, most: usize) -> Option<(u32, usize)> {
        let (mut value, mut length) = (0, 0);
        while length < most
            && let Some(digit @ b'0'..=b'9') = self.0.get(length)
        {
            (value, length) = (value * 10 + u32::from(digit - b'0'), length + 1);
        }
        self.0 = &self.0[length..];
        (length > 0).then_some((value, length))
    }

    fn month_name(&mut self) -> Option<u32> {
        let months = [
            "january",
            "february",
            "march",
            "april",
            "may",
            "june",
            "july",
            "august",
            "september",
            "october",
            "november",
            "december",
        ];
        self.0.first().filter(|letter| letter.is_ascii_alphabetic())?;
        Some(months.iter().position(|month| self.word(month) || self.word(&month[..3]))? as u32 + 1)
    }

    fn year(&mut self) -> Option<u32> {
        match self.number(4)? {
            (year, 4) => Some(year),
            (year, 2) => Some(year + if year < 69 { 2000 } else { 1900 }),
            _ => None,
        }
    }

    #[inline]
    fn date(&mut self, order: DateOrder) -> Option<i32> {
        let (year, month, day) = if let Some(month) = self.month_name() {
            let (day, _) = self.eat(b" -/").and_then(|_| self.number(2))?;
            self.eat(b",");
            (self.eat(b" -/").and_then(|_| self.year())?, month, day)
        } else {
            let ((first, digits), separator) = (self.number(4)?, self.eat(b"-/. ")?);
            let named = self.month_name();
            let second = named.or_else(|| self.number(2).filter(|_| separator != b' ').map(|(number, _)| number))?;
            self.eat(&[separator])?;
            match digits {
                4 => (first, second, self.number(2)?.0),
                // `1.2.10` is a version.
                _ if separator == b'.'
                    && digits < 2
                    && self.0.iter().take_while(|digit| digit.is_ascii_digit()).count() < 4 =>
                {
                    return None;
                }
                _ if named.is_some() || separator == b'.' || order == DateOrder::DayFirst => {
                    (self.year()?, second, first)
                }
                _ => (self.year()?, first, second),
            }
        };
        Some(NaiveDate::from_ymd_opt(year as i32, month, day)?.num_days_from_ce() - EPOCH)
    }

    #[inline]
    fn time(&mut self) -> Option<i64> {
        let (mut hour, minute) =
            (self.number(2)?.0, self.eat(b":").and_then(|_| self.number(2)).filter(|(_, digits)| *digits == 2)?.0);
        let (mut second, mut nanos) = (0, 0);
        if self.eat(b":").is_some() {
            second = self.number(2)?.0;
            if self.eat(b".,").is_some() {
                nanos = self.number(9).map(|(fraction, digits)| fraction * 10_u32.pow(9 - digits as u32))?;
            }
        }
        if !self.0.is_empty() {
            self.spaces();
            if let Some(half) = [("am", 0), ("pm", 12)].into_iter().find(|(word, _)| self.word(word)) {
                hour = (1..=12).contains(&hour).then_some(hour % 12 + half.1)?;
                self.spaces();
            }
        }
        (hour < 24 && minute < 60 && second < 60)
            .then(|| i64::from((hour * 60 + minute) * 60 + second) * SECOND + i64::from(nanos))
    }

    fn offset(&mut self) -> Option<i32> {
        if (self.word("z") || self.word("utc") || self.word("gmt")) && self.0.is_empty() {
            return Some(0);
        }
        let (sign, (hours, _)) = (self.eat(b"+-")?, self.number(2)?);
        self.eat(b":");
        let minutes = self.number(2).map_or(0, |(minutes, _)| minutes);
        (hours < 24 && minutes < 60).then(|| (hours * 60 + minutes) as i32 * if sign == b'-' { -60 } else { 60 })
    }
}

#[inline]
pub(super) fn parse(cell: &[u8], order: DateOrder) -> Option<Moment> {
    let (mut scanner, mut moment) = (Scanner(cell), Moment::default());
    if cell.iter().take(3).all(|byte| *byte != b':') {
        moment.day = Some(scanner.date(order)?);
        if scanner.0.is_empty() {
            return Some(moment);
        }
        scanner.eat(b"Tt ,")?;
        scanner.eat(b" ");
    }
    moment.nanos = Some(scanner.time()?);
    if !scanner.0.is_empty() {
        moment.offset = Some(scanner.offset().filter(|_| moment.day.is_some())?);
    }
    scanner.0.is_empty().then_some(moment)
}

/// Reads `cell` by a `strftime` format.
pub(super) fn parse_as(cell: &[u8], format: &str) -> Option<Moment> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, std::str::from_utf8(cell).ok()?, StrftimeItems::new(format)).ok()?;
    if parsed.hour_mod_12().is_some() && parsed.minute().is_none() {
        parsed.set_minute(0).ok()?;
    }
    let (date, time, offset) = match parsed.timestamp() {
        Some(_) => {
            parsed.to_naive_datetime_with_offset(0).map(|both| (Some(both.date()), Some(both.time()), Some(0))).ok()?
        }
        None => {
            let date = parsed.day().or(parsed.ordinal()).map(|_| parsed.to_naive_date()).transpose().ok()?;
            (date, parsed.hour_mod_12().map(|_| parsed.to_naive_time()).transpose().ok()?, parsed.offset())
        }
    };
    let nanos = time.map(|time| i64::from(time.num_seconds_from_midnight()) * SECOND + i64::from(time.nanosecond()));
    (date.is_some() || nanos.is_some()).then(|| Moment {
        day: date.map(|date| date.num_days_from_ce() - EPOCH),
        nanos,
        offset,
    })
}
