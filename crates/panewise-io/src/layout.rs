//! What the names in a data lake mean: hidden files, `name=value` folders, and the marks of table formats.

use std::path::Path;

use percent_encoding::percent_decode_str;

/// Hive's name for a partition whose value is null. DuckDB's is `NULL`.
const NO_VALUE: [&str; 2] = ["__HIVE_DEFAULT_PARTITION__", "NULL"];

/// A column that has one value for a whole file, as text.
pub(crate) type Constant = (String, Option<String>);

/// Markers and scratch files. A partition such as `_day=1` is not one.
pub(crate) fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

/// Whether a reader of a folder would come to this path below it.
pub(crate) fn is_visible(relative: impl AsRef<Path>) -> bool {
    !relative.as_ref().iter().any(|name| is_hidden(&name.to_string_lossy()))
}

/// The `name=value` folders of a file's path.
pub(crate) fn partitions(path: &str) -> Vec<Constant> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let folders = path.rsplit(['/', std::path::MAIN_SEPARATOR]).skip(1);
    let pairs = folders.filter_map(|folder| folder.split_once('=')).filter(|(name, _)| !name.is_empty());
    let mut found: Vec<_> =
        pairs.map(|(name, value)| (decode(name), (!NO_VALUE.contains(&value)).then(|| decode(value)))).collect();
    found.reverse();
    found
}

/// The name of a partition's folder, which [`partitions`] reads back.
pub(crate) fn partition_folder(name: &str, value: Option<&str>) -> String {
    let value = match value {
        None => NO_VALUE[0].into(),
        // Text that spells null is told from it by an escape that it would not need otherwise.
        Some(text) if NO_VALUE.iter().any(|word| word.eq_ignore_ascii_case(text)) => {
            format!("%{:02X}{}", text.as_bytes()[0], &text[1..])
        }
        Some(text) => escaped(text),
    };
    format!("{}={value}", escaped(name))
}

/// Hive's escapes, with those that it adds on Windows but for the space.
fn escaped(text: &str) -> String {
    let needs_escape = |c: char| c.is_ascii_control() || "\"#%'*/:=?\\{[]^<>|".contains(c);
    text.chars().map(|c| if needs_escape(c) { format!("%{:02X}", c as u8) } else { c.into() }).collect()
}

/// A format whose folder also holds files that are no longer part of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TableFormat {
    Delta,
    Hudi,
    Iceberg,
}

impl TableFormat {
    /// A table that has the marks of several is read as the first.
    pub const ALL: [Self; 3] = [Self::Delta, Self::Hudi, Self::Iceberg];

    /// The folder at a table's root that describes it.
    pub fn marker(self) -> &'static str {
        match self {
            Self::Delta => "_delta_log",
            Self::Hudi => ".hoodie",
            Self::Iceberg => "metadata",
        }
    }

    /// Whether a file in the [`marker`](Self::marker) proves the format.
    pub fn is_proved_by(self, file: &str) -> bool {
        self != Self::Iceberg || file.contains(".metadata.json")
    }

    /// Whether the table's data may lie in this folder at its root.
    pub fn may_hold_data(self, folder: &str) -> bool {
        if self == Self::Iceberg { folder == "data" } else { !is_hidden(folder) }
    }

    /// The format of the table whose root is this local folder.
    pub fn of_folder(folder: &Path) -> Option<Self> {
        Self::ALL.into_iter().find(|format| {
            let mut files = folder.join(format.marker()).read_dir().into_iter().flatten().flatten();
            files.any(|file| format.is_proved_by(&file.file_name().to_string_lossy()))
        })
    }

    /// The format and the root of the table among whose data `path` lies.
    pub fn around(path: &Path) -> Option<(Self, String)> {
        path.canonicalize().ok()?.ancestors().find_map(|within| {
            let root = within.parent()?;
            let name = within.file_name()?.to_string_lossy();
            let format = Self::of_folder(root).filter(|format| format.may_hold_data(&name))?;
            Some((format, root.display().to_string()))
        })
    }

    /// The format and the root of the table that a key describes, if it lies in a marker.
    pub fn marked_by(key: &str) -> Option<(Self, &str)> {
        Self::ALL.into_iter().find_map(|format| {
            let depth = key.split('/').position(|name| name == format.marker())?;
            let root: usize = key.split('/').take(depth).map(|name| name.len() + 1).sum();
            let file = key[root + format.marker().len()..].strip_prefix('/')?;
            format.is_proved_by(file).then(|| (format, key[..root].trim_end_matches('/')))
        })
    }
}
