//! The metrics of a job that fills: computed for the rows that have any, and by rule for the others.

use std::sync::Arc;

use arrow::compute::{cast, filter, interleave, not, take};
use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, BooleanArray, Float64Array, UInt32Array, new_null_array};
use arrow_schema::DataType;

use super::carried::{Carried, Neighbours};
use super::closed::Closed;
use crate::Result;
use crate::aggregate::columns::{integers, integers_of};
use crate::aggregate::{Closing, FIRST_SLOT, RowKind};
use crate::plan::{CallPlan, FillPlan, Filler, Metrics, with_one_nan};

/// Some rows of output, and all that their metrics are computed from.
pub(super) struct Filling<'a> {
    pub metrics: &'a Metrics,
    pub fill: &'a FillPlan,
    pub closed: &'a Closed,
    /// In ticks.
    pub ends: &'a [i64],
    pub leading: &'a [ArrayRef],
    /// The result of each call. Only those that hold values have rows for filled windows.
    pub calls: &'a [ArrayRef],
}

impl Filling<'_> {
    /// What [`Metrics::evaluate`] gives, for all the rows.
    pub fn evaluate(&self, carried: &mut Carried) -> Result<Vec<ArrayRef>> {
        let are_filled: BooleanArray = self.closed.kinds().iter().map(|kind| *kind == RowKind::Filled).collect();
        let are_computed = not(&are_filled)?;
        let ends = integers(self.ends.iter().copied());

        let own = |(call, column): (&CallPlan, &ArrayRef)| match self.holds(call) {
            true => Ok(filter(column, &are_computed)?),
            false => Ok(column.clone()),
        };
        let calls = self.metrics.calls.iter().zip(self.calls).map(own).collect::<Result<Vec<_>>>()?;
        let computed = self.evaluate_some(&are_computed, &calls, &[])?;

        let mut sources: Vec<_> = self.fill.carried.iter().map(|&index| computed[index].clone()).collect();
        sources.extend(self.fill.is_linear.then(|| filter(&ends, &are_computed)).transpose()?);
        let neighbours = carried.pass(self.fill, self.closed, sources)?;
        if are_filled.true_count() == 0 {
            return Ok(computed);
        }
        let given = self.by_rule(&neighbours, integers_of(&filter(&ends, &are_filled)?))?;
        let filled = self.evaluate_some(&are_filled, &self.calls_without_rows(&are_filled, &given)?, &given)?;

        let mut counts = [0; 2];
        let place = |is_filled: bool| {
            let side = usize::from(is_filled);
            counts[side] += 1;
            (side, counts[side] - 1)
        };
        let places: Vec<_> = are_filled.values().iter().map(place).collect();
        computed.iter().zip(&filled).map(|(computed, filled)| Ok(interleave(&[computed, filled], &places)?)).collect()
    }

    fn holds(&self, call: &CallPlan) -> bool {
        self.metrics.states.plans[call.state].holds()
    }

    fn evaluate_some(
        &self,
        rows: &BooleanArray,
        calls: &[ArrayRef],
        given: &[Option<ArrayRef>],
    ) -> Result<Vec<ArrayRef>> {
        let leading = self.leading.iter().map(|column| filter(column, rows)).collect::<Result<_, _>>()?;
        self.metrics.evaluate(leading, calls, given)
    }

    /// The columns that a rule gives, for filled windows with these `ends`.
    fn by_rule(&self, neighbours: &Neighbours, ends: &[i64]) -> Result<Vec<Option<ArrayRef>>> {
        let column = |(filler, kind): (&Filler, &DataType)| {
            Ok(match filler {
                Filler::Computed => None,
                Filler::Constant(value) => Some(repeated(value, ends.len())?),
                Filler::Forward(index) => Some(cast(&neighbours.earlier[*index], kind)?),
                Filler::Linear(index) => Some(cast(&on_the_line(neighbours, *index, ends)?, kind)?),
            })
        };
        self.fill
            .fillers
            .iter()
            .zip(self.metrics.fields.iter().map(|(field, _)| field.data_type()))
            .map(column)
            .collect()
    }

    /// The result of each call in the filled windows. It is null if all that it is a part of is `given`.
    fn calls_without_rows(&self, are_filled: &BooleanArray, given: &[Option<ArrayRef>]) -> Result<Vec<ArrayRef>> {
        let rows = are_filled.true_count();
        let column = |(call, column): (&CallPlan, &ArrayRef)| {
            let mut columns = self.metrics.results[call.metric].columns.clone();
            if self.holds(call) {
                return Ok(filter(column, are_filled)?);
            } else if columns.all(|index| given.get(index).is_some_and(Option::is_some)) {
                return Ok(new_null_array(column.data_type(), rows));
            }
            let state = &self.metrics.states.plans[call.state];
            let mut empty = state.build();
            empty.grow(FIRST_SLOT as usize + 1);
            let result = empty.close(&Closing::of_wholes(&[FIRST_SLOT])).swap_remove(call.output);
            repeated(&result.map_err(|error| error.within(&state.places[call.output]))?, rows)
        };
        self.metrics.calls.iter().zip(self.calls).map(column).collect()
    }
}

fn repeated(value: &ArrayRef, rows: usize) -> Result<ArrayRef> {
    Ok(take(value, &UInt32Array::from_value(0, rows), None)?)
}

/// The carried column at `index`, at each of `ends`. The last carried column has the neighbours' own ends.
fn on_the_line(Neighbours { earlier, later }: &Neighbours, index: usize, ends: &[i64]) -> Result<ArrayRef> {
    let floats = |side: &[ArrayRef]| cast(&side[index], &DataType::Float64);
    let from = floats(earlier)?;
    let to = floats(later)?;
    let [from_ends, to_ends] = [earlier, later].map(|side| side[side.len() - 1].as_primitive::<Int64Type>().values());
    let value = |(row, (from, to)): (usize, (Option<f64>, Option<f64>))| {
        let distance = |end: i64| end.abs_diff(from_ends[row]) as f64;
        let from = from?;
        let to = to?;
        // Between equal values there is no arithmetic, which would make NaN of two infinities.
        Some(if from == to { from } else { from + (to - from) * distance(ends[row]) / distance(to_ends[row]) })
    };
    let pairs = from.as_primitive::<Float64Type>().iter().zip(to.as_primitive::<Float64Type>());
    Ok(with_one_nan(Arc::new(pairs.enumerate().map(value).collect::<Float64Array>())))
}
