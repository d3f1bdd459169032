//! One shard's keys, as dense ids.
//!
//! The index is open addressing with linear probing, written here because a general hash table
//! cannot say where a key will be found, and so cannot be prefetched.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef};
use foldhash::quality::RandomState;

use super::{KeyId, Keys};
use crate::pool::Pool;
use crate::prefetch::{AHEAD, prefetch};
use crate::value::Value;

const UNKNOWN: KeyId = KeyId::MAX;

/// Ids are small, and used again once freed.
pub(crate) trait KeyTable: Send {
    /// The id of the key of each of `rows`, adding the keys that are new.
    fn ids(&mut self, keys: &Keys, rows: Range<usize>, ids: &mut Vec<KeyId>);
    fn values(&self, ids: &[KeyId]) -> ArrayRef;
    fn remove(&mut self, ids: &[KeyId]);
    fn len(&self) -> usize;
    /// More than any id given out.
    fn id_limit(&self) -> usize;
    fn bytes(&self) -> usize;
}

/// The fingerprint is beside the id, so that finding an integer key touches no other memory.
#[derive(Clone, Copy)]
struct Entry {
    print: u64,
    hash: u32,
    id: KeyId,
}

const VACANT: Entry = Entry { print: 0, hash: 0, id: UNKNOWN };

#[derive(Default)]
pub(super) struct Table<V> {
    /// Its length is a power of two, and it is at most half full.
    index: Vec<Entry>,
    values: Vec<V>,
    free: Pool,
    null: Option<KeyId>,
    hasher: RandomState,
    /// The entries that a block of rows is looking for.
    sought: Vec<Entry>,
    /// The ids of the values of `dictionary` that have been looked up.
    dictionary_ids: Vec<KeyId>,
    dictionary: Option<ArrayRef>,
}

impl<V: Value> Table<V> {
    #[inline]
    fn entry(&self, raw: &V::Raw, id: KeyId) -> Entry {
        let print = V::fingerprint(raw, &self.hasher);
        Entry { print, hash: self.hasher.hash_one(print) as u32, id }
    }

    #[inline]
    fn home(&self, entry: &Entry) -> usize {
        entry.hash as usize & self.index.len().wrapping_sub(1)
    }

    /// The first place from the home of `entry` that is vacant or passes `is_it`.
    #[inline]
    fn probe(&self, entry: &Entry, is_it: impl Fn(&Entry) -> bool) -> usize {
        let mut at = self.home(entry);
        while !is_it(&self.index[at]) && self.index[at].id != UNKNOWN {
            at = (at + 1) & (self.index.len() - 1);
        }
        at
    }

    fn reserve(&mut self, more: usize) {
        let wanted = (2 * (self.len() + more)).next_power_of_two();
        if wanted > self.index.len() {
            for entry in
                std::mem::replace(&mut self.index, vec![VACANT; wanted]).into_iter().filter(|entry| entry.id != UNKNOWN)
            {
                let at = self.probe(&entry, |_| false);
                self.index[at] = entry;
            }
        }
    }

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
    fn id(&mut self, column: &V::Column, row: usize, sought: Entry) -> KeyId {
        if column.is_null(row) {
            self.null = self.null.or_else(|| Some(self.new_id(V::default())));
            return self.null.unwrap_or_default();
        }
        let raw = V::at(column, row);
        let is_equal = |id: KeyId| V::IS_WORD || self.values.get(id as usize).is_some_and(|value| value.raw() == raw);
        let at = self.probe(&sought, |entry| entry.print == sought.print && is_equal(entry.id));
        if self.index[at].id == UNKNOWN {
            self.index[at] = Entry { id: self.new_id(V::own(raw)), ..sought };
        }
        self.index[at].id
    }

    #[cold]
    fn look_up_dictionary_value(&mut self, column: &V::Column, place: usize) -> KeyId {
        self.reserve(1);
        self.dictionary_ids[place] = self.id(column, place, self.entry(V::at(column, place), UNKNOWN));
        self.dictionary_ids[place]
    }

    /// Calls `visit` for each of `sought`, having prefetched its place.
    #[inline]
    fn each_sought(&mut self, sought: Vec<Entry>, mut visit: impl FnMut(&mut Self, usize, Entry)) {
        for (at, &entry) in sought.iter().enumerate() {
            prefetch(sought.get(at + AHEAD).and_then(|ahead| self.index.get(self.home(ahead))));
            visit(self, at, entry);
        }
        self.sought = sought;
        self.sought.clear();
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
                self.index[std::mem::replace(&mut hole, at)] = entry;
            }
        }
        self.index[hole] = VACANT;
    }
}

impl<V: Value> KeyTable for Table<V> {
    fn ids(&mut self, keys: &Keys, rows: Range<usize>, ids: &mut Vec<KeyId>) {
        let column = V::column(&keys.values);
        ids.clear();
        let Some(places) = &keys.places else {
            self.reserve(rows.len());
            let mut sought = std::mem::take(&mut self.sought);
            sought.extend(rows.clone().map(|row| self.entry(V::at(column, row), UNKNOWN)));
            return self.each_sought(sought, |table, at, entry| ids.push(table.id(column, rows.start + at, entry)));
        };
        if !self.dictionary.as_ref().is_some_and(|known| Arc::ptr_eq(known, &keys.values)) {
            self.dictionary = Some(keys.values.clone());
            self.dictionary_ids.clear();
            self.dictionary_ids.resize(column.len(), UNKNOWN);
        }
        let (places, known) = (&places.values()[rows], &self.dictionary_ids[..]);
        ids.extend(places.iter().map(|&place| known[place as usize]));
        if ids.contains(&UNKNOWN) {
            for (id, &place) in ids.iter_mut().zip(places).filter(|(id, _)| **id == UNKNOWN) {
                *id = Some(self.dictionary_ids[place as usize])
                    .filter(|id| *id != UNKNOWN)
                    .unwrap_or_else(|| self.look_up_dictionary_value(column, place as usize));
            }
        }
    }

    fn values(&self, ids: &[KeyId]) -> ArrayRef {
        V::collect(ids.iter().map(|&id| (self.null != Some(id)).then(|| &self.values[id as usize])))
    }

    fn remove(&mut self, ids: &[KeyId]) {
        let mut sought = std::mem::take(&mut self.sought);
        sought.extend(ids.iter().map(|&id| self.entry(self.values[id as usize].raw(), id)));
        self.each_sought(sought, |table, _, sought| {
            table.values[sought.id as usize] = V::default();
            if table.null.take_if(|null| *null == sought.id).is_none() {
                table.vacate(table.probe(&sought, |entry| entry.id == sought.id));
            }
        });
        ids.iter().for_each(|&id| self.free.give(id));
        self.dictionary.take_if(|_| !ids.is_empty());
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
