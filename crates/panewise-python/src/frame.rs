//! Rows that come from Python: a data frame's Arrow stream, or paths.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch, RecordBatchReader};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use arrow::error::ArrowError;
use panewise_core::internal::batch_of;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3_arrow::PyRecordBatchReader;

use crate::raised;

/// An Arrow stream. The columns of its frame that were not converted follow its own, as nulls, so that
/// a message about a misspelt name can still offer them.
pub struct Frame {
    reader: Box<dyn RecordBatchReader + Send>,
    schema: SchemaRef,
}

impl Frame {
    pub fn of(data: &Bound<'_, PyAny>) -> PyResult<Self> {
        let reader = data.extract::<PyRecordBatchReader>()?.into_reader()?;
        let unread: Vec<String> = data.getattr_opt("_unread")?.map_or(Ok(vec![]), |names| names.extract())?;
        let own = reader.schema();
        let nulls = unread.into_iter().map(|name| Arc::new(Field::new(name, DataType::Null, true)));
        let untyped: Vec<String> = data.getattr_opt("_untyped")?.map_or(Ok(vec![]), |names| names.extract())?;
        let restored = |field: &FieldRef| match untyped.contains(field.name()) {
            true => Arc::new(Field::new(field.name(), DataType::Null, true)),
            false => field.clone(),
        };
        let fields: Fields = own.fields().iter().map(restored).chain(nulls).collect();
        Ok(Self { reader, schema: Arc::new(Schema::new_with_metadata(fields, own.metadata().clone())) })
    }

    fn widened(&self, batch: RecordBatch) -> Result<RecordBatch, ArrowError> {
        let rows = batch.num_rows();
        let column = |(index, field): (usize, &FieldRef)| match batch.columns().get(index) {
            Some(column) if !field.data_type().is_null() => column.clone(),
            _ => Arc::new(NullArray::new(rows)) as ArrayRef,
        };
        batch_of(self.schema(), self.schema.fields().iter().enumerate().map(column).collect(), rows)
    }

    /// All its rows.
    pub fn into_batch(self, py: Python<'_>) -> PyResult<RecordBatch> {
        let schema = self.schema();
        let mut batches = vec![];
        self.each(py, |batch| {
            batches.push(batch);
            Ok(())
        })?;
        arrow::compute::concat_batches(&schema, &batches).map_err(raised)
    }

    /// Visits the batches that are left, with a look at Ctrl-C before each.
    pub fn each(mut self, py: Python<'_>, mut visit: impl FnMut(RecordBatch) -> PyResult<()>) -> PyResult<()> {
        while let Some(batch) = py.detach(|| self.next()) {
            py.check_signals()?;
            visit(batch.map_err(|error| interruption(&error).unwrap_or_else(|| raised(error)))?)?;
        }
        Ok(())
    }
}

impl Iterator for Frame {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.reader.next()?.and_then(|batch| self.widened(batch)))
    }
}

impl RecordBatchReader for Frame {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

/// Ctrl-C within a generator crosses Arrow's C interface only as the text of a traceback.
pub fn interruption(error: &ArrowError) -> Option<PyErr> {
    let names_it = |line: &str| line.starts_with("KeyboardInterrupt") || line.ends_with("exception: KeyboardInterrupt");
    error.to_string().lines().any(names_it).then(|| PyKeyboardInterrupt::new_err(()))
}

pub enum Data {
    Frame(Frame),
    Paths(Vec<PathBuf>),
}

impl Data {
    pub fn of(data: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(if data.hasattr("__arrow_c_stream__")? {
            Self::Frame(Frame::of(data)?)
        } else {
            Self::Paths(data.extract()?)
        })
    }
}
