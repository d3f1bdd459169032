//! The numeric rules, where they differ from DataFusion's: narrow numbers widen, overflow is an
//! error, dividing by an exact zero is null, NaN ranks above every number, and a literal that is
//! compared with a narrow float is as narrow.

use arrow::compute::kernels::numeric;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Decimal256Type};
use arrow_array::{ArrayRef, Datum, Scalar};
use arrow_schema::{ArrowError, DataType};
use datafusion_common::tree_node::Transformed;
use datafusion_common::{Result, ScalarValue, plan_err};
use datafusion_expr::expr::ScalarFunction;
use datafusion_expr::{
    BinaryExpr, ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
    binary_expr, cast, lit,
};
use datafusion_functions::core::expr_fn::nullif;
use panewise_sql::rewrite_up;

use super::Scope;
use crate::value::comparable;

/// What `/` between integers gives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Division {
    /// A float, as SQL text has it.
    Exact,
    /// An integer, as DataFusion has it.
    AsTyped,
}

pub(crate) fn is_arithmetic(op: Operator) -> bool {
    matches!(op, Operator::Plus | Operator::Minus | Operator::Multiply | Operator::Divide | Operator::Modulo)
}

fn is_comparison(op: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

pub(crate) fn is_bitwise(op: Operator) -> bool {
    use Operator::{BitwiseAnd, BitwiseOr, BitwiseShiftLeft, BitwiseShiftRight, BitwiseXor};
    matches!(op, BitwiseAnd | BitwiseOr | BitwiseXor | BitwiseShiftLeft | BitwiseShiftRight)
}

fn is_exact(kind: &DataType) -> bool {
    kind.is_integer() || kind.is_decimal()
}

fn widened(expr: Expr, scope: &Scope) -> Result<(Expr, DataType)> {
    let expr = scope.coerce(expr)?;
    let kind = scope.type_of(&expr)?;
    let wide = match kind {
        DataType::Decimal32(precision, scale) | DataType::Decimal64(precision, scale) => {
            DataType::Decimal128(precision, scale)
        }
        DataType::Float16 | DataType::Float32 => DataType::Float64,
        _ if kind.is_integer() && kind != DataType::UInt64 => DataType::Int64,
        _ => kind.clone(),
    };
    Ok((if wide == kind { expr } else { cast(expr, wide.clone()) }, wide))
}

/// Makes float literals among `values` as narrow as `like` is. No Float32 equals the Float64 0.1.
fn narrow_literals<'a>(like: &Expr, values: impl IntoIterator<Item = &'a mut Expr>, scope: &Scope) -> Result<()> {
    for value in values {
        if let Expr::Literal(literal @ ScalarValue::Float64(Some(_)), _) = value
            && let kind @ (DataType::Float16 | DataType::Float32) = scope.type_of(&scope.coerce(like.clone())?)?
        {
            let narrow = literal.cast_to(&kind)?;
            // One that is too large or too small for that type is left to be compared as it is.
            let size = |value: &ScalarValue| f64::try_from(value.cast_to(&DataType::Float64)?).map(f64::classify);
            if size(&narrow)? == size(literal)? {
                *literal = narrow;
            }
        }
    }
    Ok(())
}

fn compared(mut left: Expr, op: Operator, mut right: Expr, scope: &Scope) -> Result<Expr> {
    narrow_literals(&left, [&mut right], scope)?;
    narrow_literals(&right, [&mut left], scope)?;
    Ok(binary_expr(left, op, right))
}

fn arithmetic(left: Expr, op: Operator, right: Expr, scope: &Scope, division: Division) -> Result<Expr> {
    let (left, left_kind) = widened(left, scope)?;
    let (mut right, right_kind) = widened(right, scope)?;
    if matches!(op, Operator::Divide | Operator::Modulo) && is_exact(&right_kind) {
        right = nullif(right, lit(ScalarValue::new_zero(&right_kind)?));
    }
    let kinds = [left_kind, right_kind];
    let is_fraction = op == Operator::Divide && division == Division::Exact && kinds.iter().all(DataType::is_integer);
    let has_float = kinds.iter().all(DataType::is_numeric) && kinds.iter().any(DataType::is_floating);
    if is_fraction || has_float {
        return Ok(binary_expr(cast(left, DataType::Float64), op, cast(right, DataType::Float64)));
    }
    Ok(binary_expr(left, op, right))
}

/// DataFusion would cast a float to an integer, so that `x xor 2` gave a wrong number and no error.
fn bitwise(binary: BinaryExpr, scope: &Scope) -> Result<Expr> {
    for side in [&binary.left, &binary.right] {
        let (_, kind) = widened(Expr::clone(side), scope)?;
        if kind.is_floating() || kind.is_decimal() {
            let symbol = if binary.op == Operator::BitwiseXor { "xor".into() } else { binary.op.to_string() };
            return plan_err!("{symbol} works on the bits of integers, not on {kind}; for a power, write pow(x, 2)");
        }
    }
    Ok(Expr::BinaryExpr(binary))
}

/// The rules that decide types, applied before coercion.
pub(super) fn widen(expr: Expr, scope: &Scope, division: Division) -> Result<Expr> {
    let mut rewrite =
        |expr: Expr| {
            Ok(Transformed::yes(match expr {
                Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_arithmetic(op) => {
                    arithmetic(*left, op, *right, scope, division)?
                }
                Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(op) => {
                    compared(*left, op, *right, scope)?
                }
                Expr::BinaryExpr(binary) if is_bitwise(binary.op) => bitwise(binary, scope)?,
                Expr::InList(mut list) => {
                    narrow_literals(&list.expr, &mut list.list, scope)?;
                    Expr::InList(list)
                }
                Expr::Case(mut case) => {
                    if let Some(subject) = &case.expr {
                        narrow_literals(subject, case.when_then_expr.iter_mut().map(|(when, _)| &mut **when), scope)?;
                    }
                    Expr::Case(case)
                }
                Expr::ScalarFunction(mut call) if call.name() == "nullif" => {
                    if let [value, unwanted] = &mut call.args[..] {
                        // The result keeps the type that it has beside a wide literal.
                        let wide = matches!(unwanted, Expr::Literal(ScalarValue::Float64(_), _));
                        narrow_literals(value, [&mut *unwanted], scope)?;
                        if wide {
                            *unwanted = cast(unwanted.clone(), DataType::Float64);
                        }
                    }
                    Expr::ScalarFunction(call)
                }
                Expr::Negative(inner) => match widened(*inner, scope)? {
                    (inner, kind) if kind.is_integer() => lit(0_i64) - inner,
                    (inner, _) => Expr::Negative(Box::new(inner)),
                },
                Expr::ScalarFunction(ScalarFunction { func, args })
                    if datafusion_functions::math::functions().contains(&func) =>
                {
                    func.call(args.into_iter().map(|arg| Ok(widened(arg, scope)?.0)).collect::<Result<_>>()?)
                }
                Expr::Between(between) => {
                    let inside = compared(Expr::clone(&between.expr), Operator::GtEq, *between.low, scope)?
                        .and(compared(*between.expr, Operator::LtEq, *between.high, scope)?);
                    if between.negated { !inside } else { inside }
                }
                other => return Ok(Transformed::no(other)),
            }))
        };
    rewrite_up(expr, &mut rewrite)
}

/// The rules that change how typed operators run, applied before constants are folded.
pub(super) fn guard(expr: Expr, scope: &Scope) -> Result<Expr> {
    let ranked = |expr: Expr| -> Result<Expr> {
        let kind = scope.type_of(&expr)?;
        Ok(if kind.is_floating() { Guard::call(None, kind, vec![expr]) } else { expr })
    };
    let mut rewrite = |expr: Expr| {
        let kind = if matches!(expr, Expr::BinaryExpr(_)) { scope.type_of(&expr)? } else { DataType::Null };
        Ok(Transformed::yes(match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right })
                if is_arithmetic(op) && is_exact(&kind) && is_exact(&scope.type_of(&left)?) =>
            {
                Guard::call(Some(op), kind, vec![*left, *right])
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(op) => {
                binary_expr(ranked(*left)?, op, ranked(*right)?)
            }
            Expr::ScalarFunction(ScalarFunction { func, args })
                if ["greatest", "least", "nullif"].contains(&func.name()) =>
            {
                func.call(args.into_iter().map(ranked).collect::<Result<_>>()?)
            }
            other => return Ok(Transformed::no(other)),
        }))
    };
    rewrite_up(expr, &mut rewrite)
}

/// Checked arithmetic or, without an operator, a float made fit for comparing.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Guard {
    op: Option<Operator>,
    result: DataType,
    signature: Signature,
}

impl Guard {
    fn call(op: Option<Operator>, result: DataType, args: Vec<Expr>) -> Expr {
        ScalarUDF::from(Self { op, result, signature: Signature::variadic_any(Volatility::Immutable) }).call(args)
    }
}

/// Whether `function` only makes a float fit for comparing, which cannot fail.
pub(super) fn only_ranks(function: &ScalarUDF) -> bool {
    (function.inner().as_ref() as &dyn std::any::Any).downcast_ref::<Guard>().is_some_and(|guard| guard.op.is_none())
}

/// Arrow's kernels check the storage, which has room for one digit more than the type.
pub(super) fn check_precision(array: ArrayRef) -> Result<ArrayRef, ArrowError> {
    let fits = match *array.data_type() {
        DataType::Decimal128(precision, _) => {
            array.as_primitive::<Decimal128Type>().validate_decimal_precision(precision).is_ok()
        }
        DataType::Decimal256(precision, _) => {
            array.as_primitive::<Decimal256Type>().validate_decimal_precision(precision).is_ok()
        }
        _ => true,
    };
    if fits {
        Ok(array)
    } else {
        Err(ArrowError::ArithmeticOverflow(format!("a result does not fit {}", array.data_type())))
    }
}

impl ScalarUDFImpl for Guard {
    fn name(&self) -> &str {
        match self.op {
            None => "comparable",
            Some(Operator::Plus) => "add",
            Some(Operator::Minus) => "subtract",
            Some(Operator::Multiply) => "multiply",
            Some(Operator::Divide) => "divide",
            Some(_) => "remainder",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let datum = |value: &ColumnarValue| -> Result<Box<dyn Datum>> {
            Ok(match value {
                ColumnarValue::Array(array) => Box::new(array.clone()),
                ColumnarValue::Scalar(scalar) => Box::new(Scalar::new(scalar.to_array()?)),
            })
        };
        let result = match self.op {
            None => comparable(&call.args[0].to_array(1)?),
            Some(op) => {
                let kernel = match op {
                    Operator::Plus => numeric::add,
                    Operator::Minus => numeric::sub,
                    Operator::Multiply => numeric::mul,
                    Operator::Divide => numeric::div,
                    _ => numeric::rem,
                };
                check_precision(kernel(&*datum(&call.args[0])?, &*datum(&call.args[1])?)?)?
            }
        };
        if call.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_))) {
            return Ok(ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?));
        }
        Ok(ColumnarValue::Array(result))
    }
}
