//! Held values in a rolling job. Events enter in order of time, so each is told the value before it as it does.

use std::collections::VecDeque;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;

use super::trace::{Measure, Point, Tracing};
use crate::Result;
use crate::aggregate::columns::lists;
use crate::aggregate::fold::Rolled;
use crate::aggregate::moves::{Manner, Moves, Then};
use crate::aggregate::state::{Roller, Rows, Saved, Waiting};

/// One key's last value.
#[derive(Default)]
struct Latest<V> {
    now: Point<V>,
    /// Where windows are revisited, what it was before each of the events that have not left.
    before_each: VecDeque<Point<V>>,
}

pub(super) struct HeldEvents<M: Measure> {
    tracing: Tracing<M>,
    traces: Rolled<Tracing<M>>,
    revisits: bool,
    /// By key.
    latest: Vec<Latest<M::Value>>,
}

impl<M: Measure> HeldEvents<M> {
    pub fn new(tracing: Tracing<M>, traces: Rolled<Tracing<M>>, manner: Manner) -> Self {
        Self { tracing, traces, revisits: manner.revisits, latest: vec![] }
    }

    /// Follows the moves, and gives the latest value at the end of each window.
    fn follow(&mut self, moves: &Moves) -> Vec<Point<M::Value>> {
        let mut found = Vec::with_capacity(moves.frames().len());
        for (key, steps) in moves.by_key() {
            let Latest { now, before_each } = &mut self.latest[key as usize];
            for (slots, step) in steps {
                for &slot in slots {
                    if self.revisits {
                        before_each.push_back(now.clone());
                    }
                    let event = self.traces.waiting_mut(slot);
                    if !event.is_empty() {
                        event.prior = std::mem::replace(now, event.last.clone());
                    }
                }
                before_each.drain(..before_each.len().min(step.leave as usize));
                let newer = match step.then {
                    Then::Answer => 0,
                    Then::Revisit(number) => moves.part(number).newer,
                    Then::Seal | Then::Nothing => continue,
                };
                found.push(before_each.get(before_each.len() - newer).unwrap_or(now).clone());
            }
        }
        found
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

    fn roll(&mut self, moves: &Moves) -> Vec<Result<ArrayRef>> {
        let latest = self.follow(moves);
        self.traces.roll_with(moves, |windows| {
            for ((window, latest), &frame) in windows.iter_mut().zip(&latest).zip(moves.frames()) {
                self.tracing.complete(window, latest, frame);
            }
        })
    }

    fn forget(&mut self, keys: &[Waiting]) {
        self.traces.forget(keys);
        for each in keys {
            self.latest[each.key as usize] = Latest::default();
        }
    }

    fn save(&self, keys: &[Waiting]) -> Result<Saved> {
        let latest = || keys.iter().map(|each| &self.latest[each.key as usize]);
        let lengths = || latest().map(|latest| latest.before_each.len() + 1);
        let points = latest().flat_map(|latest| latest.before_each.iter().chain([&latest.now]));
        let [times, values] = self.tracing.save_points(points.collect())?;
        let mut columns = vec![("latest_times", lists(lengths(), times)?), ("latest", lists(lengths(), values)?)];
        columns.extend(self.traces.save(keys)?);
        Ok(columns)
    }

    fn load(&mut self, keys: &[Waiting], columns: &[ArrayRef]) -> Result<()> {
        let times = columns[0].as_list::<i64>();
        let values = columns[1].as_list::<i64>();
        let mut points = self.tracing.load_points(times.values(), values.values())?.into_iter();
        for (each, length) in keys.iter().zip(times.offsets().lengths()) {
            let mut before_each: VecDeque<_> = points.by_ref().take(length).collect();
            self.latest[each.key as usize] = Latest { now: before_each.pop_back().unwrap_or_default(), before_each };
        }
        self.traces.load(keys, &columns[2..])
    }

    fn bytes(&self) -> usize {
        let latest = |latest: &Latest<M::Value>| {
            size_of_val(latest)
                + latest.before_each.capacity() * size_of::<Point<M::Value>>()
                + M::heap_bytes(&latest.now.value)
        };
        self.traces.bytes() + self.latest.iter().map(latest).sum::<usize>()
    }
}
