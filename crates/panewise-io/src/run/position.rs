//! How far the engine has got in each input.

use std::fmt;

use arrow::buffer::BooleanBuffer;

use super::checkpoint::Times;
use crate::input::{Dataset, Origin};

/// The lines of the input that one batch was made from.
pub(super) struct Lines {
    pub origin: Origin,
    pub count: u64,
    /// Which of them are rows of the batch, if not all are.
    pub are_rows: Option<BooleanBuffer>,
    /// Those of the rows, before any were skipped as rewritten.
    pub times: Option<Times>,
}

impl Lines {
    /// Which line the row at `position` in the batch is.
    pub fn of_row(&self, position: usize) -> usize {
        self.are_rows.as_ref().and_then(|are_rows| are_rows.set_indices().nth(position)).unwrap_or(position)
    }

    /// Only those of the batch's rows that `are_kept` are rows from now on.
    pub fn keep(&mut self, are_kept: &BooleanBuffer) {
        let were_rows = self.are_rows.take().unwrap_or_else(|| BooleanBuffer::new_set(are_kept.len()));
        let mut answers = are_kept.iter();
        self.are_rows = Some(were_rows.iter().map(|was_row| was_row && answers.next() == Some(true)).collect());
    }
}

/// A row's input, and its number there from 1.
#[derive(Clone, Copy)]
pub(super) struct RowNumber<'a> {
    pub name: &'a str,
    pub row: u64,
}

impl fmt::Display for RowNumber<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, row {}", self.name, self.row)
    }
}

pub(super) struct Position<'a> {
    dataset: &'a Dataset,
    /// Of all inputs.
    rows: u64,
    /// Those of them that were not decoded by this attempt.
    passed: u64,
    /// For each input, the rows that the engine has had; `None` once it has had all.
    read: Vec<Option<u64>>,
    times: Vec<Option<Times>>,
    /// Inputs before this one are finished, unless they are merged.
    current: usize,
}

impl<'a> Position<'a> {
    pub fn new(dataset: &'a Dataset, read: Vec<Option<u64>>) -> Self {
        let rows = read.iter().zip(&dataset.inputs).map(|(read, input)| read.or(input.table.rows()).unwrap_or(0)).sum();
        Self { dataset, rows, passed: rows, times: vec![None; read.len()], read, current: 0 }
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub fn passed(&self) -> u64 {
        self.passed
    }

    pub fn read(&self) -> &[Option<u64>] {
        &self.read
    }

    pub fn times(&self) -> &[Option<Times>] {
        &self.times
    }

    /// The place of a line of the next batch.
    pub fn place(&self, origin: &Origin, line: usize) -> RowNumber<'a> {
        let (input, before) = origin.of_row(line);
        RowNumber { name: &self.dataset.inputs[input].name, row: self.read[input].unwrap_or(0) + before as u64 + 1 }
    }

    pub fn advance(&mut self, Lines { origin, count, times, .. }: &Lines) {
        self.rows += count;
        if let (Origin::Input(input), false) = (origin, self.dataset.has_probes()) {
            self.read[std::mem::replace(&mut self.current, *input)..*input].fill(None);
        }
        origin.count(*count, &mut |input, rows| {
            if let Some(read) = &mut self.read[input] {
                *read += rows;
            }
            if let Some(times) = times.filter(|_| rows > 0) {
                self.times[input] = Some(times.with(self.times[input]));
            }
        });
    }

    /// Moves past rows that were pruned.
    pub fn pass(&mut self, input: usize, count: u64) {
        self.passed += count;
        self.advance(&Lines { origin: Origin::Input(input), count, are_rows: None, times: None });
    }

    pub fn end(&mut self) {
        self.read.fill(None);
    }
}
