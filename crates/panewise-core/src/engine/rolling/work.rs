//! What the router of a rolling job tells its calculator.

use arrow_array::ArrayRef;

use crate::aggregate::{Closing, Moves, Slot, Turnover};
use crate::engine::closed::CHUNK;
use crate::engine::round::Order;
use crate::key::{KeyId, Keys};

/// The most rows in a step. The more there are, the more each key has in its turn, and the fewer stay in the cache.
pub(super) const STEP_ROWS: usize = 8 * CHUNK;

/// The events of a step that count, in order of arrival.
#[derive(Default)]
pub(super) struct Arrivals<'a> {
    pub keys: &'a [KeyId],
    pub times: &'a [i64],
    /// Their numbers in the whole input. It is empty if they all come in order.
    pub numbers: &'a [u64],
}

/// Some rows of one side, each with its time and its slot.
#[derive(Default)]
pub(in crate::engine) struct Placed {
    pub columns: Vec<ArrayRef>,
    pub times: Vec<i64>,
    pub slots: Vec<Slot>,
}

/// Probes whose windows are complete, in the order of the output.
pub(in crate::engine) struct Answers {
    pub keys: Keys,
    pub times: Vec<i64>,
    pub orders: Vec<Order>,
    /// Where their own values wait.
    pub own_rows: Closing,
}

/// Put the new rows in their slots, make the moves, and output the answers.
pub(in crate::engine) struct Step {
    pub events: Placed,
    pub probes: Placed,
    /// One for each range of events.
    pub moves: Vec<Moves>,
    pub turnover: Turnover,
    pub answers: Answers,
    /// More than any key, and than any slot of a probe.
    pub key_limit: usize,
    pub probe_limit: usize,
}
