//! Where each key's values come from.

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Schema};
use datafusion_expr::Expr;
use datafusion_expr::type_coercion::binary::comparison_coercion;

use super::calls::column;
use super::reads::Reads;
use crate::error::refuse;
use crate::expr::{Compiled, Division, Scope, resolve};
use crate::job::key::StatedKey;
use crate::job::metric::Formula;
use crate::time::{is_text, strict_cast};
use crate::value::{plain, plain_type};
use crate::{Error, Job, Result, message};

#[derive(Debug)]
enum KeySource {
    /// It is taken from the batch as it came, so that a dictionary's values are looked up once.
    Column(usize),
    Computed {
        written: Box<Expr>,
        value: Box<Compiled>,
    },
}

#[derive(Debug)]
pub(crate) struct KeyPlan {
    /// As it is in the output.
    pub field: Field,
    source: KeySource,
}

impl KeyPlan {
    /// The column at `index`, in the type of `field`.
    pub(super) fn of_column(field: Field, index: usize) -> Self {
        Self { field, source: KeySource::Column(index) }
    }

    pub(super) fn new(text: &str, job: &Job, scope: &Scope, reads: &mut Reads) -> Result<Self> {
        let input = scope.schema();
        let (formula, name) = match StatedKey::parse(text, input)? {
            StatedKey::Column(index) => return Ok(Self::of_column(input.field(index).clone(), index)),
            StatedKey::Expression { formula, name } => (formula, name),
        };
        let (written, division) = resolve(&Formula::Sql(formula.into()), input, job.functions())?;
        if let Some(index) = written.try_as_col().and_then(|column| input.index_of(&column.name).ok()) {
            let field = input.field(index);
            let field = field.clone().with_name(name.unwrap_or_else(|| field.name().clone()));
            return Ok(Self::of_column(field, index));
        }
        if name.is_none() && written.column_refs().is_empty() {
            refuse!("{text} is a constant, so all rows would have one key; name a column, without quotes");
        }
        reads.note(&written);
        let value = Box::new(scope.compile(written.clone(), division)?);
        let field = Field::new(name.unwrap_or_else(|| text.trim().into()), value.kind.clone(), true);
        Ok(Self { field, source: KeySource::Computed { written: Box::new(written), value } })
    }

    /// Its values in `batch`, which expressions see as `rows`.
    pub fn values(&self, batch: &RecordBatch, rows: &RecordBatch) -> Result<ArrayRef> {
        match &self.source {
            KeySource::Column(index) => self.typed(batch.column(*index).clone()),
            KeySource::Computed { value, .. } => {
                self.typed(value.evaluate(rows).map_err(|error| error.within(message!("--key")))?)
            }
        }
    }

    /// `values` in the key's type, which for one side of a join may be wider than their own.
    pub fn typed(&self, values: ArrayRef) -> Result<ArrayRef> {
        let kind = self.field.data_type();
        let own = plain_type(values.data_type());
        if own == kind {
            return Ok(values);
        }
        if let Some(dictionary) = values.as_any_dictionary_opt() {
            return Ok(dictionary.with_values(self.typed(dictionary.values().clone())?));
        }
        let typed = strict_cast(&values, kind)?;
        if kind.is_floating() && !own.is_floating() && !own.is_null() && *strict_cast(&typed, own)? != *plain(&values)?
        {
            let name = self.field.name();
            return Err(Error::Data(message!(
                "the key {name} is a float on one side, and has more digits than that on the other; give both one type"
            )));
        }
        Ok(typed)
    }

    pub fn column(&self) -> Option<usize> {
        if let KeySource::Column(index) = self.source { Some(index) } else { None }
    }

    /// The key as a part of another expression over `input`, unless that one's `/` means something else.
    pub(super) fn meaning(&self, input: &Schema, division: Division) -> Option<Expr> {
        match &self.source {
            KeySource::Column(index) => Some(column(input.field(*index).name())),
            KeySource::Computed { written, .. } => (division == Division::Exact).then(|| Expr::clone(written)),
        }
    }
}

/// The type in which two keys are compared by their values.
pub(super) fn common_type(events: &DataType, probes: &DataType) -> Option<DataType> {
    let is_zoned = |kind: &DataType| matches!(kind, DataType::Timestamp(_, Some(_)));
    let are_times = events.is_temporal() && probes.is_temporal() && is_zoned(events) == is_zoned(probes);
    match (events, probes) {
        (DataType::Null, kind) | (kind, DataType::Null) => Some(kind.clone()),
        _ if events == probes || (is_text(events) && is_text(probes)) => Some(probes.clone()),
        _ if !(are_times || (events.is_numeric() && probes.is_numeric())) => None,
        _ if events.is_floating() || probes.is_floating() => Some(DataType::Float64),
        _ => comparison_coercion(events, probes),
    }
}
