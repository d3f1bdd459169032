//! Rows that wait for the watermark, in order of time and then arrival.

use std::cmp::{Ordering, Reverse};
use std::collections::{BinaryHeap, VecDeque};

use crate::aggregate::Slot;
use crate::deque;
use crate::key::KeyId;
use crate::size::allocated;

#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    pub time: i64,
    /// In the whole input.
    pub number: u64,
    pub key: KeyId,
    pub slot: Slot,
}

impl Row {
    /// No two rows have the same. One wide number is compared without a branch.
    #[inline(always)]
    fn place(&self) -> i128 {
        i128::from(self.time) << 64 | i128::from(self.number)
    }
}

impl Ord for Row {
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        self.place().cmp(&other.place())
    }
}

impl PartialOrd for Row {
    #[inline(always)]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Row {
    fn eq(&self, other: &Self) -> bool {
        self.place() == other.place()
    }
}

impl Eq for Row {}

/// A heap of more rows than this no longer stays in the cache.
const SMALL_HEAP: usize = 4096;

/// A row that comes in order costs a constant, and any other a logarithm.
#[derive(Default)]
pub(super) struct Queue {
    in_order: VecDeque<Row>,
    stragglers: BinaryHeap<Reverse<Row>>,
}

impl Queue {
    /// `rows` may be in any order.
    pub fn of(mut rows: Vec<Row>) -> Self {
        rows.sort();
        Self { in_order: rows.into(), stragglers: BinaryHeap::new() }
    }

    #[inline(always)]
    pub fn push(&mut self, row: Row) {
        match self.in_order.back() {
            Some(last) if row < *last => self.stragglers.push(Reverse(row)),
            _ => self.in_order.push_back(row),
        }
    }

    #[inline]
    pub fn extend(&mut self, rows: impl Iterator<Item = Row>) {
        let known = self.in_order.len();
        self.in_order.extend(rows);
        if !self.in_order.range(known.saturating_sub(1)..).is_sorted() {
            for row in self.in_order.split_off(known) {
                self.push(row);
            }
        }
    }

    /// A straggler comes before the last of the others, so there is none without them.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.in_order.is_empty()
    }

    pub fn len(&self) -> usize {
        self.in_order.len() + self.stragglers.len()
    }

    #[inline(always)]
    pub fn first(&self) -> Option<Row> {
        let first = *self.in_order.front()?;
        Some(self.stragglers.peek().map_or(first, |Reverse(straggler)| first.min(*straggler)))
    }

    /// Takes the first row, if it passes `test`.
    #[inline(always)]
    pub fn pop_if(&mut self, test: impl FnOnce(&Row) -> bool) -> Option<Row> {
        let first = self.in_order.front()?;
        match self.stragglers.peek() {
            Some(Reverse(straggler)) if straggler < first => test(straggler).then(|| self.pop_straggler())?,
            _ => test(first).then(|| self.in_order.pop_front())?,
        }
    }

    /// Takes the rows that pass `test`, which are the first, and gives them to `visit` in runs.
    #[inline]
    pub fn pop_while(&mut self, test: impl Fn(&Row) -> bool, mut visit: impl FnMut(&[Row])) {
        if !self.stragglers.is_empty() {
            return visit(&Vec::from_iter(std::iter::from_fn(|| self.pop_if(&test))));
        }
        let count = self.in_order.partition_point(test);
        for run in deque::leading(&self.in_order, count) {
            visit(run);
        }
        self.in_order.drain(..count);
    }

    /// The first row, which is a straggler. Once most rows are, sorting costs no more for each than the heap would.
    #[inline]
    fn pop_straggler(&mut self) -> Option<Row> {
        if self.stragglers.len() <= SMALL_HEAP.max(self.in_order.len()) {
            return self.stragglers.pop().map(|Reverse(row)| row);
        }
        self.settle();
        self.in_order.pop_front()
    }

    /// In no order.
    pub fn rows(&self) -> impl Iterator<Item = Row> + Clone {
        self.in_order.iter().chain(self.stragglers.iter().map(|Reverse(row)| row)).copied()
    }

    /// Sorts the stragglers in, which is much quicker than taking each from the heap.
    pub fn settle(&mut self) {
        if !self.stragglers.is_empty() {
            let Self { in_order, stragglers } = std::mem::take(self);
            let mut rows = Vec::from(in_order);
            rows.extend(stragglers.into_iter().map(|Reverse(row)| row));
            *self = Self::of(rows);
        }
    }

    /// Orders the rows of each time by `rank`. No row may be pushed afterwards.
    pub fn break_ties(&mut self, rank: impl Fn(KeyId) -> u64) {
        self.settle();
        let ties = self.in_order.make_contiguous().chunk_by_mut(|a, b| a.time == b.time);
        for tied in ties {
            tied.sort_by_key(|row| rank(row.key));
        }
    }

    /// Gives back the room that a burst took.
    #[inline]
    pub fn trim(&mut self) {
        deque::trim(&mut self.in_order);
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + allocated::<Row>(self.in_order.capacity()) + allocated::<Row>(self.stragglers.capacity())
    }
}

pub(super) fn sorted(rows: impl Iterator<Item = Row>) -> Vec<Row> {
    Queue::of(rows.collect()).in_order.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_leave_in_order_when_a_large_heap_is_sorted_among_pushes() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let mut queue = Queue::default();
        let mut expected = std::collections::BTreeSet::new();
        for burst in 0..4 {
            for number in 0..2 * SMALL_HEAP as u64 {
                let row = Row { time: rng.i64(0..999), number: burst << 32 | number, key: 0, slot: 0 };
                queue.push(row);
                expected.insert(row);
            }
            assert_eq!(queue.pop_if(|_| false), None);
            for _ in 0..SMALL_HEAP {
                assert_eq!(queue.pop_if(|_| true), expected.pop_first());
            }
        }
        assert_eq!(queue.len(), expected.len());
    }
}
