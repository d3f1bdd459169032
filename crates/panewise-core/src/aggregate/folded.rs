//! Panes, sessions and bars for the aggregates that fold.

use std::mem::take;

use arrow_array::ArrayRef;

use super::fold::Fold;
use super::function::{Setup, Stat};
use super::records::{Field, Packer, States};
use super::rolled::Rolled;
use super::state::{Aggregate, Closing, Pane, Roller, Rows, Saved, Slot, Split, Step};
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
    states: Field<F::State>,
    /// By place: a pane merged with the later ones of its key, up to the split.
    suffixes: Vec<F::State>,
    /// By key: the panes from the split on, merged.
    prefixes: Vec<F::State>,
    /// The states of the windows that are closing.
    windows: Vec<F::State>,
}

impl<F: Fold> Folded<F> {
    pub fn new(fold: F, setup: &Setup) -> Self {
        let stats = setup.stats.clone();
        Self { fold, stats, states: Field::alone(), suffixes: vec![], prefixes: vec![], windows: vec![] }
    }

    pub fn states(&self) -> &Field<F::State> {
        &self.states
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
        let Self { fold, states, suffixes, prefixes, windows, .. } = self;
        let mut slots_ahead = closing.slots_read().get(AHEAD..).unwrap_or_default().iter();
        let mut places_ahead = closing.places_read().get(AHEAD..).unwrap_or_default().iter();
        suffixes.resize_with(suffixes.len().max(closing.place_limit()), Default::default);
        windows.clear();
        let (wholes, steps) = closing.wholes_and_steps();
        states.with(|mut states| {
            windows.extend(wholes.iter().enumerate().map(|(at, &slot)| {
                states.prefetch(wholes.get(at + 2 * AHEAD));
                take(&mut states[slot])
            }));
            for &step in steps {
                match step {
                    Step::Whole(slot) => {
                        states.prefetch(slots_ahead.next());
                        windows.push(take(&mut states[slot]));
                    }
                    Step::Enter(key, slot) => {
                        states.prefetch(slots_ahead.next());
                        if key as usize >= prefixes.len() {
                            prefixes.resize_with(key as usize + 1, Default::default);
                        }
                        let prefix = &mut prefixes[key as usize];
                        fold.settle(&mut states[slot]);
                        *prefix = fold.merge(prefix, &states[slot]);
                    }
                    Step::Leave(_) => {}
                    Step::Split(key, number) => {
                        prefixes[key as usize] = split(fold, closing.split(number), &states, suffixes);
                    }
                    Step::Sliding(key, place) => {
                        prefetch_state(suffixes, places_ahead.next());
                        windows.push(fold.merge(&suffixes[place as usize], &prefixes[key as usize]));
                    }
                    Step::Prefix(key) => windows.push(prefixes[key as usize].clone()),
                }
            }
        });
        complete(&mut self.windows);
        self.stats.iter().map(|&stat| self.fold.finish(stat, &self.windows)).collect()
    }
}

/// Merges a window's suffixes, and gives its prefix.
fn split<F: Fold>(fold: &F, panes: Split<'_>, states: &States<'_, F::State>, suffixes: &mut [F::State]) -> F::State {
    let mut later = F::State::default();
    for pane in panes.suffix.iter().rev().take(2 * AHEAD) {
        states.prefetch_own(pane.slot);
    }
    for (at, pane) in panes.suffix.iter().enumerate().rev() {
        if let Some(ahead) = panes.suffix.get(at.wrapping_sub(2 * AHEAD)) {
            states.prefetch_own(ahead.slot);
            prefetch_state(suffixes, Some(&ahead.place));
        }
        later = fold.merge(&states[pane.slot], &later);
        suffixes[pane.place as usize] = later.clone();
    }
    panes.prefix.iter().fold(F::State::default(), |earlier, pane| fold.merge(&earlier, &states[pane.slot]))
}

impl<F: Fold> Aggregate for Folded<F> {
    fn pack(&mut self, packer: &mut Packer) -> bool {
        // The work on a state that owns memory is elsewhere, and is worth a thread of its own.
        let is_small = !std::mem::needs_drop::<F::State>();
        if is_small {
            self.states = packer.field();
        }
        is_small
    }

    fn grow(&mut self, slots: usize) {
        self.states.grow(slots);
    }

    fn add(&mut self, rows: &Rows<'_>) {
        self.states.with(|states| self.fold.add(states, rows));
    }

    fn join(&mut self, slot: Slot, later: Slot) {
        self.states.with(|mut states| states[slot] = self.fold.join(take(&mut states[slot]), take(&mut states[later])));
    }

    fn freeze(&mut self, target: Slot, panes: &[Slot]) {
        self.states.with(|mut states| {
            let mut merged = F::State::default();
            for &pane in panes {
                self.fold.settle(&mut states[pane]);
                merged = self.fold.merge(&merged, &states[pane]);
            }
            states[target] = merged;
        });
    }

    fn close(&mut self, closing: &Closing) -> Vec<Result<ArrayRef>> {
        self.close_with(closing, |_| {})
    }

    fn clear(&mut self, panes: &[Pane]) {
        self.states.with(|mut states| {
            for (at, pane) in panes.iter().enumerate() {
                states.prefetch(panes.get(at + 2 * AHEAD).map(|ahead| &ahead.slot));
                states[pane.slot] = F::State::default();
            }
        });
    }

    fn save(&self, slots: &[Slot]) -> Result<Saved> {
        self.fold.save(&self.states.with(|states| slots.iter().map(|&slot| states[slot].clone()).collect::<Vec<_>>()))
    }

    fn load(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        let loaded = self.fold.load(columns)?;
        self.states.with(|mut states| {
            for (&slot, state) in slots.iter().zip(loaded) {
                states[slot] = state;
            }
        });
        Ok(())
    }

    fn bytes(&self) -> usize {
        let list = |states: &Vec<F::State>| {
            states.capacity() * size_of::<F::State>() + states.iter().map(F::heap_bytes).sum::<usize>()
        };
        let owned: usize = self.states.with(|states| states.iter().map(F::heap_bytes).sum());
        self.states.bytes() + owned + list(&self.suffixes) + list(&self.prefixes)
    }

    fn into_roller(self: Box<Self>, _is_unbounded: bool) -> Box<dyn Roller> {
        Box::new(self.rolled())
    }
}
