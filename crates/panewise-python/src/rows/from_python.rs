//! Dicts as a batch. A value is taken only if its column holds it without loss.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Float64Array, LargeStringBuilder, PrimitiveArray, RecordBatch, new_null_array,
};
use arrow::compute::cast;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Field, Schema, SchemaRef};
use panewise_core::internal::{batch_of, plain_type};
use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyBool, PyDict, PyFloat, PyString};

use super::whole::{Meaning, with_whole_type};
use crate::{DataError, raised};

type Rows<'a, 'py> = &'a [Bound<'py, PyDict>];

/// Reads the rows of one engine.
pub struct RowReader {
    schema: SchemaRef,
    columns: Vec<Column>,
}

struct Column {
    name: Py<PyString>,
    kind: DataType,
    meaning: Meaning,
    /// If the job does not read it, it is left null.
    is_read: bool,
}

impl RowReader {
    pub fn new(py: Python<'_>, schema: &Schema, read: &[usize]) -> PyResult<Self> {
        let mut fields = vec![];
        let mut columns = vec![];
        for (index, field) in schema.fields().iter().enumerate() {
            let kind = plain_type(field.data_type()).clone();
            let name = PyString::intern(py, field.name()).unbind();
            fields.push(Field::new(field.name(), kind.clone(), true));
            columns.push(Column { name, meaning: Meaning::of(py, &kind)?, kind, is_read: read.contains(&index) });
        }
        Ok(Self { schema: Arc::new(Schema::new(fields)), columns })
    }

    pub fn batch(&self, rows: Rows<'_, '_>) -> PyResult<RecordBatch> {
        let columns = self.columns.iter().map(|column| column.array(rows)).collect::<PyResult<_>>()?;
        batch_of(self.schema.clone(), columns, rows.len()).map_err(raised)
    }
}

impl Column {
    fn array(&self, rows: Rows<'_, '_>) -> PyResult<ArrayRef> {
        let array: ArrayRef = match &self.kind {
            kind if !self.is_read => new_null_array(kind, rows.len()),
            DataType::Boolean => Arc::new(BooleanArray::from(self.values(rows, |value| value.extract::<bool>())?)),
            kind if kind.is_floating() => Arc::new(Float64Array::from_iter(self.values(rows, float)?)),
            kind if kind.is_string() => {
                let texts = self.values(rows, |value| value.extract::<PyBackedStr>())?;
                let mut array =
                    LargeStringBuilder::with_capacity(rows.len(), texts.iter().flatten().map(|text| text.len()).sum());
                array.extend(texts);
                Arc::new(array.finish())
            }
            kind if kind.is_binary() => {
                Arc::new(BinaryArray::from_iter(self.values(rows, |value| Ok(value.extract::<PyBackedBytes>()?))?))
            }
            kind => with_whole_type!(kind, wholes(self, rows), self.nulls(rows))?,
        };
        if *array.data_type() == self.kind { Ok(array) } else { cast(&array, &self.kind).map_err(raised) }
    }

    /// For a type that no Python value is read as.
    fn nulls(&self, rows: Rows<'_, '_>) -> PyResult<ArrayRef> {
        self.values::<()>(rows, |_| Err(PyValueError::new_err("push a frame, or give the engine another type")))?;
        Ok(new_null_array(&self.kind, rows.len()))
    }

    fn values<'py, T>(
        &self,
        rows: Rows<'_, 'py>,
        convert: impl Fn(&Bound<'py, PyAny>) -> PyResult<T>,
    ) -> PyResult<Vec<Option<T>>> {
        let mut values = Vec::with_capacity(rows.len());
        for (number, row) in (1..).zip(rows) {
            let py = row.py();
            let name = self.name.bind(py);
            let Some(value) = row.get_item(name)? else {
                let fault = format!("row {number} has no {name:?}, which the job reads; add it, with None for a null");
                return Err(DataError::new_err(fault));
            };
            if value.is_none() {
                values.push(None);
                continue;
            }
            match convert(&value) {
                Ok(value) => values.push(Some(value)),
                Err(error) if error.is_instance_of::<PyException>(py) => {
                    let place = format!("row {number} has {value:?} for {name:?}, which is of type {}", self.kind);
                    return Err(DataError::new_err(format!("{place}: {}", error.value(py))));
                }
                Err(interruption) => return Err(interruption),
            }
        }
        Ok(values)
    }
}

fn float(value: &Bound<'_, PyAny>) -> PyResult<f64> {
    if let Ok(float) = value.cast::<PyFloat>() {
        return Ok(float.value());
    }
    let float: f64 = value.extract()?;
    if value.is_instance_of::<PyBool>() || !(float.is_nan() || value.eq(float)?) {
        return Err(PyValueError::new_err("no float is equal to it; convert it with float()"));
    }
    Ok(float)
}

fn wholes<T: ArrowPrimitiveType<Native: TryFrom<i128>>>(column: &Column, rows: Rows<'_, '_>) -> PyResult<ArrayRef> {
    let too_large = |_| PyValueError::new_err("it is out of range; give the engine a wider type");
    let values = column.values(rows, |value| T::Native::try_from(column.meaning.whole(value)?).map_err(too_large))?;
    Ok(Arc::new(PrimitiveArray::<T>::from_iter(values).with_data_type(column.kind.clone())))
}
