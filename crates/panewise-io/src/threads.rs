//! The pool that all of a run's computing is done on, and waiting without holding it up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use panewise_core::internal::{Task, message, start_pool};
use rayon::{ThreadPool, Yield};

use crate::error::refuse;
use crate::{Error, Result};

pub(crate) fn thread_pool(threads: Option<usize>) -> Result<Arc<ThreadPool>> {
    joinable_pool(threads, &mut vec![])
}

/// Adds the pool's threads to `started`. They end once all that shared the pool is gone.
pub(crate) fn joinable_pool(threads: Option<usize>, started: &mut Vec<Task<()>>) -> Result<Arc<ThreadPool>> {
    let threads = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, Into::into));
    if !(1..=1024).contains(&threads) {
        refuse!("--threads must be from 1 to 1024");
    }
    start_pool(threads, started)
        .map_err(|error| Error::Options(message!("cannot start {threads} threads: {error}; lower --threads")))
}

/// Repeats `attempt`, which is told how long it may block, until it succeeds or `patience` runs out.
///
/// A thread of the pool does the pool's other tasks meanwhile. What it waits for is usually among
/// them, and going to sleep for each batch would cost a tenth of a light job's time.
pub(crate) fn helping<T>(patience: Duration, mut attempt: impl FnMut(Duration) -> Option<T>) -> Option<T> {
    const ALERT: Duration = Duration::from_micros(300);
    const LONGEST_NAP: Duration = Duration::from_millis(10);
    let started = Instant::now();
    let mut nap = Duration::ZERO;
    let mut worked = started;
    loop {
        if let found @ Some(_) = attempt(nap) {
            return found;
        }
        let left = patience.checked_sub(started.elapsed())?;
        nap = Duration::ZERO;
        match rayon::yield_now() {
            Some(Yield::Executed) => worked = Instant::now(),
            Some(Yield::Idle) if worked.elapsed() < ALERT => std::thread::yield_now(),
            Some(Yield::Idle) => nap = (worked.elapsed() / 4).min(LONGEST_NAP).min(left),
            None => nap = LONGEST_NAP.min(left),
        }
    }
}
