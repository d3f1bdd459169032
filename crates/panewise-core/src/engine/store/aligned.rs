//! Windows on a grid that close for all keys at once: by the stream's clock, or at the end.
//!
//! A pane owns its cells, in the order of their first rows. That is the order of the output, so a
//! pane is handed over as it is. No key has a clock, a timer or a list, and rows in no order cost
//! no sorting but that of the panes themselves.

use std::cmp::Ordering;
use std::ops::Range;

use super::pane_cells::PaneCells;
use super::panes::{PaneId, Panes};
use super::seam::{CACHED_KEYS, Context, SavedKey, Store};
use crate::Result;
use crate::aggregate::{Slot, TRASH};
use crate::engine::block::Block;
use crate::engine::outlet::Outlet;
use crate::engine::round::Round;
use crate::engine::slots::{Cell, Slots};
use crate::huge;
use crate::key::KeyId;
use crate::prefetch::{AHEAD, prefetch, prefetch_all};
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

    /// The slot of the key, which is that of the row at `index`, in `pane`.
    #[inline(always)]
    fn slot_in(&mut self, pane: &mut PaneCells, block: &Block<'_>, index: usize, slots: &mut Slots) -> Slot {
        let key = block.keys[index];
        let pane_start = pane.window().start;
        let order = pane_start.cmp(&{ self.pane_start });
        match order {
            Ordering::Equal => return self.slot,
            Ordering::Less if let Some(slot) = pane.slot(key, block.key_limit) => return slot,
            _ => {}
        }
        let cell = slots.new_cell(block.row(index));
        pane.push(key, cell);
        if order == Ordering::Greater {
            *self = Self { pane_start, slot: cell.slot };
        }
        cell.slot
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
                newest.slot_in(pane, block, index, slots);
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
        let cell = slots.new_cell(block.row(rows.start + at as usize));
        pane.push(key, cell);
        newest[key as usize].slot = cell.slot;
    }
    for (slot, &key) in placed.iter_mut().zip(keys) {
        *slot = newest[key as usize].slot;
    }
}

/// The same for a pane that others follow, where a key's newest cell says little. The pane's index finds most rows.
fn place_in_earlier(
    pane: &mut PaneCells,
    newest: &mut [Newest],
    block: &Block<'_>,
    rows: Range<usize>,
    placed: &mut [Slot],
    slots: &mut Slots,
) {
    pane.find_all(&block.keys[rows.clone()], block.key_limit, &mut placed[rows.clone()]);
    let mut missed = vec![0; rows.len() + 1];
    let mut count = 0;
    for index in rows {
        missed[count] = index as u32;
        count += usize::from(placed[index] == TRASH);
    }
    missed.truncate(count);
    let key_of = |index: u32| block.keys[index as usize] as usize;
    for (number, &index) in missed.iter().enumerate() {
        prefetch(missed.get(number + AHEAD).and_then(|&ahead| newest.get(key_of(ahead))));
        placed[index as usize] = newest[key_of(index)].slot_in(pane, block, index as usize, slots);
    }
}

/// A pane that is being handed over.
struct Leaving {
    window: Window,
    cells: std::vec::IntoIter<(KeyId, Cell)>,
}

impl Leaving {
    /// Empties `pane`.
    fn new(pane: &mut PaneCells, outlet: &Outlet) -> Self {
        // After a restore, its cells are by key. A series finds its own order.
        if !outlet.has_series() {
            pane.sort(outlet.ties());
        }
        Self { window: pane.window(), cells: pane.take().into_iter() }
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
    /// And that pane, if it is open.
    known: Vec<Option<PaneId>>,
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
        let cells = self.panes.get_or_open(Window::new(pane.span.start, pane.first.end));
        let newest = &mut self.newest[..];
        if is_last && block.keeps_all() {
            return place_in_last(cells, newest, block, rows, slots, &mut context.slots);
        }
        if block.keeps_all() && newest.len() > CACHED_KEYS && rows.len() >= SHORTEST_RUN {
            return place_in_earlier(cells, newest, block, rows, slots, &mut context.slots);
        }
        for index in rows {
            prefetch(block.keys.get(index + AHEAD).and_then(|&ahead| newest.get(ahead as usize)));
            slots[index] = match block.is_late(index, NEVER, pane.first.end) {
                true => context.reject(block, index, NEVER, pane.first.end),
                false if block.is_passed_over(index) => context.pass_over(block, index, NEVER),
                false => newest[block.keys[index] as usize].slot_in(cells, block, index, &mut context.slots),
            };
        }
    }

    /// Rows that jump from pane to pane.
    fn place_scattered(&mut self, block: &Block<'_>, rows: Range<usize>, slots: &mut [Slot], context: &mut Context) {
        let mut starts = std::mem::take(&mut self.starts);
        context.windower.pane_ids(&block.instants[rows.clone()], &mut starts);
        // Most rows have a cell already. Passes without a branch find those, so their misses of the cache overlap.
        let mut known = std::mem::take(&mut self.known);
        known.clear();
        self.panes.index();
        let panes = self.panes.all();
        let are_cached = panes.len() <= CACHED_KEYS;
        known.extend(starts.iter().zip(&block.keys[rows.clone()]).map(|(&start, &key)| {
            let id = self.panes.indexed(start)?;
            match are_cached {
                true => panes[id as usize].prefetch(key),
                false => prefetch_all(std::slice::from_ref(&panes[id as usize])),
            }
            Some(id)
        }));
        for ((slot, pane), &key) in slots[rows.clone()].iter_mut().zip(&known).zip(&block.keys[rows.clone()]) {
            *slot = pane.map_or(TRASH, |pane| panes[pane as usize].indexed_slot(key));
        }
        let keeps_all = block.keeps_all();
        for ((index, start), pane) in rows.zip(&starts).zip(&known) {
            if keeps_all && slots[index] != TRASH {
                continue;
            }
            let cells = pane.map(|pane| &mut self.panes.all_mut()[pane as usize]);
            let is_kept = |end| keeps_all || !(block.is_late(index, NEVER, end) || block.is_passed_over(index));
            let Some(cells) = cells.filter(|cells| is_kept(cells.window().end)) else {
                self.place_run(block, index..index + 1, context.windower.pane(*start), slots, context);
                continue;
            };
            let key = block.keys[index];
            slots[index] = cells
                .slot(key, block.key_limit)
                .unwrap_or_else(|| self.newest[key as usize].slot_in(cells, block, index, &mut context.slots));
        }
        self.starts = starts;
        self.known = known;
    }
}

impl Store for Aligned {
    fn place(&mut self, block: &Block<'_>, slots: &mut [Slot], context: &mut Context) -> Result<()> {
        huge::resize_with(&mut self.newest, block.key_limit, || Newest::NONE);
        let mut start = 0;
        while start < block.len() {
            let pane = context.windower.pane(block.instants[start]);
            let mut end = start + pane.span.leading(&block.instants[start..]);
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
        self.panes.for_each(|pane| {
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
        threads.try_map(self.panes.all_mut(), sort).map(drop)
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
            self.panes.get_or_open(window).push(key, cell);
            self.newest[key as usize] = Newest { pane_start: window.start, slot: cell.slot };
        }
    }

    fn bytes(&self) -> usize {
        self.newest.capacity() * size_of::<Newest>() + self.panes.bytes()
    }
}
