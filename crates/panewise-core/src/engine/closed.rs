//! Output rows that are decided, but not yet computed.

use std::iter::once;

use super::round::Order;
use crate::aggregate::{Closing, Frame, Framed, Pane, RowKind, Slot};
use crate::key::KeyId;
use crate::plan::Plan;
use crate::prefetch::reserve_warm;
use crate::window::{Window, Windower};

/// The most rows in one chunk of output.
pub(super) const CHUNK: usize = 4096;
/// A chunk also ends once its windows list this many panes, which then stay in the cache from one state to the next.
pub(super) const MOST_LISTED: usize = 1 << 14;

/// A row of output whose state is one slot.
#[derive(Clone, Copy)]
pub(super) struct WholeRow {
    pub order: Order,
    pub start: i64,
    pub key: KeyId,
    pub slot: Slot,
    pub kind: RowKind,
}

pub(super) struct Closed {
    keys: Vec<KeyId>,
    starts: Vec<i64>,
    orders: Vec<Order>,
    kinds: Vec<RowKind>,
    /// One for each size of metric, with a window for each row that is not filled.
    closings: Vec<Closing>,
    /// Panes that no later window holds.
    dropped: Vec<Pane>,
    most_rows: usize,
}

impl Closed {
    /// It expects so many rows that are one slot each.
    pub fn new(sizes: usize, wholes: usize, most_rows: usize) -> Self {
        let rows = wholes.min(most_rows);
        Self {
            keys: Vec::with_capacity(rows),
            starts: Vec::with_capacity(rows),
            orders: Vec::with_capacity(rows),
            kinds: Vec::with_capacity(rows),
            closings: (0..sizes).map(|_| Closing::default()).collect(),
            dropped: vec![],
            most_rows,
        }
    }

    /// Makes room for about so many rows that are pushed one at a time.
    pub fn reserve(&mut self, rows: usize) {
        let rows = rows.min(self.most_rows);
        reserve_warm(&mut self.keys, rows);
        reserve_warm(&mut self.starts, rows);
        reserve_warm(&mut self.orders, rows);
        reserve_warm(&mut self.kinds, rows);
        reserve_warm(&mut self.dropped, rows);
        for closing in &mut self.closings {
            closing.reserve(rows);
        }
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.len() >= self.most_rows
    }

    /// Makes it full, if its windows list many panes.
    pub fn end_if_many_are_listed(&mut self) {
        if self.closings.iter().any(|closing| closing.size() >= MOST_LISTED) {
            self.most_rows = self.len();
        }
    }

    /// Adds a row. Unless it is filled, each closing must be given its window.
    #[inline]
    pub fn push(&mut self, key: KeyId, start: i64, order: Order, kind: RowKind) {
        self.keys.push(key);
        self.starts.push(start);
        self.orders.push(order);
        self.kinds.push(kind);
    }

    /// Adds rows that are each one slot. A loop for each column is much quicker than one for all.
    #[inline]
    pub fn extend_whole(&mut self, rows: impl Iterator<Item = WholeRow> + Clone) {
        self.keys.extend(rows.clone().map(|row| row.key));
        self.starts.extend(rows.clone().map(|row| row.start));
        self.orders.extend(rows.clone().map(|row| row.order));
        self.kinds.extend(rows.clone().map(|row| row.kind));
        for closing in &mut self.closings {
            closing.push_wholes(rows.clone().map(|row| row.slot));
        }
    }

    /// Gives each closing a window that is one slot.
    #[inline]
    pub fn push_whole(&mut self, slot: Slot) {
        for closing in &mut self.closings {
            closing.push_wholes(once(slot));
        }
    }

    #[inline]
    pub fn closing_mut(&mut self, size: usize) -> &mut Closing {
        &mut self.closings[size]
    }

    #[inline]
    pub fn drop_pane(&mut self, pane: Pane) {
        self.dropped.push(pane);
    }

    /// Tells the states that hold values where the windows lie, once all have been added.
    pub fn frame(&mut self, plan: &Plan, windower: &mut Windower) {
        for (closing, reach) in self.closings.iter_mut().zip(&plan.metrics.reaches).filter(|(_, reach)| reach.holds) {
            let framed = |row: usize| {
                let window = Window::new(self.starts[row], self.orders[row].end);
                // The states know their rows by instants, so the edges are shifted as those are.
                let frame =
                    Frame { start: Some(reach.start(window, windower) - plan.shift()), end: window.end - plan.shift() };
                Framed { key: self.keys[row], kind: self.kinds[row], end: window.end, frame }
            };
            closing.set_framed((0..self.keys.len()).map(framed).collect());
        }
    }

    pub fn keys(&self) -> &[KeyId] {
        &self.keys
    }

    pub fn kinds(&self) -> &[RowKind] {
        &self.kinds
    }

    pub fn closing(&self, size: usize) -> &Closing {
        &self.closings[size]
    }

    pub fn dropped(&self) -> &[Pane] {
        &self.dropped
    }

    pub fn take_starts(&mut self) -> Vec<i64> {
        std::mem::take(&mut self.starts)
    }

    pub fn take_orders(&mut self) -> Vec<Order> {
        std::mem::take(&mut self.orders)
    }
}
