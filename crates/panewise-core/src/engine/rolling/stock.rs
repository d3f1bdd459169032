//! Hands out the slots in which events stay.

use super::memo::SLOTS_PER_EVENT;
use crate::aggregate::{FIRST_SLOT, Slot, TRASH};
use crate::pool::Pool;

/// Events that come together get neighbouring slots, so that the scans over them read memory in order.
pub(super) struct Stock {
    /// Whether each taker gets the slots of a memo, and not only one.
    has_memo: bool,
    /// The numbers of the takers' places.
    free: Pool,
    count: u32,
    /// The slots that have been given back since they were last listed.
    freed: Vec<Slot>,
}

impl Stock {
    pub fn new(has_memo: bool) -> Self {
        Self { has_memo, free: Pool::default(), count: 0, freed: vec![] }
    }

    #[inline(always)]
    fn slot_at(&self, place: u32) -> Slot {
        FIRST_SLOT + if self.has_memo { place * SLOTS_PER_EVENT } else { place }
    }

    #[inline(always)]
    pub fn take(&mut self) -> Slot {
        match self.free.take() {
            Some(place) => self.slot_at(place),
            None => self.take_unused(),
        }
    }

    /// A slot that has never held a state.
    #[inline(always)]
    pub fn take_unused(&mut self) -> Slot {
        self.count += 1;
        self.slot_at(self.count - 1)
    }

    #[inline]
    pub fn give(&mut self, slots: impl Iterator<Item = Slot> + Clone) {
        let slots = slots.filter(|slot| *slot != TRASH);
        if self.has_memo {
            self.free.give_all(slots.clone().map(|slot| (slot - FIRST_SLOT) / SLOTS_PER_EVENT));
            self.freed.extend(slots.flat_map(|slot| slot..slot + SLOTS_PER_EVENT));
        } else {
            self.free.give_all(slots.clone().map(|slot| slot - FIRST_SLOT));
            self.freed.extend(slots);
        }
    }

    /// The slots that have been given back since the last call.
    pub fn take_freed(&mut self) -> Vec<Slot> {
        std::mem::take(&mut self.freed)
    }

    /// More than any slot given out.
    pub fn limit(&self) -> Slot {
        self.slot_at(self.count)
    }

    pub fn bytes(&self) -> usize {
        self.free.bytes()
    }
}
