//! Events and answers in order of key, so that each key's state is fetched once for all of its own.

use std::ops::Range;

use crate::key::KeyId;

/// One key's share of the grouped events, and of the grouped answers.
pub(super) struct Group {
    pub key: KeyId,
    pub events: Range<usize>,
    pub answers: Range<usize>,
}

pub(super) struct Groups {
    pub groups: Vec<Group>,
    /// For each place among the grouped events, the event's row. A key's keep their order.
    pub event_rows: Vec<u32>,
    /// For each answer, its place among the grouped ones.
    pub answer_places: Vec<u32>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Counts {
    events: u32,
    answers: u32,
}

/// A counting sort whose cost follows the rows, and not the keys that there are.
#[derive(Default)]
pub(super) struct Grouper {
    /// By key. All are zero between two sorts.
    counts: Vec<Counts>,
}

impl Grouper {
    pub fn grow(&mut self, keys: usize) {
        self.counts.resize(keys, Counts::default());
    }

    /// `keys` has the key of each row, and `answers` that of each answer.
    pub fn group(&mut self, event_rows: &[u32], keys: &[KeyId], answers: &[KeyId]) -> Groups {
        let counts = &mut self.counts[..];
        let mut seen = vec![];
        let mut count = |key: KeyId, add: fn(&mut Counts)| {
            let own = &mut counts[key as usize];
            if *own == Counts::default() {
                seen.push(key);
            }
            add(own);
        };
        event_rows.iter().for_each(|&row| count(keys[row as usize], |own| own.events += 1));
        answers.iter().for_each(|&key| count(key, |own| own.answers += 1));

        // From here on, a key's counts are its next places.
        let mut next = Counts::default();
        let group = |&key: &KeyId| {
            let first = next;
            let own = std::mem::replace(&mut counts[key as usize], next);
            next = Counts { events: first.events + own.events, answers: first.answers + own.answers };
            let events = first.events as usize..next.events as usize;
            let answers = first.answers as usize..next.answers as usize;
            Group { key, events, answers }
        };
        let groups = seen.iter().map(group).collect();
        let mut grouped = vec![0; event_rows.len()];
        for &row in event_rows {
            let place = &mut counts[keys[row as usize] as usize].events;
            grouped[*place as usize] = row;
            *place += 1;
        }
        let place = |&key: &KeyId| {
            counts[key as usize].answers += 1;
            counts[key as usize].answers - 1
        };
        let answer_places = answers.iter().map(place).collect();
        seen.iter().for_each(|&key| counts[key as usize] = Counts::default());
        Groups { groups, event_rows: grouped, answer_places }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.counts[..])
    }
}
