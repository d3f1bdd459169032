//! Parquet output, its columns encoded in parallel.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Encoding};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;
use rayon::prelude::*;

use super::{Bytes, Sink, io_error};
use crate::Result;
use crate::error::refuse;
use crate::input::strict_cast;

/// A row group is held in memory until it is whole, so this bounds the writer's memory.
const GROUP_ROWS: usize = 1 << 17;

pub(crate) fn compression(name: &str) -> Result<Compression> {
    Ok(match name.to_lowercase().as_str() {
        "snappy" => Compression::SNAPPY,
        "zstd" => Compression::ZSTD(Default::default()),
        "gzip" => Compression::GZIP(Default::default()),
        "lz4" => Compression::LZ4_RAW,
        "none" => Compression::UNCOMPRESSED,
        _ => refuse!("--compression {name:?} is not known; use snappy, zstd, gzip, lz4 or none"),
    })
}

fn failed(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast::<io::Error>().map_or_else(io::Error::other, |cause| *cause),
        other => io::Error::other(other),
    }
}

pub(super) struct ParquetSink {
    schema: SchemaRef,
    file: SerializedFileWriter<Bytes>,
    factory: ArrowRowGroupWriterFactory,
    columns: Vec<ArrowColumnWriter>,
    rows: usize,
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
    pub fn new(bytes: Bytes, schema: &Schema, compression: Compression) -> io::Result<Self> {
        let fields: Fields = schema
            .fields()
            .iter()
            .map(|field| Field::clone(field).with_data_type(storable(field.data_type())))
            .collect();
        let mut properties =
            WriterProperties::builder().set_compression(compression).set_statistics_enabled(EnabledStatistics::Chunk);
        // Metrics seldom repeat, so a dictionary of them only costs time; bounds and counts are close together.
        for field in fields.iter().filter(|field| field.data_type().is_numeric() || field.data_type().is_temporal()) {
            let path = ColumnPath::new(vec![field.name().clone()]);
            properties = properties.set_column_dictionary_enabled(path.clone(), false);
            if field.data_type().is_integer() || matches!(field.data_type(), DataType::Timestamp(..)) {
                properties = properties.set_column_encoding(path, Encoding::DELTA_BINARY_PACKED);
            }
        }
        let schema = Arc::new(Schema::new(fields));
        let (file, factory) = ArrowWriter::try_new(bytes, schema.clone(), Some(properties.build()))
            .and_then(ArrowWriter::into_serialized_writer)
            .map_err(failed)?;
        Ok(Self { schema, file, factory, columns: vec![], rows: 0 })
    }

    fn close_group(&mut self) -> Result<(), ParquetError> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(());
        }
        let chunks = std::mem::take(&mut self.columns)
            .into_par_iter()
            .map(ArrowColumnWriter::close)
            .collect::<Result<Vec<_>, _>>()?;
        let mut group = self.file.next_row_group()?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
        group.close().map(drop)
    }
}

impl Sink for ParquetSink {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        if self.rows == 0 {
            self.columns = self.factory.create_column_writers(self.file.flushed_row_groups().len()).map_err(failed)?;
        }
        let mut leaves = vec![];
        for (field, column) in self.schema.fields().iter().zip(batch.columns()) {
            let column = strict_cast(column, field.data_type()).map_err(io_error)?;
            leaves.extend(compute_leaves(field, &column).map_err(failed)?);
        }
        self.columns.par_iter_mut().zip(&leaves).try_for_each(|(writer, leaf)| writer.write(leaf)).map_err(failed)?;
        self.rows += batch.num_rows();
        if self.rows >= GROUP_ROWS { self.close_group().map_err(failed) } else { Ok(()) }
    }

    fn finish(&mut self) -> io::Result<()> {
        self.close_group().and_then(|()| self.file.finish()).map_err(failed)?;
        self.file.inner_mut().flush()
    }
}
