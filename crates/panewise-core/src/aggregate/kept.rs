//! Rolling windows for the aggregates that keep their values: each key has a list of its events.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::compute::take;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BooleanArray, UInt32Array};
use hashbrown::HashMap;

use super::columns::{integers, integers_of, lists, unlist};
use super::moves::{Change, KeySlots, Moves, Slot, Turnover, bytes_in_use};
use super::state::{Roller, Rows, Saved, TRASH};
use crate::Result;
use crate::deque::trim;
use crate::prefetch::prefetch;
use crate::size::allocated;
use crate::value::{Codec, Value};

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Event<V> {
    /// The aggregate's `FILTER` left it out.
    #[default]
    Filtered,
    Null,
    Value(V),
}

impl<V> Event<V> {
    pub fn value(&self) -> Option<&V> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }

    fn of(value: Option<V>) -> Self {
        value.map_or(Self::Null, Self::Value)
    }
}

/// What turns a window's events into its results.
pub(super) trait Reader: Send + 'static {
    type Value: Value;
    /// What it keeps of one key's window, as events come and go.
    type Summary: Default + Send;
    /// Whether the summary is all that it reads, so that an unbounded window need not keep its events.
    const IS_SUMMED_UP: bool;

    fn include(&self, _summary: &mut Self::Summary, _event: &Event<Self::Value>, _times: usize) {}

    fn exclude(&self, _summary: &mut Self::Summary, _event: &Event<Self::Value>) {}

    fn prefetch(_summary: &Self::Summary) {}

    /// How often each event is in `summary`.
    fn contents(_summary: &Self::Summary) -> HashMap<Event<Self::Value>, usize> {
        HashMap::new()
    }

    /// Notes the results of a window. `summary` is of its `events`.
    fn answer<'a>(&mut self, summary: &mut Self::Summary, events: impl Iterator<Item = &'a Event<Self::Value>>);

    /// One column for each function, of the windows since the last call.
    fn finish(&mut self) -> Vec<Result<ArrayRef>>;

    fn bytes(_summary: &Self::Summary) -> usize {
        0
    }
}

struct List<R: Reader> {
    events: VecDeque<Event<R::Value>>,
    /// The events that `summary` is of, besides those that an unbounded window has dropped.
    covered: Range<usize>,
    summary: R::Summary,
}

impl<R: Reader> Default for List<R> {
    fn default() -> Self {
        Self { events: VecDeque::new(), covered: 0..0, summary: R::Summary::default() }
    }
}

impl<R: Reader> List<R> {
    #[inline]
    fn enter(&mut self, event: Event<R::Value>, newer: usize, reader: &R) {
        if newer == 0 {
            self.events.push_back(event);
            return;
        }
        let at = self.events.len() - newer;
        if at < self.covered.start {
            self.covered = self.covered.start + 1..self.covered.end + 1;
        } else if at < self.covered.end {
            reader.include(&mut self.summary, &event, 1);
            self.covered.end += 1;
        }
        self.events.insert(at, event);
    }

    #[inline]
    fn cover(&mut self, wanted: Range<usize>, reader: &R) {
        let Self { events, covered, summary } = self;
        if wanted.start > covered.end || wanted.end < covered.start {
            *summary = R::Summary::default();
            *covered = wanted.start..wanted.start;
        }
        for at in (wanted.start..covered.start).chain(covered.end..wanted.end) {
            reader.include(summary, &events[at], 1);
        }
        for at in (covered.start..wanted.start).chain(wanted.end..covered.end) {
            reader.exclude(summary, &events[at]);
        }
        *covered = wanted;
    }

    /// Drops all but the last `count` events. Those stay in the summary if the window `is_unbounded`.
    fn keep(&mut self, count: usize, is_unbounded: bool, reader: &R) {
        let dropped = self.events.len().saturating_sub(count);
        if dropped == 0 {
            return;
        }
        let start = if is_unbounded { 0 } else { self.covered.start.max(dropped) };
        self.cover(start..self.covered.end.max(dropped), reader);
        self.events.drain(..dropped);
        self.covered = start.saturating_sub(dropped)..self.covered.end - dropped;
        trim(&mut self.events);
    }

    /// Asks for what a turn begins with, which was last touched many other keys ago.
    #[inline]
    fn prefetch(&self) {
        prefetch(self.events.front());
        prefetch(self.events.back());
        R::prefetch(&self.summary);
    }

    /// What the summary holds of events that have been dropped, in order of value.
    fn dropped(&self) -> Vec<(Event<R::Value>, usize)> {
        let mut contents = R::contents(&self.summary);
        for event in self.events.range(self.covered.clone()) {
            if let Some(count) = contents.get_mut(event) {
                *count -= 1;
            }
        }
        let mut dropped: Vec<_> = contents.into_iter().filter(|(_, count)| *count > 0).collect();
        dropped.sort_unstable();
        dropped
    }

    fn bytes(&self) -> usize {
        let owned: usize = self.events.iter().filter_map(Event::value).map(Value::heap_bytes).sum();
        let events = allocated::<Event<R::Value>>(self.events.capacity());
        size_of::<Self>() + events + owned + R::bytes(&self.summary)
    }
}

pub(super) struct Kept<R: Reader> {
    reader: R,
    codec: Codec,
    is_unbounded: bool,
    /// By slot: the events that are in no list yet.
    waiting: Vec<Event<R::Value>>,
    /// By key.
    lists: Vec<List<R>>,
}

impl<R: Reader> Kept<R> {
    pub fn new(reader: R, codec: Codec, is_unbounded: bool) -> Self {
        Self { reader, codec, is_unbounded, waiting: vec![], lists: vec![] }
    }

    fn save_dropped(&self, keys: &[KeySlots]) -> Result<Saved> {
        let of_key = |key: &KeySlots| if self.is_unbounded { self.lists[key.key as usize].dropped() } else { vec![] };
        let dropped: Vec<_> = keys.iter().map(of_key).collect();
        let values = self.codec.decode_values(dropped.iter().flatten().map(|(event, _)| event.value()))?;
        let repeats = integers(dropped.iter().flatten().map(|(_, count)| *count as i64));
        Ok(vec![
            ("dropped", lists(dropped.iter().map(Vec::len), values)?),
            ("repeats", lists(dropped.iter().map(Vec::len), repeats)?),
        ])
    }

    fn load_dropped(&mut self, keys: &[KeySlots], values: &ArrayRef, repeats: &ArrayRef) -> Result<()> {
        let values = unlist(values, |values| self.codec.encode_values(values))?;
        let repeats = unlist(repeats, |repeats| Ok(integers_of(repeats).to_vec()))?;
        for ((key, values), repeats) in keys.iter().zip(values).zip(repeats) {
            for (value, times) in values.into_iter().zip(repeats) {
                self.reader.include(&mut self.lists[key.key as usize].summary, &Event::of(value), times as usize);
            }
        }
        Ok(())
    }
}

impl<R: Reader> Roller for Kept<R> {
    fn grow(&mut self, slots: usize, keys: usize) {
        self.waiting.resize_with(slots, Event::default);
        self.lists.resize_with(keys, List::default);
    }

    fn add(&mut self, rows: &Rows<'_>) {
        let column = R::Value::column(&rows.args[0]);
        for (row, &slot) in rows.slots.iter().enumerate().filter(|(_, slot)| **slot != TRASH) {
            self.waiting[slot as usize] = Event::of(R::Value::get(column, row));
        }
    }

    fn roll(&mut self, moves: &Moves, turnover: &Turnover) -> Vec<Result<ArrayRef>> {
        let Self { reader, waiting, lists, is_unbounded, .. } = self;
        // For each row of the output, which window it has.
        let mut windows = vec![0; turnover.answers.len()];
        let mut answered = 0;
        let mut list = &mut List::default();
        let mut upcoming = moves.changes.iter().filter_map(|change| change.turn()).skip(2);
        for &change in &moves.changes {
            match change {
                Change::Turn(key) => {
                    if let Some(ahead) = upcoming.next() {
                        lists[ahead as usize].prefetch();
                    }
                    list = &mut lists[key as usize];
                }
                Change::Enter { slot, newer } => {
                    list.enter(std::mem::take(&mut waiting[slot as usize]), newer as usize, reader);
                }
                Change::Answer { row, length, newer } => {
                    let end = list.events.len() - newer as usize;
                    list.cover(if *is_unbounded { 0..end } else { end - length as usize..end }, reader);
                    reader.answer(&mut list.summary, list.events.range(list.covered.clone()));
                    windows[row as usize] = answered;
                    answered += 1;
                }
                Change::Keep(count) if R::IS_SUMMED_UP || !*is_unbounded => {
                    list.keep(count as usize, *is_unbounded, reader);
                }
                Change::Keep(_) => {}
            }
        }
        for &key in &turnover.forgotten {
            lists[key as usize] = List::default();
        }
        turnover.apply(waiting);
        let windows = UInt32Array::from(windows);
        reader.finish().into_iter().map(|results| Ok(take(&results?, &windows, None)?)).collect()
    }

    fn save(&self, keys: &[KeySlots]) -> Result<Saved> {
        let entered = |key: &KeySlots| &self.lists[key.key as usize].events;
        let lengths = || keys.iter().map(|key| key.waiting.len() + entered(key).len());
        let events = || {
            let waiting = |slot: &Slot| &self.waiting[*slot as usize];
            keys.iter().flat_map(move |key| key.waiting.iter().map(waiting).chain(entered(key)))
        };
        let are_filtered: Vec<_> = events().map(|event| matches!(event, Event::Filtered)).collect();
        let mut columns = vec![
            ("values", lists(lengths(), self.codec.decode_values(events().map(Event::value))?)?),
            ("filtered", lists(lengths(), Arc::new(BooleanArray::from(are_filtered)))?),
        ];
        if R::IS_SUMMED_UP {
            columns.extend(self.save_dropped(keys)?);
        }
        Ok(columns)
    }

    fn load(&mut self, keys: &[KeySlots], columns: &[ArrayRef]) -> Result<()> {
        let are_filtered = columns[1].as_list::<i64>().values().as_boolean();
        let event = |(value, is_filtered)| if is_filtered { Event::Filtered } else { Event::of(value) };
        let read = |values: &ArrayRef| Ok(self.codec.encode_values(values)?.into_iter().zip(are_filtered.values()));
        let events = unlist(&columns[0], |values| read(values).map(|pairs| pairs.map(event).collect()))?;
        for (key, events) in keys.iter().zip(events) {
            let mut events = events.into_iter();
            for (&slot, event) in key.waiting.iter().zip(events.by_ref()) {
                self.waiting[slot as usize] = event;
            }
            self.lists[key.key as usize].events = events.collect();
        }
        match columns {
            [_, _, values, repeats] => self.load_dropped(keys, values, repeats),
            _ => Ok(()),
        }
    }

    fn miss(&mut self, keys: &[KeySlots]) {
        for key in keys {
            self.lists[key.key as usize].events = (0..key.kept).map(|_| Event::Filtered).collect();
        }
    }

    fn bytes(&self, spare: usize) -> usize {
        let owned: usize = self.waiting.iter().filter_map(Event::value).map(Value::heap_bytes).sum();
        bytes_in_use(&self.waiting, spare) + owned + self.lists.iter().map(List::bytes).sum::<usize>()
    }
}
