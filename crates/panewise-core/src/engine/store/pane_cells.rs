//! One pane's cells, for all of its keys.

use std::cmp::Ordering;

use crate::engine::outlet::Ties;
use crate::engine::slots::Cell;
use crate::key::KeyId;
use crate::order::sorted_by_number;
use crate::threads::Threads;
use crate::window::Window;

pub(super) struct PaneCells {
    window: Window,
    /// In the order of their first rows, which is the order in which they are output.
    cells: Vec<(KeyId, Cell)>,
}

impl PaneCells {
    /// `window` is from its start to the end of its first window.
    pub fn new(window: Window) -> Self {
        Self { window, cells: vec![] }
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

    /// Takes out the cells of the keys that are `chosen`.
    pub fn extract(&mut self, chosen: impl Fn(KeyId) -> bool) -> Vec<(KeyId, Cell)> {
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
    }

    pub fn into_cells(self) -> Vec<(KeyId, Cell)> {
        self.cells
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.cells.capacity() * size_of::<(KeyId, Cell)>()
    }
}
