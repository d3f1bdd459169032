//! How many rows make a batch. Wide rows get fewer, so that they take the memory and the cache of narrow ones.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::kernels::length::length;
use arrow::compute::{cast, max, sum};
use arrow::datatypes::{DataType, Int64Type};
use panewise::readers::Room;

/// Large enough to make handing over cheap, small enough to stay in the cache.
pub(crate) const BATCH_SIZE: usize = 1 << 15;
const BATCH_BYTES: usize = 4 << 20;
/// Each column of a batch costs time however short it is, so a batch of many has this much room for each.
const COLUMN_BYTES: usize = 16 << 10;
/// A column of a batch stays within this even if every row has the longest value of its dictionary.
pub(super) const MOST_COLUMN_BYTES: usize = 64 << 20;

/// The bytes that a batch of so many columns is meant to take.
pub(crate) fn bytes_for(columns: usize) -> usize {
    BATCH_BYTES.max(columns * COLUMN_BYTES)
}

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

/// The most rows in a batch whose columns have `widths`. It is at least one.
pub(super) fn rows_for(widths: &[Width]) -> usize {
    let usual = widths.iter().fold(0, |row, column| column.usual.saturating_add(row));
    let longest = widths.iter().map(|column| column.longest).max().unwrap_or(0);
    (bytes_for(widths.len()) / usual.max(1)).min(MOST_COLUMN_BYTES / longest.max(1)).max(1)
}

/// How many of the `rows` that are asked for fit a batch, once the dictionaries of `batch` are unpacked.
pub(super) fn rows_unpacked(batch: &RecordBatch, rows: usize) -> usize {
    rows.min(rows_for(&batch.columns().iter().map(|column| Width::unpacked(column)).collect::<Vec<_>>()))
}

/// `batch` in slices of at most `rows`, or of a batch's bytes.
pub(super) fn in_slices(batch: RecordBatch, rows: usize) -> impl Iterator<Item = RecordBatch> + Send {
    Room { rows, bytes: bytes_for(batch.num_columns()) }.slices(batch)
}
