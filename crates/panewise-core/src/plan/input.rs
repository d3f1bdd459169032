//! How the rows of one input are read: which of them count, and their times and keys.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::util::display::array_value_to_string;
use arrow_array::{ArrayRef, Int64Array, NullArray, RecordBatch};
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};

use super::keys::KeyPlan;
use super::lookup::Lookups;
use super::reads::Reads;
use crate::batcher::batch_of;
use crate::error::refuse;
use crate::expr::{Compiled, Rules, Scope, is_packed_text, resolve};
use crate::job::metric::{Formula, unquote};
use crate::names::{ADDED, find_column};
use crate::time::TimeAxis;
use crate::value::{self, plain_type};
use crate::{Error, Job, Message, Result, message};

#[derive(Debug)]
pub(crate) struct InputPlan {
    pub schema: SchemaRef,
    /// Everything below sees the input with their columns.
    pub lookups: Lookups,
    /// The input as expressions see it: no dictionaries, and nulls for the columns that they do not read.
    pub rows: SchemaRef,
    pub(super) reads: Reads,
    /// A row must pass all, each of which has its option.
    pub filters: Vec<(Compiled, Message)>,
    /// One expression, a date and a time of day, or none under system time.
    pub time: Vec<Compiled>,
    /// Those as they were stated.
    pub time_texts: Vec<String>,
    /// What a rolling job calls it in its output.
    pub(super) time_name: String,
    /// What reads it, and how many of the job's ticks are in one of its own.
    pub(super) axis: TimeAxis,
    pub(super) scale: i64,
    pub keys: Vec<KeyPlan>,
    /// What duplicates have in common, besides their keys.
    pub compared: Vec<KeyPlan>,
    pub clock_column: Option<usize>,
}

fn plain(field: &Field) -> Field {
    Field::new(field.name(), plain_type(field.data_type()).clone(), true)
}

/// The columns of an input, as expressions may name them.
pub(super) fn scope_of(schema: &Schema, rules: &Rules) -> Result<Scope> {
    let mut names = BTreeSet::new();
    if let Some(twice) = schema.fields().iter().find(|field| !names.insert(field.name())) {
        refuse!("the input has two columns named {:?}; rename one", twice.name());
    }
    Scope::new(Schema::new(schema.fields().iter().map(|field| plain(field)).collect::<Fields>()), rules)
}

impl InputPlan {
    /// It has no filters yet, and reads only what the time and the keys need. `scope` is that of `lookups`.
    pub(super) fn new(job: &Job, input: &SchemaRef, lookups: Lookups, scope: &Scope) -> Result<Self> {
        let schema = &lookups.schema().clone();
        let mut reads = Reads::new(schema);
        let time_texts: Vec<String> = job.time_parts(schema).into_iter().map(Into::into).collect();
        let part = |text: &String| {
            let (expr, division) = resolve(&Formula::Sql(text.clone()), scope.schema(), job.functions())?;
            reads.note(&expr);
            scope.compile(expr, division)
        };
        let time = time_texts.iter().map(part).collect::<Result<Vec<_>>>();
        let time = time.map_err(|error| job.on_side(error, "time"))?;
        let mut kinds: Vec<_> = time.iter().map(|part| part.kind.clone()).collect();
        if job.time.formula.is_none() {
            kinds.push(DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())));
        }
        let axis = TimeAxis::new(&kinds, job)?;
        let keys = job.stage.keys.iter().map(|text| KeyPlan::new(text, job, scope, &mut reads));
        let keys = keys.collect::<Result<Vec<_>>>().map_err(|error| job.on_side(error, "key"))?;
        let clock_column = job.clocks.column.as_ref().map(|name| find_column(schema, name)).transpose();
        let column = |time: &String| find_column(schema, &unquote(time.trim()).unwrap_or(time.trim().into())).ok();
        let time_column = job.time.formula.as_ref().and_then(column);
        let mut plan = Self {
            schema: input.clone(),
            lookups,
            rows: Arc::new(Schema::empty()),
            reads,
            filters: vec![],
            time,
            time_texts,
            time_name: time_column.map_or("time", |index| schema.field(index).name()).into(),
            axis,
            scale: 1,
            keys,
            compared: vec![],
            clock_column: clock_column.map_err(|error| error.within(message!("--clock-column")))?,
        };
        plan.compared = plan.plan_compared(job, scope).map_err(|error| error.within(message!("--dedupe")))?;
        Ok(plan)
    }

    fn plan_compared(&mut self, job: &Job, scope: &Scope) -> Result<Vec<KeyPlan>> {
        let Some(dedupe) = &job.stage.dedupe else { return Ok(vec![]) };
        if !dedupe.is_star() {
            return dedupe.columns.iter().map(|text| KeyPlan::new(text, job, scope, &mut self.reads)).collect();
        }
        // Keys and times are compared by themselves.
        let leading = self.leading_columns();
        let is_compared = |(index, field): &(usize, &Arc<Field>)| {
            !(leading.contains(field.name()) || field.name().starts_with(ADDED) || self.clock_column == Some(*index))
        };
        let others = self.schema.fields().iter().enumerate().filter(is_compared);
        Ok(others.map(|(index, field)| KeyPlan::of_column(plain(field), index)).collect())
    }

    /// Is told that nothing more will be read.
    pub(super) fn finished(mut self) -> Self {
        let field = |(index, field): (usize, &Arc<Field>)| match self.reads.columns.contains(&index) {
            true => plain(field),
            false => Field::new(field.name(), DataType::Null, true),
        };
        self.rows =
            Arc::new(Schema::new(self.lookups.schema().fields().iter().enumerate().map(field).collect::<Fields>()));
        self
    }

    /// A [widened](Lookups::widen) batch of the input for expressions, which unpack text where they must.
    pub fn rows_of(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let column = |(index, column): (usize, &ArrayRef)| match self.reads.columns.contains(&index) {
            true if is_packed_text(column.data_type()) => Ok(column.clone()),
            true => value::plain(column),
            false => Ok(Arc::new(NullArray::new(batch.num_rows())) as _),
        };
        let columns: Vec<_> = batch.columns().iter().enumerate().map(column).collect::<Result<_>>()?;
        let mut schema = self.rows.clone();
        if columns.iter().any(|column| is_packed_text(column.data_type())) {
            let own =
                |(field, column): (&Arc<Field>, &ArrayRef)| Field::new(field.name(), column.data_type().clone(), true);
            schema = Arc::new(Schema::new(schema.fields().iter().zip(&columns).map(own).collect::<Fields>()));
        }
        Ok(batch_of(schema, columns, batch.num_rows())?)
    }

    /// The event time of each of `rows`, in the job's ticks.
    pub fn times(&self, rows: &RecordBatch) -> Result<Int64Array> {
        let columns = self.time.iter().map(|part| part.evaluate(rows)).collect::<Result<Vec<_>>>()?;
        let ticks = self.axis.read(&columns)?;
        if self.scale == 1 {
            return Ok(ticks);
        }
        let too_far = || Error::overflow(message!("a time is out of the range of the other side's unit"));
        ticks.try_unary(|tick| tick.checked_mul(self.scale).ok_or_else(too_far))
    }

    /// Refuses a batch that has other columns.
    pub fn check(&self, batch: &RecordBatch) -> Result<()> {
        let wanted = self.schema.fields();
        let given = batch.schema_ref().fields();
        let differs = |(a, b): &(&Arc<Field>, &Arc<Field>)| {
            a.name() != b.name() || plain_type(a.data_type()) != plain_type(b.data_type())
        };
        let show = |field: &Field| format!("{:?} of type {}", field.name(), field.data_type());
        let fault = match wanted.iter().zip(given).find(differs) {
            Some((wanted, given)) => format!("{} where {} belongs", show(given), show(wanted)),
            None if wanted.len() != given.len() => format!("{} columns, not {}", given.len(), wanted.len()),
            None => return Ok(()),
        };
        Err(Error::Data(message!("the batch has {fault}; cast it to the schema that the engine was built with")))
    }

    /// The value of each key in each row of a batch as it came.
    pub fn key_columns(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let batch = self.lookups.widen(batch)?.batch;
        let rows = self.rows_of(&batch)?;
        self.keys.iter().map(|key| key.values(&batch, &rows)).collect()
    }

    /// The keys of the first row of `batch`, as `name=value`. It is empty if the job has none.
    pub fn show_keys(&self, batch: &RecordBatch) -> String {
        let Ok(columns) = self.key_columns(batch) else { return String::new() };
        let show = |(key, column): (&KeyPlan, ArrayRef)| {
            let is_null = column.logical_nulls().is_some_and(|nulls| nulls.is_null(0));
            let value = if is_null { "null".into() } else { array_value_to_string(&column, 0).unwrap_or_default() };
            format!("{}={value}", key.field.name())
        };
        self.keys.iter().zip(columns).map(show).collect::<Vec<_>>().join(", ")
    }

    pub fn columns_read(&self) -> Vec<usize> {
        let mut all = self.reads.columns.clone();
        all.extend(self.keys.iter().chain(&self.compared).filter_map(KeyPlan::column));
        all.extend(self.lookups.columns_read());
        all.extend(self.clock_column);
        all.into_iter().filter(|index| *index < self.schema.fields().len()).collect()
    }

    /// The names of the columns that are a key, or a part of the time, as they stand.
    pub(super) fn leading_columns(&self) -> Vec<String> {
        let times = self.time.iter().filter_map(|part| part.logical.try_as_col()).map(|column| column.name.clone());
        let keys =
            self.keys.iter().filter_map(KeyPlan::column).map(|index| self.lookups.schema().field(index).name().clone());
        times.chain(keys).collect()
    }
}
