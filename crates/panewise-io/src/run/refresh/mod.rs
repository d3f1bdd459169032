//! `--refresh`: output folders that stay equal to one run over the whole input.
//!
//! ```text
//! recipe     what a refresh refuses, and all besides the files that decides its output
//! ledger     what a folder remembers: each file with its times, and its own parts
//! changes    the files that were added, changed or removed since
//! timeline   from their times to the spans of output that they reach, and on to the times that those need
//! planner    takes the folders, and puts the above together. An ordinary run follows, over the files that it chose
//! revision   commits that run's parts in place of those of the same spans, with the new ledger
//! explain    says what that would be
//! ```
//!
//! The job is never altered. Its rows in other spans, which may lack some of their input, are just not written.

mod changes;
mod explain;
mod ledger;
mod planner;
mod recipe;
mod revision;
#[cfg(test)]
mod simulation;
mod timeline;

use std::time::Instant;

pub(super) use explain::explain;
use panewise_core::internal::{Task, message};
use planner::{Outcome, Planner};
pub(super) use revision::{Revision, Revisions};

use super::execute::Attempt;
use super::settings::{Handlers, Settings};
use super::summary::{Refreshed, Summary};
use crate::Result;
use crate::publish::write_file;
use crate::threads::joinable_pool;

pub(super) fn execute(settings: &Settings, handlers: &mut Handlers, threads: &mut Vec<Task<()>>) -> Result<Summary> {
    let started = Instant::now();
    let settings = &recipe::settled(settings)?;
    let planner = Planner::new(settings, joinable_pool(settings.threads, threads)?)?;
    planner.with_plan(|outcome| {
        let Outcome::Work(work) = outcome else { return do_nothing(settings, started) };
        let notes = work.cause_of_all.iter().map(|cause| message!("everything was computed again, because {cause}"));
        let notes = notes.map(|note| note.spelled(settings.job.spelling()).into()).collect();
        Attempt { inputs: &work.inputs, started, notes, revisions: work.revisions }.run(None, handlers)
    })
}

fn do_nothing(settings: &Settings, started: Instant) -> Result<Summary> {
    let summary = Summary { elapsed: started.elapsed(), refreshed: Some(Refreshed::default()), ..Summary::default() };
    if let Some(path) = &settings.stats {
        write_file(path, summary.to_json().as_bytes())?;
    }
    Ok(summary)
}
