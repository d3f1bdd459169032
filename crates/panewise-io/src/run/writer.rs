//! The thread that owns a run's outputs, its stats and its checkpoints.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, TrySendError, sync_channel};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use panewise::host::Spelling;
use panewise_core::internal::{Room, Task, helping, most_bytes};
use rayon::ThreadPool;

use super::checkpoint::{Checkpoints, Save, Tally};
use super::monitor::Board;
use super::outputs::{Output, Outputs};
use super::settings::Stream;
use super::summary::Summary;
use crate::faults::Faults;
use crate::input::unpacked;
use crate::output::Sink;
use crate::priority::Priority;
use crate::publish::{is_replaced, stage_file, write_file};
use crate::{Error, Result};

const ENOUGH_ROWS: usize = 1 << 15;
const ENOUGH_BATCHES: usize = 256;

/// The size of some windows that go to the writer together.
pub(super) struct Load {
    rows: usize,
    bytes: usize,
    batches: usize,
    enough_bytes: usize,
}

impl Load {
    pub fn new(priority: Priority) -> Self {
        Self { rows: 0, bytes: 0, batches: 0, enough_bytes: priority.message_bytes() }
    }

    pub fn add(&mut self, batch: &RecordBatch) {
        self.rows += batch.num_rows();
        self.bytes += most_bytes(batch);
        self.batches += 1;
    }

    /// Less is not worth waking the thread for, unless someone waits for it. More would only take memory.
    pub fn is_full(&self) -> bool {
        self.rows >= ENOUGH_ROWS || self.bytes >= self.enough_bytes || self.batches >= ENOUGH_BATCHES
    }
}

/// The engine's counts, which lack the bad lines, and what a checkpoint is to save.
pub(super) struct Report {
    pub summary: Summary,
    pub save: Option<Save>,
}

pub(super) enum Request {
    Rows(Stream, Vec<RecordBatch>),
    /// The input has no more at hand than this many rows.
    Idle(u64),
    /// The input is read again from its start. The rows that have been written will come once more.
    StartOver,
    /// The counts so far, for the board.
    Post(Box<Summary>),
    Report(Box<Report>),
    /// The run fails with these counts, for this reason. Only the stats are written.
    Refuse(Box<Summary>, String),
    /// Publishes the outputs. Without it, they are discarded.
    Finish(Box<Report>),
}

/// What a writer starts with.
pub(super) struct Charge {
    pub outputs: Outputs,
    pub checkpoints: Option<Checkpoints>,
    pub stats: Option<PathBuf>,
    pub board: Board,
    pub on_idle: Option<Box<dyn FnMut(u64) + Send>>,
    pub is_live: bool,
    pub spelling: Spelling,
    pub is_sorted: bool,
    pub faults: Faults,
}

pub(super) struct Writer {
    requests: SyncSender<Request>,
    /// It gives the last summary, if the run finished.
    thread: Task<Result<Option<Summary>>>,
    /// Windows that wait for more.
    held: BTreeMap<Stream, Vec<RecordBatch>>,
    load: Load,
    priority: Priority,
    is_awaited: bool,
}

impl Writer {
    pub fn start(charge: Charge, priority: Priority, pool: &Arc<ThreadPool>) -> Result<Self> {
        let is_awaited = charge.is_live || charge.outputs.get(&Stream::Windows).is_some_and(Output::is_streamed);
        let work = Work::new(charge, pool);
        let (requests, queue) = sync_channel(8);
        let thread = Task::spawn("panewise-writer", move || work.run(&queue));
        let thread = thread.map_err(panewise::Error::from)?;
        Ok(Self { requests, thread, held: BTreeMap::new(), load: Load::new(priority), priority, is_awaited })
    }

    /// Fails only if the writer has; `join` then gives the reason.
    pub fn send(&mut self, request: Request) -> Result<()> {
        self.catch_up()?;
        self.enqueue(request)
    }

    pub fn send_windows(&mut self, batches: Vec<(Stream, RecordBatch)>) -> Result<()> {
        let room = Room { rows: usize::MAX, bytes: self.priority.message_bytes() };
        for (stream, batch) in batches {
            // The queue counts requests, so a large batch must take several.
            for batch in room.slices(batch) {
                self.load.add(&batch);
                self.held.entry(stream).or_default().push(batch);
                if self.load.is_full() {
                    self.catch_up()?;
                }
            }
        }
        if self.is_awaited { self.catch_up() } else { Ok(()) }
    }

    /// Sends the windows that are held back.
    pub fn catch_up(&mut self) -> Result<()> {
        let held = std::mem::take(&mut self.held);
        self.load = Load::new(self.priority);
        if held.is_empty() && self.thread.is_finished() {
            return Err(Error::Interrupted);
        }
        held.into_iter().try_for_each(|(stream, batches)| self.enqueue(Request::Rows(stream, batches)))
    }

    fn enqueue(&self, request: Request) -> Result<()> {
        if rayon::current_thread_index().is_none() {
            return self.requests.send(request).map_err(|_| Error::Interrupted);
        }
        // The writer may need this very thread to make room.
        let mut unsent = Some(request);
        let attempt = |nap| {
            std::thread::sleep(nap);
            match self.requests.try_send(unsent.take()?) {
                Err(TrySendError::Full(request)) => unsent = Some(request),
                sent => return Some(sent.is_ok()),
            }
            None
        };
        if helping(Duration::MAX, attempt) == Some(true) { Ok(()) } else { Err(Error::Interrupted) }
    }

    pub fn join(self) -> Result<Option<Summary>> {
        drop(self.requests);
        let panicked = || Err(Error::output("the output", io::Error::other("the encoder failed on these values")));
        self.thread.join().unwrap_or_else(panicked)
    }
}

struct Work {
    charge: Charge,
    pool: Arc<ThreadPool>,
    /// Whether folders get their parts at each checkpoint. If not, their rows wait in the spool as a file's do.
    publishes_as_it_goes: bool,
    tally: Tally,
    /// For each stream, how many of its next rows have been written before.
    repeats: BTreeMap<Stream, u64>,
    busy: Duration,
}

impl Work {
    fn new(charge: Charge, pool: &Arc<ThreadPool>) -> Self {
        let checkpoints = charge.checkpoints.as_ref();
        Self {
            // What is in the spool is written again after each crash, so it must not be published before the end.
            // Nor may old data go before all that replaces it is there.
            publishes_as_it_goes: charge.is_live
                || !(charge.is_sorted || checkpoints.is_some_and(|own| own.has_spooled() || own.replaces_data())),
            tally: checkpoints.and_then(Checkpoints::tally).unwrap_or_default(),
            charge,
            pool: pool.clone(),
            repeats: BTreeMap::new(),
            busy: Duration::ZERO,
        }
    }

    fn run(mut self, queue: &Receiver<Request>) -> Result<Option<Summary>> {
        if let Some(checkpoints) = self.charge.checkpoints.take() {
            checkpoints.replay(|stream, batch| {
                if checkpoints.tally().is_none() {
                    self.count(stream, &batch);
                }
                if self.is_spooled(stream) { self.on(stream, |sink| sink.write(&batch)) } else { Ok(()) }
            })?;
            self.charge.checkpoints = Some(checkpoints);
        }
        loop {
            let request = match queue.try_recv() {
                Err(TryRecvError::Empty) if self.charge.is_live => {
                    self.streams().into_iter().try_for_each(|stream| self.on(stream, |sink| sink.flush()))?;
                    queue.recv().ok()
                }
                first => first.ok().or_else(|| queue.recv().ok()),
            };
            match request {
                None => return Ok(None),
                Some(Request::Rows(stream, batches)) => self.write(stream, batches)?,
                Some(Request::Idle(rows)) => {
                    if let Some(handler) = &mut self.charge.on_idle {
                        handler(rows);
                    }
                }
                Some(Request::StartOver) => self.repeats = self.written(),
                Some(Request::Post(summary)) => self.charge.board.post(self.completed(*summary)),
                Some(Request::Refuse(summary, reason)) => self.refuse(*summary, reason)?,
                Some(Request::Report(report)) => self.report(*report)?,
                Some(Request::Finish(report)) => return self.finish(*report).map(Some),
            }
        }
    }

    fn count(&mut self, stream: Stream, batch: &RecordBatch) {
        match stream {
            Stream::Windows => self.tally.windows += batch.num_rows() as u64,
            Stream::Late => self.tally.late += batch.num_rows() as u64,
            Stream::Bad => self.tally.bad.add(batch),
            Stream::Stage(index) => *self.tally.stages.entry(index).or_default() += batch.num_rows() as u64,
        }
    }

    /// How many rows each stream has had.
    fn written(&self) -> BTreeMap<Stream, u64> {
        let Tally { windows, late, bad, stages } = &self.tally;
        let stages = stages.iter().map(|(index, rows)| (Stream::Stage(*index), *rows));
        stages.chain([(Stream::Windows, *windows), (Stream::Late, *late), (Stream::Bad, bad.lines())]).collect()
    }

    /// Those that are kept.
    fn streams(&self) -> Vec<Stream> {
        self.charge.outputs.keys().copied().collect()
    }

    /// Whether the next checkpoint publishes the stream's rows.
    fn is_published_soon(&self, stream: Stream) -> bool {
        self.publishes_as_it_goes && self.charge.outputs.get(&stream).is_some_and(Output::is_committed)
    }

    /// Whether a checkpoint must keep the stream's rows. A live run has no end, so it keeps none that are not wanted.
    fn is_spooled(&self, stream: Stream) -> bool {
        match self.charge.outputs.get(&stream) {
            Some(output) if output.is_streamed() => self.charge.is_sorted && stream.has_windows(),
            Some(_) => !self.is_published_soon(stream),
            None => !self.charge.is_live,
        }
    }

    fn write(&mut self, stream: Stream, batches: Vec<RecordBatch>) -> Result<()> {
        let is_spooled = self.is_spooled(stream);
        let mut new = vec![];
        for mut batch in batches {
            let repeats = self.repeats.entry(stream).or_default();
            let repeated = (*repeats).min(batch.num_rows() as u64) as usize;
            *repeats -= repeated as u64;
            if repeated > 0 {
                batch = batch.slice(repeated, batch.num_rows() - repeated);
            }
            if let (Stream::Late, Some(late)) = (stream, self.charge.outputs.get(&stream)) {
                batch = unpacked(&batch, &late.schema)?;
            }
            self.count(stream, &batch);
            if let Some(checkpoints) = self.charge.checkpoints.as_mut().filter(|_| is_spooled) {
                checkpoints.append(stream, &batch)?;
            }
            if batch.num_rows() > 0 {
                new.push(batch);
            }
        }
        self.on(stream, |sink| new.iter().try_for_each(|batch| sink.write(batch)))
    }

    fn on(&mut self, stream: Stream, work: impl FnOnce(&mut dyn Sink) -> io::Result<()> + Send) -> Result<()> {
        let Some(output) = self.charge.outputs.get_mut(&stream) else { return Ok(()) };
        let may_block = output.is_streamed();
        let timed = || {
            let started = Instant::now();
            let outcome = work(&mut *output.sink);
            self.busy += started.elapsed();
            outcome
        };
        // A pipe or a callback must not hold one of the pool's threads while it blocks.
        let outcome = if may_block { timed() } else { self.pool.install(timed) };
        outcome.map_err(|error| match error.kind() {
            // Only the reader of the windows may end a run quietly by leaving.
            io::ErrorKind::BrokenPipe if stream != Stream::Windows => {
                Error::output(&output.name, io::Error::other("its reader has closed it"))
            }
            _ => Error::output(&output.name, error),
        })
    }

    /// `summary` with what only the writer knows.
    fn completed(&self, mut summary: Summary) -> Summary {
        summary.bad_rows = self.tally.bad.lines();
        summary.stats.rows += summary.bad_rows;
        summary.stages.encode = self.busy;
        summary.warnings.extend(self.tally.bad.warning().map(|warning| warning.spelled(self.charge.spelling).into()));
        summary
    }

    /// Commits `outputs`, the stats if `stats` has their path, and the checkpoint if there is one.
    ///
    /// All are staged first, so that a full disk or a refusal leaves each of them as it was.
    fn commit(&mut self, mut outputs: Vec<Output>, report: Report, stats: Option<PathBuf>) -> Result<Summary> {
        let mut summary = self.completed(report.summary);
        let Charge { checkpoints, is_live, faults, .. } = &mut self.charge;
        outputs.iter_mut().try_for_each(Output::stage)?;
        if let Some(refreshed) = &mut summary.refreshed {
            refreshed.spans_replaced = outputs.iter().map(Output::spans_replaced).sum();
        }
        let mut staged_stats = stats.as_ref().map(|path| stage_file(path, summary.to_json().as_bytes())).transpose()?;
        let awaited = stats.as_deref().filter(|path| *is_live && is_replaced(path));
        let mut checkpoint = None;
        if let (Some(checkpoints), Some(save)) = (checkpoints, report.save) {
            let with_parts = self.publishes_as_it_goes || save.ending.is_some();
            let awaited = awaited.map(|path| (path, summary.stats.rows));
            checkpoint = Some((checkpoints.stage(save, &self.tally, with_parts, awaited)?, checkpoints));
        }
        // The windows go last, so that their being there means that everything is.
        for output in outputs.into_iter().rev() {
            faults.step(|| Ok(())).map_err(|error| Error::output(&output.name, error))?;
            output.commit()?;
        }
        let awaited_stats = staged_stats.take_if(|_| awaited.is_some() && checkpoint.is_some());
        // A run that has published has not failed.
        if let Some(Err(error)) = staged_stats.map(|stats| stats.commit()) {
            summary.notes.push(format!("the stats are not those of this run: {error}"));
        }
        if let Some((staged, checkpoints)) = checkpoint {
            checkpoints.commit(staged, awaited_stats)?;
        }
        Ok(summary)
    }

    fn refuse(&self, summary: Summary, reason: String) -> Result<()> {
        let Some(path) = &self.charge.stats else { return Ok(()) };
        let mut json = self.completed(summary).json();
        // A live checkpoint stands only while the stats have its counts.
        if self.charge.is_live && self.charge.checkpoints.is_some() && is_replaced(path) {
            let saved = std::fs::read(path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
            let Some(saved @ serde_json::Value::Object(_)) = saved else { return Ok(()) };
            let uncommitted = std::mem::replace(&mut json, saved);
            json["uncommitted"] = uncommitted;
        }
        json["error"] = reason.into();
        write_file(path, format!("{json:#}\n").as_bytes())
    }

    /// Has the rows that have gone to a topic or to standard output stored or printed, so that a checkpoint may count
    /// them.
    fn settle(&mut self) -> Result<()> {
        let Charge { outputs, checkpoints: Some(checkpoints), .. } = &mut self.charge else { return Ok(()) };
        for output in outputs.values_mut().filter(|output| output.is_streamed()) {
            let sent = output.sink.settle().map_err(|error| Error::output(&output.name, error))?;
            if let Some((topic, sent)) = output.topic().zip(sent) {
                checkpoints.note_sent(topic, sent);
            }
        }
        Ok(())
    }

    fn report(&mut self, report: Report) -> Result<()> {
        self.settle()?;
        let published: Vec<_> = self.streams().into_iter().filter(|stream| self.is_published_soon(*stream)).collect();
        published.iter().try_for_each(|stream| self.on(*stream, |sink| sink.finish()))?;
        let stats = self.charge.stats.clone().filter(|path| self.charge.is_live && is_replaced(path));
        self.commit(vec![], report, stats)?;
        let Some(checkpoints) = &self.charge.checkpoints else { return Ok(()) };
        for (stream, output) in &mut self.charge.outputs {
            if published.contains(stream) {
                output.begin_parts(*stream, checkpoints)?;
            } else {
                // Synced now, while the engine works, there is less of it to wait for at the end.
                output.stage()?;
            }
        }
        Ok(())
    }

    fn finish(mut self, report: Report) -> Result<Summary> {
        self.streams().into_iter().try_for_each(|stream| self.on(stream, |sink| sink.finish()))?;
        self.settle()?;
        let outputs = std::mem::take(&mut self.charge.outputs).into_values().collect();
        self.commit(outputs, report, self.charge.stats.clone())
    }
}
