//! A plain closure as an aggregate.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::DataType;
use datafusion_common::{DataFusionError, Result, ScalarValue, not_impl_err};
use datafusion_expr::function::AccumulatorArgs;
use datafusion_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};

/// Any error of a user's function.
pub type BoxedError = Box<dyn std::error::Error + Send + Sync>;

type Closure = dyn Fn(&[ArrayRef]) -> Result<ScalarValue, BoxedError> + Send + Sync;

/// Makes an aggregate of a closure. It gets one column for each argument, holding a window's rows
/// in order, and its result is cast to `result`. It runs only within Panewise.
///
/// ```
/// use panewise::arrow::array::AsArray;
/// use panewise::arrow::datatypes::{DataType, Float64Type};
///
/// let rises = panewise::aggregate_fn("rises", DataType::Int64, |columns| {
///     let prices = columns[0].as_primitive_opt::<Float64Type>().ok_or("rises needs floats")?.values();
///     Ok((prices.windows(2).filter(|pair| pair[1] > pair[0]).count() as i64).into())
/// });
/// let job = panewise::Job::builder().aggregate_function(rises).time("ts").size("1m").metric("rises(price)").build()?;
/// # Ok::<(), panewise::Error>(())
/// ```
pub fn aggregate_fn(
    name: &str,
    result: DataType,
    function: impl Fn(&[ArrayRef]) -> Result<ScalarValue, BoxedError> + Send + Sync + 'static,
) -> AggregateUDF {
    let signature = Signature::variadic_any(Volatility::Immutable);
    ClosureAggregate { name: name.into(), result, signature, function: Function(Arc::new(function)), value: None }
        .into()
}

#[derive(Clone)]
struct Function(Arc<Closure>);

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("closure")
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).cast::<()>().hash(state);
    }
}

/// It is its own accumulator: the engine hands a window over in one batch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ClosureAggregate {
    name: String,
    result: DataType,
    signature: Signature,
    function: Function,
    value: Option<ScalarValue>,
}

impl ClosureAggregate {
    fn needs_whole_windows<T>(&self) -> Result<T> {
        not_impl_err!("{}() takes whole windows, so it runs only in a Panewise metric", self.name)
    }
}

impl AggregateUDFImpl for ClosureAggregate {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn accumulator(&self, _: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(self.clone()))
    }
}

impl Accumulator for ClosureAggregate {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        if self.value.is_some() {
            return self.needs_whole_windows();
        }
        let value = (self.function.0)(columns).map_err(|error| DataFusionError::Execution(error.to_string()))?;
        self.value = Some(value.cast_to(&self.result)?);
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.value.take().map_or_else(|| ScalarValue::try_new_null(&self.result), Ok)
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.needs_whole_windows()
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        self.needs_whole_windows()
    }
}
