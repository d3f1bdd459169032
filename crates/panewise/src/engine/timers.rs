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

impl Timer {
    /// One wide number is compared without a branch.
    #[inline]
    fn order(&self) -> i128 {
        i128::from(self.end) << 64 | i128::from(self.tie)
    }
}

/// A priority queue. Timers that are set in order, as those of new windows are, only stand in line.
/// The others wait unsorted in buckets of nearby ends, and a bucket is sorted once, when it comes due.
pub(super) struct Timers {
    line: VecDeque<Timer>,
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
            line: VecDeque::new(),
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
        if self.line.back().is_none_or(|last| last.order() <= timer.order()) {
            self.line.push_back(timer);
        } else if bucket <= self.bucket && !self.is_between_buckets() {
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
    #[inline(always)]
    pub fn peek(&mut self, mark: i64) -> Option<Timer> {
        if self.is_between_buckets() && self.numbers.peek().is_some_and(|Reverse(first)| *first <= mark >> self.shift) {
            self.open_bucket();
        }
        let lesser = |a: Option<&Timer>, b: Option<Timer>| match (a, b) {
            (Some(a), Some(b)) if b.order() < a.order() => Some(b),
            (a, b) => a.copied().or(b),
        };
        let least =
            lesser(self.line.front(), lesser(self.due.front(), self.joined.peek().map(|Reverse(timer)| *timer)));
        least.filter(|timer| timer.end <= mark)
    }

    fn open_bucket(&mut self) {
        let first = self.numbers.pop().and_then(|Reverse(first)| self.waiting.remove_entry(&first));
        let Some((bucket, mut timers)) = first else { return };
        timers.sort_by_key(Timer::order);
        (self.bucket, self.spare) = (bucket, std::mem::replace(&mut self.due, timers.into()).into());
    }

    /// The key of a timer that is about this far behind `timer`, which `peek` has just given.
    #[inline(always)]
    pub fn upcoming(&self, timer: Timer) -> impl Fn(usize) -> Option<KeyId> {
        let queue = if self.line.front() == Some(&timer) { &self.line } else { &self.due };
        |ahead| queue.get(ahead).map(|timer| timer.key)
    }

    /// Removes `timer`, which `peek` has just given.
    #[inline(always)]
    pub fn pop(&mut self, timer: Timer) {
        if self.line.front() == Some(&timer) {
            self.line.pop_front();
        } else if self.due.front() == Some(&timer) {
            self.due.pop_front();
        } else {
            self.joined.pop();
        }
    }

    pub fn bytes(&self) -> usize {
        (self.waiting.values().map(Vec::capacity).sum::<usize>()
            + self.line.capacity()
            + self.spare.capacity()
            + self.due.capacity()
            + self.joined.capacity())
            * size_of::<Timer>()
    }
}
