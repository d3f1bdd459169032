//! What a refresh would read and replace, and why.

use std::collections::BTreeSet;

use arrow::temporal_conversions::timestamp_s_to_datetime;
use panewise::format_duration;

use super::planner::{Outcome, Planner, Work};
use super::recipe;
use super::timeline::Timeline;
use crate::Result;
use crate::run::settings::Settings;
use crate::threads::thread_pool;

/// How many files or ranges of one kind are named.
const NAMED: usize = 5;

pub(in crate::run) fn explain(settings: &Settings) -> Result<String> {
    let settings = &recipe::settled(settings)?;
    Planner::new(settings, thread_pool(settings.threads)?)?.with_plan(|outcome| match outcome {
        Outcome::NothingChanged => Ok("Refresh\n  Nothing has changed, so nothing would be read or replaced.\n".into()),
        Outcome::Work(work) => {
            let job = work.inputs.checked_engine()?.explain();
            Ok(format!("{job}Refresh\n  {}\n", lines(&work, settings).join("\n  ")))
        }
    })
}

fn lines(work: &Work<'_>, settings: &Settings) -> Vec<String> {
    let mut lines = vec![];
    if let Some(cause) = work.cause_of_all.clone() {
        lines.push(format!("Everything is computed again, because {}", cause.spelled(settings.job.spelling())));
    }
    let [came, went] = [&work.came, &work.went].map(|names| names.iter().cloned().collect::<BTreeSet<_>>());
    for (what, names) in [("New", &came - &went), ("Changed", &came & &went), ("Removed", &went - &came)] {
        if !names.is_empty() {
            lines.push(format!("{what}: {}", some_of(names.into_iter().collect())));
        }
    }
    lines.push(format!(
        "Reads: {}",
        some_of(work.inputs.dataset.inputs.iter().map(|input| input.name.clone()).collect())
    ));
    for (revision, timeline) in work.revisions.values().zip(work.timelines.values()) {
        let (replaced, kept) = revision.parts_replaced_and_kept();
        let spans = revision.spans().wanted.iter().map(|spans| between(timeline.bounds(spans))).collect();
        lines.push(format!("In {}: {}", revision.folder().name(), reach(*timeline)));
        lines.push(format!("  Computes: {}", some_of(spans)));
        lines.push(format!("  Parts: {replaced} replaced, {kept} kept"));
    }
    lines
}

fn some_of(names: Vec<String>) -> String {
    match names.len() {
        0 => "nothing".into(),
        count if count <= NAMED => names.join(", "),
        count => format!("{} and {} more", names[..NAMED].join(", "), count - NAMED),
    }
}

fn between(bounds: [Option<i64>; 2]) -> String {
    match bounds.map(|bound| bound.and_then(timestamp_s_to_datetime)) {
        [Some(from), Some(until)] => format!("from {from:?} until {until:?}"),
        [Some(from), None] => format!("from {from:?} on"),
        [None, Some(until)] => format!("until {until:?}"),
        [None, None] => "all times".into(),
    }
}

fn reach(Timeline { horizon, span_seconds }: Timeline) -> String {
    let length = |seconds: i64| format_duration(i128::from(seconds) * 1_000_000_000);
    let Some(span) = span_seconds else { return "any input row can change any row, so there is one span".into() };
    let [back, ahead] = [horizon.back, horizon.ahead].map(|seconds| seconds.map_or("any time".into(), length));
    format!("spans of {}; the input of a row lies within {back} before it and {ahead} after", length(span))
}
