//! Order statistics and counts of one key's window as it slides over sorted panes.

use super::counts::Counts;
use super::function::Stat;
use super::ranks::{Cut, rank};
use super::state::{Slot, TRASH};
use crate::value::Value;

/// What a window gives for one function.
#[derive(Clone)]
pub(super) struct Answer<V> {
    /// The number of values, or for `nunique` of distinct ones.
    pub count: usize,
    /// The value, and for a quantile the one after it.
    pub values: Option<(V, V)>,
}

impl<V: Default> Answer<V> {
    pub const NONE: Self = Self { count: 0, values: None };

    pub fn unique(distinct: usize, nulls: usize, ignore_null: bool) -> Self {
        Self { count: distinct + usize::from(nulls > 0 && !ignore_null), values: None }
    }

    pub fn mode(count: usize, mode: Option<V>) -> Self {
        Self { count, values: mode.map(|mode| (mode, V::default())) }
    }
}

/// The counts that `stats` need, if any does.
pub(super) fn counts_for<V: Value>(stats: &[Stat]) -> Option<Counts<V>> {
    let is_counted = stats.iter().any(|stat| matches!(stat, Stat::Mode | Stat::Unique { .. }));
    is_counted.then(|| Counts::new(stats.contains(&Stat::Mode)))
}

/// The rank that the cut of `stat` follows. A mode with no repeats is the least value.
fn followed_rank(stat: Stat, n: usize) -> Option<usize> {
    if stat == Stat::Mode { Some(0) } else { rank(stat, n) }
}

/// The panes' values, by slot.
pub(super) trait Panes<V> {
    fn sorted(&self, slot: Slot) -> &[V];
    fn nulls(&self, slot: Slot) -> usize;
}

pub(super) struct Sliding<V> {
    /// The panes, in a ring whose length is a power of two.
    ring: Vec<Slot>,
    oldest: usize,
    panes: usize,
    values: usize,
    nulls: usize,
    /// One for each function; `nunique` needs none.
    cuts: Vec<Option<Cut<V>>>,
    counts: Option<Counts<V>>,
}

impl<V: Value> Sliding<V> {
    pub fn new(stats: &[Stat]) -> Self {
        Self { ring: vec![], oldest: 0, panes: 0, values: 0, nulls: 0, cuts: vec![], counts: counts_for(stats) }
    }

    pub fn is_empty(&self) -> bool {
        self.panes == 0
    }

    pub fn enter(&mut self, slot: Slot, panes: &impl Panes<V>, stats: &[Stat]) {
        if self.panes == self.ring.len() {
            self.double(panes, stats);
        }
        self.add_run(slot, panes.sorted(slot), stats);
        self.nulls += panes.nulls(slot);
        if let Some(counts) = &mut self.counts {
            counts.enter(panes.sorted(slot));
        }
    }

    fn double(&mut self, panes: &impl Panes<V>, stats: &[Stat]) {
        let runs = (self.panes * 2).max(2);
        let mut held = std::mem::replace(&mut self.ring, vec![TRASH; runs]);
        held.rotate_left(self.oldest);
        self.cuts = stats.iter().map(|stat| (!matches!(stat, Stat::Unique { .. })).then(|| Cut::new(runs))).collect();
        self.oldest = 0;
        self.panes = 0;
        self.values = 0;
        for slot in held {
            self.add_run(slot, panes.sorted(slot), stats);
        }
    }

    fn add_run(&mut self, slot: Slot, values: &[V], stats: &[Stat]) {
        let run = (self.oldest + self.panes) & (self.ring.len() - 1);
        self.ring[run] = slot;
        self.panes += 1;
        self.values += values.len();
        for (cut, &stat) in self.cuts.iter_mut().zip(stats) {
            let wanted = followed_rank(stat, self.values).map_or(self.values, |rank| rank + 1);
            if let Some(cut) = cut {
                cut.enter(run, values, wanted);
            }
        }
    }

    pub fn leave(&mut self, panes: &impl Panes<V>) {
        let slot = self.ring[self.oldest];
        for cut in self.cuts.iter_mut().flatten() {
            cut.leave(self.oldest);
        }
        if let Some(counts) = &mut self.counts {
            counts.leave(panes.sorted(slot));
        }
        self.oldest = (self.oldest + 1) & (self.ring.len() - 1);
        self.panes -= 1;
        self.values -= panes.sorted(slot).len();
        self.nulls -= panes.nulls(slot);
    }

    /// The answer for `stat`, which is at `index` among the functions.
    pub fn answer(&mut self, index: usize, stat: Stat, panes: &impl Panes<V>) -> Answer<V> {
        let repeated = match (stat, &mut self.counts) {
            (Stat::Unique { ignore_null }, Some(counts)) => {
                return Answer::unique(counts.len(), self.nulls, ignore_null);
            }
            (Stat::Mode, Some(counts)) => counts.repeated_mode(),
            _ => None,
        };
        if repeated.is_some() {
            return Answer::mode(self.values, repeated);
        }
        let runs = |run: usize| panes.sorted(self.ring[run]);
        let cut_and_rank = self.cuts[index].as_mut().zip(followed_rank(stat, self.values));
        Answer { count: self.values, values: cut_and_rank.and_then(|(cut, rank)| cut.select(rank, runs)) }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.cuts.iter().flatten().map(Cut::bytes).sum::<usize>()
            + self.counts.as_ref().map_or(0, Counts::bytes)
    }
}
