//! Rows of one shard's output.

use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, filter_record_batch};
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, SchemaRef};

use super::round::Order;
use crate::Result;

pub(super) type Chunk = crate::order::Chunk<Order>;

/// The rows that `are_shown` picks, or all without it. `None` if that leaves none.
pub(super) fn chunk_of(
    schema: &SchemaRef,
    mut columns: Vec<ArrayRef>,
    mut orders: Vec<Order>,
    are_shown: Option<BooleanBuffer>,
) -> Result<Option<Chunk>> {
    for (column, field) in columns.iter_mut().zip(schema.fields()) {
        // A zoned time is kept in its column's zone, and shown in the job's.
        if matches!(field.data_type(), DataType::Timestamp(..)) && column.data_type() != field.data_type() {
            *column = cast(column, field.data_type())?;
        }
    }
    let options = RecordBatchOptions::new().with_match_field_names(false);
    let mut batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options)?;
    if let Some(are_shown) = are_shown {
        orders = are_shown.set_indices().map(|row| orders[row]).collect();
        batch = filter_record_batch(&batch, &are_shown.into())?;
    }
    Ok((!orders.is_empty()).then(|| Chunk::new(batch, orders)))
}
