//! What a column of text holds, decided by elimination: never by a guess between two readings.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use panewise::readers::{DateOrder, Moment, parse_time};

use super::number::{self, Mark};
use super::time_format::TimeFormat;

pub(super) const MARKS: [Mark; 2] = [Mark::Point, Mark::Comma];
pub(super) const ORDERS: [DateOrder; 2] = [DateOrder::DayFirst, DateOrder::MonthFirst];

/// Which guesses were made for a column, so that a cell that puts one in doubt gets a warning.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Guesses {
    /// That it holds numbers, and not codes that are made of digits.
    pub numbers: bool,
    /// The same, where the job tells its values apart by their spelling.
    pub spelling: bool,
    pub mark: bool,
    /// That `NaN` is a number and not a null.
    pub nan: bool,
    /// That days and hours are meant in UTC.
    pub utc: bool,
}

/// How a column's cells are read.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Reading {
    pub kind: DataType,
    pub mark: Mark,
    pub order: DateOrder,
    pub format: Option<Arc<TimeFormat>>,
    pub guesses: Guesses,
}

impl Reading {
    pub fn of(kind: DataType) -> Self {
        Self { kind, mark: Mark::Point, order: DateOrder::Unknown, format: None, guesses: Guesses::default() }
    }

    #[inline]
    pub fn moment(&self, cell: &[u8]) -> Option<Moment> {
        self.format.as_ref().map_or_else(|| parse_time(cell, self.order), |format| format.parse(cell).ok())
    }
}

/// Cells that mean null in any column but one of text.
pub(super) fn is_absent(cell: &[u8]) -> bool {
    ["", "NA", "N/A", "null", "#N/A", "\\N", "None", "NaT", "<NA>"]
        .iter()
        .any(|word| cell.eq_ignore_ascii_case(word.as_bytes()))
}

/// A cell that a message can point to.
#[derive(Clone)]
pub(super) struct Example {
    pub line: u64,
    pub cell: String,
}

impl Example {
    fn new(cell: &[u8], line: u64) -> Self {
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
    pub has_comma: bool,
    /// Whether a whole number has more digits than a float keeps.
    pub is_rounded: bool,
    is_fractional: [bool; 2],
    is_zero_padded: bool,
}

impl Numbers {
    fn observe(&mut self, cell: &[u8], line: u64) {
        let numbers = MARKS.map(|mark| number::float(cell, mark));
        self.marks.note(&numbers.map(|number| number.map(f64::to_bits)), line, cell);
        for ((is_fractional, mark), number) in self.is_fractional.iter_mut().zip(MARKS).zip(numbers) {
            *is_fractional = *is_fractional || (number.is_some() && number::integer(cell, mark).is_none());
        }
        self.has_comma |= cell.contains(&b',');
        self.is_rounded |=
            number::plain_integer(cell).is_none() && numbers[0].is_some_and(|value| number::is_rounded(cell, value));
        self.is_zero_padded |= number::is_zero_padded(cell);
    }
}

/// What the cells that are times have shown.
#[derive(Clone, Default)]
pub(super) struct Times {
    /// Day first against month first.
    pub orders: Rivals,
    /// Whether any is written with its day and month as numbers before its year.
    pub has_order: bool,
    pub is_dotted: bool,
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
        self.is_dotted |= moment.is_dotted;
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

    fn kind(&self) -> DataType {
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
    first: Option<Example>,
    values: u64,
    booleans: u64,
    json_strings: u64,
    numbers: Numbers,
    times: Times,
}

impl Evidence {
    pub fn new(format: Option<&Arc<TimeFormat>>, is_time: bool) -> Self {
        Self { format: format.cloned(), formats_numbers: is_time, ..Self::default() }
    }

    pub fn observe(&mut self, cell: &[u8], line: u64, is_json_string: bool) {
        let cell = cell.trim_ascii();
        if is_absent(cell) {
            return;
        }
        self.first.get_or_insert_with(|| Example::new(cell, line));
        self.values += 1;
        self.json_strings += u64::from(is_json_string);
        self.booleans += u64::from(number::boolean(cell).is_some());
        let format = self.format.as_ref().filter(|_| self.formats_numbers || !cell.iter().all(u8::is_ascii_digit));
        if !self.times.observe(cell, line, format.and_then(|format| format.parse(cell).ok())) {
            self.numbers.observe(cell, line);
        }
    }

    pub fn first(&self) -> Option<&Example> {
        self.first.as_ref()
    }

    pub fn numbers(&self) -> &Numbers {
        &self.numbers
    }

    pub fn times(&self) -> &Times {
        &self.times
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
            () if is(self.numbers.marks.best()) && !self.numbers.is_zero_padded => Class::Number,
            () if self.booleans == self.values => Class::Boolean,
            () => Class::Text,
        }
    }

    pub fn reading(&self, class: Class, mark: Mark, order: DateOrder) -> Reading {
        let kind = match class {
            Class::Empty => DataType::Null,
            Class::Boolean => DataType::Boolean,
            Class::Number if self.numbers.is_fractional[usize::from(mark == Mark::Comma)] => DataType::Float64,
            Class::Number => DataType::Int64,
            Class::Time => self.times.kind(),
            Class::Text => DataType::Utf8,
        };
        Reading { mark, order, format: self.format.clone().filter(|_| self.times.formatted > 0), ..Reading::of(kind) }
    }
}
