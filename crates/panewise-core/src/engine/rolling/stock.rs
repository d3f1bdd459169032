//! Hands out the slots of events.

use super::memo::SLOTS_PER_EVENT;
use super::work::STEP_ROWS;
use crate::aggregate::{FIRST_SLOT, Slot, TRASH};
use crate::pool::Pool;

/// A key's events of one step get neighbouring slots, so that the scans over them read memory in order.
pub(super) struct Stock {
    /// Whether each taker gets the slots of a memo, and not only one.
    has_memo: bool,
    /// The numbers of the takers' places.
    free: Pool,
    count: u32,
    /// The slots that have been given back since they were last listed.
    freed: Vec<Slot>,
    is_closed: bool,
}

impl Stock {
    pub fn new(has_memo: bool) -> Self {
        Self { has_memo, free: Pool::default(), count: 0, freed: vec![], is_closed: false }
    }

    #[inline(always)]
    fn slot_at(&self, place: u32) -> Slot {
        FIRST_SLOT + if self.has_memo { place * SLOTS_PER_EVENT } else { place }
    }

    /// So many empty slots, mostly in runs that ascend.
    pub fn take(&mut self, count: usize) -> Vec<Slot> {
        let mut places = Vec::with_capacity(count);
        self.free.take_up_to(count, &mut places);
        let unused = self.count..self.count + (count - places.len()) as u32;
        self.count = unused.end;
        places.extend(unused);
        for place in &mut places {
            *place = self.slot_at(*place);
        }
        places
    }

    /// They can be taken again once they have been listed. `TRASH` is passed over.
    #[inline]
    pub fn give(&mut self, slots: impl Iterator<Item = Slot>) {
        if !self.is_closed {
            self.freed.extend(slots);
        }
    }

    /// Is told that no slot will be taken again, so none need be emptied.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// The slots that have been given back since the last call, which must now be emptied.
    pub fn take_freed(&mut self) -> Vec<Slot> {
        let mut freed = std::mem::take(&mut self.freed);
        if freed.contains(&TRASH) {
            freed.retain(|slot| *slot != TRASH);
        }
        if !self.has_memo {
            self.free.give_all(freed.iter().map(|slot| slot - FIRST_SLOT));
            return freed;
        }
        self.free.give_all(freed.iter().map(|slot| (slot - FIRST_SLOT) / SLOTS_PER_EVENT));
        freed.into_iter().flat_map(|slot| slot..slot + SLOTS_PER_EVENT).collect()
    }

    /// Makes room for so many to be given back.
    pub fn expect(&mut self, count: usize) {
        self.freed.reserve(count);
    }

    /// How many slots are free, up to those that the next steps may take. What a burst has left beyond them counts.
    pub fn spare(&self) -> usize {
        (self.slot_at(self.free.len().min(2 * STEP_ROWS) as u32) - FIRST_SLOT) as usize
    }

    /// More than any slot given out.
    pub fn limit(&self) -> Slot {
        self.slot_at(self.count)
    }

    pub fn bytes(&self) -> usize {
        self.free.bytes()
    }
}
