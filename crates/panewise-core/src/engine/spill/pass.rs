//! One partition through an executor of its own, within a limit on its state.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rayon::ThreadPool;

use super::output::with_order;
use super::partition::Partition;
use super::rows::Portion;
use crate::batcher::Room;
use crate::engine::executor::Executor;
use crate::engine::halves::Command;
use crate::engine::memory::Watch;
use crate::engine::round::{Round, Stamped};
use crate::engine::shard::Shard;
use crate::engine::stats::LeftOut;
use crate::plan::{Plan, RollingPlan};
use crate::scratch::{Saved, Scratch};
use crate::threads::on_pool;
use crate::watermark::Watermark;
use crate::{Error, Result};

/// The state is measured between rounds, and can grow by many times the bytes of their rows.
const LIMIT_OVER_ROUND: usize = 32;
/// The rows of a larger round would leave the cache before they are added up.
const LARGEST_ROUND: usize = 1 << 20;

/// A chunk of output is not state, so it is bounded apart. A window is taken to be as wide as a row.
const CHUNK_BYTES: usize = 4 << 20;

/// What a pass may use, and what it needs to know of the whole input.
#[derive(Clone)]
pub(super) struct Terms {
    pub plan: Arc<Plan>,
    pub limit: usize,
    pub pool: Option<Arc<ThreadPool>>,
    /// Is set when the run is asked to stop.
    pub stop: Arc<AtomicBool>,
    /// The first time to move a clock.
    pub first_time: i64,
    /// The stream's clock at the end.
    pub clock: i64,
}

impl Terms {
    /// About how many rows an executor takes at once.
    pub fn round(&self) -> Room {
        Room { rows: usize::MAX, bytes: (self.limit / LIMIT_OVER_ROUND).clamp(1, LARGEST_ROUND) }
    }

    pub fn check_not_stopped(&self) -> Result<()> {
        if self.stop.load(Ordering::Relaxed) { Err(Error::Unusable("the flush was stopped".into())) } else { Ok(()) }
    }
}

/// What came of a partition.
pub(super) struct Outcome {
    pub windows: Saved,
    pub left_out: LeftOut,
    /// The most that the state took.
    pub most_bytes: usize,
}

/// Computes the windows of `partition`, whose rows `portions` gives.
pub(super) fn pass(
    partition: &Partition,
    mut portions: impl Iterator<Item = Result<Portion>> + Send,
    terms: &Terms,
) -> Result<Outcome> {
    let mut pass = Pass::new(partition, terms);
    let least_rows = terms.round().bytes / 2 / partition.row_bytes();
    let mut round = next_round(&mut portions, least_rows)?;
    while !round.is_empty() {
        let (taken, next) = on_pool(terms.pool.as_deref(), |threads| {
            threads.join(|| pass.take_in(round), || next_round(&mut portions, least_rows))
        });
        taken?;
        round = next?;
    }
    pass.flush()
}

/// The next portions, until they have `least_rows`.
fn next_round(portions: &mut impl Iterator<Item = Result<Portion>>, least_rows: usize) -> Result<Vec<Portion>> {
    let mut round = vec![];
    let mut rows = 0;
    while rows <= least_rows
        && let Some(portion) = portions.next().transpose()?
    {
        rows += portion.rows.len();
        round.push(portion);
    }
    Ok(round)
}

struct Pass<'a> {
    terms: &'a Terms,
    executor: Executor,
    watermark: Watermark,
    /// A key is filled only up to its last row, so it must have one after every window that closes.
    may_close: bool,
    most_windows: usize,
    /// How far the watermark trails the floor. A probe whose window ends before it must wait for the earlier ones.
    probe_lead: i64,
    windows: Scratch,
}

impl<'a> Pass<'a> {
    fn new(partition: &Partition, terms: &'a Terms) -> Self {
        let Terms { plan, limit, pool, .. } = terms;
        let shards = vec![Shard::new(plan, 0, false)];
        let mut executor =
            Executor::new(plan.clone(), shards, pool.clone(), Some(Watch::new(plan, Some(*limit))), None);
        executor.place_grid(terms.first_time);
        Self {
            terms,
            executor,
            watermark: Watermark::of_rule(plan.rule),
            may_close: plan.fill.is_none() || partition.has_one_key(),
            most_windows: (CHUNK_BYTES / partition.row_bytes()).max(1),
            probe_lead: plan.rolling().map_or(0, RollingPlan::probe_lead),
            windows: Scratch::default(),
        }
    }

    fn take_in(&mut self, portions: Vec<Portion>) -> Result<()> {
        let plan = &self.terms.plan;
        let mut taken = self.executor.rows();
        if let Some(first) = portions.first().filter(|_| self.may_close && taken > 0) {
            self.watermark.raise_floor(first.floor.saturating_sub(self.probe_lead));
            self.round(vec![], &Command::None)?;
        }
        let mut slices = vec![];
        for Portion { rows, .. } in portions {
            for (slice, first_row) in rows.slices(plan, taken)? {
                slices.push(Stamped::new(slice, first_row, &mut self.watermark));
            }
            taken += rows.len() as u64;
        }
        self.round(slices, &Command::None)
    }

    fn flush(mut self) -> Result<Outcome> {
        self.watermark.advance_clock(self.terms.clock);
        self.round(vec![], &Command::Flush)?;
        let stats = self.executor.stats();
        let left_out = LeftOut { skipped: stats.skipped_rows, duplicates: stats.duplicate_rows };
        Ok(Outcome { windows: self.windows.finish()?, left_out, most_bytes: self.executor.most_memory() })
    }

    fn round(&mut self, slices: Vec<Stamped>, command: &Command<'_>) -> Result<()> {
        let round = Round::new(&self.terms.plan, slices, 0, &self.watermark, 0);
        self.executor
            .start(Round { most_windows: self.most_windows, probe_lead: self.probe_lead, ..round }, command)?;
        while let Some(chunks) = self.executor.next_chunks()? {
            self.terms.check_not_stopped()?;
            for chunk in &chunks {
                self.windows.push(&with_order(chunk)?)?;
            }
        }
        Ok(())
    }
}
