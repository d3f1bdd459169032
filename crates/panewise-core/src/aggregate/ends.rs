//! The first and last value, by event time and then arrival.

use std::hint::select_unpredictable;
use std::marker::PhantomData;
use std::mem::take;

use arrow_array::{Array, ArrayRef};

use super::columns::{integers, integers_of};
use super::fold::Fold;
use super::folded::folded;
use super::function::{Family, Function, Setup, Stat};
use super::records::States;
use super::state::{Aggregate, Rows, Saved, Slot};
use crate::Result;
use crate::value::{Bytes, Codec, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("first", "x", "The value of the earliest row, even if it is null", |call| {
        call.carried(&ENDS, Stat::First)
    })
    .also(&["first_value"])
    .ordered(),
    Function::new("last", "x", "The value of the latest row, even if it is null", |call| {
        call.carried(&ENDS, Stat::Last)
    })
    .also(&["last_value"])
    .ordered(),
    Function::new("firstnot", "x[, k]", "The first value that is neither null nor k", |call| {
        call.carried(&PRESENT_ENDS, Stat::First)
    })
    .ordered(),
    Function::new("lastnot", "x[, k]", "The last value that is neither null nor k", |call| {
        call.carried(&PRESENT_ENDS, Stat::Last)
    })
    .ordered(),
    // For these two, the engine narrows each window to the one event.
    Function::new("nearest", "x", "In a rolling job, x of the event that is closest in time to the probe", |call| {
        call.carried(&ENDS, Stat::Last)
    })
    .ordered(),
    Function::new("lag", "x[, n]", "In a rolling job, x of the n-th last event before the probe", |call| {
        call.carried(&ENDS, Stat::Last)
    })
    .ordered(),
];

static ENDS: Family = Family::new("ends", 0, build).exact().taking_wide();
/// The same over the rows that are not null.
static PRESENT_ENDS: Family = Family::new("present_ends", 1, build).exact().taking_wide();

fn build(setup: &Setup) -> Box<dyn Aggregate> {
    match setup.args[0].clone() {
        codec if codec.is_word() => folded(Ends::<i64>(codec, PhantomData), setup),
        codec if codec.is_wide() => folded(Ends::<i128>(codec, PhantomData), setup),
        codec => folded(Ends::<Bytes>(codec, PhantomData), setup),
    }
}

struct Ends<V>(Codec, PhantomData<V>);

const FIRST: usize = 0;
const LAST: usize = 1;

/// Each field is an array, because two structs would be padded apart and take a fifth more room.
#[derive(Clone)]
struct Both<V> {
    times: [i64; 2],
    values: [V; 2],
    valid: [bool; 2],
}

impl<V: Default> Default for Both<V> {
    fn default() -> Self {
        Self { times: [i64::MAX, i64::MIN], values: Default::default(), valid: [false; 2] }
    }
}

impl<V: Value> Both<V> {
    #[inline]
    fn set(&mut self, end: usize, time: i64, value: &V::Raw, valid: bool) {
        self.times[end] = time;
        self.values[end] = V::own(value);
        self.valid[end] = valid;
    }

    /// The same without a branch.
    #[inline(always)]
    fn set_if(&mut self, is_wanted: bool, end: usize, time: i64, value: &V::Raw, valid: bool) {
        self.times[end] = select_unpredictable(is_wanted, time, self.times[end]);
        self.values[end] = select_unpredictable(is_wanted, V::own(value), take(&mut self.values[end]));
        self.valid[end] |= is_wanted & valid;
        self.valid[end] &= !is_wanted | valid;
    }

    /// For each end, whether a processor could not predict which of `rows` are there. That is so for the last where
    /// they are out of order, and for the first where many come before all that their states have. It judges by a few.
    fn are_mixed(states: &States<'_, Self>, rows: &Rows<'_>) -> [bool; 2] {
        const SAMPLE: usize = 32;
        let first = rows.slots.len().saturating_sub(SAMPLE);
        let slots = &rows.slots[first..];
        let times = &rows.times[first..];
        // A job without keys has one new state for many rows.
        let is_first =
            |&(slot, time): &(&Slot, &i64)| *time < states[*slot].times[FIRST] && Some(slot) != slots.first();
        let firsts = slots.iter().zip(times).filter(is_first).count();
        let is_in_disorder = !times.is_sorted();
        [firsts > if is_in_disorder { SAMPLE / 16 } else { SAMPLE / 2 }, is_in_disorder]
    }

    #[inline(always)]
    fn add_all(mut states: States<'_, Self>, rows: &Rows<'_>, are_mixed: [bool; 2], is_valid: impl Fn(usize) -> bool) {
        if !V::IS_WORD {
            // Once the last time is known, only a row that has it need be copied.
            states.update(rows.slots, rows.times, |state, &time| state.times[LAST] = state.times[LAST].max(time));
        }
        let values = V::each(V::column(&rows.args[0]));
        states.update(
            rows.slots,
            rows.times.iter().zip(values).enumerate(),
            #[inline(always)]
            |state, (row, (&time, value))| {
                let is_first = time < state.times[FIRST];
                let is_last = time >= state.times[LAST];
                for (end, is_there) in [(FIRST, is_first), (LAST, is_last)] {
                    if are_mixed[end] {
                        state.set_if(is_there, end, time, value, is_valid(row));
                    } else if is_there {
                        state.set(end, time, value, is_valid(row));
                    }
                }
            },
        );
    }
}

impl<V: Value> Fold for Ends<V> {
    type State = Both<V>;

    fn add(&self, states: States<'_, Both<V>>, rows: &Rows<'_>) {
        let are_mixed = if V::IS_WORD { Both::are_mixed(&states, rows) } else { [false; 2] };
        // Each case gets a loop of its own.
        match (rows.args[0].nulls(), are_mixed) {
            (Some(nulls), _) => Both::add_all(states, rows, [false; 2], |row| nulls.is_valid(row)),
            (None, [true, true]) => Both::add_all(states, rows, [true; 2], |_| true),
            (None, [false, true]) => Both::add_all(states, rows, [false, true], |_| true),
            (None, [true, false]) => Both::add_all(states, rows, [true, false], |_| true),
            (None, [false, false]) => Both::add_all(states, rows, [false; 2], |_| true),
        }
    }

    fn merge(&self, a: &Both<V>, b: &Both<V>) -> Both<V> {
        let first = if b.times[FIRST] < a.times[FIRST] { b } else { a };
        let last = if b.times[LAST] >= a.times[LAST] { b } else { a };
        Both {
            times: [first.times[FIRST], last.times[LAST]],
            values: [first.values[FIRST].clone(), last.values[LAST].clone()],
            valid: [first.valid[FIRST], last.valid[LAST]],
        }
    }

    fn finish(&self, stat: Stat, windows: &[Both<V>]) -> Result<ArrayRef> {
        let end = if stat == Stat::Last { LAST } else { FIRST };
        self.0.decode_values(windows.iter().map(|state| state.valid[end].then_some(&state.values[end])))
    }

    fn save(&self, states: &[Both<V>]) -> Result<Saved> {
        Ok(vec![
            ("first_time", integers(states.iter().map(|state| state.times[FIRST]))),
            ("first", self.finish(Stat::First, states)?),
            ("last_time", integers(states.iter().map(|state| state.times[LAST]))),
            ("last", self.finish(Stat::Last, states)?),
        ])
    }

    fn load(&self, columns: &[ArrayRef]) -> Result<Vec<Both<V>>> {
        let mut states = vec![Both::default(); columns[0].len()];
        for (end, columns) in columns.chunks(2).enumerate() {
            let values = self.0.encode_values::<V>(&columns[1])?;
            for ((state, &time), value) in states.iter_mut().zip(integers_of(&columns[0])).zip(values) {
                let valid = value.is_some();
                state.set(end, time, value.unwrap_or_default().raw(), valid);
            }
        }
        Ok(states)
    }

    fn heap_bytes(state: &Both<V>) -> usize {
        state.values.iter().map(V::heap_bytes).sum()
    }
}
