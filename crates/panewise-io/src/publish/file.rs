//! An output that is one file. It is written under another name, and its commit is a rename or an upload.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Destination;
use super::lease::{Lease, Timing};
use super::lock::{IfHeld, Lock, hidden_beside};
use crate::disk::{WriteBehind, sync_folder};
use crate::output::{Bytes, buffered};
use crate::place::{Place, folder_of};
use crate::remote::{self, Bucket, without_secrets};
use crate::{Error, Result};

/// The number of the open file that `path` stands for, as `/dev/stdout` does for 1.
pub(crate) fn descriptor(path: &Path) -> Option<u32> {
    let own = Path::new("/dev/fd").canonicalize().ok()?;
    let followed = |link: &PathBuf| Some(folder_of(link).join(link.read_link().ok()?));
    let mut links = std::iter::successors(Some(path.to_owned()), followed).take(8);
    let link = links.find(|link| folder_of(link).canonicalize().is_ok_and(|folder| folder == own))?;
    link.file_name()?.to_str()?.parse().ok()
}

/// Whether an output at `path` appears whole at the end, as opposed to being written as it comes.
pub(crate) fn is_replaced(path: &Path) -> bool {
    path.metadata().ok().is_none_or(|found| found.is_file()) && descriptor(path).is_none()
}

/// Takes the output at `path`, and gives what to write its bytes to.
pub(crate) fn take_file(path: &Path) -> Result<(Box<dyn Destination>, Bytes)> {
    take(path, IfHeld::Refuse)
}

/// Stages a file that has this content. That takes a moment, so another run that is doing the same is waited for.
pub(crate) fn stage_file(path: &Path, mut content: impl Read) -> Result<Box<dyn Destination>> {
    let (mut destination, mut bytes) = take(path, IfHeld::Wait)?;
    io::copy(&mut content, &mut bytes)
        .and_then(|_| bytes.flush())
        .map_err(|error| Error::output(path.display(), error))?;
    destination.stage()?;
    Ok(destination)
}

/// Writes a small file so that it appears whole or not at all.
pub fn write_file(path: &Path, content: &[u8]) -> Result<()> {
    stage_file(path, content)?.commit()
}

fn take(path: &Path, if_held: IfHeld) -> Result<(Box<dyn Destination>, Bytes)> {
    let name = without_secrets(&path.to_string_lossy());
    let taken = match Place::of(path) {
        Place::Object { bucket, key } => RemoteFile::take(&name, &bucket, key),
        Place::Local(full) if is_replaced(path) => LocalFile::take(&name, full, if_held),
        _ => Device::open(path),
    };
    taken.map_err(|error| Error::output(name, error))
}

/// A device or a pipe, which is written directly.
struct Device;

impl Device {
    fn open(path: &Path) -> io::Result<(Box<dyn Destination>, Bytes)> {
        // What a descriptor leads to may be a log with earlier lines, and other writers.
        let bytes: Bytes = match descriptor(path) {
            Some(1) => Box::new(io::stdout()),
            Some(2) => Box::new(io::stderr()),
            number => Box::new(OpenOptions::new().write(true).append(number.is_some()).open(path)?),
        };
        Ok((Box::new(Self), Box::new(BufWriter::new(bytes))))
    }
}

impl Destination for Device {
    fn stage(&mut self) -> Result<()> {
        Ok(())
    }

    fn commit(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// The file that is being written is its own lock.
struct LocalFile {
    name: String,
    path: PathBuf,
    /// `None` once it has been renamed.
    partial: Option<PathBuf>,
    written: WriteBehind,
    lock: Lock,
}

impl LocalFile {
    fn take(name: &str, path: PathBuf, if_held: IfHeld) -> io::Result<(Box<dyn Destination>, Bytes)> {
        let partial = hidden_beside(&path, "partial");
        let lock = Lock::take(&partial, if_held)?;
        let written = WriteBehind::new(lock.file().clone());
        let file = Self { name: name.into(), path, partial: Some(partial), written, lock };
        if let Ok(existing) = file.path.metadata() {
            file.lock.file().set_permissions(existing.permissions())?;
        }
        let bytes = buffered(file.written.clone());
        Ok((Box::new(file), bytes))
    }

    fn rename(&mut self) -> io::Result<()> {
        if let Some(partial) = &self.partial {
            fs::rename(partial, &self.path)?;
            self.partial = None;
        }
        sync_folder(folder_of(&self.path))
    }
}

impl Destination for LocalFile {
    fn stage(&mut self) -> Result<()> {
        self.written.sync().map_err(|error| Error::output(&self.name, error))
    }

    fn commit(mut self: Box<Self>) -> Result<()> {
        self.rename().map_err(|error| Error::output(&self.name, error))
    }
}

impl Drop for LocalFile {
    fn drop(&mut self) {
        if let Some(partial) = &self.partial {
            // If this fails, the next run removes it.
            drop(fs::remove_file(partial));
        }
    }
}

/// An object appears whole, so it needs no hidden name. Until then it is a local file that has no name.
struct RemoteFile {
    name: String,
    bucket: Arc<dyn Bucket>,
    key: String,
    copy: Arc<File>,
    lease: Lease,
}

impl RemoteFile {
    fn take(name: &str, bucket: &str, key: String) -> io::Result<(Box<dyn Destination>, Bytes)> {
        let bucket = remote::bucket(&format!("s3://{bucket}"))?;
        let (folder, file) = key.split_at(key.rfind('/').map_or(0, |slash| slash + 1));
        let copy = Arc::new(tempfile::tempfile()?);
        let lease = Lease::take(bucket.clone(), format!("{folder}.{file}.lock"), Timing::REAL)?;
        Ok((Box::new(Self { name: name.into(), bucket, key, copy: copy.clone(), lease }), buffered(copy)))
    }
}

impl Destination for RemoteFile {
    fn stage(&mut self) -> Result<()> {
        self.lease.check().map_err(|error| Error::output(&self.name, error))
    }

    fn commit(self: Box<Self>) -> Result<()> {
        let upload = self.bucket.upload(&self.key, &self.copy, &|| self.lease.check());
        upload.map_err(|error| Error::output(&self.name, error))
    }
}

impl Drop for RemoteFile {
    fn drop(&mut self) {
        // If this fails, the lease runs out.
        drop(self.lease.release());
    }
}
