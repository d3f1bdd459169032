//! What has changed since version 2 of the format, and since version 1 before it.

use std::sync::LazyLock;

use arrow::compute::{cast, interleave};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, new_empty_array, new_null_array};
use arrow_schema::DataType;
use regex::{Captures, Regex};

use super::container;
use super::table::Table;
use crate::aggregate::columns::lists;
use crate::engine::lines::Lines;
use crate::error::catching;
use crate::plan::{FillPlan, Plan};
use crate::window::Window;
use crate::{Result, nesting};

/// An option's value, in one spelling for what had to be written anew: `^`, `log` and a bare word as a fill.
pub(super) fn respelled(option: &str, value: &str) -> String {
    static PATTERN: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"(?i)'[^']*'|(?<xor>\s*(?:\^|\bxor\b)\s*)|(?<log>\blog(?:10)?\s*\()").ok());
    let respell = |found: &Captures<'_>| match (found.name("xor"), found.name("log")) {
        (Some(_), _) => "^".to_owned(),
        (_, Some(_)) => "log(".to_owned(),
        _ => found[0].to_owned(),
    };
    match PATTERN.as_ref() {
        _ if option == "fill" => value.replace('\'', ""),
        Some(pattern) => pattern.replace_all(value, respell).into(),
        None => value.into(),
    }
}

/// Whether a snapshot has windows that do not lie on the plan's local hours. Before version 3, hours were elapsed
/// time in every zone. Such windows cannot be cut anew, so the job goes on with them for as long as it has any.
pub(in crate::engine) fn has_elapsed_hours(plan: &Plan, snapshot: &[u8]) -> bool {
    if !plan.grid().is_some_and(|grid| grid.has_local_hours()) {
        return false;
    }
    let mut windower = plan.windower();
    let mut is_off_the_grid = |table: Table| {
        let integers = |name: &str| table.get(name).and_then(|column| column.as_primitive_opt::<Int64Type>());
        let mut panes = integers("start").into_iter().flatten().zip(integers("end").into_iter().flatten());
        let mut next_starts = integers("next_start").into_iter().flatten().flatten();
        panes.any(
            |pane| matches!(pane, (Some(start), Some(end)) if windower.pane(start).span != Window::new(start, end)),
        ) || next_starts.any(|start| windower.pane(start).span.start != start)
    };
    // A snapshot that cannot be read is refused when it is loaded.
    let Ok((_, sections)) = container::read(snapshot) else { return false };
    catching(|| sections.iter().skip(1).any(|bytes| Table::decode(bytes).is_ok_and(&mut is_off_the_grid))) == Ok(true)
}

/// A table of keys on a grid, with the columns that it has in version 3.
pub(super) fn upgraded(keys: Table, plan: &Plan) -> Result<Table> {
    let no_lists = |kind: &DataType| lists(std::iter::repeat_n(0, keys.rows()), new_empty_array(kind));
    let mut columns = keys.columns();
    for (name, latest) in keys.columns() {
        if let Some(state) = name.strip_suffix(".latest").filter(|state| state.contains(".held_")) {
            columns.push((format!("{state}.between_ends"), no_lists(&DataType::Int64)?));
            columns.push((format!("{state}.between_times"), no_lists(&DataType::Int64)?));
            columns.push((format!("{state}.between"), no_lists(latest.data_type())?));
        }
    }
    if let (Some(fill), Some(lines), Some(carried)) = (&plan.fill, Lines::new(plan), keys.get("carried")) {
        columns.retain(|(name, _)| name != "carried");
        columns.extend(split_carried(carried, fill, plan)?);
        for (name, like) in lines.save(&[])?.into_iter().filter(|(name, _)| name.starts_with("waiting")) {
            columns.push((name.into(), no_lists(like.as_list::<i64>().values().data_type())?));
        }
    }
    Table::of(columns)
}

/// One struct had the values for `ffill`, those for `linear`, and the end of their window. Whole numbers had no line.
fn split_carried(carried: &ArrayRef, fill: &FillPlan, plan: &Plan) -> Result<[(String, ArrayRef); 3]> {
    let keys = carried.len();
    let field =
        |name: &str, kind: &DataType| match carried.as_struct_opt().and_then(|fields| fields.column_by_name(name)) {
            Some(column) => cast(column, kind),
            None => Ok(new_null_array(kind, keys)),
        };
    let by_key = |lines: Vec<ArrayRef>| {
        let places: Vec<_> = (0..keys).flat_map(|key| (0..lines.len()).map(move |line| (line, key))).collect();
        let values = interleave(&lines.iter().map(|line| &**line).collect::<Vec<_>>(), &places)?;
        lists(std::iter::repeat_n(lines.len(), keys), values)
    };
    let values = fill.lines.iter().map(|&line| field(plan.metrics.fields[line].0.name(), &DataType::Float64));
    let forward =
        nesting::reshape(carried, &DataType::Struct(fill.carried_fields.clone()), &|leaf, to| cast(leaf, to))?;
    Ok([
        ("carried".into(), forward),
        ("line_ends".into(), by_key(vec![field("window_end", &DataType::Int64)?; fill.lines.len()])?),
        ("line_values".into(), by_key(values.collect::<Result<_, _>>()?)?),
    ])
}
