//! A job whose state does not fit in memory, and in which no window closes before the end.
//!
//! ```text
//! rows ──by key──▶ 32 piles ──each on a shard of its own──▶ 32 runs ──merge──▶ output
//!                     │         one span of time after another
//!                     └─ too large: by key again, or in shorter spans if one key is the cause
//! ```
//!
//! A row keeps its number in the whole input, and the rows of a pane keep their order. So every cell
//! gets its rows in the same order as in memory, and every window has the same place in the output.

mod cuts;
mod cutter;
mod edges;
mod open_pile;
mod pile;
mod rewriter;
mod rows;
mod runs;
mod solo;
mod solver;
mod spans;
mod store;
mod writer;

pub(super) use store::Spill;
pub(super) use writer::FAN_OUT;
