//! The options of the readers and of a run, by the names of the command's flags.

use std::ffi::{OsStr, OsString};
use std::str::FromStr;

use panewise_cli::host::{parse_share, parse_size};
use panewise_core::internal::parse_duration;
use panewise_io::{Error, Overwrite, Result, Run, Source};
use pyo3::prelude::*;

use crate::allocator;

/// Those that mean nothing without a checkpoint.
const OF_A_CHECKPOINT: [&str; 4] = ["checkpoint_rows", "checkpoint_every", "accept_rewritten", "skip_rewritten"];

fn unknown(name: &str) -> Error {
    Error::Options(format!("there is no option {name}").into())
}

/// The readers' options.
#[derive(FromPyObject)]
pub struct Reading(Vec<(String, String)>);

impl Reading {
    pub fn apply(&self, source: Source) -> Result<Source> {
        self.0.iter().try_fold(source, |source, (name, value)| source.set(name, value).ok_or_else(|| unknown(name)))
    }

    pub fn has(&self, option: &str) -> bool {
        self.0.iter().any(|(name, _)| name == option)
    }
}

/// The run's own options.
#[derive(FromPyObject)]
pub struct Settings(Vec<(String, OsString)>);

impl Settings {
    pub fn apply(&self, run: Run) -> Result<Run> {
        let has_checkpoint = self.0.iter().any(|(name, _)| name == "checkpoint");
        for (name, value) in &self.0 {
            if OF_A_CHECKPOINT.contains(&name.as_str()) && value != "false" && !has_checkpoint {
                return Err(Error::Options(format!("{name} needs a checkpoint; give one, or leave it out").into()));
            }
        }
        self.0.iter().try_fold(run, |run, (name, value)| set(run, name, value))
    }
}

fn set(run: Run, name: &str, value: &OsStr) -> Result<Run> {
    let text = &*value.to_string_lossy();
    let refused = |cure: String| Error::Options(format!("{name} cannot be {text:?}; {cure}").into());
    let switch = || bool::from_str(text).map_err(|_| refused("give True or False".into()));
    let count = || usize::from_str(text).map_err(|_| refused("give a whole number".into()));
    let duration = || parse_duration(&name.into(), text);
    Ok(match name {
        "job" => run.also_reads(value),
        "output" => run.output(value),
        "late_output" => run.late_output(value),
        "bad_output" => run.bad_output(value),
        "stats" => run.stats(value),
        "format" => run.format(text),
        "compression" => run.compression(text),
        "partition_by" => run.partition_by(text),
        "overwrite" => run.overwrite(match text {
            "false" => Overwrite::Nothing,
            "true" => Overwrite::Folder,
            "partitions" => Overwrite::Partitions,
            "all" => Overwrite::All,
            _ => return Err(refused(r#"give True, False, "partitions" or "all""#.into())),
        }),
        "raw_text" => run.raw_text(switch()?),
        "sort" => run.sort(switch()?),
        "no_flush" => run.no_flush(switch()?),
        "refresh" => run.refresh(switch()?),
        "threads" => run.threads(count()?),
        "batch_size" => run.batch_size(count()?),
        "memory_limit" => {
            let bytes = parse_size(text).map_err(refused)?;
            allocator::use_system();
            run.memory_limit(bytes)
        }
        "max_late" => run.max_late(parse_share(text).map_err(refused)?),
        "max_future" => run.max_future(duration()?),
        "checkpoint" => run.checkpoint(value),
        "checkpoint_rows" => run.checkpoint_rows(count()? as u64),
        "checkpoint_every" => run.checkpoint_every(duration()?),
        "accept_rewritten" => run.accept_rewritten(switch()?),
        "skip_rewritten" => run.skip_rewritten(switch()?),
        "listen" => run.listen(text),
        _ => return Err(unknown(name)),
    })
}
