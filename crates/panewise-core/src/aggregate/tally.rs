//! Order statistics and counts of one key's rolling window, as values come and go one at a time.

use std::slice::from_ref;

use hashbrown::HashMap;

use super::counts::Counts;
use super::function::Stat;
use super::kept::Event;
use super::multiset::Multiset;
use super::ranks::rank;
use super::sliding::{Answer, counts_for};
use crate::prefetch::prefetch;
use crate::size::allocated;
use crate::value::Value;

/// A place among the sorted values. From one window to the next, the rank that a function reads moves by
/// at most the values that came and went, and its bookmark follows.
#[derive(Default)]
struct Bookmark<V> {
    value: V,
    /// How many of the window's values are less than it, and equal to it.
    below: usize,
    equal: usize,
}

impl<V: Value> Bookmark<V> {
    /// Is told that the count of `value` changed by `change`.
    #[inline]
    fn note(&mut self, value: &V, change: isize) {
        self.below = self.below.wrapping_add_signed(change * isize::from(*value < self.value));
        self.equal = self.equal.wrapping_add_signed(change * isize::from(*value == self.value));
    }

    /// The values at `rank` and at the next, if there is one.
    fn select(&mut self, rank: usize, sorted: &Multiset<V>) -> Option<(V, V)> {
        if rank < self.below {
            let mut lower = sorted.below(&self.value);
            while rank < self.below {
                let (value, equal) = lower.next()?;
                *self = Self { value: value.clone(), below: self.below - equal, equal };
            }
        }
        if rank + 1 < self.below + self.equal {
            return Some((self.value.clone(), self.value.clone()));
        }
        let mut higher = sorted.from(&self.value).skip(usize::from(self.equal > 0));
        while rank >= self.below + self.equal {
            let (value, equal) = higher.next()?;
            *self = Self { value: value.clone(), below: self.below + self.equal, equal };
        }
        let next = higher.next().filter(|_| rank + 1 == self.below + self.equal);
        Some((self.value.clone(), next.map_or(&self.value, |(value, _)| value).clone()))
    }
}

pub(super) struct Tally<V> {
    values: usize,
    nulls: usize,
    /// `None` if only `nunique` is wanted.
    sorted: Option<Multiset<V>>,
    /// One for each function.
    bookmarks: Vec<Bookmark<V>>,
    counts: Option<Counts<V>>,
}

impl<V: Value> Tally<V> {
    pub fn new(stats: &[Stat]) -> Self {
        Self {
            values: 0,
            nulls: 0,
            sorted: stats.iter().any(|stat| !matches!(stat, Stat::Unique { .. })).then(Multiset::default),
            bookmarks: stats.iter().map(|_| Bookmark::default()).collect(),
            counts: counts_for(stats),
        }
    }

    #[inline]
    pub fn include(&mut self, event: &Event<V>, times: usize) {
        self.nulls += times * usize::from(matches!(event, Event::Null));
        let Some(value) = event.value() else { return };
        self.values += times;
        if let Some(counts) = &mut self.counts {
            counts.add(value, times);
        }
        if let Some(sorted) = &mut self.sorted {
            sorted.add(value, times);
        }
        for bookmark in &mut self.bookmarks {
            bookmark.note(value, times as isize);
        }
    }

    #[inline]
    pub fn exclude(&mut self, event: &Event<V>) {
        self.nulls -= usize::from(matches!(event, Event::Null));
        let Some(value) = event.value() else { return };
        self.values -= 1;
        if let Some(counts) = &mut self.counts {
            counts.leave(from_ref(value));
        }
        if let Some(sorted) = &mut self.sorted {
            sorted.remove(value);
        }
        for bookmark in &mut self.bookmarks {
            bookmark.note(value, -1);
        }
    }

    /// The answer for `stat`, which is at `index` among the functions.
    #[inline]
    pub fn answer(&mut self, index: usize, stat: Stat) -> Answer<V> {
        match (stat, &mut self.counts, &self.sorted) {
            (Stat::Unique { ignore_null }, Some(counts), _) => Answer::unique(counts.len(), self.nulls, ignore_null),
            (Stat::Mode, Some(counts), Some(sorted)) => {
                Answer::mode(self.values, counts.repeated_mode().or_else(|| sorted.least().cloned()))
            }
            (_, _, sorted) => {
                let select = |(rank, sorted)| self.bookmarks[index].select(rank, sorted);
                Answer { count: self.values, values: rank(stat, self.values).zip(sorted.as_ref()).and_then(select) }
            }
        }
    }

    #[inline]
    pub fn prefetch(&self) {
        prefetch(self.bookmarks.first());
        if let Some(sorted) = &self.sorted {
            sorted.prefetch();
        }
    }

    /// How often it holds each event.
    pub fn contents(&self) -> HashMap<Event<V>, usize> {
        let counted = self.counts.iter().flat_map(Counts::entries);
        let values = counted.chain(self.sorted.iter().flat_map(Multiset::entries));
        let events = values.map(|(value, count)| (Event::Value(value.clone()), count));
        events.chain([(Event::Null, self.nulls)]).collect()
    }

    pub fn bytes(&self) -> usize {
        allocated::<Bookmark<V>>(self.bookmarks.capacity())
            + self.sorted.as_ref().map_or(0, Multiset::bytes)
            + self.counts.as_ref().map_or(0, Counts::bytes)
    }
}
