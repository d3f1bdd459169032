//! An internal part of Panewise, with no stable API: from SQL text to an `Expr`, and rewriting one.
//!
//! DataFusion's parser, planner and tree walks are generic, so they are compiled in the crate that calls them.
//! They run once for each job. In a crate of their own they can be built without optimisation, which is much
//! quicker. For that reason nothing here may be generic.

mod planner;
mod rewrite;
mod syntax;

pub use datafusion_sql::sqlparser::ast;
pub use planner::{Function, Planner, Table};
pub use rewrite::{rewrite_children, rewrite_down, rewrite_up};
pub use syntax::{parse, visit_parts, visit_parts_down};
