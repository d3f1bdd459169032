//! Many inputs as one table: their schemas united by name, with partition and source columns.

use std::io::Read;
use std::sync::{Arc, PoisonError};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use panewise::{Job, find_column};
use rayon::ThreadPool;
use rayon::prelude::*;

use super::discover::{self, Entry, Found};
use super::ipc::{self, ArrowTable};
use super::parquet::{self, ParquetTable};
use super::types::{plain, unite};
use super::{Format, Location, Source, Table, same_name};
use crate::error::refuse;
use crate::text::{self, TextOptions, TextTable};
use crate::{Error, Result};

pub(crate) struct Input {
    pub name: String,
    /// `None` for what can be read only once.
    pub location: Option<Location>,
    /// The columns that have one value for the whole input: partitions, and its label.
    pub(super) constants: Vec<(String, Option<String>)>,
    pub table: Box<dyn Table>,
}

pub(crate) struct Dataset {
    pub inputs: Vec<Input>,
    pub is_live: bool,
    pub merge_by: Option<String>,
    pub(super) options: Arc<TextOptions>,
    source_column: Option<String>,
}

fn open(entry: Entry, source: &Source, options: &Arc<TextOptions>) -> Result<Input> {
    let Entry { name, label, mut found } = entry;
    let failed = |error: std::io::Error| Error::input(&name, error);
    let head = match &mut found {
        Found::Stored(location) => {
            location.open().and_then(|blob| blob.read(0, blob.size.min(8) as usize, 8)).map_err(failed)?.to_vec()
        }
        Found::Pipe(stream) => stream.peek(6, 6).map_err(failed)?.to_vec(),
    };
    let (stem, extension) = discover::stem_and_extension(&name);
    let stated = source.input_format.as_ref().map(|format| match Format::from_name(format) {
        Some(format) => Ok(format),
        None => refuse!("--input-format {format:?} is not known; use parquet, arrow, csv, tsv or jsonl"),
    });
    let by_content =
        [(parquet::MAGIC, Format::Parquet), (ipc::FILE_MAGIC, Format::Arrow), (ipc::STREAM_MAGIC, Format::Arrow)];
    let by_content = by_content.into_iter().find(|(magic, _)| head.starts_with(magic)).map(|(_, format)| format);
    let format = stated.transpose()?.or(by_content).or(Format::from_name(extension));
    let is_file_format = head.starts_with(ipc::FILE_MAGIC);
    if let Found::Pipe(stream) = &mut found
        && (format == Some(Format::Parquet) || is_file_format)
    {
        let spool = tempfile::NamedTempFile::new()
            .and_then(|mut spool| std::io::copy(stream.by_ref(), &mut spool).map(|_| spool));
        found = Found::Stored(Location::Spooled(Arc::new(spool.map_err(failed)?)));
    }
    let location = if let Found::Stored(location) = &found { Some(location.clone()) } else { None };
    let table: Box<dyn Table> = match (format.filter(|_| !head.is_empty()), found) {
        (Some(Format::Parquet), Found::Stored(location)) => {
            Box::new(ParquetTable::open(&name, location, &options.types)?)
        }
        (Some(Format::Arrow), Found::Stored(location)) => {
            Box::new(ArrowTable::stored(&name, location, is_file_format)?)
        }
        (Some(Format::Arrow), Found::Pipe(stream)) => Box::new(ArrowTable::piped(&name, stream)?),
        (format, Found::Stored(location)) => Box::new(TextTable::stored(&name, location, format, options)?),
        (format, Found::Pipe(stream)) => Box::new(TextTable::piped(&name, stream, format, options)?),
    };
    let mut constants = discover::partitions(&name);
    let label = label.unwrap_or_else(|| if name == "standard input" { "stdin".into() } else { stem.into() });
    constants.extend(source.source_column.clone().map(|column| (column, Some(label))));
    Ok(Input { name, location, constants, table })
}

/// The place of `name` among `fields`: an exact match, or else one that differs in case and is not `taken`.
pub(super) fn place(fields: &[Field], name: &str, taken: impl Fn(&str) -> bool) -> Option<usize> {
    let loosely = || fields.iter().position(|field| same_name(field.name(), name) && !taken(field.name()));
    fields.iter().position(|field| field.name() == name).or_else(loosely)
}

impl Dataset {
    /// `job` tells which text columns matter, and which are keys.
    pub fn open(source: &Source, job: Option<&Job>, pool: &ThreadPool) -> Result<Self> {
        let options = Arc::new(TextOptions::new(source, source.stated_types()?, job)?);
        let entries = source.paths.iter().map(|path| discover::expand(path)).collect::<Result<Vec<_>>>()?;
        let entries: Vec<_> = entries.into_iter().flatten().collect();
        let opened: Vec<_> =
            pool.install(|| entries.into_par_iter().map(|entry| open(entry, source, &options)).collect());
        let mut inputs = opened.into_iter().collect::<Result<Vec<_>>>()?;
        let is_live = inputs.iter().any(|input| input.location.is_none());
        if let Some(reader) =
            source.reader.as_ref().and_then(|reader| reader.lock().unwrap_or_else(PoisonError::into_inner).take())
        {
            let table = Box::new(ArrowTable::of_reader("the input", reader));
            inputs.push(Input { name: "the input".into(), location: None, constants: vec![], table });
        }
        if inputs.is_empty() {
            refuse!("there is no input; give a file, a folder, a glob, a URL, or - for standard input");
        }
        text::settle_doubts(&inputs.iter().filter_map(|input| input.table.as_text()).collect::<Vec<_>>())?;
        Ok(Self {
            inputs,
            is_live,
            merge_by: source.merge_by.clone(),
            options,
            source_column: source.source_column.clone(),
        })
    }

    /// All columns. `known` are those of an earlier run, whose types are kept where they suffice.
    pub fn schema(&self, known: &[Field]) -> Result<SchemaRef> {
        let mut fields = known.to_vec();
        let mut first_seen = vec!["the checkpoint"; known.len()];
        for input in &self.inputs {
            let schema = input.table.schema();
            for field in schema.fields() {
                let kind = self.options.type_of(field).unwrap_or_else(|| plain(field.data_type()).clone());
                let Some(index) = place(&fields, field.name(), |name| schema.index_of(name).is_ok()) else {
                    fields.push(Field::new(field.name(), kind, true));
                    first_seen.push(&input.name);
                    continue;
                };
                let (name, earlier) = (field.name(), fields[index].data_type());
                match unite(earlier, &kind) {
                    Some(united) => fields[index].set_data_type(united),
                    // Unread, it does no harm. Read, it fails when a value does not convert.
                    None if !self.options.mentions(name) => fields[index].set_data_type(DataType::Utf8),
                    None => {
                        let other = first_seen[index];
                        return Err(Error::input(
                            &input.name,
                            format_args!(
                                "the column {name} is {kind} here and {earlier} in {other}; choose one with --type {name}=TYPE"
                            ),
                        ));
                    }
                }
            }
        }
        if let Some(name) =
            self.source_column.as_ref().filter(|name| place(&fields[known.len()..], name, |_| false).is_some())
        {
            refuse!("--source-column {name} is already a column of the input; choose another name");
        }
        for (name, _) in self.inputs.iter().flat_map(|input| &input.constants) {
            if place(&fields, name, |_| false).is_none() {
                let field = Field::new(name, self.constant_type(name), true);
                fields.push(Field::new(
                    name,
                    self.options.stated(name).cloned().unwrap_or_else(|| field.data_type().clone()),
                    true,
                ));
            }
        }
        let schema = Arc::new(Schema::new(fields));
        if schema.fields().is_empty() {
            return Err(Error::input(
                &self.inputs[0].name,
                "it is empty, without even a header; check the path, or the program that wrote it",
            ));
        }
        for (name, _) in &self.options.types {
            find_column(&schema, name).map_err(|error| Error::Options(format!("--type: {error}")))?;
        }
        Ok(schema)
    }

    /// An integer or a date only where that gives back the folder's name: `007` stays text.
    fn constant_type(&self, name: &str) -> DataType {
        let values = || {
            self.inputs
                .iter()
                .flat_map(|input| &input.constants)
                .filter(|(other, _)| other == name)
                .filter_map(|(_, value)| value.as_deref())
        };
        if self.source_column.as_deref() == Some(name) {
            DataType::Utf8
        } else if values().all(|value| value.parse::<i64>().is_ok_and(|number| number.to_string() == value)) {
            DataType::Int64
        } else if values().all(|value| value.parse::<chrono::NaiveDate>().is_ok_and(|date| date.to_string() == value)) {
            DataType::Date32
        } else {
            DataType::Utf8
        }
    }

    /// Whether a column's type may yet change as more of a text file is read.
    pub fn may_retype(&self) -> bool {
        self.inputs.iter().filter_map(|input| input.table.as_text()).any(TextTable::may_retype)
    }

    pub fn rows(&self) -> Option<u64> {
        self.inputs.iter().try_fold(0_u64, |rows, input| rows.checked_add(input.table.rows()?))
    }
}
