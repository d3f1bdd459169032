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

use super::track::{Event, Track};
use crate::aggregate::{Merge, Moves, Scan, Slot, TRASH};
use crate::plan::Length;

/// The slot whose state is always empty when merges are made.
pub(super) const EMPTY: Slot = TRASH;

/// From so many events, a block is worth searching for neighbouring slots.
const LONG_BLOCK: usize = 32;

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

    /// Adds to `moves` what `window` needs. `prefix` is the key's slot.
    #[inline(always)]
    pub fn advance(&mut self, window: &Located, track: &Track, prefix: Slot, moves: &mut Moves) -> Halves {
        let Range { start, end } = window.events;
        if window.end() > self.block_end {
            self.seal(window, track, moves);
        }
        // The prefix of an unbounded window is never begun anew, and may have events that were given no index.
        let has_prefix = self.after > self.split || window.length == Length::Unbounded;
        let mut earlier = if has_prefix { prefix } else { EMPTY };
        for event in track.range(self.after..end) {
            moves.merges.push(Merge { to: prefix, earlier, later: event.slot });
            earlier = prefix;
        }
        self.after = end;
        Halves { suffix: if start < self.split { track.at(start).slot } else { EMPTY }, prefix: earlier }
    }

    /// Opens the block in which `window` ends.
    #[inline(always)]
    fn seal(&mut self, window: &Located, track: &Track, moves: &mut Moves) {
        let split = window.split(track);
        let events = track.range(window.events.start..split);
        if events.len() >= LONG_BLOCK {
            scan_back(events, moves);
        } else {
            let merge = |pair: &[Event]| Merge { to: pair[0].slot, earlier: pair[0].slot, later: pair[1].slot };
            moves.merges.extend(events.windows(2).rev().map(merge));
        }
        *self = Self { split, after: split, block_end: window.block_end() };
    }
}

/// Seals a long block. All keys do so at once, and a list of each merge would then be as long as all their tracks.
#[inline(never)]
fn scan_back(events: &[Event], moves: &mut Moves) {
    let Some((last, earlier)) = events.split_last() else { return };
    let merges_before = moves.merges.len() as u32;
    let mut later = last.slot;
    for neighbours in earlier.chunk_by(|a, b| a.slot + 1 == { b.slot }).rev() {
        let first = neighbours[0].slot;
        moves.scans.push(Scan { merges_before, slots: first..first + neighbours.len() as Slot, later });
        later = first;
    }
}
