//! A job's metrics: aggregate states, and the expressions over their results.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use arrow::buffer::BooleanBuffer;
use arrow::compute::nullif;
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, new_empty_array};
use arrow_schema::{DataType, Field, SchemaRef};
use smallvec::{SmallVec, smallvec};

use super::calls::States;
use super::reach::{Cover, EventRange, Reach};
use crate::expr::Compiled;
use crate::value::plain;
use crate::{Message, Result};

/// One call of an aggregate.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallPlan {
    /// Which of the results it is in.
    pub metric: usize,
    /// The state that serves it, and which of that state's results it is.
    pub state: usize,
    pub output: usize,
}

/// What a metric is in a window without rows, where that follows from its text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Total {
    /// One plain call that adds rows up, and so is 0.
    Count,
    Sum,
    /// It has a held value in it, from which it can be computed.
    Held,
    Neither,
}

/// A column that a result is computed from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operand {
    /// One of those that [`Metrics::evaluate`] is given first.
    Leading(usize),
    Call(usize),
    /// An output column that a later result names.
    Field(usize),
}

/// One metric, or `--having`.
#[derive(Debug)]
pub(crate) struct ResultPlan {
    pub value: Compiled,
    /// The columns that `value` reads, and where each comes from.
    pub(super) schema: SchemaRef,
    pub(super) operands: Vec<Operand>,
    pub place: Message,
    /// Its output columns. A struct becomes several, and `--having` has one after all the metrics'.
    pub columns: std::ops::Range<usize>,
    /// Whether it keeps its windows' rows.
    pub is_full: bool,
}

#[derive(Debug)]
pub(crate) struct Metrics {
    pub states: States,
    pub reaches: Vec<Reach>,
    /// The output columns.
    pub fields: Vec<(Field, Total)>,
    /// The types of the leading columns that [`evaluate`](Self::evaluate) is given.
    pub leading_types: Vec<DataType>,
    /// In the order of the job's text.
    pub calls: Vec<CallPlan>,
    /// The type of each one's result.
    pub call_types: Vec<DataType>,
    /// For each of those, a text that it has in any job.
    pub call_texts: Vec<String>,
    /// For each, the stream's clock when it was added to a job under way. Only a snapshot can tell that.
    pub(super) additions: OnceLock<Vec<Option<i64>>>,
    pub results: Vec<ResultPlan>,
    /// Whether any metric has `window_start` or `window_end` in it.
    pub reads_bounds: bool,
    /// The same for any key, outside an aggregate.
    pub reads_keys: bool,
    /// The names of the metrics that `columns(…)` and `*` stand for.
    pub selected: Vec<String>,
}

impl Metrics {
    /// The result of each call, from those of each state.
    pub fn by_call(&self, states: &[Vec<ArrayRef>]) -> Vec<ArrayRef> {
        self.calls.iter().map(|call| states[call.state][call.output].clone()).collect()
    }

    pub fn note_added(&self, clocks: Vec<Option<i64>>) {
        if clocks.iter().any(Option::is_some) {
            self.additions.get_or_init(|| clocks);
        }
    }

    pub fn added_at(&self, call: usize) -> Option<i64> {
        self.additions.get()?[call]
    }

    /// Makes the result of each call that was added null in the windows that had begun by then, of whose rows it has
    /// missed some. `starts` gives the first instant of each window under a call's cover.
    pub fn hide_partial(&self, calls: &mut [ArrayRef], starts: impl Fn(Cover) -> Vec<i64>) -> Result<()> {
        for ((call, column), added_at) in self.calls.iter().zip(calls).zip(self.additions.get().into_iter().flatten()) {
            let cover = self.reaches[self.states.plans[call.state].reach].cover;
            // A probe's own column is simply null in the probes that were waiting.
            let Some(added_at) = added_at.filter(|_| cover != Cover::Probe && !column.data_type().is_null()) else {
                continue;
            };
            let are_partial: BooleanBuffer = starts(cover).into_iter().map(|start| start <= added_at).collect();
            if are_partial.count_set_bits() > 0 {
                *column = nullif(column, &are_partial.into())?;
            }
        }
        Ok(())
    }

    /// The indices of the calls that `--having` depends on, by itself or through metrics.
    pub fn calls_behind_having(&self) -> BTreeSet<usize> {
        let mut unread: Vec<_> =
            self.results.iter().filter(|result| result.columns.start == self.fields.len()).collect();
        let mut seen = BTreeSet::new();
        let mut calls = BTreeSet::new();
        while let Some(result) = unread.pop() {
            for &operand in &result.operands {
                match operand {
                    Operand::Call(index) => _ = calls.insert(index),
                    Operand::Field(index) if seen.insert(index) => {
                        unread.extend(self.results.iter().find(|own| own.columns.contains(&index)));
                    }
                    Operand::Field(_) | Operand::Leading(_) => {}
                }
            }
        }
        calls
    }

    /// The metrics' columns, and then that of `--having` if the job has it.
    ///
    /// `leading` has the windows' bounds and keys, and then a rolling job's time or `is_final`, if there is either.
    /// A column that is `given` is taken as it is.
    pub fn evaluate(
        &self,
        leading: &[ArrayRef],
        calls: &[ArrayRef],
        given: &[Option<ArrayRef>],
    ) -> Result<Vec<ArrayRef>> {
        if leading[0].is_empty() {
            let kinds = self.fields.iter().map(|(field, _)| field.data_type()).chain([&DataType::Boolean]);
            return Ok(kinds
                .take(self.results.last().map_or(0, |last| last.columns.end))
                .map(new_empty_array)
                .collect());
        }
        let mut output: Vec<ArrayRef> = Vec::with_capacity(self.fields.len() + 1);
        for result in &self.results {
            let own = || result.columns.clone().map(|index| given.get(index).cloned().flatten());
            match own().collect::<Option<Vec<_>>>() {
                Some(all) => output.extend(all),
                None => {
                    let computed = result.evaluate(leading[0].len(), |operand| match operand {
                        Operand::Leading(index) => leading[index].clone(),
                        Operand::Call(index) => calls[index].clone(),
                        Operand::Field(index) => output[index].clone(),
                    })?;
                    output.extend(own().zip(computed).map(|(given, computed)| given.unwrap_or(computed)));
                }
            }
        }
        Ok(output)
    }

    /// In a rolling job, the ranges that some state takes events in.
    pub fn ranges(&self) -> impl Iterator<Item = (EventRange, Reach)> {
        let used = self.reaches.iter().filter(|reach| reach.merges || reach.keeps_values);
        used.filter_map(|&reach| if let Cover::Events(range) = reach.cover { Some((range, reach)) } else { None })
    }

    /// Whether any state holds values past the end of a window.
    pub fn holds(&self) -> bool {
        self.reaches.iter().any(|reach| reach.holds)
    }
}

impl ResultPlan {
    fn evaluate(&self, rows: usize, column: impl Fn(Operand) -> ArrayRef) -> Result<SmallVec<[ArrayRef; 1]>> {
        let value = match self.operands[..] {
            // Most metrics are one call, and making a batch of it would be felt by a push of one row.
            [only] if self.value.logical.try_as_col().is_some() => plain(&column(only))?,
            _ => {
                let columns = self.operands.iter().map(|&operand| column(operand)).collect();
                let options = RecordBatchOptions::new().with_match_field_names(false).with_row_count(Some(rows));
                let operands = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?;
                self.value.evaluate(&operands).map_err(|error| error.within(&self.place))?
            }
        };
        if self.columns.len() == 1 {
            return Ok(smallvec![with_one_nan(value)]);
        }
        let absent = arrow::compute::is_null(&value)?;
        value.as_struct().columns().iter().map(|part| Ok(with_one_nan(nullif(part, &absent)?))).collect()
    }
}

/// The sign and payload of a computed NaN depend on the instructions chosen, and so on batch cuts.
pub(crate) fn with_one_nan(column: ArrayRef) -> ArrayRef {
    match column.as_primitive_opt::<Float64Type>() {
        Some(floats) if floats.values().iter().fold(false, |any, x| any | x.is_nan()) => {
            Arc::new(floats.unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x }))
        }
        _ => column,
    }
}
