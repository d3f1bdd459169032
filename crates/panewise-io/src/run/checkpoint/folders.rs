//! The output folders of a checkpoint: which it may write to, and publishing the parts of its latest commit.

use std::collections::BTreeMap;
use std::path::Path;

use super::manifest::Manifest;
use crate::Result;
use crate::error::refuse;
use crate::place::Place;
use crate::publish::{Commit, Folder, Policy, Replacing};
use crate::run::settings::{Folders, Settings, Stream};

/// They are this run's until they are dropped.
#[derive(Default)]
pub(super) struct OutputFolders {
    folders: Folders,
    /// The options that lay out each.
    layouts: BTreeMap<Stream, String>,
    /// For each that has other data which its first commit replaces, how that is decided.
    replacing: BTreeMap<Stream, Replacing>,
}

fn is_named(folder: &Folder, name: &str) -> bool {
    Place::of(name).is(&Place::of(folder.name()))
}

/// The layout of the parts that the checkpoint has given this folder, if it has.
fn earlier_layout<'a>(folder: &Folder, manifest: &'a Manifest) -> Option<&'a String> {
    manifest.folders.iter().find(|(name, _)| is_named(folder, name)).map(|(_, layout)| layout)
}

fn policy(replacing: Replacing, manifest: &Manifest) -> Policy {
    Policy { replacing, own: Some(Commit { number: manifest.commits, checkpoint_id: manifest.id.clone() }) }
}

/// How the latest commit replaces other data in this folder, if it does.
fn replacing_of(folder: &Folder, manifest: &Manifest) -> Option<Replacing> {
    let replacing = if manifest.keeps_other_partitions { Replacing::Partitions } else { Replacing::All };
    manifest.overwritten.iter().any(|name| is_named(folder, name)).then_some(replacing)
}

impl OutputFolders {
    pub fn take(settings: &Settings) -> Result<Self> {
        Ok(Self { folders: settings.take_folders()?, layouts: settings.layouts()?, ..Self::default() })
    }

    pub fn get(&self, stream: Stream) -> Option<&Folder> {
        self.folders.get(&stream)
    }

    pub fn are_none(&self) -> bool {
        self.folders.is_empty()
    }

    /// Refuses a folder that has parts which the checkpoint does not know, unless it is new and they may be replaced.
    pub fn check(&mut self, manifest: &Manifest, replacing: Replacing) -> Result<()> {
        for (stream, folder) in &self.folders {
            let replacing = match earlier_layout(folder, manifest) {
                None => replacing,
                Some(earlier) if *earlier == self.layouts[stream] => Replacing::NothingMore,
                Some(earlier) => {
                    refuse!("{} has parts written with {earlier}; give the same, or another folder", folder.name())
                }
            };
            if !folder.others(&policy(replacing, manifest))?.is_empty() {
                self.replacing.insert(*stream, replacing);
            }
        }
        Ok(())
    }

    pub fn replaces_data(&self) -> bool {
        !self.replacing.is_empty()
    }

    /// Notes in the manifest that the parts in `written` are its next commit, unless what they replace is refused.
    pub fn claim(&mut self, manifest: &mut Manifest, written: &Path) -> Result<()> {
        let replacing = std::mem::take(&mut self.replacing);
        manifest.overwritten.clear();
        manifest.keeps_other_partitions = replacing.values().any(|replacing| *replacing == Replacing::Partitions);
        for (stream, folder) in &self.folders {
            if let Some(&replacing) = replacing.get(stream) {
                folder.plan(&written.join(stream.name()), Some(&policy(replacing, manifest)))?;
                manifest.overwritten.push(folder.name().into());
            }
            if earlier_layout(folder, manifest).is_none() {
                manifest.folders.insert(folder.name().into(), self.layouts[stream].clone());
            }
        }
        manifest.commits += 1;
        Ok(())
    }

    /// Publishes the parts that a run which has ended committed. Other runs may have had the folders since.
    pub fn recover(&mut self, manifest: &Manifest, written: &Path) -> Result<()> {
        for stream in (0..=u8::MAX).map(Stream::numbered) {
            match self.folders.get(&stream) {
                Some(folder) if replacing_of(folder, manifest).is_some() => {}
                Some(folder) if earlier_layout(folder, manifest).is_some() => {
                    folder.others(&policy(Replacing::NothingMore, manifest))?;
                }
                _ if written.join(stream.name()).exists() => {
                    let earlier = manifest.outputs.join(" and ");
                    refuse!("the checkpoint has parts that wait for their folder; give the same outputs, {earlier}")
                }
                _ => {}
            }
        }
        self.publish(manifest, written)
    }

    /// Publishes the parts of the latest commit, which are in `written`. This may be repeated.
    pub fn publish(&mut self, manifest: &Manifest, written: &Path) -> Result<()> {
        for (stream, folder) in &mut self.folders {
            let policy = replacing_of(folder, manifest).map(|replacing| policy(replacing, manifest));
            let plan = folder.plan(&written.join(stream.name()), policy.as_ref())?;
            folder.stage(plan)?;
        }
        // The windows go last, so that their being there means that everything is.
        self.folders.values_mut().rev().try_for_each(Folder::commit)
    }
}
