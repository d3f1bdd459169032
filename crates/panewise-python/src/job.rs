//! Options and Python functions, as a job.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use panewise::host::Spelling;
use panewise::{JobBuilder, OptionKind};
use panewise_cli::host::{JobFile, Stage, Stages, Stated, flags};
use panewise_core::internal::{Side, job_for, spanning_keys, tables, with_table};
use panewise_io::Source;
use pyo3::prelude::*;
use pyo3_arrow::PySchema;

use crate::callbacks::{Callbacks, Function};
use crate::frame::Frame;
use crate::raised;
use crate::settings::Reading;
use crate::table::Table;

/// A stage as it crosses to and from Python.
#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
pub struct StatedStage {
    name: Option<String>,
    source: Option<String>,
    /// Not a path, from which Python would drop the `/` that ends a folder.
    output: Option<OsString>,
    options: Vec<Stated>,
}

/// The stages of a job file, and its options of a run.
#[pyfunction]
pub fn read_job_file(path: PathBuf, is_continued: bool) -> PyResult<(Vec<StatedStage>, Vec<Stated>)> {
    let file = JobFile::read(&path, is_continued).map_err(raised)?;
    let stated =
        |Stage { name, source, output, options }| StatedStage { name, source, output: output.map(Into::into), options };
    Ok((file.stages().iter().cloned().map(stated).collect(), file.run_options().into()))
}

#[pyclass(frozen, module = "panewise._panewise")]
pub struct Job {
    job: panewise::Job,
    stage_outputs: Vec<(String, PathBuf)>,
    callbacks: Arc<Callbacks>,
}

impl Job {
    pub fn job(&self) -> &panewise::Job {
        &self.job
    }

    pub fn stage_outputs(&self) -> &[(String, PathBuf)] {
        &self.stage_outputs
    }

    pub fn callbacks(&self) -> &Arc<Callbacks> {
        &self.callbacks
    }
}

#[pymethods]
impl Job {
    #[new]
    fn new(
        py: Python<'_>,
        stages: Vec<StatedStage>,
        tables: Vec<(String, Bound<'_, PyAny>)>,
        reading: Reading,
        functions: Vec<Function>,
        unordered: bool,
    ) -> PyResult<Self> {
        let callbacks = Arc::<Callbacks>::default();
        let stage = |StatedStage { name, source, output, options }| Stage {
            name,
            source,
            output: output.map(Into::into),
            options,
        };
        let stages = Stages::of(&stages.into_iter().map(stage).collect::<Vec<_>>()).map_err(raised)?;
        let builder = stages.job.spelling(Spelling::Python);
        let builder =
            functions.into_iter().map(|each| callbacks.aggregate(each)).fold(builder, JobBuilder::aggregate_function);
        let mut job = builder.build().map_err(raised)?;
        for (name, rows) in tables {
            job = with_table(&job, &name, Frame::of(&rows)?.into_batch(py)?).map_err(raised)?;
        }
        let job = py.detach(|| reading.apply(Source::default())?.with_lookups(&job)).map_err(raised)?;
        let job = if unordered { job.for_unordered_input().map_err(raised)? } else { job };
        Ok(Self { job, stage_outputs: stages.outputs, callbacks })
    }

    /// The rows of its look-up table `name`.
    fn table(&self, name: &str) -> Option<Table> {
        tables(&self.job).remove(name)?.cloned().map(Table::of)
    }

    /// Why a share of its keys cannot be run apart from the others, if it cannot.
    fn spanning_keys(&self) -> Option<String> {
        spanning_keys(&self.job).map(|cause| cause.spelled(Spelling::Python).into())
    }

    /// The name of each of a job's options, and whether it takes several values.
    #[staticmethod]
    fn options() -> Vec<(&'static str, bool)> {
        JobBuilder::OPTIONS.iter().map(|option| (option.name, option.kind == OptionKind::Repeated)).collect()
    }

    /// Whether a job has an option that may be called `name`.
    #[staticmethod]
    fn has_option(name: &str) -> bool {
        JobBuilder::default().set_all(name, [""; 0]).is_ok()
    }

    /// One sentence on each option, as the command's help has it.
    #[staticmethod]
    fn help() -> Vec<(String, String)> {
        flags().into_iter().map(|(name, help)| (name.replace('-', "_"), help)).collect()
    }

    pub fn get(&self, option: &str) -> Vec<String> {
        self.job.get(option).into()
    }

    /// The job as one of two inputs sees it, with that one's time and keys.
    fn side(&self, is_probes: bool) -> PyResult<Self> {
        let job = job_for(&self.job, if is_probes { Side::Probes } else { Side::Events }).map_err(raised)?;
        Ok(Self { job, stage_outputs: vec![], callbacks: self.callbacks.clone() })
    }

    fn mentions(&self, column: &str) -> bool {
        self.job.mentions(column)
    }

    fn columns(&self, schema: PySchema) -> PyResult<Vec<usize>> {
        self.job.columns(&schema.into_inner()).map_err(raised)
    }
}
