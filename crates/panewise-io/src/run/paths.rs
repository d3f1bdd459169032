//! Refusing paths by which a run would lose or mix what it writes.

use std::path::{Path, PathBuf};

use super::settings::Settings;
use crate::error::refuse;
use crate::input::{Found, Listing, Location};
use crate::layout::is_visible;
use crate::output::{descriptor, is_folder, is_replaced, resolved};
use crate::remote::{Address, without_secrets};
use crate::{Error, Result};

/// Everything that a run writes.
pub(super) struct Written<'a> {
    settings: &'a Settings,
    /// What is written besides the outputs.
    afterwards: Vec<&'a PathBuf>,
    /// The full paths of the files that it replaces, and of the folders that it fills.
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
}

fn shown(path: &Path) -> String {
    without_secrets(&path.to_string_lossy())
}

/// Whether a reader of `folder` would come to `path`. Both are resolved.
fn is_seen_in(path: &Path, folder: &Path) -> bool {
    path.strip_prefix(folder).is_ok_and(is_visible)
}

impl<'a> Written<'a> {
    pub fn of(settings: &'a Settings) -> Self {
        let afterwards: Vec<_> = settings.stats.iter().chain(&settings.also_writes).collect();
        let (folders, files): (Vec<_>, Vec<_>) = settings.outputs().partition(|path| is_folder(path));
        let files = files.iter().chain(&afterwards).filter(|path| is_replaced(path));
        Self {
            files: files.map(|path| resolved(path)).collect(),
            folders: folders.into_iter().map(|path| resolved(path)).collect(),
            settings,
            afterwards,
        }
    }

    /// The checks that need no input.
    pub fn check(&self) -> Result<()> {
        self.check_urls()?;
        let settings = self.settings;
        let stdout = Path::new("/dev/stdout");
        let uses_stdout = settings.output.is_none() && !settings.hands_over_windows;
        let to_stdout =
            settings.outputs().filter(|path| descriptor(path) == Some(1)).count() + usize::from(uses_stdout);
        if to_stdout > 1 {
            refuse!("two outputs would be mixed on standard output; give one of them a file");
        }
        // A file that standard output goes to would be replaced from under it.
        let redirected = (to_stdout > 0 && stdout.is_file()).then(|| resolved(stdout));
        let all: Vec<_> = self.files.iter().chain(&redirected).chain(&self.folders).collect();
        if let Some(twice) = all.iter().enumerate().find_map(|(at, path)| all[..at].contains(path).then_some(path)) {
            refuse!("{} is given for two outputs; give each its own file", shown(twice));
        }
        for read in settings.also_reads.iter().map(|path| resolved(path)) {
            if self.files.contains(&read) || self.folders.iter().any(|folder| is_seen_in(&read, folder)) {
                refuse!("{} is read by the run, and an output would replace it; write to another place", shown(&read));
            }
        }
        let checkpoint = settings.checkpoint.as_deref().map(resolved);
        let here = settings.overwrite.then(|| resolved(Path::new(".")));
        for folder in &self.folders {
            let mut others = all.iter().copied().filter(|path| *path != folder).chain(&checkpoint);
            if let Some(inner) = others.find(|path| is_seen_in(path, folder)) {
                let cure = "put it elsewhere, or begin its name with _";
                refuse!("{} would be taken for a part of the folder {}; {cure}", shown(inner), shown(folder));
            }
            if here.as_ref().is_some_and(|here| here.starts_with(folder)) {
                refuse!("--overwrite would empty {}, which the command runs in; choose another folder", shown(folder));
            }
        }
        match self.afterwards.iter().find(|path| path.is_dir() || !resolved(path).parent().is_some_and(Path::is_dir)) {
            Some(path) => Err(Error::output(
                path.display(),
                std::io::Error::other("it is a folder, or its folder does not exist"),
            )),
            None => Ok(()),
        }
    }

    fn check_urls(&self) -> Result<()> {
        for path in self.settings.outputs() {
            if matches!(Address::of(&path.to_string_lossy()), Address::Http | Address::Other { .. }) {
                refuse!("{} is a URL that cannot be written to; give a path, or an s3:// URL", shown(path));
            }
        }
        let mut local_only = self.afterwards.iter().copied().chain(&self.settings.checkpoint);
        match local_only.find(|path| !Address::of(&path.to_string_lossy()).is_local()) {
            Some(url) => refuse!("{} is a URL, and checkpoints and stats must be local; give a path", shown(url)),
            None => Ok(()),
        }
    }

    pub fn check_against(&self, listing: &Listing) -> Result<()> {
        // Resolving thousands of inputs takes time, and nothing can be in a local place that does not exist.
        let is_there = |path: &PathBuf| path.exists() || !Address::of(&path.to_string_lossy()).is_local();
        let may_clash = self.files.iter().chain(&self.folders).any(is_there);
        for entry in listing.entries.iter().filter(|_| may_clash) {
            let input = match &entry.found {
                Found::Stored(Location::File(file)) => resolved(file.path()),
                _ => entry.name.clone().into(),
            };
            if self.files.contains(&input) {
                refuse!("{} is an input, and an output would overwrite it; write to another place", entry.name);
            }
            if let Some(folder) = self.folders.iter().find(|folder| is_seen_in(&input, folder)) {
                refuse!(
                    "{} is an input, and is in the output folder {}; write to another place",
                    entry.name,
                    shown(folder)
                );
            }
        }
        let source = &self.settings.source;
        for root in source.paths.iter().chain(&source.probes).map(|path| resolved(path.as_ref())) {
            if let Some(folder) = self.folders.iter().find(|folder| is_seen_in(folder, &root)) {
                let cure = "the next run would read its parts; write to another place";
                refuse!("the output folder {} is in the input {}, so {cure}", shown(folder), shown(&root));
            }
        }
        Ok(())
    }
}
