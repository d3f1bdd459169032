//! Which of the files that were found a checkpoint has read, wherever they are now.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use hashbrown::{HashMap, HashSet};
use panewise_core::internal::message;
use rayon::prelude::*;

use super::fingerprint::Fingerprint;
use super::manifest::{Bookmark, Manifest, Times};
use crate::error::refuse;
use crate::input::{DeltaTable, Entry, Found, Listing, Location, Standing, same_name};
use crate::layout::partitions;
use crate::place::resolved;
use crate::{Error, Result};

/// A file that was found, as the manifest is to have it.
pub(super) struct Tracked {
    pub key: String,
    pub bookmark: Bookmark,
    /// If it is new and only repeats the rows of other files, their keys. It is not known until those have been read.
    pub sources: Option<Vec<String>>,
}

/// A file that was read, and is not among those found.
pub(in crate::run) struct Missing {
    pub key: String,
    pub times: Times,
    pub whereabouts: Whereabouts,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::run) enum Whereabouts {
    /// It may only have been left out of this run.
    Unknown,
    Gone,
    /// A table's log says that its rows were deleted or changed, so even appended rows may be the same ones.
    Deleted,
}

struct Candidate<'a> {
    name: &'a str,
    identity: Option<&'a String>,
    standing: &'a Standing,
    location: &'a Location,
    /// Its full path, or its URL.
    path: String,
}

impl<'a> Candidate<'a> {
    fn of(entry: &'a Entry) -> Result<Self> {
        let (path, location) = match &entry.found {
            Found::Stored(location @ Location::File(file)) => (resolved(file.path()).display().to_string(), location),
            Found::Stored(location) => (entry.name.clone(), location),
            Found::Pipe(_) | Found::Topic => refuse!(
                "--checkpoint takes files, or topics, or one pipe alone, and {} is among other inputs; run the files first with --no-flush",
                entry.name
            ),
        };
        Ok(Self { name: &entry.name, identity: entry.identity.as_ref(), standing: &entry.standing, location, path })
    }

    fn key(&self) -> &String {
        self.identity.unwrap_or(&self.path)
    }

    fn failed(&self, error: io::Error) -> Error {
        Error::reading(self.name, &error)
    }

    /// `known`, unless the file in its place has changed.
    fn verify(&self, known: &Bookmark) -> Result<Bookmark> {
        let is_immutable = self.key().starts_with(DeltaTable::SCHEME);
        if is_immutable {
            return Ok(known.clone());
        }
        let now = Fingerprint::from_outside(self.location).map_err(|error| self.failed(error))?;
        if known.fingerprint.is_untouched(&now) {
            return Ok(known.clone());
        }
        let now = now.with_content(self.location).map_err(|error| self.failed(error))?;
        if !known.fingerprint.has_content_of(&now) {
            let advice = message!(
                "it has changed since the checkpoint read it; restore it, or start again with an empty folder. For input \
                 that is corrected, give --refresh in place of --checkpoint"
            );
            return Err(Error::advising(self.name, advice));
        }
        Ok(Bookmark { fingerprint: now, ..known.clone() })
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit(['/', std::path::MAIN_SEPARATOR]).next().unwrap_or_default()
}

/// The known files that are not where they were, by their signs.
struct Strays<'a> {
    columns: &'a [(String, String)],
    /// Whether a file's name becomes a column.
    reads_names: bool,
    by_sign: HashMap<String, VecDeque<&'a String>>,
}

impl Strays<'_> {
    /// The same bytes are other rows where the path gives a column another value.
    fn qualified(&self, signs: Vec<String>, path: &str) -> Vec<String> {
        let mut read = partitions(path);
        read.retain(|(name, _)| self.columns.iter().any(|(column, _)| same_name(column, name)));
        let name = self.reads_names.then(|| file_name(path));
        signs.into_iter().map(|sign| format!("{sign} {read:?} {name:?}")).collect()
    }

    /// A file is opened only if its outside does not tell which one it is.
    fn fingerprint(&self, candidate: &Candidate<'_>) -> io::Result<(Fingerprint, Vec<String>, bool)> {
        let signs = |print: &Fingerprint| self.qualified(print.signs(file_name(&candidate.path)), &candidate.path);
        let outside = Fingerprint::from_outside(candidate.location)?;
        let is_known = signs(&outside).iter().any(|sign| self.by_sign.contains_key(sign));
        let is_opened = !is_known && !matches!(candidate.standing, Standing::Repeated { .. });
        let print = if is_opened { outside.with_content(candidate.location)? } else { outside };
        Ok((print.clone(), signs(&print), is_opened))
    }
}

/// Gives each entry its bookmark, and has the manifest know the moved files by their new names.
///
/// `has_times` is whether rows carry their own times, without which equal files may well be different rows.
pub(super) fn track(
    entries: &[Entry],
    manifest: &mut Manifest,
    reads_names: bool,
    has_times: bool,
) -> Result<Vec<Tracked>> {
    let candidates = entries.iter().map(Candidate::of).collect::<Result<Vec<_>>>()?;
    let mut keys = HashSet::new();
    if let Some(twice) = candidates.iter().find(|candidate| !keys.insert(candidate.key())) {
        refuse!("{} is given twice, and a checkpoint knows each file once; give it once", twice.name);
    }
    if manifest.version == 1 {
        rename_by_identity(&candidates, &mut manifest.inputs);
    }
    let known = &manifest.inputs;
    let mut strays = Strays { columns: &manifest.columns, reads_names, by_sign: HashMap::new() };
    // A table's files are told apart by its log, even if two have the same content.
    let may_have_moved = |key: &String| has_times && !keys.contains(key) && !key.starts_with(DeltaTable::SCHEME);
    for (key, bookmark) in known.iter().filter(|(key, _)| may_have_moved(key)) {
        for sign in strays.qualified(bookmark.fingerprint.telling_signs(file_name(key)), key) {
            strays.by_sign.entry(sign).or_default().push_back(key);
        }
    }

    let examine = |candidate: &Candidate<'_>| {
        if let Some(bookmark) = known.get(candidate.key()) {
            return candidate.verify(bookmark).map(Examined::Known);
        }
        let (print, signs, is_opened) = strays.fingerprint(candidate).map_err(|error| candidate.failed(error))?;
        Ok(Examined::Unknown { print, signs, is_opened })
    };
    let examined: Vec<_> = candidates.par_iter().map(examine).collect();
    let mut moved = HashSet::new();
    let mut tracked = vec![];
    for (candidate, examined) in candidates.iter().zip(examined) {
        let mut sources = None;
        let bookmark = match examined? {
            Examined::Known(bookmark) => bookmark,
            Examined::Unknown { print, signs, is_opened } => {
                // Two copies of a file that was read once are that file and a new one.
                let mut take = |sign: &String| {
                    let keys = strays.by_sign.get_mut(sign)?;
                    std::iter::from_fn(|| keys.pop_front()).find(|key| moved.insert((*key).clone()))
                };
                match signs.iter().find_map(&mut take) {
                    Some(former) if is_opened => Bookmark { fingerprint: print, ..known[former].clone() },
                    Some(former) => known[former].clone(),
                    None => {
                        if let Standing::Repeated { sources: own } = candidate.standing {
                            sources = Some(own.clone());
                        }
                        Bookmark {
                            fingerprint: print,
                            read: sources.is_none().then_some(0),
                            times: None,
                            is_deleted: false,
                        }
                    }
                }
            }
        };
        tracked.push(Tracked { key: candidate.key().clone(), bookmark, sources });
    }
    drop(strays);
    manifest.inputs.retain(|key, _| !moved.contains(key));
    let begun = tracked.iter().filter(|each| each.bookmark.read != Some(0) && each.sources.is_none());
    manifest.inputs.extend(begun.map(|each| (each.key.clone(), each.bookmark.clone())));
    match manifest.inputs.iter().find(|(key, bookmark)| bookmark.read.is_some() && !keys.contains(key)) {
        Some((key, _)) => {
            refuse!("the checkpoint is part-way through {key}, which is not among the inputs; give the same inputs")
        }
        None => Ok(tracked),
    }
}

enum Examined {
    Known(Bookmark),
    Unknown { print: Fingerprint, signs: Vec<String>, is_opened: bool },
}

/// Version 1 knew every file by its path alone.
fn rename_by_identity(candidates: &[Candidate<'_>], known: &mut BTreeMap<String, Bookmark>) {
    for candidate in candidates.iter().filter(|candidate| candidate.identity.is_some()) {
        let is_same = |bookmark: &&Bookmark| candidate.verify(bookmark).is_ok();
        if let Some(bookmark) = known.get(&candidate.path).filter(is_same).cloned() {
            known.remove(&candidate.path);
            known.insert(candidate.key().clone(), bookmark);
        }
    }
}

/// Notes which of the files that were read a table has deleted or changed since. That is kept for later nights,
/// on which their times may be loaded again.
pub(super) fn mark_deleted(manifest: &mut Manifest, listing: &Listing) {
    for table in &listing.tables {
        // Version 2 did not note the times of a file that a compaction made, which was never opened.
        let lacks_times = |key: &String| {
            manifest
                .inputs
                .get(key)
                .is_some_and(|bookmark| bookmark.times.is_none() && !bookmark.fingerprint.was_opened())
        };
        let deleted = table.deleted.as_ref().filter(|deleted| !deleted.iter().any(lacks_times));
        let prefix = DeltaTable::prefix(&table.id);
        for (key, bookmark) in manifest.inputs.iter_mut().filter(|(key, _)| key.starts_with(&prefix)) {
            // Where it is not known which were deleted, any that has gone may have been.
            bookmark.is_deleted |= deleted.map_or(!table.files.contains(key), |deleted| deleted.contains(key));
        }
    }
}

/// The files with times that are not among `tracked`, nor in the latest version of their table.
pub(super) fn missing(manifest: &Manifest, tracked: &[Tracked], listing: &Listing) -> Vec<Missing> {
    let found: HashSet<_> = tracked.iter().map(|each| &each.key).collect();
    let is_found = |key: &String| found.contains(key) || listing.tables.iter().any(|table| table.files.contains(key));
    let describe = |(key, bookmark): (&String, &Bookmark)| {
        let whereabouts = match key.starts_with(DeltaTable::SCHEME) {
            true if bookmark.is_deleted => Whereabouts::Deleted,
            true => Whereabouts::Gone,
            false => Whereabouts::Unknown,
        };
        Some(Missing { key: key.clone(), times: bookmark.times?, whereabouts })
    };
    manifest.inputs.iter().filter(|(key, _)| !is_found(key)).filter_map(describe).collect()
}
