//! Parquet output. Row groups are encoded in parallel, and so are the columns of each.

mod column_orders;
mod numbers;
mod packing;
mod pages;
mod row_group;
#[cfg(test)]
mod tests;
mod texts;

use std::io;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields, Schema, TimeUnit};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowRowGroupWriterFactory;
use parquet::basic::{Compression, Encoding};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;
use rayon::prelude::*;

use self::column_orders::FooterPatch;
use self::row_group::{Column, RowGroup};
use self::texts::LARGEST_DICTIONARY;
use super::sink::{Bytes, Sink, buffered, io_error};
use crate::error::refuse;
use crate::input::with_leaves;
use crate::priority::Priority;
use crate::threads::thread_pool;
use crate::{Error, Result};

pub(crate) fn compression(name: &str) -> Result<Compression> {
    Ok(match name.to_lowercase().as_str() {
        "snappy" => Compression::SNAPPY,
        "zstd" => Compression::ZSTD(Default::default()),
        "gzip" => Compression::GZIP(Default::default()),
        "lz4" => Compression::LZ4_RAW,
        "none" => Compression::UNCOMPRESSED,
        _ => refuse!("`--compression {name:?}` is not known; use snappy, zstd, gzip, lz4 or none"),
    })
}

/// Encodes `batches` as a run would, into a temporary file, so that a benchmark can time that alone.
pub fn encode_parquet(batches: &[RecordBatch], threads: usize) -> Result<()> {
    let Some(first) = batches.first() else { return Ok(()) };
    let encode = || {
        let mut sink = ParquetSink::new(
            buffered(Arc::new(tempfile::tempfile()?)),
            first.schema_ref(),
            Compression::SNAPPY,
            Priority::Speed,
        )?;
        batches.iter().try_for_each(|batch| sink.write(batch))?;
        sink.finish()
    };
    thread_pool(Some(threads))?.install(encode).map_err(|error| Error::output("a temporary file", error))
}

fn failed(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast::<io::Error>().map_or_else(io::Error::other, |cause| *cause),
        other => io::Error::other(other),
    }
}

pub(super) struct ParquetSink {
    columns: Vec<Column>,
    file: SerializedFileWriter<FooterPatch>,
    factory: ArrowRowGroupWriterFactory,
    priority: Priority,
    /// The groups that are not in the file yet.
    whole: Vec<RowGroup>,
    begun: RowGroup,
}

/// Parquet has no seconds, and no dates in milliseconds.
fn storable(kind: &DataType) -> DataType {
    match kind {
        DataType::Timestamp(TimeUnit::Second, zone) => DataType::Timestamp(TimeUnit::Millisecond, zone.clone()),
        DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
        DataType::Date64 => DataType::Date32,
        other => other.clone(),
    }
}

impl ParquetSink {
    pub fn new(bytes: Bytes, schema: &Schema, compression: Compression, priority: Priority) -> io::Result<Self> {
        let fields: Fields = schema
            .fields()
            .iter()
            .map(|field| Field::clone(field).with_data_type(with_leaves(field.data_type(), &storable)))
            .collect();
        let mut properties = WriterProperties::builder()
            .set_dictionary_page_size_limit(LARGEST_DICTIONARY)
            .set_compression(compression)
            .set_offset_index_disabled(true)
            .set_statistics_enabled(EnabledStatistics::Chunk);
        // Metrics seldom repeat, so a dictionary of them only costs time; bounds and counts are close together.
        for field in fields.iter().filter(|field| field.data_type().is_numeric() || field.data_type().is_temporal()) {
            let path = ColumnPath::new(vec![field.name().clone()]);
            properties = properties.set_column_dictionary_enabled(path.clone(), false);
            if field.data_type().is_integer() || matches!(field.data_type(), DataType::Timestamp(..)) {
                properties = properties.set_column_encoding(path, Encoding::DELTA_BINARY_PACKED);
            }
        }
        let schema = Arc::new(Schema::new(fields.clone()));
        let (file, factory) = ArrowWriter::try_new(FooterPatch::new(bytes), schema, Some(properties.build()))
            .and_then(ArrowWriter::into_serialized_writer)
            .map_err(failed)?;
        let columns = Column::all(&fields, file.schema_descr(), compression == Compression::SNAPPY);
        let begun = RowGroup::new(file.schema_descr().num_columns());
        Ok(Self { columns, file, factory, priority, whole: vec![], begun })
    }

    fn end_group(&mut self) {
        let next = RowGroup::new(self.file.schema_descr().num_columns());
        self.whole.push(std::mem::replace(&mut self.begun, next));
    }

    /// Whether enough groups wait to give every thread a few columns, or no more may wait.
    fn has_enough(&self) -> bool {
        let threads = rayon::current_num_threads();
        self.whole.len() * self.columns.len() >= 2 * threads
            || self.whole.iter().map(RowGroup::bytes).sum::<usize>() >= self.priority.waiting_bytes(threads)
    }

    fn encode_waiting(&mut self) -> Result<(), ParquetError> {
        let first = self.file.flushed_row_groups().len();
        let encode = |(index, group): (usize, RowGroup)| {
            group.encode(&self.columns, self.factory.create_column_writers(first + index)?)
        };
        let groups: Result<Vec<_>, _> = self.whole.par_drain(..).enumerate().with_max_len(1).map(encode).collect();
        for chunks in groups? {
            let mut group = self.file.next_row_group()?;
            for chunk in chunks {
                chunk.append_to(&mut group)?;
            }
            group.close()?;
        }
        Ok(())
    }
}

impl Sink for ParquetSink {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let mut written = 0;
        while written < batch.num_rows() {
            written += self.begun.take(batch, written).map_err(io_error)?;
            if self.begun.is_whole() {
                self.end_group();
            }
            if self.has_enough() {
                self.encode_waiting().map_err(failed)?;
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        if !self.begun.is_empty() {
            self.end_group();
        }
        self.encode_waiting().map_err(failed)?;
        let leaves = self.file.schema_descr().num_columns();
        self.file.inner_mut().hold();
        self.file.finish().map_err(failed)?;
        self.file.inner_mut().release(leaves)
    }
}
