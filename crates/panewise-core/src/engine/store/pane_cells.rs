//! One pane's cells, for all of its keys.

use std::cmp::Ordering;

use hashbrown::HashMap;

use crate::aggregate::{Slot, TRASH};
use crate::engine::outlet::Ties;
use crate::engine::slots::Cell;
use crate::key::KeyId;
use crate::order::sorted_by_number;
use crate::prefetch::prefetch_address;
use crate::threads::Threads;
use crate::window::Window;

/// From a key to its slot. Rows in order never need it, so it is built when it is first asked.
enum Index {
    /// For a pane of one cell, as all are in a job with no key. `TRASH` until it is built.
    One(KeyId, Slot),
    /// By id, for a pane that has a fair share of the keys. `TRASH` where it lacks one.
    Dense(Vec<Slot>),
    Sparse(HashMap<KeyId, Slot>),
}

impl Index {
    const EMPTY: Self = Self::One(0, TRASH);
}

pub(super) struct PaneCells {
    window: Window,
    /// In the order of their first rows, which is the order in which they are output.
    cells: Vec<(KeyId, Cell)>,
    index: Index,
    /// How many of `cells` the index has.
    indexed: usize,
}

impl PaneCells {
    /// `window` is from its start to the end of its first window.
    pub fn new(window: Window) -> Self {
        Self { window, cells: vec![], index: Index::EMPTY, indexed: 0 }
    }

    pub fn window(&self) -> Window {
        self.window
    }

    pub fn cells(&self) -> &[(KeyId, Cell)] {
        &self.cells
    }

    /// The key must have no cell here.
    #[inline]
    pub fn push(&mut self, key: KeyId, cell: Cell) {
        self.cells.push((key, cell));
    }

    /// The key's slot if the index has it, and else `TRASH`.
    #[inline(always)]
    pub fn indexed_slot(&self, key: KeyId) -> Slot {
        match &self.index {
            Index::Dense(slots) => slots.get(key as usize),
            Index::Sparse(slots) => slots.get(&key),
            Index::One(only, slot) => (*only == key).then_some(slot),
        }
        .map_or(TRASH, |slot| *slot)
    }

    /// Asks for what [`indexed_slot`](Self::indexed_slot) will read.
    #[inline(always)]
    pub fn prefetch(&self, key: KeyId) {
        if let Index::Dense(slots) = &self.index {
            prefetch_address(slots.as_ptr().wrapping_add(key as usize).cast());
        }
    }

    /// The key's slot, if it has one. No id reaches `key_limit`.
    #[inline]
    pub fn slot(&mut self, key: KeyId, key_limit: usize) -> Option<Slot> {
        if self.indexed < self.cells.len() {
            self.catch_up(key_limit);
        }
        Some(self.indexed_slot(key)).filter(|slot| *slot != TRASH)
    }

    /// Sets `found` to the slot of each of `keys`, or `TRASH`. No branch keeps their misses of the cache from overlapping.
    pub fn find_all(&mut self, keys: &[KeyId], key_limit: usize, found: &mut [Slot]) {
        self.catch_up(key_limit);
        for (slot, &key) in found.iter_mut().zip(keys) {
            *slot = self.indexed_slot(key);
        }
    }

    fn catch_up(&mut self, key_limit: usize) {
        // The two bounds are far apart, so that changing back and forth cannot cost more than a constant.
        let keys_per_cell = key_limit / (self.cells.len() + 4);
        match self.index {
            Index::One(..) if self.cells.len() <= 1 => {}
            Index::One(..) | Index::Dense(_) if keys_per_cell > 64 => self.start_index(Index::Sparse(HashMap::new())),
            Index::One(..) => self.start_index(Index::Dense(vec![])),
            Index::Sparse(_) if keys_per_cell < 16 => self.start_index(Index::Dense(vec![])),
            _ => {}
        }
        let new = self.cells[self.indexed..].iter().map(|&(key, cell)| (key, cell.slot));
        match &mut self.index {
            Index::Dense(slots) => {
                slots.resize(key_limit, TRASH);
                for (key, slot) in new {
                    slots[key as usize] = slot;
                }
            }
            Index::Sparse(slots) => slots.extend(new),
            Index::One(..) => {
                self.index = self.cells.first().map_or(Index::EMPTY, |&(key, cell)| Index::One(key, cell.slot))
            }
        }
        self.indexed = self.cells.len();
    }

    fn start_index(&mut self, index: Index) {
        self.index = index;
        self.indexed = 0;
    }

    /// Takes out the cells of the keys that are `chosen`.
    pub fn extract(&mut self, chosen: impl Fn(KeyId) -> bool) -> Vec<(KeyId, Cell)> {
        self.start_index(Index::EMPTY);
        self.cells.extract_if(.., |(key, _)| chosen(*key)).collect()
    }

    /// Puts the cells in the order of their ties.
    pub fn sort(&mut self, ties: &Ties) {
        let tie = |&(key, cell): &(KeyId, Cell)| ties.of(key, cell.first_row);
        if self.cells.is_sorted_by_key(tie) {
            return;
        }
        // Looking up a key's tie misses the cache, so it is done once, and not in each comparison.
        let tied: Vec<_> = self.cells.iter().map(|cell| (tie(cell), *cell)).collect();
        let sorted = sorted_by_number(&tied, |&(tie, _)| tie.into(), |_, _| Ordering::Equal, Threads::One);
        for (cell, (_, own)) in self.cells.iter_mut().zip(sorted) {
            *cell = own;
        }
        self.start_index(Index::EMPTY);
    }

    /// Takes out all cells.
    pub fn take(&mut self) -> Vec<(KeyId, Cell)> {
        std::mem::replace(self, Self::new(self.window)).cells
    }

    pub fn bytes(&self) -> usize {
        let index = match &self.index {
            Index::Dense(slots) => slots.capacity() * size_of::<Slot>(),
            Index::Sparse(slots) => slots.allocation_size(),
            Index::One(..) => 0,
        };
        size_of::<Self>() + self.cells.capacity() * size_of::<(KeyId, Cell)>() + index
    }
}
