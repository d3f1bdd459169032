//! Rows as the shards take them: their times, keys and arguments.

use std::ptr::NonNull;

use arrow::buffer::{BooleanBuffer, Buffer, ScalarBuffer};
use arrow::compute::take;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, UInt32Array};

use crate::Result;
use crate::key::Keys;
use crate::size::{bytes_of, numbers_of, widest_value};

/// Rows that move a clock, in input order.
#[derive(Clone, Default)]
pub(super) struct Timeline {
    /// The index of each in its batch; `None` when they are all of its rows.
    pub rows: Option<ScalarBuffer<u32>>,
    pub instants: ScalarBuffer<i64>,
    /// The greatest instant in the batch before each row; empty if that decides nothing.
    pub clocks: ScalarBuffer<i64>,
}

impl Timeline {
    #[inline]
    pub fn row(&self, index: usize) -> u64 {
        self.rows.as_ref().map_or(index as u64, |rows| rows[index].into())
    }

    pub fn take(&self, chosen: &UInt32Array) -> Result<Self> {
        let pick = |values: &ScalarBuffer<i64>| -> Result<_> {
            if values.is_empty() {
                return Ok(values.clone());
            }
            Ok(take(&Int64Array::new(values.clone(), None), chosen, None)?.as_primitive::<Int64Type>().values().clone())
        };
        let rows = match &self.rows {
            Some(rows) => chosen.values().iter().map(|&index| rows[index as usize]).collect(),
            None => chosen.values().clone(),
        };
        Ok(Self { rows: Some(rows), instants: pick(&self.instants)?, clocks: pick(&self.clocks)? })
    }
}

/// One shard's rows.
pub(super) struct Part {
    pub timeline: Timeline,
    pub keys: Keys,
    /// The aggregates' arguments. In a rolling job, they have a row for each event.
    pub columns: Vec<ArrayRef>,
    /// In a rolling job, the probes' own values, with a row for each.
    pub probe_columns: Vec<ArrayRef>,
    /// Which rows are probes and no events. `None` unless a rolling job tells the two apart.
    pub are_probes: Option<BooleanBuffer>,
    /// The instants of the other rows alone, where they came apart from the probes' and so need not be picked out.
    pub event_instants: Option<ScalarBuffer<i64>>,
    /// The encoded values by which duplicates are told, if they are.
    pub compared: Option<ArrayRef>,
    /// Which rows only move their key's clock. `None` unless an earlier stage gives such.
    pub are_heartbeats: Option<BooleanBuffer>,
}

impl Part {
    /// The bytes of the widest key, or value that an aggregate is given.
    pub fn widest_value(&self) -> usize {
        self.columns.iter().chain([self.keys.values()]).map(widest_value).max().unwrap_or(0)
    }
}

/// Rows that go through the shards together.
pub(super) struct Slice {
    pub rows: usize,
    /// How many of them have no match in a look-up table.
    pub unmatched: usize,
    pub timeline: Timeline,
    pub null_times: Vec<u32>,
    /// `None` if no row moves a clock.
    pub spread: Option<Spread>,
    /// Whether a host gave the stream's clock for its rows, which can be ahead of their own times.
    pub has_host_clock: bool,
    /// One for each shard.
    pub parts: Vec<Part>,
}

impl Slice {
    /// A slice for one shard, of rows that all move a clock.
    pub fn of_part(part: Part) -> Self {
        Self {
            rows: part.timeline.instants.len(),
            unmatched: 0,
            timeline: part.timeline.clone(),
            null_times: vec![],
            spread: Spread::of(&part.timeline.instants),
            has_host_clock: false,
            parts: vec![part],
        }
    }

    /// The bytes of its arguments and times.
    pub fn bytes(&self) -> usize {
        self.bytes_besides(&[])
    }

    /// The same without the numbers that lie in one of the allocations `shared`, which are in order.
    pub fn bytes_besides(&self, shared: &[NonNull<u8>]) -> usize {
        let is_own = |buffer: &Buffer| shared.binary_search(&buffer.data_ptr()).is_err();
        let mut bytes = 0;
        for part in &self.parts {
            if is_own(part.timeline.instants.inner()) {
                bytes += size_of_val(&part.timeline.instants[..]);
            }
            let columns = part.columns.iter().chain(&part.probe_columns).chain(&part.compared);
            bytes += columns.filter(|column| numbers_of(column).is_none_or(is_own)).map(bytes_of).sum::<usize>();
        }
        bytes
    }
}

/// How a slice's instants lie.
#[derive(Clone, Copy)]
pub(super) struct Spread {
    pub least: i64,
    pub greatest: i64,
    /// The furthest that one is behind an earlier one.
    pub disorder: i64,
}

impl Spread {
    pub fn of(instants: &[i64]) -> Option<Self> {
        let (&first, &last) = instants.first().zip(instants.last())?;
        if is_sorted(instants) {
            return Some(Self { least: first, greatest: last, disorder: 0 });
        }
        let mut least = first;
        let mut greatest = first;
        let mut disorder = 0;
        for &instant in instants {
            least = least.min(instant);
            greatest = greatest.max(instant);
            // The difference is never negative, so it is right as an unsigned number.
            disorder = disorder.max(greatest.wrapping_sub(instant) as u64);
        }
        Some(Self { least, greatest, disorder: disorder.try_into().unwrap_or(i64::MAX) })
    }
}

/// It may say no for times that span half of all integers.
fn is_sorted(instants: &[i64]) -> bool {
    let (Some(&first), Some(&last)) = (instants.first(), instants.last()) else { return true };
    // As in `Window::leading`, sign bits let this be vectorised. The second term sees a step that wraps.
    let signs = |(&earlier, &later): (&i64, &i64)| later.wrapping_sub(earlier) | later.wrapping_sub(first);
    let mut runs = instants.chunks(1024).zip(instants[1..].chunks(1024));
    first <= last
        && runs.all(|(earlier, later)| earlier.iter().zip(later).map(signs).fold(0, |all, sign| all | sign) >= 0)
}
