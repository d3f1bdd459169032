//! Rows in no order, put aside so that they reach the aggregates' states one cacheful at a time.
//!
//! Such a row misses the cache once for each state. So each slice is sorted into *bins*, by slot,
//! and when about a million rows have gathered, one bin of all the slices is added after another.
//! A slot is in one bin and the sort is stable, so its rows keep their order, and sums their bits.

use std::sync::Arc;

use arrow_array::ArrayRef;

use super::slice::Part;
use crate::Result;
use crate::aggregate::{Aggregate, Slot};
use crate::plan::{Inputs, StatePlan};
use crate::size::bytes_of;

const BINS: usize = 64;
/// So many neighbouring slots share a bin. Their states take a good part of the second-level cache.
const SLOTS_TOGETHER: Slot = 4096;
/// The most that waits, in all the shards together.
const MOST_BYTES: usize = 32 << 20;
/// Whatever reads the states must have the waiting rows added first. If that happened fewer rows ago
/// than this, it will probably happen again before sorting has paid.
const QUIET_ROWS: usize = 1 << 17;
/// How many rows of a slice are looked at, to tell whether it is worth sorting.
const SAMPLE: usize = 256;
/// Binning pays once the bins that a sample reaches, times the states, are this many.
const WIDE_SPREAD: usize = 96;

fn bin_of(slot: Slot) -> usize {
    (slot / SLOTS_TOGETHER) as usize % BINS
}

/// One slice's rows, in order of bin.
struct Binned {
    slots: Vec<Slot>,
    times: Vec<i64>,
    columns: Vec<ArrayRef>,
    /// Where each bin starts, and where the last ends.
    starts: [usize; BINS + 1],
}

impl Binned {
    fn new(part: &Part, slots: &[Slot]) -> Result<(Self, usize)> {
        let mut starts = [0; BINS + 1];
        for &slot in slots {
            starts[bin_of(slot) + 1] += 1;
        }
        for bin in 0..BINS {
            starts[bin + 1] += starts[bin];
        }
        let mut next = starts;
        let mut order = vec![0; slots.len()];
        for (row, &slot) in (0..).zip(slots) {
            order[next[bin_of(slot)]] = row;
            next[bin_of(slot)] += 1;
        }
        let slots: Vec<_> = order.iter().map(|&row| slots[row as usize]).collect();
        let instants = &part.timeline.instants[..];
        let times: Vec<_> = order.iter().map(|&row| instants[row as usize]).collect();
        let columns = part.take(&order.into(), |_| true)?;
        let is_new =
            |(index, column): &(usize, &ArrayRef)| !columns[..*index].iter().any(|other| Arc::ptr_eq(other, column));
        let values: usize = columns.iter().enumerate().filter(is_new).map(|(_, column)| bytes_of(column)).sum();
        let bytes = size_of_val(&slots[..]) + size_of_val(&times[..]) + values;
        Ok((Self { slots, times, columns, starts }, bytes))
    }
}

pub(super) struct Bins {
    slices: Vec<Binned>,
    bytes: usize,
    most_bytes: usize,
    /// The rows since the states were last read.
    quiet_rows: usize,
}

impl Bins {
    /// For one of `shards` shards.
    pub fn new(shards: usize) -> Self {
        Self { slices: vec![], bytes: 0, most_bytes: MOST_BYTES / shards, quiet_rows: 0 }
    }

    /// Puts the rows aside if that is likely to pay, for a job with this many `states`.
    pub fn offer(&mut self, part: &Part, slots: &[Slot], states: usize) -> Result<bool> {
        self.quiet_rows += slots.len();
        if self.quiet_rows < QUIET_ROWS || slots.len() < SAMPLE * 8 {
            return Ok(false);
        }
        let reached = slots[..SAMPLE].iter().fold(0_u64, |reached, &slot| reached | 1 << bin_of(slot));
        if (reached.count_ones() as usize) * states < WIDE_SPREAD {
            return Ok(false);
        }
        let (binned, bytes) = Binned::new(part, slots)?;
        self.slices.push(binned);
        self.bytes += bytes;
        Ok(true)
    }

    pub fn is_empty(&self) -> bool {
        self.slices.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= self.most_bytes
    }

    /// Adds all the rows that wait to one state.
    pub fn feed(&self, inputs: &Inputs, state: &StatePlan, aggregate: &mut dyn Aggregate) -> Result<()> {
        for bin in 0..BINS {
            for Binned { slots, times, columns, starts } in &self.slices {
                state.feed(aggregate, &inputs.feed(columns, slots, times), starts[bin]..starts[bin + 1])?;
            }
        }
        Ok(())
    }

    /// Forgets the rows, once every state has had them.
    pub fn clear(&mut self) {
        self.slices.clear();
        self.bytes = 0;
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn note_reading(&mut self) {
        self.quiet_rows = 0;
    }
}
