//! Columns of text that come as dictionaries.
//!
//! A test of such a column against constants runs once for each value of the dictionary. For any other use the
//! column is unpacked, but only when it is read, and so only for the rows that have passed the filters.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::compute::take;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{Result, internal_err};
use datafusion_expr::{ColumnarValue, Operator};
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_expr::expressions::{BinaryExpr, Column, InListExpr, LikeExpr, Literal};

use super::external;
use crate::time::is_text;
use crate::value::plain;

/// Whether expressions can be given a column of this type as it is, in the place of plain text.
pub(crate) fn is_packed_text(kind: &DataType) -> bool {
    matches!(kind, DataType::Dictionary(_, values) if is_text(values))
}

/// Has `expr` take dictionaries for the text columns of `schema`.
pub(super) fn install(expr: Arc<dyn PhysicalExpr>, schema: &Schema) -> Result<Arc<dyn PhysicalExpr>> {
    let text_field = |expr: &Arc<dyn PhysicalExpr>| {
        let field = schema.fields().get(expr.downcast_ref::<Column>()?.index())?;
        is_text(field.data_type()).then(|| Field::new(field.name(), field.data_type().clone(), true))
    };
    let rewrite = |expr: Arc<dyn PhysicalExpr>| {
        let tested = tested_by(&expr);
        let column = tested.clone().unwrap_or_else(|| expr.clone());
        let Some(field) = text_field(&column) else { return Ok(Transformed::no(expr)) };
        let test = tested.map(|_| Test::new(expr, &field)).transpose()?;
        let text: Arc<dyn PhysicalExpr> = Arc::new(Text { column, kind: field.data_type().clone(), test });
        Ok(Transformed::new(text, true, TreeNodeRecursion::Jump))
    };
    Ok(expr.transform_down(rewrite)?.data)
}

/// What `expr` compares with constants, if it gives null for a null, and cannot fail for some values only.
fn tested_by(expr: &Arc<dyn PhysicalExpr>) -> Option<Arc<dyn PhysicalExpr>> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    let is_comparison = |binary: &BinaryExpr| matches!(binary.op(), Eq | NotEq | Lt | LtEq | Gt | GtEq);
    let is_test = expr.is::<InListExpr>() || expr.is::<LikeExpr>() || expr.downcast_ref().is_some_and(is_comparison);
    let children = expr.children();
    let (first, others) = children.split_first()?;
    (is_test && first.is::<Column>() && others.iter().all(|other| other.is::<Literal>())).then(|| Arc::clone(*first))
}

/// A condition on a batch that has only the tested column.
#[derive(Clone, Debug)]
struct Test {
    condition: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
}

impl Test {
    fn new(condition: Arc<dyn PhysicalExpr>, field: &Field) -> Result<Self> {
        let mut children: Vec<_> = condition.children().into_iter().cloned().collect();
        children[0] = Arc::new(Column::new(field.name(), 0));
        Ok(Self {
            condition: condition.with_new_children(children)?,
            schema: Arc::new(Schema::new(vec![field.clone()])),
        })
    }

    fn evaluate(&self, texts: ArrayRef) -> Result<ArrayRef> {
        let batch = RecordBatch::try_new(self.schema.clone(), vec![texts])?;
        self.condition.evaluate(&batch)?.into_array(batch.num_rows())
    }
}

/// A column of text, or with a `test`, what that gives for it.
#[derive(Debug)]
struct Text {
    column: Arc<dyn PhysicalExpr>,
    kind: DataType,
    test: Option<Test>,
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        let conditions = [self, other].map(|text| text.test.as_ref().map(|test| &test.condition));
        self.column.eq(&other.column) && conditions[0] == conditions[1]
    }
}

impl Eq for Text {}

impl Hash for Text {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.column.hash(state);
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.test.as_ref().map_or(&self.column, |test| &test.condition), f)
    }
}

impl PhysicalExpr for Text {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(if self.test.is_some() { DataType::Boolean } else { self.kind.clone() })
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let texts = self.column.evaluate(batch)?.into_array(batch.num_rows())?;
        let dictionary = texts.as_any_dictionary_opt().filter(|packed| packed.values().len() < packed.len());
        Ok(ColumnarValue::Array(match (&self.test, dictionary) {
            (Some(test), Some(packed)) => take(&test.evaluate(packed.values().clone())?, packed.keys(), None)?,
            (Some(test), None) => test.evaluate(plain(&texts).map_err(external)?)?,
            (None, _) => plain(&texts).map_err(external)?,
        }))
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.column]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        let Ok([column]) = <[_; 1]>::try_from(children) else { return internal_err!("{self} reads one column") };
        Ok(Arc::new(Self { column, kind: self.kind.clone(), test: self.test.clone() }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
