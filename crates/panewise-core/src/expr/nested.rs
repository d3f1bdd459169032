//! Subscripts: `list[1]`, `map['k']`, and a struct's field after either.

use std::sync::Arc;

use arrow::compute::{cast, take};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, UInt64Array};
use arrow_schema::DataType;
use datafusion_common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion_expr::planner::{ExprPlanner, PlannerResult, RawFieldAccessExpr};
use datafusion_expr::{
    ColumnarValue, ExprSchemable, GetFieldAccess, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
    lit,
};
use datafusion_functions::core::get_field;

use crate::value::plain_type;

#[derive(Debug)]
pub(super) struct Subscripts;

impl ExprPlanner for Subscripts {
    fn plan_field_access(
        &self,
        raw: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        let RawFieldAccessExpr { expr, field_access } = raw;
        let is_map = matches!(expr.get_type(schema), Ok(DataType::Map(..)));
        Ok(PlannerResult::Planned(match field_access {
            GetFieldAccess::NamedStructField { name } => get_field().call(vec![expr, lit(name)]),
            GetFieldAccess::ListIndex { key } if is_map => get_field().call(vec![expr, *key]),
            GetFieldAccess::ListIndex { key } if key.as_literal() == Some(&ScalarValue::Int64(Some(0))) => {
                return plan_err!("a list has no element [0]; the first is [1], and the last is [-1]");
            }
            GetFieldAccess::ListIndex { key } => element().call(vec![expr, *key]),
            GetFieldAccess::ListRange { .. } => {
                return plan_err!("a slice is not supported; take one element, as in [1]");
            }
        }))
    }
}

/// `element(list, n)` counts from 1, or back from -1. It is null where the list has no such element.
pub(super) fn element() -> Arc<ScalarUDF> {
    Arc::new(Element(Signature::any(2, Volatility::Immutable)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Element(Signature);

impl ScalarUDFImpl for Element {
    fn name(&self) -> &str {
        "element"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, kinds: &[DataType]) -> Result<DataType> {
        use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView};
        match kinds {
            [_, index] if !index.is_integer() => plan_err!("a list's index must be an integer, and this is {index}"),
            [List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item), _] => {
                Ok(plain_type(item.data_type()).clone())
            }
            _ => plan_err!("[…] needs a list or a map, and this is {}", kinds.first().unwrap_or(&DataType::Null)),
        }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let kind = call.return_type();
        let lists = cast(&call.args[0].to_array(call.number_rows)?, &DataType::new_large_list(kind.clone(), true))?;
        let indices = cast(&call.args[1].to_array(call.number_rows)?, &DataType::Int64)?;
        let lists = lists.as_list::<i64>();
        let place = |(row, index): (usize, Option<i64>)| {
            let start = lists.offsets()[row];
            let end = lists.offsets()[row + 1];
            let place = match index.filter(|_| lists.is_valid(row))? {
                index @ 1.. => start.checked_add(index - 1)?,
                index => end + index,
            };
            (start..end).contains(&place).then_some(place as u64)
        };
        let places: UInt64Array = indices.as_primitive::<Int64Type>().iter().enumerate().map(place).collect();
        Ok(ColumnarValue::Array(take(lists.values(), &places, None)?))
    }
}
