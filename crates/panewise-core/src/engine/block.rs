//! A few thousand rows of one shard, as its store sees them.

use std::ops::Range;

use arrow_array::ArrayRef;

use super::late::{Behind, Late};
use super::round::{Cause, Round, Stamped};
use super::slice::Part;
use crate::Result;
use crate::key::KeyId;
use crate::plan::Inputs;
use crate::watermark::NEVER;

pub(super) struct Block<'a> {
    pub round: &'a Round,
    pub keys: &'a [KeyId],
    pub instants: &'a [i64],
    /// More than any key's id.
    pub key_limit: usize,
    stamped: &'a Stamped,
    part: &'a Part,
    /// Where it starts in `part`.
    offset: usize,
}

impl<'a> Block<'a> {
    pub fn new(
        round: &'a Round,
        stamped: &'a Stamped,
        part: &'a Part,
        rows: Range<usize>,
        keys: &'a [KeyId],
        key_limit: usize,
    ) -> Self {
        Self { round, keys, key_limit, stamped, part, offset: rows.start, instants: &part.timeline.instants[rows] }
    }

    pub fn len(&self) -> usize {
        self.instants.len()
    }

    /// The number of a row in the whole input.
    #[inline]
    pub fn row(&self, index: usize) -> u64 {
        self.stamped.first_row + self.part.timeline.row(self.offset + index)
    }

    /// Where a row is among the shard's rows of the slice.
    pub fn position(&self, index: usize) -> usize {
        self.offset + index
    }

    /// How many rows the shard has in the slice.
    pub fn rows_in_slice(&self) -> usize {
        self.part.timeline.instants.len()
    }

    pub fn column(&self, inputs: &Inputs, index: usize) -> Result<ArrayRef> {
        inputs.finish(&self.part.columns, index, self.offset..self.offset + self.len())
    }

    /// Whether it is certain that no row is late, so that a loop need not ask of each.
    #[inline]
    pub fn is_punctual(&self) -> bool {
        self.stamped.is_punctual
    }

    pub fn is_in_order(&self) -> bool {
        self.stamped.slice.spread.is_none_or(|spread| spread.disorder == 0)
    }

    /// The stream's watermark before a row. It leaves out rows of the slice that can decide nothing.
    #[inline]
    pub fn stream_mark(&self, index: usize) -> i64 {
        let clock = self.part.timeline.clocks.get(self.offset + index).copied().unwrap_or(NEVER);
        self.round.rule.stream_mark(clock).max(self.stamped.mark_before)
    }

    /// The stream's watermark before any later row.
    pub fn stream_mark_after(&self) -> i64 {
        let is_last = self.offset + self.len() == self.rows_in_slice();
        if is_last { self.stamped.mark } else { self.stream_mark(self.len()) }
    }

    /// A key's watermark once a row of it has moved the clocks. `key_clock` is from before the row.
    #[inline]
    pub fn mark_after(&self, index: usize, key_clock: i64) -> i64 {
        let rule = self.round.rule;
        let instant = self.instants[index];
        rule.key_mark(key_clock.max(instant)).max(rule.stream_mark(instant)).max(self.stream_mark(index))
    }

    /// What closed a window that a row finds closed: that row, unless the stream did it sooner.
    #[inline]
    pub fn cause(&self, index: usize, end: i64) -> Cause {
        match self.round.has_row_events && self.stream_mark(index) < end {
            true => Cause::closing(self.row(index)),
            false => self.round.cause_by_stream(end),
        }
    }

    /// A key's watermark before a row of it.
    #[inline]
    pub fn mark_before(&self, index: usize, key_clock: i64) -> i64 {
        self.round.rule.key_mark(key_clock).max(self.stream_mark(index))
    }

    /// Judges a row by the watermark as it stood before it. Its first window ends at `first_end`.
    #[inline]
    pub fn is_late(&self, index: usize, key_clock: i64, first_end: i64) -> bool {
        !self.is_punctual()
            && self.round.rule.is_late(self.instants[index], first_end, self.mark_before(index, key_clock))
    }

    pub fn late(&self, index: usize, key_clock: i64, first_end: i64) -> Late {
        let behind = Behind { instant: self.instants[index], key_clock, mark: self.stream_mark(index), first_end };
        Late { row: self.row(index), behind: Some(behind) }
    }
}
