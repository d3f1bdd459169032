//! A pile that is being written, with its latest *layer* of rows still in memory.

use arrow_array::{ArrayRef, Scalar};

use super::cutter::{Cutter, Segment};
use super::pile::Pile;
use super::rows::Rows;
use super::spans::Extent;
use crate::Result;
use crate::engine::relay::Threads;
use crate::scratch::BatchFile;

/// The most that a segment is meant to hold.
#[derive(Clone, Copy)]
pub(super) struct Size {
    pub bytes: usize,
    pub rows: usize,
}

#[derive(Default)]
struct Layer {
    batches: Vec<Rows>,
    rows: usize,
    bytes: usize,
}

pub(super) struct OpenPile {
    cutter: Cutter,
    size: Size,
    file: BatchFile,
    extents: Vec<Extent>,
    layer: Layer,
    /// As long as all rows have the same.
    only_key: Option<Scalar<ArrayRef>>,
    /// The latest instant, as long as all have come in order.
    in_order_until: Option<i64>,
}

impl OpenPile {
    /// `rows` must not be empty.
    pub fn new(cutter: Cutter, size: Size, rows: Rows) -> Result<Self> {
        let mut pile = Self {
            cutter,
            size,
            file: BatchFile::new()?,
            extents: vec![],
            layer: Layer::default(),
            only_key: Some(rows.first_key()),
            in_order_until: Some(i64::MIN),
        };
        if !pile.cutter.edges().need_first_row() {
            return pile.push(rows).map(|()| pile);
        }
        let (first, rest) = rows.split_at(1);
        pile.file.append(&first.0)?;
        pile.extents.push(Extent::FIRST_ROW);
        pile.push(rest).map(|()| pile)
    }

    pub fn push(&mut self, rows: Rows) -> Result<()> {
        let instants = rows.instants();
        let Some((&first, &last)) = instants.first().zip(instants.last()) else { return Ok(()) };
        let stays_in_order = self.in_order_until.is_some_and(|until| until <= first && instants.is_sorted());
        self.in_order_until = stays_in_order.then_some(last);
        if let Some(key) = &self.only_key
            && !rows.all_have(key)?
        {
            self.only_key = None;
            self.cutter.note_other_keys();
        }
        self.layer.rows += rows.len();
        self.layer.bytes += rows.bytes();
        self.layer.batches.push(rows);
        Ok(())
    }

    /// How many whole segments its layer has.
    pub fn segments(&self) -> usize {
        (self.layer.bytes / self.size.bytes).max(self.layer.rows / self.size.rows)
    }

    /// Whether its layer will be written in the order in which it came, however large it grows.
    pub fn keeps_order(&self) -> bool {
        self.cutter.edges().are_none() || self.in_order_until.is_some()
    }

    pub fn write_layer(&mut self, threads: Threads) -> Result<()> {
        let count = self.segments().max(1);
        self.cutter.cut(std::mem::take(&mut self.layer).batches, count, threads, |Segment { rows, extent }| {
            self.extents.push(extent);
            self.file.append(&rows.0)
        })
    }

    pub fn finish(mut self, threads: Threads) -> Result<Pile> {
        self.write_layer(threads)?;
        let has_edges = !self.cutter.edges().are_none();
        Ok(Pile { file: self.file, extents: self.extents, has_one_key: self.only_key.is_some(), has_edges })
    }
}
