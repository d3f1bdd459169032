//! One input, opened as a table of its format.

use std::io::Read;
use std::sync::Arc;

use arrow::array::RecordBatchReader;

use super::find::{Entry, Found, Search, Standing};
use super::ipc::{self, ArrowTable};
use super::location::Location;
use super::options::ReadOptions;
use super::parquet::{self, LastSchema, ParquetTable};
use super::source::Source;
use super::table::{Format, Table};
use super::text::TextTable;
use super::topic::{self, TopicTable};
use crate::error::refuse;
use crate::layout::Constant;
use crate::{Error, Result};

pub(crate) struct Input {
    pub name: String,
    /// `None` for what can be read only once.
    pub location: Option<Location>,
    /// The columns that have one value for the whole input: partitions, and its label.
    pub(super) constants: Vec<Constant>,
    pub table: Box<dyn Table>,
    /// The same table, if it is text, whose types are still open.
    pub text: Option<TextTable>,
    /// The same table, if it is a topic.
    pub topic: Option<Arc<TopicTable>>,
    /// Whether a table's log says that its rows are in no earlier file.
    pub is_appended: bool,
    /// Whether it is a caller's own batches, whose types are the caller's choice.
    pub(super) is_in_memory: bool,
    /// The label that was stated for it.
    pub(super) label: Option<String>,
    /// Whether it is a file of a table, whose log says which columns there are.
    pub(super) is_of_table: bool,
    /// Whether a time without an offset among its constants is in its writer's zone, as Spark's are, and not in UTC.
    pub(super) has_local_partitions: bool,
}

impl Input {
    pub(super) fn read_once(name: &str, table: Box<dyn Table>) -> Self {
        Self {
            name: name.into(),
            location: None,
            constants: vec![],
            table,
            text: None,
            topic: None,
            is_appended: false,
            is_in_memory: false,
            label: None,
            is_of_table: false,
            has_local_partitions: false,
        }
    }

    pub fn is_pipe(&self) -> bool {
        self.location.is_none() && self.topic.is_none() && !self.is_in_memory
    }
}

pub(super) fn of_reader(name: &str, reader: Box<dyn RecordBatchReader + Send>) -> Input {
    Input { is_in_memory: true, ..Input::read_once(name, Box::new(ArrowTable::of_reader(name, reader))) }
}

pub(super) fn open(
    mut entry: Entry,
    source: &Source,
    options: &Arc<ReadOptions>,
    search: &Search<'_>,
    last_schema: &LastSchema,
) -> Result<Input> {
    let head = match &mut entry.found {
        Found::Topic => return topic::open(&entry, source, options, search),
        Found::Stored(location) => {
            location.open().and_then(|blob| Ok(blob.read(0, blob.size.min(8) as usize, 8)?.to_vec()))
        }
        Found::Pipe(stream) => stream.peek(6, 6).map(|peeked| peeked.bytes.to_vec()),
    };
    let (stem, extension) = entry.stem_and_extension();
    let by_extension = Format::from_name(extension);
    let stem = if entry.name == "standard input" { "stdin" } else { stem };
    let label = entry.label.clone().unwrap_or_else(|| stem.into());
    let Entry { name, partitions: mut constants, mut found, standing, logged, label: stated_label, .. } = entry;
    let is_of_table = logged.is_some();
    let failed = |error: std::io::Error| Error::reading(&name, &error);
    let head = head.map_err(failed)?;
    let stated = source.input_format.as_ref().map(|format| match Format::from_name(format) {
        Some(format) => Ok(format),
        None => refuse!("`--input-format {format:?}` is not known; use parquet, arrow, csv, tsv or jsonl"),
    });
    let by_content =
        [(parquet::MAGIC, Format::Parquet), (ipc::FILE_MAGIC, Format::Arrow), (ipc::STREAM_MAGIC, Format::Arrow)];
    let by_content = by_content.into_iter().find(|(magic, _)| head.starts_with(magic)).map(|(_, format)| format);
    let format = stated.transpose()?.or(by_content).or(by_extension);
    let is_file_format = head.starts_with(ipc::FILE_MAGIC);
    if let Found::Pipe(stream) = &mut found
        && (format == Some(Format::Parquet) || is_file_format)
    {
        let spool = tempfile::NamedTempFile::new()
            .and_then(|mut spool| std::io::copy(stream.by_ref(), &mut spool).map(|_| spool));
        found = Found::Stored(Location::Spooled(Arc::new(spool.map_err(failed)?)));
    }
    let location = if let Found::Stored(location) = &found { Some(location.clone()) } else { None };
    let mut text = None;
    let mut is_of_spark = false;
    let table: Box<dyn Table> = match (format.filter(|_| !head.is_empty()), found) {
        (Some(Format::Parquet), Found::Stored(location)) => {
            let table = ParquetTable::open(&name, location, logged, options, last_schema)?;
            is_of_spark = table.is_of_spark();
            Box::new(table)
        }
        (Some(Format::Arrow), Found::Stored(location)) => {
            Box::new(ArrowTable::stored(&name, location, is_file_format)?)
        }
        (Some(Format::Arrow), Found::Pipe(stream)) => Box::new(ArrowTable::piped(&name, stream)?),
        (format, Found::Stored(location)) => {
            Box::new(text.insert(TextTable::stored(&name, location, format, options)?).clone())
        }
        (format, Found::Pipe(stream)) => {
            Box::new(text.insert(TextTable::piped(&name, stream, format, options)?).clone())
        }
        (_, Found::Topic) => return Err(Error::input(&name, "a topic is no file")),
    };
    constants.extend(source.source_column.clone().map(|column| (column, Some(label))));
    Ok(Input {
        name,
        location,
        constants,
        table,
        text,
        topic: None,
        is_appended: standing == Standing::Appended,
        is_in_memory: false,
        label: stated_label,
        is_of_table,
        has_local_partitions: is_of_table && is_of_spark,
    })
}
