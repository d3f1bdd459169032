//! A folder of parts, on a disk or on S3: what it holds already, and moving staged parts into it.

use std::fs::{self, File};
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use walkdir::WalkDir;

use super::file::{folder_of, resolved, sync_folder, sync_tree, write_whole};
use super::parts::STAGED;
use crate::error::refuse;
use crate::layout::{TableFormat, is_hidden, is_visible};
use crate::remote::{self, Address, Bucket};
use crate::{Error, Result};

pub(crate) fn is_folder(path: &Path) -> bool {
    let text = path.to_string_lossy();
    text.ends_with(std::path::is_separator) || matches!(Address::of(&text), Address::S3 { key: "", .. })
}

#[derive(Clone)]
enum Place {
    Local(PathBuf),
    /// The prefix has no last slash.
    Remote {
        bucket: Arc<dyn Bucket>,
        prefix: String,
    },
}

#[derive(Clone)]
pub(crate) struct Folder {
    /// Its full path or URL, with a last slash.
    name: String,
    place: Place,
}

/// What a folder holds.
#[derive(Default)]
struct Contents {
    /// The paths or keys of the files that a reader would come to.
    files: Vec<PathBuf>,
    table: Option<TableFormat>,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let name = format!("{}/", resolved(path).to_string_lossy().trim_end_matches('/'));
        let place = match Address::of(&name) {
            Address::S3 { site, key } => {
                let bucket =
                    remote::bucket(site).map_err(|error| Error::output(remote::without_secrets(&name), error))?;
                Place::Remote { bucket, prefix: key.trim_end_matches('/').into() }
            }
            _ if resolved(path).is_file() => {
                refuse!("{} is a file, so it cannot be a folder of parts; choose another name", path.display())
            }
            _ => Place::Local(resolved(path)),
        };
        Ok(Self { name, place })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    fn failed(&self, error: io::Error) -> Error {
        Error::output(&self.name, error)
    }

    /// A hidden folder for the parts of a run that has no checkpoint. Beside this one, they need only be renamed.
    pub fn staging(&self) -> Result<tempfile::TempDir> {
        let mut builder = tempfile::Builder::new();
        builder.prefix(".panewise-").suffix(".partial");
        let made = match &self.place {
            // The folder above may be closed to this user.
            Place::Local(path) if path.is_dir() => {
                builder.tempdir_in(folder_of(path)).or_else(|_| builder.tempdir_in(path))
            }
            Place::Local(path) => {
                fs::create_dir_all(folder_of(path)).and_then(|()| builder.tempdir_in(folder_of(path)))
            }
            Place::Remote { .. } => builder.tempdir(),
        };
        made.map_err(|error| self.failed(error))
    }

    fn contents(&self) -> io::Result<Contents> {
        let mut contents = Contents::default();
        match &self.place {
            Place::Local(path) if !path.exists() => {}
            Place::Local(path) => {
                let walk = WalkDir::new(path).min_depth(1).into_iter();
                for entry in walk.filter_entry(|entry| !is_hidden(&entry.file_name().to_string_lossy())) {
                    let entry = entry?;
                    match entry.file_type().is_dir() {
                        true => contents.table = contents.table.or(TableFormat::of_folder(entry.path())),
                        false => contents.files.push(entry.into_path()),
                    }
                }
                contents.table = contents
                    .table
                    .or(TableFormat::of_folder(path))
                    .or(TableFormat::around(path).map(|(format, _)| format));
            }
            Place::Remote { bucket, prefix } => bucket.list(prefix, &mut |key, object| {
                contents.table = contents.table.or(TableFormat::marked_by(key).map(|(format, _)| format));
                let is_data = object.size() > 0 && is_visible(key.get(prefix.len()..).unwrap_or_default());
                contents.files.extend(is_data.then(|| key.into()));
                ControlFlow::Continue(())
            })?,
        }
        Ok(contents)
    }

    /// Its files that the checkpoint with this id did not write.
    fn other_files(&self, checkpoint_id: Option<&str>) -> Result<Vec<PathBuf>> {
        let Contents { mut files, table } = self.contents().map_err(|error| self.failed(error))?;
        if let Some(format) = table {
            refuse!(
                "{} holds files of a {format:?} table, which Panewise does not write; choose another folder",
                self.name
            );
        }
        let is_own = |file: &Path| {
            checkpoint_id.zip(file.file_stem()).is_some_and(|(id, stem)| stem.to_string_lossy().ends_with(id))
        };
        files.retain(|file| !is_own(file));
        Ok(files)
    }

    /// Refuses a folder with other data in it, unless that may be overwritten.
    pub fn check(&self, checkpoint_id: Option<&str>, may_overwrite: bool) -> Result<()> {
        match self.other_files(checkpoint_id)?.first() {
            Some(file) if !may_overwrite => refuse!(
                "{} has other data in it, such as {}; give --overwrite to remove all that, or choose another folder",
                self.name,
                file.file_name().unwrap_or_default().display()
            ),
            _ => Ok(()),
        }
    }

    /// Removes the other data, and the folders that this leaves empty.
    pub fn clear(&self, checkpoint_id: Option<&str>) -> Result<()> {
        let remove = |file: &PathBuf| match &self.place {
            Place::Remote { bucket, .. } => bucket.delete(&file.to_string_lossy()),
            Place::Local(root) => fs::remove_file(file).map(|()| {
                let mut above = file.ancestors().skip(1).take_while(|folder| folder != root);
                drop(above.try_for_each(fs::remove_dir));
            }),
        };
        self.other_files(checkpoint_id)?.iter().try_for_each(remove).map_err(|error| self.failed(error))
    }

    /// Moves the parts in `staging` here. Each appears whole, and a second call finishes what a crash cut short.
    /// `before_each` is called before each move.
    pub fn publish(&self, staging: &Path, before_each: &(dyn Fn() -> io::Result<()> + Sync)) -> Result<()> {
        let publish = || match &self.place {
            Place::Local(path) if !staging.exists() => fs::create_dir_all(path),
            Place::Remote { .. } if !staging.exists() => Ok(()),
            Place::Local(path) => {
                unstage(staging)?;
                sync_tree(staging)?;
                fs::create_dir_all(folder_of(path))?;
                move_into(staging, path, before_each)?;
                sync_folder(folder_of(path))
            }
            Place::Remote { bucket, prefix } => unstage(staging)?.par_iter().try_for_each(|part| {
                let names = part.strip_prefix(staging).unwrap_or(part).iter().map(|name| name.to_string_lossy());
                let key = names.fold(prefix.clone(), |key, name| format!("{key}/{name}"));
                before_each()?;
                bucket.upload(key.trim_start_matches('/'), &File::open(part)?)?;
                fs::remove_file(part)
            }),
        };
        publish().map_err(|error| self.failed(error))
    }
}

/// Gives the parts their own names, and lists them.
fn unstage(staging: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = WalkDir::new(staging).into_iter().collect::<Result<Vec<_>, _>>()?;
    let files = entries.into_iter().filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path);
    let rename = |path: PathBuf| match path.extension().is_some_and(|extension| extension == STAGED) {
        true => fs::rename(&path, path.with_extension("")).map(|()| path.with_extension("")),
        false => Ok(path),
    };
    files.map(rename).collect()
}

/// Moves a file or a folder. A folder that is not there yet appears at once with all that is in it.
fn move_into(from: &Path, to: &Path, before_each: &dyn Fn() -> io::Result<()>) -> io::Result<()> {
    before_each()?;
    if !to.is_dir() {
        match fs::rename(from, to) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {}
            moved => return moved,
        }
    }
    if from.is_file() {
        return write_whole(to, File::open(from)?, true).and_then(|()| fs::remove_file(from));
    }
    fs::create_dir_all(to)?;
    for name in from.read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()? {
        move_into(&from.join(&name), &to.join(&name), before_each)?;
    }
    sync_folder(to)
}
