//! Aggregates whose state is small and can be merged, which is most of them.

use arrow_array::ArrayRef;

use super::catalog::{Setup, Stat};
use super::{Aggregate, BLOCK, Closing, EMPTY, Rows, Saved, Slot};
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
    fn absorb(&self, earlier: Self::State, later: &Self::State) -> Self::State {
        self.merge(&earlier, later)
    }

    fn heap_bytes(_state: &Self::State) -> usize {
        0
    }
}

pub(super) fn folded<F: Fold>(fold: F, setup: &Setup) -> Box<dyn Aggregate> {
    Box::new(Folded { fold, stats: setup.stats.clone(), states: vec![], windows: vec![] })
}

struct Folded<F: Fold> {
    fold: F,
    stats: Vec<Stat>,
    states: Vec<F::State>,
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
        let mut state = [std::mem::take(&mut self.states[slot as usize])];
        self.fold.add(&mut state, &Rows { slots, ..*rows });
        [self.states[slot as usize]] = state;
    }

    fn absorb(&mut self, slot: Slot, later: Slot) {
        let earlier = std::mem::take(&mut self.states[slot as usize]);
        self.states[slot as usize] = self.fold.absorb(earlier, &self.states[later as usize]);
    }

    fn close(&mut self, closing: &Closing) -> Vec<Result<ArrayRef>> {
        let Self { fold, stats, states, windows } = self;
        let states = &mut states[..];
        let merge_all = |states: &mut [F::State], merges: &[[Slot; 3]], which: std::ops::Range<usize>| {
            for at in which {
                if let Some(&[target, earlier, _]) = merges.get(at + AHEAD) {
                    [target, earlier].into_iter().for_each(|slot| prefetch(states.get(slot as usize)));
                }
                let [target, earlier, later] = merges[at];
                states[target as usize] = fold.merge(&states[earlier as usize], &states[later as usize]);
            }
        };
        merge_all(states, &closing.first_merges, 0..closing.first_merges.len());
        let mut done = 0;
        windows.clear();
        windows.extend(closing.windows.iter().enumerate().map(|(at, window)| {
            prefetch(closing.windows.get(at + AHEAD).and_then(|ahead| states.get(ahead.earlier as usize)));
            merge_all(states, &closing.merges, std::mem::replace(&mut done, window.merges as usize)..done);
            match window.later {
                EMPTY => states[window.earlier as usize].clone(),
                later => fold.merge(&states[window.earlier as usize], &states[later as usize]),
            }
        }));
        merge_all(states, &closing.merges, done..closing.merges.len());
        stats.iter().map(|&stat| fold.finish(stat, windows)).collect()
    }

    fn clear(&mut self, slots: &[Slot]) {
        for (at, &slot) in slots.iter().enumerate() {
            prefetch(slots.get(at + AHEAD).and_then(|&ahead| self.states.get(ahead as usize)));
            self.states[slot as usize] = F::State::default();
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
        self.states.capacity() * size_of::<F::State>() + self.states.iter().map(F::heap_bytes).sum::<usize>()
    }
}

/// Writes `save` and `load` for a state of plain numbers: a column for each field, under the name given.
macro_rules! plain_columns {
    ($($name:literal => $($field:ident).+ $([$index:literal])? : $kind:ty),+) => {
        fn save(&self, states: &[Self::State]) -> crate::Result<super::Saved> {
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
