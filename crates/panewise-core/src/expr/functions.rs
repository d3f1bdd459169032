//! The functions that expressions can call: the user's, the built-in ones, and DataFusion's.

use std::sync::{Arc, LazyLock};

use arrow_schema::DataType;
use datafusion_common::not_impl_err;
use datafusion_expr::function::AccumulatorArgs;
use datafusion_expr::planner::ExprPlanner;
use datafusion_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ScalarUDF, Signature, Volatility};
use datafusion_functions::core::planner::CoreFunctionPlanner;
use datafusion_functions::datetime::planner::DatetimeFunctionPlanner;
use datafusion_functions::unicode::planner::UnicodeFunctionPlanner;
use panewise_sql::{Function, Planner, Table};

use super::nested::{Subscripts, element};
use super::sequence::Sequence;
use crate::aggregate::catalog;
use crate::aggregate::function::{self, Argument};
use crate::{Result, names};

/// Whose meanings SQL text has.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Dialect {
    /// What tools disagree on is refused.
    #[default]
    Own,
    /// `log` is the natural logarithm, and `^` the exclusive or.
    DolphinDb,
}

/// The functions that a user added to a job.
#[derive(Clone, Debug, Default)]
pub(crate) struct Functions {
    pub scalars: Vec<Arc<ScalarUDF>>,
    pub aggregates: Vec<Arc<AggregateUDF>>,
    pub dialect: Dialect,
}

impl Functions {
    pub fn has(&self, name: &str) -> bool {
        let names = self.scalars.iter().map(|each| each.name()).chain(self.aggregates.iter().map(|each| each.name()));
        names.into_iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    /// A planner that knows these functions, and the standard ones that they do not hide.
    pub fn planner(&self) -> Planner {
        // Of two with one name, the first given wins.
        let scalars: Vec<_> = self.scalars.iter().rev().cloned().collect();
        let aggregates: Vec<_> = self.aggregates.iter().rev().cloned().collect();
        let mut user = Table::new();
        add(&mut user, &scalars, &aggregates);
        // A host may pass on all of its functions; DataFusion's own must not hide the built-in ones.
        user.retain(
            |_, function| !matches!(function, Function::Aggregate(function) if built_in_aggregate(function).is_some()),
        );
        let syntaxes: Vec<Arc<dyn ExprPlanner>> = vec![
            Arc::new(CoreFunctionPlanner::default()),
            Arc::new(DatetimeFunctionPlanner),
            Arc::new(UnicodeFunctionPlanner),
            Arc::new(Subscripts),
        ];
        Planner::new(&STANDARD, user, syntaxes)
    }
}

fn add(table: &mut Table, scalars: &[Arc<ScalarUDF>], aggregates: &[Arc<AggregateUDF>]) {
    let scalars = scalars.iter().map(|each| (each.name(), each.aliases(), Function::Scalar(each.clone())));
    let aggregates = aggregates.iter().map(|each| (each.name(), each.aliases(), Function::Aggregate(each.clone())));
    for (name, aliases, function) in scalars.chain(aggregates) {
        table.extend(aliases.iter().map(String::as_str).chain([name]).map(|name| (name.to_owned(), function.clone())));
    }
}

static DATAFUSION: LazyLock<Vec<Arc<AggregateUDF>>> =
    LazyLock::new(datafusion_functions_aggregate::all_default_aggregate_functions);

static STANDARD: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table::new();
    add(&mut table, &datafusion_functions::all_default_functions(), &DATAFUSION);
    let signature = Signature::variadic_any(Volatility::Immutable);
    // `percentile_cont(q) within group (order by x)` has a syntax that only DataFusion's own takes.
    let own = catalog::functions().filter(|function| function.stands_in_for.is_none());
    let own = own.flat_map(function::Function::names).filter(|name| *name != "percentile_cont");
    let own: Vec<_> = own.map(|name| Arc::new(BuiltIn { name, signature: signature.clone() }.into())).collect();
    add(&mut table, &Sequence::functions(), &own);
    add(&mut table, &[element()], &[]);
    table
});

/// Calls a built-in or DataFusion function by name, for metrics written as an [`Expr`].
///
/// ```
/// use panewise::{call, datafusion_expr::{col, lit}};
/// let p99 = call("quantile", vec![col("latency"), lit(0.99)])?.alias("p99");
/// let swings = call("sum2", vec![call("deltas", vec![col("price")])?])?;
/// assert!(call("quantil", vec![]).is_err());
/// # Ok::<(), panewise::Error>(())
/// ```
pub fn call(name: &str, args: Vec<Expr>) -> Result<Expr> {
    let known: Vec<_> = STANDARD.keys().map(String::as_str).collect();
    Ok(match &STANDARD[known[names::find("function", &known, name)?]] {
        Function::Scalar(function) => function.call(args),
        Function::Aggregate(function) => function.call(args),
    })
}

/// Whether `function` is one of DataFusion's or of the built-in ones, and not a user's of the same name.
pub(crate) fn is_standard(function: &ScalarUDF) -> bool {
    matches!(STANDARD.get(function.name()), Some(Function::Scalar(standard)) if **standard == *function)
}

/// The built-in aggregate that `function` stands for. A user's own of the same name is not one.
pub(crate) fn built_in_aggregate(function: &AggregateUDF) -> Option<&'static function::Function> {
    let is_own = (function.inner().as_ref() as &dyn std::any::Any).is::<BuiltIn>();
    catalog::find(function.name()).filter(|_| is_own || DATAFUSION.iter().any(|standard| **standard == *function))
}

/// The name of a built-in aggregate within an `Expr`. The planner replaces it, so it never runs.
#[derive(Debug, PartialEq, Eq, Hash)]
struct BuiltIn {
    name: &'static str,
    signature: Signature,
}

impl AggregateUDFImpl for BuiltIn {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, kinds: &[DataType]) -> datafusion_common::Result<DataType> {
        // Constants never change the type, so any that is valid will do.
        let argument = |(index, kind): (usize, &DataType)| {
            let constant = if self.name == "nunique" {
                "true"
            } else if index == 2 {
                "linear"
            } else {
                "1"
            };
            Argument { kind: crate::value::plain_type(kind).clone(), constant: Some(constant.into()) }
        };
        let args: Vec<_> = kinds.iter().enumerate().map(argument).collect();
        let request = catalog::find(self.name).and_then(|function| function.request(&args).ok());
        Ok(request.map_or(DataType::Float64, |request| request.result))
    }

    fn accumulator(&self, _: AccumulatorArgs<'_>) -> datafusion_common::Result<Box<dyn Accumulator>> {
        not_impl_err!("{}() runs only in a Panewise metric", self.name)
    }

    fn supports_null_handling_clause(&self) -> bool {
        catalog::find(self.name).is_some_and(|function| matches!(function.name, "first" | "last"))
    }
}
