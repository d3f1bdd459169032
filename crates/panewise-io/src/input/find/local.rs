//! Files, folders and globs on this machine.

use panewise_core::internal::message;
use std::fs::File;
use std::path::{Path, PathBuf};

use hashbrown::HashSet;
use walkdir::WalkDir;

use super::entry::{Finds, Found, Search};
use super::tables;
use crate::input::location::{Location, Stream};
use crate::layout::{TableFormat, is_hidden};
use crate::publish::is_mid_commit_on_disk;
use crate::{Error, Result};

pub(super) fn find(path: &Path, search: &Search<'_>) -> Result<Finds> {
    let text = path.to_string_lossy();
    let failed = |error: std::io::Error| Error::input(&text, error);
    let mut finds = Finds::default();
    let roots = match path.metadata() {
        Ok(found) if found.is_dir() => vec![path.into()],
        Ok(found) if found.is_file() => {
            // A shell's glob gives the files one by one, and among them those that the table has removed.
            if let Some((format, table)) = TableFormat::around(path) {
                return Err(tables::inside(format, &table, &text));
            }
            finds.add_file(text.into(), Found::Stored(Location::file(path.into())));
            return Ok(finds);
        }
        Ok(_) => {
            finds.add_file(text.to_string(), Found::Pipe(File::open(path).and_then(Stream::spawn).map_err(failed)?));
            return Ok(finds);
        }
        Err(_) if text.contains(['*', '?', '[']) => matches(&text)?,
        Err(error) => return Err(failed(error)),
    };
    let mut checked = HashSet::new();
    let mut walked = HashSet::new();
    for root in &roots {
        // `**` matches a folder and then what is in it.
        if root.ancestors().any(|folder| walked.contains(folder)) {
            continue;
        }
        if let Some((format, table)) =
            (root.is_dir() || checked.insert(root.parent())).then(|| TableFormat::around(root)).flatten()
        {
            return Err(tables::inside(format, &table, &text));
        }
        walk(root, search, &mut finds)?;
        walked.insert(root.as_path());
    }
    Ok(finds)
}

fn walk(root: &Path, search: &Search<'_>, finds: &mut Finds) -> Result<()> {
    let walk = WalkDir::new(root).follow_links(true).into_iter();
    let mut walk = walk.filter_entry(|file| file.depth() == 0 || !is_hidden(&file.file_name().to_string_lossy()));
    while let Some(file) = walk.next().transpose().map_err(|error| Error::input(root.display(), error))? {
        let name = file.path().display().to_string();
        if file.file_type().is_file() {
            (search.on_file)();
            finds.add_file(name, Found::Stored(Location::file(file.into_path())));
        } else if let Some(format) = TableFormat::of_folder(file.path()) {
            tables::read(format, &name, search, finds)?;
            walk.skip_current_dir();
        } else if is_mid_commit_on_disk(file.path()) {
            return Err(tables::mid_commit(&name));
        }
    }
    Ok(())
}

fn matches(pattern: &str) -> Result<Vec<PathBuf>> {
    let paths = glob::glob(pattern).map_err(|error| Error::Options(message!("{pattern:?} is not a glob: {error}")))?;
    let paths = paths.collect::<Result<Vec<_>, _>>().map_err(|error| Error::input(pattern, error))?;
    // A hidden name counts only where the pattern asks for one.
    let hidden = |path: &Path| path.iter().filter(|part| is_hidden(&part.to_string_lossy()) && *part != ".").count();
    Ok(paths.into_iter().filter(|path| hidden(path) <= hidden(Path::new(pattern))).collect())
}
