//! From a key to the slot of its cell in one pane.

use hashbrown::HashMap;

use crate::aggregate::{Slot, TRASH};
use crate::engine::slots::Cell;
use crate::key::KeyId;
use crate::prefetch::prefetch_address;

/// A list by key is begun once it would have fewer places than this for each cell, and given up beyond the other
/// number. The two are apart, so that changing back and forth cannot cost more than a constant.
const DENSE_FROM: usize = 8;
const SPARSE_FROM: usize = 32;
/// A list for so many cells is too short to matter.
const FEW_CELLS: usize = 8;

enum Layout {
    /// For a pane of one cell, as all are in a job with no key. `TRASH` for one of none.
    One(KeyId, Slot),
    /// By key, for a pane that has a fair share of them. `TRASH` where it lacks one.
    Dense(Vec<Slot>),
    Sparse(HashMap<KeyId, Slot>),
}

pub(super) struct CellIndex {
    layout: Layout,
    /// How many of the pane's first cells it has.
    len: usize,
}

impl Default for CellIndex {
    fn default() -> Self {
        Self { layout: Layout::One(0, TRASH), len: 0 }
    }
}

impl CellIndex {
    /// `TRASH` if it has none.
    #[inline(always)]
    pub fn get(&self, key: KeyId) -> Slot {
        let slot = match &self.layout {
            Layout::Dense(slots) => slots.get(key as usize),
            Layout::Sparse(slots) => slots.get(&key),
            Layout::One(only, slot) => (*only == key).then_some(slot),
        };
        slot.map_or(TRASH, |slot| *slot)
    }

    /// Asks for what [`get`](Self::get) will read.
    #[inline(always)]
    pub fn prefetch(&self, key: KeyId) {
        if let Layout::Dense(slots) = &self.layout {
            prefetch_address(slots.as_ptr().wrapping_add(key as usize).cast());
        }
    }

    /// Adds those of the pane's `cells` that it lacks. No key's id reaches `key_limit`.
    #[inline]
    pub fn catch_up(&mut self, cells: &[(KeyId, Cell)], key_limit: usize) {
        if self.len == cells.len() {
            return;
        }
        let places_per_cell = || key_limit / (cells.len() + FEW_CELLS);
        let begun = match self.layout {
            Layout::One(..) if cells.len() == 1 => None,
            Layout::One(..) | Layout::Sparse(_) if places_per_cell() < DENSE_FROM => Some(Layout::Dense(vec![])),
            Layout::One(..) => Some(Layout::Sparse(HashMap::new())),
            Layout::Dense(_) if places_per_cell() > SPARSE_FROM => Some(Layout::Sparse(HashMap::new())),
            Layout::Dense(_) | Layout::Sparse(_) => None,
        };
        if let Some(layout) = begun {
            *self = Self { layout, len: 0 };
        }
        let new = cells[self.len..].iter().map(|&(key, cell)| (key, cell.slot));
        match &mut self.layout {
            Layout::One(..) => self.layout = Layout::One(cells[0].0, cells[0].1.slot),
            Layout::Dense(slots) => {
                slots.resize(key_limit, TRASH);
                for (key, slot) in new {
                    slots[key as usize] = slot;
                }
            }
            Layout::Sparse(slots) => slots.extend(new),
        }
        self.len = cells.len();
    }

    pub fn bytes(&self) -> usize {
        let heap = match &self.layout {
            Layout::Dense(slots) => slots.capacity() * size_of::<Slot>(),
            Layout::Sparse(slots) => slots.allocation_size(),
            Layout::One(..) => 0,
        };
        size_of::<Self>() + heap
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_follows_a_plain_map_through_every_layout() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let mut index = CellIndex::default();
        let mut oracle = BTreeMap::new();
        let mut cells = vec![];
        let mut layouts = String::new();
        for (count, key_limit) in [(1, 5), (4, 5), (5, 500), (20, 500), (200, 500), (201, 9000)] {
            while cells.len() < count {
                let key = rng.u32(..key_limit);
                oracle.entry(key).or_insert_with(|| {
                    cells.push((key, Cell { first_row: 0, slot: cells.len() as Slot + 1 }));
                    cells.len() as Slot
                });
            }
            index.catch_up(&cells, key_limit as usize);
            assert!((0..10_000).all(|key| index.get(key) == oracle.get(&key).map_or(TRASH, |slot| *slot)), "{count}");
            layouts.push(match index.layout {
                Layout::One(..) => '1',
                Layout::Dense(_) => 'd',
                Layout::Sparse(_) => 's',
            });
        }
        assert_eq!(layouts, "1dssds");
    }
}
