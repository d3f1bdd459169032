//! One shard that takes piles and writes a run, within a limit on its state.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::pile::Pile;
use super::runs::with_order;
use crate::engine::closed::CHUNK;
use crate::engine::halves::Command;
use crate::engine::memory::{Memory, Watch};
use crate::engine::relay::Threads;
use crate::engine::round::{Round, Stamped};
use crate::engine::shard::{Pace, Shard};
use crate::plan::Plan;
use crate::scratch::{Saved, Scratch};
use crate::watermark::Watermark;
use crate::window::Windower;
use crate::{Error, Result};

/// Windows are closed at most this often within a pile.
const CLOSINGS: u64 = 256;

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

/// What came of some piles.
pub(super) struct Solved {
    pub run: Saved,
    /// The rows that lay in no window.
    pub skipped: u64,
}

pub(super) struct Solo<'a> {
    plan: Arc<Plan>,
    whole: Whole<'a>,
    shard: Shard,
    pace: Pace,
    watermark: Watermark,
    windower: Windower,
    watch: Watch,
    run: Scratch,
    rows: u64,
    most_bytes: usize,
}

impl<'a> Solo<'a> {
    pub fn new(plan: &Arc<Plan>, whole: Whole<'a>, limit: usize, threads: Threads) -> Self {
        let mut shard = Shard::new(plan, 0, false, None);
        shard.ledger_mut().place_grid(whole.first_time);
        let mut windower = plan.windower();
        windower.place(whole.first_time);
        Self {
            windower,
            plan: plan.clone(),
            whole,
            shard,
            pace: Pace { threads, most_waiting: CHUNK },
            watermark: Watermark::of_rule(plan.rule),
            watch: Watch::new(plan, Some(limit)),
            run: Scratch::default(),
            rows: 0,
            most_bytes: 0,
        }
    }

    /// The rows taken in.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub fn keys(&self) -> usize {
        self.shard.ledger().table().len()
    }

    /// The most that its state has taken.
    pub fn most_bytes(&self) -> usize {
        self.most_bytes
    }

    /// The earliest instant that must come together with `instant`: on a grid, the start of its pane.
    pub fn start_of(&mut self, instant: i64) -> i64 {
        if self.plan.grid().is_some() { self.windower.pane(instant).span.start } else { instant }
    }

    /// No later pile may have a row before the last of this one's panes.
    pub fn take_in(&mut self, pile: &Pile) -> Result<()> {
        let stride = (pile.extent.greatest.abs_diff(pile.extent.least) / CLOSINGS).max(1);
        let mut closed = pile.extent.least;
        let mut taken = 0;
        for rows in pile.read()? {
            let rows = rows?;
            let floor = pile.floor_from(taken);
            // Rows that are nearly in order need little state. What is filled depends on when windows close.
            if floor.abs_diff(closed) >= stride && self.plan.fill.is_none() {
                self.close_before(floor)?;
                closed = floor;
            }
            taken += rows.len() as u64;
            for (slice, first_row) in rows.into_slices(&self.plan, self.rows)? {
                self.rows += slice.rows as u64;
                self.watch.note_rows(slice.rows, slice.bytes());
                let stamped = Stamped::new(slice, first_row, &mut self.watermark);
                self.round(vec![stamped], &Command::None)?;
            }
        }
        Ok(())
    }

    /// Closes the windows that no row from `instant` on can be in.
    pub fn close_before(&mut self, instant: i64) -> Result<()> {
        let start = self.start_of(instant);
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
        let round = Round::new(&self.plan, slices, 0, &self.watermark, 0);
        self.shard.start(&round, command, self.pace)?;
        loop {
            if self.whole.stop.load(Ordering::Relaxed) {
                return Err(Error::Unusable("the flush was stopped".into()));
            }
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
        self.watch.record(&memory, self.keys() as u64, &self.plan)
    }
}
