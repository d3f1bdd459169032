//! Parquet output. Row groups are encoded in parallel, and so are the columns of each.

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

use super::column_orders::FooterPatch;
use super::row_group::{Piece, RowGroup};
use super::sink::buffered;
use super::sink::{Bytes, Sink, io_error};
use crate::error::refuse;
use crate::input::with_leaves;
use crate::priority::Priority;
use crate::threads::thread_pool;
use crate::{Error, Result};

/// A column with more bytes of distinct text in a group seldom repeats enough to pay for a dictionary.
const LARGEST_DICTIONARY: usize = 256 << 10;

/// One group in this many is a trial. Means, deviations and packed integers are noise to Snappy, which takes a
/// tenth of a rolling job's time to find that out for every group.
const GROUPS_PER_TRIAL: usize = 16;

/// A column is worth compressing if that saves at least one byte in this many.
const LEAST_SAVING: i64 = 12;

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
    fields: Fields,
    file: SerializedFileWriter<FooterPatch>,
    /// Begins a group in which every column is compressed.
    factory: ArrowRowGroupWriterFactory,
    /// Begins one in which the columns are not that Snappy did not shrink in the last trial.
    sparing: Option<ArrowRowGroupWriterFactory>,
    /// Whether there are trials. Another codec is asked for to make the file small, and so is always used.
    has_trials: bool,
    /// How many of Parquet's columns each field has.
    leaves: Vec<usize>,
    priority: Priority,
    /// The groups that are not in the file yet.
    whole: Vec<RowGroup>,
    begun: Option<RowGroup>,
    /// The rows that are in no group yet.
    piece: Piece,
    /// Of the groups' pieces that are not encoded yet.
    waiting_bytes: usize,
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
        let mut leaves = vec![0; fields.len()];
        let stored = file.schema_descr();
        for leaf in 0..stored.num_columns() {
            leaves[stored.get_column_root_idx(leaf)] += 1;
        }
        let piece = Piece::new(leaves.iter().sum());
        Ok(Self {
            fields,
            file,
            factory,
            sparing: None,
            has_trials: compression == Compression::SNAPPY,
            leaves,
            priority,
            whole: vec![],
            begun: None,
            piece,
            waiting_bytes: 0,
        })
    }

    fn end_piece(&mut self) -> Result<(), ParquetError> {
        let number = self.file.flushed_row_groups().len() + self.whole.len();
        let is_trial = self.has_trials && number.is_multiple_of(GROUPS_PER_TRIAL);
        let factory = self.sparing.as_ref().filter(|_| !is_trial).unwrap_or(&self.factory);
        let mut group = match self.begun.take() {
            Some(group) => group,
            None => RowGroup::new(&self.fields, &self.leaves, factory.create_column_writers(number)?),
        };
        self.waiting_bytes += self.piece.bytes();
        group.add(self.piece.end());
        if !group.is_whole() {
            self.begun = Some(group);
            return Ok(());
        }
        self.whole.push(group);
        if is_trial { self.judge_trial() } else { Ok(()) }
    }

    /// Encodes the trial that has just become whole, so that a file's bytes do not depend on the threads.
    fn judge_trial(&mut self) -> Result<(), ParquetError> {
        self.encode_waiting()?;
        let mut properties = WriterProperties::clone(self.file.properties()).into_builder();
        for chunk in self.file.flushed_row_groups().last().into_iter().flat_map(|trial| trial.columns()) {
            if (chunk.uncompressed_size() - chunk.compressed_size()) * LEAST_SAVING < chunk.uncompressed_size() {
                properties = properties.set_column_compression(chunk.column_path().clone(), Compression::UNCOMPRESSED);
            }
        }
        let like_file = SerializedFileWriter::new(
            io::sink(),
            self.file.schema_descr().root_schema_ptr(),
            properties.build().into(),
        )?;
        let schema = Arc::new(Schema::new(self.fields.clone()));
        self.sparing = Some(ArrowRowGroupWriterFactory::try_new(&like_file, schema)?);
        Ok(())
    }

    /// Whether enough groups wait to give every thread a few columns, or no more may wait.
    fn has_enough(&self) -> bool {
        let threads = rayon::current_num_threads();
        self.whole.len() * self.fields.len() >= 2 * threads
            || self.waiting_bytes >= self.priority.waiting_bytes(threads)
    }

    fn encode_waiting(&mut self) -> Result<(), ParquetError> {
        self.waiting_bytes = 0;
        let (whole, begun) = rayon::join(
            || self.whole.par_drain(..).with_max_len(1).map(RowGroup::close).collect::<Result<Vec<_>, _>>(),
            || self.begun.iter_mut().try_for_each(RowGroup::encode),
        );
        for chunks in whole? {
            let mut group = self.file.next_row_group()?;
            chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
            group.close()?;
        }
        begun
    }
}

impl Sink for ParquetSink {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let mut written = 0;
        while written < batch.num_rows() {
            written += self.piece.take(batch, written).map_err(io_error)?;
            if self.piece.is_whole() {
                self.end_piece().map_err(failed)?;
            }
            if self.has_enough() {
                self.encode_waiting().map_err(failed)?;
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        if !self.piece.is_empty() {
            self.end_piece().map_err(failed)?;
        }
        self.whole.extend(self.begun.take());
        self.encode_waiting().map_err(failed)?;
        self.file.inner_mut().hold();
        self.file.finish().map_err(failed)?;
        self.file.inner_mut().release(self.leaves.iter().sum())
    }
}
