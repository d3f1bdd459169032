//! A job whose state does not fit in memory, and in which no window closes before the end.
//!
//! ```text
//! rows ──by key──▶ 32 partitions ──each through an executor of its own──▶ 32 files ──merge──▶ output
//!                     │
//!                     └─ too large: by key again, or if it has one key, sorted by time
//! ```
//!
//! A row keeps its number in the whole input, and the rows of a pane keep their order. So every cell
//! gets its rows in the same order as in memory, and every window has the same place in the output.

mod by_time;
mod output;
mod partition;
mod pass;
mod passes;
mod rows;

pub(super) use passes::Spill;
