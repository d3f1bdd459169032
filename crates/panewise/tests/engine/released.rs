//! No cut or thread count changes a bit, and the snapshots of earlier versions still open.
//!
//! The floats are inexact, so a sum in another order shows. There are enough rows and keys to reach
//! the paths for several threads and many keys.

use std::sync::Arc;

use fastrand::Rng;
use panewise::arrow::array::*;
use panewise::arrow::compute::concat_batches;
use panewise::datafusion_expr::{col, lit, when};
use panewise::{Engine, Job, Metric, call};

use crate::random::run_in_pieces;
use crate::support::*;

const FLOATS: &[&str] = &["count(*)", "sum(x)", "std(y)", "first(x)", "wavg(x, n)"];
const VALUES: &[&str] = &["skew(x)", "corr(x, y)", "quantile(y, 0.9)", "mode(n)", "imax(n)", "sum2(deltas(x))"];
const MERGEABLE: &[&str] = &[
    "bool_or(y > 5)",
    "bool_and(y > -3.9)",
    "bit_and(n | 8)",
    "bit_or(cast(n as tinyint))",
    "bit_xor(cast(n as bigint unsigned)) filter (where x > 150)",
    "approx_distinct(cast(x * 100 as bigint))",
    "approx_distinct(k)",
];

struct Case {
    name: &'static str,
    keys: u64,
    /// How many seconds a row may be out of order.
    disorder: u64,
    options: &'static str,
    metrics: &'static [&'static str],
}

const fn case(name: &'static str, keys: u64, disorder: u64, options: &'static str, metrics: &'static [&str]) -> Case {
    Case { name, keys, disorder, options, metrics }
}

const CASES: &[Case] = &[
    case("tumbling", 200, 0, "key=k; size=5m", FLOATS),
    case("no-key", 1, 3, "size=10s; lateness=1s", FLOATS),
    case("many-keys", 9000, 90, "key=k; size=20m; clock=stream; lateness=30s; late_rule=row", FLOATS),
    case("forced", 9000, 30, "key=k; size=20m; lateness=10s; force_trigger=2m", FLOATS),
    case("unordered", 300, 9000, "key=k; size=15m; step=5m; lateness=unbounded", FLOATS),
    case("hopping", 30, 8, "key=k; size=30m; step=40s; lateness=5s; metric=4m: avg(x)", FLOATS),
    case("uneven", 40, 8, "key=k; size=250s; step=60s; clock=stream; lateness=5s; closed=right", VALUES),
    case("short-day", 3, 0, "key=k; size=1d; step=10m; tz=America/New_York", FLOATS),
    case("hours", 50, 0, "key=k; size=20m; step=5m; hours=05:10-06:00,06:30-07:45; fill=ffill", FLOATS),
    case("fill", 900, 0, "key=k; size=10m; fill=ffill; fill_limit=3; force_trigger=15m; from=2024-03-10", FLOATS),
    case("update", 20, 8, "key=k; size=4m; step=2m; update=30s; lateness=5s", VALUES),
    case("sessions", 5000, 200, "key=k; gap=3m; clock=stream; lateness=3m", FLOATS),
    case("bridged", 100, 600, "key=k; gap=20s; lateness=5m", VALUES),
    case("bars", 200, 8, "key=k; weight=n; threshold=2000; lateness=0", FLOATS),
    case("mergeable", 3, 8, "key=k; size=1h; step=20m; lateness=5s", MERGEABLE),
];

/// Three hours around a clock change, by integer arithmetic alone so that no library can change them.
fn input(count: u64, keys: u64, disorder: u64) -> RecordBatch {
    let draw = |row: u64, column: u64, limit: u64| {
        let mut bits = (row + (column << 32)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        ((bits ^ bits >> 27) >> 20) % limit
    };
    let time = |row| (1_710_046_800_000 + row * 10_800_000 / count - draw(row, 0, disorder * 1000 + 1)) as i64;
    let key =
        |row| format!("{:0width$}", draw(row, 1, keys) * draw(row, 2, keys) / keys, width = 4 + row as usize % 2 * 14);
    let y = |row| (draw(row, 5, 10) > 0).then(|| draw(row, 4, 1_000_000) as f64 / 104_729.0 - 4.0);
    let rows = || 0..count;
    batch([
        ("t", Arc::new(TimestampMillisecondArray::from_iter_values(rows().map(time)).with_timezone("UTC"))),
        ("k", Arc::new(StringArray::from_iter_values(rows().map(key)))),
        (
            "x",
            Arc::new(Float64Array::from_iter_values(rows().map(|row| 100.0 + draw(row, 3, 1_000_000) as f64 / 7919.0))),
        ),
        ("y", Arc::new(rows().map(y).collect::<Float64Array>())),
        ("n", Arc::new(Int64Array::from_iter_values(rows().map(|row| draw(row, 6, 100) as i64)))),
    ])
}

impl Case {
    fn job(&self) -> Job {
        options(self.options).set_all("metric", self.metrics.iter().copied()).unwrap().build().unwrap()
    }

    fn input(&self) -> RecordBatch {
        input(20_000, self.keys, self.disorder)
    }
}

#[test]
fn the_rows_their_order_and_their_bits_are_those_of_one_batch_on_one_thread() {
    for (seed, case) in (0..).zip(CASES) {
        let (job, input) = (case.job(), case.input());
        let whole = try_run(&job, &input).unwrap();
        assert!(whole.num_rows() > 0, "{}", case.name);
        assert!(run_in_pieces(&job, &input, 12_000, &mut Rng::with_seed(seed)).0 == whole, "{}", case.name);
    }
}

/// Jobs whose snapshots hold the first half of `ROWS` rows.
fn saved_jobs() -> [(&'static str, Job); 4] {
    let hopping = || options("key=k; size=2h; step=1h; lateness=5s");
    let of_metrics = |metrics: &[&str]| hopping().set_all("metric", metrics.iter().copied()).unwrap();
    let spread = call("max", vec![col("x")]).unwrap() - call("min", vec![col("x") * lit(0.5)]).unwrap();
    let large = when(col("n").between(lit(10), lit(90)), col("x")).otherwise(lit(0.0)).unwrap();
    let built = hopping()
        .where_expr(col("n").gt(lit(3)).and(col("y").is_not_null()))
        .metric(spread.alias("spread"))
        .metric(Metric::from(call("avg", vec![large]).unwrap()).with_size("1h"));
    [
        ("mean", of_metrics(&["avg(x)", "sum(y)"])),
        ("deviation", of_metrics(&["std(x)", "count(*)", "avg(x)", "sum2(x)", "sum3(x)", "sum2(x) + 1"])),
        ("expr", built),
        ("mergeable", of_metrics(MERGEABLE)),
    ]
    .map(|(name, job)| (name, job.build().unwrap()))
}

const ROWS: usize = 5000;

/// The windows that the first half of the rows closes, and the engine after it.
fn first_half(job: &Job) -> (RecordBatch, Engine) {
    let input = input(ROWS as u64, 1, 8);
    let mut engine = Engine::new(job, input.schema()).unwrap();
    (engine.push(&input.slice(0, ROWS / 2)).unwrap().into_batch().unwrap(), engine)
}

#[test]
fn snapshots_of_plain_floats_of_expressions_and_of_datafusions_aggregates_still_open() {
    let input = input(ROWS as u64, 1, 8);
    for (name, job) in saved_jobs() {
        for version in SNAPSHOT_VERSIONS {
            let saved = std::fs::read(fixture(&format!("v{version}-{name}.snapshot"))).unwrap();
            let mut engine = Engine::builder(&job, input.schema()).shards(2).restore(&saved).unwrap();
            drop(engine.push(&input.slice(ROWS / 2, ROWS / 2)).unwrap());
            let halves = [first_half(&job).0, engine.flush().unwrap().into_batch().unwrap()];
            let resumed = concat_batches(&engine.output_schema(), &halves).unwrap();
            assert_eq!(text(&resumed), text(&try_run(&job, &input).unwrap()), "{name}, version {version}");
        }
    }
}

#[test]
#[ignore = "writes the fixtures of a new format version"]
fn write_fixtures() {
    for (name, job) in saved_jobs() {
        let mut bytes = vec![];
        first_half(&job).1.snapshot(&mut bytes).unwrap();
        write_snapshot_fixture(name, &bytes);
    }
}
