//! Metrics as DataFusion expressions, between two record batch readers.

use panewise::arrow::array::RecordBatchReader;
use panewise::arrow::util::pretty::print_batches;
use panewise::datafusion_expr::{col, lit};
use panewise::{Engine, Job, Metric, call};

fn main() -> panewise_io::Result<()> {
    let range = call("max", vec![col("price")])? - call("min", vec![col("price")])?;
    let vwap = call("wavg", vec![col("price"), col("qty")])?;
    let job = Job::builder().time("ts").key("sym").size("10m").step("5m").where_expr(col("qty").gt(lit(100)));
    let job = job.metric(range.alias("range")).metric(Metric::from(vwap.alias("vwap_5m")).with_size("5m")).build()?;

    let trades = panewise_io::Source::paths([concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/trades.parquet")])
        .read(Some(&job), None)?;
    let windows = Engine::new(&job, trades.schema())?.read(trades).collect::<Result<Vec<_>, _>>()?;
    Ok(print_batches(&windows)?)
}
