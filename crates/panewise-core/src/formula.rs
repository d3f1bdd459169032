//! An expression over any columns, read by the same rules as those of a job.

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{Field, Schema, SchemaRef};

use crate::expr::{Compiled, Functions, Rules, Scope, resolve};
use crate::job::key::StatedKey;
use crate::job::metric::Formula;
use crate::plan::on_planning_stack;
use crate::{Message, Result};

/// `EXPR [as NAME]`, bound to a schema.
pub struct RowFormula {
    schema: SchemaRef,
    value: Compiled,
    name: Option<String>,
    column: Option<usize>,
}

impl RowFormula {
    /// `flag` is the option that `text` is the value of.
    pub fn new(flag: Message, text: &str, schema: &SchemaRef, rules: &Rules) -> Result<Self> {
        let bind = || {
            let (formula, name) = match StatedKey::parse(text, schema) {
                Ok(StatedKey::Expression { formula, name }) => (formula, name),
                Ok(StatedKey::Column(_)) | Err(_) => (text, None),
            };
            let (written, division) = resolve(&Formula::Sql(formula.into()), schema, &Functions::default())?;
            let column = written.try_as_col().and_then(|column| schema.index_of(&column.name).ok());
            let value = Scope::new(Schema::clone(schema), rules)?.compile(written, division)?;
            Ok(Self { schema: schema.clone(), value, name, column })
        };
        on_planning_stack(bind).map_err(|error| error.within(flag))
    }

    /// Its name and type. The name is empty if none is given and it is more than a column.
    pub fn field(&self) -> Field {
        let name = self.name.as_ref().or(self.column.map(|column| self.schema.field(column).name()));
        Field::new(name.map_or("", String::as_str), self.value.kind.clone(), true)
    }

    /// The index of the column, if it is only that.
    pub fn column(&self) -> Option<usize> {
        self.column
    }

    /// Its value in each row.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows())).with_match_field_names(false);
        self.value.evaluate(&RecordBatch::try_new_with_options(
            self.schema.clone(),
            batch.columns().to_vec(),
            &options,
        )?)
    }
}
