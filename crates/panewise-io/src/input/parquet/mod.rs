//! Parquet files. Row groups are decoded in parallel, and so are the columns of a large one.

mod flat;
mod hybrid;
mod pages;
mod snappy;
#[cfg(test)]
mod tests;

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use bytes::Bytes;
use pages::Pages;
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
use super::{Location, Piece, Pieces, Request, Table, same_name};
use crate::error::decoding;
use crate::{Error, Result};

pub(super) const MAGIC: &[u8] = b"PAR1";
/// Row groups with fewer rows are decoded several at a time, by one reader.
const SMALL_GROUP: u64 = 4096;
/// From this many rows, the columns are worth decoding in parallel.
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
                let stated = stated.iter().find(|(name, _)| same_name(name, field.name())).map(|(_, kind)| kind);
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

    fn parts(&self, groups: &Range<usize>, request: &Request) -> Result<(SchemaRef, Vec<Part>), ParquetError> {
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
        let (rows, first) = (self.group_rows(groups.start) as usize, metadata.metadata().row_group(groups.start));
        let is_remote = matches!(self.location, Location::Remote(_));
        let shared = Arc::new(self.location.open()?);
        let file = |columns: &[usize]| {
            let ranges = columns.iter().flat_map(|&column| chunks(column)).map(|chunk| chunk.byte_range());
            // A remote file fetches ahead, so each reader needs one of its own.
            let blob = if is_remote { Arc::new(self.location.open()?) } else { shared.clone() };
            Ok::<_, ParquetError>(Chunks(blob, ranges.map(|(start, length)| start + length).max().unwrap_or(0)))
        };
        let (mut parts, mut others) = (vec![], vec![]);
        for &column in &request.columns {
            let kind = metadata.schema().field(column).data_type();
            let chunk = self.leaves(column).next().map(|leaf| first.column(leaf));
            match chunk.filter(|chunk| groups.len() == 1 && flat::can_decode(chunk, kind)) {
                Some(chunk) => {
                    parts.push(Part::Flat(column, flat::decoder(Pages::new(file(&[column])?, chunk, rows)?, kind)))
                }
                None => others.push(column),
            }
        }
        let together = if rows as u64 >= LARGE_GROUP || is_remote { others.len().div_ceil(8) } else { others.len() };
        for columns in others.chunks(together.max(1)) {
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file(columns)?, metadata.clone())
                .with_projection(ProjectionMask::roots(metadata.parquet_schema(), columns.iter().copied()))
                .with_row_groups(groups.clone().collect())
                .with_batch_size(request.batch_size);
            parts.push(Part::General(columns.to_vec(), reader.build()?));
        }
        Ok((Arc::new(metadata.schema().project(&request.columns)?), parts))
    }

    fn decode(self, groups: Range<usize>, request: Request) -> Piece {
        let (mut opened, mut left) = (None, groups.clone().map(|group| self.group_rows(group)).sum::<u64>());
        let is_large = left >= LARGE_GROUP || matches!(self.location, Location::Remote(_));
        let mut next = move || -> Result<Option<RecordBatch>> {
            let place = std::fmt::from_fn(|f| match groups.len() {
                1 => write!(f, "{}, row group {}", self.name, groups.start),
                _ => write!(f, "{}, row groups {} to {}", self.name, groups.start, groups.end - 1),
            });
            let (schema, parts) = match &mut opened {
                Some(opened) => opened,
                None => opened.insert(decoding(&place, || self.parts(&groups, &request))?),
            };
            let rows = left.min(request.batch_size as u64) as usize;
            left -= rows as u64;
            decoding(&place, || {
                let read = |part: &mut Part| part.read(rows);
                let columns: Result<Vec<_>, _> = match is_large && rayon::current_thread_index().is_some() {
                    true => parts.par_iter_mut().map(read).collect(),
                    false => parts.iter_mut().map(read).collect(),
                };
                let mut columns = columns?.concat();
                columns.sort_by_key(|(index, _)| *index);
                let columns = columns.into_iter().map(|(_, column)| column).collect();
                let options = RecordBatchOptions::new().with_row_count(Some(rows));
                let batch = (rows > 0).then(|| RecordBatch::try_new_with_options(schema.clone(), columns, &options));
                Ok::<_, ParquetError>(batch.transpose()?)
            })
        };
        Piece::Rows(Box::new(std::iter::from_fn(move || next().transpose())))
    }
}

/// The reader of some of a row group's columns, with their places in the file's schema.
enum Part {
    Flat(usize, flat::Decoder),
    General(Vec<usize>, ParquetRecordBatchReader),
}

impl Part {
    /// The next `rows` rows. With none asked for, it checks that there are no more.
    fn read(&mut self, rows: usize) -> Result<Vec<(usize, ArrayRef)>, ParquetError> {
        let read = match self {
            Self::Flat(column, decoder) => decoder(rows)?.map(|values| vec![(*column, values)]),
            Self::General(columns, reader) => {
                let batch = reader.next().transpose()?;
                batch.map(|batch| columns.iter().copied().zip(batch.columns().iter().cloned()).collect())
            }
        };
        let read = read.unwrap_or_default();
        match read.first().map_or(0, |(_, values)| values.len()) == rows {
            true => Ok(read),
            false => Err(ParquetError::General("its pages do not hold the rows that its footer counts".into())),
        }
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
