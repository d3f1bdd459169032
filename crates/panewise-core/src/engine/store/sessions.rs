//! Sessions: a row extends one, begins one, or bridges two.

use super::key_cells::KeyCells;
use super::per_key::Placer;
use super::seam::Context;
use crate::Result;
use crate::aggregate::Slot;
use crate::engine::block::Block;
use crate::watermark::NEVER;
use crate::window::Window;

pub(super) struct Sessions {
    gap: i64,
}

impl Sessions {
    pub fn new(gap: i64) -> Self {
        Self { gap }
    }
}

/// Places any row, by the whole of the rules.
fn place_row(cells: &mut KeyCells, block: &Block<'_>, index: usize, context: &mut Context) -> Slot {
    let key = block.keys[index];
    let instant = block.instants[index];
    let row = block.row(index);
    let clock = cells.clock(key);
    // A row in no session has no window to wait for it, so it is late as soon as its own instant has passed.
    let holding = || cells.open(key).last_starting_before(instant + 1).map(|(session, _)| session.end);
    let is_late = !block.keeps_all() && block.is_late(index, clock, holding().unwrap_or(instant).max(instant + 1));
    // What this row closes has ended by its own time, or else it was closed before.
    let mark = block.mark_after(index, clock);
    let ends_a_session = cells.open(key).front().is_some_and(|(session, _)| session.end <= mark);
    cells.seal_key(block, index, mark, context);
    cells.advance_clock(key, instant);
    let slot = match is_late {
        true => context.reject(block, index, clock, instant + 1),
        false if block.is_passed_over(index) => context.pass_over(block, index, clock),
        false => cells.slot_in_session(key, context.windower.pane(instant).first, row, block.position(index), context),
    };
    let first = cells.open(key).front().map(|(session, _)| session);
    let mut due = first.map_or(i64::MAX, |first| block.round.rule.key_clock_closing(first.end));
    if context.heartbeats.is_some() {
        // Until the watermark has reached the key's first session, a row can begin an earlier one.
        let start = first.map_or(i64::MAX, |first| first.start);
        if ends_a_session || block.mark_before(index, clock) < start {
            context.tell(block, index, Window::new(start.min(mark), mark.saturating_add(1)));
        }
        if mark < start {
            due = NEVER;
        }
    }
    cells.set_due(key, due);
    if first.is_none() {
        context.outlet.note_idle(key);
    }
    slot
}

impl Placer for Sessions {
    fn place(
        &mut self,
        cells: &mut KeyCells,
        block: &Block<'_>,
        slots: &mut [Slot],
        context: &mut Context,
    ) -> Result<()> {
        let mut index = 0;
        loop {
            index = cells.place_usual(block, index, slots, Some(self.gap));
            let Some(slot) = slots.get_mut(index) else { return Ok(()) };
            *slot = place_row(cells, block, index, context);
            index += 1;
        }
    }
}
