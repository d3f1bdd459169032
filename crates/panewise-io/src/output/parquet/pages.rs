//! One flat column of a row group as pages: its null flags, its compression, and what the footer says of it.

use std::ops::Range;

use arrow::buffer::NullBuffer;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, PageType};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, PageEncodingStats};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::packing::{push_packed_header, push_places, push_varint, width_of_places};

/// A page holds about this many bytes of values, before they are encoded.
const PAGE_BYTES: usize = 256 << 10;

/// Means, deviations and packed integers are noise to Snappy. So a column is compressed only if that saves one byte
/// in `LEAST_SAVING` of a sample.
const SAMPLE_BYTES: usize = 16 << 10;
const LEAST_SAVING: usize = 12;

/// A column as it will stand in the file.
pub(super) struct Encoded {
    pub bytes: Bytes,
    pub summary: ColumnCloseResult,
}

/// A column's distinct values in their plain form.
pub(super) struct DictionaryPage {
    pub entries: usize,
    pub bytes: Vec<u8>,
}

/// All of a column but the values that are not null.
pub(super) struct Outline {
    pub column: ColumnDescPtr,
    pub rows: usize,
    pub nulls: Option<NullBuffer>,
}

impl Outline {
    pub fn null_count(&self) -> Option<u64> {
        Some(self.nulls.as_ref().map_or(0, NullBuffer::null_count) as u64)
    }

    /// Encodes values that are given by their `places` in `dictionary`.
    pub fn with_dictionary(&self, dictionary: DictionaryPage, places: &[u32], bounds: Statistics) -> Result<Encoded> {
        let width = width_of_places(dictionary.entries);
        let pages = self.pages(size_of_val(places), |values, page| push_places(&places[values], width, page));
        self.write(Some(dictionary), pages, Encoding::RLE_DICTIONARY, bounds)
    }

    /// Encodes values that take so many `bytes` in all. `push` adds some of them to a page.
    pub fn with_values(
        &self,
        encoding: Encoding,
        bytes: usize,
        push: impl FnMut(Range<usize>, &mut Vec<u8>),
        bounds: Statistics,
    ) -> Result<Encoded> {
        self.write(None, self.pages(bytes, push), encoding, bounds)
    }

    /// The count of rows and the bytes of each page.
    fn pages(
        &self,
        bytes: usize,
        mut push: impl FnMut(Range<usize>, &mut Vec<u8>),
    ) -> impl Iterator<Item = (usize, Vec<u8>)> {
        let page_rows = self.rows.div_ceil(bytes.div_ceil(PAGE_BYTES).max(1)).max(1);
        let mut values = 0..0;
        (0..self.rows).step_by(page_rows).map(move |first| {
            let rows = page_rows.min(self.rows - first);
            let nulls = self.nulls.as_ref().map(|nulls| nulls.slice(first, rows));
            let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
            let mut page = Vec::with_capacity(bytes.min(PAGE_BYTES) + rows / 8 + 64);
            if self.column.max_def_level() > 0 {
                push_flags(rows, nulls.as_ref(), &mut page);
            }
            values = values.end..values.end + rows - nulls.map_or(0, |nulls| nulls.null_count());
            push(values.clone(), &mut page);
            (rows, page)
        })
    }

    fn write(
        &self,
        dictionary: Option<DictionaryPage>,
        pages: impl Iterator<Item = (usize, Vec<u8>)>,
        encoding: Encoding,
        bounds: Statistics,
    ) -> Result<Encoded> {
        let mut pages = pages.peekable();
        let mut chunk = Chunk::like(pages.peek().map_or(&[], |(_, page)| page), self.rows)?;
        let has_dictionary = dictionary.is_some();
        if let Some(DictionaryPage { entries, bytes }) = dictionary {
            let num_values = entries as u32;
            chunk.add(bytes, |buf| Page::DictionaryPage {
                buf,
                num_values,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            })?;
        }
        let first_data_page = chunk.sink.bytes_written() as i64;
        for (rows, bytes) in pages {
            chunk.add(bytes, |buf| Page::DataPage {
                buf,
                num_values: rows as u32,
                encoding,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            })?;
        }
        let bytes = Bytes::from(chunk.sink.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(self.column.clone())
            .set_compression(if chunk.snappy.is_some() { Compression::SNAPPY } else { Compression::UNCOMPRESSED })
            .set_encodings(chunk.kinds.iter().map(|kind| kind.encoding).chain([Encoding::RLE]).collect())
            .set_page_encoding_stats(chunk.kinds)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(chunk.uncompressed_bytes as i64)
            .set_num_values(self.rows as i64)
            .set_dictionary_page_offset(has_dictionary.then_some(0))
            .set_data_page_offset(first_data_page)
            .set_statistics(bounds)
            .build()?;
        let summary = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: self.rows as u64,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok(Encoded { bytes, summary })
    }
}

/// Which of a page's rows have a value, after the length of that list.
fn push_flags(rows: usize, nulls: Option<&NullBuffer>, page: &mut Vec<u8>) {
    let mut runs = vec![];
    match nulls {
        None => {
            push_varint((rows as u64) << 1, &mut runs);
            runs.push(1);
        }
        Some(nulls) => {
            push_packed_header(rows, &mut runs);
            runs.extend(nulls.inner().bit_chunks().iter_padded().flat_map(u64::to_le_bytes).take(rows.div_ceil(8)));
        }
    }
    page.extend((runs.len() as u32).to_le_bytes());
    page.extend(runs);
}

/// The pages so far.
struct Chunk {
    sink: TrackedWrite<Vec<u8>>,
    /// `None` if they are not compressed.
    snappy: Option<snap::raw::Encoder>,
    uncompressed_bytes: usize,
    kinds: Vec<PageEncodingStats>,
}

impl Chunk {
    /// For so many `rows`, whose first page is `page`.
    fn like(page: &[u8], rows: usize) -> Result<Self> {
        // The null flags come first, and say nothing of the values.
        let sample = &page[page.len().saturating_sub(SAMPLE_BYTES)..];
        let mut snappy = snap::raw::Encoder::new();
        let saved = sample.len().saturating_sub(snappy.compress_vec(sample)?.len());
        Ok(Self {
            sink: TrackedWrite::new(Vec::with_capacity(rows * size_of::<f64>() + page.len() / 8)),
            snappy: (saved * LEAST_SAVING >= sample.len()).then_some(snappy),
            uncompressed_bytes: 0,
            kinds: vec![],
        })
    }

    fn add(&mut self, bytes: Vec<u8>, page_of: impl FnOnce(Bytes) -> Page) -> Result<()> {
        let length = bytes.len();
        let page = page_of(match &mut self.snappy {
            Some(snappy) => snappy.compress_vec(&bytes)?.into(),
            None => bytes.into(),
        });
        match self.kinds.last_mut() {
            Some(kind) if kind.page_type == PageType::DATA_PAGE => kind.count += 1,
            _ => {
                self.kinds.push(PageEncodingStats { page_type: page.page_type(), encoding: page.encoding(), count: 1 })
            }
        }
        let written = SerializedPageWriter::new(&mut self.sink).write_page(CompressedPage::new(page, length))?;
        self.uncompressed_bytes += written.uncompressed_size;
        Ok(())
    }
}
