//! A run on a thread of its own, so that Python can wait for it without the interpreter lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use arrow::array::RecordBatch;
use panewise_core::internal::Task;
use panewise_io::Summary;
use pyo3::prelude::*;

use crate::DataError;
use crate::feed::Feed;
use crate::guarded::Guarded;
use crate::request::Request;
use crate::table::Table;
use crate::watcher::Watcher;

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

/// What becomes of a run's windows.
#[pyclass(frozen, eq, from_py_object, module = "panewise._panewise")]
#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    /// The caller gets them all at the end.
    Collected,
    /// The caller gets them as soon as they close.
    Streamed,
    /// They go to the run's output.
    Written,
}

/// When a frame is read for the run.
#[derive(Clone, Copy)]
enum Supply {
    /// Several batches at a time.
    Ahead,
    /// One batch at a time, because the next may be long in coming.
    WhenAsked,
    /// The same, and only once the caller has taken the windows of the earlier rows. It has those of this many.
    WhenCaughtUp(u64),
}

/// The caller's side of a run.
struct Waiting {
    /// `None` once it has ended.
    events: Option<Receiver<Event>>,
    feeds: Vec<Feed>,
    supply: Supply,
    /// The feed that waits for an answer.
    asked: Option<usize>,
    thread: Option<Task<()>>,
    summary: Option<panewise_io::Result<Summary>>,
}

impl Waiting {
    /// Does one thing that the run needs, or waits a little.
    fn step(&mut self) -> PyResult<Option<RecordBatch>> {
        if let Some(feed) = self.asked.and_then(|index| self.feeds.get_mut(index))
            && !matches!(self.supply, Supply::WhenCaughtUp(rows) if rows != feed.rows())
        {
            self.asked = None;
            return feed.answer(matches!(self.supply, Supply::Ahead)).map(|()| None);
        }
        let Some(events) = &self.events else { return Ok(None) };
        match events.recv_timeout(PATIENCE) {
            Ok(Event::Windows(batch)) => return Ok(Some(batch)),
            Ok(Event::Asked(index)) => self.asked = Some(index),
            Ok(Event::Idle(rows)) => self.supply = Supply::WhenCaughtUp(rows),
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
            thread.join();
        }
        self.thread.is_none()
    }
}

#[pyclass(frozen, weakref, module = "panewise._panewise")]
pub struct Run {
    waiting: Guarded<Waiting>,
    stop: Arc<AtomicBool>,
    watcher: Watcher,
}

impl Run {
    /// What `keep` makes of each batch that is left, as it comes.
    pub fn collect_with(
        &self,
        py: Python<'_>,
        mut keep: impl FnMut(RecordBatch) -> PyResult<RecordBatch>,
    ) -> PyResult<Table> {
        let mut schema = None;
        let mut batches = vec![];
        while let Some(more) = self.next(py)? {
            schema.get_or_insert(more.schema);
            for batch in more.batches {
                batches.push(keep(batch)?);
            }
        }
        Ok(Table { schema: schema.ok_or_else(|| DataError::new_err("the run has ended already"))?, batches })
    }
}

#[pymethods]
impl Run {
    #[new]
    fn new(request: Request<'_>, delivery: Delivery, show: Option<Py<PyAny>>) -> PyResult<Self> {
        let job = request.job();
        let (sender, events) = sync_channel(16);
        let mut feeds = vec![];
        let mut has_frames = false;
        let mut run = request.run(|frame| {
            has_frames = true;
            // The wall clock closes these windows while the frame is silent, so the caller must stay free.
            if delivery == Delivery::Streamed && job.job().time().is_none() {
                return Box::new(frame);
            }
            let sender = sender.clone();
            let index = feeds.len();
            let (feed, reader) = Feed::new(frame, move || sender.send(Event::Asked(index)).is_ok());
            feeds.push(feed);
            Box::new(reader)
        })?;
        if delivery != Delivery::Written {
            let windows = Windows(sender.clone());
            run = run.on_windows(move |batch| windows.send(batch));
        }
        let supply = match delivery {
            // A merge holds rows back until it has seen later ones, so it would never catch up.
            Delivery::Streamed if !request.is_merged() && !feeds.is_empty() => Supply::WhenCaughtUp(0),
            Delivery::Written => Supply::WhenAsked,
            _ => Supply::Ahead,
        };
        if let Supply::WhenCaughtUp(_) = supply {
            let sender = sender.clone();
            run = run.on_idle(move |rows| drop(sender.send(Event::Idle(rows))));
        }
        let watcher = Watcher::new(show);
        run = run.on_progress(watcher.on_progress());
        // The call itself warns of a frame's rows, when it ends.
        if !has_frames {
            run = run.on_warning(watcher.on_warning());
        }

        let stop = Arc::new(AtomicBool::new(false));
        let run = run.stop_flag(stop.clone()).join_threads(true);
        let thread = Task::spawn("panewise-run", move || drop(sender.send(Event::End(run.execute().into()))))?;
        let waiting = Waiting { events: Some(events), feeds, supply, asked: None, thread: Some(thread), summary: None };
        Ok(Self { waiting: Guarded::new(waiting, job.callbacks().clone(), true), stop, watcher })
    }

    /// The stats as JSON and the notes, of a run that has ended.
    fn summary(&self, py: Python<'_>) -> PyResult<(String, Vec<String>)> {
        let summary = self.waiting.with(py, |waiting| match &waiting.summary {
            Some(Ok(summary)) => Some((summary.to_json(), summary.notes.clone())),
            _ => None,
        })?;
        summary.ok_or_else(|| DataError::new_err("the run has not ended"))
    }

    /// The next batch, or `None` at the end.
    fn next(&self, py: Python<'_>) -> PyResult<Option<Table>> {
        loop {
            let (batch, has_ended) = self.waiting.with(py, |waiting| (waiting.step(), waiting.events.is_none()))?;
            py.check_signals()?;
            self.watcher.tell(py)?;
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
        self.collect_with(py, Ok)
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
