//! What the names in a data lake mean: hidden files, `name=value` folders, and the marks of table formats.

use std::fmt;
use std::io;
use std::ops::ControlFlow;
use std::path::Path;

use percent_encoding::percent_decode_str;

use crate::place::resolved;
use crate::remote::Bucket;

/// Hive's name for a partition whose value is null.
const NO_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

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

/// The folders above a key, outermost first, beginning with the bucket's own.
pub(crate) fn folders_of(key: &str) -> impl Iterator<Item = &str> {
    std::iter::once("").chain(key.match_indices('/').map(|(at, _)| &key[..at]))
}

/// What follows `folder` in `key`.
pub(crate) fn below<'a>(folder: &str, key: &'a str) -> &'a str {
    key.get(folder.len()..).unwrap_or_default().trim_start_matches('/')
}

/// The `name=value` folders of a file's path.
pub(crate) fn partitions(path: &str) -> Vec<Constant> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let folders = path.rsplit(['/', std::path::MAIN_SEPARATOR]).skip(1);
    let pairs = folders.filter_map(|folder| folder.split_once('=')).filter(|(name, _)| !name.is_empty());
    let mut found: Vec<_> =
        pairs.map(|(name, value)| (decode(name), (value != NO_VALUE).then(|| decode(value)))).collect();
    found.reverse();
    found
}

/// The name of a partition's folder, which [`partitions`] reads back. `None` for text that other readers would
/// fail on or take for null, however it were written.
pub(crate) fn partition_folder(name: &str, value: Option<&str>) -> Option<String> {
    let value = match value {
        None => NO_VALUE.into(),
        Some("" | NO_VALUE) => return None,
        // DuckDB before version 2 takes the bare word for null, and every reader undoes an escape.
        Some(text) if text.eq_ignore_ascii_case("null") => format!("%{:02X}{}", text.as_bytes()[0], &text[1..]),
        Some(text) => escaped(text),
    };
    Some(format!("{}={value}", escaped(name)))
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
    /// What Spark's Structured Streaming writes.
    SparkStream,
}

impl fmt::Display for TableFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Delta => "Delta table",
            Self::Hudi => "Apache Hudi table",
            Self::Iceberg => "Apache Iceberg table",
            Self::SparkStream => "Spark stream's table",
        })
    }
}

impl TableFormat {
    /// A table that has the marks of several is read as the first.
    pub const ALL: [Self; 4] = [Self::Delta, Self::Hudi, Self::Iceberg, Self::SparkStream];

    /// The folder at a table's root that describes it.
    pub fn marker(self) -> &'static str {
        match self {
            Self::Delta => "_delta_log",
            Self::Hudi => ".hoodie",
            Self::Iceberg => "metadata",
            Self::SparkStream => "_spark_metadata",
        }
    }

    /// Whether a file in the [`marker`](Self::marker) proves the format.
    pub fn is_proved_by(self, file: &str) -> bool {
        self != Self::Iceberg || file.contains(".metadata.json")
    }

    /// Whether a file or a folder of this name at the table's root is the table's own.
    fn owns(self, name: &str) -> bool {
        name == self.marker() || if self == Self::Iceberg { name == "data" } else { !is_hidden(name) }
    }

    /// The format of the table whose root is this local folder.
    pub fn of_folder(folder: &Path) -> Option<Self> {
        Self::ALL.into_iter().find(|format| {
            let mut files = folder.join(format.marker()).read_dir().into_iter().flatten().flatten();
            files.any(|file| format.is_proved_by(&file.file_name().to_string_lossy()))
        })
    }

    /// The format and the root of the table among whose files `path` lies, or would lie.
    pub fn around(path: &Path) -> Option<(Self, String)> {
        resolved(path).ancestors().find_map(|within| {
            let root = within.parent()?;
            let name = within.file_name()?.to_string_lossy();
            let format = Self::of_folder(root).filter(|format| format.owns(&name))?;
            Some((format, root.display().to_string()))
        })
    }

    /// Whether `folder` is the root of such a table. One that may not be listed is taken to be none.
    pub fn is_at(self, bucket: &dyn Bucket, folder: &str) -> io::Result<bool> {
        let mut is_proved = false;
        let marker = format!("{folder}/{}", self.marker());
        let listed = bucket.list(marker.trim_start_matches('/'), &mut |key, _| {
            is_proved = Self::marked_by(key) == Some((self, folder));
            if is_proved { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        match listed {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(false),
            listed => listed.map(|()| is_proved),
        }
    }

    /// The same as [`around`](Self::around), for a key.
    pub fn around_key<'a>(bucket: &dyn Bucket, key: &'a str) -> io::Result<Option<(Self, &'a str)>> {
        for root in folders_of(key).filter(|_| !key.is_empty()) {
            let name = below(root, key).split('/').next().unwrap_or_default();
            for format in Self::ALL.into_iter().filter(|format| format.owns(name)) {
                if format.is_at(bucket, root)? {
                    return Ok(Some((format, root)));
                }
            }
        }
        Ok(None)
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
