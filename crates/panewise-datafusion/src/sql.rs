//! `panewise(table, option => value, …)` in `FROM`. A table function cannot take a table, so this plans the relation.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::CatalogProviderList;
use datafusion::common::{DFSchema, plan_datafusion_err, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, SortExpr};
use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, OrderBySort, TableFactor, Value};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use futures::FutureExt;
use panewise::host::Spelling;
use panewise::{Job, JobBuilder};

use crate::{failure, node};

#[derive(Debug)]
pub(crate) struct Relation(pub Arc<dyn CatalogProviderList>);

impl RelationPlanner for Relation {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        match &relation {
            TableFactor::Table { name, args: Some(args), alias, .. }
                if name.to_string().eq_ignore_ascii_case("panewise") =>
            {
                Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
                    self.plan(&args.args, context)?,
                    alias.clone(),
                ))))
            }
            _ => Ok(RelationPlanning::Original(Box::new(relation))),
        }
    }
}

fn parse<T>(text: &str, part: impl FnOnce(&mut Parser<'_>) -> Result<T, ParserError>) -> Result<T> {
    let whole =
        |mut parser: Parser<'_>| part(&mut parser).and_then(|parsed| parser.expect_token(&Token::EOF).map(|_| parsed));
    Parser::new(&GenericDialect {})
        .try_with_sql(text)
        .and_then(whole)
        .map_err(|error| plan_datafusion_err!("in {text:?}: {error}"))
}

/// The items of a list, or else the value itself.
fn items(value: &Expr) -> &[Expr] {
    if let Expr::Array(list) = value { &list.elem } else { std::slice::from_ref(value) }
}

fn texts(value: &Expr) -> Result<Vec<String>> {
    Ok(match value {
        Expr::Array(list) => list.elem.iter().map(texts).collect::<Result<Vec<_>>>()?.concat(),
        Expr::Identifier(name) => vec![name.value.clone()],
        Expr::Value(literal) if literal.value == Value::Null => vec![],
        Expr::Value(literal) => vec![literal.value.clone().into_string().unwrap_or_else(|| literal.to_string())],
        other => {
            return plan_err!("panewise() takes constants and lists of them, not {other}; put it in single quotes");
        }
    })
}

/// One value of `order_by`: a column's very name, or else SQL's list of sort expressions.
fn sorts(text: &str, schema: &DFSchema, context: &mut dyn RelationPlannerContext) -> Result<Vec<SortExpr>> {
    if let Ok(index) = panewise::find_column(schema.inner(), text) {
        let column = datafusion::logical_expr::Expr::from(schema.qualified_field(index));
        return Ok(vec![column.sort(true, false)]);
    }
    let mut sorts = vec![];
    for sort in parse(text, |parser| parser.parse_comma_separated(Parser::parse_order_by_expr))? {
        let is_ascending = !matches!(sort.options.sort, Some(OrderBySort::Desc));
        let nulls_first = sort.options.nulls_first.unwrap_or(!is_ascending);
        sorts.push(context.sql_to_expr(sort.expr, schema)?.sort(is_ascending, nulls_first));
    }
    Ok(sorts)
}

impl Relation {
    fn input(&self, table: &Expr, context: &mut dyn RelationPlannerContext) -> Result<LogicalPlan> {
        if let Expr::Subquery(query) = table {
            return context.plan(TableFactor::Derived {
                lateral: false,
                subquery: query.clone(),
                alias: None,
                sample: None,
            });
        }
        let text = table.to_string();
        // DataFusion looks up beforehand only the tables that stand in `FROM` themselves.
        context.plan(parse(&text, |parser| parser.parse_table_factor())?).or_else(|unknown| {
            let name =
                context.object_name_to_table_reference(parse(&text, |parser| parser.parse_object_name(false))?)?;
            let defaults = &context.context_provider().options().catalog;
            let full = name.clone().resolve(&defaults.default_catalog, &defaults.default_schema);
            let schema = self.0.catalog(&full.catalog).and_then(|catalog| catalog.schema(&full.schema));
            match schema.as_ref().map(|schema| schema.table(&full.table).now_or_never()) {
                Some(None) => {
                    plan_err!("the catalog is slow to find {name}; write panewise((select * from {name}), …)")
                }
                found => LogicalPlanBuilder::scan(
                    name,
                    provider_as_source(found.flatten().transpose()?.flatten().ok_or(unknown)?),
                    None,
                )?
                .build(),
            }
        })
    }

    /// Gives `stage` an option. The queries of look-up tables are added to `lookups`.
    fn set(
        &self,
        mut stage: JobBuilder,
        (name, value): (&str, &Expr),
        lookups: &mut Vec<(String, LogicalPlan)>,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<JobBuilder> {
        match name {
            "lookup" | "lookups" => {
                for table in items(value) {
                    let name = texts(table).ok().and_then(|mut texts| texts.pop()).unwrap_or_else(|| table.to_string());
                    let query = self.input(&parse(&name, |parser| parser.parse_expr())?, context)?;
                    stage = stage.lookup_table(&name, RecordBatch::new_empty(query.schema().inner().clone()));
                    lookups.push((name, query));
                }
                Ok(stage)
            }
            "then" => {
                for later in items(value) {
                    let Expr::Dictionary(options) = later else {
                        return plan_err!(
                            "then takes stages, as in then => [{{size: '1h', metrics: ['max(high)']}}], not {later}"
                        );
                    };
                    let mut later = Job::builder();
                    for option in options {
                        later = self.set(later, (&option.key.value.to_lowercase(), &option.value), lookups, context)?;
                    }
                    stage = stage.then(later);
                }
                Ok(stage)
            }
            _ => stage.set_once(name, texts(value)?).map_err(failure),
        }
    }

    fn plan(&self, arguments: &[FunctionArg], context: &mut dyn RelationPlannerContext) -> Result<LogicalPlan> {
        let Some((FunctionArg::Unnamed(FunctionArgExpr::Expr(table)), options)) = arguments.split_first() else {
            return plan_err!(
                "panewise() takes a table, a view or a subquery first, as in panewise(trades, time => 'ts', …)"
            );
        };
        let input = self.input(table, context)?;
        let schema = input.schema().clone();
        let provider = context.context_provider();
        let job = provider
            .udf_names()
            .iter()
            .filter_map(|name| provider.get_function_meta(name))
            .fold(Job::builder().spelling(Spelling::Sql), |job, function| job.scalar_function(function));
        let mut job = provider
            .udaf_names()
            .iter()
            .filter_map(|name| provider.get_aggregate_meta(name))
            .fold(job, |job, function| job.aggregate_function(function));
        let mut order_by = vec![];
        let mut lookups = vec![];
        for option in options {
            let (name, value) = match option {
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
                | FunctionArg::ExprNamed { name: Expr::Identifier(name), arg: FunctionArgExpr::Expr(value), .. } => {
                    (name.value.to_lowercase(), value)
                }
                other => {
                    return plan_err!("panewise() takes its options by name, as in size => '1m', and {other} has none");
                }
            };
            if name != "order_by" {
                job = self.set(job, (&name, value), &mut lookups, context)?;
                continue;
            }
            for text in texts(value)? {
                order_by.extend(sorts(&text, &schema, context)?);
            }
        }
        node::plan(input, &job.build().map_err(failure)?, lookups, order_by, |text| {
            context.sql_to_expr(parse(text, |parser| parser.parse_expr())?, &schema)
        })
    }
}
