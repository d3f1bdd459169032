//! What the router of a rolling job tells its calculator.

use std::ops::Range;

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

/// Probes whose windows are complete, in order.
pub(in crate::engine) struct Answers {
    /// Encoded.
    pub keys: ArrayRef,
    pub orders: Vec<Order>,
    /// Where their own values wait.
    pub slots: Vec<Slot>,
}

pub(in crate::engine) enum Work<'a> {
    /// Put each of these rows of `part` in its slot as an event, and in its slot as a probe.
    Rows { part: &'a Part, rows: Range<usize>, events: Vec<Slot>, probes: Vec<Slot>, limits: Limits },
    /// Make the moves for each of the plan's reaches, which output the windows of `answers`.
    Roll { moves: Vec<Moves>, answers: Answers },
    /// These ids will be other keys'.
    Forget(Vec<Waiting>),
}
