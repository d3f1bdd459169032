//! Routes the rows of a rolling job: first its probes in order of arrival, and then its events key by key.

use std::mem::take;
use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;

use super::events::{Arrivals, Events};
use super::history::SavedHistory;
use super::probes::{Answered, Judged, Probes};
use super::queue::Queue;
use super::stock::Stock;
use super::work::{Answers, Limits, Rolls, Work};
use crate::Result;
use crate::aggregate::{Slot, Waiting};
use crate::engine::agenda::{Agenda, Deadline};
use crate::engine::block::Block;
use crate::engine::closed::CHUNK;
use crate::engine::halves::{Command, Ledger, Route};
use crate::engine::late::Late;
use crate::engine::prepare::Part;
use crate::engine::round::{Cause, Round, Stamped};
use crate::expr::true_rows;
use crate::key::{KeyId, KeyTable, Keys};
use crate::plan::{Cover, Plan, RollingPlan};
use crate::watermark::NEVER;
use crate::window::Window;

/// The most answers that a slice works out at once, and that a round without rows does. The more there are, the
/// more each key has.
const MOST_AMONG_ROWS: usize = 20 * CHUNK;
const MOST_ALONE: usize = 4 * CHUNK;

/// What a snapshot holds of one key. A row that waits is its time and its number.
pub(in crate::engine) struct SavedKey {
    pub clock: i64,
    pub probes: Vec<(i64, u64)>,
    pub events: Vec<(i64, u64)>,
    pub history: SavedHistory,
}

/// The slots of one key's rows that wait, in the order of a [`SavedKey`].
pub(in crate::engine) struct KeySlots {
    pub probes: Vec<Slot>,
    pub events: Waiting,
}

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
    /// The rows before `--from`, which are only events.
    skipped: u64,
    /// By key. In a sorted flush they order the probes that have the same time.
    ranks: Vec<u64>,
    ending: Forced,
    /// The stream's watermark, after the rows that it has taken in.
    mark: i64,
}

impl Router {
    pub fn new(plan: &Arc<Plan>, rolling: &RollingPlan) -> Self {
        let has_own_values = plan.metrics.reaches.iter().any(|reach| reach.cover == Cover::Probe);
        Self {
            plan: plan.clone(),
            rolling: rolling.clone(),
            table: plan.keys.table(),
            probes: Probes::new(rolling.ahead, Stock::new(has_own_values)),
            events: Events::new(plan, rolling),
            agenda: Agenda::new(),
            late: vec![],
            skipped: 0,
            ranks: vec![],
            ending: Forced::None,
            mark: NEVER,
        }
    }

    /// The ids of the first `count` of `keys`.
    pub fn add_keys(&mut self, keys: &Keys, count: usize) -> Vec<KeyId> {
        let mut ids = Vec::with_capacity(count);
        self.table.ids(keys, count, &mut ids);
        self.probes.grow(self.table.id_limit());
        self.events.grow(self.table.id_limit());
        ids
    }

    pub fn limits(&self) -> Limits {
        let event_slots = self.events.slot_limit();
        let probe_slots = self.probes.slot_limit();
        Limits { event_slots, probe_slots, keys: self.table.id_limit() }
    }

    fn roll<'a>(&self, rolls: Rolls, Answered { keys, mut orders, slots }: Answered) -> Work<'a> {
        if !self.ranks.is_empty() {
            orders.iter_mut().zip(&keys).for_each(|(order, &key)| order.tie = self.ranks[key as usize]);
        }
        Work::Roll { rolls, answers: Answers { keys: self.table.values(&keys), orders, slots } }
    }

    /// The probes that get a window, which those before `--from` do not. `None` if all rows do.
    fn chosen(&self, block: &Block<'_>, are_probes: Option<&BooleanBuffer>) -> Option<BooleanBuffer> {
        let Some(from) = self.plan.range.0 else { return are_probes.cloned() };
        let are_in_range = BooleanBuffer::collect_bool(block.len(), |index| block.instants[index] >= from);
        Some(are_probes.map_or(are_in_range.clone(), |are_probes| are_probes & &are_in_range))
    }

    fn send_answers<'a>(&mut self, answered: Answered, send: &mut dyn FnMut(Work<'a>)) {
        let (_, rolls) = self.events.advance(None, &answered);
        send(self.roll(rolls, answered));
    }

    fn purge(&mut self, keys: Vec<KeyId>) {
        let probes = Queue::of(keys.iter().flat_map(|&key| self.probes.of_key(key).rows()).collect());
        self.ending = Forced::Purged { keys, probes };
    }

    /// Answers the next probe of a round that has no rows. False if there is none.
    fn close_next(&mut self, round: &Round) -> bool {
        let cause = Cause::closing(round.first_row);
        match &mut self.ending {
            Forced::None => self.probes.close_next_due(self.mark, |end| Some(round.cause_by_stream(end))),
            Forced::All => self.probes.close_next_due(i64::MAX, |_| Some(cause)),
            Forced::Purged { probes, .. } => {
                probes.pop_if(|_| true).map(|probe| self.probes.answer_if_waiting(probe, cause)).is_some()
            }
        }
    }

    /// Frees the keys whose probes are all out, and whose events and clock can matter to no later one.
    fn free_overtaken(&mut self) -> Vec<Waiting> {
        // A held value reaches into windows that start after it.
        let ahead = self.rolling.ahead;
        let hold = self.plan.hold.map_or(0, |hold| hold.saturating_add(1));
        let longest = self.events.longest().and_then(|longest| longest.checked_add(hold)).filter(|_| hold < i64::MAX);
        let linger = longest.map_or(0, |longest| longest.saturating_sub(ahead - 1)).max(ahead).max(0);
        let mut freed = vec![];
        loop {
            let deadline = |key: KeyId| {
                let clock = Some(self.probes.clock(key)).filter(|clock| *clock != NEVER)?;
                let end = clock.saturating_add(linger);
                (longest.is_some() || !self.events.has_any(key)).then_some(Deadline { end, tie: key.into(), key })
            };
            let Some(first) = self.agenda.first(self.mark, self.table.id_limit(), deadline) else { return freed };
            freed.push(self.free(first.key));
        }
    }

    fn free(&mut self, key: KeyId) -> Waiting {
        self.probes.forget(key);
        self.events.forget(key)
    }

    pub fn save(&self, key: KeyId) -> (SavedKey, KeySlots) {
        let split = |queue: &Queue| -> (Vec<_>, Vec<_>) {
            let mut rows: Vec<_> = queue.rows().collect();
            rows.sort();
            rows.iter().map(|row| ((row.time, row.number), row.slot)).unzip()
        };
        let (events, history) = self.events.save(key);
        let (probes, probe_slots) = split(self.probes.of_key(key));
        let (events, slots) = split(events);
        let saved = SavedKey { clock: self.probes.clock(key), probes, events, history };
        (saved, KeySlots { probes: probe_slots, events: Waiting { key, slots } })
    }

    pub fn load(&mut self, key: KeyId, saved: SavedKey) -> KeySlots {
        let probes = self.probes.load(key, saved.clock, &saved.probes);
        KeySlots { probes, events: self.events.load(key, &saved.events, saved.history) }
    }
}

/// The indices of the rows that are events.
fn event_rows(rows: usize, are_probes: Option<&BooleanBuffer>, late: &[(usize, Late)]) -> Vec<u32> {
    if are_probes.is_none() && late.is_empty() {
        return (0..rows as u32).collect();
    }
    let mut are_events = BooleanBufferBuilder::new(rows);
    are_events.append_buffer(&are_probes.map_or_else(|| BooleanBuffer::new_set(rows), |are_probes| !are_probes));
    late.iter().for_each(|(index, _)| are_events.set_bit(*index, false));
    let mut indices = Vec::with_capacity(rows);
    indices.extend(are_events.finish().set_indices_u32());
    indices
}

impl Route for Router {
    type Work<'a> = Work<'a>;

    fn take_in<'a>(
        &mut self,
        round: &Round,
        stamped: &Stamped,
        part: &'a Part,
        send: &mut dyn FnMut(Work<'a>),
    ) -> Result<()> {
        let ids = self.add_keys(&part.keys, part.timeline.instants.len());
        let block = &Block::new(round, stamped, part, 0..ids.len(), &ids, self.table.id_limit());
        let at = self.rolling.at.map(|at| block.column(&self.plan.metrics.states.inputs, at)).transpose()?;
        let are_probes = at.as_ref().map(true_rows);
        let Judged { probes, late, new_keys } =
            self.probes.judge(block, self.chosen(block, are_probes.as_ref()).as_ref());
        if let Some(from) = self.plan.range.0 {
            let is_history = |index: &usize| block.instants[*index] < from;
            let late_history = late.iter().map(|(index, _)| *index).filter(is_history).count();
            self.skipped += ((0..block.len()).filter(is_history).count() - late_history) as u64;
        }
        new_keys.into_iter().for_each(|key| self.agenda.note(Deadline { end: NEVER + 1, tie: key.into(), key }));
        let rows = &event_rows(ids.len(), are_probes.as_ref(), &late);
        self.late.extend(late.into_iter().map(|(_, late)| late));
        self.mark = stamped.mark;

        let mut pieces = self.probes.take_answered().pieces(MOST_AMONG_ROWS).into_iter();
        let first = pieces.next().unwrap_or_default();
        let horizon = |key: KeyId| {
            let mark = round.rule.key_mark(self.probes.clock(key)).max(stamped.mark);
            let is_all_out = pieces.len() == 0;
            let horizon = mark.saturating_add(self.rolling.ahead.min(1)).min(self.probes.first_end(key));
            if is_all_out { horizon } else { i64::MIN }
        };
        let (events, rolls) = self.events.advance(Some(&Arrivals { block, rows, horizon: &horizon }), &first);
        send(Work::Rows { part, events, probes, limits: self.limits() });
        send(self.roll(rolls, first));
        pieces.for_each(|answered| self.send_answers(answered, send));
        Ok(())
    }

    fn obey<'a>(&mut self, round: &Round, command: &Command<'_>, _: &mut dyn FnMut(Work<'a>)) -> Result<()> {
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
                let is_idle = |key: &KeyId| self.probes.of_key(*key).is_empty() && !self.events.has_any(*key);
                self.purge(self.table.used().into_iter().filter(is_idle).collect());
            }
        }
        self.mark = round.mark;
        if self.mark != NEVER {
            self.probes.due();
        }
        Ok(())
    }

    fn close<'a>(&mut self, round: &Round, send: &mut dyn FnMut(Work<'a>)) -> Result<(usize, bool)> {
        let most_rows = MOST_ALONE.min(round.most_windows);
        while self.probes.answered() < most_rows && self.close_next(round) {}
        let rows = self.probes.answered();
        if rows > 0 {
            let answered = self.probes.take_answered();
            self.send_answers(answered, send);
        }
        let freed = match &mut self.ending {
            _ if rows >= most_rows => return Ok((rows, true)),
            Forced::None => self.free_overtaken(),
            Forced::All => vec![],
            Forced::Purged { keys, .. } => {
                let keys = take(keys);
                self.ending = Forced::None;
                keys.into_iter().map(|key| self.free(key)).collect()
            }
        };
        if !freed.is_empty() {
            self.table.remove(&freed.iter().map(|each| each.key).collect::<Vec<_>>());
            send(Work::Forget(freed));
        }
        Ok((rows, false))
    }
}

impl Ledger for Router {
    fn table(&self) -> &dyn KeyTable {
        &*self.table
    }

    fn take_discarded(&mut self) -> (Vec<Late>, u64) {
        (take(&mut self.late), take(&mut self.skipped))
    }

    fn rank(&mut self, ranks: Vec<u64>) {
        self.ranks = ranks;
    }

    fn for_each_open_window(&mut self, visit: &mut dyn FnMut(Window)) {
        let probes = self.table.used().into_iter().flat_map(|key| self.probes.of_key(key).rows());
        probes.for_each(|probe| visit(self.rolling.window(probe.time)));
    }

    fn bytes(&self) -> usize {
        self.table.bytes() + self.probes.bytes() + self.events.bytes() + self.agenda.bytes()
    }
}
