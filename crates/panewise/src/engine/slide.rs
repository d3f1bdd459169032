//! Overlapping windows from their panes, in a constant number of merges for each.
//!
//! Time is cut into blocks as long as a window. A window is then a suffix of one block and a prefix
//! of the next:
//!
//! ```text
//! blocks     |  a  b  c  d  |  e  f  g  h  |
//! window           [ c  d   |  e  f )
//!                    c+d        e+f
//!                   suffix     prefix
//! ```
//!
//! A block's suffixes are all merged at once, and the prefix grows by a pane a step. Nothing is ever
//! subtracted, so a NaN leaves with its pane. The blocks are fixed in absolute time, so a window's
//! bits depend on its rows alone, and a snapshot need only hold the panes.

use super::sealed::{LinkId, NO_LINK, Sealed};
use super::slots::Slots;
use super::state::Key;
use crate::aggregate::{Closing, EMPTY, Slot, Step};
use crate::key::KeyId;
use crate::plan::Reach;
use crate::prefetch::prefetch;
use crate::watermark::NEVER;
use crate::window::{Grid, GridPlan, Window};

/// The merges that a key's window of one size is made of.
#[derive(Clone)]
pub(super) struct Cursor {
    /// The oldest sealed pane in the window, and how many there are from it on.
    first: LinkId,
    held: u32,
    /// The panes before it have their suffixes merged.
    split: i64,
    /// The greatest that `split` has been.
    furthest: i64,
    /// The panes from the split on, merged.
    prefix: Slot,
}

impl Default for Cursor {
    fn default() -> Self {
        Self { first: NO_LINK, held: 0, split: NEVER, furthest: NEVER, prefix: EMPTY }
    }
}

/// The suffixes of one key's block that are still to be planned, from the newest back.
pub(super) struct Chain {
    next: LinkId,
    left: u32,
    /// The suffix that follows the next.
    later: Slot,
}

impl Chain {
    /// Plans the suffixes of the panes that start at or after `time`.
    #[inline]
    fn plan_from(&mut self, time: i64, sealed: &Sealed, merges: &mut Vec<[Slot; 3]>) {
        while let Some(link) = sealed.get(self.next).filter(|link| self.left > 0 && link.start >= time) {
            merges.push([link.suffix, link.cell.slot, self.later]);
            *self = Self { next: link.older, left: self.left - 1, later: link.suffix };
        }
    }
}

/// Plans many keys' suffixes a step at a time rather than a key at a time, which is how they lie in memory.
pub(super) fn plan_suffixes(chains: &mut Vec<Chain>, spacing: i64, sealed: &Sealed, closing: &mut Closing) {
    let next_start = |chain: &Chain| sealed.get(chain.next).map_or(NEVER, |link| link.start);
    let (mut horizon, mut stride) = (chains.iter().map(next_start).max().unwrap_or(NEVER), spacing.max(1));
    while !chains.is_empty() {
        let planned = closing.first_merges.len();
        chains.retain_mut(|chain| {
            chain.plan_from(horizon, sealed, &mut closing.first_merges);
            prefetch(sealed.get(chain.next).and_then(|link| sealed.get(link.older)));
            chain.left > 0
        });
        // Sparse keys must not pay for their empty panes.
        if (closing.first_merges.len() - planned) * 4 < chains.len() {
            stride = stride.saturating_mul(2);
        }
        horizon = horizon.saturating_sub(stride);
    }
}

pub(super) struct Slide<'a> {
    pub id: KeyId,
    pub plan: &'a GridPlan,
    pub reaches: &'a [Reach],
    /// One for each of `reaches`.
    pub closings: &'a mut [Closing],
    pub chains: &'a mut [Vec<Chain>],
    pub slots: &'a mut Slots,
    pub sealed: &'a mut Sealed,
}

impl Slide<'_> {
    /// Outputs `window`, then lets go of the panes that `following` does not hold.
    #[inline]
    pub fn close(mut self, key: &mut Key, window: Window, following: Window, grid: &mut dyn Grid) {
        let Key { open, trail, .. } = key;
        let trail = trail.get_or_insert_default();
        let (mut first_new, mut added) = (NO_LINK, 0);
        while let Some((span, cell)) = open.pop_front_before(window.end) {
            let suffix = self.reaches.iter().any(|reach| reach.merges).then(|| self.slots.take());
            let link = self.sealed.push(&mut trail.sealed, span.start, cell, suffix);
            (first_new, added) = (if added == 0 { link } else { first_new }, added + 1);
        }
        if trail.cursors.is_empty() {
            trail.cursors.resize(self.reaches.len(), Cursor::default());
        }
        for (index, cursor) in trail.cursors.iter_mut().enumerate() {
            let reach = self.reaches[index];
            if reach.slides {
                let entering = self.sealed.onwards(first_new).map(|link| Step::Enter(self.id, link.cell.slot));
                self.closings[index].steps.extend(entering);
            }
            (cursor.first, cursor.held) =
                (if cursor.held == 0 { first_new } else { cursor.first }, cursor.held + added);
            let (start, mut suffix) = (reach.start(window, grid), EMPTY);
            self.drop_before(start, index, cursor);
            if reach.merges {
                self.merge(Window::new(start, window.end), first_new, trail.sealed.newest, index, cursor);
                let first = self.sealed.get(cursor.first).filter(|first| first.start < cursor.split);
                suffix = first.map_or(EMPTY, |first| first.suffix);
            }
            self.closings[index].window(suffix, cursor.prefix, Step::Sliding(self.id));
            self.drop_before(following.start, index, cursor);
        }
        while let Some(link) = self.sealed.pop_before(&mut trail.sealed, following.start) {
            self.slots.release(link.cell.slot);
            self.slots.release(link.suffix);
        }
    }

    #[inline(always)]
    fn drop_before(&mut self, time: i64, index: usize, cursor: &mut Cursor) {
        while let Some(&link) = self.sealed.get(cursor.first).filter(|link| link.start < time) {
            (cursor.first, cursor.held) = (link.newer, cursor.held - 1);
            if self.reaches[index].slides {
                self.closings[index].steps.push(Step::Leave(self.id));
            }
            // The prefix cannot give a pane back.
            if link.start >= cursor.split {
                self.slots.release(std::mem::replace(&mut cursor.prefix, EMPTY));
                cursor.split = NEVER;
            }
        }
    }

    /// Brings the cursor up to `window`. The panes from `new` to `newest` were sealed for it.
    #[inline(always)]
    fn merge(&mut self, window: Window, mut new: LinkId, newest: LinkId, index: usize, cursor: &mut Cursor) {
        let block = self.reaches[index].steps.map_or(self.plan.size, |steps| steps * self.plan.step);
        let split = match window.end.saturating_sub(window.end.rem_euclid(block)) {
            _ if self.plan.cumulative && self.reaches[index].steps.is_none() => window.start,
            split if split > window.start => split,
            // Cut short by a close.
            _ => window.end,
        };
        if split != cursor.split {
            new = self.start_block(split, newest, index, cursor);
        }
        for link in self.sealed.onwards(new) {
            if cursor.prefix == EMPTY {
                cursor.prefix = self.slots.take();
            }
            self.closings[index].merges.push([cursor.prefix, cursor.prefix, link.cell.slot]);
        }
    }

    /// Plans the suffixes of the cursor's panes before `split`, and gives the first of the others.
    fn start_block(&mut self, split: i64, newest: LinkId, index: usize, cursor: &mut Cursor) -> LinkId {
        self.slots.release(std::mem::replace(&mut cursor.prefix, EMPTY));
        let (mut chain, mut rest) = (Chain { next: newest, left: cursor.held, later: EMPTY }, NO_LINK);
        while let Some(link) = self.sealed.get(chain.next).filter(|link| chain.left > 0 && link.start >= split) {
            (rest, chain.next, chain.left) = (chain.next, link.older, chain.left - 1);
        }
        // A suffix that an earlier window has read must be merged again in its turn, and no sooner.
        if chain.left < 16 || self.sealed.get(cursor.first).is_some_and(|first| first.start < cursor.furthest) {
            chain.plan_from(NEVER, self.sealed, &mut self.closings[index].merges);
        } else {
            self.chains[index].push(chain);
        }
        (cursor.split, cursor.furthest) = (split, cursor.furthest.max(split));
        rest
    }
}
