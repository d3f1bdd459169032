//! The steps from sealed panes to windows, for jobs in which a window is not just one cell.

use super::overlap::Overlap;
use super::schedule::Schedule;
use super::sealed::List;
use super::sequence::{Due, SavedSeries, Sequence, Upcoming};
use super::ties::Ties;
use crate::Result;
use crate::aggregate::Pane;
use crate::engine::block::Block;
use crate::engine::closed::Closed;
use crate::engine::round::Round;
use crate::engine::slots::{Cell, Slots};
use crate::key::KeyId;
use crate::plan::Plan;
use crate::window::Windower;

pub(super) struct Series {
    pub sequence: Sequence,
    pub schedule: Schedule,
    overlap: Option<Overlap>,
}

impl Series {
    /// `None` for a job that needs none.
    pub fn new(plan: &Plan) -> Option<Self> {
        let grid = plan.grid().filter(|_| plan.overlaps() || plan.fill.is_some())?;
        let overlap = plan.overlaps().then(|| Overlap::new(grid, &plan.metrics.reaches));
        Some(Self { sequence: Sequence::new(plan), schedule: Schedule::new(), overlap })
    }

    fn grow(&mut self, keys: usize) {
        if keys > self.sequence.key_limit() {
            self.sequence.grow(keys);
            if let Some(overlap) = &mut self.overlap {
                overlap.grow(keys);
            }
        }
    }

    pub fn see(&mut self, block: &Block<'_>) {
        self.grow(block.key_limit);
        self.sequence.see(block, |key, mark, row| self.schedule.advance(key, mark, row));
    }

    #[inline(always)]
    pub fn add_pane(&mut self, key: KeyId, start: i64, cell: Cell, ties: &Ties, windower: &mut Windower) {
        let (place, is_oldest) = self.sequence.add_pane(key, start, cell);
        if let Some(overlap) = &mut self.overlap {
            overlap.add_pane(key, place);
        }
        if is_oldest {
            self.schedule.announce(key, &self.sequence, ties, windower);
        }
    }

    /// Asks for what [`add_pane`](Self::add_pane) reads of the keys that come.
    #[inline(always)]
    pub fn prefetch(&self, upcoming @ [_, later]: Upcoming) {
        self.sequence.prefetch(upcoming, List::newest);
        if let Some((overlap, key)) = self.overlap.as_ref().zip(later) {
            overlap.prefetch(key);
        }
    }

    #[inline(always)]
    pub fn next_due(&mut self, round: &Round, mark: i64, ties: &Ties, windower: &mut Windower) -> Option<Due> {
        self.schedule.next_due(round, mark, &mut self.sequence, ties, windower)
    }

    /// Outputs a window.
    #[inline(always)]
    pub fn close(
        &mut self,
        due: &Due,
        closed: &mut Closed,
        slots: &mut Slots,
        ties: &Ties,
        windower: &mut Windower,
    ) -> Result<()> {
        if due.is_empty() && self.sequence.has_gaps() {
            // It may preview a window.
            self.catch_up(closed, windower);
        }
        let following = self.sequence.pass(due, closed, slots, windower)?;
        self.schedule.pass(due, following);
        if due.is_empty() {
            return Ok(());
        }
        let (sealed, panes) = self.sequence.panes_mut(due.key());
        if let Some(overlap) = &mut self.overlap {
            while let Some((place, pane)) = sealed.pop_before(panes, following.start) {
                closed.drop_pane(Pane { slot: pane.cell.slot, place });
            }
            overlap.pass(due.key(), due.window(), following.start);
            if overlap.is_far_behind() {
                overlap.catch_up(sealed, closed, windower);
            }
        } else if let Some((_, only)) = sealed.pop_before(panes, due.window().end) {
            closed.push_whole(only.cell.slot);
            slots.give_back(only.cell.slot);
        }
        if self.sequence.end_gap(due.key()) {
            // While it waited, the schedule may have dropped the key.
            self.schedule.announce(due.key(), &self.sequence, ties, windower);
        } else if self.sequence.has_gaps() {
            self.schedule.announce_gap(due.key(), &self.sequence, ties, windower);
        }
        Ok(())
    }

    /// Lists the steps of all windows that have been output.
    pub fn catch_up(&mut self, closed: &mut Closed, windower: &mut Windower) {
        if let Some(overlap) = &mut self.overlap {
            overlap.catch_up(self.sequence.sealed(), closed, windower);
        }
    }

    pub fn load(&mut self, key: KeyId, saved: SavedSeries) {
        self.grow(key as usize + 1);
        self.sequence.load(key, saved);
    }

    pub fn bytes(&self) -> usize {
        self.sequence.bytes() + self.schedule.bytes() + self.overlap.as_ref().map_or(0, Overlap::bytes)
    }
}
