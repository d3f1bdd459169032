//! The same work on one thread or on a pool.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rayon::prelude::*;
use rayon::{ThreadBuilder, ThreadPool, ThreadPoolBuilder, Yield};

use crate::task::Task;

/// A pool of so many threads, which are added to `started`. They end once all that shared the pool is gone.
pub fn start_pool(threads: usize, started: &mut Vec<Task<()>>) -> io::Result<Arc<ThreadPool>> {
    let spawn = |thread: ThreadBuilder| {
        started.push(Task::spawn("panewise-pool", || thread.run())?);
        Ok(())
    };
    // Work that panics drops its channel, and whoever waits for it reports that.
    let pool = ThreadPoolBuilder::new().num_threads(threads).panic_handler(drop).spawn_handler(spawn).build();
    pool.map(Arc::new).map_err(io::Error::other)
}

/// Where work may run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Threads {
    /// On the calling thread alone, which may be in no pool.
    One,
    /// On the rayon pool that the calling thread is in.
    Pool,
}

impl Threads {
    pub fn only_if(self, is_worth_it: bool) -> Self {
        if is_worth_it { self } else { Self::One }
    }

    /// What the two give, side by side if a thread is free.
    pub fn join<A: Send, B: Send>(self, first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B + Send) -> (A, B) {
        match self {
            Self::One => (first(), second()),
            Self::Pool => rayon::join(first, second),
        }
    }

    /// What `work` gives for each of `items`. Which error is reported does not depend on which thread was quicker.
    pub fn try_map<I: Send, T: Send, E: Send>(
        self,
        items: impl IntoIterator<Item = I>,
        work: impl Fn(I) -> Result<T, E> + Sync,
    ) -> Result<Vec<T>, E> {
        match self {
            Self::One => items.into_iter().map(work).collect(),
            Self::Pool => Vec::from_iter(items).into_par_iter().map(&work).collect::<Vec<_>>().into_iter().collect(),
        }
    }
}

/// Runs `work` on `pool` if there is one, and tells it which threads it may use.
pub(crate) fn on_pool<T: Send>(pool: Option<&ThreadPool>, work: impl FnOnce(Threads) -> T + Send) -> T {
    match pool {
        Some(pool) => pool.install(|| work(Threads::Pool)),
        None => work(Threads::One),
    }
}

/// Repeats `attempt`, which is told how long it may block, until it succeeds or `patience` runs out.
///
/// A thread of the pool does the pool's other tasks meanwhile. What it waits for is usually among
/// them, and going to sleep for each batch would cost a tenth of a light job's time.
pub fn helping<T>(patience: Duration, mut attempt: impl FnMut(Duration) -> Option<T>) -> Option<T> {
    const ALERT: Duration = Duration::from_micros(300);
    const LONGEST_NAP: Duration = Duration::from_millis(10);
    if let found @ Some(_) = attempt(Duration::ZERO) {
        return found;
    }
    let started = Instant::now();
    let mut worked = started;
    loop {
        let left = patience.checked_sub(started.elapsed()).filter(|left| !left.is_zero())?;
        let mut nap = Duration::ZERO;
        match rayon::yield_now() {
            Some(Yield::Executed) => worked = Instant::now(),
            Some(Yield::Idle) if worked.elapsed() < ALERT => std::thread::yield_now(),
            Some(Yield::Idle) => nap = (worked.elapsed() / 4).min(LONGEST_NAP).min(left),
            None => nap = LONGEST_NAP.min(left),
        }
        if let found @ Some(_) = attempt(nap) {
            return found;
        }
    }
}
