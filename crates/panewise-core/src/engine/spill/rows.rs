//! Prepared rows as one batch, which a file can hold.

use std::sync::Arc;

use arrow::buffer::ScalarBuffer;
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::take_record_batch;
use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, UInt64Type};
use arrow_array::{ArrayRef, Int64Array, NullArray, RecordBatch, Scalar, UInt32Array, UInt64Array};

use crate::Result;
use crate::batcher::Room;
use crate::engine::prepare::{Part, Slice, Timeline};
use crate::key::Keys;
use crate::plan::Plan;

/// Each row's number in the whole input, its instant, its encoded key, and then its distinct arguments.
/// Numbers only order the windows of different keys, so a job without keys saves neither.
pub(super) struct SpilledRows(pub RecordBatch);

impl SpilledRows {
    const NUMBER: usize = 0;
    pub const INSTANT: usize = 1;
    const KEY: usize = 2;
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

    pub fn instants(&self) -> &ScalarBuffer<i64> {
        self.0.column(Self::INSTANT).as_primitive::<Int64Type>().values()
    }

    fn keys(&self) -> Keys {
        Keys::new(self.0.column(Self::KEY).clone(), None)
    }

    pub fn first_key(&self) -> Scalar<ArrayRef> {
        Scalar::new(self.0.column(Self::KEY).slice(0, 1))
    }

    pub fn all_have(&self, key: &Scalar<ArrayRef>) -> Result<bool> {
        Ok(distinct(self.0.column(Self::KEY), key)?.true_count() == 0)
    }

    /// The rows of each of `count` ranges of a hash of their keys, which is another for each `seed`.
    pub fn divide_by_key(&self, count: usize, seed: u64) -> Result<Vec<Self>> {
        let take = |chosen: Vec<u32>| Ok(Self(take_record_batch(&self.0, &UInt32Array::from(chosen))?));
        self.keys().partition_with_seed(count, seed).into_iter().map(take).collect()
    }

    pub fn split_at(&self, count: usize) -> (Self, Self) {
        (Self(self.0.slice(0, count)), Self(self.0.slice(count, self.len() - count)))
    }

    /// The rows as slices for one shard, each with the number that its rows are counted from. The shard has
    /// `taken` rows before them.
    pub fn slices(&self, plan: &Plan, taken: u64) -> Result<Vec<(Slice, u64)>> {
        if plan.key_plans.is_empty() {
            return Ok(vec![(self.slice(None, plan.keys.encode(&[], self.len())?, plan), taken)]);
        }
        let numbers = self.0.column(Self::NUMBER).as_primitive::<UInt64Type>().values();
        let first = numbers.iter().copied().min().unwrap_or(0);
        // Within a slice, a row's number has 32 bits.
        if numbers.iter().all(|number| number - first <= u32::MAX.into()) {
            let rows = numbers.iter().map(|number| (number - first) as u32).collect();
            return Ok(vec![(self.slice(Some(rows), self.keys(), plan), first)]);
        }
        let (earlier, later) = self.split_at(self.len() / 2);
        let mut slices = earlier.slices(plan, taken)?;
        slices.extend(later.slices(plan, taken)?);
        Ok(slices)
    }

    fn slice(&self, rows: Option<ScalarBuffer<u32>>, keys: Keys, plan: &Plan) -> Slice {
        let timeline = Timeline { rows, instants: self.instants().clone(), ..Timeline::default() };
        let columns = plan.metrics.states.inputs.with_twins(&self.0.columns()[Self::FIRST_ARGUMENT..]);
        Slice::of_part(Part { timeline, keys, columns })
    }
}

/// Rows as an executor is to take them.
pub(super) struct Portion {
    /// An instant that none of these rows, and no later one, is before.
    pub floor: i64,
    pub rows: SpilledRows,
}

/// The rows of `batches`, in slices that each fit `room`.
pub(super) fn in_slices(
    batches: impl Iterator<Item = Result<RecordBatch>>,
    room: Room,
) -> impl Iterator<Item = Result<SpilledRows>> {
    batches.flat_map(move |batch| match batch {
        Ok(batch) => room.slices(batch).map(SpilledRows).map(Ok).collect(),
        Err(error) => vec![Err(error)],
    })
}
