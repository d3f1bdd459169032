//! Hands out the slots in which rows wait.

use crate::aggregate::{FIRST_SLOT, Slot, TRASH};

pub(super) struct Stock {
    /// Whether any state has a use for them.
    is_used: bool,
    /// The next is the last.
    free: Vec<Slot>,
    limit: Slot,
}

impl Stock {
    pub fn new(is_used: bool) -> Self {
        Self { is_used, free: vec![], limit: FIRST_SLOT }
    }

    #[inline(always)]
    pub fn take(&mut self) -> Slot {
        if !self.is_used {
            return TRASH;
        }
        self.free.pop().unwrap_or_else(|| {
            self.limit += 1;
            self.limit - 1
        })
    }

    pub fn take_many(&mut self, count: usize) -> Vec<Slot> {
        let mut slots: Vec<_> = self.free.drain(self.free.len().saturating_sub(count)..).rev().collect();
        slots.resize_with(count, || self.take());
        slots
    }

    /// The calculator must have been told to empty them. They are handed out again in this order, which keeps
    /// the states in order in memory.
    pub fn give_back(&mut self, slots: &[Slot]) {
        if self.is_used {
            self.free.extend(slots.iter().rev());
        }
    }

    /// More than any slot given out.
    pub fn limit(&self) -> usize {
        self.limit as usize
    }
}
