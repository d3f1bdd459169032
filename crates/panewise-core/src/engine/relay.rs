//! Passes a router's work to its calculator, which follows on another thread when there is one to spare.
//!
//! The router never waits to send. One task of the pool carries the work out, in order, for as long as there is any.
//! If no thread is free for that task, the router's own runs it once it waits for the results.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::chunk::Chunk;
use super::halves::{Calculate, Conditions};
use crate::Result;
use crate::threads::{Threads, helping};

struct Queue<W> {
    waiting: VecDeque<(W, Conditions)>,
    /// Whether a task is carrying those out, or is about to.
    is_served: bool,
    /// How many pieces of work have been carried out or dropped in all, and the count for which a thread sleeps.
    finished: u64,
    awaited: Option<u64>,
    /// Results that have not been taken.
    chunks: Vec<Chunk>,
    /// The first error or panic. Work that follows it is dropped.
    failure: Option<std::thread::Result<crate::Error>>,
    /// How long the pool's tasks have been at it.
    served_for: Duration,
}

struct Shared<C: Calculate> {
    calculator: Mutex<C>,
    queue: Mutex<Queue<C::Work>>,
    finishing: Condvar,
}

/// A panic under the lock is passed on to the router's thread, and ends the engine.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<C: Calculate> Shared<C> {
    fn serve(&self) {
        let mut queue = lock(&self.queue);
        while queue.failure.is_none()
            && let Some((work, conditions)) = queue.waiting.pop_front()
        {
            drop(queue);
            let outcome = catch_unwind(AssertUnwindSafe(|| lock(&self.calculator).run(work, conditions)));
            queue = lock(&self.queue);
            match outcome {
                Ok(Ok(chunk)) => queue.chunks.extend(chunk),
                Ok(Err(error)) => queue.failure = Some(Ok(error)),
                Err(panic) => queue.failure = Some(Err(panic)),
            }
            queue.finished += 1;
            if queue.awaited.is_some_and(|count| queue.has_reached(count)) {
                self.finishing.notify_one();
            }
        }
        queue.is_served = false;
    }

    /// The queue, if so many pieces of work are finished within `nap`.
    fn reached(&self, count: u64, nap: Duration) -> Option<MutexGuard<'_, Queue<C::Work>>> {
        let mut queue = lock(&self.queue);
        if !nap.is_zero() && !queue.has_reached(count) {
            queue.awaited = Some(count);
            (queue, _) = self.finishing.wait_timeout(queue, nap).unwrap_or_else(PoisonError::into_inner);
            queue.awaited = None;
        }
        queue.has_reached(count).then_some(queue)
    }
}

impl<W> Queue<W> {
    fn has_reached(&self, count: u64) -> bool {
        self.finished >= count || self.failure.is_some()
    }
}

pub(super) struct Relay<C: Calculate> {
    shared: Arc<Shared<C>>,
    /// How many pieces of work have been sent in all.
    sent: u64,
    /// What that was at the end of each turn whose work may not be finished, oldest first.
    turns: VecDeque<u64>,
    /// How long the router has waited for those.
    waited_for: Duration,
}

impl<C: Calculate> Relay<C> {
    pub fn new(calculator: C) -> Self {
        let queue = Queue {
            waiting: VecDeque::new(),
            is_served: false,
            finished: 0,
            awaited: None,
            chunks: vec![],
            failure: None,
            served_for: Duration::ZERO,
        };
        let shared = Shared { calculator: Mutex::new(calculator), queue: Mutex::new(queue), finishing: Condvar::new() };
        Self { shared: Arc::new(shared), sent: 0, turns: VecDeque::new(), waited_for: Duration::ZERO }
    }

    /// Has `work` carried out after all that was sent before. `follower` says whether another thread may do that.
    pub fn send(&mut self, work: C::Work, conditions: Conditions, follower: Threads) {
        self.sent += 1;
        let mut queue = lock(&self.shared.queue);
        queue.waiting.push_back((work, conditions));
        let was_served = std::mem::replace(&mut queue.is_served, true);
        drop(queue);
        match follower {
            _ if was_served => {}
            Threads::One => self.shared.serve(),
            Threads::Pool => {
                let shared = self.shared.clone();
                rayon::spawn(move || {
                    let started = Instant::now();
                    shared.serve();
                    lock(&shared.queue).served_for += started.elapsed();
                });
            }
        }
    }

    /// Ends the router's turn. It waits for the work of all but the last `lag` turns, and gives the results so far.
    pub fn end_turn(&mut self, lag: usize) -> Result<Vec<Chunk>> {
        self.turns.push_back(self.sent);
        let due = self.turns.drain(..self.turns.len().saturating_sub(lag)).next_back().unwrap_or(0);
        let started = Instant::now();
        let Some(mut queue) = helping(Duration::MAX, |nap| self.shared.reached(due, nap)) else { return Ok(vec![]) };
        self.waited_for += started.elapsed();
        match queue.failure.take() {
            None => Ok(std::mem::take(&mut queue.chunks)),
            Some(failure) => {
                queue.waiting.clear();
                queue.finished = self.sent;
                drop(queue);
                Err(failure.unwrap_or_else(|panic| resume_unwind(panic)))
            }
        }
    }

    /// Whether there may be results that [`end_turn`](Self::end_turn) has not given.
    pub fn is_behind(&self) -> bool {
        !self.turns.is_empty()
    }

    /// How long both halves have worked, if the router's turns have taken `in_turns`.
    pub fn busy_time(&self, in_turns: Duration) -> Duration {
        in_turns.saturating_sub(self.waited_for) + lock(&self.shared.queue).served_for
    }

    /// Its states are those that the router expects, unless it [is behind](Self::is_behind).
    pub fn calculator(&self) -> MutexGuard<'_, C> {
        lock(&self.shared.calculator)
    }
}

impl<C: Calculate> Drop for Relay<C> {
    /// Nobody would take the results of the work that is left.
    fn drop(&mut self) {
        lock(&self.shared.queue).waiting.clear();
    }
}
