//! What a checkpoint file says, beside the engine's snapshot. `docs/checkpoints.md` has the layout.

use std::collections::BTreeMap;

use panewise::Stats;
use serde::{Deserialize, Serialize};

use super::fingerprint::Fingerprint;
use crate::error::refuse;
use crate::input::{Dataset, Location};
use crate::output::resolved;
use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"PANECKPT";
const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Ending {
    LeftOpen,
    Flushed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Place {
    pub fingerprint: Fingerprint,
    /// The rows read; `None` when all are.
    pub read: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// Counts the runs on the folder. A resumed run keeps its number.
    pub run: u64,
    /// `None` while the run is under way.
    pub ending: Option<Ending>,
    pub reader_options: Vec<String>,
    /// The name and type of each column read.
    pub columns: Vec<(String, String)>,
    pub inputs: BTreeMap<String, Place>,
    /// The run's output, then its late output if it has one.
    pub outputs: Vec<String>,
    pub finished_outputs: Vec<String>,
    pub spooled_bytes: u64,
    /// The engine's counts when the run began.
    pub baseline: Stats,
}

impl Manifest {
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
        Some((VERSION, (manifest, snapshot))) => {
            Ok(serde_json::from_slice(manifest).ok().map(|manifest| (manifest, snapshot.to_vec())))
        }
        Some((version, _)) => refuse!(
            "the checkpoint has format version {version}, and this Panewise reads version {VERSION}; upgrade it"
        ),
        None => Ok(None),
    }
}

/// Finds each input in the manifest, refusing one that has changed since it was read.
pub(super) fn places(dataset: &Dataset, manifest: &Manifest) -> Result<Vec<(String, Place)>> {
    let mut places = vec![];
    let mut seen = hashbrown::HashSet::new();
    for input in &dataset.inputs {
        let (name, location) = match &input.location {
            Some(location @ Location::File(file)) => (resolved(file.path()).display().to_string(), location),
            Some(location @ Location::Remote(_)) => (input.name.clone(), location),
            _ => refuse!(
                "--checkpoint needs inputs that can be read again, and {} cannot; save it to a file",
                input.name
            ),
        };
        let failed = |error| Error::input(&input.name, error);
        let place = match manifest.inputs.get(&name) {
            _ if !seen.insert(name.clone()) => {
                refuse!("{} is given twice, and a checkpoint knows each file once; give it once", input.name)
            }
            Some(place) if place.fingerprint.matches(location).map_err(failed)? => place.clone(),
            Some(_) => {
                return Err(Error::input(
                    &input.name,
                    "it has changed since the checkpoint read it; restore it, or start again with an empty folder",
                ));
            }
            None => Place { fingerprint: Fingerprint::of(location).map_err(failed)?, read: Some(0) },
        };
        input.table.as_text().filter(|_| place.read.is_none()).into_iter().for_each(|text| text.take_as_settled());
        places.push((name, place));
    }
    match manifest.inputs.iter().find(|(name, place)| place.read.is_some() && !seen.contains(*name)) {
        Some((name, _)) => {
            refuse!("the checkpoint is part-way through {name}, which is not among the inputs; give the same inputs")
        }
        None => Ok(places),
    }
}
