//! How the cells of one column are read.

use std::sync::Arc;

use arrow::datatypes::DataType;
use panewise::host::Message;
use panewise_core::internal::{Ambiguous, DateOrder, Moment, message, parse_time};

use super::number::{self, MARKS, Mark};
use super::time_format::TimeFormat;
use crate::input::ReadOptions;

/// How a cell can be read in two ways.
#[derive(Clone, Copy)]
pub(super) enum Doubt {
    MarkOrThousands,
    DayOrMonth,
    ShortYear,
    ClockChange,
    NoZone,
}

impl Doubt {
    /// The rest of a sentence that begins with the cell.
    pub fn message(self) -> Message {
        match self {
            Self::MarkOrThousands => message!(
                "may have a decimal mark or a thousands separator; say which with `--decimal point` or `--decimal comma`"
            ),
            Self::DayOrMonth => {
                message!("may have its day or its month first; say which with --time-format, as in '%d/%m/%Y %H:%M:%S'")
            }
            Self::ShortYear => message!(
                "may have its year first or last; say which with --time-format, as in '%y/%m/%d %H:%M' or '%d/%m/%y %H:%M'"
            ),
            Self::ClockChange => Ambiguous::refusal(),
            Self::NoZone => message!(
                "has an offset but no zone, and the job depends on local days or hours; give --tz, as in \
                 `--tz America/New_York` or `--tz UTC`"
            ),
        }
    }
}

/// Why a cell is not read.
#[derive(Clone, Copy)]
pub(super) enum Misfit {
    /// It is not of the column's type.
    Type,
    /// It is a number, which would lose more of it than the job can bear.
    Loss,
    Doubt(Doubt),
}

/// What a number does not keep of the cell that it is read from, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Loss {
    #[default]
    Nothing,
    /// As of `1.10` or `+5`.
    Spelling,
    /// As of `007`, or of an id that is too long for a float.
    Digits,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Reading {
    pub kind: DataType,
    /// `None` until a cell has told it. Only cells that both marks read alike fit until then.
    pub mark: Option<Mark>,
    pub bearable: Loss,
    /// Whether `NaN` is a float, and not a null.
    pub keeps_nan: bool,
    /// Whether `NA` and the like are null in text, because its cells are numbers or times.
    pub has_null_words: bool,
    pub order: DateOrder,
    pub format: Option<Arc<TimeFormat>>,
    pub ambiguous: Ambiguous,
    /// See [`panewise_core::internal::Use::period`].
    pub period: Option<i64>,
}

/// Cells that mean null in any column but one of words.
pub(super) fn is_absent(cell: &[u8]) -> bool {
    ["", "NA", "NaN", "N/A", "null", "#N/A", "\\N", "None", "NaT", "<NA>"]
        .iter()
        .any(|word| cell.eq_ignore_ascii_case(word.as_bytes()))
}

impl Reading {
    pub fn of(kind: DataType) -> Self {
        Self {
            kind,
            mark: None,
            bearable: Loss::Digits,
            keeps_nan: false,
            has_null_words: false,
            order: DateOrder::Unknown,
            format: None,
            ambiguous: Ambiguous::Refused,
            period: None,
        }
    }

    /// For the column `name`, but without its order and format.
    pub fn of_times(name: &str, kind: DataType, options: &ReadOptions) -> Self {
        Self { period: options.period_of(name), ambiguous: options.ambiguous(), ..Self::of(kind) }
    }

    /// What `parse` makes of a cell. A literal one has a point for its mark, whatever the column has.
    #[inline]
    pub fn number<T: PartialEq>(&self, is_literal: bool, parse: impl Fn(Mark) -> Option<T>) -> Result<T, Misfit> {
        if let Some(mark) = if is_literal { Some(Mark::Point) } else { self.mark } {
            return parse(mark).ok_or(Misfit::Type);
        }
        match MARKS.map(parse) {
            [Some(one), Some(other)] if one == other => Ok(one),
            [None, None] => Err(Misfit::Type),
            _ => Err(Misfit::Doubt(Doubt::MarkOrThousands)),
        }
    }

    /// `float` is the cell's value, if it is read as one.
    #[inline]
    pub fn check_loss(&self, cell: &[u8], float: Option<f64>) -> Result<(), Misfit> {
        let keeps_digits = || !number::is_code(cell) && !float.is_some_and(|value| number::is_rounded(cell, value));
        match self.bearable {
            Loss::Digits => Ok(()),
            Loss::Spelling if keeps_digits() => Ok(()),
            Loss::Nothing if keeps_digits() && number::is_shortest(cell) => Ok(()),
            _ => Err(Misfit::Loss),
        }
    }

    #[inline]
    pub fn moment(&self, cell: &[u8]) -> Result<Moment, Misfit> {
        let moment = match &self.format {
            Some(format) => format.parse(cell).ok(),
            None => parse_time(cell, self.order),
        };
        let is_open = self.format.is_none() && self.order == DateOrder::Unknown;
        let Some(moment) = moment else {
            let has_order = is_open && parse_time(cell, DateOrder::DayFirst).is_some();
            return Err(if has_order { Misfit::Doubt(Doubt::DayOrMonth) } else { Misfit::Type });
        };
        if moment.may_begin_with_year && is_open {
            return Err(Misfit::Doubt(Doubt::ShortYear));
        }
        let moment = moment.settled(self.ambiguous).ok_or(Misfit::Doubt(Doubt::ClockChange))?;
        if self.period.is_some_and(|period| moment.is_off_utc(period)) {
            return Err(Misfit::Doubt(Doubt::NoZone));
        }
        Ok(moment)
    }

    /// Whether a column that was read in this way may be read as `new` instead. No chain of such changes is
    /// longer than a few, so a run that starts over for them ends.
    pub fn widens_to(&self, new: &Self) -> bool {
        use DataType::{Date32, Float64, Int64, Null, Time64, Timestamp, Utf8};
        let is_wider = match (&self.kind, &new.kind) {
            (Null, new) => return *new != Null,
            (Int64 | Float64, Utf8) => return true,
            (Int64, Float64) | (Date32, Timestamp(..)) => true,
            (Timestamp(old, _), Timestamp(new, _)) | (Time64(old), Time64(new)) if old != new => old < new,
            (old, new) if old == new => false,
            _ => return false,
        };
        let keeps_mark = self.mark.is_none() || self.mark == new.mark;
        let keeps_order = self.order == DateOrder::Unknown || self.order == new.order;
        keeps_mark && keeps_order && (is_wider || self.mark != new.mark || self.order != new.order)
    }
}
