//! One ordered stream out of the shards' chunks.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, filter_record_batch, interleave_record_batch};
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, SchemaRef};
use rayon::ThreadPool;
use rayon::prelude::*;

use super::closed::CHUNK;
use super::round::Order;
use crate::Result;

/// Every so many rows of a chunk, one is looked at to divide the work.
const SAMPLE_STEP: usize = 256;

/// Rows of one shard's output, in order.
pub(super) struct Chunk {
    batch: RecordBatch,
    orders: Vec<Order>,
}

impl Chunk {
    /// There is an order for each row, and at least one row.
    pub fn new(batch: RecordBatch, orders: Vec<Order>) -> Self {
        Self { batch, orders }
    }

    pub fn into_parts(self) -> (RecordBatch, Vec<Order>) {
        (self.batch, self.orders)
    }

    /// The rows that `are_shown` picks, or all without it. `None` if that leaves none.
    pub fn of(
        schema: &SchemaRef,
        mut columns: Vec<ArrayRef>,
        mut orders: Vec<Order>,
        are_shown: Option<BooleanBuffer>,
    ) -> Result<Option<Self>> {
        for (column, field) in columns.iter_mut().zip(schema.fields()) {
            // A zoned time is kept in its column's zone, and shown in the job's.
            if matches!(field.data_type(), DataType::Timestamp(..)) && column.data_type() != field.data_type() {
                *column = cast(column, field.data_type())?;
            }
        }
        let options = RecordBatchOptions::new().with_match_field_names(false);
        let mut batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options)?;
        if let Some(are_shown) = are_shown {
            orders = are_shown.set_indices().map(|row| orders[row]).collect();
            batch = filter_record_batch(&batch, &are_shown.into())?;
        }
        Ok((!orders.is_empty()).then_some(Self { batch, orders }))
    }
}

/// A shard's output that has not been handed out.
#[derive(Default)]
pub(super) struct Lane {
    chunks: VecDeque<Chunk>,
    /// How many rows of the first chunk have been.
    taken: usize,
    /// Whether the shard may have more for this round.
    has_more: bool,
}

impl Lane {
    pub fn extend(&mut self, chunk: Option<Chunk>) {
        self.chunks.extend(chunk);
    }

    /// All its chunks, for a lane that is never merged.
    pub fn take_chunks(&mut self) -> VecDeque<Chunk> {
        std::mem::take(&mut self.chunks)
    }

    pub fn has_more(&self) -> bool {
        self.has_more
    }

    pub fn set_has_more(&mut self, has_more: bool) {
        self.has_more = has_more;
    }

    pub fn waiting(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.orders.len()).sum::<usize>() - self.taken
    }

    /// Whether all of the round's output has been handed out.
    pub fn is_done(&self) -> bool {
        !self.has_more && self.chunks.is_empty()
    }

    /// Whether nothing can be merged until the shard has closed more.
    pub fn is_starved(&self) -> bool {
        self.has_more && self.chunks.is_empty()
    }

    /// The waiting rows up to `limit`, a run for each chunk.
    fn runs(&self, limit: Option<Order>) -> impl Iterator<Item = Run<'_>> {
        self.chunks.iter().enumerate().map(move |(index, chunk)| {
            let start = if index == 0 { self.taken } else { 0 };
            Run { chunk, rows: start..chunk.orders.len() }.between(None, limit)
        })
    }

    fn advance(&mut self, rows: usize) {
        self.taken += rows;
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.orders.len() <= self.taken) {
            self.taken -= chunk.orders.len();
        }
    }
}

struct Run<'a> {
    chunk: &'a Chunk,
    rows: Range<usize>,
}

impl Run<'_> {
    fn orders(&self) -> &[Order] {
        &self.chunk.orders[self.rows.clone()]
    }

    /// Its rows that come after `after`, and not after `through`.
    fn between(&self, after: Option<Order>, through: Option<Order>) -> Self {
        let place = |bound: Order| self.rows.start + self.orders().partition_point(|order| *order <= bound);
        Self { chunk: self.chunk, rows: after.map_or(self.rows.start, place)..through.map_or(self.rows.end, place) }
    }
}

/// Takes the waiting rows that no shard can still put another before. No lane may be starved.
///
/// They are cut into ranges of about a chunk's size, each of which is merged on a thread of its own.
pub(super) fn merge(mut lanes: Vec<&mut Lane>, pool: Option<&ThreadPool>) -> Result<Vec<RecordBatch>> {
    lanes.retain(|lane| !lane.chunks.is_empty());
    if lanes.is_empty() {
        return Ok(vec![]);
    }
    if let [only] = &mut lanes[..] {
        let mut taken = std::mem::take(&mut only.taken);
        let rest = |Chunk { batch, .. }| match std::mem::take(&mut taken) {
            0 => batch,
            taken => batch.slice(taken, batch.num_rows() - taken),
        };
        return Ok(only.chunks.drain(..).map(rest).collect());
    }
    let last_known = |lane: &&mut Lane| lane.chunks.back()?.orders.last().copied();
    let limit = lanes.iter().filter(|lane| lane.has_more).filter_map(last_known).min();
    let runs: Vec<_> = lanes.iter().flat_map(|lane| lane.runs(limit)).collect();
    let cuts = cuts(&runs);
    let range = |index: usize| {
        let after = index.checked_sub(1).map(|before| cuts[before]);
        let through = cuts.get(index).copied();
        merge_runs(runs.iter().map(|run| run.between(after, through)))
    };
    let pool = pool.filter(|_| !cuts.is_empty());
    let batches: Vec<_> = match pool {
        Some(pool) => pool.install(|| (0..=cuts.len()).into_par_iter().map(range).collect()),
        None => (0..=cuts.len()).map(range).collect(),
    };
    // Freeing the chunks is work too.
    let advance = |lane: &mut Lane| lane.advance(lane.runs(limit).map(|run| run.rows.len()).sum());
    match pool {
        Some(pool) => pool.install(|| lanes.into_par_iter().for_each(advance)),
        None => lanes.into_iter().for_each(advance),
    }
    batches.into_iter().filter_map(Result::transpose).collect()
}

/// Orders that divide the rows of `runs` about evenly.
fn cuts(runs: &[Run<'_>]) -> Vec<Order> {
    let samples = runs.iter().flat_map(|run| run.orders().iter().skip(SAMPLE_STEP / 2).step_by(SAMPLE_STEP));
    let mut samples: Vec<_> = samples.copied().collect();
    samples.sort_unstable();
    samples.into_iter().step_by(CHUNK / SAMPLE_STEP).skip(1).collect()
}

fn merge_runs<'a>(runs: impl Iterator<Item = Run<'a>>) -> Result<Option<RecordBatch>> {
    let mut batches = vec![];
    let mut rows = vec![];
    for Run { chunk, rows: own } in runs.filter(|run| !run.rows.is_empty()) {
        let source = batches.len() as u32;
        rows.extend(own.map(|row| (chunk.orders[row], source, row as u32)));
        batches.push(&chunk.batch);
    }
    // The stable sort finds each shard's run and only merges.
    rows.sort_by_key(|(order, ..)| *order);
    let places: Vec<_> = rows.iter().map(|&(_, source, row)| (source as usize, row as usize)).collect();
    Ok((!places.is_empty()).then(|| interleave_record_batch(&batches, &places)).transpose()?)
}
