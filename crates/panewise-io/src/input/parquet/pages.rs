//! The pages of one column chunk, decompressed into a buffer that is used again.

use std::ops::Range;
use std::sync::Arc;

use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::chunks::Chunks;
use super::hybrid::PADDING;
use super::snappy::{self, SLACK};

pub(super) fn damaged() -> ParquetError {
    ParquetError::General("a page does not hold what its header says".into())
}

/// Where the parts of the current page are in [`Pages::bytes`].
pub(super) enum Layout {
    Dictionary { count: usize, values: Range<usize> },
    Data { rows: usize, flags: Option<Range<usize>>, values: Range<usize>, is_plain: bool },
}

pub(super) struct Pages {
    reader: SerializedPageReader<Chunks>,
    /// Whether `reader` leaves the pages compressed.
    is_snappy: bool,
    is_optional: bool,
    /// The current page, and at least [`PADDING`] bytes more.
    pub bytes: Vec<u8>,
}

impl Pages {
    pub fn new(file: Chunks, chunk: &ColumnChunkMetaData, rows: usize) -> Result<Self> {
        let is_snappy = chunk.compression() == Compression::SNAPPY;
        let codec = if is_snappy { Compression::UNCOMPRESSED } else { chunk.compression() };
        let told = chunk.clone().into_builder().set_compression(codec).build()?;
        let reader = SerializedPageReader::new(Arc::new(file), &told, rows, None)?;
        Ok(Self { reader, is_snappy, is_optional: chunk.column_descr().max_def_level() > 0, bytes: vec![] })
    }

    /// Loads a page whose first `uncompressed` bytes are stored as they are, and gives its length.
    fn load(&mut self, page: &[u8], uncompressed: usize) -> Option<usize> {
        const { assert!(SLACK >= PADDING) };
        let (head, rest) = page.split_at_checked(if self.is_snappy { uncompressed } else { page.len() })?;
        self.bytes.resize(self.bytes.len().max(head.len() + PADDING), 0);
        self.bytes[..head.len()].copy_from_slice(head);
        if rest.is_empty() { Some(head.len()) } else { snappy::decompress(rest, &mut self.bytes, head.len()) }
    }

    pub fn next(&mut self) -> Result<Option<Layout>> {
        self.reader.get_next_page()?.map(|page| self.lay_out(&page).ok_or_else(damaged)).transpose()
    }

    fn lay_out(&mut self, page: &Page) -> Option<Layout> {
        let count = page.num_values() as usize;
        let encoding = page.encoding();
        let is_plain = encoding == Encoding::PLAIN;
        (is_plain || matches!(encoding, Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY)).then_some(())?;
        let (flags, end) = match page {
            Page::DictionaryPage { buf, .. } => {
                return Some(Layout::Dictionary { count, values: 0..self.load(buf, 0)? });
            }
            Page::DataPage { buf, .. } if !self.is_optional => (0..0, self.load(buf, 0)?),
            Page::DataPage { buf, def_level_encoding, .. } => {
                let end = self.load(buf, 0).filter(|_| *def_level_encoding == Encoding::RLE)?;
                (4..(u32::from_le_bytes(*self.bytes.first_chunk()?) as usize).checked_add(4)?, end)
            }
            Page::DataPageV2 { buf, rep_levels_byte_len, def_levels_byte_len, is_compressed, .. } => {
                let levels = rep_levels_byte_len.checked_add(*def_levels_byte_len)? as usize;
                (
                    *rep_levels_byte_len as usize..levels,
                    self.load(buf, if *is_compressed { levels } else { buf.len() })?,
                )
            }
        };
        let values = (flags.end <= end).then_some(flags.end..end)?;
        Some(Layout::Data { rows: count, flags: self.is_optional.then_some(flags), values, is_plain })
    }
}
