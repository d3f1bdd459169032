//! A *run* is a pile's output in a temporary file. Each row ends with the columns that order it.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, UInt64Type};
use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, UInt64Array};
use rayon::ThreadPool;

use crate::Result;
use crate::engine::merge::{Chunk, Lane, merge};
use crate::engine::relay::on_pool;
use crate::engine::round::{Cause, Order};
use crate::scratch::{Saved, SavedBatches};

const ORDER_COLUMNS: usize = 3;

/// A chunk as a run holds it. In memory the flush is the cause of every row, so all that is kept of a cause is
/// whether the row comes after the others.
pub(super) fn with_order(chunk: Chunk) -> Result<RecordBatch> {
    let (batch, orders) = chunk.into_parts();
    let order: [ArrayRef; ORDER_COLUMNS] = [
        Arc::new(Int64Array::from_iter_values(orders.iter().map(|order| order.end))),
        Arc::new(UInt64Array::from_iter_values(orders.iter().map(|order| order.tie))),
        Arc::new(BooleanArray::from_iter(orders.iter().map(|order| order.cause == Cause::LAST))),
    ];
    let columns = batch.columns().iter().cloned().chain(order);
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|column| ("", column, true)))?)
}

/// The output's own columns among those of a run.
pub(super) fn without_order(batch: &RecordBatch) -> Vec<ArrayRef> {
    batch.columns()[..batch.num_columns() - ORDER_COLUMNS].to_vec()
}

fn as_chunk(batch: RecordBatch) -> Chunk {
    let order = &batch.columns()[batch.num_columns() - ORDER_COLUMNS..];
    let ends = order[0].as_primitive::<Int64Type>().values();
    let ties = order[1].as_primitive::<UInt64Type>().values();
    let is_last = order[2].as_boolean().values();
    let cause = |row| if is_last.value(row) { Cause::LAST } else { Cause::closing(0) };
    let orders = (0..batch.num_rows()).map(|row| Order { cause: cause(row), end: ends[row], tie: ties[row] }).collect();
    Chunk::new(batch, orders)
}

struct Reader {
    batches: SavedBatches,
    lane: Lane,
    /// The rows of the latest batch, which are fewer where rows are wide.
    batch_rows: usize,
}

impl Reader {
    /// With a batch waiting in every lane, one merge hands over enough to keep the threads busy.
    fn refill(&mut self) -> Result<()> {
        while self.lane.has_more() && self.lane.waiting() < self.batch_rows {
            let batch = self.batches.next().transpose()?;
            self.batch_rows = batch.as_ref().map_or(0, RecordBatch::num_rows);
            self.lane.set_has_more(batch.is_some());
            self.lane.extend(batch.map(as_chunk));
        }
        Ok(())
    }
}

/// Runs that are being read as one.
pub(super) struct Merged {
    readers: Vec<Reader>,
}

impl Merged {
    pub fn new(runs: &[Saved]) -> Self {
        let reader = |run: &Saved| {
            let mut lane = Lane::default();
            lane.set_has_more(true);
            Reader { batches: run.read(), lane, batch_rows: 1 }
        };
        Self { readers: runs.iter().map(reader).collect() }
    }

    /// The next rows. There are none only at the end.
    pub fn next(&mut self, pool: Option<&ThreadPool>) -> Result<Vec<RecordBatch>> {
        on_pool(pool, |threads| threads.try_map(&mut self.readers, Reader::refill))?;
        merge(self.readers.iter_mut().map(|reader| &mut reader.lane).collect(), pool)
    }
}
