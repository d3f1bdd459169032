//! Spreading a calculator's work over threads.

use rayon::prelude::*;

use super::relay::Threads;
use crate::Result;
use crate::plan::{Plan, StatePlan};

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
    let plans = &plan.metrics.states.plans;
    let work = |(plan, state)| work(plan, state);
    match threads {
        Threads::One => plans.iter().zip(states).map(work).collect(),
        // Collected first, so that the error reported does not depend on which thread was quicker.
        Threads::Pool => plans.par_iter().zip(states).map(work).collect::<Vec<_>>().into_iter().collect(),
    }
}
