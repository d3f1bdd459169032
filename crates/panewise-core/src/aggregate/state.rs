//! The seam between the engine and the aggregates: what one is told, and what it gives back.

use arrow_array::ArrayRef;

pub(super) use super::moves::Slot;
use super::moves::{Frame, KeySlots, Moves, Turnover};
use super::records::Packer;
use crate::Result;
use crate::key::KeyId;
use crate::prefetch::reserve_warm;

/// Takes the rows that count for nothing, so that the loops need no test for them. They are never read.
pub(crate) const TRASH: Slot = 0;
pub(crate) const FIRST_SLOT: Slot = 1;

/// Few enough rows that a block's keys, slots and converted arguments stay in the nearest caches.
pub(crate) const BLOCK: usize = 4096;

/// Rows in arrival order.
pub(crate) struct Rows<'a> {
    pub slots: &'a [Slot],
    pub times: &'a [i64],
    pub args: &'a [ArrayRef],
    /// The slots of these rows and of all that follow in their slice, for prefetching.
    pub onwards: &'a [Slot],
}

/// Where a pane's suffix is kept, in overlapping windows. `engine/outlet/overlap.rs` explains suffixes.
pub(crate) type PaneIndex = u32;

/// The place of no pane.
pub(crate) const NOWHERE: PaneIndex = PaneIndex::MAX;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pane {
    pub slot: Slot,
    pub place: PaneIndex,
}

/// One thing to do while windows close. Each key has a sliding window, which is a queue of panes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    /// Output a window that is one slot, and empty the slot.
    Whole(Slot),
    /// A pane that takes no more rows joins the key's window.
    Enter(KeyId, Slot),
    /// The oldest pane leaves the key's window. Only states that keep values need this.
    Leave(KeyId),
    /// Group the key's panes anew, as [`Closing::split`] says for this number.
    Split(KeyId, u32),
    /// Output the key's window, which is the suffix at the place `suffix`, unless that is [`NOWHERE`], and then the
    /// key's prefix. Before that the pane `entering` joins it, unless that is `TRASH`. So most windows take one step.
    Slide { key: KeyId, entering: Slot, suffix: PaneIndex },
}

/// Two sessions become one, in `slot`. All rows of `later` are later in time.
#[derive(Clone, Copy)]
pub(crate) struct Join {
    pub slot: Slot,
    pub later: Slot,
}

/// What a row of output is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RowKind {
    Full,
    /// A report of a window that is still open.
    Provisional,
    /// A window without rows. It has no step.
    Filled,
    /// A full window ahead of its turn, which filled ones lead up to. It is computed, and not output.
    Preview,
}

/// A row of output, as a state that holds values must know it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Framed {
    pub key: KeyId,
    pub kind: RowKind,
    /// The end of the whole window, as the grid has it.
    pub end: i64,
    pub frame: Frame,
}

/// A row that lies in no window. It still sets its key's held value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Between {
    pub key: KeyId,
    /// The end of the first window that sees it: the first after it that had not closed when it came.
    pub first_end: i64,
}

/// A key's window as two runs of panes, oldest first.
pub(crate) struct Split<'a> {
    pub suffix: &'a [Pane],
    pub prefix: &'a [Pane],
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
    /// The first windows, as long as each is one slot. Mostly all are, and then no loop need ask what a step is.
    wholes: Vec<Slot>,
    steps: Vec<Step>,
    splits: Vec<SplitBounds>,
    split_panes: Vec<Pane>,
    /// More than any place that a split names.
    place_limit: usize,
    /// Empty unless a state of this size holds values.
    framed: Vec<Framed>,
}

impl Closing {
    /// Makes room for about so many windows that are not one slot each.
    pub fn reserve(&mut self, windows: usize) {
        reserve_warm(&mut self.steps, windows + windows / 8);
    }

    pub fn of_wholes(wholes: Vec<Slot>) -> Self {
        Self { wholes, ..Self::default() }
    }

    #[inline(always)]
    pub fn push(&mut self, step: Step) {
        self.steps.push(step);
    }

    /// Outputs each of `slots` as a window of its own.
    #[inline]
    pub fn push_wholes(&mut self, slots: impl Iterator<Item = Slot>) {
        if self.steps.is_empty() {
            self.wholes.extend(slots);
            return;
        }
        self.steps.extend(slots.map(Step::Whole));
    }

    /// Splits the key's window. Each of its `panes` comes with whether it is in the suffix.
    pub fn push_split(&mut self, key: KeyId, panes: impl Iterator<Item = (Pane, bool)>, place_limit: usize) {
        let start = self.split_panes.len();
        let mut middle = start;
        for (pane, is_in_suffix) in panes {
            self.split_panes.push(pane);
            middle += usize::from(is_in_suffix);
        }
        self.steps.push(Step::Split(key, self.splits.len() as u32));
        self.splits.push(SplitBounds { start, middle, end: self.split_panes.len() });
        self.place_limit = place_limit;
    }

    pub fn set_framed(&mut self, framed: Vec<Framed>) {
        self.framed = framed;
    }

    pub fn framed(&self) -> &[Framed] {
        &self.framed
    }

    pub fn place_limit(&self) -> usize {
        self.place_limit
    }

    /// All steps, with each pane that enters in one of its own.
    pub fn steps(&self) -> impl Iterator<Item = Step> {
        let apart = |&step: &Step| match step {
            Step::Slide { key, entering, suffix } if entering != TRASH => {
                [Some(Step::Enter(key, entering)), Some(Step::Slide { key, entering: TRASH, suffix })]
            }
            _ => [Some(step), None],
        };
        self.wholes.iter().copied().map(Step::Whole).chain(self.steps.iter().flat_map(apart).flatten())
    }

    /// The slots of the first steps, which are all [`Step::Whole`], and the other steps as they were pushed.
    pub fn wholes_and_steps(&self) -> (&[Slot], &[Step]) {
        (&self.wholes, &self.steps)
    }

    pub fn split(&self, number: u32) -> Split<'_> {
        let SplitBounds { start, middle, end } = self.splits[number as usize];
        Split { suffix: &self.split_panes[start..middle], prefix: &self.split_panes[middle..end] }
    }

    /// How many steps and panes it lists.
    pub fn size(&self) -> usize {
        self.wholes.len() + self.steps.len() + self.split_panes.len()
    }
}

/// The named columns that a snapshot holds for one state.
pub(crate) type Saved = Vec<(&'static str, ArrayRef)>;

pub(crate) trait Aggregate: Send {
    /// Keeps its states in a field from `packer`, if they are small, and says whether it does. It must have no slots.
    fn pack(&mut self, _packer: &mut Packer) -> bool {
        false
    }

    /// Makes room for `slots` slots. New ones are empty.
    fn grow(&mut self, slots: usize);
    fn add(&mut self, rows: &Rows<'_>);
    /// Makes each of `joins` in turn.
    fn join(&mut self, joins: &[Join]);
    /// Makes the empty `target` give the results that `panes` give together now. It takes no rows.
    fn freeze(&mut self, target: Slot, panes: &[Slot]);
    /// One column for each function that shares the state, with a row for each window. Only a state that holds
    /// values has rows for filled ones.
    fn close(&mut self, closing: &Closing) -> Vec<Result<ArrayRef>>;
    /// Empties panes that no later window holds.
    fn clear(&mut self, panes: &[Pane]);
    fn save(&self, slots: &[Slot]) -> Result<Saved>;
    /// `columns` have the types that `save` gives.
    fn load(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()>;
    fn bytes(&self) -> usize;
    /// The same functions for a rolling job. It must have had no rows.
    fn into_roller(self: Box<Self>, is_unbounded: bool) -> Box<dyn Roller>;

    // The rest is for states that hold a value for each key.

    /// Takes rows that lie in no window. A row's slot is its place in `between`, counted from `FIRST_SLOT`.
    fn hold(&mut self, _rows: &Rows<'_>, _between: &[Between]) {}

    /// Follows a `freeze` of the window that ends at `end`, with the key's panes that come before it, oldest first.
    fn look_back(&mut self, _target: Slot, _key: KeyId, _end: i64, _earlier: &[Slot]) {}

    /// Is told that the ids of `keys` will be other keys'.
    fn forget(&mut self, _keys: &[KeyId]) {}

    /// Columns with a row for each key.
    fn save_keys(&self, _keys: &[KeyId]) -> Result<Saved> {
        Ok(vec![])
    }

    fn load_keys(&mut self, _keys: &[KeyId], _columns: &[ArrayRef]) -> Result<()> {
        Ok(())
    }
}

/// An aggregate over windows that move an event at a time. `moves.rs` says what it is told.
pub(crate) trait Roller: Send {
    /// Makes room for so many slots and keys.
    fn grow(&mut self, slots: usize, keys: usize);
    /// Each row goes to an empty slot of its own, unless all states of its range are exact.
    fn add(&mut self, rows: &Rows<'_>);
    /// One column for each function that shares the state, with a row for each window.
    fn roll(&mut self, moves: &Moves, turnover: &Turnover) -> Vec<Result<ArrayRef>>;

    /// Asks memory for the states with which `moves` begin.
    fn prefetch(&self, _moves: &Moves) {}
    /// Columns with a row for each key.
    fn save(&self, keys: &[KeySlots]) -> Result<Saved>;
    /// `columns` have the types that `save` gives.
    fn load(&mut self, keys: &[KeySlots], columns: &[ArrayRef]) -> Result<()>;
    /// In the place of `load`, for a state that has been added: it has missed the events that these keys keep.
    fn miss(&mut self, _keys: &[KeySlots]) {}
    /// Its bytes, without those of so many `spare` slots, which are empty.
    fn bytes(&self, spare: usize) -> usize;
}

/// Moves all of `other` into `list`, in an order that nothing may depend on. Moving the shorter
/// keeps a long chain of joins from being quadratic.
pub(super) fn pour<T>(list: &mut Vec<T>, mut other: Vec<T>) {
    if other.len() > list.len() {
        std::mem::swap(list, &mut other);
    }
    list.append(&mut other);
}
