//! The least and greatest value, and another column's value at them.

use std::cmp::Ordering;
use std::marker::PhantomData;

use arrow_array::{ArrayRef, ArrowNativeTypeOp};
use arrow_schema::DataType;

use super::columns::{integers, integers_of};
use super::float_range::FloatRange;
use super::fold::Fold;
use super::folded::folded;
use super::function::{Call, Family, Form, Function, Request, Setup, Stat};
use super::records::States;
use super::state::{Aggregate, Rows, Saved};
use crate::Result;
use crate::value::{Bytes, Codec, Value, plain_type};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("min", "x", "The least value, of any ordered type", |call| bound(call, Stat::Min)),
    Function::new("max", "x", "The greatest value, of any ordered type; NaN is above every number", |call| {
        bound(call, Stat::Max)
    }),
    Function::new("atimax", "by, x", "x in the first row that has the greatest by", |call| value_at(call, Stat::Max))
        .ordered(),
    Function::new("atimin", "by, x", "x in the first row that has the least by", |call| value_at(call, Stat::Min))
        .ordered(),
];

fn bound(call: &Call<'_>, stat: Stat) -> Result<Request> {
    let mut request = call.compared(&RANGE, stat)?;
    if *plain_type(call.kind()) == DataType::Float64 {
        request.forms = vec![Form::Cast(DataType::Float64)];
    }
    Ok(request)
}

fn value_at(call: &Call<'_>, stat: Stat) -> Result<Request> {
    let forms = vec![Form::Ordered(call.kind().clone()), Form::Exact];
    Ok(Request { family: &AT_EXTREME, stat, forms, result: call.args[1].kind.clone() })
}

static RANGE: Family = Family::new("range", 1, |setup| match setup.args[0].clone() {
    codec if codec.kind == DataType::Float64 => folded(FloatRange, setup),
    codec if codec.is_word() => folded(Range::<Integers<i64>>(codec, PhantomData), setup),
    codec if codec.is_wide() => folded(Range::<Integers<i128>>(codec, PhantomData), setup),
    codec => folded(Range::<Option<[Bytes; 2]>>(codec, PhantomData), setup),
})
.commutative()
.exact()
.taking_wide();
static AT_EXTREME: Family = Family::new("at_extreme", 1, at_extreme).unshared();

/// The least and greatest of some values.
trait Bounds: Clone + Default + Send + 'static {
    type Value: Value;
    fn get(&self) -> Option<&[Self::Value; 2]>;
    fn widen(&mut self, low: &<Self::Value as Value>::Raw, high: &<Self::Value as Value>::Raw);

    fn merge(&self, other: &Self) -> Self {
        let mut merged = self.clone();
        if let Some([low, high]) = other.get() {
            merged.widen(low.raw(), high.raw());
        }
        merged
    }
}

/// Empty while the bounds are the wrong way round, so a row needs no branch.
#[derive(Clone)]
struct Integers<I>([I; 2]);

impl<I: ArrowNativeTypeOp> Default for Integers<I> {
    fn default() -> Self {
        Self([I::MAX_TOTAL_ORDER, I::MIN_TOTAL_ORDER])
    }
}

impl<I: Value<Raw = I> + ArrowNativeTypeOp> Bounds for Integers<I> {
    type Value = I;

    #[inline]
    fn get(&self) -> Option<&[I; 2]> {
        (self.0[0] <= self.0[1]).then_some(&self.0)
    }

    #[inline]
    fn widen(&mut self, low: &I, high: &I) {
        self.0 = [self.0[0].min(*low), self.0[1].max(*high)];
    }

    #[inline]
    fn merge(&self, other: &Self) -> Self {
        Self([self.0[0].min(other.0[0]), self.0[1].max(other.0[1])])
    }
}

/// `a < b`, a word at a time. For short values, the call that `<` makes takes longer than all of this.
#[inline(always)]
fn is_less(a: &[u8], b: &[u8]) -> bool {
    let common = a.len().min(b.len());
    let Some(last) = common.checked_sub(8) else { return a.iter().lt(b) };
    let word = |bytes: &[u8], at: usize| bytes[at..].first_chunk().map_or(0, |word| u64::from_be_bytes(*word));
    let mut at = 0;
    while at < last && word(a, at) == word(b, at) {
        at += 8;
    }
    // The last word may overlap the one before, which was equal.
    let at = at.min(last);
    (word(a, at), a.len()) < (word(b, at), b.len())
}

impl Bounds for Option<[Bytes; 2]> {
    type Value = Bytes;

    fn get(&self) -> Option<&[Bytes; 2]> {
        self.as_ref()
    }

    #[inline]
    fn widen(&mut self, low: &[u8], high: &[u8]) {
        let [least, greatest] = self.get_or_insert_with(|| [Bytes::own(low), Bytes::own(high)]);
        if is_less(low, least.raw()) {
            *least = Bytes::own(low);
        }
        if is_less(greatest.raw(), high) {
            *greatest = Bytes::own(high);
        }
    }
}

struct Range<B>(Codec, PhantomData<B>);

impl<B: Bounds> Fold for Range<B> {
    type State = B;

    fn add(&self, mut states: States<'_, B>, rows: &Rows<'_>) {
        let values = B::Value::each(B::Value::column(&rows.args[0]));
        states.update(rows.slots, values, |state, value| state.widen(value, value));
    }

    #[inline]
    fn merge(&self, a: &B, b: &B) -> B {
        a.merge(b)
    }

    fn finish(&self, stat: Stat, windows: &[B]) -> Result<ArrayRef> {
        let side = usize::from(stat == Stat::Max);
        self.0.decode_values(windows.iter().map(|state| state.get().map(|bounds| &bounds[side])))
    }

    fn save(&self, states: &[B]) -> Result<Saved> {
        Ok(vec![("min", self.finish(Stat::Min, states)?), ("max", self.finish(Stat::Max, states)?)])
    }

    fn load(&self, columns: &[ArrayRef]) -> Result<Vec<B>> {
        let lows = self.0.encode_values::<B::Value>(&columns[0])?;
        let highs = self.0.encode_values::<B::Value>(&columns[1])?;
        let mut states = vec![B::default(); lows.len()];
        for (state, bounds) in states.iter_mut().zip(lows.into_iter().zip(highs)) {
            if let (Some(low), Some(high)) = bounds {
                state.widen(low.raw(), high.raw());
            }
        }
        Ok(states)
    }

    fn heap_bytes(state: &B) -> usize {
        state.get().into_iter().flatten().map(Value::heap_bytes).sum()
    }
}

fn at_extreme(setup: &Setup) -> Box<dyn Aggregate> {
    fn build<B: Value, V: Value>(setup: &Setup) -> Box<dyn Aggregate> {
        let better = if setup.stats[0] == Stat::Max { Ordering::Greater } else { Ordering::Less };
        folded(
            AtExtreme::<B, V> { by: setup.args[0].clone(), value: setup.args[1].clone(), better, kinds: PhantomData },
            setup,
        )
    }
    match (setup.args[0].is_word(), setup.args[1].is_word()) {
        (true, true) => build::<i64, i64>(setup),
        (true, false) => build::<i64, Bytes>(setup),
        (false, true) => build::<Bytes, i64>(setup),
        (false, false) => build::<Bytes, Bytes>(setup),
    }
}

struct AtExtreme<B, V> {
    by: Codec,
    value: Codec,
    better: Ordering,
    kinds: PhantomData<(B, V)>,
}

#[derive(Clone, Default)]
struct Best<B, V> {
    by: Option<B>,
    time: i64,
    value: Option<V>,
}

impl<B: Value, V: Value> AtExtreme<B, V> {
    #[inline]
    fn beats(&self, by: &B::Raw, time: i64, best: &Best<B, V>) -> bool {
        let order = best.by.as_ref().map_or(self.better, |best| by.cmp(best.raw()));
        order == self.better || (order.is_eq() && time < best.time)
    }
}

impl<B: Value, V: Value> Fold for AtExtreme<B, V> {
    type State = Best<B, V>;

    fn add(&self, mut states: States<'_, Self::State>, rows: &Rows<'_>) {
        let bys = B::each(B::column(&rows.args[0]));
        let values = V::column(&rows.args[1]);
        states.update(
            rows.slots,
            bys.zip(rows.times).enumerate(),
            #[inline(always)]
            |state, (row, (by, &time))| {
                if self.beats(by, time, state) {
                    *state = Best { by: Some(B::own(by)), time, value: V::get(values, row) };
                }
            },
        );
    }

    fn merge(&self, a: &Self::State, b: &Self::State) -> Self::State {
        if b.by.as_ref().is_some_and(|by| self.beats(by.raw(), b.time, a)) { b.clone() } else { a.clone() }
    }

    fn finish(&self, _: Stat, windows: &[Self::State]) -> Result<ArrayRef> {
        self.value.decode_values(windows.iter().map(|state| state.value.as_ref()))
    }

    fn save(&self, states: &[Self::State]) -> Result<Saved> {
        Ok(vec![
            ("by", self.by.decode_values(states.iter().map(|state| state.by.as_ref()))?),
            ("time", integers(states.iter().map(|state| state.time))),
            ("value", self.finish(Stat::Max, states)?),
        ])
    }

    fn load(&self, columns: &[ArrayRef]) -> Result<Vec<Self::State>> {
        let rows = self
            .by
            .encode_values(&columns[0])?
            .into_iter()
            .zip(integers_of(&columns[1]))
            .zip(self.value.encode_values(&columns[2])?);
        Ok(rows.map(|((by, &time), value)| Best { by, time, value }).collect())
    }

    fn heap_bytes(state: &Self::State) -> usize {
        state.by.as_ref().map_or(0, B::heap_bytes) + state.value.as_ref().map_or(0, V::heap_bytes)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn bytes_are_ordered_as_slices_are() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let [a, b] = [(); 2].map(|()| {
                let byte = |_| if rng.u8(..12) == 0 { rng.choice([0, 255]).unwrap() } else { 7 };
                (0..30).map(byte).collect::<Vec<u8>>()
            });
            let [a, b] = [&a, &b].map(|bytes| &bytes[..rng.usize(..=30)]);
            assert_eq!(super::is_less(a, b), a < b, "{a:?} {b:?}");
        }
    }
}
