//! From rows to partitions to windows: how many at once, and what to do with one that is too large.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rayon::ThreadPool;

use super::by_time::{by_time, can_go_by_time};
use super::output::{orders, without_order};
use super::partition::{Partition, PartitionWriter};
use super::pass::{Outcome, Terms, pass};
use super::rows::SpilledRows;
use crate::engine::executor::Batches;
use crate::engine::round::{Order, Stamped};
use crate::engine::slice::Part;
use crate::engine::stats::LeftOut;
use crate::order::{FAN_IN, Sorter};
use crate::plan::Plan;
use crate::threads::on_pool;
use crate::{Error, Result, message};

/// Two keys that this many hashes have not parted will hardly be parted by more.
const DEEPEST: u64 = 8;

/// A pass holds rows and output besides its state. Beyond two at once, each needs this much of the limit.
const PASS_BYTES: usize = 32 << 20;

/// Takes an engine's rows in place of its shards, and computes all windows at the flush.
pub(in crate::engine) struct Spill {
    plan: Arc<Plan>,
    limit: usize,
    pool: Option<Arc<ThreadPool>>,
    stop: Arc<AtomicBool>,
    /// One for each part of a slice.
    writers: Vec<PartitionWriter>,
}

impl Spill {
    pub fn new(plan: Arc<Plan>, limit: usize, pool: Option<Arc<ThreadPool>>, stop: Arc<AtomicBool>) -> Self {
        let writers = writers(if !plan.has_keys() { 1 } else { FAN_IN });
        Self { plan, limit, pool, stop, writers }
    }

    /// How many parts a slice must have.
    pub fn parts(&self) -> usize {
        self.writers.len()
    }

    pub fn add(&mut self, Stamped { slice, first_row, .. }: &Stamped) -> Result<()> {
        let write = |(writer, part): (&mut PartitionWriter, &Part)| {
            writer.push(&SpilledRows::of(part, *first_row, &self.plan)?)
        };
        on_pool(self.pool.as_deref(), |threads| threads.try_map(self.writers.iter_mut().zip(&slice.parts), write))?;
        Ok(())
    }

    /// All windows, and the counts of the rows that are in none. The times are as in [`Terms`].
    pub fn finish(self, first_time: i64, clock: i64) -> Result<(Batches, LeftOut)> {
        let Self { plan, limit, pool, stop, writers } = self;
        let schema = plan.output.clone();
        let mut passes = Passes {
            windows: Sorter::new(orders, 0, pool.clone()),
            left_out: LeftOut::default(),
            terms: Terms { plan, limit, pool, stop, first_time, clock },
        };
        passes.run(writers, 1).map_err(|error| match error {
            Error::MemoryLimit(text) => Error::MemoryLimit(message!("even with the rest in temporary files, {text}")),
            other => other,
        })?;
        let windows = passes.windows.take()?.map(move |batch| without_order(&batch?, &schema));
        Ok((Box::new(windows), passes.left_out))
    }
}

fn writers(count: usize) -> Vec<PartitionWriter> {
    (0..count).map(|_| PartitionWriter::default()).collect()
}

struct Passes {
    terms: Terms,
    windows: Sorter<Order>,
    left_out: LeftOut,
}

impl Passes {
    /// The rows of `writers` have been divided by key `depth` times.
    fn run(&mut self, writers: Vec<PartitionWriter>, depth: u64) -> Result<()> {
        let Terms { limit, pool, .. } = self.terms.clone();
        let partitions = on_pool(pool.as_deref(), |threads| threads.try_map(writers, PartitionWriter::finish))?;
        let mut partitions: Vec<_> = partitions.into_iter().flatten().collect();
        let most_at_once = pool.as_ref().map_or(1, |pool| pool.current_num_threads()).min(2 + limit / PASS_BYTES);
        let mut at_once = 1;
        while !partitions.is_empty() {
            let group = partitions.split_off(partitions.len().saturating_sub(at_once));
            let outcomes = self.side_by_side(&group)?;
            let mut most_bytes = 1;
            for (partition, outcome) in group.into_iter().zip(outcomes) {
                let bytes = match outcome {
                    Some(outcome) => self.keep(outcome)?,
                    None => self.alone(partition, depth)?,
                };
                most_bytes = most_bytes.max(bytes);
            }
            // Partitions are of about one size, so the last ones tell how many fit side by side.
            at_once = (limit / (most_bytes + most_bytes / 8)).clamp(1, most_at_once);
        }
        Ok(())
    }

    /// The outcome of each partition that fits its share of the limit. One by itself is not tried.
    fn side_by_side(&self, group: &[Partition]) -> Result<Vec<Option<Outcome>>> {
        if group.len() == 1 {
            return Ok(vec![None]);
        }
        let share = Terms { limit: self.terms.limit / group.len(), pool: None, ..self.terms.clone() };
        let attempt = |partition: &Partition| match pass(partition, partition.by_arrival(share.round()), &share) {
            Err(Error::MemoryLimit(_)) => Ok(None),
            outcome => outcome.map(Some),
        };
        on_pool(self.terms.pool.as_deref(), |threads| threads.try_map(group, attempt))
    }

    /// Gives a partition the whole limit, and says how much of that it needed.
    fn alone(&mut self, partition: Partition, depth: u64) -> Result<usize> {
        let terms = &self.terms;
        match pass(&partition, partition.by_arrival(terms.round()), terms) {
            Err(error) if partition.has_one_key() && !can_go_by_time(&terms.plan) => return Err(error),
            Err(Error::MemoryLimit(_)) if partition.has_one_key() => {
                let outcome = pass(&partition, by_time(&partition, terms)?, terms)?;
                self.keep(outcome)?;
            }
            Err(Error::MemoryLimit(_)) if depth < DEEPEST => {
                let writers = self.divide(partition, depth + 1)?;
                self.run(writers, depth + 1)?;
            }
            outcome => return self.keep(outcome?),
        }
        Ok(self.terms.limit)
    }

    /// Divides by a hash of the keys that is another at each depth.
    fn divide(&self, partition: Partition, depth: u64) -> Result<Vec<PartitionWriter>> {
        // Seeds that differ in a few bits would give hashes that differ little.
        let seed = depth.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let mut writers = writers(FAN_IN);
        for rows in partition.read() {
            self.terms.check_not_stopped()?;
            for (writer, rows) in writers.iter_mut().zip(rows?.divide_by_key(FAN_IN, seed)?) {
                writer.push(&rows)?;
            }
        }
        Ok(writers)
    }

    fn keep(&mut self, Outcome { windows, left_out, most_bytes }: Outcome) -> Result<usize> {
        self.windows.push_run(windows)?;
        self.left_out.add(left_out);
        Ok(most_bytes)
    }
}
