//! From the evidence of cells to how each column is read, or to a message about what is ambiguous.

use arrow::datatypes::{DataType, Schema};
use hashbrown::{HashMap, HashSet};
use panewise::readers::{self, DateOrder};

use super::dialect::Delimiter;
use super::infer::{Class, Evidence, Example, Guesses, MARKS, ORDERS, Reading, Rivals};
use super::layout::{Layout, TextColumn};
use super::number::Mark;
use super::options::ReadOptions;
use crate::{Error, Result};

/// The readings that won in some file.
#[derive(Clone, Copy, Default)]
struct Votes([bool; 2]);

impl Votes {
    fn add(&mut self, rivals: &Rivals) {
        rivals.winner().into_iter().for_each(|winner| self.0[winner] = true);
    }

    fn unanimous(self) -> Option<usize> {
        (self.0[0] != self.0[1]).then_some(usize::from(self.0[1]))
    }
}

/// What the other files and the job say of the columns, by lower-case name. The file of 13 January
/// tells how to read that of the 2nd.
#[derive(Clone, Default)]
pub(super) struct Precedents {
    marks: HashMap<String, Votes>,
    orders: HashMap<String, Votes>,
    /// See [`readers::Usage`].
    labels: HashSet<String>,
    spelled: HashSet<String>,
    clocks_read: HashSet<String>,
}

impl Precedents {
    pub fn add_file(&mut self, layout: &Layout) {
        for (name, evidence) in
            layout.columns().iter().filter_map(|column| Some((&column.name, column.evidence.as_ref()?)))
        {
            self.marks.entry(name.to_lowercase()).or_default().add(&evidence.numbers().marks);
            self.orders.entry(name.to_lowercase()).or_default().add(&evidence.times().orders);
        }
    }

    /// Notes what the job does with the columns of `schema`.
    pub fn add_job(&mut self, job: &panewise::Job, schema: &Schema) -> Result<()> {
        let usage = readers::usage(job, schema)?;
        let those = |test: fn(&readers::Usage, &str) -> bool| {
            schema
                .fields()
                .iter()
                .filter(|field| test(&usage, field.name()))
                .map(|field| field.name().to_lowercase())
                .collect()
        };
        self.labels = those(readers::Usage::is_label);
        self.spelled = those(readers::Usage::reads_spelling_of);
        self.clocks_read = those(readers::Usage::reads_clock_of);
        Ok(())
    }
}

/// The class that the options give a column, or else its cells.
fn class(column: &TextColumn, evidence: &Evidence, options: &ReadOptions) -> Class {
    let name = &column.name;
    let times = evidence.times();
    match options.stated(name) {
        Some(kind) if kind.is_numeric() => Class::Number,
        Some(kind) if kind.is_temporal() => Class::Time,
        Some(DataType::Boolean) => Class::Boolean,
        Some(_) => Class::Text,
        None if options.is_key(name) => Class::Text,
        None => match evidence.class(column.matters) {
            // The engine reads text times too, so a job that has them as text can go on with them.
            Class::Time if options.known(name) == Some(&DataType::Utf8) => Class::Text,
            _ if options.is_time(name) && (times.formatted > 0 || (times.any() && options.skips_bad_lines())) => {
                Class::Time
            }
            class => class,
        },
    }
}

fn delimiter(layout: &Layout) -> Delimiter {
    layout.header().map_or(Delimiter::Byte(b','), |header| header.dialect.delimiter)
}

/// The decimal mark that the file's numbers agree on.
fn mark_of_file(layout: &Layout, options: &ReadOptions) -> Option<Mark> {
    let mut votes = Votes::default();
    for (column, evidence) in layout.columns().iter().filter_map(|column| Some((column, column.evidence.as_ref()?))) {
        // Between commas, `10.100.200.123` is an address and no sign of a decimal comma.
        let is_telling = evidence.numbers().has_comma
            || delimiter(layout) != Delimiter::Byte(b',')
            || evidence.numbers().marks.winner() == Some(0);
        if is_telling && class(column, evidence, options) == Class::Number {
            votes.add(&evidence.numbers().marks);
        }
    }
    votes.unanimous().map(|winner| MARKS[winner])
}

/// The decimal mark that goes with the delimiter.
fn mark_by_custom(layout: &Layout, evidence: &Evidence) -> Option<Mark> {
    let has_point = evidence.numbers().marks.doubt().is_none_or(|example| example.cell.contains('.'));
    let delimiter = delimiter(layout);
    (delimiter == Delimiter::Byte(b',') || (delimiter != Delimiter::Byte(b';') && has_point)).then_some(Mark::Point)
}

/// Whether the cells of the other columns might tell the decimal mark of one that is read.
pub(super) fn lacks_mark(layout: &Layout, is_whole: bool, options: &ReadOptions) -> bool {
    let is_open = |column: &TextColumn| {
        column.evidence.as_ref().is_some_and(|evidence| {
            let marks = &evidence.numbers().marks;
            let may_matter = marks.doubt().is_some() || (!is_whole && marks.winner().is_none());
            may_matter && matches!(class(column, evidence, options), Class::Number | Class::Empty)
        })
    };
    options.mark().is_none() && layout.columns().iter().any(is_open)
}

/// The columns that matter, and that more rows might decide.
pub(super) fn undecided(layout: &Layout, options: &ReadOptions) -> Vec<usize> {
    let known_mark = options.mark().or(mark_of_file(layout, options));
    let is_open = |column: &TextColumn, evidence: &Evidence| match class(column, evidence, options) {
        Class::Empty => true,
        Class::Number => {
            known_mark.or(mark_by_custom(layout, evidence)).is_none() && evidence.numbers().marks.doubt().is_some()
        }
        Class::Time => evidence.times().has_order && evidence.times().orders.winner().is_none(),
        Class::Boolean | Class::Text => false,
    };
    let columns = layout.columns().iter().enumerate().filter(|(_, column)| column.matters);
    columns
        .filter(|(_, column)| column.evidence.as_ref().is_some_and(|evidence| is_open(column, evidence)))
        .map(|(index, _)| index)
        .collect()
}

/// One column that is being decided.
struct Case<'a> {
    layout: &'a Layout,
    column: &'a TextColumn,
    evidence: &'a Evidence,
    lower_name: String,
    precedents: &'a Precedents,
    options: &'a ReadOptions,
}

impl Case<'_> {
    fn failed(&self, Example { line, cell }: &Example, detail: &str) -> Error {
        Error::input(self.layout.place(*line), format_args!("{cell:?} in the column {} {detail}", self.column.name))
    }

    fn warn(&self, example: &Example, detail: &str) {
        if self.column.matters {
            self.options
                .warnings()
                .note(&format!("dates of {}", self.lower_name), || self.failed(example, detail).to_string());
        }
    }

    fn class(&self) -> Class {
        let name = &self.column.name;
        let class = class(self.column, self.evidence, self.options);
        let is_free =
            self.options.stated(name).is_none() && !self.options.known(name).is_some_and(DataType::is_numeric);
        let is_code = self.evidence.is_all_json_strings() || self.evidence.numbers().is_rounded;
        if class == Class::Number && is_free && is_code && self.precedents.labels.contains(&self.lower_name) {
            Class::Text
        } else {
            class
        }
    }

    /// A format that fits nothing in the event time is wrong, unless it is for other times and these need none.
    fn check_format(&self) -> Result<()> {
        let name = &self.column.name;
        let times = self.evidence.times();
        let Some((format, first)) = self.options.required_format(name).zip(self.evidence.first()) else {
            return Ok(());
        };
        let is_excused = format.has_fitted() && self.evidence.class(true) == Class::Time && !times.has_order;
        if times.formatted > 0 || is_excused {
            Ok(())
        } else {
            Err(self.failed(first, &format.explain(first.cell.as_bytes())))
        }
    }

    fn numbers(&self, mark_of_file: Option<Mark>) -> Result<Reading> {
        let name = &self.column.name;
        let marks = &self.evidence.numbers().marks;
        let winner = marks.winner().or_else(|| self.precedents.marks.get(&self.lower_name)?.unanimous());
        let known = self.options.mark().or(winner.map(|winner| MARKS[winner])).or(mark_of_file);
        if let (None, Some(example)) = (known.or(mark_by_custom(self.layout, self.evidence)), marks.doubt()) {
            let detail =
                "may have a decimal mark or a thousands separator; say which with --decimal point or --decimal comma";
            return Err(self.failed(example, detail));
        }
        let is_inferred = self.options.stated(name).is_none();
        let guesses = Guesses {
            numbers: is_inferred && !self.options.is_time(name),
            spelling: is_inferred && self.precedents.spelled.contains(&self.lower_name),
            mark: known.is_none(),
            nan: is_inferred && !self.options.nulls().iter().any(|null| null.eq_ignore_ascii_case("nan")),
            utc: false,
        };
        Ok(Reading {
            guesses,
            ..self.evidence.reading(Class::Number, known.unwrap_or(Mark::Point), DateOrder::Unknown)
        })
    }

    fn times(&self) -> Result<Reading> {
        let name = &self.column.name;
        let times = self.evidence.times();
        let winner = times.orders.winner().or_else(|| self.precedents.orders.get(&self.lower_name)?.unanimous());
        let order = match (winner, times.orders.doubt()) {
            (Some(winner), _) => ORDERS[winner],
            (None, Some(example)) if times.is_dotted => {
                self.warn(
                    example,
                    "was read with its day first; to say so, or if not, give --time-format, as in '%d.%m.%Y %H:%M'",
                );
                DateOrder::DayFirst
            }
            (None, Some(example)) => return Err(self.failed(example, DAY_OR_MONTH)),
            (None, None) if times.is_dotted => DateOrder::DayFirst,
            (None, None) => DateOrder::Unknown,
        };
        if let Some(first) = self.evidence.first().filter(|_| times.may_begin_with_year()) {
            self.warn(
                first,
                "was read with its year last; to say so, or if not, give --time-format, as in '%y/%m/%d %H:%M'",
            );
        }
        let is_local = self.options.is_time(name) && self.options.job().is_some_and(readers::follows_local_time);
        let has_tz = self.options.job().is_some_and(|job| !job.get("tz").is_empty());
        let utc = self.options.stated(name).is_none()
            && (is_local || (!has_tz && self.precedents.clocks_read.contains(&self.lower_name)));
        Ok(Reading {
            guesses: Guesses { utc, ..Guesses::default() },
            ..self.evidence.reading(Class::Time, Mark::Point, order)
        })
    }

    fn reading(&self, mark_of_file: Option<Mark>) -> Result<Reading> {
        self.check_format()?;
        let inferred = match self.class() {
            Class::Number => self.numbers(mark_of_file),
            Class::Time => self.times(),
            Class::Empty if !self.column.matters => Ok(Reading::of(DataType::Utf8)),
            class => Ok(self.evidence.reading(class, Mark::Point, DateOrder::Unknown)),
        };
        let inferred = match inferred {
            Ok(inferred) if self.column.matters => inferred,
            Ok(inferred) => Reading { guesses: Guesses::default(), ..inferred },
            Err(error) if self.column.matters => return Err(error),
            Err(_) => return Ok(Reading::of(DataType::Utf8)),
        };
        let kind = match (self.options.stated(&self.column.name), &inferred.kind) {
            (None, _) => return Ok(inferred),
            (Some(kind), _) if kind.is_floating() => DataType::Float64,
            (Some(kind), _) if kind.is_integer() && kind != &DataType::UInt64 => DataType::Int64,
            // Read as written; the cast to the stated type gives it the zone.
            (Some(DataType::Timestamp(unit, _)), DataType::Timestamp(_, zone)) => {
                DataType::Timestamp(*unit, zone.clone())
            }
            (Some(DataType::Timestamp(unit, _)), _) => DataType::Timestamp(*unit, None),
            (Some(DataType::Binary), _) => DataType::Utf8,
            (Some(kind), _) => kind.clone(),
        };
        Ok(Reading { kind, ..inferred })
    }
}

pub(super) const DAY_OR_MONTH: &str =
    "may have its day or its month first; say which with --time-format, as in '%d/%m/%Y %H:%M:%S'";

/// How each of the columns is to be read. One that has not been looked at is text.
pub(super) fn readings(layout: &Layout, precedents: &Precedents, options: &ReadOptions) -> Result<Vec<Reading>> {
    let mark = mark_of_file(layout, options);
    let reading = |column: &TextColumn| {
        let Some(evidence) = &column.evidence else { return Ok(Reading::of(DataType::Utf8)) };
        Case { layout, column, evidence, lower_name: column.name.to_lowercase(), precedents, options }.reading(mark)
    };
    layout.columns().iter().map(reading).collect()
}

/// Whether a column that was read as `old` may be read as `new` instead. No chain of such changes is
/// longer than a few, so a run that starts over for them ends.
pub(super) fn widens(old: &Reading, new: &Reading) -> bool {
    use DataType::{Date32, Float64, Int64, Null, Time64, Timestamp};
    let is_wider = match (&old.kind, &new.kind) {
        (Null, new) => return *new != Null,
        (Int64, Float64) | (Date32, Timestamp(..)) => true,
        (Timestamp(old, _), Timestamp(new, _)) | (Time64(old), Time64(new)) if old != new => old < new,
        (old, new) if old == new => false,
        _ => return false,
    };
    let learnt_mark = old.guesses.mark && !new.guesses.mark && old.mark != new.mark;
    let learnt_order = old.order == DateOrder::Unknown && new.order != old.order;
    (is_wider || learnt_mark || learnt_order)
        && (learnt_mark || old.mark == new.mark)
        && (learnt_order || old.order == new.order)
}
