//! A folder on a disk.
//!
//! One that does not exist yet is built under a hidden name beside its own, and renamed by its first commit. Its
//! lock is inside it, and so moves with it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::file::stage_file;
use super::lock::{IfHeld, Lock, hidden_beside};
use super::store::{COMMITTED, Change, Contents, LOCK, Store, WORK, is_mid_commit_on_disk};
use crate::disk::{file_id, if_there, sync_folder};
use crate::error::{InUse, as_io};
use crate::layout::{TableFormat, is_hidden};
use crate::place::folder_of;

/// The folder in [`WORK`] that has the staged files.
const STAGING: &str = "staged";
/// Where parts are written if that cannot be beside the folder.
const SCRATCH: &str = "written";

pub(super) struct Disk {
    path: PathBuf,
    /// Where its files are: `path`, or a hidden name until it is first committed.
    root: PathBuf,
    _lock: Lock,
}

/// A link at a name that anyone can foretell must not lead a run to empty another folder.
fn make_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)?;
    if path.is_symlink() {
        return Err(io::Error::other(format!("{} is a link; remove it", path.display())));
    }
    Ok(())
}

fn remove_folder(path: &Path) -> io::Result<()> {
    if_there(fs::remove_dir_all(path)).map(drop)
}

/// Removes all that is in `folder`, but for `kept`.
fn empty(folder: &Path, kept: &str) -> io::Result<()> {
    for entry in folder.read_dir()? {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            _ if entry.file_name() == kept => {}
            true => fs::remove_dir_all(entry.path())?,
            false => fs::remove_file(entry.path())?,
        }
    }
    Ok(())
}

impl Disk {
    /// `path` is a full one.
    pub fn take(path: &Path) -> io::Result<Self> {
        let hidden = hidden_beside(path, "partial");
        if hidden.exists() || !path.is_dir() {
            let mut unseen = Self::lock(path, hidden)?;
            // No reader has seen what a killed run left here, so it need not be finished.
            unseen.empty()?;
            if !path.is_dir() {
                return Ok(unseen);
            }
            unseen.release()?;
        }
        Self::lock(path, path.into())
    }

    fn lock(path: &Path, root: PathBuf) -> io::Result<Self> {
        let work = root.join(WORK);
        let lock = make_folder(&root).and_then(|()| make_folder(&work));
        let lock = lock.and_then(|()| Lock::take(&work.join(LOCK), IfHeld::Refuse));
        // A run that was just ending has taken the folder away again.
        let lock = if_there(lock)?.ok_or_else(InUse::error)?;
        Ok(Self { path: path.into(), root, _lock: lock })
    }

    fn is_unseen(&self) -> bool {
        self.root != self.path
    }

    fn work(&self) -> PathBuf {
        self.root.join(WORK)
    }

    fn staging(&self) -> PathBuf {
        self.work().join(STAGING)
    }

    fn scratch_beside(&self) -> PathBuf {
        hidden_beside(&self.path, "parts.partial")
    }

    fn empty(&self) -> io::Result<()> {
        empty(&self.work(), LOCK)?;
        empty(&self.root, WORK)
    }

    /// Gives a new folder its name, with all that is in it.
    fn reveal(&mut self) -> io::Result<()> {
        match fs::rename(&self.root, &self.path) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => return Err(InUse::error()),
            renamed => renamed?,
        }
        self.root = self.path.clone();
        sync_folder(folder_of(&self.path))
    }
}

impl Store for Disk {
    fn root(&self) -> String {
        self.root.to_string_lossy().into()
    }

    fn is_remote(&self) -> bool {
        false
    }

    fn contents(&self) -> io::Result<Contents> {
        let mut contents = Contents { files: vec![], table: TableFormat::of_folder(&self.root) };
        let walk = WalkDir::new(&self.root).min_depth(1).into_iter();
        for entry in walk.filter_entry(|entry| !is_hidden(&entry.file_name().to_string_lossy())) {
            let entry = entry?;
            if entry.file_type().is_dir() {
                contents.table = contents.table.or(TableFormat::of_folder(entry.path()));
            } else {
                contents.files.push(name_within(&self.root, entry.path())?);
            }
        }
        Ok(contents)
    }

    fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        if_there(fs::read(self.root.join(name)))
    }

    /// Some readers stumble over any file within the folder, hidden or not. So it is beside it, unless that is
    /// closed to this user or on another disk.
    fn scratch(&mut self) -> io::Result<PathBuf> {
        let device = |path: &Path| Some(file_id(&path.metadata().ok()?)?.0);
        let beside = self.scratch_beside();
        let is_same_disk = device(folder_of(&self.path)) == device(&self.root);
        if is_same_disk && remove_folder(&beside).and_then(|()| fs::create_dir(&beside)).is_ok() {
            return Ok(beside);
        }
        let inside = self.work().join(SCRATCH);
        remove_folder(&inside)?;
        fs::create_dir(&inside)?;
        Ok(inside)
    }

    fn stage(&self, staged: &str, file: &Path) -> io::Result<()> {
        let staged = self.staging().join(staged);
        fs::create_dir_all(folder_of(&staged))?;
        if fs::hard_link(file, &staged).is_ok() {
            return Ok(());
        }
        // It is on another disk, or on one that has no links.
        let mut copy = File::create_new(staged)?;
        io::copy(&mut File::open(file)?, &mut copy)?;
        copy.sync_all()
    }

    fn commit(&self, change: &Change) -> io::Result<()> {
        fs::create_dir_all(self.staging())?;
        let record = self.staging().join(&change.id);
        let mut file = File::create_new(&record)?;
        file.write_all(&change.encode()?)?;
        file.sync_all()?;
        sync_folder(&self.staging())?;
        sync_folder(&self.root)?;
        fs::rename(record, self.work().join(COMMITTED))?;
        sync_folder(&self.work())
    }

    fn committed(&mut self) -> io::Result<Option<Change>> {
        if_there(fs::read(self.work().join(COMMITTED)))?.map(|bytes| Change::decode(&bytes)).transpose()
    }

    fn place(&self, staged: &str, name: &str) -> io::Result<()> {
        let staged = self.staging().join(staged);
        let part = self.root.join(name);
        fs::create_dir_all(folder_of(&part))?;
        match fs::rename(&staged, &part) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && part.exists() => Ok(()),
            // A partition may be a mount of its own.
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                stage_file(&part, File::open(staged)?).and_then(|copy| copy.commit()).map_err(as_io)
            }
            renamed => renamed,
        }
    }

    fn remove(&self, names: &[String]) -> io::Result<()> {
        for name in names {
            let file = self.root.join(name);
            if_there(fs::remove_file(&file))?;
            // This stops at the first folder that is not empty.
            let mut above = file.ancestors().skip(1).take_while(|folder| *folder != self.root);
            drop(above.try_for_each(fs::remove_dir));
        }
        Ok(())
    }

    fn sync(&self, change: &Change) -> io::Result<()> {
        let names = change.parts.iter().chain(&change.removed);
        let folders: BTreeSet<_> = names.flat_map(|name| Path::new(name).ancestors().skip(1)).collect();
        for folder in folders {
            if_there(sync_folder(&self.root.join(folder)))?;
        }
        Ok(())
    }

    fn finish(&mut self, change: &Change) -> io::Result<()> {
        self.sync(change)?;
        fs::remove_file(self.work().join(COMMITTED))?;
        // A record that came back after a power cut would remove the parts of a later run.
        sync_folder(&self.work())?;
        if self.is_unseen() { self.reveal() } else { Ok(()) }
    }

    fn sweep(&self) -> io::Result<()> {
        remove_folder(&self.staging())
    }

    fn release(&mut self) -> io::Result<()> {
        // The folder above may be closed to this user, and then nothing was put there.
        drop(remove_folder(&self.scratch_beside()));
        if self.is_unseen() {
            self.empty()?;
        } else if !is_mid_commit_on_disk(&self.root) {
            empty(&self.work(), LOCK)?;
        }
        fs::remove_file(self.work().join(LOCK))?;
        // These fail if a change is unfinished, or the next run has come already.
        fs::remove_dir(self.work())?;
        if self.is_unseen() { fs::remove_dir(&self.root) } else { Ok(()) }
    }
}

/// The name of a file that lies in `folder`, as a [`Change`] has it.
pub(super) fn name_within(folder: &Path, file: &Path) -> io::Result<String> {
    let names = file.strip_prefix(folder).unwrap_or(file).iter().map(|name| name.to_str());
    let names: Option<Vec<_>> = names.collect();
    let not_text = || io::Error::other(format!("the name of {} is not UTF-8; rename it", file.display()));
    Ok(names.ok_or_else(not_text)?.join("/"))
}
