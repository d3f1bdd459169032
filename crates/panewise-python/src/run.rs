//! A run on a thread of its own, so that Python can wait for it without the interpreter lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::Duration;

use arrow::array::{RecordBatch, RecordBatchReader};
use panewise_io::{Source, Summary};
use pyo3::prelude::*;

use crate::feed::Feed;
use crate::frame::{Data, Frame};
use crate::guarded::Guarded;
use crate::job::Job;
use crate::refresh::Refresh;
use crate::table::Table;
use crate::{DataError, raised};

/// The longest wait between two looks at Ctrl-C.
const PATIENCE: Duration = Duration::from_millis(50);

enum Event {
    Windows(RecordBatch),
    /// The run wants an answer from the feed of this index.
    Asked(usize),
    /// The windows of this many rows have been sent.
    Idle(u64),
    /// No more windows will come. If that is for a failure, the run's threads may still wait for an answer.
    Stopping,
    End(Box<panewise_io::Result<Summary>>),
}

/// Sends windows, and says so when it is dropped.
struct Windows(SyncSender<Event>);

impl Windows {
    fn send(&self, batch: RecordBatch) -> std::io::Result<()> {
        self.0.send(Event::Windows(batch)).map_err(|_| std::io::ErrorKind::BrokenPipe.into())
    }
}

impl Drop for Windows {
    fn drop(&mut self) {
        drop(self.0.send(Event::Stopping));
    }
}

/// The readers' options, by name.
#[derive(FromPyObject)]
pub struct Reading(Vec<(String, String)>);

impl Reading {
    /// It belongs to the run, and not to the source.
    pub const BAD_OUTPUT: &str = "bad_output";

    pub fn apply(&self, source: Source) -> panewise_io::Result<Source> {
        let set = |source: Source, (name, value): &(String, String)| {
            source
                .set(name, value)
                .ok_or_else(|| panewise_io::Error::Options(format!("there is no option {name}").into()))
        };
        self.0.iter().filter(|(name, _)| name != Self::BAD_OUTPUT).try_fold(source, set)
    }

    pub fn get(&self, option: &str) -> Option<&String> {
        self.0.iter().rfind(|(name, _)| name == option).map(|(_, value)| value)
    }
}

/// The caller's side of a run.
struct Waiting {
    /// `None` once it has ended.
    events: Option<Receiver<Event>>,
    feeds: Vec<Feed>,
    /// Set where a frame is read only once the windows of its earlier rows have been taken, because its next
    /// batch may be long in coming. It is the rows whose windows have been.
    caught_up: Option<u64>,
    /// The feed that must wait for that.
    asked: Option<usize>,
    thread: Option<JoinHandle<()>>,
    summary: Option<panewise_io::Result<Summary>>,
}

impl Waiting {
    /// Does one thing that the run needs, or waits a little.
    fn step(&mut self) -> PyResult<Option<RecordBatch>> {
        if let Some(feed) = self.asked.and_then(|index| self.feeds.get_mut(index))
            && self.caught_up.is_none_or(|rows| rows == feed.rows())
        {
            self.asked = None;
            return feed.answer(self.caught_up.is_none()).map(|()| None);
        }
        let Some(events) = &self.events else { return Ok(None) };
        match events.recv_timeout(PATIENCE) {
            Ok(Event::Windows(batch)) => return Ok(Some(batch)),
            Ok(Event::Asked(index)) => self.asked = Some(index),
            Ok(Event::Idle(rows)) => self.caught_up = Some(rows),
            Ok(Event::Stopping) => self.feeds.clear(),
            Ok(Event::End(summary)) => {
                self.summary = Some(*summary);
                self.events = None;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Err(DataError::new_err("the run stopped unexpectedly")),
        }
        Ok(None)
    }

    /// Lets go of the run, and gives whether its threads have ended.
    fn leave(&mut self) -> bool {
        self.feeds.clear();
        // Once it has sent its summary, the thread has nothing left to wait for.
        let has_ended = self.events.take().is_none() && self.summary.is_some();
        if let Some(thread) = self.thread.take_if(|thread| has_ended || thread.is_finished()) {
            drop(thread.join());
        }
        self.thread.is_none()
    }
}

#[pyclass(frozen, weakref, module = "panewise._panewise")]
pub struct Run {
    waiting: Guarded<Waiting>,
    stop: Arc<AtomicBool>,
}

impl Run {
    fn start(
        job: &Job,
        run: panewise_io::Run,
        (sender, events): (SyncSender<Event>, Receiver<Event>),
        feeds: Vec<Feed>,
        caught_up: Option<u64>,
    ) -> PyResult<Self> {
        let stop = Arc::new(AtomicBool::new(false));
        let run = run.stop_flag(stop.clone()).join_threads(true);
        let thread = std::thread::Builder::new()
            .name("panewise-run".into())
            .spawn(move || drop(sender.send(Event::End(run.execute().into()))))?;
        let waiting =
            Waiting { events: Some(events), feeds, caught_up, asked: None, thread: Some(thread), summary: None };
        Ok(Self { waiting: Guarded::new(waiting, job.callbacks().clone(), true), stop })
    }
}

#[pymethods]
impl Run {
    /// Unless it `sort`s or `collects`, windows are given as soon as they close.
    #[new]
    fn new(
        job: &Job,
        data: &Bound<'_, PyAny>,
        probes: Option<&Bound<'_, PyAny>>,
        reading: Reading,
        sort: bool,
        collects: bool,
        threads: Option<usize>,
    ) -> PyResult<Self> {
        let (sender, events) = sync_channel(16);
        let mut feeds = vec![];
        let mut reader = |frame: Frame| -> Box<dyn RecordBatchReader + Send> {
            // The wall clock closes these windows while the frame is silent, so the caller must stay free.
            if !collects && job.job().time().is_none() {
                return Box::new(frame);
            }
            let sender = sender.clone();
            let index = feeds.len();
            let (feed, reader) = Feed::new(frame, move || sender.send(Event::Asked(index)).is_ok());
            feeds.push(feed);
            Box::new(reader)
        };
        let source = match Data::of(data)? {
            Data::Paths(paths) => Source::paths(paths),
            Data::Frame(frame) => Source::reader(reader(frame)),
        };
        let source = match probes.map(Data::of).transpose()? {
            None => source,
            Some(Data::Paths(paths)) => paths.iter().fold(source, Source::probes),
            Some(Data::Frame(frame)) => source.probe_reader(reader(frame)),
        };
        let windows = Windows(sender.clone());
        let mut run = panewise_io::Run::new(job.job(), reading.apply(source).map_err(raised)?)
            .sort(sort)
            .on_windows(move |batch| windows.send(batch));
        run = reading.get(Reading::BAD_OUTPUT).into_iter().fold(run, panewise_io::Run::bad_output);
        run = threads.into_iter().fold(run, panewise_io::Run::threads);
        // A merge holds rows back until it has seen later ones, so it would never catch up.
        let is_merged = probes.is_some() || reading.get("merge_by").is_some();
        let caught_up = (!collects && !is_merged && !feeds.is_empty()).then_some(0);
        if caught_up.is_some() {
            let sender = sender.clone();
            run = run.on_idle(move |rows| drop(sender.send(Event::Idle(rows))));
        }
        Self::start(job, run, (sender, events), feeds, caught_up)
    }

    /// It gives no batches.
    #[staticmethod]
    fn refreshing(job: &Job, refresh: Refresh) -> PyResult<Self> {
        Self::start(job, refresh.run(job).map_err(raised)?, sync_channel(1), vec![], None)
    }

    #[staticmethod]
    fn explain_refresh(py: Python<'_>, job: &Job, refresh: Refresh) -> PyResult<String> {
        let run = refresh.run(job).map_err(raised)?;
        py.detach(move || run.explain()).map_err(raised)
    }

    /// The files read, the spans replaced, and the notes of a refresh that has ended.
    fn refreshed(&self, py: Python<'_>) -> PyResult<(u64, u64, Vec<String>)> {
        let outcome = self.waiting.with(py, |waiting| match &waiting.summary {
            Some(Ok(Summary { refreshed: Some(done), notes, .. })) => {
                Some((done.files_read, done.spans_replaced, notes.clone()))
            }
            _ => None,
        })?;
        outcome.ok_or_else(|| DataError::new_err("the run is no refresh that has ended"))
    }

    /// The next batch, or `None` at the end.
    fn next(&self, py: Python<'_>) -> PyResult<Option<Table>> {
        loop {
            let (batch, has_ended) = self.waiting.with(py, |waiting| (waiting.step(), waiting.events.is_none()))?;
            py.check_signals()?;
            if let Some(batch) = batch? {
                return Ok(Some(Table::of(batch)));
            }
            if has_ended {
                self.close(py)?;
                let failure = self.waiting.with(py, |waiting| waiting.summary.take_if(|summary| summary.is_err()))?;
                return failure.transpose().map(|_| None).map_err(|error| self.waiting.callbacks().raised(error));
            }
        }
    }

    /// All the batches that are left. There is always one, if only for its schema.
    fn collect(&self, py: Python<'_>) -> PyResult<Table> {
        let mut table = self.next(py)?.ok_or_else(|| DataError::new_err("the run has ended already"))?;
        while let Some(more) = self.next(py)? {
            table.batches.extend(more.batches);
        }
        Ok(table)
    }

    /// Each with whether it is about late rows.
    fn warnings(&self, py: Python<'_>) -> PyResult<Vec<(String, bool)>> {
        self.waiting.with(py, |waiting| {
            let Some(Ok(Summary { warnings, stats, .. })) = &waiting.summary else { return vec![] };
            warnings.iter().enumerate().map(|(index, text)| (text.clone(), index == 0 && stats.late_rows > 0)).collect()
        })
    }

    /// Stops the run, and waits for its threads. A second Ctrl-C ends the wait.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.stop.store(true, Ordering::Relaxed);
        self.waiting.callbacks().stop();
        while !self.waiting.is_forked() && !self.waiting.with(py, Waiting::leave)? {
            py.detach(|| std::thread::sleep(Duration::from_millis(1)));
            py.check_signals()?;
        }
        Ok(())
    }
}
