//! The metrics of a job that fills: computed for the rows that have any, and by rule for the others.

use arrow::compute::{cast, filter, interleave, not, take};
use arrow_array::{Array, ArrayRef, BooleanArray, UInt32Array, new_null_array};
use arrow_schema::DataType;

use super::carried::Carried;
use super::closed::Closed;
use crate::Result;
use crate::aggregate::{Closing, FIRST_SLOT, RowKind};
use crate::plan::{CallPlan, FillPlan, Filler, Metrics};

/// The columns of some rows, whether they are filled or not.
pub(super) struct Filled {
    /// What [`Metrics::evaluate`] gives.
    pub metrics: Vec<ArrayRef>,
    /// The result of each call, if [`FillPlan::recomputes`].
    pub calls: Vec<ArrayRef>,
}

/// Some rows of output, and all that their metrics are computed from.
pub(super) struct Filling<'a> {
    pub metrics: &'a Metrics,
    pub fill: &'a FillPlan,
    pub closed: &'a Closed,
    pub leading: &'a [ArrayRef],
    /// The result of each call. Only those that hold values have rows for filled windows.
    pub calls: &'a [ArrayRef],
}

impl Filling<'_> {
    pub fn evaluate(&self, carried: &mut Carried) -> Result<Filled> {
        let are_filled: BooleanArray = self.closed.kinds().iter().map(|kind| *kind == RowKind::Filled).collect();
        let are_computed = not(&are_filled)?;

        let own = |(call, column): (&CallPlan, &ArrayRef)| match self.holds(call) {
            true => Ok(filter(column, &are_computed)?),
            false => Ok(column.clone()),
        };
        let mut calls = self.metrics.calls.iter().zip(self.calls).map(own).collect::<Result<Vec<_>>>()?;
        let computed = self.evaluate_some(&are_computed, &calls, &[])?;

        let sources = self.fill.carried.iter().map(|&index| computed[index].clone()).collect();
        let earlier = carried.pass(self.fill, self.closed, sources)?;
        if !self.fill.recomputes {
            calls.clear();
        }
        if are_filled.true_count() == 0 {
            return Ok(Filled { metrics: computed, calls });
        }
        let given = self.by_rule(&earlier, are_filled.true_count())?;
        let filled_calls = self.calls_without_rows(&are_filled, &given)?;
        let filled = self.evaluate_some(&are_filled, &filled_calls, &given)?;

        let mut counts = [0; 2];
        let place = |is_filled: bool| {
            let side = usize::from(is_filled);
            counts[side] += 1;
            (side, counts[side] - 1)
        };
        let places: Vec<_> = are_filled.values().iter().map(place).collect();
        let woven = |computed: &[ArrayRef], filled: &[ArrayRef]| {
            computed
                .iter()
                .zip(filled)
                .map(|(computed, filled)| interleave(&[computed, filled], &places))
                .collect::<Result<_, _>>()
        };
        Ok(Filled { metrics: woven(&computed, &filled)?, calls: woven(&calls, &filled_calls)? })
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
        let leading = self.leading.iter().map(|column| filter(column, rows)).collect::<Result<Vec<_>, _>>()?;
        self.metrics.evaluate(&leading, calls, given)
    }

    /// The columns that a rule gives, for so many filled windows. `earlier` are their carried columns.
    fn by_rule(&self, earlier: &[ArrayRef], rows: usize) -> Result<Vec<Option<ArrayRef>>> {
        let column = |(filler, kind): (&Filler, &DataType)| {
            Ok(match filler {
                Filler::Computed => None,
                Filler::Constant(value) => Some(repeated(value, rows)?),
                Filler::Forward(index) => Some(cast(&earlier[*index], kind)?),
                Filler::Linear => Some(new_null_array(kind, rows)),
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
            let result = empty.close(&Closing::of_wholes(vec![FIRST_SLOT])).swap_remove(call.output);
            repeated(&result.map_err(|error| error.within(&state.places[call.output]))?, rows)
        };
        self.metrics.calls.iter().zip(self.calls).map(column).collect()
    }
}

fn repeated(value: &ArrayRef, rows: usize) -> Result<ArrayRef> {
    Ok(take(value, &UInt32Array::from_value(0, rows), None)?)
}
