//! From piles to runs: how many at once, and what to do with one that is too large.

use std::sync::Arc;

use rayon::ThreadPool;
use rayon::prelude::*;

use super::pile::Pile;
use super::rewriter::Rewriter;
use super::runs::Merged;
use super::solo::{Solo, Solved, Whole};
use crate::engine::relay::Threads;
use crate::plan::Plan;
use crate::scratch::Scratch;
use crate::{Error, Result};

/// Two keys that this many hashes have not parted will hardly be parted by more.
const DEEPEST: u64 = 8;

/// A shard holds rows and output besides its state. Beyond two at once, each needs this much of the limit.
const SHARD_BYTES: usize = 32 << 20;

/// What was known of a pile when its state passed the limit.
struct TooLarge {
    error: Error,
    /// How many rows of one span are likely to fit.
    most_rows: u64,
}

struct Attempt {
    outcome: Result<Solved, TooLarge>,
    most_bytes: usize,
}

pub(super) struct Solver<'a> {
    pub plan: &'a Arc<Plan>,
    pub whole: Whole<'a>,
    pub limit: usize,
    /// It runs on this pool, if there is one.
    pub pool: Option<&'a ThreadPool>,
}

impl Solver<'_> {
    /// `piles` have been divided by key `depth` times.
    pub fn solve(&self, mut piles: Vec<Pile>, depth: u64) -> Result<Vec<Solved>> {
        let mut solved = vec![];
        let mut at_once = 1;
        while !piles.is_empty() {
            let group = piles.split_off(piles.len().saturating_sub(at_once));
            let is_alone = group.len() == 1;
            let attempts: Vec<_> = match &group[..] {
                [only] => vec![self.attempt(only, self.limit)],
                _ => group.par_iter().map(|pile| self.attempt(pile, self.limit / group.len())).collect(),
            };
            let mut most_bytes = 1;
            for (pile, attempt) in group.into_iter().zip(attempts) {
                let attempt = attempt?;
                most_bytes = most_bytes.max(attempt.most_bytes);
                match attempt.outcome {
                    Ok(own) => solved.push(own),
                    Err(too_large) if is_alone => solved.push(self.divide(pile, too_large, depth)?),
                    Err(_) => solved.extend(self.solve(vec![pile], depth)?),
                }
            }
            // Piles are of about one size, so the last ones tell how many fit side by side.
            let threads = self.pool.map_or(1, ThreadPool::current_num_threads).min(2 + self.limit / SHARD_BYTES);
            at_once = (self.limit / (most_bytes + most_bytes / 8)).clamp(1, threads);
        }
        Ok(solved)
    }

    fn threads(&self) -> Threads {
        Threads::Pool.only_if(self.pool.is_some())
    }

    fn solo(&self, limit: usize) -> Solo<'_> {
        Solo::new(self.plan, self.whole, limit, self.threads().only_if(limit == self.limit))
    }

    fn attempt(&self, pile: &Pile, limit: usize) -> Result<Attempt> {
        let mut solo = self.solo(limit);
        let taken = solo.take_in(pile, &pile.spans());
        let outcome = match taken.and_then(|()| solo.flush()) {
            Ok(solved) => Ok(solved),
            Err(error @ Error::MemoryLimit(_)) => {
                // A span's first few rows are not to blame for all that earlier ones left.
                let rows = solo.rows_of_span().max(pile.rows_per_segment());
                let bytes_per_row = (solo.most_bytes() as u64).div_ceil(rows);
                // The rest of the limit is for tables that double, and for windows that reach into the next span.
                let most_rows = limit as u64 / 3 / bytes_per_row.max(1);
                Err(TooLarge { error, most_rows })
            }
            Err(error) => return Err(error),
        };
        Ok(Attempt { outcome, most_bytes: solo.most_bytes() })
    }

    fn divide(&self, pile: Pile, too_large: TooLarge, depth: u64) -> Result<Solved> {
        let Self { plan, whole, limit, .. } = *self;
        let rewriter = Rewriter { plan, whole, limit, threads: self.threads(), most_rows: too_large.most_rows };
        if pile.has_one_key {
            let mut solo = self.solo(limit);
            rewriter.feed(&mut solo, &pile)?;
            return solo.flush();
        }
        if depth == DEEPEST {
            return Err(too_large.error);
        }
        self.merge(self.solve(rewriter.divide_by_key(pile, depth + 1)?, depth + 1)?)
    }

    fn merge(&self, parts: Vec<Solved>) -> Result<Solved> {
        let skipped = parts.iter().map(|part| part.skipped).sum();
        let mut merged = Merged::new(&parts.into_iter().map(|part| part.run).collect::<Vec<_>>());
        let mut run = Scratch::default();
        while let batches = merged.next(self.pool)?
            && !batches.is_empty()
        {
            batches.into_iter().try_for_each(|batch| run.push(batch))?;
        }
        Ok(Solved { run: run.finish()?, skipped })
    }
}
