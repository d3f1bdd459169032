//! Taking rows in: judge each, find its slot, and add blocks of them to the aggregates.

use std::ops::Range;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type};

use super::prepare::Part;
use super::shard::{Behind, Event, EventKind, Late, Round, Shard};
use super::state::{Cell, HELD, Key};
use crate::aggregate::{BLOCK, Slot, TRASH};
use crate::key::KeyId;
use crate::plan::{Threshold, Windows};
use crate::prefetch::AHEAD;
use crate::watermark::NEVER;
use crate::window::{Grid, Pane, Window};
use crate::{Error, Result};

/// So few keys stay in the cache, and prefetching them would only cost.
const CACHED_KEYS: usize = 4096;

/// Rows in one pane are worth a loop of their own from this many on. After fewer, the next
/// `SCATTERED` rows are taken to be out of order.
const SHORTEST_RUN: usize = 32;
const SCATTERED: usize = 512;

/// Buffers for one block.
#[derive(Default)]
pub(super) struct Scratch {
    ids: Vec<KeyId>,
    panes: Vec<i64>,
    /// The stream's watermark before each row.
    marks: Vec<i64>,
    slots: Vec<Slot>,
    masked: Vec<Slot>,
}

struct Block<'a> {
    part: &'a Part,
    round: &'a Round,
    /// Where it starts in the part.
    offset: usize,
    instants: &'a [i64],
    /// How many of its rows the aggregates have.
    added: usize,
    scratch: &'a mut Scratch,
}

/// One row, on the slow path.
#[derive(Clone, Copy)]
struct Row {
    index: usize,
    number: u64,
    key: KeyId,
    instant: i64,
    stream_mark: i64,
}

impl Block<'_> {
    #[inline]
    fn row(&self, index: usize) -> Row {
        let number = self.round.first_row + self.part.timeline.row(self.offset + index);
        Row {
            index,
            number,
            key: self.scratch.ids[index],
            instant: self.instants[index],
            stream_mark: self.scratch.marks[index],
        }
    }
}

impl Shard {
    pub fn take_in(&mut self, part: &Part, round: &Round) -> Result<()> {
        let (plan, rows) = (self.plan.clone(), part.timeline.instants.len());
        let (mut scratch, mut grid) = (std::mem::take(&mut self.scratch), self.grid.take());
        for offset in (0..rows).step_by(BLOCK) {
            let range = offset..rows.min(offset + BLOCK);
            self.start_block(part, round, range.clone(), &mut scratch);
            let mut block = Block {
                part,
                round,
                offset,
                instants: &part.timeline.instants[range],
                added: 0,
                scratch: &mut scratch,
            };
            match (&plan.windows, &mut grid) {
                (Windows::Sessions { gap }, _) => self.assign_sessions(&mut block, *gap),
                (Windows::Bars { weight, threshold }, _) => {
                    self.assign_bars(&mut block, &part.columns[*weight], *threshold)?
                }
                (_, Some(grid)) => self.assign_panes(&mut block, &mut **grid),
                (_, None) => return Err(Error::Unusable("the grid has no origin yet".into())),
            }
            let end = block.instants.len();
            self.accumulate(&mut block, end);
        }
        (self.scratch, self.grid) = (scratch, grid);
        Ok(())
    }

    fn start_block(&mut self, part: &Part, round: &Round, range: Range<usize>, scratch: &mut Scratch) {
        self.table.ids(&part.keys, range.clone(), &mut scratch.ids);
        self.grow_keys();
        scratch.slots.resize(range.len(), TRASH);
        match part.timeline.clocks.get(range.clone()) {
            Some(clocks) => {
                let rule = self.plan.rule;
                scratch.marks.clear();
                scratch.marks.extend(clocks.iter().map(|&clock| rule.stream_mark(clock).max(round.mark_before)));
            }
            // Marks never fall, so they are all the same if both ends are.
            None if scratch.marks.len() >= range.len()
                && [scratch.marks.first(), scratch.marks.last()] == [Some(&round.mark_before); 2] => {}
            None => scratch.marks = vec![round.mark_before; range.len()],
        }
    }

    /// Gives the aggregates the block's rows up to `end`.
    fn accumulate(&mut self, block: &mut Block<'_>, end: usize) {
        let start = std::mem::replace(&mut block.added, end);
        let aggregates = self.slots.ready();
        if start == end {
            return;
        }
        let columns: Vec<_> =
            block.part.columns.iter().map(|column| column.slice(block.offset + start, end - start)).collect();
        let Scratch { slots, masked, .. } = block.scratch;
        for (state, aggregate) in self.plan.metrics.states.plans.iter().zip(aggregates) {
            state.feed(&mut **aggregate, &columns, &slots[start..end], &block.instants[start..end], masked);
        }
    }

    fn note_late(&mut self, row: Row, first_end: i64) {
        let behind = Behind {
            instant: row.instant,
            key_clock: self.keys[row.key as usize].clock,
            mark: row.stream_mark,
            first_end,
        };
        self.late.push(Late { row: row.number, behind: Some(behind) });
        self.note_rowless(row.key);
    }

    /// A row that went nowhere may have been all there is to its key.
    fn note_rowless(&mut self, key: KeyId) {
        if !self.keys[key as usize].is_used() && self.forgets_keys() {
            self.idle.push(key);
        }
    }

    fn assign_panes(&mut self, block: &mut Block<'_>, grid: &mut dyn Grid) {
        let (mut start, count) = (0, block.instants.len());
        while start < count {
            let pane = grid.pane(block.instants[start]);
            let mut end = start + pane.span.leading(&block.instants[start..]);
            if end - start >= SHORTEST_RUN || end == count {
                self.assign_run(block, start..end, pane, grid);
            } else {
                end = count.min(start + SCATTERED);
                self.assign_scattered(block, start..end, grid);
            }
            start = end;
        }
    }

    /// Rows that all lie in `pane`. The usual one goes to its key's last pane, and closes nothing.
    fn assign_run(&mut self, block: &mut Block<'_>, rows: Range<usize>, pane: Pane, grid: &mut dyn Grid) {
        let (rule, Range { start: mut index, end }) = (self.plan.rule, rows);
        let is_open = self.plan.update.is_none() && block.scratch.marks[end - 1] < pane.first.end;
        let closing_clock = if is_open { rule.key_clock_closing(pane.first.end) } else { NEVER };
        let is_plain = !rule.by_row && self.keys.len() <= CACHED_KEYS;
        while index < end {
            let Scratch { ids, marks, slots, .. } = &mut *block.scratch;
            let (ids, instants, slots, keys) =
                (&ids[..end], &block.instants[..end], &mut slots[..end], &mut self.keys[..]);
            let mut add = |keys: &mut [Key], index: usize, by_row: bool| {
                let (key, instant) = (&mut keys[ids[index] as usize], instants[index]);
                let Some((last, cell)) = key.open.back() else { return false };
                if last.start != pane.span.start
                    || instant >= key.due
                    || key.clock >= closing_clock
                    || (by_row && rule.is_behind(instant, marks[index].max(rule.key_mark(key.clock))))
                {
                    return false;
                }
                (slots[index], key.clock) = (cell.slot, key.clock.max(instant));
                true
            };
            while index < end && is_plain && add(keys, index, false) {
                index += 1;
            }
            while index < end && !is_plain {
                Key::prefetch(keys, ids.get(index + AHEAD));
                if !add(keys, index, rule.by_row) {
                    break;
                }
                index += 1;
            }
            if index < end {
                self.assign_pane(block.row(index), pane, block, grid);
                index += 1;
            }
        }
    }

    /// Rows that jump from pane to pane. The usual one is not behind the watermark, and its pane is known.
    fn assign_scattered(&mut self, block: &mut Block<'_>, rows: Range<usize>, grid: &mut dyn Grid) {
        let (rule, has_updates) = (self.plan.rule, self.plan.update.is_some());
        grid.pane_ids(&block.instants[rows.clone()], &mut block.scratch.panes);
        for (at, index) in rows.enumerate() {
            let Scratch { ids, panes, marks, slots, .. } = &mut *block.scratch;
            if let (Some(&id), Some(&pane)) = (ids.get(index + AHEAD), panes.get(at + AHEAD)) {
                Key::prefetch(&self.keys, Some(&id));
                self.recent.prefetch(id, pane);
            }
            let (id, pane, instant) = (ids[index], panes[at], block.instants[index]);
            let key = &mut self.keys[id as usize];
            let is_usual = !has_updates && instant < key.due && instant >= marks[index].max(rule.key_mark(key.clock));
            let last = key.open.back().filter(|(last, _)| last.start <= pane);
            let known = match last {
                Some((last, cell)) => (last.start == pane).then_some(cell.slot),
                None => self.recent.get(id, pane),
            };
            if let Some(slot) = known.filter(|_| is_usual) {
                (slots[index], key.clock) = (slot, key.clock.max(instant));
                continue;
            }
            self.assign_pane(block.row(index), grid.pane(instant), block, grid);
            let (open, slot) = (&self.keys[id as usize].open, block.scratch.slots[index]);
            if slot != TRASH && open.back().is_some_and(|(last, _)| last.start > pane) {
                self.recent.insert(id, pane, slot, self.slots.limit().min(open.len().saturating_mul(self.keys.len())));
            }
        }
    }

    /// Any row, by the whole of the rules.
    #[inline(always)]
    fn assign_pane(&mut self, row: Row, pane: Pane, block: &mut Block<'_>, grid: &mut dyn Grid) {
        let (rule, id) = (self.plan.rule, row.key as usize);
        let clock = self.keys[id].clock;
        let own_mark = rule.key_mark(clock.max(row.instant));
        let mark_after = || own_mark.max(row.stream_mark).max(rule.stream_mark(row.instant));
        let update = self.plan.update.filter(|_| self.reports_by_row);

        if clock == NEVER
            && let Some(from) = self.first_filled()
        {
            let key = &mut self.keys[id];
            (key.trail().next, key.trail().tie, self.armed[id]) = (Some(grid.pane(from).first), row.number, HELD);
            self.events.push_back(Event { rank: 2 * row.number, key: row.key, kind: EventKind::Advance(mark_after()) });
        }
        if row.instant >= self.keys[id].due {
            self.keys[id].due = i64::MAX;
            if rule.key_lag.is_some() {
                self.keys[id].due = rule
                    .key_clock_closing(if pane.span.holds(own_mark) { pane } else { grid.pane(own_mark) }.first.end);
                self.events.push_back(Event { rank: 2 * row.number, key: row.key, kind: EventKind::Advance(own_mark) });
            }
        }
        if let Some(every @ 1..) = update
            && clock != NEVER
            && grid.slice(row.instant, every) > grid.slice(clock, every)
        {
            self.accumulate(block, row.index);
            self.report(row.key, row.number, mark_after(), grid);
        }

        block.scratch.slots[row.index] = TRASH;
        if !pane.in_a_window() {
            self.skipped += 1;
            self.note_rowless(row.key);
        } else if rule.is_late(row.instant, pane.first.end, rule.key_mark(clock).max(row.stream_mark)) {
            self.note_late(row, pane.first.end);
        } else {
            let (key, slots) = (&mut self.keys[id], &mut self.slots);
            let cell = *key.open.get_or_insert_with(pane.span, || Cell { slot: slots.take(), born: row.number });
            block.scratch.slots[row.index] = cell.slot;
            if self.plan.update.is_some()
                && let unreported = &mut key.trail().unreported
                && let Err(at) = unreported.binary_search_by(|other| other.closing_order(pane.first))
            {
                unreported.insert(at, pane.first);
                self.changed.entry(row.key).or_insert(block.round.now);
            }
            if self.timed && pane.first.end < self.armed[id] {
                self.arm(row.key, pane.first.end, cell.born);
            }
        }

        self.keys[id].clock = clock.max(row.instant);
        if update == Some(0) {
            self.accumulate(block, row.index + 1);
            self.report(row.key, row.number, mark_after(), grid);
        }
    }

    /// Copies the key's changed windows that end after `mark`, to be output as provisional.
    fn report(&mut self, id: KeyId, row: u64, mark: i64, grid: &mut dyn Grid) {
        self.changed.remove(&id);
        let key = &mut self.keys[id as usize];
        let changed = key.trail.as_mut().map(|trail| std::mem::take(&mut trail.unreported)).unwrap_or_default();
        for window in changed.into_iter().filter(|window| window.end > mark) {
            for (index, reach) in self.plan.metrics.reaches.iter().enumerate() {
                let (copy, start) = (self.slots.take(), reach.start(window, grid));
                let states = self.plan.metrics.states.plans.iter().zip(self.slots.ready());
                for (_, aggregate) in states.filter(|(state, _)| state.reach == index) {
                    let panes = key.panes_from(start, &self.sealed).take_while(|(start, _)| *start < window.end);
                    panes.for_each(|(_, cell)| aggregate.absorb(copy, cell.slot));
                }
                self.ready.push_back(copy);
            }
            let tie = key.panes_from(window.start, &self.sealed).next().map_or(0, |(_, cell)| cell.born);
            self.events.push_back(Event { rank: 2 * row + 1, key: id, kind: EventKind::Ready { window, tie } });
        }
    }

    /// Reports the changed windows of several keys at once, between rows.
    pub fn report_all(&mut self, ids: &[KeyId], round: &Round) {
        let Some(mut grid) = self.grid.take() else { return };
        for &id in ids {
            self.report(id, round.first_row, NEVER, &mut *grid);
        }
        self.grid = Some(grid);
        let sizes = self.plan.metrics.reaches.len();
        let mut reports: Vec<_> =
            self.events.drain(..).map(|event| (event, self.ready.drain(..sizes).collect::<Vec<_>>())).collect();
        reports.sort_by_key(|(event, _)| {
            if let EventKind::Ready { window, tie } = event.kind { (window.end, tie) } else { (NEVER, 0) }
        });
        for (event, slots) in reports {
            self.events.push_back(event);
            self.ready.extend(slots);
        }
    }

    fn assign_sessions(&mut self, block: &mut Block<'_>, gap: i64) {
        let rule = self.plan.rule;
        for (index, &instant) in block.instants.iter().enumerate() {
            Key::prefetch(&self.keys, block.scratch.ids.get(index + AHEAD));
            let id = block.scratch.ids[index] as usize;
            let (key, claim) = (&mut self.keys[id], Window::new(instant, instant + gap));
            let mark = rule.key_mark(key.clock).max(block.scratch.marks[index]);
            let usual = (!rule.is_behind(instant, mark))
                .then(|| key.open.extend_back(claim, mark))
                .flatten()
                .map(|cell| cell.slot);
            block.scratch.slots[index] =
                usual.unwrap_or_else(|| self.assign_session(block.row(index), claim, mark, block));
            let key = &mut self.keys[id];
            key.clock = key.clock.max(instant);
            if rule.key_lag.is_some() && instant >= key.due {
                let (row, mark) = (block.row(index), rule.key_mark(key.clock));
                let begun = key.open.last_starting_before(mark).filter(|(session, _)| session.end > mark);
                let open = begun.or_else(|| key.open.starting_from(mark).next());
                key.due = open.map_or(i64::MAX, |(session, _)| rule.key_clock_closing(session.end));
                self.events.push_back(Event { rank: 2 * row.number, key: row.key, kind: EventKind::Advance(mark) });
            }
        }
    }

    fn assign_session(&mut self, row: Row, claim: Window, mark: i64, block: &mut Block<'_>) -> Slot {
        let (rule, key, slots) = (self.plan.rule, &mut self.keys[row.key as usize], &mut self.slots);
        let is_inside =
            || key.open.last_starting_before(row.instant + 1).is_some_and(|(session, _)| session.end > mark);
        if row.instant < mark && (rule.by_row || !is_inside()) {
            self.note_late(row, row.instant + 1);
            return TRASH;
        }
        let mut bridged = smallvec::SmallVec::<[(Slot, Slot); 1]>::new();
        let join = |earlier: &mut Cell, later: Cell| {
            earlier.born = earlier.born.min(later.born);
            bridged.push((earlier.slot, later.slot));
        };
        let (session, &mut cell) = key.open.merge(claim, || Cell { slot: slots.take(), born: row.number }, join);
        key.due = key.due.min(rule.key_clock_closing(session.end));
        if session.end < self.armed[row.key as usize] {
            self.arm(row.key, session.end, cell.born);
        }
        // Joining at exactly this row keeps the order of float additions free of batch cuts.
        for (earlier, later) in bridged {
            self.accumulate(block, row.index);
            self.slots.ready().iter_mut().for_each(|aggregate| aggregate.absorb(earlier, later));
            self.slots.release(later);
        }
        cell.slot
    }

    fn assign_bars(&mut self, block: &mut Block<'_>, weights: &ArrayRef, threshold: Threshold) -> Result<()> {
        for index in 0..block.instants.len() {
            let (row, at) = (block.row(index), block.offset + index);
            let key = &mut self.keys[row.key as usize];
            let new = || (Window::new(row.instant, row.instant), Cell { slot: self.slots.take(), born: row.number });
            let (bar, cell) = key.open.pop_front().unwrap_or_else(new);
            let bar = Window::new(bar.start.min(row.instant), bar.end.max(row.instant));
            (key.clock, block.scratch.slots[index]) = (key.clock.max(row.instant), cell.slot);
            let total = &mut key.trail().weight;
            let is_full = match threshold {
                _ if weights.is_null(at) => false,
                Threshold::Exact(threshold) => {
                    let sum = total.checked_add(weights.as_primitive::<Decimal128Type>().value(at));
                    *total = sum.ok_or_else(|| {
                        Error::overflow("a bar's weight does not fit; cast it to double").within("--weight")
                    })?;
                    *total >= threshold
                }
                Threshold::Float(threshold) => {
                    // A NaN ranks above every number, so it ends its bar rather than all later ones.
                    let sum = f64::from_bits(*total as u64) + weights.as_primitive::<Float64Type>().value(at);
                    *total = sum.to_bits().into();
                    sum >= threshold || sum.is_nan()
                }
            };
            if is_full {
                *total = 0;
                self.ready.push_back(cell.slot);
                self.events.push_back(Event {
                    rank: 2 * row.number,
                    key: row.key,
                    kind: EventKind::Ready { window: bar, tie: cell.born },
                });
                self.idle.push(row.key);
            } else {
                key.open.insert(bar, cell);
            }
        }
        Ok(())
    }
}
