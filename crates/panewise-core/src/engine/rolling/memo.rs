//! The merges for windows that may end before an earlier one did, or gain an event in their middle.
//!
//! Blocks are as in `sweep.rs`, and so are the bits. But here an event has three slots: its own state, the prefix
//! that ends with it, and the suffix that begins with it. The last two are worked out when a window needs them.

use std::ops::Range;

use super::sweep::{EMPTY, Halves, Located};
use super::track::Track;
use crate::aggregate::{Merge, Slot};

pub(super) const SLOTS_PER_EVENT: Slot = 3;

/// What is added to an event's own slot for the other two.
pub(super) const PREFIX: Slot = 1;
pub(super) const SUFFIX: Slot = 2;

#[derive(Default)]
pub(super) struct Memo {
    /// By slot: whether it holds what it stands for.
    known: Vec<bool>,
}

impl Memo {
    pub fn grow(&mut self, slots: usize) {
        self.known.resize(slots, false);
    }

    pub fn knows(&self, slot: Slot) -> bool {
        self.known[slot as usize]
    }

    pub fn set(&mut self, slot: Slot, is_known: bool) {
        self.known[slot as usize] = is_known;
    }

    /// Forgets what is changed by new events, the first of which has the index `first`.
    pub fn enter(&mut self, track: &Track, first: usize) {
        for event in track.range(first..track.count()) {
            self.set(event.slot + PREFIX, false);
            self.set(event.slot + SUFFIX, false);
        }
    }

    /// Forgets the suffixes that an event may have joined, which came out of order and has the index `at`.
    pub fn reopen(&mut self, track: &Track, at: usize) {
        for event in track.range(track.oldest()..at).iter().rev() {
            if !std::mem::take(&mut self.known[(event.slot + SUFFIX) as usize]) {
                break;
            }
        }
    }

    /// Adds to `merges` what `window` needs. An unbounded one begins with an event whose prefix is known, or the first.
    pub fn locate(&mut self, window: &Located, track: &Track, merges: &mut Vec<Merge>) -> Halves {
        let Range { start, end } = window.events;
        let block_start = window.block_start();
        let is_open = |index: &usize| window.place_of(*index, track) >= block_start;
        let slot_of = |index: usize| track.at(index).slot;

        // Each search ends at the first slot that is known, so a row in order looks at few events.
        let unknown = (start..end).rev().take_while(|index| is_open(index) && !self.knows(slot_of(*index) + PREFIX));
        let first = end - unknown.count();
        let mut prefix = (start..first).next_back().filter(is_open).map_or(EMPTY, |known| slot_of(known) + PREFIX);
        for event in track.range(first..end) {
            merges.push(Merge { to: event.slot + PREFIX, earlier: prefix, later: event.slot });
            prefix = event.slot + PREFIX;
            self.set(prefix, true);
        }

        let unknown = (start..end).take_while(|index| !is_open(index) && !self.knows(slot_of(*index) + SUFFIX));
        let after = start + unknown.count();
        let known = (after..end).next().filter(|index| !is_open(index));
        let mut suffix = known.map_or(EMPTY, |known| slot_of(known) + SUFFIX);
        for event in track.range(start..after).iter().rev() {
            merges.push(Merge { to: event.slot + SUFFIX, earlier: event.slot, later: suffix });
            suffix = event.slot + SUFFIX;
            self.set(suffix, true);
        }
        Halves { suffix, prefix }
    }

    pub fn bytes(&self) -> usize {
        self.known.len()
    }
}
