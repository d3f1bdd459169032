//! The usual column, decoded straight from its pages: plain or dictionary-encoded numbers, decimals and
//! times, and dictionary-encoded keys. The `parquet` crate reads all others, and is this one's
//! oracle in the tests.
//!
//! It takes 23% off a whole run of the `bars` workload. Of that, 14 points come through `snappy`,
//! which the `parquet` crate cannot be given.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, BinaryBuilder, DictionaryArray, Int32Array, NullBufferBuilder, make_array, new_empty_array,
};
use arrow::datatypes::{ArrowNativeType, DataType};
use panewise_core::internal::strict_cast;
use parquet::basic::{Encoding, Type};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;

use super::hybrid::Hybrid;
use super::pages::{Layout, Pages, damaged};

/// Indices are unpacked this many at a time, so that they never leave the nearest cache.
const STRIDE: usize = 2048;

/// Gives a column's next rows, or all that are left if there are fewer. Asked for none, it gives
/// one row if any is left, so that a surplus shows.
pub(super) type Decoder = Box<dyn FnMut(usize) -> Result<Option<ArrayRef>> + Send>;

/// Whether [`decoder`] can read `chunk` as `kind`.
pub(super) fn can_decode(chunk: &ColumnChunkMetaData, kind: &DataType) -> bool {
    use DataType::{
        Date32, Decimal128, Dictionary, Duration, Float32, Float64, Int32, Int64, Time32, Time64, Timestamp, UInt32,
        UInt64,
    };
    let column = chunk.column_descr();
    let uses = |encoding| chunk.encodings().any(|used| used == encoding);
    let is_stored_as_it_is = match (chunk.column_type(), kind) {
        (Type::INT64, Int64 | UInt64 | Timestamp(..) | Time64(_) | Duration(_))
        | (Type::INT32, Int32 | UInt32 | Date32 | Time32(_))
        | (Type::DOUBLE, Float64)
        | (Type::FLOAT, Float32) => true,
        (_, Decimal128(_, scale)) if column.type_precision() < 1 || column.type_scale() != i32::from(*scale) => false,
        (Type::INT32 | Type::INT64, Decimal128(..)) => true,
        (Type::FIXED_LEN_BYTE_ARRAY, Decimal128(..)) => (1..=16).contains(&column.type_length()),
        (Type::BYTE_ARRAY, Dictionary(index, values)) => {
            let is_indexed = |mask: &parquet::basic::EncodingMask| !mask.is_set(Encoding::PLAIN);
            **index == Int32
                && matches!(**values, DataType::Utf8 | DataType::LargeUtf8 | DataType::Binary | DataType::LargeBinary)
                && chunk.page_encoding_stats_mask().map_or(!uses(Encoding::PLAIN), is_indexed)
                // Under its old name, a dictionary's list of encodings need not tell of plain pages.
                && (chunk.page_encoding_stats_mask().is_some() || !uses(Encoding::PLAIN_DICTIONARY))
        }
        _ => false,
    };
    let is_known = |encoding| {
        matches!(encoding, Encoding::PLAIN | Encoding::RLE | Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY)
    };
    // Java writers name the old bit-packing for the levels that a flat column does not have.
    #[expect(deprecated)]
    let is_unused = |encoding| encoding == Encoding::BIT_PACKED && (column.max_def_level() == 0 || uses(Encoding::RLE));
    is_stored_as_it_is
        && (column.max_rep_level(), column.path().parts().len()) == (0, 1)
        && chunk.encodings().all(|encoding| is_known(encoding) || is_unused(encoding))
}

pub(super) fn decoder(pages: Pages, chunk: &ColumnChunkMetaData, kind: &DataType) -> Decoder {
    match (chunk.column_type(), kind) {
        (_, DataType::Dictionary(_, values)) => Column::boxed(pages, Keys(new_empty_array(values))),
        (Type::FIXED_LEN_BYTE_ARRAY, _) => {
            let width = chunk.column_descr().type_length() as usize;
            Numbers::decoder(pages, kind, width, move |bytes, items| {
                items.extend(bytes.chunks_exact(width).map(big_endian));
            })
        }
        (Type::INT32, DataType::Decimal128(..)) => numbers(pages, kind, |bytes| i128::from(i32::from_le_bytes(bytes))),
        (_, DataType::Decimal128(..)) => numbers(pages, kind, |bytes| i128::from(i64::from_le_bytes(bytes))),
        (Type::INT32 | Type::FLOAT, _) => numbers(pages, kind, u32::from_le_bytes),
        _ => numbers(pages, kind, u64::from_le_bytes),
    }
}

/// For numbers of `N` bytes, each of which `read` takes.
fn numbers<T: ArrowNativeType, const N: usize>(
    pages: Pages,
    kind: &DataType,
    read: impl Fn([u8; N]) -> T + Send + 'static,
) -> Decoder {
    Numbers::decoder(pages, kind, N, move |bytes, items| {
        items.extend(bytes.as_chunks().0.iter().map(|value| read(*value)));
    })
}

/// A signed integer of up to 16 bytes.
fn big_endian(bytes: &[u8]) -> i128 {
    if let Ok(whole) = bytes.try_into() {
        return i128::from_be_bytes(whole);
    }
    let sign = bytes.first().map_or(0, |&first| i128::from(first as i8 >> 7));
    bytes.iter().fold(sign, |number, &byte| number << 8 | i128::from(byte))
}

/// What a column's pages are turned into. A method gives `None` if a page is damaged.
trait Target: Send + 'static {
    type Item: ArrowNativeType;
    fn set_dictionary(&mut self, bytes: &[u8], count: usize) -> Result<()>;
    fn add_plain(&self, bytes: &mut &[u8], count: usize, items: &mut Vec<Self::Item>) -> Option<()>;
    fn add_indexed(&self, indices: &[u32], items: &mut Vec<Self::Item>) -> Option<()>;
    fn finish(&self, items: Vec<Self::Item>, nulls: NullBufferBuilder) -> Result<ArrayRef>;
}

/// Adds plain values to a list.
type Read<T> = Box<dyn Fn(&[u8], &mut Vec<T>) + Send>;

struct Numbers<T> {
    kind: DataType,
    dictionary: Vec<T>,
    /// The bytes of a plain value.
    width: usize,
    read: Read<T>,
}

impl<T: ArrowNativeType> Numbers<T> {
    fn decoder(
        pages: Pages,
        kind: &DataType,
        width: usize,
        read: impl Fn(&[u8], &mut Vec<T>) + Send + 'static,
    ) -> Decoder {
        Column::boxed(pages, Self { kind: kind.clone(), dictionary: vec![], width, read: Box::new(read) })
    }
}

impl<T: ArrowNativeType> Target for Numbers<T> {
    type Item = T;

    fn set_dictionary(&mut self, mut bytes: &[u8], count: usize) -> Result<()> {
        let mut dictionary = vec![];
        self.add_plain(&mut bytes, count, &mut dictionary).ok_or_else(damaged)?;
        self.dictionary = dictionary;
        Ok(())
    }

    fn add_plain(&self, bytes: &mut &[u8], count: usize, items: &mut Vec<T>) -> Option<()> {
        (self.read)(bytes.split_off(..count.checked_mul(self.width)?)?, items);
        Some(())
    }

    fn add_indexed(&self, indices: &[u32], items: &mut Vec<T>) -> Option<()> {
        let dictionary = &self.dictionary[..];
        let mut is_whole = true;
        items.extend(indices.iter().map(|&index| match dictionary.get(index as usize) {
            Some(item) => *item,
            None => {
                std::hint::cold_path();
                is_whole = false;
                T::default()
            }
        }));
        is_whole.then_some(())
    }

    fn finish(&self, items: Vec<T>, nulls: NullBufferBuilder) -> Result<ArrayRef> {
        let data = ArrayData::builder(self.kind.clone()).len(items.len()).nulls(nulls.build());
        Ok(make_array(data.add_buffer(items.into()).build()?))
    }
}

/// The dictionary of a column that stays one.
struct Keys(ArrayRef);

impl Target for Keys {
    type Item = i32;

    fn set_dictionary(&mut self, mut bytes: &[u8], count: usize) -> Result<()> {
        let mut values = BinaryBuilder::new();
        for _ in 0..count {
            let (length, rest) = bytes.split_first_chunk().ok_or_else(damaged)?;
            let value;
            (value, bytes) = rest.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or_else(damaged)?;
            values.append_value(value);
        }
        self.0 = strict_cast(&values.finish(), self.0.data_type())?;
        Ok(())
    }

    fn add_plain(&self, _: &mut &[u8], count: usize, _: &mut Vec<i32>) -> Option<()> {
        (count == 0).then_some(())
    }

    fn add_indexed(&self, indices: &[u32], items: &mut Vec<i32>) -> Option<()> {
        items.extend(indices.iter().map(|&index| index as i32));
        Some(())
    }

    fn finish(&self, items: Vec<i32>, nulls: NullBufferBuilder) -> Result<ArrayRef> {
        let last = i32::try_from(self.0.len()).unwrap_or(i32::MAX) - 1;
        let is_in_range = items.iter().fold(0, |signs, &index| signs | index | last.wrapping_sub(index)) >= 0;
        let indices = Int32Array::new(items.into(), nulls.build());
        let values = self.0.clone();
        #[allow(unsafe_code)]
        Ok(Arc::new(match is_in_range {
            // SAFETY: every index was just found to be in range. Arrow's own check of that is not
            // vectorised, and took 2% of the `bars` workload.
            true => unsafe { DictionaryArray::new_unchecked(indices, values) },
            false => DictionaryArray::try_new(indices, values)?,
        }))
    }
}

enum Values {
    Plain(Range<usize>),
    Indexed(Hybrid),
}

struct Column<T> {
    pages: Pages,
    target: T,
    /// What is left of the current page.
    rows: usize,
    flags: Option<Hybrid>,
    values: Values,
    unpacked: Box<[[u32; STRIDE]; 2]>,
}

impl<T: Target> Column<T> {
    fn boxed(pages: Pages, target: T) -> Decoder {
        let unpacked = Box::new([[0; STRIDE]; 2]);
        let mut column = Self { pages, target, rows: 0, flags: None, values: Values::Plain(0..0), unpacked };
        Box::new(move |rows| column.read(rows))
    }

    fn read(&mut self, rows: usize) -> Result<Option<ArrayRef>> {
        let rows = rows.max(1);
        let mut items = Vec::with_capacity(rows);
        let mut nulls = NullBufferBuilder::new(rows);
        while items.len() < rows {
            match self.rows.min(rows - items.len()).min(STRIDE) {
                0 => match self.pages.next()? {
                    Some(layout) => self.start_page(layout)?,
                    None => break,
                },
                count => self.add(count, &mut items, &mut nulls).ok_or_else(damaged)?,
            }
        }
        (!items.is_empty()).then(|| self.target.finish(items, nulls)).transpose()
    }

    fn start_page(&mut self, layout: Layout) -> Result<()> {
        match layout {
            Layout::Dictionary { count, values } => self.target.set_dictionary(&self.pages.bytes[values], count)?,
            Layout::Data { rows, flags, values, is_plain } => {
                self.rows = rows;
                self.flags = flags.and_then(|runs| Hybrid::new(runs, 1));
                self.values = match self.pages.bytes[values.clone()].first().filter(|_| !is_plain) {
                    Some(&width) => {
                        Values::Indexed(Hybrid::new(values.start + 1..values.end, width).ok_or_else(damaged)?)
                    }
                    None => Values::Plain(values),
                };
            }
        }
        Ok(())
    }

    fn add(&mut self, rows: usize, items: &mut Vec<T::Item>, nulls: &mut NullBufferBuilder) -> Option<()> {
        let page = &self.pages.bytes[..];
        let [flags, indices] = &mut *self.unpacked;
        let start = items.len();
        let flags = &mut flags[..rows];
        let mut present = rows;
        self.rows -= rows;
        if let Some(runs) = &mut self.flags
            && !runs.skip_repeated(page, 1, rows)?
        {
            runs.read(page, flags)?;
            present = flags.iter().filter(|flag| **flag != 0).count();
        }
        match &mut self.values {
            Values::Plain(rest) => {
                let mut bytes = &page[rest.clone()];
                self.target.add_plain(&mut bytes, present, items)?;
                rest.start = rest.end - bytes.len();
            }
            Values::Indexed(runs) => {
                runs.read(page, &mut indices[..present])?;
                self.target.add_indexed(&indices[..present], items)?;
            }
        }
        if present == rows {
            nulls.append_n_non_nulls(rows);
            return Some(());
        }
        nulls.append_buffer(&arrow::buffer::BooleanBuffer::collect_bool(rows, |row| flags[row] != 0).into());
        // From the back, each value moves to its row. A null gets some other row's value.
        items.resize(start + rows, T::Item::default());
        let items = &mut items[start..];
        for (row, flag) in flags.iter().enumerate().rev() {
            present -= usize::from(*flag != 0);
            items[row] = items[present];
        }
        Some(())
    }
}
