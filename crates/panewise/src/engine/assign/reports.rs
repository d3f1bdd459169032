//! Provisional reports of open windows, for `update`.

use crate::engine::shard::{Event, EventKind, Round, Shard};
use crate::key::KeyId;
use crate::watermark::NEVER;
use crate::window::Grid;

impl Shard {
    /// Copies the key's changed windows that end after `mark`, to be output as provisional.
    pub(super) fn report(&mut self, id: KeyId, row: u64, mark: i64, grid: &mut dyn Grid) {
        self.changed.remove(&id);
        let key = &mut self.keys[id as usize];
        let changed = key.trail.as_mut().map(|trail| std::mem::take(&mut trail.unreported)).unwrap_or_default();
        for window in changed.into_iter().filter(|window| window.end > mark) {
            for (index, reach) in self.plan.metrics.reaches.iter().enumerate() {
                let (copy, start) = (self.slots.take(), reach.start(window, grid));
                let states = self.plan.metrics.states.plans.iter().zip(self.slots.ready());
                for (_, aggregate) in states.filter(|(state, _)| state.reach == index) {
                    let panes = key.panes_from(start, &self.sealed).take_while(|(start, _)| *start < window.end);
                    panes.for_each(|(_, cell)| aggregate.absorb(copy, cell.slot));
                }
                self.ready.push_back(copy);
            }
            let tie = key.panes_from(window.start, &self.sealed).next().map_or(0, |(_, cell)| cell.born);
            self.events.push_back(Event { rank: 2 * row + 1, key: id, kind: EventKind::Ready { window, tie } });
        }
    }

    /// Reports the changed windows of several keys at once, between rows.
    pub fn report_all(&mut self, ids: &[KeyId], round: &Round) {
        let Some(mut grid) = self.grid.take() else { return };
        for &id in ids {
            self.report(id, round.first_row, NEVER, &mut *grid);
        }
        self.grid = Some(grid);
        let sizes = self.plan.metrics.reaches.len();
        let mut reports: Vec<_> =
            self.events.drain(..).map(|event| (event, self.ready.drain(..sizes).collect::<Vec<_>>())).collect();
        reports.sort_by_key(|(event, _)| {
            if let EventKind::Ready { window, tie } = event.kind { (window.end, tie) } else { (NEVER, 0) }
        });
        for (event, slots) in reports {
            self.events.push_back(event);
            self.ready.extend(slots);
        }
    }
}
