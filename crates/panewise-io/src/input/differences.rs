//! Inputs whose columns differ in a way that would quietly become nulls.

use arrow::datatypes::Schema;
use hashbrown::{HashMap, HashSet};
use panewise::host::Message;
use panewise_core::internal::message;

use super::columns::Columns;
use super::opened::Input;
use super::text::TextTable;
use crate::{Error, Result};

/// The columns of one or more inputs, by their names in lower case.
struct Shape<'a> {
    /// The first input that has just these.
    input: &'a Input,
    names: Vec<String>,
}

impl Shape<'_> {
    fn has(&self, name: &str) -> bool {
        self.names.binary_search_by(|own| own.as_str().cmp(name)).is_ok()
    }

    fn refusal(&self, detail: Message) -> Error {
        let advice = self.input.text.as_ref().and_then(TextTable::encoding_advice);
        Error::advising(&self.input.name, detail.advised(advice.as_ref()))
    }
}

/// The different shapes among `inputs`. An input without rows has none.
fn shapes<'a>(inputs: impl Iterator<Item = &'a Input>) -> Vec<Shape<'a>> {
    let mut shapes = vec![];
    let mut seen = HashSet::new();
    let mut last = None;
    for input in inputs {
        let schema = input.table.schema();
        let constants: Vec<_> = input.constants.iter().map(|(name, _)| name).collect();
        let own = Some((schema.clone(), constants.clone()));
        if schema.fields().is_empty() || input.table.rows() == Some(0) || own == last {
            continue;
        }
        last = own;
        let names = schema.fields().iter().map(|field| field.name()).chain(constants);
        let mut names: Vec<_> = names.map(|name| name.to_lowercase()).collect();
        names.sort_unstable();
        if seen.insert(names.clone()) {
            shapes.push(Shape { input, names });
        }
    }
    shapes
}

/// Refuses an input that lacks a part of the event time, which is among the columns `read`.
pub(super) fn check_times(table: &Columns<'_>, read: &Schema) -> Result<()> {
    let shapes = shapes(table.inputs.iter());
    for time in read.fields().iter().map(|field| field.name()).filter(|name| table.options.is_time(name)) {
        let Some(shape) = shapes.iter().find(|shape| !shape.has(&time.to_lowercase())) else { continue };
        let is_restarted = shape.input.location.is_none() && !table.options.known_fields().is_empty();
        let cure = match is_restarted {
            true => message!("its header must be sent again after a restart, unless --columns names the columns"),
            false => "check its header, or leave it out".into(),
        };
        return Err(shape.refusal(message!("it has no column {time}, so its rows have no time; {cure}")));
    }
    Ok(())
}

/// Refuses an input that lacks one of the columns `read`, and has one that the inputs with that column lack.
///
/// Inputs that were given different labels are meant to differ. A table's log says how its files do.
pub(super) fn check_renames(table: &Columns<'_>, read: &Schema) -> Result<()> {
    let mut groups: Vec<Vec<&Input>> = vec![];
    let mut numbers = HashMap::new();
    for input in table.inputs.iter().filter(|input| !input.is_of_table) {
        let number = *numbers.entry(&input.label).or_insert(groups.len());
        groups.resize(groups.len().max(number + 1), vec![]);
        groups[number].push(input);
    }
    // A checkpoint keeps only the columns that were read, and does not say which group had them.
    let is_one_table = !table.options.shares_known_fields() && table.inputs.iter().all(|input| input.label.is_none());
    let known = table.options.known_fields().iter().filter(|_| is_one_table);
    let known: HashSet<_> = known.map(|field| field.name().to_lowercase()).collect();
    for group in groups {
        let shapes = shapes(group.into_iter());
        for field in read.fields() {
            check_column(field.name(), &shapes, &known)?;
        }
    }
    Ok(())
}

fn check_column(name: &str, shapes: &[Shape<'_>], known: &HashSet<String>) -> Result<()> {
    let lower_name = name.to_lowercase();
    let (having, lacking): (Vec<_>, Vec<_>) = shapes.iter().partition(|shape| shape.has(&lower_name));
    let other = match having.first() {
        Some(shape) => &shape.input.name,
        None if known.contains(&lower_name) => "the checkpoint",
        None => return Ok(()),
    };
    for shape in lacking {
        let is_new = |own: &&String| !known.contains(*own) && !having.iter().any(|other| other.has(own));
        if let Some(new) = shape.names.iter().find(is_new) {
            return Err(shape.refusal(message!(
                "it lacks the column {name} and has {new}, which {other} lacks; if a column was renamed, give it one \
                 name, or else give --union-by-name to read what is missing as null"
            )));
        }
    }
    Ok(())
}
