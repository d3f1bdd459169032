//! Two stages of one job, on two threads when there is a second to spare.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use crate::threads::Threads;

struct Queue<T, C> {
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
    let queue = Mutex::new(Queue { items: VecDeque::new(), idle: Some(consume) });
    let lock = || queue.lock().unwrap_or_else(PoisonError::into_inner);
    rayon::in_place_scope(|scope| {
        produce(&mut |item| {
            let mut queue = lock();
            queue.items.push_back(item);
            let Some(mut consume) = queue.idle.take() else { return };
            drop(queue);
            scope.spawn(move |_| {
                loop {
                    let mut queue = lock();
                    let Some(item) = queue.items.pop_front() else {
                        queue.idle = Some(consume);
                        return;
                    };
                    drop(queue);
                    consume(item);
                }
            });
        })
    })
}
