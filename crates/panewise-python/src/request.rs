//! What a call asks to be run.

use arrow::array::RecordBatchReader;
use panewise_io::{Run, Source};
use pyo3::prelude::*;

use crate::frame::{Data, Frame};
use crate::job::Job;
use crate::raised;
use crate::settings::{Reading, Settings};

/// The attributes of the Python class of this name.
#[derive(FromPyObject)]
pub struct Request<'py> {
    job: Bound<'py, Job>,
    data: Bound<'py, PyAny>,
    probes: Option<Bound<'py, PyAny>>,
    reading: Reading,
    settings: Settings,
}

impl Request<'_> {
    pub fn job(&self) -> &Job {
        self.job.get()
    }

    /// Whether its rows are interleaved by time.
    pub fn is_merged(&self) -> bool {
        self.probes.is_some() || self.reading.has("merge_by")
    }

    /// `reader` says how each input that is a frame is read.
    pub fn run(&self, mut reader: impl FnMut(Frame) -> Box<dyn RecordBatchReader + Send>) -> PyResult<Run> {
        let source = match Data::of(&self.data)? {
            Data::Paths(paths) => Source::paths(paths),
            Data::Frame(frame) => Source::reader(reader(frame)),
        };
        let source = match self.probes.as_ref().map(Data::of).transpose()? {
            None => source,
            Some(Data::Paths(paths)) => paths.iter().fold(source, Source::probes),
            Some(Data::Frame(frame)) => source.probe_reader(reader(frame)),
        };
        let mut run = Run::new(self.job().job(), self.reading.apply(source).map_err(raised)?);
        for (stage, path) in self.job().stage_outputs() {
            run = run.stage_output(stage, path);
        }
        self.settings.apply(run).map_err(raised)
    }
}

/// The plan in words.
#[pyfunction]
pub fn explain(py: Python<'_>, request: Request<'_>) -> PyResult<String> {
    let run = request.run(|frame| Box::new(frame))?;
    py.detach(move || run.explain()).map_err(raised)
}
