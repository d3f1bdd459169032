//! From the cells that a store has sealed to windows, in the order in which they close.
//!
//! A session, a bar or a tumbling pane is a window as it is, and only waits in the queue. Where
//! windows overlap or are filled, a `Series` makes each key's windows out of its panes.

mod fill;
mod gaps;
mod overlap;
mod queue;
mod series;
mod shelf;
mod ties;

pub(super) use queue::Outlet;
pub(super) use series::SavedSeries;
