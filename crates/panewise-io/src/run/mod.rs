//! A run: one job over some inputs into an output.

mod checkpoint;
mod fingerprint;
mod manifest;
mod pipeline;
#[cfg(test)]
mod simulation;
mod spool;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use panewise::live::{Clock, SystemClock};
use panewise::{Engine, Job, Stats};

use crate::error::refuse;
use crate::input::{Dataset, Location};
use crate::output::resolved;
use crate::threads::thread_pool;
use crate::{Error, Result, Source};

type Handler = Box<dyn FnMut(RecordBatch) -> std::io::Result<()> + Send>;

/// How far a run has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// Rows read.
    pub rows: u64,
    /// Rows in all, if the inputs tell without being read.
    pub total_rows: Option<u64>,
    /// Whether the input is a pipe.
    pub is_live: bool,
    /// Whether the input has ended, and only the last windows are left to write.
    pub is_read: bool,
}

/// The time that each stage was busy. With several threads they overlap, and include some waiting.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct StageTimes {
    /// Reading and decoding the input.
    pub decode: Duration,
    /// Filtering, evaluating arguments and partitioning.
    pub prepare: Duration,
    /// The engine: accumulating, closing and merging.
    pub engine: Duration,
    /// Encoding and writing the output.
    pub encode: Duration,
}

/// What a run did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    /// The counts of this run, crashed attempts at it included, but not earlier nights.
    pub stats: Stats,
    /// The time that it took.
    pub elapsed: Duration,
    /// Where the time went.
    pub stages: StageTimes,
    /// What the user should be told: dropped rows, or a checkpoint that was passed over.
    pub warnings: Vec<String>,
}

/// A job, its inputs, and how to run it. See the [crate's example](crate).
///
/// A job that states no lateness fails at the first late row. With one stated, late rows are
/// dropped, counted and warned of.
#[must_use]
pub struct Run {
    job: Job,
    source: Source,
    output: Option<PathBuf>,
    late_output: Option<PathBuf>,
    also_writes: Vec<PathBuf>,
    on_windows: Option<Handler>,
    on_late: Option<Handler>,
    format: Option<String>,
    compression: String,
    raw_text: bool,
    sort: bool,
    flush: bool,
    threads: Option<usize>,
    batch_size: usize,
    checkpoint: Option<PathBuf>,
    checkpoint_rows: u64,
    memory_limit: Option<usize>,
    clock: Arc<dyn Clock>,
    stop: Arc<AtomicBool>,
    on_progress: Box<dyn FnMut(Progress) + Send>,
    faults: checkpoint::Faults,
}

macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident($value:ident: $kind:ty) $field:ident = $stored:expr;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $value: $kind) -> Self {
            self.$field = $stored;
            self
        }
    )*};
}

impl Run {
    /// A run that writes to standard output: a table on a terminal, and otherwise CSV.
    pub fn new(job: &Job, source: Source) -> Self {
        Self {
            job: job.clone(),
            source,
            output: None,
            late_output: None,
            also_writes: vec![],
            on_windows: None,
            on_late: None,
            format: None,
            compression: "snappy".into(),
            raw_text: false,
            sort: false,
            flush: true,
            threads: None,
            batch_size: crate::input::BATCH_SIZE,
            checkpoint: None,
            checkpoint_rows: 50_000_000,
            memory_limit: None,
            clock: Arc::new(SystemClock),
            stop: Arc::default(),
            on_progress: Box::new(|_| {}),
            faults: checkpoint::Faults::default(),
        }
    }

    settings! {
        /// Writes the windows to this file, in the format of its extension.
        output(path: impl Into<PathBuf>) output = Some(path.into()).filter(|path| path.as_os_str() != "-");
        /// Writes the late rows, with all their columns, to this file.
        late_output(path: impl Into<PathBuf>) late_output = Some(path.into());
        /// Hands the windows to a function instead. It is called at least once, if only with no rows.
        on_windows(handler: impl FnMut(RecordBatch) -> std::io::Result<()> + Send + 'static) on_windows = Some(Box::new(handler));
        /// The same for the late rows.
        on_late(handler: impl FnMut(RecordBatch) -> std::io::Result<()> + Send + 'static) on_late = Some(Box::new(handler));
        /// `parquet`, `arrow`, `arrows`, `csv`, `tsv`, `jsonl` or `table`, whatever the extension.
        format(name: impl Into<String>) format = Some(name.into());
        /// Parquet's codec: `snappy` (the default), `zstd`, `gzip`, `lz4` or `none`.
        compression(name: impl Into<String>) compression = name.into();
        /// Writes CSV text as it is, even what a spreadsheet would run as a formula.
        raw_text(raw: bool) raw_text = raw;
        /// Orders the whole output by end and key, holding it in memory.
        sort(sort: bool) sort = sort;
        /// Leaves the windows open at the end of the input.
        no_flush(no_flush: bool) flush = !no_flush;
        /// How many threads work; by default one for each core.
        threads(threads: usize) threads = Some(threads);
        /// The most rows in a batch.
        batch_size(rows: usize) batch_size = rows;
        /// Saves progress in this folder, and goes on from what is saved there.
        checkpoint(folder: impl Into<PathBuf>) checkpoint = Some(folder.into());
        /// The rows between checkpoints; 50 million by default.
        checkpoint_rows(rows: u64) checkpoint_rows = rows;
        /// Fails once the engine's state passes this many bytes.
        memory_limit(bytes: usize) memory_limit = Some(bytes);
        /// Reads the wall clock from `clock`.
        clock(clock: Arc<dyn Clock>) clock = clock;
        /// Setting `flag` ends a live input as if it had closed, and interrupts any other run.
        stop_flag(flag: Arc<AtomicBool>) stop = flag;
        /// Is told of progress after each batch.
        on_progress(handler: impl FnMut(Progress) + Send + 'static) on_progress = Box::new(handler);
    }

    /// Names a file that the caller will write, so that the run refuses it if it is an input or an output.
    pub fn also_writes(mut self, path: impl Into<PathBuf>) -> Self {
        self.also_writes.push(path.into());
        self
    }

    /// The plan in words, without running it.
    pub fn explain(&self) -> Result<String> {
        let pool = thread_pool(self.threads)?;
        let dataset = Arc::new(Dataset::open(&self.source, Some(&self.job), &pool)?);
        Ok(Engine::new(&self.job, self.input_schema(&dataset, &[], &pool)?)?.explain())
    }

    /// Runs to the end of the input.
    pub fn execute(mut self) -> Result<Summary> {
        let started = Instant::now();
        if self.batch_size == 0 || self.checkpoint_rows == 0 {
            refuse!("--batch-size and --checkpoint-rows must be at least 1");
        }
        self.formats()?;
        let pool = thread_pool(self.threads)?;
        let dataset = Arc::new(Dataset::open(&self.source, Some(&self.job), &pool)?);
        self.check_paths(&dataset)?;
        let mut summary = loop {
            match pipeline::attempt(&mut self, &dataset, &pool) {
                // Each one widens a column for good, so this ends.
                Err(Error::Retyped(_)) if self.can_start_over(&dataset) => {}
                outcome => break outcome?,
            }
        };
        summary.warnings.extend(summary.stats.late_warning());
        Ok(Summary { elapsed: started.elapsed(), ..summary })
    }

    /// Whether nothing that an attempt does can be seen before it ends.
    fn can_start_over(&self, dataset: &Dataset) -> bool {
        let is_file = |path: &PathBuf| path.metadata().ok().is_none_or(|found| found.is_file());
        let to_files = self.output.as_ref().is_some_and(is_file) && self.late_output.iter().all(is_file);
        to_files && self.on_windows.is_none() && self.on_late.is_none() && self.checkpoint.is_none() && !dataset.is_live
    }

    fn keeps_late_rows(&self) -> bool {
        self.late_output.is_some() || self.on_late.is_some()
    }

    /// The columns to read.
    fn input_schema(
        &self,
        dataset: &Arc<Dataset>,
        known: &[arrow::datatypes::Field],
        pool: &Arc<rayon::ThreadPool>,
    ) -> Result<SchemaRef> {
        let plan = || {
            let schema = dataset.schema(known)?;
            let needed = dataset.needed(&self.job, &schema)?;
            Ok(if self.keeps_late_rows() { schema } else { needed })
        };
        let first = plan();
        // A column that the job misses may yet turn up further down a JSON file.
        let is_json = || dataset.inputs.iter().filter_map(|input| input.table.as_text()).any(|text| text.is_json());
        if (first.is_ok() && !self.can_start_over(dataset)) || (first.is_err() && is_json()) {
            dataset.settle_types(pool, |name| self.keeps_late_rows() || self.job.mentions(name))?;
            return plan();
        }
        first
    }

    fn check_paths(&self, dataset: &Dataset) -> Result<()> {
        let written: Vec<_> = self.output.iter().chain(&self.late_output).chain(&self.also_writes).collect();
        let files: Vec<_> = written
            .iter()
            .filter(|path| path.metadata().ok().is_none_or(|found| found.is_file()))
            .map(|path| resolved(path))
            .collect();
        if let Some(twice) = files.iter().enumerate().find_map(|(at, path)| files[..at].contains(path).then_some(path))
        {
            refuse!("{} is given for two outputs; give each its own file", twice.display());
        }
        if let Some(path) = self
            .also_writes
            .iter()
            .find(|path| path.is_dir() || !resolved(path).parent().is_some_and(|folder| folder.is_dir()))
        {
            return Err(Error::output(
                path.display(),
                std::io::Error::other("it is a folder, or its folder does not exist"),
            ));
        }
        for input in dataset.inputs.iter().filter(|_| files.iter().any(|path| path.exists())) {
            if matches!(&input.location, Some(Location::File(path)) if files.contains(&resolved(path))) {
                refuse!("{} is an input, and an output would overwrite it; write to another place", input.name);
            }
        }
        Ok(())
    }
}
