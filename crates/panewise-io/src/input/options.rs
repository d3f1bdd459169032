//! What the user and the job say about the columns of any input, checked.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use arrow::datatypes::{DataType, Field, Schema};
use panewise::Job;
use panewise::host::{Message, Spelling};
use panewise_core::internal::{self, Ambiguous, Need, Rules, Side, Usage, Use, message};

use super::streaming::{PositionColumns, Streaming};
use super::text::{TextOptions, TimeFormat};
use crate::error::refuse;
use crate::{Result, Source};

/// Which columns are read.
#[derive(Clone, Default)]
pub(crate) struct Wanted {
    /// Without one, every column matters.
    pub job: Option<Job>,
    /// In its place, a job of which this is a look-up table, and the table's name.
    pub table_of: Option<(Job, String)>,
    /// Expressions over the job's output.
    pub afterwards: Vec<String>,
    /// What the other columns are needed for, if they are read too, though the job does not depend on them.
    pub others: Option<Need>,
    /// The columns of an earlier run, which must be read as they were then.
    pub known: Vec<Field>,
    /// The same for its probes. It is `None` if that run kept the columns of both sides as one list.
    pub known_of_probes: Option<Vec<Field>>,
    /// Whether a later run goes on where a pipe ends.
    pub is_continued: bool,
}

pub(crate) struct ReadOptions {
    text: TextOptions,
    types: Vec<(String, DataType)>,
    /// How many of the first `types` an earlier run inferred.
    inferred: usize,
    nulls: Vec<String>,
    skips_bad_lines: bool,
    time_format: Option<Arc<TimeFormat>>,
    /// The parts of `--time`, each with the format that is stated for it.
    time_parts: Vec<(String, Option<Arc<TimeFormat>>)>,
    merge_by: Option<String>,
    streaming: Streaming,
    wanted: Wanted,
    ambiguous: Ambiguous,
    /// It can be told only once the columns of all inputs are known.
    usage: RwLock<Usage>,
    has_offsets_as_text: AtomicBool,
}

/// Whether an option, as typed, means the column `name`.
fn same(typed: &str, name: &str) -> bool {
    super::same_name(typed.trim().trim_matches('"'), name)
}

/// The value of an option that is one of a few words.
pub(super) fn choice<T: Copy>(
    flag: Message,
    text: &Option<String>,
    words: &[(&str, T)],
    expected: &str,
) -> Result<Option<T>> {
    let Some(text) = text else { return Ok(None) };
    match words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)) {
        Some((_, value)) => Ok(Some(*value)),
        None => refuse!("{} must be {expected}", flag.with_value(&format!("{text:?}"))),
    }
}

pub(super) fn switch(flag: Message, text: &Option<String>) -> Result<bool> {
    Ok(choice(flag, text, &[("true", true), ("false", false)], "true or false")? == Some(true))
}

fn time_parts(job: &Job, format: Option<&Arc<TimeFormat>>) -> Vec<(String, Option<Arc<TimeFormat>>)> {
    // A time with a unit is a number, so the format is for another column.
    let format = format.filter(|_| !job.has_time_unit());
    let parts = internal::time_parts(job);
    let formats =
        if parts.len() == 2 { format.map(TimeFormat::halves).unwrap_or_default() } else { [format.cloned(), None] };
    // A column's own name may have a comma in it.
    let whole = job.time().map(|whole| (whole.to_owned(), format.cloned()));
    parts.into_iter().map(String::from).zip(formats).chain(whole).collect()
}

impl ReadOptions {
    /// The options for the only table of `source`, or for its events and then its probes.
    pub fn of_each_side(source: &Source, wanted: Wanted) -> Result<Vec<Self>> {
        if !source.has_probes() {
            return Ok(vec![Self::new(source, Wanted { known_of_probes: Some(vec![]), ..wanted })?]);
        }
        let Some(job) = &wanted.job else {
            refuse!("--probes are one side of a join, so they need a job; leave them out")
        };
        let known_of_probes = wanted.known_of_probes.as_ref().unwrap_or(&wanted.known);
        let of_side = |(side, known): (Side, &Vec<Field>)| {
            Self::new(
                source,
                Wanted { job: Some(internal::job_for(job, side)?), known: known.clone(), ..wanted.clone() },
            )
        };
        [(Side::Events, &wanted.known), (Side::Probes, known_of_probes)].into_iter().map(of_side).collect()
    }

    pub fn new(source: &Source, wanted: Wanted) -> Result<Self> {
        let time_format = source.time_format.as_deref().map(TimeFormat::new).transpose()?;
        let on_error =
            choice(message!("--on-error"), &source.on_error, &[("fail", false), ("skip", true)], "fail or skip")?;
        Ok(Self {
            text: TextOptions::new(source)?,
            types: source.stated_types()?,
            inferred: 0,
            nulls: source.nulls.clone(),
            skips_bad_lines: on_error == Some(true),
            time_parts: wanted.job.iter().flat_map(|job| time_parts(job, time_format.as_ref())).collect(),
            time_format,
            merge_by: source.merge_by.clone(),
            streaming: Streaming::of(source)?,
            ambiguous: wanted.job.as_ref().map(Rules::of).transpose()?.unwrap_or_default().ambiguous(),
            wanted,
            usage: RwLock::default(),
            has_offsets_as_text: AtomicBool::new(false),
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

    /// Whether some of those may be the other side's.
    pub(super) fn shares_known_fields(&self) -> bool {
        self.wanted.known_of_probes.is_none()
    }

    /// The column's type in an earlier run.
    pub fn known(&self, name: &str) -> Option<&DataType> {
        self.wanted.known.iter().find(|field| same(field.name(), name)).map(Field::data_type)
    }

    /// Whether a column's values may matter. The others are read as text if there is any doubt.
    pub fn mentions(&self, name: &str) -> bool {
        self.job().is_none_or(|job| job.mentions(name)) || self.orders_by(name)
    }

    /// The columns that the reader itself goes by, each with the option that names it.
    pub(super) fn ordering_columns(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let positions = self.streaming.position.iter().flat_map(PositionColumns::names);
        self.merge_by.iter().map(|name| ("merge_by", name)).chain(positions.map(|name| ("position", name)))
    }

    fn orders_by(&self, name: &str) -> bool {
        self.ordering_columns().any(|(_, column)| same(column, name))
    }

    pub fn streaming(&self) -> &Streaming {
        &self.streaming
    }

    /// Whether a column may be read at all.
    pub fn reads(&self, name: &str) -> bool {
        self.wanted.others.is_some() || self.mentions(name)
    }

    /// Works out what the job does with the columns of `schema`. `other` has those of the other side, if there is one.
    pub fn note_usage(&self, schema: &Schema, other: &Schema) -> Result<()> {
        let usage = match (self.job(), &self.wanted.table_of) {
            (Some(job), _) => internal::usage(job, schema, other, &self.wanted.afterwards)?,
            (None, Some((job, name))) => internal::usage_of_table(job, name, schema)?,
            (None, None) => return Ok(()),
        };
        *self.usage.write().unwrap_or_else(PoisonError::into_inner) = usage;
        Ok(())
    }

    /// Whether a column that `--type` names may be one of another table.
    pub(super) fn may_be_elsewhere(&self, column: &str) -> bool {
        let mut tables = self.job().into_iter().flat_map(|job| internal::tables(job).into_values()).flatten();
        self.wanted.table_of.is_some() || tables.any(|table| panewise::find_column(table.schema_ref(), column).is_ok())
    }

    pub(super) fn usage(&self) -> RwLockReadGuard<'_, Usage> {
        self.usage.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// What the job and the merge do with a column. `None` if they do not read it.
    pub(super) fn use_of(&self, name: &str) -> Option<Use> {
        let own = self.usage().of_column(name).filter(|_| self.mentions(name));
        if !self.orders_by(name) {
            return own;
        }
        let own = own.unwrap_or_default();
        let partition = self.streaming.position.as_ref().and_then(|columns| columns.partition.as_ref());
        // A partition is a name, even where it looks like a number.
        let need = if partition.is_some_and(|column| same(column, name)) { Need::AsWritten } else { Need::Value };
        Some(Use { need: own.need.max(need), ..own })
    }

    pub(super) fn use_of_others(&self) -> Option<Use> {
        self.wanted.others.map(|need| Use { need, ..Use::default() })
    }

    /// The [period](Use::period) that the offsets of a column must divide into, unless its zone is stated.
    pub(super) fn period_of(&self, name: &str) -> Option<i64> {
        let has_zone = matches!(self.stated(name), Some(DataType::Timestamp(_, Some(_)))) && !self.is_inferred(name);
        self.use_of(name)?.period.filter(|_| !has_zone)
    }

    /// Whether a file that has types holds the event time as text with offsets. It is then read as instants,
    /// which the engine could not do, since it fixes the type of its bounds before it sees a row.
    pub(super) fn has_offsets_as_text(&self) -> bool {
        self.has_offsets_as_text.load(Ordering::Relaxed)
    }

    pub(super) fn note_offsets_as_text(&self) {
        self.has_offsets_as_text.store(true, Ordering::Relaxed);
    }

    /// How messages about the job write its options.
    pub fn spelling(&self) -> Spelling {
        self.job().or(self.wanted.table_of.as_ref().map(|(job, _)| job)).map_or(Spelling::Flags, Job::spelling)
    }

    pub fn ambiguous(&self) -> Ambiguous {
        self.ambiguous
    }

    /// See [`Wanted::is_continued`].
    pub(super) fn is_continued(&self) -> bool {
        self.wanted.is_continued
    }

    pub fn is_time(&self, name: &str) -> bool {
        self.time_parts.iter().any(|(part, _)| same(part, name))
    }

    pub(super) fn is_key(&self, name: &str) -> bool {
        self.job()
            .into_iter()
            .flat_map(panewise_core::internal::key_texts)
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

    pub(super) fn text(&self) -> &TextOptions {
        &self.text
    }

    pub fn skips_bad_lines(&self) -> bool {
        self.skips_bad_lines
    }

    pub(super) fn nulls(&self) -> &[String] {
        &self.nulls
    }
}
