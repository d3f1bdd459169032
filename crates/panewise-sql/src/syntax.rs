//! From text to a syntax tree.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion_sql::sqlparser::ast::{self, AccessExpr, VisitMut, VisitorMut, visit_expressions_mut};
use datafusion_sql::sqlparser::dialect::GenericDialect;
use datafusion_sql::sqlparser::parser::{Parser, ParserError};
use datafusion_sql::sqlparser::tokenizer::Token;

/// Parses one whole expression, which is nested at most `deepest` levels.
pub fn parse(text: &str, deepest: usize) -> Result<ast::Expr, ParserError> {
    let mut parser = Parser::new(&GenericDialect {}).with_recursion_limit(deepest).try_with_sql(text)?;
    let mut tree = parser.parse_expr()?;
    parser.expect_token(&Token::EOF)?;
    let ControlFlow::<Infallible>::Continue(()) = tree.visit(&mut FieldNames);
    Ok(tree)
}

/// Gives `visit` each part after its children, until it breaks.
pub fn visit_parts(tree: &mut ast::Expr, visit: &mut dyn FnMut(&mut ast::Expr) -> ControlFlow<()>) {
    let _ = visit_expressions_mut(tree, visit);
}

/// Gives `visit` each part before its children, which are those that it has after the visit.
pub fn visit_parts_down(tree: &mut ast::Expr, visit: &mut dyn FnMut(&mut ast::Expr)) {
    let ControlFlow::<Infallible>::Continue(()) = tree.visit(&mut Down(visit));
}

struct Down<'a>(&'a mut dyn FnMut(&mut ast::Expr));

impl VisitorMut for Down<'_> {
    type Break = Infallible;

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Infallible> {
        self.0(expr);
        ControlFlow::Continue(())
    }
}

/// Rewrites a chain with a subscript in it, such as `a.b[1].c`, so that no field is taken for a column.
struct FieldNames;

impl VisitorMut for FieldNames {
    type Break = Infallible;

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Infallible> {
        let ast::Expr::CompoundFieldAccess { root, access_chain } = expr else { return ControlFlow::Continue(()) };
        let field = |access: &AccessExpr| match access {
            AccessExpr::Dot(ast::Expr::Identifier(name)) => Some(name.clone()),
            _ => None,
        };
        // Those before the first subscript may be part of a column's name.
        let leading: Vec<_> = access_chain.iter().map_while(field).collect();
        if let (ast::Expr::Identifier(first), 1..) = (&**root, leading.len()) {
            access_chain.drain(..leading.len());
            **root = ast::Expr::CompoundIdentifier([vec![first.clone()], leading].concat());
        }
        for access in access_chain {
            if let Some(name) = field(access) {
                *access = AccessExpr::Dot(ast::Expr::value(ast::Value::SingleQuotedString(name.value)));
            }
        }
        ControlFlow::Continue(())
    }
}
