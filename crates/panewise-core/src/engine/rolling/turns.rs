//! A step's events and answers, grouped by key: a counting sort whose cost follows the rows, and not the keys.

use crate::key::KeyId;

/// One key's share of a step. Each list is in the order that its rows had.
pub(super) struct Share<'a> {
    pub key: KeyId,
    /// Places among the step's events.
    pub events: &'a [u32],
    /// Rows of the step's output.
    pub answers: &'a [u32],
}

/// Each pair has one for the events, and then one for the answers.
#[derive(Default)]
pub(super) struct Turns {
    /// The keys that get a turn, in order.
    keys: Vec<KeyId>,
    /// By key: its counts, and then where its rows start. They are 0 between two sorts.
    tallies: Vec<[u32; 2]>,
    /// By turn: where its rows start. A last one has their end.
    starts: Vec<[u32; 2]>,
    /// For each row, how many of its key's came before it.
    ranks: [Vec<u32>; 2],
    rows: [Vec<u32>; 2],
}

impl Turns {
    pub fn grow(&mut self, keys: usize) {
        self.tallies.resize(keys, [0; 2]);
    }

    /// Gives a turn to each key of `events` and `answers`.
    #[inline(never)]
    pub fn sort(&mut self, events: &[KeyId], answers: &[KeyId]) {
        let tallies = &mut self.tallies[..];
        self.keys.clear();
        // A store to a place that was just counted would hold up the next rows, so counting has a pass of its own.
        for (side, (keys, ranks)) in [events, answers].into_iter().zip(&mut self.ranks).enumerate() {
            ranks.resize(keys.len(), 0);
            for (&key, rank) in keys.iter().zip(ranks) {
                let tally = &mut tallies[key as usize];
                if tally[0] | tally[1] == 0 {
                    self.keys.push(key);
                }
                *rank = tally[side];
                tally[side] += 1;
            }
        }

        let mut next = [0; 2];
        self.starts.clear();
        for &key in &self.keys {
            self.starts.push(next);
            let [events, answers] = std::mem::replace(&mut tallies[key as usize], next);
            next = [next[0] + events, next[1] + answers];
        }
        self.starts.push(next);

        for (side, (keys, rows)) in [events, answers].into_iter().zip(&mut self.rows).enumerate() {
            rows.resize(keys.len(), 0);
            let rows = &mut rows[..];
            for ((row, &key), rank) in (0..).zip(keys).zip(&self.ranks[side]) {
                rows[(tallies[key as usize][side] + rank) as usize] = row;
            }
        }
        for &key in &self.keys {
            tallies[key as usize] = [0; 2];
        }
    }

    pub fn keys(&self) -> &[KeyId] {
        &self.keys
    }

    /// The places of the events, by turn.
    pub fn events(&self) -> &[u32] {
        &self.rows[0]
    }

    pub fn shares(&self) -> impl Iterator<Item = Share<'_>> {
        self.keys.iter().zip(self.starts.windows(2)).map(|(&key, bounds)| {
            let own = |side: usize| &self.rows[side][bounds[0][side] as usize..bounds[1][side] as usize];
            Share { key, events: own(0), answers: own(1) }
        })
    }

    /// The bytes that it holds for the keys.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.tallies[..])
    }
}
