//! Many inputs as one table: their schemas united by name, with partition and source columns.

use std::io::Read;
use std::sync::{Arc, PoisonError};

use arrow::array::{
    Array, ArrayRef, DictionaryArray, Int32Array, RecordBatch, RecordBatchOptions, StringArray, UInt32Array,
    new_null_array,
};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use panewise::{Job, find_column};
use rayon::ThreadPool;
use rayon::prelude::*;

use super::discover::{self, Entry, Found};
use super::ipc::{self, ArrowTable};
use super::parquet::{self, ParquetTable};
use super::types::{convert, plain, unite};
use super::{Format, Location, Piece, Pruning, Request, Source, Table};
use crate::error::refuse;
use crate::text::{self, TextOptions, TextTable};
use crate::{Error, Result};

pub(crate) struct Input {
    pub name: String,
    /// `None` for what can be read only once.
    pub location: Option<Location>,
    /// The columns that have one value for the whole input: partitions, and its label.
    constants: Vec<(String, Option<String>)>,
    pub table: Box<dyn Table>,
}

pub(crate) struct Dataset {
    pub inputs: Vec<Input>,
    pub is_live: bool,
    pub merge_by: Option<String>,
    options: Arc<TextOptions>,
    source_column: Option<String>,
}

/// Which input the rows of a batch are from.
#[derive(Clone)]
pub(crate) enum Origin {
    Input(usize),
    Merged(UInt32Array),
}

/// What a scan reads.
#[derive(Clone)]
pub(crate) struct Selection {
    pub schema: SchemaRef,
    /// The columns that may stay dictionaries.
    pub keys: Vec<usize>,
    pub batch_size: usize,
    /// For each input, the rows that have been read before; `None` if all have.
    pub skip: Vec<Option<u64>>,
    pub pruning: Option<Arc<Pruning>>,
}

impl Selection {
    pub fn with_keys_of(self, job: &Job) -> Self {
        Self { keys: job.get("key").iter().filter_map(|key| find_column(&self.schema, key).ok()).collect(), ..self }
    }
}

/// A stretch of the dataset: rows in the selection's schema, or a count of rows that were pruned.
pub(crate) enum Stretch {
    Rows(Box<dyn Iterator<Item = Result<(RecordBatch, Origin)>> + Send>),
    Pruned(usize, u64),
}

pub(super) type Stretches = Box<dyn Iterator<Item = Result<Stretch>> + Send>;

/// Where a selected column comes from, in one input.
enum Feed {
    Column(usize),
    Constant(ArrayRef),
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

fn same_but_for_case(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// The place of `name` among `fields`: an exact match, or else one that differs in case and is not `taken`.
fn place(fields: &[Field], name: &str, taken: impl Fn(&str) -> bool) -> Option<usize> {
    let loosely = || fields.iter().position(|field| same_but_for_case(field.name(), name) && !taken(field.name()));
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

    pub(super) fn stretches(self: &Arc<Self>, selection: &Selection) -> Result<Stretches> {
        if let Some(column) = &self.merge_by {
            let column = find_column(&selection.schema, column)
                .map_err(|error| Error::Options(format!("--merge-by: {error}")))?;
            return Ok(super::merge::merged(self, selection, column));
        }
        let (dataset, selection) = (self.clone(), selection.clone());
        Ok(Box::new((0..self.inputs.len()).flat_map(move |index| dataset.stretches_of(index, &selection))))
    }

    pub(super) fn stretches_of(self: &Arc<Self>, index: usize, selection: &Selection) -> Stretches {
        self.try_stretches_of(index, selection).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
    }

    fn try_stretches_of(self: &Arc<Self>, index: usize, selection: &Selection) -> Result<Stretches> {
        let (input, schema) = (&self.inputs[index], selection.schema.clone());
        let Some(mut skip) = selection.skip[index] else { return Ok(Box::new(std::iter::empty())) };
        let (columns, feeds) = input.feeds(&schema)?;
        let feed_of = |name: &str| schema.index_of(name).ok().map(|index| &feeds[index]);
        if let Some(pruning) = &selection.pruning
            && let (Some(Feed::Constant(value)), Some(rows)) = (feed_of(pruning.column()), input.table.rows())
            && pruning.may_hold_wanted(value, value).is_some_and(|wanted| !wanted[0])
        {
            return Ok(Box::new(std::iter::once(Ok(Stretch::Pruned(index, rows.saturating_sub(skip))))));
        }
        let keys = selection
            .keys
            .iter()
            .filter_map(|&key| if let Feed::Column(at) = feeds[key] { Some(columns[at]) } else { None })
            .collect();
        let request =
            Request { columns, keys, batch_size: selection.batch_size, skip, pruning: selection.pruning.clone() };
        let (dataset, feeds) = (self.clone(), Arc::new(feeds));
        let stretch = move |piece: Result<Piece>| {
            let mut batches = match piece? {
                Piece::Rows(batches) => batches,
                Piece::Passed(rows) => {
                    let passed = rows.min(skip);
                    skip -= passed;
                    return Ok(Stretch::Pruned(index, rows - passed));
                }
            };
            let mut rest = None;
            while skip > 0
                && let Some(batch) = batches.next().transpose()?
            {
                let passed = skip.min(batch.num_rows() as u64) as usize;
                skip -= passed as u64;
                rest = Some(Ok(batch.slice(passed, batch.num_rows() - passed)));
            }
            let (dataset, feeds, schema) = (dataset.clone(), feeds.clone(), schema.clone());
            let conform = move |batch: Result<RecordBatch>| {
                Ok((dataset.conform(&batch?, &feeds, &schema, index)?, Origin::Input(index)))
            };
            Ok(Stretch::Rows(Box::new(rest.into_iter().chain(batches).map(conform))))
        };
        Ok(Box::new(input.table.pieces(&request)?.map(stretch)))
    }

    fn conform(&self, batch: &RecordBatch, feeds: &[Feed], schema: &Schema, input: usize) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let column = |(feed, field): (&Feed, &Arc<Field>)| {
            let (name, kind) = (field.name(), field.data_type());
            let column = match feed {
                Feed::Constant(value) if value.logical_null_count() > 0 => Ok(new_null_array(kind, rows)),
                Feed::Constant(value) => {
                    Ok(Arc::new(DictionaryArray::try_new(Int32Array::from_value(0, rows), value.clone())?) as ArrayRef)
                }
                Feed::Column(at) => {
                    let column = batch.column(*at);
                    let column = self
                        .options
                        .parse_times(name, column)
                        .map_err(|detail| Error::input(&self.inputs[input].name, detail))?;
                    match column.as_any().downcast_ref::<DictionaryArray<arrow::datatypes::Int32Type>>() {
                        Some(dictionary) if plain(column.data_type()) != kind => convert(dictionary.values(), kind)
                            .map(|values| Arc::new(dictionary.with_values(values)) as _),
                        _ => convert(&column, kind),
                    }
                }
            };
            column.map_err(|error| {
                Error::input(
                    &self.inputs[input].name,
                    format_args!(
                        "the column {name} cannot be read as {kind}: {error}; choose a type with --type {name}=TYPE"
                    ),
                )
            })
        };
        let columns = feeds.iter().zip(schema.fields()).map(column).collect::<Result<Vec<_>>>()?;
        let fields: Fields = schema
            .fields()
            .iter()
            .zip(&columns)
            .map(|(field, column)| Field::new(field.name(), column.data_type().clone(), true))
            .collect();
        Ok(RecordBatch::try_new_with_options(
            Arc::new(Schema::new(fields)),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?)
    }
}

impl Input {
    /// The input's own columns that `schema` needs, and where each column of `schema` comes from.
    fn feeds(&self, schema: &Schema) -> Result<(Vec<usize>, Vec<Feed>)> {
        let own: Vec<_> = self.table.schema().fields().iter().map(|field| Field::clone(field)).collect();
        let found: Vec<_> = schema
            .fields()
            .iter()
            .map(|field| place(&own, field.name(), |name| schema.index_of(name).is_ok()))
            .collect();
        let mut columns: Vec<_> = found.iter().flatten().copied().collect();
        columns.sort_unstable();
        columns.dedup();
        let feed = |(field, found): (&Arc<Field>, &Option<usize>)| {
            if let Some(found) = found {
                return Ok(Feed::Column(columns.partition_point(|column| column < found)));
            }
            let Some((name, Some(text))) =
                self.constants.iter().rfind(|(name, _)| same_but_for_case(name, field.name()))
            else {
                return Ok(Feed::Constant(new_null_array(field.data_type(), 1)));
            };
            let value = convert(&(Arc::new(StringArray::from(vec![text.as_str()])) as ArrayRef), field.data_type());
            value.map(Feed::Constant).map_err(|error| {
                Error::input(&self.name, format_args!("the folder {name}={text}: {error}; give --type {name}=text"))
            })
        };
        let feeds = schema.fields().iter().zip(&found).map(feed).collect::<Result<_>>()?;
        Ok((columns, feeds))
    }
}
