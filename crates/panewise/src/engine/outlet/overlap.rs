//! Overlapping windows from their panes, in a constant number of merges for each.
//!
//! Time is cut into blocks as long as a window. A window is then a suffix of one block and a prefix
//! of the next:
//!
//! ```text
//! blocks     |  a  b  c  d  |  e  f  g  h  |
//! window           [ c  d   |  e  f )
//!                  c+(d)       (e)+f
//!                   suffix     prefix
//! ```
//!
//! A block's suffixes are all merged at once, and the prefix grows by a pane a step. Nothing is ever
//! subtracted, so a NaN leaves with its pane. The blocks are fixed in absolute time, so a window's
//! bits depend on its rows alone, and a snapshot need only hold the panes.
//!
//! A window in which no block ends, as on a day of 23 hours, is all suffix. That order of additions
//! is part of its bits, and no two ends share any of it, so each such end is merged afresh.

use std::collections::VecDeque;

use crate::aggregate::{Closing, Step};
use crate::engine::closed::Closed;
use crate::engine::slots::{Cell, Slots};
use crate::key::KeyId;
use crate::plan::Reach;
use crate::window::{GridPlan, Window, Windower};

/// A pane that takes no more rows.
#[derive(Clone, Copy)]
pub(super) struct Sealed {
    pub start: i64,
    pub cell: Cell,
}

/// Which of a key's sealed panes the aggregates of one size have in its window.
#[derive(Clone, Copy, Default)]
struct Cursor {
    first: u32,
    end: u32,
    /// The time that divides the suffix from the prefix. `None` if they must be merged afresh.
    split: Option<i64>,
}

impl Cursor {
    #[inline]
    fn enter_before(&mut self, time: i64, key: KeyId, panes: &VecDeque<Sealed>, closing: &mut Closing) {
        while let Some(pane) = panes.get(self.end as usize).filter(|pane| pane.start < time) {
            closing.push(Step::Enter(key, pane.cell.slot));
            self.end += 1;
        }
    }

    #[inline]
    fn leave_before(&mut self, time: i64, key: KeyId, panes: &VecDeque<Sealed>, closing: &mut Closing) {
        while self.first < self.end
            && let Some(pane) = panes.get(self.first as usize).filter(|pane| pane.start < time)
        {
            closing.push(Step::Leave(key));
            self.first += 1;
            // The prefix cannot give a pane back, and an empty window may next be another key's.
            if self.first == self.end || self.split.is_some_and(|split| pane.start >= split) {
                self.split = None;
            }
        }
    }

    #[inline]
    fn split_at(&mut self, split: i64, key: KeyId, panes: &VecDeque<Sealed>, closing: &mut Closing) {
        let (first, end) = (self.first as usize, self.end as usize);
        if first < end && self.split.replace(split) != Some(split) {
            let suffix_length = panes.partition_point(|pane| pane.start < split).clamp(first, end) - first;
            closing.push_split(key, panes.range(first..end).map(|pane| pane.cell.slot), suffix_length);
        }
    }
}

/// One of the metrics' sizes.
struct Size {
    reach: Reach,
    /// The length of its blocks. `None` for a cumulative window, which is all prefix.
    block: Option<i64>,
}

impl Size {
    #[inline]
    fn split(&self, window: Window) -> i64 {
        let Some(block) = self.block else { return window.start };
        let last_edge = window.end.saturating_sub(window.end.rem_euclid(block));
        if last_edge > window.start { last_edge } else { window.end }
    }
}

pub(super) struct Overlap {
    sizes: Vec<Size>,
    /// For each key, one for each size.
    cursors: Vec<Cursor>,
}

impl Overlap {
    pub fn new(grid: &GridPlan, reaches: &[Reach]) -> Self {
        let block =
            |reach: Reach| reach.steps.map(|steps| steps * grid.step).or((!grid.cumulative).then_some(grid.size));
        Self { sizes: reaches.iter().map(|&reach| Size { reach, block: block(reach) }).collect(), cursors: vec![] }
    }

    pub fn grow(&mut self, keys: usize) {
        self.cursors.resize(keys * self.sizes.len(), Cursor::default());
    }

    /// Outputs `window`, then lets go of the panes that start before `kept`.
    #[inline]
    #[expect(clippy::too_many_arguments)]
    pub fn slide(
        &mut self,
        key: KeyId,
        panes: &mut VecDeque<Sealed>,
        window: Window,
        kept: i64,
        closed: &mut Closed,
        slots: &mut Slots,
        windower: &mut Windower,
    ) {
        let cursors = &mut self.cursors[key as usize * self.sizes.len()..][..self.sizes.len()];
        for (index, (size, cursor)) in self.sizes.iter().zip(&mut *cursors).enumerate() {
            let closing = closed.closing_mut(index);
            let start = size.reach.start(window, windower);
            cursor.enter_before(window.end, key, panes, closing);
            cursor.leave_before(start, key, panes, closing);
            if size.reach.merges {
                cursor.split_at(size.split(Window::new(start, window.end)), key, panes, closing);
            }
            closing.push(Step::Sliding(key));
            cursor.leave_before(kept, key, panes, closing);
        }
        while let Some(pane) = panes.pop_front_if(|pane| pane.start < kept) {
            closed.drop_pane(pane.cell.slot);
            slots.give_back(pane.cell.slot);
            for cursor in &mut *cursors {
                cursor.first = cursor.first.saturating_sub(1);
                cursor.end = cursor.end.saturating_sub(1);
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.cursors.capacity() * size_of::<Cursor>()
    }
}
