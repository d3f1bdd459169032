//! How wide the values of a column chunk are, before it is decoded.

use std::sync::Arc;

use parquet::basic::Type;
use parquet::column::page::{Page, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::chunks::Chunks;
use crate::input::width::{MOST_COLUMN_BYTES, Width};

fn in_dictionary(file: Chunks, chunk: &ColumnChunkMetaData, rows: usize) -> Result<Width> {
    let Some(Page::DictionaryPage { buf, num_values, .. }) =
        SerializedPageReader::new(Arc::new(file), chunk, rows, None)?.get_next_page()?
    else {
        return Ok(Width::default());
    };
    let mut rest = &buf[..];
    let mut longest = 0;
    while let Some((length, values)) = rest.split_first_chunk() {
        let length = u32::from_le_bytes(*length) as usize;
        longest = longest.max(length);
        rest = values.get(length..).unwrap_or_default();
    }
    Ok(Width { usual: buf.len() / num_values.max(1) as usize, longest })
}

/// The width of `chunk` in each of its `rows`. A small dictionary can stand for any amount, so it is looked into
/// unless the footer shows that `rows_at_once` such rows are few enough.
pub(super) fn of_chunk(
    file: impl FnOnce() -> Result<Chunks>,
    chunk: &ColumnChunkMetaData,
    rows: usize,
    rows_at_once: usize,
) -> Result<Width> {
    let per_row = |bytes: usize| bytes / rows.max(1);
    // A row of a list has many values.
    let with_each = |bytes: usize| per_row(bytes.saturating_mul(chunk.num_values() as usize));
    let fixed = |bytes: usize| Ok(Width { usual: with_each(bytes), longest: 0 });
    match chunk.column_type() {
        Type::BOOLEAN => return fixed(1),
        Type::INT32 | Type::FLOAT => return fixed(4),
        Type::INT64 | Type::DOUBLE | Type::INT96 => return fixed(8),
        Type::FIXED_LEN_BYTE_ARRAY => return fixed(chunk.column_descr().type_length() as usize),
        Type::BYTE_ARRAY => {}
    }
    let decoded = chunk.unencoded_byte_array_data_bytes().map(|bytes| bytes as usize);
    let stored = chunk.uncompressed_size() as usize;
    let shared = match decoded.unwrap_or(stored.saturating_mul(rows_at_once)) <= MOST_COLUMN_BYTES {
        true => Width::default(),
        false => in_dictionary(file()?, chunk, rows)?,
    };
    let usual = decoded.map_or(per_row(stored).max(with_each(shared.usual)), per_row);
    Ok(Width { usual, ..shared })
}
