//! The types whose values are whole numbers underneath, and what those mean in Python.

use arrow::datatypes::DataType;
use panewise_core::internal::nanos_in;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyTuple};
use pyo3::{IntoPyObjectExt, intern};

use super::timestamps::Timestamps;

/// Calls `$function::<T>(…)` for the Arrow type `T` of `$kind`, or gives `$other` if that has no whole numbers.
macro_rules! with_whole_type {
    ($kind:expr, $function:ident($($argument:expr),*), $other:expr) => {{
        use arrow::datatypes::{self as types, DataType as Kind, TimeUnit as Unit};
        match $kind {
            Kind::Int8 => $function::<types::Int8Type>($($argument),*),
            Kind::Int16 => $function::<types::Int16Type>($($argument),*),
            Kind::Int32 => $function::<types::Int32Type>($($argument),*),
            Kind::Int64 => $function::<types::Int64Type>($($argument),*),
            Kind::UInt8 => $function::<types::UInt8Type>($($argument),*),
            Kind::UInt16 => $function::<types::UInt16Type>($($argument),*),
            Kind::UInt32 => $function::<types::UInt32Type>($($argument),*),
            Kind::UInt64 => $function::<types::UInt64Type>($($argument),*),
            Kind::Decimal32(..) => $function::<types::Decimal32Type>($($argument),*),
            Kind::Decimal64(..) => $function::<types::Decimal64Type>($($argument),*),
            Kind::Decimal128(..) => $function::<types::Decimal128Type>($($argument),*),
            Kind::Date32 => $function::<types::Date32Type>($($argument),*),
            Kind::Date64 => $function::<types::Date64Type>($($argument),*),
            Kind::Time32(Unit::Second) => $function::<types::Time32SecondType>($($argument),*),
            Kind::Time32(Unit::Millisecond) => $function::<types::Time32MillisecondType>($($argument),*),
            Kind::Time64(Unit::Microsecond) => $function::<types::Time64MicrosecondType>($($argument),*),
            Kind::Time64(Unit::Nanosecond) => $function::<types::Time64NanosecondType>($($argument),*),
            Kind::Timestamp(Unit::Second, _) => $function::<types::TimestampSecondType>($($argument),*),
            Kind::Timestamp(Unit::Millisecond, _) => $function::<types::TimestampMillisecondType>($($argument),*),
            Kind::Timestamp(Unit::Microsecond, _) => $function::<types::TimestampMicrosecondType>($($argument),*),
            Kind::Timestamp(Unit::Nanosecond, _) => $function::<types::TimestampNanosecondType>($($argument),*),
            Kind::Duration(Unit::Second) => $function::<types::DurationSecondType>($($argument),*),
            Kind::Duration(Unit::Millisecond) => $function::<types::DurationMillisecondType>($($argument),*),
            Kind::Duration(Unit::Microsecond) => $function::<types::DurationMicrosecondType>($($argument),*),
            Kind::Duration(Unit::Nanosecond) => $function::<types::DurationNanosecondType>($($argument),*),
            _ => $other,
        }
    }};
}
pub(super) use with_whole_type;

pub enum Meaning {
    /// The number itself, or a type that has no whole numbers.
    Plain,
    Timestamps(Timestamps),
    /// An object of `_values.py`.
    Other(Py<PyAny>),
}

impl Meaning {
    pub fn of(py: Python<'_>, kind: &DataType) -> PyResult<Self> {
        let details: Bound<'_, PyTuple> = match kind {
            DataType::Timestamp(unit, zone) => {
                return Ok(Self::Timestamps(Timestamps::new(py, nanos_in(*unit), zone.as_deref())?));
            }
            DataType::Duration(unit) => ("duration", nanos_in(*unit)).into_pyobject(py)?,
            DataType::Time32(unit) | DataType::Time64(unit) => ("time", nanos_in(*unit)).into_pyobject(py)?,
            DataType::Date32 => ("date", 1).into_pyobject(py)?,
            DataType::Date64 => ("date", 86_400_000).into_pyobject(py)?,
            DataType::Decimal32(precision, scale)
            | DataType::Decimal64(precision, scale)
            | DataType::Decimal128(precision, scale) => ("decimal", precision, scale).into_pyobject(py)?,
            _ => return Ok(Self::Plain),
        };
        Ok(Self::Other(py.import("panewise._values")?.call_method1("meaning", details)?.unbind()))
    }

    pub fn whole(&self, value: &Bound<'_, PyAny>) -> PyResult<i128> {
        let py = value.py();
        match self {
            Self::Plain => integer(value),
            Self::Timestamps(timestamps) => timestamps.ticks(value),
            Self::Other(meaning) => meaning.bind(py).call_method1(intern!(py, "whole"), (value,))?.extract(),
        }
    }

    pub fn value<'py>(&self, py: Python<'py>, whole: i128) -> PyResult<Bound<'py, PyAny>> {
        match self {
            Self::Plain => {
                i64::try_from(whole).map_or_else(|_| whole.into_bound_py_any(py), |own| own.into_bound_py_any(py))
            }
            Self::Timestamps(timestamps) => timestamps.value(py, whole),
            Self::Other(meaning) => meaning.bind(py).call_method1(intern!(py, "value"), (whole,)),
        }
    }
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
