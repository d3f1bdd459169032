//! Windows in a temporary file. Each row ends with the columns that order it.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, UInt64Type};
use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow_schema::SchemaRef;

use crate::Result;
use crate::engine::chunk::Chunk;
use crate::engine::round::{Cause, Order};

const ORDER_COLUMNS: usize = 3;

/// In memory the flush is the cause of every row, so all that is kept of a cause is whether the row comes
/// after the others.
pub(super) fn with_order(chunk: &Chunk) -> Result<RecordBatch> {
    let orders = chunk.keys();
    let order: [ArrayRef; ORDER_COLUMNS] = [
        Arc::new(Int64Array::from_iter_values(orders.iter().map(|order| order.end))),
        Arc::new(UInt64Array::from_iter_values(orders.iter().map(|order| order.tie))),
        Arc::new(BooleanArray::from_iter(orders.iter().map(|order| order.cause == Cause::LAST))),
    ];
    let batch = chunk.batch();
    let columns = batch.columns().iter().cloned().chain(order);
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|column| ("", column, true)))?)
}

pub(super) fn orders(batch: &RecordBatch) -> Result<Vec<Order>> {
    let order = &batch.columns()[batch.num_columns() - ORDER_COLUMNS..];
    let ends = order[0].as_primitive::<Int64Type>().values();
    let ties = order[1].as_primitive::<UInt64Type>().values();
    let is_last = order[2].as_boolean().values();
    let cause = |row| if is_last.value(row) { Cause::LAST } else { Cause::closing(0) };
    Ok((0..batch.num_rows()).map(|row| Order { cause: cause(row), end: ends[row], tie: ties[row] }).collect())
}

pub(super) fn without_order(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns()[..batch.num_columns() - ORDER_COLUMNS].to_vec();
    let options = RecordBatchOptions::new().with_match_field_names(false);
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}
