//! What a store does, and what it is given to do it with.

use std::sync::Arc;

use crate::Result;
use crate::aggregate::{Between, Slot, TRASH};
use crate::engine::between::RowsBetween;
use crate::engine::block::Block;
use crate::engine::heartbeat::Heartbeats;
use crate::engine::late::Late;
use crate::engine::outlet::Outlet;
use crate::engine::round::{Cause, Round};
use crate::engine::slots::{Cell, Slots};
use crate::engine::stats::LeftOut;
use crate::key::KeyId;
use crate::plan::Plan;
use crate::threads::Threads;
use crate::watermark::NEVER;
use crate::window::{Window, Windower};

/// So few keys stay in the cache, and any work to hide their misses would only cost.
pub(super) const CACHED_KEYS: usize = 4096;

/// A cell's window, here, is from its start to the end of the first window that holds it: the time
/// at which it can take no more rows.
pub(in crate::engine) trait Store: Send {
    /// Gives each row its slot, and seals the cells that the rows themselves complete.
    fn place(&mut self, block: &Block<'_>, slots: &mut [Slot], context: &mut Context) -> Result<()>;

    /// Seals up to `most` of the cells that end by the stream's watermark `mark`, in closing order.
    fn seal(&mut self, round: &Round, mark: i64, most: usize, context: &mut Context);

    /// The least end of a cell that it has not sealed, if it can tell at once and has any.
    fn first_end(&self) -> Option<i64> {
        None
    }

    /// Seals all cells of `keys`, which are in order.
    fn evict(&mut self, keys: &[KeyId], round: &Round, context: &mut Context);

    /// Is told that windows which close together have a new order.
    fn reorder(&mut self, outlet: &Outlet, threads: Threads) -> Result<()>;

    /// Reports the windows of the keys that changed at or before the wall time `since`.
    fn report(&mut self, _since: i64, _round: &Round, _context: &mut Context) {}

    /// Whether a window that closes is likely to leave most keys with nothing.
    fn closes_keys_together(&self) -> bool {
        false
    }

    /// Is told that it will be asked about each of `keys` next.
    fn prefetch(&self, _keys: &[KeyId]) {}

    /// Whether the key has an open cell.
    fn holds(&self, key: KeyId) -> bool;

    /// The key's own clock, or `NEVER` if that decides nothing here.
    fn clock(&self, _key: KeyId) -> i64 {
        NEVER
    }

    /// Where the key's first open cell starts, if keys have their own.
    fn first_start(&self, _key: KeyId) -> Option<i64> {
        None
    }

    /// The same among all keys, for sessions whose frontier is told.
    fn first_session_start(&mut self) -> Option<i64> {
        None
    }

    /// Is told that the ids of `keys`, which have no cells, will be other keys'.
    fn forget(&mut self, _keys: &[KeyId]) {}

    fn for_each_cell(&self, visit: &mut dyn FnMut(KeyId, Window, Cell));

    fn save(&self, _key: KeyId) -> SavedKey {
        SavedKey::default()
    }

    /// `cells` are in order of time.
    fn load(&mut self, key: KeyId, saved: SavedKey, cells: &[(Window, Cell)], now: i64);

    fn bytes(&self) -> usize;
}

/// What a snapshot holds of a key in a store, besides its cells.
pub(in crate::engine) struct SavedKey {
    pub clock: i64,
    /// Windows that changed since their last report.
    pub unreported: Vec<Window>,
    /// The open bar's weight: an integer, or the bits of a float.
    pub weight: i128,
}

impl Default for SavedKey {
    fn default() -> Self {
        Self { clock: NEVER, unreported: vec![], weight: 0 }
    }
}

/// The parts of a shard that every store works with.
pub(in crate::engine) struct Context {
    pub windower: Windower,
    pub slots: Slots,
    pub outlet: Outlet,
    pub heartbeats: Option<Heartbeats>,
    /// Whether all keys are ending, so that nobody will ask which are idle.
    pub is_flushing: bool,
    late: Vec<Late>,
    left_out: LeftOut,
    /// `None` unless the job holds values.
    between: Option<RowsBetween>,
}

impl Context {
    pub fn new(plan: &Arc<Plan>) -> Self {
        Self {
            windower: plan.windower(),
            slots: Slots::new(),
            outlet: Outlet::new(plan),
            heartbeats: Heartbeats::new(plan),
            is_flushing: false,
            late: vec![],
            left_out: LeftOut::default(),
            between: plan.hold.map(|_| RowsBetween::default()),
        }
    }

    #[inline(always)]
    pub fn seal(&mut self, key: KeyId, window: Window, cell: Cell, cause: Cause) {
        self.outlet.seal(key, window, cell, cause, &mut self.windower);
    }

    /// Counts a row that is in no window, and gives the slot for it.
    pub fn skip(&mut self, block: &Block<'_>, index: usize, key_clock: i64) -> Slot {
        let key = block.keys[index];
        // What a row behind the watermark could match may have been forgotten, so such a one is not asked.
        let is_behind = block.instants[index] < block.mark_before(index, key_clock);
        if block.is_heartbeat(index) || (!is_behind && block.is_passed_over(index)) {
            return self.pass_over(block, index, key_clock);
        }
        self.left_out.skipped += 1;
        if block.is_sifted() {
            // The key must be kept for as long as this row is remembered.
            self.outlet.note_idle(key);
        }
        let Some(between) = &mut self.between else { return self.discard(key, key_clock) };
        let first_end = self.windower.pane(block.mark_before(index, key_clock).max(block.instants[index])).first.end;
        between.push(block.position(index), block.rows_in_slice(), Between { key, first_end });
        // The key must be kept for as long as this value is held.
        self.outlet.note_idle(key);
        TRASH
    }

    /// Counts rows that are only in windows which are not output.
    pub fn count_skipped(&mut self, rows: usize) {
        self.left_out.skipped += rows as u64;
    }

    /// The rows that have been skipped since the last call, if the job holds values.
    pub fn take_between(&mut self) -> RowsBetween {
        self.between.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// The same for a row that is late.
    #[cold]
    pub fn reject(&mut self, block: &Block<'_>, index: usize, key_clock: i64, first_end: i64) -> Slot {
        self.late.push(block.late(index, key_clock, first_end));
        self.discard(block.keys[index], key_clock)
    }

    /// The same for a row that is [passed over](Block::is_passed_over).
    pub fn pass_over(&mut self, block: &Block<'_>, index: usize, key_clock: i64) -> Slot {
        self.left_out.duplicates += u64::from(!block.is_heartbeat(index));
        self.discard(block.keys[index], key_clock)
    }

    /// Tells later stages that a row took its key to `frontier`, if they ask.
    #[inline(always)]
    pub fn tell(&mut self, block: &Block<'_>, index: usize, frontier: Window) {
        if let Some(heartbeats) = &mut self.heartbeats {
            heartbeats.note(block.keys[index], block.row(index), frontier);
        }
    }

    /// A row that went nowhere may be all there is to its key.
    fn discard(&mut self, key: KeyId, key_clock: i64) -> Slot {
        if key_clock == NEVER {
            self.outlet.note_idle(key);
        }
        TRASH
    }

    /// The late rows, and the counts of the others that are in no window, since the last call.
    pub fn take_discarded(&mut self) -> (Vec<Late>, LeftOut) {
        (std::mem::take(&mut self.late), std::mem::take(&mut self.left_out))
    }
}
