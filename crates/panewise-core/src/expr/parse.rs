//! From a formula to an `Expr` whose columns have their exact names.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use arrow_schema::Schema;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{Column, DataFusionError};
use datafusion_expr::Expr;
use panewise_sql::ast::{self, Ident, ObjectNamePart};
use panewise_sql::{Planner, rewrite_up};

use super::functions::{Dialect, Functions};
use super::sequence::Sequence;
use super::{Division, advice, refused};
use crate::error::refuse;
use crate::job::metric::Formula;
use crate::names::{self, find_column};
use crate::{Error, Result, message};

/// Planning and evaluating both recurse, so these keep them within the stack.
const DEEPEST: usize = 200;
const LONGEST: usize = 64 * 1024;
const MOST_PARTS: usize = 5_000;
/// `BETWEEN`, `deltas` and `ratios` each name their operand twice, so nesting them doubles the work.
const MOST_DOUBLINGS: usize = 6;

/// Finds the formula's names in `schema`, and says what its `/` means.
pub(crate) fn resolve(formula: &Formula, schema: &Schema, functions: &Functions) -> Result<(Expr, Division)> {
    let exact = |name: &str| find_column(schema, name).map(|index| schema.field(index).name().clone());
    let (expr, division) = match formula {
        Formula::Built(expr) => ((**expr).clone(), Division::AsTyped),
        // A name with spaces or dashes needs no quotes when it stands alone.
        Formula::Sql(text) => match names::column_if_any(schema, text) {
            Some(index) => (Expr::Column(Column::from_name(schema.field(index).name())), Division::Exact),
            None => (parse(text, schema, functions)?, Division::Exact),
        },
    };
    check_depth(&expr)?;
    let mut rename = |expr: Expr| match expr {
        Expr::Column(column) => {
            let name = exact(&column.name).map_err(|error| DataFusionError::External(error.into()))?;
            Ok(Transformed::yes(Expr::Column(Column::from_name(name))))
        }
        Expr::Alias(alias) => Ok(Transformed::yes(*alias.expr)),
        other => Ok(Transformed::no(other)),
    };
    Ok((rewrite_up(expr, &mut rename).map_err(refused)?, division))
}

fn check_depth<'a>(expr: &'a Expr) -> Result<()> {
    let mut pending = vec![(expr, 1, 0)];
    while let Some((expr, depth, doublings)) = pending.pop() {
        if depth > DEEPEST {
            refuse!("the expression is nested more than {DEEPEST} deep; simplify it, or compute part of it beforehand");
        }
        if doublings > MOST_DOUBLINGS {
            refuse!("between, deltas and ratios are nested more than {MOST_DOUBLINGS} deep; simplify the expression");
        }
        let doubled = match (expr, Sequence::of(expr)) {
            (Expr::Between(between), _) => Some(&*between.expr),
            (_, Some((Sequence::Deltas | Sequence::Ratios, args))) => args.first(),
            _ => None,
        };
        let visit = |child: &'a Expr| {
            let is_doubled = doubled.is_some_and(|doubled| std::ptr::eq::<Expr>(doubled, child));
            pending.push((child, depth + 1, doublings + usize::from(is_doubled)));
            Ok(TreeNodeRecursion::Continue)
        };
        expr.apply_children(visit).map_err(refused)?;
    }
    Ok(())
}

fn parse(text: &str, schema: &Schema, functions: &Functions) -> Result<Expr> {
    let mut tree = syntax_tree(text)?;
    let planner = functions.planner();
    let mut checked = Ok(());
    panewise_sql::visit_parts(&mut tree, &mut |expr| {
        checked = name_exactly(expr, schema, &planner, functions);
        if checked.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    checked?;
    // The planner sorts all the names that it is given, which for each of many metrics would be quadratic.
    let mut named = BTreeSet::new();
    panewise_sql::visit_parts(&mut tree, &mut |expr| {
        named.extend(leading_name(expr).and_then(|name| schema.index_of(&name.value).ok()));
        ControlFlow::Continue(())
    });
    planner.plan(tree, &schema.project(&Vec::from_iter(named))?).map_err(refused)
}

/// The name that `expr` is, or that it takes a field of.
pub(crate) fn leading_name(expr: &ast::Expr) -> Option<&Ident> {
    match expr {
        ast::Expr::Identifier(name) => Some(name),
        ast::Expr::CompoundIdentifier(names) => names.first(),
        _ => None,
    }
}

/// The tree of an expression that is small enough to be planned.
pub(crate) fn syntax_tree(text: &str) -> Result<ast::Expr> {
    if text.len() > LONGEST {
        refuse!("the expression is longer than {LONGEST} bytes; shorten it");
    }
    if let Some(date) = advice::unquoted_date(text) {
        refuse!(
            "{date} without quotes is arithmetic; for a date write '{date}', and otherwise put spaces around the signs"
        );
    }
    let mut tree = panewise_sql::parse(text, DEEPEST)
        .map_err(|error| Error::Job(message!("{error}; {}", advice::for_syntax(text))))?;
    let mut parts = 0;
    panewise_sql::visit_parts(&mut tree, &mut |expr| {
        parts += usize::from(!matches!(expr, ast::Expr::Value(_)));
        ControlFlow::Continue(())
    });
    if parts > MOST_PARTS {
        refuse!("the expression has more than {MOST_PARTS} parts; simplify it");
    }
    Ok(tree)
}

fn name_exactly(expr: &mut ast::Expr, schema: &Schema, planner: &Planner, functions: &Functions) -> Result<()> {
    let exact = |name: &str| find_column(schema, name).map(|index| Ident::with_quote('"', schema.field(index).name()));
    if let Some(advice) = advice::for_form(expr, functions.dialect) {
        refuse!("{advice}");
    }
    match expr {
        ast::Expr::Identifier(name) => match exact(&name.value) {
            Err(error) if name.quote_style == Some('"') => {
                refuse!("{error} (text goes in single quotes: '{}')", name.value)
            }
            column => *name = column?,
        },
        ast::Expr::CompoundIdentifier(parts) => {
            // A column with a dot in its name, or else a field of a struct.
            match exact(&parts.iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join(".")) {
                Ok(name) => *expr = ast::Expr::Identifier(name),
                Err(_) => parts[0] = exact(&parts[0].value)?,
            }
        }
        ast::Expr::Function(function) if function.over.is_some() => refuse!(
            "over (…) spans the keys of a window, so it belongs in a metric or in --having, outside any aggregate; along a \
             key's rows use prev, deltas or cumsum inside an aggregate"
        ),
        ast::Expr::Function(function) => {
            if let [ObjectNamePart::Identifier(name)] = &mut function.name.0[..] {
                // The parser takes a few bare words, such as `user`, for calls.
                if function.args == ast::FunctionArguments::None
                    && let Ok(column) = exact(&name.value)
                {
                    *expr = ast::Expr::Identifier(column);
                    return Ok(());
                }
                if name.value.eq_ignore_ascii_case("log") && !functions.has("log") {
                    name.value = logarithm(&function.args, functions.dialect)?.into();
                }
                let known = planner.names();
                *name = match (names::find("function", &known, &name.value), advice::for_function(&name.value)) {
                    (Err(_), Some(instead)) => refuse!("there is no function {:?}; write {instead}", name.value),
                    (found, _) => Ident::with_quote('"', known[found?]),
                };
            }
        }
        _ => {}
    }
    Ok(())
}

/// The function that `log` means with these arguments.
fn logarithm(args: &ast::FunctionArguments, dialect: Dialect) -> Result<&'static str> {
    let has_base = matches!(args, ast::FunctionArguments::List(list) if list.args.len() > 1);
    match (dialect, has_base) {
        (Dialect::Own, true) => Ok("log"),
        (Dialect::Own, false) => {
            refuse!("log(x) is natural in some tools and to base 10 in others; write ln(x), log10(x) or log(base, x)")
        }
        (Dialect::DolphinDb, false) => Ok("ln"),
        (Dialect::DolphinDb, true) => {
            refuse!("DolphinDB and SQL take log's base in opposite places; write ln(x) / ln(base)")
        }
    }
}
