//! The keys' clocks, and the probes that wait for them.
//!
//! A probe is answered once the watermark has passed its window. No later event can be in that window, so
//! what it holds can be worked out at any time afterwards.

use std::mem::take;
use std::ops::Range;

use arrow::buffer::BooleanBuffer;

use super::queue::{Queue, Row};
use super::saved::SavedRow;
use super::stock::Stock;
use crate::aggregate::{Slot, TRASH};
use crate::engine::block::Block;
use crate::engine::closed::CHUNK;
use crate::engine::late::Late;
use crate::engine::round::{Cause, Order, Round};
use crate::key::KeyId;
use crate::plan::RollingPlan;
use crate::watermark::NEVER;

/// All that the usual row reads of its key: its clock and its first probe, which is seldom followed by others.
#[derive(Clone, Copy)]
struct Head {
    clock: i64,
    /// Where the window of the probe ends, or the greatest integer if there is none.
    first_end: i64,
    number: u64,
    slot: Slot,
    has_others: bool,
}

impl Head {
    const NEW: Self = Self { clock: NEVER, first_end: i64::MAX, number: 0, slot: TRASH, has_others: false };

    #[inline(always)]
    fn has_probe(&self) -> bool {
        self.first_end != i64::MAX
    }

    /// `ahead` is how long after a probe its window ends.
    #[inline(always)]
    fn probe(&self, key: KeyId, ahead: i64) -> Row {
        Row { time: self.first_end - ahead, number: self.number, key, slot: self.slot }
    }

    #[inline(always)]
    fn set_probe(&mut self, probe: Row, ahead: i64) {
        self.first_end = probe.time + ahead;
        self.number = probe.number;
        self.slot = probe.slot;
    }
}

/// Probes in the order of the output. An order has the probe's time for its end, and its number for its tie.
#[derive(Default)]
pub(super) struct Answered {
    pub keys: Vec<KeyId>,
    pub orders: Vec<Order>,
    pub slots: Vec<Slot>,
}

/// What became of a block's rows.
#[derive(Default)]
pub(super) struct Judged {
    /// One for each probe. Those that are dropped, or before `--from`, have `TRASH`.
    pub slots: Vec<Slot>,
    /// If it is asked for: for each row, how many probes had been answered when it came. It counts those that the
    /// row closes, and not itself.
    pub answers_before: Vec<u32>,
    /// The indices in the block of the rows that are late or passed over.
    pub dropped: Vec<usize>,
    pub late: Vec<Late>,
    pub duplicates: u64,
    /// The keys that had no clock before.
    pub new_keys: Vec<KeyId>,
}

impl Judged {
    /// Whether a row is late or passed over, and notes it if so. `clock` is that of its key before it.
    #[inline]
    fn drops(&mut self, block: &Block<'_>, index: usize, clock: i64) -> bool {
        if block.is_late(index, clock, i64::MAX) {
            self.late.push(block.late(index, clock, i64::MAX));
        } else if block.is_passed_over(index) {
            self.duplicates += u64::from(!block.is_heartbeat(index));
        } else {
            return false;
        }
        self.dropped.push(index);
        true
    }
}

pub(super) struct Probes {
    /// A window ends this long after its probe.
    ahead: i64,
    /// Probes before this time get no window.
    from: i64,
    answers_on_arrival: bool,
    /// By key.
    heads: Vec<Head>,
    /// By key: its probes after the first.
    others: Vec<Queue>,
    /// The probes of all keys, once the stream's watermark can close any. Some have been answered already.
    due: Option<Queue>,
    /// How many have not.
    waiting: usize,
    slots: Stock,
    answered: Answered,
    /// How many of those have been taken.
    taken: usize,
}

impl Probes {
    pub fn new(rolling: &RollingPlan, from: i64, slots: Stock) -> Self {
        Self {
            ahead: rolling.ahead,
            from,
            answers_on_arrival: rolling.answers_on_arrival,
            heads: vec![],
            others: vec![],
            due: None,
            waiting: 0,
            slots,
            answered: Answered::default(),
            taken: 0,
        }
    }

    pub fn grow(&mut self, keys: usize) {
        self.heads.resize(keys, Head::NEW);
        self.others.resize_with(keys, Queue::default);
    }

    /// Takes each row in its turn. Without `are_probes`, all are probes.
    pub fn judge(&mut self, block: &Block<'_>, are_probes: Option<&BooleanBuffer>, counts_answers: bool) -> Judged {
        let rule = block.round.rule;
        // Probes that their own key's clock has closed must not pile up.
        self.due.take_if(|due| due.len() > 2 * self.waiting + self.heads.len() + CHUNK);
        if rule.key_lag.is_none() || rule.stream_lag.is_some() {
            self.due();
        }
        let count = are_probes.map_or(block.len(), BooleanBuffer::count_set_bits);
        let mut judged = Judged { slots: Vec::with_capacity(count), ..Judged::default() };
        self.answered.reserve(count + count / 8);
        judged.answers_before.resize(if counts_answers { block.len() } else { 0 }, 0);
        match (rule.stream_lag, are_probes) {
            (Some(_), _) => {
                self.judge_each::<true>(block, |index| are_probes.is_none_or(|all| all.value(index)), &mut judged)
            }
            (None, Some(are_probes)) => self.judge_each::<false>(block, |index| are_probes.value(index), &mut judged),
            (None, None) => self.judge_each::<false>(block, |_| true, &mut judged),
        }
        judged
    }

    #[inline(never)]
    fn judge_each<const FOLLOWS_STREAM: bool>(
        &mut self,
        block: &Block<'_>,
        is_probe: impl Fn(usize) -> bool,
        judged: &mut Judged,
    ) {
        let rule = block.round.rule;
        let floor = block.stream_mark(0);
        let keeps_all = block.keeps_all();
        for (index, (&key, &time)) in block.keys.iter().zip(block.instants).enumerate() {
            let cause = || Cause::closing(block.row(index));
            let mut stream_mark = floor;
            if FOLLOWS_STREAM {
                stream_mark = block.stream_mark(index);
                self.close_by_stream(stream_mark, block.round, cause());
                stream_mark = stream_mark.max(rule.stream_mark(time));
            }
            let head = &mut self.heads[key as usize];
            let clock = head.clock;
            head.clock = clock.max(time);
            let mark = rule.key_mark(head.clock).max(stream_mark);
            if clock == NEVER {
                judged.new_keys.push(key);
            }
            let is_dropped = !keeps_all && judged.drops(block, index, clock);
            // The probes that a row closes by its key's clock are earlier than it, and so make room for it first.
            if !FOLLOWS_STREAM {
                self.close_by_key(key, mark, cause);
            }
            let mut answers_before = self.answered.keys.len();
            if is_probe(index) {
                let mut slot = TRASH;
                if !is_dropped && time >= self.from {
                    slot = self.slots.take();
                    let probe = Row { time, number: block.row(index), key, slot };
                    if self.answers_on_arrival || (!FOLLOWS_STREAM && time + self.ahead <= mark) {
                        self.answered.push(probe, cause());
                    } else {
                        self.add(probe);
                    }
                }
                judged.slots.push(slot);
            }
            if FOLLOWS_STREAM {
                while self.close_next_due(stream_mark, |_| Some(cause())) {}
                self.close_by_key(key, mark, cause);
                if !self.answers_on_arrival {
                    answers_before = self.answered.keys.len();
                }
            }
            if let Some(count) = judged.answers_before.get_mut(index) {
                *count = answers_before as u32;
            }
        }
    }

    #[inline(always)]
    fn add(&mut self, probe: Row) {
        let head = &mut self.heads[probe.key as usize];
        if head.has_probe() {
            let first = head.probe(probe.key, self.ahead);
            self.others[probe.key as usize].push(probe.max(first));
            head.set_probe(probe.min(first), self.ahead);
            head.has_others = true;
        } else {
            head.set_probe(probe, self.ahead);
        }
        self.waiting += 1;
        if let Some(due) = &mut self.due {
            due.push(probe);
        }
    }

    /// Answers the probes of `key` whose windows end by `mark`.
    #[inline(always)]
    fn close_by_key(&mut self, key: KeyId, mark: i64, cause: impl Fn() -> Cause) {
        while self.heads[key as usize].first_end <= mark && self.heads[key as usize].has_probe() {
            self.answer_first(key, cause());
        }
    }

    /// The key must have a probe.
    #[inline(always)]
    fn answer_first(&mut self, key: KeyId, cause: Cause) {
        let head = &mut self.heads[key as usize];
        self.answered.push(head.probe(key, self.ahead), cause);
        self.waiting -= 1;
        head.first_end = i64::MAX;
        if head.has_others {
            let others = &mut self.others[key as usize];
            if let Some(next) = others.pop_if(|_| true) {
                head.set_probe(next, self.ahead);
            }
            head.has_others = !others.is_empty();
            others.trim();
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

    #[inline]
    pub fn answer_if_waiting(&mut self, probe: Row, cause: Cause) {
        let head = &self.heads[probe.key as usize];
        if head.has_probe() && head.number == probe.number {
            self.answer_first(probe.key, cause);
        }
    }

    /// Answers the probes that the stream's watermark reached on its way to `mark`, by rows before `before`.
    #[inline]
    fn close_by_stream(&mut self, mark: i64, round: &Round, before: Cause) {
        while self.close_next_due(mark, |end| Some(round.cause_by_stream(end)).filter(|cause| *cause < before)) {}
    }

    /// The probes of all keys.
    pub fn due(&mut self) -> &mut Queue {
        let all = || Queue::of((0..self.heads.len() as KeyId).flat_map(|key| self.of_key(key)).collect());
        let all = self.due.is_none().then(all);
        self.due.get_or_insert_with(|| all.unwrap_or_default())
    }

    /// Sorts all that wait, because no more will come.
    pub fn settle(&mut self) {
        for queue in &mut self.others {
            queue.settle();
        }
        self.due().settle();
    }

    /// How many have been answered and not taken.
    pub fn answered(&self) -> usize {
        self.answered.keys.len() - self.taken
    }

    /// Their slots are free for the next rows, so these must reach the calculator before those do.
    pub fn take_answered(&mut self, most: usize) -> Answered {
        let rows = self.taken..self.taken + self.answered().min(most);
        let is_last = rows.end == self.answered.keys.len();
        let piece = if is_last && rows.start == 0 { take(&mut self.answered) } else { self.answered.slice(&rows) };
        self.taken = rows.end;
        if is_last {
            self.answered = Answered::default();
            self.taken = 0;
        }
        for &slot in piece.slots.iter().rev() {
            self.slots.give(slot);
        }
        piece
    }

    pub fn clock(&self, key: KeyId) -> i64 {
        self.heads[key as usize].clock
    }

    /// The time of the key's first probe that waits, or the greatest integer.
    pub fn first_time(&self, key: KeyId) -> i64 {
        let head = &self.heads[key as usize];
        if head.has_probe() { head.first_end - self.ahead } else { i64::MAX }
    }

    /// The key's probes that wait, in no order.
    pub fn of_key(&self, key: KeyId) -> impl Iterator<Item = Row> {
        let head = &self.heads[key as usize];
        head.has_probe().then(|| head.probe(key, self.ahead)).into_iter().chain(self.others[key as usize].rows())
    }

    pub fn slot_limit(&self) -> usize {
        self.slots.limit() as usize
    }

    /// Frees a key that has no probes.
    pub fn forget(&mut self, key: KeyId) {
        self.heads[key as usize] = Head::NEW;
        self.others[key as usize] = Queue::default();
    }

    /// `probes` are in order.
    pub fn load(&mut self, key: KeyId, clock: i64, probes: &[SavedRow]) {
        self.heads[key as usize].clock = clock;
        for &(time, number) in probes {
            let slot = self.slots.take();
            self.add(Row { time, number, key, slot });
        }
    }

    pub fn bytes(&self) -> usize {
        let queues: usize = self.others.iter().chain(&self.due).map(Queue::bytes).sum();
        size_of_val(&self.heads[..]) + queues + self.slots.bytes()
    }
}

impl Answered {
    fn reserve(&mut self, count: usize) {
        self.keys.reserve(count);
        self.orders.reserve(count);
        self.slots.reserve(count);
    }

    #[inline(always)]
    fn push(&mut self, Row { time, number, key, slot }: Row, cause: Cause) {
        self.keys.push(key);
        self.orders.push(Order { cause, end: time, tie: number });
        self.slots.push(slot);
    }

    fn slice(&self, rows: &Range<usize>) -> Self {
        Self {
            keys: self.keys[rows.clone()].into(),
            orders: self.orders[rows.clone()].into(),
            slots: self.slots[rows.clone()].into(),
        }
    }
}
