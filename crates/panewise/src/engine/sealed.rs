//! Complete panes that later windows hold too.
//!
//! Each key's are a linked list, but the links of all keys share one array, in the order in which
//! they were made. Windows close a step at a time across all keys, so that is also the order in
//! which they are read. An array for each key would cost a cache miss and a page walk for each window.

use super::state::Cell;
use crate::aggregate::{EMPTY, Slot};
use crate::pool::Pool;

pub(super) type LinkId = u32;
pub(super) const NO_LINK: LinkId = LinkId::MAX;

#[derive(Clone, Copy)]
pub(super) struct Link {
    pub start: i64,
    pub cell: Cell,
    /// Where it and the later panes of its block are merged. See `slide`.
    pub suffix: Slot,
    pub newer: LinkId,
    pub older: LinkId,
}

/// One key's list, by start.
#[derive(Clone, Copy)]
pub(super) struct Ends {
    pub oldest: LinkId,
    pub newest: LinkId,
}

impl Default for Ends {
    fn default() -> Self {
        Self { oldest: NO_LINK, newest: NO_LINK }
    }
}

#[derive(Default)]
pub(super) struct Sealed {
    links: Vec<Link>,
    free: Pool,
    /// Out of their lists, but a suffix that is yet to be merged may still lead through them.
    released: Vec<LinkId>,
}

impl Sealed {
    #[inline]
    pub fn get(&self, id: LinkId) -> Option<&Link> {
        self.links.get(id as usize)
    }

    /// The links from `id` on, oldest first.
    #[inline]
    pub fn onwards(&self, id: LinkId) -> impl Iterator<Item = &Link> {
        std::iter::successors(self.get(id), |link| self.get(link.newer))
    }

    #[inline]
    pub fn push(&mut self, ends: &mut Ends, start: i64, cell: Cell, suffix: Option<Slot>) -> LinkId {
        let link = Link { start, cell, suffix: suffix.unwrap_or(EMPTY), newer: NO_LINK, older: ends.newest };
        let id = self.free.take().unwrap_or(self.links.len() as LinkId);
        match self.links.get_mut(id as usize) {
            Some(free) => *free = link,
            None => self.links.push(link),
        }
        match self.links.get_mut(std::mem::replace(&mut ends.newest, id) as usize) {
            Some(before) => before.newer = id,
            None => ends.oldest = id,
        }
        id
    }

    /// Takes out the oldest pane, if it starts before `time`.
    #[inline]
    pub fn pop_before(&mut self, ends: &mut Ends, time: i64) -> Option<Link> {
        let link = *self.get(ends.oldest).filter(|link| link.start < time)?;
        self.released.push(std::mem::replace(&mut ends.oldest, link.newer));
        if link.newer == NO_LINK {
            ends.newest = NO_LINK;
        }
        Some(link)
    }

    pub fn recycle(&mut self) {
        self.released.drain(..).for_each(|id| self.free.give(id));
    }

    pub fn bytes(&self) -> usize {
        self.links.capacity() * size_of::<Link>() + self.free.bytes()
    }
}
