//! A store in which each key has its own cells, from nothing but a rule for placing rows in them.

use super::key_cells::KeyCells;
use super::seam::{Context, SavedKey, Store};
use crate::Result;
use crate::aggregate::Slot;
use crate::engine::block::Block;
use crate::engine::outlet::Outlet;
use crate::engine::round::Round;
use crate::engine::slots::Cell;
use crate::key::KeyId;
use crate::prefetch::prefetch;
use crate::threads::Threads;
use crate::window::Window;

/// The methods are those of [`Store`], for whatever the rule keeps besides clocks and cells.
pub(super) trait Placer: Send + 'static {
    fn place(
        &mut self,
        cells: &mut KeyCells,
        block: &Block<'_>,
        slots: &mut [Slot],
        context: &mut Context,
    ) -> Result<()>;

    fn report(&mut self, _cells: &KeyCells, _since: i64, _round: &Round, _context: &mut Context) {}

    fn forget(&mut self, _key: KeyId) {}

    fn save(&self, _key: KeyId) -> SavedKey {
        SavedKey::default()
    }

    fn load(&mut self, _key: KeyId, _saved: SavedKey, _now: i64) {}

    fn bytes(&self) -> usize {
        0
    }
}

pub(super) fn per_key(placer: impl Placer) -> Box<dyn Store> {
    Box::new(PerKey { cells: KeyCells::new(), placer })
}

struct PerKey<P> {
    cells: KeyCells,
    placer: P,
}

impl<P: Placer> Store for PerKey<P> {
    fn place(&mut self, block: &Block<'_>, slots: &mut [Slot], context: &mut Context) -> Result<()> {
        self.cells.grow(block.key_limit);
        self.placer.place(&mut self.cells, block, slots, context)
    }

    fn seal(&mut self, round: &Round, mark: i64, most: usize, context: &mut Context) {
        self.cells.seal_due(round, mark, most, context);
    }

    fn evict(&mut self, keys: &[KeyId], round: &Round, context: &mut Context) {
        self.cells.forget_panes();
        for &key in keys {
            while let Some((window, cell)) = self.cells.take_first(key) {
                context.seal(key, window, cell, round.cause_by_stream(window.end));
            }
        }
    }

    fn reorder(&mut self, _: &Outlet, _: Threads) -> Result<()> {
        self.cells.reorder();
        Ok(())
    }

    fn report(&mut self, since: i64, round: &Round, context: &mut Context) {
        self.placer.report(&self.cells, since, round, context);
    }

    fn prefetch(&self, keys: &[KeyId]) {
        for &key in keys {
            prefetch(Some(self.cells.open(key)));
        }
    }

    fn holds(&self, key: KeyId) -> bool {
        !self.cells.open(key).is_empty()
    }

    fn clock(&self, key: KeyId) -> i64 {
        self.cells.clock(key)
    }

    fn first_start(&self, key: KeyId) -> Option<i64> {
        self.cells.open(key).front().map(|(window, _)| window.start)
    }

    fn first_session_start(&mut self) -> Option<i64> {
        self.cells.first_session_start()
    }

    fn forget(&mut self, keys: &[KeyId]) {
        for &key in keys {
            self.cells.reset(key);
            self.placer.forget(key);
        }
    }

    fn for_each_cell(&self, visit: &mut dyn FnMut(KeyId, Window, Cell)) {
        for (key, open) in self.cells.iter() {
            for (window, &cell) in open.iter() {
                visit(key, window, cell);
            }
        }
    }

    fn save(&self, key: KeyId) -> SavedKey {
        SavedKey { clock: self.cells.clock(key), ..self.placer.save(key) }
    }

    fn load(&mut self, key: KeyId, saved: SavedKey, cells: &[(Window, Cell)], now: i64) {
        self.cells.grow(key as usize + 1);
        self.cells.advance_clock(key, saved.clock);
        for &(window, cell) in cells {
            self.cells.put(key, window, cell);
        }
        self.placer.load(key, saved, now);
    }

    fn bytes(&self) -> usize {
        self.cells.bytes() + self.placer.bytes()
    }
}
