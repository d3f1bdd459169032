//! The values of all open panes, in order of arrival.
//!
//! While each pane's values come in order of time, nothing reads them again. Writing them one after another then
//! costs a fraction of what a list for each pane does.

use std::sync::OnceLock;

use arrow::buffer::BooleanBuffer;

use super::trace::Point;
use crate::aggregate::state::{FIRST_SLOT, Slot};

/// A sweep comes when the log is this many times as long as the last one left it, and `SHORTEST` more.
const GROWTH: usize = 3;
const SHORTEST: usize = 1024;

pub(super) struct Log<V> {
    slots: Vec<Slot>,
    points: Vec<Point<V>>,
    /// How many values it has ever had. Its entries are numbered so that the last is just below this.
    end: u64,
    /// By slot: entries below this number belong to panes that have closed.
    since: Vec<u64>,
    length_after_sweep: usize,
    /// The places of the entries of open panes, in order of slot. Only a snapshot needs it.
    by_slot: OnceLock<Vec<usize>>,
}

impl<V> Default for Log<V> {
    fn default() -> Self {
        // The rows that are thrown away belong to no pane.
        let since = vec![u64::MAX; FIRST_SLOT as usize];
        Self { slots: vec![], points: vec![], end: 0, since, length_after_sweep: 0, by_slot: OnceLock::new() }
    }
}

impl<V: Clone> Log<V> {
    pub fn grow(&mut self, slots: usize) {
        self.since.resize(slots.max(self.since.len()), 0);
    }

    /// Adds one point for each of `slots`, and gives them back.
    pub fn append(&mut self, slots: &[Slot], points: impl Iterator<Item = Point<V>>) -> &[Point<V>] {
        self.by_slot.take();
        if self.slots.len() >= GROWTH * self.length_after_sweep + SHORTEST {
            self.sweep();
        }
        let first = self.points.len();
        self.slots.extend_from_slice(slots);
        self.points.extend(points.take(slots.len()));
        self.end += slots.len() as u64;
        &self.points[first..]
    }

    /// Lets go of a pane's values.
    #[inline]
    pub fn release(&mut self, slot: Slot) {
        self.by_slot.take();
        let since = &mut self.since[slot as usize];
        *since = self.end.max(*since);
    }

    /// For each entry, whether its pane is open.
    fn are_open(&self) -> BooleanBuffer {
        let since = &self.since[..];
        let slots = &self.slots[..];
        let first = self.end - self.slots.len() as u64;
        BooleanBuffer::collect_bool(slots.len(), |place| first + place as u64 >= since[slots[place] as usize])
    }

    /// Drops the values of the panes that have closed. That raises the others' numbers, which keeps them open.
    #[inline(never)]
    fn sweep(&mut self) {
        let are_open = self.are_open();
        let slots = &mut self.slots[..];
        let points = &mut self.points[..];
        let mut kept = 0;
        for place in are_open.set_indices() {
            slots[kept] = slots[place];
            points[kept] = points[place].clone();
            kept += 1;
        }
        self.length_after_sweep = kept;
        self.slots.truncate(kept);
        self.points.truncate(kept);
        // The room that a burst took is given back.
        let room = 4 * (GROWTH * kept + SHORTEST);
        if self.slots.capacity() > 4 * room {
            self.slots.shrink_to(room);
            self.points.shrink_to(room);
        }
    }

    /// The values of all open panes, in order of arrival.
    pub fn entries(&self) -> impl Iterator<Item = (Slot, &Point<V>)> {
        let are_open = self.are_open();
        (0..self.slots.len())
            .filter(move |&place| are_open.value(place))
            .map(|place| (self.slots[place], &self.points[place]))
    }

    /// The values of one pane, in order of arrival.
    pub fn of_slot(&self, slot: Slot) -> impl Iterator<Item = &Point<V>> + Clone {
        let places = self.by_slot.get_or_init(|| {
            let mut places: Vec<_> = self.are_open().set_indices().collect();
            places.sort_by_key(|&place| self.slots[place]);
            places
        });
        let first = places.partition_point(|&place| self.slots[place] < slot);
        places[first..].iter().take_while(move |&&place| self.slots[place] == slot).map(|&place| &self.points[place])
    }

    pub fn bytes(&self) -> usize {
        self.slots.capacity() * size_of::<Slot>()
            + self.points.capacity() * size_of::<Point<V>>()
            + size_of_val(&self.since[..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aggregate::state::TRASH;

    #[test]
    fn it_agrees_with_a_list_for_each_pane_as_slots_are_used_again() {
        let rng = &mut fastrand::Rng::with_seed(5);
        let mut log = Log::default();
        let mut lists = vec![vec![]; 40];
        log.grow(lists.len());
        for step in 0..600 {
            let slots: Vec<Slot> = (0..rng.usize(..60)).map(|_| rng.u32(..40)).collect();
            let points = log.append(&slots, (step * 100..).map(|time| Point { time, value: () }));
            for (&slot, point) in slots.iter().zip(points) {
                lists[slot as usize].push(point.time);
            }
            lists[TRASH as usize].clear();
            // The last slots stay open throughout.
            let closed = rng.usize(..37);
            log.release(closed as Slot);
            lists[closed].clear();
            for (slot, list) in (0..).zip(&lists).filter(|_| step % 20 == 0) {
                assert_eq!(&log.of_slot(slot).map(|point| point.time).collect::<Vec<_>>(), list);
            }
        }
        assert_eq!(log.entries().count(), lists.iter().map(Vec::len).sum::<usize>());
        assert!(log.slots.len() < log.end as usize / 2);
    }
}
