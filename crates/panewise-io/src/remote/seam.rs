//! What the rest of the crate asks of a server.

use std::fs::File;
use std::io;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use bytes::Bytes;

/// One version of a remote file. Reading fails once the server has another.
pub(crate) trait Object: Send + Sync {
    fn size(&self) -> u64;

    /// Changes when the object does. It is empty if the server does not tell.
    fn version(&self) -> String;

    fn read(&self, range: Range<u64>) -> io::Result<Bytes>;
}

/// An object behind an HTTP URL.
pub(crate) struct Page {
    /// The URL without its credentials and query.
    pub name: String,
    /// Tells it from the pages that differ only in their query, and holds no secret.
    pub identity: String,
    pub object: Arc<dyn Object>,
}

/// Is given each key with its object, and says whether it wants more.
pub(crate) type Visit<'a> = &'a mut dyn FnMut(&str, Arc<dyn Object>) -> ControlFlow<()>;

pub(crate) trait Bucket: Send + Sync {
    fn find(&self, key: &str) -> io::Result<Option<Arc<dyn Object>>>;

    /// Visits the objects at any depth under a folder, which is given without its last slash.
    fn list(&self, folder: &str, visit: Visit<'_>) -> io::Result<()>;

    /// Stores all of `file`. The object appears whole or not at all.
    fn upload(&self, key: &str, file: &File) -> io::Result<()>;

    fn delete(&self, key: &str) -> io::Result<()>;
}
