//! Where rows may be parted in time. Those between two seams must keep their order, and no others.

use std::sync::Arc;

use crate::plan::{Plan, Windows};
use crate::window::{Window, Windower};

#[derive(Clone)]
pub(super) enum Seams {
    None,
    /// At the edges of panes. Off a grid, each instant is a pane.
    Panes,
    /// At these instants, which ascend.
    Listed(Arc<[i64]>),
}

impl Seams {
    /// Those that are known before the rows are. Sessions are joined in the order in which rows arrive.
    /// Windows that are filled since `--from` stand among other keys' by their key's first row to arrive.
    pub fn of(plan: &Plan) -> Self {
        let needs_first_rows = plan.first_filled().is_some() && !plan.key_plans.is_empty();
        if needs_first_rows || matches!(plan.windows, Windows::Sessions { .. }) { Self::None } else { Self::Panes }
    }

    pub fn are_none(&self) -> bool {
        matches!(self, Self::None)
    }

    /// From the seam at or before `instant` to the next. Without seams, it is the instant's pane.
    pub fn around(&self, instant: i64, windower: &mut Windower) -> Window {
        let Self::Listed(seams) = self else { return windower.pane(instant).span };
        let (before, after) = seams.split_at(seams.partition_point(|&seam| seam <= instant));
        Window::new(before.last().copied().unwrap_or(i64::MIN), after.first().copied().unwrap_or(i64::MAX))
    }
}
