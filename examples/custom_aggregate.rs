//! A closure as an aggregate: the longest run of rising prices in each window.

use panewise::arrow::array::AsArray;
use panewise::arrow::datatypes::{DataType, Float64Type};
use panewise::{Job, aggregate_fn};
use panewise_io::{Run, Source};

fn main() -> panewise_io::Result<()> {
    let longest_rise = aggregate_fn("longest_rise", DataType::Int64, |columns| {
        let prices: Vec<_> =
            columns[0].as_primitive_opt::<Float64Type>().ok_or("it needs floats")?.iter().flatten().collect();
        Ok(prices.chunk_by(|a, b| b > a).map(|run| run.len() as i64 - 1).max().into())
    });
    let job = Job::builder()
        .aggregate_function(longest_rise)
        .time("ts")
        .key("sym")
        .size("5m")
        .metric("longest_rise(price) as rises")
        .build()?;
    let trades = Source::paths([concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/trades.parquet")]);
    Run::new(&job, trades).format("table").execute().map(drop)
}
