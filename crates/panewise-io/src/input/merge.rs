//! `--merge-by`: interleaving inputs by always taking the least next row.
//!
//! Merging is associative, so many inputs are merged a group at a time into temporary files, and
//! those merged in turn. Memory and open files stay bounded however many inputs there are.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use panewise_core::internal::{Chunk, FAN_IN, Merge, Room, RowKey, RowKeys, Saved};
use rayon::ThreadPool;

use super::BatchSize;
use super::dataset::Dataset;
use super::opened::Input;
use super::origin::Origin;
use super::silence::with_lulls;
use super::stretch::{Selection, Stretch, Stretches, stretches_of};
use super::topic;
use crate::Result;

/// The rows that each input has in memory.
const ROWS: usize = 4096;

/// The selected columns, then the index of each row's input.
type Tagged = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

struct Inputs {
    dataset: Arc<Dataset>,
    selection: Selection,
    tagged: SchemaRef,
    column: usize,
}

/// The rows of all inputs: one input after another, or merged if the dataset says so.
pub(crate) fn in_order(dataset: &Arc<Dataset>, selection: &Selection, pool: &Arc<ThreadPool>) -> Result<Stretches> {
    let inputs = &dataset.inputs[dataset.inputs_of(selection.side)];
    if inputs.iter().any(|input| input.topic.is_some()) {
        return topic::merged(dataset, selection, pool);
    }
    // Of two sides, one may lack the column.
    if let Some(column) = dataset.merge_by.as_ref().and_then(|name| panewise::find_column(&selection.schema, name).ok())
    {
        return Ok(merged(dataset, selection, column));
    }
    let idle = dataset.options(selection.side).streaming().idle.filter(|_| inputs.iter().any(Input::is_pipe));
    Ok(idle.into_iter().fold(in_turn(dataset, selection), with_lulls))
}

/// The rows of one input after another.
pub(crate) fn in_turn(dataset: &Arc<Dataset>, selection: &Selection) -> Stretches {
    let dataset = dataset.clone();
    let selection = selection.clone();
    Box::new((0..dataset.inputs.len()).flat_map(move |index| stretches_of(&dataset, index, &selection)))
}

fn merged(dataset: &Arc<Dataset>, selection: &Selection, column: usize) -> Stretches {
    let fields =
        selection.schema.fields().iter().cloned().chain([Arc::new(Field::new("input", DataType::UInt32, false))]);
    let tagged = Arc::new(Schema::new(fields.collect::<Fields>()));
    let size = selection.batch_size;
    let batch_size = BatchSize { rows: size.rows.min(ROWS), ..size };
    // Pruning is off: a row that is skipped still holds back the rows behind it.
    let selection = Selection { packed: vec![], batch_size, pruning: None, ..selection.clone() };
    let inputs = Inputs { dataset: dataset.clone(), selection, tagged, column };
    let batches = std::iter::once_with(move || {
        inputs.merge(0..inputs.dataset.inputs.len(), size).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
    });
    Box::new(batches.flatten().map(|batch| {
        let mut batch = batch?;
        let origin = Origin::Merged(batch.remove_column(batch.num_columns() - 1).as_primitive().clone());
        Ok(Stretch::Rows(Box::new(std::iter::once(Ok((batch, origin))))))
    }))
}

impl Inputs {
    fn input(&self, index: usize) -> Tagged {
        let schema = self.tagged.clone();
        let batches = stretches_of(&self.dataset, index, &self.selection).flat_map(|stretch| match stretch {
            Ok(Stretch::Rows(batches)) => batches,
            Ok(Stretch::Pruned(..) | Stretch::Lull(_)) => Box::new(std::iter::empty()),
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

    fn merge(&self, inputs: Range<usize>, size: BatchSize) -> Result<Tagged> {
        let each = inputs.len().div_ceil(FAN_IN).max(1);
        let mut sequences = vec![];
        for start in inputs.clone().step_by(each) {
            let group = start..inputs.end.min(start + each);
            let batches = if group.len() == 1 {
                self.input(start)
            } else {
                let saved = Saved::of(self.merge(group, BatchSize { rows: ROWS, ..size })?)?;
                Box::new(saved.read().map(|batch| Ok(batch?)))
            };
            sequences.push(self.chunks(batches)?);
        }
        let room = Room { rows: size.rows, bytes: size.priority.batch_bytes(self.tagged.fields().len()) };
        let merge = Merge::new(sequences, room, None);
        Ok(Box::new(if self.dataset.is_live { merge.live() } else { merge }))
    }

    /// A row's key is the greatest value so far, since no row can pass one that is before it in its input.
    fn chunks(&self, batches: Tagged) -> Result<impl Iterator<Item = Result<Chunk<RowKey>>> + use<>> {
        let column = self.column;
        let row_keys = RowKeys::new([(self.tagged.field(column).data_type(), SortOptions::default())])?;
        let mut greatest: Option<RowKey> = None;
        Ok(batches.map(move |batch| {
            let batch = batch?;
            let mut keys = row_keys.of(&batch.columns()[column..=column])?;
            for key in &mut keys {
                match &greatest {
                    Some(earlier) if *earlier > *key => key.clone_from(earlier),
                    _ => greatest = Some(key.clone()),
                }
            }
            Ok(Chunk::new(batch, keys))
        }))
    }
}
