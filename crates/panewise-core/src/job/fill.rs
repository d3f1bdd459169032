//! Fill rules as the user states them: `[NAME=]RULE`.

use super::metric::{split_top_level, unquote};
use crate::Result;
use crate::error::refuse;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum FillRule {
    Null,
    Constant(String),
    /// The last full window's value, of this metric or of the one named.
    Forward(Option<String>),
    /// On the line between the full windows on either side.
    Linear,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StatedFill {
    pub metric: Option<String>,
    pub rule: FillRule,
}

/// Such as `previous`, which is another tool's rule more often than it is text.
fn is_bare_word(rule: &str) -> bool {
    let is_value = rule.parse::<f64>().is_ok() || rule.to_lowercase().parse::<bool>().is_ok();
    rule.starts_with(char::is_alphabetic) && !is_value
}

impl StatedFill {
    pub fn parse_all(texts: &[String]) -> Result<Vec<Self>> {
        let mut all: Vec<Self> = vec![];
        for text in texts {
            let fill = Self::parse(text)?;
            if let Some(other) = all.iter().position(|other| other.metric == fill.metric && other.rule != fill.rule) {
                refuse!("--fill has both {:?} and {text:?} for the same metrics; leave one out", texts[other]);
            }
            all.push(fill);
        }
        Ok(all)
    }

    fn parse(text: &str) -> Result<Self> {
        let name = |text: &str| unquote(text.trim()).unwrap_or_else(|| text.trim().to_owned());
        let (metric, rule) = match split_top_level(text, '=')[..] {
            [rule] if !rule.is_empty() => (None, rule),
            [metric, rule] if !metric.is_empty() && !rule.is_empty() => (Some(name(metric)), rule),
            _ => {
                refuse!(
                    "`--fill {text:?}` is not [NAME=]RULE; a rule is null, a constant, ffill, ffill(OTHER) or linear"
                )
            }
        };
        let forward = rule.get(..5).filter(|word| word.eq_ignore_ascii_case("ffill")).map(|_| rule[5..].trim());
        let other = forward.and_then(|rest| rest.strip_prefix('(')?.strip_suffix(')'));
        let rule = match (forward, other) {
            (Some(""), _) => FillRule::Forward(None),
            (_, Some(other)) => FillRule::Forward(Some(name(other))),
            _ if rule.eq_ignore_ascii_case("null") => FillRule::Null,
            _ if rule.eq_ignore_ascii_case("linear") => FillRule::Linear,
            _ if is_bare_word(rule) => refuse!(
                "`--fill {text:?}` has no such rule; the rules are null, ffill, ffill(OTHER) and linear, and text goes in \
                 single quotes, as in \"'{rule}'\""
            ),
            _ => FillRule::Constant(name(rule)),
        };
        Ok(Self { metric, rule })
    }
}
