//! A run: one job over some inputs into an output.

mod checkpoint;
mod fingerprint;
mod manifest;
mod paths;
mod pipeline;
#[cfg(test)]
mod simulation;
mod spool;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use checkpoint::Checkpoints;
use panewise::live::{Clock, SystemClock};
use panewise::{Engine, Job, Stats};

use crate::error::refuse;
use crate::input::{Dataset, IS_PROBE};
use crate::output::is_replaced;
use crate::text::Wanted;
use crate::threads::{joinable_pool, thread_pool};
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
    /// Lines that could not be read, under [`Source::on_error`]. They are among the `rows` of `stats`.
    pub bad_rows: u64,
    /// The time that it took.
    pub elapsed: Duration,
    /// Where the time went.
    pub stages: StageTimes,
    /// What the user should be told: guesses, dropped rows, or a checkpoint that was passed over.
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
    bad_output: Option<PathBuf>,
    also_writes: Vec<PathBuf>,
    on_windows: Option<Handler>,
    on_late: Option<Handler>,
    on_idle: Option<Box<dyn FnMut(u64) + Send>>,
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
            bad_output: None,
            also_writes: vec![],
            on_windows: None,
            on_late: None,
            on_idle: None,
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
        /// Writes the lines that [`Source::on_error`] skips to this file, each with its file, line and reason.
        bad_output(path: impl Into<PathBuf>) bad_output = Some(path.into());
        /// Hands the windows to a function instead. It is called at least once, if only with no rows.
        on_windows(handler: impl FnMut(RecordBatch) -> std::io::Result<()> + Send + 'static) on_windows = Some(Box::new(handler));
        /// The same for the late rows.
        on_late(handler: impl FnMut(RecordBatch) -> std::io::Result<()> + Send + 'static) on_late = Some(Box::new(handler));
        /// For a host that feeds a [reader](Source::reader) itself: whenever no more rows are at hand and all
        /// closed windows have been handed over, `handler` is told how many rows have been read.
        on_idle(handler: impl FnMut(u64) + Send + 'static) on_idle = Some(Box::new(handler));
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
        let dataset = self.open_inputs(vec![], &pool)?;
        let engine = Engine::new(&self.bound_job()?, self.input_schema(&dataset, &pool)?)?;
        let warnings = dataset.warnings().into_iter().chain(engine.warnings());
        Ok(warnings.fold(engine.explain(), |text, warning| format!("{}\nWarning: {warning}\n", text.trim_end())))
    }

    /// The job as the engine gets it: with `--probes`, it is told which rows those are.
    fn bound_job(&self) -> Result<Job> {
        let is_stated = |option| !self.job.get(option).is_empty();
        match () {
            () if !self.source.has_probes() => Ok(self.job.clone()),
            () if !is_stated("rolling") => {
                refuse!(
                    "--probes are the rows that get a rolling window; add --rolling, which is unbounded for an as-of join"
                )
            }
            () if is_stated("at") => refuse!("--at and --probes both choose the probes; leave one out"),
            () if !is_stated("time") => {
                refuse!("--probes are merged by event time, which --system-time lacks; use --at")
            }
            () => Ok(self.job.to_builder().at(IS_PROBE).build()?),
        }
    }

    fn open_inputs(&self, known: Vec<arrow::datatypes::Field>, pool: &rayon::ThreadPool) -> Result<Arc<Dataset>> {
        let wanted = Wanted { job: Some(self.bound_job()?), others: self.keeps_late_rows(), known };
        Dataset::open(&self.source, wanted, pool).map(Arc::new)
    }

    /// Runs to the end of the input.
    pub fn execute(self) -> Result<Summary> {
        self.execute_on(&mut vec![])
    }

    /// Like [`execute`](Self::execute), but it then waits for its threads to end, for a host that may fork or
    /// exit next. After a failure, that lasts until a pipe or a reader that was being read has answered.
    pub fn execute_and_join(self) -> Result<Summary> {
        let mut threads = vec![];
        let outcome = self.execute_on(&mut threads);
        threads.into_iter().for_each(|thread| drop(thread.join()));
        outcome
    }

    fn execute_on(self, threads: &mut Vec<JoinHandle<()>>) -> Result<Summary> {
        let spelling = self.job.spelling();
        let summary = self.run(threads).map_err(|error| error.spelled(spelling))?;
        Ok(Summary { warnings: summary.warnings.iter().map(|text| spelling.apply(text)).collect(), ..summary })
    }

    fn run(mut self, threads: &mut Vec<JoinHandle<()>>) -> Result<Summary> {
        let started = Instant::now();
        if self.batch_size == 0 || self.checkpoint_rows == 0 {
            refuse!("--batch-size and --checkpoint-rows must be at least 1");
        }
        if self.bad_output.is_some()
            && !self.source.on_error.as_ref().is_some_and(|rule| rule.eq_ignore_ascii_case("skip"))
        {
            refuse!("--bad-output saves the lines that are skipped; give --on-error skip with it");
        }
        self.written().check()?;
        self.formats()?;
        let (pool, mut warnings) = (joinable_pool(self.threads, threads)?, vec![]);
        let mut checkpoints =
            self.checkpoint.as_ref().map(|folder| Checkpoints::open(folder, &self, &mut warnings)).transpose()?;
        let dataset = self.open_inputs(checkpoints.as_ref().map_or(Ok(vec![]), Checkpoints::known_fields)?, &pool)?;
        self.written().check_against(&dataset)?;
        let mut attempts = 0;
        let summary = loop {
            attempts += 1;
            match pipeline::attempt(&mut self, &dataset, checkpoints.take(), &pool) {
                // The first column to widen is likely the only one. After another, all are settled in one reading.
                Err(Error::Retyped(_)) if self.can_start_over(&dataset) && attempts == 1 => {}
                Err(Error::Retyped(_)) if self.can_start_over(&dataset) && attempts == 2 => {
                    self.settle_types(&dataset, &pool)?
                }
                outcome => break outcome?,
            }
        };
        warnings.extend(summary.warnings.iter().cloned().chain(summary.stats.late_warning()));
        Ok(Summary { elapsed: started.elapsed(), warnings, ..summary })
    }

    fn outputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.output.iter().chain(&self.late_output).chain(&self.bad_output)
    }

    fn written(&self) -> paths::Written<'_> {
        paths::Written {
            uses_stdout: self.output.is_none() && self.on_windows.is_none(),
            outputs: self.outputs().collect(),
            afterwards: &self.also_writes,
            checkpoint: self.checkpoint.as_ref(),
        }
    }

    /// Whether nothing that an attempt does can be seen before it ends.
    fn can_start_over(&self, dataset: &Dataset) -> bool {
        let to_files = self.output.is_some() && self.outputs().all(|path| is_replaced(path));
        to_files
            && self.on_windows.is_none()
            && self.on_late.is_none()
            && self.on_idle.is_none()
            && self.checkpoint.is_none()
            && !dataset.is_live
    }

    fn keeps_late_rows(&self) -> bool {
        self.late_output.is_some() || self.on_late.is_some()
    }

    fn settle_types(&self, dataset: &Dataset, pool: &rayon::ThreadPool) -> Result<()> {
        dataset.settle_types(pool, |name| dataset.options.reads(name))
    }

    /// The columns to read.
    fn input_schema(&self, dataset: &Dataset, pool: &rayon::ThreadPool) -> Result<SchemaRef> {
        let plan = || {
            let schema = dataset.schema()?;
            let needed = dataset.needed(&self.bound_job()?, &schema)?;
            Ok(if self.keeps_late_rows() { schema } else { needed })
        };
        let first = plan();
        // A column that the job misses may yet turn up further down a JSON file.
        let has_json = dataset.texts().any(|text| !text.is_delimited());
        if (first.is_ok() && !self.can_start_over(dataset)) || (first.is_err() && has_json) {
            self.settle_types(dataset, pool)?;
            return plan();
        }
        first
    }
}
