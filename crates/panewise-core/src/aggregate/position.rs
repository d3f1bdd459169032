//! The position of a row among its window's rows: `imax`, `imin`, `ifirstNot` and `ilastNot`.
//!
//! A row that is out of order can become the best at any rank, so a pane keeps its rows' times.

use std::cmp::Ordering;
use std::marker::PhantomData;

use arrow_array::{Array, ArrayRef};

use super::columns::{integers, integers_of, lists, unlist};
use super::fold::Fold;
use super::folded::folded;
use super::function::{Family, Function, Stat};
use super::records::States;
use super::state::{Rows, Saved};
use crate::Result;
use crate::value::{Bytes, Codec, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("ifirstnot", "x", "The position of the first value, from 0; -1 for none", |call| {
        call.counted(&POSITION, Stat::First)
    })
    .ordered(),
    Function::new("ilastnot", "x", "The position of the last value, from 0; -1 for none", |call| {
        call.counted(&POSITION, Stat::Last)
    })
    .ordered(),
    Function::new("imax", "x", "The position of the greatest value, from 0; -1 for none", |call| {
        call.counted(&POSITION, Stat::Max)
    })
    .ordered(),
    Function::new("imin", "x", "The position of the least value, from 0; -1 for none", |call| {
        call.counted(&POSITION, Stat::Min)
    })
    .ordered(),
];

static POSITION: Family = Family::new("position", 0, |setup| match (setup.args[0].clone(), setup.stats[0]) {
    (codec, stat) if codec.is_word() => folded(Position::<i64> { codec, stat, kind: PhantomData }, setup),
    (codec, stat) => folded(Position::<Bytes> { codec, stat, kind: PhantomData }, setup),
})
.unshared();

struct Position<V> {
    codec: Codec,
    stat: Stat,
    kind: PhantomData<V>,
}

#[derive(Clone)]
struct Best<V> {
    value: V,
    time: i64,
    /// Its place in `Found::times`.
    index: usize,
    /// How many rows come before it by time; `None` until they are counted.
    rank: Option<i64>,
}

#[derive(Clone)]
struct Found<V> {
    rows: i64,
    /// Equal times are in arrival order. Empty once merged, when the rank is known.
    times: Vec<i64>,
    earliest: i64,
    latest: i64,
    best: Option<Best<V>>,
}

impl<V> Default for Found<V> {
    fn default() -> Self {
        Self { rows: 0, times: vec![], earliest: i64::MAX, latest: i64::MIN, best: None }
    }
}

impl<V> Found<V> {
    fn rank(&self) -> Option<i64> {
        let best = self.best.as_ref()?;
        let is_before = |&(index, &time): &(usize, &i64)| (time, index) < (best.time, best.index);
        best.rank.or_else(|| Some(self.times.iter().enumerate().filter(is_before).count() as i64))
    }

    /// Adds a row, with its value if it is the new best.
    #[inline]
    fn push(&mut self, time: i64, better: Option<V>) {
        if let Some(value) = better {
            let rank = if time >= self.latest { Some(self.rows) } else { (time < self.earliest).then_some(0) };
            self.best = Some(Best { value, time, index: self.times.len(), rank });
        } else if let Some(Best { time: best_time, rank: Some(rank), .. }) = &mut self.best {
            *rank += i64::from(time < *best_time);
        }
        self.rows += 1;
        self.times.push(time);
        self.earliest = self.earliest.min(time);
        self.latest = self.latest.max(time);
    }
}

impl<V: Value> Position<V> {
    /// Whether a row that arrived later takes the place of the best so far.
    #[inline]
    fn beats(&self, value: &V::Raw, time: i64, found: &Found<V>) -> bool {
        let Some(best) = &found.best else { return true };
        let order = match self.stat {
            Stat::Max => value.cmp(best.value.raw()),
            Stat::Min => best.value.raw().cmp(value),
            Stat::First => Ordering::Equal,
            _ => return time >= best.time,
        };
        order.then(best.time.cmp(&time)).is_gt()
    }

    fn later_wins(&self, earlier: &Found<V>, later: &Found<V>) -> bool {
        later.best.as_ref().is_some_and(|best| self.beats(best.value.raw(), best.time, earlier))
    }
}

impl<V: Value> Fold for Position<V> {
    type State = Found<V>;

    fn add(&self, mut states: States<'_, Found<V>>, rows: &Rows<'_>) {
        let column = V::column(&rows.args[0]);
        states.update(
            rows.slots,
            rows.times.iter().enumerate(),
            #[inline(always)]
            |state, (row, &time)| {
                let value = V::at(column, row);
                let is_better = column.is_valid(row) && self.beats(value, time, state);
                state.push(time, is_better.then(|| V::own(value)));
            },
        );
    }

    fn merge(&self, earlier: &Found<V>, later: &Found<V>) -> Found<V> {
        let (winner, before) = if self.later_wins(earlier, later) { (later, earlier.rows) } else { (earlier, 0) };
        let rank = winner.rank().map(|rank| before + rank);
        let best = winner.best.clone().map(|best| Best { rank, ..best });
        Found { rows: earlier.rows + later.rows, best, ..Found::default() }
    }

    /// The two share no time, so the shorter list of times can go after the longer.
    fn join(&self, mut earlier: Found<V>, mut later: Found<V>) -> Found<V> {
        if self.later_wins(&earlier, &later) {
            earlier.best = None;
            later.best.iter_mut().flat_map(|best| &mut best.rank).for_each(|rank| *rank += earlier.rows);
        } else {
            later.best = None;
        }
        let (mut long, short) = if earlier.rows >= later.rows { (earlier, later) } else { (later, earlier) };
        let moved = short.best.map(|best| Best { index: long.times.len() + best.index, ..best });
        long.times.extend(short.times);
        Found {
            rows: long.rows + short.rows,
            times: long.times,
            earliest: long.earliest.min(short.earliest),
            latest: long.latest.max(short.latest),
            best: long.best.or(moved),
        }
    }

    fn settle(&self, pane: &mut Found<V>) {
        let rank = pane.rank();
        if let Some(best) = &mut pane.best {
            best.rank = rank;
        }
    }

    fn finish(&self, _: Stat, windows: &[Found<V>]) -> Result<ArrayRef> {
        Ok(integers(windows.iter().map(|state| state.rank().unwrap_or(-1))))
    }

    fn save(&self, states: &[Found<V>]) -> Result<Saved> {
        let times = integers(states.iter().flat_map(|state| &state.times).copied());
        let bests = || states.iter().map(|state| state.best.as_ref());
        Ok(vec![
            ("times", lists(states.iter().map(|state| state.times.len()), times)?),
            ("best", self.codec.decode_values(bests().map(|best| best.map(|best| &best.value)))?),
            ("index", integers(bests().map(|best| best.map_or(0, |best| best.index as i64)))),
        ])
    }

    fn load(&self, columns: &[ArrayRef]) -> Result<Vec<Found<V>>> {
        let times = unlist(&columns[0], |times| Ok(integers_of(times).to_vec()))?;
        let rows = times.into_iter().zip(self.codec.encode_values(&columns[1])?).zip(integers_of(&columns[2]));
        let found = |((times, mut best), &index): ((Vec<i64>, Option<V>), &i64)| {
            let mut found = Found::default();
            for (at, time) in (0..).zip(times) {
                found.push(time, best.take_if(|_| at == index));
            }
            found
        };
        Ok(rows.map(found).collect())
    }

    fn save_merged(&self, states: &[Found<V>]) -> Result<Saved> {
        let bests = || states.iter().map(|state| state.best.as_ref());
        Ok(vec![
            ("rows", integers(states.iter().map(|state| state.rows))),
            ("best", self.codec.decode_values(bests().map(|best| best.map(|best| &best.value)))?),
            ("time", integers(bests().map(|best| best.map_or(0, |best| best.time)))),
            ("rank", self.finish(self.stat, states)?),
        ])
    }

    fn load_merged(&self, columns: &[ArrayRef]) -> Result<Vec<Found<V>>> {
        let [rows, times, ranks] = [0, 2, 3].map(|field| integers_of(&columns[field]));
        let found = |(at, value): (usize, Option<V>)| {
            let best = value.map(|value| Best { value, time: times[at], index: 0, rank: Some(ranks[at]) });
            Found { rows: rows[at], best, ..Found::default() }
        };
        Ok(self.codec.encode_values(&columns[1])?.into_iter().enumerate().map(found).collect())
    }

    fn heap_bytes(state: &Found<V>) -> usize {
        state.times.capacity() * size_of::<i64>() + state.best.as_ref().map_or(0, |best| best.value.heap_bytes())
    }
}
