//! The windows of one range: which of a key's events each holds, and what the states of that range must do.

use std::ops::Range;

use super::memo::{Memo, PREFIX, SUFFIX};
use super::saved::{Layout, SavedCursor};
use super::sweep::{EMPTY, Halves, Located, Sweep};
use super::track::Track;
use crate::aggregate::{Change, Merge, Moves, Slot};
use crate::key::KeyId;
use crate::plan::{EventRange, Length, Pick, Reach, RollingPlan};

/// A probe to answer.
#[derive(Clone, Copy)]
pub(super) struct Ask {
    pub time: i64,
    /// The index of the event that it is too, or [`NO_EVENT`] if it is none or that does not matter.
    pub own: usize,
    /// Its row in the step's output.
    pub row: u32,
}

pub(super) const NO_EVENT: usize = usize::MAX;

/// Where one key stands in one range.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    /// No later window needs an event before this index.
    oldest: usize,
    /// No later window ends before `sweep.after`.
    sweep: Sweep,
}

impl Cursor {
    pub const NEW: Self = Self { oldest: 0, sweep: Sweep::NEW };

    pub fn oldest(&self) -> usize {
        self.oldest
    }
}

/// One key's share of a step.
pub(super) struct Turn<'a> {
    pub track: &'a Track,
    /// The key's own slot.
    pub prefix: Slot,
}

/// All that the job says of a range's windows.
#[derive(Clone, Copy)]
struct Kind {
    range: EventRange,
    /// A window holds the times before its probe's plus this.
    ahead: i64,
    /// If the job's window counts rows up to the probe's own, whether it holds that.
    holds_own_row: Option<bool>,
    /// Which lists of the moves are read.
    has_merges: bool,
    has_changes: bool,
    revisits: bool,
}

impl Kind {
    /// The events in the window of `ask`, as far as they have not left.
    #[inline(always)]
    fn locate(self, ask: Ask, track: &Track, cursor: &Cursor) -> Located {
        let limit = ask.time.saturating_add(self.ahead);
        let end_in_time = track.seek(limit, cursor.sweep.after);
        let events = match self.range.length {
            Length::Unbounded => cursor.oldest..end_in_time,
            Length::Ticks(length) => track.seek(limit.saturating_sub(length), cursor.oldest)..end_in_time,
            Length::Rows(length) => {
                let end = match self.holds_own_row {
                    Some(holds_it) => track.count().min(ask.own + usize::from(holds_it)),
                    None => end_in_time.min(ask.own.saturating_add(1)),
                };
                cursor.oldest.max(end.saturating_sub(length as usize))..end
            }
        };
        Located { events, length: self.range.length, limit }
    }
}

pub(super) struct Windows {
    kind: Kind,
    memo: Memo,
    moves: Moves,
}

impl Windows {
    pub fn new(range: EventRange, reach: Reach, rolling: &RollingPlan) -> Self {
        let kind = Kind {
            range,
            ahead: rolling.ahead_of(range),
            holds_own_row: rolling.holds_own_row(),
            has_merges: reach.merges,
            has_changes: reach.keeps_values || reach.holds,
            revisits: rolling.revisits(),
        };
        Self { kind, memo: Memo::default(), moves: Moves::default() }
    }

    /// Whether it must know which event a probe is.
    pub fn follows_rows(&self) -> bool {
        matches!(self.kind.range.length, Length::Rows(_)) || matches!(self.kind.range.pick, Pick::Lag(_))
    }

    /// Whether all that a window needs is the key's prefix, once the events up to its probe's time are in that.
    pub fn is_running_total(&self) -> bool {
        let is_all_so_far =
            self.kind.range.length == Length::Unbounded && self.kind.range.pick == Pick::All && self.kind.ahead == 1;
        is_all_so_far && self.kind.has_merges && !self.kind.has_changes
    }

    pub fn merges_mut(&mut self) -> &mut Vec<Merge> {
        &mut self.moves.merges
    }

    /// How long after an event a probe can have it in its window; `None` if there is no bound.
    pub fn longest(&self) -> Option<i64> {
        let Length::Ticks(length) = self.kind.range.length else { return None };
        Some(length.saturating_sub(self.kind.ahead - 1))
    }

    fn has_memo(&self) -> bool {
        self.kind.revisits && self.kind.has_merges
    }

    /// Makes room for so many slots, and for a step of so many events and answers.
    pub fn grow(&mut self, slots: usize, events: usize, answers: usize) {
        if self.has_memo() {
            self.memo.grow(slots);
        }
        if self.kind.has_merges {
            self.moves.merges.reserve(events + 2 * answers);
        }
        if self.kind.has_changes {
            self.moves.changes.reserve(events + 2 * answers);
        }
    }

    pub fn take_moves(&mut self) -> Moves {
        std::mem::take(&mut self.moves)
    }

    #[inline(always)]
    pub fn begin_turn(&mut self, key: KeyId) {
        if self.kind.has_changes {
            self.moves.changes.push(Change::Turn(key));
        }
    }

    /// Is told of the key's last events, from the index `first` on.
    #[inline(always)]
    pub fn append(&mut self, track: &Track, first: usize) {
        if self.kind.has_changes {
            let events = track.range(first..track.count());
            self.moves.changes.extend(events.iter().map(|event| Change::Enter { slot: event.slot, newer: 0 }));
        }
        if self.has_memo() {
            self.memo.enter(track, first);
        }
    }

    /// Is told of one event, which may have gone before others, and has the index `at`.
    pub fn insert(&mut self, track: &Track, at: usize) {
        if self.kind.has_changes {
            self.moves.changes.push(Change::Enter { slot: track.at(at).slot, newer: (track.count() - 1 - at) as u32 });
        }
        if self.has_memo() {
            self.memo.enter(track, at);
            self.memo.reopen(track, at);
        }
    }

    /// Works out the windows of `asks`. The slots of the step's output begin at `first_answer`.
    #[inline]
    pub fn answer(&mut self, asks: &[Ask], turn: &Turn<'_>, cursor: &mut Cursor, first_answer: Slot) {
        match self.kind {
            // The usual kind gets a loop of its own, in which the compiler leaves out all that is for others.
            Kind {
                range: EventRange { length: Length::Ticks(ticks @ 1..), pick: Pick::All, end },
                has_merges: true,
                has_changes: false,
                revisits: false,
                ..
            } => {
                let range = EventRange { length: Length::Ticks(ticks), pick: Pick::All, end };
                let kind = Kind { range, has_merges: true, has_changes: false, revisits: false, ..self.kind };
                self.answer_as(kind, asks, turn, cursor, first_answer);
            }
            kind => self.answer_as(kind, asks, turn, cursor, first_answer),
        }
    }

    #[inline(always)]
    fn answer_as(&mut self, kind: Kind, asks: &[Ask], turn: &Turn<'_>, cursor: &mut Cursor, first_answer: Slot) {
        let mut own = *cursor;
        for &ask in asks {
            let window = kind.locate(ask, turn.track, &own);
            if kind.has_merges {
                let Halves { suffix, prefix } = match kind.range.pick {
                    Pick::All => self.halves(kind, &window, turn, &mut own),
                    Pick::Nearest => Halves::of_one(nearest(ask, &window.events, turn.track)),
                    Pick::Lag(rows) => Halves::of_one(lag(ask, rows, &window.events, turn.track)),
                };
                self.moves.merges.push(Merge { to: first_answer + ask.row, earlier: suffix, later: prefix });
            }
            if kind.has_changes {
                let newer = (turn.track.count() - window.events.end) as u32;
                self.moves.changes.push(Change::Answer { row: ask.row, length: window.events.len() as u32, newer });
            }
            if !kind.revisits {
                own.oldest = window.events.start;
                own.sweep.after = window.events.end;
            }
        }
        *cursor = own;
    }

    #[inline(always)]
    fn halves(&mut self, kind: Kind, window: &Located, turn: &Turn<'_>, cursor: &mut Cursor) -> Halves {
        match window.length {
            Length::Ticks(0) | Length::Rows(0) => Halves::EMPTY,
            _ if kind.revisits => self.memo.locate(window, turn.track, &mut self.moves.merges),
            _ => cursor.sweep.advance(window, turn.track, turn.prefix, &mut self.moves),
        }
    }

    /// Lets go of what no probe from `earliest` on needs, and gives the index of the oldest event that one may.
    #[inline]
    pub fn tidy(&mut self, earliest: Ask, turn: &Turn<'_>, cursor: &mut Cursor) -> usize {
        let window = self.kind.locate(earliest, turn.track, cursor);
        let Range { start, end } = window.events;
        let before_probe = || end.min(earliest.own).min(turn.track.seek(earliest.time, start));
        cursor.oldest = start.max(match (self.kind.range.pick, self.kind.range.length) {
            (Pick::All, Length::Unbounded) => {
                if self.kind.has_merges {
                    self.halves(self.kind, &window, turn, cursor);
                }
                // A memo has the state of all so far with the last of them.
                end.saturating_sub(usize::from(self.kind.revisits))
            }
            (Pick::All, _) => start,
            (Pick::Nearest, _) => before_probe().saturating_sub(1),
            (Pick::Lag(rows), _) => before_probe().saturating_sub(rows),
        });
        cursor.sweep.after = cursor.sweep.after.max(cursor.oldest);
        if self.kind.has_changes {
            self.moves.changes.push(Change::Keep((turn.track.count() - cursor.oldest) as u32));
        }
        cursor.oldest
    }

    /// The slots of one key's states, in the order of a snapshot. The first `entered` of its events have entered.
    pub fn slots(&self, turn: &Turn<'_>, entered: usize, cursor: &Cursor, layout: Layout) -> Vec<Slot> {
        let own = turn.track.range(cursor.oldest..entered).iter().map(|event| event.slot);
        let mut slots = vec![turn.prefix];
        match layout {
            _ if !self.kind.has_merges => {}
            _ if !self.kind.revisits => slots.extend(own),
            Layout::Current => slots.extend(own.flat_map(|slot| [slot, slot + PREFIX, slot + SUFFIX])),
            Layout::Sealed => {
                if self.kind.range.length != Length::Unbounded {
                    let is_sealed = |slot| self.memo.knows(slot + SUFFIX);
                    slots.extend(own.clone().map(|slot| if is_sealed(slot) { slot + SUFFIX } else { slot }));
                }
                slots.extend(own.map(|slot| slot + PREFIX));
            }
        }
        slots
    }

    /// The slots that a memo may or may not know.
    fn worked_out(&self, track: &Track, events: Range<usize>) -> Vec<Slot> {
        let events = if self.has_memo() { track.range(events) } else { &[] };
        events.iter().flat_map(|event| [event.slot + PREFIX, event.slot + SUFFIX]).collect()
    }

    /// It adds to `known`.
    pub fn save(&self, track: &Track, entered: usize, cursor: &Cursor, known: &mut Vec<bool>) -> SavedCursor {
        known.extend(self.worked_out(track, cursor.oldest..entered).into_iter().map(|slot| self.memo.knows(slot)));
        SavedCursor { oldest: cursor.oldest, prefix_end: cursor.sweep.after, block_end: cursor.sweep.block_end }
    }

    /// It takes from `known`, which an older layout lacks.
    pub fn load(
        &mut self,
        saved: SavedCursor,
        track: &Track,
        entered: usize,
        known: &mut impl Iterator<Item = bool>,
    ) -> Cursor {
        let SavedCursor { oldest, prefix_end, block_end } = saved;
        let split = match self.kind.range.length {
            Length::Ticks(length) => track.seek(block_end.saturating_sub(length), oldest),
            Length::Rows(length) => block_end.saturating_sub(length).max(0) as usize,
            Length::Unbounded => 0,
        };
        for (index, slots) in (oldest..).zip(self.worked_out(track, oldest..entered).chunks(2)) {
            self.memo.set(slots[0], known.next().unwrap_or(true));
            self.memo.set(slots[1], known.next().unwrap_or(index < split));
        }
        Cursor { oldest, sweep: Sweep { split, after: prefix_end, block_end } }
    }

    pub fn bytes(&self) -> usize {
        self.memo.bytes()
    }
}

impl Halves {
    fn of_one(slot: Option<Slot>) -> Self {
        Self { suffix: slot.unwrap_or(EMPTY), prefix: EMPTY }
    }
}

/// The index of the first of `events` that is later than the probe.
fn first_after(ask: Ask, events: &Range<usize>, track: &Track) -> usize {
    events.end.min(track.seek(ask.time.saturating_add(1), events.start))
}

/// The last of `events` at or before the probe, or the first after it if that is closer.
fn nearest(ask: Ask, events: &Range<usize>, track: &Track) -> Option<Slot> {
    let after = first_after(ask, events, track);
    let both = track.range(events.start.max(after.saturating_sub(1))..events.end.min(after + 1));
    both.iter().min_by_key(|event| event.time.abs_diff(ask.time)).map(|event| event.slot)
}

/// The event among `events` that is so many `rows` before the probe.
fn lag(ask: Ask, rows: usize, events: &Range<usize>, track: &Track) -> Option<Slot> {
    let index = first_after(ask, events, track).min(ask.own).checked_sub(rows)?;
    (index >= events.start).then(|| track.at(index).slot)
}
