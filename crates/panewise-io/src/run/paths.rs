//! Refusing paths by which a run would lose or mix what it writes.

use std::path::{Path, PathBuf};

use crate::error::refuse;
use crate::input::{Dataset, Location};
use crate::output::{descriptor, is_replaced, resolved};
use crate::{Error, Result};

/// Everything that a run writes.
pub(super) struct Written<'a> {
    /// Whether the windows go to standard output for want of a path.
    pub uses_stdout: bool,
    /// What is written as the run goes.
    pub outputs: Vec<&'a PathBuf>,
    /// What its caller writes afterwards.
    pub afterwards: &'a [PathBuf],
    pub checkpoint: Option<&'a PathBuf>,
}

impl Written<'_> {
    fn files(&self) -> Vec<PathBuf> {
        self.outputs
            .iter()
            .copied()
            .chain(self.afterwards)
            .filter(|path| is_replaced(path))
            .map(|path| resolved(path))
            .collect()
    }

    /// The checks that need no input.
    pub fn check(&self) -> Result<()> {
        let all = self.outputs.iter().copied().chain(self.afterwards).chain(self.checkpoint);
        let is_scheme =
            |scheme: &str| scheme.len() > 1 && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        for path in all.map(|path| path.to_string_lossy()) {
            if let Some((scheme, _)) = path.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) {
                refuse!(
                    "{scheme}://… is a URL, and outputs and checkpoints must be local; give a path, and copy the result there"
                );
            }
        }
        let stdout = Path::new("/dev/stdout");
        let to_stdout =
            self.outputs.iter().filter(|path| descriptor(path) == Some(1)).count() + usize::from(self.uses_stdout);
        if to_stdout > 1 {
            refuse!("two outputs would be mixed on standard output; give one of them a file");
        }
        // A file that standard output goes to would be replaced from under it.
        let mut files = self.files();
        files.extend((to_stdout > 0 && stdout.is_file()).then(|| resolved(stdout)));
        if let Some(twice) = files.iter().enumerate().find_map(|(at, path)| files[..at].contains(path).then_some(path))
        {
            refuse!("{} is given for two outputs; give each its own file", twice.display());
        }
        match self.afterwards.iter().find(|path| path.is_dir() || !resolved(path).parent().is_some_and(Path::is_dir)) {
            Some(path) => Err(Error::output(
                path.display(),
                std::io::Error::other("it is a folder, or its folder does not exist"),
            )),
            None => Ok(()),
        }
    }

    pub fn check_against(&self, dataset: &Dataset) -> Result<()> {
        let files = self.files();
        for input in dataset.inputs.iter().filter(|_| files.iter().any(|path| path.exists())) {
            if matches!(&input.location, Some(Location::File(file)) if files.contains(&resolved(file.path()))) {
                refuse!("{} is an input, and an output would overwrite it; write to another place", input.name);
            }
        }
        Ok(())
    }
}
