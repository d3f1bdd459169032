//! What stands in for the shards of an engine that spills.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow_array::{RecordBatch, RecordBatchOptions};
use rayon::ThreadPool;
use rayon::prelude::*;

use super::pile::{PileWriter, Rows};
use super::runs::{Merged, without_order};
use super::solo::Whole;
use super::solver::Solver;
use crate::engine::round::Round;
use crate::plan::Plan;
use crate::{Error, Result};

pub(in crate::engine) struct Spill {
    plan: Arc<Plan>,
    limit: usize,
    stop: Arc<AtomicBool>,
    first_time: Option<i64>,
    /// One for each part of a slice, until the flush.
    piles: Vec<PileWriter>,
    /// The output, from the flush on.
    merged: Option<Merged>,
}

impl Spill {
    pub fn new(plan: &Arc<Plan>, limit: usize, parts: usize, stop: Arc<AtomicBool>) -> Self {
        let piles = (0..parts).map(|_| PileWriter::new()).collect();
        Self { plan: plan.clone(), limit, stop, first_time: None, piles, merged: None }
    }

    pub fn place_grid(&mut self, first_time: i64) {
        self.first_time.get_or_insert(first_time);
    }

    pub fn take_in(&mut self, round: &Round, pool: Option<&ThreadPool>) -> Result<()> {
        let write = |(index, pile): (usize, &mut PileWriter)| {
            let mut slices = round.slices.iter().map(|stamped| (&stamped.slice.parts[index], stamped.first_row));
            slices.try_for_each(|(part, first_row)| match part.timeline.instants.is_empty() {
                true => Ok(()),
                false => pile.push(Rows::of(part, first_row, &self.plan)?),
            })
        };
        match pool {
            Some(pool) => pool.install(|| self.piles.par_iter_mut().enumerate().try_for_each(write)),
            None => self.piles.iter_mut().enumerate().try_for_each(write),
        }
    }

    /// Works out all windows, and gives the count of the rows that lay in none.
    pub fn flush(&mut self, round: &Round, pool: Option<&ThreadPool>) -> Result<u64> {
        let Some(first_time) = self.first_time else { return Ok(0) };
        let piles = PileWriter::finish_all(std::mem::take(&mut self.piles))?;
        let whole = Whole { first_time, clock: round.clock, stop: &self.stop };
        let solver = Solver { plan: &self.plan, whole, limit: self.limit, pool };
        let solved = match pool {
            Some(pool) => pool.install(|| solver.solve(piles, 1)),
            None => solver.solve(piles, 1),
        };
        let solved = solved.map_err(|error| match error {
            Error::MemoryLimit(text) => Error::MemoryLimit(format!("even with the rest in temporary files, {text}")),
            other => other,
        })?;
        let skipped = solved.iter().map(|each| each.skipped).sum();
        self.merged = Some(Merged::new(&solved.into_iter().map(|each| each.run).collect::<Vec<_>>())?);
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
