//! Rows that wait for the end of the input, to be taken in order of time. Threshold bars need that under an
//! unbounded lateness, because one early row moves the bounds of all later bars.

use std::sync::Arc;

use arrow::compute::{BatchCoalescer, take_record_batch};
use arrow_array::{RecordBatch, UInt32Array, new_null_array};
use arrow_schema::{Field, Schema, SchemaRef};
use rayon::ThreadPool;

use super::slice::Slice;
use super::slicer::Slicer;
use crate::Result;
use crate::batcher::batch_of;
use crate::order::Sorter;
use crate::plan::Plan;
use crate::sides::Side;
use crate::size::batch_bytes;
use crate::value::{plain, plain_type};

const BATCH_ROWS: usize = 1 << 15;

pub(super) struct Backlog {
    /// Which of the input's columns it keeps.
    columns: Vec<usize>,
    /// The input's columns, without dictionaries.
    input: SchemaRef,
    batches: Vec<RecordBatch>,
    /// The rows after those, until they make a batch.
    newest: BatchCoalescer,
    bytes: usize,
}

impl Backlog {
    pub fn new(plan: &Plan) -> Result<Self> {
        let columns = plan.input.columns_read();
        let fields = plan
            .input
            .schema
            .fields()
            .iter()
            .map(|field| Field::new(field.name(), plain_type(field.data_type()).clone(), true));
        let input = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let newest = BatchCoalescer::new(Arc::new(input.project(&columns)?), BATCH_ROWS);
        Ok(Self { columns, input, batches: vec![], newest, bytes: 0 })
    }

    /// The schema of the rows that it keeps.
    pub fn schema(&self) -> SchemaRef {
        self.newest.schema()
    }

    /// Takes the rows of `batch` that have a time and are not skipped. `slices` were prepared from it.
    pub fn add(&mut self, batch: &RecordBatch, slices: &[Slice]) -> Result<()> {
        let mut start = 0;
        for slice in slices {
            let column = |&index: &usize| plain(&batch.column(index).slice(start, slice.rows));
            let rows = RecordBatch::try_new(self.schema(), self.columns.iter().map(column).collect::<Result<_>>()?)?;
            match &slice.timeline.rows {
                Some(kept) => self.push(take_record_batch(&rows, &UInt32Array::new(kept.clone(), None))?)?,
                None => self.push(rows)?,
            }
            start += slice.rows;
        }
        Ok(())
    }

    /// Takes rows that have its [`schema`](Self::schema).
    pub fn push(&mut self, rows: RecordBatch) -> Result<()> {
        self.bytes += batch_bytes(&rows);
        self.newest.push_batch(rows)?;
        self.batches.extend(std::iter::from_fn(|| self.newest.next_completed_batch()));
        Ok(())
    }

    /// All its rows, in order of arrival.
    pub fn batches(&mut self) -> Result<&[RecordBatch]> {
        self.newest.finish_buffered_batch()?;
        self.batches.extend(self.newest.next_completed_batch());
        Ok(&self.batches)
    }

    pub fn rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum::<usize>() + self.newest.get_buffered_rows()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// All rows by time, and then by arrival.
    pub fn release(
        mut self,
        slicer: Slicer,
        pool: Option<Arc<ThreadPool>>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
        self.batches()?;
        let input = self.input.clone();
        let times = move |rows: &RecordBatch| {
            Ok(slicer.event_times(&as_input(rows, &input)?, Side::Events, None)?.values().to_vec())
        };
        let mut sorter = Sorter::new(times, usize::MAX, pool);
        for rows in self.batches {
            sorter.push(&rows)?;
        }
        Ok(sorter.take()?.map(move |rows| as_input(&rows?, &self.input)))
    }
}

/// Kept rows as the engine's `input`, with nulls in the columns that the job does not read.
fn as_input(rows: &RecordBatch, input: &SchemaRef) -> Result<RecordBatch> {
    let column = |field: &Arc<Field>| match rows.column_by_name(field.name()) {
        Some(column) => column.clone(),
        None => new_null_array(field.data_type(), rows.num_rows()),
    };
    Ok(batch_of(input.clone(), input.fields().iter().map(column).collect(), rows.num_rows())?)
}
