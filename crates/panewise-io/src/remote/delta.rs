//! Reaching the log of a Delta table, on a disk or on S3.

use std::path::Path;
use std::sync::Arc;

use object_store::local::LocalFileSystem;
use panewise_delta::{Failure, Log};
use url::Url;

use super::Address;
use super::network::{Network, blocking};
use super::s3::{S3, plain_message};

/// Does something with the kernel, which may panic on a damaged log.
pub(crate) fn asking<T: Send>(work: impl FnOnce() -> Result<T, Failure> + Send) -> Result<T, String> {
    let outcome = blocking(|| std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)));
    outcome.unwrap_or_else(|_| Err("its log is damaged".into())).map_err(|error| plain_message(&error.to_string()))
}

pub(crate) struct TableSite {
    pub url: Url,
    pub bucket: Option<S3>,
    pub log: Log,
    /// The log's requests run on it.
    _network: Arc<Network>,
}

impl TableSite {
    pub fn of(root: &str) -> Result<Self, Failure> {
        let (url, bucket) = match Address::of(root) {
            Address::S3 { site, key } => {
                let mut url = Url::parse(site)?;
                let names = key.split('/').filter(|name| !name.is_empty());
                url.path_segments_mut().map_err(|()| "it has no bucket")?.extend(names).push("");
                (url, Some(S3::open(site)?))
            }
            _ => (Url::from_directory_path(Path::new(root).canonicalize()?).map_err(|()| "it is no folder")?, None),
        };
        let store = bucket.as_ref().map_or(Arc::new(LocalFileSystem::new().with_fsync(true)) as _, S3::store);
        let network = Network::shared()?;
        Ok(Self { log: Log::at(&url, store, network.handle().clone())?, url, bucket, _network: network })
    }
}
