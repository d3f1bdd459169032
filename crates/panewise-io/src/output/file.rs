//! Files that appear whole or not at all.

use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::NamedTempFile;
use walkdir::WalkDir;

use super::sink::Bytes;
use crate::remote::{self, Address, Bucket};
use crate::{Error, Result};

/// The file that `path` names, through any links, whether or not it exists yet.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    if !Address::of(&path.to_string_lossy()).is_local() {
        return path.into();
    }
    let beside = || Some(resolved(folder_of(path.file_name().map(|_| path)?)).join(path.file_name()?));
    path.canonicalize().ok().or_else(beside).unwrap_or_else(|| path.into())
}

pub(crate) fn folder_of(path: &Path) -> &Path {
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

/// Makes a rename within `folder` survive a power cut, where the system has a way to.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        // Windows, some network disks, and a folder that may be written to and not read have none.
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => Ok(()),
        outcome => outcome,
    }
}

/// The same for a folder, all folders in it, and its own name.
pub(super) fn sync_tree(root: &Path) -> io::Result<()> {
    for folder in WalkDir::new(root).into_iter().filter_entry(|entry| entry.file_type().is_dir()) {
        sync_folder(folder?.path())?;
    }
    sync_folder(folder_of(root))
}

/// An output file, written under another name until it is published. Dropped before that, it leaves nothing.
pub(crate) enum Target {
    /// A device or a pipe, which is written directly.
    Direct,
    Local {
        path: PathBuf,
        temporary: NamedTempFile<Arc<File>>,
    },
    Remote {
        bucket: Arc<dyn Bucket>,
        key: String,
        temporary: Arc<File>,
    },
}

pub(super) fn buffered(file: Arc<File>) -> Bytes {
    Box::new(BufWriter::with_capacity(1 << 18, file))
}

impl Target {
    /// `resumable` gives the temporary file a fixed name, so that killed runs do not pile them up.
    pub fn create(path: &Path, resumable: bool) -> io::Result<(Self, Bytes)> {
        if let Address::S3 { site, key } = Address::of(&path.to_string_lossy()) {
            let temporary = Arc::new(tempfile::tempfile()?);
            let bytes = buffered(temporary.clone());
            return Ok((Self::Remote { bucket: remote::bucket(site)?, key: key.into(), temporary }, bytes));
        }
        let existing = path.metadata().ok();
        if !is_replaced(path) {
            // What a descriptor leads to may be a log with earlier lines, and other writers.
            let bytes: Bytes = match descriptor(path) {
                Some(1) => Box::new(io::stdout()),
                Some(2) => Box::new(io::stderr()),
                number => Box::new(OpenOptions::new().write(true).append(number.is_some()).open(path)?),
            };
            return Ok((Self::Direct, Box::new(BufWriter::new(bytes))));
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
        let bytes = buffered(temporary.as_file().clone());
        Ok((Self::Local { path, temporary }, bytes))
    }

    pub fn sync(&self) -> io::Result<()> {
        if let Self::Local { temporary, .. } = self { temporary.as_file().sync_data() } else { Ok(()) }
    }

    /// The file reaches the disk before it replaces anything, so that a power cut leaves the old one or the new.
    pub fn publish(self) -> io::Result<()> {
        let (path, temporary) = match self {
            Self::Direct => return Ok(()),
            Self::Remote { bucket, key, temporary } => return bucket.upload(&key, &temporary),
            Self::Local { path, temporary } => (path, temporary),
        };
        temporary.as_file().sync_all()?;
        temporary.persist(&path).map_err(|failure| failure.error)?;
        sync_folder(folder_of(&path))
    }
}

/// Writes a file so that it appears whole or not at all. See [`Target::create`] for `resumable`.
pub(crate) fn write_whole(path: &Path, mut content: impl Read, resumable: bool) -> io::Result<()> {
    let (target, mut bytes) = Target::create(path, resumable)?;
    io::copy(&mut content, &mut bytes)?;
    bytes.flush()?;
    target.publish()
}

/// Writes a small file so that it appears whole or not at all.
pub fn write_file(path: &Path, content: &[u8]) -> Result<()> {
    write_whole(path, content, false).map_err(|error| Error::output(path.display(), error))
}
