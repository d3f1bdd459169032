//! Columns as dicts.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Fields, Float64Type};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use pyo3::{IntoPyObjectExt, intern};
use pyo3_arrow::PyArray;

use super::whole::{meaning, with_whole_type};
use crate::raised;

type Values<'py> = PyResult<Vec<Bound<'py, PyAny>>>;

pub fn dicts_of<'py>(
    py: Python<'py>,
    fields: &Fields,
    columns: &[ArrayRef],
    rows: usize,
) -> PyResult<Vec<Bound<'py, PyDict>>> {
    let dicts: Vec<_> = (0..rows).map(|_| PyDict::new(py)).collect();
    for (field, column) in fields.iter().zip(columns) {
        let name = PyString::new(py, field.name());
        for (dict, value) in dicts.iter().zip(values(py, column)?) {
            dict.set_item(&name, value)?;
        }
    }
    Ok(dicts)
}

fn values<'py>(py: Python<'py>, column: &ArrayRef) -> Values<'py> {
    let as_type = |kind: &DataType| values(py, &cast(column, kind).map_err(raised)?);
    match column.data_type() {
        DataType::Null => plain(py, (0..column.len()).map(|_| None::<bool>)),
        DataType::Boolean => plain(py, column.as_boolean()),
        DataType::Float64 => plain(py, column.as_primitive::<Float64Type>()),
        DataType::Float16 | DataType::Float32 => as_type(&DataType::Float64),
        DataType::Utf8 => plain(py, column.as_string::<i32>()),
        DataType::LargeUtf8 => plain(py, column.as_string::<i64>()),
        DataType::Utf8View => plain(py, column.as_string_view()),
        DataType::LargeBinary => plain(py, column.as_binary::<i64>()),
        kind if kind.is_binary() => as_type(&DataType::LargeBinary),
        DataType::Dictionary(_, kind) => as_type(kind),
        DataType::List(item) => as_type(&DataType::LargeList(item.clone())),
        DataType::LargeList(_) => {
            let list = |items: Option<ArrayRef>| {
                items.map(|items| PyList::new(py, values(py, &items)?)).transpose()?.into_bound_py_any(py)
            };
            column.as_list::<i64>().iter().map(list).collect()
        }
        DataType::Struct(fields) => {
            let dicts = dicts_of(py, fields, column.as_struct().columns(), column.len())?;
            plain(py, dicts.into_iter().enumerate().map(|(row, dict)| column.is_valid(row).then_some(dict)))
        }
        kind => with_whole_type!(kind, wholes(py, column), by_pyarrow(py, column)),
    }
}

fn plain<'py>(py: Python<'py>, values: impl IntoIterator<Item: IntoPyObject<'py>>) -> Values<'py> {
    values.into_iter().map(|value| value.into_bound_py_any(py)).collect()
}

fn wholes<'py, T: ArrowPrimitiveType<Native: IntoPyObject<'py>>>(py: Python<'py>, column: &ArrayRef) -> Values<'py> {
    let numbers = column.as_primitive::<T>();
    let Some(meaning) = meaning(py, column.data_type())? else { return plain(py, numbers) };
    let value = |number: Option<T::Native>| match number {
        Some(number) => meaning.call_method1(intern!(py, "value"), (number,)),
        None => Ok(py.None().into_bound(py)),
    };
    numbers.iter().map(value).collect()
}

/// For the rare types, such as maps and intervals.
fn by_pyarrow<'py>(py: Python<'py>, column: &ArrayRef) -> Values<'py> {
    let array = py.import("pyarrow")?.call_method1("array", (PyArray::from_array_ref(column.clone()),))?;
    array.call_method0("to_pylist")?.extract()
}
