//! The events of all keys, a step at a time. Each key that has new rows or answers gets a turn.
//!
//! An event *enters* its key's track once no row can come before it, or under `--answer arrival` at once. It leaves
//! once no later window can hold it.

use std::mem::take;
use std::ops::Range;

use super::probes::Answered;
use super::queue::{Queue, Row, sorted};
use super::saved::{Layout, SavedEvents};
use super::stock::Stock;
use super::totals::{Questions, Totals};
use super::track::{Event, Track};
use super::turns::{Share, Turns};
use super::windows::{Ask, Cursor, NO_EVENT, Turn, Windows};
use super::work::Arrivals;
use crate::aggregate::{KeySlots, Moves, Slot, TRASH, Turnover};
use crate::key::KeyId;
use crate::plan::{Plan, RollingPlan, StatePlan};
use crate::prefetch::prefetch;

/// What may still come for a key, once a step's probes are answered.
pub(super) struct Outlook {
    /// No event will come before one of this time.
    pub settled: i64,
    /// No probe will be earlier. It is the greatest integer if there will be none.
    pub earliest: i64,
}

#[derive(Default)]
struct Key {
    track: Track,
    /// How many of its events the ranges have been told of.
    entered: usize,
    /// No later probe is an event before this index.
    next_own: usize,
    /// Where its prefix grows.
    prefix: Slot,
    /// Whether it has had an event, and whether `track` has kept one from an earlier step.
    has_events: bool,
    keeps_events: bool,
}

pub(super) struct Events {
    rolling: RollingPlan,
    ranges: Vec<Windows>,
    /// Whether any range must know which event a probe is.
    follows_rows: bool,
    /// Whether an event that has entered needs a slot.
    has_merges: bool,
    /// `None` unless every metric is a running total of rows in order, as in an as-of join.
    totals: Option<Totals>,
    keys: Vec<Key>,
    /// How many of them keep events.
    keeping: usize,
    /// By key, and then range.
    cursors: Vec<Cursor>,
    /// By key: the events that have not entered. It is empty if none need wait.
    waiting: Vec<Queue>,
    stock: Stock,
    turns: Turns,
    /// The probes of one turn.
    asks: Vec<Ask>,
    /// The slots of the step's output, and the keys that it has freed.
    answer_slots: Range<usize>,
    forgotten: Vec<KeyId>,
}

impl Events {
    pub fn new(plan: &Plan, rolling: &RollingPlan) -> Self {
        let ranges: Vec<_> = plan.metrics.ranges().map(|(range, reach)| Windows::new(range, reach, rolling)).collect();
        let has_merges = plan.metrics.ranges().any(|(_, reach)| reach.merges);
        let are_running_totals =
            rolling.is_in_order && rolling.ahead == 1 && matches!(&ranges[..], [only] if only.is_running_total());
        Self {
            rolling: rolling.clone(),
            follows_rows: rolling.are_probes_events && rolling.ahead >= 0 && ranges.iter().any(Windows::follows_rows),
            has_merges,
            totals: are_running_totals.then(|| Totals::new(plan.metrics.states.plans.iter().any(StatePlan::rounds))),
            ranges,
            keys: vec![],
            keeping: 0,
            cursors: vec![],
            waiting: vec![],
            stock: Stock::new(has_merges && rolling.revisits()),
            turns: Turns::default(),
            asks: vec![],
            answer_slots: 0..0,
            forgotten: vec![],
        }
    }

    /// Whether any metric reads them.
    pub fn are_read(&self) -> bool {
        !self.ranges.is_empty()
    }

    pub fn grow(&mut self, keys: usize) {
        let new = keys - self.keys.len();
        let prefixes = if self.has_merges { self.stock.take(new) } else { vec![TRASH; new] };
        self.keys.extend(prefixes.iter().map(|&prefix| Key { prefix, ..Key::default() }));
        if let Some(totals) = &mut self.totals {
            totals.extend(&prefixes);
        }
        self.cursors.resize(keys * self.ranges.len(), Cursor::NEW);
        self.turns.grow(keys);
        if !self.rolling.is_in_order && !self.rolling.answers_on_arrival {
            self.waiting.resize_with(keys, Queue::default);
        }
    }

    /// Begins a step of so many events, running totals and answers.
    fn begin_step(&mut self, events: usize, totals: usize, answers: usize) {
        let limit = self.stock.limit() as usize;
        self.answer_slots = limit + totals..limit + totals + answers;
        self.stock.expect(events);
        for windows in &mut self.ranges {
            windows.grow(limit, events, answers);
        }
    }

    /// Ends it, and gives the moves for each range.
    pub fn end_step(&mut self) -> (Vec<Moves>, Turnover) {
        let forgotten = take(&mut self.forgotten);
        let mut emptied = self.stock.take_freed();
        emptied.extend(forgotten.iter().map(|&key| self.keys[key as usize].prefix));
        let turnover = Turnover {
            answers: self.answer_slots.clone(),
            emptied,
            limit: self.slot_limit(),
            spare: self.stock.spare(),
            forgotten,
        };
        (self.ranges.iter_mut().map(Windows::take_moves).collect(), turnover)
    }

    /// A step that takes in events, and works out the windows of `answered`, which are complete. It gives the events'
    /// slots.
    pub fn advance(
        &mut self,
        arrivals: &Arrivals<'_>,
        answered: &Answered,
        outlook: impl Fn(KeyId) -> Outlook,
    ) -> Vec<Slot> {
        let by_key = self.stock.take(arrivals.len());
        self.begin_step(by_key.len(), 0, answered.keys.len());
        let mut turns = take(&mut self.turns);
        let mut asks = take(&mut self.asks);
        turns.sort(&arrivals.keys(), &answered.keys);
        let mut slots = vec![TRASH; by_key.len()];
        for (&place, &slot) in turns.events().iter().zip(&by_key) {
            slots[place as usize] = slot;
        }
        let mut received = 0;
        for (at, Share { key, events, answers }) in turns.shares().enumerate() {
            if let Some(&ahead) = turns.keys().get(at + 2) {
                let Key { track, entered, .. } = &self.keys[ahead as usize];
                track.prefetch(track.oldest());
                track.prefetch(*entered);
                prefetch(self.cursors.get(self.cursors_of(ahead).start));
            }
            self.receive(key, events, &by_key[received..], arrivals);
            received += events.len();
            asks.clear();
            asks.extend(answers.iter().map(|&row| Ask { time: answered.times[row as usize], own: NO_EVENT, row }));
            self.take_turn(key, &mut asks, outlook(key));
        }
        self.turns = turns;
        self.asks = asks;
        slots
    }

    /// Gives a key its new events, which are at `places`, and get the first of `slots`.
    #[inline]
    fn receive(&mut self, key: KeyId, places: &[u32], slots: &[Slot], arrivals: &Arrivals<'_>) {
        let events =
            places.iter().zip(slots).map(|(&place, &slot)| Event { time: arrivals.times[place as usize], slot });
        let Some(queue) = self.waiting.get_mut(key as usize) else {
            self.keys[key as usize].track.extend(events);
            return;
        };
        for (&place, Event { time, slot }) in places.iter().zip(events) {
            queue.push(Row { time, number: arrivals.numbers[place as usize], key, slot });
        }
    }

    #[inline]
    fn take_turn(&mut self, key: KeyId, asks: &mut [Ask], Outlook { settled, mut earliest }: Outlook) {
        if self.rolling.revisits() {
            // A state that keeps values pays for each event between one window and the next.
            asks.sort_by_key(|ask| ask.time);
        } else if let Some(last) = asks.last() {
            earliest = earliest.max(last.time);
        }
        let own = &mut self.keys[key as usize];
        if let Some(queue) = self.waiting.get_mut(key as usize) {
            let latest_probe = asks.last().map_or(earliest, |last| last.time.max(earliest));
            let until = settled.min(latest_probe.saturating_add(self.rolling.ahead.max(0)));
            while let Some(Row { time, slot, .. }) = queue.pop_if(|event| event.time <= until) {
                own.track.extend([Event { time, slot }]);
            }
            queue.trim();
        }
        for windows in &mut self.ranges {
            windows.begin_turn(key);
            windows.append(&own.track, own.entered);
        }
        if !self.has_merges {
            // The states have these events in lists of their own now.
            self.stock.give(own.track.onwards_mut(own.entered).iter_mut().map(Event::take_slot));
        }
        own.entered = own.track.count();
        if self.follows_rows {
            for ask in asks.iter_mut() {
                ask.own = own.next_event_at(ask.time);
            }
        }
        self.answer(key, asks);
        if earliest == i64::MAX { self.forget(key) } else { self.tidy(key, earliest) }
    }

    /// A step of running totals, which has all the answers that are due. When a probe is answered, the events that
    /// have come are just those of its window. `before` has the first row that comes after each answer.
    ///
    /// It does nothing, and gives `None`, if the job or some key's events need turns.
    pub fn accumulate(&mut self, arrivals: &Arrivals<'_>, answered: &Answered, before: &[u32]) -> Option<Vec<Slot>> {
        let keys = &answered.keys[..];
        let count = self.totals.as_ref().filter(|_| self.keeping == 0)?.count(arrivals.len(), keys.len());
        self.begin_step(0, count, keys.len());
        let first_answer = self.answer_slots.start as Slot;
        let questions = Questions { keys, before, first_new: self.stock.limit(), first_answer };
        Some(self.totals.as_mut()?.scan(arrivals, &questions, self.ranges[0].merges_mut()))
    }

    /// A step that takes in events one at a time. `before` has the first row that comes after each of `answered`.
    pub fn advance_on_arrival(
        &mut self,
        arrivals: &Arrivals<'_>,
        answered: &Answered,
        before: &[u32],
        outlook: impl Fn(KeyId) -> Outlook,
    ) -> Vec<Slot> {
        let keys = arrivals.keys();
        let slots = self.stock.take(keys.len());
        self.begin_step(slots.len(), 0, answered.keys.len());
        let event = |place: usize| Event { time: arrivals.times[place], slot: slots[place] };
        let mut place = 0;
        for (((row, &key), &time), &before) in (0..).zip(&answered.keys).zip(&answered.times).zip(before) {
            let mut own = NO_EVENT;
            while place < keys.len() && arrivals.row(place) < before as usize {
                own = self.insert(keys[place], event(place));
                place += 1;
            }
            if !self.rolling.are_probes_events {
                own = NO_EVENT;
                self.begin_turn(key);
            }
            self.answer(key, &[Ask { time, own, row }]);
        }
        for place in place..keys.len() {
            self.insert(keys[place], event(place));
        }
        let mut turns = take(&mut self.turns);
        turns.sort(&keys, &[]);
        for &key in turns.keys() {
            self.begin_turn(key);
            self.tidy(key, outlook(key).earliest);
        }
        self.turns = turns;
        slots
    }

    fn begin_turn(&mut self, key: KeyId) {
        for windows in &mut self.ranges {
            windows.begin_turn(key);
        }
    }

    /// Has an event enter, in a turn of its key's, and gives its index.
    fn insert(&mut self, key: KeyId, event: Event) -> usize {
        self.begin_turn(key);
        let own = &mut self.keys[key as usize];
        let index = own.track.insert(event);
        own.entered += 1;
        for windows in &mut self.ranges {
            windows.insert(&own.track, index);
        }
        if !self.has_merges {
            self.stock.give(own.track.onwards_mut(index).iter_mut().take(1).map(Event::take_slot));
        }
        index
    }

    fn cursors_of(&self, key: KeyId) -> Range<usize> {
        key as usize * self.ranges.len()..(key as usize + 1) * self.ranges.len()
    }

    #[inline]
    fn answer(&mut self, key: KeyId, asks: &[Ask]) {
        let cursors = self.cursors_of(key);
        let turn = self.keys[key as usize].turn();
        for (windows, cursor) in self.ranges.iter_mut().zip(&mut self.cursors[cursors]) {
            windows.answer(asks, &turn, cursor, self.answer_slots.start as Slot);
        }
    }

    /// Has the events leave that no probe from `earliest` on needs.
    #[inline]
    fn tidy(&mut self, key: KeyId, earliest: i64) {
        let cursors = self.cursors_of(key);
        let own = &mut self.keys[key as usize];
        let mut ask = Ask { time: earliest, own: NO_EVENT, row: 0 };
        if self.follows_rows {
            // A row that has yet to arrive goes after those of its time.
            let after = earliest.saturating_add(self.rolling.answers_on_arrival.into());
            ask.own = own.track.seek(after, own.next_own.max(own.track.oldest()));
        }
        let mut oldest = own.track.count();
        for (windows, cursor) in self.ranges.iter_mut().zip(&mut self.cursors[cursors]) {
            oldest = oldest.min(windows.tidy(ask, &own.turn(), cursor));
        }
        own.track.retire(oldest, |events| self.stock.give(events.iter().map(|event| event.slot)));
        own.has_events |= own.track.count() > 0;
        self.keeping -= usize::from(own.keeps_events);
        own.keeps_events = oldest < own.track.count();
        self.keeping += usize::from(own.keeps_events);
    }

    /// A step that frees all that `keys` have.
    pub fn free(&mut self, keys: &[KeyId]) {
        self.begin_step(0, 0, 0);
        for &key in keys {
            self.forget(key);
        }
    }

    fn forget(&mut self, key: KeyId) {
        let cursors = self.cursors_of(key);
        self.cursors[cursors].fill(Cursor::NEW);
        let own = &mut self.keys[key as usize];
        self.stock.give(own.track.range(own.track.oldest()..own.track.count()).iter().map(|event| event.slot));
        self.keeping -= usize::from(own.keeps_events);
        *own = Key { prefix: own.prefix, ..Key::default() };
        let waiting = self.waiting.get_mut(key as usize).map(take).unwrap_or_default();
        self.stock.give(waiting.rows().map(|event| event.slot));
        if let Some(totals) = &mut self.totals {
            totals.forget(key);
        }
        self.forgotten.push(key);
    }

    /// Sorts all that wait, because no more will come.
    pub fn settle(&mut self) {
        self.stock.close();
        for queue in &mut self.waiting {
            queue.settle();
        }
    }

    pub fn has_any(&self, key: KeyId) -> bool {
        let is_waiting = self.waiting.get(key as usize).is_some_and(|queue| !queue.is_empty());
        is_waiting || self.has_entered_any(key)
    }

    fn has_entered_any(&self, key: KeyId) -> bool {
        self.keys[key as usize].has_events || self.totals.as_ref().is_some_and(|totals| totals.has_events(key))
    }

    /// How long after an event a probe can have it in a window; `None` if there is no bound.
    pub fn longest(&self) -> Option<i64> {
        self.ranges.iter().try_fold(0, |longest, windows| Some(windows.longest()?.max(longest)))
    }

    pub fn slot_limit(&self) -> usize {
        self.stock.limit() as usize
    }

    /// A key's events that have not entered, in order.
    fn waiting_rows(&self, key: KeyId) -> Vec<Row> {
        let Key { track, entered, .. } = &self.keys[key as usize];
        let row = |event: &Event| Row { time: event.time, number: 0, key, slot: event.slot };
        let mut rows: Vec<_> = track.range(*entered..track.count()).iter().map(row).collect();
        rows.extend(self.waiting.get(key as usize).into_iter().flat_map(|queue| sorted(queue.rows())));
        rows
    }

    /// Where a key's states are, for each range.
    pub fn slots(&self, key: KeyId, layout: Layout) -> Vec<KeySlots> {
        let own = &self.keys[key as usize];
        let waiting: Vec<_> = self.waiting_rows(key).iter().map(|row| row.slot).collect();
        let of_range = |(windows, cursor): (&Windows, &Cursor)| KeySlots {
            key,
            kept: own.entered.saturating_sub(cursor.oldest()),
            waiting: waiting.clone(),
            merged: windows.slots(&own.turn(), own.entered, cursor, layout),
        };
        self.ranges.iter().zip(&self.cursors[self.cursors_of(key)]).map(of_range).collect()
    }

    pub fn save(&self, key: KeyId) -> SavedEvents {
        let Key { ref track, entered, next_own, .. } = self.keys[key as usize];
        let mut known = vec![];
        let cursors = self.ranges.iter().zip(&self.cursors[self.cursors_of(key)]);
        SavedEvents {
            waiting: self.waiting_rows(key).iter().map(|row| (row.time, row.number)).collect(),
            entered,
            times: track.range(track.oldest()..entered).iter().map(|event| event.time).collect(),
            next_own,
            has_events: self.has_entered_any(key),
            cursors: cursors.map(|(windows, cursor)| windows.save(track, entered, cursor, &mut known)).collect(),
            known,
        }
    }

    pub fn load(&mut self, key: KeyId, saved: SavedEvents) {
        let SavedEvents { entered, next_own, .. } = saved;
        let count = saved.times.len();
        let slots = if self.has_merges { self.stock.take(count) } else { vec![TRASH; count] };
        let events = saved.times.iter().zip(slots).map(|(&time, slot)| Event { time, slot });
        let mut track = Track::of(events.collect(), entered - count);
        let mut known = saved.known.into_iter();
        let cursors = self.cursors_of(key);
        for ((windows, cursor), saved) in self.ranges.iter_mut().zip(&mut self.cursors[cursors]).zip(saved.cursors) {
            windows.grow(self.stock.limit() as usize, 0, 0);
            *cursor = windows.load(saved, &track, entered, &mut known);
        }
        for (&(time, number), slot) in saved.waiting.iter().zip(self.stock.take(saved.waiting.len())) {
            match self.waiting.get_mut(key as usize) {
                Some(queue) => queue.push(Row { time, number, key, slot }),
                None => track.extend([Event { time, slot }]),
            }
        }
        let has_events = saved.has_events || track.count() > 0;
        let keeps_events = track.oldest() < track.count();
        self.keeping += usize::from(keeps_events);
        let own = &mut self.keys[key as usize];
        *own = Key { track, entered, next_own, prefix: own.prefix, has_events, keeps_events };
    }

    pub fn bytes(&self) -> usize {
        let tracks: usize = self.keys.iter().map(|key| key.track.bytes()).sum();
        let waiting: usize = self.waiting.iter().map(Queue::bytes).sum();
        let by_key = size_of_val(&self.keys[..]) + size_of_val(&self.cursors[..]) + self.turns.bytes();
        let totals = self.totals.as_ref().map_or(0, Totals::bytes);
        by_key + totals + tracks + waiting + self.stock.bytes() + self.ranges.iter().map(Windows::bytes).sum::<usize>()
    }
}

impl Key {
    fn turn(&self) -> Turn<'_> {
        Turn { track: &self.track, prefix: self.prefix }
    }

    /// The index of the event that the key's next probe is, which has this time.
    #[inline]
    fn next_event_at(&mut self, time: i64) -> usize {
        let own = self.track.seek(time, self.next_own.max(self.track.oldest()));
        let is_there = own < self.track.count() && self.track.at(own).time == time;
        self.next_own = own + usize::from(is_there);
        own
    }
}
