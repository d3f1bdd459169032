//! The names of options in messages, as each front end writes them.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::{Error, JobBuilder};

/// How a front end writes an option. Messages are made with the flags of the command line, and leave the
/// library in the [spelling of their job](JobBuilder::spelling).
///
/// ```
/// use panewise::host::Spelling;
///
/// let message = "--from is late; give --late-rule row, or raise --lateness to 5s";
/// assert_eq!(Spelling::Python.apply(message), r#"`from_` is late; give late_rule="row", or raise `lateness` to 5s"#);
/// assert_eq!(Spelling::Sql.apply("give --size 1m"), "give size => '1m'");
/// assert_eq!(Spelling::Rust.apply("give --size 1m"), r#"give .size("1m")"#);
/// assert_eq!(Spelling::Sql.apply(r#"the key "a --size" is odd"#), r#"the key "a --size" is odd"#);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Spelling {
    /// A method of a builder.
    #[default]
    Rust,
    /// A flag of the command line.
    Flags,
    /// A keyword argument.
    Python,
    /// A named argument of `panewise(…)`.
    Sql,
}

/// Text in double quotes, which is the user's own; or a flag, with the word after it.
const QUOTE_OR_FLAG: &str = r#"(?x)
    "(?:[^"\\]|\\.)*"
    | (?<before>^|[\s(]) --(?<flag>[a-z]+(?:-[a-z]+)*)
      (?:\x20 (?<word>"(?:[^"\\]|\\.)*" | '[^']*' | [^\s"'(-][^\s]*[^\s,;.:)] | \w))?"#;

/// The values of the readers' options that are plain words. A job's are in its declarations.
const READERS_WORDS: [&str; 6] = ["skip", "fail", "spaces", "tab", "comma", "point"];

impl Spelling {
    /// `message` with each flag written this way. Text in double quotes is left as it is.
    pub fn apply(self, message: &str) -> String {
        static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(QUOTE_OR_FLAG).ok());
        let respell = |found: &Captures<'_>| {
            let Some(flag) = found.name("flag") else { return found[0].to_owned() };
            let name = flag.as_str().replace('-', "_");
            let spelled = match found.name("word").map(|word| word.as_str()) {
                Some(value) if is_value(&name, value) => self.with_value(&name, value),
                Some(word) => format!("`{}` {word}", self.name(&name)),
                None => format!("`{}`", self.name(&name)),
            };
            found["before"].to_owned() + &spelled
        };
        match (self != Self::Flags).then(|| PATTERN.as_ref()).flatten() {
            Some(pattern) => pattern.replace_all(message, respell).into(),
            None => message.into(),
        }
    }

    /// `error`, with its message written this way.
    pub fn error(self, error: Error) -> Error {
        match error {
            Error::Job(text) => Error::Job(self.apply(&text)),
            Error::Data(text) => Error::Data(self.apply(&text)),
            Error::MemoryLimit(text) => Error::MemoryLimit(self.apply(&text)),
            Error::Snapshot(text) => Error::Snapshot(self.apply(&text)),
            Error::Overflow { place, detail } => {
                Error::Overflow { place: self.apply(&place), detail: self.apply(&detail) }
            }
            Error::Evaluation { place, detail } => {
                Error::Evaluation { place: self.apply(&place), detail: self.apply(&detail) }
            }
            other => other,
        }
    }

    fn name(self, option: &str) -> &str {
        match (self, option) {
            (Self::Python, "from") => "from_",
            (Self::Python | Self::Sql, "metric") => "metrics",
            (Self::Rust, "where") => "r#where",
            (Self::Rust, "type") => "r#type",
            _ => option,
        }
    }

    fn with_value(self, option: &str, value: &str) -> String {
        let name = self.name(option);
        let unquoted = |quote| value.strip_prefix(quote).and_then(|rest| rest.strip_suffix(quote));
        let value = unquoted('"').or_else(|| unquoted('\'')).unwrap_or(value);
        match self {
            Self::Rust => format!(".{name}(\"{value}\")"),
            Self::Flags => format!("--{} {value}", name.replace('_', "-")),
            Self::Python => format!("{name}=\"{value}\""),
            Self::Sql => format!("{name} => '{value}'"),
        }
    }
}

/// Whether the word after a flag is its value, and not the next word of the sentence.
fn is_value(option: &str, word: &str) -> bool {
    let declared = JobBuilder::OPTIONS.iter().filter(|declared| declared.name == option);
    let mut choices = declared.flat_map(|declared| declared.value.split('|')).chain(READERS_WORDS);
    !word.chars().all(char::is_lowercase) || choices.any(|choice| choice == word)
}
