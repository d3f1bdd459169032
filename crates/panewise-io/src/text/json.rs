//! JSON Lines: each line is an object, whose members are cells. A nested member is named `outer.inner`.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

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

/// A member's name, and its text unless it is null.
pub(super) type Cell<'a> = (Cow<'a, str>, Option<Cow<'a, str>>);

pub(super) fn cells<'a>(object: &'a str, prefix: &str, cells: &mut Vec<Cell<'a>>) -> serde_json::Result<()> {
    for (Text(name), value) in serde_json::from_str::<Members<'a>>(object)?.0 {
        let (name, value) = (if prefix.is_empty() { name } else { format!("{prefix}.{name}").into() }, value.get());
        match value.as_bytes().first() {
            Some(b'{') if name.matches('.').count() < DEEPEST => self::cells(value, &name, cells)?,
            Some(b'"') => cells.push((name, Some(serde_json::from_str::<Text<'a>>(value)?.0))),
            _ => cells.push((name, (value != "null").then_some(value.into()))),
        }
    }
    Ok(())
}
