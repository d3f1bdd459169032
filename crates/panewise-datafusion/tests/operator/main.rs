//! SQL and the `DataFrame` API against the command line's run, and the operator's manners.
#![allow(clippy::unwrap_used)]

mod order;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, Int64Type, SchemaRef};
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::datasource::MemTable;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Volatility;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::*;
use futures::StreamExt;
use panewise::Job;
use panewise_datafusion::{DataFrameExt, register};
use panewise_io::{Run, Source};

const TRADES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/trades.parquet");
const METRICS: [&str; 3] = ["first(price) as open", "std(price) as sd", "sum(qty) / count(*) as mean"];
const BARS: &str = "time => 'ts', key => 'sym', size => '1m', metrics => ['count(*) as n']";

fn trades() -> RecordBatch {
    Source::paths([TRADES]).read(None, None).unwrap().next().unwrap().unwrap()
}

/// The trades are dealt out over the partitions, newest first.
fn context(partitions: usize) -> SessionContext {
    let (context, trades) = (
        SessionContext::new_with_config(SessionConfig::new().with_target_partitions(partitions).with_batch_size(16)),
        trades(),
    );
    let part = |first: usize| (first..60).step_by(partitions).rev().map(|at| trades.slice(at * 10, 10)).collect();
    register(&context).unwrap();
    context
        .register_table(
            "trades",
            Arc::new(MemTable::try_new(trades.schema(), (0..partitions).map(part).collect()).unwrap()),
        )
        .unwrap();
    context
}

fn whole(batches: &[RecordBatch]) -> RecordBatch {
    concat_batches(&batches[0].schema(), batches).unwrap()
}

async fn query(context: &SessionContext, sql: &str) -> datafusion::error::Result<String> {
    Ok(pretty_format_batches(&context.sql(sql).await?.collect().await?)?.to_string())
}

#[tokio::test]
async fn every_front_end_gives_the_same_bits() {
    for shape in [
        &[("size", "1m"), ("lateness", "unbounded")][..],
        &[("size", "3m"), ("step", "20s"), ("lateness", "0"), ("fill", "ffill")],
        &[("gap", "5s"), ("lateness", "0")],
        &[("rolling", "-30s..5s"), ("lateness", "0"), ("at", "qty > 500")],
        &[("rolling", "9rows"), ("lateness", "unbounded")],
        &[("rolling", "30s"), ("lateness", "5s"), ("answer", "arrival")],
        &[("rolling", "unbounded..5s"), ("lateness", "0"), ("at", "qty > 500"), ("event_where", "qty > 100")],
    ] {
        let job = Job::builder().time("ts").key("sym").set_all("metric", METRICS).unwrap();
        let (job, (sender, windows)) = (
            shape.iter().fold(job, |job, (name, value)| job.set(name, *value).unwrap()).build().unwrap(),
            std::sync::mpsc::channel(),
        );
        Run::new(&job, Source::paths([TRADES]))
            .on_windows(move |batch| sender.send(batch).map_err(std::io::Error::other))
            .execute()
            .unwrap();
        let expected = whole(&windows.iter().collect::<Vec<_>>());
        let options: String = shape.iter().map(|(name, value)| format!("{name} => '{value}', ")).collect();
        let options = format!("{options} time => 'ts', key => 'sym', metrics => ['{}']", METRICS.join("', '"));
        for context in [context(1), context(8)] {
            let table = context.table("trades").await.unwrap();
            for frame in [
                table.clone().panewise(&job),
                table.panewise_ordered(&job, vec![col("ts").sort(true, true)]),
                context.sql(&format!("select * from panewise(trades, {options})")).await,
                context.sql(&format!("select * from panewise((select * from trades where qty > 0), order_by => 'ts asc', {options}) w")).await,
            ] {
                assert_eq!(whole(&frame.unwrap().collect().await.unwrap()), expected);
            }
        }
    }
}

#[tokio::test]
async fn it_sees_the_contexts_functions_reads_little_and_shows_its_counts() {
    let context = context(2);
    context.register_udf(create_udf(
        "mine",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Immutable,
        Arc::new(|args| Ok(args[0].clone())),
    ));
    let sql = "explain analyze select * from panewise(trades, time => 'ts', size => '1m', lateness => 0, order_by => 'ts desc', metric => 'sum(mine(qty))')";
    let plan = query(&context, sql).await.unwrap();
    assert!(plan.contains("input_rows=600") && !plan.contains("late_rows=0") && !plan.contains("price"), "{plan}");
    assert!(
        query(&context, "select * from panewise(trades, tme => 'ts')")
            .await
            .unwrap_err()
            .to_string()
            .contains("did you mean")
    );
}

#[derive(Debug)]
struct Feed(SchemaRef, Mutex<Option<futures::channel::mpsc::UnboundedReceiver<RecordBatch>>>);

impl PartitionStream for Feed {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(self.0.clone(), self.1.lock().unwrap().take().unwrap().map(Ok)))
    }
}

/// A context with a table `live` that has had the trades and never ends.
fn live(context: SessionContext) -> (SessionContext, futures::channel::mpsc::UnboundedSender<RecordBatch>) {
    let ((sender, batches), schema) = (futures::channel::mpsc::unbounded(), trades().schema());
    let table =
        StreamingTable::try_new(schema.clone(), vec![Arc::new(Feed(schema, Mutex::new(Some(batches))))]).unwrap();
    register(&context).unwrap();
    context.register_table("live", Arc::new(table.with_infinite_table(true))).unwrap();
    sender.unbounded_send(trades()).unwrap();
    (context, sender)
}

#[tokio::test]
async fn it_streams_an_unbounded_input_and_stops_when_dropped() {
    let (context, sender) =
        live(SessionContext::new_with_config(SessionConfig::new().with_target_partitions(8).with_batch_size(16)));
    assert!(
        query(&context, &format!("select * from panewise(live, {BARS})"))
            .await
            .unwrap_err()
            .to_string()
            .contains("state a lateness")
    );
    let frame = context
        .sql(&format!("select * from panewise((select * from live where qty > 5), lateness => 0, {BARS})"))
        .await
        .unwrap();
    let mut windows = frame.execute_stream().await.unwrap();
    assert!(windows.next().await.unwrap().unwrap().num_rows() > 0 && !sender.is_closed());
    drop(windows);
    assert!(sender.is_closed());
}

#[tokio::test]
async fn a_partition_that_fails_ends_the_query_and_the_reading_of_the_others() {
    let schema = trades().schema();
    let (senders, feeds): (Vec<_>, Vec<_>) = (0..2).map(|_| futures::channel::mpsc::unbounded()).unzip();
    let feed = |batches| Arc::new(Feed(schema.clone(), Mutex::new(Some(batches)))) as Arc<dyn PartitionStream>;
    let table = StreamingTable::try_new(schema.clone(), feeds.into_iter().map(feed).collect()).unwrap();
    let context = context(2);
    context.register_table("slow", Arc::new(table)).unwrap();
    // The first partition gives nothing, and does not end.
    senders[1].unbounded_send(trades()).unwrap();
    let sql = format!("select * from panewise((select * from slow where 1 / (qty - qty) > 0), {BARS})");
    let message = query(&context, &sql).await.unwrap_err().to_string();
    assert!(message.contains("Divide by zero"), "{message}");
    let stopped = async {
        while !senders[0].is_closed() {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), stopped).await.unwrap();
}

#[tokio::test]
async fn a_busy_input_does_not_starve_the_timer() {
    let (context, sender) = live(SessionContext::new());
    let options = "time => 'ts', key => 'sym', size => '1d', lateness => 0, update => '1ms', metric => 'count(*)'";
    let frame = context.sql(&format!("select * from panewise(live, {options})")).await.unwrap();
    let mut windows = frame.execute_stream().await.unwrap();
    // One key's last row comes again and again. The others' last rows are reported only by the timer.
    let busy = trades().slice(599, 1);
    let sending = tokio::spawn(async move {
        while sender.unbounded_send(busy.clone()).is_ok() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    });
    let mut counts = HashMap::new();
    let busy_key = trades()["sym"].as_string::<i32>().value(599).to_owned();
    let expected = trades()["sym"].as_string::<i32>().iter().filter(|key| *key != Some(&busy_key)).count() as i64;
    let reported = async {
        while counts.values().sum::<i64>() < expected {
            let batch = windows.next().await.unwrap().unwrap();
            let rows = batch["sym"].as_string::<i32>().iter().zip(batch.column(3).as_primitive::<Int64Type>().values());
            counts
                .extend(rows.filter(|(key, _)| *key != Some(&busy_key)).map(|(key, n)| (key.unwrap().to_owned(), *n)));
        }
    };
    tokio::time::timeout(Duration::from_secs(60), reported).await.unwrap();
    sending.abort();
}

#[tokio::test]
async fn its_state_counts_against_the_memory_pool() {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(100, 1.0).build_arc().unwrap();
    let (context, _sender) = live(SessionContext::new_with_config_rt(SessionConfig::new(), runtime));
    let error =
        query(&context, &format!("select * from panewise(live, lateness => 0, {BARS})")).await.unwrap_err().to_string();
    assert!(error.contains("Resources exhausted") && error.contains("PanewiseExec"), "{error}");
}

#[tokio::test]
async fn stages_and_look_ups_give_what_sql_gives() {
    let context = context(3);
    query(&context, "create table symbols (sym text, sector text) as values ('ACME', 'tools'), ('BOLT', 'tools')")
        .await
        .unwrap();
    let expected = "select sector, max(n) as peak, cast(rank() over (order by max(n) desc) as bigint) as place from (
        select sector, date_trunc('minute', ts), count(*) as n from trades left join symbols using (sym) group by 1, 2)
        group by sector order by place";
    for table in ["symbols", "'symbols'", "(select * from symbols)"] {
        let staged = format!(
            "select sector, peak, place from panewise((select * from trades union all select * from trades), time => 'ts', \
             dedupe => '*', lookup => {table}, on => 'sym', key => 'sector', size => '1m', metrics => ['count(*) as n'], \
             then => [{{size: '1d', metrics: ['max(n) as peak', 'rank() over (order by peak desc) as place']}}]) order by place"
        );
        assert_eq!(query(&context, &staged).await.unwrap(), query(&context, expected).await.unwrap());
    }
}

#[tokio::test]
async fn a_star_gives_only_the_columns_of_the_table() {
    let rows = context(1)
        .sql("select * from panewise(trades, time => 'ts', rolling => '1m', metrics => ['*'])")
        .await
        .unwrap();
    assert_eq!(rows.schema().field_names(), ["ts", "sym", "price", "qty"]);
}
