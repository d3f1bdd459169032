//! From the evidence of cells to how each column is read, or to a message about what is ambiguous.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;

use super::infer::{Class, Reading, Rivals};
use super::layout::{Layout, TextColumn};
use super::number::Mark;
use super::time::DateOrder;
use super::{TextOptions, TextTable, lock};
use crate::{Error, Result};

const MARKS: [Mark; 2] = [Mark::Point, Mark::Comma];
const ORDERS: [DateOrder; 2] = [DateOrder::DayFirst, DateOrder::MonthFirst];

/// What the other files say of each column, by lower-case name: the winning mark and order.
pub(super) type Precedents = HashMap<String, [Vec<usize>; 2]>;

fn unanimous(mut votes: impl Iterator<Item = usize>) -> Option<usize> {
    votes.next().filter(|first| votes.all(|vote| vote == *first))
}

/// The class that the options give a column, whatever its cells are.
fn class(column: &TextColumn, options: &TextOptions) -> Class {
    match options.stated(&column.name) {
        Some(kind) if kind.is_numeric() => Class::Number,
        Some(kind) if kind.is_temporal() => Class::Time,
        Some(DataType::Boolean) => Class::Boolean,
        Some(_) => Class::Text,
        None if options.is_key(&column.name) => Class::Text,
        None => column.evidence.class(options.mentions(&column.name)),
    }
}

/// The decimal mark of a column whose own cells do not tell.
fn usual_mark(layout: &Layout, column: &TextColumn, options: &TextOptions) -> Option<Mark> {
    let numbers = layout.columns.iter().filter(|other| class(other, options) == Class::Number);
    let delimiter = layout.header.as_ref().map_or(b',', |header| header.delimiter);
    let has_point = column.evidence.marks.differ.as_ref().is_none_or(|(_, cell)| cell.contains('.'));
    let by_custom = (delimiter == b',' || (delimiter != b';' && has_point)).then_some(Mark::Point);
    unanimous(numbers.filter_map(|other| other.evidence.marks.winner())).map(|winner| MARKS[winner]).or(by_custom)
}

/// The columns that matter, and that more rows might decide.
pub(super) fn undecided(layout: &Layout, options: &TextOptions) -> Vec<usize> {
    let is_open = |column: &TextColumn| match class(column, options) {
        Class::Empty => true,
        Class::Number if options.mark.or(usual_mark(layout, column, options)).is_some() => false,
        class => column.evidence.doubt(class).is_some(),
    };
    (0..layout.columns.len())
        .filter(|&index| options.mentions(&layout.columns[index].name) && is_open(&layout.columns[index]))
        .collect()
}

fn reading(layout: &Layout, column: &TextColumn, options: &TextOptions) -> Result<Reading> {
    let (TextColumn { name, evidence, .. }, class) = (column, class(column, options));
    let decided = |rivals: &Rivals, which: usize| {
        rivals.winner().or_else(|| unanimous(layout.precedents.get(&name.to_lowercase())?[which].iter().copied()))
    };
    let mark = options.mark.or(decided(&evidence.marks, 0).map(|winner| MARKS[winner]));
    let mark = mark.or_else(|| (class == Class::Number).then(|| usual_mark(layout, column, options)).flatten());
    let order = decided(&evidence.orders, 1).map(|winner| ORDERS[winner]);
    let is_open = if class == Class::Number { mark.is_none() } else { order.is_none() };
    match evidence.doubt(class).filter(|_| is_open) {
        None if class != Class::Empty || options.mentions(name) => {}
        Some((line, cell)) if options.mentions(name) => {
            let detail = match class {
                Class::Number => format!(
                    "{cell:?} in the column {name} may have a decimal mark or a thousands separator; say which with --decimal point or --decimal comma"
                ),
                _ => format!(
                    "{cell:?} in the column {name} may have its day or its month first; say which with --time-format, as in '%d/%m/%Y %H:%M:%S'"
                ),
            };
            return Err(Error::input(layout.place(*line), detail));
        }
        _ => return Ok(Reading::of(DataType::Utf8)),
    }
    let inferred = evidence.reading(
        class,
        mark.unwrap_or(Mark::Point),
        order.unwrap_or(DateOrder::DayFirst),
        options.time_format.as_deref(),
    );
    let kind = match (options.stated(name), &inferred.kind) {
        (None, _) => return Ok(inferred),
        (Some(kind), _) if kind.is_floating() => DataType::Float64,
        (Some(kind), _) if kind.is_integer() && kind != &DataType::UInt64 => DataType::Int64,
        // Read as written; the cast to the stated type gives it the zone.
        (Some(DataType::Timestamp(unit, _)), DataType::Timestamp(_, zone)) => DataType::Timestamp(*unit, zone.clone()),
        (Some(DataType::Timestamp(unit, _)), _) => DataType::Timestamp(*unit, None),
        (Some(DataType::Binary), _) => DataType::Utf8,
        (Some(kind), _) => kind.clone(),
    };
    Ok(Reading { kind, ..inferred })
}

pub(super) fn choose(layout: &mut Layout, options: &TextOptions) -> Result<()> {
    let readings = layout.columns.iter().map(|column| reading(layout, column, options)).collect::<Result<Vec<_>>>()?;
    layout.columns.iter_mut().zip(readings).for_each(|(column, reading)| column.reading = reading);
    Ok(())
}

/// Decides how every file's columns are read. The file of 13 January tells how to read that of the 2nd.
pub(crate) fn settle_doubts(tables: &[&TextTable]) -> Result<()> {
    let mut precedents = Precedents::new();
    for layout in tables.iter().map(|table| table.layout()) {
        for TextColumn { name, evidence, .. } in &layout.columns {
            let votes = precedents.entry(name.to_lowercase()).or_default();
            for (votes, winner) in votes.iter_mut().zip([evidence.marks.winner(), evidence.orders.winner()]) {
                votes.extend(winner.filter(|winner| !votes.contains(winner)));
            }
        }
    }
    let precedents = Arc::new(precedents);
    tables.iter().try_for_each(|table| {
        let mut layout = lock(&table.0.layout);
        let layout = Arc::make_mut(&mut layout);
        layout.precedents = precedents.clone();
        choose(layout, &table.0.options)
    })
}

pub(super) fn misfit(column: &TextColumn, cell: &str) -> String {
    let (name, cell) = (&column.name, cell.chars().take(80).collect::<String>());
    let (what, cure) = match &column.reading.kind {
        DataType::Null => ("the first value", format!("give its type with --type {name}=TYPE")),
        DataType::Int64 => (
            "not an integer",
            format!("give --type {name}=float or --type {name}=text, or --null {cell:?} if it means no value"),
        ),
        kind if kind.is_temporal() => (
            "not a time like the others",
            format!("give --time-format or --type {name}=TYPE, or --null {cell:?} if it means no value"),
        ),
        kind if kind.is_numeric() => (
            "not a number like the others",
            format!("give --decimal or --type {name}=text, or --null {cell:?} if it means no value"),
        ),
        _ => ("not true or false", format!("give --type {name}=text, or --null {cell:?} if it means no value")),
    };
    format!("{cell:?} in the column {name} is {what}; {cure}")
}
