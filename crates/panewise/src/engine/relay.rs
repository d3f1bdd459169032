//! Two stages of one job, on two threads when there is a second to spare.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use rayon::ThreadPool;
use rayon::prelude::*;

use crate::Result;

/// Where work may run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Threads {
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
    pub fn try_map<I: Send, T: Send>(
        self,
        items: impl IntoIterator<Item = I>,
        work: impl Fn(I) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        match self {
            Self::One => items.into_iter().map(work).collect(),
            Self::Pool => Vec::from_iter(items).into_par_iter().map(&work).collect::<Vec<_>>().into_iter().collect(),
        }
    }
}

/// Runs `work` on `pool` if there is one, and tells it which threads it may use.
pub(super) fn on_pool<T: Send>(pool: Option<&ThreadPool>, work: impl FnOnce(Threads) -> T + Send) -> T {
    match pool {
        Some(pool) => pool.install(|| work(Threads::Pool)),
        None => work(Threads::One),
    }
}

struct Backlog<T, C> {
    items: VecDeque<T>,
    /// The consumer, while no task is running it.
    idle: Option<C>,
}

/// Runs `produce`, and `consume` on each item that it sends, in order.
///
/// On a pool, the producer never waits: a task takes the items for as long as there are any. If no
/// thread is free for that task, the producer's own runs it afterwards.
pub(super) fn relay<T: Send, R>(
    threads: Threads,
    produce: impl FnOnce(&mut dyn FnMut(T)) -> R,
    mut consume: impl FnMut(T) + Send,
) -> R {
    if threads == Threads::One {
        return produce(&mut consume);
    }
    let backlog = Mutex::new(Backlog { items: VecDeque::new(), idle: Some(consume) });
    let lock = || backlog.lock().unwrap_or_else(PoisonError::into_inner);
    rayon::in_place_scope(|scope| {
        produce(&mut |item| {
            let mut backlog = lock();
            backlog.items.push_back(item);
            let Some(mut consume) = backlog.idle.take() else { return };
            drop(backlog);
            scope.spawn(move |_| {
                loop {
                    let mut backlog = lock();
                    let Some(item) = backlog.items.pop_front() else {
                        backlog.idle = Some(consume);
                        return;
                    };
                    drop(backlog);
                    consume(item);
                }
            });
        })
    })
}
