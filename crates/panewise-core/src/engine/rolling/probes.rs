//! Which rows are late, and which probes are answered in which order.
//!
//! A probe is answered once the watermark has passed its window. No later event can be in that window, so
//! what it holds can be worked out at any time afterwards.
//!
//! A block takes three passes: its rows move their clocks, its probes join the waitlist, and its rows close probes.
//! A probe that waits at all cannot be closed by a row before it, so it may join ahead of its turn.

use super::queue::{Queue, Row, sorted};
use super::saved::SavedRow;
use super::waitlist::Waitlist;
use crate::aggregate::{Slot, TRASH};
use crate::engine::block::Block;
use crate::engine::closed::CHUNK;
use crate::engine::late::Late;
use crate::engine::round::{Cause, Order};
use crate::key::KeyId;
use crate::plan::RollingPlan;
use crate::watermark::{NEVER, Rule};

/// Probes in the order of the output. An order has the probe's time for its end, and its number for its tie.
#[derive(Default)]
pub(super) struct Answered {
    pub keys: Vec<KeyId>,
    pub times: Vec<i64>,
    pub orders: Vec<Order>,
    pub slots: Vec<Slot>,
}

/// What became of a block's rows.
#[derive(Default)]
pub(super) struct Judged {
    /// One for each probe. Those that are dropped, or before `--from`, have `TRASH`.
    pub slots: Vec<Slot>,
    /// For each probe that the block has answered, the index of the first row that came after that. A row comes
    /// after the probes that it closes, unless it is one of them.
    pub answered_before: Vec<u32>,
    /// The indices in the block of the rows that are late or passed over.
    pub dropped: Vec<usize>,
    pub late: Vec<Late>,
    pub duplicates: u64,
    /// The keys that had no clock before.
    pub new_keys: Vec<KeyId>,
}

impl Judged {
    /// Notes a row if it is late or passed over. `clock` is that of its key before it.
    #[inline]
    fn sift(&mut self, block: &Block<'_>, index: usize, clock: i64) {
        if block.is_late(index, clock, i64::MAX) {
            self.late.push(block.late(index, clock, i64::MAX));
        } else if block.is_passed_over(index) {
            self.duplicates += u64::from(!block.is_heartbeat(index));
        } else {
            return;
        }
        self.dropped.push(index);
    }
}

pub(super) struct Probes {
    /// A window ends this long after its probe.
    ahead: i64,
    /// Probes before this time get no window.
    from: i64,
    answers_on_arrival: bool,
    waitlist: Waitlist,
    /// The probes of all keys, once the stream's watermark can close any. Some have been answered already.
    due: Option<Queue>,
    /// Whether they are in their keys' lists. Where only the stream has a clock, `due` alone has them until one asks.
    are_listed: bool,
    answered: Vec<(Slot, Cause)>,
    /// How many of those have been taken.
    taken: usize,
    /// For each row of a block, its key's clock before it.
    clocks: Vec<i64>,
}

impl Probes {
    pub fn new(rolling: &RollingPlan, from: i64) -> Self {
        Self {
            ahead: rolling.ahead,
            from,
            answers_on_arrival: rolling.answers_on_arrival,
            waitlist: Waitlist::new(),
            due: None,
            are_listed: true,
            answered: vec![],
            taken: 0,
            clocks: vec![],
        }
    }

    pub fn grow(&mut self, keys: usize) {
        self.waitlist.grow(keys);
    }

    /// Takes a block, whose probes have the indices `probe_rows`. Without those, all rows are probes.
    pub fn judge(&mut self, block: &Block<'_>, probe_rows: Option<&[u32]>) -> Judged {
        let rule = block.round.rule;
        self.arrange_for(rule);
        let mut judged = self.advance_clocks(block);
        let complete = match probe_rows {
            Some(rows) => self.admit(block, rows.iter().map(|&row| row as usize), &mut judged),
            None => self.admit(block, 0..block.len(), &mut judged),
        };
        // How long after its probe a row of the same key closes a window.
        let wait = rule.key_lag.map(|lag| lag.saturating_add(self.ahead - rule.early));
        judged.answered_before = match wait {
            Some(wait @ 1..) if rule.stream_lag.is_none() && complete.is_empty() && !self.waitlist.has_stragglers() => {
                self.close_by_keys(block, wait)
            }
            None if !self.are_listed && complete.is_empty() => self.close_by_stream(block),
            _ => self.close_row_by_row(block, &complete),
        };
        judged
    }

    /// Keeps the probes in the orders in which the clocks of `rule` can close them.
    fn arrange_for(&mut self, rule: Rule) {
        if !self.are_listed {
            return;
        }
        let has_only_stream = rule.key_lag.is_none() && rule.stream_lag.is_some();
        // Probes that were answered from their lists must not pile up.
        let most = 2 * self.waitlist.len() + self.waitlist.key_limit() + CHUNK;
        self.due.take_if(|due| has_only_stream || due.len() > most);
        if rule.key_lag.is_none() || rule.stream_lag.is_some() {
            self.due();
        }
        if has_only_stream {
            self.waitlist.unlist_all();
            self.are_listed = false;
        }
    }

    /// It must come before [`of_key`](Self::of_key), with no rows between.
    pub fn list_by_key(&mut self) {
        if !std::mem::replace(&mut self.are_listed, true) {
            let slots: Vec<_> = sorted(self.due().rows()).iter().map(|probe| probe.slot).collect();
            self.waitlist.insert(&slots);
        }
    }

    fn advance_clocks(&mut self, block: &Block<'_>) -> Judged {
        let new_keys = self.waitlist.advance_clocks(block.keys, block.instants, &mut self.clocks);
        let mut judged = Judged { new_keys, ..Judged::default() };
        if !block.keeps_all() {
            for (index, &clock) in self.clocks.iter().enumerate() {
                judged.sift(block, index, clock);
            }
        }
        judged
    }

    /// Gives the probes their slots, and has them wait. It gives those that need not, each with its index.
    #[inline(never)]
    fn admit(
        &mut self,
        block: &Block<'_>,
        rows: impl ExactSizeIterator<Item = usize> + Clone,
        judged: &mut Judged,
    ) -> Vec<(usize, Slot)> {
        let probes = rows.clone().map(|index| (block.keys[index], block.instants[index], block.row(index)));
        judged.slots = self.waitlist.admit(probes);
        // The watermark leads a row that is not late by no more than `early`.
        let all_wait = self.ahead > block.round.rule.early && !self.answers_on_arrival;
        if all_wait && judged.dropped.is_empty() && self.from == i64::MIN {
            self.add(&judged.slots);
            return vec![];
        }
        let mut waiting = vec![];
        let mut complete = Vec::with_capacity(rows.len());
        let mut dropped = &judged.dropped[..];
        for (index, slot) in rows.zip(&mut judged.slots) {
            while dropped.first().is_some_and(|first| *first < index) {
                dropped = &dropped[1..];
            }
            let time = block.instants[index];
            if dropped.first() == Some(&index) || time < self.from {
                self.waitlist.release(&[std::mem::replace(slot, TRASH)]);
            } else if self.answers_on_arrival || time + self.ahead <= block.mark_after(index, self.clocks[index]) {
                complete.push((index, *slot));
            } else {
                waiting.push(*slot);
            }
        }
        self.add(&waiting);
        complete
    }

    fn add(&mut self, slots: &[Slot]) {
        if self.are_listed {
            self.waitlist.insert(slots);
        }
        if let Some(due) = &mut self.due {
            due.extend(slots.iter().map(|&slot| self.waitlist.probe(slot)));
        }
    }

    /// The usual case of [`close_row_by_row`](Self::close_row_by_row): a row closes only its own key's probes.
    #[inline(never)]
    fn close_by_keys(&mut self, block: &Block<'_>, wait: i64) -> Vec<u32> {
        // A row that does not move its key's clock closes nothing, so its own time will do for that clock.
        let popped = self.waitlist.pop_by_rows(block.keys, block.instants, wait);
        self.answered.extend(popped.iter().map(|&(slot, index)| (slot, Cause::closing(block.row(index as usize)))));
        popped.iter().map(|&(_, index)| index).collect()
    }

    /// The other usual case: rows close probes in the order of `due`, which alone has them.
    #[inline(never)]
    fn close_by_stream(&mut self, block: &Block<'_>) -> Vec<u32> {
        let Some(due) = &mut self.due else { return vec![] };
        let ahead = self.ahead;
        let rule = block.round.rule;
        let last_mark = block.mark_after(block.len() - 1, NEVER);
        let mut indices = Vec::with_capacity(block.len());
        let mut closing = 0;
        let answer = |probes: &[Row]| {
            let first = indices.len();
            indices.extend(probes.iter().map(|probe| {
                let end = probe.time + ahead;
                while rule.stream_mark(block.instants[closing]) < end && block.stream_mark(closing) < end {
                    closing += 1;
                }
                closing as u32
            }));
            self.answered.extend(probes.iter().zip(&indices[first..]).map(|(probe, &index)| {
                let own = Cause::closing(block.row(index as usize));
                let end = probe.time + ahead;
                // Rows of other shards may have taken the stream's watermark past the window.
                let is_earlier = end <= block.stream_mark(index as usize);
                (probe.slot, if is_earlier { own.min(block.round.cause_by_stream(end)) } else { own })
            }));
        };
        due.pop_while(|probe| probe.time + ahead <= last_mark, answer);
        indices
    }

    /// Has each row close the probes that it does. `complete` are those that their own rows close.
    /// It gives the `answered_before` of [`Judged`].
    #[inline(never)]
    fn close_row_by_row(&mut self, block: &Block<'_>, mut complete: &[(usize, Slot)]) -> Vec<u32> {
        let rule = block.round.rule;
        let follows_stream = rule.stream_lag.is_some() && !self.answers_on_arrival;
        let earlier = self.answered.len();
        let mut answered_before = Vec::with_capacity(block.len());
        for (index, (&key, &time)) in block.keys.iter().zip(block.instants).enumerate() {
            let cause = Cause::closing(block.row(index));
            let mut own = complete.first().filter(|(own, _)| *own == index).map(|(_, slot)| *slot);
            complete = &complete[usize::from(own.is_some())..];
            if follows_stream {
                let mark_before = block.stream_mark(index);
                let mark = mark_before.max(rule.stream_mark(time));
                // Rows of other shards may have taken the stream's watermark past a window.
                let earlier_cause = |end| (end <= mark_before).then(|| block.round.cause_by_stream(end));
                if let Some(slot) = own.take() {
                    while self.close_next_due(mark, |end| earlier_cause(end).filter(|earlier| *earlier < cause)) {}
                    self.add(&[slot]);
                    while self.close_next_due(mark, |_| Some(cause)) {}
                } else {
                    while self.close_next_due(mark, |end| Some(earlier_cause(end).unwrap_or(cause).min(cause))) {}
                }
            }
            if rule.key_lag.is_some() {
                self.close_by_key(key, rule.key_mark(time.max(self.clocks[index])), cause);
            }
            while earlier + answered_before.len() < self.answered.len() {
                answered_before.push(index as u32);
            }
            // The probes that a row closes by its key's clock are earlier than it.
            if let Some(slot) = own {
                self.answered.push((slot, cause));
                answered_before.push(index as u32 + 1);
            }
        }
        answered_before
    }

    /// Answers the probes of `key` whose windows end by `mark`.
    #[inline(always)]
    fn close_by_key(&mut self, key: KeyId, mark: i64, cause: Cause) {
        let is_complete = |time: i64| time != i64::MAX && time + self.ahead <= mark;
        while is_complete(self.waitlist.first_time(key)) {
            self.answered.push((self.waitlist.pop(key), cause));
        }
    }

    /// Takes the first probe of any key, if its window ends by `mark` and `cause` names one for that end.
    #[inline(always)]
    pub fn close_next_due(&mut self, mark: i64, cause: impl FnOnce(i64) -> Option<Cause>) -> bool {
        let ahead = self.ahead;
        let mut found = None;
        let is_due = |probe: &Row| {
            found = Some(probe.time + ahead).filter(|end| *end <= mark).and_then(cause);
            found.is_some()
        };
        let probe = self.due.as_mut().and_then(|due| due.pop_if(is_due));
        let Some((probe, cause)) = probe.zip(found) else { return false };
        self.answer_if_waiting(probe, cause);
        true
    }

    #[inline(always)]
    pub fn answer_if_waiting(&mut self, probe: Row, cause: Cause) {
        if !self.are_listed {
            self.answered.push((probe.slot, cause));
        } else if self.waitlist.first(probe.key).number == probe.number {
            self.answered.push((self.waitlist.pop(probe.key), cause));
        }
    }

    /// The probes of all keys.
    pub fn due(&mut self) -> &mut Queue {
        let keys = 0..self.waitlist.key_limit() as KeyId;
        self.due.get_or_insert_with(|| Queue::of(keys.flat_map(|key| self.waitlist.of_key(key)).collect()))
    }

    /// Sorts all that wait, because no more will come.
    pub fn settle(&mut self) {
        self.waitlist.settle();
        self.due().settle();
    }

    /// How many have been answered and not taken.
    pub fn answered(&self) -> usize {
        self.answered.len() - self.taken
    }

    /// Their slots are free for the next rows, so these must reach the calculator before those do.
    pub fn take_answered(&mut self, most: usize) -> Answered {
        let rows = &self.answered[self.taken..][..self.answered().min(most)];
        let order = |&(slot, cause): &(Slot, Cause)| {
            let probe = self.waitlist.probe(slot);
            Order { cause, end: probe.time, tie: probe.number }
        };
        let orders: Vec<_> = rows.iter().map(order).collect();
        let piece = Answered {
            keys: rows.iter().map(|&(slot, _)| self.waitlist.probe(slot).key).collect(),
            times: orders.iter().map(|order| order.end).collect(),
            orders,
            slots: rows.iter().map(|&(slot, _)| slot).collect(),
        };
        self.taken += rows.len();
        if self.answered() == 0 {
            self.answered = vec![];
            self.taken = 0;
        }
        self.waitlist.release(&piece.slots);
        piece
    }

    pub fn clock(&self, key: KeyId) -> i64 {
        self.waitlist.clock(key)
    }

    /// No probe of the key that waits is earlier. It is the greatest integer only if there is none.
    pub fn earliest_time(&self, key: KeyId) -> i64 {
        match self.are_listed {
            true => self.waitlist.first_time(key),
            false => self.due.as_ref().and_then(Queue::first).map_or(i64::MAX, |probe| probe.time),
        }
    }

    /// The key's probes that wait, in no order.
    pub fn of_key(&self, key: KeyId) -> impl Iterator<Item = Row> {
        debug_assert!(self.are_listed);
        self.waitlist.of_key(key)
    }

    pub fn slot_limit(&self) -> usize {
        self.waitlist.slot_limit()
    }

    /// Frees a key that has no probes.
    pub fn forget(&mut self, key: KeyId) {
        self.waitlist.reset(key, NEVER);
    }

    /// `probes` are in order.
    pub fn load(&mut self, key: KeyId, clock: i64, probes: &[SavedRow]) {
        self.waitlist.reset(key, clock);
        let slots = self.waitlist.admit(probes.iter().map(|&(time, number)| (key, time, number)));
        self.add(&slots);
    }

    pub fn bytes(&self) -> usize {
        self.waitlist.bytes() + self.due.as_ref().map_or(0, Queue::bytes)
    }
}
