//! A few thousand rows of one shard, as its store sees them.

use std::cell::RefCell;
use std::ops::Range;

use arrow::buffer::ScalarBuffer;
use arrow_array::ArrayRef;

use super::late::{Behind, Late};
use super::round::{Cause, Round, Stamped};
use super::sieve::Sieve;
use super::slice::Part;
use crate::Result;
use crate::key::KeyId;
use crate::plan::Inputs;
use crate::watermark::NEVER;
use crate::window::Window;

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
    sieve: Option<&'a RefCell<Box<dyn Sieve>>>,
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
        let offset = rows.start;
        Self { round, keys, key_limit, stamped, part, offset, instants: &part.timeline.instants[rows], sieve: None }
    }

    /// The block with the sieve for its duplicates, which has begun its part.
    pub fn sifted_by(self, sieve: Option<&'a RefCell<Box<dyn Sieve>>>) -> Self {
        Self { sieve, ..self }
    }

    pub fn len(&self) -> usize {
        self.instants.len()
    }

    /// Its instants, for another thread.
    pub fn shared_instants(&self) -> ScalarBuffer<i64> {
        self.part.timeline.instants.slice(self.offset, self.len())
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

    /// Whether it is certain that no row is late or passed over, so that a loop need not ask of each.
    #[inline]
    pub fn keeps_all(&self) -> bool {
        self.stamped.is_punctual && self.sieve.is_none() && self.part.are_heartbeats.is_none()
    }

    /// Whether no watermark has begun to move, or can by its rows.
    pub fn closes_nothing(&self) -> bool {
        self.round.rule.key_lag.is_none() && self.stamped.mark == NEVER
    }

    pub fn is_sifted(&self) -> bool {
        self.sieve.is_some()
    }

    #[inline]
    pub fn is_heartbeat(&self, index: usize) -> bool {
        self.part.are_heartbeats.as_ref().is_some_and(|all| all.value(self.offset + index))
    }

    /// Whether a row that is not late only moves the clocks, as a heartbeat or a duplicate does. Rows must be asked
    /// in their order, and one that is not passed over only once, because it is then remembered.
    #[inline(always)]
    pub fn is_passed_over(&self, index: usize) -> bool {
        let is_duplicate = |sieve: &RefCell<Box<dyn Sieve>>| {
            sieve.borrow_mut().is_duplicate(self.keys[index], self.instants[index], self.offset + index)
        };
        self.is_heartbeat(index) || self.sieve.is_some_and(is_duplicate)
    }

    pub fn is_in_order(&self) -> bool {
        self.stamped.slice.spread.is_none_or(|spread| spread.disorder == 0)
    }

    /// How many rows from `first` on lie in `span`, which holds that one, before any that does not.
    #[inline]
    pub fn run_within(&self, span: Window, first: usize) -> usize {
        let instants = &self.instants[first..];
        let has_all = self.is_in_order() && instants.last().is_some_and(|&last| span.holds(last));
        if has_all { instants.len() } else { span.leading(instants) }
    }

    /// Whether it is in order, and not behind any key's clock.
    pub fn is_onward(&self) -> bool {
        self.stamped.is_onward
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
    #[inline(always)]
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
    #[inline(always)]
    pub fn is_late(&self, index: usize, key_clock: i64, first_end: i64) -> bool {
        !self.stamped.is_punctual
            && self.round.rule.is_late(self.instants[index], first_end, self.mark_before(index, key_clock))
            && !self.is_heartbeat(index)
    }

    pub fn late(&self, index: usize, key_clock: i64, first_end: i64) -> Late {
        let behind = Behind { instant: self.instants[index], key_clock, mark: self.stream_mark(index), first_end };
        Late { row: self.row(index), behind: Some(behind) }
    }
}
