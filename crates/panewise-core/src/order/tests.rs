//! The sort and the merge against the standard library's stable sort.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow_schema::{DataType, SortOptions};
use fastrand::Rng;

use super::*;
use crate::Result;
use crate::batcher::Room;
use crate::size::batch_bytes;

/// A key, and a number that tells rows of one key apart.
type Row = (i64, i64);

fn batch_of(rows: &[Row]) -> RecordBatch {
    let column = |pick: fn(&Row) -> i64| Arc::new(Int64Array::from_iter_values(rows.iter().map(pick))) as ArrayRef;
    RecordBatch::try_from_iter([("key", column(|row| row.0)), ("number", column(|row| row.1))]).unwrap()
}

fn values(batch: &RecordBatch, column: usize) -> Vec<i64> {
    batch.column(column).as_primitive::<Int64Type>().values().to_vec()
}

fn rows_of(batches: impl Iterator<Item = Result<RecordBatch>>) -> Vec<Row> {
    batches.map(Result::unwrap).flat_map(|batch| values(&batch, 0).into_iter().zip(values(&batch, 1))).collect()
}

/// In no order, nearly in order or backwards, with few keys or many.
fn random_rows(rng: &mut Rng, count: i64) -> Vec<Row> {
    let slope = rng.i64(-1..2);
    let noise = 1 << rng.u8(..16);
    let width = 1 << rng.u8(..12);
    (0..count).map(|number| ((slope * number + rng.i64(0..noise)) / width, number)).collect()
}

#[test]
fn a_sort_is_stable_in_memory_and_through_files() {
    let pool = Arc::new(rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap());
    for seed in 0..24 {
        let rng = &mut Rng::with_seed(seed);
        let (count, most_bytes, batch_rows) = match seed % 4 {
            0 => (70_000, usize::MAX, 9000),
            1 => (20_000, 100_000, 700),
            // More runs than are merged at once.
            2 => (3000, 1, 40),
            _ => (rng.i64(0..4), 50, 1),
        };
        let mut rows = random_rows(rng, count);
        let mut sorter = Sorter::new(|batch| Ok(values(batch, 0)), most_bytes, rng.bool().then(|| pool.clone()));
        for rows in rows.chunks(batch_rows) {
            sorter.push(&batch_of(rows)).unwrap();
        }
        rows.sort_by_key(|(key, _)| *key);
        assert!(rows_of(sorter.take().unwrap()) == rows, "seed {seed}");
        assert_eq!(sorter.take().unwrap().count(), 0);
    }
}

#[test]
fn a_merge_gives_ties_to_the_earlier_sequence_and_keeps_its_room() {
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let mut all = vec![];
        let mut sequences = vec![];
        for sequence in 0..rng.i64(0..5) {
            let count = rng.i64(0..5000);
            let mut rows = random_rows(rng, count);
            rows.sort();
            let rows: Vec<_> = rows.into_iter().map(|(key, number)| (key, sequence * 10_000 + number)).collect();
            let chunk = |rows: &[Row]| Ok(Chunk::new(batch_of(rows), Vec::from_iter(rows.iter().map(|row| row.0))));
            sequences.push(rows.chunks(rng.usize(20..3000)).map(chunk).collect::<Vec<Result<_>>>().into_iter());
            all.extend(rows);
        }
        let room = Room { rows: rng.usize(10..4000), bytes: usize::MAX };
        let merge = Merge::new(sequences, room, None);
        let merge = if rng.bool() { merge.live() } else { merge };
        let merged = rows_of(merge.inspect(|batch| assert!(batch.as_ref().unwrap().num_rows() <= room.rows)));
        all.sort_by_key(|(key, _)| *key);
        assert!(merged == all, "seed {seed}");
    }
}

#[test]
fn wide_rows_come_in_order_and_in_small_batches() -> Result<()> {
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values((0..1000).map(|row| row * 7 % 1000)));
    let texts = Arc::new(StringArray::from_iter_values(std::iter::repeat_n("x".repeat(10_000), 1000)));
    let all = RecordBatch::try_from_iter([("number", numbers), ("text", texts)])?;
    for most_bytes in [usize::MAX, 3_000_000] {
        let mut sorter = Sorter::new(|batch| Ok(values(batch, 0)), most_bytes, None);
        for slice in 0..10 {
            sorter.push(&all.slice(100 * slice, 100))?;
        }
        let batches = sorter.take()?.collect::<Result<Vec<_>>>()?;
        assert!(batches.iter().all(|batch| batch_bytes(batch) < 2_200_000));
        assert!(batches.iter().flat_map(|batch| values(batch, 0)).eq(0..1000));
    }
    Ok(())
}

#[test]
fn row_keys_compare_as_their_texts_do_at_any_length() -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    let mut text = || "a".repeat(rng.usize(..40)) + ["", "\0", "b"][rng.usize(..3)];
    let texts: Vec<_> = (0..150).map(|_| text()).collect();
    let column: ArrayRef = Arc::new(StringArray::from_iter_values(&texts));
    let keys = RowKeys::new([(&DataType::Utf8, SortOptions::default())])?.of(&[column])?;
    for (a_key, a_text) in keys.iter().zip(&texts) {
        for (b_key, b_text) in keys.iter().zip(&texts) {
            assert_eq!(a_key.cmp(b_key), a_text.cmp(b_text), "{a_text:?} and {b_text:?}");
        }
    }
    Ok(())
}
