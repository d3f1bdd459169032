//! The aggregates' state, and which slots of it are in use.

use crate::aggregate::{Aggregate, EMPTY, FIRST_SLOT, Slot};
use crate::pool::Pool;

pub(super) struct Slots {
    pub aggregates: Vec<Box<dyn Aggregate>>,
    limit: Slot,
    grown: Slot,
    empty: Pool,
    /// No longer owned, but windows that are being output may still read them.
    released: Vec<Slot>,
}

impl Slots {
    pub fn new(aggregates: Vec<Box<dyn Aggregate>>) -> Self {
        Self { aggregates, limit: FIRST_SLOT, grown: 0, empty: Pool::default(), released: vec![] }
    }

    #[cold]
    fn add_page(&mut self) -> Slot {
        let first = self.limit;
        self.limit = (first + 1).next_multiple_of(Pool::PAGE);
        (first + 1..self.limit).for_each(|slot| self.empty.give(slot));
        first
    }

    /// An empty slot.
    #[inline]
    pub fn take(&mut self) -> Slot {
        self.empty.take().unwrap_or_else(|| self.add_page())
    }

    #[inline]
    pub fn release(&mut self, slot: Slot) {
        if slot != EMPTY {
            self.released.push(slot);
        }
    }

    /// The aggregates, with room for every slot that has been taken.
    pub fn ready(&mut self) -> &mut [Box<dyn Aggregate>] {
        if std::mem::replace(&mut self.grown, self.limit) < self.limit {
            self.aggregates.iter_mut().for_each(|aggregate| aggregate.grow(self.limit as usize));
        }
        &mut self.aggregates
    }

    /// Empties the released slots and lets them be taken again.
    pub fn recycle(&mut self) {
        if !self.released.is_empty() {
            self.ready();
            self.aggregates.iter_mut().for_each(|aggregate| aggregate.clear(&self.released));
            self.released.drain(..).for_each(|slot| self.empty.give(slot));
        }
    }

    pub fn limit(&self) -> usize {
        self.limit as usize
    }
}
