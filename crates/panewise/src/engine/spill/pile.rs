//! Prepared rows in a temporary file, in order of arrival.

use std::sync::Arc;

use arrow::buffer::ScalarBuffer;
use arrow::compute::{max, min, take_record_batch};
use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, UInt64Type};
use arrow_array::{ArrayRef, Int64Array, NullArray, RecordBatch, UInt32Array, UInt64Array};

use crate::Result;
use crate::engine::prepare::{Part, Slice, Timeline};
use crate::key::Keys;
use crate::plan::Plan;
use crate::scratch::{Saved, Scratch};

/// Into how many piles rows are divided at once. More would fill the cache, and the table of open files.
pub(in crate::engine) const FAN_OUT: usize = 32;

const ROWS_BETWEEN_FLOORS: u64 = 4096;

/// Each row's number in the whole input, its instant, its encoded key, and then its distinct arguments.
/// Numbers only order the windows of different keys, so a job without keys saves neither.
pub(super) struct Rows(RecordBatch);

impl Rows {
    const FIRST_ARGUMENT: usize = 3;

    /// `first_row` is the number of the first row of the part's slice.
    pub fn of(part: &Part, first_row: u64, plan: &Plan) -> Result<Self> {
        let Timeline { instants, .. } = &part.timeline;
        let numbers = (0..instants.len()).map(|index| first_row + part.timeline.row(index));
        let absent = || Arc::new(NullArray::new(instants.len())) as ArrayRef;
        let has_keys = !plan.key_plans.is_empty();
        let leading: [ArrayRef; Self::FIRST_ARGUMENT] = [
            if has_keys { Arc::new(UInt64Array::from_iter_values(numbers)) } else { absent() },
            Arc::new(Int64Array::new(instants.clone(), None)),
            if has_keys { part.keys.unpacked()? } else { absent() },
        ];
        let columns = leading.into_iter().chain(plan.metrics.states.inputs.without_twins(&part.columns));
        Ok(Self(RecordBatch::try_from_iter_with_nullable(columns.map(|column| ("", column, true)))?))
    }

    pub fn len(&self) -> usize {
        self.0.num_rows()
    }

    fn numbers(&self) -> &[u64] {
        self.0.column(0).as_primitive::<UInt64Type>().values()
    }

    fn instants(&self) -> &ScalarBuffer<i64> {
        self.0.column(1).as_primitive::<Int64Type>().values()
    }

    fn keys(&self) -> Keys {
        Keys::new(self.0.column(2).clone(), None)
    }

    /// The rows as slices for one shard, each with the number that its rows are counted from. The shard has
    /// `taken` rows before them.
    pub fn into_slices(self, plan: &Plan, taken: u64) -> Result<Vec<(Slice, u64)>> {
        if plan.key_plans.is_empty() {
            return Ok(vec![(self.slice(None, plan.keys.encode(&[], self.len())?, plan), taken)]);
        }
        let mut slices = vec![];
        let mut rest = self;
        while let Some(&first) = rest.numbers().first() {
            // Within a slice, a row's number has 32 bits.
            let count = rest.numbers().partition_point(|number| number - first <= u32::MAX.into());
            let own = Self(rest.0.slice(0, count));
            let rows = own.numbers().iter().map(|number| (number - first) as u32).collect();
            slices.push((own.slice(Some(rows), own.keys(), plan), first));
            rest = Self(rest.0.slice(count, rest.len() - count));
        }
        Ok(slices)
    }

    fn slice(&self, rows: Option<ScalarBuffer<u32>>, keys: Keys, plan: &Plan) -> Slice {
        let timeline = Timeline { rows, instants: self.instants().clone(), ..Timeline::default() };
        let columns = plan.metrics.states.inputs.with_twins(&self.0.columns()[Self::FIRST_ARGUMENT..]);
        Slice::of_part(Part { timeline, keys, columns })
    }
}

/// How many rows a pile has, and where they lie in time.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub rows: u64,
    pub least: i64,
    pub greatest: i64,
}

/// No row of a pile from `row` on is before `instant`.
#[derive(Clone, Copy)]
struct Floor {
    row: u64,
    instant: i64,
}

pub(super) struct PileWriter {
    file: Scratch,
    extent: Extent,
    /// Until it is finished, each holds only up to the next.
    floors: Vec<Floor>,
}

impl PileWriter {
    pub fn new() -> Self {
        Self {
            file: Scratch::default(),
            extent: Extent { rows: 0, least: i64::MAX, greatest: i64::MIN },
            floors: vec![],
        }
    }

    pub fn push(&mut self, rows: Rows) -> Result<()> {
        let instants = Int64Array::new(rows.instants().clone(), None);
        let Some((least, greatest)) = min(&instants).zip(max(&instants)) else { return Ok(()) };
        match self.floors.last_mut() {
            Some(last) if self.extent.rows - last.row < ROWS_BETWEEN_FLOORS => last.instant = last.instant.min(least),
            _ => self.floors.push(Floor { row: self.extent.rows, instant: least }),
        }
        self.extent.rows += rows.len() as u64;
        self.extent.least = self.extent.least.min(least);
        self.extent.greatest = self.extent.greatest.max(greatest);
        self.file.push(rows.0)
    }

    fn finish(self) -> Result<Pile> {
        let Self { file, extent, mut floors } = self;
        let mut later = i64::MAX;
        for floor in floors.iter_mut().rev() {
            later = later.min(floor.instant);
            floor.instant = later;
        }
        Ok(Pile { file: file.finish()?, extent, floors })
    }

    /// The piles that have rows.
    pub fn finish_all(writers: Vec<Self>) -> Result<Vec<Pile>> {
        writers.into_iter().filter(|writer| writer.extent.rows > 0).map(Self::finish).collect()
    }
}

pub(super) struct Pile {
    file: Saved,
    pub extent: Extent,
    floors: Vec<Floor>,
}

impl Pile {
    pub fn read(&self) -> Result<impl Iterator<Item = Result<Rows>> + use<>> {
        Ok(self.file.read()?.map(|batch| batch.map(Rows)))
    }

    /// An instant that no row from `row` on is before.
    pub fn floor_from(&self, row: u64) -> i64 {
        self.floors[self.floors.partition_point(|floor| floor.row <= row) - 1].instant
    }

    /// Divides it by a hash of the keys, which `seed` makes independent of the earlier ones.
    pub fn divide_by_key(self, seed: u64) -> Result<Vec<Self>> {
        // Seeds that differ in a few bits would give hashes that differ little.
        let seed = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        self.divide(FAN_OUT, |rows| rows.keys().partition_with_seed(FAN_OUT, seed))
    }

    /// Divides it at the instants `cuts`, which ascend. Each is the first of a later pile.
    pub fn divide_by_time(self, cuts: &[i64]) -> Result<Vec<Self>> {
        self.divide(cuts.len() + 1, |rows| {
            let mut chosen = vec![vec![]; cuts.len() + 1];
            for (row, instant) in (0..).zip(rows.instants()) {
                chosen[cuts.partition_point(|cut| cut <= instant)].push(row);
            }
            chosen
        })
    }

    /// `choose` gives the rows of each of `count` piles.
    fn divide(self, count: usize, choose: impl Fn(&Rows) -> Vec<Vec<u32>>) -> Result<Vec<Self>> {
        let mut writers: Vec<_> = (0..count).map(|_| PileWriter::new()).collect();
        for rows in self.read()? {
            let rows = rows?;
            for (writer, chosen) in writers.iter_mut().zip(choose(&rows)).filter(|(_, chosen)| !chosen.is_empty()) {
                writer.push(Rows(take_record_batch(&rows.0, &UInt32Array::from(chosen))?))?;
            }
        }
        PileWriter::finish_all(writers)
    }
}
