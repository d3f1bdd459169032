//! The rows of some keys in a temporary file, in *segments* that can be read alone.

use super::rows::Rows;
use super::spans::{self, Extent, Span};
use crate::Result;
use crate::scratch::BatchFile;

/// A pile that is whole. It has at least one row.
pub(super) struct Pile {
    pub file: BatchFile,
    /// One for each segment.
    pub extents: Vec<Extent>,
    /// Whether all of its rows have the same key, as they do in a job without keys.
    pub has_one_key: bool,
    /// Whether its rows may be taken in order of time, and not only as they were written.
    pub has_edges: bool,
}

impl Pile {
    /// Its rows, in the order in which a shard is to take them.
    pub fn spans(&self) -> Vec<Span> {
        if self.has_edges { spans::by_time(&self.extents) } else { spans::by_arrival(&self.extents) }
    }

    /// All of its rows as they were written.
    pub fn whole(&self) -> Span {
        Span { times: i64::MIN..=i64::MAX, segments: (0..self.extents.len()).collect() }
    }

    /// The most rows that `span` can have.
    pub fn rows_in(&self, span: &Span) -> u64 {
        span.segments.iter().map(|&index| self.extents[index].rows).sum()
    }

    /// How many of its segments take about `bytes`. It is at least one.
    pub fn segments_in(&self, bytes: usize) -> usize {
        (bytes / (self.file.size() / self.extents.len() as u64) as usize).max(1)
    }

    /// How many of its rows take about `bytes`. It is at least one.
    pub fn rows_within(&self, bytes: usize) -> usize {
        (bytes / self.file.size().div_ceil(self.rows_in(&self.whole())) as usize).max(1)
    }

    /// On average. It is at least one.
    pub fn rows_per_segment(&self) -> u64 {
        self.rows_in(&self.whole()) / self.extents.len() as u64
    }

    /// The rows of `span`, a segment at a time.
    pub fn read_all(&self, span: &Span) -> impl Iterator<Item = Result<Rows>> {
        span.segments.iter().map(|&segment| self.read(span, segment))
    }

    /// The rows that one of the segments of `span` has for it.
    pub fn read(&self, span: &Span, segment: usize) -> Result<Rows> {
        let rows = Rows(self.file.read(segment)?);
        let Extent { start, greatest, .. } = &self.extents[segment];
        if span.times.contains(start) && span.times.contains(greatest) { Ok(rows) } else { rows.within(&span.times) }
    }
}
