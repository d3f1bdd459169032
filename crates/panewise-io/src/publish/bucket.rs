//! A folder on S3. Parts are uploaded under hidden keys, and copied to their own within the store.

use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::lease::{Lease, Timing};
use super::scratch::Scratch;
use super::store::{Change, Contents, LOCK, Store, WORK};
use crate::layout::{TableFormat, is_visible};
use crate::remote::{Bucket, check_key};

pub(super) struct BucketFolder {
    bucket: Arc<dyn Bucket>,
    /// The bucket's URL.
    site: String,
    /// What the keys of its files begin with: nothing, or a path and a slash.
    prefix: String,
    lease: Lease,
    scratch: Option<Scratch>,
}

impl BucketFolder {
    /// `key` has no last slash.
    pub fn take(bucket: Arc<dyn Bucket>, site: &str, key: &str, timing: Timing) -> io::Result<Self> {
        let prefix = if key.is_empty() { String::new() } else { format!("{key}/") };
        let lease = Lease::take(bucket.clone(), format!("{prefix}{WORK}/{LOCK}"), timing)?;
        Ok(Self { bucket, site: site.into(), prefix, lease, scratch: None })
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn work_key(&self, name: &str) -> String {
        format!("{}{WORK}/{name}", self.prefix)
    }
}

impl Store for BucketFolder {
    fn root(&self) -> String {
        format!("{}/{}", self.site, self.prefix)
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn contents(&self) -> io::Result<Contents> {
        let mut contents = Contents::default();
        self.bucket.list(self.prefix.trim_end_matches('/'), &mut |key, object| {
            let name = key.get(self.prefix.len()..).unwrap_or_default();
            let marked = TableFormat::marked_by(name).filter(|(_, root)| is_visible(root));
            contents.table = contents.table.or(marked.map(|(format, _)| format));
            if object.size() > 0 && is_visible(name) {
                contents.files.push(name.into());
            }
            ControlFlow::Continue(())
        })?;
        // Such an object could not be removed after the commit.
        for name in &contents.files {
            check_key(name).map_err(|error| io::Error::other(format!("it has the object {name:?}, and {error}")))?;
        }
        Ok(contents)
    }

    fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(self.bucket.get(&self.key(name))?.map(|(bytes, _)| bytes.into()))
    }

    fn scratch(&mut self) -> io::Result<PathBuf> {
        Ok(self.scratch.insert(Scratch::new()?).path())
    }

    fn stage(&self, staged: &str, file: &Path) -> io::Result<()> {
        self.bucket.upload(&self.work_key(staged), &File::open(file)?, &|| self.lease.check())
    }

    fn commit(&self, change: &Change) -> io::Result<()> {
        self.bucket.put(&self.work_key(&change.id), change.encode()?.into())?;
        self.lease.set_committed(Some(&change.id))
    }

    fn committed(&mut self) -> io::Result<Option<Change>> {
        let Some(id) = self.lease.committed() else { return Ok(None) };
        let (bytes, _) = self.bucket.get(&self.work_key(&id))?.unwrap_or_default();
        Change::decode(&bytes).map(Some)
    }

    fn place(&self, staged: &str, name: &str) -> io::Result<()> {
        self.lease.check()?;
        self.bucket.copy(&self.work_key(staged), &self.key(name))
    }

    fn remove(&self, names: &[String]) -> io::Result<()> {
        self.lease.check()?;
        self.bucket.delete(&names.iter().map(|name| self.key(name)).collect::<Vec<_>>())
    }

    fn finish(&mut self, _: &Change) -> io::Result<()> {
        self.lease.set_committed(None)
    }

    fn sweep(&self) -> io::Result<()> {
        let lock = self.work_key(LOCK);
        let mut staged = vec![];
        self.bucket.list(&self.key(WORK), &mut |key, _| {
            if key != lock {
                staged.push(key.to_owned());
            }
            ControlFlow::Continue(())
        })?;
        // Checked after the listing, which therefore has nothing of a later run.
        self.lease.check()?;
        self.bucket.delete(&staged)
    }

    fn release(&mut self) -> io::Result<()> {
        if self.lease.committed().is_none() {
            // What cannot be removed is hidden, and the next run tries again.
            drop(self.sweep());
        }
        self.lease.release()
    }
}
