//! What the user and the job say about reading, checked.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use encoding_rs::Encoding;
use panewise::Job;
use panewise::readers::{self, Warnings};

use super::dialect::{Delimiter, Dialect};
use super::number::Mark;
use super::time_format::TimeFormat;
use crate::error::refuse;
use crate::{Result, Source};

/// Which columns are read.
#[derive(Clone, Default)]
pub(crate) struct Wanted {
    /// Without one, every column matters.
    pub job: Option<Job>,
    /// Whether the other columns are read too, though the job does not depend on them.
    pub others: bool,
    /// The columns of an earlier run, which must be read as they were then.
    pub known: Vec<Field>,
}

/// Where the names of delimited text's columns come from.
#[derive(Clone, PartialEq)]
pub(super) enum Names {
    Header,
    Numbered,
    Stated(Vec<String>),
}

pub(crate) struct ReadOptions {
    types: Vec<(String, DataType)>,
    /// How many of the first `types` an earlier run inferred.
    inferred: usize,
    nulls: Vec<String>,
    delimiter: Option<Delimiter>,
    /// Its delimiter is still to be chosen.
    quoting: Dialect,
    is_quote_stated: bool,
    names: Names,
    skip_lines: Option<u64>,
    comment: Option<String>,
    pads_rows: bool,
    skips_bad_lines: bool,
    mark: Option<Mark>,
    encoding: Option<&'static Encoding>,
    time_format: Option<Arc<TimeFormat>>,
    /// The parts of `--time`, each with the format that is stated for it.
    time_parts: Vec<(String, Option<Arc<TimeFormat>>)>,
    merge_by: Option<String>,
    wanted: Wanted,
    warnings: Warnings,
}

/// Whether an option, as typed, means the column `name`.
fn same(typed: &str, name: &str) -> bool {
    crate::input::same_name(typed.trim().trim_matches('"'), name)
}

/// The value of an option that is one of a few words.
fn choice<T: Copy>(flag: &str, text: &Option<String>, words: &[(&str, T)], expected: &str) -> Result<Option<T>> {
    let Some(text) = text else { return Ok(None) };
    match words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)) {
        Some((_, value)) => Ok(Some(*value)),
        None => refuse!("{flag} {text:?} must be {expected}"),
    }
}

fn switch(flag: &str, text: &Option<String>) -> Result<bool> {
    Ok(choice(flag, text, &[("true", true), ("false", false)], "true or false")? == Some(true))
}

fn character(text: &Option<String>) -> Option<u8> {
    text.as_ref().filter(|text| text.len() == 1 && !text.contains(['\r', '\n']))?.bytes().next()
}

fn delimiter(text: &Option<String>) -> Result<Option<Delimiter>> {
    let words = [("tab", Delimiter::Byte(b'\t')), ("\\t", Delimiter::Byte(b'\t')), ("spaces", Delimiter::Blanks)];
    match character(text) {
        Some(byte) => Ok(Some(Delimiter::Byte(byte))),
        None => choice("--delimiter", text, &words, "one ASCII character, or the word tab or spaces"),
    }
}

fn quoting(source: &Source, delimiter: Option<Delimiter>) -> Result<Dialect> {
    let optional = |flag, text| match character(text) {
        Some(byte) => Ok(Some(Some(byte))),
        None => choice(flag, text, &[("none", None)], "one ASCII character, or the word none"),
    };
    let quote = optional("--quote", &source.quote)?.unwrap_or(Some(b'"'));
    // A quote that is written twice always stands for one.
    let escape = optional("--escape", &source.escape)?.flatten().filter(|escape| Some(*escape) != quote);
    if [quote, escape].into_iter().flatten().any(|byte| delimiter == Some(Delimiter::Byte(byte))) {
        refuse!("--delimiter must differ from the quote and from the escape");
    }
    Ok(Dialect { delimiter: Delimiter::Blanks, quote, escape })
}

fn encoding(label: &str) -> Result<&'static Encoding> {
    let spellings = [label.to_owned(), label.replace(['-', '_'], "")];
    match spellings.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes())) {
        Some(encoding) => Ok(encoding),
        None => {
            refuse!("--encoding {label:?} is not known; use a name like utf-8, utf-16le, windows-1252 or shift_jis")
        }
    }
}

fn names(source: &Source) -> Result<Names> {
    let mut seen = hashbrown::HashSet::new();
    if let Some(name) = source.columns.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
        refuse!("--columns has {name:?} twice; rename one");
    }
    Ok(match switch("--no-header", &source.no_header)? {
        _ if !source.columns.is_empty() => Names::Stated(source.columns.clone()),
        true => Names::Numbered,
        false => Names::Header,
    })
}

fn time_parts(job: &Job, format: Option<&Arc<TimeFormat>>) -> Vec<(String, Option<Arc<TimeFormat>>)> {
    // A time with a unit is a number, so the format is for another column.
    let format = format.filter(|_| job.get("time_unit").is_empty());
    let parts = readers::time_parts(job);
    let formats =
        if parts.len() == 2 { format.map(TimeFormat::halves).unwrap_or_default() } else { [format.cloned(), None] };
    // A column's own name may have a comma in it.
    let whole = job.get("time").iter().map(|whole| (whole.clone(), format.cloned()));
    parts.into_iter().map(String::from).zip(formats).chain(whole).collect()
}

impl ReadOptions {
    pub fn new(source: &Source, wanted: Wanted) -> Result<Self> {
        let delimiter = delimiter(&source.delimiter)?;
        let marks = [Mark::Point, Mark::Comma];
        let marks = [("point", marks[0]), (".", marks[0]), ("comma", marks[1]), (",", marks[1])];
        let time_format = source.time_format.as_deref().map(TimeFormat::new).transpose()?;
        let skip_lines = source.skip_lines.as_ref().map(|text| match text.trim().parse() {
            Ok(lines) => Ok(lines),
            Err(_) => refuse!("--skip-lines {text:?} must be a count of lines"),
        });
        if source.comment.as_ref().is_some_and(|comment| comment.is_empty() || comment.contains(['\r', '\n'])) {
            refuse!("--comment must be the text that a comment's line begins with, such as #");
        }
        Ok(Self {
            types: source.stated_types()?,
            inferred: 0,
            nulls: source.nulls.clone(),
            delimiter,
            quoting: quoting(source, delimiter)?,
            is_quote_stated: source.quote.is_some(),
            names: names(source)?,
            skip_lines: skip_lines.transpose()?,
            comment: source.comment.clone(),
            pads_rows: switch("--pad-rows", &source.pad_rows)?,
            skips_bad_lines: choice(
                "--on-error",
                &source.on_error,
                &[("fail", false), ("skip", true)],
                "fail or skip",
            )? == Some(true),
            mark: choice("--decimal", &source.decimal, &marks, "point or comma")?,
            encoding: source.encoding.as_deref().map(encoding).transpose()?,
            time_parts: wanted.job.iter().flat_map(|job| time_parts(job, time_format.as_ref())).collect(),
            time_format,
            merge_by: source.merge_by.clone(),
            wanted,
            warnings: Warnings::default(),
        })
    }

    /// Reads the columns of an earlier run as if their types were stated. The few lines that a pipe begins
    /// with after a restart may suggest others.
    pub fn keep_known_types(&mut self, source: &Source) {
        let is_read =
            |field: &&Field| !field.data_type().is_null() && source.source_column.as_ref() != Some(field.name());
        let known =
            self.wanted.known.iter().filter(is_read).map(|field| (field.name().clone(), field.data_type().clone()));
        let stated = std::mem::replace(&mut self.types, known.collect());
        self.inferred = self.types.len();
        self.types.extend(stated);
    }

    /// Whether the user has left the column's type open.
    pub(super) fn is_inferred(&self, name: &str) -> bool {
        !self.types[self.inferred..].iter().any(|(column, _)| same(column, name))
    }

    pub fn job(&self) -> Option<&Job> {
        self.wanted.job.as_ref()
    }

    pub fn types(&self) -> &[(String, DataType)] {
        &self.types
    }

    pub fn stated(&self, name: &str) -> Option<&DataType> {
        self.types.iter().rfind(|(column, _)| same(column, name)).map(|(_, kind)| kind)
    }

    pub fn known_fields(&self) -> &[Field] {
        &self.wanted.known
    }

    /// The column's type in an earlier run.
    pub fn known(&self, name: &str) -> Option<&DataType> {
        self.wanted.known.iter().find(|field| same(field.name(), name)).map(Field::data_type)
    }

    /// Whether a column's values may matter. The others are read as text if there is any doubt.
    pub fn mentions(&self, name: &str) -> bool {
        self.job().is_none_or(|job| job.mentions(name)) || self.merge_by.iter().any(|column| same(column, name))
    }

    /// Whether a column may be read at all.
    pub fn reads(&self, name: &str) -> bool {
        self.wanted.others || self.mentions(name)
    }

    pub fn is_time(&self, name: &str) -> bool {
        self.time_parts.iter().any(|(part, _)| same(part, name))
    }

    pub(super) fn is_key(&self, name: &str) -> bool {
        self.job()
            .into_iter()
            .flat_map(panewise::readers::key_texts)
            .any(|key| same(key.trim_matches('"'), name) || same(key, name))
            && !self.is_time(name)
    }

    /// The format that a part of the event time must fit.
    pub(super) fn required_format(&self, name: &str) -> Option<&Arc<TimeFormat>> {
        self.time_parts.iter().find(|(part, _)| same(part, name))?.1.as_ref()
    }

    /// The format by which a column is read if its cells fit it.
    pub(super) fn format_for(&self, name: &str) -> Option<&Arc<TimeFormat>> {
        self.required_format(name).or(self.time_format.as_ref())
    }

    /// The dialect with the stated quoting, and this delimiter.
    pub(super) fn dialect(&self, delimiter: Delimiter) -> Dialect {
        Dialect { delimiter, ..self.quoting }
    }

    pub(super) fn delimiter(&self) -> Option<Delimiter> {
        self.delimiter
    }

    pub(super) fn is_quote_stated(&self) -> bool {
        self.is_quote_stated
    }

    pub(super) fn names(&self) -> &Names {
        &self.names
    }

    pub(super) fn skip_lines(&self) -> Option<u64> {
        self.skip_lines
    }

    pub(super) fn comment(&self) -> Option<Vec<u8>> {
        self.comment.clone().map(String::into_bytes)
    }

    pub(super) fn pads_rows(&self) -> bool {
        self.pads_rows
    }

    pub fn skips_bad_lines(&self) -> bool {
        self.skips_bad_lines
    }

    pub(super) fn nulls(&self) -> &[String] {
        &self.nulls
    }

    pub(super) fn mark(&self) -> Option<Mark> {
        self.mark
    }

    pub(super) fn encoding(&self) -> Option<&'static Encoding> {
        self.encoding
    }

    pub fn warnings(&self) -> &Warnings {
        &self.warnings
    }

    /// The warning about `--time-format`, which can be given only once rows have been read.
    pub fn format_warning(&self) -> Option<String> {
        let format = self.time_format.as_ref()?;
        if !format.has_fitted() {
            return Some("--time-format was not used: no column that the job reads is text that fits it".into());
        }
        format.dropped_zone().map(|zone| {
            format!("--time-format passes over the zone {zone}, so the times have none; give them one with at time zone in --time")
        })
    }
}
