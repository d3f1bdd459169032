//! Rolling jobs: a window for each probe, over its key's events.
//!
//! ```text
//! router      takes a slice in two passes, and frees keys
//!   probes      in order of arrival: which rows are late, and which probes are answered in which order
//!   events      key by key: which events enter before each of those answers
//!     history     the events that have entered: which are in each window, and where blocks end
//!   queue, stock, groups    rows that wait, their slots, and rows by key
//! calculator  the aggregates' states, and the output's columns
//! ```

mod calculator;
mod events;
mod groups;
mod history;
mod probes;
mod queue;
mod router;
mod stock;
mod work;

pub(super) use calculator::{Calculator, State};
pub(super) use history::{Cursor, SavedHistory};
pub(super) use router::{KeySlots, Router, SavedKey};
