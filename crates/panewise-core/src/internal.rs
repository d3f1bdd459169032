//! What the other crates of Panewise share with the engine, so that all read times and jobs, and order rows, alike.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
pub use panewise_macros::message;

pub use crate::batcher::{Batcher, Room, batch_of};
pub use crate::distinct::Distinct;
use crate::engine::LeftOut;
pub use crate::engine::{Furthest, MOST_LAG, furthest_late_row, latest_row, show_keys, times_of_all};
use crate::error::refuse;
pub use crate::expr::Rules;
pub use crate::expr::glossary::{Described, FunctionKind, functions};
pub use crate::formula::RowFormula;
use crate::job::duration::Span;
use crate::job::stages::Node;
pub use crate::message::{Argument, NamesOptions, PlainArgument};
pub use crate::names::ADDED;
pub use crate::nesting::{reshape, unite as unite_nested};
pub use crate::order::{Chunk, FAN_IN, Key, KeyRange, Lane, Merge, RowKey, RowKeys, Sorter, take_ready};
pub use crate::plan::{Horizon, Need, Usage, Use};
pub use crate::scratch::Saved;
pub use crate::sides::{Side, Sides};
pub use crate::size::{batch_bytes, compacted_batch, most_bytes};
pub use crate::task::Task;
pub use crate::threads::{helping, start_pool};
pub use crate::time::grammar::{DateOrder, Moment, day_number, parse as parse_time};
pub use crate::time::{Ambiguous, Zone, check_days, is_text, nanos_in, strict_cast};
pub use crate::value::plain_type;
use crate::{Engine, EngineBuilder, Job, Message, Result};

/// An engine that keeps its memory limit by way of temporary files, if no window of its job closes before the
/// end. It can only be given rows, and flushed without sorting.
pub fn spilling(builder: EngineBuilder) -> EngineBuilder {
    builder.spills()
}

/// Whether some stage of `engine` waits for the end, and so would be helped by [`spilling`].
pub fn can_spill(engine: &Engine) -> bool {
    engine.has_waiting_stage()
}

/// An engine that may give keys of text as dictionaries where its schema has plain text.
/// It must have no memory limit.
pub fn packing_text_keys(builder: EngineBuilder) -> EngineBuilder {
    builder.packs_text_keys()
}

/// An engine in which a spilled flush or a full aggregate fails soon once `stop` is set.
pub fn stopping_on(builder: EngineBuilder, stop: Arc<AtomicBool>) -> EngineBuilder {
    builder.stops_on(stop)
}

/// Counts rows that a reader left out because it had been sent them before.
pub fn count_duplicates(engine: &mut Engine, rows: u64) {
    engine.count_left_out(LeftOut { skipped: 0, duplicates: rows });
}

/// Lets the windows of a push come out a few pushes later, so that no thread waits for another at the end of each. It
/// says whether this engine can do so. All other calls give all windows, and so does a push of no batches.
///
/// The engine must from now on be driven by one task of its pool. One that came later could land on top of the work
/// that it waits for.
pub fn allow_lag(engine: &mut Engine) -> bool {
    engine.allow_lag()
}

/// How long the engine has worked, if its calls have taken `in_calls`. One that lags also works between them.
pub fn busy_time(engine: &Engine, in_calls: Duration) -> Duration {
    engine.busy_time(in_calls)
}

/// Moves the clocks to at least `time`, in ticks, although no row has come. Where each key has its own clock, and the
/// job does not say how far those may lag, all move.
pub fn pass_time(engine: &mut Engine, time: i64) -> Result<()> {
    engine.pass_time(time)
}

/// `job` with the time and the keys of one of its two inputs, for whatever reads that.
pub fn job_for(job: &Job, side: Side) -> Result<Job> {
    job.for_side(side)
}

/// [`Job::columns`] for the events and for the probes.
pub fn columns_of_sides(job: &Job, events: &SchemaRef, probes: &SchemaRef) -> Result<[Vec<usize>; 2]> {
    Ok([job.columns_of(Side::Events, events, Some(probes))?, job.columns_of(Side::Probes, events, Some(probes))?])
}

/// The value of the option `flag`, which is a length of elapsed time.
pub fn parse_duration(flag: &Message, text: &str) -> Result<Duration> {
    let span = Span::parse(flag, text)?;
    match span.length.nanos().and_then(|nanos| u64::try_from(nanos).ok()) {
        Some(nanos) => Ok(Duration::from_nanos(nanos)),
        None => refuse!("{span} must be a fixed length of at most 200000d; months and years have none"),
    }
}

/// What the job does with the columns of `schema`. `afterwards` are expressions over its output.
/// If it is [for one side](job_for), `other` has the other's columns.
pub fn usage(job: &Job, schema: &Schema, other: &Schema, afterwards: &[String]) -> Result<Usage> {
    crate::plan::on_planning_stack(|| Ok(Usage::of(job, schema, other, afterwards)))
}

/// The parts of `--time` as typed, each without the zone that it is said to be in.
pub fn time_parts(job: &Job) -> Vec<&str> {
    let parts = job.time_parts(&Schema::empty()).into_iter();
    parts.map(|part| crate::job::split_zone(part).map_or(part, |(time, _)| time)).collect()
}

/// The keys as typed, and each also without the name that it is given.
pub fn key_texts(job: &Job) -> impl Iterator<Item = &str> {
    job.stage.keys.iter().flat_map(|key| [key, crate::job::key::formula_of(key)])
}

/// `job`, with these columns ordered by letter because they were stated to be text.
pub fn with_stated_text(job: &Job, columns: Vec<String>) -> Result<Job> {
    job.to_builder().with_stated_text(columns).build()
}

/// What the job does with the columns of its look-up table `name`.
pub fn usage_of_table(job: &Job, name: &str, table: &Schema) -> Result<Usage> {
    crate::plan::on_planning_stack(|| Ok(Usage::of_table(job, name, table)))
}

/// The look-up tables of all stages, each with its rows if the job has been given them.
pub fn tables(job: &Job) -> BTreeMap<&str, Option<&RecordBatch>> {
    let of_stage = |stage| Job::lookups(stage).map(|name| (name, stage.table(name)));
    job.each_stage().flat_map(of_stage).collect()
}

/// `job`, with the rows of the look-up table `name`.
pub fn with_table(job: &Job, name: &str, rows: RecordBatch) -> Result<Job> {
    job.to_builder().with_table(name, rows).build()
}

/// What a front end needs to know of one stage of a job.
#[derive(Clone)]
pub struct StageInfo {
    /// Its own name, or else its number from 1.
    pub name: String,
    /// Whether its rows are output.
    pub has_output: bool,
    /// The stage by itself, with the time and the keys that it takes over.
    pub job: Job,
}

/// All stages of `job`, in order.
pub fn stages(job: &Job) -> Vec<StageInfo> {
    job.stages()
        .into_iter()
        .map(|stage| StageInfo { name: stage.name, has_output: stage.has_output, job: stage.job })
        .collect()
}

/// Why a share of the keys of the input cannot be run apart from the others, if it cannot.
pub fn spanning_keys(job: &Job) -> Option<Message> {
    job.spanning_keys()
}

/// How far from the time in the first column of a stage's row the input rows that decide it can lie.
pub fn horizon(engine: &Engine, stage: usize) -> Horizon {
    engine.horizon(stage)
}

/// Whether a stage of `job` has a clock that can make a row late.
pub fn has_late_rows(job: &Job) -> bool {
    job.reading_input().any(|stage| stage.clocks.lateness.is_some() || stage.clocks.force_trigger.is_some())
}

/// A text that differs between any two jobs that can give different rows from the same input and look-up tables.
pub fn identity(job: &Job) -> String {
    let describe = |stage: &Node| {
        let ambiguous = stage.job.get("ambiguous");
        format!("{:?}", (&stage.name, stage.source, stage.has_output, stage.job.identity(), ambiguous))
    };
    job.stages().iter().map(describe).collect()
}
