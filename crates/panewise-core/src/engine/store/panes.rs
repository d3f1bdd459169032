//! The open panes of all keys, which are found by their start and closed in order.
//!
//! Rows in order never look for a pane, and rows in no order seldom close one. So each of the two ways to a pane is
//! brought up to date only when it is needed.

use hashbrown::HashMap;

use super::pane_cells::PaneCells;
use crate::huge;
use crate::watermark::NEVER;
use crate::window::{OpenWindows, Window};

/// A place in [`Panes::all`].
pub(super) type PaneId = u32;

pub(super) struct Panes {
    /// Those that have closed are empty.
    all: Vec<PaneCells>,
    unused: Vec<PaneId>,
    in_order: OpenWindows<PaneId>,
    /// Panes that are not in order yet, and the least of their ends. None of them is the last.
    unsorted: Vec<(Window, PaneId)>,
    first_unsorted_end: Option<i64>,
    /// It has the panes that start before `indexed_until`.
    by_start: HashMap<i64, PaneId>,
    indexed_until: i64,
}

impl Default for Panes {
    fn default() -> Self {
        Self {
            all: vec![],
            unused: vec![],
            in_order: OpenWindows::new(),
            unsorted: vec![],
            first_unsorted_end: None,
            by_start: HashMap::new(),
            indexed_until: NEVER,
        }
    }
}

impl Panes {
    pub fn all(&self) -> &[PaneCells] {
        &self.all
    }

    pub fn all_mut(&mut self) -> &mut [PaneCells] {
        &mut self.all
    }

    /// Whether any pane starts after `start`.
    pub fn has_later(&self, start: i64) -> bool {
        self.in_order.back().is_some_and(|(last, _)| last.start > start)
    }

    /// Lets [`indexed`](Self::indexed) find all panes that are open now.
    pub fn index(&mut self) {
        if self.in_order.back().is_none_or(|(last, _)| last.start < self.indexed_until) {
            return;
        }
        for (window, &id) in self.in_order.starting_from(self.indexed_until) {
            self.by_start.insert(window.start, id);
            self.indexed_until = window.start.saturating_add(1);
        }
    }

    #[inline(always)]
    pub fn indexed(&self, start: i64) -> Option<PaneId> {
        self.by_start.get(&start).copied()
    }

    pub fn get_or_open(&mut self, window: Window) -> &mut PaneCells {
        let id = match self.in_order.back() {
            Some((last, &id)) if last.start == window.start => id,
            Some((last, _)) if last.start > window.start => {
                self.index();
                self.indexed(window.start).unwrap_or_else(|| self.open(window))
            }
            _ => self.open(window),
        };
        &mut self.all[id as usize]
    }

    fn open(&mut self, window: Window) -> PaneId {
        let id = self.unused.pop().unwrap_or(self.all.len() as PaneId);
        match self.all.get_mut(id as usize) {
            Some(unused) => *unused = PaneCells::new(window),
            None => {
                huge::reserve(&mut self.all, id as usize + 1);
                self.all.push(PaneCells::new(window));
            }
        }
        if window.start < self.indexed_until {
            self.by_start.insert(window.start, id);
        }
        if self.has_later(window.start) {
            self.unsorted.push((window, id));
            self.first_unsorted_end = Some(self.first_unsorted_end.map_or(window.end, |end| end.min(window.end)));
        } else {
            self.in_order.get_or_insert_with(window, || id);
        }
        id
    }

    fn sort(&mut self) {
        let mut unsorted = std::mem::take(&mut self.unsorted);
        // Neighbours are inserted far more quickly.
        unsorted.sort_unstable_by_key(|(window, _)| window.start);
        for (window, id) in unsorted {
            self.in_order.get_or_insert_with(window, || id);
        }
        self.first_unsorted_end = None;
    }

    /// The least end of any pane.
    pub fn first_end(&self) -> Option<i64> {
        self.in_order.front().map(|(window, _)| window.end).into_iter().chain(self.first_unsorted_end).min()
    }

    /// Closes the first pane, if it ends by `mark`. The caller must empty it.
    pub fn close_first(&mut self, mark: i64) -> Option<&mut PaneCells> {
        if self.first_unsorted_end.is_some_and(|end| end <= mark) {
            self.sort();
        }
        if mark == i64::MAX && self.indexed_until != NEVER {
            // All are going, which saves looking each up.
            self.by_start = HashMap::new();
            self.indexed_until = NEVER;
        }
        let (window, id) = self.in_order.pop_ended(mark)?;
        if window.start < self.indexed_until {
            self.by_start.remove(&window.start);
        }
        self.unused.push(id);
        Some(&mut self.all[id as usize])
    }

    /// Visits the open panes in order.
    pub fn for_each(&mut self, mut visit: impl FnMut(&mut PaneCells)) {
        self.sort();
        for (_, &id) in self.in_order.iter() {
            visit(&mut self.all[id as usize]);
        }
    }

    pub fn bytes(&self) -> usize {
        self.in_order.heap_bytes()
            + self.unsorted.capacity() * size_of::<(Window, PaneId)>()
            + self.by_start.allocation_size()
            + self.all.iter().map(PaneCells::bytes).sum::<usize>()
    }
}
