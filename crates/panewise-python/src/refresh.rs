//! The options of `panewise.refresh`.

use std::path::PathBuf;

use panewise_io::{Result, Run, Source};
use pyo3::prelude::*;

use crate::job::Job;
use crate::run::Reading;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Refresh {
    inputs: Vec<PathBuf>,
    probes: Vec<PathBuf>,
    reading: Reading,
    output: PathBuf,
    format: String,
    partition_by: Vec<String>,
    overwrite: bool,
    threads: Option<usize>,
}

impl Refresh {
    pub fn run(self, job: &Job) -> Result<Run> {
        let source = self.reading.apply(self.probes.iter().fold(Source::paths(self.inputs), Source::probes))?;
        let mut run = Run::new(job.job(), source).refresh(true).output(self.output).format(self.format);
        run = self.partition_by.into_iter().fold(run, Run::partition_by);
        run = self.reading.get(Reading::BAD_OUTPUT).into_iter().fold(run, Run::bad_output);
        Ok(self.threads.into_iter().fold(run, Run::threads).overwrite(self.overwrite))
    }
}
