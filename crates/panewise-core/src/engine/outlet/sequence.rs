//! Which window is a key's next: a full one, from its sealed panes, or an empty one that is filled.

use super::fill::{Fill, KeyFill};
use super::gaps::Gaps;
use super::sealed::{List, SealedPanes};
use super::ties::Ties;
use crate::Result;
use crate::aggregate::{PaneIndex, RowKind};
use crate::engine::agenda::Deadline;
use crate::engine::block::Block;
use crate::engine::closed::Closed;
use crate::engine::round::{Cause, Order};
use crate::engine::slots::{Cell, Slots};
use crate::key::KeyId;
use crate::plan::Plan;
use crate::prefetch::prefetch;
use crate::watermark::NEVER;
use crate::window::{Window, Windower};

/// A key whose turn is soon, and one whose turn is later.
pub(super) type Upcoming = [Option<KeyId>; 2];

/// The next window of a key, as far as its sealed panes tell. It is certain once it has closed.
#[derive(Clone, Copy)]
pub(super) struct Next {
    key: KeyId,
    window: Window,
    tie: u64,
    /// For an empty window, the latest start of the empty ones that follow it.
    empty_through: Option<i64>,
}

impl From<Next> for Deadline {
    #[inline(always)]
    fn from(Next { key, window, tie, .. }: Next) -> Self {
        Self { end: window.end, tie, key }
    }
}

/// A key's next window, which the watermark `mark` has closed.
#[derive(Clone, Copy)]
pub(super) struct Due {
    pub order: Order,
    next: Next,
    mark: i64,
}

impl Due {
    pub fn key(&self) -> KeyId {
        self.next.key
    }

    pub fn window(&self) -> Window {
        self.next.window
    }

    pub fn is_empty(&self) -> bool {
        self.next.empty_through.is_some()
    }
}

/// How far one key's output has come.
#[derive(Default)]
struct Progress {
    panes: List,
    /// The window after the last that was output.
    following: Option<Window>,
    /// The tie of the last that was output. Empty windows keep it, and so do those with the same end.
    tie: u64,
    shares_end: bool,
    /// Whether its windows since `--from` still wait for its first row's turn. Were the stream to
    /// close them, they would come out before the row that caused them.
    is_leading_in: bool,
}

/// What a snapshot holds of a key's series.
#[derive(Clone, Copy)]
pub(in crate::engine) struct SavedSeries {
    pub following: Option<Window>,
    pub tie: u64,
    pub clock: i64,
    pub filled: u64,
}

impl Default for SavedSeries {
    fn default() -> Self {
        Self { following: None, tie: 0, clock: NEVER, filled: 0 }
    }
}

/// The keys whose input has ended, in a flush or a purge.
struct EndedKeys {
    /// By id; `None` for all.
    chosen: Option<Vec<bool>>,
    stream_clock: i64,
}

pub(super) struct Sequence {
    progress: Vec<Progress>,
    sealed: SealedPanes,
    fill: Option<Fill>,
    gaps: Option<Gaps>,
    ending: Option<EndedKeys>,
}

impl Sequence {
    pub fn new(plan: &Plan) -> Self {
        let sealed = SealedPanes::new(plan.grid().map_or(1, |grid| grid.size / grid.step));
        Self { progress: vec![], sealed, fill: Fill::new(plan), gaps: Gaps::new(plan), ending: None }
    }

    /// More than any key's id.
    pub fn key_limit(&self) -> usize {
        self.progress.len()
    }

    pub fn grow(&mut self, keys: usize) {
        self.progress.resize_with(keys, Progress::default);
        if let Some(fill) = &mut self.fill {
            fill.grow(keys);
        }
        if let Some(gaps) = &mut self.gaps {
            gaps.grow(keys);
        }
    }

    pub fn place_grid(&mut self, windower: &mut Windower) {
        if let Some(fill) = &mut self.fill {
            fill.place(windower);
        }
    }

    /// `advance` gets the key, watermark and row number of each row that begins a lead-in.
    pub fn see(&mut self, block: &Block<'_>, mut advance: impl FnMut(KeyId, i64, u64)) {
        let Some(fill) = &mut self.fill else { return };
        fill.see(block.keys, block.instants, |index, first| {
            let key = block.keys[index];
            let row = block.row(index);
            let progress = &mut self.progress[key as usize];
            progress.following = Some(first);
            progress.tie = row;
            progress.is_leading_in = true;
            advance(key, block.mark_after(index, NEVER), row);
        });
    }

    /// Gives the pane's place, and whether it is the key's oldest.
    #[inline(always)]
    pub fn add_pane(&mut self, key: KeyId, start: i64, cell: Cell) -> (PaneIndex, bool) {
        let panes = &mut self.progress[key as usize].panes;
        let place = self.sealed.push(panes, start, cell);
        (place, panes.oldest() == place)
    }

    #[inline(always)]
    pub fn next(&self, key: KeyId, ties: &Ties, windower: &mut Windower) -> Option<Next> {
        let progress = self.progress.get(key as usize)?;
        let oldest = self.sealed.get(progress.panes.oldest());
        let next = |window, tie, empty_through| Some(Next { key, window, tie: ties.of(key, tie), empty_through });
        if let (Some(window), Some(oldest)) = (progress.following, oldest)
            && window.holds(oldest.start)
        {
            return next(window, if progress.shares_end { progress.tie } else { oldest.cell.first_row }, None);
        }
        let full = oldest.map(|oldest| (windower.pane(oldest.start).first, oldest.cell.first_row));
        let ending = self.ending.as_ref().map(|ending| ending.stream_clock);
        if let (Some(window), Some(fill)) = (progress.following, &self.fill)
            && let window = fill.first_wanted(window)
            // A key is led in to `--from`, but may turn out to have windows before it.
            && full.is_none_or(|(full, _)| window.closing_order(full).is_lt())
            && let Some(last_start) = fill.last_start(key, ending).filter(|last_start| window.start <= *last_start)
        {
            return next(window, progress.tie, Some(full.map_or(last_start, |(full, _)| last_start.min(full.start))));
        }
        full.and_then(|(window, first_row)| next(window, first_row, None))
    }

    /// The key's next window, if the stream's watermark may close it.
    #[inline(always)]
    pub fn next_for_stream(&self, key: KeyId, ties: &Ties, windower: &mut Windower) -> Option<Next> {
        let chosen = self.ending.as_ref().and_then(|ending| ending.chosen.as_ref());
        if self.progress[key as usize].is_leading_in || chosen.is_some_and(|chosen| !chosen[key as usize]) {
            return None;
        }
        self.next(key, ties, windower).filter(|next| !self.waits(next))
    }

    /// Whether `next` is in a gap that the stream's watermark has not passed the end of.
    #[inline(always)]
    fn waits(&self, next: &Next) -> bool {
        next.empty_through.is_some()
            && self.ending.is_none()
            && self.gaps.as_ref().is_some_and(|gaps| gaps.released_by(next.key).is_none())
    }

    /// The end of the key's next full window, if that has closed.
    fn full_end(&self, key: KeyId, windower: &mut Windower) -> Option<i64> {
        let oldest = self.sealed.get(self.progress[key as usize].panes.oldest())?;
        Some(windower.pane(oldest.start).first.end)
    }

    /// When the key's next window stops waiting, if it waits and that is known.
    pub fn gap_deadline(&self, key: KeyId, ties: &Ties, windower: &mut Windower) -> Option<Deadline> {
        let is_waiting = |next: &Next| self.waits(next) && !self.progress[key as usize].is_leading_in;
        let next = self.next(key, ties, windower).filter(is_waiting)?;
        Some(Deadline { end: self.full_end(key, windower)?, tie: next.tie, key })
    }

    /// `next`, if `cause` has closed it by taking the watermark to `mark`.
    #[inline(always)]
    pub fn due(&self, next: Next, mark: i64, cause: Cause, windower: &mut Windower) -> Option<Due> {
        let key = next.key;
        if next.window.end > mark || (self.waits(&next) && self.full_end(key, windower).is_none_or(|end| end > mark)) {
            return None;
        }
        let cause = self.gaps.as_ref().and_then(|gaps| gaps.released_by(key)).map_or(cause, |by| by.max(cause));
        Some(Due { order: Order { cause, end: next.window.end, tie: next.tie }, next, mark })
    }

    /// Whether empty windows wait for the full one that ends their gap.
    #[inline]
    pub fn has_gaps(&self) -> bool {
        self.gaps.is_some()
    }

    pub fn release_gap(&mut self, key: KeyId, cause: Cause) {
        if let Some(gaps) = &mut self.gaps {
            gaps.release(key, cause);
        }
    }

    /// Ends the key's gap, and says whether it was in one.
    #[inline]
    pub fn end_gap(&mut self, key: KeyId) -> bool {
        self.gaps.as_mut().is_some_and(|gaps| gaps.end(key))
    }

    /// Ends the key's lead-in, and says whether it had one.
    #[inline]
    pub fn end_lead_in(&mut self, key: KeyId) -> bool {
        std::mem::take(&mut self.progress[key as usize].is_leading_in)
    }

    /// Outputs the row of a window, moves past it, and gives the window that follows.
    #[inline(always)]
    pub fn pass(
        &mut self,
        due: &Due,
        closed: &mut Closed,
        slots: &mut Slots,
        windower: &mut Windower,
    ) -> Result<Window> {
        let &Due { order, next: Next { key, window, tie, empty_through }, mark } = due;
        let following = windower.next(window);
        let progress = &mut self.progress[key as usize];
        progress.following = Some(following);
        progress.tie = tie;
        progress.shares_end = following.end == window.end;
        match (empty_through, &mut self.fill) {
            (Some(last_start), Some(fill)) => {
                if let Some(gaps) = &mut self.gaps {
                    gaps.begin(key, (&self.sealed, progress.panes), order, closed, slots, windower);
                }
                closed.push(key, window.start, order, RowKind::Filled);
                fill.count_empty(key, window, following, last_start, mark)?;
            }
            (_, fill) => {
                closed.push(key, window.start, order, RowKind::Full);
                if let Some(fill) = fill {
                    fill.count_full(key);
                }
            }
        }
        Ok(following)
    }

    #[inline(always)]
    pub fn sealed(&self) -> &SealedPanes {
        &self.sealed
    }

    #[inline(always)]
    pub fn panes_mut(&mut self, key: KeyId) -> (&mut SealedPanes, &mut List) {
        (&mut self.sealed, &mut self.progress[key as usize].panes)
    }

    /// Asks for one `end` of the panes of a key that comes next, and for the progress of one that comes later.
    #[inline(always)]
    pub fn prefetch(&self, [next, later]: Upcoming, end: impl Fn(List) -> PaneIndex) {
        if let Some(key) = later {
            prefetch(self.progress.get(key as usize));
        }
        if let Some(progress) = next.and_then(|key| self.progress.get(key as usize)) {
            self.sealed.prefetch_from(end(progress.panes));
        }
    }

    pub fn start_ending(&mut self, keys: Option<&[KeyId]>, stream_clock: i64) {
        let chosen = keys.map(|keys| {
            let mut chosen = vec![false; self.progress.len()];
            for &key in keys {
                chosen[key as usize] = true;
            }
            chosen
        });
        self.ending = Some(EndedKeys { chosen, stream_clock });
    }

    pub fn stop_ending(&mut self) {
        self.ending = None;
    }

    #[inline]
    pub fn lacks_panes(&self, key: KeyId) -> bool {
        self.progress[key as usize].panes.is_empty()
    }

    pub fn panes_from(&self, key: KeyId, time: i64) -> impl Iterator<Item = (i64, Cell)> {
        let panes = self.sealed.onwards(self.progress[key as usize].panes.oldest());
        panes.map(|(_, pane)| (pane.start, pane.cell)).skip_while(move |(start, _)| *start < time)
    }

    pub fn save(&self, key: KeyId) -> SavedSeries {
        let Progress { following, tie, .. } = self.progress[key as usize];
        let KeyFill { clock, filled } = self.fill.as_ref().map_or(KeyFill::NEW, |fill| fill.get(key));
        SavedSeries { following, tie, clock, filled }
    }

    pub fn load(&mut self, key: KeyId, SavedSeries { following, tie, clock, filled }: SavedSeries) {
        self.progress[key as usize] = Progress { following, tie, ..Progress::default() };
        if let Some(fill) = &mut self.fill {
            fill.set(key, KeyFill { clock, filled });
        }
        self.end_gap(key);
    }

    pub fn bytes(&self) -> usize {
        self.progress.capacity() * size_of::<Progress>()
            + self.sealed.bytes()
            + self.fill.as_ref().map_or(0, Fill::bytes)
            + self.gaps.as_ref().map_or(0, Gaps::bytes)
    }
}
