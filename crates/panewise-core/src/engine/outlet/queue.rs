//! What has closed and waits to be output.

use std::collections::VecDeque;

use super::sequence::SavedSeries;
use super::series::Series;
use super::ties::Ties;
use crate::Result;
use crate::aggregate::RowKind;
use crate::deque;
use crate::engine::block::Block;
use crate::engine::closed::{CHUNK, Closed, WholeRow};
use crate::engine::round::{Cause, Order, Round};
use crate::engine::slots::{Cell, Slots};
use crate::key::KeyId;
use crate::plan::Plan;
use crate::prefetch::AHEAD;
use crate::window::{Window, Windower};

pub(in crate::engine) struct Outlet {
    /// Windows and reports that are ready as they are.
    whole: VecDeque<WholeRow>,
    series: Option<Series>,
    ties: Ties,
    /// How many sizes the metrics have.
    sizes: usize,
    /// Keys that may have nothing left to remember.
    idle: Vec<KeyId>,
    /// The bytes of the widest value that a series may repeat in many windows.
    widest: usize,
    /// Whether the series gave a whole chunk the last time.
    was_full: bool,
}

impl Outlet {
    pub fn new(plan: &Plan) -> Self {
        Self {
            whole: VecDeque::new(),
            series: Series::new(plan),
            ties: Ties::default(),
            sizes: plan.metrics.reaches.len(),
            idle: vec![],
            widest: 0,
            was_full: false,
        }
    }

    /// Is told that it is now certain where the grid lies.
    pub fn place_grid(&mut self, windower: &mut Windower) {
        if let Some(series) = &mut self.series {
            series.sequence.place_grid(windower);
        }
    }

    /// Is told of the widest of some values, if it asks.
    pub fn note_width(&mut self, bytes: impl FnOnce() -> usize) {
        if self.series.is_some() {
            self.widest = self.widest.max(bytes());
        }
    }

    /// Is shown every block before the store is.
    pub fn see(&mut self, block: &Block<'_>) {
        if let Some(series) = &mut self.series {
            series.see(block);
        }
    }

    /// Takes a cell that can get no more rows. `window` is from its start to the end of its first
    /// window. A key's cells must come in order of time.
    #[inline(always)]
    pub fn seal(&mut self, key: KeyId, window: Window, cell: Cell, cause: Cause, windower: &mut Windower) {
        if let Some(series) = &mut self.series {
            return series.add_pane(key, window.start, cell, &self.ties, windower);
        }
        let order = Order { cause, end: window.end, tie: self.ties.of(key, cell.first_row) };
        self.whole.push_back(WholeRow { order, start: window.start, key, slot: cell.slot, kind: RowKind::Full });
    }

    /// Is told which keys will be sealed next: `upcoming` gives the one that is this many ahead.
    #[inline(always)]
    pub fn expect(&self, upcoming: impl Fn(usize) -> Option<KeyId>) {
        if let Some(series) = &self.series {
            series.prefetch([upcoming(AHEAD / 2), upcoming(AHEAD)]);
        }
    }

    pub fn has_series(&self) -> bool {
        self.series.is_some()
    }

    /// Notes that `row` took its key's own watermark to `mark`, past the end of a window.
    #[inline]
    pub fn advance(&mut self, key: KeyId, mark: i64, row: u64) {
        if let Some(series) = &mut self.series {
            series.schedule.advance(key, mark, row);
        }
    }

    /// Takes a provisional report, whose results are frozen in `cell`.
    pub fn report(&mut self, key: KeyId, window: Window, cell: Cell, row: u64) {
        let order = Order { cause: Cause::report(row), end: window.end, tie: cell.first_row };
        self.whole.push_back(WholeRow { order, start: window.start, key, slot: cell.slot, kind: RowKind::Provisional });
    }

    /// What orders windows that close together.
    #[inline]
    pub fn ties(&self) -> &Ties {
        &self.ties
    }

    /// From now on, keys whose windows close together are in the order of `ranks`.
    pub fn rank(&mut self, ranks: Vec<u64>) {
        self.ties = Ties::by_rank(ranks);
    }

    /// Whether it must have all that the store can seal before it knows what comes first. If not,
    /// the store hands over in order, and may do so a chunk at a time.
    pub fn needs_everything(&self) -> bool {
        self.series.is_some() || !self.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.whole.is_empty() && self.series.as_ref().is_none_or(|series| series.schedule.advances() == 0)
    }

    /// Puts what it has in order, once it has everything.
    pub fn sort(&mut self) {
        // Both are usually in order already, or a few runs, which the stable sort finds.
        self.whole.make_contiguous().sort_by_key(|row| row.order);
        if let Some(series) = &mut self.series {
            series.schedule.sort();
        }
    }

    /// How many more cells would make a chunk.
    pub fn room(&self) -> usize {
        CHUNK.saturating_sub(self.whole.len())
    }

    /// The next rows of output, for a stream's watermark of `mark`. There may be more if it is full.
    pub fn hand_over(
        &mut self,
        round: &Round,
        mark: i64,
        slots: &mut Slots,
        windower: &mut Windower,
    ) -> Result<Closed> {
        let Self { whole, ties, idle, .. } = self;
        let most_rows = CHUNK.min(round.most_windows_of(self.widest));
        let mut closed = Closed::new(self.sizes, whole.len(), most_rows);
        let Some(series) = &mut self.series else {
            output_whole(whole, whole.len().min(most_rows), &mut closed, slots);
            return Ok(closed);
        };
        // A chunk that was full is likely followed by another.
        closed.reserve(if self.was_full { CHUNK } else { 2 * series.schedule.advances() });
        while !closed.is_full() {
            match (series.next_due(round, mark, ties, windower), whole.front()) {
                (None, None) => break,
                (Some(due), report) if report.is_none_or(|report| due.order < report.order) => {
                    series.close(&due, &mut closed, slots, ties, windower)?;
                    if series.sequence.lacks_panes(due.key()) && idle.last() != Some(&due.key()) {
                        idle.push(due.key());
                    }
                }
                _ => {
                    series.catch_up(&mut closed, windower);
                    output_whole(whole, 1, &mut closed, slots);
                }
            }
        }
        series.catch_up(&mut closed, windower);
        slots.give_back_all(closed.dropped().iter().map(|pane| pane.slot));
        self.was_full = closed.len() == CHUNK;
        Ok(closed)
    }

    /// Begins to output all that is left of `keys`, or of all keys, as at the end of the input.
    pub fn start_ending(&mut self, keys: Option<&[KeyId]>, stream_clock: i64) {
        if let Some(series) = &mut self.series {
            series.sequence.start_ending(keys, stream_clock);
            series.schedule.reset();
        }
    }

    pub fn stop_ending(&mut self) {
        if let Some(series) = &mut self.series {
            series.sequence.stop_ending();
            series.schedule.reset();
        }
    }

    #[inline]
    pub fn note_idle(&mut self, key: KeyId) {
        self.idle.push(key);
    }

    pub fn idle_count(&self) -> usize {
        self.idle.len()
    }

    pub fn take_idle(&mut self) -> Vec<KeyId> {
        std::mem::take(&mut self.idle)
    }

    /// Whether the key has more windows to come, even without more rows.
    #[inline]
    pub fn holds(&self, key: KeyId, windower: &mut Windower) -> bool {
        self.series.as_ref().is_some_and(|series| series.sequence.next(key, &self.ties, windower).is_some())
    }

    /// The start and cell of each sealed pane of the key that starts at or after `time`.
    pub fn panes_from(&self, key: KeyId, time: i64) -> impl Iterator<Item = (i64, Cell)> {
        self.series.iter().flat_map(move |series| series.sequence.panes_from(key, time))
    }

    pub fn forget(&mut self, keys: &[KeyId]) {
        if let Some(series) = &mut self.series {
            for &key in keys {
                series.load(key, SavedSeries::default());
            }
        }
    }

    pub fn save(&self, key: KeyId) -> SavedSeries {
        self.series.as_ref().map(|series| series.sequence.save(key)).unwrap_or_default()
    }

    pub fn load(&mut self, key: KeyId, saved: SavedSeries) {
        if let Some(series) = &mut self.series {
            series.load(key, saved);
        }
    }

    pub fn bytes(&self) -> usize {
        self.whole.capacity() * size_of::<WholeRow>() + self.series.as_ref().map_or(0, Series::bytes)
    }
}

/// Outputs the first `count` of `rows`.
fn output_whole(rows: &mut VecDeque<WholeRow>, count: usize, closed: &mut Closed, slots: &mut Slots) {
    for run in deque::leading(rows, count) {
        closed.extend_whole(run.iter().copied());
        slots.give_back_all(run.iter().map(|row| row.slot));
    }
    rows.drain(..count);
}
