//! Panes, sessions and bars for the aggregates that fold.

use std::mem::{needs_drop, take};

use arrow_array::ArrayRef;

use super::fold::Fold;
use super::function::{Setup, Stat};
use super::records::{Field, Packer, States};
use super::rolled::Rolled;
use super::state::{Aggregate, Closing, Join, Pane, Roller, Rows, Saved, Slot, Split, Step, TRASH};
use crate::key::KeyId;
use crate::prefetch::{AHEAD, prefetch_whole};
use crate::{Result, huge};

/// A merge of small states takes a nanosecond or two, so memory must be asked this many ahead.
const LEAD: usize = 4 * AHEAD;

pub(super) fn folded<F: Fold>(fold: F, setup: &Setup) -> Box<dyn Aggregate> {
    Box::new(Folded::new(fold, setup))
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
        huge::resize_with(suffixes, suffixes.len().max(closing.place_limit()), Default::default);
        windows.clear();
        let (wholes, steps) = closing.wholes_and_steps();
        states.with(|mut states| {
            windows.extend(wholes.iter().enumerate().map(|(at, &slot)| {
                states.prefetch(wholes.get(at + LEAD));
                take(&mut states[slot])
            }));
            // A pane that enters is then merged without asking whether there is one.
            states[TRASH] = F::State::default();
            for (at, &step) in steps.iter().enumerate() {
                if let Some(Step::Slide { entering, suffix, .. }) = steps.get(at + LEAD) {
                    states.prefetch(Some(entering));
                    prefetch_whole(suffixes.get(*suffix as usize));
                }
                match step {
                    Step::Slide { key, entering, suffix } => {
                        let prefix = prefix_of(prefixes, key);
                        if entering != TRASH || !needs_drop::<F::State>() {
                            enter(fold, prefix, &mut states[entering]);
                        }
                        windows.push(match suffixes.get(suffix as usize) {
                            Some(suffix) => fold.merge(suffix, prefix),
                            None => prefix.clone(),
                        });
                    }
                    Step::Whole(slot) => windows.push(take(&mut states[slot])),
                    Step::Enter(key, slot) => enter(fold, prefix_of(prefixes, key), &mut states[slot]),
                    Step::Leave(_) => {}
                    Step::Split(key, number) => {
                        *prefix_of(prefixes, key) = split(fold, closing.split(number), &states, suffixes);
                    }
                }
            }
        });
        complete(&mut self.windows);
        self.stats.iter().map(|&stat| self.fold.finish(stat, &self.windows)).collect()
    }
}

#[inline(always)]
fn prefix_of<S: Default>(prefixes: &mut Vec<S>, key: KeyId) -> &mut S {
    if key as usize >= prefixes.len() {
        std::hint::cold_path();
        prefixes.resize_with(key as usize + 1, S::default);
    }
    &mut prefixes[key as usize]
}

#[inline(always)]
fn enter<F: Fold>(fold: &F, prefix: &mut F::State, pane: &mut F::State) {
    fold.settle(pane);
    *prefix = fold.merge(prefix, pane);
}

/// Merges a window's suffixes, and gives its prefix.
fn split<F: Fold>(fold: &F, panes: Split<'_>, states: &States<'_, F::State>, suffixes: &mut [F::State]) -> F::State {
    let mut later = F::State::default();
    for pane in panes.suffix.iter().rev().take(LEAD) {
        states.prefetch_own(pane.slot);
    }
    for (at, pane) in panes.suffix.iter().enumerate().rev() {
        if let Some(ahead) = panes.suffix.get(at.wrapping_sub(LEAD)) {
            states.prefetch_own(ahead.slot);
            prefetch_whole(suffixes.get(ahead.place as usize));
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
        self.states.with(|states| self.fold.add(states.expecting(rows), rows));
    }

    /// Under one lock, their misses of the cache overlap.
    fn join(&mut self, joins: &[Join]) {
        self.states.with(|mut states| {
            for &Join { slot, later } in joins {
                states[slot] = self.fold.join(take(&mut states[slot]), take(&mut states[later]));
            }
        });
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
                states.prefetch(panes.get(at + LEAD).map(|ahead| &ahead.slot));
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
