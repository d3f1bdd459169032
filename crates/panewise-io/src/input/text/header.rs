//! Finding the delimiter of delimited text, and its header among titles.

use std::cell::OnceCell;
use std::cmp::Reverse;

use panewise::host::Message;
use panewise_core::internal::{DateOrder, message, parse_time};

use super::dialect::{Cells, Delimiter, Dialect};
use super::number::{self, MARKS};
use super::options::Names;
use super::reading::is_absent;
use super::record::{Kind, TextEnd, count_lines};
use super::syntax::{Form, Syntax};
use crate::input::ReadOptions;

/// How many records are looked at, and how many of them may be the header.
const SAMPLED: usize = 200;
const CANDIDATES: usize = 50;

#[derive(Clone, Debug)]
pub(super) struct Header {
    pub dialect: Dialect,
    pub names: Vec<String>,
    /// The file's own header, where other names were stated.
    pub replaced: Option<Vec<String>>,
    /// The most cells in a row. It is more than the names where every line ends with a delimiter.
    pub most_cells: usize,
    /// Where the data starts.
    pub end: usize,
    /// The delimiter is followed by a space, which is no part of the cell.
    pub spaced: bool,
    /// What may be wrong, for when the job's time column is not among the names.
    pub advice: Option<Message>,
}

/// Why the text cannot be read as it is, and where.
pub(super) struct Refusal {
    pub at: usize,
    pub detail: Message,
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Empty,
    /// A word for null.
    Absent,
    Name,
    Number,
    Time,
}

impl Class {
    fn of(cell: &[u8], options: &ReadOptions) -> Self {
        let cell = cell.trim_ascii();
        let has_digit = cell.iter().any(u8::is_ascii_digit);
        let is_time = || {
            [DateOrder::DayFirst, DateOrder::MonthFirst].iter().any(|&order| parse_time(cell, order).is_some())
                || options.format_for("").is_some_and(|format| format.parse(cell).is_ok())
        };
        match () {
            () if cell.is_empty() => Self::Empty,
            () if is_absent(cell) => Self::Absent,
            () if has_digit && MARKS.iter().any(|&mark| number::float(cell, mark).is_some()) => Self::Number,
            () if has_digit && is_time() => Self::Time,
            () => Self::Name,
        }
    }

    fn is_value(self) -> bool {
        matches!(self, Self::Number | Self::Time)
    }

    fn goes_with(self, other: Self) -> bool {
        self == other || [self, other].iter().any(|class| matches!(class, Self::Empty | Self::Absent))
    }
}

/// One record that is not blank.
struct Line<'a> {
    start: usize,
    text: &'a [u8],
    kind: Kind,
    /// Its cells, and those up to the last that has something in it.
    len: usize,
    width: usize,
    classes: OnceCell<Vec<Class>>,
}

/// The first records of some text, under one delimiter.
struct Sample<'a> {
    dialect: Dialect,
    lines: Vec<Line<'a>>,
    options: &'a ReadOptions,
}

/// Whether a line of `text` has a number or a time in it, and so is no header.
pub(super) fn has_value(text: &[u8], options: &ReadOptions) -> bool {
    text.split(|byte| b",;|\t \r\n\"".contains(byte)).any(|cell| Class::of(cell, options).is_value())
}

impl Header {
    /// Whether two lines would each be a row if quotes were plain text: they have all cells, and a time in the same.
    pub fn are_rows(&self, lines: [&[u8]; 2], options: &ReadOptions) -> bool {
        let [first, second] = lines.map(|line| {
            let mut cells = Cells::default();
            Dialect { quote: None, ..self.dialect }.split(line, Kind::Plain, &mut cells);
            (0..cells.len()).map(|index| Class::of(cells.get(line, index), options)).collect::<Vec<_>>()
        });
        let is_time = |(index, name): (usize, &String)| {
            let class = first[index];
            class == second[index] && (class == Class::Time || (class == Class::Number && options.is_time(name)))
        };
        let has_all_cells = |classes: &[Class]| (self.names.len()..=self.most_cells).contains(&classes.len());
        has_all_cells(&first) && has_all_cells(&second) && self.names.iter().enumerate().any(is_time)
    }
}

impl<'a> Sample<'a> {
    fn new(text: &'a [u8], dialect: Dialect, options: &'a ReadOptions) -> Self {
        let syntax =
            Syntax { form: Form::Delimited(dialect), comment: options.text().comment.clone(), is_transcoded: false };
        let mut cells = Cells::default();
        let lines = syntax.records(text, TextEnd::Final).filter(|(_, record)| record.kind != Kind::Blank).map(
            |(start, record)| {
                let text = &text[start..start + record.length];
                let kind = record.kind;
                dialect.split(text, kind, &mut cells);
                Line { start, text, kind, len: cells.len(), width: cells.width(text), classes: OnceCell::new() }
            },
        );
        Self { dialect, lines: lines.filter(|line| line.width > 0).take(SAMPLED).collect(), options }
    }

    fn map_cells<T>(&self, at: usize, each: impl Fn(&[u8]) -> T) -> Vec<T> {
        let line = &self.lines[at];
        let mut cells = Cells::default();
        self.dialect.split(line.text, line.kind, &mut cells);
        (0..line.width).map(|index| each(cells.get(line.text, index))).collect()
    }

    fn texts(&self, at: usize) -> Vec<String> {
        self.map_cells(at, |cell| String::from_utf8_lossy(cell).trim().to_owned())
    }

    fn classes(&self, at: usize) -> &[Class] {
        self.lines[at].classes.get_or_init(|| self.map_cells(at, |cell| Class::of(cell, self.options)))
    }

    fn names(&self, at: usize) -> usize {
        self.classes(at).iter().filter(|class| matches!(class, Class::Name | Class::Absent)).count()
    }

    fn values(&self, at: usize) -> usize {
        self.classes(at).iter().filter(|class| class.is_value()).count()
    }

    /// How many of the lines after one are as wide as it is.
    fn fitting(&self, at: usize) -> usize {
        let width = self.lines[at].width;
        self.lines[at + 1..]
            .iter()
            .filter(|line| line.width <= width && (width <= line.len || self.options.text().pads_rows))
            .count()
    }

    /// The first line after one that has a number or a time.
    fn first_row_after(&self, at: usize) -> Option<usize> {
        (at + 1..self.lines.len()).find(|&row| self.values(row) > 0)
    }

    /// Whether a line has values, and in each cell what a row has there.
    fn is_like(&self, at: usize, row: usize) -> bool {
        self.values(at) > 0 && self.classes(at).iter().zip(self.classes(row)).all(|(own, other)| own.goes_with(*other))
    }

    /// Titles have fewer names than the header, and so have rows of data, with their times and numbers.
    fn likeliest_header(&self) -> usize {
        let count = self.lines.len();
        let limit = self.lines.len().min(CANDIDATES);
        let is_plausible = |at: &usize| 2 * self.fitting(*at) >= count - at - 1 && (at + 1 < count || *at == 0);
        // The usual file is settled without a look at any other line's cells.
        if is_plausible(&0) && self.lines[..limit].iter().all(|line| line.width <= self.names(0)) {
            return 0;
        }
        let first_data = (0..limit).position(|at| self.lines[at].width > 2 && self.values(at) > 0);
        let may_follow_data =
            |at: &usize| first_data.is_none_or(|data| *at <= data || self.names(*at) == self.lines[*at].width);
        let most_names = |at: &usize| Reverse(self.names(*at));
        let best = (0..limit).filter(is_plausible).filter(may_follow_data).min_by_key(most_names);
        best.or_else(|| (0..limit).min_by_key(most_names)).unwrap_or(0)
    }

    /// The line that gives the number of columns: the header, or else the first row.
    fn top(&self) -> usize {
        let is_stated = self.options.text().names != Names::Header || self.options.text().skip_lines.is_some();
        if is_stated { 0 } else { self.likeliest_header() }
    }

    /// How well the text fits the delimiter.
    fn score(&self, top: usize) -> (bool, usize, usize) {
        let share = (100 * self.fitting(top)).checked_div(self.lines.len() - top - 1).unwrap_or(100);
        let is_row = self.options.text().names != Names::Header && self.values(top) > 0;
        (self.lines[top].width > 1, share / 25, if is_row { self.values(top) } else { self.names(top) })
    }

    fn time_column(&self, at: usize) -> Option<usize> {
        let is_quoted = |name: &str| {
            self.options.job().and_then(panewise::Job::time).is_some_and(|time| time.contains(&format!("\"{name}\"")))
        };
        self.texts(at).iter().position(|name| self.options.is_time(name) || is_quoted(name))
    }

    /// Whether what was taken for the header is more likely the first row. pandas numbers its columns.
    fn is_row(&self, at: usize) -> bool {
        self.first_row_after(at).map_or(self.values(at) > 0, |row| self.is_like(at, row))
            && !self.texts(at).iter().zip(0..).all(|(name, number)| name.parse() == Ok(number))
    }

    /// A line above the likeliest header that is a header too, with rows of its own. Taking that one makes
    /// the other an error, where its rows would have vanished as titles.
    fn earlier_header(&self, likeliest: usize) -> Option<usize> {
        let names = self.texts(likeliest);
        let is_row = likeliest > 0 && self.is_row(likeliest);
        let names: hashbrown::HashSet<_> = names.iter().map(|name| name.to_lowercase()).collect();
        (0..likeliest).find(|&at| {
            let width = self.lines[at].width;
            let next = &self.lines[at + 1];
            let shared = || {
                self.texts(at).iter().filter(|name| !name.is_empty() && names.contains(&name.to_lowercase())).count()
            };
            let has_rows = self.values(at + 1) > 0 && (next.width..=next.len).contains(&width);
            self.values(at) == 0
                && if is_row { self.time_column(at).is_some() } else { has_rows && 2 * shared() >= width }
        })
    }

    /// A line above the header that could be one of its rows.
    fn row_above(&self, header: usize) -> Option<usize> {
        let row = self.first_row_after(header).filter(|_| header > 0)?;
        let time = self.time_column(header);
        let has_time = |at: usize, time: usize| {
            self.classes(at).get(time).is_some_and(|own| own.is_value() && self.classes(row).get(time) == Some(own))
        };
        (0..header).find(|&at| match (self.lines[at].width >= self.lines[row].width, time) {
            (true, Some(time)) => has_time(at, time),
            (true, None) => self.is_like(at, row),
            // `Exported,2024-05-07` is a title, whichever column has the time.
            (false, _) => self.lines[at].width > 1 && self.classes(at)[0].is_value() && self.is_like(at, row),
        })
    }

    fn header_at(&self, top: usize, text: &[u8]) -> Result<Header, Refusal> {
        let at = self.earlier_header(top).unwrap_or(top);
        let refusal = |at: usize, detail| Err(Refusal { at: self.lines[at].start, detail });
        let has_time = self.time_column(at).is_some();
        if let Some(row) = self.row_above(at) {
            return refusal(
                row,
                message!(
                    "this looks like a row, yet the header comes after it; give --skip-lines to leave it out, or --no-header"
                ),
            );
        }
        if !has_time && self.is_row(at) {
            return refusal(
                at,
                message!(
                    "this looks like a row, so the file has no header; give --no-header, or --columns to name the columns"
                ),
            );
        }
        let advice = (!has_time).then(|| self.advice(at, text));
        Ok(Header { advice, ..self.header(self.texts(at), at + 1) })
    }

    /// The header of text whose first line is said to be a row. If it is a header after all, it is passed over.
    fn stated_header(&self) -> Header {
        let first = self.texts(0);
        let widest =
            self.lines.iter().take(if self.options.text().pads_rows { SAMPLED } else { 1 }).map(|line| line.len).max();
        let names = match &self.options.text().names {
            Names::Stated(names) => names.clone(),
            _ => vec![String::new(); widest.unwrap_or(0)],
        };
        let is_header = self.values(0) == 0 && self.first_row_after(0) == Some(1);
        Header { replaced: is_header.then_some(first), ..self.header(names, usize::from(is_header)) }
    }

    /// `first` is the first line of data.
    fn header(&self, names: Vec<String>, first: usize) -> Header {
        let is_spaced = |at| {
            self.map_cells(at, |cell| cell.first().is_none_or(|first| *first == b' ')).iter().skip(1).all(|is| *is)
        };
        let above = first.checked_sub(1).map(|at| &self.lines[at]);
        let lengths = self.lines[first..].iter().map(|line| line.len).filter(|len| *len >= names.len());
        Header {
            dialect: self.dialect,
            most_cells: lengths.min().max(above.map(|line| line.len)).unwrap_or(0).max(names.len()),
            spaced: names.len() > 1 && (first.saturating_sub(1)..self.lines.len()).all(is_spaced),
            names,
            replaced: None,
            end: above.map_or(0, |line| line.start + line.text.len()),
            advice: None,
        }
    }

    fn advice(&self, header: usize, text: &[u8]) -> Message {
        let lines_before =
            |at: usize| self.options.text().skip_lines.unwrap_or(0) + count_lines(&text[..self.lines[at].start]);
        let line = &self.lines[header];
        let mut cures = vec![];
        if let Some(mark) = ["#", "%", "//", ";"].iter().find(|mark| line.text.starts_with(mark.as_bytes())) {
            cures.push(message!("`--comment '{mark}'`"));
        }
        // Notes above the header can hide its delimiter too.
        let has_time = |at: &usize| {
            let words = String::from_utf8_lossy(self.lines[*at].text);
            words.split([',', ';', '|', '\t']).any(|word| self.options.is_time(word.trim().trim_matches('"')))
        };
        cures.extend(
            (0..self.lines.len())
                .filter(|at| *at != header)
                .find(has_time)
                .map(|at| message!("`--skip-lines {}`", lines_before(at))),
        );
        if line.width == 1 && line.text.trim_ascii().contains(&b' ') {
            cures.push(message!("`--delimiter spaces`"));
        }
        let cures = if cures.is_empty() {
            message!("--skip-lines, --delimiter or --no-header")
        } else {
            Message::join(cures, " or ")
        };
        message!("was taken from line {}; if that is wrong, give {cures}", lines_before(header) + 1)
    }
}

/// Finds the header, and the delimiter unless it is stated. `None` if there is no record.
pub(super) fn find(text: &[u8], prefers_tabs: bool, options: &ReadOptions) -> Result<Option<Header>, Refusal> {
    let announced = text.get(..5).filter(|start| start[..4].eq_ignore_ascii_case(b"sep=")).map(|start| start[4]);
    let usual = if prefers_tabs { *b"\t,;|" } else { *b",;\t|" };
    // Those that the text lacks all give the same single column, so one of them is enough to try.
    let absent = usual.into_iter().find(|byte| memchr::memchr(*byte, text).is_none());
    let usual = usual.into_iter().filter(|byte| Some(*byte) == absent || memchr::memchr(*byte, text).is_some());
    let stated = options.text().delimiter.or(announced.map(Delimiter::Byte));
    let mut best: Option<(Sample<'_>, usize)> = None;
    for delimiter in stated.map_or_else(|| usual.map(Delimiter::Byte).collect(), |stated| vec![stated]) {
        let score = best.as_ref().map(|(sample, top)| sample.score(*top));
        if absent.map(Delimiter::Byte) == Some(delimiter) && score.is_some_and(|(has_columns, ..)| has_columns) {
            continue;
        }
        let sample = Sample::new(text, Dialect { delimiter, ..options.text().quoting }, options);
        let Some(top) = (!sample.lines.is_empty()).then(|| sample.top()) else { continue };
        if score.is_none_or(|score| sample.score(top) > score) {
            best = Some((sample, top));
        }
    }
    let header = |(sample, top): (Sample<'_>, usize)| match options.text().names {
        Names::Header => sample.header_at(top, text),
        _ => Ok(sample.stated_header()),
    };
    best.map(header).transpose()
}
