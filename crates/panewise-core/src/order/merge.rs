//! One sequence of rows out of several that are each in order.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::RecordBatch;
use rayon::ThreadPool;

use super::chunk::{Chunk, Key};
use super::range::KeyRange;
use crate::batcher::Room;
use crate::size::batch_bytes;
use crate::threads::on_pool;
use crate::{Error, Result};

/// How many sequences are worth merging at once. More would fill the cache, and the table of open files.
pub const FAN_IN: usize = 32;

/// Ranges that are merged side by side take memory, which a limit on the state does not count.
const MOST_AT_ONCE: usize = 8;

/// The rows of one sequence that have arrived, and have not been taken.
pub struct Lane<K> {
    /// None is empty.
    chunks: VecDeque<Chunk<K>>,
    has_more: bool,
}

impl<K: Key> Lane<K> {
    /// An empty one.
    pub fn new(has_more: bool) -> Self {
        Self { chunks: VecDeque::new(), has_more }
    }

    /// Adds rows that come after all that it has had.
    pub fn extend(&mut self, chunk: Option<Chunk<K>>) {
        self.chunks.extend(chunk.filter(|chunk| chunk.len() > 0));
    }

    /// Whether more rows may arrive.
    pub fn has_more(&self) -> bool {
        self.has_more
    }

    /// Says whether others must wait for its next row.
    pub fn set_has_more(&mut self, has_more: bool) {
        self.has_more = has_more;
    }

    /// How many rows it has.
    pub fn waiting(&self) -> usize {
        self.chunks.iter().map(Chunk::len).sum()
    }

    pub(crate) fn is_done(&self) -> bool {
        !self.has_more && self.chunks.is_empty()
    }

    /// Whether nothing can be merged until more has arrived.
    pub fn is_starved(&self) -> bool {
        self.has_more && self.chunks.is_empty()
    }

    fn take_while(&mut self, is_ready: impl Fn(&K) -> bool, taken: &mut Vec<Chunk<K>>) {
        while let Some(whole) = self.chunks.pop_front_if(|chunk| chunk.keys().last().is_some_and(&is_ready)) {
            taken.push(whole);
        }
        if let Some(chunk) = self.chunks.front_mut()
            && let count @ 1.. = chunk.keys().partition_point(is_ready)
        {
            taken.push(chunk.take_first(count));
        }
    }
}

/// Takes the rows that no lane can still put another before, lane by lane. No lane may be starved.
pub fn take_ready<K: Key>(lanes: Vec<&mut Lane<K>>) -> Vec<Chunk<K>> {
    let open = lanes.iter().enumerate().filter(|(_, lane)| lane.has_more);
    let limit = open.filter_map(|(index, lane)| Some((lane.chunks.back()?.keys().last()?.clone(), index))).min();
    let mut taken = vec![];
    for (index, lane) in lanes.into_iter().enumerate() {
        let is_ready = |key: &K| limit.as_ref().is_none_or(|(last, owner)| (key, index) <= (last, *owner));
        lane.take_while(is_ready, &mut taken);
    }
    taken
}

struct Input<K, S> {
    chunks: S,
    lane: Lane<K>,
    /// The rows of its latest chunk.
    chunk_rows: usize,
}

/// The rows of several sequences of chunks in order, as an iterator of batches.
pub struct Merge<K, S> {
    inputs: Vec<Input<K, S>>,
    room: Room,
    pool: Option<Arc<ThreadPool>>,
    reads_ahead: bool,
    ranges: VecDeque<KeyRange<K>>,
    /// The most rows in a batch of those ranges.
    most_rows: usize,
    merged: VecDeque<RecordBatch>,
}

impl<K: Key, E: From<Error> + Send, S: Iterator<Item = Result<Chunk<K>, E>> + Send> Merge<K, S> {
    /// Its batches are meant to fit `room`. It reads and merges on `pool`, if there is one.
    pub fn new(sequences: Vec<S>, room: Room, pool: Option<Arc<ThreadPool>>) -> Self {
        let input = |chunks| Input { chunks, lane: Lane::new(true), chunk_rows: 0 };
        let inputs = sequences.into_iter().map(input).collect();
        Self { inputs, room, pool, reads_ahead: true, ranges: VecDeque::new(), most_rows: 1, merged: VecDeque::new() }
    }

    /// For sequences that may take long to give more: none is read while any rows are ready.
    pub fn live(self) -> Self {
        Self { reads_ahead: false, ..self }
    }

    /// Has it give the rows of `chunks` next.
    pub(super) fn begin_with(&mut self, chunks: Vec<Chunk<K>>) {
        let batches = || chunks.iter().map(|chunk| chunk.source().0);
        let rows: usize = batches().map(RecordBatch::num_rows).sum();
        let row_bytes = batches().map(batch_bytes).sum::<usize>() / rows.max(1);
        self.most_rows = self.room.rows.min(self.room.bytes / row_bytes.max(1)).max(1);
        // Ranges differ in size, and most should make one batch.
        self.ranges = KeyRange::cut(chunks, self.most_rows - self.most_rows / 4).into();
    }

    fn read(&mut self) -> Result<(), E> {
        let reads_ahead = self.reads_ahead;
        // With a whole chunk in every lane, many rows are ready at once.
        let refill = |input: &mut Input<K, S>| {
            while input.lane.is_starved()
                || (reads_ahead && input.lane.has_more() && input.lane.waiting() < input.chunk_rows)
            {
                let chunk = input.chunks.next().transpose()?;
                input.chunk_rows = chunk.as_ref().map_or(0, Chunk::len);
                input.lane.set_has_more(chunk.is_some());
                input.lane.extend(chunk);
            }
            Ok::<_, E>(())
        };
        on_pool(self.pool.as_deref(), |threads| threads.try_map(&mut self.inputs, refill))?;
        let ready = take_ready(self.inputs.iter_mut().map(|input| &mut input.lane).collect());
        self.begin_with(ready);
        Ok(())
    }

    fn merge_more(&mut self) -> Result<(), E> {
        if self.ranges.is_empty() {
            self.read()?;
        }
        let at_once = self.pool.as_ref().map_or(1, |pool| 2 * pool.current_num_threads()).min(MOST_AT_ONCE);
        let ranges: Vec<_> = self.ranges.drain(..at_once.min(self.ranges.len())).collect();
        let most_rows = self.most_rows;
        let merged = on_pool(self.pool.as_deref(), |threads| threads.try_map(ranges, |range| range.batches(most_rows)));
        self.merged.extend(merged?.into_iter().flatten());
        Ok(())
    }
}

impl<K: Key, E: From<Error> + Send, S: Iterator<Item = Result<Chunk<K>, E>> + Send> Iterator for Merge<K, S> {
    type Item = Result<RecordBatch, E>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.merged.is_empty()
            && let Err(error) = self.merge_more()
        {
            self.inputs.clear();
            self.ranges.clear();
            return Some(Err(error));
        }
        self.merged.pop_front().map(Ok)
    }
}
