//! One shard that takes piles and writes a run, within a limit on its state.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::pile::Pile;
use super::rows::Rows;
use super::runs::with_order;
use super::spans::Span;
use crate::engine::closed::CHUNK;
use crate::engine::halves::Command;
use crate::engine::memory::{Memory, Watch};
use crate::engine::relay::Threads;
use crate::engine::round::{Round, Stamped};
use crate::engine::shard::{Pace, Shard};
use crate::plan::Plan;
use crate::scratch::{Saved, Scratch};
use crate::watermark::Watermark;
use crate::{Error, Result};

/// The state is measured between rounds, and can grow by many times the bytes of their rows.
const LIMIT_OVER_ROUND: usize = 32;
/// The rows of a larger round would leave the cache before they are added up.
const LARGEST_ROUND: usize = 1 << 20;

/// A chunk of output is not state, so it is bounded apart. A window is taken to be as wide as a row.
const CHUNK_BYTES: usize = 4 << 20;

/// How many bytes of rows a shard takes at once, under `limit`.
pub(super) fn round_bytes(limit: usize) -> usize {
    (limit / LIMIT_OVER_ROUND).clamp(1, LARGEST_ROUND)
}

/// What a pile needs to know of the whole input.
#[derive(Clone, Copy)]
pub(super) struct Whole<'a> {
    /// The first time to move a clock.
    pub first_time: i64,
    /// The stream's clock at the end.
    pub clock: i64,
    /// Is set when the run is asked to stop.
    pub stop: &'a AtomicBool,
}

impl Whole<'_> {
    pub fn check_not_stopped(&self) -> Result<()> {
        if self.stop.load(Ordering::Relaxed) { Err(Error::Unusable("the flush was stopped".into())) } else { Ok(()) }
    }
}

/// What came of some piles.
pub(super) struct Solved {
    pub run: Saved,
    /// The rows that lay in no window.
    pub skipped: u64,
}

/// The rows of one round.
struct Step {
    /// If windows close before these rows, an instant that none of them, and no later row, is before.
    floor: Option<i64>,
    rows: Vec<Rows>,
}

pub(super) struct Solo<'a> {
    plan: Arc<Plan>,
    whole: Whole<'a>,
    shard: Shard,
    pace: Pace,
    round_bytes: usize,
    most_windows: usize,
    watermark: Watermark,
    watch: Watch,
    run: Scratch,
    rows: u64,
    rows_before_span: u64,
    most_bytes: usize,
}

impl<'a> Solo<'a> {
    pub fn new(plan: &Arc<Plan>, whole: Whole<'a>, limit: usize, threads: Threads) -> Self {
        let mut shard = Shard::new(plan, 0, false, None);
        shard.ledger_mut().place_grid(whole.first_time);
        Self {
            plan: plan.clone(),
            whole,
            shard,
            pace: Pace { threads, most_waiting: CHUNK },
            round_bytes: round_bytes(limit),
            most_windows: usize::MAX,
            watermark: Watermark::of_rule(plan.rule),
            watch: Watch::new(plan, Some(limit)),
            run: Scratch::default(),
            rows: 0,
            rows_before_span: 0,
            most_bytes: 0,
        }
    }

    /// The rows of the latest span that it has taken in.
    pub fn rows_of_span(&self) -> u64 {
        self.rows - self.rows_before_span
    }

    /// The most that its state has taken.
    pub fn most_bytes(&self) -> usize {
        self.most_bytes
    }

    /// Takes the next spans, each while it reads on. No later one may have a row before their starts.
    pub fn take_in(&mut self, pile: &Pile, spans: &[Span]) -> Result<()> {
        let at_once = pile.segments_in(self.round_bytes);
        self.most_windows = self.most_windows.min(pile.rows_within(CHUNK_BYTES));
        // A key is filled only up to its last row, so it must have one after every window that closes.
        let may_close = self.plan.fill.is_none() || pile.has_one_key;
        let mut steps = spans.iter().flat_map(|span| {
            span.segments.chunks(at_once).enumerate().map(move |(number, segments)| {
                let rows = segments.iter().map(|&segment| pile.read(span, segment)).collect::<Result<_>>()?;
                Ok(Step { floor: (may_close && number == 0).then(|| *span.times.start()), rows })
            })
        });
        let mut next: Option<Result<Step>> = steps.next();
        while let Some(step) = next.transpose()? {
            let taken;
            (taken, next) = self.pace.threads.join(|| self.take_step(step), || steps.next());
            taken?;
        }
        Ok(())
    }

    fn take_step(&mut self, Step { floor, rows }: Step) -> Result<()> {
        if let Some(floor) = floor {
            self.close_before(floor)?;
            self.rows_before_span = self.rows;
        }
        let mut slices = vec![];
        for rows in rows.into_iter().filter(|rows| rows.len() > 0) {
            for (slice, first_row) in rows.into_slices(&self.plan, self.rows)? {
                self.rows += slice.rows as u64;
                self.watch.note_rows(slice.rows, slice.bytes());
                slices.push(Stamped::new(slice, first_row, &mut self.watermark));
            }
        }
        self.round(slices, &Command::None)
    }

    /// Closes the windows that no row from `start` on can be in. No pane is cut there.
    fn close_before(&mut self, start: i64) -> Result<()> {
        // A window that ends before its probe must wait for the earlier probes that are still to come.
        let lead = self.plan.rolling().map_or(0, |rolling| rolling.ahead.saturating_sub(1).min(0));
        self.watermark.raise_floor(start.saturating_add(lead));
        self.round(vec![], &Command::None)
    }

    pub fn flush(&mut self) -> Result<Solved> {
        self.watermark.advance_clock(self.whole.clock);
        self.round(vec![], &Command::Flush)?;
        let (_, skipped) = self.shard.ledger_mut().take_discarded();
        Ok(Solved { run: std::mem::take(&mut self.run).finish()?, skipped })
    }

    fn round(&mut self, slices: Vec<Stamped>, command: &Command<'_>) -> Result<()> {
        let round = Round { most_windows: self.most_windows, ..Round::new(&self.plan, slices, 0, &self.watermark, 0) };
        self.shard.start(&round, command, self.pace)?;
        loop {
            self.whole.check_not_stopped()?;
            self.watch.note_windows(self.shard.lane_mut().waiting());
            for chunk in self.shard.lane_mut().take_chunks() {
                self.run.push(with_order(chunk)?)?;
            }
            self.watch_memory()?;
            if !self.shard.lane_mut().has_more() {
                return Ok(());
            }
            self.shard.refill(&round, self.pace)?;
        }
    }

    fn watch_memory(&mut self) -> Result<()> {
        if !self.watch.is_due() {
            return Ok(());
        }
        let memory = Memory::of(std::slice::from_ref(&self.shard), &self.plan);
        self.most_bytes = self.most_bytes.max(memory.total());
        self.watch.record(&memory, self.shard.ledger().table().len() as u64, &self.plan)
    }
}
