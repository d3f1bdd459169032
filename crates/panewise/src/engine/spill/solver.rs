//! From piles to runs: how many at once, and what to do with one that is too large.

use std::sync::Arc;

use rayon::ThreadPool;
use rayon::prelude::*;

use super::cutter::may_reorder;
use super::pile::Pile;
use super::rows::Rows;
use super::runs::Merged;
use super::solo::{Solo, Solved, Whole};
use super::spans::Span;
use super::writer::{FAN_OUT, Size, Writer};
use crate::engine::relay::Threads;
use crate::plan::Plan;
use crate::scratch::Scratch;
use crate::{Error, Result};

/// Keys that this many hashes have not parted are too few to be the trouble.
const DEEPEST: u64 = 8;

/// A span that is written again is cut so that this many of its segments fit.
const SEGMENTS_THAT_FIT: u64 = 8;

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
            let threads = self.pool.map_or(1, ThreadPool::current_num_threads);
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
        let taken = solo.take_in(pile, &pile.spans(may_reorder(self.plan)));
        let outcome = match taken.and_then(|()| solo.flush()) {
            Ok(solved) => Ok(solved),
            Err(error @ Error::MemoryLimit(_)) => {
                // A span's first few rows are not to blame for all that earlier ones left.
                let rows = solo.rows_of_span().max(pile.rows_per_segment());
                let bytes_per_row = (solo.most_bytes() as u64).div_ceil(rows);
                // The rest of the limit is for windows that reach from one span into the next.
                let most_rows = limit as u64 / 2 / bytes_per_row.max(1);
                Err(TooLarge { error, most_rows })
            }
            Err(error) => return Err(error),
        };
        Ok(Attempt { outcome, most_bytes: solo.most_bytes() })
    }

    fn divide(&self, pile: Pile, too_large: TooLarge, depth: u64) -> Result<Solved> {
        if !pile.has_one_key() && depth < DEEPEST {
            // Seeds that differ in a few bits would give hashes that differ little.
            let seed = (depth + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
            let by_key = |rows: Rows| rows.divide_by_key(FAN_OUT, seed);
            let piles = self.write_again(&pile, &pile.whole(), self.writer(FAN_OUT, usize::MAX), by_key)?;
            drop(pile);
            return self.merge(self.solve(piles, depth + 1)?);
        }
        if !may_reorder(self.plan) || !pile.has_one_key() {
            return Err(too_large.error);
        }
        let mut solo = self.solo(self.limit);
        for span in pile.spans(true) {
            self.take_in_short_spans(&mut solo, &pile, &span, too_large.most_rows)?;
        }
        solo.flush()
    }

    /// If `span` has more than `most_rows`, it is written again. Its layers then cover less time, and so do
    /// their segments.
    fn take_in_short_spans(&self, solo: &mut Solo<'_>, pile: &Pile, span: &Span, most_rows: u64) -> Result<()> {
        if pile.rows_in(span) <= most_rows {
            return solo.take_in(pile, std::slice::from_ref(span));
        }
        let writer = self.writer(1, (most_rows / SEGMENTS_THAT_FIT).max(1) as usize);
        for own in self.write_again(pile, span, writer, |rows| Ok(vec![rows]))? {
            match &own.spans(true)[..] {
                // Its rows are nearly all in one pane.
                only @ [_] => solo.take_in(&own, only)?,
                spans => spans.iter().try_for_each(|span| self.take_in_short_spans(solo, &own, span, most_rows))?,
            }
        }
        Ok(())
    }

    fn writer(&self, piles: usize, segment_rows: usize) -> Writer {
        Writer::new(self.plan, self.whole.first_time, piles, Size { rows: segment_rows, ..Size::within(self.limit) })
    }

    /// `divide` gives the rows of each of the writer's piles.
    fn write_again(
        &self,
        pile: &Pile,
        span: &Span,
        mut writer: Writer,
        divide: impl Fn(Rows) -> Result<Vec<Rows>>,
    ) -> Result<Vec<Pile>> {
        for &segment in &span.segments {
            self.whole.check_not_stopped()?;
            writer.push(divide(pile.read(span, segment)?)?, self.threads())?;
        }
        writer.finish(self.threads())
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
