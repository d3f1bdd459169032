//! From key columns to shards, and within a shard to dense ids.

use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::compute::{cast, take};
use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef, Int32Array, Int64Array, StructArray};
use arrow_schema::{DataType, Fields};
use foldhash::fast::{FixedState, RandomState};
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use crate::Result;
use crate::value::{Bytes, Codec, Value, comparable, plain};

pub(crate) type KeyId = u32;
const UNKNOWN: KeyId = KeyId::MAX;

/// The keys of a batch, encoded.
#[derive(Clone)]
pub(crate) struct Keys {
    values: ArrayRef,
    /// For a dictionary, the place in `values` of each row.
    places: Option<Int32Array>,
}

impl Keys {
    pub fn take(&self, rows: &dyn Array) -> Result<Self> {
        Ok(match &self.places {
            Some(places) => {
                Self { values: self.values.clone(), places: Some(take(places, rows, None)?.as_primitive().clone()) }
            }
            None => Self { values: take(&self.values, rows, None)?, places: None },
        })
    }

    /// The rows of each of `shards` shards, which own equal ranges of the keys' hashes.
    pub fn partition(&self, shards: usize) -> Vec<Vec<u32>> {
        fn owners<V: Value>(values: &ArrayRef, shards: usize) -> Vec<u16> {
            let (column, hasher) = (V::column(values), FixedState::with_seed(1));
            let hash = |row| V::fingerprint(V::at(column, row), &hasher).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
            let owner = |row| if column.is_valid(row) { ((hash(row) * shards as u64) >> 32) as u16 } else { 0 };
            (0..column.len()).map(owner).collect()
        }
        let is_word = self.values.data_type() == &DataType::Int64;
        let mut owners =
            if is_word { owners::<i64>(&self.values, shards) } else { owners::<Bytes>(&self.values, shards) };
        if let Some(places) = &self.places {
            owners = places.values().iter().map(|&place| owners[place as usize]).collect();
        }
        let mut rows: Vec<Vec<u32>> = (0..shards).map(|_| Vec::with_capacity(owners.len() * 5 / 4 / shards)).collect();
        for (row, owner) in owners.into_iter().enumerate() {
            rows[usize::from(owner)].push(row as u32);
        }
        rows
    }
}

/// Encodes a job's key columns as one column, and decodes it.
#[derive(Debug)]
pub(crate) struct KeyCodec {
    pub fields: Fields,
    codec: Codec,
    /// The last dictionary's values and their encoding. The batches of a column chunk share them.
    dictionary: Mutex<Option<(ArrayRef, ArrayRef)>>,
}

impl KeyCodec {
    pub fn new(fields: Fields) -> Result<Self> {
        let codec = Codec::ordered(&match &fields[..] {
            [] => DataType::Int64,
            [only] => only.data_type().clone(),
            _ => DataType::Struct(fields.clone()),
        })?;
        Ok(Self { fields, codec, dictionary: Mutex::default() })
    }

    pub fn encode(&self, columns: &[ArrayRef], rows: usize) -> Result<Keys> {
        let values = match columns {
            [] => return Ok(Keys { values: Arc::new(Int64Array::from(vec![0])), places: Some(vec![0; rows].into()) }),
            [only] => match self.encode_dictionary(only)? {
                Some(keys) => return Ok(keys),
                None => self.codec.encode(only)?,
            },
            _ => {
                let columns = columns.iter().map(|column| Ok(comparable(&plain(column)?))).collect::<Result<_>>()?;
                self.codec.encode(&(Arc::new(StructArray::try_new(self.fields.clone(), columns, None)?) as ArrayRef))?
            }
        };
        Ok(Keys { values, places: None })
    }

    /// Encodes only a dictionary's values, unless they far outnumber the rows.
    fn encode_dictionary(&self, column: &ArrayRef) -> Result<Option<Keys>> {
        let Some(dictionary) = column.as_any_dictionary_opt().filter(|each| each.values().len() <= column.len() * 4)
        else {
            return Ok(None);
        };
        let mut last = self.dictionary.lock().unwrap_or_else(PoisonError::into_inner);
        let known = last.as_ref().filter(|(values, _)| values.to_data().ptr_eq(&dictionary.values().to_data()));
        let values = match known {
            Some((_, encoded)) => encoded.clone(),
            None => {
                // One more value, for the rows that are null.
                let encoded = self.codec.encode(dictionary.values())?;
                let encoded =
                    arrow::compute::concat(&[&encoded, &arrow_array::new_null_array(encoded.data_type(), 1)])?;
                last.insert((dictionary.values().clone(), encoded)).1.clone()
            }
        };
        drop(last);
        let mut places = cast(dictionary.keys(), &DataType::Int32)?.as_primitive::<Int32Type>().clone();
        if places.null_count() > 0 {
            places = places.iter().map(|place| place.unwrap_or(values.len() as i32 - 1)).collect::<Vec<_>>().into();
        }
        Ok(Some(Keys { values, places: Some(places) }))
    }

    pub fn decode(&self, table: &dyn KeyTable, ids: &[KeyId]) -> Result<Vec<ArrayRef>> {
        Ok(match self.fields.len() {
            0 => vec![],
            1 => vec![self.codec.decode(&table.values(ids))?],
            _ => self.codec.decode(&table.values(ids))?.as_struct().columns().to_vec(),
        })
    }

    pub fn table(&self) -> Box<dyn KeyTable> {
        if self.codec.is_word() { Box::<Table<i64>>::default() } else { Box::<Table<Bytes>>::default() }
    }
}

/// One shard's keys. Ids are small, and used again once freed.
pub(crate) trait KeyTable: Send {
    /// The id of the key of each of `rows`, adding the keys that are new.
    fn ids(&mut self, keys: &Keys, rows: std::ops::Range<usize>, ids: &mut Vec<KeyId>);
    fn values(&self, ids: &[KeyId]) -> ArrayRef;
    fn remove(&mut self, ids: &[KeyId]);
    fn len(&self) -> usize;
    /// More than any id given out.
    fn id_limit(&self) -> usize;
    fn bytes(&self) -> usize;
}

#[derive(Default)]
struct Table<V> {
    /// The fingerprint is beside the id, so that finding an integer key touches no other memory.
    index: HashTable<(u64, KeyId)>,
    values: Vec<V>,
    free: Vec<KeyId>,
    null: Option<KeyId>,
    hasher: RandomState,
    /// The ids of the values of `dictionary` that have been looked up.
    dictionary_ids: Vec<KeyId>,
    dictionary: Option<ArrayRef>,
}

fn new_id<V>(values: &mut Vec<V>, free: &mut Vec<KeyId>, value: V) -> KeyId {
    if let Some(id) = free.pop() {
        values[id as usize] = value;
        return id;
    }
    values.push(value);
    (values.len() - 1) as KeyId
}

impl<V: Value> Table<V> {
    #[inline]
    fn id(&mut self, column: &V::Column, row: usize) -> KeyId {
        let Self { index, values, free, null, hasher, .. } = self;
        if column.is_null(row) {
            return *null.get_or_insert_with(|| new_id(values, free, V::default()));
        }
        let raw = V::at(column, row);
        let print = V::fingerprint(raw, hasher);
        let same = |&(other, id): &(u64, KeyId)| {
            other == print && (V::FINGERPRINT_IS_EXACT || values[id as usize].raw() == raw)
        };
        match index.entry(hasher.hash_one(print), same, |(print, _)| hasher.hash_one(*print)) {
            Entry::Occupied(entry) => entry.get().1,
            Entry::Vacant(entry) => entry.insert((print, new_id(values, free, V::own(raw)))).get().1,
        }
    }

    #[cold]
    fn look_up_dictionary_value(&mut self, column: &V::Column, place: usize) -> KeyId {
        self.dictionary_ids[place] = self.id(column, place);
        self.dictionary_ids[place]
    }
}

impl<V: Value> KeyTable for Table<V> {
    fn ids(&mut self, keys: &Keys, rows: std::ops::Range<usize>, ids: &mut Vec<KeyId>) {
        let column = V::column(&keys.values);
        ids.clear();
        let Some(places) = &keys.places else { return ids.extend(rows.map(|row| self.id(column, row))) };
        if !self.dictionary.as_ref().is_some_and(|known| Arc::ptr_eq(known, &keys.values)) {
            self.dictionary = Some(keys.values.clone());
            self.dictionary_ids.clear();
            self.dictionary_ids.resize(column.len(), UNKNOWN);
        }
        ids.extend(places.values()[rows].iter().map(|&place| match self.dictionary_ids[place as usize] {
            UNKNOWN => self.look_up_dictionary_value(column, place as usize),
            id => id,
        }));
    }

    fn values(&self, ids: &[KeyId]) -> ArrayRef {
        V::collect(ids.iter().map(|&id| (self.null != Some(id)).then(|| &self.values[id as usize])))
    }

    fn remove(&mut self, ids: &[KeyId]) {
        for &id in ids {
            let print = V::fingerprint(std::mem::take(&mut self.values[id as usize]).raw(), &self.hasher);
            if self.null == Some(id) {
                self.null = None;
            } else if let Ok(entry) = self.index.find_entry(self.hasher.hash_one(print), |entry| entry.1 == id) {
                entry.remove();
            }
        }
        self.free.extend(ids);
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
        values
            + self.index.allocation_size()
            + (self.free.capacity() + self.dictionary_ids.capacity()) * size_of::<KeyId>()
    }
}
