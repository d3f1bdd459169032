//! The order of the keys among windows that close together.

use crate::key::KeyId;
use crate::prefetch::prefetch;

/// Windows are in the order of their first rows, except in a sorted flush.
#[derive(Default)]
pub(in crate::engine) struct Ties {
    /// In a sorted flush, each key's place among those of all shards.
    ranks: Vec<u64>,
}

impl Ties {
    pub fn by_rank(ranks: Vec<u64>) -> Self {
        Self { ranks }
    }

    #[inline]
    pub fn of(&self, key: KeyId, first_row: u64) -> u64 {
        self.ranks.get(key as usize).copied().unwrap_or(first_row)
    }

    #[inline]
    pub fn prefetch(&self, key: KeyId) {
        prefetch(self.ranks.get(key as usize));
    }
}
