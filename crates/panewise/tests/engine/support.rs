//! Small inputs, and outputs as text.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use panewise::arrow::array::*;
use panewise::arrow::compute::{cast, concat_batches};
use panewise::arrow::datatypes::{DataType, SchemaRef};
use panewise::arrow::util::display::{ArrayFormatter, FormatOptions};
use panewise::{Engine, Job, JobBuilder, Result, Stats};

/// Options written `name=value; name=value`, on the time column `t`.
pub fn options(text: &str) -> JobBuilder {
    with_options(Job::builder().spelling(panewise::host::Spelling::Flags).time("t"), text)
}

/// The same, with later stages after each `|`.
pub fn staged(text: &str) -> JobBuilder {
    let (first, later) = text.split_once('|').map_or((text, None), |(first, later)| (first, Some(later)));
    let later = later.into_iter().flat_map(|later| later.split('|'));
    later.fold(options(first), |job, stage| job.then(with_options(Job::builder(), stage)))
}

pub fn with_options(job: JobBuilder, text: &str) -> JobBuilder {
    let pairs = text.split(';').filter_map(|pair| pair.split_once('='));
    pairs.fold(job, |job, (name, value)| job.set(name.trim(), value).unwrap())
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
pub const SNAPSHOT_VERSIONS: [u32; 5] = [1, 2, 3, 4, 5];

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

/// The output of each stage that has one, and the counts, with the input cut, shared out and resumed at random.
pub fn run_at_random(job: &Job, input: &RecordBatch, rng: &mut Rng) -> (BTreeMap<usize, RecordBatch>, Stats) {
    let builder =
        |rng: &mut Rng| Engine::builder(job, input.schema()).threads(rng.usize(1..=2)).shards(rng.usize(1..=3));
    let mut engine = builder(rng).build().unwrap();
    let mut batches = vec![];
    let most_rows = [1, 7, 100][rng.usize(..3)];
    let mut first = 0;
    while first < input.num_rows() {
        let rows = rng.usize(1..=most_rows).min(input.num_rows() - first);
        let mut output = engine.push(&input.slice(first, rows)).unwrap();
        output.take_late();
        first += rows;
        if rng.bool() {
            continue;
        }
        batches.extend(output.of_stages().map(Result::unwrap));
        if rng.usize(..input.num_rows()) < 4 * rows {
            let mut snapshot = vec![];
            engine.snapshot(&mut snapshot).unwrap();
            engine = builder(rng).restore(&snapshot).unwrap();
        }
    }
    batches.extend(engine.flush().unwrap().of_stages().map(Result::unwrap));
    let whole = |(stage, (_, schema)): (usize, (String, SchemaRef))| {
        let own = batches.iter().filter(|(own, _)| *own == stage).map(|(_, batch)| batch);
        (stage, concat_batches(&schema, own).unwrap())
    };
    (engine.stage_outputs().into_iter().map(whole).collect(), engine.stats())
}

pub fn sorted_text(batch: &RecordBatch) -> Vec<String> {
    let mut rows = text(batch);
    rows.sort();
    rows
}
