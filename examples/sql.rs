//! Panewise in a DataFusion query, in SQL and on a `DataFrame`.

use datafusion::prelude::{SessionContext, col, lit};
use panewise_datafusion::DataFrameExt;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let context = SessionContext::new();
    panewise_datafusion::register(&context)?;
    let trades = panewise_io::Source::paths([concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/trades.parquet")])
        .read(None, None)?;
    context.register_table("trades", context.read_batches(trades.collect::<Result<Vec<_>, _>>()?)?.into_view())?;

    let sql =
        "select * from panewise(trades, time => 'ts', key => 'sym', size => '5m', metrics => ['avg(price) as p'])";
    context.sql(sql).await?.show().await?;

    let job = panewise::Job::builder().time("ts").key("sym").gap("20s").metric("count(*) as n").build()?;
    Ok(context.table("trades").await?.filter(col("qty").gt(lit(1500)))?.panewise(&job)?.show().await?)
}
