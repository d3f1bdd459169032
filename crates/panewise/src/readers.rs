//! What `panewise-io` and the command share with the engine, so that all read times and jobs alike. It is no part of
//! the public API, and changes with those crates.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use arrow_schema::Schema;

pub use crate::batcher::{Batcher, Room};
pub use crate::engine::Furthest;
use crate::error::refuse;
pub use crate::expr::glossary::{Described, FunctionKind, functions};
pub use crate::formula::RowFormula;
use crate::job::duration::{Length, Span};
use crate::job::{Origin, Shape};
pub use crate::nesting::{reshape, unite as unite_nested};
pub use crate::plan::Usage;
pub use crate::scratch::{Saved, SavedBatches, Scratch};
pub use crate::size::{batch_bytes, compacted_batch};
pub use crate::time::grammar::{DateOrder, Moment, day_number, parse as parse_time};
pub use crate::time::{Zone, nanos_in};
pub use crate::warnings::Warnings;
use crate::{Engine, EngineBuilder, Job, Result};

/// An engine that keeps its memory limit by way of temporary files, if no window of its job closes before the
/// end. It can only be given rows, and flushed without sorting. Setting `stop` makes the flush fail soon.
pub fn spilling(builder: EngineBuilder, stop: Arc<AtomicBool>) -> Result<Engine> {
    builder.spills(stop).build()
}

/// The value of the option `flag`, which is a length of elapsed time.
pub fn parse_duration(flag: &str, text: &str) -> Result<Duration> {
    let span = Span::parse(flag, text)?;
    match span.length.nanos().and_then(|nanos| u64::try_from(nanos).ok()) {
        Some(nanos) => Ok(Duration::from_nanos(nanos)),
        None => refuse!("{span} must be a fixed length of at most 200000d; months and years have none"),
    }
}

/// What the job's expressions do with the columns of `schema`.
pub fn usage(job: &Job, schema: &Schema) -> Result<Usage> {
    crate::plan::on_planning_stack(|| Ok(Usage::of(job, schema)))
}

/// The parts of `--time` as typed, each without the zone that it is said to be in.
pub fn time_parts(job: &Job) -> Vec<&str> {
    let parts = job.time_parts(&Schema::empty()).into_iter();
    parts.map(|part| crate::job::split_zone(part).map_or(part, |(time, _)| time)).collect()
}

/// The keys as typed, and each also without the name that it is given.
pub fn key_texts(job: &Job) -> impl Iterator<Item = &str> {
    job.keys.iter().flat_map(|key| [key, crate::job::key::formula_of(key)])
}

/// Whether the job's windows or range depend on the zone of its times, which it leaves to their column.
pub fn follows_local_time(job: &Job) -> bool {
    let is_local =
        |text: &String| parse_time(text.trim().as_bytes(), DateOrder::Unknown).is_some_and(|at| at.offset.is_none());
    let has_local_grid = match &job.shape {
        Shape::Grid(grid) => {
            !grid.hours.is_empty()
                || !matches!((grid.size.length, grid.step.length), (Length::Elapsed(_), Length::Elapsed(_)))
                || matches!(&grid.origin, Origin::At(origin) if is_local(origin))
        }
        _ => false,
    };
    job.tz.is_none() && (has_local_grid || job.from.iter().chain(&job.until).any(is_local))
}
