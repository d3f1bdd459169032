//! Aggregates whose state is small and can be merged, which is most of them.

use std::mem::take;

use arrow_array::ArrayRef;

use super::function::{Setup, Stat};
use super::state::{Aggregate, BLOCK, Closing, Pane, Rows, Saved, Slot, Split, Step};
use crate::Result;
use crate::prefetch::{AHEAD, prefetch};

/// A family says how to add rows, merge two states, and read the result. The default state is empty.
pub(super) trait Fold: Send + 'static {
    type State: Clone + Default + Send;

    /// Unless its state owns memory, it must treat `TRASH` like any slot, and should be inlined always:
    /// a block that all goes to one slot is given that state alone, at index 0.
    fn add(&self, states: &mut [Self::State], rows: &Rows<'_>);
    /// All rows of `earlier` come before those of `later`. An empty side must change nothing.
    fn merge(&self, earlier: &Self::State, later: &Self::State) -> Self::State;
    fn finish(&self, stat: Stat, windows: &[Self::State]) -> Result<ArrayRef>;
    fn save(&self, states: &[Self::State]) -> Result<Saved>;
    fn load(&self, columns: &[ArrayRef]) -> Result<Vec<Self::State>>;

    /// Like `merge`, for a state that will take more rows.
    fn join(&self, earlier: Self::State, later: Self::State) -> Self::State {
        self.merge(&earlier, &later)
    }

    /// Does now what every `merge` of this pane would otherwise do again.
    fn settle(&self, _pane: &mut Self::State) {}

    fn heap_bytes(_state: &Self::State) -> usize {
        0
    }
}

pub(super) fn folded<F: Fold>(fold: F, setup: &Setup) -> Box<dyn Aggregate> {
    let stats = setup.stats.clone();
    Box::new(Folded { fold, stats, states: vec![], suffixes: vec![], prefixes: vec![], windows: vec![] })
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

struct Folded<F: Fold> {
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
    /// Merges a window's suffixes, and gives its prefix.
    fn split(&mut self, Split { suffix, prefix }: Split<'_>) -> F::State {
        let mut later = F::State::default();
        suffix.iter().rev().take(2 * AHEAD).for_each(|pane| prefetch_state(&self.states, Some(&pane.slot)));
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
                    let (prefix, pane) = (&mut prefixes[key as usize], &mut states[slot as usize]);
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
        self.stats.iter().map(|&stat| self.fold.finish(stat, &self.windows)).collect()
    }

    fn clear(&mut self, panes: &[Pane]) {
        panes.iter().for_each(|pane| self.states[pane.slot as usize] = F::State::default());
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
}

/// Writes `save` and `load` for a state of plain numbers: a column for each field, under the name given.
macro_rules! plain_columns {
    ($($name:literal => $($field:ident).+ $([$index:literal])? : $kind:ty),+) => {
        fn save(&self, states: &[Self::State]) -> crate::Result<super::state::Saved> {
            Ok(vec![$((
                $name,
                std::sync::Arc::new(arrow_array::PrimitiveArray::<$kind>::from_iter_values(
                    states.iter().map(|state| state.$($field).+ $([$index])?),
                )) as ArrayRef,
            )),+])
        }

        fn load(&self, columns: &[ArrayRef]) -> crate::Result<Vec<Self::State>> {
            let mut states = vec![Self::State::default(); columns[0].len()];
            let mut columns = columns.iter();
            $(
                let column = columns.next().map(arrow_array::cast::AsArray::as_primitive::<$kind>);
                for (state, value) in states.iter_mut().zip(column.into_iter().flat_map(|column| column.values())) {
                    state.$($field).+ $([$index])? = *value;
                }
            )+
            Ok(states)
        }
    };
}
pub(super) use plain_columns;
