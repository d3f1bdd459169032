//! One shard's keys, as dense ids.
//!
//! The index is open addressing with linear probing, written here because a general hash table
//! cannot say where a key will be found, and so cannot be prefetched.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef};
use foldhash::quality::RandomState;

use super::encoded::Keys;
use super::print::Printed;
use crate::pool::Pool;
use crate::prefetch::{AHEAD, prefetch};

pub(crate) type KeyId = u32;

const UNKNOWN: KeyId = KeyId::MAX;

/// Ids are small, and used again once freed.
pub(crate) trait KeyTable: Send {
    /// The id of the key of each of `rows`, adding the keys that are new.
    fn ids(&mut self, keys: &Keys, rows: Range<usize>, ids: &mut Vec<KeyId>);
    fn values(&self, ids: &[KeyId]) -> ArrayRef;
    /// Frees `ids`. Those that are free already are passed over.
    fn remove(&mut self, ids: &[KeyId]);
    /// The ids that are in use, in order.
    fn used(&self) -> Vec<KeyId>;
    fn len(&self) -> usize;
    /// More than any id given out.
    fn id_limit(&self) -> usize;
    fn bytes(&self) -> usize;
}

#[derive(Clone, Copy)]
struct Entry<P> {
    print: P,
    hash: u32,
    id: KeyId,
}

impl<P: Default> Default for Entry<P> {
    fn default() -> Self {
        Self { print: P::default(), hash: 0, id: UNKNOWN }
    }
}

#[derive(Default)]
pub(super) struct Table<V: Printed> {
    /// Its length is a power of two, and it is at most half full.
    index: Vec<Entry<V::Print>>,
    values: Vec<V>,
    free: Pool,
    null: Option<KeyId>,
    hasher: RandomState,
    /// The entries that a block of rows is looking for.
    sought: Vec<Entry<V::Print>>,
    /// The ids of the values of `dictionary` that have been looked up.
    dictionary_ids: Vec<KeyId>,
    dictionary: Option<ArrayRef>,
}

impl<V: Printed> Table<V> {
    #[inline]
    fn entry(&self, print: V::Print, id: KeyId) -> Entry<V::Print> {
        Entry { print, hash: self.hasher.hash_one(print) as u32, id }
    }

    #[inline]
    fn home(&self, entry: &Entry<V::Print>) -> usize {
        entry.hash as usize & self.index.len().wrapping_sub(1)
    }

    /// The first place from the home of `entry` that is vacant or passes `is_it`.
    #[inline]
    fn probe(&self, entry: &Entry<V::Print>, is_it: impl Fn(&Entry<V::Print>) -> bool) -> usize {
        let mut at = self.home(entry);
        while !is_it(&self.index[at]) && self.index[at].id != UNKNOWN {
            at = (at + 1) & (self.index.len() - 1);
        }
        at
    }

    fn reserve(&mut self, more: usize) {
        let wanted = (2 * (self.len() + more)).next_power_of_two();
        if wanted > self.index.len() {
            let old = std::mem::replace(&mut self.index, vec![Entry::default(); wanted]);
            for entry in old.into_iter().filter(|entry| entry.id != UNKNOWN) {
                let at = self.probe(&entry, |_| false);
                self.index[at] = entry;
            }
        }
    }

    #[inline]
    fn new_id(&mut self, value: V) -> KeyId {
        if let Some(id) = self.free.take() {
            self.values[id as usize] = value;
            return id;
        }
        self.values.push(value);
        (self.values.len() - 1) as KeyId
    }

    /// There must be room for one more.
    #[inline(always)]
    fn id(&mut self, column: &V::Column, row: usize, sought: Entry<V::Print>) -> KeyId {
        if column.is_null(row) {
            self.null = self.null.or_else(|| Some(self.new_id(V::default())));
            return self.null.unwrap_or_default();
        }
        let is_equal = |id: KeyId| {
            V::is_exact(sought.print) || self.values.get(id as usize).is_some_and(|key| key.raw() == V::at(column, row))
        };
        let at = self.probe(&sought, |entry| entry.print == sought.print && is_equal(entry.id));
        if self.index[at].id == UNKNOWN {
            self.index[at] = Entry { id: self.new_id(V::own(V::at(column, row))), ..sought };
        }
        self.index[at].id
    }

    /// Calls `visit` for each of `sought`, having prefetched what it will read.
    #[inline]
    fn each_sought(&mut self, sought: Vec<Entry<V::Print>>, mut visit: impl FnMut(&mut Self, usize, Entry<V::Print>)) {
        for (at, &entry) in sought.iter().enumerate() {
            let home = |ahead: usize| sought.get(at + ahead).and_then(|ahead| self.index.get(self.home(ahead)));
            prefetch(home(2 * AHEAD));
            if !V::is_exact(entry.print) {
                let value = |ahead| self.values.get(home(ahead)?.id as usize);
                prefetch(value(AHEAD));
                prefetch(value(AHEAD / 2).map(V::raw));
            }
            visit(self, at, entry);
        }
        self.sought = sought;
        self.sought.clear();
    }

    /// Finds the ids of `rows` of `column`, and gives each to `found` with its place among them.
    #[inline]
    fn look_up(
        &mut self,
        column: &V::Column,
        count: usize,
        row: impl Fn(usize) -> usize,
        mut found: impl FnMut(&mut Self, usize, KeyId),
    ) {
        self.reserve(count);
        let mut sought = std::mem::take(&mut self.sought);
        sought.extend((0..count).map(|at| self.entry(V::print_at(column, row(at), &self.hasher), UNKNOWN)));
        self.each_sought(sought, |table, at, entry| {
            let id = table.id(column, row(at), entry);
            found(table, at, id);
        });
    }

    /// Looks up each value of a dictionary once, when a row first has it.
    fn look_up_places(&mut self, values: &ArrayRef, places: &[i32], ids: &mut Vec<KeyId>) {
        if !self.dictionary.as_ref().is_some_and(|known| Arc::ptr_eq(known, values)) {
            self.dictionary = Some(values.clone());
            self.dictionary_ids.clear();
            self.dictionary_ids.resize(values.len(), UNKNOWN);
        }
        let known = &self.dictionary_ids[..];
        ids.extend(places.iter().map(|&place| known[place as usize]));
        if !ids.contains(&UNKNOWN) {
            return;
        }
        let mut new = vec![];
        for (_, &place) in ids.iter().zip(places).filter(|(id, _)| **id == UNKNOWN) {
            // Any id will do until it is looked up. It keeps the value from being listed twice.
            if std::mem::replace(&mut self.dictionary_ids[place as usize], 0) == UNKNOWN {
                new.push(place as usize);
            }
        }
        self.look_up(V::column(values), new.len(), |at| new[at], |table, at, id| table.dictionary_ids[new[at]] = id);
        ids.iter_mut().zip(places).for_each(|(id, &place)| *id = self.dictionary_ids[place as usize]);
    }

    /// Closes the hole by moving back the entries that probed past it.
    fn vacate(&mut self, mut hole: usize) {
        let (mask, mut at) = (self.index.len() - 1, hole);
        loop {
            at = (at + 1) & mask;
            let entry = self.index[at];
            if entry.id == UNKNOWN {
                break;
            }
            if at.wrapping_sub(self.home(&entry)) & mask >= at.wrapping_sub(hole) & mask {
                self.index[hole] = entry;
                hole = at;
            }
        }
        self.index[hole] = Entry::default();
    }
}

impl<V: Printed> KeyTable for Table<V> {
    fn ids(&mut self, keys: &Keys, rows: Range<usize>, ids: &mut Vec<KeyId>) {
        ids.clear();
        match keys.places() {
            Some(places) => self.look_up_places(keys.values(), &places[rows], ids),
            None => {
                ids.resize(rows.len(), UNKNOWN);
                let ids = &mut ids[..];
                self.look_up(V::column(keys.values()), rows.len(), |at| rows.start + at, |_, at, id| ids[at] = id);
            }
        }
    }

    fn values(&self, ids: &[KeyId]) -> ArrayRef {
        V::collect(ids.iter().enumerate().map(|(at, &id)| {
            prefetch(ids.get(at + AHEAD).and_then(|&ahead| self.values.get(ahead as usize)));
            (self.null != Some(id)).then(|| &self.values[id as usize])
        }))
    }

    fn remove(&mut self, ids: &[KeyId]) {
        let mut sought = std::mem::take(&mut self.sought);
        for &id in ids {
            if self.free.contains(id) {
                continue;
            }
            self.free.give(id);
            self.dictionary = None;
            let value = std::mem::take(&mut self.values[id as usize]);
            if self.null.take_if(|null| *null == id).is_none() {
                sought.push(self.entry(V::print(value.raw(), &self.hasher), id));
            }
        }
        self.each_sought(sought, |table, _, sought| table.vacate(table.probe(&sought, |entry| entry.id == sought.id)));
    }

    fn used(&self) -> Vec<KeyId> {
        (0..self.values.len() as KeyId).filter(|&id| !self.free.contains(id)).collect()
    }

    fn len(&self) -> usize {
        self.values.len() - self.free.len()
    }

    fn id_limit(&self) -> usize {
        self.values.len()
    }

    fn bytes(&self) -> usize {
        let values = self.values.capacity() * size_of::<V>() + self.values.iter().map(V::heap_bytes).sum::<usize>();
        values + size_of_val(&self.index[..]) + self.free.bytes() + self.dictionary_ids.capacity() * size_of::<KeyId>()
    }
}
