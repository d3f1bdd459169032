//! Sessions: a row extends one, begins one, or joins two.

use super::{Block, Row};
use crate::aggregate::{Slot, TRASH};
use crate::engine::shard::{Event, EventKind, Shard};
use crate::engine::state::{Cell, Key};
use crate::prefetch::AHEAD;
use crate::window::Window;

impl Shard {
    pub(super) fn assign_sessions(&mut self, block: &mut Block<'_>, gap: i64) {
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
}
