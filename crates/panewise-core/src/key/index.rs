//! Finds the row of a table that has a key.

use arrow_array::{Array, ArrayRef, Int32Array};
use arrow_schema::DataType;
use hashbrown::HashMap;

use super::encoded::Keys;
use crate::Result;
use crate::value::{Bytes, Value};

#[derive(Debug)]
pub(crate) enum KeyIndex {
    Words(HashMap<i64, i32>),
    Bytes(HashMap<Bytes, i32>),
}

/// A row whose key an earlier row has.
pub(crate) struct Repeated(pub usize);

fn index<V: Value>(keys: &ArrayRef, rows: impl Iterator<Item = usize>) -> Result<HashMap<V, i32>, Repeated> {
    let keys = V::column(keys);
    let mut index = HashMap::with_capacity(keys.len());
    for row in rows {
        if index.insert(V::own(V::at(keys, row)), row as i32).is_some() {
            return Err(Repeated(row));
        }
    }
    Ok(index)
}

fn find<V: Value>(index: &HashMap<V, i32>, keys: &ArrayRef) -> Int32Array {
    let keys = V::column(keys);
    (0..keys.len()).map(|row| index.get(V::at(keys, row)).copied().filter(|_| keys.is_valid(row))).collect()
}

impl KeyIndex {
    /// Indexes these `rows` of `keys`, which are [unpacked](Keys::unpacked).
    pub fn new(keys: &ArrayRef, rows: impl Iterator<Item = usize>) -> Result<Self, Repeated> {
        match keys.data_type() {
            DataType::Int64 => index(keys, rows).map(Self::Words),
            _ => index(keys, rows).map(Self::Bytes),
        }
    }

    /// For each of `keys` the row that has it, or null.
    pub fn find(&self, keys: &Keys) -> Result<Int32Array> {
        let found = match self {
            Self::Words(index) => find(index, keys.values()),
            Self::Bytes(index) => find(index, keys.values()),
        };
        let Some(places) = keys.place_column() else { return Ok(found) };
        Ok(arrow::compute::take(&found, places, None)?.to_data().into())
    }
}
