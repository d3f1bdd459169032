//! A computation of our own, as a function that DataFusion's planner does not look into.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::DataType;
use datafusion_common::Result;
use datafusion_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

type Kernel = dyn Fn(Vec<ArrayRef>) -> Result<ArrayRef> + Send + Sync;

struct Opaque {
    /// What it computes. Two with the same meaning are equal.
    meaning: Expr,
    result: DataType,
    kernel: Arc<Kernel>,
    signature: Signature,
}

/// An expression that means `meaning`, of type `result`, and is computed by `kernel` from `args`.
pub(super) fn opaque(
    meaning: Expr,
    result: DataType,
    args: Vec<Expr>,
    kernel: impl Fn(Vec<ArrayRef>) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Expr {
    let signature = Signature::variadic_any(Volatility::Immutable);
    ScalarUDF::from(Opaque { meaning, result, kernel: Arc::new(kernel), signature }).call(args)
}

impl fmt::Debug for Opaque {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.meaning)
    }
}

impl PartialEq for Opaque {
    fn eq(&self, other: &Self) -> bool {
        self.meaning == other.meaning
    }
}

impl Eq for Opaque {}

impl Hash for Opaque {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.result.hash(state);
    }
}

impl ScalarUDFImpl for Opaque {
    fn name(&self) -> &str {
        "computed_from"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let args = call.args.iter().map(|arg| arg.to_array(call.number_rows)).collect::<Result<_>>()?;
        (self.kernel)(args).map(ColumnarValue::Array)
    }
}
