//! Each key's events in their final order: which of them are in a window, and where blocks end.
//!
//! A block is as long as a window. It begins at a multiple of that length, in time or in the key's count of
//! events, so how a window is divided follows from the window alone.

use std::collections::VecDeque;

use crate::aggregate::{Move, Moves, Part, Slot, trim};
use crate::key::KeyId;
use crate::plan::{Cover, Plan, RollingPlan};
use crate::prefetch::prefetch;

/// One key's events. Each has an index, from 0.
#[derive(Default)]
struct Events {
    count: i64,
    /// The times of the newest, as far back as a window can start or end.
    times: VecDeque<i64>,
}

impl Events {
    #[inline(always)]
    fn first_timed(&self) -> i64 {
        self.count - self.times.len() as i64
    }

    /// The index of the first event at or after `time`.
    fn search(&self, time: i64) -> i64 {
        self.first_timed() + self.times.partition_point(|&other| other < time) as i64
    }

    /// The same, for an event that is at the index `from` or a little after.
    #[inline(always)]
    fn scan(&self, time: i64, from: i64) -> i64 {
        /// Looking at several at once leaves no branch to mispredict.
        const AT_ONCE: usize = 4;
        let mut at = (from - self.first_timed()) as usize;
        loop {
            let is_before = |at: &usize| self.times.get(*at).is_some_and(|&other| other < time);
            let passed = (at..at + AT_ONCE).filter(is_before).count();
            at += passed;
            if passed < AT_ONCE {
                prefetch(self.times.get(at + 2 * AT_ONCE));
                return self.first_timed() + at as i64;
            }
        }
    }
}

/// Where one key stands, for one size of window.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Cursor {
    /// The index of the oldest event that has not left.
    pub oldest: i64,
    /// The time or the index at which the open block ends.
    pub block_end: i64,
}

impl Cursor {
    const NEW: Self = Self { oldest: 0, block_end: i64::MIN };

    /// Moves on to `oldest`, and gives how many events leave.
    #[inline(always)]
    fn advance(&mut self, oldest: i64) -> usize {
        let count = (oldest - self.oldest).max(0);
        self.oldest += count;
        count as usize
    }
}

/// One size of window, and the moves for the states of that size.
struct Size {
    cover: Cover,
    /// Its index among the plan's reaches.
    reach: usize,
    moves: Moves,
}

/// Where the block of `place` begins. A window of no length has no blocks.
fn block_start(place: i64, length: i64) -> i64 {
    place.saturating_sub(place.checked_rem_euclid(length).unwrap_or(0))
}

impl Size {
    /// The end of a window in the terms that blocks are counted in, given its end in time and as an index.
    #[inline(always)]
    fn place(&self, time: i64, index: i64) -> i64 {
        if matches!(self.cover, Cover::Ticks(_)) { time } else { index }
    }

    /// The oldest event that is needed if no window ends before `end`, and no event is at or after it.
    #[inline(always)]
    fn oldest(&self, events: &Events, cursor: &Cursor, end: i64) -> i64 {
        match self.cover {
            Cover::Ticks(length) => events.scan(end.saturating_sub(length), cursor.oldest),
            Cover::Rows(length) => events.count - length,
            _ => 0,
        }
    }

    /// The same where there may be later events. An unbounded window needs its last event's prefix.
    fn oldest_revisited(&self, events: &Events, end: i64) -> i64 {
        match self.cover {
            Cover::Ticks(length) => events.search(end.saturating_sub(length)),
            Cover::Rows(length) => events.search(end) - length,
            _ => events.search(end) - 1,
        }
    }

    /// Opens the block in which a window that ends at `place` does.
    fn seal(&mut self, key: KeyId, cursor: &mut Cursor, place: i64) {
        cursor.block_end = match self.cover {
            Cover::Ticks(0) | Cover::Rows(0) => i64::MIN,
            Cover::Ticks(length) | Cover::Rows(length) => block_start(place - 1, length).saturating_add(length),
            _ => i64::MAX,
        };
        self.moves.push(Move::Seal(key));
    }

    /// Where the window that ends at the time `end` lies among the events.
    fn part(&self, events: &Events, cursor: &Cursor, end: i64) -> Part {
        let after = events.search(end);
        let (first, split) = match self.cover {
            Cover::Ticks(length) => {
                (events.search(end.saturating_sub(length)), events.search(block_start(end - 1, length)))
            }
            Cover::Rows(length) => ((after - length).max(0), block_start(after - 1, length)),
            _ => (0, 0),
        };
        Part {
            older: (first - cursor.oldest).max(0) as usize,
            newer: (events.count - after) as usize,
            has_suffix: first < split,
            has_prefix: first.max(split) < after,
        }
    }
}

/// What a snapshot holds of one key.
pub(in crate::engine) struct SavedHistory {
    pub count: i64,
    pub times: Vec<i64>,
    /// One for each size that takes events.
    pub cursors: Vec<Cursor>,
}

pub(super) struct History {
    sizes: Vec<Size>,
    reaches: usize,
    /// Where windows are revisited, how long before the end of one a later one can end.
    slack: Option<i64>,
    keeps_times: bool,
    /// By key.
    events: Vec<Events>,
    /// By key, and then size.
    cursors: Vec<Cursor>,
}

impl History {
    pub fn new(plan: &Plan, rolling: &RollingPlan) -> Self {
        let reaches = &plan.metrics.reaches;
        let used = reaches.iter().enumerate().filter(|(_, reach)| reach.has_events());
        let sizes: Vec<_> = used.map(|(reach, of)| Size { cover: of.cover, reach, moves: Moves::default() }).collect();
        Self {
            keeps_times: sizes.iter().any(|size| rolling.revisits || matches!(size.cover, Cover::Ticks(_))),
            sizes,
            reaches: reaches.len(),
            slack: rolling.revisits.then_some(-rolling.ahead),
            events: vec![],
            cursors: vec![],
        }
    }

    pub fn grow(&mut self, keys: usize) {
        self.events.resize_with(keys, Events::default);
        self.cursors.resize(keys * self.sizes.len(), Cursor::NEW);
    }

    /// How long an event stays in windows; `None` if it may for ever.
    pub fn longest(&self) -> Option<i64> {
        let length = |size: &Size| if let Cover::Ticks(length) = size.cover { Some(length) } else { None };
        self.sizes.iter().try_fold(0, |longest, size| Some(length(size)?.max(longest)))
    }

    pub fn has_events(&self, key: KeyId) -> bool {
        self.events[key as usize].count > 0
    }

    /// Makes the row in `slot` the key's newest event.
    #[inline(always)]
    pub fn enter(&mut self, key: KeyId, time: i64, slot: Slot) {
        let first = key as usize * self.sizes.len();
        for index in 0..self.sizes.len() {
            let place = self.sizes[index].place(time, self.events[key as usize].count) + 1;
            if place > self.cursors[first + index].block_end || self.slack.is_some() {
                self.catch_up(key, index, time + 1, place);
            }
            self.sizes[index].moves.push(Move::Enter(key, slot));
        }
        let events = &mut self.events[key as usize];
        events.count += 1;
        if self.keeps_times {
            events.times.push_back(time);
        }
    }

    /// Outputs the window of the key's events before the time `end`, all of which have entered.
    #[inline(always)]
    pub fn answer(&mut self, key: KeyId, end: i64) {
        let first = key as usize * self.sizes.len();
        for index in 0..self.sizes.len() {
            let place = self.sizes[index].place(end, self.events[key as usize].count);
            if place > self.cursors[first + index].block_end || self.slack.is_some() {
                self.catch_up(key, index, end, place);
            }
            let (size, cursor) = (&mut self.sizes[index], &mut self.cursors[first + index]);
            let events = &self.events[key as usize];
            match self.slack {
                None => size.moves.push(Move::Answer(key, cursor.advance(size.oldest(events, cursor, end)))),
                Some(_) => size.moves.revisit(key, size.part(events, cursor, end)),
            }
        }
    }

    /// Drops what no window needs once one has ended at `end`, and opens the block of `place` if that is new.
    #[inline(never)]
    fn catch_up(&mut self, key: KeyId, index: usize, end: i64, place: i64) {
        let count = self.sizes.len();
        let cursors = &mut self.cursors[key as usize * count..][..count];
        let (size, cursor, events) = (&mut self.sizes[index], &mut cursors[index], &mut self.events[key as usize]);
        let oldest = match self.slack {
            None => size.oldest(events, cursor, end),
            Some(slack) => size.oldest_revisited(events, end.saturating_sub(slack)),
        };
        if let leaving @ 1.. = cursor.advance(oldest) {
            size.moves.push(Move::Leave(key, leaving));
        }
        if place > cursor.block_end {
            size.seal(key, cursor, place);
        }
        let is_timed = |(size, _): &(&Size, _)| self.slack.is_some() || matches!(size.cover, Cover::Ticks(_));
        let needed = self.sizes.iter().zip(&*cursors).filter(is_timed).map(|(_, cursor)| cursor.oldest).min();
        events.times.drain(..needed.map_or(0, |needed| (needed - events.first_timed()).max(0) as usize));
        trim(&mut events.times);
    }

    /// The moves since the last call, for each of the plan's reaches.
    pub fn take_moves(&mut self) -> Vec<Moves> {
        let mut moves: Vec<_> = (0..self.reaches).map(|_| Moves::default()).collect();
        self.sizes.iter_mut().for_each(|size| moves[size.reach] = size.moves.take());
        moves
    }

    fn cursors_of(&self, key: KeyId) -> std::ops::Range<usize> {
        key as usize * self.sizes.len()..(key as usize + 1) * self.sizes.len()
    }

    pub fn forget(&mut self, key: KeyId) {
        let own = self.cursors_of(key);
        self.cursors[own].fill(Cursor::NEW);
        self.events[key as usize] = Events::default();
    }

    pub fn save(&self, key: KeyId) -> SavedHistory {
        let Events { count, times } = &self.events[key as usize];
        SavedHistory { count: *count, times: times.clone().into(), cursors: self.cursors[self.cursors_of(key)].into() }
    }

    pub fn load(&mut self, key: KeyId, saved: SavedHistory) {
        let own = self.cursors_of(key);
        self.cursors[own].copy_from_slice(&saved.cursors);
        self.events[key as usize] = Events { count: saved.count, times: saved.times.into() };
    }

    pub fn bytes(&self) -> usize {
        let times: usize = self.events.iter().map(|events| events.times.capacity() * size_of::<i64>()).sum();
        times + size_of_val(&self.events[..]) + size_of_val(&self.cursors[..])
    }
}
