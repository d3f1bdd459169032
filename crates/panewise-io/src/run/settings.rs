//! What a run has been told, and what follows from that alone.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use arrow::array::RecordBatch;
use panewise::Job;
use panewise::host::Message;
use panewise::live::{Clock, SystemClock};
use panewise_core::internal::{self, StageInfo, message};

use super::monitor::Board;
use super::summary::Progress;
use crate::error::refuse;
use crate::faults::Faults;
use crate::input::{BATCH_SIZE, Host};
use crate::output::{self, Format};
use crate::place::Place;
use crate::priority::Priority;
use crate::publish::{Folder, Overwrite, Replacing, is_folder, is_replaced};
use crate::remote::is_topic;
use crate::{Result, Source};

/// The kinds of rows that a run gives.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stream {
    /// Those of the last stage.
    Windows,
    Late,
    Bad,
    /// The windows of the earlier stage that has this index.
    Stage(u8),
}

impl Stream {
    /// Checkpoints store it.
    pub fn number(self) -> u8 {
        match self {
            Self::Windows => 0,
            Self::Late => 1,
            Self::Bad => 2,
            Self::Stage(index) => 3 + index,
        }
    }

    pub fn numbered(number: u8) -> Self {
        match number {
            0 => Self::Windows,
            1 => Self::Late,
            2 => Self::Bad,
            _ => Self::Stage(number - 3),
        }
    }

    /// That of the folder in which a checkpoint keeps its parts.
    pub fn name(self) -> String {
        match self {
            Self::Windows => "windows".into(),
            Self::Late => "late".into(),
            Self::Bad => "bad".into(),
            Self::Stage(index) => format!("stage-{index}"),
        }
    }

    pub fn has_windows(self) -> bool {
        matches!(self, Self::Windows | Self::Stage(_))
    }
}

/// The outputs that are folders.
pub(super) type Folders = BTreeMap<Stream, Folder>;

pub(super) type Handler = Box<dyn FnMut(RecordBatch) -> io::Result<()> + Send>;

type OnWarning = dyn FnMut(&str) + Send;

/// The caller's functions.
pub(super) struct Handlers {
    pub windows: Option<Handler>,
    pub late: Option<Handler>,
    pub idle: Option<Box<dyn FnMut(u64) + Send>>,
    pub progress: Box<dyn FnMut(Progress) + Send>,
}

impl Default for Handlers {
    fn default() -> Self {
        Self { windows: None, late: None, idle: None, progress: Box::new(|_| {}) }
    }
}

/// [`Run`](crate::Run) documents each of these.
#[derive(Clone)]
pub(super) struct Settings {
    pub job: Job,
    pub stages: Vec<StageInfo>,
    pub source: Source,
    pub output: Option<PathBuf>,
    /// By the name of the stage.
    pub stage_outputs: BTreeMap<String, PathBuf>,
    pub late_output: Option<PathBuf>,
    pub bad_output: Option<PathBuf>,
    pub stats: Option<PathBuf>,
    pub also_writes: Vec<PathBuf>,
    pub also_reads: Vec<PathBuf>,
    /// Whether a function takes the windows, and whether one takes the late rows.
    pub hands_over_windows: bool,
    pub hands_over_late: bool,
    pub format: Option<String>,
    pub compression: String,
    pub raw_text: bool,
    pub partition_by: Vec<String>,
    pub overwrite: Overwrite,
    pub refresh: bool,
    pub sort: bool,
    pub flush: bool,
    pub threads: Option<usize>,
    pub joins_threads: bool,
    pub batch_size: usize,
    pub checkpoint: Option<PathBuf>,
    pub checkpoint_rows: u64,
    pub checkpoint_every: Option<Duration>,
    pub accept_rewritten: bool,
    pub skip_rewritten: bool,
    pub memory_limit: Option<usize>,
    pub max_future: Option<Duration>,
    pub max_late: Option<f64>,
    pub clock: Arc<dyn Clock>,
    pub stop: Arc<AtomicBool>,
    pub on_warning: Arc<Mutex<OnWarning>>,
    pub listen: Option<String>,
    /// It is served only if the run listens.
    pub board: Board,
    pub faults: Faults,
}

impl Settings {
    pub fn new(job: &Job, source: Source) -> Self {
        Self {
            job: job.clone(),
            stages: internal::stages(job),
            stage_outputs: BTreeMap::new(),
            source,
            output: None,
            late_output: None,
            bad_output: None,
            stats: None,
            also_writes: vec![],
            also_reads: vec![],
            hands_over_windows: false,
            hands_over_late: false,
            format: None,
            compression: "snappy".into(),
            raw_text: false,
            partition_by: vec![],
            overwrite: Overwrite::Nothing,
            refresh: false,
            sort: false,
            flush: true,
            threads: None,
            joins_threads: false,
            batch_size: BATCH_SIZE,
            checkpoint: None,
            checkpoint_rows: 50_000_000,
            checkpoint_every: None,
            accept_rewritten: false,
            skip_rewritten: false,
            memory_limit: None,
            max_future: None,
            max_late: None,
            clock: Arc::new(SystemClock),
            stop: Arc::default(),
            on_warning: Arc::new(Mutex::new(|_: &str| {})),
            listen: None,
            board: Board::default(),
            faults: Faults::default(),
        }
    }

    /// Refuses settings that do not go together, whatever the input.
    pub fn check(&self) -> Result<()> {
        let hands_over = self.hands_over_windows || self.hands_over_late;
        let refusal = match () {
            () if self.batch_size == 0 || self.checkpoint_rows == 0 => {
                message!("--batch-size and --checkpoint-rows must be at least 1")
            }
            () if self.checkpoint_every == Some(Duration::ZERO) => message!("--checkpoint-every must be more than 0"),
            () if self.bad_output.is_some() && !self.skips_bad_lines() => {
                message!("--bad-output saves the lines that are skipped; give `--on-error skip` with it")
            }
            () if self.checkpoint.is_some() && hands_over => {
                message!("--checkpoint needs an --output: rows that a function has been given could be lost in a crash")
            }
            () if self.checkpoint.is_some()
                && self.output.is_none()
                && self.format_of(Stream::Windows)?.has_footer() =>
            {
                message!(
                    "under --checkpoint, standard output must be readable wherever it is cut; use csv, jsonl or arrows"
                )
            }
            () if (self.source.kafka_config.is_some() || self.source.schema_registry.is_some())
                && !self.has_topics() =>
            {
                message!("--kafka-config and --schema-registry are for topics, and the run has none; leave them out")
            }
            () if self.refresh && (self.has_topics() || self.source.position.is_some()) => {
                message!("--refresh compares files with files, and takes no topic or --position; use --checkpoint")
            }
            () if !self.partition_by.is_empty() && !self.streams().any(|stream| self.is_partitioned(stream)) => {
                message!("--partition-by makes folders; give an --output that ends in /")
            }
            () if self.overwrite == Overwrite::Partitions && self.partition_by.is_empty() => {
                message!(
                    "--overwrite=partitions replaces the partitions that the run writes; give --partition-by, or --overwrite=all"
                )
            }
            () if self.overwrite == Overwrite::Partitions && self.checkpoint.is_some() && !self.flush => {
                message!(
                    "--overwrite=partitions replaces whole partitions, and runs under --no-flush write them piece by piece; leave one out"
                )
            }
            () if self.accept_rewritten && self.skip_rewritten => {
                message!("--accept-rewritten and --skip-rewritten disagree; give one")
            }
            () if self.max_future.is_some() && self.job.time().is_none() => {
                message!("--max-future compares event times with the clock, and --system-time has none; leave it out")
            }
            () if self.max_late.is_some_and(|share| !(0.0..=1.0).contains(&share)) => {
                message!("--max-late must be from 0% to 100%")
            }
            () => return self.check_streams(),
        };
        refuse!("{refusal}")
    }

    fn check_streams(&self) -> Result<()> {
        let earlier = &self.stages[..self.stages.len() - 1];
        for name in self.stage_outputs.keys() {
            if !earlier.iter().any(|stage| stage.name == *name && stage.has_output) {
                refuse!("stage {name} is given an output, and is none of the job's earlier stages that have one");
            }
        }
        if let Some(stage) =
            earlier.iter().find(|stage| stage.has_output && !self.stage_outputs.contains_key(&stage.name))
        {
            refuse!("stage {} has an output, and the run has no path for it; give one", stage.name);
        }
        self.streams().try_for_each(|stream| self.format_of(stream).map(drop))
    }

    fn has_topics(&self) -> bool {
        self.source.has_topics() || self.outputs().any(is_topic)
    }

    pub fn host(&self) -> Host {
        let handler = self.on_warning.clone();
        let spelling = self.job.spelling();
        let warn = move |warning: Message| {
            handler.lock().unwrap_or_else(PoisonError::into_inner)(&warning.spelled(spelling));
        };
        Host { stop: self.stop.clone(), warn: Arc::new(warn) }
    }

    /// Reads the job's look-up tables, which no output may then replace.
    pub fn read_lookups(&mut self) -> Result<()> {
        let unread = internal::tables(&self.job).into_iter().filter(|(_, rows)| rows.is_none());
        self.also_reads.extend(unread.map(|(path, _)| path.into()));
        self.job = self.source.with_lookups(&self.job)?;
        Ok(())
    }

    /// All that the job can give, whether or not they are kept.
    pub fn streams(&self) -> impl Iterator<Item = Stream> {
        let earlier = (0..).zip(&self.stages[..self.stages.len() - 1]).filter(|(_, stage)| stage.has_output);
        [Stream::Windows, Stream::Late, Stream::Bad].into_iter().chain(earlier.map(|(index, _)| Stream::Stage(index)))
    }

    /// That of the stage at `index`.
    pub fn stream_of(&self, index: usize) -> Stream {
        if index + 1 == self.stages.len() { Stream::Windows } else { Stream::Stage(index as u8) }
    }

    pub fn is_partitioned(&self, stream: Stream) -> bool {
        !self.partition_by.is_empty() && stream.has_windows() && self.has_folder(stream)
    }

    /// Refuses settings that do not suit an input that is live, or one that is not.
    pub fn check_for(&self, is_live: bool) -> Result<()> {
        if !is_live && self.checkpoint_every.is_some() {
            refuse!("--checkpoint-every is for a live input; give --checkpoint-rows for files");
        }
        if !is_live || self.checkpoint.is_none() {
            return Ok(());
        }
        let mut of_windows = self.output.iter().chain(self.stage_outputs.values());
        if let Some(file) = of_windows.find(|path| !is_folder(path) && !is_topic(path)) {
            refuse!(
                "a live input under --checkpoint adds parts at each checkpoint, so {} must be a folder; end it in /",
                crate::remote::without_secrets(&file.to_string_lossy())
            );
        }
        if self.overwrite == Overwrite::Partitions {
            refuse!(
                "--overwrite=partitions replaces whole partitions, and a live input under --checkpoint has no end; leave it out"
            );
        }
        if self.sort {
            refuse!("--sort needs the whole output, and a live input under --checkpoint has no end; leave it out");
        }
        Ok(())
    }

    pub fn priority(&self) -> Priority {
        self.memory_limit.map_or(Priority::Speed, |limit| Priority::Memory { limit })
    }

    pub fn skips_bad_lines(&self) -> bool {
        self.source.on_error.as_ref().is_some_and(|rule| rule.eq_ignore_ascii_case("skip"))
    }

    /// The job as the engine gets it: it is told which columns are stated to be text.
    pub fn bound_job(&self) -> Result<Job> {
        if self.source.has_probes() && self.job.time().is_none() {
            refuse!("--probes are merged by event time, which --system-time lacks; use --at");
        }
        Ok(panewise_core::internal::with_stated_text(&self.job, self.source.stated_text()?)?)
    }

    pub fn path_of(&self, stream: Stream) -> Option<&PathBuf> {
        match stream {
            Stream::Windows => self.output.as_ref(),
            Stream::Late => self.late_output.as_ref(),
            Stream::Bad => self.bad_output.as_ref(),
            Stream::Stage(index) => self.stage_outputs.get(&self.stages.get(usize::from(index))?.name),
        }
    }

    pub fn outputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.streams().filter_map(|stream| self.path_of(stream))
    }

    pub fn has_folder(&self, stream: Stream) -> bool {
        self.path_of(stream).is_some_and(|path| is_folder(path))
    }

    /// Takes the outputs that are folders.
    pub fn take_folders(&self) -> Result<Folders> {
        let paths = self.streams().filter_map(|stream| Some((stream, self.path_of(stream)?)));
        let mut paths: Vec<_> = paths.filter(|(_, path)| is_folder(path)).collect();
        // One may be hidden in another, which is then there before it is taken.
        paths.sort_by_key(|(_, path)| std::cmp::Reverse(Place::of(path).to_string().len()));
        let mut folders = Folders::default();
        for (stream, path) in paths {
            folders.insert(stream, Folder::take(path, self.format_of(stream)?, &self.faults)?);
        }
        Ok(folders)
    }

    /// What the run may replace in a folder that is new to it.
    pub fn replacing(&self) -> Replacing {
        let covers_a_part = self.job.has_range() || self.source.partitions.is_some();
        match self.overwrite {
            Overwrite::Nothing => Replacing::Nothing,
            Overwrite::Partitions => Replacing::Partitions,
            Overwrite::Folder if covers_a_part => Replacing::OnlyPartitions,
            Overwrite::Folder | Overwrite::All => Replacing::All,
        }
    }

    /// For each stream, the options that all parts of its folder must share.
    pub fn layouts(&self) -> Result<BTreeMap<Stream, String>> {
        let partitions: String = self.partition_by.iter().map(|text| format!(" --partition-by {text:?}")).collect();
        let layout = |stream: Stream| {
            let partitions = if stream.has_windows() { partitions.as_str() } else { "" };
            Ok((stream, format!("--format {}{partitions}", self.format_of(stream)?.name())))
        };
        self.streams().map(layout).collect()
    }

    pub fn keeps_late_rows(&self) -> bool {
        self.late_output.is_some() || self.hands_over_late
    }

    /// Whether the columns that the job does not read are read too, because whole rows may be saved.
    pub fn reads_all_columns(&self) -> bool {
        self.keeps_late_rows() || (self.max_future.is_some() && self.bad_output.is_some())
    }

    pub fn prints_to_terminal(&self) -> bool {
        self.output.is_none() && !self.hands_over_windows && io::stdout().is_terminal()
    }

    pub fn format_of(&self, stream: Stream) -> Result<Format> {
        const CSV: Format = Format::Delimited(b',');
        output::compression(&self.compression)?;
        let stated = self.format.as_deref().map(Format::named).transpose()?;
        if self.path_of(stream).is_some_and(is_topic) {
            return self.format_of_topic(stated.filter(|format| stream == Stream::Windows || format.suits_topic()));
        }
        let file = self.path_of(stream).filter(|path| !is_folder(path));
        let format = match (stream, file, stated) {
            (Stream::Bad, file, _) => file.and_then(|path| Format::of(path).ok()).unwrap_or(CSV),
            (Stream::Late | Stream::Stage(_), Some(path), _) => {
                Format::of(path).or_else(|error| stated.ok_or(error))?
            }
            (Stream::Late, None, Some(Format::Delta | Format::Avro)) => Format::Parquet,
            (_, _, Some(stated)) => stated,
            (_, Some(path), None) => Format::of(path)?,
            _ if self.has_folder(stream) => Format::Parquet,
            _ if self.prints_to_terminal() => Format::Preview,
            _ => CSV,
        };
        if format == Format::Delta && !self.has_folder(stream) {
            refuse!("`--format delta` writes a table, which is a folder; give an --output that ends in /");
        }
        if format == Format::Avro {
            refuse!("`--format avro` is for a topic; give every output that is none the extension of its format");
        }
        if self.prints_to_terminal() && stream == Stream::Windows && format.is_binary() {
            refuse!("this format is binary, and the output is a terminal; give --output, or a pipe");
        }
        Ok(format)
    }

    fn format_of_topic(&self, stated: Option<Format>) -> Result<Format> {
        match (stated, &self.source.schema_registry) {
            (Some(Format::Jsonl), _) | (None, None) => Ok(Format::Jsonl),
            (Some(Format::Avro) | None, Some(_)) => Ok(Format::Avro),
            _ => refuse!("a topic takes `--format jsonl`, or avro with --schema-registry"),
        }
    }

    /// Whether the windows go straight to Parquet, which stores text as a dictionary and so need not look at each
    /// row's.
    pub fn takes_dictionaries(&self) -> bool {
        let is_parquet =
            |stream: Stream| !stream.has_windows() || matches!(self.format_of(stream), Ok(Format::Parquet));
        let is_parquet = self.streams().all(is_parquet) && !self.hands_over_windows;
        let is_direct = !self.sort && self.partition_by.is_empty() && self.checkpoint.is_none() && !self.refresh;
        is_parquet && is_direct && self.memory_limit.is_none()
    }

    pub fn sorts(&self, is_live: bool) -> bool {
        self.sort || (!is_live && matches!(self.format_of(Stream::Windows), Ok(Format::Table | Format::Preview)))
    }

    /// Whether no output can be seen before the run ends.
    pub fn is_unseen_until_end(&self) -> bool {
        self.output.is_some()
            && self.outputs().all(|path| is_folder(path) || (is_replaced(path) && !is_topic(path)))
            && !self.hands_over_windows
            && !self.hands_over_late
            && self.checkpoint.is_none()
    }
}
