//! A run: one job over some inputs into its outputs.
//!
//! ```text
//! builder      the public face; it fills in `settings`
//! execute      checks the paths, finds the `inputs`, builds the engine
//! refresh      or first chooses the files to read, and the spans of output to replace
//! pipeline     the one loop: from the `feed`, through the engine, to the writer
//!   feed         the batches that `intake` has prepared, their `position`, and rows that are `repeats` or were `rewritten`
//!   cadence      when the engine takes a step, ticks, and is saved: all that differs between replay and live
//!   idle         the clock, while the input is silent
//!   dropped      bad lines, and rows that are `late`
//! writer       a thread that owns the `outputs` and the `checkpoint`, and posts the counts for the `monitor`
//! ```

mod builder;
mod cadence;
mod checkpoint;
mod dropped;
mod execute;
mod feed;
mod idle;
mod inputs;
mod intake;
mod late;
mod late_table;
mod monitor;
mod outputs;
mod paths;
mod pipeline;
mod position;
mod refresh;
mod repeats;
mod rewritten;
mod settings;
#[cfg(test)]
mod simulation;
mod summary;
mod writer;

pub use builder::Run;
pub use summary::{PartitionPosition, Progress, Refreshed, StageTimes, Summary};
