//! The half of a shard that decides: which slot each row goes to, and which windows come out.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::buffer::ScalarBuffer;
use arrow_array::ArrayRef;

use super::between::RowsBetween;
use super::block::Block;
use super::chunk::Chunk;
use super::closed::{CHUNK, Closed};
use super::forget::Forgetting;
use super::halves::{Command, Ledger, Route};
use super::heartbeat::Heartbeats;
use super::late::Late;
use super::outlet::SavedSeries;
use super::round::{Round, Stamped};
use super::sieve::{Sieve, sieve};
use super::slice::Part;
use super::slots::{Cell, Edit};
use super::stats::LeftOut;
use super::store::{self, Context, SavedKey, Store};
use crate::Result;
use crate::aggregate::{BLOCK, Slot, TRASH};
use crate::key::{KeyId, KeyTable, Keys};
use crate::plan::{Plan, Windows};
use crate::threads::Threads;
use crate::watermark::NEVER;
use crate::window::Window;

/// The cells in one step of a flush. Each step ends with a short chunk, so it is long enough for several.
const FLUSHED_AT_ONCE: usize = 8 * CHUNK;

/// Add each row to its slot, and make the edits between them.
pub(super) struct Placed {
    /// The aggregates' arguments.
    pub columns: Vec<ArrayRef>,
    pub instants: Option<ScalarBuffer<i64>>,
    pub slots: Vec<Slot>,
    pub between: RowsBetween,
    pub edits: Vec<Edit>,
    /// More than any slot.
    pub slot_limit: usize,
}

pub(super) enum Work {
    Rows(Placed),
    /// Compute these rows of output.
    Windows {
        closed: Closed,
        keys: Keys,
    },
    /// These ids will be other keys'.
    Forget(Vec<KeyId>),
    /// No window will follow.
    End,
}

/// Which keys are being closed whatever the watermark says.
enum Forced {
    None,
    All,
    Purged(Vec<KeyId>),
}

/// One of a key's cells, with the span of time that it covers.
#[derive(Clone, Copy)]
pub(super) struct KeyCell {
    pub key: KeyId,
    pub span: Window,
    pub cell: Cell,
}

pub(super) struct Router {
    plan: Arc<Plan>,
    table: Box<dyn KeyTable>,
    store: Box<dyn Store>,
    context: Context,
    sieve: Option<RefCell<Box<dyn Sieve>>>,
    forgetting: Forgetting,
    ending: Forced,
    /// The stream's watermark, after the rows that it has taken in.
    mark: i64,
    /// Whether the last chunk had no room for all windows of the cells that are sealed.
    has_windows_left: bool,
    /// The keys of the current slice.
    ids: Vec<KeyId>,
    /// Where the first window that `--from` chooses starts, once the grid has been placed.
    first_chosen: Option<i64>,
}

impl Router {
    pub fn new(plan: &Arc<Plan>, reports_by_row: bool) -> Self {
        Self {
            plan: plan.clone(),
            table: plan.keys.table(),
            store: store::build(plan, reports_by_row),
            context: Context::new(plan),
            sieve: sieve(plan).map(RefCell::new),
            forgetting: Forgetting::new(plan),
            ending: Forced::None,
            mark: NEVER,
            has_windows_left: false,
            ids: vec![],
            first_chosen: None,
        }
    }

    fn rows_work(&mut self, part: Option<&Part>, slots: Vec<Slot>) -> Work {
        Work::Rows(Placed {
            columns: part.map(|part| part.columns.clone()).unwrap_or_default(),
            instants: part.map(|part| part.timeline.instants.clone()),
            edits: self.context.slots.take_edits(&slots),
            slots,
            between: self.context.take_between(),
            slot_limit: self.context.slots.limit(),
        })
    }

    /// Counts the rows that are before every window that is output. Those in the trash have been counted.
    fn count_history(&mut self, instants: &[i64], slots: &[Slot]) {
        let Some(first) = self.first_chosen else { return };
        let is_history = |&(&instant, &slot): &(&i64, &Slot)| instant < first && slot != TRASH;
        self.context.count_skipped(instants.iter().zip(slots).filter(is_history).count());
    }

    fn purge(&mut self, keys: Vec<KeyId>, round: &Round) {
        self.sweep(&keys);
        self.context.outlet.start_ending(Some(&keys), round.clock);
        self.store.evict(&keys, round, &mut self.context);
        self.ending = Forced::Purged(keys);
    }

    /// Moves on to the stream's watermark `mark`.
    fn follow(&mut self, round: &Round, mark: i64) {
        if self.mark == NEVER && mark != NEVER {
            // No key could be freed until now, so none was looked at.
            for key in self.table.used() {
                self.context.outlet.note_idle(key);
            }
        }
        self.mark = mark;
        if self.context.outlet.needs_everything() && !self.flushes_in_steps() {
            self.store.seal(round, self.store_mark(), usize::MAX, &mut self.context);
            self.context.outlet.sort();
        }
    }

    /// Whether a flush hands overlapping panes over a few at a time, as a watermark would. Their series then reuse
    /// the same memory. A fill must know of a key's later panes, and so gets all at once.
    fn flushes_in_steps(&self) -> bool {
        let overlaps_alone = self.context.outlet.has_series() && self.plan.fill.is_none();
        matches!(self.ending, Forced::All) && overlaps_alone && self.store.closes_keys_together()
    }

    /// Seals what the next chunk needs. If its windows must wait for more, it gives the watermark that they go up to.
    fn seal_for_chunk(&mut self, round: &Round) -> Option<i64> {
        if !self.flushes_in_steps() {
            self.store.seal(round, self.store_mark(), self.context.outlet.room(), &mut self.context);
            return None;
        }
        if !self.has_windows_left {
            self.store.seal(round, i64::MAX, FLUSHED_AT_ONCE, &mut self.context);
        }
        self.store.first_end().map(|end| end - 1)
    }

    fn store_mark(&self) -> i64 {
        if matches!(self.ending, Forced::All) { i64::MAX } else { self.mark }
    }

    fn keys_to_free(&mut self, round: &Round, has_more: bool) -> Vec<KeyId> {
        // An idle key's values are in windows that have closed, or else between windows.
        let newest_held =
            if self.plan.grid().is_some_and(|grid| grid.has_gaps) { round.clock.max(self.mark) } else { self.mark };
        let Context { outlet, windower, .. } = &mut self.context;
        let frees_at_once = self.store.closes_keys_together() && !outlet.has_series();
        match &mut self.ending {
            Forced::Purged(keys) if !has_more => {
                let keys = std::mem::take(keys);
                outlet.stop_ending();
                self.ending = Forced::None;
                keys
            }
            // Output that waits may still need its key.
            Forced::None if !outlet.is_empty() => vec![],
            // Most of a table is cheaper to free at once. Other keys are, while they are in the cache.
            Forced::None if has_more && frees_at_once && outlet.idle_count() <= self.table.id_limit() => vec![],
            Forced::None => {
                let idle = outlet.take_idle();
                self.store.prefetch(&idle);
                self.forgetting.select(idle, self.mark, newest_held, |key| {
                    (!self.store.holds(key) && !outlet.holds(key, windower)).then(|| self.store.clock(key))
                })
            }
            // These keys all go anyway.
            Forced::All | Forced::Purged(_) => {
                outlet.take_idle();
                vec![]
            }
        }
    }

    /// All cells, by key and then time.
    pub fn cells(&mut self) -> Vec<KeyCell> {
        let mut cells = vec![];
        for key in self.table.used() {
            let sealed = self.context.outlet.panes_from(key, NEVER);
            cells.extend(sealed.map(|(start, cell)| KeyCell { key, span: Window::new(start, start), cell }));
        }
        self.store.for_each_cell(&mut |key, span, cell| cells.push(KeyCell { key, span, cell }));
        if self.plan.grid().is_some() {
            for cell in &mut cells {
                cell.span = self.context.windower.pane(cell.span.start).span;
            }
        }
        cells.sort_by_key(|cell| (cell.key, cell.span.start));
        cells
    }

    pub fn save(&self, key: KeyId) -> (SavedKey, SavedSeries) {
        (self.store.save(key), self.context.outlet.save(key))
    }

    /// Loads a key whose cells have these spans and first rows, and adds their slots to `slots`.
    pub fn load(
        &mut self,
        key: KeyId,
        (saved, series): (SavedKey, SavedSeries),
        cells: impl Iterator<Item = (Window, u64)>,
        now: i64,
        slots: &mut Vec<Slot>,
    ) {
        let cell = |(span, first_row): (Window, u64)| {
            let window =
                if self.plan.overlaps() { self.context.windower.pane(span.start).up_to_first_end() } else { span };
            (window, self.context.slots.new_cell(first_row))
        };
        let cells: smallvec::SmallVec<[_; 4]> = cells.map(cell).collect();
        slots.extend(cells.iter().map(|(_, cell)| cell.slot));
        self.context.outlet.load(key, series);
        self.store.load(key, saved, &cells, now);
    }

    /// Is told that a state which is being loaded has a value of so many bytes.
    pub fn note_width(&mut self, bytes: usize) {
        self.context.outlet.note_width(|| bytes);
    }

    pub fn slot_limit(&self) -> usize {
        self.context.slots.limit()
    }
}

impl Route for Router {
    type Work = Work;

    fn take_in(&mut self, round: &Round, stamped: &Stamped, part: &Part, send: &mut dyn FnMut(Work)) -> Result<()> {
        let mut slots = vec![TRASH; part.timeline.instants.len()];
        self.table.ids(&part.keys, slots.len(), &mut self.ids);
        self.context.outlet.note_width(|| part.widest_value());
        if let Some((sieve, values)) = self.sieve.as_mut().zip(part.compared.as_ref()) {
            sieve.get_mut().begin(values);
        }
        for (start, slots) in (0..).step_by(BLOCK).zip(slots.chunks_mut(BLOCK)) {
            let rows = start..start + slots.len();
            let block = Block::new(round, stamped, part, rows.clone(), &self.ids[rows], self.table.id_limit());
            let block = block.sifted_by(self.sieve.as_ref());
            self.context.outlet.see(&block);
            self.store.place(&block, slots, &mut self.context)?;
            self.sweep_if_due();
        }
        if let Some(heartbeats) = &mut self.context.heartbeats {
            heartbeats.finish_slice(&*self.table)?;
        }
        self.count_history(&part.timeline.instants, &slots);
        self.follow(round, stamped.mark);
        send(self.rows_work(Some(part), slots));
        Ok(())
    }

    fn obey(&mut self, round: &Round, command: &Command<'_>, send: &mut dyn FnMut(Work)) -> Result<()> {
        match command {
            Command::None => {}
            Command::Flush => {
                self.context.outlet.start_ending(None, round.clock);
                self.context.is_flushing = true;
                self.ending = Forced::All;
            }
            Command::Purge(choose) => {
                let used = self.table.used();
                let chosen = choose(&self.table.values(&used))?;
                self.purge(chosen.set_indices().map(|index| used[index]).collect(), round);
            }
            Command::PurgeIdle => {
                let has_cells =
                    |key| self.store.holds(key) || self.context.outlet.panes_from(key, NEVER).next().is_some();
                self.purge(self.table.used().into_iter().filter(|&key| !has_cells(key)).collect(), round);
            }
            Command::Report(since) => self.store.report(*since, round, &mut self.context),
        }
        self.follow(round, round.mark);
        send(self.rows_work(None, vec![]));
        Ok(())
    }

    fn close(&mut self, round: &Round, send: &mut dyn FnMut(Work)) -> Result<(usize, bool)> {
        let sealed_through = self.seal_for_chunk(round);
        let mark = if matches!(self.ending, Forced::None) { self.mark } else { sealed_through.unwrap_or(i64::MAX) };
        let Context { outlet, slots, windower, .. } = &mut self.context;
        let mut closed = outlet.hand_over(round, mark, slots, windower)?;
        closed.frame(&self.plan, windower);
        if slots.has_edits() {
            send(self.rows_work(None, vec![]));
        }
        let rows = closed.len();
        self.has_windows_left = closed.is_full();
        let has_more = closed.is_full() || sealed_through.is_some();
        if rows > 0 {
            send(Work::Windows { keys: self.table.keys_of(closed.keys()), closed });
        }
        let freed = self.keys_to_free(round, has_more);
        if !freed.is_empty() {
            self.store.forget(&freed);
            self.context.outlet.forget(&freed);
            self.table.remove(&freed);
            send(Work::Forget(freed));
        }
        if matches!(self.ending, Forced::All) && !has_more {
            send(Work::End);
        }
        Ok((rows, has_more))
    }
}

impl Ledger for Router {
    fn place_grid(&mut self, first_time: i64) {
        let Context { windower, outlet, .. } = &mut self.context;
        windower.place(first_time);
        outlet.place_grid(windower);
        if self.first_chosen.is_none() {
            self.first_chosen = self.plan.range.0.map(|from| windower.first_from(from).start);
        }
    }

    fn take_discarded(&mut self) -> (Vec<Late>, LeftOut) {
        self.context.take_discarded()
    }

    fn take_heartbeats(&mut self) -> Vec<Chunk> {
        self.context.heartbeats.as_mut().map(Heartbeats::take).unwrap_or_default()
    }

    fn first_session_start(&mut self) -> Option<i64> {
        self.store.first_session_start()
    }

    fn earliest_row(&mut self, key: KeyId) -> i64 {
        let clock = self.store.clock(key);
        let rule = self.plan.rule;
        let mark = rule.key_mark(clock).max(self.mark);
        match &self.plan.windows {
            Windows::Bars { .. } => clock,
            _ if rule.by_row || mark == NEVER => mark.saturating_sub(rule.early),
            Windows::Grid(_) => mark.min(self.context.windower.pane(mark).first.start),
            _ => mark.min(self.store.first_start(key).unwrap_or(mark)),
        }
    }

    fn sieve_mut(&mut self) -> Option<&mut dyn Sieve> {
        Some(&mut **self.sieve.as_mut()?.get_mut())
    }

    fn add_keys(&mut self, keys: &Keys, count: usize) -> Vec<KeyId> {
        let mut ids = vec![];
        self.table.ids(keys, count, &mut ids);
        ids
    }

    fn table(&self) -> &dyn KeyTable {
        &*self.table
    }

    fn rank(&mut self, ranks: Vec<u64>, threads: Threads) -> Result<()> {
        self.context.outlet.rank(ranks);
        self.store.reorder(&self.context.outlet, threads)
    }

    fn for_each_open_window(&mut self, visit: &mut dyn FnMut(Window)) {
        for cells in self.cells().chunk_by(|a, b| a.key == b.key) {
            if self.plan.grid().is_none() {
                for cell in cells {
                    visit(cell.span);
                }
                continue;
            }
            let mut following = self.context.outlet.save(cells[0].key).following;
            for KeyCell { span, .. } in cells {
                let first = self.context.windower.pane(span.start).first;
                let mut window = following.filter(|next| next.closing_order(first).is_gt()).unwrap_or(first);
                while window.start <= span.start {
                    visit(window);
                    window = self.context.windower.next(window);
                }
                following = Some(window);
            }
        }
    }

    fn bytes(&self) -> usize {
        self.table.bytes() + self.store.bytes() + self.context.outlet.bytes() + self.forgetting.bytes()
    }

    fn sieve_bytes(&self) -> usize {
        self.sieve.as_ref().map_or(0, |sieve| sieve.borrow().bytes())
    }
}
