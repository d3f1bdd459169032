//! From the cells that a store has sealed to windows, in the order in which they close.
//!
//! A session, a bar or a tumbling pane is a window as it is, and only waits in the `queue`. Where windows
//! overlap or are filled, a `series` first takes the panes through these steps:
//!
//! ```text
//! sealed     each key's panes, oldest first
//! sequence   which window is a key's next; `fill` adds the empty ones, and `gaps` holds back those on a line
//! schedule   which key's next window closes first; `ties` orders those that close together
//! overlap    which panes' states are merged for it
//! ```

mod fill;
mod gaps;
mod overlap;
mod queue;
mod schedule;
mod sealed;
mod sequence;
mod series;
mod ties;

pub(super) use queue::Outlet;
pub(super) use sequence::SavedSeries;
pub(super) use ties::Ties;
