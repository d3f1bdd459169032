//! A probe's own value of a column, which waits in the probe's slot until that is answered.

use std::iter::repeat_n;
use std::marker::PhantomData;

use arrow_array::ArrayRef;

use super::columns::integers;
use super::fold::Fold;
use super::folded::folded;
use super::function::{Family, Function, Stat};
use super::records::States;
use super::state::{Rows, Saved};
use crate::Result;
use crate::value::{Bytes, Codec, Value};

/// What a column outside any aggregate is.
pub(crate) const OWN_VALUE: Function = Function::new("first", "x", "", |call| call.carried(&OWN, Stat::First));

/// In a snapshot it is the first and last value of a window that holds only the probe.
static OWN: Family = Family::new("ends", 0, |setup| match setup.args[0].clone() {
    codec if codec.is_word() => folded(Own::<i64>(codec, PhantomData), setup),
    codec => folded(Own::<Bytes>(codec, PhantomData), setup),
})
.exact();

struct Own<V>(Codec, PhantomData<V>);

impl<V: Value> Fold for Own<V> {
    type State = Option<V>;

    fn add(&self, mut states: States<'_, Option<V>>, rows: &Rows<'_>) {
        let column = V::column(&rows.args[0]);
        states.update(rows.slots, 0..rows.slots.len(), |state, row| *state = V::get(column, row));
    }

    fn merge(&self, earlier: &Option<V>, later: &Option<V>) -> Option<V> {
        earlier.as_ref().or(later.as_ref()).cloned()
    }

    fn finish(&self, _: Stat, probes: &[Option<V>]) -> Result<ArrayRef> {
        self.0.decode_values(probes.iter().map(Option::as_ref))
    }

    fn save(&self, states: &[Option<V>]) -> Result<Saved> {
        let times = integers(repeat_n(0, states.len()));
        let values = self.finish(Stat::First, states)?;
        Ok(vec![("first_time", times.clone()), ("first", values.clone()), ("last_time", times), ("last", values)])
    }

    fn load(&self, columns: &[ArrayRef]) -> Result<Vec<Option<V>>> {
        self.0.encode_values(&columns[1])
    }

    fn heap_bytes(state: &Option<V>) -> usize {
        state.as_ref().map_or(0, V::heap_bytes)
    }
}
