//! A key as the user states it: a column's name, or `EXPR [as NAME]`.

use arrow_schema::Schema;

use super::metric::{split_names, unquote};
use crate::Result;
use crate::error::refuse;
use crate::names::{find_column, matches};

pub(crate) enum StatedKey<'a> {
    Column(usize),
    Expression { formula: &'a str, name: Option<String> },
}

impl<'a> StatedKey<'a> {
    pub fn parse(text: &'a str, input: &Schema) -> Result<Self> {
        let columns: Vec<_> = input.fields().iter().map(|field| field.name().as_str()).collect();
        let (formula, names) = split_names(text.trim());
        // Plain words can only be a name, and a misspelt name is better told than a syntax error.
        let are_words = text.chars().all(|c| c.is_alphanumeric() || "_ ".contains(c));
        let is_case = text.trim_start().get(..5).is_some_and(|word| word.eq_ignore_ascii_case("case "));
        if !matches(&columns, text).is_empty() || (are_words && names.is_none() && !is_case) {
            return find_column(input, text).map(Self::Column);
        }
        match names {
            Some(names) if names.len() > 1 => refuse!("a key has one name; give each its own --key"),
            names => Ok(Self::Expression { formula, name: names.and_then(|mut names| names.pop()) }),
        }
    }
}

/// The text of a key without its name.
pub(crate) fn formula_of(key: &str) -> &str {
    split_names(key.trim()).0
}

/// What a key is called in the output, apart from its case.
pub(crate) fn name_of(key: &str) -> String {
    let (formula, names) = split_names(key.trim());
    names.and_then(|mut names| names.pop()).or_else(|| unquote(formula)).unwrap_or_else(|| formula.into())
}
