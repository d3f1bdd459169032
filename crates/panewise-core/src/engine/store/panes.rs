//! The open panes of all keys, which are found by their start and closed in order.
//!
//! Rows in order never look for a pane or a cell, and rows in no order seldom close a pane. So each way to one is
//! brought up to date only when it is needed.

use std::cmp::Ordering;

use super::cell_index::CellIndex;
use super::pane_cells::PaneCells;
use super::seam::CACHED_KEYS;
use crate::aggregate::{Slot, TRASH};
use crate::engine::slots::Cell;
use crate::huge;
use crate::key::{KeyId, WordMap};
use crate::order::sorted_by_number;
use crate::prefetch::prefetch_whole;
use crate::threads::Threads;
use crate::watermark::NEVER;
use crate::window::{OpenWindows, Window};

/// A place in [`Panes::all`].
pub(super) type PaneId = u32;

/// No pane has this id, so no cell is found in it.
pub(super) const NO_PANE: PaneId = WordMap::NOT_FOUND;

pub(super) struct Panes {
    /// By id. Those that have closed are empty.
    all: Vec<PaneCells>,
    unused: Vec<PaneId>,
    in_order: OpenWindows<PaneId>,
    /// Panes that are not in order yet, and the least of their ends. None of them is the last.
    unsorted: Vec<(Window, PaneId)>,
    first_unsorted_end: Option<i64>,
    /// It has the panes that start before `indexed_until`.
    by_start: WordMap,
    indexed_until: i64,
    /// By id, as far as any has been needed. They lie apart from the panes, so that more of them fit the cache.
    indexes: Vec<CellIndex>,
}

impl Default for Panes {
    fn default() -> Self {
        Self {
            all: vec![],
            unused: vec![],
            in_order: OpenWindows::new(),
            unsorted: vec![],
            first_unsorted_end: None,
            by_start: WordMap::default(),
            indexed_until: NEVER,
            indexes: vec![],
        }
    }
}

impl Panes {
    pub fn all(&self) -> &[PaneCells] {
        &self.all
    }

    /// For changing the order of their cells. An index follows that order, so all are dropped.
    pub fn unindexed_mut(&mut self) -> &mut [PaneCells] {
        self.indexes.clear();
        &mut self.all
    }

    /// For adding cells.
    #[inline]
    pub fn get_mut(&mut self, id: PaneId) -> &mut PaneCells {
        &mut self.all[id as usize]
    }

    /// Whether any pane starts after `start`.
    pub fn has_later(&self, start: i64) -> bool {
        self.in_order.back().is_some_and(|(last, _)| last.start > start)
    }

    fn index_panes(&mut self) {
        if self.in_order.back().is_none_or(|(last, _)| last.start < self.indexed_until) {
            return;
        }
        for (window, &id) in self.in_order.starting_from(self.indexed_until) {
            self.by_start.insert(window.start, id);
            self.indexed_until = window.start.saturating_add(1);
        }
    }

    /// Sets `ids` to those of the panes that have these `starts`. A few that are open get `NO_PANE`, as all others do.
    pub fn glance(&mut self, starts: &[i64], ids: &mut Vec<PaneId>) {
        self.index_panes();
        ids.resize(starts.len(), NO_PANE);
        self.by_start.glance(starts, ids);
    }

    pub fn find_or_open(&mut self, window: Window) -> PaneId {
        match self.in_order.back() {
            Some((last, &id)) if last.start == window.start => id,
            Some((last, _)) if last.start > window.start => {
                self.index_panes();
                self.by_start.get(window.start).unwrap_or_else(|| self.open(window))
            }
            _ => self.open(window),
        }
    }

    /// Sets `found` to the slot of each of `keys` in the pane that `ids` has for it. It gives `TRASH` where there is
    /// no such cell, and may for one that was begun as its key's newest.
    pub fn find_cells(&self, ids: &[PaneId], keys: &[KeyId], found: &mut [Slot]) {
        let index_of = |id: PaneId| self.indexes.get(id as usize);
        // The states push even small indexes out of the cache, and a loop that only asks has far more under way.
        let are_cached = self.indexes.len() <= CACHED_KEYS;
        for (&id, &key) in ids.iter().zip(keys) {
            match index_of(id) {
                Some(index) if are_cached => index.prefetch(key),
                index => prefetch_whole(index),
            }
        }
        for ((slot, &id), &key) in found.iter_mut().zip(ids).zip(keys) {
            *slot = index_of(id).map_or(TRASH, |index| index.get(key));
        }
    }

    /// The key's slot in a pane. If it has no cell there, `begin` gives one. No key's id reaches `key_limit`.
    #[inline]
    pub fn slot_or_begin(&mut self, id: PaneId, key: KeyId, key_limit: usize, begin: impl FnOnce() -> Cell) -> Slot {
        huge::resize_with(&mut self.indexes, self.all.len(), CellIndex::default);
        let index = &mut self.indexes[id as usize];
        let pane = &mut self.all[id as usize];
        index.catch_up(pane.cells(), key_limit);
        let found = index.get(key);
        if found != TRASH {
            return found;
        }
        let cell = begin();
        pane.push(key, cell);
        index.catch_up(pane.cells(), key_limit);
        cell.slot
    }

    fn open(&mut self, window: Window) -> PaneId {
        let id = self.unused.pop().unwrap_or(self.all.len() as PaneId);
        match self.all.get_mut(id as usize) {
            Some(unused) => *unused = PaneCells::new(window),
            None => {
                huge::reserve(&mut self.all, id as usize + 1);
                self.all.push(PaneCells::new(window));
            }
        }
        if window.start < self.indexed_until {
            self.by_start.insert(window.start, id);
        }
        if self.has_later(window.start) {
            self.unsorted.push((window, id));
            self.first_unsorted_end = Some(self.first_unsorted_end.map_or(window.end, |end| end.min(window.end)));
        } else {
            self.in_order.get_or_insert_with(window, || id);
        }
        id
    }

    fn sort(&mut self) {
        let unsorted = std::mem::take(&mut self.unsorted);
        let start = |(window, _): &(Window, PaneId)| window.start.abs_diff(i64::MIN).into();
        // Neighbours are inserted far more quickly.
        for (window, id) in sorted_by_number(&unsorted, start, |_, _| Ordering::Equal, Threads::One) {
            self.in_order.get_or_insert_with(window, || id);
        }
        self.first_unsorted_end = None;
    }

    /// The least end of any pane.
    pub fn first_end(&self) -> Option<i64> {
        self.in_order.front().map(|(window, _)| window.end).into_iter().chain(self.first_unsorted_end).min()
    }

    /// Takes out the first pane, if it ends by `mark`.
    pub fn close_first(&mut self, mark: i64) -> Option<PaneCells> {
        if self.first_unsorted_end.is_some_and(|end| end <= mark) {
            self.sort();
        }
        if mark == i64::MAX && self.indexed_until != NEVER {
            // All are going, which saves looking each up.
            self.indexes = vec![];
            self.by_start = WordMap::default();
            self.indexed_until = NEVER;
        }
        let (window, id) = self.in_order.pop_ended(mark)?;
        if window.start < self.indexed_until {
            self.by_start.remove(window.start, id);
        }
        self.unused.push(id);
        if let Some(index) = self.indexes.get_mut(id as usize) {
            *index = CellIndex::default();
        }
        Some(std::mem::replace(&mut self.all[id as usize], PaneCells::new(window)))
    }

    /// Visits the open panes in order, to take cells out. Their indexes would still have those, and so are dropped.
    pub fn for_each_unindexed(&mut self, mut visit: impl FnMut(&mut PaneCells)) {
        self.indexes.clear();
        self.sort();
        for (_, &id) in self.in_order.iter() {
            visit(&mut self.all[id as usize]);
        }
    }

    pub fn bytes(&self) -> usize {
        self.in_order.heap_bytes()
            + self.unsorted.capacity() * size_of::<(Window, PaneId)>()
            + self.by_start.bytes()
            + self.indexes.iter().map(CellIndex::bytes).sum::<usize>()
            + self.all.iter().map(PaneCells::bytes).sum::<usize>()
    }
}
