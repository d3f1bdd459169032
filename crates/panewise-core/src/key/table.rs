//! One shard's keys, as dense ids.

use std::mem::{needs_drop, take};
use std::sync::Arc;

use arrow_array::{Array, ArrayRef};
use foldhash::quality::RandomState;

use super::buckets::{Buckets, Hashed, UNKNOWN};
use super::encoded::Keys;
use super::print::Printed;
use crate::huge;
use crate::pool::Pool;
use crate::prefetch::{AHEAD, prefetch, prefetch_whole};

pub(crate) type KeyId = u32;

/// So many keys are looked up at once, whose buckets stay in the cache meanwhile.
const BLOCK: usize = 2048;

/// Ids are small, and used again once freed.
pub(crate) trait KeyTable: Send {
    /// The id of the key of each of the `rows` rows, adding the keys that are new.
    fn ids(&mut self, keys: &Keys, rows: usize, ids: &mut Vec<KeyId>);
    fn values(&self, ids: &[KeyId]) -> ArrayRef;
    /// The same, as places in a list of all keys if there are enough `ids` to pay for one.
    fn keys_of(&mut self, ids: &[KeyId]) -> Keys;
    /// Frees `ids`. Those that are free already are passed over.
    fn remove(&mut self, ids: &[KeyId]);
    /// The ids that are in use, in order.
    fn used(&self) -> Vec<KeyId>;
    fn len(&self) -> usize;
    /// More than any id given out.
    fn id_limit(&self) -> usize;
    fn bytes(&self) -> usize;
}

/// Sets `ids` to those that `known` has at `places`.
fn gather(known: &[KeyId], places: &[i32], ids: &mut Vec<KeyId>) {
    ids.clear();
    match known {
        [only] => ids.resize(places.len(), *only),
        _ => ids.extend(places.iter().map(|&at| known[at as usize])),
    }
}

/// `N` of its prints fit a bucket.
#[derive(Default)]
pub(super) struct Table<V: Printed, const N: usize> {
    index: Buckets<V::Print, N>,
    values: Vec<V>,
    free: Pool,
    null: Option<KeyId>,
    hasher: RandomState,
    /// The keys of a block of rows or ids.
    sought: Vec<Hashed<V::Print>>,
    /// Which of them were not found at the first look.
    missed: Vec<u32>,
    /// The ids of the values of `dictionary` that have been looked up.
    dictionary_ids: Vec<KeyId>,
    dictionary: Option<ArrayRef>,
    /// How many of its values have not been.
    unknown_values: usize,
    /// The key of each id, if it has been listed since the last was added.
    listed: Option<ArrayRef>,
}

impl<V: Printed, const N: usize> Table<V, N> {
    /// Has `change` do something to the index for each of `ids`, whose homes are asked for ahead.
    #[inline(always)]
    fn change_index(&mut self, ids: &[KeyId], change: impl Fn(&mut Buckets<V::Print, N>, Hashed<V::Print>, KeyId)) {
        let Self { index, values, hasher, sought, .. } = self;
        for ids in ids.chunks(BLOCK) {
            sought.clear();
            sought.extend(ids.iter().enumerate().map(|(at, &id)| {
                prefetch_whole(ids.get(at + 2 * AHEAD).and_then(|&ahead| values.get(ahead as usize)));
                Hashed::new(V::print(values[id as usize].raw(), hasher), hasher)
            }));
            for (at, (&key, &id)) in sought.iter().zip(ids).enumerate() {
                if let Some(ahead) = sought.get(at + 2 * AHEAD) {
                    index.prefetch(ahead.hash);
                }
                change(index, key, id);
            }
        }
    }

    #[inline(always)]
    fn new_id(&mut self, value: V) -> KeyId {
        self.listed = None;
        if let Some(id) = self.free.take() {
            self.values[id as usize] = value;
            return id;
        }
        let len = self.values.len() + 1;
        huge::reserve(&mut self.values, len);
        self.values.push(value);
        (self.values.len() - 1) as KeyId
    }

    /// There must be room for one more.
    #[inline(always)]
    fn id(&mut self, column: &V::Column, row: usize, sought: Hashed<V::Print>) -> KeyId {
        if column.is_null(row) {
            self.null = self.null.or_else(|| Some(self.new_id(V::default())));
            return self.null.unwrap_or_default();
        }
        let is_equal = |id: KeyId| V::is_exact(sought.print) || self.values[id as usize].raw() == V::at(column, row);
        if let Some(id) = self.index.find(sought, is_equal) {
            return id;
        }
        let id = self.new_id(V::own(V::at(column, row)));
        self.index.insert(sought, id);
        id
    }

    /// Looks for the key of each place in `ids` in its home, and lists those that are not certainly there. Keys are
    /// hashed some places ahead, so that this work is done while earlier ones wait for memory.
    #[inline(never)]
    fn glance(&mut self, print_at: impl Fn(usize, &RandomState) -> V::Print, ids: &mut [KeyId]) {
        const LEAD: usize = 2 * AHEAD;
        let Self { index, hasher, sought, missed, .. } = self;
        sought.resize(ids.len(), Hashed::default());
        missed.resize(ids.len() + 1, 0);
        let sought = &mut sought[..ids.len()];
        let listed = &mut missed[..];
        let mut count = 0;
        for step in 0..ids.len() + LEAD {
            if let Some(key) = sought.get_mut(step) {
                *key = Hashed::new(print_at(step, hasher), hasher);
                index.prefetch(key.hash);
            }
            let at = step.wrapping_sub(LEAD);
            if let Some(&key) = sought.get(at) {
                ids[at] = index.glance(key);
                listed[count] = at as u32;
                count += usize::from((ids[at] == UNKNOWN) | !V::is_exact(key.print));
            }
        }
        missed.truncate(count);
    }

    /// Finds the id of the key at `row(at)` in `column`, for each place `at` in `ids`.
    #[inline]
    fn look_up(&mut self, column: &V::Column, row: impl Fn(usize) -> usize, ids: &mut [KeyId]) {
        self.index.reserve(self.len() + ids.len(), |print| Hashed::new(print, &self.hasher).hash);
        self.glance(|at, hasher| V::print_at(column, row(at), hasher), ids);
        let sought = take(&mut self.sought);
        let mut missed = take(&mut self.missed);
        if column.null_count() > 0 {
            missed.extend((0..ids.len() as u32).filter(|&at| column.is_null(row(at as usize))));
        }
        for (number, &at) in missed.iter().enumerate() {
            if let Some(&ahead) = missed.get(number + AHEAD) {
                self.index.prefetch_beyond(sought[ahead as usize].hash);
            }
            let key = sought[at as usize];
            if !V::is_exact(key.print) {
                let value = |ahead: usize| self.values.get(ids[*missed.get(number + ahead)? as usize] as usize);
                prefetch_whole(value(AHEAD));
                prefetch(value(AHEAD / 2).map(V::raw));
            }
            ids[at as usize] = self.id(column, row(at as usize), key);
        }
        self.sought = sought;
        self.missed = missed;
    }

    /// Sets `ids` to those of the first `count` of `values`.
    fn look_up_all(&mut self, values: &ArrayRef, count: usize, ids: &mut Vec<KeyId>) {
        ids.resize(count, UNKNOWN);
        for (start, ids) in (0..).step_by(BLOCK).zip(ids.chunks_mut(BLOCK)) {
            self.look_up(V::column(values), |at| start + at, ids);
        }
    }

    /// Looks up the values of a dictionary that a row has for the first time.
    fn learn(&mut self, values: &ArrayRef, places: &[i32], is_known: bool) {
        if !is_known {
            self.dictionary = Some(values.clone());
            self.dictionary_ids.clear();
            self.dictionary_ids.resize(values.len(), UNKNOWN);
            self.unknown_values = values.len();
        }
        let known = &mut self.dictionary_ids[..];
        let mut new = vec![];
        for &place in places {
            if known[place as usize] == UNKNOWN {
                // Any id will do until it is looked up. It keeps the value from being listed twice.
                known[place as usize] = 0;
                new.push(place as usize);
            }
        }
        self.unknown_values -= new.len();
        let mut found = vec![UNKNOWN; new.len().min(BLOCK)];
        for new in new.chunks(BLOCK) {
            self.look_up(V::column(values), |at| new[at], &mut found[..new.len()]);
            for (&place, &id) in new.iter().zip(&found) {
                self.dictionary_ids[place] = id;
            }
        }
    }
}

impl<V: Printed, const N: usize> KeyTable for Table<V, N> {
    fn ids(&mut self, keys: &Keys, rows: usize, ids: &mut Vec<KeyId>) {
        let Some(places) = keys.places() else { return self.look_up_all(keys.values(), rows, ids) };
        if keys.are_all_used() {
            let mut known = vec![];
            self.look_up_all(keys.values(), keys.values().len(), &mut known);
            return gather(&known, places, ids);
        }
        let is_known = self.dictionary.as_ref().is_some_and(|known| Arc::ptr_eq(known, keys.values()));
        if is_known {
            gather(&self.dictionary_ids, places, ids);
        }
        if !is_known || (self.unknown_values > 0 && ids.contains(&UNKNOWN)) {
            self.learn(keys.values(), places, is_known);
            gather(&self.dictionary_ids, places, ids);
        }
    }

    fn values(&self, ids: &[KeyId]) -> ArrayRef {
        V::collect(ids.iter().enumerate().map(|(at, &id)| {
            prefetch_whole(ids.get(at + 2 * AHEAD).and_then(|&ahead| self.values.get(ahead as usize)));
            (self.null != Some(id)).then(|| &self.values[id as usize])
        }))
    }

    fn keys_of(&mut self, ids: &[KeyId]) -> Keys {
        let Some(&any) = ids.first().filter(|_| ids.len() >= self.id_limit()) else {
            return Keys::new(self.values(ids), None);
        };
        // A free id has no value of its own, and any other's will do.
        let own_or_any = |id| if self.free.contains(id) { any } else { id };
        let list = || self.values(&(0..self.id_limit() as KeyId).map(own_or_any).collect::<Vec<_>>());
        let listed = self.listed.clone().unwrap_or_else(list);
        self.listed = Some(listed.clone());
        Keys::new(listed, Some(ids.iter().map(|&id| id as i32).collect::<Vec<_>>().into()))
    }

    fn remove(&mut self, ids: &[KeyId]) {
        self.dictionary = None;
        let is_most = 2 * ids.len() >= self.len() && 2 * ids.len() >= self.index.bucket_count();
        let mut freed = Vec::with_capacity(ids.len());
        for &id in ids {
            if !self.free.contains(id) {
                self.free.give(id);
                if self.null.take_if(|null| *null == id).is_none() {
                    freed.push(id);
                }
            }
        }
        // When a window closes, most keys may go at once. Then it is quicker to index the others again.
        if is_most {
            let kept: Vec<_> = self.used().into_iter().filter(|&id| Some(id) != self.null).collect();
            self.index.clear();
            self.change_index(&kept, Buckets::insert);
        } else {
            self.change_index(&freed, |index, key, id| index.remove(key.hash, id));
        }
        if needs_drop::<V>() {
            for id in freed {
                self.values[id as usize] = V::default();
            }
        }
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
        values + self.index.bytes() + self.free.bytes() + self.dictionary_ids.capacity() * size_of::<KeyId>()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use arrow::compute::{cast, take};
    use arrow_array::{DictionaryArray, Int32Array, Int64Array, StringArray};
    use arrow_schema::{DataType, Field};
    use fastrand::Rng;

    use super::*;
    use crate::Result;
    use crate::key::KeyCodec;

    /// Long texts share their first bytes, so that only a comparison of the whole tells them apart.
    fn column(keys: &[Option<i64>], kind: &DataType) -> Result<ArrayRef> {
        let text = |key: i64| format!("{key:0width$}", width = key as usize % 3 * 20);
        Ok(match kind {
            DataType::Utf8 => Arc::new(keys.iter().map(|key| key.map(text)).collect::<StringArray>()),
            kind => cast(&Int64Array::from(keys.to_vec()), kind)?,
        })
    }

    #[test]
    fn ids_follow_a_plain_map_as_keys_come_and_go() -> Result<()> {
        for seed in 0..30 {
            let rng = &mut Rng::with_seed(seed);
            let kind = &[DataType::Int32, DataType::Int64, DataType::Utf8][seed as usize % 3];
            let codec = KeyCodec::new(vec![Field::new("k", kind.clone(), true)].into())?;
            let mut table = codec.table();
            let mut oracle: HashMap<Option<i64>, KeyId> = HashMap::new();
            let distinct = [3, 100, 5000][rng.usize(..3)];
            let mut most_held = 0;
            for _ in 0..12 {
                let count = rng.usize(1..2 * BLOCK);
                let values: Vec<_> = (0..count).map(|_| Some(rng.i64(0..distinct)).filter(|key| *key > 0)).collect();
                let places = Int32Array::from_iter_values((0..count).map(|_| rng.i32(0..count as i32)));
                let plain = take(&column(&values, kind)?, &places, None)?;
                let dictionary: ArrayRef = Arc::new(DictionaryArray::try_new(places.clone(), column(&values, kind)?)?);
                let mut ids = vec![];
                table.ids(
                    &codec.encode(&[if rng.bool() { dictionary } else { plain.clone() }], count)?,
                    count,
                    &mut ids,
                );
                for (&place, &id) in places.values().iter().zip(&ids) {
                    assert_eq!(*oracle.entry(values[place as usize]).or_insert(id), id, "seed {seed}");
                }
                assert_eq!(&codec.decode(&table.values(&ids))?[0], &plain, "seed {seed}");
                let used: HashSet<_> = oracle.values().copied().collect();
                assert!(used.len() == oracle.len() && used == table.used().into_iter().collect(), "seed {seed}");
                most_held = most_held.max(oracle.len());
                assert_eq!(table.len(), oracle.len(), "seed {seed}");
                assert!(table.id_limit() <= 2 * most_held + Pool::PAGE as usize, "seed {seed}");

                // Few and nearly all are removed in different ways.
                let share = [0.05, 0.95][rng.usize(..2)];
                let removed: Vec<_> = table.used().into_iter().filter(|_| rng.f64() < share).collect();
                table.remove(&removed);
                oracle.retain(|_, id| removed.binary_search(id).is_err());
            }
        }
        Ok(())
    }
}
