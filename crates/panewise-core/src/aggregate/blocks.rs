//! One key's events in a rolling window, as merged states. `moves.rs` has the picture.
//!
//! An event is merged three times however long the window is: into its block's prefix, into a suffix, and
//! into a result. Nothing is subtracted.

use std::collections::VecDeque;

use super::moves::{Manner, Part};
use crate::prefetch::prefetch;

#[derive(Default)]
pub(super) struct Blocks<S> {
    /// The open block's events, merged.
    prefix: S,
    /// Empty if windows have no start. An event of a sealed block is merged with the rest of that block.
    events: VecDeque<S>,
    /// How many of them are of sealed blocks.
    sealed: usize,
    /// Where windows are revisited, the prefix as it was after each event.
    prefixes: VecDeque<S>,
}

/// How many of a key's saved states are of each kind. The first is its prefix.
pub(super) struct Counts {
    pub sealed: usize,
    pub prefixes: usize,
}

impl<S: Clone + Default> Blocks<S> {
    #[inline(always)]
    pub fn enter(&mut self, events: impl Iterator<Item = S>, manner: Manner, merge: impl Fn(&S, &S) -> S) {
        // A local prefix lives in registers.
        let mut prefix = std::mem::take(&mut self.prefix);
        for event in events {
            prefix = merge(&prefix, &event);
            if !manner.is_unbounded {
                self.events.push_back(event);
            }
            if manner.revisits {
                self.prefixes.push_back(prefix.clone());
            }
        }
        self.prefix = prefix;
    }

    #[inline(always)]
    pub fn leave(&mut self, count: usize, manner: Manner) {
        if !manner.is_unbounded {
            self.events.drain(..count);
            self.sealed = self.sealed.saturating_sub(count);
        }
        if manner.revisits {
            self.prefixes.drain(..count);
        }
    }

    #[inline]
    pub fn seal(&mut self, merge: impl Fn(&S, &S) -> S) {
        let mut later = S::default();
        for event in self.events.range_mut(self.sealed..).rev() {
            later = merge(event, &later);
            *event = later.clone();
        }
        self.sealed = self.events.len();
        self.prefix = S::default();
        trim(&mut self.events);
    }

    /// The state of all the events.
    #[inline(always)]
    pub fn whole(&self, merge: impl Fn(&S, &S) -> S) -> S {
        match self.events.front().filter(|_| self.sealed > 0) {
            Some(suffix) => merge(suffix, &self.prefix),
            None => self.prefix.clone(),
        }
    }

    /// Asks for both ends of its events, which were last touched many other keys ago.
    #[inline(always)]
    pub fn prefetch(&self) {
        let per_line = (64 / size_of::<S>()).max(1);
        for line in 0..3 {
            prefetch(self.events.get(line * per_line));
        }
        prefetch(self.events.back());
    }

    pub fn part(&self, part: Part, merge: impl Fn(&S, &S) -> S) -> S {
        let empty = S::default();
        let suffix = if part.has_suffix { &self.events[part.older] } else { &empty };
        let prefix = if part.has_prefix { &self.prefixes[self.prefixes.len() - 1 - part.newer] } else { &empty };
        merge(suffix, prefix)
    }

    pub fn states(&self) -> impl Iterator<Item = &S> {
        std::iter::once(&self.prefix).chain(&self.events).chain(&self.prefixes)
    }

    pub fn counts(&self) -> Counts {
        Counts { sealed: self.sealed, prefixes: self.prefixes.len() }
    }

    /// The inverse of [`states`](Self::states).
    pub fn of(mut events: VecDeque<S>, counts: Counts) -> Self {
        let prefix = events.pop_front().unwrap_or_default();
        let prefixes = events.split_off(events.len() - counts.prefixes);
        Self { prefix, events, sealed: counts.sealed, prefixes }
    }

    /// Without what the states themselves point to.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + (self.events.capacity() + self.prefixes.capacity()) * size_of::<S>()
    }
}

/// Gives back the room that a burst took.
#[inline]
pub(crate) fn trim<T>(queue: &mut VecDeque<T>) {
    if queue.capacity() > 8 * queue.len() + 64 {
        queue.shrink_to(2 * queue.len());
    }
}
