//! Empty windows that are filled on a line, and so wait for the full window that ends their gap.

use smallvec::SmallVec;

use super::sealed::{List, SealedPanes};
use crate::aggregate::RowKind;
use crate::engine::closed::Closed;
use crate::engine::round::{Cause, Order};
use crate::engine::slots::{Freeze, Slots};
use crate::key::KeyId;
use crate::plan::{Plan, Reach};
use crate::window::{Window, Windower};

/// How far a key's current gap has come.
#[derive(Clone, Copy, Default)]
struct Gap {
    /// What took the stream's watermark past the window that ends it.
    released_by: Option<Cause>,
    has_begun: bool,
}

pub(super) struct Gaps {
    reaches: Vec<Reach>,
    /// By key.
    gaps: Vec<Gap>,
}

impl Gaps {
    pub fn new(plan: &Plan) -> Option<Self> {
        plan.fills_on_a_line().then(|| Self { reaches: plan.metrics.reaches.clone(), gaps: vec![] })
    }

    pub fn grow(&mut self, keys: usize) {
        self.gaps.resize(keys, Gap::default());
    }

    pub fn released_by(&self, key: KeyId) -> Option<Cause> {
        self.gaps[key as usize].released_by
    }

    pub fn release(&mut self, key: KeyId, cause: Cause) {
        self.gaps[key as usize].released_by = Some(cause);
    }

    /// Comes before each empty window. Before the first, it previews the first window that holds any of `panes`.
    pub fn begin(
        &mut self,
        key: KeyId,
        (sealed, panes): (&SealedPanes, List),
        order: Order,
        closed: &mut Closed,
        slots: &mut Slots,
        windower: &mut Windower,
    ) {
        let has_begun = std::mem::replace(&mut self.gaps[key as usize].has_begun, true);
        let Some(oldest) = sealed.get(panes.oldest()).filter(|_| !has_begun) else { return };
        let window @ Window { start, end } = windower.pane(oldest.start).first;
        let panes = sealed.onwards(panes.oldest()).map(|(_, pane)| (pane.start, pane.cell));
        let panes: SmallVec<[_; 4]> = panes.take_while(|(start, _)| *start < end).collect();
        closed.push(key, start, Order { end, ..order }, RowKind::Preview);
        closed.push_whole(slots.preview(Freeze::new(key, window, &panes, &self.reaches, windower)));
    }

    /// Ends the key's gap, and says whether it was in one.
    pub fn end(&mut self, key: KeyId) -> bool {
        std::mem::take(&mut self.gaps[key as usize]).has_begun
    }

    pub fn bytes(&self) -> usize {
        self.gaps.capacity() * size_of::<Gap>()
    }
}
