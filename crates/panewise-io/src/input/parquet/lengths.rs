//! How many rows of a column of long values fit in a batch.

use std::sync::Arc;

use parquet::basic::Type;
use parquet::column::page::{Page, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::chunks::Chunks;
use crate::input::table::BATCH_BYTES;

fn longest_in_dictionary(file: Chunks, chunk: &ColumnChunkMetaData, rows: usize) -> Result<usize> {
    let Some(Page::DictionaryPage { buf, .. }) =
        SerializedPageReader::new(Arc::new(file), chunk, rows, None)?.get_next_page()?
    else {
        return Ok(0);
    };
    let mut rest = &buf[..];
    let mut longest = 0;
    while let Some((length, values)) = rest.split_first_chunk() {
        let length = u32::from_le_bytes(*length) as usize;
        longest = longest.max(length);
        rest = values.get(length..).unwrap_or_default();
    }
    Ok(longest)
}

/// The most of the `rows` rows of `chunk` that are likely to fit [`BATCH_BYTES`] once decoded. A small
/// dictionary can stand for any amount, so it is looked into where the footer does not rule that out.
pub(super) fn rows_within_bytes(
    file: impl FnOnce() -> Result<Chunks>,
    chunk: &ColumnChunkMetaData,
    rows: usize,
) -> Result<usize> {
    let decoded = chunk.unencoded_byte_array_data_bytes().map(|bytes| bytes as usize);
    let stored = chunk.uncompressed_size() as usize;
    if chunk.column_type() != Type::BYTE_ARRAY || decoded.unwrap_or(stored.saturating_mul(rows)) <= BATCH_BYTES {
        return Ok(usize::MAX);
    }
    let usual = decoded.unwrap_or(stored) / rows.max(1);
    let longest = longest_in_dictionary(file()?, chunk, rows)?;
    Ok((BATCH_BYTES / usual.max(longest).max(1)).max(1))
}
