//! Every function that a job can call, described from what defines it.

use std::sync::LazyLock;

use datafusion_expr::{Documentation, Volatility};
use regex::Regex;

use super::sequence::Sequence;
use crate::aggregate::catalog;

/// A link in Markdown, and its text.
static LINK: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\[([^\]]*)\]\([^)]*\)").ok());

/// Where a function can stand, and what it costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FunctionKind {
    /// An aggregate that handles a row once, however many windows hold it.
    Incremental,
    /// An aggregate that is given each window's rows.
    Full,
    /// It runs along a window's rows, inside an aggregate.
    Sequence,
    /// It works on one row.
    Scalar,
}

/// One function.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Described {
    /// Where it can stand.
    pub kind: FunctionKind,
    /// Its name and arguments.
    pub signature: String,
    /// Its other names.
    pub aliases: Vec<String>,
    /// One line.
    pub summary: String,
}

/// A DataFusion function, in the first words of its own documentation.
fn documented(kind: FunctionKind, name: &str, aliases: &[String], documentation: Option<&Documentation>) -> Described {
    let forms = documentation.iter().flat_map(|text| text.syntax_example.lines());
    let signature = forms.map(str::trim).rfind(|form| form.starts_with(name) && form.ends_with(')'));
    let paragraph = documentation.and_then(|text| text.description.trim().split("\n\n").next()).unwrap_or_default();
    let paragraph = paragraph.split_whitespace().collect::<Vec<_>>().join(" ");
    let paragraph = LINK.iter().fold(paragraph, |text, link| link.replace_all(&text, "$1").into());
    let sentence = paragraph.split(". ").next().unwrap_or_default().trim_end_matches('.');
    let summary = match name {
        // Most other tools give this name to the natural logarithm.
        "log" => "The logarithm to the base that comes first; see also ln and log10",
        _ => sentence,
    };
    let signature = signature.map_or(format!("{name}(…)"), Into::into);
    Described { kind, signature, aliases: aliases.to_vec(), summary: summary.into() }
}

/// All of them, by kind and then name.
pub fn functions() -> Vec<Described> {
    let built_in = catalog::functions().map(|function| Described {
        kind: FunctionKind::Incremental,
        signature: function.to_string(),
        aliases: function.aliases.iter().map(|&alias| alias.into()).collect(),
        summary: function.summary.into(),
    });
    let sequences = Sequence::ALL.map(|(_, name, summary)| Described {
        kind: FunctionKind::Sequence,
        signature: format!("{name}(x)"),
        aliases: vec![],
        summary: summary.into(),
    });
    let mut all: Vec<_> = built_in.chain(sequences).collect();
    for function in datafusion_functions_aggregate::all_default_aggregate_functions() {
        // `grouping` tells of GROUPING SETS, which a job has none of.
        if catalog::find(function.name()).is_none() && function.name() != "grouping" {
            all.push(documented(FunctionKind::Full, function.name(), function.aliases(), function.documentation()));
        }
    }
    for function in datafusion_functions::all_default_functions() {
        if function.signature().volatility == Volatility::Immutable {
            all.push(documented(FunctionKind::Scalar, function.name(), function.aliases(), function.documentation()));
        }
    }
    all.sort();
    all
}
