//! Counts clicks by arrival time. The timer closes the last window after the input has fallen silent.

use std::time::Duration;

use panewise::arrow::array::record_batch;
use panewise::arrow::util::pretty::print_batches;
use panewise::live::{Driver, Emitted};
use panewise::{Engine, Job};

fn main() -> panewise::Result<()> {
    let clicks = record_batch!(("page", Utf8, ["/", "/docs", "/"]))?;
    let job = Job::builder().system_time(true).key("page").size("200ms").metric("count(*) as clicks").build()?;
    let engine = Engine::new(&job, clicks.schema())?.with_callback(|emitted| match emitted {
        Emitted::Windows(windows) => Ok(print_batches(&[windows])?),
        _ => Ok(()),
    });
    let driver = Driver::spawn(engine, Duration::from_millis(10))?;
    for _ in 0..10 {
        driver.push(clicks.clone())?;
        std::thread::sleep(Duration::from_millis(50));
    }
    std::thread::sleep(Duration::from_millis(300));
    driver.finish()?.flush()
}
