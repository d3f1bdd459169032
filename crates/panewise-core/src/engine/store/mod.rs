//! Stores: where the state of an open window lives, and when it is finished.
//!
//! A job has one kind of store, chosen here. Keys, aggregates, the late rule, overlap, fill, output
//! and snapshots are outside the stores, and the same for all.

mod aligned;
mod bars;
mod cell_index;
mod key_cells;
mod keyed;
mod pane_cells;
mod panes;
mod per_key;
mod recent;
mod seam;
mod sessions;
mod updates;

use std::sync::Arc;

use per_key::per_key;
pub(super) use seam::{Context, SavedKey, Store};

use crate::plan::{Plan, Windows};

/// `reports_by_row` is whether rows trigger the reports of `update`, as opposed to only the host.
pub(super) fn build(plan: &Arc<Plan>, reports_by_row: bool) -> Box<dyn Store> {
    match plan.windows {
        // Its rows share no cells, so it has a router of its own.
        Windows::Rolling(_) => Box::new(aligned::Aligned::default()),
        Windows::Grid(_) if plan.rule.key_lag.or(plan.update).is_none() => Box::new(aligned::Aligned::default()),
        Windows::Grid(_) => per_key(keyed::Keyed::new(plan, reports_by_row)),
        Windows::Sessions { gap } => per_key(sessions::Sessions::new(gap)),
        Windows::Bars { weight, threshold } => per_key(bars::Bars::new(plan, weight, threshold)),
    }
}
