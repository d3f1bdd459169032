//! Sorting rows that are usually close to their order already.
//!
//! The first sort column gives each row a *lead*: an integer that never falls as the rows go on. Rows are
//! sorted by their leads, and only those that tie are compared in full.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::compute::{SortOptions, cast, interleave_record_batch};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type, Schema};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::error::Result;
use panewise_core::internal::{Chunk, KeyRange};
use rayon::prelude::*;

use crate::failure;

/// The rows of a range, and of a batch that is made from one.
pub(crate) const RANGE_ROWS: usize = 1 << 16;

/// The columns to sort by.
#[derive(Clone, Debug)]
pub(crate) struct SortColumns {
    columns: Arc<[(usize, SortOptions)]>,
    converter: Arc<RowConverter>,
}

impl SortColumns {
    /// `None` unless the first column is a number or a time, and all can be compared.
    pub fn new(schema: &Schema, columns: &[(usize, SortOptions)]) -> Option<Self> {
        let kind = |index: usize| schema.field(index).data_type().clone();
        let leading = kind(columns.first()?.0);
        let has_lead = leading.is_numeric() || (leading.is_temporal() && !matches!(leading, DataType::Interval(_)));
        let fields = columns.iter().map(|&(index, options)| SortField::new_with_options(kind(index), options));
        let converter = RowConverter::new(fields.collect()).ok()?;
        has_lead.then(|| Self { columns: columns.into(), converter: Arc::new(converter) })
    }

    pub fn leading(&self) -> (usize, SortOptions) {
        self.columns[0]
    }

    /// Rows that differ may share a lead, such as two decimals that round to one float.
    fn leads(&self, batch: &RecordBatch) -> Result<ScalarBuffer<i64>> {
        let (index, options) = self.leading();
        let column = batch.column(index);
        let mut leads: Int64Array = match column.data_type() {
            kind if kind.is_signed_integer() || kind.is_temporal() => {
                cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().clone()
            }
            _ => cast(column, &DataType::Float64)?.as_primitive::<Float64Type>().unary(ordered_bits),
        };
        if options.descending {
            leads = leads.unary(|lead| !lead);
        }
        if leads.null_count() == 0 {
            return Ok(leads.values().clone());
        }
        let null = if options.nulls_first { i64::MIN } else { i64::MAX };
        Ok(leads.iter().map(|lead| lead.unwrap_or(null)).collect())
    }

    /// The rows of `batches`, as ranges in order.
    pub fn ranges(&self, batches: Vec<RecordBatch>) -> Result<Vec<KeyRange<i64>>> {
        let sort = |batch: RecordBatch| {
            let leads = self.leads(&batch)?;
            Chunk::sorted(batch, leads).map_err(failure)
        };
        Ok(KeyRange::cut(batches.into_par_iter().map(sort).collect::<Result<_>>()?, RANGE_ROWS))
    }

    /// The rows of `range` in order.
    pub fn batches(&self, range: KeyRange<i64>) -> Result<Vec<RecordBatch>> {
        let batches = range.batches(2 * RANGE_ROWS).map_err(failure)?;
        let leads = batches.iter().map(|batch| self.leads(batch)).collect::<Result<Vec<_>>>()?;
        if !has_ties(&leads) {
            return Ok(batches);
        }
        let mut places = vec![];
        for (batch, leads) in (0..).zip(&leads) {
            places.extend(leads.iter().zip(0..).map(|(&lead, row)| LeadRow { lead, batch, row }));
        }
        let batches: Vec<_> = batches.iter().collect();
        self.break_ties(&mut places, &batches)?;
        places.chunks(2 * RANGE_ROWS).map(|places| gather(&batches, places)).collect()
    }

    fn break_ties(&self, places: &mut [LeadRow], batches: &[&RecordBatch]) -> Result<()> {
        let Self { columns, converter } = self;
        let ties: Vec<_> = places.chunk_by_mut(|a, b| a.lead == b.lead).filter(|tie| tie.len() > 1).collect();
        let tied: Vec<_> = ties.iter().flat_map(|tie| tie.iter().copied()).collect();
        let mut rows = converter.empty_rows(tied.len(), 0);
        for places in tied.chunks(RANGE_ROWS) {
            let batch = gather(batches, places)?;
            let columns: Vec<ArrayRef> = columns.iter().map(|(index, _)| batch.column(*index).clone()).collect();
            converter.append(&mut rows, &columns)?;
        }
        let mut compared = rows.iter().zip(tied);
        let mut sorted = vec![];
        for tie in ties {
            sorted.clear();
            sorted.extend(compared.by_ref().take(tie.len()));
            sorted.par_sort_unstable_by_key(|(row, _)| row.data());
            for (place, (_, sorted)) in tie.iter_mut().zip(&sorted) {
                *place = *sorted;
            }
        }
        Ok(())
    }

    /// For batches that are in order of their leads: takes out the last rows, which later ones may tie with.
    pub fn take_last_tie(&self, batches: &mut Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
        let mut tie = vec![];
        let mut last = None;
        while let Some(batch) = batches.pop() {
            let leads = self.leads(&batch)?;
            last = last.or(leads.last().copied());
            let before = leads.partition_point(|lead| Some(*lead) < last);
            tie.push(batch.slice(before, leads.len() - before));
            if before > 0 {
                batches.push(batch.slice(0, before));
                break;
            }
        }
        tie.reverse();
        Ok(tie)
    }
}

/// Whether any two of `leads` are equal. They are in order, and no list is empty.
fn has_ties(leads: &[ScalarBuffer<i64>]) -> bool {
    // A loop that never stops early is vectorised.
    let within = |own: &ScalarBuffer<i64>| own.iter().zip(&own[1..]).fold(false, |found, (a, b)| found | (a == b));
    leads.array_windows().any(|[earlier, later]| earlier.last() == later.first()) || leads.iter().any(within)
}

/// An integer that is ordered as Arrow orders the float.
fn ordered_bits(value: f64) -> i64 {
    let bits = value.to_bits() as i64;
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

/// A row of a range.
#[derive(Clone, Copy)]
struct LeadRow {
    lead: i64,
    batch: u32,
    row: u32,
}

fn gather(batches: &[&RecordBatch], places: &[LeadRow]) -> Result<RecordBatch> {
    let places: Vec<_> = places.iter().map(|place| (place.batch as usize, place.row as usize)).collect();
    Ok(interleave_record_batch(batches, &places)?)
}
