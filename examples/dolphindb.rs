//! One-minute and five-minute figures with DolphinDB's parameters.

use panewise::arrow::array::RecordBatchReader;
use panewise::arrow::util::pretty::print_batches;
use panewise::dolphindb::{Message, TimeSeriesEngine};

const MINUTE: u64 = 60_000_000;

fn main() -> panewise_io::Result<()> {
    let trades = panewise_io::Source::paths([concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/trades.parquet")])
        .read(None, None)?;
    let metrics = [["last(price) as close"], ["sum(qty) as volume_5m"]];
    let mut engine = TimeSeriesEngine::create("bars", trades.schema(), [MINUTE, 5 * MINUTE], MINUTE, metrics)
        .time_col(["ts"])
        .key_col(["sym"])
        .force_trigger_time(MINUTE)
        .msg_as_table(true)
        .output_handler(|message| match message {
            Message::Table(bars) => Ok(print_batches(&[bars])?),
            _ => Ok(()),
        })
        .submit()?;
    for batch in trades {
        engine.append(&batch?)?;
    }
    println!("{:?}", engine.stat());
    Ok(())
}
