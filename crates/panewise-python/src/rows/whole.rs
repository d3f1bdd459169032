//! The types whose values are whole numbers underneath. `_values.py` says what those of times and decimals mean.

use arrow::datatypes::{DataType, TimeUnit};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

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

fn nanoseconds(unit: &TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// The object that turns the values of `kind` into whole numbers and back. `None` if they are plain integers.
pub fn meaning<'py>(py: Python<'py>, kind: &DataType) -> PyResult<Option<Bound<'py, PyAny>>> {
    static MEANING: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if kind.is_integer() {
        return Ok(None);
    }
    let meaning = MEANING.import(py, "panewise._values", "meaning")?;
    Ok(Some(match kind {
        DataType::Timestamp(unit, zone) => meaning.call1(("timestamp", nanoseconds(unit), zone.as_deref()))?,
        DataType::Duration(unit) => meaning.call1(("duration", nanoseconds(unit)))?,
        DataType::Time32(unit) | DataType::Time64(unit) => meaning.call1(("time", nanoseconds(unit)))?,
        DataType::Date32 => meaning.call1(("date", 1))?,
        DataType::Date64 => meaning.call1(("date", 86_400_000))?,
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale) => meaning.call1(("decimal", precision, scale))?,
        _ => return Ok(None),
    }))
}
