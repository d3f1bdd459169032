//! Each of a run's outputs: what encodes its rows, and where they are published.

use std::collections::BTreeMap;
use std::io::{self, BufWriter};
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use panewise::Engine;
use panewise::host::Label;
use panewise_core::internal::Rules;
use rayon::ThreadPool;

use super::checkpoint::Checkpoints;
use super::late_table::LateTable;
use super::refresh::{Revision, Revisions};
use super::settings::{Folders, Handler, Handlers, Settings, Stream};
use crate::input::{BadLines, Dataset};
use crate::output::{self, Callback, Format, Naming, Partitioning, Parts, Sink, Sorted, Style, TopicPlan, topic_sink};
use crate::publish::{Destination, Policy, WholeFolder, is_folder, random_id, take_file};
use crate::remote::{Address, is_topic, without_secrets};
use crate::{Error, Result};

/// Under a memory limit, `--sort` holds a quarter of it, but no less than this.
const LEAST_SORTED: usize = 16 << 20;

/// Who puts the windows in order of end and key.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sorting {
    Nobody,
    /// No window comes before the flush, which can sort them as they close.
    Engine,
    Writer,
}

/// What it takes to begin the parts of a folder, which happens anew at each checkpoint.
struct PartsPlan {
    format: Format,
    style: Style,
    schema: SchemaRef,
    partitioning: Option<Arc<Partitioning>>,
    pool: Arc<ThreadPool>,
}

impl PartsPlan {
    fn sink(&self, staging: PathBuf, naming: Naming) -> Result<Box<dyn Sink>> {
        let parts = Parts::new(
            staging,
            naming,
            (self.format, self.style),
            &self.schema,
            self.partitioning.clone(),
            &self.pool,
        )?;
        Ok(Box::new(parts))
    }
}

enum Route {
    /// Standard output, or a function.
    Caller,
    /// The topic of this name.
    Topic(String),
    /// A file or a folder that is published when the run ends.
    AtEnd(Box<dyn Destination>),
    /// A folder of which some spans are replaced when the run ends.
    Refresh(Box<Revision>),
    /// A folder that gets its parts from the checkpoint.
    Checkpoint(PartsPlan),
}

pub(super) struct Output {
    /// What a failure to write its rows names.
    pub name: String,
    pub schema: SchemaRef,
    pub sink: Box<dyn Sink>,
    route: Route,
}

impl Output {
    /// Whether its rows are out as soon as its sink has passed them on. Writing to it may block for long.
    pub fn is_streamed(&self) -> bool {
        matches!(self.route, Route::Caller | Route::Topic(_))
    }

    pub fn topic(&self) -> Option<&str> {
        if let Route::Topic(name) = &self.route { Some(name) } else { None }
    }

    pub fn is_committed(&self) -> bool {
        matches!(self.route, Route::Checkpoint(_))
    }

    /// Begins the parts of the next checkpoint, once the sink has finished those of the last.
    pub fn begin_parts(&mut self, stream: Stream, checkpoints: &Checkpoints) -> Result<()> {
        if let Route::Checkpoint(plan) = &self.route {
            let (staging, commit) = checkpoints.next_parts(stream);
            self.sink = plan.sink(staging, Naming::Checkpoint(commit))?;
        }
        Ok(())
    }

    pub fn stage(&mut self) -> Result<()> {
        match &mut self.route {
            Route::AtEnd(destination) => destination.stage(),
            Route::Refresh(revision) => revision.stage(),
            Route::Caller | Route::Topic(_) | Route::Checkpoint(_) => Ok(()),
        }
    }

    /// Under a refresh, once it has been staged.
    pub fn spans_replaced(&self) -> u64 {
        if let Route::Refresh(revision) = &self.route { revision.spans_replaced() } else { 0 }
    }

    /// Its sink must have finished, and it must have been staged since.
    pub fn commit(self) -> Result<()> {
        match self.route {
            Route::AtEnd(destination) => destination.commit(),
            Route::Refresh(revision) => revision.commit(),
            Route::Caller | Route::Topic(_) | Route::Checkpoint(_) => Ok(()),
        }
    }
}

/// The streams that are kept.
pub(super) type Outputs = BTreeMap<Stream, Output>;

/// How the rows of `stream`, which have `schema`, are divided among folders, if they are.
pub(super) fn partitioning(
    settings: &Settings,
    stream: Stream,
    schema: &SchemaRef,
) -> Result<Option<Arc<Partitioning>>> {
    if !settings.is_partitioned(stream) && !settings.refresh {
        return Ok(None);
    }
    Ok(Some(Arc::new(Partitioning::new(&settings.partition_by, schema, &Rules::of(&settings.bound_job()?)?)?)))
}

pub(super) struct Opener<'a> {
    pub settings: &'a Settings,
    /// Those that have been taken. A checkpoint keeps its own.
    pub folders: Folders,
    pub revisions: Revisions,
    pub checkpoints: Option<&'a Checkpoints>,
    pub dataset: &'a Dataset,
    pub pool: &'a Arc<ThreadPool>,
}

impl Opener<'_> {
    pub fn open_all(mut self, engine: &Engine, sorting: Sorting, handlers: &mut Handlers) -> Result<Outputs> {
        let settings = self.settings;
        let mut outputs = Outputs::new();
        for (index, (_, schema)) in engine.stage_outputs() {
            let stream = settings.stream_of(index);
            let handler = if stream == Stream::Windows { handlers.windows.take() } else { None };
            outputs.insert(stream, self.open_windows(index, handler, schema, sorting)?);
        }
        if settings.keeps_late_rows() {
            outputs
                .insert(Stream::Late, self.open(Stream::Late, handlers.late.take(), LateTable::of(engine).schema())?);
        }
        if settings.bad_output.is_some() {
            outputs.insert(Stream::Bad, self.open(Stream::Bad, None, BadLines::schema())?);
        }
        Ok(outputs)
    }

    /// The output of the stage at `index`.
    fn open_windows(
        &mut self,
        index: usize,
        handler: Option<Handler>,
        schema: SchemaRef,
        sorting: Sorting,
    ) -> Result<Output> {
        let settings = self.settings;
        let stream = settings.stream_of(index);
        if sorting == Sorting::Nobody {
            return self.open(stream, handler, schema);
        }
        let job = &settings.stages[index].job;
        // To sort, an only stage gives both bounds, whichever `--label` shows.
        let hidden = match job.label() {
            _ if settings.stages.len() > 1 => None,
            Label::Both => None,
            Label::End => Some(0),
            Label::Start => Some(1),
        };
        let shown: Vec<_> = (0..schema.fields().len()).filter(|column| Some(*column) != hidden).collect();
        let mut output = self.open(stream, handler, Arc::new(schema.project(&shown)?))?;
        let has_both_bounds = !job.is_rolling() && (job.label() == Label::Both || hidden.is_some());
        let last_bound = usize::from(has_both_bounds);
        let most_bytes = settings.memory_limit.map_or(usize::MAX, |limit| LEAST_SORTED.max(limit / 4));
        let sorter = || output::sorter(&schema, last_bound..last_bound + 1 + job.keys().len(), most_bytes, self.pool);
        let sorter = (sorting == Sorting::Writer).then(sorter).transpose()?;
        output.sink = Box::new(Sorted { sink: output.sink, shown, sorter });
        Ok(output)
    }

    fn open(&mut self, stream: Stream, handler: Option<Handler>, schema: SchemaRef) -> Result<Output> {
        let settings = self.settings;
        let path = settings.path_of(stream);
        let name = path.map_or("the output".into(), |path| without_secrets(&path.to_string_lossy()));
        let failed = |error| Error::output(&name, error);
        let format = settings.format_of(stream)?;
        let style = Style {
            compression: output::compression(&settings.compression)?,
            guards_formulas: !settings.raw_text,
            is_terminal: path.is_none() && settings.prints_to_terminal(),
            // What a checkpoint counts as printed must not be held back.
            is_live: self.dataset.is_live || (path.is_none() && self.checkpoints.is_some()),
            priority: settings.priority(),
        };
        let (route, sink): (_, Box<dyn Sink>) = match (handler, path) {
            (Some(call), _) => {
                (Route::Caller, Box::new(Callback { call, empty: Some(RecordBatch::new_empty(schema.clone())) }))
            }
            (None, None) => {
                let bytes = Box::new(BufWriter::new(io::stdout()));
                (Route::Caller, output::sink(format, bytes, &schema, style).map_err(failed)?)
            }
            (None, Some(path)) if is_topic(path) => {
                self.open_topic(stream, &path.to_string_lossy(), format, &schema)?
            }
            (None, Some(path)) if is_folder(path) => {
                let plan = PartsPlan {
                    format,
                    style,
                    schema: schema.clone(),
                    partitioning: partitioning(settings, stream, &schema)?,
                    pool: self.pool.clone(),
                };
                self.open_folder(stream, plan)?
            }
            (None, Some(path)) => {
                let (file, bytes) = take_file(path)?;
                (Route::AtEnd(file), output::sink(format, bytes, &schema, style).map_err(failed)?)
            }
        };
        // The disk that may fill up is the one that the rows go to first.
        let name = match (&route, &settings.checkpoint) {
            (Route::Checkpoint(_), Some(folder)) => format!("the checkpoint in {}", folder.display()),
            _ if Address::of(&name).is_local() || is_topic(&name) => name,
            _ => format!("the copy of {name} in {} (TMPDIR)", std::env::temp_dir().display()),
        };
        Ok(Output { name, schema, sink, route })
    }

    fn open_topic(
        &self,
        stream: Stream,
        url: &str,
        format: Format,
        schema: &SchemaRef,
    ) -> Result<(Route, Box<dyn Sink>)> {
        let settings = self.settings;
        let width = schema.fields().len();
        let stage = (0..settings.stages.len()).find(|index| settings.stream_of(*index) == stream);
        let (keys, identity) = match stage.map(|index| &settings.stages[index].job) {
            Some(job) => {
                let bounds = if job.is_rolling() || job.label() != Label::Both { 1 } else { 2 };
                let keys = bounds..bounds + job.keys().len();
                // A final row must not be taken for one of the updates before it.
                let is_final = (!job.get("update").is_empty()).then_some(width - 1);
                (keys.clone().collect(), (0..keys.end).chain(is_final).collect())
            }
            None => (vec![], (0..width).collect()),
        };
        let name = url.rsplit('/').next().unwrap_or_default();
        let plan = TopicPlan {
            url,
            is_avro: format == Format::Avro,
            keys,
            identity,
            checkpoint_id: self.checkpoints.map(Checkpoints::id),
            earlier: self.checkpoints.and_then(|checkpoints| checkpoints.sent(name)),
            inputs: self.dataset.topics().map(Arc::as_ref).collect(),
        };
        Ok((Route::Topic(name.into()), topic_sink(plan, schema, &settings.source, &settings.host())?))
    }

    fn open_folder(&mut self, stream: Stream, plan: PartsPlan) -> Result<(Route, Box<dyn Sink>)> {
        if let Some(revision) = self.revisions.remove(&stream) {
            let sink = plan.sink(revision.written().into(), Naming::Refresh(revision.spans().clone()))?;
            revision.folder().expect(revision.written())?;
            return Ok((Route::Refresh(Box::new(revision)), sink));
        }
        match (self.folders.remove(&stream), self.checkpoints) {
            (Some(folder), _) => {
                let folder = WholeFolder::new(folder, Policy { replacing: self.settings.replacing(), own: None })?;
                let naming = if plan.format == Format::Delta { Naming::Unique(random_id()) } else { Naming::Run };
                let sink = plan.sink(folder.written().into(), naming)?;
                folder.folder().expect(folder.written())?;
                Ok((Route::AtEnd(Box::new(folder)), sink))
            }
            (None, Some(checkpoints)) => {
                let (staging, commit) = checkpoints.next_parts(stream);
                let sink = plan.sink(staging, Naming::Checkpoint(commit))?;
                checkpoints.expect_parts(stream)?;
                Ok((Route::Checkpoint(plan), sink))
            }
            (None, None) => Err(Error::output("the output", io::Error::other("its folder was not taken"))),
        }
    }
}
