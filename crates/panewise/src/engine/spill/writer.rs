//! Writes piles side by side.
//!
//! Their layers share one room. So the more rows a pile has, the more segments each of its layers is cut
//! into, and the more spans it can be read in.

use std::sync::Arc;

use super::cutter::Cutter;
use super::edges::Edges;
use super::open_pile::{OpenPile, Size};
use super::pile::Pile;
use super::rows::Rows;
use super::solo::round_bytes;
use crate::Result;
use crate::engine::relay::Threads;
use crate::plan::Plan;

/// Into how many piles rows are divided at once. More would fill the cache, and the table of open files.
pub(in crate::engine) const FAN_OUT: usize = 32;

/// How many segments the room holds. Rows in no order can be read in at most as many spans.
const SEGMENTS: usize = 64;
const SEGMENT_BYTES: usize = 128 << 10;
/// Each column of a segment costs time however short it is, so a segment of many has this much room for each.
const COLUMN_BYTES: usize = 2 << 10;

pub(super) struct Writer {
    plan: Arc<Plan>,
    /// The first time to move a clock.
    first_time: i64,
    edges: Edges,
    size: Size,
    /// One for each pile, from its first rows on.
    piles: Vec<Option<OpenPile>>,
}

impl Writer {
    /// For a shard whose state may take `limit`.
    pub fn new(plan: &Arc<Plan>, first_time: i64, limit: usize) -> Self {
        let bytes = SEGMENT_BYTES.max(plan.metrics.states.inputs.distinct() * COLUMN_BYTES);
        let size = Size { bytes: bytes.min(round_bytes(limit)), rows: usize::MAX };
        Self { plan: plan.clone(), first_time, edges: Edges::of(plan), size, piles: vec![] }
    }

    /// Has it part rows at other edges, into segments of at most about `rows`.
    pub fn cutting(self, edges: Edges, rows: usize) -> Self {
        Self { edges, size: Size { rows, ..self.size }, ..self }
    }

    pub fn first_time(&self) -> i64 {
        self.first_time
    }

    /// `divided` has rows for each pile.
    pub fn push(&mut self, divided: Vec<Rows>, threads: Threads) -> Result<()> {
        self.piles.resize_with(divided.len(), || None);
        for (pile, rows) in self.piles.iter_mut().zip(divided).filter(|(_, rows)| rows.len() > 0) {
            if let Some(pile) = pile {
                pile.push(rows)?;
                continue;
            }
            let mut windower = self.plan.windower();
            windower.place(self.first_time);
            *pile = Some(OpenPile::new(Cutter::new(windower, self.edges.clone()), self.size, rows)?);
        }
        let is_full = self.piles.iter().flatten().map(OpenPile::segments).sum::<usize>() >= SEGMENTS;
        let is_due = |pile: &&mut OpenPile| pile.segments() > 0 && (is_full || pile.keeps_order());
        threads.try_map(self.piles.iter_mut().flatten().filter(is_due), |pile| pile.write_layer(threads)).map(drop)
    }

    /// The piles that have rows.
    pub fn finish(self, threads: Threads) -> Result<Vec<Pile>> {
        threads.try_map(self.piles.into_iter().flatten(), |pile| pile.finish(threads))
    }
}
