//! Objects behind `s3://` and `https://`, read by ranges.

use std::io;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use object_store::aws::AmazonS3Builder;
use object_store::http::HttpBuilder;
use object_store::path::Path;
use object_store::{ClientOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::{Builder, Runtime};
use url::{Position, Url};

static RUNTIME: LazyLock<io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());

fn wait<T>(request: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
    Ok(RUNTIME.as_ref().map_err(|error| io::Error::other(error.to_string()))?.block_on(request)?)
}

#[derive(Clone)]
pub(crate) struct Remote {
    store: Arc<dyn ObjectStore>,
    object: ObjectMeta,
}

pub(super) fn is_url(text: &str) -> bool {
    ["s3://", "s3a://", "https://", "http://"].iter().any(|scheme| text.starts_with(scheme))
}

impl Remote {
    /// The object at `url` or, on S3, those under it or matching it as a glob. Each comes with a
    /// name that leaves out the URL's credentials and query.
    pub(super) fn find(text: &str) -> io::Result<Vec<(String, Self)>> {
        let url = Url::parse(text).map_err(io::Error::other)?;
        let retry = RetryConfig { max_retries: 3, ..RetryConfig::default() };
        let site = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort]);
        if url.scheme().starts_with("http") {
            let options = ClientOptions::new().with_allow_http(url.scheme() == "http");
            let mut base = url.clone();
            base.set_path("");
            let store: Arc<dyn ObjectStore> =
                Arc::new(HttpBuilder::new().with_url(base).with_client_options(options).with_retry(retry).build()?);
            let object = wait(store.head(&Path::from_url_path(url.path()).map_err(io::Error::other)?))?;
            return Ok(vec![(format!("{site}{}", url.path()), Self { store, object })]);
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
        let single = (pattern.is_none() && !key.is_empty() && !key.ends_with('/')).then(|| wait(store.head(&prefix)));
        let objects = match single {
            Some(Ok(object)) => vec![object],
            Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => list(&*store, prefix)?,
        };
        let options = glob::MatchOptions { require_literal_separator: true, ..Default::default() };
        let wanted = objects.into_iter().filter(|object| {
            pattern.as_ref().is_none_or(|pattern| pattern.matches_with(object.location.as_ref(), options))
        });
        Ok(wanted
            .map(|object| (format!("{site}/{}", object.location), Self { store: store.clone(), object }))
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
        let bytes = wait(self.store.get_range(&self.object.location, range.clone()))?;
        if bytes.len() as u64 == range.end - range.start { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}

fn list(store: &dyn ObjectStore, prefix: Path) -> io::Result<Vec<ObjectMeta>> {
    let is_shown = |path: &Path| path.filename().is_some_and(|name| !super::discover::is_hidden(name));
    let (mut folders, mut objects) = (vec![prefix], vec![]);
    while let Some(folder) = folders.pop() {
        let listing = wait(store.list_with_delimiter(Some(&folder)))?;
        folders.extend(listing.common_prefixes.into_iter().filter(is_shown));
        objects.extend(listing.objects.into_iter().filter(|object| is_shown(&object.location)));
    }
    Ok(objects)
}
