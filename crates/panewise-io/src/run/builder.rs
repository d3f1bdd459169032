//! The public face of a run.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::array::RecordBatch;
use panewise::Job;
use panewise::live::Clock;

use super::execute::{execute, explain};
use super::monitor::Monitor;
use super::refresh;
use super::settings::{Handlers, Settings};
use super::summary::{Progress, Summary};
use crate::{Overwrite, Result, Source};

/// A job, its inputs, and how to run it. See the [crate's example](crate).
///
/// A job that states no lateness fails at the first late row. With one stated, late rows are
/// dropped, counted and warned of.
#[must_use]
pub struct Run {
    settings: Settings,
    handlers: Handlers,
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($value:ident: $kind:ty) $part:ident.$field:ident = $stored:expr;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $value: $kind) -> Self {
            self.$part.$field = $stored;
            self
        }
    )*};
}

impl Run {
    /// A run that writes to standard output: a table on a terminal, and otherwise CSV.
    pub fn new(job: &Job, source: Source) -> Self {
        Self { settings: Settings::new(job, source), handlers: Handlers::default() }
    }

    setters! {
        /// Writes the windows to this file, in the format of its extension, or to this folder of parts if it ends
        /// in `/`. It may be an `s3://` URL or a `kafka://` topic, as may the other two outputs.
        output(path: impl Into<PathBuf>) settings.output = Some(path.into()).filter(|path| path.as_os_str() != "-");
        /// Writes the late rows, with all their columns, to this file or folder.
        late_output(path: impl Into<PathBuf>) settings.late_output = Some(path.into());
        /// Writes the lines that [`Source::on_error`] skips to this file or folder, each with its file, line and
        /// reason.
        bad_output(path: impl Into<PathBuf>) settings.bad_output = Some(path.into());
        /// Writes the run's counts to this file as JSON. A live run keeps it current.
        stats(path: impl Into<PathBuf>) settings.stats = Some(path.into());
        /// Hands the windows to a function instead. It is called at least once, if only with no rows.
        on_windows(handler: impl FnMut(RecordBatch) -> std::io::Result<()> + Send + 'static) handlers.windows = Some(Box::new(handler));
        /// The same for the late rows.
        on_late(handler: impl FnMut(RecordBatch) -> std::io::Result<()> + Send + 'static) handlers.late = Some(Box::new(handler));
        /// For a host that feeds a [reader](Source::reader) itself: whenever no more rows are at hand and all
        /// closed windows have been handed over, `handler` is told how many rows have been read.
        on_idle(handler: impl FnMut(u64) + Send + 'static) handlers.idle = Some(Box::new(handler));
        /// `parquet`, `arrow`, `arrows`, `csv`, `tsv`, `jsonl` or `table`, whatever the extension. With `delta`, a
        /// folder is a Delta table. A topic takes `jsonl` or `avro`.
        format(name: impl Into<String>) settings.format = Some(name.into());
        /// Parquet's codec: `snappy` (the default), `zstd`, `gzip`, `lz4` or `none`.
        compression(name: impl Into<String>) settings.compression = name.into();
        /// Writes CSV text as it is, even what a spreadsheet would run as a formula.
        raw_text(raw: bool) settings.raw_text = raw;
        /// What may be removed from an output folder, once all that replaces it is stored. `true` is
        /// [`Overwrite::Folder`].
        overwrite(overwrite: impl Into<Overwrite>) settings.overwrite = overwrite.into();
        /// Keeps the output folders equal to one run over the whole input as it is now, with no row late. Only what
        /// the files that were added, changed or removed can reach is computed again.
        ///
        /// ```
        /// # let folder = tempfile::tempdir()?;
        /// # let (sales, totals) = (folder.path().join("sales.csv"), folder.path().join("totals/"));
        /// std::fs::write(&sales, "day,amount\n2024-03-04,7\n")?;
        /// let job = panewise::Job::builder().time("day").size("1d").metric("sum(amount)").build()?;
        /// let refresh = || panewise_io::Run::new(&job, panewise_io::Source::paths([&sales])).output(&totals).refresh(true);
        /// assert_eq!(refresh().execute()?.refreshed.map(|done| done.files_read), Some(1));
        /// assert_eq!(refresh().execute()?.refreshed.map(|done| done.files_read), Some(0));
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        refresh(refresh: bool) settings.refresh = refresh;
        /// Orders the whole output by end and key. It is held in memory, unless there is a memory limit.
        sort(sort: bool) settings.sort = sort;
        /// Leaves the windows open at the end of the input.
        no_flush(no_flush: bool) settings.flush = !no_flush;
        /// How many threads work; by default one for each core.
        threads(threads: usize) settings.threads = Some(threads);
        /// The most rows in a batch.
        batch_size(rows: usize) settings.batch_size = rows;
        /// Saves progress in this folder, and goes on from what is saved there.
        checkpoint(folder: impl Into<PathBuf>) settings.checkpoint = Some(folder.into());
        /// The rows between checkpoints; 50 million by default.
        checkpoint_rows(rows: u64) settings.checkpoint_rows = rows;
        /// The time between the checkpoints of a live input; a minute by default.
        checkpoint_every(period: Duration) settings.checkpoint_every = Some(period);
        /// Reads new files even where they have times that a file covered which the checkpoint read and which has gone.
        accept_rewritten(accept: bool) settings.accept_rewritten = accept;
        /// Skips the rows of those times instead, as is right after a compaction.
        skip_rewritten(skip: bool) settings.skip_rewritten = skip;
        /// Fails once the engine's state passes this many bytes. A run over files under an unbounded lateness
        /// goes through temporary files instead.
        memory_limit(bytes: usize) settings.memory_limit = Some(bytes);
        /// Takes a row that is further than this ahead of the wall clock as a bad line; see [`Source::on_error`].
        max_future(lead: Duration) settings.max_future = Some(lead);
        /// Fails a run that drops more than this share of its rows as late, from 0 to 1.
        max_late(share: f64) settings.max_late = Some(share);
        /// Reads the wall clock from `clock`.
        clock(clock: Arc<dyn Clock>) settings.clock = clock;
        /// Setting `flag` interrupts a run over files. It ends a live input as if it had closed, except that under a
        /// checkpoint the windows stay open.
        stop_flag(flag: Arc<AtomicBool>) settings.stop = flag;
        /// Waits for its threads to end before it returns, for a host that may fork or exit next. After a failure,
        /// that lasts until a pipe or a reader that was being read has answered.
        join_threads(joins: bool) settings.joins_threads = joins;
        /// Is told of progress as files are found, and after each batch.
        on_progress(handler: impl FnMut(Progress) + Send + 'static) handlers.progress = Box::new(handler);
        /// Is given the warnings of a live run as they arise. The [`Summary`] still has those that hold at the end.
        on_warning(handler: impl FnMut(&str) + Send + 'static) settings.on_warning = Arc::new(Mutex::new(handler));
        /// Serves `/metrics` for Prometheus and `/healthz` at this address, such as `127.0.0.1:9464`, while it runs.
        listen(address: impl Into<String>) settings.listen = Some(address.into());
    }

    /// Adds a level of `name=value` folders to the output, from `EXPR as NAME` or the name of one of its columns.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let (trades, bars) = (folder.path().join("trades.csv"), folder.path().join("bars/"));
    /// std::fs::write(&trades, "ts,price\n2024-03-04T09:30:01,10.5\n")?;
    /// let job = panewise::Job::builder().time("ts").size("1m").metric("last(price) as close").build()?;
    /// let run = panewise_io::Run::new(&job, panewise_io::Source::paths([&trades])).output(&bars);
    /// run.partition_by("cast(window_start as date) as day").execute()?;
    /// assert!(bars.join("day=2024-03-04/part-000000.parquet").exists());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn partition_by(mut self, expression: impl Into<String>) -> Self {
        self.settings.partition_by.push(expression.into());
        self
    }

    /// Writes the windows of the earlier stage `name`, which [has an output](panewise::JobBuilder::with_output), to
    /// this file or folder. All outputs are committed together.
    ///
    /// ```
    /// # use panewise::Job;
    /// # let folder = tempfile::tempdir()?;
    /// # let [sales, days, months] = ["sales.csv", "days.csv", "months.csv"].map(|name| folder.path().join(name));
    /// std::fs::write(&sales, "day,amount\n2024-03-04,7\n2024-03-05,2\n")?;
    /// let daily = Job::builder().name("daily").time("day").size("1d").metric("sum(amount) as total").with_output();
    /// let job = daily.then(Job::builder().size("1mo").metric("max(total) as best")).build()?;
    /// let run = panewise_io::Run::new(&job, panewise_io::Source::paths([sales]));
    /// run.stage_output("daily", &days).output(&months).execute()?;
    /// assert_eq!(std::fs::read_to_string(days)?.lines().count(), 3);
    /// assert!(std::fs::read_to_string(months)?.ends_with("2024-03-01,2024-04-01,7\n"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stage_output(mut self, name: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        self.settings.stage_outputs.insert(name.into(), path.into());
        self
    }

    /// Names a file that the caller will write, so that the run refuses it if it is an input or an output.
    pub fn also_writes(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.also_writes.push(path.into());
        self
    }

    /// Names a file that the caller has read, such as a job file, so that no output may replace it.
    pub fn also_reads(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.also_reads.push(path.into());
        self
    }

    #[cfg(test)]
    pub(super) fn faults(mut self, faults: crate::faults::Faults) -> Self {
        self.settings.faults = faults;
        self
    }

    /// The plan in words. It makes the checks that a run begins with, and computes and writes nothing.
    ///
    /// For a [refresh](Self::refresh) it also says what would be read and replaced, for which it reads the files that
    /// have changed.
    pub fn explain(&self) -> Result<String> {
        let mut settings = self.settings.clone();
        let explain = if settings.refresh { refresh::explain } else { explain };
        let outcome = settings.read_lookups().and_then(|()| explain(&settings));
        outcome.map_err(|error| error.spelled(self.settings.job.spelling()))
    }

    /// Runs to the end of the input.
    pub fn execute(self) -> Result<Summary> {
        let Self { mut settings, mut handlers } = self;
        settings.hands_over_windows = handlers.windows.is_some();
        settings.hands_over_late = handlers.late.is_some();
        let spelling = settings.job.spelling();
        let mut threads = vec![];
        let execute = if settings.refresh { refresh::execute } else { execute };
        let mut run = || {
            let listen = |address| Monitor::start(address, &settings.board);
            let _monitor = settings.listen.as_deref().map(listen).transpose()?;
            settings.read_lookups()?;
            execute(&settings, &mut handlers, &mut threads)
        };
        let outcome = run();
        if settings.joins_threads {
            for thread in threads {
                thread.join();
            }
        }
        outcome.map_err(|error| error.spelled(spelling))
    }
}
