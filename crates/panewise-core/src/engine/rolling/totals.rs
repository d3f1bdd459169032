//! A step of running totals, as in an as-of join: one scan over events and answers, with one state for each key.
//!
//! Each row is linked to the latest total of its key, so nothing is sorted, and no event is kept. Some rows begin a
//! new total, which is the one before it and its own events:
//!
//! ```text
//! one key's rows       e  e  A  e  e  e  A  e
//! where sums round     1  2     3  4  5     6    Each event does, so the bits do not depend on the probes.
//! where none does      0  0  1  1  1  1  2  2    Each answer does, and events are added to the latest.
//! ```

use std::hint::select_unpredictable;

use super::sweep::EMPTY;
use super::work::Arrivals;
use crate::aggregate::{Merge, Slot};
use crate::key::KeyId;

/// What a scan is given besides the events.
pub(super) struct Scan<'a> {
    /// The key of each answer, and how many events come before it.
    pub answers: &'a [KeyId],
    pub events_before: &'a [u32],
    /// The scratch slot of the first new total, and that of the first answer.
    pub first_total: Slot,
    pub first_answer: Slot,
}

pub(super) struct Totals {
    /// Whether each event begins a total, and not each answer.
    rounds: bool,
    /// By key: the slot of its latest total. Between steps, that is its prefix.
    latest: Vec<Slot>,
}

impl Totals {
    pub fn new(rounds: bool) -> Self {
        Self { rounds, latest: vec![] }
    }

    /// Adds the next keys.
    pub fn extend(&mut self, prefixes: &[Slot]) {
        self.latest.extend(prefixes);
    }

    /// How many totals a step of so many events and answers begins.
    pub fn count(&self, events: usize, answers: usize) -> usize {
        if self.rounds { events } else { answers }
    }

    /// Gives the slot of each event, and adds to `merges`. `prefix_of` gives a key's own slot.
    #[inline(never)]
    pub fn scan(
        &mut self,
        events: &Arrivals<'_>,
        scan: &Scan<'_>,
        merges: &mut Vec<Merge>,
        prefix_of: impl Fn(KeyId) -> Slot,
    ) -> Vec<Slot> {
        let [of_events, of_answers] = self.link(events.keys, scan);
        let (keys, earlier) = if self.rounds { (events.keys, &of_events) } else { (scan.answers, &of_answers) };
        let totals = scan.first_total..scan.first_total + keys.len() as Slot;
        merges.extend(totals.clone().zip(earlier).map(|(to, &earlier)| Merge { to, earlier, later: to }));
        merges.extend(of_answers.iter().zip(scan.first_answer..).map(|(&later, to)| Merge {
            to,
            earlier: EMPTY,
            later,
        }));
        for (total, &key) in totals.clone().zip(keys) {
            let latest = &mut self.latest[key as usize];
            if *latest == total {
                *latest = prefix_of(key);
                merges.push(Merge { to: *latest, earlier: EMPTY, later: total });
            }
        }
        if self.rounds { totals.collect() } else { of_events }
    }

    /// For each event and each answer, the latest total of its key before it.
    fn link(&mut self, events: &[KeyId], scan: &Scan<'_>) -> [Vec<Slot>; 2] {
        let mut are_answers = vec![false; events.len() + scan.answers.len()];
        for (row, &before) in scan.events_before.iter().enumerate() {
            are_answers[row + before as usize] = true;
        }
        // Whether an event or an answer is next cannot be predicted. So each row is read and written as both, and
        // the lists have one more place for that.
        let keys = [events, scan.answers].map(|keys| [keys, &[0]].concat());
        let mut found = keys.each_ref().map(|keys| vec![EMPTY; keys.len()]);
        let [event_keys, answer_keys] = keys.each_ref().map(|keys| &keys[..]);
        let [of_events, of_answers] = &mut found;
        let of_events = &mut of_events[..event_keys.len()];
        let of_answers = &mut of_answers[..answer_keys.len()];
        let latest = &mut self.latest[..];
        let mut answer = 0;
        let mut next_total = scan.first_total;
        for (row, &is_answer) in are_answers.iter().enumerate() {
            let event = row - answer;
            let own = &mut latest[select_unpredictable(is_answer, answer_keys[answer], event_keys[event]) as usize];
            let total = *own;
            let begins_total = is_answer != self.rounds;
            *own = select_unpredictable(begins_total, next_total, total);
            of_events[event] = total;
            of_answers[answer] = total;
            next_total += Slot::from(begins_total);
            answer += usize::from(is_answer);
        }
        for list in &mut found {
            list.pop();
        }
        found
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.latest[..])
    }
}
