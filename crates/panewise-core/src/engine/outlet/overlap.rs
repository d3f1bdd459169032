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

use super::sealed::SealedPanes;
use crate::aggregate::{Closing, NOWHERE, Pane, PaneIndex, Slot, Step, TRASH};
use crate::engine::closed::{Closed, MOST_LISTED};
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
    /// By key.
    cursors: Vec<Cursor>,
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

    /// Lists the steps that give each of `windows`.
    fn slide(&mut self, windows: &[Passed], sealed: &SealedPanes, closing: &mut Closing, windower: &mut Windower) {
        let reach = self.reach;
        for passed in windows {
            sealed.prefetch_from(self.cursors[passed.key as usize].waiting);
        }
        for &Passed { key, window, kept } in windows {
            let start = reach.start(window, windower);
            let split = reach.merges.then(|| self.split(Window::new(start, window.end)));
            let cursor = &mut self.cursors[key as usize];
            let mut entering = cursor.enter_before(window.end, key, sealed, closing);
            if reach.keeps_values {
                list_entering(key, &mut entering, closing);
            }
            // Panes before the whole window have been let go, and have left with the one before.
            if start != window.start {
                cursor.leave_before(start, key, reach, sealed, closing);
            }
            let mut suffix = NOWHERE;
            if let Some(split) = split {
                if cursor.split != Some(split) {
                    list_entering(key, &mut entering, closing);
                    cursor.split_afresh(split, key, sealed, closing);
                }
                suffix = cursor.suffix(split, sealed);
            }
            closing.push(Step::Slide { key, entering, suffix });
            cursor.leave_before(kept, key, reach, sealed, closing);
        }
    }
}

/// A window that has been output, and whose steps are still to be listed.
#[derive(Clone, Copy)]
struct Passed {
    key: KeyId,
    window: Window,
    /// The key's panes that start before this time have been let go.
    kept: i64,
}

pub(super) struct Overlap {
    sizes: Vec<Blocks>,
    /// One loop over many of these is much quicker than a call for each.
    passed: Vec<Passed>,
    /// So many may wait. Each can list all of its panes.
    most_passed: usize,
}

impl Overlap {
    pub fn new(grid: &GridPlan, reaches: &[Reach]) -> Self {
        let block =
            |reach: Reach| reach.steps().map(|steps| steps * grid.step).or((!grid.cumulative).then_some(grid.size));
        let blocks = |&reach: &Reach| Blocks { reach, block: block(reach), last: Window::new(0, 0), cursors: vec![] };
        let most_passed = (MOST_LISTED as i64 / (grid.size / grid.step).max(1)).clamp(1, 256) as usize;
        Self { sizes: reaches.iter().map(blocks).collect(), passed: vec![], most_passed }
    }

    pub fn grow(&mut self, keys: usize) {
        for size in &mut self.sizes {
            size.cursors.resize(keys, Cursor::EMPTY);
        }
    }

    /// Asks for what [`add_pane`](Self::add_pane) reads of a key.
    #[inline(always)]
    pub fn prefetch(&self, key: KeyId) {
        prefetch(self.sizes.first().and_then(|size| size.cursors.get(key as usize)));
    }

    /// Notes that the key has a new pane at `place`.
    #[inline]
    pub fn add_pane(&mut self, key: KeyId, place: PaneIndex) {
        for size in &mut self.sizes {
            let cursor = &mut size.cursors[key as usize];
            cursor.waiting = if cursor.waiting == NOWHERE { place } else { cursor.waiting };
        }
    }

    /// Notes that `window` has been output, and that the panes which start before `kept` have been let go. Before any
    /// pane is added, or any other step is listed, it must be told to [`catch_up`](Self::catch_up).
    #[inline(always)]
    pub fn pass(&mut self, key: KeyId, window: Window, kept: i64) {
        self.passed.push(Passed { key, window, kept });
        self.prefetch(key);
    }

    #[inline(always)]
    pub fn is_far_behind(&self) -> bool {
        self.passed.len() >= self.most_passed
    }

    /// Lists the steps of the windows that have passed.
    #[inline(never)]
    pub fn catch_up(&mut self, sealed: &SealedPanes, closed: &mut Closed, windower: &mut Windower) {
        for (index, size) in self.sizes.iter_mut().enumerate() {
            size.slide(&self.passed, sealed, closed.closing_mut(index), windower);
        }
        self.passed.clear();
        closed.end_if_many_are_listed();
    }

    pub fn bytes(&self) -> usize {
        self.sizes.iter().map(|size| size.cursors.capacity() * size_of::<Cursor>()).sum()
    }
}
