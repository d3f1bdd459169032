//! What the router of a rolling job tells its calculator.

use arrow_array::ArrayRef;

use crate::aggregate::{Moves, Slot, Waiting};
use crate::engine::prepare::Part;
use crate::engine::round::Order;

/// More than any slot or key that is in use.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Limits {
    pub event_slots: usize,
    pub probe_slots: usize,
    pub keys: usize,
}

/// Some rows of a part, in any order, each with its time and its slot.
#[derive(Default)]
pub(in crate::engine) struct Placed {
    pub rows: Vec<u32>,
    pub times: Vec<i64>,
    pub slots: Vec<Slot>,
}

impl Placed {
    pub fn with_capacity(rows: usize) -> Self {
        Self { rows: Vec::with_capacity(rows), times: Vec::with_capacity(rows), slots: Vec::with_capacity(rows) }
    }

    #[inline(always)]
    pub fn push(&mut self, row: u32, time: i64, slot: Slot) {
        self.rows.push(row);
        self.times.push(time);
        self.slots.push(slot);
    }
}

/// Windows in order of key.
pub(in crate::engine) struct Rolls {
    /// For each of the plan's reaches.
    pub moves: Vec<Moves>,
    /// The time of each window's probe.
    pub asked: Vec<i64>,
    /// For each row of the output, which window it has.
    pub places: Vec<u32>,
}

/// Probes whose windows are complete, in the order of the output.
pub(in crate::engine) struct Answers {
    /// Encoded.
    pub keys: ArrayRef,
    pub orders: Vec<Order>,
    /// Where their own values wait.
    pub slots: Vec<Slot>,
}

pub(in crate::engine) enum Work<'a> {
    /// Put rows of `part` in their slots.
    Rows { part: &'a Part, events: Placed, probes: Placed, limits: Limits },
    /// Make the moves, and output their windows.
    Roll { rolls: Rolls, answers: Answers },
    /// These ids will be other keys'.
    Forget(Vec<Waiting>),
}
