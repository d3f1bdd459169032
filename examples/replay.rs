//! Replays January's flights into daily delays for each airport.

use panewise::Job;
use panewise_io::{Run, Source};

fn main() -> panewise_io::Result<()> {
    let flights = concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/flights.parquet");
    let job = Job::builder().time("scheduled").key("origin").size("1d").lateness("6h");
    let job = job.metric("count(*) as flights").metric("quantile(dep_delay, 0.9) as p90").build()?;
    let summary = Run::new(&job, Source::paths([flights])).format("table").execute()?;
    summary.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(())
}
