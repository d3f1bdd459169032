//! Giving a pushed batch the schema of its engine.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields, Schema};
use panewise::{Error, Result};
use panewise_core::internal::{batch_of, plain_type};

/// Matches columns by name. One that is not among `read` may be missing, or of any type.
pub fn conform(batch: &RecordBatch, schema: &Schema, read: &[usize]) -> Result<RecordBatch> {
    let rows = batch.num_rows();
    let column = |(index, field): (usize, &Arc<Field>)| {
        let name = field.name();
        let kind = field.data_type();
        let mut found = batch.schema_ref().fields().iter().zip(batch.columns()).filter(|(own, _)| own.name() == name);
        let fault = match (found.next().map(|(_, column)| column), found.next()) {
            (Some(column), None) if plain_type(column.data_type()) == plain_type(kind) => return Ok(column.clone()),
            _ if !read.contains(&index) => return Ok(new_null_array(kind, rows)),
            (None, _) => format!("no column {name:?}, which the job reads; add or rename it"),
            (Some(_), Some(_)) => format!("two columns named {name:?}; leave one out"),
            (Some(column), None) => match without_loss(column, plain_type(kind)) {
                Some(column) => return Ok(column),
                None => format!(
                    "{name:?} of type {}, which cannot become the engine's {kind} without loss; cast it, or build the engine with that type",
                    column.data_type()
                ),
            },
        };
        Err(Error::Data(format!("the batch has {fault}").into()))
    };
    let columns = schema.fields().iter().enumerate().map(column).collect::<Result<Vec<_>>>()?;
    let field = |(field, column): (&Arc<Field>, &ArrayRef)| Field::new(field.name(), column.data_type().clone(), true);
    let fields: Fields = schema.fields().iter().zip(&columns).map(field).collect();
    Ok(batch_of(Arc::new(Schema::new(fields)), columns, rows)?)
}

/// A cast loses nothing if it keeps the values' meaning, and casting back gives them again.
fn without_loss(column: &ArrayRef, kind: &DataType) -> Option<ArrayRef> {
    use DataType::{Date32, Date64, Duration, Time32, Time64, Timestamp};
    if column.logical_null_count() == column.len() {
        return Some(new_null_array(kind, column.len()));
    }
    let own = plain_type(column.data_type());
    let means_the_same = match (own, kind) {
        (Timestamp(_, own_zone), Timestamp(_, zone)) => own_zone.is_some() == zone.is_some(),
        (Date32 | Date64, Date32 | Date64)
        | (Time32(_) | Time64(_), Time32(_) | Time64(_))
        | (Duration(_), Duration(_)) => true,
        _ => [DataType::is_numeric, DataType::is_string, DataType::is_binary].iter().any(|is| is(own) && is(kind)),
    };
    let column = means_the_same.then(|| cast(column, own).ok())??;
    let converted = cast(&column, kind).ok()?;
    (*cast(&converted, own).ok()? == *column).then_some(converted)
}
