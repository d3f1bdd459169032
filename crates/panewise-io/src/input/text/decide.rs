//! From the evidence of cells to how each column is read, or to a message about what is ambiguous.

use arrow::datatypes::DataType;
use hashbrown::{HashMap, HashSet};
use panewise::host::Message;
use panewise_core::internal::{DateOrder, Need, Use, is_text, message};

use super::infer::{Class, Evidence, Example, ORDERS, Rivals};
use super::layout::{Layout, TextColumn};
use super::number::{MARKS, Mark};
use super::reading::{Doubt, Loss, Reading};
use crate::input::ReadOptions;
use crate::{Error, Result};

/// Which of two readings have won somewhere.
#[derive(Clone, Copy, Default)]
struct Votes([bool; 2]);

impl Votes {
    fn add(&mut self, rivals: &Rivals) {
        if let Some(winner) = rivals.winner() {
            self.0[winner] = true;
        }
    }

    fn unanimous(self) -> Option<usize> {
        (self.0[0] != self.0[1]).then_some(usize::from(self.0[1]))
    }
}

/// What the files with one delimiter and header have shown, in the columns that the job reads. They come
/// from one program, so the file of 13 January tells how to read that of the 2nd.
#[derive(Default)]
struct Family {
    marks: Votes,
    /// By column.
    orders: HashMap<String, Votes>,
    have_year_last: HashSet<String>,
}

/// What all files hold in one column. It must have one type in all of them.
#[derive(Clone, Copy, Default)]
struct Contents {
    has_values: bool,
    has_words: bool,
    /// Whether any value is not a JSON string.
    has_bare_values: bool,
    loss: Loss,
}

impl Contents {
    fn add(&mut self, evidence: &Evidence) {
        self.has_values |= evidence.first.is_some();
        self.has_words |= evidence.class(true) == Class::Text;
        self.has_bare_values |= !evidence.is_all_json_strings();
        self.loss = self.loss.max(evidence.numbers.loss());
    }
}

/// What the files of a run tell about one another. Columns go by their names in lower case.
#[derive(Default)]
pub(super) struct Precedents {
    columns: HashMap<String, Contents>,
    families: HashMap<String, Family>,
}

impl Precedents {
    pub fn of(layouts: &[&Layout], options: &ReadOptions) -> Self {
        let mut known = Self::default();
        for column in layouts.iter().flat_map(|layout| layout.columns()) {
            let Some(evidence) = &column.evidence else { continue };
            known.columns.entry(column.name.to_lowercase()).or_default().add(evidence);
        }
        let mut families: HashMap<String, Family> = HashMap::new();
        for layout in layouts {
            let family = families.entry(layout.family()).or_default();
            for case in known.cases(layout, options).flatten().filter(|case| case.is_used) {
                let times = &case.evidence.times;
                match case.class() {
                    Class::Number => family.marks.add(&case.evidence.numbers.marks),
                    Class::Time if times.has_order => {
                        family.orders.entry(case.lower_name.clone()).or_default().add(&times.orders);
                        if !times.may_begin_with_year() {
                            family.have_year_last.insert(case.lower_name);
                        }
                    }
                    _ => {}
                }
            }
        }
        Self { families, ..known }
    }

    /// One for each column; `None` where it is not read.
    fn cases<'a>(&'a self, layout: &'a Layout, options: &'a ReadOptions) -> impl Iterator<Item = Option<Case<'a>>> {
        let family = self.families.get(&layout.family());
        layout.columns().iter().map(move |TextColumn { name, evidence, .. }| {
            let evidence = evidence.as_ref()?;
            let own = options.use_of(name);
            let usage = own.or(options.use_of_others())?;
            let lower_name = name.to_lowercase();
            let mut contents = self.columns.get(&lower_name).copied().unwrap_or_default();
            // This file may have shown more since.
            contents.add(evidence);
            Some(Case { layout, name, lower_name, evidence, usage, is_used: own.is_some(), contents, family, options })
        })
    }

    /// How each of the columns is to be read. One that is not read is text.
    pub fn readings(&self, layout: &Layout, options: &ReadOptions) -> Result<Vec<Reading>> {
        let reading = |case: Option<Case<'_>>| match case {
            Some(case) if case.is_used => case.reading(),
            Some(case) if case.class() != Class::Empty => case.reading().or(Ok(Reading::of(DataType::Utf8))),
            _ => Ok(Reading::of(DataType::Utf8)),
        };
        self.cases(layout, options).map(reading).collect()
    }

    /// The first cell that makes text of a column that the job computes with.
    pub fn word_among_numbers(&self, layout: &Layout, options: &ReadOptions) -> Option<Error> {
        let mut cases = self.cases(layout, options).flatten();
        let case = cases.find(|case| case.usage.need == Need::Number && case.shown() == Class::Text)?;
        Some(case.failed(case.evidence.first_word.as_ref()?, "is not a number, so the column is text".into()))
    }
}

/// The columns of which more rows should be looked at, because one that the job reads is not decided yet.
pub(super) fn undecided(layout: &Layout, options: &ReadOptions) -> Vec<usize> {
    let precedents = Precedents::of(&[layout], options);
    let cases = precedents.cases(layout, options).enumerate();
    let cases: Vec<_> = cases.filter_map(|(index, case)| Some((index, case.filter(|case| case.is_used)?))).collect();
    let lacks_mark = cases.iter().any(|(_, case)| case.class() == Class::Number && case.mark().is_err());
    let is_open = |case: &Case<'_>| match case.class() {
        Class::Empty => true,
        // Any column of numbers may tell the mark.
        Class::Number => lacks_mark,
        Class::Time => case.evidence.times.has_order && !case.order().is_ok_and(|order| ORDERS.contains(&order)),
        Class::Boolean | Class::Text => false,
    };
    cases.iter().filter(|(_, case)| is_open(case)).map(|(index, _)| *index).collect()
}

/// One column that is being decided.
struct Case<'a> {
    layout: &'a Layout,
    name: &'a str,
    lower_name: String,
    evidence: &'a Evidence,
    usage: Use,
    /// Whether the job's result depends on it. If not, it is read only to be shown or saved.
    is_used: bool,
    contents: Contents,
    family: Option<&'a Family>,
    options: &'a ReadOptions,
}

impl Case<'_> {
    fn failed(&self, Example { line, cell }: &Example, detail: Message) -> Error {
        Error::advising(self.layout.place(*line), message!("{cell:?} in the column {} {detail}", self.name))
    }

    /// The class that the cells alone give it.
    fn shown(&self) -> Class {
        self.evidence.class(self.is_used)
    }

    fn class(&self) -> Class {
        let Self { name, options, .. } = *self;
        let times = &self.evidence.times;
        let known = options.known(name).filter(|kind| !kind.is_null());
        let has_times = times.formatted > 0 || (times.any() && options.skips_bad_lines());
        match options.stated(name) {
            Some(kind) if kind.is_numeric() => Class::Number,
            Some(kind) if kind.is_temporal() => Class::Time,
            Some(DataType::Boolean) => Class::Boolean,
            Some(_) => Class::Text,
            None if options.is_key(name) || known.is_some_and(is_text) => Class::Text,
            None if options.is_time(name) && has_times => Class::Time,
            None if known.is_none() && self.stays_text() => Class::Text,
            None => self.shown(),
        }
    }

    /// Whether it is text for this job, though its cells could be read as something else.
    fn stays_text(&self) -> bool {
        match self.shown() {
            Class::Empty if self.contents.has_words => self.usage.need < Need::Number,
            Class::Empty => self.null_word_as_text().is_some() && self.layout.is_whole(),
            _ if self.usage.need < Need::Value && !self.contents.has_bare_values => true,
            Class::Number => self.contents.loss > self.bearable(),
            _ => false,
        }
    }

    /// A word such as `NA`, if the job takes the column as it is written and no file has anything else in it.
    fn null_word_as_text(&self) -> Option<&Example> {
        let Use { need, is_spelled, .. } = self.usage;
        let is_as_written = need == Need::AsWritten || (is_spelled && need < Need::Number);
        self.evidence.first_null_word.as_ref().filter(|_| is_as_written && !self.contents.has_values)
    }

    fn bearable(&self) -> Loss {
        let Use { need, is_spelled, is_told_apart, .. } = self.usage;
        let is_number = !self.options.is_inferred(self.name) || self.options.is_time(self.name);
        if is_number || matches!(need, Need::Presence | Need::Number) {
            Loss::Digits
        } else if is_spelled || (is_told_apart && need < Need::Value) {
            Loss::Nothing
        } else {
            Loss::Spelling
        }
    }

    fn mark(&self) -> Result<Option<Mark>> {
        let marks = &self.evidence.numbers.marks;
        let winner = marks.winner().or_else(|| self.family?.marks.unanimous());
        match (self.options.text().mark.or(winner.map(|winner| MARKS[winner])), marks.doubt()) {
            (None, Some(example)) => Err(self.failed(example, Doubt::MarkOrThousands.message())),
            (mark, _) => Ok(mark),
        }
    }

    fn order(&self) -> Result<DateOrder> {
        let times = &self.evidence.times;
        let has_year_last = self.family.is_some_and(|family| family.have_year_last.contains(&self.lower_name));
        if let Some(first) = self.evidence.first.as_ref().filter(|_| times.may_begin_with_year() && !has_year_last) {
            return Err(self.failed(first, Doubt::ShortYear.message()));
        }
        let winner = times.orders.winner().or_else(|| self.family?.orders.get(&self.lower_name)?.unanimous());
        match (winner, times.orders.doubt()) {
            (Some(winner), _) => Ok(ORDERS[winner]),
            (None, Some(example)) => Err(self.failed(example, Doubt::DayOrMonth.message())),
            (None, None) => Ok(DateOrder::Unknown),
        }
    }

    /// A format that fits nothing in the event time is wrong, unless it is for other times and these need none.
    fn check_format(&self) -> Result<()> {
        let times = &self.evidence.times;
        let Some((format, first)) = self.options.required_format(self.name).zip(self.evidence.first.as_ref()) else {
            return Ok(());
        };
        let is_excused = format.has_fitted() && self.evidence.class(true) == Class::Time && !times.has_order;
        if times.formatted > 0 || is_excused {
            Ok(())
        } else {
            Err(self.failed(first, format.explain(first.cell.as_bytes())))
        }
    }

    fn inferred(&self) -> Result<Reading> {
        let Self { name, evidence, options, .. } = *self;
        Ok(match self.class() {
            Class::Empty => {
                // Only a pipe has rows that cannot be looked at.
                if let Some(word) = self.null_word_as_text().filter(|_| options.known(name).is_none()) {
                    return Err(self.failed(word, message!("may be text or null; say which with `--type {name}=TYPE`")));
                }
                let is_float = evidence.has_nan && !self.contents.has_values && options.known(name).is_none();
                Reading::of(if is_float { DataType::Float64 } else { DataType::Null })
            }
            Class::Boolean => Reading::of(DataType::Boolean),
            Class::Number => {
                let mark = self.mark()?;
                let keeps_nan = !options.is_inferred(name);
                Reading { mark, keeps_nan, bearable: self.bearable(), ..Reading::of(evidence.number_kind(mark)) }
            }
            Class::Time => Reading {
                order: self.order()?,
                format: evidence.fitting_format(),
                ..Reading::of_times(name, evidence.times.kind(), options)
            },
            Class::Text => {
                let is_open = options.is_inferred(name) && !options.is_key(name);
                let has_null_words = is_open && self.contents.has_values && !self.contents.has_words;
                Reading { has_null_words, ..Reading::of(DataType::Utf8) }
            }
        })
    }

    fn reading(&self) -> Result<Reading> {
        self.check_format()?;
        let inferred = self.inferred()?;
        let kind = match (self.options.stated(self.name), &inferred.kind) {
            (None, _) => return Ok(inferred),
            (Some(kind), _) if kind.is_floating() => DataType::Float64,
            (Some(kind), _) if kind.is_integer() && kind != &DataType::UInt64 => DataType::Int64,
            // Read as written; the cast to the stated type gives it the zone.
            (Some(DataType::Timestamp(unit, _)), DataType::Timestamp(_, zone)) => {
                DataType::Timestamp(*unit, zone.clone())
            }
            (Some(DataType::Timestamp(unit, _)), _) => DataType::Timestamp(*unit, None),
            (Some(_), DataType::Utf8) => DataType::Utf8,
            (Some(kind), _) => kind.clone(),
        };
        Ok(Reading { kind, ..inferred })
    }
}
