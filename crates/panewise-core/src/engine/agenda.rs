//! Finding, in order, the keys that have something for the stream's watermark to close.
//!
//! Keys have no timers. The agenda sweeps over all keys now and then, and sorts the soonest half
//! of their deadlines: those up to its *horizon*. Until the watermark gets there, it need only hear
//! of a deadline that appears before the horizon. Each sweep is paid for by the deadlines that it
//! finds, and a job that the stream's watermark never reaches pays nothing.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::key::KeyId;
use crate::watermark::NEVER;

/// The end and the tie of the next thing that a key has to close.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Deadline {
    pub end: i64,
    pub tie: u64,
    pub key: KeyId,
}

impl Deadline {
    /// One wide number is compared without a branch. No two keys have the same tie.
    #[inline(always)]
    fn place(&self) -> i128 {
        i128::from(self.end) << 64 | i128::from(self.tie)
    }
}

/// Deadlines are spread evenly, so dealing them into equal ranges first takes two fifths off the time of sorting.
fn latest_first(deadlines: &[Deadline]) -> Vec<Deadline> {
    const IN_A_RANGE: usize = 8;
    let places = || deadlines.iter().map(Deadline::place);
    let Some((least, greatest)) = places().min().zip(places().max()) else { return vec![] };
    let range_bits = (deadlines.len() / IN_A_RANGE + 2).ilog2();
    let shift = (u128::BITS - greatest.abs_diff(least).leading_zeros()).saturating_sub(range_bits);
    let range_of = |deadline: &Deadline| (greatest.abs_diff(deadline.place()) >> shift) as usize;

    // For each range, where its next deadline goes.
    let mut next = vec![0; (1 << range_bits) + 1];
    for deadline in deadlines {
        next[range_of(deadline) + 1] += 1;
    }
    for range in 1..next.len() {
        next[range] += next[range - 1];
    }
    let mut sorted = deadlines.to_vec();
    for deadline in deadlines {
        let place = &mut next[range_of(deadline)];
        sorted[*place] = *deadline;
        *place += 1;
    }
    let mut start = 0;
    for end in next {
        sorted[start..end].sort_unstable_by_key(|deadline| Reverse(deadline.place()));
        start = end;
    }
    sorted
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

    /// The soonest deadline, if it ends by `mark`. `current` gives that of each key below `key_limit`.
    /// It stays the soonest until the caller has closed it.
    #[inline(always)]
    pub fn first(
        &mut self,
        mark: i64,
        key_limit: usize,
        mut current: impl FnMut(KeyId) -> Option<Deadline>,
    ) -> Option<Deadline> {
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
            if now == Some(listed) {
                return now;
            }
            match swept {
                Some(_) => drop(self.swept.pop()),
                None => drop(self.added.pop()),
            }
            if let Some(now) = now {
                self.note(now);
            }
        }
    }

    /// The key that is likely to come this many after the first, for prefetching.
    #[inline]
    pub fn upcoming(&self, ahead: usize) -> Option<KeyId> {
        self.swept.get(self.swept.len().wrapping_sub(ahead)).map(|deadline| deadline.key)
    }

    #[inline(never)]
    fn sweep(&mut self, key_limit: usize, current: &mut impl FnMut(KeyId) -> Option<Deadline>) {
        let keys = 0..key_limit as KeyId;
        let sample = keys.clone().step_by(key_limit.div_ceil(SAMPLE).max(1));
        let mut ends: Vec<_> = sample.filter_map(&mut *current).map(|deadline| deadline.end).collect();
        // Half of a few deadlines would not pay for the sweep, so then all are listed.
        let chosen = (ends.len() / 2).max(SAMPLE / 16);
        self.horizon = if chosen < ends.len() { *ends.select_nth_unstable(chosen).1 } else { i64::MAX };
        self.most_added = key_limit / 2 + SAMPLE;
        let mut found = Vec::with_capacity(key_limit / 2);
        for key in keys {
            let Some(deadline) = current(key) else { continue };
            // Half are kept, which no branch could predict.
            found.push(deadline);
            found.truncate(found.len() - usize::from(deadline.end > self.horizon));
        }
        self.swept = latest_first(&found);
    }

    pub fn bytes(&self) -> usize {
        (self.swept.capacity() + self.added.capacity()) * size_of::<Deadline>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deadlines_are_sorted_however_they_are_spread() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for count in [0, 1, 2, 9, 500] {
            for ends in [0..=0, -3..=3, 0..=1 << 30, i64::MIN..=i64::MAX] {
                let deadline = |key: KeyId| Deadline { end: rng.i64(ends.clone()), tie: rng.u64(..), key };
                let mut deadlines: Vec<_> = (0..count).map(deadline).collect();
                let sorted = latest_first(&deadlines);
                deadlines.sort_by(|a, b| b.cmp(a));
                assert_eq!(sorted, deadlines);
            }
        }
    }
}
