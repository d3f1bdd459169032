//! What a refreshed folder remembers. `docs/refresh.md` has the format.

use std::io;

use serde::{Deserialize, Serialize};

use crate::input::Entry;
use crate::run::checkpoint::{Fingerprint, Times};
use crate::{Error, Result};

const HEADING: &str = "panewise refresh 1";

/// One input file.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Noted {
    #[serde(flatten)]
    pub key: FileKey,
    pub fingerprint: Fingerprint,
    /// Those of its rows that can count, in seconds. `None` if it has none.
    pub times: Option<Times>,
}

/// A file, and all that its name adds to its rows.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FileKey {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    identity: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    label: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_probe: bool,
}

impl Noted {
    /// What can be told of `entry` without opening it.
    pub fn of(entry: &Entry) -> Result<Self> {
        let Entry { name, identity, label, is_probe, .. } = entry;
        let Some(location) = entry.location() else {
            crate::error::refuse!("--refresh needs inputs that can be read again; save {name} to a file");
        };
        Ok(Self {
            key: FileKey { name: name.clone(), identity: identity.clone(), label: label.clone(), is_probe: *is_probe },
            fingerprint: Fingerprint::from_outside(location).map_err(|error| Error::reading(name, &error))?,
            times: None,
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Ledger {
    /// The digest of all that decides the output besides the files.
    pub recipe: String,
    /// The names and types of the columns that were read, and of those that were written.
    pub columns: Vec<String>,
    /// `None` if the output is one span.
    pub span_seconds: Option<i64>,
    /// In the order in which they are read.
    pub files: Vec<Noted>,
    pub parts: Vec<String>,
}

fn heading(body: &[u8]) -> String {
    format!("{HEADING} {:08x}\n", crc32fast::hash(body))
}

impl Ledger {
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let body = serde_json::to_vec(self)?;
        Ok([heading(&body).into_bytes(), body].concat())
    }

    /// `None` if it is damaged, or of a later version.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (first, body) = bytes.split_at_checked(heading(&[]).len())?;
        let ledger: Self = serde_json::from_slice(body).ok().filter(|_| first == heading(body).as_bytes())?;
        ledger.span_seconds.is_none_or(|seconds| seconds > 0).then_some(ledger)
    }
}
