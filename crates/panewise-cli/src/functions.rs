//! `panewise functions`.

use panewise_core::internal::{Described, FunctionKind, functions, message};
use panewise_io::{Error, Result};

/// A longer signature does not widen its column.
const WIDEST: usize = 36;

fn heading(kind: FunctionKind) -> &'static str {
    match kind {
        FunctionKind::Incremental => "Aggregates",
        FunctionKind::Full => "Aggregates that keep their window's rows",
        FunctionKind::Sequence => "Along a window's rows, inside an aggregate",
        FunctionKind::Scalar => "Scalar functions",
    }
}

fn description(function: &Described) -> String {
    let aliases = (!function.aliases.is_empty()).then(|| format!("Also {}", function.aliases.join(", ")));
    let sentences = [function.summary.clone()].into_iter().chain(aliases);
    sentences.filter(|sentence| !sentence.is_empty()).collect::<Vec<_>>().join(". ")
}

/// The functions whose name or description has `word`, or all.
pub fn list(word: Option<&str>) -> Result<String> {
    let word = word.unwrap_or_default().to_lowercase();
    let mut found = functions();
    found.retain(|function| {
        let name = function.signature.split('(').next().unwrap_or_default();
        name.contains(&word) || description(function).to_lowercase().contains(&word)
    });
    if found.is_empty() {
        return Err(Error::Options(message!("no function mentions {word:?}; leave the word out to see them all")));
    }
    let lengths = found.iter().map(|function| function.signature.chars().count());
    let width = lengths.filter(|length| *length <= WIDEST).max().unwrap_or(0);
    let section = |functions: &[Described]| {
        let line = |function: &Described| format!("  {:width$}  {}\n", function.signature, description(function));
        format!("{}\n{}", heading(functions[0].kind), functions.iter().map(line).collect::<String>())
    };
    Ok(found.chunk_by(|a, b| a.kind == b.kind).map(section).collect::<Vec<_>>().join("\n"))
}
