//! What a full aggregate does with the rows of its windows: sequences, filter, order, and then the function.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::compute::{filter_record_batch, take_arrays};
use arrow::row::{RowConverter, SortField};
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BooleanArray, LargeBinaryArray, RecordBatch, UInt64Array};
use arrow_schema::{DataType, SchemaRef, SortOptions};
use datafusion_common::ScalarValue;
use datafusion_physical_expr::aggregate::AggregateFunctionExpr;
use hashbrown::HashSet;

use super::inputs::{Inputs, StatePlan};
use crate::aggregate::full::Evaluator;
use crate::aggregate::{Closing, FIRST_SLOT, Slot};
use crate::error::guarded;
use crate::expr::Compiled;
use crate::expr::sequence::Sequence;
use crate::value::{Codec, comparable};
use crate::{Error, Result};

#[derive(Debug)]
pub(super) struct FullPlan {
    /// Encodes the columns that are kept, as one struct.
    pub rows: Codec,
    /// The kept columns, then one for each of `sequences`.
    pub schema: SchemaRef,
    pub sequences: Vec<(Sequence, Compiled)>,
    pub order: Vec<(Compiled, SortOptions)>,
    pub filter: Option<Compiled>,
    /// The arguments, if only distinct ones count.
    pub distinct: Vec<Compiled>,
    pub reducer: Reducer,
    pub result: DataType,
    /// Is set when the run is asked to stop.
    pub stop: Arc<AtomicBool>,
}

/// What turns a window's rows into its result.
#[derive(Debug)]
pub(super) enum Reducer {
    BuiltIn(Inputs, StatePlan),
    Foreign(Vec<Compiled>, Box<AggregateFunctionExpr>),
}

impl Evaluator for FullPlan {
    fn rows(&self) -> &Codec {
        &self.rows
    }

    fn result(&self) -> &DataType {
        &self.result
    }

    fn evaluate(&self, rows: LargeBinaryArray, windows: Vec<Slot>, count: usize) -> Result<ArrayRef> {
        // One push can have hours of work here, since a window costs as much as its rows.
        if self.stop.load(Ordering::Relaxed) {
            return Err(Error::Unusable("the engine was stopped".into()));
        }
        let mut columns = self.decode(rows)?;
        for (sequence, argument) in &self.sequences {
            columns.push(sequence.evaluate(&argument.evaluate(&self.batch_of(&columns)?)?, &windows)?);
        }
        let (mut batch, mut windows) = self.filtered(&columns, windows)?;
        if !self.order.is_empty() || !self.distinct.is_empty() {
            let chosen = self.choose(&batch, &windows)?;
            windows = chosen.iter().map(|&row| windows[row]).collect();
            let chosen = UInt64Array::from_iter_values(chosen.into_iter().map(|row| row as u64));
            batch = self.batch_of(&take_arrays(batch.columns(), &chosen, None)?)?;
        }
        self.reducer.apply(&batch, &windows, count)
    }
}

impl FullPlan {
    /// The kept columns of encoded rows.
    pub fn decode(&self, rows: LargeBinaryArray) -> Result<Vec<ArrayRef>> {
        Ok(self.rows.decode(&(Arc::new(rows) as ArrayRef))?.as_struct().columns().to_vec())
    }

    /// `columns` are the first of `schema`.
    pub fn batch_of(&self, columns: &[ArrayRef]) -> Result<RecordBatch> {
        let schema = self.schema.project(&(0..columns.len()).collect::<Vec<_>>())?;
        Ok(RecordBatch::try_new(Arc::new(schema), columns.to_vec())?)
    }

    /// The rows that pass the filter, and their `labels`, of which each row has one.
    pub fn filtered<T: Copy>(&self, columns: &[ArrayRef], labels: Vec<T>) -> Result<(RecordBatch, Vec<T>)> {
        let batch = self.batch_of(columns)?;
        let Some(condition) = &self.filter else { return Ok((batch, labels)) };
        let keep = condition.mask(&batch)?;
        let labels = keep.set_indices().map(|row| labels[row]).collect();
        Ok((filter_record_batch(&batch, &BooleanArray::new(keep, None))?, labels))
    }

    /// The rows in the order asked for, without repeats if so asked.
    fn choose(&self, batch: &RecordBatch, windows: &[Slot]) -> Result<Vec<usize>> {
        let encode = |parts: Vec<(&Compiled, SortOptions)>| -> Result<_> {
            let fields = parts.iter().map(|(part, options)| SortField::new_with_options(part.kind.clone(), *options));
            let columns =
                parts.iter().map(|(part, _)| Ok(comparable(&part.evaluate(batch)?))).collect::<Result<Vec<_>>>()?;
            Ok(RowConverter::new(fields.collect())?.convert_columns(&columns)?)
        };
        let mut chosen: Vec<_> = (0..windows.len()).collect();
        if !self.order.is_empty() {
            let keys = encode(self.order.iter().map(|(part, options)| (part, *options)).collect())?;
            chosen.sort_by_key(|&row| (windows[row], keys.row(row)));
        }
        if !self.distinct.is_empty() {
            let values = encode(self.distinct.iter().map(|part| (part, SortOptions::default())).collect())?;
            let mut seen = HashSet::new();
            chosen.retain(|&row| seen.insert((windows[row], values.row(row))));
        }
        Ok(chosen)
    }
}

impl Reducer {
    fn apply(&self, batch: &RecordBatch, windows: &[Slot], count: usize) -> Result<ArrayRef> {
        match self {
            Self::BuiltIn(inputs, state) => {
                let mut aggregate = state.build();
                let mut closing = Closing::default();
                let slots: Vec<_> = windows.iter().map(|window| window + FIRST_SLOT).collect();
                let times: Vec<_> = (0..slots.len() as i64).collect();
                aggregate.grow(count + FIRST_SLOT as usize);
                let columns = inputs.start(batch)?;
                state.feed(&mut *aggregate, &inputs.feed(&columns, &slots, &times), 0..slots.len())?;
                closing.push_wholes((FIRST_SLOT..).take(count));
                aggregate.close(&closing).swap_remove(0)
            }
            Self::Foreign(args, function) => {
                let args = args.iter().map(|arg| arg.evaluate(batch)).collect::<Result<Vec<_>>>()?;
                let mut start = 0;
                let value = |window: usize| {
                    let rows = windows[start..].partition_point(|&other| other as usize == window);
                    let args: Vec<_> = args.iter().map(|arg| arg.slice(start, rows)).collect();
                    start += rows;
                    let mut accumulator = function.create_accumulator()?;
                    accumulator.update_batch(&args)?;
                    accumulator.evaluate()
                };
                guarded(|| ScalarValue::iter_to_array((0..count).map(value).collect::<Result<Vec<_>, _>>()?))
            }
        }
    }
}
