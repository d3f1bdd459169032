//! Many inputs as one table.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatchReader};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use panewise::host::Message;
use panewise::{Job, find_column};
use panewise_core::internal::{DateOrder, is_text, message, parse_time};
use rayon::ThreadPool;
use rayon::prelude::*;

use super::columns::Columns;
use super::differences::{check_renames, check_times};
use super::find::{Entry, Listing, Search};
use super::opened::{Input, of_reader, open};
use super::options::{ReadOptions, Wanted, switch};
use super::parquet::LastSchema;
use super::source::Source;
use super::table::{Piece, Request, Table};
use super::text::{self, TextTable};
use super::types::{plain, same_name};
use super::width::BatchSize;
use crate::error::refuse;
use crate::{Error, Result};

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
    unites_by_name: bool,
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
        let options = Arc::new(options);
        let last_schema = LastSchema::default();
        let open_all = |entries: Vec<Entry>, reader: Option<Box<dyn RecordBatchReader + Send>>, name: &str| {
            let opened = entries.into_par_iter().map(|entry| {
                (search.on_file)();
                open(entry, source, &options, &last_schema)
            });
            let opened: Vec<_> = pool.install(|| opened.collect());
            let in_memory = reader.map(|reader| Ok(of_reader(name, reader)));
            opened.into_iter().chain(in_memory).collect::<Result<Vec<_>>>()
        };
        let declared = listing.declared();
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
            unites_by_name: switch(message!("--union-by-name"), &source.union_by_name)?,
        };
        if !dataset.is_partial {
            dataset.check_text_options(source)?;
        }
        dataset.decide_types(pool)?;
        Ok(dataset)
    }

    /// Decides how text is read, which depends on what the job does with it.
    fn decide_types(&self, pool: &ThreadPool) -> Result<()> {
        self.options.set_usage(self.options.usage_in(&self.columns().names()?)?);
        let first = self.first_time_as_text()?.and_then(|text| parse_time(text.trim().as_bytes(), DateOrder::Unknown));
        if first.is_some_and(|moment| moment.offset.is_some()) {
            self.options.note_offsets_as_text();
        }
        pool.install(|| text::decide_types(&self.texts().collect::<Vec<_>>(), &self.options))
    }

    /// The first event time, if a file that has types holds it as text.
    fn first_time_as_text(&self) -> Result<Option<String>> {
        let Some(time) = self.options.job().and_then(Job::time) else { return Ok(None) };
        for input in self.inputs.iter().filter(|input| input.location.is_some() && input.text.is_none()) {
            let schema = input.table.schema();
            let Ok(column) = find_column(&schema, time) else { continue };
            let field = schema.field(column);
            if !is_text(plain(field.data_type())) || self.options.stated(field.name()).is_some() {
                return Ok(None);
            }
            let kinds = vec![DataType::Utf8];
            let batch_size = BatchSize::of_rows(1024);
            let request = Request { columns: vec![column], kinds, keys: vec![], batch_size, skip: 0, pruning: None };
            for piece in input.table.pieces(&request)? {
                let Piece::Rows(batches) = piece? else { continue };
                for batch in batches {
                    let texts = cast(batch?.column(0), &DataType::Utf8)?;
                    if let Some(first) = texts.as_string::<i32>().iter().flatten().find(|text| !text.is_empty()) {
                        return Ok(Some(first.into()));
                    }
                }
            }
        }
        Ok(None)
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
        self.inputs.iter().filter_map(|input| input.text.as_ref())
    }

    /// An option for text must not be passed over in silence where there is none.
    fn check_text_options(&self, source: &Source) -> Result<()> {
        let has_text = self.texts().next().is_some();
        let has_cells = self.texts().any(|text| text.is_delimited() || text.schema().fields().is_empty());
        let lines = source.line_options();
        let cells = source.cell_options();
        if let Some(option) = lines.first().filter(|_| !has_text).or(cells.first().filter(|_| !has_cells)) {
            refuse!(
                "{option} is for CSV and the like, and no input is that; leave it out, or give `--input-format csv`"
            );
        }
        Ok(())
    }

    fn columns(&self) -> Columns<'_> {
        let Self { inputs, options, declared, source_column, .. } = self;
        Columns { inputs, options, declared, source_column: source_column.as_deref(), has_probes: self.has_probes() }
    }

    /// The columns that `job` and the merge read.
    pub fn needed(&self, job: &Job, pool: &ThreadPool) -> Result<SchemaRef> {
        let first = self.needed_as_known(job);
        let json: Vec<_> = self.texts().filter(|text| text.is_stored() && !text.is_delimited()).collect();
        if first.is_ok() || json.is_empty() {
            return first;
        }
        // A column that is missed may yet turn up further down a JSON file.
        settle(&json, pool, |name| self.options.reads(name))?;
        self.decide_types(pool)?;
        self.needed_as_known(job)
    }

    fn needed_as_known(&self, job: &Job) -> Result<SchemaRef> {
        let schema = self.schema()?;
        let mut columns = job.columns(&schema).map_err(|error| self.with_advice(error))?;
        if let Some(name) = &self.merge_by {
            columns.push(find_column(&schema, name).map_err(|error| Error::Options(message!("--merge-by: {error}")))?);
        }
        columns.sort_unstable();
        columns.dedup();
        let needed = schema.project(&columns)?;
        self.check_differences(&needed)?;
        Ok(Arc::new(needed))
    }

    /// Refuses an input that lacks one of the columns `read`, unless nulls are surely what is meant.
    pub(super) fn check_differences(&self, read: &Schema) -> Result<()> {
        check_times(self, read)?;
        if self.unites_by_name { Ok(()) } else { check_renames(self, read) }
    }

    /// An error in planning a job, with what the text files can tell of its cause.
    fn with_advice(&self, error: panewise::Error) -> panewise::Error {
        let panewise::Error::Job(detail) = error else { return error };
        let advice = match detail.has_unknown_column() {
            true => self.header_advice(),
            false => self.texts().find_map(TextTable::type_advice),
        };
        panewise::Error::Job(advised(detail, advice))
    }

    /// Reads the text files through, so that no column's type can change later.
    pub fn settle_types(&self, pool: &ThreadPool, needed: impl Fn(&str) -> bool + Sync) -> Result<()> {
        let needed =
            |name: &str| needed(name) || self.merge_by.as_ref().is_some_and(|merge_by| same_name(merge_by, name));
        let unsettled: Vec<_> = self.texts().filter(|text| text.may_retype()).collect();
        settle(&unsettled, pool, needed)
    }

    /// All columns, of which there must be some, and among them those that `--type` names.
    pub fn schema(&self) -> Result<SchemaRef> {
        let schema = self.columns().united()?;
        if schema.fields().is_empty() {
            return Err(Error::input(
                self.inputs.first().map_or("the input", |input| &input.name),
                "it is empty, without even a header or a whole JSON object; check the path, or the program that wrote it",
            ));
        }
        for (name, _) in self.options.types().iter().filter(|_| !self.is_partial) {
            find_column(&schema, name)
                .map_err(|error| Error::Options(advised(message!("--type: {error}"), self.header_advice())))?;
        }
        Ok(Arc::new(schema))
    }

    /// A sentence to add to a message about a missing column, if a name is garbled or no header has the time either.
    fn header_advice(&self) -> Option<Message> {
        let of_headers = || {
            let delimited = self.texts().filter(|text| text.is_delimited());
            delimited.map(TextTable::header_advice).collect::<Option<Vec<_>>>()?.into_iter().next()
        };
        self.texts().find_map(TextTable::encoding_advice).or_else(of_headers)
    }

    pub fn rows(&self) -> Option<u64> {
        self.inputs.iter().try_fold(0_u64, |rows, input| rows.checked_add(input.table.rows()?))
    }
}

fn settle(texts: &[&TextTable], pool: &ThreadPool, needed: impl Fn(&str) -> bool + Sync) -> Result<()> {
    // Collected first, so that the error reported does not depend on which thread was quicker.
    let outcomes: Vec<_> = pool.install(|| texts.par_iter().map(|text| text.settle(&needed)).collect());
    outcomes.into_iter().collect()
}

/// `message`, and then `advice` as a sentence of its own.
pub(super) fn advised(message: Message, advice: Option<Message>) -> Message {
    let Some(advice) = advice else { return message };
    let stop = if message.ends_with(['.', '?']) { "" } else { "." };
    message!("{message}{stop} {advice}")
}
