//! `--null` and `--time-format` on columns that have a type already, as those of Parquet do.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Scalar, StringArray};
use arrow::compute::kernels::cmp::eq;
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Float64Type, TimeUnit};
use arrow::error::ArrowError;

use super::column::Column;
use super::infer::Reading;
use super::number::{self, Mark};
use super::options::ReadOptions;
use crate::input::plain;

fn is_text(kind: &DataType) -> bool {
    matches!(kind, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
}

/// How `--time-format` reads a part of the event time that is text or whole numbers.
fn formatted(name: &str, kind: &DataType, options: &ReadOptions) -> Option<Reading> {
    let kind = plain(kind);
    let is_whole = kind.is_integer() || matches!(kind, DataType::Decimal128(_, 0));
    let format = options.required_format(name).filter(|_| is_text(kind) || is_whole)?;
    if options.known(name).is_some_and(is_text) {
        return None;
    }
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
    Some(Reading { format: Some(format.clone()), ..Reading::of(kind) })
}

/// The type of a column that `--time-format` applies to.
pub(crate) fn formatted_type(name: &str, kind: &DataType, options: &ReadOptions) -> Option<DataType> {
    formatted(name, kind, options).map(|reading| reading.kind)
}

fn parse_times(name: &str, column: &ArrayRef, reading: &Reading) -> Result<ArrayRef, String> {
    let Some(format) = &reading.format else { return Ok(column.clone()) };
    let width = if plain(column.data_type()).is_numeric() { format.width() } else { 0 };
    let texts = cast(column, &DataType::LargeUtf8).map_err(|error| error.to_string())?;
    let mut times = Column::new(reading, &[], column.len());
    for text in texts.as_string::<i64>() {
        let padded = text.filter(|text| text.len() < width).map(|text| format!("{text:0>width$}"));
        let text = padded.as_deref().or(text).unwrap_or_default();
        times
            .push(text.as_bytes())
            .map_err(|_| format!("{text:?} in the column {name} {}", format.explain(text.as_bytes())))?;
    }
    times.finish().map_err(|error| error.to_string())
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
    let kind = plain(column.data_type());
    if options.nulls().is_empty() || !(is_text(kind) || kind.is_numeric()) {
        return Ok(column.clone());
    }
    let mut column = cast(column, kind)?;
    for null in options.nulls() {
        let value = [options.mark().unwrap_or(Mark::Point), Mark::Point]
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

/// `column`, with null for each value of `--null`, and as times if `--time-format` applies to it.
pub(crate) fn read_as_stated(name: &str, column: &ArrayRef, options: &ReadOptions) -> Result<ArrayRef, String> {
    let column = without_nulls(column, options).map_err(|error| format!("--null on the column {name}: {error}"))?;
    formatted(name, column.data_type(), options)
        .map_or(Ok(column.clone()), |reading| parse_times(name, &column, &reading))
}
