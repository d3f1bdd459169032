//! The sealed panes of all keys.
//!
//! Each key's are a linked list, laid in short pages that all keys take from one array. Keys move
//! through time together, so the pages that they are reading lie close to one another, and so do
//! those that they are writing. With an array for each key, every window waits for a page walk.

use crate::aggregate::{NOWHERE, PaneIndex};
use crate::engine::slots::Cell;
use crate::huge;
use crate::pool::Pool;
use crate::prefetch::prefetch;

/// A pane that takes no more rows.
#[derive(Clone, Copy)]
pub(super) struct Sealed {
    pub start: i64,
    pub cell: Cell,
    /// `NOWHERE` ends a list.
    pub newer: PaneIndex,
}

/// One key's panes.
#[derive(Clone, Copy)]
pub(super) struct List {
    oldest: PaneIndex,
    newest: PaneIndex,
}

impl Default for List {
    fn default() -> Self {
        Self { oldest: NOWHERE, newest: NOWHERE }
    }
}

impl List {
    pub fn oldest(self) -> PaneIndex {
        self.oldest
    }

    pub fn newest(self) -> PaneIndex {
        self.newest
    }

    pub fn is_empty(self) -> bool {
        self.oldest == NOWHERE
    }
}

pub(super) struct SealedPanes {
    panes: Vec<Sealed>,
    /// A page has `1 << page_bits` places.
    page_bits: u32,
    free_pages: Pool,
}

impl SealedPanes {
    /// Longer pages make a list quicker to walk, and waste more on a key with few panes. So they
    /// follow `overlap`, the number of panes in a window.
    pub fn new(overlap: i64) -> Self {
        Self { panes: vec![], page_bits: (overlap / 16).clamp(1, 16).ilog2(), free_pages: Pool::default() }
    }

    /// More than any place.
    pub fn limit(&self) -> usize {
        self.panes.len()
    }

    #[inline]
    pub fn get(&self, place: PaneIndex) -> Option<&Sealed> {
        self.panes.get(place as usize)
    }

    /// The panes from `place` on, with their places.
    pub fn onwards(&self, place: PaneIndex) -> impl Iterator<Item = (PaneIndex, &Sealed)> {
        let at = |place: PaneIndex| Some((place, self.get(place)?));
        std::iter::successors(at(place), move |(_, pane)| at(pane.newer))
    }

    /// Asks for the pane at `place`, and for the next if that is beside it.
    #[inline(always)]
    pub fn prefetch_from(&self, place: PaneIndex) {
        prefetch(self.get(place));
        prefetch(self.get(place.saturating_add(1)).map(|next| &next.newer));
    }

    /// Asks for about `count` panes from `place` on. A walk would wait for each line, and this waits once for a page.
    pub fn prefetch_run(&self, mut place: PaneIndex, count: u32) {
        for _ in 0..count >> self.page_bits {
            let last = place | ((1 << self.page_bits) - 1);
            for place in (place..last).step_by(2) {
                prefetch(self.get(place));
            }
            let Some(last) = self.get(last) else { return };
            place = last.newer;
        }
    }

    #[inline]
    fn ends_its_page(&self, place: PaneIndex) -> bool {
        place.trailing_ones() >= self.page_bits
    }

    #[inline(always)]
    pub fn push(&mut self, list: &mut List, start: i64, cell: Cell) -> PaneIndex {
        let pane = Sealed { start, cell, newer: NOWHERE };
        let place = if self.ends_its_page(list.newest) { self.new_page(pane) } else { list.newest + 1 };
        self.panes[place as usize] = pane;
        prefetch(self.get(place + 4));
        match self.panes.get_mut(list.newest as usize) {
            Some(before) => before.newer = place,
            None => list.oldest = place,
        }
        list.newest = place;
        place
    }

    fn new_page(&mut self, filling: Sealed) -> PaneIndex {
        self.free_pages.take().map(|page| page << self.page_bits).unwrap_or_else(|| {
            let first = self.panes.len();
            huge::resize_with(&mut self.panes, first + (1 << self.page_bits), || filling);
            first as PaneIndex
        })
    }

    /// Takes out the oldest pane, if it starts before `time`.
    #[inline(always)]
    pub fn pop_before(&mut self, list: &mut List, time: i64) -> Option<(PaneIndex, Sealed)> {
        let place = list.oldest;
        let pane = *self.get(place)?;
        if pane.start >= time {
            // The pane after it may begin another page, which nothing else asks for.
            prefetch(self.get(pane.newer));
            return None;
        }
        list.oldest = pane.newer;
        if list.is_empty() {
            list.newest = NOWHERE;
        }
        if list.is_empty() || self.ends_its_page(place) {
            self.free_pages.give(place >> self.page_bits);
        }
        Some((place, pane))
    }

    pub fn bytes(&self) -> usize {
        self.panes.capacity() * size_of::<Sealed>() + self.free_pages.bytes()
    }
}
