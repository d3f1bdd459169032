//! What a search for inputs is given, and what it finds.

use std::collections::BTreeMap;

use arrow::datatypes::Fields;
use hashbrown::HashSet;

use crate::input::location::{Location, Stream};
use crate::input::logged::Logged;
use crate::input::{Format, Host, SavedOffsets};
use crate::layout::{Constant, partitions};

/// Why inputs are opened.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Run,
    /// Nothing may wait for rows that have yet to come.
    Look,
}

#[cfg_attr(not(feature = "kafka"), expect(dead_code))]
pub(crate) struct Search<'a> {
    /// For each Delta table's id, the version that a checkpoint has read.
    #[cfg_attr(not(feature = "delta"), expect(dead_code))]
    pub versions: &'a BTreeMap<String, u64>,
    /// Is called for each file that is found or opened.
    pub on_file: &'a (dyn Fn() + Sync),
    /// How far a checkpoint has read each topic.
    pub offsets: &'a SavedOffsets,
    pub is_checkpointed: bool,
    /// `None` outside a run.
    pub host: Option<&'a Host>,
    pub purpose: Purpose,
}

impl Default for Search<'_> {
    fn default() -> Self {
        static NONE: BTreeMap<String, u64> = BTreeMap::new();
        static NO_OFFSETS: SavedOffsets = SavedOffsets::new();
        Self {
            versions: &NONE,
            on_file: &|| {},
            offsets: &NO_OFFSETS,
            is_checkpointed: false,
            host: None,
            purpose: Purpose::Look,
        }
    }
}

pub(crate) enum Found {
    Stored(Location),
    Pipe(Stream),
    /// Its name is its URL.
    Topic,
}

/// What a table's log says of a file, since the version that a checkpoint has read.
#[derive(PartialEq)]
#[cfg_attr(not(feature = "delta"), expect(dead_code))]
pub(crate) enum Standing {
    /// Nothing, or there is no log.
    Unknown,
    /// It was appended, so its rows are in no earlier file.
    Appended,
    /// Its rows are all in the files with these identities, which have been read or were appended.
    Repeated { sources: Vec<String> },
}

pub(crate) struct Entry {
    /// As it is shown.
    pub name: String,
    /// How a checkpoint knows it, if not by its path.
    pub identity: Option<String>,
    pub label: Option<String>,
    pub partitions: Vec<Constant>,
    pub standing: Standing,
    /// How to read it, if it is a file of a Delta table.
    pub(in crate::input) logged: Option<Logged>,
    pub is_probe: bool,
    pub found: Found,
}

impl Entry {
    pub(super) fn new(name: String, found: Found) -> Self {
        let partitions = partitions(&name);
        Self {
            name,
            identity: None,
            label: None,
            partitions,
            standing: Standing::Unknown,
            logged: None,
            is_probe: false,
            found,
        }
    }

    /// `None` for a pipe or a topic.
    pub fn location(&self) -> Option<&Location> {
        if let Found::Stored(location) = &self.found { Some(location) } else { None }
    }

    /// Another entry for the same file. `None` for a pipe.
    pub(super) fn again(&self) -> Option<Self> {
        Some(Self {
            name: self.name.clone(),
            identity: self.identity.clone(),
            label: self.label.clone(),
            partitions: self.partitions.clone(),
            standing: Standing::Unknown,
            logged: self.logged.clone(),
            is_probe: self.is_probe,
            found: Found::Stored(self.location()?.clone()),
        })
    }

    pub fn may_be_text(&self) -> bool {
        !matches!(Format::from_name(self.stem_and_extension().1), Some(Format::Parquet | Format::Arrow))
    }

    /// The file's name without its folders and extensions, and its format's extension.
    pub fn stem_and_extension(&self) -> (&str, &str) {
        let file = self.name.rsplit(['/', std::path::MAIN_SEPARATOR]).next().unwrap_or_default();
        let file =
            [".gz", ".gzip", ".zst", ".zstd"].iter().find_map(|suffix| file.strip_suffix(suffix)).unwrap_or(file);
        file.rsplit_once('.').unwrap_or((file, ""))
    }
}

pub(crate) struct DeltaTable {
    pub id: String,
    pub version: u64,
    /// Its columns, some of which may be in no file.
    pub columns: Fields,
    /// The identities of the files of this version.
    pub files: HashSet<String>,
    /// Those of the version that a checkpoint has read whose rows were since deleted or changed. `None` if the log
    /// does not tell.
    pub deleted: Option<HashSet<String>>,
}

impl DeltaTable {
    /// What the identity of any table's file begins with.
    pub const SCHEME: &str = "delta:";

    /// What the identities of one table's files begin with. A table keeps its id when it is moved.
    pub fn prefix(id: &str) -> String {
        format!("{}{id}/", Self::SCHEME)
    }
}

/// What one argument, or a part of it, leads to.
#[derive(Default)]
pub(super) struct Finds {
    /// Each is read as a whole, in the natural order of their names: a file, or the files of a table.
    pub groups: Vec<(String, Vec<Entry>)>,
    pub tables: Vec<DeltaTable>,
}

impl Finds {
    pub fn add_file(&mut self, name: String, found: Found) {
        self.groups.push((name.clone(), vec![Entry::new(name, found)]));
    }
}
