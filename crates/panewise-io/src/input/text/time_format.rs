//! `--time-format`, with the meanings that its codes have in Python.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use chrono::format::{Item, Parsed, StrftimeItems, parse_and_remainder};
use chrono::{NaiveDate, Timelike};
use panewise::host::Message;
use panewise_core::internal::{Moment, day_number, message};

use crate::Result;
use crate::error::refuse;

const SECOND: i64 = 1_000_000_000;
/// The letters of the codes for a date, for a time of day, and for an offset.
const DATE_CODES: &str = "YCymbBhdeaAwuUWGgVjDxFvcs+";
const TIME_CODES: &str = "HkIlPpMSfRTXrcs+";
const OFFSET_CODES: &str = "zs+";

/// The codes that chrono reads otherwise are taken out, and the rest is left to it.
#[derive(Debug, PartialEq)]
enum Piece {
    Chrono(Vec<Item<'static>>),
    /// `%Y`, with exactly four digits.
    Year,
    /// `%H`, which may be 24 at the end of a day.
    Hour,
    /// `%f`, the digits after a decimal mark.
    Fraction,
    /// `%Z`.
    ZoneWord,
}

/// Why a cell is not read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mismatch {
    Shape,
    ShortYear,
    /// Its `%Z` differs from an earlier one.
    OtherZone,
}

/// What the parts of one format have seen.
#[derive(Debug, Default)]
struct Seen {
    any_fit: AtomicBool,
    zone_word: OnceLock<String>,
}

#[derive(Debug)]
pub(crate) struct TimeFormat {
    text: String,
    pieces: Vec<Piece>,
    /// Another format to try.
    otherwise: Option<Arc<Self>>,
    seen: Arc<Seen>,
}

impl PartialEq for TimeFormat {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

/// Where each code starts and ends, and its letter.
fn codes(text: &str) -> impl Iterator<Item = (usize, usize, char)> {
    let mut letters = text.char_indices();
    std::iter::from_fn(move || {
        let (start, _) = letters.find(|(_, letter)| *letter == '%')?;
        let (last, letter) = letters.find(|(_, letter)| !"-_0369.:#".contains(*letter))?;
        Some((start, last + letter.len_utf8(), letter))
    })
}

fn pieces(text: &str) -> Option<Vec<Piece>> {
    // Python's `.%f` is a fraction that may be left out, which chrono spells `%.f`.
    let text = text.replace(".%f", "%.f").replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S");
    let chrono = |text: &str| StrftimeItems::new(text).parse_to_owned().ok().map(Piece::Chrono);
    let mut pieces = vec![];
    let mut taken = 0;
    for (start, end, _) in codes(&text) {
        let own = match &text[start..end] {
            "%Y" => Piece::Year,
            "%H" => Piece::Hour,
            "%f" => Piece::Fraction,
            "%Z" => Piece::ZoneWord,
            _ => continue,
        };
        pieces.extend([chrono(&text[taken..start])?, own]);
        taken = end;
    }
    pieces.push(chrono(&text[taken..])?);
    Some(pieces)
}

/// Takes up to `most` digits off `text`, and gives their value and how many they are.
fn digits(text: &mut &str, most: usize) -> Result<(i64, usize), Mismatch> {
    let (digits, rest) = text.split_at(text.bytes().take(most).take_while(u8::is_ascii_digit).count());
    *text = rest;
    Ok((digits.parse().map_err(|_| Mismatch::Shape)?, digits.len()))
}

/// The date, if the format has any part of one. A month or a day that it lacks is the first.
fn date_of(parsed: &mut Parsed) -> Option<Option<NaiveDate>> {
    let has_week = [parsed.isoweek(), parsed.week_from_mon(), parsed.week_from_sun()].iter().any(Option::is_some);
    let has_year = parsed.year().or(parsed.year_mod_100()).or(parsed.isoyear()).is_some();
    if has_week && parsed.weekday().is_none() {
        parsed
            .set_weekday(if parsed.week_from_sun().is_some() { chrono::Weekday::Sun } else { chrono::Weekday::Mon })
            .ok()?;
    } else if !has_week && parsed.day().or(parsed.ordinal()).is_none() {
        if !has_year && parsed.month().is_none() {
            return Some(None);
        }
        parsed.set_month(parsed.month().unwrap_or(1).into()).and_then(|()| parsed.set_day(1)).ok()?;
    }
    parsed.to_naive_date().ok().map(Some)
}

fn moment_of(mut parsed: Parsed, is_day_end: bool) -> Option<Moment> {
    if parsed.hour_mod_12().is_some() && parsed.minute().is_none() {
        parsed.set_minute(0).ok()?;
    }
    let (date, time, offset) = if parsed.timestamp().is_some() {
        let both = parsed.to_naive_datetime_with_offset(0).ok()?;
        (Some(both.date()), Some(both.time()), Some(0))
    } else {
        let time = parsed.hour_mod_12().or(parsed.minute()).map(|_| parsed.to_naive_time()).transpose().ok()?;
        (date_of(&mut parsed)?, time, parsed.offset())
    };
    let nanos = time.map(|time| i64::from(time.num_seconds_from_midnight()) * SECOND + i64::from(time.nanosecond()));
    let nanos = if is_day_end { Some((nanos == Some(0)).then_some(86_400 * SECOND)?) } else { nanos };
    (date.is_some() || nanos.is_some()).then(|| Moment {
        day: date.map(day_number),
        nanos,
        offset,
        ..Moment::default()
    })
}

impl TimeFormat {
    pub fn new(text: &str) -> Result<Arc<Self>> {
        let Some(pieces) = pieces(text).filter(|_| text.contains('%')) else {
            refuse!("`--time-format {text:?}` is not a strftime format; write one like '%d/%m/%Y %H:%M:%S'");
        };
        Ok(Arc::new(Self { text: text.into(), pieces, otherwise: None, seen: Arc::default() }))
    }

    fn has(&self, letters: &str) -> bool {
        codes(&self.text).any(|(_, _, letter)| letters.contains(letter))
    }

    pub fn has_date(&self) -> bool {
        self.has(DATE_CODES)
    }

    pub fn has_time(&self) -> bool {
        self.has(TIME_CODES)
    }

    pub fn has_offset(&self) -> bool {
        self.has(OFFSET_CODES)
    }

    /// The formats of a date column and of a time-of-day column, which this one describes together.
    pub fn halves(self: &Arc<Self>) -> [Option<Arc<Self>>; 2] {
        let first_of =
            |letters: &str| codes(&self.text).find(|(_, _, letter)| letters.contains(*letter)).map(|(at, ..)| at);
        let (Some(date), Some(time)) = (first_of(DATE_CODES), first_of(TIME_CODES)) else {
            return [self.has_date(), self.has_time()].map(|has| has.then(|| self.clone()));
        };
        let (first, second) = self.text.split_at(date.max(time));
        let first = first.trim_end_matches([' ', 'T', ',', ';', '_', '-', ':']);
        let half = |text: &str, otherwise| {
            Some(Arc::new(Self { text: text.into(), pieces: pieces(text)?, otherwise, seen: self.seen.clone() }))
        };
        let (date, time) = if date < time { (first, second) } else { (second, first) };
        // A date column may have a time of its own, which is always midnight.
        [half(date, Some(self.clone())), half(time, None)]
    }

    /// How many characters it writes, which tells how many leading zeros a number has lost.
    pub fn width(&self) -> usize {
        let mut text = String::new();
        let written = chrono::DateTime::UNIX_EPOCH.format(&self.text).write_to(&mut text);
        if written.is_ok() && !self.has("sf") { text.len() } else { 0 }
    }

    pub(super) fn parse(&self, cell: &[u8]) -> Result<Moment, Mismatch> {
        self.parse_alone(cell)
            .or_else(|misfit| self.otherwise.as_ref().and_then(|other| other.parse(cell).ok()).ok_or(misfit))
    }

    fn parse_alone(&self, cell: &[u8]) -> Result<Moment, Mismatch> {
        let mut rest = std::str::from_utf8(cell).map_err(|_| Mismatch::Shape)?;
        let mut parsed = Parsed::new();
        let mut is_day_end = false;
        let mut zone_word = None;
        for piece in &self.pieces {
            let outcome = match piece {
                Piece::Chrono(items) => parse_and_remainder(&mut parsed, rest, items.iter()).map(|left| rest = left),
                Piece::Year => match digits(&mut rest, 4)? {
                    (year, 4) => parsed.set_year(year),
                    _ => return Err(Mismatch::ShortYear),
                },
                Piece::Hour => {
                    rest = rest.trim_start();
                    let (hour, _) = digits(&mut rest, 2)?;
                    is_day_end = hour == 24;
                    parsed.set_hour(if is_day_end { 0 } else { hour })
                }
                Piece::Fraction => {
                    let (fraction, count) = digits(&mut rest, 9)?;
                    parsed.set_nanosecond(fraction * 10_i64.pow(9 - count as u32))
                }
                Piece::ZoneWord => {
                    let (word, left) = rest.split_at(rest.find([' ', ')', ']']).unwrap_or(rest.len()));
                    zone_word = Some(word);
                    rest = left;
                    Ok(())
                }
            };
            outcome.map_err(|_| Mismatch::Shape)?;
        }
        let moment = moment_of(parsed, is_day_end).filter(|_| rest.is_empty()).ok_or(Mismatch::Shape)?;
        // The word gives no offset. While all times have the same, they are of one clock, and that will do.
        if zone_word
            .filter(|_| moment.offset.is_none())
            .is_some_and(|word| self.seen.zone_word.get_or_init(|| word.into()) != word)
        {
            return Err(Mismatch::OtherZone);
        }
        if !self.has_fitted() {
            self.seen.any_fit.store(true, Ordering::Relaxed);
        }
        Ok(moment)
    }

    /// Whether it, or one of its halves, has read any cell.
    pub fn has_fitted(&self) -> bool {
        self.seen.any_fit.load(Ordering::Relaxed)
    }

    /// The rest of a sentence that begins with a cell that it does not read.
    pub fn explain(&self, cell: &[u8]) -> Message {
        let cure = match self.parse(cell) {
            Err(Mismatch::ShortYear) => "%Y is a year of four digits, and %y one of two",
            Err(Mismatch::OtherZone) => {
                "%Z cannot tell one zone's offset from another's, so save the times with offsets, for %z"
            }
            _ if self.has_date() && !self.has("YyGgDxFvcs+") => "a date needs a year",
            _ => "the format must describe the whole cell",
        };
        message!("does not fit `--time-format {:?}`; {cure}", self.text)
    }
}
