//! What has closed and waits to be output.

use std::collections::VecDeque;

use super::series::{SavedSeries, Series};
use super::ties::Ties;
use crate::Result;
use crate::aggregate::Slot;
use crate::engine::block::Block;
use crate::engine::closed::{CHUNK, Closed, RowKind};
use crate::engine::round::{Cause, Order, Round};
use crate::engine::slots::{Cell, Slots};
use crate::key::KeyId;
use crate::plan::Plan;
use crate::prefetch::AHEAD;
use crate::window::{Window, Windower};

#[derive(Clone, Copy)]
struct Event {
    order: Order,
    key: KeyId,
    what: What,
}

#[derive(Clone, Copy)]
enum What {
    /// A window whose state is one slot.
    Whole { start: i64, slot: Slot, kind: RowKind },
    /// The key's watermark has moved here.
    Advance { mark: i64 },
}

struct Events {
    queue: VecDeque<Event>,
    is_sorted: bool,
}

impl Events {
    #[inline]
    fn push(&mut self, event: Event) {
        self.is_sorted &= self.queue.back().is_none_or(|last| last.order <= event.order);
        self.queue.push_back(event);
    }

    #[inline]
    fn push_advance(&mut self, key: KeyId, mark: i64, row: u64) {
        let order = Order { cause: Cause::closing(row), end: i64::MIN, tie: 0 };
        self.push(Event { order, key, what: What::Advance { mark } });
    }

    fn sort(&mut self) {
        if !std::mem::replace(&mut self.is_sorted, true) {
            self.queue.make_contiguous().sort_by_key(|event| event.order);
        }
    }
}

pub(in crate::engine) struct Outlet {
    events: Events,
    series: Option<Series>,
    ties: Ties,
    /// How many sizes the metrics have.
    sizes: usize,
    /// Keys that may have nothing left to remember.
    idle: Vec<KeyId>,
}

impl Outlet {
    pub fn new(plan: &Plan) -> Self {
        Self {
            events: Events { queue: VecDeque::new(), is_sorted: true },
            series: Series::new(plan),
            ties: Ties::default(),
            sizes: plan.metrics.reaches.len(),
            idle: vec![],
        }
    }

    /// Is shown every block before the store is.
    pub fn see(&mut self, block: &Block<'_>, windower: &mut Windower) {
        if let Some(series) = &mut self.series {
            series.see(block, windower, |key, mark, row| self.events.push_advance(key, mark, row));
        }
    }

    /// Takes a cell that can get no more rows. `window` is from its start to the end of its first
    /// window. A key's cells must come in order of time.
    #[inline]
    pub fn seal(&mut self, key: KeyId, window: Window, cell: Cell, cause: Cause, windower: &mut Windower) {
        if let Some(series) = &mut self.series {
            return series.add_pane(key, window.start, cell, &self.ties, windower);
        }
        let order = Order { cause, end: window.end, tie: self.ties.of(key, cell.first_row) };
        let what = What::Whole { start: window.start, slot: cell.slot, kind: RowKind::Full };
        self.events.push(Event { order, key, what });
    }

    /// Notes that `row` took its key's own watermark to `mark`, past the end of a window.
    #[inline]
    pub fn advance(&mut self, key: KeyId, mark: i64, row: u64) {
        if self.series.is_some() {
            self.events.push_advance(key, mark, row);
        }
    }

    /// Takes a provisional report, whose results are frozen in `cell`.
    pub fn report(&mut self, key: KeyId, window: Window, cell: Cell, row: u64) {
        let order = Order { cause: Cause::report(row), end: window.end, tie: cell.first_row };
        let what = What::Whole { start: window.start, slot: cell.slot, kind: RowKind::Provisional };
        self.events.push(Event { order, key, what });
    }

    /// What orders the key's window among those that close with it.
    #[inline]
    pub fn tie(&self, key: KeyId, first_row: u64) -> u64 {
        self.ties.of(key, first_row)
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
        self.events.queue.is_empty()
    }

    /// How many more cells would make a chunk.
    pub fn room(&self) -> usize {
        CHUNK.saturating_sub(self.events.queue.len())
    }

    /// The next rows of output, for a stream's watermark of `mark`. There may be more if it is full.
    pub fn hand_over(
        &mut self,
        round: &Round,
        mark: i64,
        slots: &mut Slots,
        windower: &mut Windower,
    ) -> Result<Closed> {
        self.events.sort();
        let queue = &mut self.events.queue;
        let mut closed = Closed::new(self.sizes, queue.len().min(CHUNK));
        let Some(series) = &mut self.series else {
            queue.drain(..queue.len().min(CHUNK)).for_each(|event| output_whole(event, &mut closed, slots));
            return Ok(closed);
        };
        while !closed.is_full() {
            let event = queue.front().copied();
            let own = match event {
                Some(Event { key, what: What::Advance { mark }, order }) => {
                    let Some(next) = series.next(key, &self.ties, windower).filter(|next| next.window.end <= mark)
                    else {
                        queue.pop_front();
                        series.prefetch(|ahead| queue.get(ahead * AHEAD / 2).map(|event| event.key));
                        series.catch_up(key, &self.ties, windower);
                        self.idle.extend(series.lacks_panes(key).then_some(key));
                        continue;
                    };
                    Some((key, next, next.order(order.cause), mark))
                }
                _ => None,
            };
            let soonest_event = own.map(|(_, _, order, _)| order).or(event.map(|event| event.order));
            let by_stream = series.first_due(mark, &self.ties, windower).and_then(|(key, next)| {
                let order = next.order(round.cause_by_stream(next.window.end));
                soonest_event.is_none_or(|other| order < other).then_some((key, next, order, mark))
            });
            if let Some((key, next, order, mark)) = by_stream.or(own) {
                series.close(key, next, order, mark, &mut closed, slots, windower)?;
                self.idle.extend(series.lacks_panes(key).then_some(key));
            } else if let Some(event) = queue.pop_front() {
                output_whole(event, &mut closed, slots);
            } else {
                break;
            }
        }
        Ok(closed)
    }

    /// Begins to output all that is left of `keys`, or of all keys, as at the end of the input.
    pub fn start_ending(&mut self, keys: Option<&[KeyId]>, stream_clock: i64) {
        self.series.iter_mut().for_each(|series| series.start_ending(keys, stream_clock));
    }

    pub fn stop_ending(&mut self) {
        self.series.iter_mut().for_each(Series::stop_ending);
    }

    #[inline]
    pub fn note_idle(&mut self, key: KeyId) {
        self.idle.push(key);
    }

    pub fn take_idle(&mut self) -> Vec<KeyId> {
        std::mem::take(&mut self.idle)
    }

    /// Whether the key has more windows to come, even without more rows.
    #[inline]
    pub fn holds(&self, key: KeyId, windower: &mut Windower) -> bool {
        self.series.as_ref().is_some_and(|series| series.next(key, &self.ties, windower).is_some())
    }

    /// The start and cell of each sealed pane of the key that starts at or after `time`.
    pub fn panes_from(&self, key: KeyId, time: i64) -> impl Iterator<Item = (i64, Cell)> {
        self.series.iter().flat_map(move |series| series.panes_from(key, time))
    }

    pub fn forget(&mut self, keys: &[KeyId]) {
        self.series.iter_mut().for_each(|series| keys.iter().for_each(|&key| series.forget(key)));
    }

    pub fn save(&self, key: KeyId) -> SavedSeries {
        self.series.as_ref().map(|series| series.save(key)).unwrap_or_default()
    }

    pub fn load(&mut self, key: KeyId, saved: SavedSeries) {
        self.series.iter_mut().for_each(|series| series.load(key, saved));
    }

    pub fn bytes(&self) -> usize {
        self.events.queue.capacity() * size_of::<Event>() + self.series.as_ref().map_or(0, Series::bytes)
    }
}

#[inline]
fn output_whole(event: Event, closed: &mut Closed, slots: &mut Slots) {
    if let What::Whole { start, slot, kind } = event.what {
        closed.push(event.key, start, event.order, kind);
        closed.push_whole(slot);
        slots.give_back(slot);
    }
}
