//! Windows on a grid: a row goes to one pane.

use std::ops::Range;

use super::{Block, Row, Scratch};
use crate::aggregate::TRASH;
use crate::engine::shard::{Event, EventKind, Shard};
use crate::engine::state::{Cell, HELD, Key};
use crate::prefetch::AHEAD;
use crate::watermark::NEVER;
use crate::window::{Grid, Pane};

/// So few keys stay in the cache, and prefetching them would only cost.
const CACHED_KEYS: usize = 4096;

/// Rows in one pane are worth a loop of their own from this many on. After fewer, the next
/// `SCATTERED` rows are taken to be out of order.
const SHORTEST_RUN: usize = 32;
const SCATTERED: usize = 512;

impl Shard {
    pub(super) fn assign_panes(&mut self, block: &mut Block<'_>, grid: &mut dyn Grid) {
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
}
