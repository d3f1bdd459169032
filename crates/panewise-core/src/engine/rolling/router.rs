//! Routes the rows of a rolling job: in each step first its probes in order of arrival, and then its events by key.

use std::cell::RefCell;
use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::take_arrays;
use arrow_array::{ArrayRef, UInt32Array};

use super::events::{Events, Outlook};
use super::probes::{Answered, Judged, Probes};
use super::queue::{Queue, sorted};
use super::saved::{Layout, SavedKey, SavedSlots};
use super::work::{Answers, Arrivals, Placed, STEP_ROWS, Step, picked};
use crate::Result;
use crate::aggregate::Closing;
use crate::engine::agenda::{Agenda, Deadline};
use crate::engine::block::Block;
use crate::engine::chunk::Chunk;
use crate::engine::halves::{Command, Ledger, Route};
use crate::engine::heartbeat::Heartbeats;
use crate::engine::late::Late;
use crate::engine::round::{Cause, Round, Stamped};
use crate::engine::sieve::{Sieve, sieve};
use crate::engine::slice::Part;
use crate::engine::stats::LeftOut;
use crate::key::{KeyId, KeyTable, Keys};
use crate::plan::{Plan, RollingPlan};
use crate::sides::Places;
use crate::threads::Threads;
use crate::watermark::NEVER;
use crate::window::Window;

/// What is being closed whatever the watermark says.
enum Forced {
    None,
    All,
    Purged { keys: Vec<KeyId>, probes: Queue },
}

pub(in crate::engine) struct Router {
    plan: Arc<Plan>,
    rolling: RollingPlan,
    table: Box<dyn KeyTable>,
    probes: Probes,
    events: Events,
    /// When each key can be freed.
    agenda: Agenda,
    late: Vec<Late>,
    /// The rows before `--from`, which are only events, count as skipped.
    left_out: LeftOut,
    sieve: Option<RefCell<Box<dyn Sieve>>>,
    heartbeats: Option<Heartbeats>,
    /// By key. In a sorted flush they order the probes that have the same time.
    ranks: Vec<u64>,
    ending: Forced,
    /// The stream's watermark, after the rows that it has taken in.
    mark: i64,
    /// The bytes of the widest value that an event has had.
    widest: usize,
}

/// One step's rows of a part.
struct Stride<'a> {
    block: Block<'a>,
    /// `None` if all rows are both.
    sides: Option<Places>,
    /// If they are at hand.
    event_instants: Option<ScalarBuffer<i64>>,
    event_columns: Vec<ArrayRef>,
    probe_columns: Vec<ArrayRef>,
}

fn sliced(columns: &[ArrayRef], rows: Range<usize>) -> Vec<ArrayRef> {
    columns.iter().map(|column| column.slice(rows.start, rows.len())).collect()
}

/// Leaves the rows that are `dropped` out of some events, which have the indices `rows` among `count`, or are all.
fn without(dropped: &[usize], rows: Option<Vec<u32>>, count: usize, columns: &mut Vec<ArrayRef>) -> Result<Vec<u32>> {
    let mut are_kept = vec![true; count];
    for &row in dropped {
        are_kept[row] = false;
    }
    let rows = rows.unwrap_or_else(|| (0..count as u32).collect());
    let (places, rows): (Vec<u32>, _) = (0..).zip(rows).filter(|&(_, row)| are_kept[row as usize]).unzip();
    *columns = take_arrays(columns, &UInt32Array::from(places), None)?;
    Ok(rows)
}

impl Router {
    pub fn new(plan: &Arc<Plan>, rolling: &RollingPlan) -> Self {
        let from = plan.range.0.unwrap_or(i64::MIN);
        Self {
            plan: plan.clone(),
            rolling: rolling.clone(),
            table: plan.keys.table(),
            probes: Probes::new(rolling, from),
            events: Events::new(plan, rolling),
            agenda: Agenda::new(),
            late: vec![],
            left_out: LeftOut::default(),
            sieve: sieve(plan).map(RefCell::new),
            heartbeats: Heartbeats::new(plan),
            ranks: vec![],
            ending: Forced::None,
            mark: NEVER,
            widest: 1,
        }
    }

    /// More than any slot of an event, and than any of a probe.
    pub fn slot_limits(&self) -> (usize, usize) {
        (self.events.slot_limit(), self.probes.slot_limit())
    }

    /// Is told that an event has a value of so many bytes.
    pub fn note_width(&mut self, bytes: usize) {
        self.widest = self.widest.max(bytes);
    }

    fn most_answers(&self, round: &Round) -> usize {
        round.most_windows_of(self.widest).min(2 * STEP_ROWS)
    }

    /// Judges the rows, and notes those that are late or skipped and the keys that are new.
    fn judge(&mut self, stride: &Stride<'_>) -> Judged {
        let block = &stride.block;
        let judged = self.probes.judge(block, stride.sides.as_ref().map(|sides| &sides.probes[..]));
        if let Some(from) = self.plan.range.0 {
            let is_history = |index: &usize| block.instants[*index] < from;
            let dropped = judged.dropped.iter().copied().filter(is_history).count();
            self.left_out.skipped += ((0..block.len()).filter(is_history).count() - dropped) as u64;
        }
        if let Some(heartbeats) = &mut self.heartbeats {
            for (index, (&key, &time)) in block.keys.iter().zip(block.instants).enumerate() {
                heartbeats.note(key, block.row(index), self.rolling.frontier(block.round.rule.key_mark(time)));
            }
        }
        for &key in &judged.new_keys {
            self.agenda.note(Deadline { end: NEVER + 1, tie: key.into(), key });
        }
        self.late.extend(&judged.late);
        self.left_out.duplicates += judged.duplicates;
        self.mark = block.stream_mark_after();
        judged
    }

    fn step_with_rows(&mut self, stride: Stride<'_>) -> Result<Box<Step>> {
        let had_no_backlog = self.probes.answered() == 0;
        let Judged { slots: probe_slots, dropped, answered_before, .. } = self.judge(&stride);
        let Stride { block, sides, event_instants, mut event_columns, probe_columns } = stride;
        let mut rows = if self.events.are_read() { sides.map(|sides| sides.events) } else { Some(vec![]) };
        if !dropped.is_empty() {
            rows = Some(without(&dropped, rows, block.len(), &mut event_columns)?);
        }
        let rows = rows.as_deref();
        let times = match (rows, event_instants) {
            (None, _) => block.shared_instants(),
            (Some(rows), Some(all)) if rows.len() == all.len() => all,
            (Some(rows), _) => picked(block.instants, rows).into(),
        };
        let arrivals = Arrivals { row_keys: block.keys, rows, times: &times, numbers: &[] };
        let numbered = if self.rolling.is_in_order { 0 } else { arrivals.len() };
        let numbers: Vec<_> = (0..numbered).map(|place| block.row(arrivals.row(place))).collect();
        let arrivals = Arrivals { numbers: &numbers, ..arrivals };

        let answered = self.probes.take_answered(self.most_answers(block.round));
        let are_all_fresh = had_no_backlog && self.probes.answered() == 0;
        let outlook = |key| outlook(key, &self.probes, &self.ending, self.mark, block.round);
        let accumulated = are_all_fresh.then(|| self.events.accumulate(&arrivals, &answered, &answered_before));
        let slots = match accumulated.flatten() {
            Some(slots) => slots,
            None if self.rolling.answers_on_arrival => {
                self.events.advance_on_arrival(&arrivals, &answered, &answered_before, outlook)
            }
            None => self.events.advance(&arrivals, &answered, outlook),
        };
        let events = Placed { columns: event_columns, times, slots };
        // No time of a probe's is read, so any will do.
        let probes = Placed { columns: probe_columns, times: block.shared_instants(), slots: probe_slots };
        Ok(self.end_step(events, probes, answered))
    }

    fn step_with_answers(&mut self, answered: Answered, round: &Round) -> Box<Step> {
        let outlook = |key| outlook(key, &self.probes, &self.ending, self.mark, round);
        self.events.advance(&Arrivals::default(), &answered, outlook);
        self.end_step(Placed::default(), Placed::default(), answered)
    }

    fn end_step(&mut self, events: Placed, probes: Placed, answered: Answered) -> Box<Step> {
        let Answered { keys, times, mut orders, slots } = answered;
        if !self.ranks.is_empty() {
            for (order, &key) in orders.iter_mut().zip(&keys) {
                order.tie = self.ranks[key as usize];
            }
        }
        let (moves, turnover) = self.events.end_step();
        Box::new(Step {
            events,
            probes,
            moves,
            turnover,
            answers: Answers { keys: self.table.keys_of(&keys), times, orders, own_rows: Closing::of_wholes(slots) },
            key_limit: self.table.id_limit(),
            probe_limit: self.probes.slot_limit(),
        })
    }

    fn purge(&mut self, keys: Vec<KeyId>) {
        self.sweep(&keys);
        self.probes.list_by_key();
        let probes = Queue::of(keys.iter().flat_map(|&key| self.probes.of_key(key)).collect());
        self.ending = Forced::Purged { keys, probes };
    }

    /// Answers the next probe that no row of its own key has to. False if there is none.
    fn close_next(&mut self, round: &Round) -> bool {
        let cause = Cause::closing(round.first_row);
        match &mut self.ending {
            Forced::None => self.probes.close_next_due(self.mark, |end| Some(round.cause_by_stream(end))),
            Forced::All => self.probes.close_next_due(i64::MAX, |_| Some(cause)),
            Forced::Purged { probes, .. } => {
                let Some(probe) = probes.pop_if(|_| true) else { return false };
                self.probes.answer_if_waiting(probe, cause);
                true
            }
        }
    }

    /// The keys whose probes are all out, and whose events and clock can matter to no later one. Their clocks go.
    fn take_overtaken(&mut self) -> Vec<KeyId> {
        // A held value reaches into windows that start after it.
        let hold = self.plan.hold.map_or(0, |hold| hold.saturating_add(1));
        let longest = self.events.longest().and_then(|longest| longest.checked_add(hold)).filter(|_| hold < i64::MAX);
        let linger = longest.unwrap_or(0).max(self.rolling.ahead);
        let linger = linger.max(self.plan.dedupe.as_ref().map_or(0, |dedupe| dedupe.within.saturating_add(1)));
        let mut overtaken = vec![];
        loop {
            let deadline = |key: KeyId| {
                let clock = Some(self.probes.clock(key)).filter(|clock| *clock != NEVER)?;
                let end = clock.saturating_add(linger);
                (longest.is_some() || !self.events.has_any(key)).then_some(Deadline { end, tie: key.into(), key })
            };
            let Some(first) = self.agenda.first(self.mark, self.table.id_limit(), deadline) else { return overtaken };
            self.probes.forget(first.key);
            overtaken.push(first.key);
        }
    }

    fn step_that_frees(&mut self, keys: &[KeyId]) -> Box<Step> {
        for &key in keys {
            self.probes.forget(key);
        }
        self.events.free(keys);
        self.table.remove(keys);
        self.end_step(Placed::default(), Placed::default(), Answered::default())
    }

    /// It must come before keys are saved.
    pub fn begin_saving(&mut self) {
        self.probes.list_by_key();
    }

    pub fn save(&self, key: KeyId) -> SavedKey {
        let probes = sorted(self.probes.of_key(key)).iter().map(|row| (row.time, row.number)).collect();
        SavedKey { clock: self.probes.clock(key), probes, events: self.events.save(key) }
    }

    pub fn load(&mut self, key: KeyId, saved: SavedKey) {
        self.probes.load(key, saved.clock, &saved.probes);
        self.events.load(key, saved.events);
    }

    pub fn slots(&self, key: KeyId, layout: Layout) -> SavedSlots {
        let probes = sorted(self.probes.of_key(key)).iter().map(|row| row.slot).collect();
        SavedSlots { probes, events: self.events.slots(key, layout) }
    }
}

/// What may still come for `key`, when the stream's watermark is at `stream_mark`.
#[inline]
fn outlook(key: KeyId, probes: &Probes, ending: &Forced, stream_mark: i64, round: &Round) -> Outlook {
    let floor = if matches!(ending, Forced::None) { stream_mark } else { i64::MAX };
    let settled = round.rule.key_mark(probes.clock(key)).max(floor);
    // Probes that are answered but in no step yet may be of any time.
    let is_open = settled == NEVER || probes.answered() > 0;
    let earliest =
        if is_open { NEVER } else { probes.earliest_time(key).min(settled.saturating_add(round.probe_lead)) };
    Outlook { settled, earliest }
}

impl Route for Router {
    type Work = Box<Step>;

    fn take_in(
        &mut self,
        round: &Round,
        stamped: &Stamped,
        part: &Part,
        send: &mut dyn FnMut(Self::Work),
    ) -> Result<()> {
        let ids = self.add_keys(&part.keys, part.timeline.instants.len());
        self.note_width(part.widest_value());
        let most_rows = if self.rolling.answers_on_arrival { self.most_answers(round) } else { STEP_ROWS };
        let most_rows = most_rows.min(STEP_ROWS);
        // The steps change the rest of the router while their blocks ask the sieve.
        let mut sieve = self.sieve.take();
        if let Some((sieve, values)) = sieve.as_mut().zip(part.compared.as_ref()) {
            sieve.get_mut().begin(values);
        }
        let mut events = 0..0;
        let mut probes = 0..0;
        for (start, keys) in (0..).step_by(most_rows).zip(ids.chunks(most_rows)) {
            let are_probes = part.are_probes.as_ref().map(|are_probes| are_probes.slice(start, keys.len()));
            let only_probes = are_probes.as_ref().map(BooleanBuffer::count_set_bits);
            events = events.end..events.end + keys.len() - only_probes.unwrap_or(0);
            probes = probes.end..probes.end + only_probes.unwrap_or(keys.len());
            let block = Block::new(round, stamped, part, start..start + keys.len(), keys, self.table.id_limit());
            send(self.step_with_rows(Stride {
                block: block.sifted_by(sieve.as_ref()),
                sides: are_probes.as_ref().map(Places::of),
                event_instants: part.event_instants.as_ref().map(|all| all.slice(events.start, events.len())),
                event_columns: sliced(&part.columns, events.clone()),
                probe_columns: sliced(&part.probe_columns, probes.clone()),
            })?);
        }
        self.mark = stamped.mark;
        self.sieve = sieve;
        self.sweep_if_due();
        if let Some(heartbeats) = &mut self.heartbeats {
            heartbeats.finish_slice(&*self.table)?;
        }
        if self.mark != NEVER {
            self.probes.due();
        }
        Ok(())
    }

    fn obey(&mut self, round: &Round, command: &Command<'_>, _: &mut dyn FnMut(Self::Work)) -> Result<()> {
        match command {
            Command::None | Command::Report(_) => {}
            Command::Flush => {
                self.probes.settle();
                self.events.settle();
                if !self.ranks.is_empty() {
                    self.probes.due().break_ties(|key| self.ranks[key as usize]);
                }
                self.ending = Forced::All;
            }
            Command::Purge(choose) => {
                let used = self.table.used();
                let chosen = choose(&self.table.values(&used))?;
                self.purge(chosen.set_indices().map(|index| used[index]).collect());
            }
            Command::PurgeIdle => {
                self.probes.list_by_key();
                let is_idle = |key: &KeyId| self.probes.of_key(*key).next().is_none() && !self.events.has_any(*key);
                self.purge(self.table.used().into_iter().filter(is_idle).collect());
            }
        }
        self.mark = round.mark;
        if self.mark != NEVER {
            self.probes.due();
        }
        Ok(())
    }

    fn close(&mut self, round: &Round, send: &mut dyn FnMut(Self::Work)) -> Result<(usize, bool)> {
        let most_rows = self.most_answers(round).min(STEP_ROWS);
        while self.probes.answered() < most_rows && self.close_next(round) {}
        let answered = self.probes.take_answered(most_rows);
        let rows = answered.keys.len();
        if rows > 0 {
            send(self.step_with_answers(answered, round));
        }
        let freed = match &mut self.ending {
            _ if rows == most_rows => return Ok((rows, true)),
            Forced::None => self.take_overtaken(),
            Forced::All => vec![],
            Forced::Purged { keys, .. } => {
                let keys = take(keys);
                self.ending = Forced::None;
                keys
            }
        };
        if !freed.is_empty() {
            send(self.step_that_frees(&freed));
        }
        Ok((rows, false))
    }
}

impl Ledger for Router {
    fn table(&self) -> &dyn KeyTable {
        &*self.table
    }

    fn take_discarded(&mut self) -> (Vec<Late>, LeftOut) {
        (take(&mut self.late), take(&mut self.left_out))
    }

    fn take_heartbeats(&mut self) -> Vec<Chunk> {
        self.heartbeats.as_mut().map(Heartbeats::take).unwrap_or_default()
    }

    fn earliest_row(&mut self, key: KeyId) -> i64 {
        let rule = self.plan.rule;
        rule.key_mark(self.probes.clock(key)).max(self.mark).saturating_sub(rule.early)
    }

    fn sieve_mut(&mut self) -> Option<&mut dyn Sieve> {
        Some(&mut **self.sieve.as_mut()?.get_mut())
    }

    fn add_keys(&mut self, keys: &Keys, count: usize) -> Vec<KeyId> {
        let mut ids = Vec::with_capacity(count);
        self.table.ids(keys, count, &mut ids);
        self.probes.grow(self.table.id_limit());
        self.events.grow(self.table.id_limit());
        ids
    }

    fn rank(&mut self, ranks: Vec<u64>, _: Threads) -> Result<()> {
        self.ranks = ranks;
        Ok(())
    }

    fn for_each_open_window(&mut self, visit: &mut dyn FnMut(Window)) {
        self.probes.list_by_key();
        for probe in self.table.used().into_iter().flat_map(|key| self.probes.of_key(key)) {
            visit(self.rolling.window(probe.time));
        }
    }

    fn bytes(&self) -> usize {
        self.table.bytes() + self.probes.bytes() + self.events.bytes() + self.agenda.bytes()
    }

    fn sieve_bytes(&self) -> usize {
        self.sieve.as_ref().map_or(0, |sieve| sieve.borrow().bytes())
    }
}
