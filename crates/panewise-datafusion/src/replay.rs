//! Feeding a bounded input to the engine in large steps, each prepared while the one before is pushed.

use std::collections::VecDeque;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use panewise::{Engine, Output, Prepared};
use panewise_core::internal::KeyRange;
use rayon::prelude::*;

use crate::arrival::Arrival;
use crate::failure;
use crate::partitions::{Amount, Partitions};
use crate::sort::RANGE_ROWS;

/// A step has about this many rows for each thread, so that the threads seldom wait for one another.
const STEP_ROWS: usize = 2 * RANGE_ROWS;
/// Rows that need no sorting make a step sooner if they take this many bytes for each thread.
const STEP_BYTES: usize = 8 << 20;

/// Fails at a late row that the job has not agreed to drop. The windows stay in the engine.
pub(crate) fn check_late_rows(mut output: Output<'_>) -> panewise::Result<()> {
    while let Some(late) = output.take_late() {
        if let Some((_, refusal)) = late.refusal() {
            return Err(refusal);
        }
    }
    Ok(())
}

pub(crate) struct Replay {
    partitions: Partitions,
    arrival: Arrival,
    step: Amount,
    /// Batches as they came, and the amount of those since the last step.
    held: Vec<RecordBatch>,
    new: Amount,
    /// The rows of a tie that an earlier step had to leave in `held`.
    tied_rows: usize,
    ranges: VecDeque<KeyRange<i64>>,
    /// The bytes that `ranges` keep alive.
    sorted_bytes: usize,
    prepared: Vec<Prepared>,
    has_ended: bool,
}

impl Replay {
    pub fn new(partitions: Vec<SendableRecordBatchStream>, arrival: Arrival, threads: usize) -> Self {
        let step = Amount { rows: threads * STEP_ROWS, bytes: threads * STEP_BYTES };
        Self {
            partitions: Partitions::new(partitions, step),
            arrival,
            step,
            held: vec![],
            new: Amount::default(),
            tied_rows: 0,
            ranges: VecDeque::new(),
            sorted_bytes: 0,
            prepared: vec![],
            has_ended: false,
        }
    }

    pub fn wants_input(&self) -> bool {
        // A long tie is looked through again only once it has doubled.
        let has_step = self.new.reaches(self.step) && self.new.rows >= self.tied_rows;
        let holds_all = matches!(self.arrival, Arrival::Sorted(_));
        !self.has_ended && self.ranges.is_empty() && (holds_all || !has_step)
    }

    /// Takes more of the input, or learns that it has ended.
    pub async fn read(&mut self) -> Result<()> {
        match self.partitions.next().await? {
            None => self.has_ended = true,
            Some(share) => {
                self.new.add(share.amount);
                self.held.extend(share.batches);
            }
        }
        Ok(())
    }

    /// Whether the engine has had every row.
    pub fn is_done(&self) -> bool {
        self.has_ended && self.held.is_empty() && self.ranges.is_empty() && self.prepared.is_empty()
    }

    /// The bytes of an input that is held whole.
    pub fn bytes(&self) -> usize {
        match self.arrival {
            Arrival::Sorted(_) if self.ranges.is_empty() => self.new.bytes,
            Arrival::Sorted(_) => self.sorted_bytes,
            _ => 0,
        }
    }

    /// Pushes one step and prepares the next, on the pool that the calling thread is in.
    pub fn advance(&mut self, engine: &mut Engine) -> Result<()> {
        let batches = if self.ranges.is_empty() { self.release()? } else { vec![] };
        let count = self.ranges.len().min(self.step.rows / RANGE_ROWS);
        let ranges: Vec<_> = self.ranges.drain(..count).collect();
        let preparer = engine.preparer();
        let prepare = |batches: Vec<RecordBatch>| -> Vec<Result<Prepared>> {
            batches.par_iter().map(|batch| preparer.prepare(batch).map_err(failure)).collect()
        };
        let earlier = std::mem::take(&mut self.prepared);
        let arrival = &self.arrival;
        let (pushed, prepared) = rayon::join(
            || engine.push_all(earlier).and_then(check_late_rows),
            || match arrival {
                Arrival::Tied(order) | Arrival::Sorted(order) => {
                    let prepare_range = |range| order.batches(range).map_or_else(|error| vec![Err(error)], prepare);
                    ranges.into_par_iter().flat_map_iter(prepare_range).collect()
                }
                _ => prepare(batches),
            },
        );
        pushed.map_err(failure)?;
        self.prepared = prepared.into_iter().collect::<Result<_>>()?;
        if matches!(self.arrival, Arrival::Any) {
            // Partitions often take turns in time, and the engine is quickest at rows in order.
            self.prepared.sort_by_cached_key(Prepared::times);
        }
        Ok(())
    }

    /// Turns the held rows into ranges, or gives them if they need no sorting.
    fn release(&mut self) -> Result<Vec<RecordBatch>> {
        let mut batches = std::mem::take(&mut self.held);
        self.sorted_bytes = std::mem::take(&mut self.new).bytes;
        let (Arrival::Tied(order) | Arrival::Sorted(order)) = &self.arrival else { return Ok(batches) };
        if !self.has_ended {
            self.held = order.take_last_tie(&mut batches)?;
            self.tied_rows = self.held.iter().map(RecordBatch::num_rows).sum();
        }
        if !batches.is_empty() {
            self.ranges = order.ranges(batches)?.into();
        }
        Ok(vec![])
    }
}
