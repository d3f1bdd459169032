//! Spreading a calculator's work over threads.

use crate::Result;
use crate::plan::{Plan, StatePlan};
use crate::threads::Threads;

/// From this many rows or windows, the states are worth handing to other threads.
pub(super) const PARALLEL_ROWS: usize = 8192;
pub(super) const PARALLEL_WINDOWS: usize = 2048;

/// Runs `work` on each of `states`, which are those of `plan`.
///
/// No state reads another, so each can be on a thread of its own with the same bits. That is what
/// spreads a job with one hot key, or none.
pub(super) fn each_state<S: Send, T: Send>(
    plan: &Plan,
    states: &mut [S],
    threads: Threads,
    work: impl Fn(&StatePlan, &mut S) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    threads.try_map(plan.metrics.states.plans.iter().zip(states), |(plan, state)| work(plan, state))
}
