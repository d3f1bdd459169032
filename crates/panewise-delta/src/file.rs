//! A data file, as the log describes it.

use std::collections::BTreeMap;

use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::Failure;

/// The fields that a commit and the kernel's scan have in common.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DataFile {
    /// A URL, usually relative to the table's root.
    pub path: String,
    /// In bytes.
    pub size: Option<u64>,
    /// In milliseconds since 1970.
    #[serde(default)]
    pub modification_time: i64,
    /// By the physical names of the columns.
    pub partition_values: Option<BTreeMap<String, Option<String>>>,
    /// Which of its rows do not count.
    pub deletion_vector: Option<DeletionVectorDescriptor>,
}

impl DataFile {
    /// Its path, as a file system spells it.
    pub fn name(&self) -> String {
        percent_decode_str(&self.path).decode_utf8_lossy().into()
    }

    /// What tells it from all others of its table. Checkpoints keep this.
    pub fn key(&self) -> String {
        match &self.deletion_vector {
            Some(vector) => format!("{}#{}@{}", self.name(), vector.path_or_inline_dv, vector.offset.unwrap_or(0)),
            None => self.name(),
        }
    }
}

/// What a commit does with one file.
pub struct Action {
    /// The file.
    pub file: DataFile,
    /// False if it is removed.
    pub is_added: bool,
    /// False if its rows only move between files, as in a compaction.
    pub changes_rows: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Change {
    #[serde(flatten)]
    file: DataFile,
    data_change: bool,
}

/// One line of a commit.
#[derive(Deserialize)]
struct Line {
    add: Option<Change>,
    remove: Option<Change>,
}

pub(crate) fn actions_in(commit: &[u8]) -> Result<Vec<Action>, Failure> {
    let mut actions = vec![];
    for line in serde_json::Deserializer::from_slice(commit).into_iter::<Line>() {
        let Line { add, remove } = line?;
        let is_added = add.is_some();
        if let Some(Change { file, data_change }) = add.or(remove) {
            actions.push(Action { file, is_added, changes_rows: data_change });
        }
    }
    Ok(actions)
}
