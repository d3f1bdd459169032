//! Opening each of a run's outputs, and publishing it.

use std::io::{self, BufWriter};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use panewise::Engine;
use panewise::readers::Rules;
use tempfile::TempDir;

use super::checkpoint::Checkpoints;
use super::settings::{Folders, Handler, Handlers, Settings, Stream};
use crate::input::BadLines;
use crate::output::{self, Callback, Folder, Format, Partitioning, Parts, Sink, Sorted, Sorter, Style, Target};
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
}

impl PartsPlan {
    fn sink(&self, staging: PathBuf, names: Option<output::PartNames>) -> Result<Box<dyn Sink>> {
        let parts = Parts::new(staging, names, (self.format, self.style), &self.schema, self.partitioning.clone())?;
        Ok(Box::new(parts))
    }
}

enum Destination {
    /// Standard output, or a function.
    Caller,
    File(Target),
    /// A folder that gets its parts when the run ends.
    Folder {
        folder: Folder,
        staging: TempDir,
        overwrites: bool,
    },
    /// A folder that gets its parts from the checkpoint.
    Committed(PartsPlan),
}

pub(super) struct Output {
    pub name: String,
    pub schema: SchemaRef,
    pub sink: Box<dyn Sink>,
    destination: Destination,
}

/// The folder that is renamed must not be the temporary one itself, which only its owner may read.
fn parts_in(staging: &TempDir) -> PathBuf {
    staging.path().join("parts")
}

impl Output {
    /// Whether writing to it may block for long.
    pub fn may_block(&self) -> bool {
        matches!(self.destination, Destination::Caller)
    }

    pub fn is_committed(&self) -> bool {
        matches!(self.destination, Destination::Committed(_))
    }

    /// Begins the parts of the next checkpoint, once the sink has finished those of the last.
    pub fn begin_parts(&mut self, stream: Stream, checkpoints: &Checkpoints) -> Result<()> {
        if let Destination::Committed(plan) = &self.destination {
            let (staging, names) = checkpoints.next_parts(stream);
            self.sink = plan.sink(staging, Some(names))?;
        }
        Ok(())
    }

    pub fn sync(&self) -> Result<()> {
        let Destination::File(target) = &self.destination else { return Ok(()) };
        target.sync().map_err(|error| Error::output(&self.name, error))
    }

    /// Its sink must have finished.
    pub fn publish(self) -> Result<()> {
        match self.destination {
            Destination::Caller | Destination::Committed(_) => Ok(()),
            Destination::File(target) => target.publish().map_err(|error| Error::output(self.name, error)),
            Destination::Folder { folder, staging, overwrites } => {
                // Another run may have filled it meanwhile.
                if overwrites { folder.clear(None) } else { folder.check(None, false) }?;
                folder.publish(&parts_in(&staging), &|| Ok(()))
            }
        }
    }
}

/// For each [`Stream`] that is kept.
pub(super) type Outputs = [Option<Output>; Stream::COUNT];

pub(super) struct Opener<'a> {
    pub settings: &'a Settings,
    pub folders: &'a Folders,
    pub checkpoints: Option<&'a Checkpoints>,
    pub is_live: bool,
}

impl Opener<'_> {
    pub fn open_all(&self, engine: &Engine, sorting: Sorting, handlers: &mut Handlers) -> Result<Outputs> {
        let settings = self.settings;
        let schema = engine.output_schema();
        // To sort, the engine gives both bounds, whichever `--label` shows.
        let label = settings.job.get("label").last().filter(|_| sorting != Sorting::Nobody);
        let hidden =
            label.and_then(|label| ["end", "start"].iter().position(|only| label.trim().eq_ignore_ascii_case(only)));
        let shown: Vec<_> = (0..schema.fields().len()).filter(|column| Some(*column) != hidden).collect();
        let mut windows = self.open(Stream::Windows, handlers.windows.take(), Arc::new(schema.project(&shown)?))?;
        if sorting != Sorting::Nobody {
            let most_bytes = settings.memory_limit.map_or(usize::MAX, |limit| LEAST_SORTED.max(limit / 4));
            let sorter = (sorting == Sorting::Writer).then(|| Sorter::new(schema, self.end_and_keys(), most_bytes));
            windows.sink = Box::new(Sorted { sink: windows.sink, shown, sorter });
        }
        let late =
            settings.keeps_late_rows().then(|| self.open(Stream::Late, handlers.late.take(), engine.input_schema()));
        let bad = settings.bad_output.as_ref().map(|_| self.open(Stream::Bad, None, BadLines::schema()));
        Ok([Some(windows), late.transpose()?, bad.transpose()?])
    }

    /// The columns of the end, or of a probe's time, and of the keys.
    fn end_and_keys(&self) -> Range<usize> {
        let end = usize::from(!self.settings.states("rolling"));
        end..end + 1 + self.settings.job.get("key").len()
    }

    fn open(&self, stream: Stream, handler: Option<Handler>, schema: SchemaRef) -> Result<Output> {
        let settings = self.settings;
        let path = settings.path_of(stream);
        let name = path.map_or("the output".into(), |path| crate::remote::without_secrets(&path.to_string_lossy()));
        let failed = |error| Error::output(&name, error);
        let format = settings.format_of(stream)?;
        let style = Style {
            compression: output::compression(&settings.compression)?,
            guards_formulas: !settings.raw_text,
            is_terminal: path.is_none() && settings.prints_to_terminal(),
            is_live: self.is_live,
            priority: settings.priority(),
        };
        let (destination, sink): (_, Box<dyn Sink>) = match (handler, path, &self.folders[stream as usize]) {
            (Some(call), ..) => {
                (Destination::Caller, Box::new(Callback { call, empty: Some(RecordBatch::new_empty(schema.clone())) }))
            }
            (None, None, _) => {
                let bytes = Box::new(BufWriter::new(io::stdout()));
                (Destination::Caller, output::sink(format, bytes, &schema, style).map_err(failed)?)
            }
            (None, Some(path), None) => {
                let (target, bytes) = Target::create(path, self.checkpoints.is_some()).map_err(failed)?;
                (Destination::File(target), output::sink(format, bytes, &schema, style).map_err(failed)?)
            }
            (None, Some(_), Some(folder)) => {
                let is_partitioned = stream == Stream::Windows && !settings.partition_by.is_empty();
                let rules = Rules::of(&settings.bound_job()?)?;
                let partitioning =
                    is_partitioned.then(|| Partitioning::new(&settings.partition_by, &schema, &rules).map(Arc::new));
                let plan = PartsPlan { format, style, schema: schema.clone(), partitioning: partitioning.transpose()? };
                self.open_folder(stream, folder, plan)?
            }
        };
        Ok(Output { name, schema, sink, destination })
    }

    fn open_folder(&self, stream: Stream, folder: &Folder, plan: PartsPlan) -> Result<(Destination, Box<dyn Sink>)> {
        if let Some((staging, names)) = self.checkpoints.map(|checkpoints| checkpoints.next_parts(stream)) {
            let sink = plan.sink(staging, Some(names))?;
            return Ok((Destination::Committed(plan), sink));
        }
        let staging = folder.staging()?;
        let sink = plan.sink(parts_in(&staging), None)?;
        Ok((Destination::Folder { folder: folder.clone(), staging, overwrites: self.settings.overwrite }, sink))
    }
}
