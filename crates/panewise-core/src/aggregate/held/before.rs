//! The last value before a window, of any type.

use std::marker::PhantomData;

use arrow_array::{Array, ArrayRef};

use super::panes::held;
use super::trace::{Measure, Trace};
use crate::Result;
use crate::aggregate::function::{Family, Setup, Stat};
use crate::aggregate::state::Aggregate;
use crate::value::{Bytes, Codec, Value};

pub(super) static BEFORE: Family = Family::new("held_before", 1, build).holding();

fn build(setup: &Setup) -> Box<dyn Aggregate> {
    match setup.args[0].clone() {
        codec if codec.is_word() => held(Before::<i64>(codec, PhantomData), setup),
        codec => held(Before::<Bytes>(codec, PhantomData), setup),
    }
}

#[derive(Clone)]
struct Before<V>(Codec, PhantomData<V>);

impl<V: Value> Measure for Before<V> {
    type Value = V;
    const HAS_TOTAL: bool = false;

    fn read(column: &ArrayRef) -> impl Iterator<Item = V> {
        let column = V::column(column);
        (0..column.len()).map(|row| V::own(V::at(column, row)))
    }

    fn encode<'a>(&self, values: impl Iterator<Item = Option<&'a V>>) -> Result<ArrayRef> {
        self.0.decode_values(values)
    }

    fn decode(&self, column: &ArrayRef) -> Result<Vec<V>> {
        Ok(self.0.encode_values(column)?.into_iter().map(Option::unwrap_or_default).collect())
    }

    fn finish(&self, _: Stat, windows: &[Trace<V>]) -> Result<ArrayRef> {
        self.encode(windows.iter().map(|window| window.prior.value()))
    }

    fn heap_bytes(value: &V) -> usize {
        value.heap_bytes()
    }
}
