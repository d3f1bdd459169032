//! Rows in batches of one size, however they came.

use arrow::compute::BatchCoalescer;
use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, SchemaRef};

use crate::size::{batch_bytes, leading_rows};

/// Gathers rows into batches, each of which ends with the row that reaches a count of rows or of bytes.
pub struct Batcher {
    coalescer: BatchCoalescer,
    most_rows: usize,
    most_bytes: usize,
    /// Of the batch that is being gathered.
    bytes: usize,
}

impl Batcher {
    /// For rows of `schema`. Neither count may be zero.
    pub fn new(schema: SchemaRef, most_rows: usize, most_bytes: usize) -> Self {
        Self { coalescer: BatchCoalescer::new(schema, most_rows), most_rows, most_bytes, bytes: 0 }
    }

    /// Adds rows.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<(), ArrowError> {
        let mut taken = 0;
        while taken < batch.num_rows() {
            let room = self.most_rows - self.coalescer.get_buffered_rows();
            let own =
                leading_rows(&batch.slice(taken, room.min(batch.num_rows() - taken)), self.most_bytes - self.bytes);
            taken += own.num_rows();
            self.bytes += batch_bytes(&own);
            let is_whole = own.num_rows() == room || self.bytes >= self.most_bytes;
            self.coalescer.push_batch(own)?;
            if is_whole {
                self.end_batch()?;
            }
        }
        Ok(())
    }

    /// Makes a batch of the rows that are in none yet.
    pub fn end_batch(&mut self) -> Result<(), ArrowError> {
        self.bytes = 0;
        self.coalescer.finish_buffered_batch()
    }

    /// Takes the batches that have ended.
    pub fn take(&mut self) -> impl Iterator<Item = RecordBatch> {
        std::iter::from_fn(|| self.coalescer.next_completed_batch())
    }
}
