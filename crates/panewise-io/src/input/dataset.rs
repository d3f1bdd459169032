//! Many inputs as one table: their schemas united by name, with partition and source columns.

use std::ffi::OsString;
use std::io::Read;
use std::sync::Arc;

use arrow::array::RecordBatchReader;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use hashbrown::HashMap;
use panewise::find_column;
use rayon::ThreadPool;
use rayon::prelude::*;

use super::discover::{self, Entry, Found};
use super::ipc::{self, ArrowTable};
use super::parquet::{self, LastSchema, ParquetTable};
use super::types::{is_uuid, plain, unite};
use super::{Format, Location, Source, Table, same_name};
use crate::error::refuse;
use crate::text::{self, ReadOptions, TextTable, Wanted, formatted_type};
use crate::{Error, Result};

/// The column that tells probes from events, where `--probes` gives them.
pub(crate) const IS_PROBE: &str = "_is_probe";

pub(crate) struct Input {
    pub name: String,
    /// `None` for what can be read only once.
    pub location: Option<Location>,
    /// The columns that have one value for the whole input: partitions, and its label.
    pub(super) constants: Vec<(String, Option<String>)>,
    pub table: Box<dyn Table>,
    /// Whether it is a caller's own batches, whose types are the caller's choice.
    is_in_memory: bool,
}

pub(crate) struct Dataset {
    pub inputs: Vec<Input>,
    /// The index of the first input that has probes. All after it have.
    first_probe: usize,
    pub is_live: bool,
    pub merge_by: Option<String>,
    pub options: Arc<ReadOptions>,
    source_column: Option<String>,
}

fn open(entry: Entry, source: &Source, options: &Arc<ReadOptions>, last_schema: &LastSchema) -> Result<Input> {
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
            Box::new(ParquetTable::open(&name, location, options, last_schema)?)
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
    Ok(Input { name, location, constants, table, is_in_memory: false })
}

/// Finds columns by name, without regard to case.
#[derive(Default)]
pub(super) struct Places(HashMap<String, Vec<(String, usize)>>);

impl Places {
    pub fn of<'a>(names: impl Iterator<Item = &'a String>) -> Self {
        let mut places = Self::default();
        names.enumerate().for_each(|(place, name)| places.add(name, place));
        places
    }

    fn add(&mut self, name: &str, place: usize) {
        self.0.entry(name.to_lowercase()).or_default().push((name.into(), place));
    }

    /// An exact match, or else one that differs in case and is not `taken`.
    pub fn find(&self, name: &str, taken: impl Fn(&str) -> bool) -> Option<usize> {
        let similar = self.0.get(&name.to_lowercase())?;
        let exact = similar.iter().find(|(other, _)| other == name);
        exact.or_else(|| similar.iter().find(|(other, _)| !taken(other))).map(|(_, place)| *place)
    }
}

impl Dataset {
    pub fn open(source: &Source, wanted: Wanted, pool: &ThreadPool) -> Result<Self> {
        let (options, last_schema) = (Arc::new(ReadOptions::new(source, wanted)?), LastSchema::default());
        let open_all = |paths: &[OsString], reader: Option<Box<dyn RecordBatchReader + Send>>, name: &str| {
            let entries = paths.iter().map(|path| discover::expand(path)).collect::<Result<Vec<_>>>()?;
            let entries = entries.into_par_iter().flatten();
            let opened: Vec<_> =
                pool.install(|| entries.map(|entry| open(entry, source, &options, &last_schema)).collect());
            let in_memory = reader.map(|reader| {
                let table = Box::new(ArrowTable::of_reader(name, reader));
                Ok(Input { name: name.into(), location: None, constants: vec![], table, is_in_memory: true })
            });
            opened.into_iter().chain(in_memory).collect::<Result<Vec<_>>>()
        };
        if [&source.paths, &source.probes].iter().all(|paths| paths.iter().any(|path| path == "-")) {
            refuse!("standard input cannot give both the events and the probes; tell them apart in it with --at");
        }
        let [reader, probe_reader] = source.take_readers();
        let mut inputs = open_all(&source.paths, reader, "the input")?;
        if inputs.is_empty() {
            refuse!("there is no input; give a file, a folder, a glob, a URL, or - for standard input");
        }
        let first_probe = inputs.len();
        inputs.extend(open_all(&source.probes, probe_reader, "the probes")?);
        let is_live = inputs.iter().any(|input| input.location.is_none() && !input.is_in_memory);
        let dataset = Self {
            inputs,
            first_probe,
            is_live,
            merge_by: source.merge_by.clone(),
            options,
            source_column: source.source_column.clone(),
        };
        dataset.check_text_options(source)?;
        text::settle_doubts(&dataset.texts().collect::<Vec<_>>(), || dataset.united().ok())?;
        Ok(dataset)
    }

    pub fn has_probes(&self) -> bool {
        self.first_probe < self.inputs.len()
    }

    pub(super) fn is_probe(&self, input: usize) -> bool {
        input >= self.first_probe
    }

    pub fn texts(&self) -> impl Iterator<Item = &TextTable> {
        self.inputs.iter().filter_map(|input| input.table.as_text())
    }

    /// An option for text must not be passed over in silence where there is none.
    fn check_text_options(&self, source: &Source) -> Result<()> {
        let has_text = self.texts().next().is_some();
        let has_cells = self.texts().any(|text| text.is_delimited() || text.schema().fields().is_empty());
        let (lines, cells) = (source.line_options(), source.cell_options());
        if let Some(option) = lines.first().filter(|_| !has_text).or(cells.first().filter(|_| !has_cells)) {
            refuse!("{option} is for CSV and the like, and no input is that; leave it out, or give --input-format csv");
        }
        // Jobs that state these for any input have always run.
        let others = [
            ("--delimiter", &source.delimiter, has_cells),
            ("--decimal", &source.decimal, has_text),
            ("--encoding", &source.encoding, has_text),
        ];
        for (flag, ..) in others.into_iter().filter(|(_, value, applies)| value.is_some() && !applies) {
            self.options.warnings().note(flag, || format!("{flag} was not used, because no input is CSV or the like"));
        }
        Ok(())
    }

    /// The type that a column of an input is read as.
    fn type_of(&self, input: &Input, field: &Field) -> DataType {
        let (name, own) = (field.name(), plain(field.data_type()));
        let is_uuid = is_uuid(field) && !input.is_in_memory && self.options.known(name) != Some(own);
        let kind = self.options.stated(name).cloned().or_else(|| formatted_type(name, own, &self.options));
        kind.unwrap_or(if is_uuid { DataType::Utf8 } else { own.clone() })
    }

    /// All columns. Those of an earlier run keep their types where those suffice.
    fn united(&self) -> Result<Schema> {
        let mut fields = self.options.known_fields().to_vec();
        let (known, mut places) = (fields.len(), Places::of(fields.iter().map(Field::name)));
        let (mut first_seen, mut last) = (vec!["the checkpoint"; known], None);
        for input in &self.inputs {
            let schema = input.table.schema();
            if last.replace(schema.clone()).is_some_and(|last| last == schema) {
                continue;
            }
            for field in schema.fields() {
                let (name, kind) = (field.name(), self.type_of(input, field));
                let Some(index) = places.find(name, |name| schema.index_of(name).is_ok()) else {
                    places.add(name, fields.len());
                    fields.push(Field::new(name, kind, true));
                    first_seen.push(&input.name);
                    continue;
                };
                let (earlier, other) = (fields[index].data_type(), first_seen[index]);
                match unite(earlier, &kind) {
                    Some(united) => fields[index].set_data_type(united),
                    // Unread, it does no harm. Read, it fails when a value does not convert.
                    None if !self.options.mentions(name) => fields[index].set_data_type(DataType::Utf8),
                    None => {
                        let detail = format!(
                            "the column {name} is {kind} here and {earlier} in {other}; choose one with --type {name}=TYPE"
                        );
                        return Err(Error::input(&input.name, detail));
                    }
                }
            }
        }
        if let Some(name) =
            self.source_column.as_ref().filter(|name| fields[known..].iter().any(|field| same_name(field.name(), name)))
        {
            refuse!("--source-column {name} is already a column of the input; choose another name");
        }
        for (name, _) in self.inputs.iter().flat_map(|input| &input.constants) {
            if places.find(name, |_| false).is_none() {
                let stated =
                    self.options.stated(name).cloned().or_else(|| formatted_type(name, &DataType::Utf8, &self.options));
                places.add(name, fields.len());
                fields.push(Field::new(name, stated.unwrap_or_else(|| self.constant_type(name)), true));
            }
        }
        match places.find(IS_PROBE, |_| false).filter(|place| *place >= known) {
            _ if !self.has_probes() || fields[..known].iter().any(|field| field.name() == IS_PROBE) => {}
            Some(_) => refuse!("--probes adds the column {IS_PROBE}, which the input has already; use --at instead"),
            None => fields.push(Field::new(IS_PROBE, DataType::Boolean, true)),
        }
        Ok(Schema::new(fields))
    }

    /// All columns, of which there must be some, and among them those that `--type` names.
    pub fn schema(&self) -> Result<SchemaRef> {
        let schema = self.united()?;
        if schema.fields().is_empty() {
            return Err(Error::input(
                &self.inputs[0].name,
                "it is empty, without even a header; check the path, or the program that wrote it",
            ));
        }
        for (name, _) in self.options.types() {
            find_column(&schema, name)
                .map_err(|error| Error::Options(format!("--type: {error}{}", self.header_advice())))?;
        }
        Ok(Arc::new(schema))
    }

    /// A sentence to add to a message about a missing column, if no header has the time column either.
    pub fn header_advice(&self) -> String {
        let advice: Option<Vec<_>> =
            self.texts().filter(|text| text.is_delimited()).map(TextTable::header_advice).collect();
        advice.and_then(|advice| advice.into_iter().next()).map(|advice| format!(". {advice}")).unwrap_or_default()
    }

    /// Warns of an input that lacks a part of the event time, which makes each of its rows late or skipped.
    pub fn check_times(&self, schema: &Schema) {
        for time in schema.fields().iter().map(|field| field.name()).filter(|name| self.options.is_time(name)) {
            let lacks = |input: &&Input| {
                let own = input.table.schema();
                let mut names =
                    own.fields().iter().map(|field| field.name()).chain(input.constants.iter().map(|(name, _)| name));
                !own.fields().is_empty() && input.table.rows() != Some(0) && !names.any(|name| same_name(name, time))
            };
            if let Some(input) = self.inputs.iter().find(lacks) {
                let message =
                    || format!("{} has no column {time}, so its rows have no time; check its header", input.name);
                self.options.warnings().note("no time column", message);
            }
        }
    }

    /// What the user should be told of the rows read so far.
    pub fn warnings(&self) -> Vec<String> {
        self.options.warnings().messages()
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

    pub fn rows(&self) -> Option<u64> {
        self.inputs.iter().try_fold(0_u64, |rows, input| rows.checked_add(input.table.rows()?))
    }
}
