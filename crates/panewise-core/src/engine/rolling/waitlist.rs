//! Each key's clock, and its probes that wait, in order of time and then arrival.
//!
//! A key's probes are a linked list through one array, so a key takes no allocation, and a row no branch. One that
//! belongs in the middle of its list is a *straggler*, and waits in a queue until it is the key's first.

use std::hint::select_unpredictable;

use smallvec::{SmallVec, smallvec};

use super::queue::{Queue, Row};
use crate::aggregate::{Slot, TRASH};
use crate::key::KeyId;
use crate::pool::Pool;
use crate::watermark::NEVER;

/// The end of a list.
const NONE: Slot = TRASH;

/// All that a row reads of its key.
#[derive(Clone, Copy)]
struct Head {
    clock: i64,
    /// The time of the first probe, or the greatest integer if there is none.
    first_time: i64,
    /// The time of the last, which need not wait any more.
    last_time: i64,
    first: Slot,
    last: Slot,
}

impl Head {
    const NEW: Self = Self { clock: NEVER, first_time: i64::MAX, last_time: NEVER, first: NONE, last: NONE };

    /// Takes out the first probe if it `leaves`.
    #[inline(always)]
    fn unlink_if(&mut self, leaves: bool, links: &[Link]) {
        self.first = select_unpredictable(leaves, links[self.first as usize].next, self.first);
        self.first_time = links[self.first as usize].time;
    }
}

#[derive(Clone, Copy)]
struct Link {
    time: i64,
    number: u64,
    key: KeyId,
    next: Slot,
}

impl Link {
    const NONE: Self = Self { time: i64::MAX, number: u64::MAX, key: 0, next: NONE };
}

pub(super) struct Waitlist {
    /// By key.
    heads: Vec<Head>,
    /// By slot.
    links: Vec<Link>,
    /// It keeps the links of neighbouring probes together, so each pass over them reads memory in order.
    free: Pool,
    /// By key, as far as any has had one.
    stragglers: Vec<Queue>,
    straggler_count: usize,
    /// Room for all probes to be taken out at once.
    popped: Vec<(Slot, u32)>,
}

impl Waitlist {
    pub fn new() -> Self {
        Self {
            heads: vec![],
            links: vec![Link::NONE],
            free: Pool::default(),
            stragglers: vec![],
            straggler_count: 0,
            popped: vec![],
        }
    }

    pub fn grow(&mut self, keys: usize) {
        self.heads.resize(keys, Head::NEW);
    }

    pub fn key_limit(&self) -> usize {
        self.heads.len()
    }

    /// More than any slot.
    pub fn slot_limit(&self) -> usize {
        self.links.len()
    }

    /// How many probes have a slot.
    pub fn len(&self) -> usize {
        self.links.len() - 1 - self.free.len()
    }

    #[inline]
    pub fn clock(&self, key: KeyId) -> i64 {
        self.heads[key as usize].clock
    }

    /// Moves each row's clock, and puts its reading before that row in `before`. It gives the keys that had none.
    pub fn advance_clocks(&mut self, keys: &[KeyId], times: &[i64], before: &mut Vec<i64>) -> Vec<KeyId> {
        let heads = &mut self.heads[..];
        let mut new_keys = vec![];
        before.resize(keys.len(), NEVER);
        for ((&key, &time), before) in keys.iter().zip(times).zip(before) {
            let clock = &mut heads[key as usize].clock;
            *before = std::mem::replace(clock, time.max(*clock));
            if *before == NEVER {
                std::hint::cold_path();
                new_keys.push(key);
            }
        }
        new_keys
    }

    /// Gives the slots of new probes, which are in no list yet. Each is a key, a time and a number.
    #[inline]
    pub fn admit(&mut self, probes: impl ExactSizeIterator<Item = (KeyId, i64, u64)>) -> Vec<Slot> {
        let mut slots = Vec::with_capacity(probes.len());
        self.free.take_up_to(probes.len(), &mut slots);
        let limit = self.links.len() + probes.len() - slots.len();
        slots.extend(self.links.len() as Slot..limit as Slot);
        self.links.resize(limit, Link::NONE);
        let links = &mut self.links[..];
        for (&slot, (key, time, number)) in slots.iter().zip(probes) {
            links[slot as usize] = Link { time, number, key, next: NONE };
        }
        slots
    }

    /// The probe that has `slot`.
    #[inline(always)]
    pub fn probe(&self, slot: Slot) -> Row {
        let Link { time, number, key, .. } = self.links[slot as usize];
        Row { time, number, key, slot }
    }

    /// Frees the slots of probes that have left their lists.
    pub fn release(&mut self, slots: &[Slot]) {
        self.free.give_scattered(slots);
    }

    /// Puts probes that were admitted in their keys' lists. Those of one time must come in order of arrival.
    pub fn insert(&mut self, slots: &[Slot]) {
        // A store to a place that was just read from a head would hold up the next probes, so it has a pass of its own.
        let mut befores: SmallVec<[Slot; 4]> = smallvec![NONE; slots.len()];
        for (&slot, before) in slots.iter().zip(&mut befores) {
            let probe = self.probe(slot);
            let head = &mut self.heads[probe.key as usize];
            if probe.time < head.last_time {
                self.insert_earlier(probe);
                continue;
            }
            let is_first = head.first == NONE;
            *before = select_unpredictable(is_first, NONE, head.last);
            head.first = select_unpredictable(is_first, slot, head.first);
            head.first_time = head.first_time.min(probe.time);
            head.last = slot;
            head.last_time = probe.time;
        }
        let links = &mut self.links[..];
        for (&slot, &before) in slots.iter().zip(&befores) {
            links[before as usize].next = slot;
        }
        links[NONE as usize] = Link::NONE;
    }

    #[inline(never)]
    fn insert_earlier(&mut self, probe: Row) {
        let key = probe.key as usize;
        if probe.time < self.heads[key].first_time {
            return self.put_first(probe);
        }
        if key >= self.stragglers.len() {
            self.stragglers.resize_with(key + 1, Queue::default);
        }
        self.stragglers[key].push(probe);
        self.straggler_count += 1;
    }

    fn put_first(&mut self, probe: Row) {
        let head = &mut self.heads[probe.key as usize];
        if head.first == NONE {
            head.last = probe.slot;
            head.last_time = probe.time;
        }
        self.links[probe.slot as usize].next = head.first;
        head.first = probe.slot;
        head.first_time = probe.time;
    }

    /// The key's first probe. Without one, its time and its number are the greatest integers.
    #[inline(always)]
    pub fn first(&self, key: KeyId) -> Row {
        self.probe(self.heads[key as usize].first)
    }

    #[inline(always)]
    pub fn first_time(&self, key: KeyId) -> i64 {
        self.heads[key as usize].first_time
    }

    /// Takes out the key's first probe, which it must have, and gives its slot.
    #[inline(always)]
    pub fn pop(&mut self, key: KeyId) -> Slot {
        let head = &mut self.heads[key as usize];
        let slot = head.first;
        head.unlink_if(true, &self.links);
        if self.has_stragglers() {
            self.call_straggler(key);
        }
        slot
    }

    fn call_straggler(&mut self, key: KeyId) {
        let first = self.first(key);
        let Some(queue) = self.stragglers.get_mut(key as usize) else { return };
        if let Some(straggler) = queue.pop_if(|straggler| *straggler < first) {
            queue.trim();
            self.straggler_count -= 1;
            self.put_first(straggler);
        }
    }

    #[inline(always)]
    pub fn has_stragglers(&self) -> bool {
        self.straggler_count > 0
    }

    /// Has each row take out the probes of its key that are at least `wait` before its time, which is positive.
    /// It gives their slots, each with its row's index. There must be no stragglers.
    ///
    /// Whether a row closes a probe cannot be predicted, so only a second one takes a branch.
    #[inline(never)]
    pub fn pop_by_rows(&mut self, keys: &[KeyId], times: &[i64], wait: i64) -> &[(Slot, u32)] {
        self.popped.resize(self.links.len(), (NONE, 0));
        let popped = &mut self.popped[..];
        let links = &self.links[..popped.len()];
        let heads = &mut self.heads[..];
        let mut count = 0;
        for (index, (&key, &time)) in keys.iter().zip(times).enumerate() {
            let head = &mut heads[key as usize];
            let latest = time.max(i64::MIN + wait) - wait;
            loop {
                let leaves = head.first_time <= latest;
                // The next try overwrites one that took nothing.
                popped[count] = (head.first, index as u32);
                count += usize::from(leaves);
                head.unlink_if(leaves, links);
                if head.first_time > latest {
                    break;
                }
            }
        }
        &popped[..count]
    }

    /// The key's probes, in no order.
    pub fn of_key(&self, key: KeyId) -> impl Iterator<Item = Row> {
        let first = self.heads[key as usize].first;
        let slots = std::iter::successors(Some(first), |&slot| Some(self.links[slot as usize].next));
        let listed = slots.take_while(|slot| *slot != NONE).map(|slot| self.probe(slot));
        listed.chain(self.stragglers.get(key as usize).into_iter().flat_map(Queue::rows))
    }

    /// Empties all lists. Their probes keep their slots.
    pub fn unlist_all(&mut self) {
        for head in &mut self.heads {
            *head = Head { clock: head.clock, ..Head::NEW };
        }
        for link in &mut self.links {
            link.next = NONE;
        }
        self.stragglers.clear();
        self.straggler_count = 0;
    }

    /// Sorts the stragglers, because no more will come.
    pub fn settle(&mut self) {
        for queue in &mut self.stragglers {
            queue.settle();
        }
    }

    /// Starts a key afresh that has no probes.
    pub fn reset(&mut self, key: KeyId, clock: i64) {
        self.heads[key as usize] = Head { clock, ..Head::NEW };
        if let Some(queue) = self.stragglers.get_mut(key as usize) {
            *queue = Queue::default();
        }
    }

    pub fn bytes(&self) -> usize {
        let stragglers: usize = self.stragglers.iter().map(Queue::bytes).sum();
        let by_slot = size_of_val(&self.links[..]) + size_of_val(&self.popped[..]);
        size_of_val(&self.heads[..]) + by_slot + self.free.bytes() + stragglers
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn probes_leave_each_key_in_order_however_they_came() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for disorder in [0, 3, 50] {
            let mut waitlist = Waitlist::new();
            waitlist.grow(3);
            let mut expected = [BTreeSet::new(), BTreeSet::new(), BTreeSet::new()];
            for number in 0..3000 {
                let key = rng.u32(..3);
                let new = (0..rng.u32(..4))
                    .map(|own| (key, number as i64 / 4 - rng.i64(0..=disorder), 4 * number + u64::from(own)));
                let slots = waitlist.admit(new);
                waitlist.insert(&slots);
                expected[key as usize].extend(slots.iter().map(|&slot| waitlist.probe(slot)));

                let key = rng.u32(..3);
                let latest = number as i64 / 4 - rng.i64(0..20);
                let mut popped = vec![];
                if !waitlist.has_stragglers() {
                    popped = waitlist.pop_by_rows(&[key], &[latest + 7], 7).to_vec();
                }
                let mut slots: Vec<_> = popped.into_iter().map(|(slot, _)| slot).collect();
                while waitlist.first_time(key) <= latest {
                    slots.push(waitlist.pop(key));
                }
                let own = &mut expected[key as usize];
                let due: Vec<_> = own.extract_if(.., |probe| probe.time <= latest).collect();
                assert_eq!(slots.iter().map(|&slot| waitlist.probe(slot)).collect::<Vec<_>>(), due);
                assert_eq!(&waitlist.of_key(key).collect::<BTreeSet<_>>(), own);
                waitlist.release(&slots);
            }
        }
    }
}
