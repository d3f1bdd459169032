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

use std::sync::Arc;

use crate::key::KeyId;

/// The index of a state: of a cell on a grid, and of a row that waits in a rolling job.
pub(crate) type Slot = u32;

/// First some events enter, then some leave, and then one thing is done.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Move {
    /// So many rows become the key's newest events, and their slots are empty again.
    pub enter: u32,
    /// So many of its oldest events are in no later window.
    pub leave: u32,
    pub then: Then,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Then {
    Nothing,
    /// The key's open block is complete. The one before it has left.
    Seal,
    /// All its events are a window to output.
    Answer,
    /// Output a window that is only some of them, as [`Moves::part`] says for this number.
    Revisit(u32),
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
    /// Whether a window can end before an earlier one did. All are then [`Then::Revisit`]s.
    pub revisits: bool,
}

/// Where one key's moves and slots end.
#[derive(Debug)]
struct Turn {
    key: KeyId,
    moves_end: usize,
    slots_end: usize,
}

/// The moves for one size of window, key after key.
#[derive(Debug, Default)]
pub(crate) struct Moves {
    turns: Vec<Turn>,
    moves: Vec<Move>,
    /// Those of the events that enter, in order. They are the same for every size.
    slots: Arc<Vec<Slot>>,
    parts: Vec<Part>,
    /// One for each window, if a state of this size holds values.
    frames: Vec<Frame>,
}

impl Moves {
    pub fn reserve(&mut self, moves: usize) {
        self.moves.reserve(moves);
    }

    #[inline(always)]
    pub fn push(&mut self, step: Move) {
        self.moves.push(step);
    }

    pub fn revisit(&mut self, part: Part) -> Then {
        self.parts.push(part);
        Then::Revisit(self.parts.len() as u32 - 1)
    }

    /// Says whose the moves since the last call were, and how many events entered in them.
    #[inline]
    pub fn end_turn(&mut self, key: KeyId, entered: usize) {
        let slots_end = self.turns.last().map_or(0, |last| last.slots_end) + entered;
        self.turns.push(Turn { key, moves_end: self.moves.len(), slots_end });
    }

    pub fn with_slots(self, slots: Arc<Vec<Slot>>) -> Self {
        Self { slots, ..self }
    }

    pub fn set_frames(&mut self, frames: Vec<Frame>) {
        self.frames = frames;
    }

    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// Each key, with its moves, and with each move the slots of the events that enter in it.
    pub fn by_key(&self) -> impl Iterator<Item = (KeyId, impl Iterator<Item = (&[Slot], Move)>)> {
        let mut moves_start = 0;
        let mut slots_start = 0;
        self.turns.iter().map(move |turn| {
            let moves = &self.moves[std::mem::replace(&mut moves_start, turn.moves_end)..turn.moves_end];
            let mut slots = &self.slots[std::mem::replace(&mut slots_start, turn.slots_end)..turn.slots_end];
            let with_slots = move |step: &Move| (slots.split_off(..step.enter as usize).unwrap_or_default(), *step);
            (turn.key, moves.iter().map(with_slots))
        })
    }

    pub fn part(&self, number: u32) -> Part {
        self.parts[number as usize]
    }
}
