//! The values of rows that lie between windows, as those outside trading hours do.

use std::collections::BTreeMap;

use super::trace::Point;
use crate::aggregate::state::Between;
use crate::key::KeyId;

/// Of the values that a key's window is the first to see, only the last can be the one before it.
pub(super) struct ValuesBetween<V> {
    /// By key, and by the end of that window.
    points: BTreeMap<(KeyId, i64), Point<V>>,
}

impl<V: Clone> ValuesBetween<V> {
    pub fn new() -> Self {
        Self { points: BTreeMap::new() }
    }

    pub fn add(&mut self, Between { key, first_end }: Between, point: Point<V>) {
        let last = self.points.entry((key, first_end)).or_insert_with(|| point.clone());
        if point.time >= last.time {
            *last = point;
        }
    }

    /// The key's values that windows up to the one ending at `end` are the first to see, each with that window's end.
    pub fn up_to(&self, key: KeyId, end: i64) -> impl Iterator<Item = (i64, &Point<V>)> {
        self.points.range((key, i64::MIN)..=(key, end)).map(|(&(_, first_end), point)| (first_end, point))
    }

    /// The last value that the window ending at `end` sees.
    pub fn last_before(&self, key: KeyId, end: i64) -> Option<Point<V>> {
        self.up_to(key, end).map(|(_, point)| point).max_by_key(|point| point.time).cloned()
    }

    /// The same for a window that closes. Later windows can need none of the values before it.
    pub fn close(&mut self, key: KeyId, end: i64) -> Option<Point<V>> {
        let last = self.last_before(key, end)?;
        self.remove(key, end);
        self.points.insert((key, end), last.clone());
        Some(last)
    }

    pub fn forget(&mut self, key: KeyId) {
        self.remove(key, i64::MAX);
    }

    fn remove(&mut self, key: KeyId, end: i64) {
        self.points.extract_if((key, i64::MIN)..=(key, end), |_, _| true).for_each(drop);
    }

    pub fn bytes(&self, heap_bytes: impl Fn(&V) -> usize) -> usize {
        // A tree's nodes are about two thirds full.
        let entry = size_of::<((KeyId, i64), Point<V>)>() * 3 / 2;
        self.points.values().map(|point| entry + heap_bytes(&point.value)).sum()
    }
}
