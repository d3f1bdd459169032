//! Rolling windows for the aggregates that fold. Nothing is ever subtracted.

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;

use super::columns::lists;
use super::fold::Fold;
use super::function::Stat;
use super::moves::{KeySlots, Merge, Moves, Scan, Slot, Turnover, bytes_in_use};
use super::records::States;
use super::state::{Roller, Rows, Saved, TRASH};
use crate::prefetch::{AHEAD, prefetch, prefetch_address};
use crate::{Result, huge};

/// A scan is asked for this many before its turn.
const SCANS_AHEAD: usize = 4;

pub(super) struct Rolled<F: Fold> {
    fold: F,
    stats: Vec<Stat>,
    /// By slot.
    states: Vec<F::State>,
}

fn slots_of(key: &KeySlots) -> impl Iterator<Item = usize> {
    key.waiting.iter().chain(&key.merged).map(|&slot| slot as usize)
}

fn prefetch_for<S>(states: &[S], merge: &Merge) {
    prefetch(states.get(merge.earlier as usize));
    prefetch(states.get(merge.later.max(merge.to) as usize));
}

/// Asks for the states with which `scan` begins. The processor follows a long one by itself.
fn prefetch_scan<S>(states: &[S], scan: &Scan) {
    let after = states.as_ptr().wrapping_add(scan.slots.end as usize).cast::<u8>();
    for line in 0..6 {
        prefetch_address(after.wrapping_sub(64 * line + 1));
    }
}

fn merge_all<F: Fold>(fold: &F, states: &mut [F::State], merges: &[Merge]) {
    for (at, &Merge { to, earlier, later }) in merges.iter().enumerate() {
        if let Some(ahead) = merges.get(at + 2 * AHEAD) {
            prefetch(states.get(ahead.earlier as usize));
        }
        states[to as usize] = fold.merge(&states[earlier as usize], &states[later as usize]);
    }
}

impl<F: Fold> Rolled<F> {
    pub fn new(fold: F, stats: Vec<Stat>) -> Self {
        Self { fold, stats, states: vec![] }
    }

    pub fn state(&self, slot: Slot) -> &F::State {
        &self.states[slot as usize]
    }

    /// `complete` may change the windows' states before their results are read.
    pub fn roll_with(
        &mut self,
        moves: &Moves,
        turnover: &Turnover,
        complete: impl FnOnce(&mut [F::State]),
    ) -> Vec<Result<ArrayRef>> {
        let states = &mut self.states[..];
        states[TRASH as usize] = F::State::default();
        let mut merged = 0;
        for (at, scan) in moves.scans.iter().enumerate() {
            merge_all(&self.fold, states, &moves.merges[merged..scan.merges_before as usize]);
            merged = scan.merges_before as usize;
            if let Some(ahead) = moves.scans.get(at + SCANS_AHEAD) {
                prefetch_scan(states, ahead);
            }
            let mut later = states[scan.later as usize].clone();
            for state in states[scan.slots.start as usize..scan.slots.end as usize].iter_mut().rev() {
                later = self.fold.merge(state, &later);
                *state = later.clone();
            }
        }
        merge_all(&self.fold, states, &moves.merges[merged..]);
        let windows = &mut states[turnover.answers.clone()];
        complete(windows);
        let results = self.stats.iter().map(|&stat| self.fold.finish(stat, windows)).collect();
        turnover.apply(&mut self.states);
        results
    }
}

impl<F: Fold> Roller for Rolled<F> {
    fn grow(&mut self, slots: usize, _keys: usize) {
        huge::resize_with(&mut self.states, slots, Default::default);
    }

    fn add(&mut self, rows: &Rows<'_>) {
        self.fold.add(States::from(&mut self.states[..]).expecting(rows), rows);
    }

    fn prefetch(&self, moves: &Moves) {
        for merge in moves.merges.iter().take(2 * AHEAD) {
            prefetch_for(&self.states, merge);
        }
    }

    fn roll(&mut self, moves: &Moves, turnover: &Turnover) -> Vec<Result<ArrayRef>> {
        self.roll_with(moves, turnover, |_| {})
    }

    fn save(&self, keys: &[KeySlots]) -> Result<Saved> {
        let states: Vec<_> = keys.iter().flat_map(slots_of).map(|slot| self.states[slot].clone()).collect();
        let lengths = || keys.iter().map(|key| key.waiting.len() + key.merged.len());
        let by_key = |(field, column)| Ok((field, lists(lengths(), column)?));
        self.fold.save_merged(&states)?.into_iter().map(by_key).collect()
    }

    fn load(&mut self, keys: &[KeySlots], columns: &[ArrayRef]) -> Result<()> {
        let fields: Vec<_> = columns.iter().map(|lists| lists.as_list::<i64>().values().clone()).collect();
        let mut states = self.fold.load_merged(&fields)?.into_iter();
        for (key, length) in keys.iter().zip(columns[0].as_list::<i64>().offsets().lengths()) {
            if length != slots_of(key).count() {
                return Err(crate::Error::Snapshot("the snapshot is damaged: its events and states differ".into()));
            }
            for (slot, state) in slots_of(key).zip(states.by_ref()) {
                self.states[slot] = state;
            }
        }
        Ok(())
    }

    fn bytes(&self, spare: usize) -> usize {
        bytes_in_use(&self.states, spare) + self.states.iter().map(F::heap_bytes).sum::<usize>()
    }
}
