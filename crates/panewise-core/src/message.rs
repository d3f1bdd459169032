//! Text for people that names options, which each front end writes in its own way.

use std::fmt;
use std::ops::Deref;

/// How a front end writes an option. Messages leave the library in the
/// [spelling of their job](crate::JobBuilder::spelling).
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

impl Spelling {
    fn write(self, option: &str, value: Option<&str>) -> String {
        let name = match (self, option) {
            (Self::Flags, _) => &format!("--{}", option.replace('_', "-")),
            (Self::Python, "from") => "from_",
            (Self::Python | Self::Sql, "metric") => "metrics",
            (Self::Rust, "where") => "r#where",
            (Self::Rust, "type") => "r#type",
            _ => option,
        };
        match (self, value) {
            (Self::Flags, None) => name.into(),
            (Self::Flags, Some(value)) => format!("{name} {value}"),
            (_, None) => format!("`{name}`"),
            (Self::Rust, Some(value)) => format!(".{name}(\"{}\")", unquoted(value)),
            (Self::Python, Some(value)) => format!("{name}=\"{}\"", unquoted(value)),
            (Self::Sql, Some(value)) => format!("{name} => '{}'", unquoted(value)),
        }
    }
}

/// A value without the quotes that a shell needs.
fn unquoted(value: &str) -> &str {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(value)
}

#[derive(Clone, PartialEq, Eq)]
enum Phrase {
    Text(String),
    Option {
        name: String,
        value: Option<String>,
    },
    /// The name of a column that the input lacks.
    UnknownColumn(String),
}

/// The text of an error or a warning, with the options that it names. It dereferences to that text.
///
/// ```
/// use panewise::host::Spelling;
///
/// let Err(panewise::Error::Job(message)) = panewise::Job::builder().time("ts").size("0").build() else { panic!() };
/// assert_eq!(message.to_string(), r#".size("0") must be more than 0"#);
/// assert!(message.options().eq(["size"]));
/// assert_eq!(message.spelled(Spelling::Sql).to_string(), "size => '0' must be more than 0");
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Message {
    parts: Box<[Phrase]>,
    text: Box<str>,
}

impl Message {
    fn new(parts: Box<[Phrase]>, spelling: Spelling) -> Self {
        let write = |part: &Phrase| match part {
            Phrase::Text(text) => text.clone(),
            Phrase::Option { name, value } => spelling.write(name, value.as_deref()),
            Phrase::UnknownColumn(name) => format!("{name:?}"),
        };
        Self { text: parts.iter().map(write).collect(), parts }
    }

    fn of(part: Phrase) -> Self {
        Self::new([part].into(), Spelling::Flags)
    }

    /// The option that has this name, with underscores.
    pub fn option(name: &str) -> Self {
        Self::of(Phrase::Option { name: name.into(), value: None })
    }

    pub(crate) fn unknown_column(name: &str) -> Self {
        Self::of(Phrase::UnknownColumn(name.into()))
    }

    /// An option with `value`, which is written as a shell takes it. Any other message is followed by it.
    pub fn with_value(&self, value: &str) -> Self {
        match &self.parts[..] {
            [Phrase::Option { name, .. }] => Self::of(Phrase::Option { name: name.clone(), value: Some(value.into()) }),
            _ => Self::from_iter([self.clone(), format!(" {value}").into()]),
        }
    }

    /// `messages` with `joint` between them.
    pub fn join(messages: Vec<Self>, joint: &str) -> Self {
        messages.into_iter().flat_map(|message| [joint.into(), message]).skip(1).collect()
    }

    /// The same message, with its options written as `spelling` says.
    pub fn spelled(self, spelling: Spelling) -> Self {
        Self::new(self.parts, spelling)
    }

    /// The names of the options that it speaks of, in order.
    pub fn options(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| if let Phrase::Option { name, .. } = part { Some(&**name) } else { None })
    }

    /// This, and then `advice` as a sentence of its own.
    #[must_use]
    pub fn advised(self, advice: Option<&Self>) -> Self {
        let Some(advice) = advice else { return self };
        let stop = if self.ends_with(['.', '?']) { "" } else { "." };
        crate::message!("{self}{stop} {advice}")
    }

    /// Whether it speaks of a column that the input lacks.
    pub fn has_unknown_column(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Phrase::UnknownColumn(_)))
    }
}

/// One after another.
impl FromIterator<Message> for Message {
    fn from_iter<I: IntoIterator<Item = Message>>(messages: I) -> Self {
        Self::new(messages.into_iter().flat_map(|message| message.parts).collect(), Spelling::Flags)
    }
}

/// Plain text, which names no option whatever it holds.
impl From<String> for Message {
    fn from(text: String) -> Self {
        if text.is_empty() { Self::default() } else { Self::of(Phrase::Text(text)) }
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<&Message> for Message {
    fn from(message: &Message) -> Self {
        message.clone()
    }
}

impl From<Message> for String {
    fn from(message: Message) -> Self {
        message.text.into()
    }
}

impl Deref for Message {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.text)
    }
}

/// What keeps its options when it is put into a message.
pub trait NamesOptions {
    /// Its text, with those options.
    fn message(&self) -> Message;
}

impl NamesOptions for Message {
    fn message(&self) -> Message {
        self.clone()
    }
}

impl<T: NamesOptions> NamesOptions for &T {
    fn message(&self) -> Message {
        T::message(self)
    }
}

/// An argument of `message!`. It has a method of its own if it names options, and otherwise that of [`PlainArgument`].
pub struct Argument<'a, T: ?Sized>(pub &'a T);

impl<T: NamesOptions> Argument<'_, T> {
    /// Its text, with its options.
    pub fn message(&self) -> Message {
        self.0.message()
    }
}

/// See [`Argument`].
pub trait PlainArgument {
    /// Its text.
    fn message(&self) -> Message;
}

impl<T: fmt::Display + ?Sized> PlainArgument for Argument<'_, T> {
    fn message(&self) -> Message {
        self.0.to_string().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message;

    #[test]
    fn options_are_spelled_for_each_front_end_and_users_text_stays_as_it_is() {
        let key = "a --size 1m";
        let cure = message!("give `--late-rule row` or `--type '{key}=text'`");
        let whole = message!("--from is late for {key} ({:.1} {{s}}); {cure}", 0.25);
        for (spelling, from, cure) in [
            (Spelling::Flags, "--from", "--late-rule row or --type 'a --size 1m=text'"),
            (Spelling::Rust, "`from`", r#".late_rule("row") or .r#type("a --size 1m=text")"#),
            (Spelling::Python, "`from_`", r#"late_rule="row" or type="a --size 1m=text""#),
            (Spelling::Sql, "`from`", "late_rule => 'row' or type => 'a --size 1m=text'"),
        ] {
            let expected = format!("{from} is late for a --size 1m (0.2 {{s}}); give {cure}");
            assert_eq!(*whole.clone().spelled(spelling), expected);
        }
        assert!(whole.options().eq(["from", "late_rule", "type"]));
    }
}
