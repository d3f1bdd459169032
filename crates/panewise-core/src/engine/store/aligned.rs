//! Windows on a grid that close for all keys at once: by the stream's clock, or at the end.
//!
//! A pane owns its cells, in the order of their first rows. That is the order of the output, so a
//! pane is handed over as it is. No key has a clock, a timer or a list, and rows in no order cost
//! no sorting but that of the panes themselves.

use std::cmp::Ordering;
use std::ops::Range;

use super::pane_cells::PaneCells;
use super::panes::{NO_PANE, PaneId, Panes};
use super::seam::{CACHED_KEYS, Context, SavedKey, Store};
use crate::Result;
use crate::aggregate::{Slot, TRASH};
use crate::engine::block::Block;
use crate::engine::outlet::Outlet;
use crate::engine::round::Round;
use crate::engine::slots::{Cell, Slots};
use crate::huge;
use crate::key::KeyId;
use crate::prefetch::{AHEAD, prefetch};
use crate::threads::Threads;
use crate::watermark::NEVER;
use crate::window::{Pane, Window};

/// Rows in one pane are worth a loop of their own from this many on. After fewer, the next
/// `SCATTERED` rows are taken to be out of order.
const SHORTEST_RUN: usize = 32;
const SCATTERED: usize = 1024;

/// The latest pane in which a key has a cell. A row of it or of a later one needs no search.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Newest {
    pane_start: i64,
    slot: Slot,
}

impl Newest {
    const NONE: Self = Self { pane_start: NEVER, slot: TRASH };

    /// Begins the key's cell in `pane`, which is later than all that it has.
    #[inline(always)]
    fn begin(&mut self, pane: &mut PaneCells, key: KeyId, cell: Cell) {
        pane.push(key, cell);
        *self = Self { pane_start: pane.window().start, slot: cell.slot };
    }
}

/// Places rows that are not late in the last pane of all. With many keys, whether a row begins a cell
/// cannot be predicted, so those that do are first listed without a branch.
fn place_in_last(
    pane: &mut PaneCells,
    newest: &mut [Newest],
    block: &Block<'_>,
    rows: Range<usize>,
    placed: &mut [Slot],
    slots: &mut Slots,
) {
    let pane_start = pane.window().start;
    let keys = &block.keys[rows.clone()];
    let placed = &mut placed[rows.clone()];
    if newest.len() <= CACHED_KEYS {
        for ((index, &key), slot) in rows.zip(keys).zip(placed) {
            let newest = &mut newest[key as usize];
            if { newest.pane_start } != pane_start {
                std::hint::cold_path();
                newest.begin(pane, key, slots.new_cell(block.row(index)));
            }
            *slot = newest.slot;
        }
        return;
    }
    // Until the last loop, `placed` is room for that list. A store to a place that depends on `newest` would
    // keep its misses of the cache from overlapping, so marking and listing are two passes.
    for (at, (&key, is_new)) in keys.iter().zip(&mut *placed).enumerate() {
        prefetch(keys.get(at + 2 * AHEAD).and_then(|&ahead| newest.get(ahead as usize)));
        let newest = &mut newest[key as usize];
        *is_new = u32::from({ newest.pane_start } != pane_start);
        newest.pane_start = pane_start;
    }
    let mut count = 0;
    for at in 0..placed.len() {
        let is_new = placed[at];
        placed[count] = at as u32;
        count += is_new as usize;
    }
    for &at in &placed[..count] {
        let key = keys[at as usize];
        newest[key as usize].begin(pane, key, slots.new_cell(block.row(rows.start + at as usize)));
    }
    for (slot, &key) in placed.iter_mut().zip(keys) {
        *slot = newest[key as usize].slot;
    }
}

/// A pane that is being handed over.
struct Leaving {
    window: Window,
    cells: std::vec::IntoIter<(KeyId, Cell)>,
}

impl Leaving {
    fn new(mut pane: PaneCells, outlet: &Outlet) -> Self {
        // After a restore, its cells are by key. A series finds its own order.
        if !outlet.has_series() {
            pane.sort(outlet.ties());
        }
        Self { window: pane.window(), cells: pane.into_cells().into_iter() }
    }
}

#[derive(Default)]
pub(super) struct Aligned {
    panes: Panes,
    /// By key.
    newest: Vec<Newest>,
    leaving: Option<Leaving>,
    /// The start of the pane of each row that is scattered.
    starts: Vec<i64>,
    /// The pane of each row that is looked up.
    row_panes: Vec<PaneId>,
    /// The rows whose cells were not found, or that may have to be dropped.
    missed: Vec<u32>,
}

impl Aligned {
    /// Rows that all lie in `pane`.
    fn place_run(
        &mut self,
        block: &Block<'_>,
        rows: Range<usize>,
        pane: Pane,
        slots: &mut [Slot],
        context: &mut Context,
    ) {
        if !pane.in_a_window() {
            for index in rows {
                slots[index] = context.skip(block, index, NEVER);
            }
            return;
        }
        let is_last = !self.panes.has_later(pane.span.start);
        let id = self.panes.find_or_open(pane.up_to_first_end());
        if is_last && block.keeps_all() {
            return place_in_last(self.panes.get_mut(id), &mut self.newest, block, rows, slots, &mut context.slots);
        }
        // Where other panes follow, a key's newest cell says little, and among many keys it misses the cache.
        if block.keeps_all() && self.newest.len() > CACHED_KEYS && rows.len() >= SHORTEST_RUN {
            self.row_panes.clear();
            self.row_panes.resize(rows.len(), id);
            return self.place_by_index(block, rows, slots, context);
        }
        for index in rows {
            prefetch(block.keys.get(index + AHEAD).and_then(|&ahead| self.newest.get(ahead as usize)));
            slots[index] = self.place_row(block, index, id, TRASH, context);
        }
    }

    /// Rows that jump from pane to pane.
    fn place_scattered(&mut self, block: &Block<'_>, rows: Range<usize>, slots: &mut [Slot], context: &mut Context) {
        context.windower.pane_ids(&block.instants[rows.clone()], &mut self.starts);
        self.panes.glance(&self.starts, &mut self.row_panes);
        self.place_by_index(block, rows, slots, context);
    }

    /// Rows whose panes are in `row_panes`. Most have a cell already, which is found without a branch.
    fn place_by_index(&mut self, block: &Block<'_>, rows: Range<usize>, slots: &mut [Slot], context: &mut Context) {
        let keys = &block.keys[rows.clone()];
        self.panes.find_cells(&self.row_panes, keys, &mut slots[rows.clone()]);
        let mut missed = std::mem::take(&mut self.missed);
        missed.resize(rows.len() + 1, 0);
        let may_drop = !block.keeps_all();
        let mut count = 0;
        for (at, &slot) in (0..).zip(&slots[rows.clone()]) {
            missed[count] = at;
            count += usize::from((slot == TRASH) | may_drop);
        }
        for (number, &at) in missed[..count].iter().enumerate() {
            if let Some(&ahead) = missed[..count].get(number + AHEAD) {
                prefetch(self.newest.get(keys[ahead as usize] as usize));
                prefetch(self.panes.all().get(self.row_panes[ahead as usize] as usize));
            }
            let index = rows.start + at as usize;
            let mut id = self.row_panes[at as usize];
            if id == NO_PANE {
                let pane = context.windower.pane(block.instants[index]);
                if !pane.in_a_window() {
                    slots[index] = context.skip(block, index, NEVER);
                    continue;
                }
                id = self.panes.find_or_open(pane.up_to_first_end());
            }
            slots[index] = self.place_row(block, index, id, slots[index], context);
        }
        self.missed = missed;
    }

    /// Places any row of the pane `id`, by the whole of the rules. `found` is its key's slot there, if that is known.
    #[inline(always)]
    fn place_row(&mut self, block: &Block<'_>, index: usize, id: PaneId, found: Slot, context: &mut Context) -> Slot {
        let window = self.panes.all()[id as usize].window();
        if block.is_late(index, NEVER, window.end) {
            return context.reject(block, index, NEVER, window.end);
        }
        if block.is_passed_over(index) {
            return context.pass_over(block, index, NEVER);
        }
        if found != TRASH {
            return found;
        }
        let key = block.keys[index];
        let newest = &mut self.newest[key as usize];
        let mut begin = || context.slots.new_cell(block.row(index));
        match window.start.cmp(&{ newest.pane_start }) {
            Ordering::Less => return self.panes.slot_or_begin(id, key, block.key_limit, begin),
            Ordering::Equal => {}
            Ordering::Greater => newest.begin(self.panes.get_mut(id), key, begin()),
        }
        newest.slot
    }
}

impl Store for Aligned {
    fn place(&mut self, block: &Block<'_>, slots: &mut [Slot], context: &mut Context) -> Result<()> {
        huge::resize_with(&mut self.newest, block.key_limit, || Newest::NONE);
        let mut start = 0;
        while start < block.len() {
            let pane = context.windower.pane(block.instants[start]);
            let mut end = start + block.run_within(pane.span, start);
            if end - start >= SHORTEST_RUN || end == block.len() || block.is_in_order() {
                self.place_run(block, start..end, pane, slots, context);
            } else {
                end = block.len().min(start + SCATTERED);
                self.place_scattered(block, start..end, slots, context);
            }
            start = end;
        }
        Ok(())
    }

    fn seal(&mut self, round: &Round, mark: i64, mut most: usize, context: &mut Context) {
        while most > 0 {
            let Some(Leaving { window, cells }) = self.leaving.as_mut().filter(|leaving| leaving.cells.len() > 0)
            else {
                self.leaving = self.panes.close_first(mark).map(|pane| Leaving::new(pane, &context.outlet));
                if self.leaving.is_none() {
                    return;
                }
                continue;
            };
            let cause = round.cause_by_stream(window.end);
            let count = most.min(cells.len());
            for _ in 0..count {
                let Some((key, cell)) = cells.next() else { break };
                context.outlet.expect(|ahead| cells.as_slice().get(ahead).map(|(key, _)| *key));
                let ahead = cells.as_slice().get(2 * AHEAD).map(|&(key, _)| key);
                if let Some(ahead) = ahead {
                    context.outlet.ties().prefetch(ahead);
                }
                context.seal(key, *window, cell, cause);
                if context.is_flushing {
                    continue;
                }
                prefetch(ahead.and_then(|ahead| self.newest.get(ahead as usize)));
                let newest = &mut self.newest[key as usize];
                if { newest.pane_start } == window.start {
                    *newest = Newest::NONE;
                    context.outlet.note_idle(key);
                }
            }
            most -= count;
        }
    }

    fn first_end(&self) -> Option<i64> {
        let leaving = self.leaving.as_ref().filter(|leaving| leaving.cells.len() > 0);
        leaving.map(|leaving| leaving.window.end).or_else(|| self.panes.first_end())
    }

    fn evict(&mut self, keys: &[KeyId], round: &Round, context: &mut Context) {
        let mut chosen = vec![false; self.newest.len()];
        for &key in keys {
            chosen[key as usize] = true;
            self.newest[key as usize] = Newest::NONE;
        }
        self.panes.for_each_unindexed(|pane| {
            let window = pane.window();
            for (key, cell) in pane.extract(|key| chosen[key as usize]) {
                context.seal(key, window, cell, round.cause_by_stream(window.end));
            }
        });
    }

    fn reorder(&mut self, outlet: &Outlet, threads: Threads) -> Result<()> {
        if outlet.has_series() {
            return Ok(());
        }
        let ties = outlet.ties();
        let sort = |pane: &mut PaneCells| {
            pane.sort(ties);
            Ok(())
        };
        threads.try_map(self.panes.unindexed_mut(), sort).map(drop)
    }

    fn closes_keys_together(&self) -> bool {
        true
    }

    fn holds(&self, key: KeyId) -> bool {
        let Newest { pane_start, .. } = self.newest[key as usize];
        pane_start != NEVER
    }

    fn for_each_cell(&self, visit: &mut dyn FnMut(KeyId, Window, Cell)) {
        for pane in self.panes.all() {
            for &(key, cell) in pane.cells() {
                visit(key, pane.window(), cell);
            }
        }
    }

    fn load(&mut self, key: KeyId, _: SavedKey, cells: &[(Window, Cell)], _: i64) {
        self.newest.resize(self.newest.len().max(key as usize + 1), Newest::NONE);
        for &(window, cell) in cells {
            let id = self.panes.find_or_open(window);
            self.newest[key as usize].begin(self.panes.get_mut(id), key, cell);
        }
    }

    fn bytes(&self) -> usize {
        self.newest.capacity() * size_of::<Newest>() + self.panes.bytes()
    }
}
