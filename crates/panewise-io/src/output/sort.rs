//! `--sort`: the whole output in order of end and key.

use std::io;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use rayon::prelude::*;

use super::{Sink, io_error};

/// Holds all rows until the end.
pub(crate) struct Sorted {
    pub sink: Box<dyn Sink>,
    /// The columns of the end, or of a probe's time, and of the keys.
    pub by: std::ops::Range<usize>,
    /// The columns that are passed on.
    pub shown: Vec<usize>,
    /// `None` if the rows come in order.
    pub batches: Option<Vec<RecordBatch>>,
}

impl Sorted {
    fn order(&self, first: &RecordBatch, batches: &[RecordBatch]) -> Result<Vec<(usize, usize)>, ArrowError> {
        let by = &self.by;
        let converter = RowConverter::new(
            first.columns()[by.clone()].iter().map(|column| SortField::new(column.data_type().clone())).collect(),
        )?;
        let keys = batches
            .par_iter()
            .map(|batch| converter.convert_columns(&batch.columns()[by.clone()]))
            .collect::<Result<Vec<_>, _>>()?;
        let mut rows: Vec<_> = keys
            .iter()
            .zip(0_u32..)
            .flat_map(|(keys, batch)| keys.iter().zip(0_u32..).map(move |(key, row)| (key.data(), batch, row)))
            .collect();
        // Ties fall back on the place, which keeps a window's provisional reports before its final row.
        rows.par_sort_unstable();
        Ok(rows.into_iter().map(|(_, batch, row)| (batch as usize, row as usize)).collect())
    }
}

impl Sink for Sorted {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let Some(batches) = &mut self.batches else {
            return self.sink.write(&batch.project(&self.shown).map_err(io_error)?);
        };
        batches.push(batch.clone());
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        let batches = self.batches.take().unwrap_or_default();
        if let Some(first) = batches.first() {
            let (order, batches) = (self.order(first, &batches).map_err(io_error)?, batches.iter().collect::<Vec<_>>());
            for rows in order.chunks(1 << 20) {
                let sorted =
                    rows.par_chunks(1 << 16).map(|rows| interleave_record_batch(&batches, rows)?.project(&self.shown));
                sorted
                    .collect::<Result<Vec<_>, _>>()
                    .map_err(io_error)?
                    .iter()
                    .try_for_each(|batch| self.sink.write(batch))?;
            }
        }
        self.sink.finish()
    }
}
