//! What a shard remembers about a key.

use smallvec::SmallVec;

use super::sealed::{Ends, NO_LINK, Sealed};
use super::slide::Cursor;
use crate::aggregate::Slot;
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
    pub fn prefetch_closing(keys: &[Self], sealed: &Sealed, upcoming: impl Fn(usize) -> Option<u32>) {
        let key = |ahead| keys.get(upcoming(ahead)? as usize);
        prefetch(key(12));
        let (Some(later), Some(sooner)) = (key(8), key(4)) else { return };
        later.open.prefetch_list();
        sooner.open.prefetch_front();
        let (Some(later), Some(sooner)) = (&later.trail, &sooner.trail) else { return };
        prefetch(Some(&later.sealed));
        prefetch(Some(&later.cursors));
        prefetch(Some(&later.filled));
        prefetch(sealed.get(sooner.sealed.newest));
        prefetch(sealed.get(sooner.sealed.oldest));
        let next = key(1).and_then(|key| sealed.get(key.trail.as_ref()?.sealed.oldest));
        prefetch(next.and_then(|oldest| sealed.get(oldest.newer)));
    }

    pub fn trail(&mut self) -> &mut Trail {
        self.trail.get_or_insert_default()
    }

    /// The start and cell of each pane that starts at or after `time`, in order.
    pub fn panes_from<'a>(&'a self, time: i64, sealed: &'a Sealed) -> impl Iterator<Item = (i64, Cell)> {
        let sealed = self.sealed(sealed).skip_while(move |(start, _)| *start < time);
        sealed.chain(self.open.starting_from(time).map(|(span, cell)| (span.start, *cell)))
    }

    pub fn sealed<'a>(&self, sealed: &'a Sealed) -> impl Iterator<Item = (i64, Cell)> + use<'a> {
        let oldest = self.trail.as_ref().map_or(NO_LINK, |trail| trail.sealed.oldest);
        sealed.onwards(oldest).map(|link| (link.start, link.cell))
    }

    pub fn heap_bytes(&self) -> usize {
        let trail = |trail: &Trail| size_of::<Trail>() + trail.cursors.len() * size_of::<Cursor>();
        self.open.heap_bytes() + self.trail.as_deref().map_or(0, trail)
    }
}

/// What only overlapping windows, fill, updates and bars need of a key. What every window reads comes first.
#[derive(Default)]
#[repr(C)]
pub(super) struct Trail {
    pub sealed: Ends,
    /// The window after the last that was output.
    pub next: Option<Window>,
    /// The end of the last window that was output, and what broke its ties.
    pub last_end: Option<i64>,
    pub tie: u64,
    /// One for each size of metric.
    pub cursors: SmallVec<[Cursor; 1]>,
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
