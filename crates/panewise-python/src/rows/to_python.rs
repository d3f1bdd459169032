//! Batches as dicts.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Fields, Float64Type};
use panewise_core::internal::plain_type;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use pyo3_arrow::PyArray;

use super::whole::{Meaning, with_whole_type};
use crate::raised;

/// Is given each value of a column in turn.
type Taker<'a, 'py> = &'a mut dyn FnMut(Bound<'py, PyAny>) -> PyResult<()>;

/// Writes the rows of one schema.
pub struct RowWriter {
    columns: Vec<(Py<PyString>, Meaning)>,
    /// A row of nulls. To copy it costs less than to let each dict grow.
    blank: Py<PyDict>,
}

impl RowWriter {
    pub fn new(py: Python<'_>, fields: &Fields) -> PyResult<Self> {
        let blank = PyDict::new(py);
        let mut columns = vec![];
        for field in fields {
            let name = PyString::intern(py, field.name());
            blank.set_item(&name, py.None())?;
            columns.push((name.unbind(), Meaning::of(py, plain_type(field.data_type()))?));
        }
        Ok(Self { columns, blank: blank.unbind() })
    }

    pub fn dicts<'py>(&self, py: Python<'py>, batches: &[RecordBatch]) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let mut dicts = vec![];
        for batch in batches {
            dicts.extend(self.rows(py, batch.columns(), batch.num_rows())?);
        }
        Ok(dicts)
    }

    fn rows<'py>(&self, py: Python<'py>, arrays: &[ArrayRef], count: usize) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let dicts = (0..count).map(|_| self.blank.bind(py).copy()).collect::<PyResult<Vec<_>>>()?;
        for ((name, meaning), array) in self.columns.iter().zip(arrays) {
            let mut rows = dicts.iter();
            each_value(py, array, meaning, &mut |value| rows.next().map_or(Ok(()), |row| row.set_item(name, value)))?;
        }
        Ok(dicts)
    }
}

fn each_value<'py>(py: Python<'py>, array: &ArrayRef, meaning: &Meaning, take: Taker<'_, 'py>) -> PyResult<()> {
    let as_type = |kind: &DataType, take| each_value(py, &cast(array, kind).map_err(raised)?, meaning, take);
    match array.data_type() {
        DataType::Null => give(py, (0..array.len()).map(|_| None::<bool>), take),
        DataType::Boolean => give(py, array.as_boolean(), take),
        DataType::Float64 => give(py, array.as_primitive::<Float64Type>(), take),
        DataType::Float16 | DataType::Float32 => as_type(&DataType::Float64, take),
        DataType::Utf8 => give(py, array.as_string::<i32>(), take),
        DataType::LargeUtf8 => give(py, array.as_string::<i64>(), take),
        DataType::Utf8View => give(py, array.as_string_view(), take),
        DataType::LargeBinary => give(py, array.as_binary::<i64>(), take),
        kind if kind.is_binary() => as_type(&DataType::LargeBinary, take),
        DataType::Dictionary(_, kind) => as_type(kind, take),
        DataType::List(item) => as_type(&DataType::LargeList(item.clone()), take),
        DataType::LargeList(item) => {
            let meaning = Meaning::of(py, plain_type(item.data_type()))?;
            for items in array.as_list::<i64>() {
                take(items.map(|items| list(py, &items, &meaning)).transpose()?.into_bound_py_any(py)?)?;
            }
            Ok(())
        }
        DataType::Struct(fields) => {
            let dicts = RowWriter::new(py, fields)?.rows(py, array.as_struct().columns(), array.len())?;
            give(py, dicts.into_iter().enumerate().map(|(row, dict)| array.is_valid(row).then_some(dict)), take)
        }
        kind => with_whole_type!(kind, wholes(py, array, meaning, take), by_pyarrow(py, array, take)),
    }
}

fn give<'py>(
    py: Python<'py>,
    values: impl IntoIterator<Item: IntoPyObject<'py>>,
    take: Taker<'_, 'py>,
) -> PyResult<()> {
    values.into_iter().try_for_each(|value| take(value.into_bound_py_any(py)?))
}

fn list<'py>(py: Python<'py>, items: &ArrayRef, meaning: &Meaning) -> PyResult<Bound<'py, PyList>> {
    let list = PyList::empty(py);
    each_value(py, items, meaning, &mut |item| list.append(item))?;
    Ok(list)
}

fn wholes<'py, T: ArrowPrimitiveType<Native: Into<i128>>>(
    py: Python<'py>,
    array: &ArrayRef,
    meaning: &Meaning,
    take: Taker<'_, 'py>,
) -> PyResult<()> {
    for whole in array.as_primitive::<T>() {
        take(whole.map(|whole| meaning.value(py, whole.into())).transpose()?.into_bound_py_any(py)?)?;
    }
    Ok(())
}

/// For the rare types, such as maps and intervals.
fn by_pyarrow<'py>(py: Python<'py>, array: &ArrayRef, take: Taker<'_, 'py>) -> PyResult<()> {
    let array = py.import("pyarrow")?.call_method1("array", (PyArray::from_array_ref(array.clone()),))?;
    array.call_method0("to_pylist")?.try_iter()?.try_for_each(|value| take(value?))
}
