//! Windows on a grid that each key closes by its own clock.
//!
//! The usual row goes to its key's newest pane. The row that takes a key past the end of a window
//! seals its panes there and then, so the outlet's queue is already in the order of the output.

use super::key_cells::KeyCells;
use super::per_key::Placer;
use super::seam::{Context, SavedKey};
use super::updates::Updates;
use crate::Result;
use crate::aggregate::{Slot, TRASH};
use crate::engine::block::Block;
use crate::engine::round::Round;
use crate::key::KeyId;
use crate::plan::Plan;
use crate::window::Pane;

pub(super) struct Keyed {
    updates: Option<Updates>,
    /// The start of the pane of each row of a block that is out of order.
    starts: Vec<i64>,
}

impl Keyed {
    pub fn new(plan: &Plan, reports_by_row: bool) -> Self {
        Self { updates: Updates::new(plan, reports_by_row), starts: vec![] }
    }
}

/// Places any row, by the whole of the rules. It lies in `pane`.
#[inline(always)]
fn place_row(cells: &mut KeyCells, block: &Block<'_>, index: usize, pane: Pane, context: &mut Context) -> Slot {
    let key = block.keys[index];
    let instant = block.instants[index];
    let row = block.row(index);
    let clock = cells.clock(key);
    let rule = block.round.rule;
    let is_due = cells.advance_clock(key, instant);
    let mark = rule.key_mark(clock.max(instant));
    // Sealing first leaves the usual key one cell, which needs no list. Only early emission can
    // close the row's own pane, and that must have the row.
    if is_due {
        cells.seal_key(block, index, mark.min(pane.first.end - 1), context);
    }
    let slot = if !pane.in_a_window() {
        context.skip(block, index, clock)
    } else if block.is_late(index, clock, pane.first.end) {
        context.reject(block, index, clock, pane.first.end)
    } else if block.is_passed_over(index) {
        context.pass_over(block, index, clock)
    } else {
        cells.slot_in_pane(key, pane, row, context)
    };
    if is_due {
        cells.seal_key(block, index, mark, context);
        let mut due = i64::MAX;
        if rule.key_lag.is_some() {
            let at_mark = if pane.span.holds(mark) { pane } else { context.windower.pane(mark) };
            due = rule.key_clock_closing(at_mark.first.end);
            context.outlet.advance(key, mark, row);
            context.tell(block, index, at_mark.first);
        }
        cells.set_due(key, due);
        if cells.open(key).is_empty() {
            context.outlet.note_idle(key);
        }
    }
    slot
}

impl Placer for Keyed {
    fn place(
        &mut self,
        cells: &mut KeyCells,
        block: &Block<'_>,
        slots: &mut [Slot],
        context: &mut Context,
    ) -> Result<()> {
        if cells.is_scattered() && !block.is_in_order() {
            context.windower.pane_ids(block.instants, &mut self.starts);
            cells.prefetch_panes(block.keys, &self.starts);
        }
        let Some(updates) = &mut self.updates else {
            let mut index = 0;
            loop {
                index = cells.place_usual(block, index, slots, None);
                let Some(&instant) = block.instants.get(index) else { return Ok(()) };
                slots[index] = place_row(cells, block, index, context.windower.pane(instant), context);
                index += 1;
            }
        };
        for (index, (&key, &instant)) in block.keys.iter().zip(block.instants).enumerate() {
            let pane = context.windower.pane(instant);
            updates.before_row(cells, block, index, context);
            slots[index] = place_row(cells, block, index, pane, context);
            if slots[index] != TRASH {
                updates.note_change(key, pane.first, block.round.now);
            }
            updates.after_row(cells, block, index, context);
        }
        Ok(())
    }

    fn report(&mut self, cells: &KeyCells, since: i64, round: &Round, context: &mut Context) {
        if let Some(updates) = &mut self.updates {
            updates.report_older(cells, since, round, context);
        }
    }

    fn forget(&mut self, key: KeyId) {
        if let Some(updates) = &mut self.updates {
            updates.forget(key);
        }
    }

    fn save(&self, key: KeyId) -> SavedKey {
        let unreported = self.updates.iter().flat_map(|updates| updates.unreported(key)).collect();
        SavedKey { unreported, ..SavedKey::default() }
    }

    fn load(&mut self, key: KeyId, saved: SavedKey, now: i64) {
        if let Some(updates) = &mut self.updates {
            for window in saved.unreported {
                updates.note_change(key, window, now);
            }
        }
    }

    fn bytes(&self) -> usize {
        self.updates.as_ref().map_or(0, Updates::bytes)
    }
}
