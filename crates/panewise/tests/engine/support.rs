//! Small inputs, and outputs as text.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use panewise::arrow::array::*;
use panewise::arrow::compute::cast;
use panewise::arrow::datatypes::DataType;
use panewise::arrow::util::display::{ArrayFormatter, FormatOptions};
use panewise::{Engine, Job, JobBuilder, Result};

/// Options written `name=value; name=value`, on the time column `t`.
pub fn options(text: &str) -> JobBuilder {
    let pairs = text.split(';').filter_map(|pair| pair.split_once('='));
    pairs.fold(Job::builder().spelling(panewise::host::Spelling::Flags).time("t"), |job, (name, value)| {
        job.set(name.trim(), value).unwrap()
    })
}

pub fn job(text: &str) -> Job {
    options(text).build().unwrap()
}

pub fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true))).unwrap()
}

pub fn seconds(times: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(TimestampSecondArray::from_iter_values(times))
}

pub fn typed(values: &[&str], kind: &str) -> ArrayRef {
    let texts: StringArray = values.iter().map(|value| Some(*value).filter(|value| *value != "null")).collect();
    cast(&texts, &kind.parse().unwrap()).unwrap()
}

/// Rows of the time `t` in seconds, the key `k` and the value `v`.
pub fn rows(rows: &[(i64, &str, i64)]) -> RecordBatch {
    batch([
        ("t", seconds(rows.iter().map(|row| row.0))),
        ("k", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.1)))),
        ("v", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.2)))),
    ])
}

/// Each row's cells joined by spaces, with timestamps as their integers.
pub fn text(batch: &RecordBatch) -> Vec<String> {
    let plain = |column: &ArrayRef| match column.data_type() {
        DataType::Timestamp(..) => cast(column, &DataType::Int64).unwrap(),
        _ => column.clone(),
    };
    let (columns, options): (Vec<_>, _) =
        (batch.columns().iter().map(plain).collect(), FormatOptions::default().with_null("null"));
    let cells: Vec<_> = columns.iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
    (0..batch.num_rows())
        .map(|row| cells.iter().map(|cell| cell.value(row).to_string()).collect::<Vec<_>>().join(" "))
        .collect()
}

pub fn taken(output: Result<panewise::Output<'_>>) -> Vec<String> {
    text(&output.unwrap().into_batch().unwrap())
}

pub fn try_run(job: &Job, input: &RecordBatch) -> Result<RecordBatch> {
    let mut engine = Engine::new(job, input.schema())?;
    drop(engine.push(input)?);
    engine.flush()?.into_batch()
}

pub fn run(options: &str, input: &RecordBatch) -> Vec<String> {
    text(&try_run(&job(options), input).unwrap())
}

/// Each has fixtures. The last is the one that is written now.
pub const SNAPSHOT_VERSIONS: [u32; 4] = [1, 2, 3, 4];

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/snapshots").join(name)
}

pub fn write_snapshot_fixture(name: &str, bytes: &[u8]) {
    let path = fixture(&format!("v{}-{name}.snapshot", SNAPSHOT_VERSIONS[SNAPSHOT_VERSIONS.len() - 1]));
    assert!(!path.exists(), "a fixture is never replaced");
    std::fs::write(path, bytes).unwrap();
}

#[track_caller]
pub fn assert_fails<T>(outcome: Result<T>, words: &str) {
    let message = outcome.err().unwrap_or_else(|| panic!("no error; expected {words:?}")).to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}
