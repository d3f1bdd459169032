//! From piles to runs: how many at once, and what to do with one that is too large.

use std::sync::Arc;

use rayon::ThreadPool;
use rayon::prelude::*;

use super::pile::{Extent, FAN_OUT, Pile};
use super::runs::Merged;
use super::solo::{Solo, Solved, Whole};
use crate::engine::relay::Threads;
use crate::plan::{Plan, Windows};
use crate::scratch::Scratch;
use crate::{Error, Result};

/// Keys that this many hashes have not parted are too few to be the trouble.
const DEEPEST: u64 = 8;

/// What was known of a pile when its state passed the limit.
struct TooLarge {
    error: Error,
    keys: usize,
    bytes_per_row: u64,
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
            let threads = self.pool.map_or(1, ThreadPool::current_num_threads);
            at_once = (self.limit / (most_bytes + most_bytes / 8)).clamp(1, threads);
        }
        Ok(solved)
    }

    fn solo(&self, limit: usize) -> Solo<'_> {
        let is_alone = limit == self.limit;
        Solo::new(self.plan, self.whole, limit, Threads::Pool.only_if(is_alone && self.pool.is_some()))
    }

    fn attempt(&self, pile: &Pile, limit: usize) -> Result<Attempt> {
        let mut solo = self.solo(limit);
        let outcome = match solo.take_in(pile).and_then(|()| solo.flush()) {
            Ok(solved) => Ok(solved),
            Err(error @ Error::MemoryLimit(_)) => {
                let bytes_per_row = (solo.most_bytes() as u64).div_ceil(solo.rows().max(1));
                Err(TooLarge { error, keys: solo.keys(), bytes_per_row })
            }
            Err(error) => return Err(error),
        };
        Ok(Attempt { outcome, most_bytes: solo.most_bytes() })
    }

    fn divide(&self, pile: Pile, too_large: TooLarge, depth: u64) -> Result<Solved> {
        if too_large.keys > 1 && depth < DEEPEST {
            let parts = self.solve(pile.divide_by_key(depth + 1)?, depth + 1)?;
            return self.merge(parts);
        }
        // Sessions are joined in the order in which rows arrive, and fill depends on when windows close.
        if matches!(self.plan.windows, Windows::Sessions { .. }) || self.plan.fill.is_some() {
            return Err(too_large.error);
        }
        // The rest of the limit is for windows that reach from one span into the next.
        let most_rows = self.limit as u64 / 2 / too_large.bytes_per_row.max(1);
        let mut solo = self.solo(self.limit);
        feed_by_time(&mut solo, pile, most_rows)?;
        solo.flush()
    }

    fn merge(&self, parts: Vec<Solved>) -> Result<Solved> {
        let skipped = parts.iter().map(|part| part.skipped).sum();
        let mut merged = Merged::new(&parts.into_iter().map(|part| part.run).collect::<Vec<_>>())?;
        let mut run = Scratch::default();
        while let batches = merged.next(self.pool)?
            && !batches.is_empty()
        {
            batches.into_iter().try_for_each(|batch| run.push(batch))?;
        }
        Ok(Solved { run: run.finish()?, skipped })
    }
}

/// Feeds a pile one span of time after another. No pane is cut, so each gets its rows in order of arrival.
fn feed_by_time(solo: &mut Solo<'_>, pile: Pile, most_rows: u64) -> Result<()> {
    let Extent { rows, least, greatest } = pile.extent;
    let width = i128::from(greatest) - i128::from(least);
    let spaced = (1..FAN_OUT as i128).map(|step| (i128::from(least) + width * step / FAN_OUT as i128) as i64);
    let mut cuts: Vec<_> = spaced.chain([greatest]).map(|cut| solo.start_of(cut)).filter(|cut| *cut > least).collect();
    cuts.dedup();
    if rows <= most_rows || cuts.is_empty() {
        solo.close_before(least)?;
        return solo.take_in(&pile);
    }
    pile.divide_by_time(&cuts)?.into_iter().try_for_each(|span| feed_by_time(solo, span, most_rows))
}
