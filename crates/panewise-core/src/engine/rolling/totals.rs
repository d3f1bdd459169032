//! A step of running totals, as in an as-of join: one scan over events and answers, with one state for each key.
//!
//! Each row is linked to the latest total of its key, so nothing is sorted, and no event is kept. An answer is the
//! merge of two slots, and some rows begin a new one:
//!
//! ```text
//! one key's rows       e  e  A  e  e  e  A  e
//! where sums round     1  2     3  4  5     6    Each event does, so the bits do not depend on the probes.
//! where none does      0  0  1  1  1  1  2  2    Each answer does, and events are added to the latest.
//! ```

use std::borrow::Cow;

use super::sweep::EMPTY;
use super::work::Arrivals;
use crate::aggregate::{Merge, Slot};
use crate::key::KeyId;

/// What a step of totals is given besides the events.
pub(super) struct Questions<'a> {
    /// The key of each answer, and the first of the step's rows that comes after it.
    pub keys: &'a [KeyId],
    pub before: &'a [u32],
    /// The first scratch slot that rows may begin, and that of the first answer.
    pub first_new: Slot,
    pub first_answer: Slot,
}

#[derive(Clone, Copy)]
struct Total {
    /// The slot that a row has begun last, or else `home`.
    latest: Slot,
    /// Where all of the key's events are between two steps.
    home: Slot,
    /// Whether a scan has had any.
    has_events: bool,
}

pub(super) struct Totals {
    /// Whether each event begins a slot, and not each answer.
    rounds: bool,
    /// By key.
    totals: Vec<Total>,
}

impl Totals {
    pub fn new(rounds: bool) -> Self {
        Self { rounds, totals: vec![] }
    }

    /// Adds the next keys, which have these slots of their own.
    pub fn extend(&mut self, homes: &[Slot]) {
        self.totals.extend(homes.iter().map(|&home| Total { latest: home, home, has_events: false }));
    }

    pub fn has_events(&self, key: KeyId) -> bool {
        self.totals[key as usize].has_events
    }

    pub fn forget(&mut self, key: KeyId) {
        self.totals[key as usize].has_events = false;
    }

    /// How many slots the rows of a step begin, if it has so many events and answers.
    pub fn count(&self, events: usize, answers: usize) -> usize {
        if self.rounds { events } else { answers }
    }

    /// Gives the slot of each event, and adds to `merges`.
    pub fn scan(&mut self, events: &Arrivals<'_>, questions: &Questions<'_>, merges: &mut Vec<Merge>) -> Vec<Slot> {
        let rows: Cow<'_, [u32]> = events.rows.map_or_else(|| (0..events.len() as u32).collect(), Cow::from);
        let &Questions { first_new, first_answer, .. } = questions;
        if self.rounds {
            let links = link::<true>(&mut self.totals, events.row_keys, &rows, questions);
            let new = first_new..first_new + events.len() as Slot;
            merges.extend(new.clone().zip(links.of_events).map(|(to, earlier)| Merge { to, earlier, later: to }));
            let copy = |to, latest| Merge { to, earlier: EMPTY, later: latest };
            merges.extend((first_answer..).zip(links.of_answers).map(|(to, latest)| copy(to, latest)));
            self.bring_home(&events.keys(), merges, copy);
            return new.collect();
        }
        let links = link::<false>(&mut self.totals, events.row_keys, &rows, questions);
        // The answer that began a slot has all that came before it.
        let before = |slot: Slot| if slot >= first_new { slot - first_new + first_answer } else { EMPTY };
        let total = |to, latest| Merge { to, earlier: before(latest), later: latest };
        merges.extend((first_answer..).zip(links.of_answers).map(|(to, latest)| total(to, latest)));
        self.bring_home(questions.keys, merges, total);
        links.of_events
    }

    /// Ends a step for the `keys` that began slots. `total` puts all up to a key's latest slot into another.
    fn bring_home(&mut self, keys: &[KeyId], merges: &mut Vec<Merge>, total: impl Fn(Slot, Slot) -> Merge) {
        for &key in keys {
            let own = &mut self.totals[key as usize];
            if own.latest != own.home {
                merges.push(total(own.home, own.latest));
                own.latest = own.home;
            }
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.totals[..])
    }
}

/// For each event and each answer, the latest slot of its key before it.
struct Links {
    of_events: Vec<Slot>,
    of_answers: Vec<Slot>,
}

/// The events are `rows` of a step whose rows have `keys`.
#[inline(never)]
fn link<const ROUNDS: bool>(totals: &mut [Total], keys: &[KeyId], rows: &[u32], questions: &Questions<'_>) -> Links {
    let first_new = questions.first_new;
    let mut of_events = vec![EMPTY; rows.len()];
    let mut of_answers = vec![EMPTY; questions.keys.len()];
    let mut place = 0;
    let mut link_events = |totals: &mut [Total], before: u32| {
        while place < rows.len() && rows[place] < before {
            let total = &mut totals[keys[rows[place] as usize] as usize];
            of_events[place] = total.latest;
            total.has_events = true;
            if ROUNDS {
                total.latest = first_new + place as Slot;
            }
            place += 1;
        }
    };
    for (answer, ((&key, &before), link)) in
        questions.keys.iter().zip(questions.before).zip(&mut of_answers).enumerate()
    {
        link_events(totals, before);
        let total = &mut totals[key as usize];
        *link = total.latest;
        if !ROUNDS {
            total.latest = first_new + answer as Slot;
        }
    }
    link_events(totals, u32::MAX);
    Links { of_events, of_answers }
}
