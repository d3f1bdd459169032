//! Finding a name without regard to case, and suggesting near ones.

use arrow_schema::Schema;

use crate::error::refuse;
use crate::{Message, Result};

/// The index of the column that `name` means: an exact match, else the only one that differs in case.
///
/// ```
/// use panewise::arrow::datatypes::{DataType, Field, Schema};
/// let schema = Schema::new(vec![Field::new("Price", DataType::Float64, true)]);
/// assert_eq!(panewise::find_column(&schema, "price")?, 0);
/// assert!(panewise::find_column(&schema, "prize").unwrap_err().to_string().contains("Price"));
/// # Ok::<(), panewise::Error>(())
/// ```
pub fn find_column(schema: &Schema, name: &str) -> Result<usize> {
    let names: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    find("column", &names, name)
}

/// The same without the cost of a message, for where a name may well be no column's.
pub(crate) fn column_if_any(schema: &Schema, name: &str) -> Option<usize> {
    let names: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    only(&names, name)
}

/// The index that `name` means among `names`, if it means just one.
pub(crate) fn only(names: &[&str], name: &str) -> Option<usize> {
    if let [index] = matches(names, name)[..] { Some(index) } else { None }
}

pub(crate) fn find(kind: &str, names: &[&str], name: &str) -> Result<usize> {
    match matches(names, name)[..] {
        [index] => Ok(index),
        [] if kind == "column" => {
            refuse!("there is no column {}; {}", Message::unknown_column(name), suggest(kind, names, name))
        }
        [] => refuse!("there is no {kind} {name:?}; {}", suggest(kind, names, name)),
        ref several => {
            let found: Vec<_> = several.iter().map(|&index| names[index]).collect();
            refuse!("the {kind} name {name:?} is ambiguous: it matches {found:?}; write one exactly, or rename one")
        }
    }
}

/// What begins the name of a column that a front end adds to the user's. `*` and `columns(…)` pass over such.
pub const ADDED: &str = "#panewise_";

/// Whether `text` has only letters, digits and underscores, and so needs no quotes.
pub(crate) fn is_word(text: &str) -> bool {
    text.chars().all(|c| c.is_alphanumeric() || c == '_')
}

pub(crate) fn matches(names: &[&str], name: &str) -> Vec<usize> {
    let exact: Vec<_> = (0..names.len()).filter(|&index| names[index] == name).collect();
    if !exact.is_empty() {
        return exact;
    }
    let lower = name.to_lowercase();
    let is_alike =
        |own: &str| if own.is_ascii() { own.eq_ignore_ascii_case(&lower) } else { own.to_lowercase() == lower };
    (0..names.len()).filter(|&index| is_alike(names[index])).collect()
}

pub(crate) fn suggest(kind: &str, names: &[&str], name: &str) -> String {
    const LISTED: usize = 20;
    let lower: String = name.to_lowercase().chars().take(100).collect();
    let mut near: Vec<_> =
        names.iter().map(|&each| (strsim::jaro_winkler(&each.to_lowercase(), &lower), each)).collect();
    near.retain(|(likeness, _)| *likeness > 0.75);
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    let quoted = |names: Vec<&str>, joint| names.iter().map(|name| format!("{name:?}")).collect::<Vec<_>>().join(joint);
    if near.is_empty() {
        let more = if names.len() > LISTED { ", …" } else { "" };
        format!("the {kind}s are {}{more}", quoted(names.iter().copied().take(LISTED).collect(), ", "))
    } else {
        format!("did you mean {}?", quoted(near.iter().map(|(_, name)| *name).take(3).collect(), " or "))
    }
}

/// The columns of `first`, and then those of `second` that have another name.
pub(crate) fn united(first: &Schema, second: &Schema) -> Schema {
    let others = second.fields().iter().filter(|field| first.index_of(field.name()).is_err());
    Schema::new(first.fields().iter().chain(others).cloned().collect::<Vec<_>>())
}
