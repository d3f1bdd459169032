//! Writes piles side by side.
//!
//! Their layers share one room. So the more rows a pile has, the more segments each of its layers is cut
//! into, and the more spans it can be read in.

use std::sync::Arc;

use super::cutter::Cutter;
use super::pile::Pile;
use super::rows::Rows;
use super::seams::Seams;
use super::solo::round_bytes;
use super::stack::{Size, Stack};
use crate::Result;
use crate::engine::relay::Threads;
use crate::plan::Plan;

/// Into how many piles rows are divided at once. More would fill the cache, and the table of open files.
pub(in crate::engine) const FAN_OUT: usize = 32;

/// How many segments the room holds. Rows in no order can be read in at most as many spans.
const SEGMENTS: usize = 64;
const LARGEST_SEGMENT: usize = 128 << 10;

pub(super) struct Writer {
    plan: Arc<Plan>,
    /// The first time to move a clock.
    first_time: i64,
    seams: Seams,
    size: Size,
    /// One for each pile, from its first rows on.
    stacks: Vec<Option<Stack>>,
}

impl Writer {
    /// For a shard whose state may take `limit`.
    pub fn new(plan: &Arc<Plan>, first_time: i64, limit: usize) -> Self {
        let size = Size { bytes: round_bytes(limit).min(LARGEST_SEGMENT), rows: usize::MAX };
        Self { plan: plan.clone(), first_time, seams: Seams::of(plan), size, stacks: vec![] }
    }

    /// Has it part rows at other seams, into segments of at most about `rows`.
    pub fn cutting(self, seams: Seams, rows: usize) -> Self {
        Self { seams, size: Size { rows, ..self.size }, ..self }
    }

    /// `divided` has rows for each pile.
    pub fn push(&mut self, divided: Vec<Rows>, threads: Threads) -> Result<()> {
        self.stacks.resize_with(divided.len(), || None);
        for (stack, rows) in self.stacks.iter_mut().zip(divided).filter(|(_, rows)| rows.len() > 0) {
            if let Some(stack) = stack {
                stack.push(rows)?;
                continue;
            }
            let mut windower = self.plan.windower();
            windower.place(self.first_time);
            *stack = Some(Stack::new(Cutter::new(windower, self.seams.clone()), self.size, rows)?);
        }
        let is_full = self.stacks.iter().flatten().map(Stack::segments).sum::<usize>() >= SEGMENTS;
        let is_due = |stack: &&mut Stack| stack.segments() > 0 && (is_full || stack.keeps_order());
        threads.try_map(self.stacks.iter_mut().flatten().filter(is_due), |stack| stack.write_layer(threads)).map(drop)
    }

    /// The piles that have rows.
    pub fn finish(self, threads: Threads) -> Result<Vec<Pile>> {
        threads.try_map(self.stacks.into_iter().flatten(), |stack| stack.finish(threads))
    }
}
