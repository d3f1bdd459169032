//! Prepared rows as one batch, which a file can hold.

use std::sync::Arc;

use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{filter_record_batch, take_arrays, take_record_batch};
use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, UInt64Type};
use arrow_array::{ArrayRef, BooleanArray, Int64Array, NullArray, RecordBatch, Scalar, UInt32Array, UInt64Array};

use crate::Result;
use crate::batcher::Room;
use crate::engine::slice::{Part, Slice, Timeline};
use crate::key::Keys;
use crate::plan::Plan;
use crate::sides::{Places, ranks};

/// Each row's number in the whole input, its instant, its encoded key, whether it is a probe if the job tells
/// those apart, what duplicates are told by, and then its distinct arguments and its own values. Those of the other
/// side are null. Numbers only order the windows of different keys, so a job without keys saves neither.
pub(super) struct SpilledRows(pub RecordBatch);

impl SpilledRows {
    const NUMBER: usize = 0;
    pub const INSTANT: usize = 1;
    const KEY: usize = 2;
    const IS_PROBE: usize = 3;
    const COMPARED: usize = 4;
    const FIRST_ARGUMENT: usize = 5;

    /// `first_row` is the number of the first row of the part's slice.
    pub fn of(part: &Part, first_row: u64, plan: &Plan) -> Result<Self> {
        let Timeline { instants, .. } = &part.timeline;
        let numbers = (0..instants.len()).map(|index| first_row + part.timeline.row(index));
        let absent = || Arc::new(NullArray::new(instants.len())) as ArrayRef;
        let has_keys = plan.has_keys();
        let leading: [ArrayRef; Self::FIRST_ARGUMENT] = [
            if has_keys { Arc::new(UInt64Array::from_iter_values(numbers)) } else { absent() },
            Arc::new(Int64Array::new(instants.clone(), None)),
            if has_keys { part.keys.unpacked()? } else { absent() },
            part.are_probes.clone().map_or_else(absent, |are_probes| Arc::new(BooleanArray::from(are_probes))),
            part.compared.clone().unwrap_or_else(absent),
        ];
        let mut arguments = plan.metrics.states.inputs.without_twins(&part.columns);
        let mut own_values = part.probe_columns.clone();
        if let Some(are_probes) = &part.are_probes {
            let ranks = ScalarBuffer::from(ranks(are_probes));
            arguments = take_arrays(&arguments, &UInt32Array::new(ranks.clone(), Some((!are_probes).into())), None)?;
            own_values = take_arrays(&own_values, &UInt32Array::new(ranks, Some(are_probes.clone().into())), None)?;
        }
        Self::of_columns(leading.into_iter().chain(arguments).chain(own_values))
    }

    fn of_columns(columns: impl Iterator<Item = ArrayRef>) -> Result<Self> {
        Ok(Self(RecordBatch::try_from_iter_with_nullable(columns.map(|column| ("", column, true)))?))
    }

    /// Which rows are probes and no events, if the two are told apart.
    pub fn are_probes(&self) -> Option<&BooleanBuffer> {
        self.0.column(Self::IS_PROBE).as_boolean_opt().map(BooleanArray::values)
    }

    /// Rows that are both an event and a probe as two rows each. One before the instant `from` is only an event.
    pub fn told_apart(self, from: i64) -> Result<Vec<Self>> {
        if self.are_probes().is_some() {
            return Ok(vec![self]);
        }
        let as_side = |is_probe: bool| {
            let mut columns = self.0.columns().to_vec();
            columns[Self::IS_PROBE] = Arc::new(BooleanArray::from(vec![is_probe; self.len()]));
            Self::of_columns(columns.into_iter())
        };
        let get_windows = BooleanBuffer::collect_bool(self.len(), |row| self.instants()[row] >= from);
        Ok(vec![as_side(false)?, Self(filter_record_batch(&as_side(true)?.0, &get_windows.into())?)])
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
        if !plan.has_keys() {
            return Ok(vec![(self.slice(None, plan.keys.encode(&[], self.len())?, plan)?, taken)]);
        }
        let numbers = self.0.column(Self::NUMBER).as_primitive::<UInt64Type>().values();
        let first = numbers.iter().copied().min().unwrap_or(0);
        // Within a slice, a row's number has 32 bits.
        if numbers.iter().all(|number| number - first <= u32::MAX.into()) {
            let rows = numbers.iter().map(|number| (number - first) as u32).collect();
            return Ok(vec![(self.slice(Some(rows), self.keys(), plan)?, first)]);
        }
        let (earlier, later) = self.split_at(self.len() / 2);
        let mut slices = earlier.slices(plan, taken)?;
        slices.extend(later.slices(plan, taken)?);
        Ok(slices)
    }

    fn slice(&self, rows: Option<ScalarBuffer<u32>>, keys: Keys, plan: &Plan) -> Result<Slice> {
        let timeline = Timeline { rows, instants: self.instants().clone(), ..Timeline::default() };
        let states = &plan.metrics.states;
        let values = &self.0.columns()[Self::FIRST_ARGUMENT..];
        let (arguments, own_values) = values.split_at(values.len() - states.probe_inputs.len());
        let are_probes = self.are_probes().cloned();
        let [arguments, probe_columns] = match are_probes.as_ref().map(Places::of) {
            Some(Places { events, probes }) => [
                take_arrays(arguments, &UInt32Array::from(events), None)?,
                take_arrays(own_values, &UInt32Array::from(probes), None)?,
            ],
            None => [arguments.to_vec(), own_values.to_vec()],
        };
        let columns = states.inputs.with_twins(&arguments);
        let compared = plan.dedupe.as_ref().map(|_| self.0.column(Self::COMPARED).clone());
        Ok(Slice::of_part(Part {
            timeline,
            keys,
            columns,
            probe_columns,
            are_probes,
            event_instants: None,
            compared,
            are_heartbeats: None,
        }))
    }
}

/// Rows as an executor is to take them.
pub(super) struct Portion {
    /// An instant that none of these rows, and no later one, is before. An event of a rolling job may be, by as
    /// much as its windows end before their probes.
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
