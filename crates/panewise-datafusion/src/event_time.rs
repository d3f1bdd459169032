//! The order of a table that states none: its event time.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Expr, ExprSchemable, Volatility, create_udf};
use panewise::{Engine, Job, find_column};
use panewise_core::internal::{is_text, plain_type};

use crate::failure;

/// What to sort by. `read` are the columns that `job` reads, and `parse` reads an expression over `schema`.
pub(crate) fn expressions(
    job: &Job,
    schema: &DFSchema,
    read: &[usize],
    mut parse: impl FnMut(&str) -> Result<Expr>,
) -> Result<Vec<Expr>> {
    let Some(time) = job.time() else { return Ok(vec![]) };
    let find = |name: &str| find_column(schema.inner(), name.trim()).map(|index| schema.qualified_field(index).into());
    let columns = find(time).map(|time| vec![time]).or_else(|_| time.split(',').map(find).collect());
    let mut parts = columns.or_else(|_| parse(time).map(|time| vec![time]))?;
    if parts.iter().any(|part| part.get_type(schema).is_ok_and(|kind| is_text(plain_type(&kind)))) {
        parts.insert(0, as_the_engine_reads_it(job, schema, read)?);
    }
    Ok(parts)
}

/// Text does not sort as its time does where offsets differ, or fractions are left out.
fn as_the_engine_reads_it(job: &Job, schema: &DFSchema, read: &[usize]) -> Result<Expr> {
    let fields = read.iter().map(|&index| Field::clone(schema.field(index)).with_nullable(true));
    let input = Arc::new(Schema::new(fields.collect::<Fields>()));
    let kinds = input.fields().iter().map(|field| field.data_type().clone()).collect();
    let preparer = Engine::new(job, input.clone()).map_err(failure)?.preparer();
    let ticks = move |columns: &[ColumnarValue]| {
        let batch = RecordBatch::try_new(input.clone(), ColumnarValue::values_to_arrays(columns)?)?;
        Ok(ColumnarValue::Array(Arc::new(preparer.event_times(&batch).map_err(failure)?)))
    };
    let function = create_udf("event_time", kinds, DataType::Int64, Volatility::Immutable, Arc::new(ticks));
    Ok(function.call(read.iter().map(|&index| schema.qualified_field(index).into()).collect()))
}
