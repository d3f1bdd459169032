//! The columns that aggregates read, and feeding them to a state.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::NullBuffer;
use arrow::compute::{take, take_arrays};
use arrow_array::{ArrayRef, NullArray, RecordBatch, UInt32Array};
use arrow_schema::DataType;
use smallvec::SmallVec;

use crate::aggregate::full::{Evaluator, Full};
use crate::aggregate::function::{Family, Form, Setup, Stat};
use crate::aggregate::{Aggregate, BLOCK, Roller, Rows, Slot, TRASH};
use crate::batcher::batch_of;
use crate::expr::ordering::order_of;
use crate::expr::{Compiled, true_rows};
use crate::time::strict_cast;
use crate::value::Codec;
use crate::{Message, Result};

/// Each distinct argument, evaluated once, and each form that is wanted of it.
#[derive(Debug, Default)]
pub(crate) struct Inputs {
    /// With the first metric that needs each.
    expressions: Vec<(Compiled, Message)>,
    columns: Vec<Column>,
}

#[derive(Debug)]
struct Column {
    expression: usize,
    form: Form,
    codec: Codec,
    /// Whether it gets its form in `finish`.
    is_deferred: bool,
    /// The earlier column that `start` gives the very same array, if there is one.
    twin: Option<usize>,
}

fn position_or_push<T>(list: &mut Vec<T>, new: T, same: impl Fn(&T, &T) -> bool) -> usize {
    list.iter().position(|old| same(old, &new)).unwrap_or_else(|| {
        list.push(new);
        list.len() - 1
    })
}

impl Inputs {
    /// The index of the column that holds `value` in `form`, and its codec.
    pub fn add(&mut self, value: Compiled, form: Form, place: &Message) -> Result<(usize, Codec)> {
        let codec = match &form {
            Form::Cast(kind) | Form::Ordered(kind) => Codec::ordered(kind)?,
            Form::Ranked => Codec::ranked(&value.kind, order_of(&[&value.logical])),
            Form::Exact => Codec::exact(&value.kind)?,
            Form::Wide => Codec::wide(&value.kind),
        };
        let form = if form == Form::Exact && !codec.keeps_bits() { Form::Ordered(value.kind.clone()) } else { form };
        let is_deferred = match &form {
            Form::Cast(to) | Form::Ordered(to) => {
                (value.kind.is_integer() || value.kind.is_floating()) && [&DataType::Float64, &value.kind].contains(&to)
            }
            Form::Ranked | Form::Exact | Form::Wide => false,
        };
        let expression =
            position_or_push(&mut self.expressions, (value, place.into()), |a, b| a.0.logical == b.0.logical);
        let twin =
            self.columns.iter().position(|other| is_deferred && other.is_deferred && other.expression == expression);
        let column = Column { expression, form, codec, is_deferred, twin };
        let index =
            position_or_push(&mut self.columns, column, |a, b| (a.expression, &a.form) == (b.expression, &b.form));
        Ok((index, self.columns[index].codec.clone()))
    }

    /// What the column at `index` is made from, and its form where all text is ordered by letter.
    pub fn unranked(&self, index: usize) -> (usize, Form) {
        let Column { expression, form, codec, .. } = &self.columns[index];
        (*expression, if *form == Form::Ranked { Form::Ordered(codec.kind.clone()) } else { form.clone() })
    }

    /// The columns, except that those whose form cannot fail are left for [`finish`](Self::finish).
    /// They then share their source's memory until they are about to be read.
    pub fn start(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let values =
            self.expressions.iter().map(|(value, place)| value.evaluate(batch).map_err(|error| error.within(place)));
        let values = values.collect::<Result<Vec<_>>>()?;
        self.columns.iter().map(|column| self.convert(column, values[column.expression].clone(), false)).collect()
    }

    /// Some rows of the column at `index` among those that [`start`](Self::start) gave, in its form.
    pub fn finish(&self, started: &[ArrayRef], index: usize, rows: Range<usize>) -> Result<ArrayRef> {
        let values = &started[index];
        let values = if rows.len() == values.len() { values.clone() } else { values.slice(rows.start, rows.len()) };
        self.convert(&self.columns[index], values, true)
    }

    /// [`start`](Self::start) for a batch in which only the columns that `state` reads have values.
    pub fn start_for(&self, state: &StatePlan, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let start = |(index, column): (usize, &Column)| match state.args.contains(&index) || state.filter == Some(index)
        {
            true => self.convert(column, self.expressions[column.expression].0.evaluate(batch)?, false),
            false => Ok(Arc::new(NullArray::new(batch.num_rows())) as ArrayRef),
        };
        self.columns.iter().enumerate().map(start).collect()
    }

    /// What [`start`](Self::start) gave, with each array once.
    pub fn without_twins(&self, started: &[ArrayRef]) -> Vec<ArrayRef> {
        let own = self.columns.iter().zip(started).filter(|(column, _)| column.twin.is_none());
        own.map(|(_, values)| values.clone()).collect()
    }

    /// Undoes [`without_twins`](Self::without_twins).
    pub fn with_twins(&self, distinct: &[ArrayRef]) -> Vec<ArrayRef> {
        let mut distinct = distinct.iter().cloned();
        let mut started: Vec<ArrayRef> = vec![];
        for column in &self.columns {
            let twin = column.twin.map(|twin| started[twin].clone());
            started.extend(twin.or_else(|| distinct.next()));
        }
        started
    }

    pub fn feed<'a>(&'a self, started: &'a [ArrayRef], slots: &'a [Slot], times: &'a [i64]) -> Feed<'a> {
        Feed { inputs: self, started, slots, times }
    }

    /// How many columns [`start`](Self::start) gives.
    pub fn len(&self) -> usize {
        self.columns.len()
    }

    /// How many columns [`start`](Self::start) computes, as opposed to passing on.
    pub fn computed(&self) -> usize {
        let is_computed = |column: &&Column| self.expressions[column.expression].0.logical.try_as_col().is_none();
        self.columns.iter().filter(is_computed).count()
    }

    fn convert(&self, column: &Column, value: ArrayRef, deferred: bool) -> Result<ArrayRef> {
        let cast = |kind: &DataType| match kind == value.data_type() {
            true => Ok(value.clone()),
            false => strict_cast(&value, kind).map_err(crate::Error::from),
        };
        let converted = match &column.form {
            _ if column.is_deferred != deferred => return Ok(value),
            Form::Cast(kind) => cast(kind),
            Form::Ordered(kind) => cast(kind).and_then(|value| column.codec.encode(&value)),
            Form::Ranked | Form::Exact | Form::Wide => column.codec.encode_input(&value),
        };
        converted.map_err(|error| error.within(&self.expressions[column.expression].1))
    }

    /// A function that does [`start`](Self::start) for some rows of `batch`. It moves whichever are fewer: the
    /// columns, or those that they are computed from.
    pub fn dividing(&self, batch: &RecordBatch) -> Result<impl Fn(&UInt32Array) -> Result<Vec<ArrayRef>>> {
        let names = self.expressions.iter().flat_map(|(value, _)| value.logical.column_refs());
        let sources: BTreeSet<_> = names.filter_map(|column| batch.schema_ref().index_of(&column.name).ok()).collect();
        let are_narrow = sources.iter().all(|&index| batch.column(index).data_type().is_primitive());
        let evaluated = (!are_narrow || sources.len() >= self.columns.len()).then(|| self.start(batch)).transpose()?;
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
            self.start(&batch_of(batch.schema(), columns, rows.len())?)
        })
    }
}

/// Rows that have their slots, ready for the aggregates.
pub(crate) struct Feed<'a> {
    inputs: &'a Inputs,
    started: &'a [ArrayRef],
    slots: &'a [Slot],
    times: &'a [i64],
}

#[derive(Debug)]
pub(crate) enum Source {
    BuiltIn(&'static Family, Setup),
    Full(Arc<dyn Evaluator>),
    /// A full aggregate that need not keep its rows, and so `merges` unless its function keeps values.
    Running {
        plan: Arc<dyn Evaluator>,
        merges: bool,
    },
}

/// One state, shared by all the calls that need the same.
#[derive(Debug)]
pub(crate) struct StatePlan {
    pub source: Source,
    /// Indices into the [`Inputs`] of its side.
    pub args: Vec<usize>,
    pub filter: Option<usize>,
    /// Which of the job's sizes it covers.
    pub reach: usize,
    /// For each of its results, the first metric that uses it.
    pub places: Vec<Message>,
}

impl StatePlan {
    /// The metrics that use it, as a list.
    pub fn users(&self) -> String {
        self.places.iter().map(|place| &**place).collect::<Vec<_>>().join(", ")
    }

    /// Its `results`, or the first failure among them with the metric that it is in.
    pub fn located(&self, results: Vec<Result<ArrayRef>>) -> Result<Vec<ArrayRef>> {
        // Collecting in place would shrink the vector, which costs more than a new one.
        let mut columns = Vec::with_capacity(results.len());
        for (result, place) in results.into_iter().zip(&self.places) {
            columns.push(result.map_err(|error| error.within(place))?);
        }
        Ok(columns)
    }

    pub fn build(&self) -> Box<dyn Aggregate> {
        match &self.source {
            Source::BuiltIn(family, setup) => (family.build)(setup),
            Source::Full(plan) | Source::Running { plan, .. } => Box::new(Full::new(plan.clone())),
        }
    }

    /// The same for a rolling job.
    pub fn roller(&self, is_unbounded: bool) -> Box<dyn Roller> {
        let running = if let Source::Running { plan, .. } = &self.source { plan.clone().running() } else { None };
        running.unwrap_or_else(|| self.build().into_roller(is_unbounded))
    }

    pub fn runs_on(&self) -> bool {
        matches!(self.source, Source::Running { .. })
    }

    pub fn merges(&self) -> bool {
        !self.keeps_values() || matches!(self.source, Source::Running { merges: true, .. })
    }

    pub fn name(&self) -> &'static str {
        match self.source {
            Source::BuiltIn(family, _) => family.name,
            Source::Full(_) | Source::Running { .. } => "rows",
        }
    }

    /// Has a mean that shares no state keep a deviation too, which makes it exact where all values are equal.
    pub fn keep_deviation(&mut self) {
        if let Source::BuiltIn(family, setup) = &mut self.source
            && family.name == "moments"
            && setup.stats == [Stat::Avg]
        {
            setup.stats.push(Stat::Variance { lost: 0 });
        }
    }

    pub fn keeps_values(&self) -> bool {
        !matches!(self.source, Source::BuiltIn(family, _) if !family.keeps_values)
    }

    /// Whether it matters to its bits in which groups its rows are added.
    pub fn rounds(&self) -> bool {
        !matches!(self.source, Source::BuiltIn(family, _) if family.is_exact)
    }

    /// Whether it holds values past the end of a window.
    pub fn holds(&self) -> bool {
        matches!(self.source, Source::BuiltIn(family, _) if family.holds)
    }

    /// Adds `rows` to `aggregate`, sending those that are null or filtered out to the trash.
    pub fn feed(&self, aggregate: &mut dyn Aggregate, feed: &Feed<'_>, rows: Range<usize>) -> Result<()> {
        self.feed_to(&mut |rows| aggregate.add(rows), feed, rows)
    }

    /// The same for anything that takes rows.
    pub fn feed_to(&self, add: &mut dyn FnMut(&Rows<'_>), feed: &Feed<'_>, rows: Range<usize>) -> Result<()> {
        let required = if let Source::BuiltIn(family, _) = self.source { family.required } else { 0 };
        for start in rows.clone().step_by(BLOCK) {
            let block = start..rows.end.min(start + BLOCK);
            let column = |index: usize| feed.inputs.finish(feed.started, index, block.clone());
            let args = self.args.iter().map(|&index| column(index)).collect::<Result<SmallVec<[_; 2]>>>()?;
            let filter = self.filter.map(column).transpose()?.map(|filter| NullBuffer::new(true_rows(&filter)));
            let narrow = |keep: Option<NullBuffer>, arg: &ArrayRef| {
                NullBuffer::union(keep.as_ref(), arg.logical_nulls().as_ref())
            };
            let keep = args.iter().take(required).fold(filter, narrow).filter(|keep| keep.null_count() > 0);
            let slots = &feed.slots[block.clone()];
            let kept = keep.map(|keep| trash_others(slots, &keep));
            add(&Rows {
                slots: kept.as_deref().unwrap_or(slots),
                times: &feed.times[block],
                args: &args,
                onwards: &feed.slots[start..],
            });
        }
        Ok(())
    }
}

fn trash_others(slots: &[Slot], keep: &NullBuffer) -> Vec<Slot> {
    const { assert!(TRASH == 0) };
    let mut kept = Vec::with_capacity(slots.len());
    for (slots, bits) in slots.chunks(64).zip(keep.inner().bit_chunks().iter_padded()) {
        kept.extend(slots.iter().enumerate().map(|(bit, slot)| slot * (bits >> bit & 1) as Slot));
    }
    kept
}
