//! What a checkpoint file says, beside the engine's snapshot.

use std::collections::BTreeMap;

use panewise::Stats;
use serde::{Deserialize, Serialize};

use super::fingerprint::Fingerprint;
use crate::Result;
use crate::error::refuse;
use crate::input::{BadCount, SavedOffsets};
use crate::output::Sent;

const MAGIC: &[u8; 8] = b"PANECKPT";
pub(super) const VERSION: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::run) enum Ending {
    LeftOpen,
    Flushed,
}

/// The least and the greatest time of some rows, in ticks.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(in crate::run) struct Times {
    pub least: i64,
    pub greatest: i64,
}

impl Times {
    pub fn with(self, other: Option<Self>) -> Self {
        other.map_or(self, |other| Self {
            least: self.least.min(other.least),
            greatest: self.greatest.max(other.greatest),
        })
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.least <= other.greatest && other.least <= self.greatest
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Bookmark {
    pub fingerprint: Fingerprint,
    /// The rows read; `None` when all are.
    pub read: Option<u64>,
    /// Those of the rows read. `None` if there were none, or their rewriting has been accepted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub times: Option<Times>,
    /// Whether a table's log has said that its rows were deleted or changed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_deleted: bool,
}

/// How many rows a run has given to each of its outputs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::run) struct Tally {
    pub windows: u64,
    pub late: u64,
    pub bad: BadCount,
    /// The windows of earlier stages, by their index.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stages: BTreeMap<u8, u64>,
}

/// The producer of a live input resumes from the `rows` in the stats, so a checkpoint counts only once they agree.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct AwaitedStats {
    pub path: String,
    pub rows: u64,
}

/// Version 1 ends with `baseline`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Manifest {
    /// That of the file that it was read from.
    #[serde(skip)]
    pub version: u32,
    /// Counts the runs on the folder. A resumed run keeps its number.
    pub run: u64,
    /// `None` while a run over files is under way.
    pub ending: Option<Ending>,
    pub reader_options: Vec<String>,
    /// The name and type of each column read.
    pub columns: Vec<(String, String)>,
    /// The same for the probes, if they are an input of their own.
    pub probe_columns: Vec<(String, String)>,
    pub inputs: BTreeMap<String, Bookmark>,
    /// The run's output, then its late output if it has one, then those of earlier stages.
    pub outputs: Vec<String>,
    /// Files, which no later run may replace.
    pub finished_outputs: Vec<String>,
    pub spooled_bytes: u64,
    /// The engine's counts when the run began.
    pub baseline: Stats,
    /// It is in the name of every part.
    pub id: String,
    /// How many times parts have been committed.
    pub commits: u64,
    /// The folders that have been given parts, each with the options that lay it out.
    pub folders: BTreeMap<String, String>,
    /// The folders that lose their other data at the last commit.
    pub overwritten: Vec<String>,
    /// Whether they lose it only in the partitions that the commit writes.
    pub keeps_other_partitions: bool,
    pub tally: Option<Tally>,
    pub is_live: bool,
    pub awaited_stats: Option<AwaitedStats>,
    /// For each Delta table's id, the version of which all files are known that `partitions` chooses.
    pub tables: BTreeMap<String, u64>,
    pub partitions: Option<String>,
    /// How far each topic has been read, and each pipe under `--position`.
    pub offsets: SavedOffsets,
    /// How far each topic that is an output has got, by its name.
    pub sent: BTreeMap<String, Sent>,
}

impl Manifest {
    /// Whether `columns` has those of both sides of a join, as it had before version 4.
    pub fn has_woven_columns(&self) -> bool {
        self.version < 4 && self.probe_columns.is_empty() && self.columns.iter().any(|(name, _)| name == "_is_probe")
    }

    /// The bytes of a checkpoint file that come before its snapshot.
    pub fn encode(&self) -> std::io::Result<Vec<u8>> {
        let json = serde_json::to_vec(self)?;
        Ok([&MAGIC[..], &VERSION.to_le_bytes(), &(json.len() as u64).to_le_bytes(), &json].concat())
    }
}

/// The manifest and the snapshot; `None` if the file is damaged.
pub(super) fn decode(bytes: &[u8]) -> Result<Option<(Manifest, Vec<u8>)>> {
    let parts = || {
        let (body, checksum) = bytes.split_last_chunk::<4>()?;
        let (version, rest) = body
            .strip_prefix(MAGIC)
            .filter(|_| crc32fast::hash(body).to_le_bytes() == *checksum)?
            .split_first_chunk::<4>()?;
        let (length, rest) = rest.split_first_chunk::<8>()?;
        Some((u32::from_le_bytes(*version), rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?))
    };
    match parts() {
        Some((version @ 1..=VERSION, (manifest, snapshot))) => {
            let manifest = serde_json::from_slice(manifest).ok();
            Ok(manifest.map(|manifest| (Manifest { version, ..manifest }, snapshot.to_vec())))
        }
        Some((version, _)) => refuse!(
            "the checkpoint has format version {version}, and this Panewise reads up to version {VERSION}; upgrade it"
        ),
        None => Ok(None),
    }
}
