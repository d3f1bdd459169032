//! Functions that need all of a column's values: quantiles, `searchK`, `mode` and `nunique`.
//! A pane keeps its values once for all of them, and sorts them when it is complete. For `nunique` alone, it drops
//! those that repeat whenever its list is full.

use std::cmp::Reverse;
use std::mem::take;

use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use hashbrown::{HashMap, HashSet};

use super::columns::{floats, integers, integers_of, lists, unlist};
use super::counts::{Counts, distinct};
use super::function::{Call, Family, Form, Function, Request, Setup, Stat};
use super::kept::{Event, Kept, Reader};
use super::quantile::Quantile;
use super::ranks::{rank, select};
use super::sliding::{Answer, Panes, Sliding, counts_for};
use super::state::{Aggregate, Closing, Join, Pane, Roller, Rows, Saved, Slot, Step, TRASH, pour};
use super::tally::Tally;
use crate::Result;
use crate::error::refuse;
use crate::value::{Bytes, Codec, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("med", "x", "The exact median", |call| quantile(call, Quantile::parse("0.5", 1, None)?))
        .also(&["median"]),
    Function::new(
        "quantile",
        "x, q[, how]",
        "The exact quantile for q from 0 to 1; how is linear, lower, higher, midpoint or nearest",
        |call| stated_quantile(call, 1),
    )
    .also(&["quantile_cont", "percentile_cont"]),
    Function::new(
        "percentile",
        "x, p[, how]",
        "The exact percentile for p from 0 to 100; how is as for quantile",
        |call| stated_quantile(call, 100),
    ),
    Function::new("searchk", "x, k", "The k-th smallest value, from 1", |call| {
        match call.constant(1).and_then(|k| k.parse().ok()) {
            Some(k @ 1..) => call.compared(&SORTED, Stat::Kth(k)),
            _ => refuse!("searchK(x, k) needs a constant k of 1 or more"),
        }
    }),
    Function::new("mode", "x", "The most frequent value; the smallest on ties", |call| {
        call.compared(&SORTED, Stat::Mode)
    }),
    Function::new("nunique", "x[, ignore_null]", "The number of distinct values; null is one unless ignored", |call| {
        match call.constant(1).map_or(Ok(false), |flag| flag.parse()) {
            Ok(ignore_null) => call.counted(&SORTED, Stat::Unique { ignore_null }),
            Err(_) => refuse!("nunique(x, ignore_null) needs true or false"),
        }
    }),
];

/// The second argument is from 0 to `whole`.
fn stated_quantile(call: &Call<'_>, whole: u64) -> Result<Request> {
    quantile(call, Quantile::parse(&call.constant(1).unwrap_or_default(), whole, call.constant(2))?)
}

fn quantile(call: &Call<'_>, quantile: Quantile) -> Result<Request> {
    call.check_numbers(1)?;
    let values = if call.kind().is_decimal() { DataType::Float64 } else { call.kind().clone() };
    let forms = vec![Form::Ordered(values)];
    Ok(Request { family: &SORTED, stat: Stat::Quantile(quantile), forms, result: DataType::Float64 })
}

static SORTED: Family = Family::new("values", 0, |setup| match setup.args[0].is_word() {
    true => Box::new(Sorted::<i64>::new(setup)),
    false => Box::new(Sorted::<Bytes>::new(setup)),
})
.keeping_values()
.commutative();

/// Up to this many new values are moved into a sorted pane one at a time.
const FEW_VALUES: usize = 8;

/// A shorter list is not worth looking through for repeats before its pane closes.
const MANY_VALUES: usize = 256;

/// Whether it matters to none of `stats` how often a value occurs.
fn ignore_repeats(stats: &[Stat]) -> bool {
    stats.iter().all(|stat| matches!(stat, Stat::Unique { .. }))
}

/// The values of one pane.
#[derive(Clone, Default)]
struct Bag<V> {
    values: Vec<V>,
    nulls: usize,
}

impl<V: Value> Bag<V> {
    fn is_long_and_full(&self) -> bool {
        self.values.len() >= self.values.capacity().max(MANY_VALUES)
    }

    fn drop_repeats(&mut self) {
        if V::IS_WORD {
            // The stable sort finds the run that was left the last time.
            self.values.sort();
            self.values.dedup();
            return;
        }
        // Texts are slow to compare, and so are hashed.
        let mut seen = HashSet::new();
        let mut are_first = Vec::from_iter(self.values.iter().map(|value| seen.insert(value))).into_iter();
        drop(seen);
        self.values.retain(|_| are_first.next() == Some(true));
    }

    /// The answers for a window that is this pane alone.
    fn into_answers(mut self, stats: &[Stat]) -> impl Iterator<Item = Answer<V>> {
        if ignore_repeats(stats) {
            self.drop_repeats();
        }
        // Selecting beats sorting for up to two ranks.
        let is_sorted = stats.len() > 2 || stats.iter().any(|stat| matches!(stat, Stat::Mode | Stat::Unique { .. }));
        if is_sorted {
            self.values.sort_unstable();
        }
        stats.iter().map(move |&stat| self.answer(stat, is_sorted))
    }

    fn answer(&mut self, stat: Stat, is_sorted: bool) -> Answer<V> {
        let count = self.values.len();
        let values = match stat {
            Stat::Unique { ignore_null } => {
                return Answer::unique(distinct(&self.values).count(), self.nulls, ignore_null);
            }
            Stat::Mode => {
                let mode = distinct(&self.values).min_by_key(|&(_, count)| Reverse(count));
                return Answer::mode(count, mode.map(|(mode, _)| mode.clone()));
            }
            _ => rank(stat, count).map(|rank| {
                if is_sorted {
                    return (self.values[rank].clone(), self.values[(rank + 1).min(count - 1)].clone());
                }
                let (_, low, above) = self.values.select_nth_unstable(rank);
                (low.clone(), above.iter().min().unwrap_or(low).clone())
            }),
        };
        Answer { count, values }
    }
}

impl<V> Panes<V> for Vec<Bag<V>> {
    fn sorted(&self, slot: Slot) -> &[V] {
        &self[slot as usize].values
    }

    fn nulls(&self, slot: Slot) -> usize {
        self[slot as usize].nulls
    }
}

/// What is kept of an open pane from one report to the next, so that a report costs only its new values.
struct Reported<V> {
    /// How many of the pane's values, from the first, are sorted and counted.
    sorted: usize,
    counts: Option<Counts<V>>,
}

impl<V: Value> Reported<V> {
    fn catch_up(&mut self, values: &mut [V]) {
        let new = &mut values[self.sorted..];
        new.sort_unstable();
        if let Some(counts) = &mut self.counts {
            counts.enter(new);
        }
        if new.len() > FEW_VALUES {
            // The stable sort finds the two runs, and only merges.
            values.sort();
        } else {
            for last in self.sorted..values.len() {
                let place = values[..last].partition_point(|value| *value <= values[last]);
                values[place..=last].rotate_right(1);
            }
        }
        self.sorted = values.len();
    }
}

struct Sorted<V> {
    codec: Codec,
    stats: Vec<Stat>,
    bags: Vec<Bag<V>>,
    /// By key.
    windows: Vec<Option<Box<Sliding<V>>>>,
    reported: HashMap<Slot, Reported<V>>,
    /// The answers of the slots that are frozen, one for each function.
    frozen: HashMap<Slot, Vec<Answer<V>>>,
}

impl<V: Value> Sorted<V> {
    fn new(setup: &Setup) -> Self {
        Self {
            codec: setup.args[0].clone(),
            stats: setup.stats.clone(),
            bags: vec![],
            windows: vec![],
            reported: HashMap::new(),
            frozen: HashMap::new(),
        }
    }

    fn take_bag(&mut self, slot: Slot) -> Bag<V> {
        if !self.reported.is_empty() {
            self.reported.remove(&slot);
        }
        take(&mut self.bags[slot as usize])
    }

    /// The answer for open panes that have caught up.
    fn report(&mut self, stat: Stat, panes: &[Slot]) -> Answer<V> {
        let runs = || panes.iter().map(|&pane| self.bags.sorted(pane));
        let count = runs().map(<[V]>::len).sum();
        let nulls = panes.iter().map(|&pane| self.bags.nulls(pane)).sum();
        let counts = match panes {
            [only] => self.reported.get_mut(only).and_then(|reported| reported.counts.as_mut()),
            _ => None,
        };
        match (stat, counts) {
            (Stat::Unique { ignore_null }, Some(counts)) => Answer::unique(counts.len(), nulls, ignore_null),
            (Stat::Mode, Some(counts)) => {
                Answer::mode(count, counts.repeated_mode().or_else(|| runs().flatten().next().cloned()))
            }
            (Stat::Unique { .. } | Stat::Mode, None) => {
                let mut values: Vec<_> = runs().flatten().cloned().collect();
                values.sort();
                Bag { values, nulls }.answer(stat, true)
            }
            _ => {
                let at = |rank| select(runs().collect(), rank).cloned();
                Answer { count, values: rank(stat, count).and_then(|rank| at(rank).zip(at((rank + 1).min(count - 1)))) }
            }
        }
    }
}

fn finish<V: Value>(codec: &Codec, stat: Stat, answers: &[Answer<V>]) -> Result<ArrayRef> {
    let lows = answers.iter().map(|answer| answer.values.as_ref().map(|(low, _)| low));
    Ok(match stat {
        Stat::Unique { .. } => integers(answers.iter().map(|answer| answer.count as i64)),
        Stat::Quantile(quantile) => {
            let highs = V::collect(answers.iter().map(|answer| answer.values.as_ref().map(|(_, high)| high)));
            let lows = V::collect(lows);
            let rows = answers.iter().zip(integers_of(&lows).iter().zip(integers_of(&highs)));
            floats(rows.map(|(answer, (&low, &high))| {
                (answer.count > 0).then(|| quantile.value(answer.count, codec.number(low), codec.number(high)))
            }))
        }
        _ => codec.decode_values(lows)?,
    })
}

impl<V: Value> Aggregate for Sorted<V> {
    fn grow(&mut self, slots: usize) {
        self.bags.resize_with(slots, Bag::default);
    }

    fn add(&mut self, rows: &Rows<'_>) {
        let column = V::column(&rows.args[0]);
        let drops_repeats = ignore_repeats(&self.stats);
        for (row, &slot) in rows.slots.iter().enumerate().filter(|(_, slot)| **slot != TRASH) {
            let bag = &mut self.bags[slot as usize];
            if column.is_null(row) {
                bag.nulls += 1;
                continue;
            }
            if drops_repeats && bag.is_long_and_full() {
                bag.drop_repeats();
                // As many new values as are left pay for the next look.
                bag.values.reserve(bag.values.len());
                self.reported.remove(&slot);
            }
            bag.values.push(V::own(V::at(column, row)));
        }
    }

    fn join(&mut self, joins: &[Join]) {
        for &Join { slot, later } in joins {
            let mut bag = self.take_bag(slot);
            let later = self.take_bag(later);
            pour(&mut bag.values, later.values);
            bag.nulls += later.nulls;
            self.bags[slot as usize] = bag;
        }
    }

    fn freeze(&mut self, target: Slot, panes: &[Slot]) {
        for &pane in panes {
            let unreported = || Reported { sorted: 0, counts: counts_for(&self.stats) };
            self.reported.entry(pane).or_insert_with(unreported).catch_up(&mut self.bags[pane as usize].values);
        }
        let answers = (0..self.stats.len()).map(|index| self.report(self.stats[index], panes)).collect();
        self.frozen.insert(target, answers);
    }

    fn close(&mut self, closing: &Closing) -> Vec<Result<ArrayRef>> {
        let mut answers: Vec<Vec<_>> = self.stats.iter().map(|_| vec![]).collect();
        for step in closing.steps() {
            match step {
                Step::Enter(key, slot) => {
                    // A pane that has been reported keeps its sorted part apart from its new values.
                    match self.reported.get_mut(&slot) {
                        Some(reported) => reported.catch_up(&mut self.bags[slot as usize].values),
                        None => self.bags[slot as usize].values.sort_unstable(),
                    }
                    self.windows.resize_with(self.windows.len().max(key as usize + 1), || None);
                    let window = self.windows[key as usize].get_or_insert_with(|| Box::new(Sliding::new(&self.stats)));
                    window.enter(slot, &self.bags, &self.stats);
                }
                Step::Leave(key) => {
                    if let Some(window) = &mut self.windows[key as usize] {
                        window.leave(&self.bags);
                    }
                    self.windows[key as usize].take_if(|window| window.is_empty());
                }
                Step::Split(..) => {}
                Step::Slide { key, .. } => {
                    let mut window = self.windows.get_mut(key as usize).and_then(Option::as_mut);
                    for (index, (answers, &stat)) in answers.iter_mut().zip(&self.stats).enumerate() {
                        answers.push(
                            window.as_mut().map_or(Answer::NONE, |window| window.answer(index, stat, &self.bags)),
                        );
                    }
                }
                Step::Whole(slot) => match self.frozen.remove(&slot) {
                    Some(frozen) => answers.iter_mut().zip(frozen).for_each(|(answers, answer)| answers.push(answer)),
                    None => {
                        let own = self.take_bag(slot).into_answers(&self.stats);
                        for (answers, answer) in answers.iter_mut().zip(own) {
                            answers.push(answer);
                        }
                    }
                },
            }
        }
        self.stats.iter().zip(answers).map(|(&stat, answers)| finish(&self.codec, stat, &answers)).collect()
    }

    fn clear(&mut self, panes: &[Pane]) {
        for pane in panes {
            drop(self.take_bag(pane.slot));
        }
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
        self.bags.iter().map(bag).sum::<usize>()
            + self.windows.iter().flatten().map(|window| window.bytes()).sum::<usize>()
            + self.reported.values().flat_map(|reported| &reported.counts).map(Counts::bytes).sum::<usize>()
    }

    fn into_roller(self: Box<Self>, is_unbounded: bool) -> Box<dyn Roller> {
        let Self { codec, stats, .. } = *self;
        let answers = stats.iter().map(|_| vec![]).collect();
        Box::new(Kept::new(Tallying::<V> { codec: codec.clone(), stats, answers }, codec, is_unbounded))
    }
}

/// Reads the functions from a tally of each key's rolling window.
struct Tallying<V> {
    codec: Codec,
    stats: Vec<Stat>,
    /// For each function.
    answers: Vec<Vec<Answer<V>>>,
}

impl<V: Value> Reader for Tallying<V> {
    type Value = V;
    /// `None` is the tally of nothing.
    type Summary = Option<Tally<V>>;
    const IS_SUMMED_UP: bool = true;

    #[inline]
    fn include(&self, tally: &mut Self::Summary, event: &Event<V>, times: usize) {
        tally.get_or_insert_with(|| Tally::new(&self.stats)).include(event, times);
    }

    #[inline]
    fn prefetch(tally: &Self::Summary) {
        if let Some(tally) = tally {
            tally.prefetch();
        }
    }

    fn contents(tally: &Self::Summary) -> HashMap<Event<V>, usize> {
        tally.as_ref().map(Tally::contents).unwrap_or_default()
    }

    #[inline]
    fn exclude(&self, tally: &mut Self::Summary, event: &Event<V>) {
        if let Some(tally) = tally {
            tally.exclude(event);
        }
    }

    #[inline]
    fn answer<'a>(&mut self, tally: &mut Self::Summary, _: impl Iterator<Item = &'a Event<V>>) {
        for (index, (answers, &stat)) in self.answers.iter_mut().zip(&self.stats).enumerate() {
            answers.push(tally.as_mut().map_or(Answer::NONE, |tally| tally.answer(index, stat)));
        }
    }

    fn finish(&mut self) -> Vec<Result<ArrayRef>> {
        let results = self.stats.iter().zip(&self.answers).map(|(&stat, answers)| finish(&self.codec, stat, answers));
        let results = results.collect();
        for answers in &mut self.answers {
            answers.clear();
        }
        results
    }

    fn bytes(tally: &Self::Summary) -> usize {
        tally.as_ref().map_or(0, Tally::bytes)
    }
}
