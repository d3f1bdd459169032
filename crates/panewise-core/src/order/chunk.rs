//! A batch whose rows are in the order of their keys.

use std::ops::Range;
use std::sync::Arc;

use arrow::compute::take_record_batch;
use arrow_array::{RecordBatch, UInt32Array};

use crate::Result;

/// What rows are ordered by.
pub trait Key: Ord + Clone + Send + Sync + 'static {}

impl<K: Ord + Clone + Send + Sync + 'static> Key for K {}

struct Whole<K> {
    batch: RecordBatch,
    keys: Box<dyn AsRef<[K]> + Send + Sync>,
}

/// Neighbouring rows of a batch, and their keys, which ascend. The parts of a chunk share its batch.
pub struct Chunk<K> {
    whole: Arc<Whole<K>>,
    rows: Range<usize>,
}

impl<K: Key> Chunk<K> {
    /// `keys` has one for each row, and they must ascend.
    pub fn new(batch: RecordBatch, keys: impl AsRef<[K]> + Send + Sync + 'static) -> Self {
        Self { rows: 0..batch.num_rows(), whole: Arc::new(Whole { batch, keys: Box::new(keys) }) }
    }

    /// `batch`, sorted by `keys`, which has one for each row. It is not copied if it is in order.
    pub fn sorted(batch: RecordBatch, keys: impl AsRef<[K]> + Send + Sync + 'static) -> Result<Self> {
        if keys.as_ref().is_sorted() {
            return Ok(Self::new(batch, keys));
        }
        let sorted = sorted_places(keys.as_ref().iter().cloned());
        let (keys, places): (Vec<_>, Vec<_>) = sorted.into_iter().unzip();
        Ok(Self::new(take_record_batch(&batch, &UInt32Array::from(places))?, keys))
    }

    /// The key of each of its rows.
    pub fn keys(&self) -> &[K] {
        &(*self.whole.keys).as_ref()[self.rows.clone()]
    }

    /// Its rows.
    pub fn batch(&self) -> RecordBatch {
        let batch = &self.whole.batch;
        if self.len() == batch.num_rows() { batch.clone() } else { batch.slice(self.rows.start, self.len()) }
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    /// The batch that it is a part of, and where it lies in that.
    pub(crate) fn source(&self) -> (&RecordBatch, Range<usize>) {
        (&self.whole.batch, self.rows.clone())
    }

    /// Takes out its first `count` rows.
    pub(super) fn take_first(&mut self, count: usize) -> Self {
        let rows = self.rows.start..self.rows.start + count;
        self.rows.start = rows.end;
        Self { whole: self.whole.clone(), rows }
    }
}

/// `keys` in order, each with the place that it had.
pub(crate) fn sorted_places<K: Key>(keys: impl Iterator<Item = K>) -> Vec<(K, u32)> {
    let mut places: Vec<_> = keys.zip(0..).collect();
    places.sort_by(|(a, _), (b, _)| a.cmp(b));
    places
}
