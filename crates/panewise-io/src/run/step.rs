//! Batches that wait to go into the engine together.

use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use panewise::{Prepared, Preparer};

use super::checkpoint::Times;
use super::late::Pushed;
use super::position::Lines;
use super::rewritten::Rewritten;
use crate::Result;
use crate::input::{BadLines, Origin};

/// A batch, and the lines that it was made from.
pub(super) struct Batch {
    pub rows: Prepared,
    lines: Lines,
    bad: Option<BadLines>,
}

impl Batch {
    pub fn new(rows: Prepared, origin: Origin, bad: Option<BadLines>) -> Self {
        let are_rows = bad.as_ref().map(|bad| bad.is_good.clone());
        let count = are_rows.as_ref().map_or(rows.batch().num_rows(), BooleanBuffer::len) as u64;
        let times = rows.times().map(|(least, greatest)| Times { least, greatest });
        Self { rows, lines: Lines { origin, count, are_rows, times }, bad }
    }

    /// Takes out the rows that are to be skipped as rewritten, and gives their count.
    pub fn sift(&mut self, rewritten: &mut Rewritten<'_>, preparer: &Preparer) -> Result<u64> {
        let Some(are_kept) = rewritten.sift(&self.rows, &self.lines, preparer)? else { return Ok(0) };
        self.rows = preparer.prepare(&filter_record_batch(self.rows.batch(), &are_kept.clone().into())?)?;
        let were_rows = self.lines.are_rows.take().unwrap_or_else(|| BooleanBuffer::new_set(are_kept.len()));
        let mut answers = are_kept.iter();
        self.lines.are_rows = Some(were_rows.iter().map(|was_row| was_row && answers.next() == Some(true)).collect());
        Ok((are_kept.len() - are_kept.count_set_bits()) as u64)
    }
}

/// What is still needed of a batch once the engine has taken it.
pub(super) struct Arrival {
    pub lines: Lines,
    pub bad: Option<BadLines>,
    pub pushed: Pushed,
}

#[derive(Default)]
pub(super) struct Step {
    batches: Vec<Prepared>,
    arrivals: Vec<Arrival>,
    lines: u64,
    bytes: usize,
}

impl Step {
    /// `latest` is as in [`Pushed`].
    pub fn add(&mut self, Batch { rows, lines, bad }: Batch, latest: Option<(i64, usize)>, bytes: usize) {
        self.lines += lines.count;
        self.bytes += bytes;
        self.arrivals.push(Arrival { lines, bad, pushed: Pushed { batch: rows.batch().clone(), latest } });
        self.batches.push(rows);
    }

    pub fn lines(&self) -> u64 {
        self.lines
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn take(&mut self) -> (Vec<Prepared>, Vec<Arrival>) {
        let Self { batches, arrivals, .. } = std::mem::take(self);
        (batches, arrivals)
    }
}
