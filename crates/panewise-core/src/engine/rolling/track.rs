//! One key's events, in order of time and then arrival. Each has an index, which counts from the key's first.

use std::ops::Range;

use crate::aggregate::{Slot, TRASH};
use crate::prefetch::prefetch_address;
use crate::size::allocated;

/// So many events are compared at once, which leaves no branch to mispredict.
const AT_ONCE: usize = 4;

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub(super) struct Event {
    pub time: i64,
    pub slot: Slot,
}

impl Event {
    /// Leaves it with none.
    pub fn take_slot(&mut self) -> Slot {
        let slot = self.slot;
        self.slot = TRASH;
        slot
    }
}

#[derive(Default)]
pub(super) struct Track {
    /// Those before `oldest` have left, and are removed once that is worth the copy.
    events: Vec<Event>,
    /// The index of the first of `events`.
    base: usize,
    oldest: usize,
}

impl Track {
    /// The first of `events` has the index `oldest`.
    pub fn of(events: Vec<Event>, oldest: usize) -> Self {
        Self { events, base: oldest, oldest }
    }

    /// How many events there have been.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.base + self.events.len()
    }

    /// The index of the first event that has not left.
    #[inline(always)]
    pub fn oldest(&self) -> usize {
        self.oldest
    }

    #[inline(always)]
    pub fn at(&self, index: usize) -> Event {
        self.events[index - self.base]
    }

    #[inline(always)]
    pub fn range(&self, indices: Range<usize>) -> &[Event] {
        &self.events[indices.start - self.base..indices.end - self.base]
    }

    /// Those from the index `first` on.
    pub fn onwards_mut(&mut self, first: usize) -> &mut [Event] {
        &mut self.events[first - self.base..]
    }

    /// Asks for the events from the index `first` on.
    #[inline(always)]
    pub fn prefetch(&self, first: usize) {
        // They may be the next that will be pushed.
        let first = self.events.as_ptr().wrapping_add(first.saturating_sub(self.base));
        for line in 0..3 {
            prefetch_address(first.cast::<u8>().wrapping_add(64 * line));
        }
    }

    /// They are in order, and no event that it has may be later.
    #[inline(always)]
    pub fn extend(&mut self, events: impl IntoIterator<Item = Event>) {
        self.events.extend(events);
    }

    /// Puts `event` after all that are not later, and gives its index.
    pub fn insert(&mut self, event: Event) -> usize {
        let is_last = self.events.last().is_none_or(|last| last.time <= event.time);
        let index = if is_last { self.count() } else { self.seek(event.time.saturating_add(1), self.oldest) };
        self.events.insert(index - self.base, event);
        index
    }

    /// The index of the first event from `from` on whose time is `time` or later. It costs the logarithm of the way.
    #[inline(always)]
    pub fn seek(&self, time: i64, from: usize) -> usize {
        let rest = &self.events[from - self.base..];
        let count_earlier = |events: &[Event]| events.iter().filter(|event| event.time < time).count();
        from + match rest.first_chunk::<AT_ONCE>() {
            Some([.., last]) if last.time < time => gallop(rest, time),
            Some(next) => count_earlier(next),
            None => count_earlier(rest),
        }
    }

    /// Has the events before the index `oldest` leave, and shows them to `release`.
    #[inline]
    pub fn retire(&mut self, oldest: usize, release: impl FnOnce(&[Event])) {
        release(self.range(self.oldest..oldest));
        self.oldest = oldest;
        let left = oldest - self.base;
        if 2 * left >= self.events.len() {
            self.events.drain(..left);
            self.base = oldest;
            // A list that is refilled at every step must keep its room, and one that a burst grew must not.
            if self.events.capacity() > 8 * (left + self.events.len()) + 64 {
                self.events.shrink_to(2 * self.events.len());
            }
        }
    }

    pub fn bytes(&self) -> usize {
        allocated::<Event>(self.events.capacity())
    }
}

/// How many of `events` are before `time`. The first few are.
fn gallop(events: &[Event], time: i64) -> usize {
    // A probe that is answered on arrival is mostly the newest row.
    if events.last().is_some_and(|last| last.time < time) {
        return events.len();
    }
    let mut passed = AT_ONCE;
    while events.get(2 * passed - 1).is_some_and(|event| event.time < time) {
        passed *= 2;
    }
    passed + events[passed..events.len().min(2 * passed)].partition_point(|event| event.time < time)
}
