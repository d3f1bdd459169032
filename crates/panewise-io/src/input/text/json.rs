//! JSON: each object is a row, whose members are cells. A nested member is named `outer.inner`.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::record::{Kind, Record, TextEnd};

const DEEPEST: usize = 16;

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Members<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Object;

        impl<'de> Visitor<'de> for Object {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Members)
            }
        }
        deserializer.deserialize_map(Object)
    }
}

/// A member that is not null.
pub(super) struct Value<'a> {
    pub text: Cow<'a, str>,
    pub is_string: bool,
}

pub(super) type Member<'a> = (Cow<'a, str>, Option<Value<'a>>);

fn flatten<'a>(object: &'a str, prefix: &str, members: &mut Vec<Member<'a>>) -> serde_json::Result<()> {
    for (Text(name), value) in serde_json::from_str::<Members<'a>>(object)?.0 {
        let name = if prefix.is_empty() { name } else { format!("{prefix}.{name}").into() };
        let value = value.get();
        match value.as_bytes().first() {
            Some(b'{') if name.matches('.').count() < DEEPEST => flatten(value, &name, members)?,
            Some(b'"') => {
                members.push((name, Some(Value { text: serde_json::from_str::<Text<'a>>(value)?.0, is_string: true })))
            }
            _ => members.push((name, (value != "null").then_some(Value { text: value.into(), is_string: false }))),
        }
    }
    Ok(())
}

/// The members of `object`, or what is wrong with it. Bytes that are not UTF-8 become U+FFFD.
pub(super) fn members<'a>(object: &'a [u8], members: &mut Vec<Member<'a>>) -> Result<(), String> {
    members.clear();
    let outcome = std::str::from_utf8(object).map(|object| flatten(object, "", members));
    if matches!(outcome, Ok(Ok(()))) {
        return Ok(());
    }
    let mended = with_words_quoted(&String::from_utf8_lossy(object));
    let mut borrowed = vec![];
    if let Err(error) = flatten(&mended, "", &mut borrowed) {
        let cause = error.to_string();
        return Err(format!("{} at column {}", cause.split(" at line").next().unwrap_or_default(), error.column()));
    }
    let own = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
    let own_value = |value: Value<'_>| Value { text: own(value.text), is_string: value.is_string };
    *members = borrowed.into_iter().map(|(name, value)| (own(name), value.map(own_value))).collect();
    Ok(())
}

/// The places of the bytes of `text` that are outside strings.
fn outside_strings(text: &[u8]) -> impl Iterator<Item = usize> {
    let mut next = 0;
    std::iter::from_fn(move || {
        while *text.get(next)? == b'"' {
            next += 1;
            loop {
                next += memchr::memchr2(b'"', b'\\', text.get(next..)?)? + 1;
                if text[next - 1] == b'"' {
                    break;
                }
                next += 1;
            }
        }
        next += 1;
        Some(next - 1)
    })
}

/// Python writes `NaN` and `Infinity` bare, which JSON does not allow.
fn with_words_quoted(object: &str) -> String {
    let mut quoted = String::new();
    let mut copied = 0;
    for at in outside_strings(object.as_bytes()) {
        let word = ["NaN", "Infinity", "-Infinity"]
            .into_iter()
            .find(|word| object.as_bytes()[at..].starts_with(word.as_bytes()));
        if let Some(word) = word.filter(|_| at >= copied) {
            quoted.extend([&object[copied..at], "\"", word, "\""]);
            copied = at + word.len();
        }
    }
    quoted + &object[copied..]
}

/// The record at the start of `text`, where objects need not be lines. `None` if it is not whole.
pub(super) fn object(text: &[u8], ending: TextEnd) -> Option<Record> {
    let between = text.iter().take_while(|byte| b" \t,[]\x1A".contains(byte)).count();
    if between > 0 {
        return Some(Record { length: between, kind: Kind::Blank });
    }
    let mut depth = 0_usize;
    let is_end = |at: &usize| {
        match text[*at] {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b',' | b'\n' | b'\r' => {}
            _ => return false,
        }
        depth == 0
    };
    match outside_strings(text).find(is_end) {
        // What is not an object ends before the mark that follows it.
        Some(end) => Some(Record { length: end + usize::from(text[end] == b'}'), kind: Kind::Plain }),
        None => (ending == TextEnd::Final).then_some(Record { length: text.len(), kind: Kind::Unclosed }),
    }
}
