//! Prepared rows as one batch, which a file can hold.

use std::mem::replace;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{BatchCoalescer, concat_batches, filter_record_batch, take_record_batch};
use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, UInt64Type};
use arrow_array::{ArrayRef, BooleanArray, Int64Array, NullArray, RecordBatch, Scalar, UInt32Array, UInt64Array};

use super::cuts::Cuts;
use crate::Result;
use crate::engine::prepare::{Part, Slice, Timeline};
use crate::key::Keys;
use crate::plan::Plan;
use crate::size::batch_bytes;

/// An array costs about as much time to make and free as this many bytes do to copy.
const SHORT_ARRAY: usize = 512;

/// Each row's number in the whole input, its instant, its encoded key, and then its distinct arguments.
/// Numbers only order the windows of different keys, so a job without keys saves neither.
#[derive(Clone)]
pub(super) struct Rows(pub RecordBatch);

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

    pub fn bytes(&self) -> usize {
        batch_bytes(&self.0)
    }

    fn numbers(&self) -> &[u64] {
        self.0.column(0).as_primitive::<UInt64Type>().values()
    }

    pub fn instants(&self) -> &ScalarBuffer<i64> {
        self.0.column(1).as_primitive::<Int64Type>().values()
    }

    fn keys(&self) -> Keys {
        Keys::new(self.0.column(2).clone(), None)
    }

    pub fn first_key(&self) -> Scalar<ArrayRef> {
        Scalar::new(self.0.column(2).slice(0, 1))
    }

    pub fn all_have(&self, key: &Scalar<ArrayRef>) -> Result<bool> {
        Ok(distinct(self.0.column(2), key)?.true_count() == 0)
    }

    /// The same rows, with neighbours joined where dividing them into `pieces` would leave only short arrays.
    pub fn joined_for(
        pieces: usize,
        mut all: impl Iterator<Item = Result<Self>>,
    ) -> impl Iterator<Item = Result<Self>> {
        let mut next = move || {
            let Some(first) = all.next().transpose()? else { return Ok(None) };
            let mut bytes = first.bytes();
            let mut batches = vec![first.0];
            while bytes < pieces * batches[0].num_columns() * SHORT_ARRAY
                && let Some(rows) = all.next().transpose()?
            {
                bytes += rows.bytes();
                batches.push(rows.0);
            }
            Ok(Some(Self(concat_batches(batches[0].schema_ref(), &batches)?)))
        };
        std::iter::from_fn(move || next().transpose())
    }

    /// The rows of each of `count` ranges of a hash of their keys, which is another for each `seed`.
    pub fn divide_by_key(&self, count: usize, seed: u64) -> Result<Vec<Self>> {
        let chosen = self.keys().partition_with_seed(count, seed);
        self.divide(chosen.concat(), chosen.iter().map(Vec::len))
    }

    /// The rows of each bucket, by a counting sort.
    pub fn divide_by_time(&self, cuts: &Cuts) -> Result<Vec<Self>> {
        let buckets: Vec<_> = self.instants().iter().map(|&instant| cuts.bucket_of(instant) as u32).collect();
        let mut counts = vec![0; cuts.buckets()];
        for &bucket in &buckets {
            counts[bucket as usize] += 1;
        }
        let mut next: Vec<_> = counts.iter().scan(0, |end, count| Some(replace(end, *end + count))).collect();
        let mut order = vec![0; buckets.len()];
        for (row, bucket) in (0..).zip(buckets) {
            order[next[bucket as usize]] = row;
            next[bucket as usize] += 1;
        }
        self.divide(order, counts.into_iter())
    }

    /// The rows that `order` names, in pieces of `counts`.
    fn divide(&self, order: Vec<u32>, counts: impl Iterator<Item = usize>) -> Result<Vec<Self>> {
        let all = take_record_batch(&self.0, &UInt32Array::from(order))?;
        Ok(counts.scan(0, |end, count| Some(Self(all.slice(replace(end, *end + count), count)))).collect())
    }

    pub fn split_at(&self, count: usize) -> (Self, Self) {
        (Self(self.0.slice(0, count)), Self(self.0.slice(count, self.len() - count)))
    }

    pub fn within(&self, times: &RangeInclusive<i64>) -> Result<Self> {
        let instants = self.instants();
        let are_inside = BooleanBuffer::collect_bool(instants.len(), |row| times.contains(&instants[row]));
        Ok(Self(filter_record_batch(&self.0, &BooleanArray::new(are_inside, None))?))
    }

    /// Gives `take` the same rows, in batches of one size that is near `size`.
    pub fn coalesce(pieces: Vec<Self>, size: usize, mut take: impl FnMut(Self) -> Result<()>) -> Result<()> {
        let count: usize = pieces.iter().map(Self::len).sum();
        let Some(first) = pieces.first().filter(|_| count > 0) else { return Ok(()) };
        let batches = ((count + size / 2) / size).max(1);
        let mut coalescer = BatchCoalescer::new(first.0.schema(), count.div_ceil(batches));
        let mut pieces = pieces.into_iter();
        while let Some(piece) = pieces.next() {
            coalescer.push_batch(piece.0)?;
            if pieces.len() == 0 {
                coalescer.finish_buffered_batch()?;
            }
            std::iter::from_fn(|| coalescer.next_completed_batch().map(Self)).try_for_each(&mut take)?;
        }
        Ok(())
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
            // Within a slice, a row's number has 32 bits, and none is below the first.
            let offsets = rest.numbers().iter().map_while(|number| u32::try_from(number.checked_sub(first)?).ok());
            let rows: ScalarBuffer<u32> = offsets.collect();
            let (own, later) = rest.split_at(rows.len());
            slices.push((own.slice(Some(rows), own.keys(), plan), first));
            rest = later;
        }
        Ok(slices)
    }

    fn slice(&self, rows: Option<ScalarBuffer<u32>>, keys: Keys, plan: &Plan) -> Slice {
        let timeline = Timeline { rows, instants: self.instants().clone(), ..Timeline::default() };
        let columns = plan.metrics.states.inputs.with_twins(&self.0.columns()[Self::FIRST_ARGUMENT..]);
        Slice::of_part(Part { timeline, keys, columns })
    }
}
