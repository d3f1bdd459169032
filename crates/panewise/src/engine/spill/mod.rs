//! A job whose state does not fit in memory, and in which no window closes before the end.
//!
//! ```text
//! rows ──by key──▶ 32 piles ──each on a shard of its own──▶ 32 runs ──merge──▶ output
//!                     └─ too large: by key again, or by time if one key is the cause
//! ```
//!
//! A row keeps its number in the whole input. So every cell gets its rows in the same order as in
//! memory, and every window has the same place in the output.

mod pile;
mod runs;
mod solo;
mod solver;
mod store;

pub(super) use pile::FAN_OUT;
pub(super) use store::Spill;
