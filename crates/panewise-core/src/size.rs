//! The bytes that rows take, for all that is bounded in bytes because a row can be of any width.

use arrow::array::{ArrayData, MutableArrayData};
use arrow::buffer::Buffer;
use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{
    Array, ArrayRef, DictionaryArray, OffsetSizeTrait, RecordBatch, downcast_primitive_array, make_array,
};
use arrow_schema::{ArrowError, DataType};

use crate::batcher::batch_of;
use crate::sides::Sides;

/// The bytes of a view, and a guess for a value of a rare type.
const VIEW_BYTES: usize = 16;

/// The bytes that a column's own rows take, whatever it is a slice of. Those of its parts add up to it.
pub(crate) fn bytes_of(column: &ArrayRef) -> usize {
    let rows = column.len();
    let viewed = |views: &[u128]| views.iter().map(|&view| VIEW_BYTES + view as u32 as usize).sum();
    match column.data_type() {
        kind if let Some(width) = kind.primitive_width() => width * rows,
        DataType::Null => 0,
        DataType::Boolean => rows,
        DataType::Utf8 => between(column.as_string::<i32>().offsets(), None),
        DataType::LargeUtf8 => between(column.as_string::<i64>().offsets(), None),
        DataType::Binary => between(column.as_binary::<i32>().offsets(), None),
        DataType::LargeBinary => between(column.as_binary::<i64>().offsets(), None),
        DataType::Utf8View => viewed(column.as_string_view().views()),
        DataType::BinaryView => viewed(column.as_binary_view().views()),
        DataType::FixedSizeBinary(_) => column.as_fixed_size_binary().value_data().len(),
        DataType::List(_) => between(column.as_list::<i32>().offsets(), Some(column.as_list::<i32>().values())),
        DataType::LargeList(_) => between(column.as_list::<i64>().offsets(), Some(column.as_list::<i64>().values())),
        DataType::Map(..) => between(column.as_map().offsets(), Some(column.as_map().entries())),
        DataType::FixedSizeList(..) => bytes_of(column.as_fixed_size_list().values()),
        DataType::Struct(_) => column.as_struct().columns().iter().map(bytes_of).sum(),
        _ if let Some(bytes) = column.as_dictionary_opt().and_then(unpacked_bytes) => bytes,
        _ if let Some(sides) = Sides::of_column(column) => batch_bytes(&sides.events) + batch_bytes(&sides.probes),
        _ => VIEW_BYTES * rows,
    }
}

/// Where a column of numbers or times has its values.
pub(crate) fn numbers_of(column: &ArrayRef) -> Option<&Buffer> {
    downcast_primitive_array!(column => Some(column.values().inner()), _ => None)
}

/// What texts in a dictionary take once they are out of it, so that rows are cut alike in both forms.
fn unpacked_bytes(packed: &DictionaryArray<Int32Type>) -> Option<usize> {
    let offsets = packed.values().as_string_opt::<i32>()?.value_offsets();
    let (starts, ends) = (&offsets[..offsets.len() - 1], &offsets[1..]);
    let length = |place: i32| ends.get(place as usize).map_or(0, |end| (end - starts[place as usize]) as usize);
    let texts: usize = match packed.null_count() {
        0 => packed.keys().values().iter().copied().map(length).sum(),
        _ => packed.keys().iter().flatten().map(length).sum(),
    };
    Some(size_of::<i32>() * packed.len() + texts)
}

/// The bytes of a column's widest text or encoded value, and for a rare type those of an average one.
pub(crate) fn widest_value(column: &ArrayRef) -> usize {
    match column.data_type() {
        DataType::Utf8 => column.as_string::<i32>().offsets().lengths().max().unwrap_or(0),
        DataType::LargeUtf8 => column.as_string::<i64>().offsets().lengths().max().unwrap_or(0),
        DataType::LargeBinary => column.as_binary::<i64>().offsets().lengths().max().unwrap_or(0),
        DataType::Struct(_) => column.as_struct().columns().iter().map(widest_value).sum(),
        _ => bytes_of(column) / column.len().max(1),
    }
}

/// The bytes of rows that lie between `offsets` into `items`, or without any, into bytes.
fn between<O: OffsetSizeTrait>(offsets: &[O], items: Option<&dyn Array>) -> usize {
    let [first, .., last] = offsets else { return 0 };
    let count = last.as_usize() - first.as_usize();
    size_of_val(&offsets[1..]) + items.map_or(count, |items| bytes_of(&items.slice(first.as_usize(), count)))
}

/// The bytes that a batch's own rows take, whatever it is a slice of. Those of its parts add up to it.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(bytes_of).sum()
}

/// No less than [`batch_bytes`], without a look at each row of a short dictionary, or of short views.
pub fn most_bytes(batch: &RecordBatch) -> usize {
    const LONGEST_INLINE: usize = 12;
    let most = |column: &ArrayRef| {
        if column.as_string_view_opt().is_some_and(|views| views.data_buffers().is_empty()) {
            return column.len() * (VIEW_BYTES + LONGEST_INLINE);
        }
        match column.as_dictionary_opt::<Int32Type>().map(DictionaryArray::values) {
            Some(texts) if *texts.data_type() == DataType::Utf8 && 2 * texts.len() < column.len() => {
                column.len() * (size_of::<i32>() + widest_value(texts))
            }
            _ => bytes_of(column),
        }
    };
    batch.columns().iter().map(most).sum()
}

/// The fewest rows from the start of `batch` that take `bytes` or more, or else all, and their bytes.
/// It has at least one.
pub(crate) fn leading_rows(batch: &RecordBatch, bytes: usize) -> (RecordBatch, usize) {
    let all = batch_bytes(batch);
    if all < bytes {
        return (batch.clone(), all);
    }
    // Each look slices every column. Rows of one width need only these two.
    let even = (batch.num_rows() as u128 * bytes as u128).div_ceil(all.max(1) as u128) as usize;
    let mut guesses = [even, even.saturating_sub(1)].into_iter();
    let mut too_few = 0;
    let mut enough = batch.num_rows();
    while too_few + 1 < enough {
        let middle = guesses.find(|&guess| too_few < guess && guess < enough).unwrap_or(too_few.midpoint(enough));
        if batch_bytes(&batch.slice(0, middle)) < bytes { too_few = middle } else { enough = middle }
    }
    let leading = batch.slice(0, enough);
    let bytes = batch_bytes(&leading);
    (leading, bytes)
}

/// The same values, with no views that keep more than their own bytes. Arrow's kernels hand on every buffer that
/// a view may point to, in lists even once for each list, and IPC then writes each in full.
pub(crate) fn compacted(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    fn has_views(data: &ArrayData) -> bool {
        matches!(data.data_type(), DataType::Utf8View | DataType::BinaryView) || data.child_data().iter().any(has_views)
    }
    fn collect(data: &ArrayData) -> Result<ArrayData, ArrowError> {
        match data.data_type() {
            DataType::Utf8View => Ok(make_array(data.clone()).as_string_view().gc().into_data()),
            DataType::BinaryView => Ok(make_array(data.clone()).as_binary_view().gc().into_data()),
            _ => {
                let children = data.child_data().iter().map(collect).collect::<Result<_, _>>()?;
                data.clone().into_builder().child_data(children).build()
            }
        }
    }
    let data = column.to_data();
    if !has_views(&data) {
        return Ok(column.clone());
    }
    // A slice of a list still has the items of all the other rows.
    let mut own = MutableArrayData::new(vec![&data], false, data.len());
    own.try_extend(0, 0, data.len())?;
    collect(&own.freeze()).map(make_array)
}

/// The same rows, fit to be written as IPC: views keep no more than their own bytes.
pub fn compacted_batch(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let columns = batch.columns().iter().map(compacted).collect::<Result<_, _>>()?;
    batch_of(batch.schema(), columns, batch.num_rows())
}

/// The bytes that an allocator hands out for `capacity` values, which count where there are millions of small lists.
pub(crate) fn allocated<T>(capacity: usize) -> usize {
    const HEADER: usize = 16;
    if capacity == 0 { 0 } else { capacity * size_of::<T>() + HEADER }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::builder::{ListBuilder, StringViewBuilder};
    use arrow_array::{BooleanArray, StringArray, StructArray};

    use super::*;

    #[test]
    fn leading_rows_are_the_fewest_that_take_the_bytes() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for spread in [0, 3, 500] {
            let lengths: Vec<_> = (0..40).map(|_| 6 + rng.usize(..=spread)).collect();
            let texts = StringArray::from_iter_values(lengths.iter().map(|&length| "x".repeat(length)));
            let batch = RecordBatch::try_from_iter([("texts", Arc::new(texts) as ArrayRef)]).unwrap();
            let taken = |rows: usize| lengths[..rows].iter().map(|length| 4 + length).sum::<usize>();
            for bytes in 1..taken(40) + 2 {
                let fewest = (1..40).find(|&rows| taken(rows) >= bytes).unwrap_or(40);
                assert_eq!(leading_rows(&batch, bytes).0.num_rows(), fewest);
            }
        }
    }

    #[test]
    fn the_most_bytes_are_no_fewer_than_the_bytes() {
        let views = DataType::Utf8View;
        let dictionary = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
        for (kind, longest) in [(&views, 12), (&views, 40), (&dictionary, 40)] {
            let texts = (0..50).map(|row| (row > 0).then(|| "x".repeat(longest - row % 2)));
            let mut column = arrow::compute::cast(&StringArray::from_iter(texts), kind).unwrap();
            column = compacted(&column).unwrap();
            let batch = RecordBatch::try_from_iter([("texts", column)]).unwrap();
            assert!((batch_bytes(&batch)..2 * batch_bytes(&batch)).contains(&most_bytes(&batch)), "{kind}");
        }
    }

    #[test]
    fn the_bytes_of_slices_add_up_and_compacting_keeps_the_values() {
        let text = |row: usize| (!row.is_multiple_of(4)).then(|| "x".repeat(row * 3));
        let mut lists = ListBuilder::new(StringViewBuilder::new());
        for row in 0..20 {
            lists.append_option((row % 5 > 0).then(|| (row..row + row % 3).map(text)));
        }
        let fields: [(&str, ArrayRef); 3] = [
            ("lists", Arc::new(lists.finish())),
            ("texts", Arc::new(StringArray::from_iter((0..20).map(text)))),
            ("flags", Arc::new(BooleanArray::from(vec![true; 20]))),
        ];
        let column: ArrayRef = Arc::new(StructArray::try_from(fields.to_vec()).unwrap());
        // Row 7 has a list of one text, a text, and a flag.
        assert_eq!(bytes_of(&column.slice(7, 1)), (4 + 16 + 21) + (4 + 21) + 1);
        for cut in 0..=20 {
            let parts = [column.slice(0, cut), column.slice(cut, 20 - cut)];
            assert_eq!(parts.iter().map(bytes_of).sum::<usize>(), bytes_of(&column));
            for part in parts.iter() {
                assert_eq!(&compacted(part).unwrap(), part);
            }
        }
    }
}
