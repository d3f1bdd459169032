//! What a job's expressions do with each column, which tells when a column's type or zone is in doubt.

use std::collections::BTreeSet;

use arrow_schema::{DataType, Field, Schema};
use datafusion_common::DFSchema;
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, Operator};

use super::reads::BOUNDS;
use crate::expr::{Division, built_in_aggregate, resolve};
use crate::job::key::{StatedKey, formula_of};
use crate::job::metric::Formula;
use crate::time::grammar::{self, DateOrder};
use crate::time::is_text;
use crate::{Job, find_column};

/// The aggregates whose first argument is put in order.
const ORDERING: &[&str] = &["min", "max", "imin", "imax", "atimin", "atimax", "searchk"];
/// The aggregates that tell values apart, and those that do nothing with them.
const DISTINGUISHING: &[&str] = &["nunique", "approx_distinct"];
const PASSING_ON: &[&str] = &["count", "first", "last", "firstnot", "lastnot", "mode", "before"];
/// The functions that read what a timestamp's clocks show.
const CLOCK_READING: &[&str] = &["date_part", "date_trunc", "to_char", "to_date", "to_time", "to_local_time"];

/// Sets of column names.
#[derive(Debug, Default)]
pub struct Usage {
    /// Text that is compared with less and greater.
    pub(crate) ordered_text: BTreeSet<String>,
    /// Times whose date or hour is taken, or that are compared with a time that has no offset.
    pub(crate) clocks_read: BTreeSet<String>,
    /// Whether SQL text has a `^`.
    pub(crate) has_caret: bool,
    spelled: BTreeSet<String>,
    computed_with: BTreeSet<String>,
    /// Each is a column, and the fields that lead down to a value that is read. `None` if some may be missing.
    paths: Option<Vec<Vec<String>>>,
}

fn is_text_literal(expr: &Expr) -> bool {
    expr.as_literal().is_some_and(|value| is_text(&value.data_type()))
}

fn is_wall_time_literal(expr: &Expr) -> bool {
    let literal = if let Expr::Cast(cast) = expr { &cast.expr } else { expr };
    let text = literal.as_literal().and_then(|value| value.try_as_str().flatten());
    text.and_then(|text| grammar::parse(text.as_bytes(), DateOrder::Unknown)).is_some_and(|time| time.offset.is_none())
}

fn aggregate_name(expr: &Expr) -> &'static str {
    let Expr::AggregateFunction(call) = expr else { return "" };
    built_in_aggregate(&call.func).map_or("", |function| function.name)
}

fn children(expr: &Expr) -> Vec<&Expr> {
    let mut children = vec![];
    drop(expr.apply_children(|child| {
        children.push(child);
        Ok(TreeNodeRecursion::Continue)
    }));
    children
}

/// The parts of `expr` that it puts in order.
fn ordered_parts(expr: &Expr) -> Vec<&Expr> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { op: Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq, .. })
        | Expr::Between(_) => children(expr),
        Expr::ScalarFunction(call) if matches!(call.name(), "greatest" | "least" | "cummin" | "cummax") => {
            children(expr)
        }
        Expr::AggregateFunction(call) => {
            let first = call.params.args.first().filter(|_| ORDERING.contains(&aggregate_name(expr)));
            first.into_iter().chain(call.params.order_by.iter().map(|sort| &sort.expr)).collect()
        }
        _ => vec![],
    }
}

/// Whether `expr` depends on how its operands are spelled.
fn reads_spelling(expr: &Expr) -> bool {
    use datafusion_functions::{regex, string, unicode};
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::NotEq, right }) => {
            is_text_literal(left) || is_text_literal(right)
        }
        Expr::InList(list) => list.list.iter().all(is_text_literal),
        Expr::Like(_) | Expr::SimilarTo(_) => true,
        Expr::Cast(cast) => is_text(cast.field.data_type()),
        Expr::ScalarFunction(call) => {
            matches!(call.args[..], [Expr::Column(_), ..])
                && call.args[1..].iter().all(|arg| arg.as_literal().is_some())
                && !matches!(call.name(), "chr" | "to_hex")
                && [string::functions, unicode::functions, regex::functions]
                    .iter()
                    .any(|all| all().contains(&call.func))
        }
        Expr::AggregateFunction(call) => {
            DISTINGUISHING.contains(&aggregate_name(expr)) || (call.params.distinct && aggregate_name(expr) == "count")
        }
        _ => false,
    }
}

fn reads_clock(expr: &Expr) -> bool {
    match expr {
        Expr::ScalarFunction(call) => CLOCK_READING.contains(&call.name()),
        Expr::Cast(cast) => {
            matches!(cast.field.data_type(), DataType::Date32 | DataType::Time32(_) | DataType::Time64(_))
        }
        Expr::BinaryExpr(_) | Expr::Between(_) => children(expr).into_iter().any(is_wall_time_literal),
        _ => false,
    }
}

/// The column and fields that `expr` reads, if it does nothing else. A list's element is not a step.
fn path_of(expr: &Expr) -> Option<Vec<String>> {
    let Expr::ScalarFunction(call) = expr else { return Some(vec![expr.try_as_col()?.name.clone()]) };
    let (base, steps) = call.args.split_first().filter(|_| matches!(call.name(), "get_field" | "element"))?;
    let mut path = path_of(base)?;
    for step in steps {
        path.extend(step.as_literal()?.try_as_str().flatten().map(String::from));
    }
    Some(path)
}

/// `kind` with only the fields of structs that lie on one of `paths`.
fn narrowed(kind: &DataType, paths: &[&[String]]) -> DataType {
    let retyped = |field: &Field, paths: &[&[String]]| field.clone().with_data_type(narrowed(field.data_type(), paths));
    match kind {
        _ if paths.iter().any(|path| path.is_empty()) => kind.clone(),
        DataType::List(item) | DataType::LargeList(item) => DataType::List(retyped(item, paths).into()),
        DataType::Struct(fields) => {
            let read = fields.iter().filter_map(|field| {
                let below = paths_below(paths.iter().copied(), field.name());
                (!below.is_empty()).then(|| retyped(field, &below))
            });
            DataType::Struct(read.collect())
        }
        _ => kind.clone(),
    }
}

/// The rest of the paths that begin with `name`.
fn paths_below<'a>(paths: impl Iterator<Item = &'a [String]>, name: &str) -> Vec<&'a [String]> {
    let steps = paths.filter_map(<[String]>::split_first);
    steps.filter(|(first, _)| first.to_lowercase() == name.to_lowercase()).map(|(_, rest)| rest).collect()
}

impl Usage {
    /// An expression that does not fit `schema` is passed over. It must run on the planning stack.
    pub(crate) fn of(job: &Job, schema: &Schema) -> Self {
        let metrics: Vec<_> = job.metrics.iter().flat_map(|metric| metric.for_each_column(schema)).flatten().collect();
        let mut keys = vec![];
        let mut outputs: Vec<String> = BOUNDS.iter().chain(&["is_final"]).map(|name| (*name).into()).collect();
        for key in &job.keys {
            if let Ok(StatedKey::Expression { formula, name }) = StatedKey::parse(key, schema) {
                keys.extend(find_column(schema, formula).is_err().then_some(formula));
                outputs.extend(name);
            }
        }
        let is_word = |name: &&String| crate::names::is_word(name);
        outputs.extend(metrics.iter().flat_map(|metric| &metric.names).filter(is_word).cloned());
        // The output's columns can be named too, and say nothing of the input's.
        let mut taken: BTreeSet<_> = schema.fields().iter().map(|field| field.name().to_lowercase()).collect();
        outputs.retain(|name| taken.insert(name.to_lowercase()));
        let outputs = outputs.into_iter().map(|name| Field::new(name, DataType::Null, true).into());
        let schema = Schema::new(schema.fields().iter().cloned().chain(outputs).collect::<Vec<_>>());
        let mut usage = Self::default();
        let Ok(typed) = DFSchema::try_from(schema.clone()) else {
            return Self::default();
        };
        let texts = job
            .time_parts(&schema)
            .into_iter()
            .chain(job.get("weight").iter().chain(job.get("at")).chain(&job.having).map(String::as_str))
            .chain(keys);
        let texts: Vec<_> = texts.map(|text| Formula::Sql(text.into())).collect();
        let whole_keys = job.keys.iter().filter_map(|key| find_column(&schema, formula_of(key)).ok());
        usage.paths = Some(whole_keys.map(|column| vec![schema.field(column).name().clone()]).collect());
        for formula in texts.iter().chain(&job.filter).chain(metrics.iter().map(|metric| &metric.formula)) {
            let Ok((expr, division)) = resolve(formula, &schema, job.functions()) else {
                usage.paths = None;
                continue;
            };
            drop(expr.apply(|expr| {
                let Some(path) = path_of(expr) else { return Ok(TreeNodeRecursion::Continue) };
                usage.paths.iter_mut().for_each(|paths| paths.push(path.clone()));
                Ok(TreeNodeRecursion::Jump)
            }));
            usage.computed_with.extend(expr.try_as_col().map(|column| column.name.clone()));
            drop(expr.apply(|expr| {
                usage.note(expr, division, &typed);
                Ok(TreeNodeRecursion::Continue)
            }));
        }
        usage
    }

    fn note(&mut self, expr: &Expr, division: Division, schema: &DFSchema) {
        let columns = || children(expr).into_iter().filter_map(Expr::try_as_col).map(|column| column.name.clone());
        if reads_spelling(expr) {
            self.spelled.extend(columns());
        } else if !matches!(expr, Expr::IsNull(_) | Expr::IsNotNull(_)) && !PASSING_ON.contains(&aggregate_name(expr)) {
            self.computed_with.extend(columns());
        }
        if reads_clock(expr) {
            self.clocks_read.extend(columns());
        }
        self.has_caret |= division == Division::Exact
            && matches!(expr, Expr::BinaryExpr(BinaryExpr { op: Operator::BitwiseXor, .. }));

        let has_text = |expr: &Expr| expr.get_type(schema).is_ok_and(|kind| is_text(crate::value::plain_type(&kind)));
        let parts = ordered_parts(expr);
        let columns = parts.iter().flat_map(|part| part.column_refs());
        let text: Vec<_> = columns.filter(|column| has_text(&Expr::Column((*column).clone()))).collect();
        // Compared with a number or a time, text is cast to that.
        if !text.is_empty() && parts.iter().all(|part| has_text(part)) {
            self.ordered_text.extend(text.into_iter().map(|column| column.name.clone()));
        }
    }

    /// The part that the job reads of a column of type `kind`.
    pub fn read_part(&self, column: &str, kind: &DataType) -> DataType {
        let Some(paths) = &self.paths else { return kind.clone() };
        narrowed(kind, &paths_below(paths.iter().map(Vec::as_slice), column))
    }

    /// Whether the job tells the column's values apart by their spelling, and does not compute with them.
    pub fn is_label(&self, column: &str) -> bool {
        self.spelled.contains(column) && !self.computed_with.contains(column)
    }

    /// Whether any expression depends on how the column's values are spelled.
    pub fn reads_spelling_of(&self, column: &str) -> bool {
        self.spelled.contains(column)
    }

    /// Whether an expression takes the column's date or hour.
    pub fn reads_clock_of(&self, column: &str) -> bool {
        self.clocks_read.contains(column)
    }
}
