//! What [`VecDeque`] lacks.

use std::collections::VecDeque;

/// The first `count` items, as slices. A loop over those is vectorised, and one over the queue is not.
#[inline]
pub(crate) fn leading<T>(queue: &VecDeque<T>, count: usize) -> [&[T]; 2] {
    let (front, back) = queue.as_slices();
    [&front[..count.min(front.len())], &back[..count.saturating_sub(front.len())]]
}

/// Gives back the room that a burst took.
#[inline]
pub(crate) fn trim<T>(queue: &mut VecDeque<T>) {
    if queue.capacity() > 8 * queue.len() + 64 {
        queue.shrink_to(2 * queue.len());
    }
}
