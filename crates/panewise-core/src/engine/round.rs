//! A *round* is one call that changes an engine: a push, a flush, a tick. Its output has one order.

use std::time::Instant;

use super::slice::{Slice, Timeline};
use crate::plan::Plan;
use crate::watermark::{NEVER, Rule, Watermark};

/// The row that causes an output row. A row's reports follow the windows that it closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cause(u64);

impl Cause {
    /// For output that no row need be named for, because its order by end is its order by row.
    const ANY: Self = Self(0);

    /// For windows that waited for a value which never came.
    pub const LAST: Self = Self(u64::MAX);

    pub fn closing(row: u64) -> Self {
        Self(2 * row)
    }

    pub fn report(row: u64) -> Self {
        Self(2 * row + 1)
    }
}

/// Where an output row stands among those of all shards. None of it depends on shards or batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Order {
    pub cause: Cause,
    pub end: i64,
    /// The number of the row that began the window, which no other key has.
    pub tie: u64,
}

/// A slice with its place in the stream.
pub(super) struct Stamped {
    pub slice: Slice,
    /// The number of its first row.
    pub first_row: u64,
    /// The stream's watermark before it, and after it.
    pub mark_before: i64,
    pub mark: i64,
    /// Whether it is certain that none of its rows is late.
    pub is_punctual: bool,
    /// Whether none of its rows is behind an earlier one of the stream.
    pub is_onward: bool,
}

impl Stamped {
    /// Moves `watermark` past `slice`.
    pub fn new(slice: Slice, first_row: u64, watermark: &mut Watermark) -> Self {
        let mark_before = watermark.mark();
        let is_onward = slice.spread.is_none_or(|spread| spread.disorder == 0 && spread.least >= watermark.clock());
        let mut is_punctual = true;
        if let Some(spread) = slice.spread {
            is_punctual = watermark.admits_all(spread.least, spread.disorder) && !slice.has_host_clock;
            watermark.advance_clock(spread.greatest);
            watermark.advance_clock(slice.timeline.clocks.last().copied().unwrap_or(NEVER));
        }
        Self { slice, first_row, mark_before, mark: watermark.mark(), is_punctual, is_onward }
    }

    /// The first row after which the stream's watermark has reached `end`, which one of them does.
    fn row_closing(&self, end: i64, rule: Rule) -> u64 {
        let timeline @ Timeline { instants, clocks, .. } = &self.slice.timeline;
        if clocks.is_empty() {
            return self.first_row;
        }
        let first_to_see_it = clocks.partition_point(|&clock| rule.stream_mark(clock) < end);
        let by_its_own_time = first_to_see_it > 0 && rule.stream_mark(instants[first_to_see_it - 1]) >= end;
        self.first_row + timeline.row((first_to_see_it - usize::from(by_its_own_time)).min(clocks.len() - 1))
    }
}

/// What all shards need to know of a round.
pub(super) struct Round {
    pub slices: Vec<Stamped>,
    /// The number of its first row, or without rows, of the next that will come.
    pub first_row: u64,
    /// The stream's clock and watermark after it.
    pub clock: i64,
    pub mark: i64,
    /// The wall clock, in milliseconds; read only for jobs with updates.
    pub now: i64,
    pub started: Option<Instant>,
    pub rule: Rule,
    /// Whether a row can cause output for its own key, so that the causes of all output must be known.
    pub has_row_events: bool,
    /// The most windows that are output at once, where wide rows call for fewer than usual. It is at least one.
    pub most_windows: usize,
    /// In a rolling job, no probe that has yet to come is earlier than its key's watermark plus this.
    pub probe_lead: i64,
}

impl Round {
    pub fn new(plan: &Plan, slices: Vec<Stamped>, first_row: u64, watermark: &Watermark, now: i64) -> Self {
        Self {
            slices,
            first_row,
            clock: watermark.clock(),
            mark: watermark.mark(),
            now,
            started: plan.job.stage.elapsed.then(Instant::now),
            rule: plan.rule,
            has_row_events: plan.has_row_events(),
            most_windows: usize::MAX,
            probe_lead: 0,
        }
    }

    /// The most windows to output at once, if each can repeat a value of `widest` bytes.
    pub fn most_windows_of(&self, widest: usize) -> usize {
        const COLUMN_BYTES: usize = 4 << 20;
        (COLUMN_BYTES / widest.max(1)).clamp(1, self.most_windows)
    }

    /// What closes a window that ends at `end`, when it is not the key's own clock.
    #[inline]
    pub fn cause_by_stream(&self, end: i64) -> Cause {
        if !self.has_row_events {
            return Cause::ANY;
        }
        let stamped = self.slices.get(self.slices.partition_point(|stamped| stamped.mark < end));
        Cause::closing(stamped.map_or(self.first_row, |stamped| stamped.row_closing(end, self.rule)))
    }
}
