//! `--merge-by`: interleaving inputs by always taking the least next row.
//!
//! Merging is associative, so many inputs are merged a group at a time into temporary files, and
//! those merged in turn. Memory and open files stay bounded however many inputs there are.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{BufWriter, Seek};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{cast, interleave_record_batch};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use arrow::row::{RowConverter, Rows, SortField};

use super::stretch::{Stretch, Stretches};
use super::{Dataset, Origin, Selection};
use crate::{Error, Result};

/// How many inputs are open at once.
const GROUP: usize = 32;
/// The rows that each of them has in memory.
const ROWS: usize = 4096;

/// The selected columns, then the index of each row's input.
type Tagged = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

struct Plan {
    dataset: Arc<Dataset>,
    selection: Selection,
    tagged: SchemaRef,
    column: usize,
}

pub(super) fn merged(dataset: &Arc<Dataset>, selection: &Selection, column: usize) -> Stretches {
    let fields =
        selection.schema.fields().iter().cloned().chain([Arc::new(Field::new("input", DataType::UInt32, false))]);
    let (tagged, rows) = (Arc::new(Schema::new(fields.collect::<Fields>())), selection.batch_size);
    // Pruning is off: a row that is skipped still holds back the rows behind it.
    let selection = Selection { keys: vec![], batch_size: rows.min(ROWS), pruning: None, ..selection.clone() };
    let plan = Plan { dataset: dataset.clone(), selection, tagged, column };
    let batches = std::iter::once_with(move || {
        plan.merge(0..plan.dataset.inputs.len(), rows).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
    });
    Box::new(batches.flatten().map(|batch| {
        let mut batch = batch?;
        let origin = Origin::Merged(batch.remove_column(batch.num_columns() - 1).as_primitive().clone());
        Ok(Stretch::Rows(Box::new(std::iter::once(Ok((batch, origin))))))
    }))
}

impl Plan {
    fn input(&self, index: usize) -> Tagged {
        let schema = self.tagged.clone();
        let batches = self.dataset.stretches_of(index, &self.selection).flat_map(|stretch| match stretch {
            Ok(Stretch::Rows(batches)) => batches,
            Ok(Stretch::Pruned(..)) => Box::new(std::iter::empty()),
            Err(error) => Box::new(std::iter::once(Err(error))),
        });
        Box::new(batches.map(move |batch| {
            let (batch, _) = batch?;
            let tag: ArrayRef = Arc::new(UInt32Array::from_value(index as u32, batch.num_rows()));
            let columns = batch
                .columns()
                .iter()
                .chain([&tag])
                .zip(schema.fields())
                .map(|(column, field)| cast(column, field.data_type()));
            Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)?)
        }))
    }

    fn merge(&self, inputs: Range<usize>, rows: usize) -> Result<Tagged> {
        let each = inputs.len().div_ceil(GROUP);
        let sources = inputs.clone().step_by(each).map(|start| match start..inputs.end.min(start + each) {
            group if group.len() == 1 => Ok(self.input(start)),
            group => self.spill(self.merge(group, ROWS)?),
        });
        let cursors = sources
            .map(|source| Ok(Cursor { source: source?, keys: None, batch: 0, row: 0 }))
            .collect::<Result<Vec<_>>>()?;
        let order = RowConverter::new(vec![SortField::new(self.tagged.field(self.column).data_type().clone())])?;
        let (starved, is_live) = ((0..cursors.len()).collect(), self.dataset.is_live);
        let mut merge = Merge {
            cursors,
            order,
            column: self.column,
            heads: BinaryHeap::new(),
            starved,
            batches: vec![],
            rows,
            is_live,
        };
        Ok(Box::new(std::iter::from_fn(move || merge.next_batch().transpose())))
    }

    fn spill(&self, mut batches: Tagged) -> Result<Tagged> {
        let failed = |error: arrow::error::ArrowError| {
            Error::output("a temporary file for --merge-by (set TMPDIR to move it)", std::io::Error::other(error))
        };
        let mut file = tempfile::tempfile().map_err(|error| failed(error.into()))?;
        let mut writer = StreamWriter::try_new(BufWriter::new(&file), &self.tagged).map_err(failed)?;
        batches.try_for_each(|batch| writer.write(&batch?).map_err(failed))?;
        writer.finish().and_then(|()| writer.flush()).map_err(failed)?;
        drop(writer);
        file.rewind().map_err(|error| failed(error.into()))?;
        Ok(Box::new(StreamReader::try_new_buffered(file, None)?.map(|batch| Ok(batch?))))
    }
}

struct Cursor {
    source: Tagged,
    /// The merge column of its current batch, which is `Merge::batches[batch]`.
    keys: Option<Rows>,
    batch: usize,
    row: usize,
}

struct Merge {
    cursors: Vec<Cursor>,
    order: RowConverter,
    column: usize,
    /// Each cursor's next value. The earlier cursor wins a tie.
    heads: BinaryHeap<Reverse<(Vec<u8>, usize)>>,
    /// The cursors that need a batch before anything more can be taken.
    starved: Vec<usize>,
    batches: Vec<RecordBatch>,
    rows: usize,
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
                let keys = cursor.keys.insert(self.order.convert_columns(&[batch.column(self.column).clone()])?);
                self.heads.push(Reverse((keys.row(0).as_ref().to_vec(), index)));
                (cursor.batch, cursor.row) = (self.batches.len(), 0);
                self.batches.push(batch);
            }
        }
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let mut taken = vec![];
        // A live input may take long to give more, so what is ready goes first.
        while taken.len() < self.rows && (!self.is_live || self.starved.is_empty() || taken.is_empty()) {
            self.feed()?;
            let Some(mut head) = self.heads.peek_mut() else { break };
            let Reverse((value, index)) = &mut *head;
            let cursor = &mut self.cursors[*index];
            taken.push((cursor.batch, cursor.row));
            cursor.row += 1;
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
