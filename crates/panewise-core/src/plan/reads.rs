//! The input columns that expressions read.

use std::collections::BTreeSet;

use arrow_schema::SchemaRef;
use datafusion_expr::Expr;

/// The columns that an expression may name besides the input's.
pub(crate) const BOUNDS: [&str; 2] = ["window_start", "window_end"];

#[derive(Debug)]
pub(crate) struct Reads {
    schema: SchemaRef,
    pub columns: BTreeSet<usize>,
}

impl Reads {
    pub fn new(input: &SchemaRef) -> Self {
        Self { schema: input.clone(), columns: BTreeSet::new() }
    }

    pub fn note(&mut self, expr: &Expr) {
        self.columns
            .extend(expr.column_refs().into_iter().filter_map(|column| self.schema.index_of(&column.name).ok()));
    }
}
