//! Aggregates that see a value from before their window. Each value is *held* until the key's next one.
//!
//! ```text
//! trace     the small state of a run of values, which joins with its neighbours
//! panes     on a grid: an open pane's values, and what each key carries from one pane to the next
//! log       where those values wait while they come in order
//! between   on a grid: the values of rows that lie in no window
//! events    the same in a rolling job
//! area, increase, before    what is measured
//! ```

mod area;
mod before;
mod between;
mod events;
mod increase;
mod log;
mod panes;
mod trace;

use super::function::{Function, Stat};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("twavg", "x", "The mean of the held value, weighted by time", |call| {
        call.floats(&area::AREA, Stat::Avg)
    })
    .ordered(),
    Function::new("integral", "x", "The area under the held value, in value-seconds", |call| {
        call.floats(&area::AREA, Stat::Sum)
    })
    .ordered(),
    Function::new("duration", "condition", "The seconds for which the condition held", area::plan_duration).ordered(),
    Function::new("before", "x", "The last value before the window", |call| call.carried(&before::BEFORE, Stat::Only))
        .ordered(),
    Function::new("increase", "x[, dip]", "How much a counter rose, allowing for resets", |call| {
        increase::plan(call, Stat::Increase)
    })
    .ordered(),
    Function::new("rate", "x[, dip]", "The increase for each second of the window", |call| {
        increase::plan(call, Stat::Rate)
    })
    .ordered(),
];
