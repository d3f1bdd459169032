//! The columns that aggregates read, and feeding them to a state.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::buffer::NullBuffer;
use arrow::compute::{take, take_arrays};
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow_schema::DataType;

use crate::Result;
use crate::aggregate::catalog::{Family, Form, Setup};
use crate::aggregate::full::{Full, FullPlan};
use crate::aggregate::{Aggregate, Rows, Slot, TRASH};
use crate::expr::{Compiled, true_rows};
use crate::time::strict_cast;
use crate::value::Codec;

/// Each distinct argument, evaluated once, and each form that is wanted of it.
#[derive(Debug, Default)]
pub(crate) struct Inputs {
    /// With the first metric that needs each.
    expressions: Vec<(Compiled, String)>,
    columns: Vec<(usize, Form, Codec)>,
}

fn position_or_push<T>(list: &mut Vec<T>, new: T, same: impl Fn(&T, &T) -> bool) -> usize {
    list.iter().position(|old| same(old, &new)).unwrap_or_else(|| {
        list.push(new);
        list.len() - 1
    })
}

impl Inputs {
    /// The index of the column that holds `value` in `form`, and its codec.
    pub fn add(&mut self, value: Compiled, form: Form, place: &str) -> Result<(usize, Codec)> {
        let codec = match &form {
            Form::Cast(kind) | Form::Ordered(kind) => Codec::ordered(kind)?,
            Form::Exact => Codec::exact(&value.kind)?,
        };
        let form = if form == Form::Exact && !codec.keeps_bits() { Form::Ordered(value.kind.clone()) } else { form };
        let expression =
            position_or_push(&mut self.expressions, (value, place.into()), |a, b| a.0.logical == b.0.logical);
        Ok((
            position_or_push(&mut self.columns, (expression, form, codec.clone()), |a, b| (a.0, &a.1) == (b.0, &b.1)),
            codec,
        ))
    }

    pub fn evaluate(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let values =
            self.expressions.iter().map(|(value, place)| value.evaluate(batch).map_err(|error| error.within(place)));
        let values = values.collect::<Result<Vec<_>>>()?;
        let column = |(expression, form, codec): &(usize, Form, Codec)| {
            let value = &values[*expression];
            let cast =
                |kind: &DataType| if kind == value.data_type() { Ok(value.clone()) } else { strict_cast(value, kind) };
            let column = match form {
                Form::Cast(kind) => cast(kind),
                Form::Ordered(kind) => cast(kind).and_then(|value| codec.encode(&value)),
                Form::Exact => codec.encode(value),
            };
            column.map_err(|error| error.within(&self.expressions[*expression].1))
        };
        self.columns.iter().map(column).collect()
    }

    /// A function that gives the columns for some rows of `batch`. It moves whichever are fewer: the
    /// columns, or those that they are computed from.
    pub fn dividing(&self, batch: &RecordBatch) -> Result<impl Fn(&UInt32Array) -> Result<Vec<ArrayRef>>> {
        let names = self.expressions.iter().flat_map(|(value, _)| value.logical.column_refs());
        let sources: BTreeSet<_> = names.filter_map(|column| batch.schema_ref().index_of(&column.name).ok()).collect();
        let are_narrow = sources.iter().all(|&index| batch.column(index).data_type().is_primitive());
        let evaluated =
            (!are_narrow || sources.len() >= self.columns.len()).then(|| self.evaluate(batch)).transpose()?;
        Ok(move |rows: &UInt32Array| {
            if let Some(columns) = &evaluated {
                return Ok(take_arrays(columns, rows, None)?);
            }
            // The other columns are not read, and need only have the right length.
            let column = |(index, column): (usize, &ArrayRef)| match sources.contains(&index) {
                true => take(column, rows, None),
                false => Ok(column.slice(0, rows.len())),
            };
            let columns = batch.columns().iter().enumerate().map(column).collect::<Result<_, _>>()?;
            let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
            self.evaluate(&RecordBatch::try_new_with_options(batch.schema(), columns, &options)?)
        })
    }
}

#[derive(Debug)]
pub(crate) enum Source {
    BuiltIn(&'static Family, Setup),
    Full(Arc<FullPlan>),
}

/// One state, shared by all the calls that need the same.
#[derive(Debug)]
pub(crate) struct StatePlan {
    pub source: Source,
    /// Indices into the [`Inputs`].
    pub args: Vec<usize>,
    pub filter: Option<usize>,
    /// Which of the job's sizes it covers.
    pub reach: usize,
    /// For each of its results, the first metric that uses it.
    pub places: Vec<String>,
}

impl StatePlan {
    pub fn build(&self) -> Box<dyn Aggregate> {
        match &self.source {
            Source::BuiltIn(family, setup) => (family.build)(setup),
            Source::Full(plan) => Box::new(Full::new(plan.clone())),
        }
    }

    pub fn name(&self) -> &'static str {
        match self.source {
            Source::BuiltIn(family, _) => family.name,
            Source::Full(_) => "rows",
        }
    }

    pub fn keeps_values(&self) -> bool {
        !matches!(self.source, Source::BuiltIn(family, _) if !family.keeps_values)
    }

    /// Adds rows to `aggregate`, sending those that are null or filtered out to the trash.
    pub fn feed(
        &self,
        aggregate: &mut dyn Aggregate,
        columns: &[ArrayRef],
        slots: &[Slot],
        times: &[i64],
        scratch: &mut Vec<Slot>,
    ) {
        let args: smallvec::SmallVec<[ArrayRef; 2]> = self.args.iter().map(|&index| columns[index].clone()).collect();
        let required = if let Source::BuiltIn(family, _) = self.source { family.required } else { 0 };
        let filter = self.filter.map(|index| NullBuffer::new(true_rows(&columns[index])));
        let keep = args
            .iter()
            .take(required)
            .fold(filter, |keep, arg| NullBuffer::union(keep.as_ref(), arg.logical_nulls().as_ref()));
        let slots = match keep.filter(|keep| keep.null_count() > 0) {
            None => slots,
            Some(keep) => {
                const { assert!(TRASH == 0) };
                scratch.clear();
                for (slots, bits) in slots.chunks(64).zip(keep.inner().bit_chunks().iter_padded()) {
                    scratch.extend(slots.iter().enumerate().map(|(bit, slot)| slot * (bits >> bit & 1) as Slot));
                }
                scratch
            }
        };
        aggregate.add(&Rows { slots, times, args: &args });
    }
}
