//! The position of a row among its window's rows: `imax`, `imin`, `ifirstNot` and `ilastNot`.
//!
//! A row's rank by time is not known until its pane is complete, so a pane keeps its rows' times.

use std::cmp::Ordering;
use std::marker::PhantomData;

use arrow_array::{Array, ArrayRef};

use super::catalog::{Family, Stat};
use super::fold::{Fold, folded};
use super::{Rows, Saved, TRASH, integers, integers_of, lists, unlist};
use crate::Result;
use crate::value::{Bytes, Codec, Value};

pub(super) static POSITION: Family = Family::new("position", 0, |setup| match setup.args[0].clone() {
    codec if codec.is_word() => folded(Position::<i64>(codec, setup.stats[0], PhantomData), setup),
    codec => folded(Position::<Bytes>(codec, setup.stats[0], PhantomData), setup),
})
.unshared();

struct Position<V>(Codec, Stat, PhantomData<V>);

#[derive(Clone, Default)]
struct Found<V> {
    rows: i64,
    /// In arrival order. Empty once merged, when `index` is the rank itself.
    times: Vec<i64>,
    best: Option<V>,
    time: i64,
    index: i64,
}

impl<V> Found<V> {
    fn rank(&self) -> i64 {
        if self.times.is_empty() {
            return self.index;
        }
        self.times.iter().zip(0..).filter(|&(&time, index)| (time, index) < (self.time, self.index)).count() as i64
    }
}

impl<V: Value> Position<V> {
    /// Whether a row that arrived later takes the place of the best so far.
    #[inline]
    fn beats(&self, value: &V::Raw, time: i64, found: &Found<V>) -> bool {
        let Some(best) = &found.best else { return true };
        let order = match self.1 {
            Stat::Max => value.cmp(best.raw()),
            Stat::Min => best.raw().cmp(value),
            Stat::First => Ordering::Equal,
            _ => return time >= found.time,
        };
        order.then(found.time.cmp(&time)).is_gt()
    }

    fn join(&self, a: &Found<V>, b: &Found<V>, times: Vec<i64>, index: impl Fn(&Found<V>) -> i64) -> Found<V> {
        let later_wins = b.best.as_ref().is_some_and(|value| self.beats(value.raw(), b.time, a));
        let (winner, before) = if later_wins { (b, a.rows) } else { (a, 0) };
        Found {
            rows: a.rows + b.rows,
            times,
            best: winner.best.clone(),
            time: winner.time,
            index: before + index(winner),
        }
    }
}

impl<V: Value> Fold for Position<V> {
    type State = Found<V>;

    fn add(&self, states: &mut [Found<V>], rows: &Rows<'_>) {
        let column = V::column(&rows.args[0]);
        for (row, (&slot, &time)) in
            rows.slots.iter().zip(rows.times).enumerate().filter(|(_, (slot, _))| **slot != TRASH)
        {
            let (state, value) = (&mut states[slot as usize], V::at(column, row));
            if column.is_valid(row) && self.beats(value, time, state) {
                (state.best, state.time, state.index) = (Some(V::own(value)), time, state.rows);
            }
            state.rows += 1;
            state.times.push(time);
        }
    }

    fn merge(&self, a: &Found<V>, b: &Found<V>) -> Found<V> {
        self.join(a, b, vec![], Found::rank)
    }

    fn absorb(&self, mut a: Found<V>, b: &Found<V>) -> Found<V> {
        let mut times = std::mem::take(&mut a.times);
        times.extend(&b.times);
        self.join(&a, b, times, |winner| winner.index)
    }

    fn finish(&self, _: Stat, windows: &[Found<V>]) -> Result<ArrayRef> {
        Ok(integers(windows.iter().map(|state| if state.best.is_some() { state.rank() } else { -1 })))
    }

    fn save(&self, states: &[Found<V>]) -> Result<Saved> {
        let times = integers(states.iter().flat_map(|state| &state.times).copied());
        Ok(vec![
            ("times", lists(states.iter().map(|state| state.times.len()), times)?),
            ("best", self.0.decode_values(states.iter().map(|state| state.best.as_ref()))?),
            ("index", integers(states.iter().map(|state| state.index))),
        ])
    }

    fn load(&self, columns: &[ArrayRef]) -> Result<Vec<Found<V>>> {
        let times = unlist(&columns[0], |times| Ok(integers_of(times).to_vec()))?;
        let rows = times.into_iter().zip(self.0.encode_values(&columns[1])?).zip(integers_of(&columns[2]));
        let found = |((times, best), &index): ((Vec<i64>, _), &i64)| {
            let time = times.get(index as usize).copied().unwrap_or_default();
            Found { rows: times.len() as i64, times, best, time, index }
        };
        Ok(rows.map(found).collect())
    }

    fn heap_bytes(state: &Found<V>) -> usize {
        state.times.capacity() * size_of::<i64>()
    }
}
