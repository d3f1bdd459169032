//! Parquet files. Row groups are decoded in parallel, and so are the columns of a large one.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{Encoding, Type};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use rayon::prelude::*;

use super::location::{Blob, BlobReader};
use super::{Location, Piece, Pieces, Request, Table};
use crate::error::decoding;
use crate::{Error, Result};

pub(super) const MAGIC: &[u8] = b"PAR1";
/// Row groups with fewer rows are decoded several at a time, by one reader.
const SMALL_GROUP: u64 = 4096;
/// From this many rows, a reader for each column is worth its start-up.
const LARGE_GROUP: u64 = 100_000;

/// The bytes of a file, with how far ahead it is worth reading.
struct Chunks(Arc<Blob>, u64);

struct Limited(BlobReader, u64);

impl Read for Limited {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let limit = if self.0.position < self.1 { self.1 } else { u64::MAX };
        self.0.read_until(buffer, limit)
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.0.size
    }
}

impl ChunkReader for Chunks {
    type T = BufReader<Limited>;

    fn get_read(&self, position: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(512, Limited(BlobReader { blob: self.0.clone(), position }, self.1)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.0.read(start, length, self.1)?)
    }
}

#[derive(Clone)]
pub(super) struct ParquetTable {
    name: Arc<str>,
    location: Location,
    metadata: ArrowReaderMetadata,
}

impl ParquetTable {
    pub fn open(name: &str, location: Location, stated: &[(String, DataType)]) -> Result<Self> {
        let metadata = decoding(name, || {
            let metadata =
                ArrowReaderMetadata::load(&Chunks(Arc::new(location.open()?), u64::MAX), ArrowReaderOptions::new())?;
            let file = metadata.metadata().file_metadata();
            let from_arrow = file.key_value_metadata().into_iter().flatten().any(|entry| entry.key == "ARROW:schema");
            // INT96 is UTC, and reaches years that nanoseconds do not.
            retyped(&metadata, |index, field| {
                let root = &metadata.parquet_schema().root_schema().get_fields()[index];
                let DataType::Timestamp(unit, zone) = field.data_type() else { return None };
                let stated =
                    stated.iter().find(|(name, _)| name.eq_ignore_ascii_case(field.name())).map(|(_, kind)| kind);
                let unit = match stated {
                    Some(DataType::Timestamp(TimeUnit::Nanosecond, _)) => TimeUnit::Nanosecond,
                    _ if from_arrow => *unit,
                    _ => TimeUnit::Microsecond,
                };
                (root.is_primitive() && root.get_physical_type() == Type::INT96)
                    .then(|| DataType::Timestamp(unit, zone.clone().or(Some("UTC".into()))))
            })
        })?;
        Ok(Self { name: name.into(), location, metadata })
    }

    fn group_rows(&self, group: usize) -> u64 {
        self.metadata.metadata().row_group(group).num_rows().max(0) as u64
    }

    /// Whether each row group may hold a time that is wanted.
    fn wanted_groups(&self, request: &Request) -> Option<Vec<bool>> {
        let (pruning, groups) = (request.pruning.as_ref()?, self.metadata.metadata().row_groups());
        let schema = self.metadata.schema();
        let name = schema.field(panewise::find_column(schema, pruning.column()).ok()?).name();
        let statistics = StatisticsConverter::try_new(name, schema, self.metadata.parquet_schema()).ok()?;
        let leaf = self.metadata.parquet_schema().column(statistics.parquet_column_index()?);
        (leaf.physical_type() != Type::INT96).then_some(())?;
        pruning.may_hold_wanted(&statistics.row_group_mins(groups).ok()?, &statistics.row_group_maxes(groups).ok()?)
    }

    /// The leaves of one top-level column.
    fn leaves(&self, column: usize) -> impl Iterator<Item = usize> {
        let schema = self.metadata.parquet_schema();
        (0..schema.num_columns()).filter(move |&leaf| schema.get_column_root_idx(leaf) == column)
    }

    fn readers(&self, groups: &Range<usize>, request: &Request) -> Result<Vec<ParquetRecordBatchReader>, ParquetError> {
        let chunks = |column: usize| {
            let groups = &self.metadata.metadata().row_groups()[groups.clone()];
            self.leaves(column).flat_map(move |leaf| groups.iter().map(move |group| group.column(leaf)))
        };
        let all_dictionary = |column: usize| {
            let is_dictionary = |mask: &parquet::basic::EncodingMask| {
                mask.is_only(Encoding::RLE_DICTIONARY) || mask.is_only(Encoding::PLAIN_DICTIONARY)
            };
            chunks(column).all(|chunk| {
                chunk.page_encoding_stats_mask().map_or(chunk.dictionary_page_offset().is_some(), is_dictionary)
            })
        };
        let metadata = retyped(&self.metadata, |index, field| {
            let values = match field.data_type() {
                DataType::Utf8 | DataType::LargeUtf8 | DataType::Binary | DataType::LargeBinary => {
                    field.data_type().clone()
                }
                DataType::Utf8View => DataType::Utf8,
                _ => return None,
            };
            let keep = request.keys.contains(&index) && groups.len() == 1 && all_dictionary(index);
            keep.then(|| DataType::Dictionary(Box::new(DataType::Int32), Box::new(values)))
        })?;
        let apart = self.group_rows(groups.start) >= LARGE_GROUP || matches!(self.location, Location::Remote(_));
        // Each reader has its own file handle, so very wide jobs share readers.
        let together = if apart { request.columns.len().div_ceil(8) } else { request.columns.len() };
        let reader = |columns: &[usize]| {
            let end = columns
                .iter()
                .flat_map(|&column| chunks(column))
                .map(|chunk| chunk.byte_range())
                .map(|(start, length)| start + length)
                .max();
            ParquetRecordBatchReaderBuilder::new_with_metadata(
                Chunks(Arc::new(self.location.open()?), end.unwrap_or(0)),
                metadata.clone(),
            )
            .with_projection(ProjectionMask::roots(metadata.parquet_schema(), columns.iter().copied()))
            .with_row_groups(groups.clone().collect())
            .with_batch_size(request.batch_size)
            .build()
        };
        if request.columns.is_empty() {
            Ok(vec![reader(&[])?])
        } else {
            request.columns.chunks(together).map(reader).collect()
        }
    }

    fn decode(self, groups: Range<usize>, request: Request) -> Piece {
        let (mut readers, mut left) = (None, groups.clone().map(|group| self.group_rows(group)).sum::<u64>());
        let mut next = move || -> Result<Option<RecordBatch>> {
            let place = std::fmt::from_fn(|f| match groups.len() {
                1 => write!(f, "{}, row group {}", self.name, groups.start),
                _ => write!(f, "{}, row groups {} to {}", self.name, groups.start, groups.end - 1),
            });
            let readers = match &mut readers {
                Some(readers) => readers,
                None => readers.insert(decoding(&place, || self.readers(&groups, &request))?),
            };
            let batch = decoding(&place, || {
                let parts = match &mut readers[..] {
                    [only] => return only.next().transpose(),
                    several if rayon::current_thread_index().is_none() => {
                        several.iter_mut().map(|reader| reader.next().transpose()).collect()
                    }
                    several => several
                        .par_iter_mut()
                        .map(|reader| reader.next().transpose())
                        .collect::<Result<Option<Vec<_>>, _>>(),
                };
                parts?.map(|parts| side_by_side(&parts)).transpose()
            })?;
            match left.checked_sub(batch.as_ref().map_or(0, |batch| batch.num_rows() as u64)) {
                Some(rest) if batch.is_some() || rest == 0 => left = rest,
                _ => {
                    return Err(Error::input(
                        place,
                        "its pages do not hold the rows that its footer counts; the file is damaged",
                    ));
                }
            }
            Ok(batch)
        };
        Piece::Rows(Box::new(std::iter::from_fn(move || next().transpose())))
    }
}

/// The same file, with some columns read as other types.
fn retyped(
    metadata: &ArrowReaderMetadata,
    retype: impl Fn(usize, &Field) -> Option<DataType>,
) -> Result<ArrowReaderMetadata, ParquetError> {
    let field = |(index, field): (usize, &Arc<Field>)| {
        retype(index, field).map_or(field.clone(), |kind| Arc::new(Field::clone(field).with_data_type(kind)))
    };
    let fields: Fields = metadata.schema().fields().iter().enumerate().map(field).collect();
    if &fields == metadata.schema().fields() {
        return Ok(metadata.clone());
    }
    ArrowReaderMetadata::try_new(
        metadata.metadata().clone(),
        ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields))),
    )
}

fn side_by_side(parts: &[RecordBatch]) -> Result<RecordBatch, arrow::error::ArrowError> {
    let fields: Fields = parts.iter().flat_map(|part| part.schema_ref().fields()).cloned().collect();
    let columns = parts.iter().flat_map(RecordBatch::columns).cloned().collect();
    RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &RecordBatchOptions::new())
}

impl Table for ParquetTable {
    fn schema(&self) -> SchemaRef {
        self.metadata.schema().clone()
    }

    fn rows(&self) -> Option<u64> {
        (0..self.metadata.metadata().num_row_groups())
            .try_fold(0_u64, |rows, group| rows.checked_add(self.group_rows(group)))
    }

    fn pieces(&self, request: &Request) -> Result<Pieces> {
        let wanted = decoding(&self.name, || Ok::<_, Error>(self.wanted_groups(request)))?;
        let (table, request, count) = (self.clone(), request.clone(), self.metadata.metadata().num_row_groups());
        let (mut next, mut first_row) = (0, 0_u64);
        Ok(Box::new(std::iter::from_fn(move || {
            let is_wanted = |group: usize| wanted.as_ref().is_none_or(|wanted| wanted[group]);
            let start = (next < count).then_some(next)?;
            let mut rows = table.group_rows(start);
            let is_passed = rows == 0 || !is_wanted(start) || first_row.saturating_add(rows) <= request.skip;
            next += 1;
            let is_small = |group: usize| table.group_rows(group) < SMALL_GROUP;
            while !is_passed
                && is_small(start)
                && next < count
                && is_small(next)
                && is_wanted(next)
                && rows < 8 * SMALL_GROUP
            {
                rows += table.group_rows(next);
                next += 1;
            }
            first_row = first_row.saturating_add(rows);
            Some(Ok(if is_passed { Piece::Passed(rows) } else { table.clone().decode(start..next, request.clone()) }))
        })))
    }
}
