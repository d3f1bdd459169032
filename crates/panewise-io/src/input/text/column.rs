//! Cells into an Arrow column.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, BooleanBuilder, Float64Builder, Int64Builder, NullArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use panewise::readers::nanos_in;

use super::infer::{Reading, is_absent};
use super::number;
use crate::input::strict_cast;

const DAY: i64 = 86_400_000_000_000;

/// Why a cell may not mean what it was read as.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Doubt {
    /// A number does not keep its leading zeros, its last digits or its spelling.
    Changed,
    Nan,
    Thousands,
    Offset,
}

impl Doubt {
    /// The rest of a sentence that begins with the cell.
    pub fn explain(self, name: &str) -> String {
        match self {
            Self::Changed => format!("was read as a number, which does not keep it as it is written; if it is a code, give --type {name}=text"),
            Self::Nan => "was read as a number, which is counted and spoils sums; if it means no value, give --null NaN".into(),
            Self::Thousands => "was read as having a thousands separator; to say so, or if not, give --decimal".into(),
            Self::Offset => "has a local offset, but the job's days and hours are those of UTC; give --tz, as in --tz America/New_York".into(),
        }
    }
}

/// A cell that cannot be read as its column's type.
pub(super) struct Misfit;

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

    /// Nothing is added for a misfit.
    #[inline]
    pub fn push(&mut self, cell: &[u8]) -> Result<Option<Doubt>, Misfit> {
        let trimmed = cell.trim_ascii();
        let Reading { kind, mark, guesses, .. } = self.reading;
        if self.nulls.iter().any(|null| null.as_bytes() == trimmed) {
            self.push_null();
            return Ok(None);
        }
        let mut doubt = None;
        let mut doubt_if = |is_doubtful: bool, new: Doubt| doubt = if is_doubtful { Some(new) } else { doubt };
        let pushed = match &mut self.values {
            Values::Text(values) => {
                values.append_value(cell);
                Some(())
            }
            Values::Integers(values) => {
                let plain = number::plain_integer(trimmed);
                doubt_if(plain.is_none() && guesses.mark && trimmed.contains(&b','), Doubt::Thousands);
                doubt_if(guesses.numbers && number::is_zero_padded(trimmed), Doubt::Changed);
                doubt_if(guesses.spelling && trimmed.starts_with(b"+"), Doubt::Changed);
                plain.or_else(|| number::integer(trimmed, *mark)).map(|value| values.append_value(value))
            }
            Values::Floats(values) => {
                let plain = number::plain_float(trimmed, *mark);
                doubt_if(plain.is_none() && guesses.mark && trimmed.contains(&b','), Doubt::Thousands);
                plain.or_else(|| number::float(trimmed, *mark)).map(|value| {
                    let is_changed = || number::is_zero_padded(trimmed) || number::is_rounded(trimmed, value);
                    doubt_if(guesses.numbers && is_changed(), Doubt::Changed);
                    doubt_if(guesses.spelling && !number::is_shortest(trimmed), Doubt::Changed);
                    doubt_if(guesses.nan && value.is_nan(), Doubt::Nan);
                    values.append_value(value);
                })
            }
            Values::Booleans(values) => number::boolean(trimmed).map(|value| values.append_value(value)),
            Values::Times(values, unit) => {
                let has_date = !matches!(kind, DataType::Time64(_));
                let has_zone = matches!(kind, DataType::Timestamp(_, Some(_)));
                let moment = self
                    .reading
                    .moment(trimmed)
                    .filter(|moment| (moment.day.is_some(), moment.offset.is_some()) == (has_date, has_zone));
                doubt_if(
                    guesses.utc && moment.and_then(|moment| moment.offset).is_some_and(|offset| offset != 0),
                    Doubt::Offset,
                );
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
        match pushed {
            Some(()) => Ok(doubt),
            None if is_absent(trimmed) => {
                self.push_null();
                Ok(None)
            }
            None => Err(Misfit),
        }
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
