//! Rolling jobs: a window for each probe, over its key's events.
//!
//! ```text
//! router      takes a slice a step at a time, and frees keys
//!   probes      in order of arrival: which rows are late, and which probes are answered in which order
//!     waitlist    each key's clock, and its probes that wait
//!   events      gives each key a turn: its new events enter, its probes are answered, and old events leave
//!     turns       a step's rows by key
//!     track       one key's events, in order of time and then arrival
//!     windows     for one range: which of those are in a probe's window, and what the states must do
//!       sweep, memo    which merges give a window, where windows only move forward and where they do not
//!     totals      where windows have no start, one scan in the place of the turns
//!   queue, stock    rows that wait out of order, and the slots of events
//! calculator  the aggregates' states, and the output's columns
//! ```

mod calculator;
mod events;
mod memo;
mod probes;
mod queue;
mod router;
mod saved;
mod stock;
mod sweep;
mod totals;
mod track;
mod turns;
mod waitlist;
mod windows;
mod work;

pub(super) use calculator::{Calculator, State};
pub(super) use router::Router;
pub(super) use saved::{Layout, SavedCursor, SavedEvents, SavedKey};
