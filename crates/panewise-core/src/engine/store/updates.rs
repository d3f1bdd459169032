//! Provisional reports of open windows, for `update`.

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::key_cells::KeyCells;
use super::seam::Context;
use crate::engine::block::Block;
use crate::engine::round::Round;
use crate::engine::slots::{Cell, Freeze};
use crate::key::KeyId;
use crate::plan::{Plan, Reach};
use crate::watermark::NEVER;
use crate::window::{OpenWindows, Window};

/// Which rows cause reports. The host can always ask for them.
#[derive(Clone, Copy, PartialEq)]
enum Trigger {
    None,
    EveryRow,
    /// A row that takes its key's clock over a multiple of this many ticks.
    Crossing(i64),
}

/// A key's windows that have changed since their last report. Some may have closed meanwhile.
struct Changed {
    windows: OpenWindows,
    /// The wall time of the first change.
    since: i64,
}

/// The moment of a report.
#[derive(Clone, Copy)]
struct Moment {
    /// The number of the row that causes it.
    row: u64,
    /// It holds the rows of the slice before this position.
    position: usize,
    /// The key's watermark. Windows that end by it are final instead.
    mark: i64,
}

pub(super) struct Updates {
    trigger: Trigger,
    reaches: Vec<Reach>,
    hold: Option<i64>,
    changed: HashMap<KeyId, Changed>,
}

impl Updates {
    pub fn new(plan: &Plan, reports_by_row: bool) -> Option<Self> {
        let trigger = match plan.update? {
            _ if !reports_by_row => Trigger::None,
            0 => Trigger::EveryRow,
            every => Trigger::Crossing(every),
        };
        Some(Self { trigger, reaches: plan.metrics.reaches.clone(), hold: plan.hold, changed: HashMap::new() })
    }

    #[inline]
    pub fn before_row(&mut self, cells: &KeyCells, block: &Block<'_>, index: usize, context: &mut Context) {
        let key = block.keys[index];
        let instant = block.instants[index];
        if let Trigger::Crossing(every) = self.trigger
            && let clock = cells.clock(key)
            && clock != NEVER
            && context.windower.crosses(clock, instant, every)
        {
            let moment =
                Moment { row: block.row(index), position: block.position(index), mark: block.mark_after(index, clock) };
            self.report(cells, key, moment, context);
        }
    }

    #[inline]
    pub fn after_row(&mut self, cells: &KeyCells, block: &Block<'_>, index: usize, context: &mut Context) {
        if self.trigger == Trigger::EveryRow {
            let key = block.keys[index];
            let mark = block.mark_after(index, cells.clock(key));
            self.report(
                cells,
                key,
                Moment { row: block.row(index), position: block.position(index) + 1, mark },
                context,
            );
        }
    }

    /// Notes that `window` is the first of a row that was added at the wall time `now`.
    #[inline]
    pub fn note_change(&mut self, key: KeyId, window: Window, now: i64) {
        let changed = self.changed.entry(key).or_insert_with(|| Changed { windows: OpenWindows::new(), since: now });
        changed.windows.get_or_insert_with(window, || ());
    }

    /// Reports, between rows, the keys that changed at or before the wall time `since`.
    pub fn report_older(&mut self, cells: &KeyCells, since: i64, round: &Round, context: &mut Context) {
        let due: Vec<_> =
            self.changed.iter().filter(|(_, changed)| changed.since <= since).map(|(key, _)| *key).collect();
        for key in due {
            let mark = round.rule.key_mark(cells.clock(key)).max(round.mark);
            self.report(cells, key, Moment { row: round.first_row, position: 0, mark }, context);
        }
    }

    fn report(&mut self, cells: &KeyCells, key: KeyId, moment: Moment, context: &mut Context) {
        let Some(mut changed) = self.changed.remove(&key) else { return };
        while let Some((window, ())) = changed.windows.pop_front() {
            if window.end <= moment.mark {
                continue;
            }
            // A held value may be in any earlier pane, as far back as it lasts.
            let from = self.hold.map_or(window.start, |hold| {
                let earliest = window.start.saturating_sub(hold).saturating_sub(1);
                if hold == i64::MAX { NEVER } else { context.windower.pane(earliest).span.start.min(earliest) }
            });
            let open = cells.open(key).starting_from(from).map(|(pane, cell)| (pane.start, *cell));
            let panes = context.outlet.panes_from(key, from).chain(open);
            let panes: SmallVec<[_; 4]> = panes.take_while(|(start, _)| *start < window.end).collect();
            let frozen = Freeze::new(key, window, &panes, &self.reaches, &mut context.windower);
            let slot = context.slots.freeze(moment.position, frozen);
            let first_row =
                panes.iter().find(|(start, _)| *start >= window.start).map_or(0, |(_, cell)| cell.first_row);
            context.outlet.report(key, window, Cell { slot, first_row }, moment.row);
        }
    }

    pub fn forget(&mut self, key: KeyId) {
        self.changed.remove(&key);
    }

    pub fn unreported(&self, key: KeyId) -> impl Iterator<Item = Window> {
        self.changed.get(&key).into_iter().flat_map(|changed| changed.windows.iter().map(|(window, ())| window))
    }

    pub fn bytes(&self) -> usize {
        self.changed.allocation_size()
            + self.changed.values().map(|changed| changed.windows.heap_bytes()).sum::<usize>()
    }
}
