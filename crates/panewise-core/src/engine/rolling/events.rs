//! The events of all keys, a step at a time. Each key that has new rows or answers gets a turn.
//!
//! An event *enters* its key's track once no row can come before it, or under `--answer arrival` at once. It leaves
//! once no later window can hold it. One that enters and leaves within a step needs only a scratch slot.

use std::mem::take;

use super::probes::Answered;
use super::queue::{Queue, Row, sorted};
use super::saved::{Layout, SavedEvents};
use super::stock::Stock;
use super::track::{Event, Track};
use super::turns::{Share, Turns};
use super::windows::{Ask, Cursor, NO_EVENT, Turn, Windows};
use crate::aggregate::{KeySlots, Merge, Moves, Slot, TRASH, Turnover};
use crate::key::KeyId;
use crate::plan::{Plan, RollingPlan};
use crate::prefetch::prefetch;

/// The events of a step, in order of arrival. Those that are late have the slot `TRASH`.
#[derive(Default)]
pub(super) struct Arrivals<'a> {
    pub keys: &'a [KeyId],
    pub times: &'a [i64],
    pub slots: &'a [Slot],
    /// Their numbers in the whole input. It is empty if they all come in order.
    pub numbers: &'a [u64],
}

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
    /// Whether every metric is a running total of rows in order, as in an as-of join.
    are_running_totals: bool,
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
    turnover: Turnover,
}

impl Events {
    pub fn new(plan: &Plan, rolling: &RollingPlan) -> Self {
        let ranges: Vec<_> = plan.metrics.ranges().map(|(range, reach)| Windows::new(range, reach, rolling)).collect();
        let has_merges = plan.metrics.ranges().any(|(_, reach)| reach.merges);
        Self {
            rolling: rolling.clone(),
            follows_rows: rolling.are_probes_events && rolling.ahead >= 0 && ranges.iter().any(Windows::follows_rows),
            has_merges,
            are_running_totals: rolling.is_in_order
                && rolling.ahead == 1
                && matches!(&ranges[..], [only] if only.is_running_total()),
            ranges,
            keys: vec![],
            keeping: 0,
            cursors: vec![],
            waiting: vec![],
            stock: Stock::new(has_merges && rolling.revisits()),
            turns: Turns::default(),
            asks: vec![],
            turnover: Turnover::default(),
        }
    }

    /// Whether any metric reads them.
    pub fn are_read(&self) -> bool {
        !self.ranges.is_empty()
    }

    pub fn grow(&mut self, keys: usize) {
        let prefix = |stock: &mut Stock| if self.has_merges { stock.take_unused() } else { TRASH };
        self.keys.resize_with(keys, || Key { prefix: prefix(&mut self.stock), ..Key::default() });
        self.cursors.resize(keys * self.ranges.len(), Cursor::NEW);
        self.turns.grow(keys);
        if !self.rolling.is_in_order && !self.rolling.answers_on_arrival {
            self.waiting.resize_with(keys, Queue::default);
        }
    }

    /// Begins a step, and gives slots to its `count` events. Those at the places `late` get none.
    pub fn begin_step(&mut self, count: usize, late: &[usize], answers: usize) -> Vec<Slot> {
        let mut slots: Vec<_> = match self.rolling.is_in_order {
            true => (self.stock.limit()..).take(count).collect(),
            false => (0..count).map(|_| self.stock.take()).collect(),
        };
        for &place in late {
            let slot = std::mem::replace(&mut slots[place], TRASH);
            if !self.rolling.is_in_order {
                self.stock.give([slot].into_iter());
            }
        }
        let scratch = self.stock.limit() as usize;
        let first_answer = if self.rolling.is_in_order { scratch + count } else { scratch };
        self.turnover.scratch = scratch;
        self.turnover.answers = first_answer..first_answer + answers;
        for windows in &mut self.ranges {
            windows.grow(scratch, count, answers);
        }
        slots
    }

    /// Ends it, and gives the moves for each range.
    pub fn end_step(&mut self) -> (Vec<Moves>, Turnover) {
        // Rows in order are added in scratch slots, so no other slot need be empty.
        match self.rolling.is_in_order {
            true => self.turnover.vacated = self.stock.take_freed(),
            false => self.turnover.emptied.extend(self.stock.take_freed()),
        }
        self.turnover.limit = self.stock.limit() as usize;
        (self.ranges.iter_mut().map(Windows::take_moves).collect(), take(&mut self.turnover))
    }

    /// Takes in the step's events, and works out the windows of `answered`, which are complete.
    pub fn advance(&mut self, arrivals: &Arrivals<'_>, answered: &Answered, outlook: impl Fn(KeyId) -> Outlook) {
        let mut turns = take(&mut self.turns);
        let mut asks = take(&mut self.asks);
        turns.sort(arrivals.keys, &answered.keys);
        self.turnover.staying.reserve(arrivals.keys.len());
        for (at, Share { key, events, answers }) in turns.shares().enumerate() {
            if let Some(&ahead) = turns.keys().get(at + 2) {
                let Key { track, entered, .. } = &self.keys[ahead as usize];
                track.prefetch(track.oldest());
                track.prefetch(*entered);
                prefetch(self.cursors.get(self.cursors_of(ahead).start));
            }
            self.receive(key, events, arrivals);
            asks.clear();
            asks.extend(answers.iter().map(|&row| Ask { time: answered.orders[row as usize].end, own: NO_EVENT, row }));
            self.take_turn(key, &mut asks, outlook(key));
        }
        self.turns = turns;
        self.asks = asks;
    }

    /// Gives a key its new events, which are at `places`.
    #[inline]
    fn receive(&mut self, key: KeyId, places: &[u32], arrivals: &Arrivals<'_>) {
        let kept = places.iter().map(|&place| place as usize).filter(|&place| arrivals.slots[place] != TRASH);
        let track = &mut self.keys[key as usize].track;
        for place in kept {
            let time = arrivals.times[place];
            let slot = arrivals.slots[place];
            match self.waiting.get_mut(key as usize) {
                Some(queue) => queue.push(Row { time, number: arrivals.numbers[place], key, slot }),
                None => track.push(Event { time, slot }),
            }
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
                own.track.push(Event { time, slot });
            }
            queue.trim();
        }
        for windows in &mut self.ranges {
            windows.begin_turn(key);
            windows.append(&own.track, own.entered);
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

    /// Whether the next step can go by [`accumulate`](Self::accumulate), if it has all the answers that are due.
    pub fn can_accumulate(&self) -> bool {
        self.are_running_totals && self.keeping == 0
    }

    /// A step of running totals, in one pass with one state for each key. When a probe is answered, the events
    /// that have come are just those of its window. `events_before` has a count for each answer.
    #[inline(never)]
    pub fn accumulate(&mut self, arrivals: &Arrivals<'_>, answered: &Answered, events_before: &[u32]) {
        let keys = &mut self.keys[..];
        let merges = self.ranges[0].merges_mut();
        merges.resize(arrivals.keys.len() + answered.keys.len(), Merge { to: TRASH, earlier: TRASH, later: TRASH });
        // Whether an event or an answer is next cannot be predicted, so each kind is put in its places apart.
        let mut answers_through = vec![0; arrivals.keys.len() + 1];
        for (row, (&key, &before)) in answered.keys.iter().zip(events_before).enumerate() {
            let to = (self.turnover.answers.start + row) as Slot;
            merges[row + before as usize] = Merge { to, earlier: TRASH, later: keys[key as usize].prefix };
            answers_through[before as usize] = row as u32 + 1;
        }
        let mut answers = 0;
        for (place, ((&key, &slot), &through)) in
            arrivals.keys.iter().zip(arrivals.slots).zip(&answers_through).enumerate()
        {
            answers = answers.max(through);
            let own = &mut keys[key as usize];
            own.has_events |= slot != TRASH;
            merges[place + answers as usize] = Merge { to: own.prefix, earlier: own.prefix, later: slot };
        }
    }

    /// Takes in the step's events one at a time. Each of `answered` comes after as many as `events_before` says.
    pub fn advance_on_arrival(
        &mut self,
        arrivals: &Arrivals<'_>,
        answered: &Answered,
        events_before: &[u32],
        outlook: impl Fn(KeyId) -> Outlook,
    ) {
        let mut place = 0;
        for (((row, &key), order), &before) in (0..).zip(&answered.keys).zip(&answered.orders).zip(events_before) {
            let mut own = NO_EVENT;
            while place < before as usize {
                own = self.insert(arrivals, place);
                place += 1;
            }
            if !self.rolling.are_probes_events {
                own = NO_EVENT;
                self.begin_turn(key);
            }
            self.answer(key, &[Ask { time: order.end, own, row }]);
        }
        for place in place..arrivals.keys.len() {
            self.insert(arrivals, place);
        }
        let mut turns = take(&mut self.turns);
        turns.sort(arrivals.keys, &[]);
        for &key in turns.keys() {
            self.begin_turn(key);
            self.tidy(key, outlook(key).earliest);
        }
        self.turns = turns;
    }

    fn begin_turn(&mut self, key: KeyId) {
        for windows in &mut self.ranges {
            windows.begin_turn(key);
        }
    }

    /// Has the event at `place` enter, in a turn of its key's, and gives its index.
    fn insert(&mut self, arrivals: &Arrivals<'_>, place: usize) -> usize {
        let key = arrivals.keys[place];
        let event = Event { time: arrivals.times[place], slot: arrivals.slots[place] };
        if event.slot == TRASH {
            return NO_EVENT;
        }
        self.begin_turn(key);
        let own = &mut self.keys[key as usize];
        let index = own.track.insert(event);
        own.entered += 1;
        for windows in &mut self.ranges {
            windows.insert(&own.track, index);
        }
        index
    }

    fn cursors_of(&self, key: KeyId) -> std::ops::Range<usize> {
        key as usize * self.ranges.len()..(key as usize + 1) * self.ranges.len()
    }

    #[inline]
    fn answer(&mut self, key: KeyId, asks: &[Ask]) {
        let cursors = self.cursors_of(key);
        let turn = self.keys[key as usize].turn();
        for (windows, cursor) in self.ranges.iter_mut().zip(&mut self.cursors[cursors]) {
            windows.answer(asks, &turn, cursor, self.turnover.answers.start as Slot);
        }
    }

    /// Has the events leave that no probe from `earliest` on needs, and finds slots for the new ones that stay.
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
        let scratch = self.turnover.scratch as Slot;
        own.track.retire(oldest, |events| release(events, scratch, &mut self.stock));
        let events = own.track.events_mut();
        let new = events.iter().rev().take_while(|event| event.slot >= scratch).count();
        let first_new = events.len() - new;
        for event in &mut events[first_new..] {
            let slot = if self.has_merges { self.stock.take() } else { TRASH };
            if slot != TRASH {
                self.turnover.staying.push((event.slot, slot));
            }
            event.slot = slot;
        }
        own.has_events |= own.track.count() > 0;
        self.keeping -= usize::from(own.keeps_events);
        own.keeps_events = oldest < own.track.count();
        self.keeping += usize::from(own.keeps_events);
    }

    /// Frees all that a key has, within a step.
    pub fn forget(&mut self, key: KeyId) {
        let cursors = self.cursors_of(key);
        self.cursors[cursors].fill(Cursor::NEW);
        let own = &mut self.keys[key as usize];
        release(own.track.events_mut(), self.turnover.scratch as Slot, &mut self.stock);
        self.keeping -= usize::from(own.keeps_events);
        *own = Key { prefix: own.prefix, ..Key::default() };
        let waiting = self.waiting.get_mut(key as usize).map(take).unwrap_or_default();
        self.stock.give(waiting.rows().map(|event| event.slot));
        self.turnover.emptied.push(own.prefix);
        self.turnover.forgotten.push(key);
    }

    /// Sorts all that wait, because no more will come.
    pub fn settle(&mut self) {
        for queue in &mut self.waiting {
            queue.settle();
        }
    }

    pub fn has_any(&self, key: KeyId) -> bool {
        let is_waiting = self.waiting.get(key as usize).is_some_and(|queue| !queue.is_empty());
        is_waiting || self.keys[key as usize].has_events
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
        let Key { ref track, entered, next_own, has_events, .. } = self.keys[key as usize];
        let mut known = vec![];
        let cursors = self.ranges.iter().zip(&self.cursors[self.cursors_of(key)]);
        SavedEvents {
            waiting: self.waiting_rows(key).iter().map(|row| (row.time, row.number)).collect(),
            entered,
            times: track.range(track.oldest()..entered).iter().map(|event| event.time).collect(),
            next_own,
            has_events,
            cursors: cursors.map(|(windows, cursor)| windows.save(track, entered, cursor, &mut known)).collect(),
            known,
        }
    }

    pub fn load(&mut self, key: KeyId, saved: SavedEvents) {
        let SavedEvents { entered, next_own, .. } = saved;
        let event = |&time: &i64| Event { time, slot: if self.has_merges { self.stock.take() } else { TRASH } };
        let mut track = Track::of(saved.times.iter().map(event).collect(), entered - saved.times.len());
        let mut known = saved.known.into_iter();
        let cursors = self.cursors_of(key);
        for ((windows, cursor), saved) in self.ranges.iter_mut().zip(&mut self.cursors[cursors]).zip(saved.cursors) {
            windows.grow(self.stock.limit() as usize, 0, 0);
            *cursor = windows.load(saved, &track, entered, &mut known);
        }
        for (time, number) in saved.waiting {
            let slot = self.stock.take();
            match self.waiting.get_mut(key as usize) {
                Some(queue) => queue.push(Row { time, number, key, slot }),
                None => track.push(Event { time, slot }),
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
        by_key + tracks + waiting + self.stock.bytes() + self.ranges.iter().map(Windows::bytes).sum::<usize>()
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

/// Gives back the slots of `events`. Those that are scratch come last, and need not be.
#[inline]
fn release(events: &[Event], scratch: Slot, stock: &mut Stock) {
    stock.give(events.iter().map(|event| event.slot).take_while(|slot| *slot < scratch));
}
