//! Rolling jobs: a window for each probe, over its key's events.
//!
//! ```text
//! router      judges each row, and holds it until the watermark says that its turn has come
//!   queue       rows that wait, by time
//!   history     the events that have had their turn: which are in each window, and where blocks end
//! calculator  the aggregates' states, and the output's columns
//! ```

mod calculator;
mod history;
mod queue;
mod router;
mod work;

pub(super) use calculator::{Calculator, State};
pub(super) use history::{Cursor, SavedHistory};
pub(super) use router::{KeySlots, Router, SavedKey};
