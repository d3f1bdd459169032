//! Parquet files. Row groups are decoded in parallel, and so are the columns of a large one.

mod chunks;
mod flat;
mod footer;
mod hybrid;
mod pages;
mod snappy;
#[cfg(test)]
mod tests;
mod width;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, RecordBatch, make_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use chunks::Chunks;
pub(super) use footer::LastSchema;
use footer::{Footer, retyped};
use pages::Pages;
use panewise_core::internal::batch_of;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::basic::{Encoding, SortOrder, Type};
use parquet::errors::ParquetError;
use rayon::prelude::*;

use super::{Location, Piece, Pieces, Request, Table};
use crate::error::decoding;
use crate::input::ReadOptions;
use crate::input::logged::{DeletedRows, Logged, LoggedColumns};
use crate::{Error, Result};

pub(super) const MAGIC: &[u8] = b"PAR1";
/// Row groups with fewer rows are decoded several at a time, by one reader.
const SMALL_GROUP: u64 = 4096;
/// From this many rows, the columns are worth decoding in parallel.
const LARGE_GROUP: u64 = 100_000;

#[derive(Clone)]
pub(super) struct ParquetTable {
    name: Arc<str>,
    location: Location,
    footer: Arc<Footer>,
    /// Those of the table that it is a file of.
    table_columns: Option<Arc<LoggedColumns>>,
    /// Which of its rows count, if its table has deleted some.
    are_live: Option<BooleanBuffer>,
}

/// The Gregorian calendar began on 1582-10-15, this many seconds from 1970.
const GREGORIAN: i64 = -12_219_292_800;
/// 1900-01-01. For earlier times Spark's legacy mode also has other offsets of zones.
const STANDARD_TIME: i64 = -2_208_988_800;

/// Whether a column has a date or a time that Spark's legacy mode counts differently.
fn is_rebased(column: &dyn Array) -> bool {
    let (nanos, first_alike) = match column.data_type() {
        DataType::Date32 => (86_400_000_000_000, GREGORIAN),
        DataType::Timestamp(unit, _) => (panewise_core::internal::nanos_in(*unit), STANDARD_TIME),
        kind if kind.is_nested() => {
            return column.to_data().child_data().iter().any(|child| is_rebased(&make_array(child.clone())));
        }
        _ => return false,
    };
    let least = arrow::compute::cast(column, &DataType::Int64)
        .ok()
        .and_then(|ticks| arrow::compute::min(ticks.as_primitive::<Int64Type>()));
    least.is_some_and(|least| i128::from(least) * i128::from(nanos) < i128::from(first_alike) * 1_000_000_000)
}

impl ParquetTable {
    pub fn open(
        name: &str,
        location: Location,
        logged: Option<Logged>,
        options: &ReadOptions,
        last_schema: &LastSchema,
    ) -> Result<Self> {
        let (table_columns, deleted_rows) = logged.map(|logged| (logged.columns, logged.deleted_rows)).unzip();
        let footer = decoding(name, || {
            let file = Chunks { blob: Arc::new(location.open()?), limit: u64::MAX };
            Footer::read(&file, table_columns.as_deref(), options, last_schema)
        })?;
        let mut table = Self { name: name.into(), location, footer: Arc::new(footer), table_columns, are_live: None };
        table.are_live = deleted_rows.flatten().map(|deleted| table.all_but(deleted)).transpose()?;
        Ok(table)
    }

    fn all_but(&self, deleted: DeletedRows) -> Result<BooleanBuffer> {
        let refused =
            |cause: &str| Error::input(&self.name, format_args!("its deletion vector cannot be used: {cause}"));
        // A damaged footer may count more rows than there is room for.
        let rows = self.stored_rows().and_then(|rows| u32::try_from(rows).ok());
        let rows = rows.ok_or_else(|| refused("the file has over 4 billion rows"))? as usize;
        let mut are_live = BooleanBufferBuilder::new(rows);
        are_live.append_n(rows, true);
        for row in deleted().map_err(|cause| refused(&cause))? {
            if row >= rows as u64 {
                return Err(refused("it has rows that the file lacks"));
            }
            are_live.set_bit(row as usize, false);
        }
        Ok(are_live.finish())
    }

    pub fn is_of_spark(&self) -> bool {
        self.footer.is_of_spark
    }

    fn stored_rows(&self) -> Option<u64> {
        (0..self.metadata().metadata().num_row_groups())
            .try_fold(0_u64, |rows, group| rows.checked_add(self.group_rows(group)))
    }

    /// How many of the `rows` stored rows from `first` on count.
    fn live_rows(&self, first: u64, rows: u64) -> u64 {
        self.are_live
            .as_ref()
            .map_or(rows, |are_live| are_live.slice(first as usize, rows as usize).count_set_bits() as u64)
    }

    /// The stored rows from `first` on as their table has them. `columns` are theirs, among those that are kept.
    fn as_logged(&self, mut batch: RecordBatch, first: u64, columns: &[usize]) -> Result<RecordBatch> {
        let Some(table) = &self.table_columns else { return Ok(batch) };
        if let Some(are_live) = &self.are_live {
            batch = filter_record_batch(&batch, &are_live.slice(first as usize, batch.num_rows()).into())?;
        }
        let mut fields = vec![];
        let mut conformed = vec![];
        for (values, &column) in batch.columns().iter().zip(columns) {
            let field = self.footer.schema.field(self.footer.kept[column]);
            let misfit = |error| {
                let (name, kind) = (field.name(), field.data_type());
                Error::input(
                    &self.name,
                    format_args!("the column {name} is not {kind}, as its table says: {error}; rewrite the file"),
                )
            };
            let values = table.conformed(values, field).map_err(misfit)?;
            fields.push(Field::new(field.name(), values.data_type().clone(), true));
            conformed.push(values);
        }
        Ok(batch_of(Arc::new(Schema::new(fields)), conformed, batch.num_rows())?)
    }

    fn metadata(&self) -> &ArrowReaderMetadata {
        &self.footer.metadata
    }

    /// `request`, with its columns numbered among those that the footer was kept for.
    fn renumbered(&self, request: &Request) -> Result<Request> {
        let kept = |column: &usize| {
            let name = self.footer.schema.field(*column).name();
            let missed = |_| {
                Error::input(
                    &self.name,
                    format_args!("the column {name:?} is not named plainly enough in the job; rename it"),
                )
            };
            self.footer.kept.binary_search(column).map_err(missed)
        };
        let all = |columns: &[usize]| columns.iter().map(kept).collect::<Result<_>>();
        Ok(Request { columns: all(&request.columns)?, packed: all(&request.packed)?, ..request.clone() })
    }

    fn check_calendar(&self, batch: &RecordBatch) -> Result<()> {
        let mut columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let Some((field, _)) = columns.find(|(_, column)| self.footer.is_julian && is_rebased(column)) else {
            return Ok(());
        };
        let cure = "rewrite the file in Spark with its rebase modes for writing set to CORRECTED";
        Err(Error::input(
            &self.name,
            format_args!(
                "the column {} has dates before 1582, or times before 1900, in Spark's legacy calendar; {cure}",
                field.name()
            ),
        ))
    }

    fn group_rows(&self, group: usize) -> u64 {
        self.metadata().metadata().row_group(group).num_rows().max(0) as u64
    }

    /// Whether each row group may hold a time that is wanted.
    fn wanted_groups(&self, request: &Request) -> Option<Vec<bool>> {
        let pruning = request.pruning.as_ref()?;
        let groups = self.metadata().metadata().row_groups();
        let schema = self.metadata().schema();
        let column = panewise::find_column(&self.footer.schema, pruning.column()).ok()?;
        let name = schema.field(self.footer.kept.binary_search(&column).ok()?).name();
        let statistics = StatisticsConverter::try_new(name, schema, self.metadata().parquet_schema()).ok()?;
        let leaf = self.metadata().parquet_schema().column(statistics.parquet_column_index()?);
        // The statistics of old writers are in signed order, whatever the type.
        let index = statistics.parquet_column_index()?;
        let is_old =
            groups.iter().filter_map(|group| group.column(index).statistics()).any(|each| each.is_min_max_deprecated());
        let is_misordered = is_old && leaf.sort_order() != SortOrder::SIGNED;
        let least = statistics.row_group_mins(groups).ok()?;
        if leaf.physical_type() == Type::INT96 || is_misordered || (self.footer.is_julian && is_rebased(&least)) {
            return None;
        }
        let in_range = pruning.may_hold_wanted(&least, &statistics.row_group_maxes(groups).ok()?)?;
        // A row without a time is not outside the range, and the job may refuse it.
        let nulls = statistics.row_group_null_counts(groups).ok()?;
        Some(in_range.into_iter().zip(&nulls).map(|(is_wanted, nulls)| is_wanted || nulls > Some(0)).collect())
    }

    /// The leaves of one top-level column.
    fn leaves(&self, column: usize) -> impl Iterator<Item = usize> {
        let schema = self.metadata().parquet_schema();
        // No column has fewer than one.
        let onwards = (column..schema.num_columns()).skip_while(move |&leaf| schema.get_column_root_idx(leaf) < column);
        onwards.take_while(move |&leaf| schema.get_column_root_idx(leaf) == column)
    }

    fn parts(&self, groups: &Range<usize>, request: &Request) -> Result<Opened, ParquetError> {
        let chunks = |column: usize| {
            let groups = &self.metadata().metadata().row_groups()[groups.clone()];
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
        let metadata = retyped(self.metadata(), |index, field| {
            let values = match field.data_type() {
                DataType::Utf8 | DataType::LargeUtf8 | DataType::Binary | DataType::LargeBinary => {
                    field.data_type().clone()
                }
                DataType::Utf8View => DataType::Utf8,
                _ => return None,
            };
            let keep = request.packed.contains(&index) && groups.len() == 1 && all_dictionary(index);
            keep.then(|| DataType::Dictionary(Box::new(DataType::Int32), Box::new(values)))
        })?;
        let rows = self.group_rows(groups.start) as usize;
        let first = metadata.metadata().row_group(groups.start);
        let is_remote = matches!(self.location, Location::Remote(_));
        let shared = Arc::new(self.location.open()?);
        let file = |columns: &[usize]| {
            let ranges = columns.iter().flat_map(|&column| chunks(column)).map(|chunk| chunk.byte_range());
            // A remote file fetches ahead, so each reader needs one of its own.
            let blob = if is_remote { Arc::new(self.location.open()?) } else { shared.clone() };
            Ok::<_, ParquetError>(Chunks {
                blob,
                limit: ranges.map(|(start, length)| start + length).max().unwrap_or(0),
            })
        };
        let mut batch_size = request.batch_size.rows;
        let all_rows = groups.clone().map(|group| self.group_rows(group) as usize).sum();
        for group in groups.clone() {
            let rows = self.group_rows(group) as usize;
            // The first of several small groups stands for all, so that not every dictionary is read twice.
            let rows_at_once = if group == groups.start { all_rows } else { rows };
            let leaves = request.columns.iter().flat_map(|&column| self.leaves(column).map(move |leaf| (column, leaf)));
            let width = |(column, leaf)| {
                let chunk = metadata.metadata().row_group(group).column(leaf);
                width::of_chunk(|| file(&[column]), chunk, rows, rows_at_once)
            };
            batch_size =
                batch_size.min(request.batch_size.rows_for(&leaves.map(width).collect::<Result<Vec<_>, _>>()?));
        }
        let mut parts = vec![];
        let mut others = vec![];
        for &column in &request.columns {
            let kind = metadata.schema().field(column).data_type();
            let chunk = self.leaves(column).next().map(|leaf| first.column(leaf));
            match chunk.filter(|chunk| groups.len() == 1 && flat::can_decode(chunk, kind)) {
                Some(chunk) => parts.push(ColumnReader::Flat(
                    column,
                    flat::decoder(Pages::new(file(&[column])?, chunk, rows)?, chunk, kind),
                )),
                None => others.push(column),
            }
        }
        let together = if rows as u64 >= LARGE_GROUP || is_remote { others.len().div_ceil(8) } else { others.len() };
        for columns in others.chunks(together.max(1)) {
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file(columns)?, metadata.clone())
                .with_projection(ProjectionMask::roots(metadata.parquet_schema(), columns.iter().copied()))
                .with_row_groups(groups.clone().collect())
                .with_batch_size(batch_size);
            parts.push(ColumnReader::General(columns.to_vec(), reader.build()?));
        }
        Ok(Opened { schema: Arc::new(metadata.schema().project(&request.columns)?), parts, batch_size })
    }

    /// `first_row` is the number of the groups' first among the stored rows.
    fn decode(self, groups: Range<usize>, mut first_row: u64, request: Request) -> Piece {
        let mut opened = None;
        let mut left = groups.clone().map(|group| self.group_rows(group)).sum::<u64>();
        let is_large = left >= LARGE_GROUP || matches!(self.location, Location::Remote(_));
        let mut next = move || -> Result<Option<RecordBatch>> {
            let place = std::fmt::from_fn(|f| match groups.len() {
                1 => write!(f, "{}, row group {}", self.name, groups.start),
                _ => write!(f, "{}, row groups {} to {}", self.name, groups.start, groups.end - 1),
            });
            let Opened { schema, parts, batch_size } = match &mut opened {
                Some(opened) => opened,
                None => opened.insert(decoding(&place, || self.parts(&groups, &request))?),
            };
            let rows = left.min(*batch_size as u64) as usize;
            left -= rows as u64;
            let batch = decoding(&place, || {
                let read = |part: &mut ColumnReader| part.read(rows);
                let columns: Result<Vec<_>, _> = match is_large && rayon::current_thread_index().is_some() {
                    true => parts.par_iter_mut().map(read).collect(),
                    false => parts.iter_mut().map(read).collect(),
                };
                let mut columns = columns?.concat();
                columns.sort_by_key(|(index, _)| *index);
                let columns = columns.into_iter().map(|(_, column)| column).collect();
                let batch = (rows > 0).then(|| batch_of(schema.clone(), columns, rows));
                Ok::<_, ParquetError>(batch.transpose()?)
            })?;
            let Some(batch) = batch else { return Ok(None) };
            let batch = self.as_logged(batch, first_row, &request.columns)?;
            first_row += rows as u64;
            self.check_calendar(&batch)?;
            Ok(Some(batch))
        };
        let has_rows = |batch: &Result<RecordBatch>| batch.as_ref().map_or(true, |batch| batch.num_rows() > 0);
        Piece::Rows(Box::new(std::iter::from_fn(move || next().transpose()).filter(has_rows)))
    }
}

/// Row groups that are being read.
struct Opened {
    schema: SchemaRef,
    parts: Vec<ColumnReader>,
    batch_size: usize,
}

/// The reader of some of a row group's columns, with their places in the file's schema.
enum ColumnReader {
    Flat(usize, flat::Decoder),
    General(Vec<usize>, ParquetRecordBatchReader),
}

impl ColumnReader {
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

impl Table for ParquetTable {
    fn schema(&self) -> SchemaRef {
        self.footer.schema.clone()
    }

    fn rows(&self) -> Option<u64> {
        self.stored_rows().map(|rows| self.live_rows(0, rows))
    }

    fn pieces(&self, request: &Request) -> Result<Pieces> {
        let wanted = decoding(&self.name, || Ok::<_, Error>(self.wanted_groups(request)))?;
        let table = self.clone();
        let request = self.renumbered(request)?;
        let count = self.metadata().metadata().num_row_groups();
        let mut next = 0;
        let mut first_row = 0_u64;
        let mut live_before = 0_u64;
        Ok(Box::new(std::iter::from_fn(move || {
            let is_wanted = |group: usize| wanted.as_ref().is_none_or(|wanted| wanted[group]);
            let start = (next < count).then_some(next)?;
            let mut rows = table.group_rows(start);
            let live = table.live_rows(first_row, rows);
            let is_passed = live == 0 || !is_wanted(start) || live_before.saturating_add(live) <= request.skip;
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
            let piece = if is_passed {
                Piece::Passed(live)
            } else {
                table.clone().decode(start..next, first_row, request.clone())
            };
            live_before = live_before.saturating_add(table.live_rows(first_row, rows));
            first_row = first_row.saturating_add(rows);
            Some(Ok(piece))
        })))
    }
}
