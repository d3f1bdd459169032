//! Interleaving sequences of batches by always taking the least next row, and the earlier sequence's on a tie.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::datatypes::Schema;
use arrow::row::{RowConverter, Rows, SortField};
use panewise::readers::{Saved, Scratch, batch_bytes};

use crate::Result;
use crate::input::BatchSize;

pub(crate) type Sequence = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// How many sequences are merged at once.
pub(crate) const GROUP: usize = 32;

/// Writes a sequence to a temporary file, so that it holds no memory until it is read.
pub(crate) fn save(mut batches: impl Iterator<Item = Result<RecordBatch>>) -> Result<Saved> {
    let mut file = Scratch::default();
    batches.try_for_each(|batch| -> Result<()> { Ok(file.push(batch?)?) })?;
    Ok(file.finish()?)
}

pub(crate) fn read_back(saved: Saved) -> Sequence {
    Box::new(saved.read().map(|batch| Ok(batch?)))
}

/// Gives rows bytes that compare as the columns `by` do.
pub(crate) fn converter(schema: &Schema, by: &Range<usize>) -> Result<RowConverter> {
    let fields = schema.fields()[by.clone()].iter().map(|field| SortField::new(field.data_type().clone()));
    Ok(RowConverter::new(fields.collect())?)
}

/// How sequences are merged.
pub(crate) struct Merging<'a> {
    pub schema: &'a Schema,
    /// The columns that order the rows.
    pub by: Range<usize>,
    pub size: BatchSize,
    /// Whether a sequence may take long to give more, so that what is ready must go first.
    pub is_live: bool,
}

impl Merging<'_> {
    pub fn of(self, sources: Vec<Sequence>) -> Result<Sequence> {
        let mut merge = Merge {
            starved: (0..sources.len()).collect(),
            cursors: sources
                .into_iter()
                .map(|source| Cursor { source, keys: None, batch: 0, row: 0, row_bytes: 0 })
                .collect(),
            order: converter(self.schema, &self.by)?,
            by: self.by,
            heads: BinaryHeap::new(),
            batches: vec![],
            rows: self.size.rows,
            bytes: self.size.priority.batch_bytes(self.schema.fields().len()),
            is_live: self.is_live,
        };
        Ok(Box::new(std::iter::from_fn(move || merge.next_batch().transpose())))
    }
}

struct Cursor {
    source: Sequence,
    /// The ordering columns of its current batch, which is `Merge::batches[batch]`.
    keys: Option<Rows>,
    batch: usize,
    row: usize,
    /// On average, in its current batch.
    row_bytes: usize,
}

struct Merge {
    cursors: Vec<Cursor>,
    order: RowConverter,
    by: Range<usize>,
    /// Each cursor's next value. The earlier cursor wins a tie.
    heads: BinaryHeap<Reverse<(Vec<u8>, usize)>>,
    /// The cursors that need a batch before anything more can be taken.
    starved: Vec<usize>,
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
    is_live: bool,
}

impl Merge {
    fn feed(&mut self) -> Result<()> {
        for index in std::mem::take(&mut self.starved) {
            let cursor = &mut self.cursors[index];
            cursor.keys = None;
            if let Some(batch) =
                cursor.source.find(|batch| !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0)).transpose()?
            {
                let keys = cursor.keys.insert(self.order.convert_columns(&batch.columns()[self.by.clone()])?);
                self.heads.push(Reverse((keys.row(0).as_ref().to_vec(), index)));
                cursor.batch = self.batches.len();
                cursor.row = 0;
                cursor.row_bytes = batch_bytes(&batch) / batch.num_rows();
                self.batches.push(batch);
            }
        }
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let mut taken = vec![];
        let mut bytes = 0;
        while taken.len() < self.rows
            && bytes < self.bytes
            && (!self.is_live || self.starved.is_empty() || taken.is_empty())
        {
            self.feed()?;
            let Some(mut head) = self.heads.peek_mut() else { break };
            let Reverse((value, index)) = &mut *head;
            let cursor = &mut self.cursors[*index];
            taken.push((cursor.batch, cursor.row));
            cursor.row += 1;
            bytes += cursor.row_bytes;
            match cursor.keys.as_ref().filter(|keys| cursor.row < keys.num_rows()) {
                Some(keys) => keys.row(cursor.row).as_ref().clone_into(value),
                None => self.starved.push(std::collections::binary_heap::PeekMut::pop(head).0.1),
            }
        }
        if taken.is_empty() {
            return Ok(None);
        }
        let used = std::mem::take(&mut self.batches);
        for cursor in self.cursors.iter_mut().filter(|cursor| cursor.keys.is_some()) {
            self.batches.push(used[std::mem::replace(&mut cursor.batch, self.batches.len())].clone());
        }
        Ok(Some(interleave_record_batch(&used.iter().collect::<Vec<_>>(), &taken)?))
    }
}
