//! The merges for windows that only move forward.
//!
//! A key's events are cut into blocks as long as a window. A window is then the *suffix* of one block and the
//! *prefix* of the next:
//!
//! ```text
//!             sealed block      open block
//! events      a b c d e f   |   g h i
//! window          c d e f       g h i
//! ```
//!
//! The prefix grows in a slot of the key's. When a block is sealed, one scan backwards turns each event's state into
//! that of its suffix. So an event is merged at most twice, and a window once, however long it is.
//!
//! A block begins at a multiple of the length, in time or in the key's count of events. So the order in which floats
//! are added follows from the window alone.

use std::ops::Range;

use super::track::Track;
use crate::aggregate::{Merge, Slot, TRASH};
use crate::huge;
use crate::plan::Length;

/// The slot whose state is always empty when merges are made.
pub(super) const EMPTY: Slot = TRASH;

/// The two slots whose merge is a window.
#[derive(Clone, Copy)]
pub(super) struct Halves {
    pub suffix: Slot,
    pub prefix: Slot,
}

impl Halves {
    pub const EMPTY: Self = Self { suffix: EMPTY, prefix: EMPTY };
}

/// A window of one key that has events.
pub(super) struct Located {
    pub events: Range<usize>,
    pub length: Length,
    /// It holds the times before this.
    pub limit: i64,
}

impl Located {
    /// Where it ends, in the terms that blocks are counted in.
    #[inline(always)]
    fn end(&self) -> i64 {
        if let Length::Ticks(_) = self.length { self.limit } else { self.events.end as i64 }
    }

    /// Where the block begins in which it ends.
    #[inline(always)]
    pub fn block_start(&self) -> i64 {
        match self.length {
            Length::Ticks(length) | Length::Rows(length) => {
                let last = self.end() - 1;
                last.saturating_sub(last.rem_euclid(length))
            }
            Length::Unbounded => i64::MIN,
        }
    }

    /// Where that block ends.
    #[inline(always)]
    fn block_end(&self) -> i64 {
        match self.length {
            Length::Ticks(length) | Length::Rows(length) => {
                let last = self.end() - 1;
                last.saturating_add(length - last.rem_euclid(length))
            }
            Length::Unbounded => i64::MAX,
        }
    }

    /// Where an event lies, in the terms that blocks are counted in.
    #[inline(always)]
    pub fn place_of(&self, index: usize, track: &Track) -> i64 {
        if let Length::Ticks(_) = self.length { track.at(index).time } else { index as i64 }
    }

    /// The index of the first event of its prefix.
    #[inline(always)]
    fn split(&self, track: &Track) -> usize {
        match self.length {
            Length::Ticks(_) => track.seek(self.block_start(), self.events.start),
            Length::Rows(_) | Length::Unbounded => self.block_start().max(0) as usize,
        }
    }
}

/// One key's open block.
#[derive(Clone, Copy)]
pub(super) struct Sweep {
    /// The events that the key's prefix is of.
    pub split: usize,
    pub after: usize,
    /// A time, or an index if windows count rows.
    pub block_end: i64,
}

impl Sweep {
    pub const NEW: Self = Self { split: 0, after: 0, block_end: i64::MIN };

    /// Adds to `merges` what `window` needs. `prefix` is the key's slot.
    #[inline(always)]
    pub fn advance(&mut self, window: &Located, track: &Track, prefix: Slot, merges: &mut Vec<Merge>) -> Halves {
        let Range { start, end } = window.events;
        if window.end() > self.block_end {
            self.seal(window, track, merges);
        }
        // The prefix of an unbounded window is never begun anew, and may have events that were given no index.
        let has_prefix = self.after > self.split || window.length == Length::Unbounded;
        let mut earlier = if has_prefix { prefix } else { EMPTY };
        for event in track.range(self.after..end) {
            merges.push(Merge { to: prefix, earlier, later: event.slot });
            earlier = prefix;
        }
        self.after = end;
        Halves { suffix: if start < self.split { track.at(start).slot } else { EMPTY }, prefix: earlier }
    }

    /// Opens the block in which `window` ends.
    #[inline(always)]
    fn seal(&mut self, window: &Located, track: &Track, merges: &mut Vec<Merge>) {
        let split = window.split(track);
        // All keys seal a block of time at once, so one step may list a merge for every event that is kept.
        huge::reserve(merges, merges.len() + split.saturating_sub(window.events.start));
        let pairs = track.range(window.events.start..split).windows(2).rev();
        merges.extend(pairs.map(|pair| Merge { to: pair[0].slot, earlier: pair[0].slot, later: pair[1].slot }));
        *self = Self { split, after: split, block_end: window.block_end() };
    }
}
