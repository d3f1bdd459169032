//! The rows of a slice that lie in no window, on their way to the states that hold values.

use crate::aggregate::{Between, FIRST_SLOT, Slot, TRASH};

#[derive(Default)]
pub(super) struct RowsBetween {
    /// For each row of the slice: `TRASH`, or its place in `rows`, counted from `FIRST_SLOT`.
    slots: Vec<Slot>,
    rows: Vec<Between>,
}

impl RowsBetween {
    /// Adds the row at `position` of a slice of `count` rows.
    pub fn push(&mut self, position: usize, count: usize, row: Between) {
        self.slots.resize(count, TRASH);
        self.slots[position] = FIRST_SLOT + self.rows.len() as Slot;
        self.rows.push(row);
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }

    pub fn rows(&self) -> &[Between] {
        &self.rows
    }
}
