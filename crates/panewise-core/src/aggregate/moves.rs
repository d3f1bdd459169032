//! What the aggregates of a rolling job are told at each step. The engine finds all places once, for all of them.
//!
//! A state that folds has a slot for each event, and follows [`Merge`]s and [`Scan`]s. A state that keeps values has a
//! list of events for each key, and follows [`Change`]s.
//!
//! ```text
//! slots    0        1 ..              .. limit | scratch, for one step
//!          empty    events and keys            | running totals, then answers
//! ```

use std::ops::Range;

use crate::key::KeyId;

/// The index of a state: of a cell on a grid, and of a row or a run of rows in a rolling job.
pub(crate) type Slot = u32;

/// The slot `to` gets the rows of `earlier`, and then those of `later`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Merge {
    pub to: Slot,
    pub earlier: Slot,
    pub later: Slot,
}

/// Merges for neighbouring slots, from the last back: each keeps its rows, and gets those of the one after it.
#[derive(Clone, Debug)]
pub(crate) struct Scan {
    /// How many of the step's other merges come before it.
    pub merges_before: u32,
    pub slots: Range<Slot>,
    /// The slot that counts as the one after the last.
    pub later: Slot,
}

/// What happens to one key's list of events. Places in it are counted back from its end.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    /// The changes that follow are this key's.
    Turn(KeyId),
    /// The event in `slot` joins the list, before its `newer` last.
    Enter { slot: Slot, newer: u32 },
    /// The output's row `row` has a window of `length` events, which ends before the `newer` last.
    Answer { row: u32, length: u32, newer: u32 },
    /// Later windows need only this many of the last. An unbounded one holds all the others too.
    Keep(u32),
}

impl Change {
    /// The key whose turn it begins, if it begins one.
    pub fn turn(self) -> Option<KeyId> {
        if let Self::Turn(key) = self { Some(key) } else { None }
    }
}

/// Where a window lies in time, in the terms of its rows' times.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame {
    /// `None` if it is unbounded, or counts rows.
    pub start: Option<i64>,
    pub end: i64,
}

/// One step for the states that cover one range of events. Each list is empty unless such a state reads it.
#[derive(Debug, Default)]
pub(crate) struct Moves {
    pub merges: Vec<Merge>,
    pub scans: Vec<Scan>,
    pub changes: Vec<Change>,
    /// One for each row of the output.
    pub frames: Vec<Frame>,
}

/// What a step does with the slots, which is the same for every state.
#[derive(Debug, Default)]
pub(crate) struct Turnover {
    /// The slots that hold the output's windows once the merges are done. No slot of the step is beyond them.
    pub answers: Range<usize>,
    /// The slots that are to be empty again.
    pub emptied: Vec<Slot>,
    /// Where the scratch slots begin.
    pub limit: usize,
    /// How many of those before them are only room for the next step's events, and so are no part of the state.
    pub spare: usize,
    /// The ids that will be other keys'.
    pub forgotten: Vec<KeyId>,
}

impl Turnover {
    /// Ends the step for `states`, which are by slot.
    pub fn apply<S: Default>(&self, states: &mut Vec<S>) {
        states.truncate(self.limit);
        for &slot in &self.emptied {
            states[slot as usize] = S::default();
        }
    }
}

/// The bytes of `states`, which are by slot, without so many `spare` ones.
pub(crate) fn bytes_in_use<S>(states: &[S], spare: usize) -> usize {
    states.len().saturating_sub(spare) * size_of::<S>()
}

/// The slots that hold one key's states for one range, in the order of a snapshot.
pub(crate) struct KeySlots {
    pub key: KeyId,
    /// How many of its events have entered, and may still be in a window.
    pub kept: usize,
    /// Its events that have not entered its list.
    pub waiting: Vec<Slot>,
    /// Its prefix, and then the states of the other events.
    pub merged: Vec<Slot>,
}
