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

    /// The whole of a small object, and its ETag.
    fn get(&self, key: &str) -> io::Result<Option<(Bytes, String)>>;

    fn put(&self, key: &str, bytes: Bytes) -> io::Result<()>;

    /// Stores `bytes` if the object has the ETag `tag` or, without one, does not exist. It then gives the new ETag.
    fn put_if(&self, key: &str, bytes: Bytes, tag: Option<&str>) -> io::Result<Option<String>>;

    /// Stores all of `file`. The object appears whole or not at all, and only if `may_appear` has just allowed it.
    fn upload(&self, key: &str, file: &File, may_appear: &dyn Fn() -> io::Result<()>) -> io::Result<()>;

    fn copy(&self, from: &str, to: &str) -> io::Result<()>;

    /// Removes those of these objects that are there.
    fn delete(&self, keys: &[String]) -> io::Result<()>;
}

/// Refuses a key that S3 allows, and that clients and proxies would change on its way there.
pub(crate) fn check_key(key: &str) -> io::Result<()> {
    if key.split('/').any(|name| matches!(name, "" | "." | "..")) || key.contains(|c: char| c.is_ascii_control()) {
        return Err(io::Error::other(
            "its key has an empty part, a . or .., or a control character; rename or remove it",
        ));
    }
    Ok(())
}
