//! Refusing paths by which a run would lose or mix what it writes.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::checkpoint::is_checkpoint_file;
use super::settings::Settings;
use crate::error::refuse;
use crate::input::{Found, Listing, Location};
use crate::layout::{TableFormat, is_visible};
use crate::place::{Place, resolved};
use crate::publish::{Overwrite, descriptor, is_folder, is_replaced};
use crate::remote::{self, Address, is_topic, without_secrets};
use crate::{Error, Result};

/// Everything that a run writes.
pub(super) struct Written<'a> {
    settings: &'a Settings,
    /// What is written besides the outputs.
    afterwards: Vec<&'a PathBuf>,
    /// The files that it replaces, and the folders that it fills.
    files: Vec<Place>,
    folders: Vec<Place>,
    checkpoint: Option<Place>,
}

fn shown(path: &Path) -> String {
    without_secrets(&path.to_string_lossy())
}

impl<'a> Written<'a> {
    /// Those of a run whose paths and options go together.
    pub fn checked(settings: &'a Settings) -> Result<Self> {
        let written = Self::of(settings);
        written.check()?;
        settings.check()?;
        Ok(written)
    }

    fn of(settings: &'a Settings) -> Self {
        let afterwards: Vec<_> = settings.stats.iter().chain(&settings.also_writes).collect();
        let (folders, files): (Vec<_>, Vec<_>) = settings.outputs().partition(|path| is_folder(path));
        let files = files.iter().chain(&afterwards).filter(|path| is_replaced(path));
        Self {
            files: files.map(Place::of).collect(),
            folders: folders.into_iter().map(Place::of).collect(),
            checkpoint: settings.checkpoint.as_ref().map(Place::of),
            settings,
            afterwards,
        }
    }

    fn outputs(&self) -> impl Iterator<Item = &Place> {
        self.files.iter().chain(&self.folders)
    }

    /// The checks that need no input.
    fn check(&self) -> Result<()> {
        self.check_urls()?;
        self.check_among_themselves()?;
        for read in self.settings.also_reads.iter().chain(&self.settings.source.kafka_config).map(Place::of) {
            if self.outputs().any(|output| read.is_seen_in(output)) {
                refuse!("{read} is read by the run, and an output would replace it; write to another place");
            }
        }
        if let Some(file) = self.folders.iter().find(|folder| matches!(folder, Place::Local(path) if path.is_file())) {
            refuse!("{file} is a file, so it cannot be a folder of parts; choose another name");
        }
        let here = Place::of(".");
        let overwrites = self.settings.overwrite != Overwrite::Nothing;
        if let Some(folder) = self.folders.iter().find(|folder| overwrites && here.below(folder).is_some()) {
            refuse!("--overwrite would empty {folder}, which the command runs in; choose another folder");
        }
        for path in &self.afterwards {
            if path.is_dir() || !resolved(path).parent().is_some_and(Path::is_dir) {
                return Err(Error::output(
                    path.display(),
                    io::Error::other("it is a folder, or its folder does not exist"),
                ));
            }
        }
        self.outputs().chain(&self.checkpoint).try_for_each(check_outside_tables)
    }

    fn check_urls(&self) -> Result<()> {
        for path in self.settings.outputs() {
            match Address::of(&path.to_string_lossy()) {
                Address::Http | Address::Other { .. } => {
                    refuse!("{} is a URL that cannot be written to; give a path, or an s3:// URL", shown(path))
                }
                Address::S3 { site, .. } => {
                    drop(remote::bucket(site).map_err(|error| Error::output(shown(path), error))?)
                }
                Address::Local | Address::Kafka => {}
            }
        }
        let mut local_only = self.afterwards.iter().copied().chain(&self.settings.checkpoint);
        match local_only.find(|path| !Address::of(&path.to_string_lossy()).is_local()) {
            Some(url) => refuse!("{} is a URL, and checkpoints and stats must be local; give a path", shown(url)),
            None => Ok(()),
        }
    }

    fn check_among_themselves(&self) -> Result<()> {
        let settings = self.settings;
        let stdout = Path::new("/dev/stdout");
        let uses_stdout = settings.output.is_none() && !settings.hands_over_windows;
        let to_stdout =
            settings.outputs().filter(|path| descriptor(path) == Some(1)).count() + usize::from(uses_stdout);
        if to_stdout > 1 {
            refuse!("two outputs would be mixed on standard output; give one of them a file");
        }
        // A file that standard output goes to would be replaced from under it.
        let redirected = (to_stdout > 0 && stdout.is_file()).then(|| Place::of(stdout));
        let all: Vec<_> = self.outputs().chain(&redirected).collect();
        for (at, place) in all.iter().enumerate() {
            if all[..at].iter().any(|earlier| earlier.is(place)) {
                refuse!("{place} is given for two outputs; give each its own file");
            }
            let in_checkpoint = self.checkpoint.as_ref().and_then(|folder| place.below(folder)?.iter().next());
            if in_checkpoint.is_some_and(|name| is_checkpoint_file(&name.to_string_lossy())) {
                refuse!("{place} has the name of a file of the checkpoint; write to another place");
            }
        }
        for folder in &self.folders {
            let mut others = all.iter().copied().filter(|place| !place.is(folder)).chain(&self.checkpoint);
            if let Some(inner) = others.find(|place| place.is_seen_in(folder)) {
                refuse!(
                    "{inner} would be taken for a part of the folder {folder}; put it elsewhere, or begin its name with _"
                );
            }
        }
        Ok(())
    }

    pub fn check_against(&self, listing: &Listing) -> Result<()> {
        // Resolving thousands of inputs takes time, and nothing can be in a place that does not exist.
        let existing: Vec<_> = self.outputs().filter(|output| output.may_exist()).collect();
        for entry in listing.entries.iter().filter(|_| !existing.is_empty()) {
            let input = match &entry.found {
                Found::Stored(Location::File(file)) => Place::of(file.path()),
                Found::Stored(_) => Place::of(&entry.name),
                Found::Pipe(_) | Found::Topic => continue,
            };
            match existing.iter().find(|output| input.is_seen_in(output)) {
                Some(output) if input.is(output) => {
                    refuse!("{} is an input, and an output would overwrite it; write to another place", entry.name)
                }
                Some(folder) => {
                    refuse!("{} is an input, and is in the output folder {folder}; write to another place", entry.name)
                }
                None => {}
            }
        }
        for argument in listing.arguments.iter().filter(|argument| *argument != "-" && !is_topic(argument)) {
            let input = shown(argument.as_ref());
            let reach = Reach::of(argument);
            if let Some(written) = self.outputs().chain(&self.checkpoint).find(|written| reach.has(written)) {
                refuse!(
                    "{written} is in the input {input}, so the next run would read its parts; write to another place, or \
                     begin its name with _"
                );
            }
            // It may have no file now that the run reads, and others all the same.
            if let Some(folder) = self.folders.iter().find(|folder| reach.root.is_seen_in(folder)) {
                refuse!("{input} is an input, and is in the output folder {folder}; write to another place");
            }
        }
        Ok(())
    }
}

/// A table's own tools remove, or stumble over, files that its log does not have.
fn check_outside_tables(place: &Place) -> Result<()> {
    let table = match place {
        Place::Local(path) => TableFormat::around(path),
        Place::Object { bucket, key } => {
            let site = format!("s3://{bucket}");
            let table = remote::bucket(&site).and_then(|bucket| TableFormat::around_key(&*bucket, key));
            table.map_err(|error| Error::output(place, error))?.map(|(format, root)| (format, format!("{site}/{root}")))
        }
        Place::Elsewhere(_) => None,
    };
    match table {
        Some((format, root)) => {
            refuse!("{place} is inside the {format} {root}, whose files are its own; write to another place")
        }
        None => Ok(()),
    }
}

/// Where the files of one argument may lie.
struct Reach {
    /// The argument itself, or the folders of a glob that come before its first wildcard.
    root: Place,
    /// The rest of a glob.
    pattern: Option<Pattern>,
}

impl Reach {
    fn of(argument: &OsStr) -> Self {
        let text = argument.to_string_lossy();
        let is_literal = Path::new(argument).exists() || matches!(Address::of(&text), Address::Http);
        let Some(wildcard) = text.find(['*', '?', '[']).filter(|_| !is_literal) else {
            return Self { root: Place::of(argument), pattern: None };
        };
        let (fixed, rest) = text.split_at(text[..wildcard].rfind(std::path::is_separator).map_or(0, |slash| slash + 1));
        let root = Place::of(if fixed.is_empty() { "." } else { fixed });
        Self { root, pattern: Pattern::new(rest.trim_end_matches('/')).ok() }
    }

    /// Whether a reading of the argument would come to `place`.
    fn has(&self, place: &Place) -> bool {
        let Some(path) = place.below(&self.root).filter(|path| is_visible(path)) else { return false };
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::default() };
        let mut enclosing = path.ancestors().filter(|above| !above.as_os_str().is_empty());
        self.pattern.as_ref().is_none_or(|pattern| enclosing.any(|above| pattern.matches_path_with(above, options)))
    }
}
