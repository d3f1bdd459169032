//! Objects behind `s3://` and `https://`, read by ranges.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytes::Bytes;
use object_store::aws::AmazonS3Builder;
use object_store::http::HttpBuilder;
use object_store::path::Path;
use object_store::{ClientOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::{Builder, Handle, Runtime};
use url::{Position, Url};

/// The thread that drives requests. It ends with the last object that needs it, so that none is left at a fork.
struct Network {
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
    process: u32,
}

impl Network {
    fn shared() -> io::Result<Arc<Self>> {
        static CURRENT: Mutex<Weak<Network>> = Mutex::new(Weak::new());
        let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
        let process = std::process::id();
        if let Some(network) = current.upgrade().filter(|network| network.process == process) {
            return Ok(network);
        }
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let network = Arc::new(Self { runtime: Some(runtime), process });
        *current = Arc::downgrade(&network);
        Ok(network)
    }

    fn wait<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
        Ok(self.runtime.as_ref().ok_or(io::ErrorKind::NotConnected)?.block_on(request)?)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // Within a host's own runtime, waiting for the thread would panic.
        if let Some(runtime) = self.runtime.take_if(|_| Handle::try_current().is_ok()) {
            runtime.shutdown_background();
        }
    }
}

#[derive(Clone)]
pub(crate) struct Remote {
    store: Arc<dyn ObjectStore>,
    object: ObjectMeta,
    network: Arc<Network>,
}

pub(super) fn is_url(text: &str) -> bool {
    ["s3://", "s3a://", "https://", "http://"].iter().any(|scheme| text.starts_with(scheme))
}

impl Remote {
    /// The object at `url` or, on S3, those under it or matching it as a glob. Each comes with a
    /// name that leaves out the URL's credentials and query.
    pub(super) fn find(text: &str) -> io::Result<Vec<(String, Self)>> {
        let url = Url::parse(text).map_err(io::Error::other)?;
        let network = Network::shared()?;
        let retry = RetryConfig { max_retries: 3, ..RetryConfig::default() };
        let site = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort]);
        if url.scheme().starts_with("http") {
            let options = ClientOptions::new().with_allow_http(url.scheme() == "http");
            let mut base = url.clone();
            base.set_path("");
            let store: Arc<dyn ObjectStore> =
                Arc::new(HttpBuilder::new().with_url(base).with_client_options(options).with_retry(retry).build()?);
            let object = network.wait(store.head(&Path::from_url_path(url.path()).map_err(io::Error::other)?))?;
            return Ok(vec![(format!("{site}{}", url.path()), Self { store, object, network })]);
        }
        let store: Arc<dyn ObjectStore> =
            Arc::new(AmazonS3Builder::from_env().with_url(&site).with_retry(retry).build()?);
        let key = text.splitn(4, '/').nth(3).unwrap_or_default();
        let (prefix, pattern) = match key.find(['*', '?', '[']) {
            Some(at) => (
                key[..at].rsplit_once('/').map_or("", |(folder, _)| folder),
                Some(glob::Pattern::new(key).map_err(io::Error::other)?),
            ),
            None => (key, None),
        };
        let prefix = Path::parse(prefix).map_err(io::Error::other)?;
        let single =
            (pattern.is_none() && !key.is_empty() && !key.ends_with('/')).then(|| network.wait(store.head(&prefix)));
        let objects = match single {
            Some(Ok(object)) => vec![object],
            Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => list(&network, &*store, prefix)?,
        };
        let options = glob::MatchOptions { require_literal_separator: true, ..Default::default() };
        let wanted = objects.into_iter().filter(|object| {
            pattern.as_ref().is_none_or(|pattern| pattern.matches_with(object.location.as_ref(), options))
        });
        Ok(wanted
            .map(|object| {
                (format!("{site}/{}", object.location), Self { store: store.clone(), object, network: network.clone() })
            })
            .collect())
    }

    pub(super) fn size(&self) -> u64 {
        self.object.size
    }

    /// Changes when the object does.
    pub fn version(&self) -> String {
        self.object.e_tag.clone().unwrap_or_else(|| self.object.last_modified.to_rfc3339())
    }

    pub(super) fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        let bytes = self.network.wait(self.store.get_range(&self.object.location, range.clone()))?;
        if bytes.len() as u64 == range.end - range.start { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}

fn list(network: &Network, store: &dyn ObjectStore, prefix: Path) -> io::Result<Vec<ObjectMeta>> {
    let is_shown = |path: &Path| path.filename().is_some_and(|name| !super::discover::is_hidden(name));
    let (mut folders, mut objects) = (vec![prefix], vec![]);
    while let Some(folder) = folders.pop() {
        let listing = network.wait(store.list_with_delimiter(Some(&folder)))?;
        folders.extend(listing.common_prefixes.into_iter().filter(is_shown));
        objects.extend(listing.objects.into_iter().filter(|object| is_shown(&object.location)));
    }
    Ok(objects)
}
