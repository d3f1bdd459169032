//! Aggregates whose state is small and can be merged, which is most of them.

use std::mem::take;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;

use super::blocks::{Blocks, Counts};
use super::columns::{integers, integers_of, lists};
use super::function::{Setup, Stat};
use super::moves::{Manner, Moves, Then};
use super::state::{Aggregate, BLOCK, Closing, Pane, Roller, Rows, Saved, Slot, Split, Step, Waiting};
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

    /// Like `save`, for states that take no more rows and may have been merged.
    fn save_merged(&self, states: &[Self::State]) -> Result<Saved> {
        self.save(states)
    }

    fn load_merged(&self, columns: &[ArrayRef]) -> Result<Vec<Self::State>> {
        self.load(columns)
    }

    fn heap_bytes(_state: &Self::State) -> usize {
        0
    }
}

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

    pub fn rolled(self, manner: Manner) -> Rolled<F> {
        Rolled { fold: self.fold, stats: self.stats, manner, waiting: vec![], keys: vec![], windows: vec![] }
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

    fn into_roller(self: Box<Self>, manner: Manner) -> Box<dyn Roller> {
        Box::new(self.rolled(manner))
    }
}

pub(super) struct Rolled<F: Fold> {
    fold: F,
    stats: Vec<Stat>,
    manner: Manner,
    /// By slot: the state of one event.
    waiting: Vec<F::State>,
    keys: Vec<Blocks<F::State>>,
    /// The states of the windows that are being output.
    windows: Vec<F::State>,
}

impl<F: Fold> Rolled<F> {
    pub fn waiting_mut(&mut self, slot: Slot) -> &mut F::State {
        &mut self.waiting[slot as usize]
    }

    /// `complete` may change the windows' states before their results are read.
    pub fn roll_with(&mut self, moves: &Moves, complete: impl FnOnce(&mut [F::State])) -> Vec<Result<ArrayRef>> {
        let Self { fold, waiting, keys, windows, .. } = self;
        let manner = self.manner;
        let merge = |earlier: &F::State, later: &F::State| fold.merge(earlier, later);
        windows.clear();
        let mut upcoming = moves.by_key().skip(2);
        for (key, steps) in moves.by_key() {
            if let Some((ahead, _)) = upcoming.next() {
                keys[ahead as usize].prefetch();
            }
            let blocks = &mut keys[key as usize];
            for (slots, step) in steps {
                blocks.enter(slots.iter().map(|&slot| take(&mut waiting[slot as usize])), manner, merge);
                blocks.leave(step.leave as usize, manner);
                match step.then {
                    Then::Answer => windows.push(blocks.whole(merge)),
                    Then::Seal => blocks.seal(merge),
                    Then::Revisit(number) => windows.push(blocks.part(moves.part(number), merge)),
                    Then::Nothing => {}
                }
            }
        }
        complete(&mut self.windows);
        self.stats.iter().map(|&stat| self.fold.finish(stat, &self.windows)).collect()
    }

    fn states_of<'a>(&'a self, Waiting { key, slots }: &'a Waiting) -> impl Iterator<Item = &'a F::State> {
        slots.iter().map(|&slot| &self.waiting[slot as usize]).chain(self.keys[*key as usize].states())
    }
}

impl<F: Fold> Roller for Rolled<F> {
    fn grow(&mut self, slots: usize, keys: usize) {
        self.waiting.resize_with(slots, Default::default);
        self.keys.resize_with(keys, Default::default);
    }

    fn add(&mut self, rows: &Rows<'_>) {
        self.fold.add(&mut self.waiting, rows);
    }

    fn roll(&mut self, moves: &Moves) -> Vec<Result<ArrayRef>> {
        self.roll_with(moves, |_| {})
    }

    fn forget(&mut self, keys: &[Waiting]) {
        for Waiting { key, slots } in keys {
            self.keys[*key as usize] = Blocks::default();
            for &slot in slots {
                self.waiting[slot as usize] = F::State::default();
            }
        }
    }

    fn save(&self, keys: &[Waiting]) -> Result<Saved> {
        let states: Vec<_> = keys.iter().flat_map(|key| self.states_of(key)).cloned().collect();
        let by_key = |(field, column)| Ok((field, lists(keys.iter().map(|key| self.states_of(key).count()), column)?));
        let counts = || keys.iter().map(|each| self.keys[each.key as usize].counts());
        let counts = [
            Ok(("sealed", integers(counts().map(|counts| counts.sealed as i64)))),
            Ok(("prefixes", integers(counts().map(|counts| counts.prefixes as i64)))),
        ];
        counts.into_iter().chain(self.fold.save_merged(&states)?.into_iter().map(by_key)).collect()
    }

    fn load(&mut self, keys: &[Waiting], columns: &[ArrayRef]) -> Result<()> {
        let fields: Vec<_> = columns[2..].iter().map(|lists| lists.as_list::<i64>().values().clone()).collect();
        let mut states = self.fold.load_merged(&fields)?.into_iter();
        let counts = integers_of(&columns[0]).iter().zip(integers_of(&columns[1]));
        let counts = counts.map(|(&sealed, &prefixes)| Counts { sealed: sealed as usize, prefixes: prefixes as usize });
        let lengths = columns[2].as_list::<i64>().offsets().lengths();
        for ((Waiting { key, slots }, counts), length) in keys.iter().zip(counts).zip(lengths) {
            let mut own = states.by_ref().take(length);
            for (&slot, state) in slots.iter().zip(own.by_ref()) {
                self.waiting[slot as usize] = state;
            }
            self.keys[*key as usize] = Blocks::of(own.collect(), counts);
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        let states = self.waiting.iter().chain(self.keys.iter().flat_map(Blocks::states));
        let owned: usize = states.map(F::heap_bytes).sum();
        size_of_val(&self.waiting[..]) + self.keys.iter().map(Blocks::bytes).sum::<usize>() + owned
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
