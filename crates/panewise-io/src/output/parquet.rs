//! Parquet output. Row groups are encoded in parallel, and so are the columns of each.

use std::io;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{concat, concat_batches};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use panewise::readers::{Room, batch_bytes};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Encoding};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;
use rayon::prelude::*;

use super::column_orders::FooterPatch;
use super::file::buffered;
use super::sink::{Bytes, Sink, io_error};
use crate::error::refuse;
use crate::input::strict_cast;
use crate::priority::Priority;
use crate::threads::thread_pool;
use crate::{Error, Result};

/// A row group is held in memory until it is whole, so this bounds the writer's memory.
const GROUP_PIECES: usize = 4;
/// Columns are encoded in pieces that end with the row that reaches either size, so that a file's bytes do not
/// depend on how the rows came.
const PIECE: Room = Room { rows: 1 << 15, bytes: 8 << 20 };
/// A column with more bytes of distinct text in a group seldom repeats enough to pay for a dictionary.
const LARGEST_DICTIONARY: usize = 256 << 10;
/// Up to this many bytes of whole groups wait for one another, to be encoded together.
const MOST_WAITING: usize = 256 << 20;
/// Where memory comes first, this many for each thread.
const FEW_WAITING: usize = 8 << 20;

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
    schema: SchemaRef,
    file: SerializedFileWriter<FooterPatch>,
    factory: ArrowRowGroupWriterFactory,
    /// How many of Parquet's columns each field has.
    leaves: Vec<usize>,
    /// The rows that are not encoded yet. All pieces but the last are whole.
    pieces: Vec<Piece>,
    priority: Priority,
}

struct Piece {
    batches: Vec<RecordBatch>,
    room: Room,
}

impl Piece {
    /// A live run's batches can be single rows, each of which takes a thousand bytes.
    const SMALL: usize = 64;

    fn new() -> Self {
        Self { batches: vec![], room: PIECE }
    }

    fn is_whole(&self) -> bool {
        self.room.is_used_up()
    }

    fn column(&self, index: usize) -> Vec<ArrayRef> {
        self.batches.iter().map(|batch| batch.column(index).clone()).collect()
    }

    /// Takes as many rows of `offered` from `first` on as it has room for, and gives their count.
    fn take(&mut self, offered: &RecordBatch, first: usize) -> Result<usize, ArrowError> {
        let batch = self.room.take(offered, first);
        let taken = batch.num_rows();
        self.batches.push(batch);
        if let Some(last) = self.batches.last_chunk::<{ Self::SMALL }>()
            && last.iter().all(|batch| batch.num_rows() < Self::SMALL)
        {
            let joined = concat_batches(last[0].schema_ref(), last)?;
            self.batches.truncate(self.batches.len() - Self::SMALL);
            self.batches.push(joined);
        }
        Ok(taken)
    }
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
            .map(|field| Field::clone(field).with_data_type(storable(field.data_type())))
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
        let schema = Arc::new(Schema::new(fields));
        let (file, factory) = ArrowWriter::try_new(FooterPatch::new(bytes), schema.clone(), Some(properties.build()))
            .and_then(ArrowWriter::into_serialized_writer)
            .map_err(failed)?;
        let mut leaves = vec![0; schema.fields().len()];
        let stored = file.schema_descr();
        (0..stored.num_columns()).for_each(|leaf| leaves[stored.get_column_root_idx(leaf)] += 1);
        Ok(Self { schema, file, factory, leaves, pieces: vec![], priority })
    }

    /// Whether enough whole groups wait to give every thread a few columns.
    fn has_enough(&self) -> bool {
        let bytes = || self.pieces.iter().flat_map(|piece| &piece.batches).map(batch_bytes).sum::<usize>();
        let most_bytes = match self.priority {
            Priority::Speed => MOST_WAITING,
            Priority::Memory => MOST_WAITING.min(FEW_WAITING * rayon::current_num_threads()),
        };
        self.pieces.len().is_multiple_of(GROUP_PIECES)
            && self.pieces.last().is_some_and(Piece::is_whole)
            && (self.pieces.len() / GROUP_PIECES * self.leaves.len() >= 2 * rayon::current_num_threads()
                || bytes() >= most_bytes)
    }

    fn encode_waiting(&mut self) -> Result<(), ParquetError> {
        let pieces = std::mem::take(&mut self.pieces);
        let mut tasks = vec![];
        for (number, group) in (self.file.flushed_row_groups().len()..).zip(pieces.chunks(GROUP_PIECES)) {
            let mut writers = self.factory.create_column_writers(number)?.into_iter();
            for (column, &leaves) in self.leaves.iter().enumerate() {
                tasks.push((
                    group.iter().map(|piece| piece.column(column)).collect(),
                    column,
                    writers.by_ref().take(leaves).collect(),
                ));
            }
        }
        // Each task frees its values as it goes.
        drop(pieces);
        let schema = &self.schema;
        let encode = |(pieces, column, writers)| encode_column(pieces, schema.field(column), writers);
        let mut columns = tasks.into_par_iter().with_max_len(1).map(encode).collect::<Result<Vec<_>, _>>()?.into_iter();
        while columns.len() > 0 {
            let mut group = self.file.next_row_group()?;
            columns
                .by_ref()
                .take(self.leaves.len())
                .flatten()
                .try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
            group.close()?;
        }
        Ok(())
    }
}

fn encode_column(
    pieces: Vec<Vec<ArrayRef>>,
    field: &Field,
    mut writers: Vec<ArrowColumnWriter>,
) -> Result<Vec<ArrowColumnChunk>, ParquetError> {
    for piece in pieces {
        let values = concat(&piece.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        drop(piece);
        let leaves = compute_leaves(field, &strict_cast(&values, field.data_type())?)?;
        writers.iter_mut().zip(&leaves).try_for_each(|(writer, leaf)| writer.write(leaf))?;
    }
    writers.into_iter().map(ArrowColumnWriter::close).collect()
}

impl Sink for ParquetSink {
    fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let mut written = 0;
        while written < batch.num_rows() {
            let mut piece = self.pieces.pop_if(|piece| !piece.is_whole()).unwrap_or_else(Piece::new);
            written += piece.take(batch, written).map_err(io_error)?;
            self.pieces.push(piece);
            if self.has_enough() {
                self.encode_waiting().map_err(failed)?;
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        self.encode_waiting().map_err(failed)?;
        self.file.inner_mut().hold();
        self.file.finish().map_err(failed)?;
        self.file.inner_mut().release(self.leaves.iter().sum())
    }
}
