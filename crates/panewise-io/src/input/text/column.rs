//! Cells into an Arrow column.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, BooleanBuilder, Float64Builder, Int64Builder, NullArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use panewise_core::internal::{nanos_in, strict_cast};

use super::number;
use super::reading::{Misfit, Reading, is_absent};

const DAY: i64 = 86_400_000_000_000;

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
            DataType::Timestamp(unit, _) | DataType::Time64(unit) => times(nanos_in(unit)),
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

    /// Nothing is added for a misfit. See [`Reading::number`] for `is_literal`.
    #[inline]
    pub fn push(&mut self, cell: &[u8], is_literal: bool) -> Result<(), Misfit> {
        let trimmed = cell.trim_ascii();
        if !self.nulls.iter().any(|null| null.as_bytes() == trimmed) {
            match self.push_value(cell, trimmed, is_literal) {
                Err(_) if is_absent(trimmed) => {}
                outcome => return outcome,
            }
        }
        self.push_null();
        Ok(())
    }

    #[inline]
    fn push_value(&mut self, cell: &[u8], trimmed: &[u8], is_literal: bool) -> Result<(), Misfit> {
        let reading = self.reading;
        match &mut self.values {
            Values::Text(values) if reading.has_null_words && is_absent(trimmed) => values.append_null(),
            Values::Text(values) => values.append_value(cell),
            Values::Integers(values) => {
                let value = match number::plain_integer(trimmed) {
                    Some(plain) => plain,
                    None => reading.number(is_literal, |mark| number::integer(trimmed, mark))?,
                };
                reading.check_loss(trimmed, None)?;
                values.append_value(value);
            }
            Values::Floats(values) => {
                // As bits, one NaN equals another.
                let bits = reading.number(is_literal, |mark| number::float(trimmed, mark).map(f64::to_bits))?;
                let value = f64::from_bits(bits);
                reading.check_loss(trimmed, Some(value))?;
                values.append_option((reading.keeps_nan || !value.is_nan()).then_some(value));
            }
            Values::Booleans(values) => values.append_value(number::boolean(trimmed).ok_or(Misfit::Type)?),
            Values::Times(values, unit) => {
                let has_date = !matches!(reading.kind, DataType::Time64(_));
                let has_zone = matches!(reading.kind, DataType::Timestamp(_, Some(_)));
                let moment = reading.moment(trimmed)?;
                if moment.day.is_some() != has_date || moment.offset.is_some() != has_zone {
                    return Err(Misfit::Type);
                }
                values.append_value(moment.count(*unit).ok_or(Misfit::Type)?);
            }
            Values::Decimals(values) => {
                let scale = if let DataType::Decimal128(_, scale) = reading.kind { scale.max(0) as usize } else { 0 };
                let digits_under = |mark| number::float(trimmed, mark).and_then(|_| number::normalise(trimmed, mark));
                let digits = reading.number(is_literal, digits_under)?;
                let mut beyond_scale = digits.iter().skip_while(|digit| **digit != b'.').skip(1 + scale);
                if is_absent(trimmed) || beyond_scale.any(|digit| *digit != b'0') {
                    return Err(Misfit::Type);
                }
                values.append_value(digits);
            }
            Values::Nothing(_) => return Err(Misfit::Type),
        }
        Ok(())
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
