//! Whose window closes next: that of a key whose own row has closed it, or one that the stream has.

use std::collections::VecDeque;

use super::sealed::List;
use super::sequence::{Due, Sequence};
use super::ties::Ties;
use crate::engine::agenda::{Agenda, Deadline};
use crate::engine::round::{Cause, Round};
use crate::key::KeyId;
use crate::prefetch::AHEAD;
use crate::watermark::NEVER;
use crate::window::{Window, Windower};

/// A row has moved its key's watermark to `mark`.
#[derive(Clone, Copy)]
struct Advance {
    row: u64,
    key: KeyId,
    mark: i64,
}

pub(super) struct Schedule {
    advances: VecDeque<Advance>,
    /// Each key's next window, for the stream's watermark.
    windows: Agenda,
    /// The gaps that wait, for the same.
    gaps: Agenda,
}

impl Schedule {
    pub fn new() -> Self {
        Self { advances: VecDeque::new(), windows: Agenda::new(), gaps: Agenda::new() }
    }

    /// Notes that `row` took its key's own watermark to `mark`.
    #[inline]
    pub fn advance(&mut self, key: KeyId, mark: i64, row: u64) {
        self.advances.push_back(Advance { row, key, mark });
    }

    /// How many of those wait.
    pub fn advances(&self) -> usize {
        self.advances.len()
    }

    pub fn sort(&mut self) {
        self.advances.make_contiguous().sort_by_key(|advance| advance.row);
    }

    /// Is told that the key's next window may be sooner than was known.
    pub fn announce(&mut self, key: KeyId, sequence: &Sequence, ties: &Ties, windower: &mut Windower) {
        if self.windows.is_listening()
            && let Some(next) = sequence.next_for_stream(key, ties, windower)
        {
            self.windows.note(next.into());
        }
        self.announce_gap(key, sequence, ties, windower);
    }

    #[inline]
    pub fn announce_gap(&mut self, key: KeyId, sequence: &Sequence, ties: &Ties, windower: &mut Windower) {
        if self.gaps.is_listening()
            && let Some(deadline) = sequence.gap_deadline(key, ties, windower)
        {
            self.gaps.note(deadline);
        }
    }

    /// Is told that every key's next window may have changed.
    pub fn reset(&mut self) {
        self.windows.reset();
        self.gaps.reset();
    }

    /// The window to output next, for a stream's watermark of `mark`.
    #[inline(always)]
    pub fn next_due(
        &mut self,
        round: &Round,
        mark: i64,
        sequence: &mut Sequence,
        ties: &Ties,
        windower: &mut Windower,
    ) -> Option<Due> {
        loop {
            let mut first = self.due_by_row(sequence, ties, windower);
            if mark == NEVER {
                return first;
            }
            let soonest = self.windows.first(
                mark,
                sequence.key_limit(),
                #[inline(always)]
                |key| sequence.next_for_stream(key, ties, windower),
            );
            if let Some(next) = soonest {
                sequence.prefetch([self.windows.upcoming(AHEAD / 2), self.windows.upcoming(AHEAD)], List::oldest);
                let cause = round.cause_by_stream(Deadline::from(next).end);
                if let Some(by_stream) = sequence.due(next, mark, cause, windower)
                    && first.is_none_or(|first| by_stream.order < first.order)
                {
                    first = Some(by_stream);
                }
            }
            if !sequence.has_gaps() {
                return first;
            }
            // A gap stops waiting once the stream has passed its end, unless the next output has an earlier cause.
            // Its windows are then in order of their own ends among those of its cause.
            let gap = self.gaps.first(mark, sequence.key_limit(), |key| sequence.gap_deadline(key, ties, windower));
            let gap = gap.map(|gap| (gap.key, round.cause_by_stream(gap.end)));
            let Some((key, cause)) = gap.filter(|(_, cause)| first.is_none_or(|first| *cause <= first.order.cause))
            else {
                return first;
            };
            sequence.release_gap(key, cause);
            self.announce(key, sequence, ties, windower);
        }
    }

    /// Is told that `due` has been output. Its key's next window is `following`, or a later one.
    #[inline(always)]
    pub fn pass(&mut self, due: &Due, following: Window) {
        self.windows.postpone(due.key(), following.end);
    }

    /// The first window that a key's own row has closed.
    #[inline(always)]
    fn due_by_row(&mut self, sequence: &mut Sequence, ties: &Ties, windower: &mut Windower) -> Option<Due> {
        while let Some(&Advance { row, key, mark }) = self.advances.front() {
            if let Some(next) = sequence.next(key, ties, windower)
                && let due @ Some(_) = sequence.due(next, mark, Cause::closing(row), windower)
            {
                return due;
            }
            self.advances.pop_front();
            let upcoming = |ahead: usize| self.advances.get(ahead).map(|advance| advance.key);
            sequence.prefetch([upcoming(AHEAD / 2), upcoming(AHEAD)], List::oldest);
            if sequence.end_lead_in(key) {
                self.announce(key, sequence, ties, windower);
            }
        }
        None
    }

    pub fn bytes(&self) -> usize {
        self.advances.capacity() * size_of::<Advance>() + self.windows.bytes() + self.gaps.bytes()
    }
}
