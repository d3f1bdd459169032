//! Pushes batches into an engine, and takes closed windows and late rows out.

use panewise::arrow::array::record_batch;
use panewise::arrow::util::pretty::print_batches;
use panewise::{Engine, Job};

fn main() -> panewise::Result<()> {
    let batches = [
        record_batch!(
            ("t", Int64, [1, 30, 64]),
            ("sensor", Utf8, ["a", "a", "a"]),
            ("celsius", Float64, [20.0, 21.0, 23.0])
        )?,
        record_batch!(
            ("t", Int64, [70, 58, 130]),
            ("sensor", Utf8, ["a", "a", "a"]),
            ("celsius", Float64, [24.0, 22.0, 25.0])
        )?,
    ];
    let job = Job::builder()
        .time("t")
        .time_unit("s")
        .key("sensor")
        .size("1m")
        .lateness("5s")
        .metric("avg(celsius) as mean")
        .build()?;
    let mut engine = Engine::new(&job, batches[0].schema())?;
    let mut windows = vec![];
    for batch in &batches {
        let mut output = engine.push(batch)?;
        output.take_late().inspect(|late| println!("{}", late.explain_first()));
        windows.push(output.into_batch()?);
    }
    windows.push(engine.flush()?.into_batch()?);
    Ok(print_batches(&windows)?)
}
