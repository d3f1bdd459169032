//! From a syntax tree to an `Expr`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_schema::{DataType, Schema};
use datafusion_common::config::ConfigOptions;
use datafusion_common::{DFSchema, Result, TableReference, plan_err};
use datafusion_expr::planner::{ContextProvider, ExprPlanner};
use datafusion_expr::{AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF};
use datafusion_sql::planner::{ParserOptions, PlannerContext, SqlToRel};
use datafusion_sql::sqlparser::ast;

/// Something that an expression can call.
#[derive(Clone)]
pub enum Function {
    /// It gives a value for each row.
    Scalar(Arc<ScalarUDF>),
    /// It gives a value for many rows.
    Aggregate(Arc<AggregateUDF>),
}

/// Functions by name.
pub type Table = BTreeMap<String, Function>;

/// Plans expressions, and knows no tables.
pub struct Planner {
    standard: &'static Table,
    user: Table,
    syntaxes: Vec<Arc<dyn ExprPlanner>>,
    options: ConfigOptions,
}

impl Planner {
    /// `syntaxes` plan the forms that are not calls, such as `extract(… from …)`.
    pub fn new(standard: &'static Table, user: Table, syntaxes: Vec<Arc<dyn ExprPlanner>>) -> Self {
        Self { standard, user, syntaxes, options: ConfigOptions::default() }
    }

    /// The names of the functions. A user's own hides the standard one of its name, in any case.
    pub fn names(&self) -> Vec<&str> {
        let hidden: Vec<_> = self.user.keys().map(|name| name.to_lowercase()).collect();
        self.user.keys().chain(self.standard.keys().filter(|name| !hidden.contains(name))).map(String::as_str).collect()
    }

    /// Whether `name`, in any case, is that of an aggregate.
    pub fn is_aggregate(&self, name: &str) -> bool {
        let known = self.names().into_iter().find(|known| known.eq_ignore_ascii_case(name));
        matches!(known.and_then(|known| self.find(known)), Some(Function::Aggregate(_)))
    }

    fn find(&self, name: &str) -> Option<&Function> {
        self.user.get(name).or_else(|| self.standard.get(name))
    }

    /// Plans `tree` over the columns of `schema`.
    pub fn plan(&self, tree: ast::Expr, schema: &Schema) -> Result<Expr> {
        let options = ParserOptions::new().with_map_string_types_to_utf8view(false);
        let schema = DFSchema::try_from(schema.clone())?;
        SqlToRel::new_with_options(self, options).sql_to_expr(tree, &schema, &mut PlannerContext::new())
    }
}

impl ContextProvider for Planner {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        plan_err!("an expression cannot read the table {name}")
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.syntaxes
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        if let Function::Scalar(function) = self.find(name)? { Some(function.clone()) } else { None }
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        if let Function::Aggregate(function) = self.find(name)? { Some(function.clone()) } else { None }
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_window_meta(&self, _: &str) -> Option<Arc<WindowUDF>> {
        None
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        &self.options
    }

    fn udf_names(&self) -> Vec<String> {
        self.names().into_iter().map(Into::into).collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.udf_names()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        vec![]
    }

    fn udwf_names(&self) -> Vec<String> {
        vec![]
    }
}
