//! Each key's windows one after another, for jobs in which a window is not just one cell.

use super::fill::{Fill, KeyFill};
use super::gaps::Gaps;
use super::overlap::Overlap;
use super::shelf::{List, Shelf};
use super::ties::Ties;
use crate::Result;
use crate::aggregate::RowKind;
use crate::engine::agenda::{Agenda, Deadline};
use crate::engine::block::Block;
use crate::engine::closed::Closed;
use crate::engine::round::{Cause, Order, Round};
use crate::engine::slots::{Cell, Slots};
use crate::key::KeyId;
use crate::plan::Plan;
use crate::prefetch::prefetch;
use crate::watermark::NEVER;
use crate::window::{Window, Windower};

/// The next window of a key, as far as its sealed panes tell. It is certain once it has closed.
#[derive(Clone, Copy)]
struct Next {
    window: Window,
    tie: u64,
    /// For an empty window, the latest start of the empty ones that follow it.
    empty_through: Option<i64>,
}

/// A key's next window, which the watermark `mark` has closed.
#[derive(Clone, Copy)]
pub(super) struct Due {
    pub key: KeyId,
    pub order: Order,
    next: Next,
    mark: i64,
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
struct Ending {
    /// By id; `None` for all.
    chosen: Option<Vec<bool>>,
    stream_clock: i64,
}

/// All that decides a key's next window.
struct Keys {
    progress: Vec<Progress>,
    shelf: Shelf,
    fill: Option<Fill>,
    gaps: Option<Gaps>,
    ending: Option<Ending>,
}

impl Keys {
    #[inline(always)]
    fn next(&self, key: KeyId, ties: &Ties, windower: &mut Windower) -> Option<Next> {
        let progress = self.progress.get(key as usize)?;
        let oldest = self.shelf.get(progress.panes.oldest());
        let next = |window, tie, empty_through| Some(Next { window, tie: ties.of(key, tie), empty_through });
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

    #[inline(always)]
    fn deadline(&self, key: KeyId, ties: &Ties, windower: &mut Windower) -> Option<Deadline> {
        let chosen = self.ending.as_ref().and_then(|ending| ending.chosen.as_ref());
        if self.progress[key as usize].is_leading_in || chosen.is_some_and(|chosen| !chosen[key as usize]) {
            return None;
        }
        let next = self.next(key, ties, windower).filter(|next| !self.waits(key, next))?;
        Some(Deadline { end: next.window.end, tie: next.tie, key })
    }

    /// Whether `next` is in a gap that the stream's watermark has not passed the end of.
    #[inline(always)]
    fn waits(&self, key: KeyId, next: &Next) -> bool {
        next.empty_through.is_some()
            && self.ending.is_none()
            && self.gaps.as_ref().is_some_and(|gaps| gaps.released_by(key).is_none())
    }

    /// The end of the key's next full window, if that has closed.
    fn full_end(&self, key: KeyId, windower: &mut Windower) -> Option<i64> {
        let oldest = self.shelf.get(self.progress[key as usize].panes.oldest())?;
        Some(windower.pane(oldest.start).first.end)
    }

    /// When the key's next window stops waiting, if it waits and that is known.
    fn gap_deadline(&self, key: KeyId, ties: &Ties, windower: &mut Windower) -> Option<Deadline> {
        let is_waiting = |next: &Next| self.waits(key, next) && !self.progress[key as usize].is_leading_in;
        let next = self.next(key, ties, windower).filter(is_waiting)?;
        Some(Deadline { end: self.full_end(key, windower)?, tie: next.tie, key })
    }
}

pub(super) struct Series {
    keys: Keys,
    overlap: Option<Overlap>,
    agenda: Agenda,
    /// The gaps that wait.
    gap_agenda: Agenda,
}

impl Series {
    /// `None` for a job that needs none.
    pub fn new(plan: &Plan) -> Option<Self> {
        let overlap = plan.grid().filter(|_| plan.overlaps()).map(|grid| Overlap::new(grid, &plan.metrics.reaches));
        let shelf = Shelf::new(plan.grid().map_or(1, |grid| grid.size / grid.step));
        let keys = Keys { progress: vec![], shelf, fill: Fill::new(plan), gaps: Gaps::new(plan), ending: None };
        (overlap.is_some() || keys.fill.is_some()).then(|| Self {
            keys,
            overlap,
            agenda: Agenda::new(),
            gap_agenda: Agenda::new(),
        })
    }

    fn grow(&mut self, keys: usize) {
        if keys > self.keys.progress.len() {
            self.keys.progress.resize_with(keys, Progress::default);
            if let Some(fill) = &mut self.keys.fill {
                fill.grow(keys);
            }
            if let Some(gaps) = &mut self.keys.gaps {
                gaps.grow(keys);
            }
            if let Some(overlap) = &mut self.overlap {
                overlap.grow(keys);
            }
        }
    }

    pub fn place_grid(&mut self, windower: &mut Windower) {
        if let Some(fill) = &mut self.keys.fill {
            fill.place(windower);
        }
    }

    /// `advance` gets the key, watermark and row number of each row that begins a lead-in.
    pub fn see(&mut self, block: &Block<'_>, mut advance: impl FnMut(KeyId, i64, u64)) {
        self.grow(block.key_limit);
        let Some(fill) = &mut self.keys.fill else { return };
        fill.see(block.keys, block.instants, |index, first| {
            let key = block.keys[index];
            let row = block.row(index);
            let progress = &mut self.keys.progress[key as usize];
            progress.following = Some(first);
            progress.tie = row;
            progress.is_leading_in = true;
            advance(key, block.mark_after(index, NEVER), row);
        });
    }

    #[inline(always)]
    pub fn add_pane(&mut self, key: KeyId, start: i64, cell: Cell, ties: &Ties, windower: &mut Windower) {
        let panes = &mut self.keys.progress[key as usize].panes;
        let place = self.keys.shelf.push(panes, start, cell);
        if let Some(overlap) = &mut self.overlap {
            overlap.add_pane(key, place);
        }
        if panes.oldest() == place {
            self.announce(key, ties, windower);
        }
    }

    fn announce(&mut self, key: KeyId, ties: &Ties, windower: &mut Windower) {
        if self.agenda.is_listening()
            && let Some(deadline) = self.keys.deadline(key, ties, windower)
        {
            self.agenda.note(deadline);
        }
        self.announce_gap(key, ties, windower);
    }

    #[inline]
    fn announce_gap(&mut self, key: KeyId, ties: &Ties, windower: &mut Windower) {
        if self.gap_agenda.is_listening()
            && let Some(deadline) = self.keys.gap_deadline(key, ties, windower)
        {
            self.gap_agenda.note(deadline);
        }
    }

    /// Lets the first gap stop waiting whose end the stream's watermark `mark` has passed, unless the next
    /// output has an earlier cause. Its windows are then in order of their own ends among those of its cause.
    #[inline(always)]
    pub fn release_gap(
        &mut self,
        round: &Round,
        mark: i64,
        next: Option<Cause>,
        ties: &Ties,
        windower: &mut Windower,
    ) -> bool {
        let keys = &self.keys;
        if keys.gaps.is_none() || mark == NEVER {
            return false;
        }
        let first = self.gap_agenda.first(mark, keys.progress.len(), |key| keys.gap_deadline(key, ties, windower));
        let first = first.map(|first| (first.key, round.cause_by_stream(first.end)));
        let Some((key, cause)) = first.filter(|(_, cause)| next.is_none_or(|next| *cause <= next)) else {
            return false;
        };
        if let Some(gaps) = &mut self.keys.gaps {
            gaps.release(key, cause);
        }
        self.announce(key, ties, windower);
        true
    }

    /// Notes that all the windows that one of the key's rows closed have been output.
    #[inline]
    pub fn catch_up(&mut self, key: KeyId, ties: &Ties, windower: &mut Windower) {
        if std::mem::take(&mut self.keys.progress[key as usize].is_leading_in) {
            self.announce(key, ties, windower);
        }
    }

    pub fn has_next(&self, key: KeyId, ties: &Ties, windower: &mut Windower) -> bool {
        self.keys.next(key, ties, windower).is_some()
    }

    /// The key's next window, if `cause` has closed it by taking the watermark to `mark`.
    #[inline(always)]
    pub fn due(&self, key: KeyId, mark: i64, cause: Cause, ties: &Ties, windower: &mut Windower) -> Option<Due> {
        let next = self.keys.next(key, ties, windower).filter(|next| next.window.end <= mark)?;
        if self.keys.waits(key, &next) && self.keys.full_end(key, windower).is_none_or(|end| end > mark) {
            return None;
        }
        let cause = self.keys.gaps.as_ref().and_then(|gaps| gaps.released_by(key)).map_or(cause, |by| by.max(cause));
        Some(Due { key, order: Order { cause, end: next.window.end, tie: next.tie }, next, mark })
    }

    /// The first window of any key that the stream's watermark `mark` has closed.
    #[inline(always)]
    pub fn first_due(&mut self, round: &Round, mark: i64, ties: &Ties, windower: &mut Windower) -> Option<Due> {
        if mark == NEVER {
            return None;
        }
        let keys = &self.keys;
        let first = self.agenda.first(mark, keys.progress.len(), |key| keys.deadline(key, ties, windower))?;
        self.prefetch(|ahead| self.agenda.upcoming(ahead * 6));
        self.due(first.key, mark, round.cause_by_stream(first.end), ties, windower)
    }

    /// Asks for what is read of the keys that `upcoming` gives for 1 and, further on, 2.
    #[inline(always)]
    pub fn prefetch(&self, upcoming: impl Fn(usize) -> Option<KeyId>) {
        if let Some(key) = upcoming(2) {
            prefetch(self.keys.progress.get(key as usize));
            if let Some(overlap) = &self.overlap {
                overlap.prefetch(key);
            }
        }
        if let Some(progress) = upcoming(1).and_then(|key| self.keys.progress.get(key as usize)) {
            self.keys.shelf.prefetch(progress.panes);
        }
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
        let &Due { key, order, next, mark } = due;
        let window = next.window;
        let following = windower.next(next.window);
        let progress = &mut self.keys.progress[key as usize];
        progress.following = Some(following);
        progress.tie = next.tie;
        progress.shares_end = following.end == window.end;
        if let (Some(last_start), Some(fill)) = (next.empty_through, &mut self.keys.fill) {
            let panes = (&self.keys.shelf, progress.panes);
            if let Some(gaps) = &mut self.keys.gaps {
                gaps.begin(key, panes, order, closed, slots, windower);
            }
            closed.push(key, window.start, order, RowKind::Filled);
            return fill.count_empty(key, window, following, last_start, mark);
        }
        closed.push(key, window.start, order, RowKind::Full);
        if let Some(fill) = &mut self.keys.fill {
            fill.count_full(key);
        }
        if let Some(overlap) = &mut self.overlap {
            overlap.slide(
                key,
                (&mut self.keys.shelf, &mut progress.panes),
                window,
                following.start,
                closed,
                slots,
                windower,
            );
        } else if let Some((_, only)) = self.keys.shelf.pop_before(&mut progress.panes, window.end) {
            closed.push_whole(only.cell.slot);
            slots.give_back(only.cell.slot);
        }
        match self.keys.gaps.as_mut().map(|gaps| gaps.end(key)) {
            // While it waited, the agenda may have dropped the key.
            Some(true) => self.announce(key, ties, windower),
            Some(false) => self.announce_gap(key, ties, windower),
            None => {}
        }
        Ok(())
    }

    pub fn start_ending(&mut self, keys: Option<&[KeyId]>, stream_clock: i64) {
        let chosen = keys.map(|keys| {
            let mut chosen = vec![false; self.keys.progress.len()];
            for &key in keys {
                chosen[key as usize] = true;
            }
            chosen
        });
        self.keys.ending = Some(Ending { chosen, stream_clock });
        self.agenda.reset();
    }

    pub fn stop_ending(&mut self) {
        self.keys.ending = None;
        self.agenda.reset();
        self.gap_agenda.reset();
    }

    #[inline]
    pub fn lacks_panes(&self, key: KeyId) -> bool {
        self.keys.progress[key as usize].panes.is_empty()
    }

    pub fn panes_from(&self, key: KeyId, time: i64) -> impl Iterator<Item = (i64, Cell)> {
        let panes = self.keys.shelf.onwards(self.keys.progress[key as usize].panes.oldest());
        panes.map(|(_, pane)| (pane.start, pane.cell)).skip_while(move |(start, _)| *start < time)
    }

    pub fn forget(&mut self, key: KeyId) {
        self.load(key, SavedSeries::default());
    }

    pub fn save(&self, key: KeyId) -> SavedSeries {
        let Progress { following, tie, .. } = self.keys.progress[key as usize];
        let KeyFill { clock, filled } = self.keys.fill.as_ref().map_or(KeyFill::NEW, |fill| fill.get(key));
        SavedSeries { following, tie, clock, filled }
    }

    pub fn load(&mut self, key: KeyId, SavedSeries { following, tie, clock, filled }: SavedSeries) {
        self.grow(key as usize + 1);
        self.keys.progress[key as usize] = Progress { following, tie, ..Progress::default() };
        if let Some(fill) = &mut self.keys.fill {
            fill.set(key, KeyFill { clock, filled });
        }
        self.keys.gaps.as_mut().map(|gaps| gaps.end(key));
    }

    pub fn bytes(&self) -> usize {
        self.keys.progress.capacity() * size_of::<Progress>()
            + self.keys.shelf.bytes()
            + self.keys.fill.as_ref().map_or(0, Fill::bytes)
            + self.overlap.as_ref().map_or(0, Overlap::bytes)
            + self.keys.gaps.as_ref().map_or(0, Gaps::bytes)
            + self.gap_agenda.bytes()
            + self.agenda.bytes()
    }
}
