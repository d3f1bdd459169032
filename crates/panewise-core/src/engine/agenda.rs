//! Finding, in order, the keys that have something for the stream's watermark to close.
//!
//! Keys have no timers. The agenda sweeps over all keys now and then, and sorts the soonest half
//! of their deadlines: those up to its *horizon*. Until the watermark gets there, it need only hear
//! of a deadline that appears before the horizon. Each sweep is paid for by the deadlines that it
//! finds, and a job that the stream's watermark never reaches pays nothing.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use crate::key::KeyId;
use crate::order::sorted_by_number;
use crate::threads::Threads;
use crate::watermark::NEVER;

/// The end and the tie of the next thing that a key has to close.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Deadline {
    pub end: i64,
    pub tie: u64,
    pub key: KeyId,
}

impl Deadline {
    /// A number that is less for a later one, and is compared without a branch. No two keys have the same tie.
    #[inline(always)]
    fn urgency(&self) -> u128 {
        u128::from(self.end.abs_diff(i64::MAX)) << 64 | u128::from(!self.tie)
    }
}

/// How many keys a sweep looks at to choose its horizon.
const SAMPLE: usize = 256;

pub(super) struct Agenda {
    /// Every deadline up to here is listed, or an earlier one of its key is.
    horizon: i64,
    /// What the last sweep found, latest first.
    swept: Vec<Deadline>,
    added: BinaryHeap<Reverse<Deadline>>,
    /// With more in `added`, another sweep is cheaper.
    most_added: usize,
}

impl Agenda {
    pub fn new() -> Self {
        Self { horizon: NEVER, swept: vec![], added: BinaryHeap::new(), most_added: 0 }
    }

    /// Forgets all that it has listed, for when deadlines have changed without its being told.
    pub fn reset(&mut self) {
        self.horizon = NEVER;
        self.swept.clear();
        self.added.clear();
    }

    /// Whether it has to be told of any deadline at all.
    #[inline]
    pub fn is_listening(&self) -> bool {
        self.horizon != NEVER
    }

    /// Tells it of a deadline that is new, or sooner than it was. One that moves later needs no telling.
    #[inline]
    pub fn note(&mut self, deadline: Deadline) {
        if deadline.end <= self.horizon {
            self.added.push(Reverse(deadline));
            if self.added.len() > self.most_added {
                self.reset();
            }
        }
    }

    /// What has the soonest deadline, if that ends by `mark`. `current` gives what each key below `key_limit` has to
    /// close next. It stays the soonest until the caller has closed it.
    #[inline(always)]
    pub fn first<T: Copy + Into<Deadline>>(
        &mut self,
        mark: i64,
        key_limit: usize,
        mut current: impl FnMut(KeyId) -> Option<T>,
    ) -> Option<T> {
        loop {
            let added = self.added.peek().map(|Reverse(added)| *added);
            let swept = self.swept.last().copied().filter(|swept| added.is_none_or(|added| *swept <= added));
            let Some(listed) = swept.or(added) else {
                if self.horizon >= mark {
                    return None;
                }
                self.sweep(key_limit, &mut current);
                continue;
            };
            if listed.end > mark {
                return None;
            }
            let now = current(listed.key);
            if now.map(T::into) == Some(listed) {
                return now;
            }
            match swept {
                Some(_) => drop(self.swept.pop()),
                None => drop(self.added.pop()),
            }
            if let Some(now) = now {
                self.note(now.into());
            }
        }
    }

    /// Tells it that the key's deadline is now `end` at the soonest. That saves asking for it, if the key was the first.
    #[inline(always)]
    pub fn postpone(&mut self, key: KeyId, end: i64) {
        self.swept.pop_if(|first| first.key == key && end > self.horizon);
    }

    /// The key that is likely to come this many after the first, for prefetching.
    #[inline]
    pub fn upcoming(&self, ahead: usize) -> Option<KeyId> {
        self.swept.get(self.swept.len().wrapping_sub(ahead)).map(|deadline| deadline.key)
    }

    #[inline(never)]
    fn sweep<T: Into<Deadline>>(&mut self, key_limit: usize, current: &mut impl FnMut(KeyId) -> Option<T>) {
        let keys = 0..key_limit as KeyId;
        let sample = keys.clone().step_by(key_limit.div_ceil(SAMPLE).max(1));
        let mut ends: Vec<_> = sample.filter_map(&mut *current).map(|next| next.into().end).collect();
        // Half of a few deadlines would not pay for the sweep, so then all are listed.
        let chosen = (ends.len() / 2).max(SAMPLE / 16);
        self.horizon = if chosen < ends.len() { *ends.select_nth_unstable(chosen).1 } else { i64::MAX };
        self.most_added = key_limit / 2 + SAMPLE;
        let mut found = Vec::with_capacity(key_limit / 2);
        for key in keys {
            let Some(deadline) = current(key).map(T::into) else { continue };
            // Half are kept, which no branch could predict.
            found.push(deadline);
            found.truncate(found.len() - usize::from(deadline.end > self.horizon));
        }
        self.swept = sorted_by_number(&found, Deadline::urgency, |_, _| Ordering::Equal, Threads::One);
    }

    pub fn bytes(&self) -> usize {
        (self.swept.capacity() + self.added.capacity()) * size_of::<Deadline>()
    }
}
