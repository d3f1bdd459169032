//! Values by rank: finding one among sorted panes.

use super::function::Stat;
use crate::value::Value;

/// The rank, from 0, that `stat` reads among `n` values.
pub(super) fn rank(stat: Stat, n: usize) -> Option<usize> {
    match stat {
        Stat::Quantile(quantile) if n > 0 => Some(quantile.rank(n)),
        Stat::Kth(k) if k <= n => Some(k - 1),
        _ => None,
    }
}

/// The value at `rank` among all the values of some sorted runs. Each round halves the longest run.
pub(super) fn select<V: Value>(mut runs: Vec<&[V]>, mut rank: usize) -> Option<&V> {
    loop {
        let longest = *runs.iter().max_by_key(|run| run.len())?;
        let pivot = longest.get(longest.len() / 2)?;
        let below = |run: &[V]| run.partition_point(|value| value < pivot);
        let up_to = |run: &[V]| run.partition_point(|value| value <= pivot);
        if rank < runs.iter().map(|run| below(run)).sum() {
            for run in &mut runs {
                *run = &run[..below(run)];
            }
            continue;
        }
        let Some(beyond) = rank.checked_sub(runs.iter().map(|run| up_to(run)).sum()) else { return Some(pivot) };
        rank = beyond;
        for run in &mut runs {
            *run = &run[up_to(run)..];
        }
    }
}

/// The best of one value for each run, in a tree that takes a change in logarithmic time.
#[derive(Default)]
struct Tournament<V, const GREATEST: bool> {
    nodes: Vec<(V, u32)>,
}

const NO_RUN: u32 = u32::MAX;

impl<V: Value, const GREATEST: bool> Tournament<V, GREATEST> {
    fn best(&self) -> Option<(&V, usize)> {
        self.nodes.get(1).filter(|(_, run)| *run != NO_RUN).map(|(value, run)| (value, *run as usize))
    }

    #[inline]
    fn set(&mut self, run: usize, value: Option<&V>) {
        let mut node = self.nodes.len() / 2 + run;
        self.nodes[node] = value.map_or((V::default(), NO_RUN), |value| (value.clone(), run as u32));
        while node > 1 {
            let own = &self.nodes[node];
            let other = &self.nodes[node ^ 1];
            let better = if GREATEST { other.0 > own.0 } else { other.0 < own.0 };
            let winner = node ^ usize::from((other.1 != NO_RUN) & (better | (own.1 == NO_RUN)));
            node /= 2;
            if self.nodes[node] == self.nodes[winner] {
                break;
            }
            self.nodes[node] = self.nodes[winner].clone();
        }
    }
}

/// A cut through sorted runs, with no value below it greater than any above it.
///
/// From one window to the next the wanted rank moves by at most the rows that came and went, and
/// the cut follows it a value at a time. So the cost grows only with the logarithm of the overlap.
#[derive(Default)]
pub(super) struct Cut<V> {
    /// How many values of each run are below.
    taken: Vec<usize>,
    below: usize,
    lows: Tournament<V, true>,
    highs: Tournament<V, false>,
}

impl<V: Value> Cut<V> {
    /// An empty cut for `runs` runs, a power of two.
    pub fn new(runs: usize) -> Self {
        let nodes = vec![(V::default(), NO_RUN); 2 * runs];
        Self { taken: vec![0; runs], below: 0, lows: Tournament { nodes: nodes.clone() }, highs: Tournament { nodes } }
    }

    #[inline]
    fn place(&mut self, run: usize, values: &[V], taken: usize) {
        self.below = self.below + taken - std::mem::replace(&mut self.taken[run], taken);
        self.lows.set(run, values[..taken].last());
        self.highs.set(run, values.get(taken));
    }

    /// Adds a run, cutting it as near as the others allow to where `wanted` values are below.
    pub fn enter(&mut self, run: usize, values: &[V], wanted: usize) {
        let least = self.lows.best().map_or(0, |(low, _)| values.partition_point(|value| value < low));
        let most = self.highs.best().map_or(values.len(), |(high, _)| values.partition_point(|value| value <= high));
        self.place(run, values, wanted.saturating_sub(self.below).clamp(least, most));
    }

    pub fn leave(&mut self, run: usize) {
        self.place(run, &[], 0);
    }

    /// The values at `rank` and at the next, if there is one.
    pub fn select<'a>(&mut self, rank: usize, runs: impl Fn(usize) -> &'a [V]) -> Option<(V, V)> {
        while self.below <= rank {
            let (_, run) = self.highs.best()?;
            self.place(run, runs(run), self.taken[run] + 1);
        }
        while self.below > rank + 1 {
            let (_, run) = self.lows.best()?;
            self.place(run, runs(run), self.taken[run] - 1);
        }
        let (low, _) = self.lows.best()?;
        Some((low.clone(), self.highs.best().map_or(low, |(high, _)| high).clone()))
    }

    pub fn bytes(&self) -> usize {
        self.taken.len() * (size_of::<usize>() + 4 * size_of::<(V, u32)>())
    }
}
