//! Files that appear whole or not at all.

use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::NamedTempFile;

use super::Bytes;
use crate::{Error, Result};

/// The file that `path` names, through any links, whether or not it exists yet.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    let beside = || Some(folder_of(path).canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(beside).unwrap_or_else(|| path.into())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The number of the open file that `path` stands for, as `/dev/stdout` does for 1.
pub(crate) fn descriptor(path: &Path) -> Option<u32> {
    let own = Path::new("/dev/fd").canonicalize().ok()?;
    let mut links =
        std::iter::successors(Some(path.to_owned()), |link| Some(folder_of(link).join(link.read_link().ok()?))).take(8);
    links
        .find(|link| folder_of(link).canonicalize().is_ok_and(|folder| folder == own))?
        .file_name()?
        .to_str()?
        .parse()
        .ok()
}

/// Whether an output at `path` appears whole at the end, as opposed to being written as it comes.
pub(crate) fn is_replaced(path: &Path) -> bool {
    path.metadata().ok().is_none_or(|found| found.is_file()) && descriptor(path).is_none()
}

/// A network disk may report that it is full only when a file is closed, and dropping one ignores that.
fn check_closing(file: &File) -> io::Result<()> {
    #[cfg(unix)]
    return Ok(nix::unistd::close(file.try_clone()?)?);
    #[cfg(not(unix))]
    file.sync_data()
}

/// Makes a rename within `folder` survive a power cut, where the system has a way to.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

/// An output file, written under another name until it is published. Dropped before that, it leaves nothing.
pub(crate) struct Target {
    path: PathBuf,
    /// `None` for a device or a pipe, which is written directly.
    temporary: Option<NamedTempFile<Arc<File>>>,
}

impl Target {
    /// `resumable` gives the temporary file a fixed name, so that killed runs do not pile them up.
    pub fn create(path: &Path, resumable: bool) -> io::Result<(Self, Bytes)> {
        let existing = path.metadata().ok();
        if !is_replaced(path) {
            // What a descriptor leads to may be a log with earlier lines, and other writers.
            let bytes: Bytes = match descriptor(path) {
                Some(1) => Box::new(io::stdout()),
                Some(2) => Box::new(io::stderr()),
                number => Box::new(OpenOptions::new().write(true).append(number.is_some()).open(path)?),
            };
            return Ok((Self { path: path.into(), temporary: None }, Box::new(BufWriter::new(bytes))));
        }
        let path = resolved(path);
        let name: String = path.file_name().unwrap_or_default().to_string_lossy().chars().take(50).collect();
        let prefix = format!(".{name}.{:08x}.", crc32fast::hash(path.as_os_str().as_encoded_bytes()));
        if resumable {
            drop(std::fs::remove_file(folder_of(&path).join(format!("{prefix}partial"))));
        }
        let mut builder = tempfile::Builder::new();
        builder.prefix(&prefix).suffix("partial").rand_bytes(if resumable { 0 } else { 6 });
        let temporary = builder.make_in(folder_of(&path), |path| {
            OpenOptions::new().write(true).create_new(true).open(path).map(Arc::new)
        })?;
        existing.map_or(Ok(()), |found| temporary.as_file().set_permissions(found.permissions()))?;
        let bytes = Box::new(BufWriter::with_capacity(1 << 18, temporary.as_file().clone()));
        Ok((Self { path, temporary: Some(temporary) }, bytes))
    }

    pub fn sync(&self) -> io::Result<()> {
        self.temporary.iter().try_for_each(|temporary| temporary.as_file().sync_data())
    }

    pub fn publish(self, durably: bool) -> io::Result<()> {
        let Some(temporary) = self.temporary else { return Ok(()) };
        if durably {
            temporary.as_file().sync_all()?;
        }
        check_closing(temporary.as_file())?;
        temporary.persist(&self.path).map_err(|failure| failure.error)?;
        if durably { sync_folder(folder_of(&self.path)) } else { Ok(()) }
    }
}

/// Writes a small file so that it appears whole or not at all.
pub fn write_file(path: &Path, content: &[u8]) -> Result<()> {
    let write = || {
        let (target, mut bytes) = Target::create(path, false)?;
        bytes.write_all(content).and_then(|()| bytes.flush())?;
        target.publish(false)
    };
    write().map_err(|error| Error::output(path.display(), error))
}
