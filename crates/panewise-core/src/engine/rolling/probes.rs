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

/// All that the usual event reads of its key.
#[derive(Clone, Copy)]
struct Head {
    clock: i64,
    /// Where the window of its first probe ends.
    first_end: i64,
}

impl Head {
    const NEW: Self = Self { clock: NEVER, first_end: i64::MAX };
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
    /// One for each probe. Those that are late, or before `--from`, have `TRASH`.
    pub slots: Vec<Slot>,
    /// Under `--answer arrival`, the indices of the others in the block.
    pub answered_at_once: Vec<usize>,
    /// With its index in the block.
    pub late: Vec<(usize, Late)>,
    /// The keys that had no clock before.
    pub new_keys: Vec<KeyId>,
}

pub(super) struct Probes {
    /// A window ends this long after its probe.
    ahead: i64,
    /// Probes before this time get no window.
    from: i64,
    answers_on_arrival: bool,
    /// By key.
    heads: Vec<Head>,
    queues: Vec<Queue>,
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
            queues: vec![],
            due: None,
            waiting: 0,
            slots,
            answered: Answered::default(),
            taken: 0,
        }
    }

    pub fn grow(&mut self, keys: usize) {
        self.heads.resize(keys, Head::NEW);
        self.queues.resize_with(keys, Queue::default);
    }

    /// Takes each row in its turn. Without `are_probes`, all are probes.
    pub fn judge(&mut self, block: &Block<'_>, are_probes: Option<&BooleanBuffer>) -> Judged {
        let rule = block.round.rule;
        // Probes that their own key's clock has closed must not pile up.
        self.due.take_if(|due| due.len() > 2 * self.waiting + self.heads.len() + CHUNK);
        if rule.key_lag.is_none() || rule.stream_lag.is_some() {
            self.due();
        }
        let count = are_probes.map_or(block.len(), BooleanBuffer::count_set_bits);
        let mut judged = Judged { slots: Vec::with_capacity(count), ..Judged::default() };
        self.answered.reserve(count + count / 8);
        match rule.stream_lag {
            Some(_) => self.judge_each::<true>(block, are_probes, &mut judged),
            None => self.judge_each::<false>(block, are_probes, &mut judged),
        }
        judged
    }

    #[inline(never)]
    fn judge_each<const FOLLOWS_STREAM: bool>(
        &mut self,
        block: &Block<'_>,
        are_probes: Option<&BooleanBuffer>,
        judged: &mut Judged,
    ) {
        let rule = block.round.rule;
        let floor = block.stream_mark(0);
        let is_punctual = block.is_punctual();
        for (index, (&key, &time)) in block.keys.iter().zip(block.instants).enumerate() {
            let mut stream_mark = floor;
            if FOLLOWS_STREAM {
                stream_mark = block.stream_mark(index);
                self.close_by_stream(stream_mark, block.round, Cause::closing(block.row(index)));
            }
            let head = &mut self.heads[key as usize];
            let clock = head.clock;
            head.clock = clock.max(time);
            if clock == NEVER {
                judged.new_keys.push(key);
            }
            let is_late = !is_punctual && block.is_late(index, clock, i64::MAX);
            if is_late {
                judged.late.push((index, block.late(index, clock, i64::MAX)));
            }
            if are_probes.is_none_or(|are_probes| are_probes.value(index)) {
                let mut slot = TRASH;
                if !is_late && time >= self.from {
                    slot = self.slots.take();
                    let probe = Row { time, number: block.row(index), key, slot };
                    if self.answers_on_arrival {
                        self.answered.push(probe, Cause::closing(probe.number));
                        judged.answered_at_once.push(index);
                    } else {
                        self.add(probe);
                    }
                }
                judged.slots.push(slot);
            }
            if FOLLOWS_STREAM {
                stream_mark = stream_mark.max(rule.stream_mark(time));
                while self.close_next_due(stream_mark, |_| Some(Cause::closing(block.row(index)))) {}
            }
            let mark = rule.key_mark(clock.max(time)).max(stream_mark);
            while self.heads[key as usize].first_end <= mark
                && let Some(probe) = self.queues[key as usize].pop_if(|_| true)
            {
                self.answer(probe, Cause::closing(block.row(index)));
            }
        }
    }

    #[inline(always)]
    fn add(&mut self, probe: Row) {
        let head = &mut self.heads[probe.key as usize];
        head.first_end = head.first_end.min(probe.time + self.ahead);
        self.queues[probe.key as usize].push(probe);
        self.waiting += 1;
        if let Some(due) = &mut self.due {
            due.push(probe);
        }
    }

    /// Takes a probe that has just left its key's queue.
    #[inline(always)]
    fn answer(&mut self, probe: Row, cause: Cause) {
        let queue = &mut self.queues[probe.key as usize];
        self.heads[probe.key as usize].first_end = queue.first_time().map_or(i64::MAX, |first| first + self.ahead);
        queue.trim();
        self.waiting -= 1;
        self.answered.push(probe, cause);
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
        if self.queues[probe.key as usize].pop_if(|first| first.number == probe.number).is_some() {
            self.answer(probe, cause);
        }
    }

    /// Answers the probes that the stream's watermark reached on its way to `mark`, by rows before `before`.
    #[inline]
    fn close_by_stream(&mut self, mark: i64, round: &Round, before: Cause) {
        while self.close_next_due(mark, |end| Some(round.cause_by_stream(end)).filter(|cause| *cause < before)) {}
    }

    /// The probes of all keys.
    pub fn due(&mut self) -> &mut Queue {
        self.due.get_or_insert_with(|| Queue::of(self.queues.iter().flat_map(Queue::rows).collect()))
    }

    /// Sorts all that wait, because no more will come.
    pub fn settle(&mut self) {
        for queue in &mut self.queues {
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
        match self.heads[key as usize].first_end {
            i64::MAX => i64::MAX,
            end => end - self.ahead,
        }
    }

    pub fn of_key(&self, key: KeyId) -> &Queue {
        &self.queues[key as usize]
    }

    pub fn slot_limit(&self) -> usize {
        self.slots.limit() as usize
    }

    /// Frees a key that has no probes.
    pub fn forget(&mut self, key: KeyId) {
        self.heads[key as usize] = Head::NEW;
        self.queues[key as usize] = Queue::default();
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
        let queues: usize = self.queues.iter().chain(&self.due).map(Queue::bytes).sum();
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
