//! What the router of a rolling job tells its calculator.

use std::borrow::Cow;

use arrow::buffer::ScalarBuffer;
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
    /// The key of each of the step's rows.
    pub row_keys: &'a [KeyId],
    /// Which of those rows they are. `None` if they are all.
    pub rows: Option<&'a [u32]>,
    pub times: &'a [i64],
    /// Their numbers in the whole input. It is empty if they all come in order.
    pub numbers: &'a [u64],
}

impl Arrivals<'_> {
    pub fn len(&self) -> usize {
        self.times.len()
    }

    /// The index among the step's rows of the event at `place`.
    #[inline(always)]
    pub fn row(&self, place: usize) -> usize {
        self.rows.map_or(place, |rows| rows[place] as usize)
    }

    pub fn keys(&self) -> Cow<'_, [KeyId]> {
        self.rows.map_or(self.row_keys.into(), |rows| picked(self.row_keys, rows).into())
    }
}

pub(super) fn picked<T: Copy>(values: &[T], rows: &[u32]) -> Vec<T> {
    rows.iter().map(|&row| values[row as usize]).collect()
}

/// Some rows of one side, each with its time and its slot.
#[derive(Default)]
pub(in crate::engine) struct Placed {
    pub columns: Vec<ArrayRef>,
    pub times: ScalarBuffer<i64>,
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
