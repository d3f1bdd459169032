//! `--sort`: the whole output in order of end and key.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use panewise_core::internal::{RowKey, RowKeys, Sorter};
use rayon::ThreadPool;

use super::sink::{Sent, Sink, io_error};
use crate::Result;
use crate::error::as_io;

/// Sorts by the columns `by`. It is stable, which keeps a window's provisional reports before its final row.
pub(crate) fn sorter(
    schema: &Schema,
    by: Range<usize>,
    most_bytes: usize,
    pool: &Arc<ThreadPool>,
) -> Result<Sorter<RowKey>> {
    let fields = schema.fields()[by.clone()].iter();
    let keys = RowKeys::new(fields.map(|field| (field.data_type(), SortOptions::default())))?;
    Ok(Sorter::new(move |batch| keys.of(&batch.columns()[by.clone()]), most_bytes, Some(pool.clone())))
}

pub(crate) struct Sorted {
    pub sink: Box<dyn Sink>,
    /// The columns that are passed on.
    pub shown: Vec<usize>,
    /// `None` if the rows come in order.
    pub sorter: Option<Sorter<RowKey>>,
}

impl Sink for Sorted {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        match &mut self.sorter {
            Some(sorter) => sorter.push(batch).map_err(as_io),
            None => self.sink.write(&batch.project(&self.shown).map_err(io_error)?),
        }
    }

    fn settle(&mut self) -> io::Result<Option<Sent>> {
        self.sink.settle()
    }

    fn finish(&mut self) -> io::Result<()> {
        if let Some(mut sorter) = self.sorter.take() {
            for batch in sorter.take().map_err(as_io)? {
                self.write(&batch.map_err(as_io)?)?;
            }
        }
        self.sink.finish()
    }
}
