//! One stage of a running job: what waits for it, its windows, and what spans their keys.

use std::io::Write;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::heartbeat::Emitted;
use super::memory::Memory;
use super::over::Groups;
use super::select::Arrival;
use super::snapshot::{Besides, Leeway};
use super::stats::Stats;
use super::windowing::Windowing;
use crate::plan::{Horizon, Link, Plan, RollingPlan};
use crate::size::batch_bytes;
use crate::window::Window;
use crate::{Error, Message, Result};

/// A later stage takes its rows about this many at a time, so that its threads seldom wait for one another.
const INBOX_ROWS: usize = 1 << 16;
const INBOX_BYTES: usize = 8 << 20;

/// What is fixed about a stage, besides its plan.
pub(super) struct Outline {
    pub name: String,
    /// `None` if it reads the input.
    pub link: Option<Link>,
    pub output: SchemaRef,
    pub has_output: bool,
    pub horizon: Horizon,
    pub waits_for_flush: bool,
    /// Why it does, where the job did not ask for that.
    pub cause_of_waiting: Option<Message>,
}

/// Rows of the source that a stage has yet to take in.
#[derive(Default)]
struct Inbox {
    batches: Vec<Emitted>,
    rows: usize,
    bytes: usize,
}

pub(super) struct Stage {
    outline: Outline,
    inbox: Inbox,
    windowing: Windowing,
    groups: Option<Groups>,
    /// How many rows have come out of those.
    grouped_rows: u64,
}

impl Stage {
    pub fn new(outline: Outline, windowing: Windowing, groups: Option<Groups>) -> Self {
        Self { outline, inbox: Inbox::default(), windowing, groups, grouped_rows: 0 }
    }

    pub fn outline(&self) -> &Outline {
        &self.outline
    }

    pub fn plan(&self) -> &Arc<Plan> {
        self.windowing.plan()
    }

    pub fn windowing(&self) -> &Windowing {
        &self.windowing
    }

    pub fn windowing_mut(&mut self) -> &mut Windowing {
        &mut self.windowing
    }

    pub fn spans_keys(&self) -> bool {
        self.groups.is_some()
    }

    pub fn is_flushed(&self) -> bool {
        self.windowing.executor().is_flushed()
    }

    /// More of its output, or `None` once it has given all that it can.
    pub fn next_rows(&mut self) -> Result<Option<Emitted>> {
        let Self { windowing, groups: Some(groups), .. } = self else {
            let batch = self.windowing.executor_mut().next_batch()?;
            return Ok(batch.map(|batch| Emitted::new(batch, self.plan())));
        };
        loop {
            if let Some(batch) = groups.next_batch()? {
                self.grouped_rows += batch.num_rows() as u64;
                return Ok(Some(Emitted { batch, are_heartbeats: None }));
            }
            while let Some(batch) = windowing.executor_mut().next_batch()? {
                groups.push(&batch)?;
            }
            let has_more = match windowing.frontier() {
                _ if windowing.executor().is_flushed() => groups.release(None)?,
                Some(frontier) => groups.release(Some(frontier))?,
                None => false,
            };
            if !has_more {
                return Ok(None);
            }
        }
    }

    /// Is given rows of its source.
    pub fn receive(&mut self, rows: Emitted) {
        self.inbox.rows += rows.batch.num_rows();
        self.inbox.bytes += batch_bytes(&rows.batch);
        self.inbox.batches.push(rows);
    }

    pub fn has_received(&self) -> bool {
        !self.inbox.batches.is_empty()
    }

    pub fn has_received_enough(&self) -> bool {
        self.inbox.rows >= INBOX_ROWS || self.inbox.bytes >= INBOX_BYTES
    }

    /// Takes in what it has received.
    pub fn take_in(&mut self, now: i64) -> Result<()> {
        let Inbox { batches, .. } = std::mem::take(&mut self.inbox);
        let slice =
            |Emitted { batch, are_heartbeats }| self.windowing.slice(&batch, Arrival { stamp: None, are_heartbeats });
        let late = self.windowing.push(batches.into_iter().map(slice).collect::<Result<_>>()?, now)?;
        if late.is_empty() {
            return Ok(());
        }
        // Only a time of the stage's own choosing can be null, and no other row can be late.
        let time = self.plan().input.time_texts.join(", ");
        Err(Error::Data(crate::message!("a row has no valid time in {time}; skip such rows with --where")))
    }

    /// Closes the windows that its source can add nothing to, now that it has this frontier. False if that is no news.
    pub fn follow(&mut self, frontier: Window, now: i64) -> Result<bool> {
        let Some(time) = self.outline.link.and_then(|link| link.floor_at(frontier)) else { return Ok(false) };
        let plan = self.plan();
        let floor = time.saturating_sub(plan.shift() + plan.rolling().map_or(0, RollingPlan::probe_lead));
        if floor <= self.windowing.floor() {
            return Ok(false);
        }
        self.windowing.raise_floor(floor, now)?;
        Ok(true)
    }

    /// Its heartbeats are among the rows that it took in.
    pub fn stats(&self) -> Stats {
        let stats = self.windowing.executor().stats();
        Stats { windows: if self.spans_keys() { self.grouped_rows } else { stats.windows }, ..stats }
    }

    pub fn memory(&self) -> Memory {
        let mut memory = self.windowing.executor().memory();
        memory
            .metrics
            .extend(self.groups.iter().map(|groups| ("the rows that wait for other keys".into(), groups.bytes())));
        memory
    }

    pub fn tracked_memory(&self) -> usize {
        self.windowing.executor().tracked_memory() + self.groups.as_ref().map_or(0, Groups::bytes)
    }

    /// Writes its state, and with it the snapshots of the `later` stages.
    pub fn save(&mut self, later: Vec<&[u8]>, sink: impl Write) -> Result<()> {
        let held: Vec<RecordBatch> = self.groups.as_mut().map(Groups::saved).transpose()?.unwrap_or_default();
        let source = self.outline.link.map(|link| link.source);
        self.windowing.save(&Besides { source, held, grouped_rows: self.grouped_rows, later }, sink)
    }

    /// Loads its state, and gives the snapshots of the later stages that were saved with it.
    pub fn load<'a>(&mut self, snapshot: &'a [u8], leeway: Leeway, now: i64) -> Result<Vec<&'a [u8]>> {
        let Besides { source, held, grouped_rows, later } = self.windowing.load(snapshot, leeway, now)?;
        if source != self.outline.link.map(|link| link.source) {
            return Err(Error::Snapshot(
                "the snapshot is of another job: its source differs; restore the old job, or start afresh".into(),
            ));
        }
        self.grouped_rows = grouped_rows;
        if let Some(groups) = &mut self.groups {
            for rows in held {
                groups.push(&rows)?;
            }
        }
        Ok(later)
    }
}
