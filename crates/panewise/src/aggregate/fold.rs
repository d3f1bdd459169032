//! Aggregates whose state is small and can be merged, which is most of them.

use std::mem::take;

use arrow_array::ArrayRef;

use super::function::{Setup, Stat};
use super::state::{Aggregate, BLOCK, Closing, Rows, Saved, Slot, Split, Step};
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
    Box::new(Folded { fold, stats: setup.stats.clone(), states: vec![], sliding: vec![], windows: vec![] })
}

/// One key's sliding window, as the last of `suffixes` merged with `prefix`.
#[derive(Clone, Default)]
struct Sliding<S> {
    /// For each pane before the split, newest first: it merged with the later ones up to the split.
    suffixes: Vec<S>,
    /// The panes from the split on, merged.
    prefix: S,
}

impl<S: Clone + Default> Sliding<S> {
    fn split(&mut self, fold: &impl Fold<State = S>, states: &[S], Split { suffix, prefix }: Split<'_>) {
        let mut later = S::default();
        self.suffixes.clear();
        self.suffixes.reserve_exact(suffix.len());
        self.suffixes.extend(suffix.iter().enumerate().rev().map(|(at, &slot)| {
            prefetch(suffix.get(at.wrapping_sub(AHEAD)).and_then(|&ahead| states.get(ahead as usize)));
            later = fold.merge(&states[slot as usize], &later);
            later.clone()
        }));
        self.prefix = prefix.iter().fold(S::default(), |earlier, &slot| fold.merge(&earlier, &states[slot as usize]));
    }

    /// The prefix cannot give a pane back, so it is dropped, and a split follows before it is read.
    #[inline]
    fn leave(&mut self) {
        match self.suffixes.len() {
            0 => self.prefix = S::default(),
            1 => self.suffixes = vec![],
            _ => drop(self.suffixes.pop()),
        }
    }
}

struct Folded<F: Fold> {
    fold: F,
    stats: Vec<Stat>,
    /// By slot.
    states: Vec<F::State>,
    /// By key; empty unless windows overlap.
    sliding: Vec<Sliding<F::State>>,
    /// The states of the windows that are closing.
    windows: Vec<F::State>,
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
        let Self { fold, stats, states, sliding, windows } = self;
        let steps = closing.steps();
        windows.clear();
        for (at, &step) in steps.iter().enumerate() {
            match step {
                Step::Whole(slot) => {
                    if let Some(&Step::Whole(ahead)) = steps.get(at + AHEAD) {
                        prefetch(states.get(ahead as usize));
                    }
                    windows.push(take(&mut states[slot as usize]));
                }
                Step::Enter(key, slot) => {
                    if key as usize >= sliding.len() {
                        sliding.resize_with(key as usize + 1, Sliding::default);
                    }
                    let (window, pane) = (&mut sliding[key as usize], &mut states[slot as usize]);
                    fold.settle(pane);
                    window.prefix = fold.merge(&window.prefix, pane);
                }
                Step::Leave(key) => sliding[key as usize].leave(),
                Step::Split(key, number) => sliding[key as usize].split(fold, states, closing.split(number)),
                Step::Sliding(key) => {
                    let Sliding { suffixes, prefix } = &sliding[key as usize];
                    // The key's next window reads the suffix before this one.
                    prefetch(suffixes.get(suffixes.len().wrapping_sub(3)));
                    windows.push(suffixes.last().map_or_else(|| prefix.clone(), |suffix| fold.merge(suffix, prefix)));
                }
            }
        }
        stats.iter().map(|&stat| fold.finish(stat, windows)).collect()
    }

    fn clear(&mut self, slots: &[Slot]) {
        slots.iter().for_each(|&slot| self.states[slot as usize] = F::State::default());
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
        let window = |window: &Sliding<F::State>| list(&window.suffixes) + F::heap_bytes(&window.prefix);
        list(&self.states) + size_of_val(&self.sliding[..]) + self.sliding.iter().map(window).sum::<usize>()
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
