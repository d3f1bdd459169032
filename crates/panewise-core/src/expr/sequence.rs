//! Functions that run along a window's rows inside an aggregate: `prev`, `cumsum` and their kin.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::make_comparator;
use arrow::compute::take;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Decimal256Type, Float64Type, Int64Type, UInt64Type};
use arrow_array::{Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, PrimitiveArray, UInt64Array};
use arrow_schema::{ArrowError, DataType, SortOptions};
use datafusion_common::not_impl_err;
use datafusion_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

use super::numeric::check_precision;
use crate::Result;
use crate::aggregate::function::exact_sum_type;
use crate::time::strict_cast;
use crate::value::comparable;

/// `Deltas` and `Ratios` are planned as arithmetic on `Prev`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Sequence {
    Prev,
    Deltas,
    Ratios,
    CumSum,
    CumMax,
    CumMin,
}

impl Sequence {
    /// Each with its name, and what it gives at each row.
    pub(super) const ALL: [(Self, &str, &str); 6] = [
        (Self::Prev, "prev", "The x of the row before; null for the window's first row"),
        (Self::Deltas, "deltas", "x minus that of the row before"),
        (Self::Ratios, "ratios", "x divided by that of the row before"),
        (Self::CumSum, "cumsum", "The sum of the values so far"),
        (Self::CumMax, "cummax", "The greatest value so far"),
        (Self::CumMin, "cummin", "The least value so far"),
    ];

    pub(super) fn functions() -> Vec<Arc<ScalarUDF>> {
        let signature = Signature::any(1, Volatility::Immutable);
        Self::ALL
            .map(|(sequence, name, _)| Arc::new(Named { name, sequence, signature: signature.clone() }.into()))
            .into()
    }

    /// The function that `expr` calls, if it is one of these, and its arguments.
    pub fn of(expr: &Expr) -> Option<(Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some(((call.func.inner().as_ref() as &dyn std::any::Any).downcast_ref::<Named>()?.sequence, &call.args))
    }

    pub fn result(self, argument: &DataType) -> DataType {
        match self {
            Self::CumSum => exact_sum_type(argument).unwrap_or(DataType::Float64),
            Self::Ratios => DataType::Float64,
            _ => argument.clone(),
        }
    }

    /// `windows` has the window of each row.
    pub fn evaluate(self, values: &ArrayRef, windows: &[u32]) -> Result<ArrayRef> {
        let wanted = match self {
            Self::CumSum => return running_sum(&strict_cast(values, &self.result(values.data_type()))?, windows),
            Self::CumMax => Ordering::Greater,
            Self::CumMin => Ordering::Less,
            _ => {
                let before = (0..windows.len()).map(|row| (!starts_window(windows, row)).then(|| row as u64 - 1));
                return Ok(take(values, &before.collect::<UInt64Array>(), None)?);
            }
        };
        let ranked = comparable(values);
        let compare = make_comparator(&ranked, &ranked, SortOptions::default())?;
        let nulls = values.logical_nulls();
        let mut best = None;
        let best_so_far = (0..windows.len()).map(|row| {
            best.take_if(|_| starts_window(windows, row));
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
                && best.is_none_or(|best| compare(row, best) == wanted)
            {
                best = Some(row);
            }
            best.map(|row| row as u64)
        });
        Ok(take(values, &best_so_far.collect::<UInt64Array>(), None)?)
    }
}

fn starts_window(windows: &[u32], row: usize) -> bool {
    row == 0 || windows[row - 1] != windows[row]
}

fn running_sum(values: &ArrayRef, windows: &[u32]) -> Result<ArrayRef> {
    fn sums<T: ArrowPrimitiveType>(values: &ArrayRef, windows: &[u32]) -> Result<ArrayRef, ArrowError> {
        let mut sum: Option<T::Native> = None;
        let sums = values.as_primitive::<T>().iter().enumerate().map(|(row, value)| {
            sum.take_if(|_| starts_window(windows, row));
            sum = sum.zip(value).map(|(sum, value)| sum.add_checked(value)).transpose()?.or(sum).or(value);
            Ok(sum)
        });
        check_precision(Arc::new(
            sums.collect::<Result<PrimitiveArray<T>, ArrowError>>()?.with_data_type(values.data_type().clone()),
        ))
    }
    Ok(match values.data_type() {
        DataType::Int64 => sums::<Int64Type>(values, windows),
        DataType::UInt64 => sums::<UInt64Type>(values, windows),
        DataType::Decimal128(..) => sums::<Decimal128Type>(values, windows),
        DataType::Decimal256(..) => sums::<Decimal256Type>(values, windows),
        _ => sums::<Float64Type>(values, windows),
    }?)
}

/// The name of a sequence function within an `Expr`. The planner replaces it, so it never runs.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Named {
    name: &'static str,
    sequence: Sequence,
    signature: Signature,
}

impl ScalarUDFImpl for Named {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, kinds: &[DataType]) -> datafusion_common::Result<DataType> {
        Ok(kinds.first().map_or(DataType::Null, |kind| self.sequence.result(kind)))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> datafusion_common::Result<ColumnarValue> {
        not_impl_err!("{}() runs only inside an aggregate of a Panewise metric", self.name)
    }
}
