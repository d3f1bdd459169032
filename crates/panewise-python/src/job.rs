//! Options and Python functions, as a job.

use std::sync::Arc;

use panewise::host::Spelling;
use panewise::{JobBuilder, OptionKind};
use panewise_core::internal::{Side, job_for};
use pyo3::prelude::*;
use pyo3_arrow::PySchema;

use crate::callbacks::{Callbacks, Function};
use crate::raised;

#[pyclass(frozen, module = "panewise._panewise")]
pub struct Job {
    job: panewise::Job,
    callbacks: Arc<Callbacks>,
}

impl Job {
    pub fn job(&self) -> &panewise::Job {
        &self.job
    }

    pub fn callbacks(&self) -> &Arc<Callbacks> {
        &self.callbacks
    }
}

#[pymethods]
impl Job {
    #[new]
    fn new(options: Vec<(String, Vec<String>)>, functions: Vec<Function>, unordered: bool) -> PyResult<Self> {
        let callbacks = Arc::<Callbacks>::default();
        let builder = panewise::Job::builder().spelling(Spelling::Python);
        let builder =
            functions.into_iter().map(|each| callbacks.aggregate(each)).fold(builder, JobBuilder::aggregate_function);
        let builder = options.iter().try_fold(builder, |builder, (name, values)| builder.set_all(name, values));
        let job = builder.and_then(JobBuilder::build).map_err(raised)?;
        let job = if unordered { job.for_unordered_input().map_err(raised)? } else { job };
        Ok(Self { job, callbacks })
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

    /// One sentence on each option of a job or of the readers, as the command's help has it.
    #[staticmethod]
    fn help() -> Vec<(String, String)> {
        panewise_cli::flags().into_iter().map(|(name, help)| (name.replace('-', "_"), help)).collect()
    }

    pub fn get(&self, option: &str) -> Vec<String> {
        self.job.get(option).into()
    }

    /// The job as one of two inputs sees it, with that one's time and keys.
    fn side(&self, is_probes: bool) -> PyResult<Self> {
        let job = job_for(&self.job, if is_probes { Side::Probes } else { Side::Events }).map_err(raised)?;
        Ok(Self { job, callbacks: self.callbacks.clone() })
    }

    fn mentions(&self, column: &str) -> bool {
        self.job.mentions(column)
    }

    fn columns(&self, schema: PySchema) -> PyResult<Vec<usize>> {
        self.job.columns(&schema.into_inner()).map_err(raised)
    }
}
