//! Held values on a grid.
//!
//! A row may fall between any two of an open pane's values, so those are kept until none can: until the pane
//! closes, or under `--late-rule row` until they are older than the lateness. Then only their trace is left.
//! They are in one [`Log`] until a row does fall between two, and from then on in a list for each pane.

use std::mem::take;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use smallvec::SmallVec;

use super::between::ValuesBetween;
use super::events::HeldEvents;
use super::log::Log;
use super::trace::{Measure, Point, Trace, Tracing};
use crate::Result;
use crate::aggregate::columns::{integers, integers_of, lists};
use crate::aggregate::fold::Fold;
use crate::aggregate::folded::Folded;
use crate::aggregate::function::Setup;
use crate::aggregate::state::{
    Aggregate, Between, Closing, FIRST_SLOT, Framed, Join, Pane, Roller, RowKind, Rows, Saved, Slot, Step, TRASH,
};
use crate::key::KeyId;

/// Fewer values than this are not worth settling.
const FEWEST_TO_SETTLE: usize = 16;

/// A value that comes out of order has at most so many before it traced again.
const STRIDE: usize = 64;

/// The values of an open pane.
#[derive(Default)]
struct Open<V> {
    /// The trace of those that come before `points` for certain, and then that trace after each `STRIDE` of
    /// them that is traced. It is empty as long as the first and only one would be.
    milestones: Vec<Trace<V>>,
    /// In order of arrival, except that the first `traced` are in order of time.
    points: SmallVec<[Point<V>; 2]>,
    /// How many of them the pane's trace takes in.
    traced: usize,
}

impl<V: Clone + Default> Open<V> {
    fn settled_trace(&self) -> Trace<V> {
        self.milestones.first().cloned().unwrap_or_default()
    }

    /// Makes `trace` that of all the values, at the cost of the new ones and of those that they come before.
    #[inline]
    fn update<M: Measure<Value = V>>(&mut self, trace: &mut Trace<V>, tracing: &Tracing<M>) {
        if !self.points[self.traced.saturating_sub(1)..].is_sorted_by_key(|point| point.time) {
            *trace = self.go_back();
        }
        // A local trace lives in registers.
        let mut own = take(trace);
        while self.traced < self.points.len() {
            let end = self.points.len().min((self.traced + 1).next_multiple_of(STRIDE));
            for point in &self.points[self.traced..end] {
                tracing.append(&mut own, point);
            }
            self.traced = end;
            if end == STRIDE * self.milestones.len().max(1) {
                self.milestones.resize_with(end / STRIDE, Trace::default);
                self.milestones.push(own.clone());
            }
        }
        *trace = own;
    }

    /// Sorts the new values in, and gives the trace at the last milestone before all of them.
    fn go_back(&mut self) -> Trace<V> {
        let (traced, new) = self.points.split_at(self.traced);
        let earliest = new.iter().map(|point| point.time).min().unwrap_or(i64::MAX);
        let in_place = traced.partition_point(|point| point.time <= earliest);
        self.points[in_place..].sort_by_key(|point| point.time);
        self.milestones.truncate(in_place / STRIDE + 1);
        self.traced = self.milestones.len().saturating_sub(1) * STRIDE;
        self.milestones.last().cloned().unwrap_or_default()
    }

    /// Lets go of the values that no row can come before, since none is more than `disorder` behind its key.
    #[cold]
    fn settle<M: Measure<Value = V>>(&mut self, disorder: i64, trace: &mut Trace<V>, tracing: &Tracing<M>) {
        self.update(trace, tracing);
        let certain = self.points.partition_point(|point| trace.last.time.saturating_sub(point.time) >= disorder);
        // Moving many values to be rid of a few would be quadratic.
        if certain >= self.points.len() / 2 {
            let mut settled = self.settled_trace();
            for point in self.points.drain(..certain) {
                tracing.append(&mut settled, &point);
            }
            *trace = settled.clone();
            self.milestones = vec![settled];
            self.traced = 0;
        }
    }
}

struct HeldPanes<M: Measure> {
    tracing: Tracing<M>,
    traces: Folded<Tracing<M>>,
    /// By slot. Empty for a measure without a total.
    open: Vec<Open<M::Value>>,
    /// While there is one, it has the values in place of `open`, and each trace takes in all of its pane's.
    log: Option<Log<M::Value>>,
    /// By key: the last value of the panes that have closed.
    latest: Vec<Point<M::Value>>,
    between: ValuesBetween<M::Value>,
    disorder: Option<i64>,
}

pub(super) fn held<M: Measure>(measure: M, setup: &Setup) -> Box<dyn Aggregate> {
    let tracing = Tracing::new(measure, setup.hold.limit);
    let traces = Folded::new(tracing.clone(), setup);
    let disorder = setup.hold.disorder;
    // Where the disorder is bounded, the lists stay short.
    let log = (M::HAS_TOTAL && disorder.is_none()).then(Log::default);
    Box::new(HeldPanes { tracing, traces, open: vec![], log, latest: vec![], between: ValuesBetween::new(), disorder })
}

impl<M: Measure> HeldPanes<M> {
    /// Takes one point for each of `slots`.
    #[inline]
    fn add_points(&mut self, slots: &[Slot], points: impl Iterator<Item = Point<M::Value>>) {
        let Some(log) = &mut self.log else { return self.add_to_lists(slots, points) };
        let is_in_order = self.traces.states().with(|mut traces| {
            for (&slot, point) in slots.iter().zip(log.append(slots, points)).filter(|(slot, _)| **slot != TRASH) {
                if point.time < traces[slot].last.time {
                    return false;
                }
                self.tracing.append(&mut traces[slot], point);
            }
            true
        });
        if !is_in_order {
            self.give_up_log();
        }
    }

    fn add_to_lists(&mut self, slots: &[Slot], points: impl Iterator<Item = Point<M::Value>>) {
        self.traces.states().with(|mut traces| {
            for (&slot, point) in slots.iter().zip(points).filter(|(slot, _)| **slot != TRASH) {
                let open = &mut self.open[slot as usize];
                if let Some(disorder) = self.disorder
                    && open.points.len() == open.points.capacity().max(FEWEST_TO_SETTLE)
                {
                    open.settle(disorder, &mut traces[slot], &self.tracing);
                }
                open.points.push(point);
            }
        });
    }

    /// Moves the log's values to their panes' lists, from which their traces are made anew.
    #[cold]
    fn give_up_log(&mut self) {
        self.traces.states().with(|mut traces| {
            for (slot, point) in self.log.take().iter().flat_map(Log::entries) {
                let open = &mut self.open[slot as usize];
                traces[slot] = open.settled_trace();
                open.points.push(point.clone());
            }
        });
    }

    /// The values that are kept of a pane.
    fn points(&self, slot: Slot) -> impl Iterator<Item = &Point<M::Value>> + Clone {
        let listed = self.open.get(slot as usize).into_iter().flat_map(|open| &open.points);
        listed.chain(self.log.iter().flat_map(move |log| log.of_slot(slot)))
    }

    /// Has the pane's trace take in all of its values so far, and gives the last.
    fn catch_up(&mut self, slot: Slot) -> Point<M::Value> {
        self.traces.states().with(|mut traces| {
            if let Some(open) = self.open.get_mut(slot as usize) {
                open.update(&mut traces[slot], &self.tracing);
            }
            traces[slot].last.clone()
        })
    }

    fn trace(&self, slot: Slot) -> Trace<M::Value> {
        self.traces.states().with(|traces| traces[slot].clone())
    }

    fn latest(&self, key: KeyId) -> Point<M::Value> {
        self.latest.get(key as usize).cloned().unwrap_or_default()
    }

    fn latest_mut(&mut self, key: KeyId) -> &mut Point<M::Value> {
        if key as usize >= self.latest.len() {
            self.latest.resize_with(key as usize + 1, Point::default);
        }
        &mut self.latest[key as usize]
    }

    /// Lets go of the values of a pane that gets no more rows among them, and gives the last.
    fn seal(&mut self, slot: Slot) -> Point<M::Value> {
        let last = self.catch_up(slot);
        if let Some(open) = self.open.get_mut(slot as usize) {
            *open = Open::default();
        }
        if let Some(log) = &mut self.log {
            log.release(slot);
        }
        last
    }

    /// Takes the key's next pane.
    fn enter(&mut self, key: KeyId, slot: Slot) {
        let last = self.seal(slot);
        // After a restore, the panes that had entered do so again.
        let latest = self.latest_mut(key);
        if last.time > latest.time {
            let prior = std::mem::replace(latest, last);
            self.traces.states().with(|mut traces| traces[slot].prior = prior);
        }
    }

    /// Enters the panes of `closing`, and gives the latest value of each row's key when the row has its turn.
    fn follow(&mut self, closing: &Closing) -> Vec<Point<M::Value>> {
        let mut rows = closing.framed().iter().peekable();
        let mut latest = Vec::with_capacity(rows.len());
        let mut steps = closing.steps();
        loop {
            while let Some(filled) = rows.next_if(|row| row.kind == RowKind::Filled) {
                latest.push(self.latest(filled.key));
            }
            match steps.next() {
                None => return latest,
                Some(Step::Enter(key, slot)) => self.enter(key, slot),
                Some(Step::Leave(_) | Step::Split(..)) => {}
                Some(output @ (Step::Whole(_) | Step::Slide { .. })) => {
                    let Some(&Framed { key, kind, .. }) = rows.next() else { continue };
                    if let (Step::Whole(slot), RowKind::Full) = (output, kind) {
                        self.enter(key, slot);
                    }
                    latest.push(self.latest(key));
                }
            }
        }
    }
}

impl<M: Measure> Aggregate for HeldPanes<M> {
    fn grow(&mut self, slots: usize) {
        self.traces.grow(slots);
        self.open.resize_with(if M::HAS_TOTAL { slots } else { 0 }, Open::default);
        if let Some(log) = &mut self.log {
            log.grow(slots);
        }
    }

    fn add(&mut self, rows: &Rows<'_>) {
        if !M::HAS_TOTAL {
            return self.traces.add(rows);
        }
        let points = rows.times.iter().zip(M::read(&rows.args[0])).map(|(&time, value)| Point { time, value });
        self.add_points(rows.slots, points);
    }

    fn join(&mut self, joins: &[Join]) {
        for &join in joins {
            self.seal(join.slot);
            self.seal(join.later);
            self.traces.join(&[join]);
        }
    }

    fn freeze(&mut self, target: Slot, panes: &[Slot]) {
        for &pane in panes {
            self.catch_up(pane);
        }
        self.traces.freeze(target, panes);
    }

    fn hold(&mut self, rows: &Rows<'_>, between: &[Between]) {
        for ((&slot, &time), value) in rows.slots.iter().zip(rows.times).zip(M::read(&rows.args[0])) {
            if slot != TRASH {
                self.between.add(between[(slot - FIRST_SLOT) as usize], Point { time, value });
            }
        }
    }

    fn look_back(&mut self, target: Slot, key: KeyId, end: i64, earlier: &[Slot]) {
        let open = earlier.iter().rev().find_map(|&pane| Some(self.catch_up(pane)).filter(Point::exists));
        let last = open.unwrap_or_else(|| self.latest(key));
        self.traces.states().with(|mut traces| {
            let frozen = &mut traces[target];
            // Otherwise its first pane has entered, and knows the value before it.
            if frozen.is_empty() || last.time < frozen.first.time {
                frozen.prior = last;
            }
            frozen.follow(self.between.last_before(key, end));
        });
    }

    fn close(&mut self, closing: &Closing) -> Vec<Result<ArrayRef>> {
        let latest = self.follow(closing);
        self.traces.close_with(closing, |windows| {
            let mut merged = take(windows).into_iter();
            windows.extend(closing.framed().iter().zip(&latest).map(|(row, latest)| {
                let mut window = (row.kind != RowKind::Filled).then(|| merged.next()).flatten().unwrap_or_default();
                // A frozen window has seen those that had come when it was frozen.
                if matches!(row.kind, RowKind::Full | RowKind::Filled) {
                    window.follow(self.between.close(row.key, row.end));
                }
                self.tracing.complete(&mut window, latest, row.frame);
                window
            }));
        })
    }

    fn clear(&mut self, panes: &[Pane]) {
        self.traces.clear(panes);
    }

    fn forget(&mut self, keys: &[KeyId]) {
        for &key in keys {
            *self.latest_mut(key) = Point::default();
            self.between.forget(key);
        }
    }

    fn save(&self, slots: &[Slot]) -> Result<Saved> {
        let settled = |&slot: &Slot| match self.points(slot).next() {
            Some(_) => self.open[slot as usize].settled_trace(),
            None => self.trace(slot),
        };
        let lengths = || slots.iter().map(|&slot| self.points(slot).count());
        let [times, values] = self.tracing.save_points(slots.iter().flat_map(|&slot| self.points(slot)).collect())?;
        let mut columns = vec![("times", lists(lengths(), times)?), ("values", lists(lengths(), values)?)];
        columns.extend(self.tracing.save(&slots.iter().map(settled).collect::<Vec<_>>())?);
        Ok(columns)
    }

    fn load(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        let times = columns[0].as_list::<i64>();
        let values = columns[1].as_list::<i64>();
        let mut points = self.tracing.load_points(times.values(), values.values())?.into_iter();
        self.traces.load(slots, &columns[2..])?;
        for (&slot, length) in slots.iter().zip(times.offsets().lengths()).filter(|_| M::HAS_TOTAL) {
            let settled = Some(self.trace(slot)).filter(|trace| !trace.is_empty());
            self.open[slot as usize] = Open { milestones: Vec::from_iter(settled), ..Open::default() };
            self.add_points(&vec![slot; length], points.by_ref().take(length));
        }
        Ok(())
    }

    fn save_keys(&self, keys: &[KeyId]) -> Result<Saved> {
        let latest: Vec<_> = keys.iter().map(|&key| self.latest(key)).collect();
        let [times, values] = self.tracing.save_points(latest.iter().collect())?;
        let between = || keys.iter().map(|&key| self.between.up_to(key, i64::MAX));
        let by_key = |column| lists(between().map(Iterator::count), column);
        let [between_times, between_values] =
            self.tracing.save_points(between().flatten().map(|(_, point)| point).collect())?;
        Ok(vec![
            ("latest_time", times),
            ("latest", values),
            ("between_ends", by_key(integers(between().flatten().map(|(end, _)| end)))?),
            ("between_times", by_key(between_times)?),
            ("between", by_key(between_values)?),
        ])
    }

    fn load_keys(&mut self, keys: &[KeyId], columns: &[ArrayRef]) -> Result<()> {
        let latest = self.tracing.load_points(&columns[0], &columns[1])?;
        for (&key, point) in keys.iter().zip(latest) {
            *self.latest_mut(key) = point;
        }
        let [ends, times, values] = [2, 3, 4].map(|column| columns[column].as_list::<i64>());
        let owners =
            keys.iter().zip(ends.offsets().lengths()).flat_map(|(&key, count)| std::iter::repeat_n(key, count));
        let points = self.tracing.load_points(times.values(), values.values())?;
        for ((key, &first_end), point) in owners.zip(integers_of(ends.values())).zip(points) {
            self.between.add(Between { key, first_end }, point);
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        let open = |open: &Open<M::Value>| {
            let spilled = if open.points.spilled() { open.points.capacity() } else { 0 };
            size_of_val(open) + spilled * size_of::<Point<M::Value>>() + size_of_val(&open.milestones[..])
        };
        let latest = |point: &Point<M::Value>| size_of_val(point) + M::heap_bytes(&point.value);
        let values = self.open.iter().map(open).sum::<usize>() + self.log.as_ref().map_or(0, Log::bytes);
        self.traces.bytes() + values + self.between.bytes(M::heap_bytes) + self.latest.iter().map(latest).sum::<usize>()
    }

    fn into_roller(self: Box<Self>, is_unbounded: bool) -> Box<dyn Roller> {
        Box::new(HeldEvents::new(self.tracing, self.traces.rolled(), is_unbounded))
    }
}
