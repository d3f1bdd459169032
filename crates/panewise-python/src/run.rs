//! A run on a thread of its own, so that Python can wait for it without the interpreter lock.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use arrow::array::RecordBatch;
use panewise_io::{Source, Summary};
use pyo3::prelude::*;
use pyo3_arrow::PyRecordBatchReader;

use crate::job::Job;
use crate::table::Table;
use crate::{DataError, raised};

enum Event {
    Windows(RecordBatch),
    End(panewise_io::Result<Summary>),
}

#[pyclass(frozen, module = "panewise._panewise")]
pub struct Run {
    /// `None` once it has ended.
    events: Mutex<Option<Receiver<Event>>>,
    stop: Arc<AtomicBool>,
    /// Each with whether it is about late rows.
    warnings: Mutex<Vec<(String, bool)>>,
}

#[derive(FromPyObject)]
pub enum Data {
    // First, because a data frame also passes for a sequence: of its column names.
    Stream(PyRecordBatchReader),
    Paths(Vec<std::path::PathBuf>),
}

/// The readers' options, by name.
#[derive(FromPyObject)]
pub struct Reading(Vec<(String, String)>);

impl Reading {
    /// It belongs to the run, and not to the source.
    const BAD_OUTPUT: &str = "bad_output";

    pub fn apply(&self, source: Source) -> panewise_io::Result<Source> {
        let set = |source: Source, (name, value): &(String, String)| {
            source.set(name, value).ok_or_else(|| panewise_io::Error::Options(format!("there is no option {name}")))
        };
        self.0.iter().filter(|(name, _)| name != Self::BAD_OUTPUT).try_fold(source, set)
    }
}

#[pymethods]
impl Run {
    #[new]
    fn new(
        job: &Job,
        data: Data,
        probes: Option<Data>,
        reading: Reading,
        sort: bool,
        threads: Option<usize>,
    ) -> PyResult<Self> {
        let bad_output = reading.0.iter().rfind(|(name, _)| name == Reading::BAD_OUTPUT);
        let source = match data {
            Data::Paths(paths) => Source::paths(paths),
            Data::Stream(stream) => Source::reader(stream.into_reader()?),
        };
        let source = match probes {
            None => source,
            Some(Data::Paths(paths)) => paths.iter().fold(source, Source::probes),
            Some(Data::Stream(stream)) => source.probe_reader(stream.into_reader()?),
        };
        let ((sender, events), stop) = (sync_channel(16), Arc::new(AtomicBool::new(false)));
        let windows = sender.clone();
        let run =
            panewise_io::Run::new(&job.0, reading.apply(source).map_err(raised)?).sort(sort).stop_flag(stop.clone());
        let run = run.on_windows(move |batch| {
            windows.send(Event::Windows(batch)).map_err(|_| std::io::ErrorKind::BrokenPipe.into())
        });
        let run = bad_output.into_iter().fold(run, |run, (_, path)| run.bad_output(path));
        let run = threads.into_iter().fold(run, panewise_io::Run::threads);
        std::thread::Builder::new()
            .name("panewise-run".into())
            .spawn(move || drop(sender.send(Event::End(run.execute()))))?;
        Ok(Self { events: Mutex::new(Some(events)), stop, warnings: Mutex::default() })
    }

    /// The next batch, or `None` at the end.
    fn next(&self, py: Python<'_>) -> PyResult<Option<Table>> {
        loop {
            let event = py.detach(|| {
                let mut events = self.events.lock().unwrap_or_else(PoisonError::into_inner);
                let event = events.as_ref()?.recv_timeout(Duration::from_millis(50));
                events.take_if(|_| matches!(event, Ok(Event::End(_))));
                Some(event)
            });
            py.check_signals().inspect_err(|_| self.close())?;
            match event {
                None => return Ok(None),
                Some(Ok(Event::Windows(batch))) => return Ok(Some(Table::of(batch))),
                Some(Ok(Event::End(outcome))) => {
                    let Summary { warnings, stats, .. } = outcome.map_err(raised)?;
                    let tagged = warnings.into_iter().map(|text| (text.clone(), Some(text) == stats.late_warning()));
                    *self.warnings.lock().unwrap_or_else(PoisonError::into_inner) = tagged.collect();
                }
                Some(Err(RecvTimeoutError::Timeout)) => {}
                Some(Err(RecvTimeoutError::Disconnected)) => {
                    return Err(DataError::new_err("the run stopped unexpectedly"));
                }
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

    fn warnings(&self) -> Vec<(String, bool)> {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn close(&self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.close();
    }
}
