//! The rows of some groups in the order that a call states, with their partitions and their ties.

use std::ops::Range;
use std::sync::Arc;

use arrow::compute::{partition, take_arrays};
use arrow_array::{ArrayRef, RecordBatch, UInt32Array};
use arrow_schema::SortOptions;

use crate::Result;
use crate::expr::Compiled;
use crate::order::{RowKey, RowKeys, sorted_places};
use crate::plan::CallStep;
use crate::value::comparable;

const ASCENDING: SortOptions = SortOptions { descending: false, nulls_first: false };

pub(super) type SortColumn = (ArrayRef, SortOptions);

pub(super) fn sort_column(value: &Compiled, options: SortOptions, rows: &RecordBatch) -> Result<SortColumn> {
    Ok((comparable(&value.evaluate(rows)?), options))
}

fn row_keys(columns: &[SortColumn]) -> Result<Vec<RowKey>> {
    let keys = RowKeys::new(columns.iter().map(|(column, options)| (column.data_type(), *options)))?;
    keys.of(&columns.iter().map(|(column, _)| column.clone()).collect::<Vec<_>>())
}

pub(super) struct Sorted {
    /// The row that is at each place.
    pub rows: UInt32Array,
    /// Both are ranges of places, which together cover all.
    pub partitions: Vec<Range<usize>>,
    peers: Vec<Range<usize>>,
}

/// Where one row stands. All are counted from the start of its partition.
pub(super) struct Standing {
    pub place: usize,
    /// The places of the rows that tie with it, itself included, and how many such runs come before.
    pub peers: Range<usize>,
    pub run: usize,
    /// The number of its partition, and the places that this has among all.
    pub number: usize,
    pub partition: Range<usize>,
}

impl Sorted {
    pub fn new(call: &CallStep, rows: &RecordBatch, groups: &[Range<usize>]) -> Result<Self> {
        let numbers = (0..).zip(groups).flat_map(|(number, group)| std::iter::repeat_n(number, group.len()));
        let mut columns: Vec<SortColumn> = vec![(Arc::new(UInt32Array::from_iter_values(numbers)), ASCENDING)];
        for value in &call.partition {
            columns.push(sort_column(value, ASCENDING, rows)?);
        }
        let partitioning = columns.len();
        for (value, options) in &call.order {
            columns.push(sort_column(value, *options, rows)?);
        }
        let ordering = columns.len();
        for key in &call.ties {
            columns.push(sort_column(key, ASCENDING, rows)?);
        }
        let places = sorted_places(row_keys(&columns)?.into_iter());
        let rows = UInt32Array::from_iter_values(places.into_iter().map(|(_, row)| row));
        let columns: Vec<_> = columns.into_iter().take(ordering).map(|(column, _)| column).collect();
        let columns = take_arrays(&columns, &rows, None)?;
        Ok(Self {
            rows,
            partitions: partition(&columns[..partitioning])?.ranges(),
            peers: partition(&columns)?.ranges(),
        })
    }

    /// One for each place, in order.
    pub fn standings(&self) -> impl Iterator<Item = Standing> {
        let mut number = 0;
        let mut first_run = 0;
        self.peers.iter().enumerate().flat_map(move |(run, peers)| {
            if peers.start == self.partitions[number].end {
                number += 1;
                first_run = run;
            }
            let partition = &self.partitions[number];
            let peers = peers.start - partition.start..peers.end - partition.start;
            let run = run - first_run;
            peers.clone().map(move |place| Standing {
                place,
                peers: peers.clone(),
                run,
                number,
                partition: partition.clone(),
            })
        })
    }

    /// What `value` gives for the standing of each row, in the order of the rows.
    pub fn by_row<T: Copy + Default>(&self, value: impl Fn(Standing) -> T) -> Vec<T> {
        let mut values = vec![T::default(); self.rows.len()];
        for (standing, &row) in self.standings().zip(self.rows.values()) {
            values[row as usize] = value(standing);
        }
        values
    }
}
