//! `--merge-by`: interleaving inputs by always taking the least next row.
//!
//! Merging is associative, so many inputs are merged a group at a time into temporary files, and
//! those merged in turn. Memory and open files stay bounded however many inputs there are.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};

use super::BatchSize;
use super::dataset::Dataset;
use super::stretch::{Origin, Selection, Stretch, Stretches, stretches_of};
use crate::merge::{GROUP, Merging, Sequence, read_back, save};
use crate::{Error, Result};

/// The rows that each input has in memory.
const ROWS: usize = 4096;

/// The selected columns, then the index of each row's input.
type Tagged = Sequence;

struct Plan {
    dataset: Arc<Dataset>,
    selection: Selection,
    tagged: SchemaRef,
    column: usize,
}

/// The rows of all inputs: one input after another, or merged if the dataset says so.
pub(crate) fn in_order(dataset: &Arc<Dataset>, selection: &Selection) -> Result<Stretches> {
    if let Some(column) = &dataset.merge_by {
        let column = panewise::find_column(&selection.schema, column);
        return Ok(merged(dataset, selection, column.map_err(|error| Error::Options(format!("--merge-by: {error}")))?));
    }
    let dataset = dataset.clone();
    let selection = selection.clone();
    Ok(Box::new((0..dataset.inputs.len()).flat_map(move |index| stretches_of(&dataset, index, &selection))))
}

fn merged(dataset: &Arc<Dataset>, selection: &Selection, column: usize) -> Stretches {
    let fields =
        selection.schema.fields().iter().cloned().chain([Arc::new(Field::new("input", DataType::UInt32, false))]);
    let tagged = Arc::new(Schema::new(fields.collect::<Fields>()));
    let size = selection.batch_size;
    let batch_size = BatchSize { rows: size.rows.min(ROWS), ..size };
    // Pruning is off: a row that is skipped still holds back the rows behind it.
    let selection = Selection { keys: vec![], batch_size, pruning: None, ..selection.clone() };
    let plan = Plan { dataset: dataset.clone(), selection, tagged, column };
    let batches = std::iter::once_with(move || {
        plan.merge(0..plan.dataset.inputs.len(), size).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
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
        let batches = stretches_of(&self.dataset, index, &self.selection).flat_map(|stretch| match stretch {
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

    fn merge(&self, inputs: Range<usize>, size: BatchSize) -> Result<Tagged> {
        let each = inputs.len().div_ceil(GROUP).max(1);
        let sources = inputs.clone().step_by(each).map(|start| match start..inputs.end.min(start + each) {
            group if group.len() == 1 => Ok(self.input(start)),
            group => save(self.merge(group, BatchSize { rows: ROWS, ..size })?).map(read_back),
        });
        let by = self.column..self.column + 1;
        Merging { schema: &self.tagged, by, size, is_live: self.dataset.is_live }.of(sources.collect::<Result<_>>()?)
    }
}
