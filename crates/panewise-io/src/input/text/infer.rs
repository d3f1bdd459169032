//! What a column of text holds, decided by elimination: never by a guess between two readings.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use panewise_core::internal::{DateOrder, Moment, parse_time};

use super::number::{self, MARKS, Mark};
use super::reading::{Loss, is_absent};
use super::time_format::TimeFormat;

pub(super) const ORDERS: [DateOrder; 2] = [DateOrder::DayFirst, DateOrder::MonthFirst];

/// How a cell is set in its file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Setting {
    /// A point in it can only be a decimal mark: it is a JSON number, or stands without quotes between commas.
    Literal,
    JsonString,
    Other,
}

/// A cell that a message can point to.
#[derive(Clone)]
pub(super) struct Example {
    pub line: u64,
    pub cell: String,
}

impl Example {
    pub fn new(cell: &[u8], line: u64) -> Self {
        Self { line, cell: String::from_utf8_lossy(cell).chars().take(80).collect() }
    }
}

/// Which of two readings fit a column's cells, and the first cell that they read differently.
#[derive(Clone, Default)]
pub(super) struct Rivals {
    fits: [u64; 2],
    differ: Option<Example>,
}

impl Rivals {
    fn note<T: PartialEq>(&mut self, readings: &[Option<T>; 2], line: u64, cell: &[u8]) {
        for (fits, reading) in self.fits.iter_mut().zip(readings) {
            *fits += u64::from(reading.is_some());
        }
        if let ([Some(a), Some(b)], None) = (readings, &self.differ)
            && a != b
        {
            self.differ = Some(Example::new(cell, line));
        }
    }

    fn best(&self) -> u64 {
        self.fits[0].max(self.fits[1])
    }

    /// The reading that fits more cells.
    pub fn winner(&self) -> Option<usize> {
        (self.fits[0] != self.fits[1]).then(|| usize::from(self.fits[1] > self.fits[0]))
    }

    /// The first cell that reads two ways, if nothing else in the column says which.
    pub fn doubt(&self) -> Option<&Example> {
        self.differ.as_ref().filter(|_| self.winner().is_none())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    Empty,
    Boolean,
    Number,
    Time,
    Text,
}

/// What the cells that are numbers have shown.
#[derive(Clone, Default)]
pub(super) struct Numbers {
    /// A point against a comma as the decimal mark.
    pub marks: Rivals,
    /// Under each mark.
    is_fractional: [bool; 2],
    /// Whether a whole number has more digits than a float keeps.
    is_rounded: bool,
    loss: Loss,
    pub writing: Writing,
}

/// The ways in which whole numbers are written. As text, each is another value.
#[derive(Clone, Copy, Default)]
pub(super) struct Writing {
    /// The length of the shortest such as `7`.
    pub plain: Option<usize>,
    /// The length of the shortest such as `007`.
    pub padded: Option<usize>,
    /// Whether any is like `7.0`, `+7` or `7e0`.
    pub is_dressed: bool,
}

impl Writing {
    fn of(cell: &[u8], value: f64) -> Self {
        match cell.strip_prefix(b"-").unwrap_or(cell) {
            _ if value.fract() != 0.0 => Self::default(),
            digits if !digits.iter().all(u8::is_ascii_digit) => Self { is_dressed: true, ..Self::default() },
            [b'0', _, ..] => Self { padded: Some(cell.len()), ..Self::default() },
            _ => Self { plain: Some(cell.len()), ..Self::default() },
        }
    }

    pub fn add(&mut self, other: Self) {
        self.plain = self.plain.into_iter().chain(other.plain).min();
        self.padded = self.padded.into_iter().chain(other.padded).min();
        self.is_dressed |= other.is_dressed;
    }
}

impl Numbers {
    /// False if the cell is no number.
    fn observe(&mut self, cell: &[u8], line: u64, setting: Setting) -> bool {
        let marks = if setting == Setting::Literal { [Mark::Point; 2] } else { MARKS };
        let mut numbers = marks.map(|mark| number::float(cell, mark));
        let Some(value) = numbers[0].or(numbers[1]) else { return false };
        for ((is_fractional, mark), number) in self.is_fractional.iter_mut().zip(marks).zip(numbers) {
            *is_fractional = *is_fractional || (number.is_some() && number::integer(cell, mark).is_none());
        }
        if setting == Setting::Literal && cell.contains(&b'.') {
            numbers[1] = None;
        }
        self.marks.note(&numbers.map(|number| number.map(f64::to_bits)), line, cell);
        self.is_rounded = self.is_rounded || number::is_rounded(cell, value);
        self.writing.add(Writing::of(cell, value));
        if number::is_code(cell) {
            self.loss = Loss::Digits;
        } else if !number::is_shortest(cell) {
            self.loss = self.loss.max(Loss::Spelling);
        }
        true
    }

    /// The most that any of them loses as a number.
    pub fn loss(&self) -> Loss {
        if self.is_rounded && self.is_fractional.contains(&true) { Loss::Digits } else { self.loss }
    }
}

/// What the cells that are times have shown.
#[derive(Clone, Default)]
pub(super) struct Times {
    /// Day first against month first.
    pub orders: Rivals,
    /// Whether any is written with its day and month as numbers before its year.
    pub has_order: bool,
    /// How many `--time-format` reads, and how many could begin with a short year.
    pub formatted: u64,
    year_first: u64,
    has_date: bool,
    has_time: bool,
    needs_nanos: bool,
    /// Whether the first had an offset.
    is_zoned: Option<bool>,
}

impl Times {
    /// False if the cell is no time.
    fn observe(&mut self, cell: &[u8], line: u64, formatted: Option<Moment>) -> bool {
        let has_order = formatted.is_none()
            && matches!(cell, [_, b'/' | b'-' | b'.', b'0'..=b'9', ..] | [_, _, b'/' | b'-' | b'.', b'0'..=b'9', ..]);
        let day_first = formatted.or_else(|| parse_time(cell, DateOrder::DayFirst));
        let moments = [day_first, if has_order { parse_time(cell, DateOrder::MonthFirst) } else { day_first }];
        let Some(moment) = moments[0].or(moments[1]) else { return false };
        self.orders.note(&moments, line, cell);
        self.has_order |= has_order;
        self.formatted += u64::from(formatted.is_some());
        self.year_first += u64::from(moment.may_begin_with_year);
        self.has_date |= moment.day.is_some();
        self.has_time |= moment.nanos.is_some();
        self.needs_nanos |= moment.nanos.is_some_and(|nanos| nanos % 1000 != 0);
        self.is_zoned.get_or_insert(moment.offset.is_some());
        true
    }

    pub fn any(&self) -> bool {
        self.orders.best() > 0
    }

    /// Whether all could as well begin with their year.
    pub fn may_begin_with_year(&self) -> bool {
        self.any() && self.year_first >= self.orders.best()
    }

    pub fn kind(&self) -> DataType {
        let unit = if self.needs_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
        match (self.has_date, self.has_time) {
            (_, false) => DataType::Date32,
            (false, true) => DataType::Time64(unit),
            (true, true) => DataType::Timestamp(unit, (self.is_zoned == Some(true)).then(|| "UTC".into())),
        }
    }
}

/// What the cells of one column have shown so far.
#[derive(Clone, Default)]
pub(super) struct Evidence {
    format: Option<Arc<TimeFormat>>,
    /// A bare number is read by the format only in the time column.
    formats_numbers: bool,
    pub first: Option<Example>,
    /// The first that is neither a number nor a time, and the first that is a word for null.
    pub first_word: Option<Example>,
    pub first_null_word: Option<Example>,
    pub has_nan: bool,
    values: u64,
    booleans: u64,
    json_strings: u64,
    pub numbers: Numbers,
    pub times: Times,
}

impl Evidence {
    pub fn new(format: Option<&Arc<TimeFormat>>, is_time: bool) -> Self {
        Self { format: format.cloned(), formats_numbers: is_time, ..Self::default() }
    }

    pub fn observe(&mut self, cell: &[u8], line: u64, setting: Setting) {
        let cell = cell.trim_ascii();
        if cell.eq_ignore_ascii_case(b"nan") {
            self.has_nan = true;
            return;
        }
        if is_absent(cell) {
            if self.first_null_word.is_none() && !cell.is_empty() {
                self.first_null_word = Some(Example::new(cell, line));
            }
            return;
        }
        self.first.get_or_insert_with(|| Example::new(cell, line));
        self.values += 1;
        self.json_strings += u64::from(setting == Setting::JsonString);
        self.booleans += u64::from(number::boolean(cell).is_some());
        let format = self.format.as_ref().filter(|_| self.formats_numbers || !cell.iter().all(u8::is_ascii_digit));
        let formatted = format.and_then(|format| format.parse(cell).ok());
        if !self.times.observe(cell, line, formatted) && !self.numbers.observe(cell, line, setting) {
            self.first_word.get_or_insert_with(|| Example::new(cell, line));
        }
    }

    pub fn is_all_json_strings(&self) -> bool {
        self.json_strings == self.values
    }

    /// `by_majority` keeps a few stray words from turning numbers into text; reading then fails at them.
    pub fn class(&self, by_majority: bool) -> Class {
        let is = |count: u64| count == self.values || (by_majority && 2 * count >= self.values);
        match () {
            () if self.values == 0 => Class::Empty,
            () if is(self.times.orders.best()) => Class::Time,
            () if is(self.numbers.marks.best()) => Class::Number,
            () if self.booleans == self.values => Class::Boolean,
            () => Class::Text,
        }
    }

    /// The type of its numbers under `mark`. `NaN` is null, but it is written only among floats.
    pub fn number_kind(&self, mark: Option<Mark>) -> DataType {
        let is_fractional = self.numbers.is_fractional[usize::from(mark == Some(Mark::Comma))];
        if is_fractional || self.has_nan { DataType::Float64 } else { DataType::Int64 }
    }

    /// The format, if it has read any of the cells.
    pub fn fitting_format(&self) -> Option<Arc<TimeFormat>> {
        self.format.clone().filter(|_| self.times.formatted > 0)
    }
}
