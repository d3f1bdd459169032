//! Which slots of the aggregates' state are in use, and what must be done to them between rows.

use smallvec::SmallVec;

use crate::aggregate::{FIRST_SLOT, Slot};
use crate::pool::Pool;

/// One key's pane, session or bar.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed(4))]
pub(super) struct Cell {
    /// The number of its first row. It breaks ties between keys in a way that no shard count changes.
    pub first_row: u64,
    pub slot: Slot,
}

pub(super) enum Change {
    /// Two sessions become one.
    Join { slot: Slot, later: Slot },
    /// `target` takes the results of an open window, for a report.
    Freeze {
        target: Slot,
        panes: SmallVec<[Slot; 4]>,
        /// For each size of metric, the first of `panes` that it covers.
        firsts: SmallVec<[u32; 4]>,
    },
}

/// A change at an exact place among the rows, so that batch cuts cannot reorder a float sum.
pub(super) struct Edit {
    /// It is made before the row at this position is added.
    pub position: usize,
    pub change: Change,
}

/// A slot that is given back may be taken again at once, because the calculator does everything in
/// the order in which it was decided.
pub(super) struct Slots {
    limit: Slot,
    empty: Pool,
    edits: Vec<Edit>,
}

impl Slots {
    pub fn new() -> Self {
        Self { limit: FIRST_SLOT, empty: Pool::default(), edits: vec![] }
    }

    #[cold]
    fn add_page(&mut self) -> Slot {
        let first = self.limit;
        self.limit = (first + 1).next_multiple_of(Pool::PAGE);
        (first + 1..self.limit).for_each(|slot| self.empty.give(slot));
        first
    }

    #[inline]
    fn take(&mut self) -> Slot {
        self.empty.take().unwrap_or_else(|| self.add_page())
    }

    /// An empty cell that begins with the row numbered `first_row`.
    #[inline]
    pub fn new_cell(&mut self, first_row: u64) -> Cell {
        Cell { slot: self.take(), first_row }
    }

    #[inline]
    pub fn give_back(&mut self, slot: Slot) {
        self.empty.give(slot);
    }

    pub fn join(&mut self, position: usize, slot: Slot, later: Slot) {
        self.edits.push(Edit { position, change: Change::Join { slot, later } });
        self.give_back(later);
    }

    /// A slot that will hold what `panes` give at `position`. See [`Change::Freeze`].
    pub fn freeze(&mut self, position: usize, panes: SmallVec<[Slot; 4]>, firsts: SmallVec<[u32; 4]>) -> Slot {
        let target = self.take();
        self.edits.push(Edit { position, change: Change::Freeze { target, panes, firsts } });
        target
    }

    pub fn take_edits(&mut self) -> Vec<Edit> {
        std::mem::take(&mut self.edits)
    }

    /// More than any slot given out.
    pub fn limit(&self) -> usize {
        self.limit as usize
    }
}
