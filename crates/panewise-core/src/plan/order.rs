//! What a job asks of the order of its input, and what it promises of the order of its output.

use arrow_schema::DataType;

use super::reads::BOUNDS;
use super::{Plan, Source, StatePlan};
use crate::job::{Origin, Shape};

/// Whether rows in another order could give other windows or values.
pub(crate) fn needs_order(plan: &Plan) -> bool {
    let follows_rows = match &plan.job.stage.shape {
        Shape::Grid(grid) => matches!(grid.origin, Origin::FirstRow { .. }),
        Shape::Sessions { .. } => false,
        Shape::Bars { .. } | Shape::Rolling(_) => true,
    };
    let ignores_order = |state: &StatePlan| match &state.source {
        Source::BuiltIn(family, setup) => family.ignores_order(setup),
        Source::Full(_) | Source::Running { .. } => false,
    };
    follows_rows
        // Of two duplicates, the first to arrive is kept.
        || plan.dedupe.is_some()
        || plan.has_system_time()
        || !plan.waits_for_flush()
        || !plan.metrics.states.plans.iter().all(ignores_order)
}

/// The columns of the output whose values never fall from one row to the next, each on its own.
pub(crate) fn ascending_columns(plan: &Plan) -> Vec<usize> {
    // A key's own clock, a report, a filled window or a late probe can each come out behind the others.
    let closes_together = plan.rule.key_lag.is_none()
        && plan.rule.stream_lag.is_some()
        && plan.update.is_none()
        && plan.fill.is_none()
        && plan.rolling().is_none();
    // A time of day wraps at midnight.
    let wraps = matches!(plan.axis.bounds, DataType::Time32(_) | DataType::Time64(_));
    // A window that lacks a value waits for the next that has one.
    if wraps || plan.fills_on_a_line() || !(plan.waits_for_flush() || closes_together) {
        return vec![];
    }
    if plan.rolling().is_some() {
        return vec![0];
    }
    let [start, end] = BOUNDS.map(|name| plan.output.index_of(name).ok());
    let is_tumbling = plan.grid().is_some_and(|grid| grid.tumbling);
    start.filter(|_| is_tumbling).into_iter().chain(end).collect()
}
