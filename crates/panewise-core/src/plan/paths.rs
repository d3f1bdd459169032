//! Which fields of nested columns an expression reads.

use arrow_schema::{DataType, Field};
use datafusion_expr::Expr;

/// The column and fields that `expr` reads, if it does nothing else. A list's element is not a step.
pub(super) fn path_of(expr: &Expr) -> Option<Vec<String>> {
    let Expr::ScalarFunction(call) = expr else { return Some(vec![expr.try_as_col()?.name.clone()]) };
    let (base, steps) = call.args.split_first().filter(|_| matches!(call.name(), "get_field" | "element"))?;
    let mut path = path_of(base)?;
    for step in steps {
        path.extend(step.as_literal()?.try_as_str().flatten().map(String::from));
    }
    Some(path)
}

/// `kind` with only the fields of structs that lie on one of `paths`.
pub(super) fn narrowed(kind: &DataType, paths: &[&[String]]) -> DataType {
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
pub(super) fn paths_below<'a>(paths: impl Iterator<Item = &'a [String]>, name: &str) -> Vec<&'a [String]> {
    let steps = paths.filter_map(<[String]>::split_first);
    steps.filter(|(first, _)| first.to_lowercase() == name.to_lowercase()).map(|(_, rest)| rest).collect()
}
