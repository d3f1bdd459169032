//! Sorting rows that are usually close to their order already.
//!
//! The first sort column gives each row a *lead*: an integer that never falls as the rows go on. Each batch
//! is sorted by it, which makes a *run*, and the leads are cut into *ranges* of about equal size:
//!
//! ```text
//! run 0   1 2 3 4 | 5 6         The first range is one piece of a run, and is not copied.
//! run 1           |   6 7 8     The second is merged, and only its two 6s are compared in full.
//! ```
//!
//! No range needs another, so each is made on any thread, just before the engine takes it.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::compute::{SortOptions, cast, interleave_record_batch, take_record_batch};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type, Schema};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::error::Result;
use rayon::prelude::*;

/// The rows of a range, and of a batch that is made from one.
pub(crate) const RANGE_ROWS: usize = 1 << 16;
/// Every range looks at every run, so beyond this many the ranges grow instead.
const MOST_RANGES: usize = 2048;
/// One lead in so many is looked at to place the cuts. It is a prime, so that it falls anywhere in a batch.
const SAMPLE_STEP: usize = 251;
/// Pieces that are shorter than this on average cost the engine more than copying them does.
const SHORT_PIECE: usize = 1024;

/// The columns to sort by.
#[derive(Clone, Debug)]
pub(crate) struct Order {
    columns: Arc<[(usize, SortOptions)]>,
    converter: Arc<RowConverter>,
}

impl Order {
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
    pub fn ranges(&self, batches: Vec<RecordBatch>) -> Result<Vec<RowRange>> {
        let runs = batches.into_par_iter().filter(|batch| batch.num_rows() > 0).map(|batch| Run::new(batch, self));
        let runs: Arc<[Run]> = runs.collect::<Result<Vec<_>>>()?.into();
        let mut sample = vec![];
        let mut next = 0;
        for run in runs.iter() {
            while let Some(lead) = run.leads.get(next) {
                sample.push(*lead);
                next += SAMPLE_STEP;
            }
            next -= run.leads.len();
        }
        sample.par_sort_unstable();
        let step = (RANGE_ROWS / SAMPLE_STEP).max(sample.len() / MOST_RANGES);
        let mut starts: Vec<_> = [i64::MIN].into_iter().chain(sample.into_iter().step_by(step).skip(1)).collect();
        starts.dedup();
        let range = |(index, &start): (usize, &i64)| RowRange {
            order: self.clone(),
            runs: runs.clone(),
            start,
            end: starts.get(index + 1).copied(),
        };
        Ok(starts.iter().enumerate().map(range).collect())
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

/// An integer that is ordered as Arrow orders the float.
fn ordered_bits(value: f64) -> i64 {
    let bits = value.to_bits() as i64;
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

/// A batch in order of its leads. It is never empty.
struct Run {
    batch: RecordBatch,
    leads: ScalarBuffer<i64>,
    has_ties: bool,
}

impl Run {
    fn new(mut batch: RecordBatch, order: &Order) -> Result<Self> {
        let mut leads = order.leads(&batch)?;
        let mut has_ties = !leads.is_sorted_by(|a, b| a < b);
        if has_ties && !leads.is_sorted() {
            let mut rows: Vec<_> = leads.iter().copied().zip(0_u32..).collect();
            rows.sort_unstable_by_key(|(lead, _)| *lead);
            batch = take_record_batch(&batch, &UInt32Array::from_iter_values(rows.iter().map(|(_, row)| *row)))?;
            leads = order.leads(&batch)?;
            has_ties = !leads.is_sorted_by(|a, b| a < b);
        }
        Ok(Self { batch, leads, has_ties })
    }

    /// How many of its rows come before `lead`.
    fn before(&self, lead: i64) -> usize {
        match &self.leads[..] {
            [first, ..] if lead <= *first => 0,
            [.., last] if *last < lead => self.leads.len(),
            leads => leads.partition_point(|other| *other < lead),
        }
    }
}

/// Some neighbouring rows of a run.
struct Piece<'a> {
    run: &'a Run,
    rows: Range<usize>,
}

impl Piece<'_> {
    fn leads(&self) -> &[i64] {
        &self.run.leads[self.rows.clone()]
    }
}

/// A row of a range.
#[derive(Clone, Copy)]
struct Place {
    lead: i64,
    piece: u32,
    row: u32,
}

/// The rows whose leads are from `start` up to `end`.
pub(crate) struct RowRange {
    order: Order,
    runs: Arc<[Run]>,
    start: i64,
    end: Option<i64>,
}

impl RowRange {
    /// Its rows in order.
    pub fn batches(&self) -> Result<Vec<RecordBatch>> {
        let rows = |run: &Run| run.before(self.start)..self.end.map_or(run.leads.len(), |end| run.before(end));
        let pieces = self.runs.iter().map(|run| Piece { run, rows: rows(run) });
        let mut pieces: Vec<_> = pieces.filter(|piece| !piece.rows.is_empty()).collect();
        pieces.sort_by_key(|piece| piece.leads()[0]);
        let count: usize = pieces.iter().map(|piece| piece.rows.len()).sum();
        let is_in_order = pieces.iter().all(|piece| !piece.run.has_ties)
            && pieces.is_sorted_by(|earlier, later| earlier.leads().last() < later.leads().first());
        if is_in_order && count >= pieces.len() * SHORT_PIECE {
            return Ok(pieces.iter().map(|piece| piece.run.batch.slice(piece.rows.start, piece.rows.len())).collect());
        }

        let mut places = Vec::with_capacity(count);
        for (piece, own) in (0..).zip(&pieces) {
            let rows = own.leads().iter().zip(own.rows.start as u32..);
            places.extend(rows.map(|(&lead, row)| Place { lead, piece, row }));
        }
        // A stable sort merges what is in order already.
        places.par_sort_by_key(|place| place.lead);
        let batches: Vec<_> = pieces.iter().map(|piece| &piece.run.batch).collect();
        self.break_ties(&mut places, &batches)?;
        places.chunks(RANGE_ROWS * 2).map(|places| gather(&batches, places)).collect()
    }

    fn break_ties(&self, places: &mut [Place], batches: &[&RecordBatch]) -> Result<()> {
        let Order { columns, converter } = &self.order;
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
}

fn gather(batches: &[&RecordBatch], places: &[Place]) -> Result<RecordBatch> {
    let places: Vec<_> = places.iter().map(|place| (place.piece as usize, place.row as usize)).collect();
    Ok(interleave_record_batch(batches, &places)?)
}
