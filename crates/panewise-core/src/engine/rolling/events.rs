//! Decides when each event enters its key's windows: once no row can come before it and no window can end
//! before it, or else just before the first window that holds it.

use super::groups::{Group, Grouper, Groups};
use super::history::{Ask, History, SavedHistory};
use super::probes::Answered;
use super::queue::{Queue, Row};
use super::stock::Stock;
use super::work::{Placed, Rolls};
use crate::aggregate::{Slot, Waiting};
use crate::engine::block::Block;
use crate::key::KeyId;
use crate::plan::{Plan, RollingPlan};

/// The rows of a block that are events.
pub(super) struct Arrivals<'a> {
    pub block: &'a Block<'a>,
    pub rows: &'a [u32],
    /// For a key, the time before which its events may enter once all its answers are out.
    pub horizon: &'a dyn Fn(KeyId) -> i64,
}

/// One key's new events, in order of arrival.
struct Fresh<'a> {
    block: Option<&'a Block<'a>>,
    rows: &'a [u32],
    times: &'a [i64],
    slots: &'a [Slot],
}

impl Fresh<'_> {
    fn queue_from(&self, first: usize, key: KeyId, queue: &mut Queue) {
        let Some(block) = self.block else { return };
        for ((&row, &time), &slot) in self.rows.iter().zip(self.times).zip(self.slots).skip(first) {
            queue.push(Row { time, number: block.row(row as usize), key, slot });
        }
    }
}

pub(super) struct Events {
    rolling: RollingPlan,
    /// Events before this time are no probes.
    from: i64,
    /// By key: those that have not entered.
    waiting: Vec<Queue>,
    history: History,
    slots: Stock,
    grouper: Grouper,
    /// The times of the current key's events that enter from its queue, and its windows.
    dequeued: Vec<i64>,
    asks: Vec<Ask>,
}

impl Events {
    pub fn new(plan: &Plan, rolling: &RollingPlan) -> Self {
        Self {
            rolling: rolling.clone(),
            from: plan.range.0.unwrap_or(i64::MIN),
            waiting: vec![],
            history: History::new(plan, rolling),
            slots: Stock::new(plan.metrics.reaches.iter().any(|reach| reach.has_events())),
            grouper: Grouper::default(),
            dequeued: vec![],
            asks: vec![],
        }
    }

    pub fn grow(&mut self, keys: usize) {
        self.waiting.resize_with(keys, Queue::default);
        self.history.grow(keys);
        self.grouper.grow(keys);
    }

    /// Takes in new events, and works out the windows of `answered`. The events must reach the calculator first.
    pub fn advance(&mut self, arrivals: Option<&Arrivals<'_>>, answered: &Answered) -> (Placed, Rolls) {
        let block = arrivals.map(|arrivals| arrivals.block);
        let (rows, keys, instants) =
            arrivals.map(|new| (new.rows, new.block.keys, new.block.instants)).unwrap_or_default();
        let Groups { groups, event_rows: rows, answer_places: places } = self.grouper.group(rows, keys, &answered.keys);
        let times: Vec<_> = rows.iter().map(|&row| instants[row as usize]).collect();
        let slots = self.slots.take_many(rows.len());
        let mut asked = vec![0; places.len()];
        answered.orders.iter().zip(&places).for_each(|(order, &place)| asked[place as usize] = order.end);

        let mut entering = Vec::with_capacity(rows.len());
        self.history.reserve(asked.len() + groups.len());
        for Group { key, events, answers } in groups {
            let horizon = arrivals.filter(|_| !events.is_empty()).map_or(i64::MIN, |new| (new.horizon)(key));
            let fresh =
                Fresh { block, rows: &rows[events.clone()], times: &times[events.clone()], slots: &slots[events] };
            self.advance_key(key, &fresh, &asked[answers], horizon, &mut entering);
        }
        self.slots.give_back(&entering);
        (Placed { rows, times, slots }, Rolls { moves: self.history.take_moves(entering), asked, places })
    }

    /// `asked` has the time of each probe. The slots of the events that enter are added to `entering`.
    #[inline]
    fn advance_key(&mut self, key: KeyId, fresh: &Fresh<'_>, asked: &[i64], horizon: i64, entering: &mut Vec<Slot>) {
        let RollingPlan { ahead, ends_at_row, .. } = self.rolling;
        let until = asked.iter().fold(horizon, |until, time| until.max(time + ahead));
        let from = self.from;
        // Where a window ends at its own row, every event from `--from` on is a probe, and enters when it is answered.
        let enters =
            |probes: usize, time: i64| if ends_at_row && time >= from { probes < asked.len() } else { time < until };
        let history_in = |times: &[i64]| times.partition_point(|time| *time < from);
        let waiting = &mut self.waiting[key as usize];
        let times = if waiting.is_empty() && fresh.times.is_sorted() {
            let history = history_in(fresh.times);
            let stays = |&at: &usize| !enters(at.saturating_sub(history), fresh.times[at]);
            let left = (0..fresh.times.len()).rev().take_while(stays).count();
            let count = fresh.times.len() - left;
            fresh.queue_from(count, key, waiting);
            entering.extend_from_slice(&fresh.slots[..count]);
            &fresh.times[..count]
        } else {
            fresh.queue_from(0, key, waiting);
            self.dequeued.clear();
            let mut probes = 0;
            while let Some(event) = waiting.pop_if(|event| enters(probes, event.time)) {
                probes += usize::from(event.time >= from);
                self.dequeued.push(event.time);
                entering.push(event.slot);
            }
            waiting.trim();
            &self.dequeued[..]
        };
        let first_entered = history_in(times) + usize::from(self.rolling.includes_own_row());
        let mut entered = 0;
        self.asks.clear();
        self.asks.extend(asked.iter().enumerate().map(|(number, time)| {
            entered = if ends_at_row { first_entered + number } else { first_from(times, entered, time + ahead) };
            Ask { end: time + ahead, entered }
        }));
        self.history.advance(key, times, &self.asks);
    }

    /// Sorts all that wait, because no more will come.
    pub fn settle(&mut self) {
        self.waiting.iter_mut().for_each(Queue::settle);
    }

    pub fn has_any(&self, key: KeyId) -> bool {
        self.history.has_events(key) || !self.waiting[key as usize].is_empty()
    }

    /// How long an event stays in windows; `None` if it may for ever.
    pub fn longest(&self) -> Option<i64> {
        self.history.longest()
    }

    pub fn slot_limit(&self) -> usize {
        self.slots.limit()
    }

    /// The calculator must be told what this gives, before it gets more rows.
    pub fn forget(&mut self, key: KeyId) -> Waiting {
        let slots: Vec<_> = std::mem::take(&mut self.waiting[key as usize]).rows().map(|event| event.slot).collect();
        self.slots.give_back(&slots);
        self.history.forget(key);
        Waiting { key, slots }
    }

    pub fn save(&self, key: KeyId) -> (&Queue, SavedHistory) {
        (&self.waiting[key as usize], self.history.save(key))
    }

    /// Each of `events` is its time and its number, in order.
    pub fn load(&mut self, key: KeyId, events: &[(i64, u64)], history: SavedHistory) -> Waiting {
        let slots = self.slots.take_many(events.len());
        let rows = events.iter().zip(&slots).map(|(&(time, number), &slot)| Row { time, number, key, slot });
        self.waiting[key as usize] = Queue::of(rows.collect());
        self.history.load(key, history);
        Waiting { key, slots }
    }

    pub fn bytes(&self) -> usize {
        let waiting: usize = self.waiting.iter().map(|queue| size_of::<Queue>() + queue.bytes()).sum();
        waiting + self.history.bytes() + self.grouper.bytes()
    }
}

/// The index of the first of `times` that is at or after `time`, which is at `from` or a little later.
#[inline(always)]
fn first_from(times: &[i64], mut from: usize, time: i64) -> usize {
    // Looking at several at once leaves no branch to mispredict.
    while let Some(next) = times[from..].first_chunk::<8>() {
        let passed = next.iter().filter(|other| **other < time).count();
        from += passed;
        if passed < next.len() {
            return from;
        }
    }
    from + times[from..].iter().filter(|other| **other < time).count()
}
