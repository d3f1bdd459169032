//! One range of keys and all of their state.
//!
//! A closed window's panes never change, so a shard first takes in a whole batch (`assign`), noting
//! only the rows at which something closes. It then outputs those windows in order (`close`), a
//! bounded chunk at a time (`emit`).

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use hashbrown::HashMap;

use super::emit::Pending;
use super::prepare::Timeline;
use super::recent::RecentPanes;
use super::sealed::Sealed;
use super::slots::Slots;
use super::state::{Key, UNARMED};
use super::timers::{Timer, Timers};
use crate::aggregate::Slot;
use crate::key::{KeyId, KeyTable};
use crate::plan::{Plan, StatePlan, Windows};
use crate::watermark::{NEVER, Rule};
use crate::window::{Grid, Window};

/// What all shards need to know of one push, flush or other step of the engine.
#[derive(Clone)]
pub(super) struct Round {
    /// The number of the batch's first row.
    pub first_row: u64,
    pub timeline: Timeline,
    /// The stream's watermark before the batch, and after it.
    pub mark_before: i64,
    pub mark: i64,
    /// The stream's clock after the batch.
    pub clock: i64,
    /// The wall clock, in milliseconds; read only for jobs with updates.
    pub now: i64,
    pub started: Option<Instant>,
}

impl Round {
    /// The first row after which the stream's watermark has reached `end`.
    pub fn row_closing(&self, end: i64, rule: Rule) -> u64 {
        let Timeline { instants, clocks, .. } = &self.timeline;
        if clocks.is_empty() {
            return self.first_row;
        }
        let first_to_see_it = clocks.partition_point(|&clock| rule.stream_mark(clock) < end);
        let by_its_own_time = first_to_see_it > 0 && rule.stream_mark(instants[first_to_see_it - 1]) >= end;
        self.first_row + self.timeline.row((first_to_see_it - usize::from(by_its_own_time)).min(clocks.len() - 1))
    }
}

/// Where an output row stands among those of all shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Order {
    /// Twice the closing row's number, plus one for a provisional report.
    pub rank: u64,
    pub end: i64,
    pub tie: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Event {
    pub rank: u64,
    pub key: KeyId,
    pub kind: EventKind,
}

#[derive(Clone, Copy)]
pub(super) enum EventKind {
    /// The key's watermark moved here.
    Advance(i64),
    /// A bar or a report, whose state is at the front of `Shard::ready`, a slot for each size.
    Ready { window: Window, tie: u64 },
}

pub(super) struct Late {
    pub row: u64,
    /// `None` for a null time.
    pub behind: Option<Behind>,
}

/// A late row's instant, and the clocks that it was judged by.
#[derive(Clone, Copy, Debug)]
pub(super) struct Behind {
    pub instant: i64,
    pub key_clock: i64,
    /// The stream's watermark.
    pub mark: i64,
    /// The end of its first window.
    pub first_end: i64,
}

/// Which keys a flush is closing.
pub(super) enum Flush {
    All,
    /// Some; the timers of the others are set aside meanwhile.
    Some(Timers, bool),
}

pub(super) struct Shard {
    pub plan: Arc<Plan>,
    /// `None` for sessions and bars, and until the first row has placed it.
    pub grid: Option<Box<dyn Grid>>,
    /// False where windows overlap.
    pub panes_are_windows: bool,
    pub table: Box<dyn KeyTable>,
    /// By id.
    pub keys: Vec<Key>,
    /// The window end for which each key's timer is set.
    pub armed: Vec<i64>,
    pub recent: RecentPanes,
    pub slots: Slots,
    pub sealed: Sealed,
    /// Each key's place among those of all shards, for a sorted flush; otherwise empty.
    pub ranks: Vec<u64>,
    pub timers: Timers,
    /// Whether timers are kept: only when something other than a key's own clock closes windows.
    pub timed: bool,
    pub events: VecDeque<Event>,
    pub ready: VecDeque<Slot>,
    /// Keys that may have nothing left to remember.
    pub idle: Vec<KeyId>,
    /// Keys with unreported changes, and the wall time of the first.
    pub changed: HashMap<KeyId, i64>,
    /// Whether rows trigger reports, as opposed to only the host.
    pub reports_by_row: bool,
    pub flush: Option<Flush>,
    pub pending: Pending,
    pub late: Vec<Late>,
    pub skipped: u64,
    pub scratch: super::assign::Scratch,
}

impl Shard {
    pub fn new(plan: &Arc<Plan>, reports_by_row: bool) -> Self {
        Self {
            grid: plan.grid().filter(|grid| !grid.waits_for_first_row()).map(|grid| grid.build(0)),
            panes_are_windows: plan.grid().is_none_or(|grid| grid.tumbling),
            table: plan.keys.table(),
            keys: vec![],
            armed: vec![],
            sealed: Sealed::default(),
            ranks: vec![],
            recent: RecentPanes::default(),
            slots: Slots::new(plan.metrics.states.plans.iter().map(StatePlan::build).collect()),
            timers: Self::new_timers(plan),
            timed: plan.rule.stream_lag.is_some(),
            events: VecDeque::new(),
            ready: VecDeque::new(),
            idle: vec![],
            changed: HashMap::new(),
            reports_by_row,
            flush: None,
            pending: Pending::new(plan),
            late: vec![],
            skipped: 0,
            scratch: Default::default(),
            plan: plan.clone(),
        }
    }

    pub fn new_timers(plan: &Plan) -> Timers {
        Timers::new(match &plan.windows {
            Windows::Sessions { gap } => gap / 256,
            Windows::Grid(_) => 1,
            Windows::Bars { .. } => i64::MAX,
        })
    }

    /// Makes room for the keys that the table has been given.
    pub fn grow_keys(&mut self) {
        self.keys.resize_with(self.table.id_limit(), Key::default);
        self.armed.resize(self.keys.len(), UNARMED);
    }

    pub fn used_keys(&self) -> Vec<KeyId> {
        (0..).zip(&self.keys).filter(|(_, key)| key.is_used()).map(|(id, _)| id).collect()
    }

    /// Sets the key's timer, unless it is set for that end already.
    #[inline]
    pub fn arm(&mut self, key: KeyId, end: i64, tie: u64) {
        if self.timed && std::mem::replace(&mut self.armed[key as usize], end) != end {
            self.timers.push(Timer { end, tie, key });
        }
    }

    /// Whether a key with nothing open can be freed once the stream's watermark has passed its own.
    pub fn forgets_keys(&self) -> bool {
        let plan = &self.plan;
        let clock_matters = plan.update.is_some() && plan.grid().is_some_and(|grid| grid.has_gaps);
        matches!(plan.windows, Windows::Bars { .. }) || (self.timed && !clock_matters && self.first_filled().is_none())
    }

    /// The instant that every key is filled from.
    pub fn first_filled(&self) -> Option<i64> {
        self.plan.fill.as_ref().and(self.plan.range.0).map(|from| from.saturating_sub(self.plan.shift()))
    }

    /// Frees the idle keys that cannot change any later output, and sets timers for those that will.
    pub fn forget(&mut self, round: &Round) {
        let purged = matches!(self.flush, Some(Flush::Some(..)));
        let mut idle = std::mem::take(&mut self.idle);
        idle.retain(|&id| {
            if !self.keys[id as usize].is_used() || self.next_window(id, round).is_some() {
                return false;
            }
            let own_mark = self.plan.rule.key_mark(self.keys[id as usize].clock);
            if own_mark > round.mark && !purged {
                self.arm(id, own_mark, 0);
                return false;
            }
            (self.keys[id as usize], self.armed[id as usize]) = (Key::default(), UNARMED);
            if self.plan.update.is_some() {
                self.changed.remove(&id);
            }
            true
        });
        self.table.remove(&idle);
        idle.clear();
        self.idle = idle;
    }

    /// Starts closing everything of `keys`, or of all keys.
    pub fn start_flush(&mut self, keys: Option<Vec<KeyId>>, round: &Round) {
        let (others, timed) = (
            std::mem::replace(&mut self.timers, Self::new_timers(&self.plan)),
            std::mem::replace(&mut self.timed, true),
        );
        self.recent = RecentPanes::default();
        self.flush = Some(if keys.is_some() { Flush::Some(others, timed) } else { Flush::All });
        self.set_timers(keys.unwrap_or_else(|| self.used_keys()), round);
    }

    pub fn set_timers(&mut self, keys: Vec<KeyId>, round: &Round) {
        for id in keys {
            self.armed[id as usize] = NEVER;
            self.settle(id, round);
        }
    }
}
