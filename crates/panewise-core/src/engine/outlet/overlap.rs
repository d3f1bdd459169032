//! Overlapping windows from their panes, in a constant number of merges for each.
//!
//! Time is cut into blocks as long as a window. A window is then a suffix of one block and a prefix
//! of the next:
//!
//! ```text
//! blocks     |  a  b  c  d  |  e  f  g  h  |
//! window           [ c  d   |  e  f )
//!                  c+(d)       (e)+f
//!                   suffix     prefix
//! ```
//!
//! A block's suffixes are all merged at once, and the prefix grows by a pane a step. Nothing is ever
//! subtracted, so a NaN leaves with its pane. The blocks are fixed in absolute time, so a window's
//! bits depend on its rows alone, and a snapshot need only hold the panes.
//!
//! A window in which no block ends, as on a day of 23 hours, is all suffix. That order of additions
//! is part of its bits, and no two ends share any of it, so each such end is merged afresh.

use super::sealed::{List, SealedPanes};
use super::sequence::Upcoming;
use crate::aggregate::{Closing, NOWHERE, Pane, PaneIndex, Slot, Step, TRASH};
use crate::engine::closed::Closed;
use crate::engine::slots::Slots;
use crate::key::KeyId;
use crate::plan::Reach;
use crate::prefetch::prefetch;
use crate::window::{GridPlan, Window, Windower};

/// Which of a key's sealed panes the aggregates of one size have in its window.
#[derive(Clone, Copy)]
struct Cursor {
    /// The oldest of them, and how many there are.
    first: PaneIndex,
    held: u32,
    /// The first pane that has not entered the window.
    waiting: PaneIndex,
    /// The time that divides the suffix from the prefix. `None` if they must be merged afresh.
    split: Option<i64>,
}

impl Cursor {
    const EMPTY: Self = Self { first: NOWHERE, held: 0, waiting: NOWHERE, split: None };

    /// Has the panes enter that start before `time`. It gives the slot of the last, or `TRASH` for none, and leaves it
    /// to the caller to list that one.
    #[inline(always)]
    fn enter_before(&mut self, time: i64, key: KeyId, sealed: &SealedPanes, closing: &mut Closing) -> Slot {
        if self.held == 0 {
            self.first = self.waiting;
        }
        let mut last = TRASH;
        while let Some(pane) = sealed.get(self.waiting).filter(|pane| pane.start < time) {
            list_entering(key, &mut last, closing);
            last = pane.cell.slot;
            self.waiting = pane.newer;
            self.held += 1;
        }
        last
    }

    #[inline(always)]
    fn leave_before(&mut self, time: i64, key: KeyId, reach: Reach, sealed: &SealedPanes, closing: &mut Closing) {
        while self.held > 0
            && let Some(pane) = sealed.get(self.first).filter(|pane| pane.start < time)
        {
            if reach.keeps_values {
                closing.push(Step::Leave(key));
            }
            self.first = pane.newer;
            self.held -= 1;
            // The prefix cannot give a pane back, and an empty window may next be another key's.
            if self.held == 0 || self.split.is_some_and(|split| pane.start >= split) {
                self.split = None;
            }
        }
    }

    /// The place of the window's suffix, or `NOWHERE`, when it is divided at `split`.
    #[inline(always)]
    fn suffix(&self, split: i64, sealed: &SealedPanes) -> PaneIndex {
        let has_suffix = self.held > 0 && sealed.get(self.first).is_some_and(|first| first.start < split);
        if has_suffix { self.first } else { NOWHERE }
    }

    #[inline(never)]
    fn split_afresh(&mut self, split: i64, key: KeyId, sealed: &SealedPanes, closing: &mut Closing) {
        self.split = Some(split).filter(|_| self.held > 0);
        sealed.prefetch_run(self.first, self.held);
        let panes = sealed.onwards(self.first).take(self.held as usize);
        let panes = panes.map(|(place, pane)| (Pane { slot: pane.cell.slot, place }, pane.start < split));
        closing.push_split(key, panes, sealed.limit());
    }
}

/// Gives a pane that enters a step of its own, if there is one.
#[inline(always)]
fn list_entering(key: KeyId, entering: &mut Slot, closing: &mut Closing) {
    if *entering != TRASH {
        closing.push(Step::Enter(key, std::mem::replace(entering, TRASH)));
    }
}

/// One of the metrics' sizes.
struct Blocks {
    reach: Reach,
    /// The length of its blocks. `None` for a cumulative window, which is all prefix.
    block: Option<i64>,
    /// The block in which the last window ended. Most others do too, which saves a division.
    last: Window,
}

impl Blocks {
    #[inline]
    fn split(&mut self, window: Window) -> i64 {
        let Some(block) = self.block else { return window.start };
        if !self.last.holds(window.end) {
            let into = window.end.rem_euclid(block);
            self.last = Window::new(window.end.saturating_sub(into), window.end.saturating_add(block - into));
        }
        if self.last.start > window.start { self.last.start } else { window.end }
    }
}

pub(super) struct Overlap {
    sizes: Vec<Blocks>,
    /// For each key, one for each size.
    cursors: Vec<Cursor>,
}

impl Overlap {
    pub fn new(grid: &GridPlan, reaches: &[Reach]) -> Self {
        let block =
            |reach: Reach| reach.steps().map(|steps| steps * grid.step).or((!grid.cumulative).then_some(grid.size));
        let blocks = |&reach: &Reach| Blocks { reach, block: block(reach), last: Window::new(0, 0) };
        Self { sizes: reaches.iter().map(blocks).collect(), cursors: vec![] }
    }

    pub fn grow(&mut self, keys: usize) {
        self.cursors.resize(keys * self.sizes.len(), Cursor::EMPTY);
    }

    /// Asks for what is read of a key that comes next, and of one that comes later.
    #[inline(always)]
    pub fn prefetch(&self, [next, later]: Upcoming, sealed: &SealedPanes) {
        let cursor = |key: Option<KeyId>| self.cursors.get(key? as usize * self.sizes.len());
        prefetch(cursor(later));
        if let Some(cursor) = cursor(next) {
            sealed.prefetch_from(cursor.waiting);
        }
    }

    /// Notes that the key has a new pane at `place`.
    #[inline]
    pub fn add_pane(&mut self, key: KeyId, place: PaneIndex) {
        for cursor in &mut self.cursors[key as usize * self.sizes.len()..][..self.sizes.len()] {
            if cursor.waiting == NOWHERE {
                cursor.waiting = place;
            }
        }
    }

    /// Outputs `window`, then lets go of the panes that start before `kept`.
    #[inline]
    #[expect(clippy::too_many_arguments)]
    pub fn slide(
        &mut self,
        key: KeyId,
        (sealed, list): (&mut SealedPanes, &mut List),
        window: Window,
        kept: i64,
        closed: &mut Closed,
        slots: &mut Slots,
        windower: &mut Windower,
    ) {
        let cursors = &mut self.cursors[key as usize * self.sizes.len()..][..self.sizes.len()];
        for (index, (size, cursor)) in self.sizes.iter_mut().zip(cursors).enumerate() {
            let closing = closed.closing_mut(index);
            let start = size.reach.start(window, windower);
            let mut entering = cursor.enter_before(window.end, key, sealed, closing);
            if size.reach.keeps_values {
                list_entering(key, &mut entering, closing);
            }
            cursor.leave_before(start, key, size.reach, sealed, closing);
            let mut suffix = NOWHERE;
            if size.reach.merges {
                let split = size.split(Window::new(start, window.end));
                if cursor.split != Some(split) {
                    list_entering(key, &mut entering, closing);
                    cursor.split_afresh(split, key, sealed, closing);
                }
                suffix = cursor.suffix(split, sealed);
            }
            closing.push(Step::Slide { key, entering, suffix });
            cursor.leave_before(kept, key, size.reach, sealed, closing);
        }
        while let Some((place, pane)) = sealed.pop_before(list, kept) {
            closed.drop_pane(Pane { slot: pane.cell.slot, place });
            slots.give_back(pane.cell.slot);
        }
    }

    pub fn bytes(&self) -> usize {
        self.cursors.capacity() * size_of::<Cursor>()
    }
}
