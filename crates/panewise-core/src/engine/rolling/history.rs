//! Each key's events in their final order: which of them are in a window, and where blocks end.
//!
//! A block is as long as a window. It begins at a multiple of that length, in time or in the key's count of
//! events, so how a window is divided follows from the window alone.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::aggregate::{Move, Moves, Part, Slot, Then, trim};
use crate::key::KeyId;
use crate::plan::{Cover, Plan, RollingPlan};

/// A window to output.
#[derive(Clone, Copy)]
pub(super) struct Ask {
    /// It holds the times before this.
    pub end: i64,
    /// How many of the key's new events enter before it.
    pub entered: usize,
}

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
    fn advance(&mut self, oldest: i64) -> u32 {
        let count = (oldest - self.oldest).max(0);
        self.oldest += count;
        count as u32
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

/// One key's moves for one size, as they are being made.
struct Walk<'a> {
    cover: Cover,
    /// Where windows are revisited, how long before the end of one a later one can end.
    slack: Option<i64>,
    /// It has the new events already.
    events: &'a Events,
    cursor: Cursor,
    moves: &'a mut Moves,
    /// The count of the key's events that have entered, and that had at the last move.
    entered: i64,
    told: i64,
}

impl Walk<'_> {
    /// The end of a window in the terms that blocks are counted in, given its end in time and as an index.
    #[inline(always)]
    fn place(&self, time: i64, index: i64) -> i64 {
        if matches!(self.cover, Cover::Ticks(_)) { time } else { index }
    }

    /// The oldest event that is needed once a window has ended at `end`.
    #[inline(always)]
    fn oldest(&self, end: i64) -> i64 {
        let oldest = match (self.cover, self.slack.map(|slack| end.saturating_sub(slack))) {
            (Cover::Ticks(length), None) => self.events.scan(end.saturating_sub(length), self.cursor.oldest),
            (Cover::Rows(length), None) => self.entered - length,
            (_, None) => 0,
            (Cover::Ticks(length), Some(end)) => self.events.search(end.saturating_sub(length)),
            (Cover::Rows(length), Some(end)) => self.events.search(end) - length,
            // An unbounded window needs its last event's prefix.
            (_, Some(end)) => self.events.search(end) - 1,
        };
        oldest.min(self.entered)
    }

    /// Makes a move, in which those leave that no window needs once one has ended at `end`.
    #[inline(always)]
    fn step(&mut self, end: i64, then: impl FnOnce(&mut Self) -> Then) {
        let enter = (self.entered - std::mem::replace(&mut self.told, self.entered)) as u32;
        let leave = self.cursor.advance(self.oldest(end));
        let then = then(self);
        self.moves.push(Move { enter, leave, then });
    }

    /// Opens the block in which a window ends at the time `end`, which is `place`.
    #[inline(always)]
    fn seal(&mut self, end: i64, place: i64) {
        self.cursor.block_end = match self.cover {
            Cover::Ticks(0) | Cover::Rows(0) => i64::MIN,
            Cover::Ticks(length) | Cover::Rows(length) => block_start(place - 1, length).saturating_add(length),
            _ => i64::MAX,
        };
        self.step(end, |_| Then::Seal);
    }

    /// Enters the key's next events, which have these times.
    #[inline(always)]
    fn enter(&mut self, times: &[i64]) {
        let after = self.entered + times.len() as i64;
        if times.last().is_some_and(|&last| self.place(last + 1, after) > self.cursor.block_end) {
            for &time in times {
                let place = self.place(time, self.entered) + 1;
                if place > self.cursor.block_end {
                    self.seal(time + 1, place);
                }
                self.entered += 1;
            }
        }
        self.entered = after;
    }

    /// Outputs the window of the events before the time `end`, all of which have entered.
    #[inline(always)]
    fn answer(&mut self, end: i64) {
        let place = self.place(end, self.entered);
        if place > self.cursor.block_end {
            self.seal(end, place);
        }
        self.step(end, |walk| if walk.slack.is_some() { walk.revisit(end) } else { Then::Answer });
    }

    /// Says where the window that ends at the time `end` lies among the events.
    fn revisit(&mut self, end: i64) -> Then {
        let Self { events, cursor, .. } = *self;
        let after = events.search(end);
        let (first, split) = match self.cover {
            Cover::Ticks(length) => {
                (events.search(end.saturating_sub(length)), events.search(block_start(end - 1, length)))
            }
            Cover::Rows(length) => ((after - length).max(0), block_start(after - 1, length)),
            _ => (0, 0),
        };
        self.moves.revisit(Part {
            older: (first - cursor.oldest).max(0) as usize,
            newer: (self.entered - after) as usize,
            has_suffix: first < split,
            has_prefix: first.max(split) < after,
        })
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
    /// As in a [`Walk`].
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

    /// Makes room for about so many moves of each size.
    pub fn reserve(&mut self, moves: usize) {
        self.sizes.iter_mut().for_each(|size| size.moves.reserve(moves));
    }

    /// Enters the key's next events, which have these `times`, and outputs the windows that `asks` puts among them.
    pub fn advance(&mut self, key: KeyId, times: &[i64], asks: &[Ask]) {
        let cursors = self.cursors_of(key);
        let events = &mut self.events[key as usize];
        let cursors = &mut self.cursors[cursors];
        let entered = events.count;
        let slack = self.slack;
        events.count += times.len() as i64;
        if self.keeps_times {
            events.times.extend(times);
        }
        let mut needed = events.count;
        for (Size { cover, moves, .. }, cursor) in self.sizes.iter_mut().zip(cursors) {
            let mut walk = Walk { cover: *cover, slack, events, cursor: *cursor, moves, entered, told: entered };
            let mut first = 0;
            for ask in asks {
                walk.enter(&times[std::mem::replace(&mut first, ask.entered)..ask.entered]);
                walk.answer(ask.end);
            }
            if let rest @ [.., last] = &times[first..] {
                walk.enter(rest);
                walk.step(last + 1, |_| Then::Nothing);
            }
            *cursor = walk.cursor;
            moves.end_turn(key, times.len());
            if slack.is_some() || matches!(cover, Cover::Ticks(_)) {
                needed = needed.min(cursor.oldest);
            }
        }
        events.times.drain(..(needed - events.first_timed()).max(0) as usize);
        trim(&mut events.times);
    }

    /// The moves since the last call, for each of the plan's reaches. `slots` are those of the events that entered.
    pub fn take_moves(&mut self, slots: Vec<Slot>) -> Vec<Moves> {
        let slots = Arc::new(slots);
        let mut moves = (0..self.reaches).map(|_| Moves::default()).collect::<Vec<_>>();
        self.sizes
            .iter_mut()
            .for_each(|size| moves[size.reach] = std::mem::take(&mut size.moves).with_slots(slots.clone()));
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
