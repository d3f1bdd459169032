//! Rolling windows for the aggregates that keep their values: each key has its events as they came.

use std::collections::VecDeque;
use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BooleanArray};

use super::blocks::trim;
use super::columns::{lists, unlist};
use super::moves::{Manner, Moves, Slot, Then};
use super::state::{Roller, Rows, Saved, TRASH, Waiting};
use crate::Result;
use crate::key::KeyId;
use crate::value::{Codec, Value};

#[derive(Clone, Default)]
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
}

/// What turns a window's events into its results.
pub(super) trait Reader: Send + 'static {
    type Value: Value;
    /// What it keeps of one key's window, as events come and go.
    type Summary: Default + Send;

    fn include(&self, _summary: &mut Self::Summary, _event: &Event<Self::Value>) {}

    fn exclude(&self, _summary: &mut Self::Summary, _event: &Event<Self::Value>) {}

    /// Notes the results of a window. `summary` is of its `events`.
    fn answer<'a>(&mut self, summary: &mut Self::Summary, events: impl Iterator<Item = &'a Event<Self::Value>>);

    /// One column for each function, of the windows since the last call.
    fn finish(&mut self) -> Vec<Result<ArrayRef>>;

    fn bytes(_summary: &Self::Summary) -> usize {
        0
    }
}

struct Track<R: Reader> {
    events: VecDeque<Event<R::Value>>,
    /// The events that `summary` is of.
    covered: Range<usize>,
    summary: R::Summary,
}

impl<R: Reader> Default for Track<R> {
    fn default() -> Self {
        Self { events: VecDeque::new(), covered: 0..0, summary: R::Summary::default() }
    }
}

impl<R: Reader> Track<R> {
    #[inline]
    fn cover(&mut self, wanted: Range<usize>, reader: &R) {
        let Self { events, covered, summary } = self;
        if wanted.start >= covered.end || wanted.end <= covered.start {
            *summary = R::Summary::default();
            *covered = wanted.start..wanted.start;
        }
        let new = (wanted.start..covered.start).chain(covered.end..wanted.end);
        for at in new {
            reader.include(summary, &events[at]);
        }
        let old = (covered.start..wanted.start).chain(wanted.end..covered.end);
        for at in old {
            reader.exclude(summary, &events[at]);
        }
        *covered = wanted;
    }

    #[inline]
    fn leave(&mut self, count: usize, reader: &R) {
        self.cover(self.covered.start.max(count)..self.covered.end.max(count), reader);
        self.events.drain(..count);
        self.covered = self.covered.start - count..self.covered.end - count;
    }

    #[inline]
    fn answer(&mut self, older: usize, newer: usize, reader: &mut R) {
        self.cover(older..self.events.len() - newer, reader);
        reader.answer(&mut self.summary, self.events.range(self.covered.clone()));
    }
}

pub(super) struct Kept<R: Reader> {
    reader: R,
    codec: Codec,
    manner: Manner,
    /// By slot.
    waiting: Vec<Event<R::Value>>,
    /// By key.
    tracks: Vec<Track<R>>,
}

impl<R: Reader> Kept<R> {
    pub fn new(reader: R, codec: Codec, manner: Manner) -> Self {
        Self { reader, codec, manner, waiting: vec![], tracks: vec![] }
    }
}

impl<R: Reader> Roller for Kept<R> {
    fn grow(&mut self, slots: usize, keys: usize) {
        self.waiting.resize_with(slots, Event::default);
        self.tracks.resize_with(keys, Track::default);
    }

    fn add(&mut self, rows: &Rows<'_>) {
        let column = R::Value::column(&rows.args[0]);
        for (row, &slot) in rows.slots.iter().enumerate().filter(|(_, slot)| **slot != TRASH) {
            self.waiting[slot as usize] = R::Value::get(column, row).map_or(Event::Null, Event::Value);
        }
    }

    fn roll(&mut self, moves: &Moves) -> Vec<Result<ArrayRef>> {
        let Self { reader, waiting, tracks, manner, .. } = self;
        for (key, steps) in moves.by_key() {
            let track = &mut tracks[key as usize];
            for (slots, step) in steps {
                track.events.extend(slots.iter().map(|&slot| take(&mut waiting[slot as usize])));
                if step.leave > 0 && !manner.is_unbounded {
                    track.leave(step.leave as usize, reader);
                }
                match step.then {
                    Then::Answer => track.answer(0, 0, reader),
                    Then::Seal => trim(&mut track.events),
                    Then::Revisit(number) => track.answer(moves.part(number).older, moves.part(number).newer, reader),
                    Then::Nothing => {}
                }
            }
        }
        reader.finish()
    }

    fn forget(&mut self, keys: &[Waiting]) {
        for Waiting { key, slots } in keys {
            self.tracks[*key as usize] = Track::default();
            for &slot in slots {
                self.waiting[slot as usize] = Event::Filtered;
            }
        }
    }

    fn save(&self, keys: &[Waiting]) -> Result<Saved> {
        let entered = |key: KeyId| &self.tracks[key as usize].events;
        let lengths = || keys.iter().map(|each| each.slots.len() + entered(each.key).len());
        let events = || {
            let waiting = |slot: &Slot| &self.waiting[*slot as usize];
            keys.iter().flat_map(move |each| each.slots.iter().map(waiting).chain(entered(each.key)))
        };
        let are_filtered: Vec<_> = events().map(|event| matches!(event, Event::Filtered)).collect();
        Ok(vec![
            ("values", lists(lengths(), self.codec.decode_values(events().map(Event::value))?)?),
            ("filtered", lists(lengths(), Arc::new(BooleanArray::from(are_filtered)))?),
        ])
    }

    fn load(&mut self, keys: &[Waiting], columns: &[ArrayRef]) -> Result<()> {
        let are_filtered = columns[1].as_list::<i64>().values().as_boolean();
        let event = |(value, is_filtered): (Option<R::Value>, bool)| match value {
            _ if is_filtered => Event::Filtered,
            value => value.map_or(Event::Null, Event::Value),
        };
        let read = |values: &ArrayRef| Ok(self.codec.encode_values(values)?.into_iter().zip(are_filtered.values()));
        let events = unlist(&columns[0], |values| read(values).map(|pairs| pairs.map(event).collect()))?;
        for (Waiting { key, slots }, events) in keys.iter().zip(events) {
            let mut events = events.into_iter();
            for (&slot, event) in slots.iter().zip(events.by_ref()) {
                self.waiting[slot as usize] = event;
            }
            self.tracks[*key as usize].events = events.collect();
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        let entered = self.tracks.iter().flat_map(|track| &track.events);
        let owned = self.waiting.iter().chain(entered).filter_map(Event::value).map(Value::heap_bytes).sum::<usize>();
        let track = |track: &Track<R>| {
            size_of_val(track) + track.events.capacity() * size_of::<Event<R::Value>>() + R::bytes(&track.summary)
        };
        size_of_val(&self.waiting[..]) + self.tracks.iter().map(track).sum::<usize>() + owned
    }
}
