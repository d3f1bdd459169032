//! What a snapshot holds of one key of a rolling job, besides its states.

use crate::aggregate::{KeySlots, Slot};

/// A row that waits: its time, and its number in the whole input.
pub(in crate::engine) type SavedRow = (i64, u64);

pub(in crate::engine) struct SavedKey {
    pub clock: i64,
    pub probes: Vec<SavedRow>,
    pub events: SavedEvents,
}

pub(in crate::engine) struct SavedEvents {
    pub waiting: Vec<SavedRow>,
    /// How many others have been given an index, and the times of the last ones. A running total needs none.
    pub entered: usize,
    pub times: Vec<i64>,
    /// No later probe is an event before this index.
    pub next_own: usize,
    pub has_events: bool,
    /// One for each range.
    pub cursors: Vec<SavedCursor>,
    /// For each range that has a memo, whether it knows the prefix and the suffix of each of its events.
    pub known: Vec<bool>,
}

#[derive(Clone, Copy)]
pub(in crate::engine) struct SavedCursor {
    pub oldest: usize,
    pub prefix_end: usize,
    pub block_end: i64,
}

/// The order of a key's saved states, where windows are revisited.
#[derive(Clone, Copy)]
pub(in crate::engine) enum Layout {
    /// Each event's own state, prefix and suffix.
    Current,
    /// Before version 4: each event's suffix if its block is sealed, or else its own state, and then all prefixes.
    Sealed,
}

/// Where one key's states are.
pub(in crate::engine) struct SavedSlots {
    pub probes: Vec<Slot>,
    /// One for each range.
    pub events: Vec<KeySlots>,
}
