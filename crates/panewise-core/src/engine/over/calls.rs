//! SQL's window functions and aggregates, over whole groups.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{DynComparator, make_comparator};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{concat_batches, is_not_null, take, take_arrays, take_record_batch};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Float64Array, Int64Array, RecordBatch, TimestampNanosecondArray, UInt32Array};

use super::sorted::{Sorted, Standing, sort_column};
use crate::Result;
use crate::engine::windowing::Windowing;
use crate::job::window_call::Ranking;
use crate::plan::{Aggregation, CallStep, Computation};

/// The value of `call` in each of `rows`, which are divided into `groups`.
pub(super) fn compute(call: &CallStep, rows: &RecordBatch, groups: &[Range<usize>]) -> Result<ArrayRef> {
    let sorted = Sorted::new(call, rows, groups)?;
    match &call.computation {
        Computation::Ranking(ranking) => Ok(ranks(*ranking, &sorted)),
        Computation::Aggregate(aggregation) => aggregate(aggregation, rows, &sorted),
        Computation::Shift { value, by, otherwise } => {
            let other_row = |Standing { place, partition, .. }| {
                let place = usize::try_from(place as i64 + by).ok().filter(|place| *place < partition.len())?;
                Some(sorted.rows.value(partition.start + place))
            };
            let others = UInt32Array::from(sorted.by_row(other_row));
            let values = take(&value.evaluate(rows)?, &others, None)?;
            let Some(otherwise) = otherwise else { return Ok(values) };
            Ok(zip(&is_not_null(&others)?, &values, &otherwise.evaluate(rows)?)?)
        }
    }
}

fn ranks(ranking: Ranking, sorted: &Sorted) -> ArrayRef {
    let from_one = |count: &dyn Fn(Standing) -> usize| -> ArrayRef {
        Arc::new(Int64Array::from(sorted.by_row(|standing| count(standing) as i64 + 1)))
    };
    let share = |share: fn(Standing) -> f64| -> ArrayRef { Arc::new(Float64Array::from(sorted.by_row(share))) };
    match ranking {
        Ranking::RowNumber => from_one(&|standing| standing.place),
        Ranking::Rank => from_one(&|standing| standing.peers.start),
        Ranking::DenseRank => from_one(&|standing| standing.run),
        Ranking::Ntile(tiles) => from_one(&|standing| tile(standing.place, standing.partition.len(), tiles as usize)),
        Ranking::PercentRank => share(|row| row.peers.start as f64 / (row.partition.len() - 1).max(1) as f64),
        Ranking::CumeDist => share(|row| row.peers.end as f64 / row.partition.len() as f64),
    }
}

/// Which of `tiles` the row at `place` among `rows` is in. Where they cannot be equal, the first have one row more.
fn tile(place: usize, rows: usize, tiles: usize) -> usize {
    let size = rows / tiles;
    let larger = rows % tiles;
    if place < larger * (size + 1) { place / (size + 1) } else { (place - larger) / size }
}

fn aggregate(Aggregation { plan, frame }: &Aggregation, rows: &RecordBatch, sorted: &Sorted) -> Result<ArrayRef> {
    let time = |standing: Standing| match frame {
        None => standing.number,
        Some(frame) if frame.joins_ties => standing.run,
        Some(_) => standing.place,
    };
    let times = TimestampNanosecondArray::from_iter_values(sorted.standings().map(|standing| time(standing) as i64));
    let mut columns = take_arrays(rows.columns(), &sorted.rows, None)?;
    columns.push(Arc::new(times.with_timezone("UTC")));
    columns.push(Arc::new(Int64Array::from_iter_values(sorted.standings().map(|standing| standing.number as i64))));
    columns.push(Arc::new(sorted.rows.unary::<_, Int64Type>(i64::from)));
    let batches = Windowing::run_alone(plan, &RecordBatch::try_new(plan.input.schema.clone(), columns)?)?;
    let output = concat_batches(&plan.output, &batches)?;
    let values = output.column(output.num_columns() - 1);
    if frame.is_none() {
        return Ok(take(values, &UInt32Array::from(sorted.by_row(|standing| standing.number as u32)), None)?);
    }
    let mut places = vec![0; rows.num_rows()];
    for (place, &row) in (0..).zip(output.column(output.num_columns() - 2).as_primitive::<Int64Type>().values()) {
        places[row as usize] = place;
    }
    Ok(take(values, &UInt32Array::from(places), None)?)
}

/// `rows`, without those that the first value of its order puts after `last_rank` others of their group. The groups
/// need not be whole.
pub(super) fn only_the_best(
    call: &CallStep,
    rows: &RecordBatch,
    groups: &[Range<usize>],
    last_rank: usize,
) -> Result<RecordBatch> {
    let Some((value, options)) = call.order.first().filter(|_| call.partition.is_empty()) else {
        return Ok(rows.clone());
    };
    let (values, options) = sort_column(value, *options, rows)?;
    let compare = make_comparator(&values, &values, options)?;
    let mut kept = vec![];
    for group in groups {
        // Once a few rows have been seen, nearly all others lose to the last of the best.
        let mut best: Vec<usize> = vec![];
        let mut last = None;
        let mut most = last_rank.saturating_mul(2);
        for row in group.clone() {
            if last.is_some_and(|last| compare(row, last).is_gt()) {
                continue;
            }
            best.push(row);
            if best.len() >= most {
                last = Some(keep_best(&mut best, last_rank, &compare));
                most = 2 * best.len();
            }
        }
        if best.len() > last_rank {
            keep_best(&mut best, last_rank, &compare);
        }
        kept.extend(best.into_iter().map(|row| row as u32));
    }
    Ok(take_record_batch(rows, &UInt32Array::from(kept))?)
}

/// Leaves the first `count` of `rows` by `compare` in their order, with all that tie with the last, which it gives.
fn keep_best(rows: &mut Vec<usize>, count: usize, compare: &DynComparator) -> usize {
    let last = *rows.clone().select_nth_unstable_by(count - 1, |a, b| compare(*a, *b)).1;
    rows.retain(|&row| compare(row, last).is_le());
    last
}
