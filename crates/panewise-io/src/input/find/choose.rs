//! Partitions as columns: their types, and `--partitions`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use panewise::host::Message;
use panewise_core::internal::{RowFormula, Rules, batch_of, message};

use super::entry::Entry;
use crate::error::refuse;
use crate::input::types::{convert, same_name};
use crate::{Error, Result};

/// An integer or a date only where that gives back each folder's name: `007` stays text.
pub(in crate::input) fn constant_type<'a>(values: impl Iterator<Item = &'a str> + Clone) -> DataType {
    let is_integer = |value: &str| value.parse::<i64>().is_ok_and(|number| number.to_string() == value);
    let is_date = |value: &str| value.parse::<chrono::NaiveDate>().is_ok_and(|date| date.to_string() == value);
    if values.clone().all(is_integer) {
        DataType::Int64
    } else if values.clone().all(is_date) {
        DataType::Date32
    } else {
        DataType::Utf8
    }
}

/// For each entry, whether `condition` is true of its partitions. `typed` has the columns whose type is known.
pub(super) fn chosen(condition: &str, entries: &[&Entry], typed: &[Field], rules: &Rules) -> Result<Vec<bool>> {
    let mut fields: Vec<Field> = vec![];
    let mut columns = vec![];
    let mut advice = Message::default();
    for (name, _) in entries.iter().flat_map(|entry| &entry.partitions) {
        if fields.iter().any(|field| same_name(field.name(), name)) {
            continue;
        }
        let value = |entry: &&Entry| entry.partitions.iter().rfind(|(own, _)| same_name(own, name))?.1.clone();
        let texts: StringArray = entries.iter().map(value).collect();
        let known = typed.iter().find(|field| same_name(field.name(), name)).map(|field| field.data_type().clone());
        let kind = known.unwrap_or_else(|| constant_type(texts.iter().flatten().collect::<Vec<_>>().into_iter()));
        if kind == DataType::Utf8 && texts.iter().flatten().all(|text| text.parse::<i64>().is_ok()) {
            advice =
                message!("{advice}. The folders of {name} are text; to compute with them, give `--type {name}=int`");
        }
        let column = convert(&(Arc::new(texts) as ArrayRef), &kind, rules.ambiguous());
        let misfit = |error: arrow::error::ArrowError| {
            Error::Options(message!("--partitions: the folders of {name}: {error}; give `--type {name}=text`"))
        };
        columns.push(column.map_err(misfit)?);
        fields.push(Field::new(name, kind, true));
    }
    let schema = Arc::new(Schema::new(fields));
    let formula = RowFormula::new(message!("--partitions"), condition, &schema, rules)
        .map_err(|error| Error::Options(message!("{error}{advice}")))?;
    if formula.field().data_type() != &DataType::Boolean {
        refuse!("--partitions must be true or false, as in \"day >= '2024-03-01'\"");
    }
    let answers = formula.evaluate(&batch_of(schema, columns, entries.len())?);
    let answers = answers.map_err(|error| Error::Options(message!("--partitions: {error}")))?;
    Ok(answers.as_boolean().iter().map(|answer| answer == Some(true)).collect())
}
