//! What a column of text holds, decided by elimination: never by a guess between two readings.

use arrow::datatypes::{DataType, TimeUnit};

use super::number::{self, Mark};
use super::time::{self, DateOrder, Moment};

/// How a column's cells are read.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Reading {
    pub kind: DataType,
    pub mark: Mark,
    pub order: DateOrder,
    pub format: Option<String>,
}

impl Reading {
    pub fn of(kind: DataType) -> Self {
        Self { kind, mark: Mark::Point, order: DateOrder::DayFirst, format: None }
    }

    #[inline]
    pub fn moment(&self, cell: &[u8]) -> Option<Moment> {
        self.format.as_ref().map_or_else(|| time::parse(cell, self.order), |format| time::parse_as(cell, format))
    }
}

/// Cells that mean null in any column but one of text.
pub(super) fn is_absent(cell: &[u8]) -> bool {
    ["", "NA", "N/A", "null", "#N/A", "\\N", "None", "NaT", "<NA>"]
        .iter()
        .any(|word| cell.eq_ignore_ascii_case(word.as_bytes()))
}

/// Which of two readings fit a column's cells, and the first cell that they read differently.
#[derive(Clone, Default)]
pub(super) struct Rivals {
    fits: [u64; 2],
    pub differ: Option<(u64, String)>,
}

impl Rivals {
    fn note<T: PartialEq>(&mut self, readings: &[Option<T>; 2], line: u64, cell: &[u8]) {
        for (fits, reading) in self.fits.iter_mut().zip(readings) {
            *fits += u64::from(reading.is_some());
        }
        if let ([Some(a), Some(b)], None) = (readings, &self.differ)
            && a != b
        {
            self.differ = Some((line, String::from_utf8_lossy(cell).into()));
        }
    }

    fn best(&self) -> u64 {
        self.fits[0].max(self.fits[1])
    }

    /// The reading that fits more cells.
    pub fn winner(&self) -> Option<usize> {
        (self.fits[0] != self.fits[1]).then(|| usize::from(self.fits[1] > self.fits[0]))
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

/// What the cells of one column have shown so far.
#[derive(Clone, Default)]
pub(super) struct Evidence {
    values: u64,
    booleans: u64,
    /// A point against a comma as the decimal mark.
    pub marks: Rivals,
    fractional: [bool; 2],
    zero_padded: bool,
    /// Day first against month first.
    pub orders: Rivals,
    has_date: bool,
    has_time: bool,
    needs_nanos: bool,
    /// Whether the first time had an offset.
    zoned: Option<bool>,
    /// Times that `--time-format` reads.
    formatted: u64,
}

impl Evidence {
    pub fn observe(&mut self, cell: &[u8], line: u64, format: Option<&str>) {
        let cell = cell.trim_ascii();
        if is_absent(cell) {
            return;
        }
        self.values += 1;
        self.booleans += u64::from(number::boolean(cell).is_some());
        let formatted = format.and_then(|format| time::parse_as(cell, format));
        self.formatted += u64::from(formatted.is_some());
        let moments =
            [DateOrder::DayFirst, DateOrder::MonthFirst].map(|order| formatted.or_else(|| time::parse(cell, order)));
        if let Some(moment) = moments[0].or(moments[1]) {
            self.orders.note(&moments, line, cell);
            self.has_date |= moment.day.is_some();
            self.has_time |= moment.nanos.is_some();
            self.needs_nanos |= moment.nanos.is_some_and(|nanos| nanos % 1000 != 0);
            self.zoned.get_or_insert(moment.offset.is_some());
            return;
        }
        let marks = [Mark::Point, Mark::Comma];
        let numbers = marks.map(|mark| number::float(cell, mark).map(f64::to_bits));
        self.marks.note(&numbers, line, cell);
        for ((fractional, mark), number) in self.fractional.iter_mut().zip(marks).zip(numbers) {
            *fractional |= number.is_some() && number::integer(cell, mark).is_none();
        }
        self.zero_padded |= cell.len() > 1 && cell[0] == b'0' && cell.iter().all(u8::is_ascii_digit);
    }

    /// `by_majority` keeps a few stray words from turning numbers into text; reading then fails at them.
    pub fn class(&self, by_majority: bool) -> Class {
        let is = |count: u64| count == self.values || (by_majority && 2 * count >= self.values);
        match () {
            () if self.values == 0 => Class::Empty,
            () if is(self.orders.best()) => Class::Time,
            () if is(self.marks.best()) && !self.zero_padded => Class::Number,
            () if self.booleans == self.values => Class::Boolean,
            () => Class::Text,
        }
    }

    /// The first cell that reads two ways, if nothing else in the column says which.
    pub fn doubt(&self, class: Class) -> Option<&(u64, String)> {
        let rivals =
            [(Class::Number, &self.marks), (Class::Time, &self.orders)].into_iter().find(|(of, _)| *of == class)?.1;
        rivals.differ.as_ref().filter(|_| rivals.winner().is_none())
    }

    pub fn reading(&self, class: Class, mark: Mark, order: DateOrder, format: Option<&str>) -> Reading {
        let unit = if self.needs_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
        let kind = match class {
            Class::Empty => DataType::Null,
            Class::Boolean => DataType::Boolean,
            Class::Number if self.fractional[usize::from(mark == Mark::Comma)] => DataType::Float64,
            Class::Number => DataType::Int64,
            Class::Time if !self.has_time => DataType::Date32,
            Class::Time if !self.has_date => DataType::Time64(unit),
            Class::Time => DataType::Timestamp(unit, (self.zoned == Some(true)).then(|| "UTC".into())),
            Class::Text => DataType::Utf8,
        };
        Reading { kind, mark, order, format: format.filter(|_| self.formatted > 0).map(Into::into) }
    }
}
