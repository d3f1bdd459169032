//! One range of keys and all of their state.

use std::sync::Arc;

use super::calculator::{Calculator, Work};
use super::closed::CHUNK;
use super::merge::Lane;
use super::relay::{Threads, relay};
use super::round::Round;
use super::router::{Command, Router};
use super::sorting::Sorting;
use crate::Result;
use crate::plan::Plan;

/// Within a round, closing more often than this would only make many tiny chunks.
const ROWS_BETWEEN_CLOSINGS: usize = 1 << 14;

/// How a shard is to go about a round.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub threads: Threads,
    /// It stops closing once about this many rows of its output wait to be taken.
    pub most_waiting: usize,
}

pub(super) struct Shard {
    /// Which part of each slice is its own.
    index: usize,
    router: Router,
    calculator: Calculator,
    lane: Lane,
    /// Reports hold memory until they are output, so they cannot be left for later.
    has_reports: bool,
}

impl Shard {
    pub fn new(plan: &Arc<Plan>, index: usize, reports_by_row: bool, sorting: Option<Sorting>) -> Self {
        Self {
            index,
            router: Router::new(plan, reports_by_row),
            calculator: Calculator::new(plan, sorting),
            lane: Lane::default(),
            has_reports: plan.update.is_some(),
        }
    }

    /// Takes in all of the round's rows, or obeys its command, and closes what there is room for.
    ///
    /// A closed window's cells never change, so closing can fall behind the rows by any distance.
    pub fn start(&mut self, round: &Round, command: &Command<'_>, pace: Pace) -> Result<()> {
        let (index, has_reports) = (self.index, self.has_reports);
        self.run(round, pace, |router, room, send| {
            if round.slices.is_empty() {
                send(router.obey(round, command)?);
            }
            let mut rows = 0;
            for (number, stamped) in (1..).zip(&round.slices) {
                let part = &stamped.slice.parts[index];
                send(router.take_in(round, stamped, part)?);
                rows += part.timeline.instants.len();
                if number < round.slices.len() && (has_reports || rows >= ROWS_BETWEEN_CLOSINGS) {
                    rows = 0;
                    let mut unlimited = usize::MAX;
                    close(router, round, if has_reports { &mut unlimited } else { room }, send)?;
                }
            }
            Ok(())
        })
    }

    /// Closes more of the round's windows, if there are any and there is room.
    pub fn refill(&mut self, round: &Round, pace: Pace) -> Result<()> {
        if self.lane.has_more() { self.run(round, pace, |_, _, _| Ok(())) } else { Ok(()) }
    }

    /// Does `first`, and then closes. The calculator follows the router, on another thread if it can.
    fn run<'a>(
        &mut self,
        round: &'a Round,
        pace: Pace,
        first: impl FnOnce(&mut Router, &mut usize, &mut dyn FnMut(Work<'a>)) -> Result<()>,
    ) -> Result<()> {
        let Self { router, calculator, lane, .. } = self;
        let mut room = pace.most_waiting.saturating_sub(lane.waiting());
        let mut calculated = Ok(());
        let route = |send: &mut dyn FnMut(Work<'a>)| {
            first(router, &mut room, send)?;
            close(router, round, &mut room, send)
        };
        let has_more = relay(pace.threads.only_if(!self.has_reports), route, |work| {
            if calculated.is_ok() {
                calculated = calculator.run(work, round, pace.threads).map(|chunk| lane.extend(chunk));
            }
        });
        // The calculator's failure comes first, because it was behind.
        calculated?;
        lane.set_has_more(has_more?);
        Ok(())
    }

    pub fn router(&self) -> &Router {
        &self.router
    }

    pub fn calculator(&self) -> &Calculator {
        &self.calculator
    }

    pub fn router_mut(&mut self) -> &mut Router {
        &mut self.router
    }

    pub fn calculator_mut(&mut self) -> &mut Calculator {
        &mut self.calculator
    }

    pub fn lane_mut(&mut self) -> &mut Lane {
        &mut self.lane
    }
}

/// Closes windows until they have taken up `room`, and says whether there may be more.
fn close<'a>(router: &mut Router, round: &Round, room: &mut usize, send: &mut dyn FnMut(Work<'a>)) -> Result<bool> {
    while *room > 0 {
        let (rows, has_more) = router.close(round, send)?;
        // A chunk that was cut short lists many panes, and so takes as much memory as a whole one.
        *room = room.saturating_sub(if has_more { CHUNK } else { rows });
        if !has_more {
            return Ok(false);
        }
    }
    Ok(true)
}
