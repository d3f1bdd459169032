//! Between columns of times and the integers that they store.

use std::sync::Arc;

use arrow::compute::{CastOptions, cast_with_options};
use arrow_array::cast::AsArray;
use arrow_array::types::{
    ArrowTimestampType, Float64Type, Int64Type, TimestampMicrosecondType, TimestampMillisecondType,
    TimestampNanosecondType, TimestampSecondType,
};
use arrow_array::{Array, ArrayRef, Int64Array, PrimitiveArray};
use arrow_schema::TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};
use arrow_schema::{ArrowError, DataType, TimeUnit};

use crate::job::duration::SECOND;
use crate::{Error, Result, message};

/// A cast that fails rather than give null.
pub fn strict_cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    if let (Some(whole), DataType::Float64) = (array.as_primitive_opt::<Int64Type>(), to) {
        // Arrow's cast checks each value, although none can fail.
        return Ok(Arc::new(whole.unary::<_, Float64Type>(|x| x as f64)));
    }
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

/// The integers that a column of times, dates or integers stores.
pub(crate) fn stored_integers(array: &dyn Array) -> Result<Int64Array> {
    // Even a cast that changes no value builds the array anew, which a push of one row would feel.
    Ok(match array.data_type() {
        DataType::Int64 => array.as_primitive().clone(),
        DataType::Timestamp(Second, _) => array.as_primitive::<TimestampSecondType>().reinterpret_cast(),
        DataType::Timestamp(Millisecond, _) => array.as_primitive::<TimestampMillisecondType>().reinterpret_cast(),
        DataType::Timestamp(Microsecond, _) => array.as_primitive::<TimestampMicrosecondType>().reinterpret_cast(),
        DataType::Timestamp(Nanosecond, _) => array.as_primitive::<TimestampNanosecondType>().reinterpret_cast(),
        _ => strict_cast(array, &DataType::Int64)?.as_primitive().clone(),
    })
}

/// The inverse of [`stored_integers`].
pub(crate) fn from_stored_integers(values: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    match (to, values.as_primitive_opt()) {
        (DataType::Timestamp(Second, _), Some(values)) => Ok(as_times::<TimestampSecondType>(values, to)),
        (DataType::Timestamp(Millisecond, _), Some(values)) => Ok(as_times::<TimestampMillisecondType>(values, to)),
        (DataType::Timestamp(Microsecond, _), Some(values)) => Ok(as_times::<TimestampMicrosecondType>(values, to)),
        (DataType::Timestamp(Nanosecond, _), Some(values)) => Ok(as_times::<TimestampNanosecondType>(values, to)),
        (DataType::Date32 | DataType::Time32(_), _) => Ok(strict_cast(&strict_cast(values, &DataType::Int32)?, to)?),
        _ => Ok(strict_cast(values, to)?),
    }
}

/// `kind` has the unit of `T`.
fn as_times<T: ArrowTimestampType>(values: &Int64Array, kind: &DataType) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(values.values().clone(), values.nulls().cloned()).with_data_type(kind.clone()))
}

/// Refuses integers that are taken as days since 1970, if the `greatest` lies beyond the year 9999.
pub fn check_days(greatest: Option<i32>) -> Result<()> {
    const LAST_DAY: i32 = 2_932_896;
    match greatest.filter(|days| *days > LAST_DAY) {
        Some(days) => Err(Error::Data(message!(
            "{days} days since 1970 is beyond the year 9999; for digits like 20240130, give `--time-format %Y%m%d`, or write \
             to_date(cast(x as text), '%Y%m%d')"
        ))),
        None => Ok(()),
    }
}

/// Whether it is one of the types of text, which all mean the same.
pub fn is_text(kind: &DataType) -> bool {
    matches!(kind, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
}

/// The nanoseconds in one of `unit`.
pub fn nanos_in(unit: TimeUnit) -> i64 {
    match unit {
        Second => SECOND,
        Millisecond => 1_000_000,
        Microsecond => 1_000,
        Nanosecond => 1,
    }
}
