//! Many inputs as one table: their schemas united by name, with partition and source columns.

use std::io::Read;
use std::sync::Arc;

use arrow::array::RecordBatchReader;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use hashbrown::HashMap;
use panewise::find_column;
use rayon::ThreadPool;
use rayon::prelude::*;

use super::find::{Entry, Found, Listing, Search, Standing, constant_type};
use super::ipc::{self, ArrowTable};
use super::parquet::{self, LastSchema, ParquetTable};
use super::types::{is_uuid, plain, unite, unite_or_text};
use super::{Format, Location, Source, Table, same_name};
use crate::error::refuse;
use crate::layout::Constant;
use crate::text::{self, ReadOptions, TextTable, Wanted, formatted_type};
use crate::{Error, Result};

/// The column that tells probes from events, where `--probes` gives them.
pub(crate) const IS_PROBE: &str = "_is_probe";

pub(crate) struct Input {
    pub name: String,
    /// `None` for what can be read only once.
    pub location: Option<Location>,
    /// The columns that have one value for the whole input: partitions, and its label.
    pub(super) constants: Vec<Constant>,
    pub table: Box<dyn Table>,
    /// Whether a table's log says that its rows are in no earlier file.
    pub is_appended: bool,
    /// Whether it is a caller's own batches, whose types are the caller's choice.
    is_in_memory: bool,
}

pub(crate) struct Dataset {
    pub inputs: Vec<Input>,
    /// If there are probes, the index of the first input that has them. All after it have.
    first_probe: Option<usize>,
    /// The columns that tables say they have.
    declared: Vec<Field>,
    /// Whether files that a checkpoint has read were left out.
    is_partial: bool,
    pub is_live: bool,
    pub merge_by: Option<String>,
    pub options: Arc<ReadOptions>,
    source_column: Option<String>,
}

fn open(entry: Entry, source: &Source, options: &Arc<ReadOptions>, last_schema: &LastSchema) -> Result<Input> {
    let (stem, extension) = entry.stem_and_extension();
    let by_extension = Format::from_name(extension);
    let stem = if entry.name == "standard input" { "stdin" } else { stem };
    let label = entry.label.clone().unwrap_or_else(|| stem.into());
    let Entry { name, partitions: mut constants, mut found, standing, .. } = entry;
    let failed = |error: std::io::Error| Error::input(&name, error);
    let head = match &mut found {
        Found::Stored(location) => {
            location.open().and_then(|blob| blob.read(0, blob.size.min(8) as usize, 8)).map_err(failed)?.to_vec()
        }
        Found::Pipe(stream) => stream.peek(6, 6).map_err(failed)?.to_vec(),
    };
    let stated = source.input_format.as_ref().map(|format| match Format::from_name(format) {
        Some(format) => Ok(format),
        None => refuse!("--input-format {format:?} is not known; use parquet, arrow, csv, tsv or jsonl"),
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
    constants.extend(source.source_column.clone().map(|column| (column, Some(label))));
    Ok(Input { name, location, constants, table, is_appended: standing == Standing::Appended, is_in_memory: false })
}

/// A column that has types in two inputs which no type unites.
struct Clash<'a> {
    column: String,
    input: &'a str,
    kind: DataType,
    /// Where it was first seen.
    other: &'a str,
    earlier: DataType,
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
        let options = ReadOptions::new(source, wanted)?;
        let search = Search::default();
        Self::of(Listing::of(source, &search)?, source, options, &search, pool)
    }

    /// Opens the files that were found for `source`.
    pub fn of(
        listing: Listing,
        source: &Source,
        options: ReadOptions,
        search: &Search<'_>,
        pool: &ThreadPool,
    ) -> Result<Self> {
        if source.is_empty() {
            refuse!("there is no input; give a file, a folder, a glob, a URL, or - for standard input");
        }
        let (options, last_schema) = (Arc::new(options), LastSchema::default());
        let open_all = |entries: Vec<Entry>, reader: Option<Box<dyn RecordBatchReader + Send>>, name: &str| {
            let opened = entries.into_par_iter().map(|entry| {
                (search.on_file)();
                open(entry, source, &options, &last_schema)
            });
            let opened: Vec<_> = pool.install(|| opened.collect());
            let in_memory = reader.map(|reader| {
                let table = Box::new(ArrowTable::of_reader(name, reader));
                Ok(Input {
                    name: name.into(),
                    location: None,
                    constants: vec![],
                    table,
                    is_appended: false,
                    is_in_memory: true,
                })
            });
            opened.into_iter().chain(in_memory).collect::<Result<Vec<_>>>()
        };
        let declared = listing.declared();
        listing.warning.into_iter().for_each(|warning| options.warnings().note("file of a table", || warning));
        let (probes, events) = listing.entries.into_iter().partition(|entry| entry.is_probe);
        let [reader, probe_reader] = source.take_readers();
        let mut inputs = open_all(events, reader, "the input")?;
        let first_probe = source.has_probes().then_some(inputs.len());
        inputs.extend(open_all(probes, probe_reader, "the probes")?);
        let dataset = Self {
            is_live: inputs.iter().any(|input| input.location.is_none() && !input.is_in_memory),
            inputs,
            first_probe,
            declared,
            is_partial: listing.is_partial,
            merge_by: source.merge_by.clone(),
            options,
            source_column: source.source_column.clone(),
        };
        if !dataset.is_partial {
            dataset.check_text_options(source)?;
        }
        text::settle_doubts(&dataset.texts().collect::<Vec<_>>(), || dataset.united().ok())?;
        Ok(dataset)
    }

    pub fn can_be_read_again(&self) -> bool {
        self.inputs.iter().all(|input| input.location.is_some())
    }

    pub fn has_probes(&self) -> bool {
        self.first_probe.is_some()
    }

    pub(super) fn is_probe(&self, input: usize) -> bool {
        self.first_probe.is_some_and(|first| input >= first)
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
        let mut clashes = vec![];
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
                let earlier = fields[index].data_type().clone();
                // Unread, a clash does no harm. Read for the late rows, it fails when a value does not convert.
                fields[index].set_data_type(unite_or_text(&earlier, &kind));
                if unite(&earlier, &kind).is_none() && self.options.mentions(name) {
                    let (column, input, other) = (fields[index].name().clone(), &input.name, first_seen[index]);
                    clashes.push(Clash { column, input, kind, other, earlier });
                }
            }
        }
        if let Some(name) =
            self.source_column.as_ref().filter(|name| fields[known..].iter().any(|field| same_name(field.name(), name)))
        {
            refuse!("--source-column {name} is already a column of the input; choose another name");
        }
        let declared = self.declared.iter().map(|field| (field.name(), Some(field.data_type())));
        let constants = self.inputs.iter().flat_map(|input| &input.constants).map(|(name, _)| (name, None));
        for (name, declared) in declared.chain(constants) {
            if places.find(name, |_| false).is_none() {
                let formatted = || formatted_type(name, declared.unwrap_or(&DataType::Utf8), &self.options);
                let stated = self.options.stated(name).cloned().or_else(formatted).or(declared.cloned());
                places.add(name, fields.len());
                fields.push(Field::new(name, stated.unwrap_or_else(|| self.constant_type(name)), true));
            }
        }
        match places.find(IS_PROBE, |_| false).filter(|place| *place >= known) {
            _ if !self.has_probes() || fields[..known].iter().any(|field| field.name() == IS_PROBE) => {}
            Some(_) => refuse!("--probes adds the column {IS_PROBE}, which the input has already; use --at instead"),
            None => fields.push(Field::new(IS_PROBE, DataType::Boolean, true)),
        }
        let schema = Schema::new(fields);
        self.check_clashes(&clashes, &schema).map(|()| schema)
    }

    /// Of a struct, only the fields that the job reads need agree.
    fn check_clashes(&self, clashes: &[Clash<'_>], schema: &Schema) -> Result<()> {
        let job = self.options.job().filter(|_| !clashes.is_empty());
        let usage = job.map(|job| panewise::readers::usage(job, schema)).transpose()?.unwrap_or_default();
        for Clash { column, input, kind, other, earlier } in clashes {
            let [kind, earlier] = [kind, earlier].map(|kind| usage.read_part(column, kind));
            if unite(&earlier, &kind).is_none() {
                let cure = format!("choose one with --type {column}=TYPE");
                return Err(Error::input(
                    input,
                    format!("the column {column} is {kind} here and {earlier} in {other}; {cure}"),
                ));
            }
        }
        Ok(())
    }

    /// All columns, of which there must be some, and among them those that `--type` names.
    pub fn schema(&self) -> Result<SchemaRef> {
        let schema = self.united()?;
        if schema.fields().is_empty() {
            return Err(Error::input(
                self.inputs.first().map_or("the input", |input| &input.name),
                "it is empty, without even a header; check the path, or the program that wrote it",
            ));
        }
        for (name, _) in self.options.types().iter().filter(|_| !self.is_partial) {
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

    /// Says so if an input lacks a part of the event time, which makes each of its rows late or skipped.
    pub fn lack_of_time(&self, schema: &Schema) -> Option<String> {
        schema.fields().iter().map(|field| field.name()).filter(|name| self.options.is_time(name)).find_map(|time| {
            let lacks = |input: &&Input| {
                let own = input.table.schema();
                let mut names =
                    own.fields().iter().map(|field| field.name()).chain(input.constants.iter().map(|(name, _)| name));
                !own.fields().is_empty() && input.table.rows() != Some(0) && !names.any(|name| same_name(name, time))
            };
            let input = self.inputs.iter().find(lacks)?;
            Some(format!("{} has no column {time}, so its rows have no time; check its header", input.name))
        })
    }

    /// What the user should be told of the rows read so far.
    pub fn warnings(&self) -> Vec<String> {
        self.options.warnings().messages()
    }

    fn constant_type(&self, name: &str) -> DataType {
        let constants = self.inputs.iter().flat_map(|input| &input.constants);
        let values = constants.filter(|(other, _)| other == name).filter_map(|(_, value)| value.as_deref());
        if self.source_column.as_deref() == Some(name) { DataType::Utf8 } else { constant_type(values) }
    }

    pub fn rows(&self) -> Option<u64> {
        self.inputs.iter().try_fold(0_u64, |rows, input| rows.checked_add(input.table.rows()?))
    }
}
