//! Cells into an Arrow column.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, BooleanBuilder, Float64Builder, Int64Builder, NullArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use arrow::error::ArrowError;

use super::infer::{Reading, is_absent};
use super::number;
use super::time::{DAY, SECOND};
use crate::input::strict_cast;

enum Values {
    Nothing(usize),
    Booleans(BooleanBuilder),
    Integers(Int64Builder),
    Floats(Float64Builder),
    /// With the nanoseconds in its unit.
    Times(Int64Builder, i64),
    /// Digits with a point, for Arrow to read exactly.
    Decimals(BinaryBuilder),
    Text(BinaryBuilder),
}

pub(super) struct Column<'a> {
    reading: &'a Reading,
    nulls: &'a [String],
    values: Values,
}

impl<'a> Column<'a> {
    pub fn new(reading: &'a Reading, nulls: &'a [String], rows: usize) -> Self {
        let times = |unit| Values::Times(Int64Builder::with_capacity(rows), unit);
        let values = match reading.kind {
            DataType::Null => Values::Nothing(0),
            DataType::Boolean => Values::Booleans(BooleanBuilder::with_capacity(rows)),
            DataType::Int64 => Values::Integers(Int64Builder::with_capacity(rows)),
            DataType::Float64 => Values::Floats(Float64Builder::with_capacity(rows)),
            DataType::Date32 => times(DAY),
            DataType::Timestamp(unit, _) | DataType::Time64(unit) => times(match unit {
                TimeUnit::Second => SECOND,
                TimeUnit::Millisecond => 1_000_000,
                TimeUnit::Microsecond => 1_000,
                TimeUnit::Nanosecond => 1,
            }),
            ref kind if kind.is_numeric() => Values::Decimals(BinaryBuilder::new()),
            _ => Values::Text(BinaryBuilder::with_capacity(rows, rows * 8)),
        };
        Self { reading, nulls, values }
    }

    pub fn push_null(&mut self) {
        match &mut self.values {
            Values::Nothing(rows) => *rows += 1,
            Values::Booleans(values) => values.append_null(),
            Values::Integers(values) | Values::Times(values, _) => values.append_null(),
            Values::Floats(values) => values.append_null(),
            Values::Decimals(values) | Values::Text(values) => values.append_null(),
        }
    }

    /// False if the cell does not fit, in which case nothing is added.
    #[inline]
    pub fn push(&mut self, cell: &[u8]) -> bool {
        let (trimmed, Reading { kind, mark, .. }) = (cell.trim_ascii(), self.reading);
        if self.nulls.iter().any(|null| null.as_bytes() == trimmed) {
            self.push_null();
            return true;
        }
        let pushed = match &mut self.values {
            Values::Text(values) => {
                values.append_value(cell);
                Some(())
            }
            Values::Integers(values) => number::integer(trimmed, *mark).map(|value| values.append_value(value)),
            Values::Floats(values) => number::float(trimmed, *mark).map(|value| values.append_value(value)),
            Values::Booleans(values) => number::boolean(trimmed).map(|value| values.append_value(value)),
            Values::Times(values, unit) => {
                let (has_date, has_zone) =
                    (!matches!(kind, DataType::Time64(_)), matches!(kind, DataType::Timestamp(_, Some(_))));
                let moment = self
                    .reading
                    .moment(trimmed)
                    .filter(|moment| (moment.day.is_some(), moment.offset.is_some()) == (has_date, has_zone));
                moment.and_then(|moment| moment.count(*unit)).map(|count| values.append_value(count))
            }
            Values::Decimals(values) => {
                let scale =
                    if let DataType::Decimal128(_, scale) = kind { usize::try_from(*scale).unwrap_or(0) } else { 0 };
                let is_exact = |digits: &[u8]| {
                    digits.iter().skip_while(|digit| **digit != b'.').skip(1 + scale).all(|digit| *digit == b'0')
                };
                let digits = number::normalise(trimmed, *mark)
                    .filter(|digits| number::float(trimmed, *mark).is_some() && is_exact(digits));
                digits.map(|digits| values.append_value(digits))
            }
            Values::Nothing(_) => None,
        };
        if pushed.is_none() && is_absent(trimmed) {
            self.push_null();
            return true;
        }
        pushed.is_some()
    }

    pub fn finish(self) -> Result<ArrayRef, ArrowError> {
        let kind = &self.reading.kind;
        Ok(match self.values {
            Values::Nothing(rows) => Arc::new(NullArray::new(rows)),
            Values::Booleans(mut values) => Arc::new(values.finish()),
            Values::Integers(mut values) => Arc::new(values.finish()),
            Values::Floats(mut values) => Arc::new(values.finish()),
            Values::Times(mut values, DAY) => cast(&cast(&values.finish(), &DataType::Int32)?, kind)?,
            Values::Times(mut values, _) => cast(&values.finish(), kind)?,
            Values::Text(mut values) => Arc::new(StringArray::try_from_binary(values.finish())?),
            Values::Decimals(mut values) => strict_cast(&StringArray::try_from_binary(values.finish())?, kind)?,
        })
    }
}
