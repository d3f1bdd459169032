//! How often each value occurs in a sliding window, for `nunique` and `mode`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

use crate::value::Value;

pub(super) struct Counts<V> {
    counts: HashMap<V, usize>,
    /// For `mode`. Each repeated value has an entry at least as high as its count; the rest are
    /// corrected when they reach the top.
    leaders: Option<BinaryHeap<(usize, Reverse<V>)>>,
}

/// The distinct values of a sorted run, and how often each occurs.
pub(super) fn distinct<V: Value>(sorted: &[V]) -> impl Iterator<Item = (&V, usize)> {
    sorted.chunk_by(|a, b| a == b).map(|same| (&same[0], same.len()))
}

impl<V: Value> Counts<V> {
    pub fn new(with_mode: bool) -> Self {
        Self { counts: HashMap::new(), leaders: with_mode.then(BinaryHeap::new) }
    }

    pub fn enter(&mut self, sorted: &[V]) {
        for (value, more) in distinct(sorted) {
            self.add(value, more);
        }
    }

    #[inline]
    pub fn add(&mut self, value: &V, times: usize) {
        let count = self.counts.entry(value.clone()).or_default();
        *count += times;
        if let Some(leaders) = self.leaders.as_mut().filter(|_| *count > 1) {
            leaders.push((*count, Reverse(value.clone())));
        }
        if let Some(leaders) = self.leaders.as_mut().filter(|leaders| leaders.len() > 2 * self.counts.len() + 64) {
            let repeated = self.counts.iter().filter(|(_, count)| **count > 1);
            *leaders = repeated.map(|(value, &count)| (count, Reverse(value.clone()))).collect();
        }
    }

    pub fn leave(&mut self, sorted: &[V]) {
        for (value, fewer) in distinct(sorted) {
            if let Entry::Occupied(mut count) = self.counts.entry(value.clone()) {
                *count.get_mut() -= fewer;
                if *count.get() == 0 {
                    count.remove();
                }
            }
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&V, usize)> {
        self.counts.iter().map(|(value, &count)| (value, count))
    }

    pub fn len(&self) -> usize {
        self.counts.len()
    }

    /// The least of the most frequent values, or `None` if no value is repeated.
    pub fn repeated_mode(&mut self) -> Option<V> {
        let leaders = self.leaders.as_mut()?;
        loop {
            let mut top = leaders.peek_mut()?;
            match self.counts.get(&top.1.0) {
                Some(&count) if count == top.0 => return Some(top.1.0.clone()),
                Some(&count) if count > 1 => top.0 = count,
                _ => drop(PeekMut::pop(top)),
            }
        }
    }

    pub fn bytes(&self) -> usize {
        let leaders = |leaders: &BinaryHeap<(usize, Reverse<V>)>| {
            leaders.capacity() * size_of::<(usize, V)>()
                + leaders.iter().map(|(_, Reverse(value))| value.heap_bytes()).sum::<usize>()
        };
        self.counts.allocation_size()
            + self.counts.keys().map(V::heap_bytes).sum::<usize>()
            + self.leaders.as_ref().map_or(0, leaders)
    }
}
