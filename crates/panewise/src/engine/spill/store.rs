//! What stands in for the shards of an engine that spills.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow_array::{RecordBatch, RecordBatchOptions};
use rayon::ThreadPool;

use super::rows::Rows;
use super::runs::{Merged, without_order};
use super::solo::Whole;
use super::solver::Solver;
use super::writer::Writer;
use crate::engine::relay::on_pool;
use crate::engine::round::{Round, Stamped};
use crate::plan::Plan;
use crate::{Error, Result};

pub(in crate::engine) struct Spill {
    plan: Arc<Plan>,
    limit: usize,
    stop: Arc<AtomicBool>,
    /// From the first time until the flush. It has a pile for each part of a slice.
    writer: Option<Writer>,
    /// The output, from the flush on.
    merged: Option<Merged>,
}

impl Spill {
    pub fn new(plan: &Arc<Plan>, limit: usize, stop: Arc<AtomicBool>) -> Self {
        Self { plan: plan.clone(), limit, stop, writer: None, merged: None }
    }

    pub fn place_grid(&mut self, first_time: i64) {
        self.writer.get_or_insert_with(|| Writer::new(&self.plan, first_time, self.limit));
    }

    pub fn take_in(&mut self, round: &Round, pool: Option<&ThreadPool>) -> Result<()> {
        let Some(writer) = &mut self.writer else { return Ok(()) };
        // One slice at a time, because keys take far more room once they are out of their dictionary.
        on_pool(pool, |threads| {
            round.slices.iter().try_for_each(|Stamped { slice, first_row, .. }| {
                writer.push(threads.try_map(&slice.parts, |part| Rows::of(part, *first_row, &self.plan))?, threads)
            })
        })
    }

    /// Works out all windows, and gives the count of the rows that lay in none.
    pub fn flush(&mut self, round: &Round, pool: Option<&ThreadPool>) -> Result<u64> {
        let Some(writer) = self.writer.take() else { return Ok(0) };
        let whole = Whole { first_time: writer.first_time(), clock: round.clock, stop: &self.stop };
        let solver = Solver { plan: &self.plan, whole, limit: self.limit, pool };
        let solved = on_pool(pool, |threads| solver.solve(writer.finish(threads)?, 1));
        let solved = solved.map_err(|error| match error {
            Error::MemoryLimit(text) => Error::MemoryLimit(format!("even with the rest in temporary files, {text}")),
            other => other,
        })?;
        let skipped = solved.iter().map(|each| each.skipped).sum();
        self.merged = Some(Merged::new(&solved.into_iter().map(|each| each.run).collect::<Vec<_>>()));
        Ok(skipped)
    }

    /// The next windows. There are none before the flush, and at the end.
    pub fn next_windows(&mut self, pool: Option<&ThreadPool>) -> Result<Vec<RecordBatch>> {
        let Some(merged) = &mut self.merged else { return Ok(vec![]) };
        let options = RecordBatchOptions::new().with_match_field_names(false);
        let windows =
            |batch| RecordBatch::try_new_with_options(self.plan.output.clone(), without_order(batch), &options);
        Ok(merged.next(pool)?.iter().map(windows).collect::<Result<_, _>>()?)
    }
}
