//! Rows that wait for the end of the input, to be taken in order of time. Threshold bars need that under an
//! unbounded lateness, because one early row moves the bounds of all later bars.

use std::sync::Arc;

use arrow::compute::{BatchCoalescer, interleave_record_batch, take_record_batch};
use arrow_array::{RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow_schema::{Field, Schema, SchemaRef};

use super::prepare::{Preparer, Slice};
use crate::Result;
use crate::plan::Plan;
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
        let columns = plan.columns_read();
        let fields = plan
            .input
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

    /// Takes the rows of `batch` that have a time and are not skipped. `slice` was prepared from it.
    pub fn add(&mut self, batch: &RecordBatch, slice: &Slice) -> Result<()> {
        let columns = self.columns.iter().map(|&index| plain(batch.column(index))).collect::<Result<_>>()?;
        let rows = RecordBatch::try_new(self.schema(), columns)?;
        match &slice.timeline.rows {
            Some(kept) => self.push(take_record_batch(&rows, &UInt32Array::new(kept.clone(), None))?),
            None => self.push(rows),
        }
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

    /// Kept rows as the engine's input, with nulls in the columns that the job does not read.
    fn as_input(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let column = |field: &Arc<Field>| match rows.column_by_name(field.name()) {
            Some(column) => column.clone(),
            None => new_null_array(field.data_type(), rows.num_rows()),
        };
        let count = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        Ok(RecordBatch::try_new_with_options(
            self.input.clone(),
            self.input.fields().iter().map(column).collect(),
            &count,
        )?)
    }

    /// Gives `take` all rows by time, and then by arrival.
    pub fn release(mut self, preparer: &Preparer, mut take: impl FnMut(&RecordBatch) -> Result<()>) -> Result<()> {
        self.batches()?;
        let mut order = Vec::with_capacity(self.rows());
        for (number, rows) in (0_u32..).zip(&self.batches) {
            let times = preparer.event_times(&self.as_input(rows)?)?;
            order.extend((0_u32..).zip(times.values()).map(|(row, &time)| (time, number, row)));
        }
        order.sort_unstable();
        let batches: Vec<_> = self.batches.iter().collect();
        for chunk in order.chunks(BATCH_ROWS) {
            let places: Vec<_> = chunk.iter().map(|&(_, number, row)| (number as usize, row as usize)).collect();
            take(&self.as_input(&interleave_record_batch(&batches, &places)?)?)?;
        }
        Ok(())
    }
}
