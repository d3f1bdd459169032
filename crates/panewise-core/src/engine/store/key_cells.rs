//! Each key's own clock and open cells, for the stores in which keys close apart.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::recent::RecentPanes;
use super::seam::{CACHED_KEYS, Context};
use crate::aggregate::Slot;
use crate::engine::agenda::{Agenda, Deadline};
use crate::engine::block::Block;
use crate::engine::outlet::Outlet;
use crate::engine::round::{Cause, Round};
use crate::engine::slots::Cell;
use crate::huge;
use crate::key::KeyId;
use crate::prefetch::{AHEAD, prefetch};
use crate::watermark::NEVER;
use crate::window::{Hint, OpenWindows, Pane, Window};

/// One cache line, which holds all that the usual row needs.
#[repr(align(64))]
struct Key {
    clock: i64,
    /// The reading of `clock` at which a cell or a window may close.
    due: i64,
    /// A row from the start of the newest cell up to here belongs to that cell.
    newest_until: i64,
    open: OpenWindows<Cell>,
}

const _: () = assert!(size_of::<Key>() == 64);

impl Default for Key {
    fn default() -> Self {
        Self { clock: NEVER, due: NEVER, newest_until: NEVER, open: OpenWindows::new() }
    }
}

impl Key {
    /// The end and the slot of the newest cell, for the usual row: one that belongs to it, and closes nothing.
    /// `is_onward` says that the row is known not to be behind the clock.
    #[inline(always)]
    fn usual_cell(&self, instant: i64, is_onward: bool) -> Option<(i64, Slot)> {
        let (newest, cell) = self.open.back()?;
        let has_begun = is_onward || newest.start <= instant;
        (has_begun && instant < self.newest_until && instant < self.due).then_some((newest.end, cell.slot))
    }

    /// Places the usual rows from `first` on, in a block that is all its own and in order. It gives their count.
    fn place_run(&mut self, block: &Block<'_>, first: usize, slots: &mut [Slot]) -> usize {
        let Some(&instant) = block.instants.get(first) else { return 0 };
        let Some((_, slot)) = self.usual_cell(instant, false) else { return 0 };
        let count = block.run_within(Window::new(instant, self.newest_until.min(self.due)), first);
        slots[first..first + count].fill(slot);
        self.clock = self.clock.max(block.instants[first + count - 1]);
        count
    }

    #[inline(always)]
    fn deadline(&self, key: KeyId, outlet: &Outlet) -> Option<Deadline> {
        self.open.front().map(|(window, cell)| Deadline {
            end: window.end,
            tie: outlet.ties().of(key, cell.first_row),
            key,
        })
    }
}

pub(super) struct KeyCells {
    /// By id.
    keys: Vec<Key>,
    recent: RecentPanes,
    agenda: Agenda,
    /// Where sessions start, if that is asked. Some have closed, or have come to start sooner.
    starts: Option<BinaryHeap<Reverse<(i64, KeyId)>>>,
    /// How many there were when all were last listed.
    listed_starts: usize,
}

impl KeyCells {
    pub fn new() -> Self {
        Self { keys: vec![], recent: RecentPanes::default(), agenda: Agenda::new(), starts: None, listed_starts: 0 }
    }

    pub fn grow(&mut self, keys: usize) {
        // An aligned array cannot grow in place, so it is copied seldom. Spare room is never touched.
        if keys > self.keys.capacity() {
            huge::reserve(&mut self.keys, 4 * keys);
        }
        self.keys.resize_with(keys.max(self.keys.len()), Key::default);
    }

    #[inline]
    pub fn clock(&self, key: KeyId) -> i64 {
        self.keys[key as usize].clock
    }

    #[inline]
    pub fn open(&self, key: KeyId) -> &OpenWindows<Cell> {
        &self.keys[key as usize].open
    }

    /// Places the usual rows from `index` on, and gives the index of the first that is not. With a
    /// `gap`, each row also extends its session.
    #[inline(always)]
    pub fn place_usual(&mut self, block: &Block<'_>, index: usize, slots: &mut [Slot], gap: Option<i64>) -> usize {
        if let ([only], None) = (&mut self.keys[..], gap)
            && block.keeps_all()
            && block.is_in_order()
        {
            return index + only.place_run(block, index, slots);
        }
        // Each test that a loop can do without takes a good part off its time.
        match (block.keeps_all(), self.keys.len() <= CACHED_KEYS, block.is_onward()) {
            (true, true, true) => self.place_usual_rows::<true, true, true>(block, index, slots, gap),
            (true, true, false) => self.place_usual_rows::<true, true, false>(block, index, slots, gap),
            (true, false, _) => self.place_usual_rows::<true, false, false>(block, index, slots, gap),
            (false, ..) => self.place_usual_rows::<false, false, false>(block, index, slots, gap),
        }
    }

    /// Inlined, its loop would have too few registers.
    #[inline(never)]
    fn place_usual_rows<const KEEPS_ALL: bool, const CACHED: bool, const ONWARD: bool>(
        &mut self,
        block: &Block<'_>,
        first: usize,
        slots: &mut [Slot],
        gap: Option<i64>,
    ) -> usize {
        let keys = &mut self.keys[..];
        let ids = &block.keys[..block.len()];
        let instants = block.instants;
        let slots = &mut slots[..block.len()];
        for index in first..block.len() {
            if !CACHED {
                prefetch(ids.get(index + 2 * AHEAD).and_then(|&ahead| keys.get(ahead as usize)));
            }
            let key = &mut keys[ids[index] as usize];
            let instant = instants[index];
            let Some((end, slot)) = key.usual_cell(instant, ONWARD) else { return index };
            if !KEEPS_ALL && (block.is_late(index, key.clock, end) || block.is_passed_over(index)) {
                return index;
            }
            slots[index] = slot;
            key.clock = if ONWARD { instant } else { key.clock.max(instant) };
            if let Some(gap) = gap {
                key.open.extend_back(instant + gap);
                key.newest_until = key.newest_until.max(instant + gap);
            }
        }
        block.len()
    }

    /// The slot of the key's cell in `pane`, for a row that is not late. If it has none, that row, which
    /// is numbered `row`, begins one.
    #[inline(always)]
    pub fn slot_in_pane(&mut self, id: KeyId, pane: Pane, row: u64, context: &mut Context) -> Slot {
        let key_count = self.keys.len();
        let key = &mut self.keys[id as usize];
        let window = pane.up_to_first_end();
        let is_newest = key.open.back().is_none_or(|(newest, _)| newest.start <= window.start);
        if is_newest {
            key.newest_until = pane.span.end;
        } else if let Some(slot) = self.recent.get(id, window.start) {
            return slot;
        }
        let begin = || {
            self.agenda.note(Deadline { end: window.end, tie: row, key: id });
            context.slots.new_cell(row)
        };
        let slot = key.open.get_or_insert_with(window, begin).slot;
        // A list of two needs no shortcut.
        if !is_newest && key.open.len() > 2 {
            self.recent.insert(
                id,
                window.start,
                slot,
                context.slots.limit().min(key.open.len().saturating_mul(key_count)),
            );
        }
        slot
    }

    /// Whether rows have been going to panes far behind their keys' newest.
    pub fn is_scattered(&self) -> bool {
        self.recent.bytes() > 0
    }

    /// Asks for what placing rows of `keys` in the panes that start at `starts` will read.
    pub fn prefetch_panes(&self, keys: &[KeyId], starts: &[i64]) {
        for (&key, &start) in keys.iter().zip(starts) {
            self.recent.prefetch(key, start);
        }
    }

    /// Is told that cells were sealed before their time, so rows for their panes may still come.
    pub fn forget_panes(&mut self) {
        self.recent = RecentPanes::default();
    }

    /// The slot of the key's session that `claim` joins, begins or bridges. Its row is numbered `row`,
    /// and is at `position` in its slice.
    #[inline(always)]
    pub fn slot_in_session(
        &mut self,
        id: KeyId,
        claim: Window,
        row: u64,
        position: usize,
        context: &mut Context,
    ) -> Slot {
        let key = &mut self.keys[id as usize];
        let mut bridged = smallvec::SmallVec::<[(Slot, Slot); 1]>::new();
        let begin = || {
            self.agenda.note(Deadline { end: claim.end, tie: row, key: id });
            context.slots.new_cell(row)
        };
        let (session, &mut cell) = key.open.merge(claim, begin, |earlier, later| {
            *earlier = Cell { slot: earlier.slot, first_row: earlier.first_row.min(later.first_row) };
            bridged.push((earlier.slot, later.slot));
        });
        for &(earlier, later) in &bridged {
            context.slots.join(position, earlier, later);
        }
        key.newest_until = key.open.back().map_or(NEVER, |(newest, _)| newest.end);
        if let Some(starts) = self.starts.as_mut().filter(|_| session.start == claim.start) {
            starts.push(Reverse((session.start, id)));
        }
        cell.slot
    }

    /// Has the key's tree, if it has one, look first at the page of `hint`.
    #[inline(always)]
    pub fn turn_to(&mut self, key: KeyId, hint: Hint<Cell>) {
        if let Some(tree) = self.keys[key as usize].open.tree_mut() {
            tree.turn_to(hint);
        }
    }

    /// The least start of any key's session.
    pub fn first_session_start(&mut self) -> Option<i64> {
        let keys = &self.keys;
        // One long session keeps all later starts from being reached, so they are listed afresh now and then.
        self.starts.take_if(|starts| starts.len() > 2 * self.listed_starts + keys.len());
        let starts = self.starts.get_or_insert_with(|| {
            let sessions = (0..).zip(keys).flat_map(|(id, key)| key.open.iter().map(move |(session, _)| (session, id)));
            let starts: BinaryHeap<_> = sessions.map(|(session, id)| Reverse((session.start, id))).collect();
            self.listed_starts = starts.len();
            starts
        });
        loop {
            let &Reverse((start, id)) = starts.peek()?;
            if keys[id as usize].open.front().is_some_and(|(session, _)| session.start == start) {
                return Some(start);
            }
            starts.pop();
        }
    }

    pub fn take_first(&mut self, key: KeyId) -> Option<(Window, Cell)> {
        self.keys[key as usize].open.pop_front()
    }

    /// Adds a cell without telling the agenda, which must not have swept yet.
    pub fn put(&mut self, key: KeyId, window: Window, cell: Cell) {
        self.keys[key as usize].open.insert(window, cell);
    }

    /// Moves the key's clock, and says whether that may have closed something.
    #[inline]
    pub fn advance_clock(&mut self, key: KeyId, instant: i64) -> bool {
        let key = &mut self.keys[key as usize];
        key.clock = key.clock.max(instant);
        instant >= key.due
    }

    /// Sets the reading of the key's clock before which nothing of it can close.
    #[inline]
    pub fn set_due(&mut self, key: KeyId, due: i64) {
        self.keys[key as usize].due = due;
    }

    /// Seals the cells of a row's key that end by `mark`, and says whether there were any.
    #[inline(always)]
    pub fn seal_key(&mut self, block: &Block<'_>, index: usize, mark: i64, context: &mut Context) -> bool {
        let id = block.keys[index];
        let mut has_sealed = false;
        while let Some((window, cell)) = self.keys[id as usize].open.pop_ended(mark) {
            context.seal(id, window, cell, block.cause(index, window.end));
            has_sealed = true;
        }
        has_sealed
    }

    /// See [`Store::seal`](super::seam::Store::seal).
    pub fn seal_due(&mut self, round: &Round, mark: i64, most: usize, context: &mut Context) {
        // On a grid, thousands of cells in a row have the same end.
        let mut last: Option<(i64, Cause)> = None;
        for _ in 0..most {
            let soonest = self.agenda.first(
                mark,
                self.keys.len(),
                #[inline(always)]
                |id| self.keys[id as usize].deadline(id, &context.outlet),
            );
            let Some(Deadline { key: id, .. }) = soonest else { return };
            let upcoming = |ahead| self.keys.get(self.agenda.upcoming(ahead)? as usize);
            prefetch(upcoming(2 * AHEAD));
            if let Some(key) = upcoming(AHEAD / 2) {
                key.open.prefetch_earlier();
            }
            let open = &mut self.keys[id as usize].open;
            if let Some((window, cell)) = open.pop_front() {
                let cause = last.filter(|(end, _)| *end == window.end).map(|(_, cause)| cause);
                let cause = cause.unwrap_or_else(|| round.cause_by_stream(window.end));
                last = Some((window.end, cause));
                context.seal(id, window, cell, cause);
            }
            if open.is_empty() {
                context.outlet.note_idle(id);
            }
        }
    }

    pub fn reorder(&mut self) {
        self.agenda.reset();
    }

    /// Starts the key afresh. It must have no cells.
    #[inline]
    pub fn reset(&mut self, key: KeyId) {
        self.keys[key as usize] = Key::default();
    }

    pub fn iter(&self) -> impl Iterator<Item = (KeyId, &OpenWindows<Cell>)> {
        (0..).zip(self.keys.iter().map(|key| &key.open))
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.keys[..])
            + self.keys.iter().map(|key| key.open.heap_bytes()).sum::<usize>()
            + self.recent.bytes()
            + self.agenda.bytes()
            + self.starts.as_ref().map_or(0, |starts| starts.capacity() * size_of::<(i64, KeyId)>())
    }
}
