//! Which slots of the aggregates' state are in use, and what must be done to them between rows.

use smallvec::SmallVec;

use crate::aggregate::{FIRST_SLOT, Join, Slot};
use crate::key::KeyId;
use crate::plan::Reach;
use crate::pool::Pool;
use crate::window::{Window, Windower};

/// From so many in a slice, edits cost more than looking for a way to make them together.
const MANY_EDITS: usize = 32;

/// One key's pane, session or bar.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed(4))]
pub(super) struct Cell {
    /// The number of its first row. It breaks ties between keys in a way that no shard count changes.
    pub first_row: u64,
    pub slot: Slot,
}

pub(super) enum Change {
    Join(Join),
    /// `target` takes the results of a window that is not closing.
    Freeze {
        target: Slot,
        window: Freeze,
    },
}

/// One key's window, as its panes.
pub(super) struct Freeze {
    pub key: KeyId,
    pub end: i64,
    /// Oldest first. Some may come before the window.
    pub panes: SmallVec<[Slot; 4]>,
    /// For each size of metric, the first of `panes` that it covers.
    pub firsts: SmallVec<[u32; 4]>,
}

impl Freeze {
    /// `panes` has the start of each.
    pub fn new(key: KeyId, window: Window, panes: &[(i64, Cell)], reaches: &[Reach], windower: &mut Windower) -> Self {
        let first_of = |reach: &Reach| {
            let from = reach.start(window, windower);
            panes.partition_point(|(start, _)| *start < from) as u32
        };
        Self {
            key,
            end: window.end,
            firsts: reaches.iter().map(first_of).collect(),
            panes: panes.iter().map(|(_, cell)| cell.slot).collect(),
        }
    }
}

/// A change at an exact place among the rows, so that batch cuts cannot reorder a float sum.
pub(super) struct Edit {
    /// It is made before the row at this position is added.
    pub position: usize,
    pub change: Change,
}

impl Edit {
    pub fn as_join(&self) -> Option<Join> {
        if let Change::Join(join) = self.change { Some(join) } else { None }
    }
}

/// A slot that is given back may be taken again at once, because the calculator does everything in
/// the order in which it was decided.
pub(super) struct Slots {
    limit: Slot,
    empty: Pool,
    edits: Vec<Edit>,
    /// These serve previews, and nothing else.
    reserved: Vec<Slot>,
}

impl Slots {
    pub fn new() -> Self {
        Self { limit: FIRST_SLOT, empty: Pool::default(), edits: vec![], reserved: vec![] }
    }

    #[cold]
    fn add_page(&mut self) -> Slot {
        let first = self.limit;
        self.limit = (first + 1).next_multiple_of(Pool::PAGE);
        self.empty.give_all(first + 1..self.limit);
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

    #[inline]
    pub fn give_back_all(&mut self, slots: impl Iterator<Item = Slot> + Clone) {
        self.empty.give_all(slots);
    }

    /// `later` is given back when the edits are taken.
    pub fn join(&mut self, position: usize, slot: Slot, later: Slot) {
        self.edits.push(Edit { position, change: Change::Join(Join { slot, later }) });
    }

    /// A slot that will hold what `window` gives at `position`.
    pub fn freeze(&mut self, position: usize, window: Freeze) -> Slot {
        let target = self.take();
        self.edits.push(Edit { position, change: Change::Freeze { target, window } });
        target
    }

    /// The same while windows close. The slots that those give back are not empty yet, so it takes none of them.
    pub fn preview(&mut self, window: Freeze) -> Slot {
        while self.reserved.len() <= self.edits.len() {
            self.reserved.push(self.limit);
            self.limit += 1;
        }
        let target = self.reserved[self.edits.len()];
        self.edits.push(Edit { position: 0, change: Change::Freeze { target, window } });
        target
    }

    pub fn has_edits(&self) -> bool {
        !self.edits.is_empty()
    }

    /// The edits among rows that have these `slots`.
    pub fn take_edits(&mut self, slots: &[Slot]) -> Vec<Edit> {
        let room = Vec::with_capacity(self.edits.len());
        let mut edits = std::mem::replace(&mut self.edits, room);
        self.give_back_all(edits.iter().filter_map(Edit::as_join).map(|join| join.later));
        if edits.len() >= MANY_EDITS {
            gather_joins(&mut edits, slots);
        }
        edits
    }

    /// More than any slot given out.
    pub fn limit(&self) -> usize {
        self.limit as usize
    }
}

/// Moves each join back to the one before it, unless a row between them has one of its slots. That changes no bit,
/// and among many sessions in no order the rows are then added in long runs.
fn gather_joins(edits: &mut [Edit], slots: &[Slot]) {
    // Slots that share a mark only end a run early.
    const MARKS: usize = 1 << 14;
    let mark_of = |slot: Slot| slot as usize % MARKS;
    // For each mark, how many rows there were up to its last.
    let mut rows_through = vec![0_u32; MARKS];
    let mut marked = 0;
    let mut run_start = 0;
    for edit in edits {
        let Some(Join { slot, later }) = edit.as_join() else { return };
        for row in marked..edit.position {
            rows_through[mark_of(slots[row])] = row as u32 + 1;
        }
        marked = edit.position;
        if rows_through[mark_of(slot)].max(rows_through[mark_of(later)]) as usize > run_start {
            run_start = edit.position;
        }
        edit.position = run_start;
    }
}
