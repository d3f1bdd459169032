//! The rows of some keys in a temporary file, in *segments* that can be read alone.

use arrow_array::{ArrayRef, Scalar};

use super::cutter::Segment;
use super::rows::Rows;
use super::seams::Seams;
use super::spans::{self, Extent, Span};
use crate::Result;
use crate::scratch::BatchFile;

pub(super) struct Pile {
    file: BatchFile,
    /// One for each segment.
    extents: Vec<Extent>,
    /// As long as all of its rows have the same. Without keys they do.
    only_key: Option<Scalar<ArrayRef>>,
}

impl Pile {
    pub fn new(first: Segment) -> Result<Self> {
        let mut pile = Self { file: BatchFile::new()?, extents: vec![], only_key: Some(first.rows.first_key()) };
        pile.append(first)?;
        Ok(pile)
    }

    pub fn append(&mut self, Segment { rows, extent }: Segment) -> Result<()> {
        if let Some(key) = &self.only_key
            && !rows.all_have(key)?
        {
            self.only_key = None;
        }
        self.extents.push(extent);
        self.file.append(&rows.0)
    }

    pub fn has_one_key(&self) -> bool {
        self.only_key.is_some()
    }

    /// Its rows, in the order in which a shard is to take them. It was written with `seams`.
    pub fn spans(&self, seams: &Seams) -> Vec<Span> {
        if seams.are_none() { spans::by_arrival(&self.extents) } else { spans::by_time(&self.extents) }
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
        let all: usize = (0..self.extents.len()).map(|index| self.file.size_of(index)).sum();
        (bytes / (all / self.extents.len())).max(1)
    }

    /// On average. It is at least one.
    pub fn rows_per_segment(&self) -> u64 {
        self.rows_in(&self.whole()) / self.extents.len() as u64
    }

    /// The rows that one of the segments of `span` has for it.
    pub fn read(&self, span: &Span, segment: usize) -> Result<Rows> {
        let rows = Rows(self.file.read(segment)?);
        let Extent { start, greatest, .. } = &self.extents[segment];
        if span.times.contains(start) && span.times.contains(greatest) { Ok(rows) } else { rows.within(&span.times) }
    }
}
