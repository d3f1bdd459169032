//! `--null` and `--time-format` on columns that have a type already, as those of Parquet do.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Scalar, StringArray};
use arrow::compute::kernels::cmp::eq;
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Float64Type, TimeUnit};
use arrow::error::ArrowError;
use panewise::host::Message;
use panewise_core::internal::{is_text, message, plain_type};

use super::column::Column;
use super::number::{self, Mark};
use super::reading::{Misfit, Reading};
use crate::input::ReadOptions;

/// How a part of the event time is read that is text or, under `--time-format`, whole numbers.
fn formatted(name: &str, kind: &DataType, options: &ReadOptions) -> Option<Reading> {
    let kind = plain_type(kind);
    let is_whole = kind.is_integer() || matches!(kind, DataType::Decimal128(_, 0));
    if !(is_text(kind) || is_whole) || options.known(name).is_some_and(is_text) {
        return None;
    }
    let Some(format) = options.required_format(name) else {
        let kind = DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into()));
        let has_offsets = options.has_offsets_as_text() && !is_whole && options.is_time(name);
        return has_offsets.then(|| Reading::of_times(name, kind, options));
    };
    let inferred = match (format.has_date(), format.has_time()) {
        (false, _) => DataType::Time64(TimeUnit::Microsecond),
        (true, false) if is_whole => DataType::Date32,
        (true, _) => DataType::Timestamp(TimeUnit::Microsecond, format.has_offset().then(|| "UTC".into())),
    };
    let kind = match (options.stated(name), &inferred) {
        // Read as written; the cast to the stated type gives it the zone.
        (Some(DataType::Timestamp(unit, _)), DataType::Timestamp(_, zone)) => DataType::Timestamp(*unit, zone.clone()),
        (Some(stated), _) if stated.is_temporal() => stated.clone(),
        _ => inferred,
    };
    Some(Reading { format: Some(format.clone()), ..Reading::of_times(name, kind, options) })
}

/// The type of a column that is read as times.
pub(crate) fn formatted_type(name: &str, kind: &DataType, options: &ReadOptions) -> Option<DataType> {
    formatted(name, kind, options).map(|reading| reading.kind)
}

fn parse_times(name: &str, column: &ArrayRef, reading: &Reading) -> Result<ArrayRef, Message> {
    let format = reading.format.as_ref();
    let width = format.filter(|_| plain_type(column.data_type()).is_numeric()).map_or(0, |format| format.width());
    let texts = cast(column, &DataType::LargeUtf8).map_err(|error| error.to_string())?;
    let mut times = Column::new(reading, &[], column.len());
    for text in texts.as_string::<i64>() {
        let padded = text.filter(|text| text.len() < width).map(|text| format!("{text:0>width$}"));
        let text = padded.as_deref().or(text).unwrap_or_default();
        let detail = match (times.push(text.as_bytes(), false), format) {
            (Ok(()), _) => continue,
            (Err(Misfit::Doubt(doubt)), _) => doubt.message(),
            (Err(_), Some(format)) => format.explain(text.as_bytes()),
            (Err(_), None) => "is not a time with an offset, as the first is; give all one".into(),
        };
        return Err(message!("{text:?} in the column {name} {detail}"));
    }
    times.finish().map_err(|error| error.to_string().into())
}

/// `null` as one value of `kind`, if that type has exactly such a value.
fn as_value(null: &str, kind: &DataType, mark: Mark) -> Option<ArrayRef> {
    if is_text(kind) {
        return cast(&StringArray::from(vec![null]), kind).ok();
    }
    let value = number::float(null.as_bytes(), mark)?;
    let digits = number::normalise(null.as_bytes(), mark)?;
    let digits = std::str::from_utf8(&digits).ok()?;
    let whole = digits.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    let typed = cast(&StringArray::from(vec![whole.map_or(digits, |(whole, _)| whole)]), kind).ok()?;
    let is_exact =
        kind.is_floating() || cast(&typed, &DataType::Float64).ok()?.as_primitive::<Float64Type>().value(0) == value;
    (typed.is_valid(0) && is_exact).then_some(typed)
}

fn without_nulls(column: &ArrayRef, options: &ReadOptions) -> Result<ArrayRef, ArrowError> {
    let kind = plain_type(column.data_type());
    if options.nulls().is_empty() || !(is_text(kind) || kind.is_numeric()) {
        return Ok(column.clone());
    }
    let mut column = cast(column, kind)?;
    for null in options.nulls() {
        let value = [options.text().mark.unwrap_or(Mark::Point), Mark::Point]
            .into_iter()
            .find_map(|mark| as_value(null, kind, mark));
        let Some(value) = value else { continue };
        let matches = match kind.is_floating() && null.eq_ignore_ascii_case("nan") {
            // Arrow's comparison tells one NaN from another.
            true => {
                BooleanArray::from_unary(cast(&column, &DataType::Float64)?.as_primitive::<Float64Type>(), f64::is_nan)
            }
            false => eq(&column, &Scalar::new(value))?,
        };
        column = nullif(&column, &matches)?;
    }
    Ok(column)
}

/// `column`, with null for each value of `--null`, and as times if it is read as those.
pub(crate) fn read_as_stated(name: &str, column: &ArrayRef, options: &ReadOptions) -> Result<ArrayRef, Message> {
    let column = without_nulls(column, options).map_err(|error| message!("--null on the column {name}: {error}"))?;
    formatted(name, column.data_type(), options)
        .map_or(Ok(column.clone()), |reading| parse_times(name, &column, &reading))
}
