//! What a Delta table's commits did with its rows, since the version that a checkpoint has read.
//!
//! Rows are followed by their *source*: the file that they were in at that version, or were appended in since.
//!
//! ```text
//! a (read)  ─┐
//!            ├─ compaction ─▶ c      `b` is read though it has gone, and `c` only repeats `a` and `b`.
//! b (append)─┘                       Were `c` deleted, `b` would not be read, and `a` would be noted as deleted.
//! ```

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::{HashMap, HashSet};
use panewise_delta::DataFile;

/// The files of one commit that add, remove or change rows, or those that only move rows between files.
#[derive(Default)]
pub(super) struct Files {
    pub added: Vec<DataFile>,
    pub removed: Vec<DataFile>,
}

#[derive(Default)]
pub(super) struct History {
    /// By their keys.
    appended: BTreeMap<String, DataFile>,
    /// For each file that a compaction made and that is still there, the sources that it may have rows of.
    compacted: HashMap<String, BTreeSet<String>>,
    /// The sources that have lost rows.
    deleted: HashSet<String>,
    /// Whether a commit changed rows, so that its files have old rows and new ones.
    has_rewritten: bool,
}

impl History {
    /// Takes the sources of a file that is removed.
    fn take_sources(&mut self, file: &DataFile) -> BTreeSet<String> {
        self.compacted.remove(&file.key()).unwrap_or_else(|| [file.key()].into())
    }

    /// Follows files that only move rows. That is always within a partition.
    pub fn compact(&mut self, Files { added, removed }: Files) {
        let mut by_partition = HashMap::<_, BTreeSet<_>>::new();
        let mut all = BTreeSet::new();
        for file in &removed {
            let sources = self.take_sources(file);
            all.extend(sources.iter().cloned());
            by_partition.entry(&file.partition_values).or_default().extend(sources);
        }
        // The log need not say which partition a removed file was in.
        let are_known = added.iter().all(|file| by_partition.contains_key(&file.partition_values));
        for file in &added {
            let sources = by_partition.get(&file.partition_values).filter(|_| are_known).unwrap_or(&all);
            // A file is added again, and not removed, when only its statistics change.
            if !sources.is_empty() {
                self.compacted.insert(file.key(), sources.clone());
            }
        }
    }

    /// Follows files that add, remove or change rows.
    pub fn change(&mut self, Files { added, removed }: Files) {
        self.has_rewritten |= !added.is_empty() && !removed.is_empty();
        let sources: BTreeSet<_> = removed.iter().flat_map(|file| self.take_sources(file)).collect();
        for source in sources {
            let was_appended = self.appended.remove(&source).is_some();
            // If some of its rows are left, no file has just those.
            self.has_rewritten |= was_appended && self.compacted.values().any(|others| others.contains(&source));
            self.deleted.insert(source);
        }
        for file in added {
            // A restore brings back a file that had been deleted.
            self.deleted.remove(&file.key());
            self.appended.insert(file.key(), file);
        }
    }

    /// The keys of the sources whose rows have been deleted or changed.
    pub fn deleted(&self) -> impl Iterator<Item = &String> {
        self.deleted.iter()
    }

    /// The files that have all the new rows and no others, even if they have been compacted since, if there are such.
    pub fn appended(&self) -> Option<impl Iterator<Item = &DataFile>> {
        (!self.has_rewritten).then(|| self.appended.values())
    }

    /// The keys of the files whose rows this one repeats.
    pub fn sources(&self, file: &DataFile) -> impl Iterator<Item = &String> {
        self.compacted.get(&file.key()).into_iter().flatten()
    }
}
