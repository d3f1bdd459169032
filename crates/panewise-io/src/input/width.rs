//! How many rows make a batch. Wide rows get fewer, so that the batches in flight stay small.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::kernels::length::length;
use arrow::compute::{cast, max, sum};
use arrow::datatypes::{DataType, Int64Type};
use panewise_core::internal::Room;

use crate::priority::Priority;

/// Large enough to make handing over cheap, small enough to stay in the cache.
pub(crate) const BATCH_SIZE: usize = 1 << 16;
/// A column of a batch stays within this even if every row has the longest value of its dictionary.
pub(super) const MOST_COLUMN_BYTES: usize = 64 << 20;

/// The bytes that a value of one column takes, once it is decoded and out of its dictionary.
#[derive(Clone, Copy, Default)]
pub(super) struct Width {
    pub usual: usize,
    /// In its dictionary, if that was looked into.
    pub longest: usize,
}

impl Width {
    /// Of the text that a dictionary stands for. It is nothing for any other column.
    fn unpacked(column: &dyn Array) -> Self {
        let lengths = column.as_any_dictionary_opt().and_then(|dictionary| length(dictionary.values()).ok());
        let Some(lengths) = lengths.and_then(|lengths| cast(&lengths, &DataType::Int64).ok()) else {
            return Self::default();
        };
        let lengths = lengths.as_primitive::<Int64Type>();
        let total = sum(lengths).unwrap_or(0) as usize;
        Self { usual: total / lengths.len().max(1), longest: max(lengths).unwrap_or(0) as usize }
    }
}

/// How large the batches of a scan may be.
#[derive(Clone, Copy)]
pub(crate) struct BatchSize {
    pub rows: usize,
    /// It decides their bytes.
    pub priority: Priority,
}

impl BatchSize {
    pub fn of_rows(rows: usize) -> Self {
        Self { rows, priority: Priority::Speed }
    }

    /// The rows in a batch of so many `columns`, where a row takes `row_bytes`. It is at least one.
    pub fn rows_of_width(self, columns: usize, row_bytes: usize) -> usize {
        self.rows.min(self.priority.batch_bytes(columns) / row_bytes.max(1)).max(1)
    }

    /// The rows in a batch whose columns have `widths`. It is at least one.
    pub(super) fn rows_for(self, widths: &[Width]) -> usize {
        let usual = widths.iter().fold(0, |row, column| column.usual.saturating_add(row));
        let longest = widths.iter().map(|column| column.longest).max().unwrap_or(0);
        self.rows_of_width(widths.len(), usual).min(MOST_COLUMN_BYTES / longest.max(1)).max(1)
    }

    /// With no more rows than fit once the dictionaries of `batch` are unpacked.
    pub(super) fn for_dictionaries(self, batch: &RecordBatch) -> Self {
        let widths: Vec<_> = batch.columns().iter().map(|column| Width::unpacked(column)).collect();
        Self { rows: self.rows_for(&widths), ..self }
    }

    pub(super) fn slices(self, batch: RecordBatch) -> impl Iterator<Item = RecordBatch> + Send {
        Room { rows: self.rows, bytes: self.priority.batch_bytes(batch.num_columns()) }.slices(batch)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, DictionaryArray, Int32Array, StringArray};

    use super::*;

    fn rows_of_slices(column: ArrayRef) -> Vec<usize> {
        let batch = RecordBatch::try_from_iter([("text", column)]).expect("one column");
        let size = BatchSize { rows: 1500, priority: Priority::Memory { limit: 0 } };
        size.for_dictionaries(&batch).slices(batch).map(|slice| slice.num_rows()).collect()
    }

    #[test]
    fn a_batch_at_hand_is_sliced_by_the_bytes_that_it_stands_for() {
        let texts = |widths: Vec<usize>| Arc::new(StringArray::from_iter_values(widths.iter().map(|&n| "x".repeat(n))));
        let dictionary = |widths| Arc::new(DictionaryArray::new(Int32Array::from_value(0, 2000), texts(widths)));
        assert_eq!(rows_of_slices(texts(vec![10; 2000])), [1500, 500]);
        // With its offset, each takes a 1,024th of 2 MiB.
        assert_eq!(rows_of_slices(texts(vec![2044; 2000])), [1024, 976]);
        assert_eq!(rows_of_slices(dictionary(vec![10])), [1500, 500]);
        assert_eq!(rows_of_slices(dictionary(vec![4096])), [512, 512, 512, 464]);
        // Every row has the one long value.
        assert_eq!(rows_of_slices(dictionary([vec![1 << 16], vec![1; 999]].concat()))[..2], [32, 32]);
        // None has it, but a batch must stay small in case all do.
        assert_eq!(rows_of_slices(dictionary([vec![1; 999], vec![1 << 16]].concat())), [1024, 976]);
    }
}
