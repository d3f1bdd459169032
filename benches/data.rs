//! Generated rows for the benchmarks.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, TimestampMillisecondArray};
use panewise::Job;

/// A time `t` in milliseconds and a key `k` for each row, and a price `x` with 1,000 possible values.
pub fn rows(rows: Range<i64>, time: impl Fn(i64) -> i64, key: impl FnMut(i64) -> i64) -> RecordBatch {
    let mut rng = fastrand::Rng::with_seed(rows.start as u64);
    let columns: [ArrayRef; 3] = [
        Arc::new(TimestampMillisecondArray::from_iter_values(rows.clone().map(time))),
        Arc::new(Int64Array::from_iter_values(rows.clone().map(key))),
        Arc::new(Float64Array::from_iter_values(rows.map(|_| f64::from(rng.u16(..1000)) / 100.0))),
    ];
    RecordBatch::try_from_iter(["t", "k", "x"].into_iter().zip(columns)).unwrap()
}

/// Options written `name=value; name=value`.
pub fn job(options: &str) -> Job {
    let pairs = options.split(';').filter_map(|pair| pair.split_once('='));
    pairs
        .fold(Job::builder().time("t").key("k"), |job, (name, value)| job.set(name.trim(), value).unwrap())
        .build()
        .unwrap()
}
