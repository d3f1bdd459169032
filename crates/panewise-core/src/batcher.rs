//! Rows in batches of one size, however they came.

use arrow::compute::BatchCoalescer;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{ArrowError, SchemaRef};

use crate::size::{leading_rows, most_bytes};

/// A batch that has its count of `rows` even if it has no columns.
pub fn batch_of(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch, ArrowError> {
    RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))
}

/// What a batch can still take. It ends with the row that uses up either count.
#[derive(Clone, Copy)]
pub struct Room {
    /// In rows.
    pub rows: usize,
    /// In bytes.
    pub bytes: usize,
}

impl Room {
    /// Whether the batch has ended.
    pub fn is_used_up(&self) -> bool {
        self.rows == 0 || self.bytes == 0
    }

    /// The rows of `batch` from `first` on that it has room for, which is then used.
    pub fn take(&mut self, batch: &RecordBatch, first: usize) -> RecordBatch {
        let (taken, bytes) = leading_rows(&batch.slice(first, self.rows.min(batch.num_rows() - first)), self.bytes);
        self.rows -= taken.num_rows();
        self.bytes = self.bytes.saturating_sub(bytes);
        taken
    }

    /// All rows of `batch`, in slices that each have this room. It must not be used up.
    pub fn slices(self, batch: RecordBatch) -> impl Iterator<Item = RecordBatch> + Send {
        let fits = batch.num_rows() <= self.rows && most_bytes(&batch) < self.bytes;
        let mut first = 0;
        std::iter::from_fn(move || {
            if first == batch.num_rows() {
                return None;
            }
            let mut room = self;
            let slice = if fits { batch.clone() } else { room.take(&batch, first) };
            first += slice.num_rows();
            Some(slice)
        })
    }
}

/// Gathers rows into batches that each have the same room.
pub struct Batcher {
    coalescer: BatchCoalescer,
    whole: Room,
    /// In the batch that is being gathered.
    left: Room,
}

impl Batcher {
    /// For rows of `schema`. `room` must not be used up.
    pub fn new(schema: SchemaRef, room: Room) -> Self {
        // The coalescer reserves for all of its rows, so it is told no more than the bytes allow.
        let least_row: usize = schema.fields().iter().filter_map(|field| field.data_type().primitive_width()).sum();
        let room = Room { rows: room.rows.min(room.bytes.div_ceil(least_row.max(1))), ..room };
        Self { coalescer: BatchCoalescer::new(schema, room.rows), whole: room, left: room }
    }

    /// Adds rows.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<(), ArrowError> {
        let mut taken = 0;
        while taken < batch.num_rows() {
            let own = self.left.take(batch, taken);
            taken += own.num_rows();
            self.coalescer.push_batch(own)?;
            if self.left.is_used_up() {
                self.end_batch()?;
            }
        }
        Ok(())
    }

    /// Makes a batch of the rows that are in none yet.
    pub fn end_batch(&mut self) -> Result<(), ArrowError> {
        self.left = self.whole;
        self.coalescer.finish_buffered_batch()
    }

    /// Takes the batches that have ended.
    pub fn take(&mut self) -> impl Iterator<Item = RecordBatch> {
        std::iter::from_fn(|| self.coalescer.next_completed_batch())
    }
}
