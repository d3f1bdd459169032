//! Hands out the slots in which rows wait.

use crate::aggregate::{FIRST_SLOT, Slot, TRASH};

pub(super) struct Stock {
    /// How many slots in a row each taker gets. It is 0 if no state has a use for any.
    width: Slot,
    /// The next is the last, whose state is likely to be in the cache still.
    free: Vec<Slot>,
    /// How many of the first free ones have been emptied.
    emptied: usize,
    limit: Slot,
}

impl Stock {
    pub fn new(width: Slot) -> Self {
        Self { width, free: vec![], emptied: 0, limit: FIRST_SLOT }
    }

    #[inline(always)]
    pub fn take(&mut self) -> Slot {
        if self.width == 0 {
            return TRASH;
        }
        let Some(slot) = self.free.pop() else {
            self.limit += self.width;
            return self.limit - self.width;
        };
        self.emptied = self.emptied.min(self.free.len());
        slot
    }

    #[inline(always)]
    pub fn give(&mut self, slot: Slot) {
        if slot != TRASH {
            self.free.push(slot);
        }
    }

    /// Adds to `slots` those that have been given back since the last call, and not been taken again.
    pub fn list_freed(&mut self, slots: &mut Vec<Slot>) {
        slots.extend(self.free[self.emptied..].iter().flat_map(|&slot| slot..slot + self.width));
        self.emptied = self.free.len();
    }

    /// More than any slot given out.
    pub fn limit(&self) -> Slot {
        self.limit
    }

    pub fn bytes(&self) -> usize {
        self.free.capacity() * size_of::<Slot>()
    }
}
