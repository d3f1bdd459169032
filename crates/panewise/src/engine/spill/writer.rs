//! Writes piles side by side, a *layer* of rows at a time.
//!
//! The piles share one room for their layers. So the more rows a pile has, the more segments each of its
//! layers is cut into, and the more spans it can be read in.

use super::cutter::Cutter;
use super::pile::Pile;
use super::rows::Rows;
use super::seams::Seams;
use super::solo::round_bytes;
use crate::Result;
use crate::engine::relay::Threads;
use crate::plan::Plan;

/// Into how many piles rows are divided at once. More would fill the cache, and the table of open files.
pub(in crate::engine) const FAN_OUT: usize = 32;

/// How many segments the room holds. Rows in no order can be read in at most as many spans.
const SEGMENTS: usize = 64;
const LARGEST_SEGMENT: usize = 128 << 10;

/// The most that a segment is meant to hold.
#[derive(Clone, Copy)]
pub(super) struct Size {
    pub bytes: usize,
    pub rows: usize,
}

impl Size {
    pub fn within(limit: usize) -> Self {
        Self { bytes: round_bytes(limit).min(LARGEST_SEGMENT), rows: usize::MAX }
    }
}

/// One pile, and its rows that are still in memory.
struct Open {
    cutter: Cutter,
    pile: Option<Pile>,
    layer: Vec<Rows>,
    rows: usize,
    bytes: usize,
    /// The latest instant, as long as all have come in order.
    in_order_until: Option<i64>,
}

impl Open {
    fn new(cutter: Cutter) -> Self {
        Self { cutter, pile: None, layer: vec![], rows: 0, bytes: 0, in_order_until: Some(i64::MIN) }
    }

    fn push(&mut self, rows: Rows) {
        let instants = rows.instants();
        let Some((&first, &last)) = instants.first().zip(instants.last()) else { return };
        self.in_order_until =
            self.in_order_until.filter(|&until| until <= first && instants.is_sorted()).and(Some(last));
        self.rows += rows.len();
        self.bytes += rows.bytes();
        self.layer.push(rows);
    }

    fn segments(&self, size: Size) -> usize {
        (self.bytes / size.bytes).max(self.rows / size.rows)
    }

    fn write_layer(&mut self, size: Size, threads: Threads) -> Result<()> {
        let count = self.segments(size).max(1);
        self.rows = 0;
        self.bytes = 0;
        self.cutter.cut(std::mem::take(&mut self.layer), count, threads, |segment| match &mut self.pile {
            Some(pile) => pile.append(segment),
            None => Pile::new(segment).map(|pile| self.pile = Some(pile)),
        })
    }
}

pub(super) struct Writer {
    open: Vec<Open>,
    size: Size,
}

impl Writer {
    pub fn new(plan: &Plan, first_time: i64, piles: usize, seams: &Seams, size: Size) -> Self {
        let open = |_| {
            let mut windower = plan.windower();
            windower.place(first_time);
            Open::new(Cutter::new(windower, seams.clone()))
        };
        Self { open: (0..piles).map(open).collect(), size }
    }

    /// `divided` has rows for each pile.
    pub fn push(&mut self, divided: Vec<Rows>, threads: Threads) -> Result<()> {
        let Self { open, size } = self;
        open.iter_mut().zip(divided).for_each(|(open, rows)| open.push(rows));
        let is_full = open.iter().map(|open| open.segments(*size)).sum::<usize>() >= SEGMENTS;
        // Rows that will keep their order gain nothing by waiting.
        let keeps_order = |open: &Open| !open.cutter.may_sort() || open.in_order_until.is_some();
        let due = open.iter_mut().filter(|open| (is_full || keeps_order(open)) && open.segments(*size) > 0);
        threads.try_map(due, |open| open.write_layer(*size, threads)).map(drop)
    }

    /// The piles that have rows.
    pub fn finish(mut self, threads: Threads) -> Result<Vec<Pile>> {
        threads.try_map(&mut self.open, |open| open.write_layer(self.size, threads))?;
        Ok(self.open.into_iter().filter_map(|open| open.pile).collect())
    }
}
