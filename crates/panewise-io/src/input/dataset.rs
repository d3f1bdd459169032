//! Many inputs as one table.

use std::sync::Arc;

use arrow::array::RecordBatchReader;
use arrow::datatypes::{Field, Schema, SchemaRef};
use panewise::{Job, find_column};
use rayon::ThreadPool;
use rayon::prelude::*;

use super::columns::Columns;
use super::find::{Entry, Listing, Search};
use super::opened::{Input, of_reader, open};
use super::parquet::LastSchema;
use super::source::Source;
use super::table::Table;
use super::text::{self, ReadOptions, TextTable, Wanted};
use super::types::same_name;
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
        self.inputs.iter().filter_map(|input| input.text.as_ref())
    }

    /// An option for text must not be passed over in silence where there is none.
    fn check_text_options(&self, source: &Source) -> Result<()> {
        let has_text = self.texts().next().is_some();
        let has_cells = self.texts().any(|text| text.is_delimited() || text.schema().fields().is_empty());
        let lines = source.line_options();
        let cells = source.cell_options();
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

    fn united(&self) -> Result<Schema> {
        let Self { inputs, options, declared, source_column, .. } = self;
        Columns { inputs, options, declared, source_column: source_column.as_deref(), has_probes: self.has_probes() }
            .united()
    }

    /// The columns of `schema` that `job` and the merge read.
    pub fn needed(&self, job: &Job, schema: &SchemaRef) -> Result<SchemaRef> {
        let mut columns = job.columns(schema).map_err(|error| match error {
            panewise::Error::Job(detail) if detail.contains("there is no column") => {
                panewise::Error::Job(detail + &self.header_advice())
            }
            other => other,
        })?;
        if let Some(name) = &self.merge_by {
            columns.push(
                panewise::find_column(schema, name).map_err(|error| Error::Options(format!("--merge-by: {error}")))?,
            );
        }
        columns.sort_unstable();
        columns.dedup();
        Ok(Arc::new(schema.project(&columns)?))
    }

    /// Reads the text files through, so that no column's type can change later.
    pub fn settle_types(&self, pool: &ThreadPool, needed: impl Fn(&str) -> bool + Sync) -> Result<()> {
        let needed =
            |name: &str| needed(name) || self.merge_by.as_ref().is_some_and(|merge_by| same_name(merge_by, name));
        let unsettled: Vec<_> = self.texts().filter(|text| text.may_retype()).collect();
        // Collected first, so that the error reported does not depend on which thread was quicker.
        pool.install(|| unsettled.par_iter().map(|text| text.settle(&needed)).collect::<Vec<_>>()).into_iter().collect()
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

    pub fn rows(&self) -> Option<u64> {
        self.inputs.iter().try_fold(0_u64, |rows, input| rows.checked_add(input.table.rows()?))
    }
}
