//! Stages as a job file or a Python call states them, and the job that they make.

use std::path::PathBuf;

use panewise::JobBuilder;
use panewise::Result;

use crate::job::builder;

/// An option's name, and its values as they would be typed.
pub type Stated = (String, Vec<String>);

/// One stage. The first may have no metrics, and then only has what the others share.
#[derive(Clone)]
pub struct Stage {
    /// By default it is the stage's number, from 1.
    pub name: Option<String>,
    /// The stage that it reads, or `input`. By default it is the one before.
    pub source: Option<String>,
    /// Where its rows go, unless it is the last.
    pub output: Option<PathBuf>,
    /// Those of a job.
    pub options: Vec<Stated>,
}

impl Stage {
    pub(crate) fn has_metrics(&self) -> bool {
        self.options.iter().any(|(name, _)| name == "metric" || name == "metrics")
    }

    pub(crate) fn builder(&self) -> Result<JobBuilder> {
        let mut job = builder();
        if let Some(name) = &self.name {
            job = job.name(name);
        }
        if let Some(source) = &self.source {
            job = job.source(source);
        }
        self.options.iter().try_fold(job, |job, (name, values)| job.set_once(name, values))
    }
}

/// The job that some stages make.
pub struct Stages {
    /// More options and stages may be added to it.
    pub job: JobBuilder,
    /// The name of each stage that has an output, and its path.
    pub outputs: Vec<(String, PathBuf)>,
}

impl Stages {
    /// Joins `stages`, in their order.
    pub fn of(stages: &[Stage]) -> Result<Self> {
        let first_number = usize::from(stages.first().is_some_and(Stage::has_metrics));
        let mut job: Option<JobBuilder> = None;
        let mut outputs = vec![];
        for (number, stage) in (first_number..).zip(stages) {
            let mut own = stage.builder()?;
            if let Some(path) = &stage.output {
                let name = stage.name.clone().unwrap_or_else(|| number.to_string());
                own = own.name(&name).with_output();
                outputs.push((name, path.clone()));
            }
            job = Some(match job {
                Some(job) => job.then(own),
                None => own,
            });
        }
        Ok(Self { job: job.unwrap_or_else(builder), outputs })
    }
}
