//! Putting output in order, for `--sort` and for partitions.

use std::io;
use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::datatypes::SchemaRef;
use panewise::readers::{Saved, batch_bytes};
use rayon::prelude::*;

use super::sink::{Sink, io_error};
use crate::Result;
use crate::error::as_io;
use crate::input::BatchSize;
use crate::merge::{GROUP, Merging, Sequence, converter, read_back, save};
use crate::priority::Priority;

/// Larger batches would be no faster to write.
const BATCH: BatchSize = BatchSize { rows: 1 << 14, priority: Priority::LEAST_MEMORY };

/// What an array takes besides its values. It counts where a live run's batches are single rows.
const ARRAY_BYTES: usize = 256;

/// Sorted rows in a temporary file.
struct Run {
    file: Saved,
    /// How many merges it has been through.
    level: usize,
}

/// A stable sort, which goes through temporary files once it holds too much.
pub(crate) struct Sorter {
    schema: SchemaRef,
    by: Range<usize>,
    most_bytes: usize,
    held: Vec<RecordBatch>,
    held_bytes: usize,
    /// The earliest rows first.
    runs: Vec<Run>,
}

impl Sorter {
    pub fn new(schema: SchemaRef, by: Range<usize>, most_bytes: usize) -> Self {
        Self { schema, by, most_bytes, held: vec![], held_bytes: 0, runs: vec![] }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.held_bytes += batch_bytes(&batch) + batch.num_columns() * ARRAY_BYTES;
        self.held.push(batch);
        if self.held_bytes <= self.most_bytes {
            return Ok(());
        }
        let file = save(self.sort_held()?)?;
        self.runs.push(Run { file, level: 0 });
        // Merging runs of one size keeps few files open, and copies each row only a few times.
        while let Some(last) = self.runs.last_chunk::<GROUP>().filter(|last| last[0].level == last[GROUP - 1].level) {
            let level = last[0].level + 1;
            let runs = self.runs.split_off(self.runs.len() - GROUP);
            let file = save(self.merge(runs, None)?)?;
            self.runs.push(Run { file, level });
        }
        Ok(())
    }

    /// All rows so far, in order.
    pub fn take(&mut self) -> Result<Sequence> {
        let held = self.sort_held()?;
        let runs = std::mem::take(&mut self.runs);
        if runs.is_empty() { Ok(held) } else { self.merge(runs, Some(held)) }
    }

    fn merge(&self, runs: Vec<Run>, last: Option<Sequence>) -> Result<Sequence> {
        let sources = runs.into_iter().map(|run| read_back(run.file)).chain(last).collect();
        Merging { schema: &self.schema, by: self.by.clone(), size: BATCH, is_live: false }.of(sources)
    }

    fn sort_held(&mut self) -> Result<Sequence> {
        self.held_bytes = 0;
        let batches = std::mem::take(&mut self.held);
        let converter = converter(&self.schema, &self.by)?;
        let keys = batches.par_iter().map(|batch| converter.convert_columns(&batch.columns()[self.by.clone()]));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        let mut rows: Vec<_> = keys
            .iter()
            .zip(0_u32..)
            .flat_map(|(keys, batch)| keys.iter().zip(0_u32..).map(move |(key, row)| (key.data(), batch, row)))
            .collect();
        // Ties fall back on the place, which keeps a window's provisional reports before its final row.
        rows.par_sort_unstable();
        let order: Vec<_> = rows.into_iter().map(|(_, batch, row)| (batch as usize, row as usize)).collect();
        let row_bytes = batches.iter().map(batch_bytes).sum::<usize>() / order.len().max(1);
        let columns = self.schema.fields().len();
        let batch_rows = BATCH.rows_of_width(columns, row_bytes);
        let bytes = BATCH.priority.batch_bytes(columns);
        // The batches that are put together side by side take a small part of what may be held.
        let at_once = (self.most_bytes / 2 / bytes).clamp(2, 2 * rayon::current_num_threads());
        let starts = (0..order.len()).step_by(at_once * batch_rows);
        Ok(Box::new(starts.flat_map(move |start| {
            let sources: Vec<_> = batches.iter().collect();
            let pieces = order[start..].par_chunks(batch_rows).take(at_once);
            pieces.map(|rows| Ok(interleave_record_batch(&sources, rows)?)).collect::<Vec<_>>()
        })))
    }
}

/// `--sort`: the whole output in order of end and key.
pub(crate) struct Sorted {
    pub sink: Box<dyn Sink>,
    /// The columns that are passed on.
    pub shown: Vec<usize>,
    /// `None` if the rows come in order.
    pub sorter: Option<Sorter>,
}

impl Sink for Sorted {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        match &mut self.sorter {
            Some(sorter) => sorter.push(batch.clone()).map_err(as_io),
            None => self.sink.write(&batch.project(&self.shown).map_err(io_error)?),
        }
    }

    fn finish(&mut self) -> io::Result<()> {
        if let Some(mut sorter) = self.sorter.take() {
            sorter.take().map_err(as_io)?.try_for_each(|batch| self.write(&batch.map_err(as_io)?))?;
        }
        self.sink.finish()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, AsArray, Int64Array, StringArray};
    use arrow::datatypes::Int64Type;

    use super::*;

    #[test]
    fn wide_rows_come_in_order_and_in_small_batches() -> Result<()> {
        let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values((0..1000).map(|row| row * 7 % 1000)));
        let texts = Arc::new(StringArray::from_iter_values(std::iter::repeat_n("x".repeat(10_000), 1000)));
        let all = RecordBatch::try_from_iter([("number", numbers), ("text", texts)])?;
        // A slice counts for its own rows, so ten of 1 MB make three runs.
        for (most_bytes, runs) in [(usize::MAX, 0), (3_000_000, 3)] {
            let mut sorter = Sorter::new(all.schema(), 0..1, most_bytes);
            (0..10).try_for_each(|slice| sorter.push(all.slice(100 * slice, 100)))?;
            assert_eq!(sorter.runs.len(), runs);
            let batches = sorter.take()?.collect::<Result<Vec<_>>>()?;
            assert!(batches.iter().all(|batch| batch_bytes(batch) < 2_200_000));
            let numbers = batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values());
            assert!(numbers.copied().eq(0..1000));
        }
        Ok(())
    }
}
