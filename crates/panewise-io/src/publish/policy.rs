//! Which of the files in a folder a run may replace.

use std::path::Path;

use hashbrown::HashSet;
use panewise_core::internal::message;

use crate::Result;
use crate::error::refuse;
use crate::layout::{Constant, partitions};

/// What a run may remove from an output folder. It is removed only once all that replaces it is stored.
///
/// ```
/// assert_eq!(panewise_io::Overwrite::from(true), panewise_io::Overwrite::Folder);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overwrite {
    /// A folder that has other data in it is refused.
    #[default]
    Nothing,
    /// All of its data. A run over only a part of its input is refused if it would remove a partition that it does
    /// not write.
    Folder,
    /// The partitions that the run writes.
    Partitions,
    /// All of its data, whatever part of its input the run reads.
    All,
}

impl From<bool> for Overwrite {
    fn from(overwrites: bool) -> Self {
        if overwrites { Self::Folder } else { Self::Nothing }
    }
}

/// One commit of a checkpoint, which is in the names of its parts.
#[derive(Clone)]
pub(crate) struct Commit {
    pub number: u64,
    pub checkpoint_id: String,
}

impl Commit {
    pub fn stem_of_part(&self, index: usize) -> String {
        format!("part-{:08}-{index:06}-{}", self.number, self.checkpoint_id)
    }

    /// The number of the commit of the same checkpoint that wrote this file, if one did.
    fn number_in(&self, name: &str) -> Option<u64> {
        let stem = Path::new(name).file_stem()?.to_str()?;
        stem.strip_suffix(&self.checkpoint_id)?.strip_prefix("part-")?.split('-').next()?.parse().ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Replacing {
    Nothing,
    /// Nothing, and no option changes that, because the folder has earlier parts of a checkpoint.
    NothingMore,
    /// The partitions that are written. The others stay.
    Partitions,
    /// The same, and there may be no others.
    OnlyPartitions,
    All,
}

#[derive(Clone)]
pub(crate) struct Policy {
    pub replacing: Replacing,
    /// A checkpoint's latest commit. Its parts and those of earlier ones always stay.
    pub own: Option<Commit>,
}

fn levels(partition: &[Constant]) -> Vec<&str> {
    partition.iter().map(|(name, _)| name.as_str()).collect()
}

impl Policy {
    /// Those of the `files` of `folder` that are not a checkpoint's own. It refuses them unless some may be replaced.
    pub(super) fn others(&self, folder: &str, mut files: Vec<String>) -> Result<Vec<String>> {
        let commit_of = |name: &str| self.own.as_ref().and_then(|own| own.number_in(name));
        let latest = self.own.as_ref().map_or(0, |own| own.number);
        files.retain(|name| commit_of(name).is_none_or(|number| number > latest));
        files.sort();
        let Some(file) = files.first() else { return Ok(files) };
        let anew = message!("start again with an empty checkpoint folder and --overwrite");
        match self.replacing {
            Replacing::Nothing | Replacing::NothingMore if commit_of(file).is_some() => refuse!(
                "{folder} has parts that this checkpoint wrote later than it now knows, such as {file}, so their rows \
                 would be there twice; restore its newest state, or {anew}"
            ),
            Replacing::NothingMore => refuse!(
                "{folder} has data that this checkpoint did not write, such as {file}, so rows could be there twice; \
                 move that away, or {anew}"
            ),
            Replacing::Nothing => refuse!(
                "{folder} has other data in it, such as {file}; give --overwrite to remove all that, or choose another folder"
            ),
            Replacing::Partitions | Replacing::OnlyPartitions | Replacing::All => Ok(files),
        }
    }

    /// Those of the `others` that go when `parts` come.
    pub(super) fn replaced(&self, folder: &str, others: Vec<String>, parts: &[String]) -> Result<Vec<String>> {
        // Partitions are compared by their values, which other writers escape in other ways.
        let mut written: HashSet<_> = parts.iter().map(|part| partitions(part)).collect();
        let first = parts.first().map(|part| partitions(part));
        if parts.is_empty() {
            written.insert(vec![]);
        }
        let new_folders: HashSet<_> = parts.iter().flat_map(|part| Path::new(part).ancestors().skip(1)).collect();
        let mut replaced = vec![];
        for file in others {
            let partition = partitions(&file);
            match self.replacing {
                _ if new_folders.contains(Path::new(&file)) => {
                    refuse!("{folder}{file} is a file or a link, where a partition needs a folder; remove it")
                }
                _ if written.contains(&partition) => replaced.push(file),
                Replacing::Partitions if first.as_ref().is_some_and(|first| levels(first) != levels(&partition)) => {
                    refuse!(
                        "{folder}{file} is not partitioned as this run is, so its rows could be there twice; give the same \
                     --partition-by, or --overwrite=all"
                    )
                }
                Replacing::Partitions => {}
                Replacing::OnlyPartitions => refuse!(
                    "this run covers a part of its input, and --overwrite would remove partitions that it does not \
                     write, such as {folder}{file}; give --overwrite=partitions to keep them, or --overwrite=all"
                ),
                Replacing::Nothing | Replacing::NothingMore | Replacing::All => replaced.push(file),
            }
        }
        Ok(replaced)
    }
}
