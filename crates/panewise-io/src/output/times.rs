//! Columns of times, made fit to print.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringArray, make_array};
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType, Int64Type};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use panewise_core::internal::{Zone, nanos_in, reshape};

use crate::input::with_leaves;

const DAY: i64 = 86_400_000_000_000;

fn unprintable(ticks: i64, kind: &DataType) -> ArrowError {
    ArrowError::CastError(format!(
        "{ticks} as {kind} is beyond the calendar; check its unit, or write Parquet or Arrow"
    ))
}

/// Arrow prints `ERROR: …` or `<invalid>` for a time that is out of range, as if that were the value.
fn show(ticks: i64, kind: &DataType) -> Result<String, ArrowError> {
    if matches!(kind, DataType::Time32(unit) | DataType::Time64(unit) if ticks == DAY / nanos_in(*unit)) {
        return Ok("24:00:00".into());
    }
    let stored = if kind.primitive_width() == Some(4) { DataType::Int32 } else { DataType::Int64 };
    let time = cast(&cast(&Int64Array::from(vec![ticks]), &stored)?, kind)?;
    let text = ArrayFormatter::try_new(&time, &FormatOptions::default())?.value(0).try_to_string();
    text.ok().filter(|text| text != "<invalid>").ok_or_else(|| unprintable(ticks, kind))
}

fn as_text(ticks: &Int64Array, show: impl Fn(i64) -> Result<String, ArrowError>) -> Result<ArrayRef, ArrowError> {
    Ok(Arc::new(ticks.iter().map(|ticks| ticks.map(&show).transpose()).collect::<Result<StringArray, _>>()?))
}

/// `column`, or its text where Arrow would print it wrongly. It fails for a time that has no text.
pub(super) fn printable_times(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let kind = column.data_type();
    if !kind.is_temporal() || matches!(kind, DataType::Interval(_)) {
        let children = if kind.is_nested() { column.to_data().child_data().to_vec() } else { vec![] };
        children.into_iter().try_for_each(|child| printable_times(&make_array(child)).map(drop))?;
        let has_zone = |leaf: &DataType| matches!(leaf, DataType::Timestamp(_, Some(name)) if &**name != "UTC");
        let shown = with_leaves(kind, &|leaf| if has_zone(leaf) { DataType::Utf8 } else { leaf.clone() });
        return reshape(column, &shown, &|leaf, _| printable_times(leaf));
    }
    let ticks = cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().clone();
    // Arrow's rules for a named zone are older than the grid's.
    if let DataType::Timestamp(unit, Some(name)) = kind
        && &**name != "UTC"
    {
        let zone = Zone::named(name)?;
        let nanos = i128::from(nanos_in(*unit));
        return as_text(&ticks, |ticks| zone.show(i128::from(ticks) * nanos).ok_or_else(|| unprintable(ticks, kind)));
    }
    let ends =
        [min(&ticks), max(&ticks)].into_iter().flatten().map(|end| show(end, kind)).collect::<Result<Vec<_>, _>>()?;
    if ends.iter().any(|end| end == "24:00:00") {
        as_text(&ticks, |ticks| show(ticks, kind))
    } else {
        Ok(column.clone())
    }
}
