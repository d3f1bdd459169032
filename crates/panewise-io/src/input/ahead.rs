//! Which decoders may go on, so that what is decoded ahead stays bounded and is what will be taken next.

use std::collections::VecDeque;

/// The stretches that are open, in order. `D` decodes one.
pub(super) struct Ahead<D> {
    open: VecDeque<Open<D>>,
    /// The number of the first of those.
    first: usize,
    /// What one thread may have decoded ahead.
    thread_bytes: usize,
    threads: usize,
}

struct Open<D> {
    /// Those of its batches that have not been taken.
    bytes: usize,
    /// Its decoder, while that waits for room.
    parked: Option<D>,
}

impl<D> Ahead<D> {
    pub fn new(thread_bytes: usize, threads: usize) -> Self {
        Self { open: VecDeque::new(), first: 0, thread_bytes, threads }
    }

    pub fn set_thread_bytes(&mut self, bytes: usize) {
        self.thread_bytes = bytes;
    }

    /// Opens the next stretch, and gives its number.
    pub fn open(&mut self) -> usize {
        self.open.push_back(Open { bytes: 0, parked: None });
        self.first + self.open.len() - 1
    }

    /// Notes a batch of a stretch.
    pub fn add(&mut self, stretch: usize, bytes: usize) {
        self.open[stretch - self.first].bytes += bytes;
    }

    /// Has the decoder of a stretch wait until it is released.
    pub fn park(&mut self, stretch: usize, decoder: D) {
        self.open[stretch - self.first].parked = Some(decoder);
    }

    /// Notes that a batch of the first stretch has been taken.
    pub fn take(&mut self, bytes: usize) {
        self.open[0].bytes -= bytes;
    }

    /// Notes that all of the first stretch has been taken.
    pub fn close(&mut self) {
        self.open.pop_front();
        self.first += 1;
    }

    /// Takes out the decoders that have room for another batch.
    ///
    /// The first stretch has room for all of the engine's next step, so that this is there when the last one ends.
    /// The later ones only keep the other threads busy, and the earliest of them get that room.
    pub fn release(&mut self) -> Vec<D> {
        let mut released = vec![];
        let mut stretches = self.open.iter_mut();
        if let Some(first) = stretches.next().filter(|first| first.bytes < self.thread_bytes * 3 / 2) {
            released.extend(first.parked.take());
        }
        let mut room = (self.threads - 1).max(1) * self.thread_bytes;
        for later in stretches {
            room = room.saturating_sub(later.bytes);
            if room > 0 && later.bytes < self.thread_bytes {
                released.extend(later.parked.take());
            }
        }
        released
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_earliest_stretches_get_the_room_and_later_ones_never_hold_them_up() {
        let mut ahead = Ahead::new(10, 3);
        for (bytes, decoder) in [(14, 'a'), (10, 'b'), (9, 'c'), (1, 'd')] {
            let stretch = ahead.open();
            ahead.add(stretch, bytes);
            ahead.park(stretch, decoder);
        }
        assert_eq!(ahead.release(), ['a', 'c']);

        ahead.add(0, 1);
        ahead.park(0, 'a');
        assert!(ahead.release().is_empty());
        ahead.take(15);
        assert_eq!(ahead.release(), ['a']);

        ahead.close();
        assert_eq!(ahead.release(), ['b', 'd']);
    }
}
