//! Sessions: a row extends one, begins one, or bridges two.

use super::key_cells::KeyCells;
use super::per_key::Placer;
use super::seam::Context;
use crate::Result;
use crate::aggregate::Slot;
use crate::engine::block::Block;
use crate::engine::slots::Cell;
use crate::key::KeyId;
use crate::prefetch::AHEAD;
use crate::watermark::NEVER;
use crate::window::{Hint, Search, Window};

pub(super) struct Sessions {
    gap: i64,
    /// Where each row of a block belongs in its key's tree. It is empty unless keys have very many sessions.
    hints: Vec<Hint<Cell>>,
}

impl Sessions {
    pub fn new(gap: i64) -> Self {
        Self { gap, hints: vec![] }
    }

    /// Searches for all rows together, since each search waits for memory at every level.
    fn search(&mut self, cells: &KeyCells, block: &Block<'_>) {
        const SAMPLE: usize = 8;
        let tree = |key: &KeyId| cells.open(*key).tree();
        self.hints.clear();
        if block.is_in_order() || block.keys.iter().take(SAMPLE).all(|key| tree(key).is_none()) {
            return;
        }
        let mut searches: Vec<_> =
            block.keys.iter().map(|key| tree(key).map_or(Search::NONE, |tree| tree.begin_search())).collect();
        let levels = searches.iter().map(|search| search.levels_left()).max().unwrap_or(0);
        for level in (1..levels).rev() {
            for (search, instant) in searches.iter_mut().zip(block.instants) {
                search.descend_to(level, instant.saturating_add(self.gap));
            }
        }
        for (index, (key, instant)) in block.keys.iter().zip(block.instants).enumerate() {
            // The lowest branches are too many for the cache.
            if let Some(ahead) = searches.get(index + AHEAD) {
                ahead.prefetch();
            }
            let mut search = searches[index];
            search.descend_to(0, instant.saturating_add(self.gap));
            self.hints.push(tree(key).map_or(Hint::NONE, |tree| tree.end_search(search)));
        }
    }

    /// Turns to the page of the row at `index`, and asks for those of the rows that follow: first for a page's start,
    /// then for all of it, and once that is here, for its neighbour.
    #[inline(always)]
    fn turn_to(&self, cells: &mut KeyCells, block: &Block<'_>, index: usize) {
        const STAGE: usize = 4;
        if index.is_multiple_of(STAGE) {
            for hint in self.hints.iter().skip(index + 4 * STAGE).take(STAGE) {
                hint.prefetch_start();
            }
        }
        if let Some(hint) = self.hints.get(index + 3 * STAGE) {
            hint.prefetch();
        }
        let soon = index + STAGE;
        if let Some(&hint) = self.hints.get(soon)
            && let Some(tree) = cells.open(block.keys[soon]).tree()
        {
            tree.prefetch_previous(hint, block.instants[soon]);
        }
        cells.turn_to(block.keys[index], self.hints[index]);
    }
}

/// Places a row that is kept.
#[inline(always)]
fn claim(cells: &mut KeyCells, block: &Block<'_>, index: usize, context: &mut Context) -> Slot {
    let claim = context.windower.first_window(block.instants[index]);
    cells.slot_in_session(block.keys[index], claim, block.row(index), block.position(index), context)
}

/// Places any row, by the whole of the rules.
#[inline(always)]
fn place_row(cells: &mut KeyCells, block: &Block<'_>, index: usize, context: &mut Context) -> Slot {
    let key = block.keys[index];
    let instant = block.instants[index];
    let clock = cells.clock(key);
    // A row in no session has no window to wait for it, so it is late as soon as its own instant has passed.
    let holding = || cells.open(key).last_starting_before(instant + 1).map(|(session, _)| session.end);
    let is_late = !block.keeps_all() && block.is_late(index, clock, holding().unwrap_or(instant).max(instant + 1));
    // What this row closes has ended by its own time, or else it was closed before.
    let mark = block.mark_after(index, clock);
    let ends_a_session = mark != NEVER && cells.seal_key(block, index, mark, context);
    cells.advance_clock(key, instant);
    let slot = match is_late {
        true => context.reject(block, index, clock, instant + 1),
        false if block.is_passed_over(index) => context.pass_over(block, index, clock),
        false => claim(cells, block, index, context),
    };
    let first = || cells.open(key).front().map(|(session, _)| session);
    let rule = &block.round.rule;
    let mut due = rule.key_lag.and_then(|_| first()).map_or(i64::MAX, |first| rule.key_clock_closing(first.end));
    if context.heartbeats.is_some() {
        // Until the watermark has reached the key's first session, a row can begin an earlier one.
        let start = first().map_or(i64::MAX, |first| first.start);
        if ends_a_session || block.mark_before(index, clock) < start {
            context.tell(block, index, Window::new(start.min(mark), mark.saturating_add(1)));
        }
        if mark < start {
            due = NEVER;
        }
    }
    cells.set_due(key, due);
    if cells.open(key).is_empty() {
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
        self.search(cells, block);
        if !self.hints.is_empty() && block.keeps_all() && block.closes_nothing() && context.heartbeats.is_none() {
            for (index, slot) in slots.iter_mut().enumerate() {
                self.turn_to(cells, block, index);
                cells.advance_clock(block.keys[index], block.instants[index]);
                *slot = claim(cells, block, index, context);
            }
            return Ok(());
        }
        let mut index = 0;
        loop {
            if self.hints.is_empty() {
                index = cells.place_usual(block, index, slots, Some(self.gap));
            }
            let Some(slot) = slots.get_mut(index) else { return Ok(()) };
            if !self.hints.is_empty() {
                self.turn_to(cells, block, index);
            }
            *slot = place_row(cells, block, index, context);
            index += 1;
        }
    }
}
