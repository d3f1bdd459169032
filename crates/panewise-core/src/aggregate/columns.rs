//! Plain values as Arrow columns and back, for results and snapshots.

use std::sync::Arc;

use arrow::buffer::OffsetBuffer;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, Int64Array, LargeListArray};
use arrow_schema::Field;

use crate::Result;
use crate::value::primitives;

/// Cuts `values` into lists of the given lengths.
pub(crate) fn lists(lengths: impl Iterator<Item = usize>, values: ArrayRef) -> Result<ArrayRef> {
    let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Ok(Arc::new(LargeListArray::try_new(field, OffsetBuffer::from_lengths(lengths), values, None)?))
}

/// The inverse of [`lists`], with `read` turning a column into values.
pub(crate) fn unlist<T: Clone>(
    column: &ArrayRef,
    read: impl FnOnce(&ArrayRef) -> Result<Vec<T>>,
) -> Result<Vec<Vec<T>>> {
    let lists = column.as_list::<i64>();
    let values = read(lists.values())?;
    Ok(lists.offsets().windows(2).map(|ends| values[ends[0] as usize..ends[1] as usize].to_vec()).collect())
}

pub(crate) fn integers(values: impl Iterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from(values.collect::<Vec<_>>()))
}

pub(crate) fn integers_of(column: &ArrayRef) -> &[i64] {
    column.as_primitive::<Int64Type>().values()
}

pub(crate) fn floats(values: impl Iterator<Item = Option<f64>>) -> ArrayRef {
    primitives::<Float64Type>(values)
}

pub(crate) fn floats_of(column: &ArrayRef) -> &[f64] {
    column.as_primitive::<Float64Type>().values()
}
