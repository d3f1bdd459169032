//! A batch's keys as one column, and dividing its rows among shards.

use std::hash::BuildHasher;

use arrow::compute::take;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Int32Array};
use arrow_schema::DataType;
use foldhash::fast::FixedState;

use super::print::Printed;
use crate::Result;
use crate::value::Bytes;

/// The keys of a batch, encoded.
#[derive(Clone)]
pub(crate) struct Keys {
    values: ArrayRef,
    /// For a dictionary, the place in `values` of each row.
    places: Option<Int32Array>,
    /// Whether each of a dictionary's values is known to have a row.
    are_all_used: bool,
}

impl Keys {
    pub fn new(values: ArrayRef, places: Option<Int32Array>) -> Self {
        Self { values, places, are_all_used: false }
    }

    /// The same for values that were taken from the rows.
    pub(super) fn of_examples(values: ArrayRef, places: Option<Int32Array>) -> Self {
        Self { values, places, are_all_used: true }
    }

    pub(super) fn are_all_used(&self) -> bool {
        self.are_all_used
    }

    pub fn values(&self) -> &ArrayRef {
        &self.values
    }

    pub(super) fn places(&self) -> Option<&[i32]> {
        self.places.as_ref().map(|places| &places.values()[..])
    }

    pub(super) fn place_column(&self) -> Option<&Int32Array> {
        self.places.as_ref()
    }

    pub fn take(&self, rows: &dyn Array) -> Result<Self> {
        Ok(match &self.places {
            Some(places) => Self::new(self.values.clone(), Some(take(places, rows, None)?.as_primitive().clone())),
            None => Self::new(take(&self.values, rows, None)?, None),
        })
    }

    /// The key of each row.
    pub fn unpacked(&self) -> Result<ArrayRef> {
        Ok(self.places.as_ref().map_or(Ok(self.values.clone()), |places| take(&self.values, places, None))?)
    }

    /// The rows of each of `shards` shards, which own equal ranges of the keys' hashes.
    pub fn partition(&self, shards: usize) -> Vec<Vec<u32>> {
        self.partition_with_seed(shards, 1)
    }

    /// [`partition`](Self::partition), by another hash for each seed.
    pub fn partition_with_seed(&self, shards: usize, seed: u64) -> Vec<Vec<u32>> {
        fn owners<V: Printed>(values: &ArrayRef, shards: usize, seed: u64) -> Vec<u16> {
            let column = V::column(values);
            let hasher = FixedState::with_seed(seed);
            let hash =
                |row| hasher.hash_one(V::print_at(column, row, &hasher)).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
            let mut owners: Vec<_> = (0..column.len()).map(|row| ((hash(row) * shards as u64) >> 32) as u16).collect();
            if let Some(nulls) = column.nulls() {
                (!nulls.inner()).set_indices().for_each(|row| owners[row] = 0);
            }
            owners
        }
        let is_word = self.values.data_type() == &DataType::Int64;
        let mut owners = if is_word {
            owners::<i64>(&self.values, shards, seed)
        } else {
            owners::<Bytes>(&self.values, shards, seed)
        };
        if let Some(places) = &self.places {
            owners = places.values().iter().map(|&place| owners[place as usize]).collect();
        }
        if shards <= 4 {
            // A pass for each shard has no branch and no chain through memory, so a few beat one.
            let rows_of = |shard: u16| {
                let mut rows = vec![0; owners.len() + 1];
                let mut count = 0;
                for (row, &owner) in (0..).zip(&owners) {
                    rows[count] = row;
                    count += usize::from(owner == shard);
                }
                rows.truncate(count);
                rows
            };
            return (0..shards as u16).map(rows_of).collect();
        }
        let mut rows: Vec<Vec<u32>> = (0..shards).map(|_| Vec::with_capacity(owners.len() * 5 / 4 / shards)).collect();
        for (row, owner) in owners.into_iter().enumerate() {
            rows[usize::from(owner)].push(row as u32);
        }
        rows
    }
}
