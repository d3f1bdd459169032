//! The keys that wait for the stream's watermark, by the window end that they wait for.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use hashbrown::HashMap;

use crate::key::KeyId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Timer {
    pub end: i64,
    pub tie: u64,
    pub key: KeyId,
}

/// A priority queue in two levels. Timers wait unsorted in buckets of nearby ends, and a bucket is
/// sorted once, when it comes due. On a grid it mostly is sorted already.
pub(super) struct Timers {
    shift: u32,
    waiting: HashMap<i64, Vec<Timer>>,
    numbers: BinaryHeap<Reverse<i64>>,
    /// An emptied bucket, for its memory.
    spare: Vec<Timer>,
    /// The bucket that is due: its number, its timers in order, and those that joined it since.
    bucket: i64,
    due: VecDeque<Timer>,
    joined: BinaryHeap<Reverse<Timer>>,
}

impl Timers {
    /// Buckets are about `width` ticks wide.
    pub fn new(width: i64) -> Self {
        Self {
            shift: width.max(1).ilog2(),
            waiting: HashMap::new(),
            numbers: BinaryHeap::new(),
            spare: vec![],
            bucket: 0,
            due: VecDeque::new(),
            joined: BinaryHeap::new(),
        }
    }

    fn is_between_buckets(&self) -> bool {
        self.due.is_empty() && self.joined.is_empty()
    }

    #[inline]
    pub fn push(&mut self, timer: Timer) {
        let bucket = timer.end >> self.shift;
        if bucket <= self.bucket && !self.is_between_buckets() {
            self.joined.push(Reverse(timer));
        } else {
            let timers = self.waiting.entry(bucket).or_default();
            if timers.is_empty() {
                self.numbers.push(Reverse(bucket));
                *timers = std::mem::take(&mut self.spare);
            }
            timers.push(timer);
        }
    }

    /// The least timer, if its end is at most `mark`.
    #[inline]
    pub fn peek(&mut self, mark: i64) -> Option<Timer> {
        if self.is_between_buckets() {
            self.numbers.peek().filter(|Reverse(first)| *first <= mark >> self.shift)?;
            let (bucket, mut timers) = self.waiting.remove_entry(&self.numbers.pop()?.0)?;
            // One wide key is compared without a branch.
            timers.sort_by_key(|timer| i128::from(timer.end) << 64 | i128::from(timer.tie));
            (self.bucket, self.spare) = (bucket, std::mem::replace(&mut self.due, timers.into()).into());
        }
        let least = self.due.front().into_iter().chain(self.joined.peek().map(|Reverse(timer)| timer)).min();
        least.copied().filter(|timer| timer.end <= mark)
    }

    /// The key of a timer that is about this far from the front.
    #[inline]
    pub fn upcoming(&self, ahead: usize) -> Option<KeyId> {
        self.due.get(ahead).map(|timer| timer.key)
    }

    /// Removes `timer`, which `peek` has just given.
    #[inline]
    pub fn pop(&mut self, timer: Timer) {
        if self.due.front() == Some(&timer) {
            self.due.pop_front();
        } else {
            self.joined.pop();
        }
    }

    pub fn bytes(&self) -> usize {
        (self.waiting.values().map(Vec::capacity).sum::<usize>()
            + self.spare.capacity()
            + self.due.capacity()
            + self.joined.capacity())
            * size_of::<Timer>()
    }
}
