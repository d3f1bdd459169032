//! Chunks are merged by cutting their keys into ranges of about one size.
//!
//! ```text
//! chunk 0   1 2 3 4 | 5 6         The first range is one piece of a chunk, and is not copied.
//! chunk 1           |   6 7 8     The second is merged.
//! ```
//!
//! No range needs another, so each is merged on any thread, and only when its rows are wanted.

use arrow::compute::interleave_record_batch;
use arrow_array::RecordBatch;

use super::chunk::{Chunk, Key};
use crate::Result;

/// So many keys of each range are looked at to place the cuts.
const SAMPLES: usize = 16;
/// Where all chunks overlap, ranges grow so that their pieces have this many rows.
const LEAST_PIECE: usize = 16;
/// Pieces that are shorter than this on average cost their reader more than copying them does.
const SHORT_PIECE: usize = 1024;

/// All rows of some chunks whose keys lie between two cuts. Equal keys are never parted.
pub struct KeyRange<K> {
    /// In the order of their chunks. None is empty.
    pieces: Vec<Chunk<K>>,
}

impl<K: Key> KeyRange<K> {
    /// The rows of `chunks` in ranges that ascend, each of about `rows`.
    pub fn cut(chunks: Vec<Chunk<K>>, rows: usize) -> Vec<Self> {
        let cuts = cuts(&chunks, rows.max(LEAST_PIECE * chunks.len()));
        let mut ranges: Vec<_> = (0..=cuts.len()).map(|_| Self { pieces: vec![] }).collect();
        for mut chunk in chunks {
            while let keys @ [first, ..] = chunk.keys() {
                let index = cuts.partition_point(|cut| cut <= first);
                let count = cuts.get(index).map_or(keys.len(), |end| keys.partition_point(|key| key < end));
                // A chunk that is out of order must not be cut for ever.
                ranges[index].pieces.push(chunk.take_first(count.max(1)));
            }
        }
        ranges.retain(|range| !range.pieces.is_empty());
        ranges
    }

    /// Its rows in order, in batches of at most `most_rows`.
    pub fn batches(self, most_rows: usize) -> Result<Vec<RecordBatch>> {
        let count: usize = self.pieces.iter().map(Chunk::len).sum();
        let is_worth_keeping = self.pieces.len() == 1 || count >= self.pieces.len() * SHORT_PIECE;
        if is_worth_keeping && let Some(pieces) = self.one_after_another() {
            let slices = |batch: RecordBatch| {
                let starts = (0..batch.num_rows()).step_by(most_rows);
                starts.map(move |start| batch.slice(start, most_rows.min(batch.num_rows() - start)))
            };
            return Ok(pieces.into_iter().map(Chunk::batch).flat_map(slices).collect());
        }
        let mut sources = vec![];
        let mut rows = Vec::with_capacity(count);
        for (index, piece) in (0_u32..).zip(&self.pieces) {
            let (batch, own) = piece.source();
            sources.push(batch);
            rows.extend(piece.keys().iter().zip(own).map(|(key, row)| (key, index, row as u32)));
        }
        // The stable sort finds each piece, and only merges them.
        rows.sort_by_key(|&(key, ..)| key);
        let gather = |rows: &[(&K, u32, u32)]| {
            let places: Vec<_> = rows.iter().map(|&(_, source, row)| (source as usize, row as usize)).collect();
            Ok(interleave_record_batch(&sources, &places)?)
        };
        rows.chunks(count.div_ceil(count.div_ceil(most_rows))).map(gather).collect()
    }

    /// Its pieces in order, if none overlaps another.
    fn one_after_another(&self) -> Option<Vec<&Chunk<K>>> {
        let mut pieces: Vec<_> = self.pieces.iter().zip(0..).collect();
        pieces.sort_by_key(|&(piece, _)| piece.keys().first());
        let are_apart =
            pieces.is_sorted_by(|(a, a_index), (b, b_index)| (a.keys().last(), a_index) < (b.keys().first(), b_index));
        are_apart.then(|| pieces.into_iter().map(|(piece, _)| piece).collect())
    }
}

/// Keys that divide the rows of `chunks` into ranges of about `rows`.
fn cuts<K: Key>(chunks: &[Chunk<K>], rows: usize) -> Vec<K> {
    // An odd step does not fall on the same row of every chunk.
    let step = (rows / SAMPLES) | 1;
    let mut samples = vec![];
    let mut next = step / 2;
    for keys in chunks.iter().map(Chunk::keys) {
        while let Some(key) = keys.get(next) {
            samples.push(key);
            next += step;
        }
        next -= keys.len();
    }
    samples.sort();
    samples.into_iter().step_by(SAMPLES).skip(1).cloned().collect()
}
