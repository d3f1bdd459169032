//! Overlapping windows from their panes, in a constant number of merges for each.
//!
//! Time is cut into blocks as long as a window. A window is then a suffix of one block and a prefix
//! of the next:
//!
//! ```text
//! blocks     |  a  b  c  d  |  e  f  g  h  |
//! window           [ c  d   |  e  f )
//!                    c+d        e+f
//!                   suffix     prefix
//! ```
//!
//! A block's suffixes are all merged at once, and the prefix grows by a pane a step. Nothing is ever
//! subtracted, so a NaN leaves with its pane. The blocks are fixed in absolute time, so a window's
//! bits depend on its rows alone, and a snapshot need only hold the panes.

use std::collections::VecDeque;

use super::slots::Slots;
use super::state::{Cell, Cursor, Key};
use crate::aggregate::{Closing, EMPTY, Step};
use crate::key::KeyId;
use crate::plan::Reach;
use crate::watermark::NEVER;
use crate::window::{Grid, GridPlan, Window};

pub(super) struct Slide<'a> {
    pub id: KeyId,
    pub plan: &'a GridPlan,
    pub reaches: &'a [Reach],
    /// One for each of `reaches`.
    pub closings: &'a mut [Closing],
    pub slots: &'a mut Slots,
}

impl Slide<'_> {
    /// Outputs `window`, then lets go of the panes that `following` does not hold.
    pub fn close(mut self, key: &mut Key, window: Window, following: Window, grid: &mut dyn Grid) {
        let Key { open, trail, .. } = key;
        let trail = trail.get_or_insert_default();
        let before = trail.sealed.len();
        while open.front().is_some_and(|(span, _)| span.start < window.end) {
            if let Some((span, cell)) = open.pop_front() {
                trail.sealed.push_back((span.start, cell));
            }
        }
        if trail.cursors.is_empty() {
            trail.cursors.resize(self.reaches.len(), Cursor::default());
        }
        let sealed = &mut trail.sealed;
        for (index, cursor) in trail.cursors.iter_mut().enumerate() {
            let start = self.reaches[index].start(window, grid);
            if self.reaches[index].slides {
                self.closings[index]
                    .steps
                    .extend(sealed.range(before..).map(|(_, cell)| Step::Enter(self.id, cell.slot)));
            }
            cursor.held += sealed.len() - before;
            self.drop_before(start, index, cursor, sealed);
            if self.reaches[index].merges {
                self.merge(Window::new(start, window.end), before, index, cursor, sealed);
            }
            self.closings[index].window(
                cursor.suffixes.last().copied().unwrap_or(EMPTY),
                cursor.prefix,
                Step::Sliding(self.id),
            );
            self.drop_before(following.start, index, cursor, sealed);
        }
        while let Some((_, cell)) = sealed.pop_front_if(|(start, _)| *start < following.start) {
            self.slots.release(cell.slot);
        }
        if sealed.is_empty() {
            *sealed = VecDeque::new();
        }
    }

    #[inline]
    fn drop_before(&mut self, time: i64, index: usize, cursor: &mut Cursor, sealed: &VecDeque<(i64, Cell)>) {
        while cursor.held > 0 && sealed[sealed.len() - cursor.held].0 < time {
            cursor.held -= 1;
            if self.reaches[index].slides {
                self.closings[index].steps.push(Step::Leave(self.id));
            }
            match cursor.suffixes.pop() {
                Some(suffix) => self.slots.release_scratch(suffix),
                // The pane is in the prefix, which cannot give it back.
                None => self.reset(cursor),
            }
        }
    }

    fn reset(&mut self, cursor: &mut Cursor) {
        cursor.suffixes.drain(..).for_each(|slot| self.slots.release_scratch(slot));
        self.slots.release(cursor.prefix);
        (cursor.prefix, cursor.split) = (EMPTY, NEVER);
    }

    /// Brings the cursor up to `window`. The panes from `new` on were sealed for it.
    #[inline]
    fn merge(
        &mut self,
        window: Window,
        mut new: usize,
        index: usize,
        cursor: &mut Cursor,
        sealed: &VecDeque<(i64, Cell)>,
    ) {
        let block = self.reaches[index].steps.map_or(self.plan.size, |steps| steps * self.plan.step);
        let split = match window.end.saturating_sub(window.end.rem_euclid(block)) {
            _ if self.plan.cumulative && self.reaches[index].steps.is_none() => window.start,
            split if split > window.start => split,
            // Cut short by a close.
            _ => window.end,
        };
        if split != cursor.split {
            self.reset(cursor);
            cursor.split = split;
            let first = sealed.len() - cursor.held;
            new = sealed.partition_point(|(start, _)| *start < split).max(first);
            for (_, cell) in sealed.range(first..new).rev() {
                let suffix = self.slots.take_scratch();
                self.closings[index].merges.push([suffix, cell.slot, cursor.suffixes.last().copied().unwrap_or(EMPTY)]);
                cursor.suffixes.push(suffix);
            }
        }
        for (_, cell) in sealed.range(new..) {
            if cursor.prefix == EMPTY {
                cursor.prefix = self.slots.take();
            }
            self.closings[index].merges.push([cursor.prefix, cursor.prefix, cell.slot]);
        }
    }
}
