//! A run: one job over some inputs into its outputs.
//!
//! ```text
//! builder      the public face; it fills in `settings`
//! execute      checks the paths, finds the inputs, builds the engine
//! pipeline     drives it: `intake` prepares batches, `position` counts them, `late` and `rewritten` watch them
//! writer       a thread that owns the `outputs` and the `checkpoint`
//! ```

mod builder;
mod checkpoint;
mod execute;
mod intake;
mod late;
mod outputs;
mod paths;
mod pipeline;
mod position;
mod rewritten;
mod settings;
#[cfg(test)]
mod simulation;
mod step;
mod summary;
mod writer;

pub use builder::Run;
pub use summary::{Progress, StageTimes, Summary};
