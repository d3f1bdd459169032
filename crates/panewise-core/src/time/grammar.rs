//! The one grammar of dates and times as people write them, for columns and for options.

use chrono::{Datelike, NaiveDate};

use super::zone::{Ambiguous, Zone};
use crate::job::duration::{DAY, SECOND};

/// Days from year 1 to 1970.
const EPOCH: i32 = 719_163;

/// How to read `01/02/2024`. A year that comes first, or a month's name, leaves no doubt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DateOrder {
    /// 1 February.
    DayFirst,
    /// 2 January.
    MonthFirst,
    /// Only dates that read one way are taken.
    Unknown,
}

/// A date, a time of day, or both.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Moment {
    /// Since 1970.
    pub day: Option<i32>,
    /// Since midnight.
    pub nanos: Option<i64>,
    /// Seconds ahead of UTC.
    pub offset: Option<i32>,
    /// If it names a zone whose clocks showed it twice or skipped it, the offset of the later instant.
    pub later_offset: Option<i32>,
    /// Its year was taken to be its last two digits, though the first two could be, as in `24/08/05`.
    pub may_begin_with_year: bool,
}

/// Days since 1970.
pub fn day_number(date: NaiveDate) -> i32 {
    date.num_days_from_ce() - EPOCH
}

fn day_of(year: u32, month: u32, day: u32) -> Option<i32> {
    NaiveDate::from_ymd_opt(year as i32, month, day).map(day_number)
}

impl Moment {
    /// The one instant that `ambiguous` makes of it. `None` if that refuses it.
    #[inline]
    pub fn settled(self, ambiguous: Ambiguous) -> Option<Self> {
        let Some((earlier, later)) = self.offset.zip(self.later_offset) else { return Some(self) };
        Some(Self { offset: Some(ambiguous.choose(earlier, later)?), later_offset: None, ..self })
    }

    /// Whether windows of `period` nanoseconds lie otherwise on its own clock than on that of UTC.
    #[inline]
    pub fn is_off_utc(self, period: i64) -> bool {
        self.offset.is_some_and(|offset| i64::from(offset) * SECOND % period != 0)
    }

    /// Since 1970, or for a time of day since midnight.
    pub(crate) fn total_nanos(self) -> i128 {
        let nanos = self.nanos.unwrap_or(0) - i64::from(self.offset.unwrap_or(0)) * SECOND;
        i128::from(self.day.unwrap_or(0)) * i128::from(DAY) + i128::from(nanos)
    }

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
        let mut value = 0;
        let mut length = 0;
        while length < most
            && let Some(digit @ b'0'..=b'9') = self.0.get(length)
        {
            value = value * 10 + u32::from(digit - b'0');
            length += 1;
        }
        self.0 = &self.0[length..];
        (length > 0).then_some((value, length))
    }

    /// Nearly every date has none, which its first byte shows.
    #[inline]
    fn month_name(&mut self) -> Option<u32> {
        if self.0.first()?.is_ascii_alphabetic() { self.spelled_month() } else { None }
    }

    #[cold]
    fn spelled_month(&mut self) -> Option<u32> {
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
        let start = self.0.first_chunk::<3>()?.map(|letter| letter.to_ascii_lowercase());
        let index = months.iter().position(|month| month.as_bytes().first_chunk() == Some(&start))?;
        (self.word(months[index]) || self.word(&months[index][..3])).then_some(index as u32 + 1)
    }

    fn year(&mut self) -> Option<u32> {
        match self.number(4)? {
            (year, 4) => Some(year),
            (year, 2) => Some(year + if year < 69 { 2000 } else { 1900 }),
            _ => None,
        }
    }

    #[inline]
    fn date(&mut self, order: DateOrder, moment: &mut Moment) -> Option<i32> {
        if let Some(month) = self.month_name() {
            let (day, _) = self.eat(b" -/").and_then(|_| self.number(2))?;
            self.eat(b",");
            return day_of(self.eat(b" -/").and_then(|_| self.year())?, month, day);
        }
        let (first, digits) = self.number(4)?;
        let separator = self.eat(b"-/. ")?;
        let named = self.month_name();
        let second = named.or_else(|| self.number(2).filter(|_| separator != b' ').map(|(number, _)| number))?;
        self.eat(&[separator])?;
        if digits == 4 {
            return day_of(first, second, self.number(2)?.0);
        }
        let is_short = self.0.iter().take_while(|digit| digit.is_ascii_digit()).count() < 4;
        let year = self.year()?;
        if named.is_some() {
            return day_of(year, second, first);
        }
        moment.may_begin_with_year = is_short && digits == 2 && day_of(2000 + first, second, year % 100).is_some();
        match (order, day_of(year, second, first), day_of(year, first, second)) {
            // `1.2.10` is a version.
            _ if separator == b'.' && is_short && digits < 2 => None,
            (DateOrder::DayFirst, day, _) | (DateOrder::MonthFirst, _, day) => day,
            (DateOrder::Unknown, Some(one), Some(other)) => (one == other).then_some(one),
            (DateOrder::Unknown, one, other) => one.or(other),
        }
    }

    #[inline]
    fn two_digits(&mut self) -> Option<u32> {
        self.number(2).filter(|(_, digits)| *digits == 2).map(|(number, _)| number)
    }

    /// The nanoseconds of the digits after a decimal mark. Those after the ninth are dropped.
    #[inline]
    fn fraction(&mut self) -> Option<u32> {
        let (fraction, digits) = self.number(9)?;
        while digits == 9 && self.number(9).is_some() {}
        Some(fraction * 10_u32.pow(9 - digits as u32))
    }

    /// `24:00` is the end of the day, and a leap second is the second after it.
    #[inline]
    fn time(&mut self) -> Option<i64> {
        let mut hour = self.number(2)?.0;
        let has_colons = self.eat(b":").is_some();
        let minute = self.two_digits()?;
        let second = match has_colons {
            true => self.eat(b":").map_or(Some(None), |_| self.number(2).map(|(second, _)| Some(second)))?,
            false => Some(self.two_digits()?),
        };
        let nanos = if second.is_some() && self.eat(b".,").is_some() { self.fraction()? } else { 0 };
        if !self.0.is_empty() {
            self.spaces();
            // `America/Lima` is no morning.
            let is_short_word = !self.0.get(2).is_some_and(u8::is_ascii_lowercase);
            if let Some(half) = [("am", 0), ("pm", 12)].into_iter().find(|(word, _)| is_short_word && self.word(word)) {
                hour = (1..=12).contains(&hour).then_some(hour % 12 + half.1)?;
                self.spaces();
            }
        }
        let second = second.unwrap_or(0);
        let total = i64::from((hour * 60 + minute) * 60 + second) * SECOND + i64::from(nanos);
        ((hour < 24 || total == DAY) && minute < 60 && second <= 60).then_some(total)
    }

    /// An offset, which must be all that is left.
    fn offset(mut self) -> Option<i32> {
        if (self.word("z") || self.word("utc") || self.word("gmt")) && self.0.is_empty() {
            return Some(0);
        }
        let sign = self.eat(b"+-")?;
        let (hours, _) = self.number(2)?;
        self.eat(b":");
        let minutes = self.number(2).map_or(0, |(minutes, _)| minutes);
        let seconds = (hours * 60 + minutes) as i32 * if sign == b'-' { -60 } else { 60 };
        (hours < 24 && minutes < 60 && self.0.is_empty()).then_some(seconds)
    }
}

/// `wall` in the zone called `name`.
#[cold]
fn in_named_zone(wall: Moment, name: &[u8]) -> Option<Moment> {
    let zone = Zone::named(std::str::from_utf8(name).ok()?).ok()?;
    let (earlier, later) = zone.possible_offsets(wall.total_nanos().div_euclid(SECOND.into()) as i64);
    Some(Moment { offset: Some(earlier), later_offset: (later != earlier).then_some(later), ..wall })
}

/// Reads a date, a time of day, or both, the last with an offset or a zone's name if it has one.
#[inline]
pub fn parse(cell: &[u8], order: DateOrder) -> Option<Moment> {
    let mut scanner = Scanner(cell);
    let mut moment = Moment::default();
    if cell.iter().take(3).all(|byte| *byte != b':') {
        moment.day = Some(scanner.date(order, &mut moment)?);
        if scanner.0.is_empty() {
            return Some(moment);
        }
        scanner.eat(b"Tt ,")?;
        scanner.eat(b" ");
    }
    moment.nanos = Some(scanner.time()?);
    if let rest @ [_, ..] = scanner.0 {
        moment.day?;
        let Some(offset) = scanner.offset() else { return in_named_zone(moment, rest) };
        moment.offset = Some(offset);
    }
    Some(moment)
}

/// A time that can be read only one way, without the rest of its column to go by.
pub(crate) fn certain(text: &str) -> Option<Moment> {
    parse(text.as_bytes(), DateOrder::Unknown).filter(|moment| !moment.may_begin_with_year)
}

/// Whether `text` is a date or a time that has no offset.
pub(crate) fn is_wall_time(text: &str) -> bool {
    certain(text.trim()).is_some_and(|moment| moment.offset.is_none())
}

/// The day of `20240130`, which is a date only where nothing else can be meant.
pub(crate) fn compact_date(cell: &[u8]) -> Option<i32> {
    let mut scanner = Scanner(cell);
    day_of(scanner.number(4)?.0, scanner.two_digits()?, scanner.two_digits()?).filter(|_| cell.len() == 8)
}
