//! One ordered stream out of the shards' chunks.

use std::collections::VecDeque;

use arrow::compute::interleave_record_batch;
use arrow_array::RecordBatch;

use super::close::CHUNK;
use super::emit::Chunk;
use super::shard::{Round, Shard};
use crate::Result;

/// A shard, and the output of it that has not been handed out.
pub(super) struct Lane {
    pub shard: Shard,
    chunks: VecDeque<Chunk>,
    /// How many rows of the first chunk have been.
    taken: usize,
    /// Whether the shard may have more for this round.
    pub more: bool,
}

impl Lane {
    pub fn new(shard: Shard) -> Self {
        Self { shard, chunks: VecDeque::new(), taken: 0, more: false }
    }

    pub fn waiting(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.orders.len()).sum::<usize>() - self.taken
    }

    /// Keeps a chunk ahead, so that the shards work at the same time rather than in turn.
    pub fn refill(&mut self, round: &Round) -> Result<()> {
        if self.more && self.waiting() < CHUNK {
            let chunk = self.shard.close(round)?;
            self.more = chunk.as_ref().is_some_and(|chunk| chunk.more);
            self.chunks.extend(chunk);
        }
        Ok(())
    }

    pub fn is_starved(&self) -> bool {
        self.more && self.chunks.is_empty()
    }

    fn advance(&mut self, rows: usize) {
        self.taken += rows;
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.orders.len() <= self.taken) {
            self.taken -= chunk.orders.len();
        }
    }
}

/// The waiting rows that no shard can still put another before. No lane may be starved.
pub(super) fn merge(lanes: &mut [Lane]) -> Result<Option<RecordBatch>> {
    let mut active = lanes.iter_mut().filter(|lane| !lane.chunks.is_empty());
    match (active.next(), active.next()) {
        (None, _) => return Ok(None),
        (Some(only), None) => {
            let taken = std::mem::take(&mut only.taken);
            return Ok(only.chunks.pop_front().map(|Chunk { batch, .. }| {
                if taken == 0 { batch } else { batch.slice(taken, batch.num_rows() - taken) }
            }));
        }
        _ => {}
    }
    let limit =
        lanes.iter().filter(|lane| lane.more).filter_map(|lane| lane.chunks.back()?.orders.last().copied()).min();
    let (mut batches, mut rows, mut counts) = (vec![], vec![], vec![]);
    for lane in lanes.iter() {
        let before = rows.len();
        for (index, chunk) in lane.chunks.iter().enumerate() {
            let (start, source) = (if index == 0 { lane.taken } else { 0 }, batches.len() as u32);
            let end = chunk.orders.partition_point(|order| limit.is_none_or(|limit| *order <= limit)).max(start);
            rows.extend((start..end).map(|row| (chunk.orders[row], source, row as u32)));
            batches.push(&chunk.batch);
        }
        counts.push(rows.len() - before);
    }
    // The stable sort finds each shard's run and only merges.
    rows.sort_by_key(|(order, ..)| *order);
    let batch = interleave_record_batch(
        &batches,
        &rows.iter().map(|&(_, source, row)| (source as usize, row as usize)).collect::<Vec<_>>(),
    )?;
    lanes.iter_mut().zip(counts).for_each(|(lane, count)| lane.advance(count));
    Ok(Some(batch))
}
