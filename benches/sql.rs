//! `panewise(…)` against DataFusion's own queries, on a memory table of two partitions with no declared order.
//!
//! `python benches/race/data.py` writes the data and prints its folder, which is this program's argument.
//! Names of workloads may follow it.
#![allow(clippy::unwrap_used)]

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Float64Type;
use datafusion::datasource::MemTable;
use datafusion::prelude::{SessionConfig, SessionContext};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

const RUNS: usize = 3;

struct Workload {
    name: &'static str,
    data: &'static str,
    /// The arguments of `panewise(…)` after the table and the time.
    options: &'static str,
    /// DataFusion's ways of getting the same rows, by name. The fastest counts.
    own: Vec<(&'static str, String)>,
    /// The metrics, whose totals must agree.
    compared: &'static [&'static str],
}

/// The end of a row's pane, in microseconds.
fn pane_end(seconds: i64) -> String {
    format!("(arrow_cast(ts, 'Int64') / {seconds}000000 + 1) * {seconds}000000")
}

fn bars() -> Workload {
    let group = format!(
        "select sym, {} as window_end, first_value(price order by ts) as open, max(price) as high, min(price) as low,
         last_value(price order by ts) as close, sum(qty) as volume, sum(price * qty) / sum(qty) as vwap
         from t group by 1, 2",
        pane_end(60)
    );
    Workload {
        name: "bars",
        data: "ticks",
        options: "key => 'sym', size => '1m', metrics => ['first(price) as open', 'max(price) as high',
            'min(price) as low', 'last(price) as close', 'sum(qty) as volume', 'wavg(price, qty) as vwap']",
        own: vec![("group", group)],
        compared: &["open", "high", "low", "close", "volume", "vwap"],
    }
}

fn many_keys() -> Workload {
    let group =
        format!("select uid, {} as window_end, count(*) as n, sum(bytes) as total from t group by 1, 2", pane_end(600));
    Workload {
        name: "many-keys",
        data: "clicks",
        options: "key => 'uid', size => '10m', metrics => ['count(*) as n', 'sum(bytes) as total']",
        own: vec![("group", group)],
        compared: &["n", "total"],
    }
}

/// An hour every ten seconds. Both of DataFusion's ways add up ten-second panes first.
fn hop() -> Workload {
    let panes = format!(
        "select sym, {} as e, count(*) as c, sum(price) as a, sum(price * price) as b, min(price) as l, max(price) as h
         from t group by 1, 2",
        pane_end(10)
    );
    let results =
        "n, s / n as mean, case when n > 1 then sqrt(greatest(q - s * s / n, 0) / (n - 1)) end as sd, low, high";
    let spread = format!(
        "select sym, window_end, {results} from (
         select sym, e + value * 10000000 as window_end, sum(c) as n, sum(a) as s, sum(b) as q, min(l) as low, max(h) as high
         from range(360) cross join ({panes}) group by 1, 2)"
    );
    // The data spans 2,340 panes, and a key's last window ends 359 panes after its last row.
    let frame = format!(
        "with p as ({panes}),
         grid as (select sym, lo + value * 10000000 as e
             from range(2700) cross join (select sym, min(e) as lo, max(e) as hi from p group by 1)
             where lo + value * 10000000 < hi + 3600000000)
         select sym, e as window_end, {results} from (
         select sym, e, sum(c) over w as n, sum(a) over w as s, sum(b) over w as q, min(l) over w as low, max(h) over w as high
         from grid left join p using (sym, e)
         window w as (partition by sym order by e rows between 359 preceding and current row)) where n > 0"
    );
    Workload {
        name: "hop",
        data: "ticks",
        options: "key => 'sym', size => '1h', step => '10s', metrics => ['count(*) as n', 'avg(price) as mean',
            'std(price) as sd', 'min(price) as low', 'max(price) as high']",
        own: vec![("frame", frame), ("spread", spread)],
        compared: &["n", "mean", "sd", "low", "high"],
    }
}

/// The file's batches are dealt out in turn, so neither partition is the earlier one.
fn table(path: &Path) -> MemTable {
    let file = File::open(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).unwrap().with_batch_size(8192);
    let schema = reader.schema().clone();
    let mut partitions = vec![vec![], vec![]];
    for (index, batch) in reader.build().unwrap().enumerate() {
        partitions[index % 2].push(batch.unwrap());
    }
    MemTable::try_new(schema, partitions).unwrap()
}

/// The median time of a query, and its rows. A query is not repeated once it has taken `enough` seconds.
async fn timed(context: &SessionContext, sql: &str, enough: f64) -> (f64, Vec<RecordBatch>) {
    let mut times = vec![];
    loop {
        let start = Instant::now();
        let batches = context.sql(sql).await.unwrap().collect().await.unwrap();
        times.push(start.elapsed().as_secs_f64());
        times.sort_by(f64::total_cmp);
        if times.len() == RUNS || times[0] > enough {
            return (times[times.len() / 2], batches);
        }
    }
}

/// The number of rows, and the sum of each of `columns`.
fn totals(batches: &[RecordBatch], columns: &[&str]) -> Vec<f64> {
    let sum = |batch: &RecordBatch, name: &str| {
        let column = arrow::compute::cast(&batch[name], &arrow::datatypes::DataType::Float64).unwrap();
        arrow::compute::sum(column.as_primitive::<Float64Type>()).unwrap_or_default()
    };
    let rows = batches.iter().map(|batch| batch.num_rows() as f64).sum();
    let sums = columns.iter().map(|name| batches.iter().map(|batch| sum(batch, name)).sum());
    std::iter::once(rows).chain(sums).collect()
}

async fn race(workload: Workload, folder: &Path) {
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
    panewise_datafusion::register(&context).unwrap();
    let path = folder.join(format!("{}-20000000-1.parquet", workload.data));
    context.register_table("t", Arc::new(table(&path))).unwrap();

    let sql = format!("select * from panewise(t, time => 'ts', {})", workload.options);
    let (ours, batches) = timed(&context, &sql, f64::INFINITY).await;
    let expected = totals(&batches, workload.compared);
    drop(batches);
    let mut fastest = f64::INFINITY;
    for (form, sql) in &workload.own {
        let (own, batches) = timed(&context, sql, 2.0 * fastest).await;
        let found = totals(&batches, workload.compared);
        let agree = found.iter().zip(&expected).all(|(found, expected)| (found / expected - 1.0).abs() < 1e-7);
        assert!(agree, "{form} gives the totals {found:?}, and Panewise {expected:?}");
        println!("{}, {form}: DataFusion {own:.2} s, Panewise {ours:.2} s: {:.2}x", workload.name, own / ours);
        fastest = fastest.min(own);
    }
}

#[tokio::main]
async fn main() {
    let mut arguments = std::env::args().skip(1).filter(|word| !word.starts_with("--"));
    let Some(folder) = arguments.next() else {
        return eprintln!("run: cargo bench --bench sql -- \"$(python benches/race/data.py)\"");
    };
    let chosen: Vec<_> = arguments.collect();
    for workload in [bars(), many_keys(), hop()] {
        if chosen.is_empty() || chosen.iter().any(|name| name == workload.name) {
            race(workload, Path::new(&folder)).await;
        }
    }
}
