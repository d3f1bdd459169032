//! Rows as Python's dicts, to and from Arrow.

mod from_python;
mod timestamps;
mod to_python;
mod whole;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use pyo3::prelude::*;

pub use self::from_python::RowReader;
pub use self::to_python::RowWriter;
use crate::JobError;
use crate::table::Table;

/// A table without rows, from each column's name and its type as the option `type` spells it.
#[pyfunction]
pub fn declared_schema(columns: Vec<(String, String)>) -> PyResult<Table> {
    let field = |(name, kind): &(String, String)| match panewise_io::parse_type(kind) {
        // The engine keeps text keys so, which saves each push two casts.
        Some(DataType::Utf8) => Ok(Field::new(name, DataType::LargeUtf8, true)),
        Some(kind) => Ok(Field::new(name, kind, true)),
        None => Err(JobError::new_err(format!(
            "the schema has {kind:?} for {name:?}, which is no type; give one such as float, str, datetime, \"timestamp[us, UTC]\" or \"decimal(10, 2)\""
        ))),
    };
    let fields = columns.iter().map(field).collect::<PyResult<Vec<_>>>()?;
    Ok(Table { schema: Arc::new(Schema::new(fields)), batches: vec![] })
}
