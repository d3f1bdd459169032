//! Dicts as a batch. A value is taken only if its column holds it without loss.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Float64Array, PrimitiveArray, RecordBatch, StringArray, new_null_array,
};
use arrow::compute::cast;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Field, Fields, Schema, SchemaRef};
use panewise_core::internal::batch_of;
use pyo3::exceptions::{PyException, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyString};

use super::whole::{meaning, with_whole_type};
use crate::conform::plain;
use crate::{DataError, raised};

/// Reads the rows of one engine.
pub struct RowReader {
    schema: SchemaRef,
    /// The name of each column that the job reads. The others are left null.
    names: Vec<Option<Py<PyString>>>,
}

impl RowReader {
    pub fn new(py: Python<'_>, schema: &Schema, read: &[usize]) -> Self {
        let field = |field: &Arc<Field>| Field::new(field.name(), plain(field.data_type()).clone(), true);
        let name = |(index, field): (usize, &Arc<Field>)| {
            read.contains(&index).then(|| PyString::intern(py, field.name()).unbind())
        };
        Self {
            schema: Arc::new(Schema::new(schema.fields().iter().map(field).collect::<Fields>())),
            names: schema.fields().iter().enumerate().map(name).collect(),
        }
    }

    pub fn batch(&self, py: Python<'_>, rows: &[Bound<'_, PyDict>]) -> PyResult<RecordBatch> {
        let column = |(field, name): (&Arc<Field>, &Option<Py<PyString>>)| match name {
            Some(name) => Column { rows, name: name.bind(py), kind: field.data_type() }.array(),
            None => Ok(new_null_array(field.data_type(), rows.len())),
        };
        let columns = self.schema.fields().iter().zip(&self.names).map(column).collect::<PyResult<_>>()?;
        batch_of(self.schema.clone(), columns, rows.len()).map_err(raised)
    }
}

struct Column<'a, 'py> {
    rows: &'a [Bound<'py, PyDict>],
    name: &'a Bound<'py, PyString>,
    kind: &'a DataType,
}

impl<'py> Column<'_, 'py> {
    fn array(&self) -> PyResult<ArrayRef> {
        let array: ArrayRef = match self.kind {
            DataType::Boolean => Arc::new(BooleanArray::from(self.values(|value| value.extract::<bool>())?)),
            kind if kind.is_floating() => Arc::new(Float64Array::from(self.values(float)?)),
            kind if kind.is_string() => Arc::new(StringArray::from(self.values(|value| value.extract::<String>())?)),
            kind if kind.is_binary() => Arc::new(
                self.values(|value| Ok(value.extract::<&[u8]>()?.to_vec()))?.into_iter().collect::<BinaryArray>(),
            ),
            kind => with_whole_type!(kind, wholes(self), self.nulls())?,
        };
        if array.data_type() == self.kind { Ok(array) } else { cast(&array, self.kind).map_err(raised) }
    }

    /// For a type that no Python value is read as.
    fn nulls(&self) -> PyResult<ArrayRef> {
        self.values::<()>(|_| Err(PyValueError::new_err("push a frame, or give the engine another type")))?;
        Ok(new_null_array(self.kind, self.rows.len()))
    }

    fn values<T>(&self, convert: impl Fn(&Bound<'py, PyAny>) -> PyResult<T>) -> PyResult<Vec<Option<T>>> {
        let Self { name, kind, .. } = self;
        let mut values = Vec::with_capacity(self.rows.len());
        for (number, row) in (1..).zip(self.rows) {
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
                Err(error) if error.is_instance_of::<PyException>(name.py()) => {
                    let cause = error.value(name.py());
                    let fault = format!("row {number} has {value:?} for {name:?}, which is of type {kind}: {cause}");
                    return Err(DataError::new_err(fault));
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

fn integer(value: &Bound<'_, PyAny>) -> PyResult<i128> {
    if value.is_instance_of::<PyBool>() {
        return Err(PyValueError::new_err("it is no number; convert it with int()"));
    }
    match value.cast::<PyFloat>().map(|float| float.value()) {
        Ok(float) if float.fract() == 0.0 => Ok(float as i128),
        Ok(_) => Err(PyValueError::new_err("it is no whole number; build the engine with float for this column")),
        // The wider conversion is several times slower.
        Err(_) => value.extract::<i64>().map(i128::from).or_else(|_| value.extract()),
    }
}

fn wholes<T: ArrowPrimitiveType<Native: TryFrom<i128>>>(column: &Column<'_, '_>) -> PyResult<ArrayRef> {
    let py = column.name.py();
    let meaning = meaning(py, column.kind)?;
    let values = column.values(|value| {
        let whole = match &meaning {
            Some(meaning) => integer(&meaning.call_method1(intern!(py, "whole"), (value,))?)?,
            None => integer(value)?,
        };
        T::Native::try_from(whole)
            .map_err(|_| PyValueError::new_err("it is out of range; give the engine a wider type"))
    })?;
    Ok(Arc::new(values.into_iter().collect::<PrimitiveArray<T>>().with_data_type(column.kind.clone())))
}
