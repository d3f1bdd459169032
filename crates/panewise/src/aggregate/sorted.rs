//! Functions that need all of a column's values: quantiles, `searchK`, `mode` and `nunique`.
//! A pane keeps its values once for all of them, and sorts them when it is complete.

use std::cmp::Reverse;

use arrow_array::{Array, ArrayRef};

use super::catalog::{Family, Stat};
use super::counts::{Counts, distinct};
use super::ranks::{Cut, rank};
use super::{Aggregate, Closing, Rows, Saved, Slot, Step, TRASH, floats, integers, integers_of, lists, unlist};
use crate::Result;
use crate::value::{Bytes, Codec, Value};

pub(super) static SORTED: Family =
    Family::new("values", 0, |setup| match (setup.args[0].clone(), setup.stats.clone()) {
        (codec, stats) if codec.is_word() => Box::new(Sorted::<i64> { codec, stats, bags: vec![], windows: vec![] }),
        (codec, stats) => Box::new(Sorted::<Bytes> { codec, stats, bags: vec![], windows: vec![] }),
    })
    .keeping_values();

#[derive(Clone, Default)]
struct Bag<V> {
    values: Vec<V>,
    nulls: usize,
}

/// What a window gives for one function.
struct Answer<V> {
    /// The number of values, or for `nunique` of distinct ones.
    count: usize,
    /// The value, and for a quantile the one after it.
    values: Option<(V, V)>,
}

fn unique<V>(distinct: usize, nulls: usize, ignore_null: bool) -> Answer<V> {
    Answer { count: distinct + usize::from(nulls > 0 && !ignore_null), values: None }
}

/// The rank that the cut of `stat` follows. A mode with no repeats is the least value.
fn followed_rank(stat: Stat, n: usize) -> Option<usize> {
    if stat == Stat::Mode { Some(0) } else { rank(stat, n) }
}

/// One key's window as it slides.
struct Sliding<V> {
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
    fn new(stats: &[Stat]) -> Self {
        let counted = stats.iter().any(|stat| matches!(stat, Stat::Mode | Stat::Unique { .. }));
        let counts = counted.then(|| Counts::new(stats.contains(&Stat::Mode)));
        Self { ring: vec![], oldest: 0, panes: 0, values: 0, nulls: 0, cuts: vec![], counts }
    }

    fn enter(&mut self, slot: Slot, bags: &[Bag<V>], stats: &[Stat]) {
        if self.panes == self.ring.len() {
            let runs = (self.panes * 2).max(2);
            let mut held = std::mem::replace(&mut self.ring, vec![TRASH; runs]);
            held.rotate_left(self.oldest);
            self.cuts =
                stats.iter().map(|stat| (!matches!(stat, Stat::Unique { .. })).then(|| Cut::new(runs))).collect();
            (self.oldest, self.panes, self.values) = (0, 0, 0);
            held.into_iter().for_each(|slot| self.add_run(slot, bags, stats));
        }
        self.add_run(slot, bags, stats);
        self.nulls += bags[slot as usize].nulls;
        self.counts.iter_mut().for_each(|counts| counts.enter(&bags[slot as usize].values));
    }

    fn add_run(&mut self, slot: Slot, bags: &[Bag<V>], stats: &[Stat]) {
        let (run, values) = ((self.oldest + self.panes) & (self.ring.len() - 1), &bags[slot as usize].values);
        self.ring[run] = slot;
        self.panes += 1;
        self.values += values.len();
        for (cut, &stat) in self.cuts.iter_mut().zip(stats) {
            let wanted = followed_rank(stat, self.values).map_or(self.values, |rank| rank + 1);
            cut.iter_mut().for_each(|cut| cut.enter(run, values, wanted));
        }
    }

    fn leave(&mut self, bags: &[Bag<V>]) {
        let bag = &bags[self.ring[self.oldest] as usize];
        self.cuts.iter_mut().flatten().for_each(|cut| cut.leave(self.oldest));
        self.counts.iter_mut().for_each(|counts| counts.leave(&bag.values));
        self.oldest = (self.oldest + 1) & (self.ring.len() - 1);
        self.panes -= 1;
        self.values -= bag.values.len();
        self.nulls -= bag.nulls;
    }

    fn answer(&mut self, index: usize, stat: Stat, bags: &[Bag<V>]) -> Answer<V> {
        let repeated = match (stat, &mut self.counts) {
            (Stat::Unique { ignore_null }, Some(counts)) => return unique(counts.len(), self.nulls, ignore_null),
            (Stat::Mode, Some(counts)) => counts.repeated_mode().map(|mode| (mode, V::default())),
            _ => None,
        };
        let runs = |run: usize| &bags[self.ring[run] as usize].values[..];
        let values = repeated.or_else(|| self.cuts[index].as_mut()?.select(followed_rank(stat, self.values)?, runs));
        Answer { count: self.values, values }
    }
}

impl<V: Value> Bag<V> {
    fn answer(&mut self, stat: Stat, sorted: bool) -> Answer<V> {
        let count = self.values.len();
        let values = match stat {
            Stat::Unique { ignore_null } => return unique(distinct(&self.values).count(), self.nulls, ignore_null),
            Stat::Mode => distinct(&self.values)
                .min_by_key(|&(_, count)| Reverse(count))
                .map(|(mode, _)| (mode.clone(), V::default())),
            _ => rank(stat, count).map(|rank| {
                if sorted {
                    return (self.values[rank].clone(), self.values[(rank + 1).min(count - 1)].clone());
                }
                let (_, low, above) = self.values.select_nth_unstable(rank);
                (low.clone(), above.iter().min().unwrap_or(low).clone())
            }),
        };
        Answer { count, values }
    }
}

struct Sorted<V> {
    codec: Codec,
    stats: Vec<Stat>,
    bags: Vec<Bag<V>>,
    /// By key.
    windows: Vec<Option<Box<Sliding<V>>>>,
}

impl<V: Value> Sorted<V> {
    fn finish(&self, stat: Stat, answers: &[Answer<V>]) -> Result<ArrayRef> {
        let lows = answers.iter().map(|answer| answer.values.as_ref().map(|(low, _)| low));
        Ok(match stat {
            Stat::Unique { .. } => integers(answers.iter().map(|answer| answer.count as i64)),
            Stat::Quantile(quantile) => {
                let highs = V::collect(answers.iter().map(|answer| answer.values.as_ref().map(|(_, high)| high)));
                let lows = V::collect(lows);
                let rows = answers.iter().zip(integers_of(&lows).iter().zip(integers_of(&highs)));
                floats(rows.map(|(answer, (&low, &high))| {
                    (answer.count > 0)
                        .then(|| quantile.value(answer.count, self.codec.number(low), self.codec.number(high)))
                }))
            }
            _ => self.codec.decode_values(lows)?,
        })
    }
}

impl<V: Value> Aggregate for Sorted<V> {
    fn grow(&mut self, slots: usize) {
        self.bags.resize_with(slots, Bag::default);
    }

    fn add(&mut self, rows: &Rows<'_>) {
        let column = V::column(&rows.args[0]);
        for (row, &slot) in rows.slots.iter().enumerate().filter(|(_, slot)| **slot != TRASH) {
            let bag = &mut self.bags[slot as usize];
            if column.is_valid(row) { bag.values.push(V::own(V::at(column, row))) } else { bag.nulls += 1 }
        }
    }

    fn absorb(&mut self, slot: Slot, later: Slot) {
        if let Ok([bag, later]) = self.bags.get_disjoint_mut([slot as usize, later as usize]) {
            bag.values.extend_from_slice(&later.values);
            bag.nulls += later.nulls;
        }
    }

    fn close(&mut self, closing: &Closing) -> Vec<Result<ArrayRef>> {
        let Self { stats, bags, windows, .. } = self;
        // Selecting beats sorting for up to two ranks.
        let sort_whole = stats.len() > 2 || stats.iter().any(|stat| matches!(stat, Stat::Mode | Stat::Unique { .. }));
        let mut answers: Vec<_> = stats.iter().map(|_| Vec::with_capacity(closing.windows.len())).collect();
        for &step in &closing.steps {
            match step {
                Step::Enter(key, slot) => {
                    bags[slot as usize].values.sort_unstable();
                    windows.resize_with(windows.len().max(key as usize + 1), || None);
                    windows[key as usize].get_or_insert_with(|| Box::new(Sliding::new(stats))).enter(slot, bags, stats);
                }
                Step::Leave(key) => {
                    windows[key as usize].iter_mut().for_each(|window| window.leave(bags));
                    windows[key as usize].take_if(|window| window.panes == 0);
                }
                Step::Sliding(key) => {
                    let mut window = windows.get_mut(key as usize).and_then(Option::as_mut);
                    for (index, (answers, &stat)) in answers.iter_mut().zip(&*stats).enumerate() {
                        answers.push(
                            window
                                .as_mut()
                                .map_or(Answer { count: 0, values: None }, |window| window.answer(index, stat, bags)),
                        );
                    }
                }
                Step::Whole(slot) => {
                    let bag = &mut bags[slot as usize];
                    if sort_whole {
                        bag.values.sort_unstable();
                    }
                    answers
                        .iter_mut()
                        .zip(&*stats)
                        .for_each(|(answers, &stat)| answers.push(bag.answer(stat, sort_whole)));
                }
            }
        }
        self.stats.iter().zip(answers).map(|(&stat, answers)| self.finish(stat, &answers)).collect()
    }

    fn clear(&mut self, slots: &[Slot]) {
        slots.iter().for_each(|&slot| self.bags[slot as usize] = Bag::default());
    }

    fn save(&self, slots: &[Slot]) -> Result<Saved> {
        let bags = || slots.iter().map(|&slot| &self.bags[slot as usize]);
        let values = self.codec.decode_values(bags().flat_map(|bag| &bag.values).map(Some))?;
        Ok(vec![
            ("values", lists(bags().map(|bag| bag.values.len()), values)?),
            ("nulls", integers(bags().map(|bag| bag.nulls as i64))),
        ])
    }

    fn load(&mut self, slots: &[Slot], columns: &[ArrayRef]) -> Result<()> {
        let values = unlist(&columns[0], |values| {
            Ok(self.codec.encode_values::<V>(values)?.into_iter().map(Option::unwrap_or_default).collect())
        })?;
        for ((&slot, values), &nulls) in slots.iter().zip(values).zip(integers_of(&columns[1])) {
            self.bags[slot as usize] = Bag { values, nulls: nulls as usize };
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        let bag = |bag: &Bag<V>| {
            size_of::<Bag<V>>()
                + bag.values.capacity() * size_of::<V>()
                + bag.values.iter().map(V::heap_bytes).sum::<usize>()
        };
        let window = |window: &Sliding<V>| {
            size_of::<Sliding<V>>()
                + window.cuts.iter().flatten().map(Cut::bytes).sum::<usize>()
                + window.counts.as_ref().map_or(0, Counts::bytes)
        };
        self.bags.iter().map(bag).sum::<usize>() + self.windows.iter().flatten().map(|each| window(each)).sum::<usize>()
    }
}
