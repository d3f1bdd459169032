//! How the windows of a rolling job move.
//!
//! Each key has a queue of events in order of time, which is cut into blocks as long as a window. A
//! window is the *suffix* of one block and the *prefix* of the next:
//!
//! ```text
//!             sealed block      open block
//! events      a b c d e f   |   g h i
//! window          c d e f       g h i
//! ```

use crate::key::KeyId;

/// The index of a state: of a cell on a grid, and of a row that waits in a rolling job.
pub(crate) type Slot = u32;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Move {
    /// The row in this slot becomes the key's newest event, and the slot is empty again.
    Enter(KeyId, Slot),
    /// So many of the key's oldest events are in no later window.
    Leave(KeyId, usize),
    /// The key's open block is complete. The one before it has left.
    Seal(KeyId),
    /// So many events leave, and then all the others are a window to output.
    Answer(KeyId, usize),
    /// Output a window that is only some of the key's events, as [`Moves::part`] says for this number.
    Revisit(KeyId, usize),
}

/// Which of a key's events are in a window.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    /// How many come before it, and after it.
    pub older: usize,
    pub newer: usize,
    pub has_suffix: bool,
    pub has_prefix: bool,
}

/// Where a window lies in time, in the terms of its rows' times.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame {
    /// `None` if it is unbounded, or counts rows.
    pub start: Option<i64>,
    pub end: i64,
}

/// What is the same for all the windows of one size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Manner {
    /// Windows have no start. Events that leave are then only too old to be the end of one.
    pub is_unbounded: bool,
    /// Whether a window can end before an earlier one did. All are then [`Move::Revisit`]s.
    pub revisits: bool,
}

/// The moves of all keys for one size of window, in order.
#[derive(Debug, Default)]
pub(crate) struct Moves {
    moves: Vec<Move>,
    parts: Vec<Part>,
    /// One for each window, if a state of this size holds values.
    frames: Vec<Frame>,
}

impl Moves {
    /// Takes them, and leaves room for as many again.
    pub fn take(&mut self) -> Self {
        let room = Self { moves: Vec::with_capacity(self.moves.len() * 9 / 8), ..Self::default() };
        std::mem::replace(self, room)
    }

    #[inline(always)]
    pub fn push(&mut self, step: Move) {
        self.moves.push(step);
    }

    pub fn revisit(&mut self, key: KeyId, part: Part) {
        self.moves.push(Move::Revisit(key, self.parts.len()));
        self.parts.push(part);
    }

    pub fn set_frames(&mut self, frames: Vec<Frame>) {
        self.frames = frames;
    }

    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    pub fn all(&self) -> &[Move] {
        &self.moves
    }

    pub fn part(&self, number: usize) -> Part {
        self.parts[number]
    }
}
