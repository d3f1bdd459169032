//! Many inputs as one table, or as the two of a join.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatchReader};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, SchemaRef};
use panewise::host::Message;
use panewise::{Job, find_column};
use panewise_core::internal::{DateOrder, columns_of_sides, is_text, message, parse_time, plain_type};
use rayon::ThreadPool;
use rayon::prelude::*;

use super::columns::Columns;
use super::differences::{check_renames, check_times};
use super::find::{Entry, Listing, Search};
use super::opened::{Input, of_reader, open};
use super::options::{ReadOptions, Wanted, switch};
use super::parquet::LastSchema;
use super::source::Source;
use super::streaming::Warn;
use super::table::{Piece, Request, Table};
use super::text::{self, TextTable};
use super::topic::TopicTable;
use super::width::BatchSize;
use crate::error::refuse;
use crate::{Error, Result};

/// The inputs that make one table.
struct Group {
    inputs: Range<usize>,
    options: Arc<ReadOptions>,
    /// The columns that Delta tables say they have.
    declared: Vec<Field>,
}

pub(crate) struct Dataset {
    pub inputs: Vec<Input>,
    /// One, or that of the events and then that of the probes.
    groups: Vec<Group>,
    /// Whether files that an earlier run has read were left out.
    is_partial: bool,
    pub is_live: bool,
    pub merge_by: Option<String>,
    source_column: Option<String>,
    unites_by_name: bool,
    warn: Option<Warn>,
}

impl Dataset {
    pub fn open(source: &Source, wanted: Wanted, pool: &ThreadPool) -> Result<Self> {
        let options = ReadOptions::of_each_side(source, wanted)?;
        let search = Search::default();
        Self::of(Listing::of(source, &search)?, source, options, &search, pool)
    }

    /// Opens the files that were found for `source`. It has `options` for each side.
    pub fn of(
        listing: Listing,
        source: &Source,
        options: Vec<ReadOptions>,
        search: &Search<'_>,
        pool: &ThreadPool,
    ) -> Result<Self> {
        if source.is_empty() {
            refuse!("there is no input; give a file, a folder, a glob, a URL, or - for standard input");
        }
        let (probes, events): (Vec<_>, _) = listing.entries.into_iter().partition(|entry| entry.is_probe);
        let [reader, probe_reader] = source.take_readers();
        let sides = [(events, reader, "the input"), (probes, probe_reader, "the probes")];
        let mut inputs = vec![];
        let mut groups = vec![];
        for (((entries, reader, name), options), declared) in sides.into_iter().zip(options).zip(listing.declared) {
            let options = Arc::new(options);
            let first = inputs.len();
            inputs.extend(open_all(entries, source, &options, search, pool)?);
            inputs.extend(reader.map(|reader: Box<dyn RecordBatchReader + Send>| of_reader(name, reader)));
            groups.push(Group { inputs: first..inputs.len(), options, declared });
        }
        // Topics with an end are read as files are, unless a checkpoint may go on with them.
        let have_end = groups[0].options.streaming().stops_at_end && !search.is_checkpointed;
        let dataset = Self {
            is_live: inputs.iter().any(|input| input.is_pipe() || (input.topic.is_some() && !have_end)),
            warn: search.host.map(|host| host.warn.clone()),
            inputs,
            groups,
            is_partial: listing.is_partial,
            merge_by: source.merge_by.clone(),
            source_column: source.source_column.clone(),
            unites_by_name: switch(message!("--union-by-name"), &source.union_by_name)?,
        };
        if !dataset.is_partial {
            dataset.check_text_options(source)?;
        }
        dataset.check_streaming(source)?;
        dataset.decide_types(pool)?;
        Ok(dataset)
    }

    pub fn topics(&self) -> impl Iterator<Item = &Arc<TopicTable>> {
        self.inputs.iter().filter_map(|input| input.topic.as_ref())
    }

    pub(super) fn warn(&self, warning: Message) {
        if let Some(warn) = &self.warn {
            warn(warning);
        }
    }

    /// Refuses what cannot be done with topics, and options for topics and pipes where there are none.
    fn check_streaming(&self, source: &Source) -> Result<()> {
        let streaming = self.options(0).streaming();
        let has_topics = self.topics().next().is_some();
        for inputs in self.groups.iter().map(|group| &self.inputs[group.inputs.clone()]) {
            let keys: BTreeSet<_> = inputs.iter().filter_map(|input| Some(input.topic.as_ref()?.key())).collect();
            if !keys.is_empty() && keys.len() < inputs.len() {
                refuse!(
                    "a topic can be read only with topics of other names; to begin with files, run those first under \
                     --checkpoint and --no-flush"
                );
            }
        }
        if !has_topics && (source.start.is_some() || streaming.stops_at_end) {
            refuse!("--start and --stop-at-end are for a topic, and no input is one; leave them out");
        }
        if has_topics && self.merge_by.is_some() {
            refuse!("--merge-by is for files and pipes, since topics are merged by event time; leave it out");
        }
        if streaming.idle.is_some() && !has_topics && !self.is_live {
            refuse!("--idle is for a topic or a pipe, and the input is neither; leave it out");
        }
        if streaming.idle.is_some() && self.merge_by.is_some() {
            refuse!("--idle cannot tell which input --merge-by waits for; leave one out");
        }
        if streaming.position.is_some() && (has_topics || self.has_probes()) {
            refuse!("--position is for one pipe, without --probes; a topic's offsets are kept without it");
        }
        Ok(())
    }

    /// Each table: the only one, or the events and then the probes.
    pub(super) fn sides(&self) -> impl DoubleEndedIterator<Item = Columns<'_>> {
        self.groups.iter().map(|Group { inputs, options, declared }| Columns {
            inputs: &self.inputs[inputs.clone()],
            options,
            declared,
            source_column: self.source_column.as_deref(),
        })
    }

    /// The indices of the inputs of a side, which is 1 for the probes.
    pub fn inputs_of(&self, side: usize) -> Range<usize> {
        self.groups[side].inputs.clone()
    }

    /// How a side is read.
    pub fn options(&self, side: usize) -> &ReadOptions {
        &self.groups[side].options
    }

    /// How an input is read.
    pub(super) fn options_for(&self, input: usize) -> &ReadOptions {
        self.options(usize::from(input >= self.groups[0].inputs.end))
    }

    /// Decides how text is read, which depends on what the job does with it.
    fn decide_types(&self, pool: &ThreadPool) -> Result<()> {
        let names = self.sides().map(|side| side.names()).collect::<Result<Vec<_>>>()?;
        for ((side, own), other) in self.sides().zip(&names).zip(names.iter().rev()) {
            side.options.note_usage(own, other)?;
            let first =
                first_time_as_text(&side)?.and_then(|text| parse_time(text.trim().as_bytes(), DateOrder::Unknown));
            if first.is_some_and(|moment| moment.offset.is_some()) {
                side.options.note_offsets_as_text();
            }
            pool.install(|| text::decide_types(&texts(side.inputs).collect::<Vec<_>>(), side.options))?;
        }
        if let [events, probes] = &self.sides().collect::<Vec<_>>()[..] {
            let tables = [events, probes].map(|side| texts(side.inputs).collect::<Vec<_>>());
            text::check_keys([(&tables[0], events.options), (&tables[1], probes.options)])?;
        }
        Ok(())
    }

    pub fn can_be_read_again(&self) -> bool {
        self.inputs.iter().all(|input| input.location.is_some())
    }

    /// See [`TextTable::with_null_words`].
    pub fn with_null_words(&self) -> BTreeSet<String> {
        self.texts().flat_map(TextTable::with_null_words).collect()
    }

    pub fn has_probes(&self) -> bool {
        self.groups.len() > 1
    }

    fn texts(&self) -> impl Iterator<Item = &TextTable> {
        texts(&self.inputs)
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

    /// For each side, the columns that `job` and the merge read.
    pub fn needed(&self, job: &Job, pool: &ThreadPool) -> Result<Vec<SchemaRef>> {
        let first = self.needed_as_known(job);
        let is_json = |text: &&TextTable| text.is_stored() && !text.is_delimited();
        if first.is_ok() || !self.texts().any(|text| is_json(&text)) {
            return first;
        }
        // A column that is missed may yet turn up further down a JSON file.
        for side in self.sides() {
            settle(&texts(side.inputs).filter(is_json).collect::<Vec<_>>(), pool, |name| side.options.reads(name))?;
        }
        self.decide_types(pool)?;
        self.needed_as_known(job)
    }

    fn needed_as_known(&self, job: &Job) -> Result<Vec<SchemaRef>> {
        let schemas = self.schemas()?;
        let read = match &schemas[..] {
            [events, probes] => columns_of_sides(job, events, probes).map(Vec::from),
            _ => job.columns(&schemas[0]).map(|columns| vec![columns]),
        };
        let read = read.map_err(|error| self.with_advice(error))?;
        let ordering = || self.options(0).ordering_columns();
        for (option, name) in ordering() {
            find_in_any(&schemas, name)
                .map_err(|error| Error::Options(message!("{}: {error}", Message::option(option))))?;
        }
        let project = |(schema, mut columns): (&SchemaRef, Vec<usize>)| {
            columns.extend(ordering().filter_map(|(_, name)| find_column(schema, name).ok()));
            columns.sort_unstable();
            columns.dedup();
            Ok(Arc::new(schema.project(&columns)?))
        };
        let needed = schemas.iter().zip(read).map(project).collect::<Result<Vec<_>>>()?;
        self.check_differences(&needed)?;
        Ok(needed)
    }

    /// Refuses an input that lacks one of the columns `read` of its side, unless nulls are surely what is meant.
    pub(super) fn check_differences(&self, read: &[SchemaRef]) -> Result<()> {
        for (side, read) in self.sides().zip(read) {
            check_times(&side, read)?;
            if !self.unites_by_name {
                check_renames(&side, read)?;
            }
        }
        Ok(())
    }

    /// An error in planning a job, with what the text files can tell of its cause.
    fn with_advice(&self, error: panewise::Error) -> panewise::Error {
        let panewise::Error::Job(detail) = error else { return error };
        let advice = match detail.has_unknown_column() {
            true => self.header_advice(),
            false => self.texts().find_map(TextTable::type_advice),
        };
        panewise::Error::Job(detail.advised(advice.as_ref()))
    }

    /// Reads the text files through, so that the type of no column that is read can change later.
    pub fn settle_types(&self, pool: &ThreadPool) -> Result<()> {
        for side in self.sides() {
            let unsettled: Vec<_> = texts(side.inputs).filter(|text| text.may_retype()).collect();
            settle(&unsettled, pool, |name| side.options.reads(name))?;
        }
        Ok(())
    }

    /// All columns of each side, of which there must be some, and among them those that `--type` names.
    pub fn schemas(&self) -> Result<Vec<SchemaRef>> {
        let mut schemas = vec![];
        for side in self.sides() {
            let schema = side.united()?;
            if schema.fields().is_empty() {
                return Err(Error::input(
                    side.inputs.first().map_or("the input", |input| &input.name),
                    "it is empty, without even a header or a whole JSON object; check the path, or the program that wrote it",
                ));
            }
            schemas.push(Arc::new(schema));
        }
        let options = self.options(0);
        for (name, _) in options.types().iter().filter(|(name, _)| !self.is_partial && !options.may_be_elsewhere(name))
        {
            find_in_any(&schemas, name)
                .map_err(|error| Error::Options(message!("--type: {error}").advised(self.header_advice().as_ref())))?;
        }
        Ok(schemas)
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

/// Fails as for the first schema, unless some schema has the column.
fn find_in_any(schemas: &[SchemaRef], name: &str) -> panewise::Result<usize> {
    schemas[1..].iter().fold(find_column(&schemas[0], name), |found, other| find_column(other, name).or(found))
}

fn settle(texts: &[&TextTable], pool: &ThreadPool, needed: impl Fn(&str) -> bool + Sync) -> Result<()> {
    // Collected first, so that the error reported does not depend on which thread was quicker.
    let outcomes: Vec<_> = pool.install(|| texts.par_iter().map(|text| text.settle(&needed)).collect());
    outcomes.into_iter().collect()
}

/// The first event time, if a file that has types holds it as text.
fn first_time_as_text(side: &Columns<'_>) -> Result<Option<String>> {
    let Some(time) = side.options.job().and_then(Job::time) else { return Ok(None) };
    for input in side.inputs.iter().filter(|input| input.location.is_some() && input.text.is_none()) {
        let schema = input.table.schema();
        let Ok(column) = find_column(&schema, time) else { continue };
        let field = schema.field(column);
        if !is_text(plain_type(field.data_type())) || side.options.stated(field.name()).is_some() {
            return Ok(None);
        }
        let kinds = vec![DataType::Utf8];
        let batch_size = BatchSize::of_rows(1024);
        let request = Request { columns: vec![column], kinds, packed: vec![], batch_size, skip: 0, pruning: None };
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

fn texts(inputs: &[Input]) -> impl Iterator<Item = &TextTable> {
    inputs.iter().filter_map(|input| input.text.as_ref())
}

fn open_all(
    entries: Vec<Entry>,
    source: &Source,
    options: &Arc<ReadOptions>,
    search: &Search<'_>,
    pool: &ThreadPool,
) -> Result<Vec<Input>> {
    let last_schema = LastSchema::default();
    let opened = entries.into_par_iter().map(|entry| {
        (search.on_file)();
        open(entry, source, options, search, &last_schema)
    });
    let opened: Vec<_> = pool.install(|| opened.collect());
    opened.into_iter().collect()
}
