//! The seam between the engine and the aggregates: what one is told, and what it gives back.

use arrow_array::ArrayRef;

use crate::Result;
use crate::key::KeyId;

pub(crate) type Slot = u32;
/// Takes the rows that count for nothing, so that the loops need no test for them. Never read.
pub(crate) const TRASH: Slot = 0;
pub(crate) const FIRST_SLOT: Slot = 1;

/// Few enough rows that a block's keys, slots and converted arguments stay in the nearest caches.
pub(crate) const BLOCK: usize = 4096;

/// Rows in arrival order.
pub(crate) struct Rows<'a> {
    pub slots: &'a [Slot],
    pub times: &'a [i64],
    pub args: &'a [ArrayRef],
}

/// One thing to do while windows close. Each key has a sliding window, which is a queue of panes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    /// Output a window that is one slot, and empty the slot.
    Whole(Slot),
    /// A pane that takes no more rows joins the key's window.
    Enter(KeyId, Slot),
    /// The oldest pane leaves the key's window.
    Leave(KeyId),
    /// Group the key's panes anew, as [`Closing::split`] says for this number.
    Split(KeyId, u32),
    /// Output the key's window.
    Sliding(KeyId),
}

/// A key's window as two runs of panes, oldest first. `engine/outlet/overlap.rs` says why.
pub(crate) struct Split<'a> {
    pub suffix: &'a [Slot],
    pub prefix: &'a [Slot],
}

#[derive(Debug)]
struct SplitBounds {
    start: usize,
    middle: usize,
    end: usize,
}

/// How to get the results of some closing windows out of their panes.
#[derive(Debug, Default)]
pub(crate) struct Closing {
    steps: Vec<Step>,
    splits: Vec<SplitBounds>,
    split_panes: Vec<Slot>,
}

impl Closing {
    pub fn with_capacity(steps: usize) -> Self {
        Self { steps: Vec::with_capacity(steps), ..Self::default() }
    }

    #[inline]
    pub fn push(&mut self, step: Step) {
        self.steps.push(step);
    }

    /// Outputs each of `slots` as a window of its own.
    #[inline]
    pub fn push_wholes(&mut self, slots: impl Iterator<Item = Slot>) {
        self.steps.extend(slots.map(Step::Whole));
    }

    /// Splits the key's window, which holds `panes`, after the first `suffix_length` of them.
    pub fn push_split(&mut self, key: KeyId, panes: impl Iterator<Item = Slot>, suffix_length: usize) {
        let start = self.split_panes.len();
        self.split_panes.extend(panes);
        self.steps.push(Step::Split(key, self.splits.len() as u32));
        self.splits.push(SplitBounds { start, middle: start + suffix_length, end: self.split_panes.len() });
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn split(&self, number: u32) -> Split<'_> {
        let SplitBounds { start, middle, end } = self.splits[number as usize];
        Split { suffix: &self.split_panes[start..middle], prefix: &self.split_panes[middle..end] }
    }

    /// How many steps and panes it lists.
    pub fn size(&self) -> usize {
        self.steps.len() + self.split_panes.len()
    }
}

/// The named columns that a snapshot holds for one state.
pub(crate) type Saved = Vec<(&'static str, ArrayRef)>;

pub(crate) trait Aggregate: Send {
    /// Makes room for `slots` slots. New ones are empty.
    fn grow(&mut self, slots: usize);
    fn add(&mut self, rows: &Rows<'_>);
    /// Moves the rows of `later`, all of which are later in time, into `slot`.
    fn join(&mut self, slot: Slot, later: Slot);
    /// Makes the empty `target` give the results that `panes` give together now. It takes no rows.
    fn freeze(&mut self, target: Slot, panes: &[Slot]);
    /// One column for each function that shares the state, with a row for each window.
    fn close(&mut self, closing: &Closing) -> Vec<Result<ArrayRef>>;
    fn clear(&mut self, slots: &[Slot]);
    fn save(&self, slots: &[Slot]) -> Result<Saved>;
    /// `columns` have the types that `save` gives.
    fn load(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()>;
    fn bytes(&self) -> usize;
}

/// Moves all of `other` into `list`, in an order that nothing may depend on. Moving the shorter
/// keeps a long chain of joins from being quadratic.
pub(super) fn pour<T>(list: &mut Vec<T>, mut other: Vec<T>) {
    if other.len() > list.len() {
        std::mem::swap(list, &mut other);
    }
    list.append(&mut other);
}
