//! What the protocol asks of the place where a folder lies.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::lease;
use crate::layout::{TableFormat, is_visible};
use crate::remote::Bucket;

/// The hidden folder within an output that has its lock and its staged parts, while a run has it.
pub(super) const WORK: &str = ".panewise";
pub(super) const LOCK: &str = "lock";
/// On a disk, the record of a change is committed by being given this name.
pub(super) const COMMITTED: &str = "commit";

/// The one hidden file that a change may place: what `--refresh` remembers of a folder.
pub(crate) const LEDGER: &str = "_panewise_refresh";

/// What a commit does to a folder. Names are paths within it, with `/` between their parts.
#[derive(Serialize, Deserialize)]
pub(super) struct Change {
    version: u32,
    /// Tells its staged files from those of any other change.
    pub id: String,
    pub parts: Vec<String>,
    /// None of these is among the parts.
    pub removed: Vec<String>,
}

impl Change {
    const OF_FOLDER: u32 = 1;
    /// It counts only if the table's log has it too, and its removed files stay.
    const OF_TABLE: u32 = 2;

    pub fn new(parts: Vec<String>, removed: Vec<String>, is_of_table: bool) -> Self {
        let version = if is_of_table { Self::OF_TABLE } else { Self::OF_FOLDER };
        Self { version, id: lease::random_id(), parts, removed }
    }

    pub fn is_of_table(&self) -> bool {
        self.version == Self::OF_TABLE
    }

    /// The name in [`WORK`] of the part with this index. It has no extension, so that no glob for data matches it.
    pub fn staged(&self, index: usize) -> String {
        format!("{}-{index}", self.id)
    }

    pub fn encode(&self) -> io::Result<Vec<u8>> {
        Ok(serde_json::to_vec(self)?)
    }

    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        let is_inside = |name: &String| name == LEDGER || (is_visible(name) && Path::new(name).is_relative());
        let is_sound = |change: &Self| {
            let removes_inside = change.version == Self::OF_FOLDER && change.removed.iter().all(is_inside);
            (removes_inside || change.is_of_table()) && change.parts.iter().chain([&change.id]).all(is_inside)
        };
        serde_json::from_slice(bytes).ok().filter(is_sound).ok_or_else(|| {
            io::Error::other(format!(
                "its unfinished commit is damaged, or of a later Panewise; remove {WORK} from it, and run again, overwriting it"
            ))
        })
    }
}

/// What a reader of a folder would come to.
#[derive(Default)]
pub(super) struct Contents {
    pub files: Vec<String>,
    /// The format of a table that it is or holds.
    pub table: Option<TableFormat>,
}

/// A folder that this run has taken. Once another run has it, nothing here changes it.
pub(super) trait Store: Send + Sync {
    /// The path or the URL under which its files are now.
    #[cfg_attr(not(feature = "delta"), expect(dead_code))]
    fn root(&self) -> String;

    /// Whether it has a log that says which of its files count.
    fn is_table(&self) -> bool {
        false
    }

    /// Whether its steps are requests, which are worth making side by side.
    fn is_remote(&self) -> bool;

    fn contents(&self) -> io::Result<Contents>;

    /// The whole of a small file, if it is there.
    fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>>;

    /// An empty local folder from which files are quick to stage. It goes when the store is released.
    fn scratch(&mut self) -> io::Result<PathBuf>;

    /// Fails if it cannot take the kind of parts that the local folder `written` is for.
    fn expect(&self, _written: &Path) -> io::Result<()> {
        Ok(())
    }

    /// Stores the synced local `file` under a hidden name. The file stays.
    fn stage(&self, staged: &str, file: &Path) -> io::Result<()>;

    /// Records the change, whole or not at all.
    fn commit(&self, change: &Change) -> io::Result<()>;

    /// The change that is committed and not finished.
    fn committed(&mut self) -> io::Result<Option<Change>>;

    /// Gives a staged file its name, in place of any file that has it. This may be repeated.
    fn place(&self, staged: &str, name: &str) -> io::Result<()>;

    /// Removes those of these files that are there.
    fn remove(&self, names: &[String]) -> io::Result<()>;

    /// Makes what was placed and removed last.
    fn sync(&self, _change: &Change) -> io::Result<()> {
        Ok(())
    }

    /// Does that, and then forgets the change.
    fn finish(&mut self, change: &Change) -> io::Result<()>;

    /// Removes all that is staged. No change may be unfinished.
    fn sweep(&self) -> io::Result<()>;

    /// Lets the next run have the folder. An unfinished change is left for it, and nothing else.
    fn release(&mut self) -> io::Result<()>;
}

/// Whether this local folder may have some old parts and some new ones.
pub(crate) fn is_mid_commit_on_disk(folder: &Path) -> bool {
    folder.join(WORK).join(COMMITTED).exists()
}

/// The folder whose lease `key` is, if it is one and the folder is in that state.
pub(crate) fn folder_mid_commit<'a>(bucket: &dyn Bucket, key: &'a str) -> io::Result<Option<&'a str>> {
    let work = key.strip_suffix(LOCK).and_then(|rest| rest.strip_suffix('/'));
    match work.and_then(|work| work.strip_suffix(WORK)) {
        Some(folder) if (folder.is_empty() || folder.ends_with('/')) && lease::has_commit(bucket, key)? => {
            Ok(Some(folder))
        }
        _ => Ok(None),
    }
}
