//! One range of keys and all of their state.

use std::sync::Arc;
use std::time::Duration;

use super::calculator::Calculator;
use super::closed::CHUNK;
use super::halves::{Calculate, Command, Conditions, Ledger, Route};
use super::relay::Relay;
use super::rolling;
use super::round::{Order, Round};
use super::router::Router;
use crate::Result;
use crate::order::Lane;
use crate::plan::Plan;
use crate::threads::Threads;

/// Within a round, closing more often than this would only make many tiny chunks.
const ROWS_BETWEEN_CLOSINGS: usize = 1 << 14;

/// The most turns by which a router is ahead of its calculator.
pub const MOST_LAG: usize = 4;
/// The rows of those turns wait in memory, so wide ones have fewer.
const LAGGING_BYTES: usize = 16 << 20;

/// How a shard is to go about a round.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub threads: Threads,
    /// It stops closing once about this many rows of its output wait to be taken.
    pub most_waiting: usize,
    /// Whether the round may end before its windows are computed, if it has rows.
    pub may_lag: bool,
}

pub(super) enum Halves {
    /// Rows are added up in cells, which their windows share.
    Cells(Box<Router>, Relay<Calculator>),
    Rolling(Box<rolling::Router>, Relay<rolling::Calculator>),
}

pub(super) struct Shard {
    /// Which part of each slice is its own.
    index: usize,
    halves: Halves,
    lane: Lane<Order>,
    heartbeats: Lane<Order>,
    /// Reports hold memory until they are output, so they cannot be left for later.
    has_reports: bool,
}

/// What a shard is asked to do once.
#[derive(Clone, Copy)]
struct Turn<'a> {
    round: &'a Round,
    /// `None` if the round has been started before.
    command: Option<&'a Command<'a>>,
    index: usize,
    has_reports: bool,
    pace: Pace,
}

impl Shard {
    pub fn new(plan: &Arc<Plan>, index: usize, reports_by_row: bool) -> Self {
        let halves = match plan.rolling() {
            None => Halves::Cells(Box::new(Router::new(plan, reports_by_row)), Relay::new(Calculator::new(plan))),
            Some(own) => Halves::Rolling(
                Box::new(rolling::Router::new(plan, own)),
                Relay::new(rolling::Calculator::new(plan, own)),
            ),
        };
        Self { index, halves, lane: Lane::new(false), heartbeats: Lane::new(false), has_reports: plan.update.is_some() }
    }

    /// Takes in all of the round's rows, or obeys its command, and closes what there is room for.
    ///
    /// A closed window's cells never change, so closing can fall behind the rows by any distance.
    pub fn start(&mut self, round: &Round, command: &Command<'_>, pace: Pace) -> Result<()> {
        self.take_turn(round, Some(command), pace)?;
        for chunk in self.ledger_mut().take_heartbeats() {
            self.heartbeats.extend(Some(chunk));
        }
        Ok(())
    }

    /// Closes more of the round's windows, if there are any and there is room.
    pub fn refill(&mut self, round: &Round, pace: Pace) -> Result<()> {
        if self.lane.has_more() { self.take_turn(round, None, pace) } else { Ok(()) }
    }

    fn take_turn(&mut self, round: &Round, command: Option<&Command<'_>>, pace: Pace) -> Result<()> {
        let turn = Turn { round, command, index: self.index, has_reports: self.has_reports, pace };
        match &mut self.halves {
            Halves::Cells(router, relay) => turn.run(&mut **router, relay, &mut self.lane),
            Halves::Rolling(router, relay) => turn.run(&mut **router, relay, &mut self.lane),
        }
    }

    /// Whether it has closed windows that only a later turn will give.
    pub fn is_behind(&self) -> bool {
        match &self.halves {
            Halves::Cells(_, relay) => relay.is_behind(),
            Halves::Rolling(_, relay) => relay.is_behind(),
        }
    }

    /// See [`Relay::busy_time`].
    pub fn busy_time(&self, in_turns: Duration) -> Duration {
        match &self.halves {
            Halves::Cells(_, relay) => relay.busy_time(in_turns),
            Halves::Rolling(_, relay) => relay.busy_time(in_turns),
        }
    }

    pub fn ledger(&self) -> &dyn Ledger {
        match &self.halves {
            Halves::Cells(router, _) => &**router,
            Halves::Rolling(router, _) => &**router,
        }
    }

    pub fn ledger_mut(&mut self) -> &mut dyn Ledger {
        match &mut self.halves {
            Halves::Cells(router, _) => &mut **router,
            Halves::Rolling(router, _) => &mut **router,
        }
    }

    /// The bytes that it holds besides the aggregates' states.
    pub fn key_bytes(&self) -> usize {
        self.ledger().bytes() + if let Halves::Cells(_, relay) = &self.halves { relay.calculator().bytes() } else { 0 }
    }

    pub fn state_bytes(&self, index: usize) -> usize {
        match &self.halves {
            Halves::Cells(_, relay) => relay.calculator().aggregates()[index].bytes(),
            Halves::Rolling(_, relay) => relay.calculator().state_bytes(index),
        }
    }

    pub fn halves_mut(&mut self) -> &mut Halves {
        &mut self.halves
    }

    /// Its windows, and its heartbeats.
    pub fn lanes_mut(&mut self) -> [&mut Lane<Order>; 2] {
        [&mut self.lane, &mut self.heartbeats]
    }
}

impl Turn<'_> {
    /// The calculator follows the router, on another thread if it can.
    fn run<C: Calculate>(
        self,
        router: &mut impl Route<Work = C::Work>,
        relay: &mut Relay<C>,
        lane: &mut Lane<Order>,
    ) -> Result<()> {
        let Self { round, pace, .. } = self;
        let mut room = pace.most_waiting.saturating_sub(lane.waiting());
        let conditions = Conditions { started: round.started, threads: pace.threads };
        let follower = pace.threads.only_if(!self.has_reports);
        let send = &mut |work| relay.send(work, conditions, follower);
        let begun = self.command.map_or(Ok(()), |command| self.begin(router, command, &mut room, send));
        let has_more = begun.and_then(|()| self.close(router, &mut room, send));
        let lag = has_more.as_ref().map_or(0, |&has_more| self.lag(has_more));
        // The calculator's failure comes first, because it was behind.
        for chunk in relay.end_turn(lag)? {
            lane.extend(Some(chunk));
        }
        lane.set_has_more(has_more?);
        Ok(())
    }

    /// How many turns may be unfinished when this one ends. `has_more` says whether it left windows for the next.
    fn lag(self, has_more: bool) -> usize {
        if !self.pace.may_lag {
            return 0;
        }
        if has_more {
            // Each such turn has as much output as may wait.
            return 1;
        }
        if self.round.slices.is_empty() {
            return 0;
        }
        let bytes: usize = self.round.slices.iter().map(|stamped| stamped.slice.bytes()).sum();
        (LAGGING_BYTES / bytes.max(1)).clamp(1, MOST_LAG)
    }

    fn begin<R: Route>(
        self,
        router: &mut R,
        command: &Command<'_>,
        room: &mut usize,
        send: &mut dyn FnMut(R::Work),
    ) -> Result<()> {
        let Self { round, has_reports, .. } = self;
        if round.slices.is_empty() {
            router.obey(round, command, send)?;
        }
        let mut rows = 0;
        for (number, stamped) in (1..).zip(&round.slices) {
            let part = &stamped.slice.parts[self.index];
            router.take_in(round, stamped, part, send)?;
            rows += part.timeline.instants.len();
            if number < round.slices.len() && (has_reports || rows >= ROWS_BETWEEN_CLOSINGS) {
                rows = 0;
                let mut unlimited = usize::MAX;
                self.close(router, if has_reports { &mut unlimited } else { room }, send)?;
            }
        }
        Ok(())
    }

    /// Closes windows until they have taken up `room`, and says whether there may be more.
    fn close<R: Route>(self, router: &mut R, room: &mut usize, send: &mut dyn FnMut(R::Work)) -> Result<bool> {
        while *room > 0 {
            let (rows, has_more) = router.close(self.round, send)?;
            // A chunk that was cut short lists many panes, and so takes as much memory as a whole one.
            *room = room.saturating_sub(if has_more { CHUNK } else { rows });
            if !has_more {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
