//! Distinct values in order, each with how often it occurs.
//!
//! They lie in short sorted runs. Finding one takes two binary searches that have no branch to mispredict,
//! where a B-tree's nodes are searched one entry at a time.

use crate::prefetch::prefetch;
use crate::size::allocated;
use crate::value::Value;

/// A run is cut in two at this length, and joined to the next when both together are under half of it.
const LONGEST: usize = 256;

#[derive(Default)]
struct Leaf<V> {
    values: Vec<V>,
    counts: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Multiset<V> {
    /// None is empty.
    runs: Vec<Leaf<V>>,
    /// Between each two runs, a value that is greater than those of the first and at most those of the second.
    bounds: Vec<V>,
}

impl<V: Value> Multiset<V> {
    /// The run in which `value` belongs, and how many of that run's values are less.
    #[inline(always)]
    fn find(&self, value: &V) -> (usize, usize) {
        let run = self.bounds.partition_point(|bound| bound <= value);
        (run, self.runs.get(run).map_or(0, |run| run.values.partition_point(|other| other < value)))
    }

    #[inline]
    pub fn add(&mut self, value: &V, times: usize) {
        let (index, at) = self.find(value);
        if self.runs.is_empty() {
            self.runs.push(Leaf::default());
        }
        let Leaf { values, counts } = &mut self.runs[index];
        if values.get(at) == Some(value) {
            counts[at] += times;
            return;
        }
        values.insert(at, value.clone());
        counts.insert(at, times);
        if values.len() >= LONGEST {
            let upper = Leaf { values: values.split_off(LONGEST / 2), counts: counts.split_off(LONGEST / 2) };
            self.bounds.insert(index, upper.values[0].clone());
            self.runs.insert(index + 1, upper);
        }
    }

    /// Takes out a value that was added.
    #[inline]
    pub fn remove(&mut self, value: &V) {
        let (index, at) = self.find(value);
        let Leaf { values, counts } = &mut self.runs[index];
        counts[at] -= 1;
        if counts[at] > 0 {
            return;
        }
        values.remove(at);
        counts.remove(at);
        let length = values.len();
        if self.runs.get(index + 1).is_some_and(|next| length == 0 || length + next.values.len() < LONGEST / 2) {
            let Leaf { mut values, mut counts } = self.runs.remove(index + 1);
            self.runs[index].values.append(&mut values);
            self.runs[index].counts.append(&mut counts);
            self.bounds.remove(index);
        } else if length == 0 {
            self.runs.pop();
            self.bounds.pop();
        }
    }

    /// The values from `value` on, in order.
    #[inline]
    pub fn from(&self, value: &V) -> impl Iterator<Item = (&V, usize)> + use<'_, V> {
        let (index, mut at) = self.find(value);
        self.runs[index..].iter().flat_map(move |run| {
            let first = std::mem::take(&mut at);
            run.values[first..].iter().zip(run.counts[first..].iter().copied())
        })
    }

    /// The values that are less than `value`, greatest first.
    #[inline]
    pub fn below(&self, value: &V) -> impl Iterator<Item = (&V, usize)> + use<'_, V> {
        let (index, at) = self.find(value);
        let mut end = Some(at);
        self.runs.iter().take(index + 1).rev().flat_map(move |run| {
            let end = end.take().unwrap_or(run.values.len());
            run.values[..end].iter().zip(run.counts[..end].iter().copied()).rev()
        })
    }

    /// Asks for the values of a small set, or a search would wait for each line in turn.
    #[inline]
    pub fn prefetch(&self) {
        prefetch(self.bounds.first());
        for run in self.runs.iter().filter(|_| self.runs.len() <= 2) {
            for line in run.values.chunks(64 / size_of::<V>()) {
                prefetch(line.first());
            }
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&V, usize)> {
        self.runs.iter().flat_map(|run| run.values.iter().zip(run.counts.iter().copied()))
    }

    pub fn least(&self) -> Option<&V> {
        self.runs.first()?.values.first()
    }

    pub fn bytes(&self) -> usize {
        let run = |run: &Leaf<V>| {
            let owned: usize = run.values.iter().map(V::heap_bytes).sum();
            allocated::<V>(run.values.capacity()) + allocated::<usize>(run.counts.capacity()) + owned
        };
        let lists = allocated::<Leaf<V>>(self.runs.capacity()) + allocated::<V>(self.bounds.capacity());
        lists + self.runs.iter().map(run).sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_sorted_list_as_it_grows_and_shrinks() {
        let rng = &mut fastrand::Rng::with_seed(3);
        let mut set = Multiset::default();
        let mut list = Vec::<i64>::new();
        let spelled_out = |(value, count): (&i64, usize)| vec![*value; count];
        for step in 0..12_000 {
            if list.is_empty() || rng.u8(..10) < if step / 3000 % 2 == 0 { 9 } else { 1 } {
                let value = rng.i64(0..4000);
                list.insert(list.partition_point(|other| *other < value), value);
                set.add(&value, 1);
            } else {
                set.remove(&list.remove(if step % 2 == 0 { list.len() - 1 } else { rng.usize(..list.len()) }));
            }
            if step % 50 == 0 {
                let cut = rng.i64(0..4000);
                let mut all: Vec<_> = set.below(&cut).flat_map(spelled_out).collect();
                assert_eq!(all.len(), list.partition_point(|other| *other < cut));
                all.reverse();
                all.extend(set.from(&cut).flat_map(spelled_out));
                assert_eq!((&all, set.least()), (&list, list.first()));
            }
        }
    }
}
