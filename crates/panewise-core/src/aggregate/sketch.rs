//! DataFusion's `approx_distinct`. Its sketches merge exactly, so it need not keep rows.
//!
//! A sketch takes 16 KiB, which is more than most panes' values do. So a state holds its distinct
//! values for as long as they are few, and only then pours them into a sketch.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BinaryArray, LargeBinaryArray, UInt64Array};
use arrow_schema::{DataType, Field, Schema};
use datafusion_common::ScalarValue;
use datafusion_expr::Accumulator;
use datafusion_functions_aggregate::approx_distinct::approx_distinct_udaf;
use datafusion_physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion_physical_expr::expressions::Column;

use super::columns::{lists, unlist};
use super::fold::Fold;
use super::folded::folded;
use super::function::{Family, Function, Request, Stat};
use super::records::States;
use super::state::{Rows, Saved};
use crate::error::guarded;
use crate::time::is_text;
use crate::value::{Bytes, Codec, Value};
use crate::{Error, Result};

pub(super) const FUNCTIONS: &[Function] = &[Function::new(
    "approx_distinct",
    "x",
    "An estimate of the number of distinct values, in little memory",
    |call| Ok(Request { result: DataType::UInt64, ..call.carried(&SKETCH, Stat::Only)? }),
)
.standing_in_for(has_sketch)];

/// DataFusion counts narrower types without a sketch.
fn has_sketch(kind: &DataType) -> bool {
    use DataType::{Binary, BinaryView, Date32, Decimal128, FixedSizeBinary, Int32, Int64, LargeBinary, Timestamp};
    is_text(kind)
        || matches!(kind, Int32 | Int64 | DataType::UInt32 | DataType::UInt64 | Decimal128(..) | Date32 | Timestamp(..))
        || matches!(kind, Binary | BinaryView | LargeBinary | FixedSizeBinary(_))
}

static SKETCH: Family = Family::new("sketch", 1, |setup| match setup.args[0].clone() {
    codec if codec.is_word() => folded(Sketching::<i64>::new(codec), setup),
    codec => folded(Sketching::<Bytes>::new(codec), setup),
})
.commutative();

/// A state holds at most this many values, and half as many once they are known to be distinct.
const MOST_VALUES: usize = 1024;

struct Sketching<V> {
    codec: Codec,
    function: Result<AggregateFunctionExpr, String>,
    kind: PhantomData<V>,
}

#[derive(Clone, Default)]
struct Seen<V> {
    values: Vec<V>,
    /// DataFusion's state for the other values, or why it could not be made.
    sketch: Option<Result<Arc<[u8]>, String>>,
}

impl<V: Value> Sketching<V> {
    fn new(codec: Codec) -> Self {
        let function = AggregateExprBuilder::new(approx_distinct_udaf(), vec![Arc::new(Column::new("x", 0))])
            .schema(Arc::new(Schema::new(vec![Field::new("x", codec.kind.clone(), true)])))
            .alias("approx_distinct")
            .build();
        Self { codec, function: function.map_err(|error| error.to_string()), kind: PhantomData }
    }

    fn accumulate(&self, states: &[&Seen<V>]) -> Result<Box<dyn Accumulator>> {
        let function = self.function.as_ref().map_err(|cause| Error::Data(cause.as_str().into()))?;
        let values = self.codec.decode_values(states.iter().flat_map(|state| &state.values).map(Some))?;
        let sketches = states.iter().flat_map(|state| state.sketch.clone());
        let sketches = BinaryArray::from_iter_values(
            sketches.collect::<Result<Vec<_>, _>>().map_err(|cause| Error::Data(cause.into()))?,
        );
        guarded(|| {
            let mut accumulator = function.create_accumulator()?;
            accumulator.merge_batch(&[Arc::new(sketches)])?;
            accumulator.update_batch(&[values])?;
            Ok(accumulator)
        })
    }

    fn sketch(&self, states: &[&Seen<V>]) -> Seen<V> {
        let sketch = self.accumulate(states).and_then(|mut accumulator| match guarded(|| accumulator.state())?.pop() {
            Some(ScalarValue::Binary(Some(registers))) => Ok(registers.into()),
            _ => Err(Error::Data("its sketch is not the bytes that were expected".into())),
        });
        Seen { values: vec![], sketch: Some(sketch.map_err(|error| error.to_string())) }
    }

    fn compact(&self, state: &mut Seen<V>) {
        state.values.sort_unstable();
        state.values.dedup();
        if state.values.len() > MOST_VALUES / 2 {
            *state = self.sketch(&[state]);
        }
    }
}

impl<V: Value> Fold for Sketching<V> {
    type State = Seen<V>;

    fn add(&self, mut states: States<'_, Seen<V>>, rows: &Rows<'_>) {
        states.update(rows.slots, V::each(V::column(&rows.args[0])), |state, value| {
            state.values.push(V::own(value));
            if state.values.len() >= MOST_VALUES {
                self.compact(state);
            }
        });
    }

    fn merge(&self, a: &Seen<V>, b: &Seen<V>) -> Seen<V> {
        if a.sketch.is_some() || b.sketch.is_some() {
            return self.sketch(&[a, b]);
        }
        let mut merged = Seen { values: [&a.values[..], &b.values].concat(), sketch: None };
        self.compact(&mut merged);
        merged
    }

    fn finish(&self, _: Stat, windows: &[Seen<V>]) -> Result<ArrayRef> {
        let count = |state| {
            let mut accumulator = self.accumulate(&[state])?;
            guarded(|| u64::try_from(accumulator.evaluate()?))
        };
        Ok(Arc::new(UInt64Array::from(windows.iter().map(count).collect::<Result<Vec<_>>>()?)))
    }

    fn save(&self, states: &[Seen<V>]) -> Result<Saved> {
        let values = self.codec.decode_values(states.iter().flat_map(|state| &state.values).map(Some))?;
        let sketches = states.iter().map(|state| state.sketch.clone().transpose());
        Ok(vec![
            ("values", lists(states.iter().map(|state| state.values.len()), values)?),
            (
                "sketch",
                Arc::new(sketches.collect::<Result<LargeBinaryArray, _>>().map_err(|cause| Error::Data(cause.into()))?),
            ),
        ])
    }

    fn load(&self, columns: &[ArrayRef]) -> Result<Vec<Seen<V>>> {
        let values = unlist(&columns[0], |values| {
            Ok(self.codec.encode_values::<V>(values)?.into_iter().map(Option::unwrap_or_default).collect())
        })?;
        let seen =
            |(values, sketch): (Vec<V>, Option<&[u8]>)| Seen { values, sketch: sketch.map(|bytes| Ok(bytes.into())) };
        Ok(values.into_iter().zip(columns[1].as_binary::<i64>()).map(seen).collect())
    }

    fn heap_bytes(state: &Seen<V>) -> usize {
        state.values.capacity() * size_of::<V>()
            + state.values.iter().map(V::heap_bytes).sum::<usize>()
            + state.sketch.iter().flatten().map(|sketch| sketch.len()).sum::<usize>()
    }
}
