//! Panes, sessions and bars for the aggregates that fold.

use std::mem::take;

use arrow_array::ArrayRef;

use super::fold::Fold;
use super::function::{Setup, Stat};
use super::rolled::Rolled;
use super::state::{Aggregate, BLOCK, Closing, Pane, Roller, Rows, Saved, Slot, Split, Step};
use crate::Result;
use crate::prefetch::{AHEAD, prefetch};

pub(super) fn folded<F: Fold>(fold: F, setup: &Setup) -> Box<dyn Aggregate> {
    Box::new(Folded::new(fold, setup))
}

/// Asks for the state at `index`. A large one is likely to reach into the line where the next begins.
#[inline(always)]
fn prefetch_state<S>(states: &[S], index: Option<&u32>) {
    let Some(&index) = index else { return };
    prefetch(states.get(index as usize));
    if size_of::<S>() > 16 {
        prefetch(states.get(index as usize + 1));
    }
}

pub(super) struct Folded<F: Fold> {
    fold: F,
    stats: Vec<Stat>,
    /// By slot.
    states: Vec<F::State>,
    /// By place: a pane merged with the later ones of its key, up to the split.
    suffixes: Vec<F::State>,
    /// By key: the panes from the split on, merged.
    prefixes: Vec<F::State>,
    /// The states of the windows that are closing.
    windows: Vec<F::State>,
}

impl<F: Fold> Folded<F> {
    pub fn new(fold: F, setup: &Setup) -> Self {
        Self { fold, stats: setup.stats.clone(), states: vec![], suffixes: vec![], prefixes: vec![], windows: vec![] }
    }

    pub fn state(&self, slot: Slot) -> &F::State {
        &self.states[slot as usize]
    }

    pub fn state_mut(&mut self, slot: Slot) -> &mut F::State {
        &mut self.states[slot as usize]
    }

    pub fn rolled(self) -> Rolled<F> {
        Rolled::new(self.fold, self.stats)
    }

    /// `complete` may change the windows' states before their results are read.
    pub fn close_with(
        &mut self,
        closing: &Closing,
        complete: impl FnOnce(&mut Vec<F::State>),
    ) -> Vec<Result<ArrayRef>> {
        let mut slots_ahead = closing.slots_read().get(AHEAD..).unwrap_or_default().iter();
        let mut places_ahead = closing.places_read().get(AHEAD..).unwrap_or_default().iter();
        self.suffixes.resize_with(self.suffixes.len().max(closing.place_limit()), Default::default);
        self.windows.clear();
        for &step in closing.steps() {
            let Self { fold, states, suffixes, prefixes, windows, .. } = self;
            match step {
                Step::Whole(slot) => {
                    prefetch_state(states, slots_ahead.next());
                    windows.push(take(&mut states[slot as usize]));
                }
                Step::Enter(key, slot) => {
                    prefetch_state(states, slots_ahead.next());
                    if key as usize >= prefixes.len() {
                        prefixes.resize_with(key as usize + 1, Default::default);
                    }
                    let prefix = &mut prefixes[key as usize];
                    let pane = &mut states[slot as usize];
                    fold.settle(pane);
                    *prefix = fold.merge(prefix, pane);
                }
                Step::Leave(_) => {}
                Step::Split(key, number) => self.prefixes[key as usize] = self.split(closing.split(number)),
                Step::Sliding(key, place) => {
                    prefetch_state(suffixes, places_ahead.next());
                    windows.push(fold.merge(&suffixes[place as usize], &prefixes[key as usize]));
                }
                Step::Prefix(key) => windows.push(prefixes[key as usize].clone()),
            }
        }
        complete(&mut self.windows);
        self.stats.iter().map(|&stat| self.fold.finish(stat, &self.windows)).collect()
    }

    /// Merges a window's suffixes, and gives its prefix.
    fn split(&mut self, Split { suffix, prefix }: Split<'_>) -> F::State {
        let mut later = F::State::default();
        for pane in suffix.iter().rev().take(2 * AHEAD) {
            prefetch_state(&self.states, Some(&pane.slot));
        }
        for (at, pane) in suffix.iter().enumerate().rev() {
            if let Some(ahead) = suffix.get(at.wrapping_sub(2 * AHEAD)) {
                prefetch_state(&self.states, Some(&ahead.slot));
                prefetch_state(&self.suffixes, Some(&ahead.place));
            }
            later = self.fold.merge(&self.states[pane.slot as usize], &later);
            self.suffixes[pane.place as usize] = later.clone();
        }
        prefix
            .iter()
            .fold(F::State::default(), |earlier, pane| self.fold.merge(&earlier, &self.states[pane.slot as usize]))
    }
}

impl<F: Fold> Aggregate for Folded<F> {
    fn grow(&mut self, slots: usize) {
        self.states.resize_with(slots, Default::default);
    }

    fn add(&mut self, rows: &Rows<'_>) {
        static ONLY: [Slot; BLOCK] = [0; BLOCK];
        let is_only = |&&slot: &&Slot| {
            rows.slots.last() == Some(&slot) && rows.slots.iter().fold(0, |bits, each| bits | each ^ slot) == 0
        };
        let only = rows.slots.first().filter(|_| !std::mem::needs_drop::<F::State>()).filter(is_only);
        let (Some(&slot), Some(slots)) = (only, ONLY.get(..rows.slots.len())) else {
            return self.fold.add(&mut self.states, rows);
        };
        // A local state lives in registers, so a row need not wait for the last one's store.
        let mut state = [take(&mut self.states[slot as usize])];
        self.fold.add(&mut state, &Rows { slots, ..*rows });
        [self.states[slot as usize]] = state;
    }

    fn join(&mut self, slot: Slot, later: Slot) {
        let earlier = take(&mut self.states[slot as usize]);
        let later = take(&mut self.states[later as usize]);
        self.states[slot as usize] = self.fold.join(earlier, later);
    }

    fn freeze(&mut self, target: Slot, panes: &[Slot]) {
        let mut merged = F::State::default();
        for &pane in panes {
            self.fold.settle(&mut self.states[pane as usize]);
            merged = self.fold.merge(&merged, &self.states[pane as usize]);
        }
        self.states[target as usize] = merged;
    }

    fn close(&mut self, closing: &Closing) -> Vec<Result<ArrayRef>> {
        self.close_with(closing, |_| {})
    }

    fn clear(&mut self, panes: &[Pane]) {
        for pane in panes {
            self.states[pane.slot as usize] = F::State::default();
        }
    }

    fn save(&self, slots: &[Slot]) -> Result<Saved> {
        self.fold.save(&slots.iter().map(|&slot| self.states[slot as usize].clone()).collect::<Vec<_>>())
    }

    fn load(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        for (&slot, state) in slots.iter().zip(self.fold.load(columns)?) {
            self.states[slot as usize] = state;
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        let list = |states: &Vec<F::State>| {
            states.capacity() * size_of::<F::State>() + states.iter().map(F::heap_bytes).sum::<usize>()
        };
        list(&self.states) + list(&self.suffixes) + list(&self.prefixes)
    }

    fn into_roller(self: Box<Self>, _is_unbounded: bool) -> Box<dyn Roller> {
        Box::new(self.rolled())
    }
}
