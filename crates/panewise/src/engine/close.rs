//! Closing windows in output order: those that a key's own clock closed, merged with those that the
//! stream's watermark did.

use super::emit::{Chunk, RowKind};
use super::shard::{EventKind, Flush, Order, Round, Shard};
use super::slide::{Slide, plan_suffixes};
use super::state::{Key, UNARMED};
use super::timers::Timer;
use crate::key::KeyId;
use crate::prefetch::prefetch;
use crate::window::Window;
use crate::{Error, Result};

/// The most windows in one chunk.
pub(super) const CHUNK: usize = 4096;
/// The longest run of empty windows that is filled without a `--fill-limit`.
const LONGEST_GAP: i128 = 10_000_000;

/// The next window of a key.
#[derive(Clone, Copy)]
pub(super) struct Next {
    pub window: Window,
    pub tie: u64,
    /// For an empty window, the instant up to which empty ones follow.
    pub empty_until: Option<i64>,
}

impl Shard {
    #[inline(always)]
    pub fn next_window(&mut self, id: KeyId, round: &Round) -> Option<Next> {
        let next = self.next_by_arrival(id, round)?;
        Some(Next { tie: self.ranks.get(id as usize).copied().unwrap_or(next.tie), ..next })
    }

    #[inline(always)]
    fn next_by_arrival(&mut self, id: KeyId, round: &Round) -> Option<Next> {
        let key = &self.keys[id as usize];
        // A key whose windows overlap has its answer at hand, without a look at the grid.
        if let Some(trail) = &key.trail
            && let (Some(window), Some(oldest)) = (trail.next, self.sealed.get(trail.sealed.oldest))
        {
            return Some(Next { window, tie: trail.tie_of(window, oldest.cell.born), empty_until: None });
        }
        if key.trail.is_none() && (self.panes_are_windows || key.open.is_empty()) {
            return key.open.front().map(|(window, cell)| Next { window, tie: cell.born, empty_until: None });
        }
        self.next_unsealed(id, round)
    }

    fn next_unsealed(&mut self, id: KeyId, round: &Round) -> Option<Next> {
        let key = &self.keys[id as usize];
        let full = key.open.front().map(|(span, cell)| {
            let window = self.grid.as_mut().map_or(span, |grid| grid.pane(span.start).first);
            Next { window, tie: cell.born, empty_until: None }
        });
        let Some((trail, window)) = key.trail.as_ref().and_then(|trail| Some((trail, trail.next?))) else {
            return full;
        };
        // After a restore, panes that earlier windows held are among the open ones.
        let born = full.filter(|full| full.window.closing_order(window).is_le()).map(|full| full.tie);
        let next = match (born, &self.plan.fill) {
            (Some(tie), _) => Next { window, tie, empty_until: None },
            (None, Some(fill)) if fill.limit.is_none_or(|limit| trail.filled < limit) => {
                let timing = &self.plan.job.timing;
                let last_start = match self.plan.range.1 {
                    Some(until) => until.saturating_sub(1 + self.plan.shift()),
                    None if self.flush.is_none() => i64::MAX,
                    None if timing.stream_clock || timing.force_trigger.is_some() => round.clock,
                    None => key.clock,
                };
                let empty_until = Some(full.map_or(last_start, |full| last_start.min(full.window.start)));
                if window.start <= last_start { Next { window, tie: trail.tie, empty_until } } else { full? }
            }
            _ => full?,
        };
        Some(Next { tie: trail.tie_of(next.window, next.tie), ..next })
    }

    /// Sets the key's timer for its next window, or notes that it has none.
    #[inline(always)]
    pub fn settle(&mut self, id: KeyId, round: &Round) {
        if !self.timed {
            return;
        }
        match self.next_window(id, round) {
            Some(next) => self.arm(id, next.window.end, next.tie),
            None => {
                self.armed[id as usize] = UNARMED;
                if self.flush.as_ref().map_or_else(|| self.forgets_keys(), |flush| matches!(flush, Flush::Some(..))) {
                    self.idle.push(id);
                }
            }
        }
    }

    /// The first timer that is due and still right. A timer is only a lower bound: a session may
    /// have grown since it was set.
    #[inline(always)]
    fn due_timer(&mut self, mark: i64, round: &Round) -> Option<(Timer, Next)> {
        loop {
            let timer = self.timers.peek(mark)?;
            Key::prefetch_closing(&self.keys, &self.sealed, self.timers.upcoming(timer));
            prefetch(self.timers.upcoming(timer)(12).and_then(|id| self.armed.get(id as usize)));
            let is_live = self.armed[timer.key as usize] == timer.end;
            let next = if is_live { self.next_window(timer.key, round) } else { None };
            if let Some(next) = next.filter(|next| (next.window.end, next.tie) == (timer.end, timer.tie)) {
                return Some((timer, next));
            }
            self.timers.pop(timer);
            if is_live {
                self.armed[timer.key as usize] = UNARMED;
                self.settle(timer.key, round);
            }
        }
    }

    /// The next window of the first event that has one.
    #[inline(always)]
    fn due_event(&mut self, round: &Round) -> Option<(Order, Next)> {
        loop {
            let event = *self.events.front()?;
            let next = match event.kind {
                EventKind::Ready { window, tie } => Some(Next { window, tie, empty_until: None }),
                EventKind::Advance(mark) => self.next_window(event.key, round).filter(|next| next.window.end <= mark),
            };
            if let Some(next) = next {
                return Some((Order { rank: event.rank, end: next.window.end, tie: next.tie }, next));
            }
            self.events.pop_front();
            Key::prefetch_closing(&self.keys, &self.sealed, |ahead| self.events.get(ahead).map(|event| event.key));
            self.settle(event.key, round);
        }
    }

    /// The next chunk of the round's output. It is the last unless it says there is more.
    pub fn close(&mut self, round: &Round) -> Result<Option<Chunk>> {
        let mark = if self.flush.is_some() { i64::MAX } else { round.mark };
        // Where timers alone close windows, their order by end is their order by row.
        let mixed = self.plan.has_row_events();
        let rule = self.plan.rule;
        while self.pending.len() < CHUNK {
            let event = self.due_event(round);
            let timer = if self.timed { self.due_timer(mark, round) } else { None };
            let timer = timer.map(|(timer, next)| {
                let rank = if mixed { 2 * round.row_closing(timer.end, rule) } else { 0 };
                (Order { rank, end: timer.end, tie: timer.tie }, timer, next)
            });
            match (event, timer, self.events.front().copied()) {
                (_, Some((order, timer, next)), _) if event.is_none_or(|(other, _)| order < other) => {
                    self.timers.pop(timer);
                    self.armed[timer.key as usize] = UNARMED;
                    self.close_window(timer.key, next, order, mark)?;
                    self.settle(timer.key, round);
                }
                (Some((order, next)), _, Some(event)) => match event.kind {
                    EventKind::Advance(mark) => self.close_window(event.key, next, order, mark)?,
                    EventKind::Ready { window, .. } => {
                        self.events.pop_front();
                        for closing in &mut self.pending.closings {
                            let slot = self.ready.pop_front().unwrap_or(crate::aggregate::EMPTY);
                            closing.whole(slot);
                            self.slots.release(slot);
                        }
                        self.pending.push(
                            event.key,
                            window,
                            order,
                            if order.rank % 2 == 0 { RowKind::Full } else { RowKind::Provisional },
                        );
                    }
                },
                _ => break,
            }
        }
        for (chains, closing) in self.pending.chains.iter_mut().zip(&mut self.pending.closings) {
            plan_suffixes(chains, self.pending.spacing, &self.sealed, closing);
        }
        let chunk = self.emit(round)?;
        self.sealed.recycle();
        self.slots.recycle();
        // Keys are freed while they are still in the cache, once no event can name them.
        if self.events.is_empty() {
            self.forget(round);
        }
        if let Some(Flush::Some(timers, timed)) =
            self.flush.take_if(|_| !chunk.as_ref().is_some_and(|chunk| chunk.more))
        {
            (self.timers, self.timed) = (timers, timed);
        }
        Ok(chunk)
    }

    #[inline(always)]
    fn close_window(&mut self, id: KeyId, next: Next, order: Order, mark: i64) -> Result<()> {
        let (window, plan) = (next.window, &*self.plan);
        let key = &mut self.keys[id as usize];
        self.pending.push(id, window, order, if next.empty_until.is_some() { RowKind::Filled } else { RowKind::Full });
        let tumbling = self.panes_are_windows;
        if tumbling
            && next.empty_until.is_none()
            && let Some((_, cell)) = key.open.pop_front()
        {
            self.pending.closings.iter_mut().for_each(|closing| closing.whole(cell.slot));
            self.slots.release(cell.slot);
        }
        if let Some(trail) = key.trail.as_mut().filter(|_| plan.update.is_some()) {
            trail.unreported.retain(|other| other.closing_order(window).is_gt());
        }
        let (Some(grid), Some(shape)) =
            (self.grid.as_deref_mut().filter(|_| !tumbling || plan.fill.is_some()), plan.grid())
        else {
            return Ok(());
        };
        let (following, trail) = (grid.next(window), key.trail());
        (trail.next, trail.last_end, trail.tie) = (Some(following), Some(window.end), next.tie);
        let Some(until) = next.empty_until else {
            trail.filled = 0;
            if !tumbling {
                let slide = Slide {
                    id,
                    plan: shape,
                    reaches: &plan.metrics.reaches,
                    closings: &mut self.pending.closings,
                    chains: &mut self.pending.chains,
                    slots: &mut self.slots,
                    sealed: &mut self.sealed,
                };
                slide.close(key, window, following, grid);
            }
            return Ok(());
        };
        trail.filled += 1;
        if window.overflowed() {
            return Err(Error::overflow(
                "a filled window is beyond the range of the time column; set --until or --fill-limit",
            ));
        }
        let ahead = i128::from(
            until.min(mark.saturating_sub(window.end.saturating_sub(window.start)).saturating_add(shape.step)),
        ) - i128::from(following.start);
        if plan.fill.as_ref().is_some_and(|fill| fill.limit.is_none())
            && ahead > (LONGEST_GAP - i128::from(trail.filled)) * i128::from(self.pending.spacing)
        {
            return Err(Error::Data(format!(
                "the gap at {} would be filled with more than {LONGEST_GAP} empty windows; cap it with --fill-limit N, or drop stray times with --where",
                plan.axis.show(window.start)
            )));
        }
        Ok(())
    }
}
