//! A metric as the user states it: `[SIZE: ]EXPR [as NAME]`.

use std::sync::Arc;

use arrow_schema::Schema;
use datafusion_expr::Expr;

use super::Shape;
use super::rolling::Size;
use super::selector::Selector;
use super::spelled::spell;
use crate::error::refuse;
use crate::expr::Functions;
use crate::names::ADDED;
use crate::names::{is_word, suggest};
use crate::{Message, Result, message};

/// An expression, as text or already built.
#[derive(Clone, Debug)]
pub(crate) enum Formula {
    Sql(String),
    Built(Arc<Expr>),
}

impl Formula {
    /// Text that is the same for the same formula under every version of DataFusion.
    pub(super) fn spelled(&self) -> String {
        match self {
            Self::Sql(text) => text.clone(),
            Self::Built(expr) => spell(expr),
        }
    }
}

impl std::fmt::Display for Formula {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Sql(text) => f.write_str(text),
            Self::Built(expr) => expr.fmt(f),
        }
    }
}

/// One metric of a job: SQL text, or a DataFusion [`Expr`].
///
/// ```
/// use panewise::{Metric, call, datafusion_expr::col};
/// let from_text = Metric::from("3m: wavg(price, qty) as vwap");
/// let from_expr = Metric::from(call("wavg", vec![col("price"), col("qty")])?.alias("vwap")).with_size("3m");
/// # Ok::<(), panewise::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Metric {
    formula: Formula,
    size: Option<String>,
    names: Vec<String>,
}

impl Metric {
    /// Computes the metric over only the last `size` of each window: a duration, or in a rolling job a count
    /// such as `"5rows"` or a range such as `"-5s..1s"`.
    #[must_use]
    pub fn with_size(mut self, size: impl super::OptionValue) -> Self {
        self.size = Some(size.into_text());
        self
    }

    /// Names the result. Several names split a struct result into columns.
    #[must_use]
    pub fn with_names(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.names = names.into_iter().map(Into::into).collect();
        self
    }

    pub(super) fn parse(&self, functions: &Functions) -> Result<StatedMetric> {
        let (size, formula, names) = match &self.formula {
            Formula::Sql(text) => {
                let (size, rest) = split_size(text.trim());
                let (body, names) = split_names(rest);
                if body.is_empty() {
                    refuse!("`--metric {text:?}` has no expression; write one like 'avg(price) as mean'");
                }
                (size, Formula::Sql(body.into()), names)
            }
            Formula::Built(expr) => {
                let alias = if let Expr::Alias(alias) = &**expr { Some(vec![alias.name.clone()]) } else { None };
                (None, Formula::Built(Arc::new(Expr::clone(expr).unalias())), alias)
            }
        };
        let size =
            self.size.as_deref().or(size).map(|size| Size::parse(&"the metric size".into(), size)).transpose()?;
        let names = if self.names.is_empty() { names } else { Some(self.names.clone()) };
        let own_name = || match &self.formula {
            Formula::Sql(text) => text.trim().into(),
            Formula::Built(expr) => expr.name_for_alias().unwrap_or_else(|_| expr.to_string()),
        };
        let selector = match &formula {
            Formula::Sql(text) if !functions.has("columns") => Selector::find(text)?,
            _ => None,
        };
        Ok(StatedMetric {
            formula,
            size,
            selector,
            is_named: names.is_some(),
            whole: None,
            names: names.unwrap_or_else(|| vec![own_name()]),
        })
    }
}

impl From<&str> for Metric {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<String> for Metric {
    fn from(text: String) -> Self {
        Self { formula: Formula::Sql(text), size: None, names: vec![] }
    }
}

impl From<Expr> for Metric {
    fn from(expr: Expr) -> Self {
        Self { formula: Formula::Built(Arc::new(expr)), size: None, names: vec![] }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct StatedMetric {
    pub formula: Formula,
    pub size: Option<Size>,
    pub names: Vec<String>,
    pub selector: Option<Selector>,
    /// If not, its text is its name.
    is_named: bool,
    /// What messages call it, if it is only a part of what the user stated.
    whole: Option<Message>,
}

impl StatedMetric {
    /// Whether it is `*`, which stands for all of a probe's other columns.
    pub fn is_star(&self) -> bool {
        matches!(&self.formula, Formula::Sql(text) if text == "*") && !self.is_named && self.size.is_none()
    }

    /// The metric that is just this column.
    pub fn of_column(name: &str) -> Self {
        Self::named(name, format!("\"{}\"", name.replace('"', "\"\"")))
    }

    /// The metric that is the expression `text`.
    pub fn named(name: &str, text: String) -> Self {
        let formula = Formula::Sql(text);
        Self { formula, size: None, names: vec![name.into()], selector: None, is_named: true, whole: None }
    }

    /// The same for a part of the metric or the option `whole`, which has this `size`.
    pub fn part_of(whole: &Message, name: &str, text: String, size: Option<&Size>) -> Self {
        Self { size: size.cloned(), whole: Some(whole.clone()), ..Self::named(name, text) }
    }

    /// What makes two metrics the same, in a job of this shape.
    pub(super) fn identity(&self, shape: &Shape) -> String {
        if let (Shape::Rolling(rolling), Some(size)) = (shape, &self.size)
            && let Some(length) = size.as_length(&rolling.extent)
        {
            return Self { size: Some(length), ..self.clone() }.identity(shape);
        }
        let is_named_by_datafusion = !self.is_named && matches!(self.formula, Formula::Built(_));
        let names = if is_named_by_datafusion { String::new() } else { format!(" as {}", self.names.join(", ")) };
        format!("{}{}{names}", self.size_prefix(), self.formula.spelled())
    }

    /// The same in a snapshot of version 1.
    pub(super) fn displayed(&self) -> String {
        format!("{}{} as {}", self.size_prefix(), self.formula, self.names.join(", "))
    }

    /// One metric for each column of `input` that its `columns(…)` matches, or else only itself.
    pub fn for_each_column(&self, input: &Schema) -> Result<Vec<Self>> {
        let Some(selector) = &self.selector else { return Ok(vec![self.clone()]) };
        let text = self.formula.to_string();
        let columns = input.fields().iter().map(|field| field.name().as_str()).filter(|name| !name.starts_with(ADDED));
        let metric = |column: &str| Self {
            formula: Formula::Sql(selector.replace(&text, &format!("\"{}\"", column.replace('"', "\"\"")))),
            names: match self.is_named {
                true => self.names.iter().map(|name| format!("{column}_{name}")).collect(),
                false => vec![self.names[0].replace(&text, &selector.replace(&text, column))],
            },
            selector: None,
            ..self.clone()
        };
        let metrics: Vec<_> = columns.clone().filter(|column| selector.matches(column)).map(metric).collect();
        if metrics.is_empty() {
            let pattern = selector.pattern();
            let columns = columns.collect::<Vec<_>>();
            refuse!(
                "no column's whole name matches {pattern:?}, in which any text is .*; {}",
                suggest("column", &columns, "")
            );
        }
        Ok(metrics)
    }

    fn size_prefix(&self) -> String {
        self.size.as_ref().map(|size| size.canonical() + ": ").unwrap_or_default()
    }

    /// How messages refer to it.
    pub fn place(&self) -> Message {
        self.whole.clone().unwrap_or_else(|| message!("metric {:?}", self.names.join(", ")))
    }
}

fn split_size(text: &str) -> (Option<&str>, &str) {
    let is_size = |size: &str| {
        let is_made_of = |others: &str| size.chars().all(|c| c.is_alphanumeric() || others.contains(c));
        let is_range = size.contains("..") && is_made_of(" .-+");
        is_range || (size.starts_with(|c: char| c.is_ascii_digit()) && is_made_of(" ."))
    };
    match text.split_once(':') {
        Some((size, rest)) if is_size(size) && !rest.starts_with(':') => (Some(size), rest.trim_start()),
        _ => (None, text),
    }
}

pub(super) fn split_names(text: &str) -> (&str, Option<Vec<String>>) {
    let is_as = |at: &usize| {
        let (before, after) = text.split_at(*at);
        after.get(..2).is_some_and(|word| word.eq_ignore_ascii_case("as"))
            && before.ends_with(|c: char| c.is_whitespace() || c == ')')
            && after[2..].starts_with(|c: char| c.is_whitespace() || "(\"".contains(c))
    };
    let Some(at) = top_level(text).filter(is_as).last() else { return (text, None) };
    let alias = text[at + 2..].trim();
    let names = match alias.strip_prefix('(').and_then(|list| list.strip_suffix(')')) {
        Some(list) => split_top_level(list, ',').into_iter().map(identifier).collect(),
        None => identifier(alias).map(|name| vec![name]),
    };
    // What is no name is left for the SQL parser to complain about.
    names.map_or((text, None), |names| (text[..at].trim_end(), Some(names)))
}

fn identifier(text: &str) -> Option<String> {
    let plain = is_word(text).then(|| text.to_owned());
    unquote(text).or(plain).filter(|name| !name.is_empty())
}

/// The text inside matching quotes.
pub(crate) fn unquote(text: &str) -> Option<String> {
    ["\"", "'", "`"].into_iter().find_map(|quote| {
        let inner = text.strip_prefix(quote)?.strip_suffix(quote)?;
        Some(inner.replace(&quote.repeat(2), quote))
    })
}

/// The offsets of the characters outside quotes and brackets.
fn top_level(text: &str) -> impl Iterator<Item = usize> {
    let mut depth = 0_usize;
    let mut quote = None;
    text.char_indices().filter_map(move |(at, c)| {
        match (quote, c) {
            (Some(open), _) => quote = (c != open).then_some(open),
            (None, '\'' | '"' | '`') => quote = Some(c),
            (None, '(' | '[') => depth += 1,
            (None, ')' | ']') => depth = depth.saturating_sub(1),
            (None, _) => return (depth == 0).then_some(at),
        }
        None
    })
}

/// Splits at each ASCII `separator` outside quotes and brackets, and trims the pieces.
pub(crate) fn split_top_level(text: &str, separator: char) -> Vec<&str> {
    let mut start = 0;
    let ends = top_level(text).filter(|&at| text[at..].starts_with(separator)).chain([text.len()]);
    ends.map(|end| text[std::mem::replace(&mut start, end + 1)..end].trim()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_and_aliases() {
        for (text, size, body, names) in [
            ("3m: avg(p) AS Mean", Some("3m"), "avg(p)", vec!["Mean"]),
            (
                "1::int + sum(cast(x as int))",
                None,
                "1::int + sum(cast(x as int))",
                vec!["1::int + sum(cast(x as int))"],
            ),
            ("f(x) as (a, \"b, c\")", None, "f(x)", vec!["a", "b, c"]),
            ("max(s) || ' as x' as \"é \"\"q\"\"\"", None, "max(s) || ' as x'", vec!["é \"q\""]),
        ] {
            let metric = Metric::from(text).parse(&Functions::default()).unwrap();
            assert_eq!(metric.size.map(|size| size.canonical()).as_deref(), size);
            assert_eq!(metric.formula.to_string(), body);
            assert_eq!(metric.names, names);
        }
    }
}
