//! Held values in a rolling job: each key knows its last value before each of its events.

use std::collections::VecDeque;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;

use super::trace::{Measure, Point, Tracing};
use crate::Result;
use crate::aggregate::columns::lists;
use crate::aggregate::moves::{Change, KeySlots, Moves, Slot, Turnover};
use crate::aggregate::rolled::Rolled;
use crate::aggregate::state::{Roller, Rows, Saved};
use crate::deque::trim;
use crate::size::allocated;

#[derive(Default)]
struct Latest<V> {
    /// The last value of all.
    now: Point<V>,
    /// For each event in the key's list, the last value before it.
    before_each: VecDeque<Point<V>>,
}

impl<V: Clone> Latest<V> {
    /// The last value before the `newer` last events.
    fn before(&self, newer: usize) -> &Point<V> {
        self.before_each.get(self.before_each.len() - newer).unwrap_or(&self.now)
    }

    fn enter(&mut self, point: &Point<V>, newer: usize) {
        let at = self.before_each.len() - newer;
        self.before_each.insert(at, self.before(newer).clone());
        if point.exists() {
            let later = self.before_each.range_mut(at + 1..).chain([&mut self.now]);
            for overtaken in later.take_while(|other| other.time <= point.time) {
                *overtaken = point.clone();
            }
        }
    }

    fn keep(&mut self, count: usize) {
        self.before_each.drain(..self.before_each.len().saturating_sub(count));
        trim(&mut self.before_each);
    }
}

pub(super) struct HeldEvents<M: Measure> {
    tracing: Tracing<M>,
    traces: Rolled<Tracing<M>>,
    /// Then no value is before a window.
    is_unbounded: bool,
    /// By key.
    latest: Vec<Latest<M::Value>>,
}

impl<M: Measure> HeldEvents<M> {
    pub fn new(tracing: Tracing<M>, traces: Rolled<Tracing<M>>, is_unbounded: bool) -> Self {
        Self { tracing, traces, is_unbounded, latest: vec![] }
    }

    /// Follows the changes, and gives the last value before each of the `count` windows.
    fn follow(&mut self, changes: &[Change], count: usize) -> Vec<Point<M::Value>> {
        let mut priors = vec![Point::default(); count];
        if self.is_unbounded {
            return priors;
        }
        let mut latest = &mut Latest::default();
        for &change in changes {
            match change {
                Change::Turn(key) => latest = &mut self.latest[key as usize],
                Change::Enter { slot, newer } => latest.enter(&self.traces.state(slot).last, newer as usize),
                Change::Answer { row, length, newer } => {
                    priors[row as usize] = latest.before((length + newer) as usize).clone();
                }
                Change::Keep(count) => latest.keep(count as usize),
            }
        }
        priors
    }

    /// Before version 4 of snapshots, the trace of each of a key's `events` had the value before it.
    fn gather_priors(&self, latest: &mut Latest<M::Value>, events: &[Slot]) {
        for &slot in events.iter().rev() {
            let trace = self.traces.state(slot);
            let prior = if trace.is_empty() { latest.before(latest.before_each.len()) } else { &trace.prior };
            latest.before_each.push_front(prior.clone());
        }
    }
}

impl<M: Measure> Roller for HeldEvents<M> {
    fn grow(&mut self, slots: usize, keys: usize) {
        self.traces.grow(slots, keys);
        self.latest.resize_with(keys, Latest::default);
    }

    fn add(&mut self, rows: &Rows<'_>) {
        self.traces.add(rows);
    }

    fn roll(&mut self, moves: &Moves, turnover: &Turnover) -> Vec<Result<ArrayRef>> {
        let priors = self.follow(&moves.changes, turnover.answers.len());
        for &key in &turnover.forgotten {
            self.latest[key as usize] = Latest::default();
        }
        self.traces.roll_with(moves, turnover, |windows| {
            for ((window, prior), &frame) in windows.iter_mut().zip(priors).zip(&moves.frames) {
                window.prior = prior;
                self.tracing.complete(window, &Point::default(), frame);
            }
        })
    }

    fn save(&self, keys: &[KeySlots]) -> Result<Saved> {
        let latest = || keys.iter().map(|key| &self.latest[key.key as usize]);
        let lengths = || latest().map(|latest| latest.before_each.len() + 1);
        let points = latest().flat_map(|latest| latest.before_each.iter().chain([&latest.now]));
        let [times, values] = self.tracing.save_points(points.collect())?;
        let mut columns = vec![("latest_times", lists(lengths(), times)?), ("latest", lists(lengths(), values)?)];
        columns.extend(self.traces.save(keys)?);
        Ok(columns)
    }

    fn load(&mut self, keys: &[KeySlots], columns: &[ArrayRef]) -> Result<()> {
        self.traces.load(keys, &columns[2..])?;
        let times = columns[0].as_list::<i64>();
        let values = columns[1].as_list::<i64>();
        let mut points = self.tracing.load_points(times.values(), values.values())?.into_iter();
        for (key, length) in keys.iter().zip(times.offsets().lengths()) {
            let mut before_each: VecDeque<_> = points.by_ref().take(length).collect();
            let mut latest = Latest { now: before_each.pop_back().unwrap_or_default(), before_each };
            if latest.before_each.is_empty() && !self.is_unbounded {
                self.gather_priors(&mut latest, &key.merged[1..]);
            }
            self.latest[key.key as usize] = latest;
        }
        Ok(())
    }

    fn bytes(&self, spare: usize) -> usize {
        let latest = |latest: &Latest<M::Value>| {
            let points = latest.before_each.iter().chain([&latest.now]);
            let owned: usize = points.map(|point| M::heap_bytes(&point.value)).sum();
            size_of_val(latest) + allocated::<Point<M::Value>>(latest.before_each.capacity()) + owned
        };
        self.traces.bytes(spare) + self.latest.iter().map(latest).sum::<usize>()
    }
}
