//! Judges each row of a rolling job, and decides when it has its turn.
//!
//! A probe has its turn once the watermark has passed its window. An event has its turn once no row can come
//! before it and no window can end before it, or else just before the first window that holds it.

use std::mem::take;
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;

use super::history::{History, SavedHistory};
use super::queue::{Queue, Row};
use super::work::{Answers, Limits, Work};
use crate::Result;
use crate::aggregate::{BLOCK, FIRST_SLOT, Slot, TRASH, Waiting};
use crate::engine::agenda::{Agenda, Deadline};
use crate::engine::block::Block;
use crate::engine::closed::CHUNK;
use crate::engine::halves::{Command, Ledger, Route};
use crate::engine::late::Late;
use crate::engine::prepare::Part;
use crate::engine::round::{Cause, Order, Round, Stamped};
use crate::expr::true_rows;
use crate::key::{KeyId, KeyTable, Keys};
use crate::plan::{Cover, Plan, RollingPlan};
use crate::watermark::NEVER;
use crate::window::Window;

/// One key's rows that have not had their turn.
struct Line {
    clock: i64,
    probes: Queue,
    events: Queue,
}

impl Default for Line {
    fn default() -> Self {
        Self { clock: NEVER, probes: Queue::default(), events: Queue::default() }
    }
}

/// Hands out slots.
struct Stock {
    /// Whether any state has a use for them.
    is_used: bool,
    free: Vec<Slot>,
    /// These are free once the calculator has been told all that has been decided.
    spent: Vec<Slot>,
    limit: Slot,
}

impl Stock {
    fn new(is_used: bool) -> Self {
        Self { is_used, free: vec![], spent: vec![], limit: FIRST_SLOT }
    }

    #[inline(always)]
    fn take(&mut self) -> Slot {
        if !self.is_used {
            return TRASH;
        }
        self.free.pop().unwrap_or_else(|| {
            self.limit += 1;
            self.limit - 1
        })
    }

    #[inline(always)]
    fn spend(&mut self, slot: Slot) {
        if self.is_used {
            self.spent.push(slot);
        }
    }

    /// They are handed out again in the order in which they were spent, which keeps the states in order in memory.
    fn restock(&mut self) {
        self.free.extend(self.spent.drain(..).rev());
    }
}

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
enum Ending {
    None,
    /// `ranks` orders the keys of probes that have the same time, if it has any.
    All {
        ranks: Vec<u64>,
    },
    Purged {
        keys: Vec<KeyId>,
        probes: Queue,
    },
}

/// Output that has not been sent.
#[derive(Default)]
struct Answered {
    keys: Vec<KeyId>,
    orders: Vec<Order>,
    slots: Vec<Slot>,
}

pub(in crate::engine) struct Router {
    plan: Arc<Plan>,
    rolling: RollingPlan,
    table: Box<dyn KeyTable>,
    /// By key.
    lines: Vec<Line>,
    history: History,
    /// The probes of all keys, once the stream's watermark can close any. Some have had their turn already.
    due: Option<Queue>,
    /// How many have not.
    waiting: usize,
    /// When each key can be freed.
    agenda: Agenda,
    event_slots: Stock,
    probe_slots: Stock,
    answered: Answered,
    /// Whole chunks of output, which wait for the rest of their block to be routed.
    chunks: Vec<Work<'static>>,
    late: Vec<Late>,
    ranks: Vec<u64>,
    ending: Ending,
    /// The stream's watermark, after the rows that it has taken in.
    mark: i64,
}

impl Router {
    pub fn new(plan: &Arc<Plan>, rolling: &RollingPlan) -> Self {
        let reaches = &plan.metrics.reaches;
        Self {
            plan: plan.clone(),
            rolling: rolling.clone(),
            table: plan.keys.table(),
            lines: vec![],
            history: History::new(plan, rolling),
            due: None,
            waiting: 0,
            agenda: Agenda::new(),
            event_slots: Stock::new(reaches.iter().any(|reach| reach.has_events())),
            probe_slots: Stock::new(reaches.iter().any(|reach| reach.cover == Cover::Probe)),
            answered: Answered::default(),
            chunks: vec![],
            late: vec![],
            ranks: vec![],
            ending: Ending::None,
            mark: NEVER,
        }
    }

    /// The ids of the first `count` of `keys`.
    pub fn add_keys(&mut self, keys: &Keys, count: usize) -> Vec<KeyId> {
        let mut ids = Vec::with_capacity(count);
        self.table.ids(keys, count, &mut ids);
        self.lines.resize_with(self.table.id_limit(), Line::default);
        self.history.grow(self.lines.len());
        ids
    }

    pub fn limits(&self) -> Limits {
        let (event_slots, probe_slots) = (self.event_slots.limit as usize, self.probe_slots.limit as usize);
        Limits { event_slots, probe_slots, keys: self.lines.len() }
    }

    /// Gives each row its slots. Without `are_probes`, each is both a probe and an event.
    fn route(&mut self, block: &Block<'_>, are_probes: Option<&BooleanBuffer>) -> [Vec<Slot>; 2] {
        let (mut events, mut probes) = (vec![TRASH; block.len()], vec![TRASH; block.len()]);
        let (ahead, ends_at_row) = (self.rolling.ahead, self.rolling.ends_at_row);
        let follows_stream = block.round.rule.stream_lag.is_some();
        for (index, (&key, &time)) in block.keys.iter().zip(block.instants).enumerate() {
            let number = block.row(index);
            let cause = Cause::closing(number);
            if follows_stream {
                self.close_by_stream(block.stream_mark(index), block.round, cause);
            }
            let line = &mut self.lines[key as usize];
            let clock = line.clock;
            line.clock = clock.max(time);
            if clock == NEVER {
                self.agenda.note(Deadline { end: NEVER + 1, tie: key.into(), key });
            }
            let is_late = block.is_late(index, clock, i64::MAX);
            let is_probe = are_probes.is_none_or(|are_probes| are_probes.value(index));
            let is_event = are_probes.is_none() || !is_probe;
            let row = |slot| Row { time, number, key, slot };
            if is_late {
                self.late.push(block.late(index, clock, i64::MAX));
            } else if is_probe {
                probes[index] = self.probe_slots.take();
                line.probes.push(row(probes[index]));
                self.waiting += 1;
                self.due.iter_mut().for_each(|due| due.push(row(probes[index])));
            }
            let mut event = (is_event && !is_late).then(|| row(self.event_slots.take()));
            events[index] = event.map_or(TRASH, |event| event.slot);
            event.take_if(|_| ends_at_row).into_iter().for_each(|event| line.events.push(event));

            // No window that the row completes holds its time, so as an event it can wait until they are out.
            let mark = block.mark_after(index, clock);
            if follows_stream {
                let stream_mark = block.stream_mark(index).max(block.round.rule.stream_mark(time));
                while self.close_next_due(stream_mark, |_| Some(cause)) {}
            }
            while let Some(probe) = self.lines[key as usize].probes.pop_if(|probe| probe.time + ahead <= mark) {
                self.answer(probe, cause);
            }
            if !ends_at_row {
                self.offer(key, event, mark.saturating_add(ahead.min(1)));
            }
        }
        [events, probes]
    }

    /// Adds `event` to the key's, and gives their turn to those before the time `end`.
    #[inline(always)]
    fn offer(&mut self, key: KeyId, event: Option<Row>, end: i64) {
        let waiting = &mut self.lines[key as usize].events;
        match event {
            Some(event) if event.time < end && waiting.is_empty() => return self.enter(event),
            Some(event) => waiting.push(event),
            None => {}
        }
        self.enter_before(key, end);
    }

    #[inline(always)]
    fn enter_before(&mut self, key: KeyId, end: i64) {
        if !self.lines[key as usize].events.is_empty() {
            self.enter_while(key, |event| event.time < end);
        }
    }

    #[inline(never)]
    fn enter_while(&mut self, key: KeyId, test: impl Fn(&Row) -> bool) {
        while let Some(event) = self.lines[key as usize].events.pop_if(&test) {
            self.enter(event);
        }
        self.lines[key as usize].events.trim();
    }

    #[inline(always)]
    fn enter(&mut self, event: Row) {
        self.history.enter(event.key, event.time, event.slot);
        self.event_slots.spend(event.slot);
    }

    #[inline(always)]
    fn answer(&mut self, probe: Row, cause: Cause) {
        let Row { time, number, key, slot } = probe;
        let end = time + self.rolling.ahead;
        if self.rolling.ends_at_row {
            let includes_own = self.rolling.includes_own_row();
            self.enter_while(key, |event| (event.time, event.number) < (time, number + u64::from(includes_own)));
        } else {
            self.enter_before(key, end);
        }
        self.history.answer(key, end);
        self.lines[key as usize].probes.trim();
        self.waiting -= 1;
        self.probe_slots.spend(slot);
        self.answered.keys.push(key);
        self.answered.orders.push(Order { cause, end: time, tie: number });
        self.answered.slots.push(slot);
        if self.answered.keys.len() >= 2 * CHUNK {
            self.end_chunk();
        }
    }

    /// Takes the first probe of any key, if its window ends by `mark` and `cause` names one for that end.
    fn close_next_due(&mut self, mark: i64, cause: impl FnOnce(i64) -> Option<Cause>) -> bool {
        let (ahead, mut found) = (self.rolling.ahead, None);
        let is_due = |probe: &Row| {
            found = Some(probe.time + ahead).filter(|end| *end <= mark).and_then(cause);
            found.is_some()
        };
        let probe = self.due.as_mut().and_then(|due| due.pop_if(is_due));
        probe.zip(found).map(|(probe, cause)| self.answer_if_waiting(probe, cause)).is_some()
    }

    fn answer_if_waiting(&mut self, probe: Row, cause: Cause) {
        if self.lines[probe.key as usize].probes.pop_if(|first| first.number == probe.number).is_some() {
            self.answer(probe, cause);
        }
    }

    /// Answers the probes that the stream's watermark reached on its way to `mark`, by rows before `before`.
    #[inline]
    fn close_by_stream(&mut self, mark: i64, round: &Round, before: Cause) {
        while self.close_next_due(mark, |end| Some(round.cause_by_stream(end)).filter(|cause| *cause < before)) {}
    }

    #[cold]
    fn end_chunk(&mut self) {
        let Answered { keys, orders, slots } = &mut self.answered;
        let room = keys.len() * 9 / 8;
        let orders = std::mem::replace(orders, Vec::with_capacity(room));
        let slots = std::mem::replace(slots, Vec::with_capacity(room));
        let answers = Answers { keys: self.table.values(keys), orders, slots };
        keys.clear();
        self.chunks.push(Work::Roll { moves: self.history.take_moves(), answers });
    }

    /// Sends all that has been decided.
    fn send_chunks<'a>(&mut self, send: &mut dyn FnMut(Work<'a>)) {
        if !self.answered.keys.is_empty() || !self.event_slots.spent.is_empty() {
            self.end_chunk();
        }
        self.chunks.drain(..).for_each(send);
        self.event_slots.restock();
        self.probe_slots.restock();
    }

    /// The probes of all keys.
    fn due(&mut self) -> &mut Queue {
        self.due.get_or_insert_with(|| Queue::of(self.lines.iter().flat_map(|line| line.probes.rows()).collect()))
    }

    fn purge(&mut self, keys: Vec<KeyId>) {
        let probes = Queue::of(keys.iter().flat_map(|&key| self.lines[key as usize].probes.rows()).collect());
        self.ending = Ending::Purged { keys, probes };
    }

    /// Answers the next probe of a round that has no rows. False if there is none.
    fn close_next(&mut self, round: &Round) -> bool {
        let cause = Cause::closing(round.first_row);
        match &mut self.ending {
            Ending::None => self.close_next_due(self.mark, |end| Some(round.cause_by_stream(end))),
            Ending::All { .. } => self.close_next_due(i64::MAX, |_| Some(cause)),
            Ending::Purged { probes, .. } => {
                probes.pop_if(|_| true).map(|probe| self.answer_if_waiting(probe, cause)).is_some()
            }
        }
    }

    fn has_events(&self, key: KeyId) -> bool {
        self.history.has_events(key) || !self.lines[key as usize].events.is_empty()
    }

    /// Frees the keys whose probes are all out, and whose events and clock can matter to no later one.
    fn free_overtaken(&mut self) -> Vec<Waiting> {
        // A held value reaches into windows that start after it.
        let (ahead, hold) = (self.rolling.ahead, self.plan.hold.map_or(0, |hold| hold.saturating_add(1)));
        let longest = self.history.longest().and_then(|longest| longest.checked_add(hold)).filter(|_| hold < i64::MAX);
        let linger = longest.map_or(0, |longest| longest.saturating_sub(ahead - 1)).max(ahead).max(0);
        let mut agenda = std::mem::replace(&mut self.agenda, Agenda::new());
        let mut freed = vec![];
        loop {
            let deadline = |key: KeyId| {
                let clock = Some(self.lines[key as usize].clock).filter(|clock| *clock != NEVER)?;
                let end = clock.saturating_add(linger);
                (longest.is_some() || !self.has_events(key)).then_some(Deadline { end, tie: key.into(), key })
            };
            let Some(Deadline { key, .. }) = agenda.first(self.mark, self.lines.len(), deadline) else { break };
            freed.push(self.free(key));
        }
        self.agenda = agenda;
        freed
    }

    fn free(&mut self, key: KeyId) -> Waiting {
        let slots: Vec<_> = take(&mut self.lines[key as usize]).events.rows().map(|event| event.slot).collect();
        slots.iter().for_each(|&slot| self.event_slots.spend(slot));
        self.history.forget(key);
        Waiting { key, slots }
    }

    pub fn save(&self, key: KeyId) -> (SavedKey, KeySlots) {
        let Line { clock, probes, events } = &self.lines[key as usize];
        let split = |queue: &Queue| -> (Vec<_>, Vec<_>) {
            let mut rows: Vec<_> = queue.rows().collect();
            rows.sort();
            rows.iter().map(|row| ((row.time, row.number), row.slot)).unzip()
        };
        let ((probes, probe_slots), (events, slots)) = (split(probes), split(events));
        let saved = SavedKey { clock: *clock, probes, events, history: self.history.save(key) };
        (saved, KeySlots { probes: probe_slots, events: Waiting { key, slots } })
    }

    pub fn load(&mut self, key: KeyId, saved: SavedKey) -> KeySlots {
        let join = |rows: Vec<(i64, u64)>, stock: &mut Stock| {
            let rows: Vec<_> =
                rows.into_iter().map(|(time, number)| Row { time, number, key, slot: stock.take() }).collect();
            (rows.iter().map(|row| row.slot).collect(), Queue::of(rows))
        };
        let (probe_slots, probes) = join(saved.probes, &mut self.probe_slots);
        let (slots, events) = join(saved.events, &mut self.event_slots);
        self.waiting += probes.len();
        self.lines[key as usize] = Line { clock: saved.clock, probes, events };
        self.history.load(key, saved.history);
        KeySlots { probes: probe_slots, events: Waiting { key, slots } }
    }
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
        // Probes that their own key's clock has closed must not pile up.
        self.due.take_if(|due| due.len() > 2 * self.waiting + self.lines.len() + CHUNK);
        if round.rule.key_lag.is_none() || round.rule.stream_lag.is_some() {
            self.due();
        }
        let ids = self.add_keys(&part.keys, part.timeline.instants.len());
        for (start, ids) in (0..).step_by(BLOCK).zip(ids.chunks(BLOCK)) {
            let rows = start..start + ids.len();
            let block = Block::new(round, stamped, part, rows.clone(), ids, self.lines.len());
            let at = self.rolling.at.map(|at| block.column(&self.plan.metrics.states.inputs, at)).transpose()?;
            let [events, probes] = self.route(&block, at.as_ref().map(true_rows).as_ref());
            send(Work::Rows { part, rows, events, probes, limits: self.limits() });
            self.send_chunks(send);
        }
        self.mark = stamped.mark;
        Ok(())
    }

    fn obey<'a>(&mut self, round: &Round, command: &Command<'_>, _: &mut dyn FnMut(Work<'a>)) -> Result<()> {
        match command {
            Command::None | Command::Report(_) => {}
            Command::Flush => {
                self.lines.iter_mut().flat_map(|line| [&mut line.probes, &mut line.events]).for_each(Queue::settle);
                let ranks = take(&mut self.ranks);
                match ranks.is_empty() {
                    true => self.due().settle(),
                    false => self.due().break_ties(|key| ranks[key as usize]),
                }
                self.ending = Ending::All { ranks };
            }
            Command::Purge(choose) => {
                let used = self.table.used();
                let chosen = choose(&self.table.values(&used))?;
                self.purge(chosen.set_indices().map(|index| used[index]).collect());
            }
            Command::PurgeIdle => {
                let is_idle = |key: &KeyId| self.lines[*key as usize].probes.is_empty() && !self.has_events(*key);
                self.purge(self.table.used().into_iter().filter(is_idle).collect());
            }
        }
        self.mark = round.mark;
        if self.mark != NEVER {
            self.due();
        }
        Ok(())
    }

    fn close<'a>(&mut self, round: &Round, send: &mut dyn FnMut(Work<'a>)) -> Result<(usize, bool)> {
        while self.answered.keys.len() < CHUNK && self.close_next(round) {}
        let Answered { keys, orders, .. } = &mut self.answered;
        if let Ending::All { ranks } = &self.ending
            && !ranks.is_empty()
        {
            orders.iter_mut().zip(&*keys).for_each(|(order, &key)| order.tie = ranks[key as usize]);
        }
        let rows = keys.len();
        self.send_chunks(send);
        let freed = match &mut self.ending {
            _ if rows == CHUNK => return Ok((rows, true)),
            Ending::None => self.free_overtaken(),
            Ending::All { .. } => vec![],
            Ending::Purged { keys, .. } => {
                let keys = take(keys);
                self.ending = Ending::None;
                keys.into_iter().map(|key| self.free(key)).collect()
            }
        };
        if !freed.is_empty() {
            self.table.remove(&freed.iter().map(|each| each.key).collect::<Vec<_>>());
            send(Work::Forget(freed));
            self.event_slots.restock();
        }
        Ok((rows, false))
    }
}

impl Ledger for Router {
    fn table(&self) -> &dyn KeyTable {
        &*self.table
    }

    fn take_discarded(&mut self) -> (Vec<Late>, u64) {
        (take(&mut self.late), 0)
    }

    fn rank(&mut self, ranks: Vec<u64>) {
        self.ranks = ranks;
    }

    fn for_each_open_window(&mut self, visit: &mut dyn FnMut(Window)) {
        self.lines.iter().flat_map(|line| line.probes.rows()).for_each(|probe| visit(self.rolling.window(probe.time)));
    }

    fn bytes(&self) -> usize {
        let line = |line: &Line| size_of::<Line>() + line.probes.bytes() + line.events.bytes();
        self.table.bytes()
            + self.lines.iter().map(line).sum::<usize>()
            + self.history.bytes()
            + self.due.as_ref().map_or(0, Queue::bytes)
            + self.agenda.bytes()
    }
}
