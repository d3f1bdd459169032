//! Where rows may be parted in time. Those between two edges must keep their order, and no others.

use std::sync::Arc;

use crate::plan::{Plan, Windows};
use crate::window::{Window, Windower};

#[derive(Clone)]
pub(super) enum Edges {
    /// Sessions are joined in the order in which rows arrive, and where they will end is not known.
    None,
    /// At the edges of panes. Off a grid, each instant is a pane.
    Panes,
    /// The same, in a pile of one key whose first row stays first. Windows that are filled since `--from`
    /// stand among those of other keys by their key's first row to arrive.
    PanesOfOneKey,
    /// At these instants, which ascend.
    Listed(Arc<[i64]>),
}

impl Edges {
    /// Those that are known before the rows are.
    pub fn of(plan: &Plan) -> Self {
        match plan.windows {
            Windows::Sessions { .. } => Self::None,
            _ if plan.first_filled().is_some() => Self::PanesOfOneKey,
            _ => Self::Panes,
        }
    }

    pub fn need_first_row(&self) -> bool {
        matches!(self, Self::PanesOfOneKey)
    }

    pub fn are_none(&self) -> bool {
        matches!(self, Self::None)
    }

    /// From the edge at or before `instant` to the next. Without edges, it is the instant's pane.
    pub fn around(&self, instant: i64, windower: &mut Windower) -> Window {
        let Self::Listed(edges) = self else { return windower.pane(instant).span };
        let (before, after) = edges.split_at(edges.partition_point(|&edge| edge <= instant));
        Window::new(before.last().copied().unwrap_or(i64::MIN), after.first().copied().unwrap_or(i64::MAX))
    }
}
