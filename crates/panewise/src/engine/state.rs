//! What a shard remembers about a key.

use std::collections::VecDeque;

use smallvec::SmallVec;

use crate::aggregate::{EMPTY, Slot};
use crate::prefetch::prefetch;
use crate::value::Bytes;
use crate::watermark::NEVER;
use crate::window::{OpenWindows, Window};

/// An open pane, session or bar.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed(4))]
pub(super) struct Cell {
    pub slot: Slot,
    /// The number of its first row. It breaks ties between keys in a way that no shard count changes.
    pub born: u64,
}

/// No timer is set for the key.
pub(super) const UNARMED: i64 = i64::MAX;
/// No timer may be set until the key's pending event has been handled.
pub(super) const HELD: i64 = i64::MIN;

/// One cache line, which holds all that the usual row needs.
#[repr(align(64))]
pub(super) struct Key {
    /// `NEVER` while the id is not in use.
    pub clock: i64,
    /// The reading of `clock` at which a window may close.
    pub due: i64,
    /// What can still take rows, and what has closed since the last output.
    pub open: OpenWindows<Cell>,
    pub trail: Option<Box<Trail>>,
}

const _: () = assert!(size_of::<Key>() == 64);

impl Default for Key {
    fn default() -> Self {
        Self { clock: NEVER, due: NEVER, trail: None, open: OpenWindows::new() }
    }
}

impl Key {
    pub fn is_used(&self) -> bool {
        self.clock != NEVER
    }

    #[inline(always)]
    pub fn prefetch(keys: &[Self], id: Option<&u32>) {
        prefetch(id.and_then(|&id| keys.get(id as usize)));
    }

    /// Asks for what closing will read of the keys that come up, one link of the chain at a time.
    #[inline(always)]
    pub fn prefetch_closing(keys: &[Self], upcoming: impl Fn(usize) -> Option<u32>) {
        let trail = |ahead| keys.get(upcoming(ahead)? as usize)?.trail.as_deref();
        Self::prefetch(keys, upcoming(12).as_ref());
        let Some(later) = trail(8) else { return };
        prefetch(Some(&later.sealed));
        prefetch(Some(&later.cursors));
        prefetch(Some(&later.next));
        let Some(sooner) = trail(4) else { return };
        [sooner.sealed.front(), sooner.sealed.get(2), sooner.sealed.back()].into_iter().for_each(prefetch);
        prefetch(sooner.cursors.first().and_then(|cursor| cursor.suffixes.last()));
    }

    pub fn trail(&mut self) -> &mut Trail {
        self.trail.get_or_insert_default()
    }

    /// The start and cell of each pane that starts at or after `time`, in order.
    pub fn panes_from(&self, time: i64) -> impl Iterator<Item = (i64, Cell)> {
        let sealed = self
            .trail
            .iter()
            .flat_map(move |trail| trail.sealed.range(trail.sealed.partition_point(|pane| pane.0 < time)..));
        sealed.copied().chain(self.open.starting_from(time).map(|(span, cell)| (span.start, *cell)))
    }

    pub fn heap_bytes(&self) -> usize {
        let trail = |trail: &Trail| {
            let cursors =
                trail.cursors.iter().map(|cursor| size_of::<Cursor>() + cursor.suffixes.capacity() * size_of::<Slot>());
            size_of::<Trail>() + trail.sealed.capacity() * size_of::<(i64, Cell)>() + cursors.sum::<usize>()
        };
        self.open.heap_bytes() + self.trail.as_deref().map_or(0, trail)
    }
}

/// What only overlapping windows, fill, updates and bars need of a key.
#[derive(Default)]
pub(super) struct Trail {
    /// Complete panes that later windows hold too, by start.
    pub sealed: VecDeque<(i64, Cell)>,
    /// One for each size of metric.
    pub cursors: SmallVec<[Cursor; 1]>,
    /// The window after the last that was output.
    pub next: Option<Window>,
    /// The end of the last window that was output, and what broke its ties.
    pub last_end: Option<i64>,
    pub tie: u64,
    /// Empty windows output since the last full one, and that one's values for `ffill`.
    pub filled: u64,
    pub carried: Option<Bytes>,
    /// Windows changed since their last report, in closing order.
    pub unreported: Vec<Window>,
    /// The open bar's weight: an integer, or the bits of a float.
    pub weight: i128,
}

impl Trail {
    /// Windows cut at one close share their end, and must not be reordered by their ties.
    #[inline]
    pub fn tie_of(&self, window: Window, own: u64) -> u64 {
        if self.last_end == Some(window.end) { self.tie } else { own }
    }
}

/// The merges that a key's window of one size is made of. See `slide`.
#[derive(Clone)]
pub(super) struct Cursor {
    /// How many of the newest sealed panes are in the window.
    pub held: usize,
    pub split: i64,
    /// For each pane before the split, it and those up to the split, merged. The oldest is on top.
    pub suffixes: Vec<Slot>,
    /// The panes from the split on, merged.
    pub prefix: Slot,
}

impl Default for Cursor {
    fn default() -> Self {
        Self { held: 0, split: NEVER, suffixes: vec![], prefix: EMPTY }
    }
}
