//! The pool that all of a run's computing is done on.

use std::sync::Arc;

use panewise_core::internal::{Task, message, start_pool};
use rayon::ThreadPool;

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
