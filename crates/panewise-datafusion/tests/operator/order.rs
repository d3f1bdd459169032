//! The order of the input and of the output.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::compute::{SortOptions, sort_to_indices, take_record_batch};
use datafusion::datasource::MemTable;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::*;
use fastrand::Rng;
use panewise_datafusion::register;

use crate::{BARS, context, query, whole};

/// Times that tie, drift and may be null; floats whose sum shows their order.
fn random_rows(rng: &mut Rng, rows: usize) -> RecordBatch {
    let pace = [1, 40, 5000][rng.usize(..3)];
    let disorder = [1, 30, rows as i64][rng.usize(..3)];
    let time = |row: i64| (rng.u8(..) > 0).then(|| (row + rng.i64(0..disorder)) / pace);
    let t: ArrayRef = Arc::new((0..rows as i64).map(time).collect::<Int64Array>());
    let k: ArrayRef =
        Arc::new((0..rows).map(|_| rng.choice([None, Some("a"), Some("b")]).flatten()).collect::<StringArray>());
    let x: ArrayRef = Arc::new((0..rows).map(|_| (rng.u8(..9) > 0).then(|| rng.f64() - 0.5)).collect::<Float64Array>());
    let odd = [None, Some(0.0), Some(-0.0), Some(f64::NAN), Some(-1.5), Some(f64::INFINITY)];
    let y: ArrayRef = Arc::new((0..rows).map(|_| rng.choice(odd).flatten()).collect::<Float64Array>());
    let n: ArrayRef = Arc::new(Int64Array::from_iter_values((0..rows).map(|_| rng.i64(-99..99))));
    RecordBatch::try_from_iter_with_nullable(
        [("t", t), ("k", k), ("x", x), ("y", y), ("n", n)].map(|(name, column)| (name, column, true)),
    )
    .unwrap()
}

/// Cuts the rows into batches, and deals them out at random.
fn dealt(rng: &mut Rng, rows: &RecordBatch) -> MemTable {
    let mut partitions = vec![vec![]; rng.usize(1..5)];
    let mut start = 0;
    while start < rows.num_rows() {
        let length = rng.usize(..rows.num_rows() / 8).min(rows.num_rows() - start);
        let partition = rng.usize(..partitions.len());
        partitions[partition].push(rows.slice(start, length));
        start += length;
    }
    MemTable::try_new(rows.schema(), partitions).unwrap()
}

/// With `is_limited`, the sorting is left to DataFusion.
fn session(table: MemTable, is_limited: bool) -> SessionContext {
    let runtime = RuntimeEnvBuilder::new();
    let runtime = if is_limited { runtime.with_memory_limit(1 << 32, 1.0) } else { runtime };
    let config = SessionConfig::new().with_target_partitions(3);
    let context = SessionContext::new_with_config_rt(config, runtime.build_arc().unwrap());
    register(&context).unwrap();
    context.register_table("rows", Arc::new(table)).unwrap();
    context
}

async fn rows_of(context: &SessionContext, sql: &str) -> RecordBatch {
    whole(&context.sql(sql).await.unwrap().collect().await.unwrap())
}

async fn plan(context: &SessionContext, sql: &str) -> String {
    query(context, &format!("explain {sql}")).await.unwrap()
}

fn job(more: &str) -> String {
    format!("select * from panewise(rows, time => 't', time_unit => 's', key => 'k', where => 't is not null', {more})")
}

const ORDERED: &str = "size => '50s', metrics => ['sum(x)', 'first(n)', 'last(y)']";

#[tokio::test]
async fn its_own_sort_gives_what_datafusions_does() {
    let orders = ["", "order_by => 't desc',", "order_by => 'y nulls first',", "order_by => ['n desc', 'k'],"];
    for seed in 0..16 {
        let mut rng = Rng::with_seed(seed);
        // The larger inputs are cut into several ranges.
        let rows = random_rows(&mut rng, if seed < 3 { 150_000 } else { 3000 });
        let lateness = if rng.bool() { "lateness => '20s'," } else { "" };
        let sql = job(&format!("{} {lateness} {ORDERED}", orders[seed as usize % 4]));
        let own = session(dealt(&mut rng, &rows), false);
        let theirs = session(dealt(&mut rng, &rows), true);
        assert!(plan(&own, &sql).await.contains("order=sorted here"));
        assert!(plan(&theirs, &sql).await.contains("SortExec"));
        assert_eq!(rows_of(&own, &sql).await, rows_of(&theirs, &sql).await, "seed {seed}");
    }
}

#[tokio::test]
async fn a_tie_between_two_batches_is_broken_whichever_comes_first() {
    let batch = |times: std::ops::Range<i64>, value: i64| {
        let n: ArrayRef = Arc::new(Int64Array::from_value(value, times.clone().count()));
        RecordBatch::try_from_iter([("t", Arc::new(Int64Array::from_iter_values(times)) as ArrayRef), ("n", n)])
            .unwrap()
    };
    let options = "time => 't', time_unit => 's', size => '1s', metric => 'last(n) as n', having => 'count(*) = 2'";
    let mut batches = vec![batch(0..3000, 2), batch(2999..6000, 1)];
    for _ in 0..2 {
        let context = session(MemTable::try_new(batches[0].schema(), vec![batches.clone()]).unwrap(), false);
        context.sql("set datafusion.optimizer.repartition_file_scans = false").await.unwrap();
        let tied = rows_of(&context, &format!("select n from panewise(rows, {options})")).await;
        assert_eq!(*tied["n"], Int64Array::from(vec![2]));
        batches.reverse();
    }
}

#[tokio::test]
async fn every_share_of_every_partition_is_read_and_every_window_given() {
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..600_000));
    let rows = RecordBatch::try_from_iter([("t", numbers)]).unwrap();
    let context = session(dealt(&mut Rng::with_seed(1), &rows), false);
    for metric in ["sum(t)", "first(t) + last(t)"] {
        let windows = format!("panewise(rows, time => 't', time_unit => 's', size => '2s', metric => '{metric} as n')");
        let totals = rows_of(&context, &format!("select count(distinct n), sum(n) from {windows}")).await;
        assert_eq!(**totals.column(0), Int64Array::from(vec![300_000]), "{metric}");
        assert_eq!(**totals.column(1), Int64Array::from(vec![599_999 * 300_000]), "{metric}");
    }
}

#[tokio::test]
async fn an_order_that_the_input_has_is_used() {
    for (seed, count) in [(1, 600_000), (2, 3000), (3, 3000), (4, 3000)] {
        let mut rng = Rng::with_seed(seed);
        let rows = random_rows(&mut rng, count);
        let order = sort_to_indices(&rows["t"], Some(SortOptions::new(false, false)), None).unwrap();
        let sorted = take_record_batch(&rows, &order).unwrap();
        let declared = dealt(&mut rng, &sorted).with_sort_order(vec![vec![col("t").sort(true, false)]]);
        let declared = session(declared, false);
        // DataFusion forgets the order of a memory table that it splits.
        declared.sql("set datafusion.optimizer.repartition_file_scans = false").await.unwrap();
        let sql = job(ORDERED);
        let plan = plan(&declared, &sql).await;
        assert!(plan.contains("order=the input's") && !plan.contains("SortExec"), "{plan}");
        assert_eq!(rows_of(&declared, &sql).await, rows_of(&session(dealt(&mut rng, &rows), false), &sql).await);
    }
}

#[tokio::test]
async fn metrics_that_need_no_order_get_none() {
    let metrics = "metrics => ['count(*)', 'sum(n)', 'min(y)', 'max(x)', 'med(y)', 'quantile(x, 0.9)', 'nunique(n)']";
    for (seed, shape) in (0..).zip(["size => '50s'", "size => '60s', step => '20s', fill => 'null'"]) {
        let mut rng = Rng::with_seed(seed);
        let rows = random_rows(&mut rng, 3000);
        let sql = |more: &str| job(&format!("{shape}, {more} {metrics}")) + " order by window_end, k";
        let free = session(dealt(&mut rng, &rows), false);
        assert!(plan(&free, &sql("")).await.contains("order=any"));
        // With a lateness the rows are sorted, and this one closes nothing.
        let sorted = session(dealt(&mut rng, &rows), true);
        assert!(plan(&sorted, &sql("lateness => '1d',")).await.contains("order=required"));
        assert_eq!(rows_of(&free, &sql("")).await, rows_of(&sorted, &sql("lateness => '1d',")).await);
    }
}

#[tokio::test]
async fn of_duplicates_the_earliest_is_kept_whatever_the_order_of_the_table() {
    let options = "time => 't', time_unit => 's', size => '1m', dedupe => 'id', metric => 'sum(n) as n'";
    for (rows, more) in [("(70, 1, 9), (50, 1, 2)", ", dedupe_for => '1m'"), ("(50, 1, 9), (50, 1, 2)", "")] {
        let table = format!("(select * from (values {rows}) as v(t, id, n))");
        let kept = rows_of(&context(2), &format!("select n from panewise({table}, {options}{more})")).await;
        assert_eq!(*kept["n"], Int64Array::from(vec![2]), "{rows}");
    }
}

#[tokio::test]
async fn a_following_sort_goes_only_where_the_output_is_in_its_order() {
    let mut rng = Rng::with_seed(7);
    let rows = random_rows(&mut rng, 3000);
    let context = session(dealt(&mut rng, &rows), false);
    let shapes = [
        "size => '50s'",
        "size => '50s', lateness => 0",
        "size => '50s', lateness => 0, clock => 'stream'",
        "size => '60s', step => '20s', fill => 'ffill'",
        "size => '60s', step => '20s', cumulative => true",
        "gap => '2s'",
    ];
    let orders = ["window_end", "window_start", "window_end, k", "window_end, k desc nulls last", "window_end desc"];
    for shape in shapes {
        let windows = job(&format!("{shape}, metric => 'sum(x)'"));
        let unsorted = rows_of(&context, &windows).await;
        let plain = session(MemTable::try_new(unsorted.schema(), vec![vec![unsorted]]).unwrap(), false);
        for order in orders {
            let columns = if order.contains('k') { "window_end, k" } else { order.trim_end_matches(" desc") };
            let sql = format!("select {columns} from ({windows}) order by {order}");
            let expected = rows_of(&plain, &format!("select {columns} from rows order by {order}")).await;
            assert_eq!(rows_of(&context, &sql).await, expected, "{sql}");
            if shape == shapes[0] && order != "window_end desc" {
                assert!(!plan(&context, &sql).await.contains("SortExec"), "{sql}");
            }
        }
    }
}

#[tokio::test]
async fn text_times_are_ordered_as_times() {
    let times = "values ('2024-01-01T00:30:00Z'), ('2024-01-01T09:40:00+09:00'), ('2024-01-01T05:00:00Z')";
    let options = "time => 'column1', tz => 'UTC', size => '1h', lateness => 0, metric => 'count(*) as n'";
    let counts = rows_of(&context(2), &format!("select n from panewise((select * from ({times})), {options})")).await;
    assert_eq!(*counts["n"], Int64Array::from(vec![2, 1]));
}

#[tokio::test]
async fn a_random_filter_samples_the_windows() {
    let context = context(2);
    let sampled = format!("select * from panewise(trades, {BARS}) where random() < 0.9");
    let changed = format!("select count(*) from ({sampled} except select * from panewise(trades, {BARS}))");
    assert_eq!(**rows_of(&context, &changed).await.column(0), Int64Array::from(vec![0]));
    assert!(plan(&context, &sampled).await.contains("FilterExec: random()"));
}

#[tokio::test]
async fn what_the_command_refuses_fails_the_query() {
    let context = context(2);
    let rows = "(select * from (values (1, '850 W'), (null, '95 W')))";
    for (options, words) in [
        ("metric => 'count(*)'", "null time"),
        ("metric => 'max(column2)', lateness => 0", "850 W"),
        ("metric => 'count(*)', size => '1h'", "given twice"),
    ] {
        let sql =
            format!("select * from panewise({rows}, time => 'column1', time_unit => 's', size => '1m', {options})");
        let message = query(&context, &sql).await.unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}
