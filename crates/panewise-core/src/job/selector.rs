//! `columns('PATTERN')` in a metric, which makes it one metric for each column whose name matches.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::Result;
use crate::error::refuse;

/// A call, with its pattern. Quoted text is matched too, so that a call is never found inside any.
static CALL: LazyLock<Result<Regex, regex::Error>> =
    LazyLock::new(|| Regex::new(r#"(?i)'[^']*'|"[^"]*"|`[^`]*`|\bcolumns\s*\(\s*'((?:[^']|'')*)'\s*\)"#));

#[derive(Clone, Debug)]
pub(crate) struct Selector {
    pattern: String,
    whole_name: Regex,
    /// Where it stands in the metric's text.
    places: Vec<Range<usize>>,
}

impl Selector {
    pub fn find(text: &str) -> Result<Option<Self>> {
        if !text.to_lowercase().contains("columns") {
            return Ok(None);
        }
        let calls = CALL.iter().flat_map(|call| call.captures_iter(text));
        let (places, patterns): (Vec<_>, Vec<_>) =
            calls.filter_map(|found| Some((found.get(0)?.range(), found.get(1)?.as_str()))).unzip();
        let Some(pattern) = patterns.first().map(|pattern| pattern.replace("''", "'")) else { return Ok(None) };
        if patterns.iter().any(|other| *other != patterns[0]) {
            refuse!(
                "`--metric {text:?}` has columns(…) with different patterns; a metric goes over one set of columns"
            );
        }
        match Regex::new(&pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))) {
            Ok(whole_name) => Ok(Some(Self { pattern, whole_name, places })),
            Err(error) => {
                let fault = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
                refuse!("columns('{pattern}') is not a regular expression: {fault}; any text is written .*")
            }
        }
    }

    pub fn pattern(&self) -> &str {
        &self.pattern
    }

    pub fn matches(&self, column: &str) -> bool {
        self.whole_name.is_match(column)
    }

    /// The `text` that it was found in, with `column` in its place.
    pub fn replace(&self, text: &str, column: &str) -> String {
        let mut replaced = text.to_owned();
        for place in self.places.iter().rev() {
            replaced.replace_range(place.clone(), column);
        }
        replaced
    }
}
