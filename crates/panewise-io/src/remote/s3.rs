//! A bucket of S3, or of a store that speaks its protocol. Its settings are the `AWS_*` variables.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{
    BackoffConfig, ClientConfigKey, Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
    UpdateVersion,
};

use super::network::{FIRST_PAUSE, LONGEST_PAUSE, Network, PATIENCE, replaced};
use super::seam::{Bucket, Object, Visit, check_key};
use super::transport::{Connector, Denied, unmarked_key};
use super::urls::without_secrets;
use crate::disk::read_exactly;
use crate::error::Unanswered;
use object_store::client::{HttpError, HttpErrorKind};

/// A larger file is uploaded in parts of this size, or of what it takes to stay within S3's count of them.
const PART_BYTES: u64 = 8 << 20;
const MOST_PARTS: u64 = 10_000;

/// A message of the client without its secrets. S3's own answer may repeat the whole signed request.
pub(crate) fn plain_message(message: &str) -> String {
    let (own, answer) = message.split_once('<').unwrap_or((message, ""));
    let element = |name: &str| answer.split_once(&format!("<{name}>"))?.1.split('<').next();
    let words = own.split_whitespace().map(without_secrets);
    words.chain(["Code", "Message"].into_iter().filter_map(element).map(String::from)).collect::<Vec<_>>().join(" ")
}

/// The client keeps the status of an answer to itself, but for its `message`.
fn may_pass(error: &(dyn std::error::Error + 'static), message: &str) -> bool {
    use HttpErrorKind::{Connect, Interrupted, Request, Timeout};
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    let kind = causes.find_map(|cause| cause.downcast_ref::<HttpError>()).map(HttpError::kind);
    matches!(kind, Some(Connect | Interrupted | Request | Timeout))
        || ["status code: 5", "status code: 429"].iter().any(|status| message.contains(status))
}

fn failed(error: Error) -> io::Error {
    let message = plain_message(&error.to_string());
    if matches!(error, Error::PermissionDenied { .. } | Error::Unauthenticated { .. }) || Denied::is_cause_of(&error) {
        let cure = "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION, or set AWS_SKIP_SIGNATURE=true for a public bucket";
        return io::Error::new(io::ErrorKind::PermissionDenied, format!("{message}; {cure}"));
    }
    if may_pass(&error, &message) {
        return io::Error::other(Unanswered(message));
    }
    if matches!(error, Error::Precondition { .. }) { replaced() } else { io::Error::other(message) }
}

/// The empty key is the whole bucket.
fn path(key: &str) -> io::Result<Path> {
    if !key.is_empty() {
        check_key(key)?;
    }
    Path::parse(key).map_err(io::Error::other)
}

#[derive(Clone)]
pub(crate) struct S3 {
    store: Arc<dyn ObjectStore>,
    network: Arc<Network>,
}

/// `site` is `s3://bucket`.
pub(crate) fn bucket(site: &str) -> io::Result<Arc<dyn Bucket>> {
    Ok(Arc::new(S3::open(site)?))
}

impl S3 {
    pub fn open(site: &str) -> io::Result<Self> {
        if site.contains('@') || site.matches(':').count() > 1 {
            return Err(io::Error::other("keys do not go in the URL; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"));
        }
        let backoff = BackoffConfig { init_backoff: FIRST_PAUSE, max_backoff: LONGEST_PAUSE, ..Default::default() };
        let retry = RetryConfig { backoff, max_retries: 1000, retry_timeout: PATIENCE };
        let builder = AmazonS3Builder::from_env().with_url(site).with_retry(retry).with_http_connector(Connector);
        let setting = |key| builder.get_config_value(&key).unwrap_or_default().to_lowercase();
        let endpoints = [AmazonS3ConfigKey::Endpoint, AmazonS3ConfigKey::S3Endpoint].map(setting);
        let allows_http = setting(AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp));
        if endpoints.iter().any(|endpoint| endpoint.starts_with("http://"))
            && !["true", "1", "on", "yes", "y"].contains(&allows_http.as_str())
        {
            return Err(io::Error::other(
                "the endpoint is http://, which is not encrypted; set AWS_ALLOW_HTTP=true to use it",
            ));
        }
        Ok(Self { store: Arc::new(builder.build().map_err(failed)?), network: Network::shared()? })
    }

    #[cfg(feature = "delta")]
    pub fn store(&self) -> Arc<dyn ObjectStore> {
        self.store.clone()
    }

    /// An object that is never replaced, and whose size is known, without a request.
    #[cfg(feature = "delta")]
    pub fn immutable(&self, key: &str, size: u64) -> io::Result<Arc<dyn Object>> {
        let found =
            ObjectMeta { location: path(key)?, size, last_modified: Default::default(), e_tag: None, version: None };
        Ok(self.object(found))
    }

    fn object(&self, found: ObjectMeta) -> Arc<dyn Object> {
        Arc::new(S3Object { bucket: self.clone(), found })
    }

    fn upload_in_parts(&self, key: &Path, file: &File, may_appear: &dyn Fn() -> io::Result<()>) -> io::Result<()> {
        let size = file.metadata()?.len();
        let part_bytes = PART_BYTES.max(size.div_ceil(MOST_PARTS));
        let mut upload = self.network.wait(self.store.put_multipart(key)).map_err(failed)?;
        let send = |start: u64| {
            let bytes = read_exactly(file, start, part_bytes.min(size - start) as usize)?;
            self.network.wait(upload.put_part(bytes.into())).map_err(failed)
        };
        let sent = (0..size).step_by(part_bytes as usize).try_for_each(send).and_then(|()| may_appear());
        let completed = sent.and_then(|()| self.network.wait(upload.complete()).map(drop).map_err(failed));
        // Parts that are left behind are paid for.
        completed.inspect_err(|_| drop(self.network.wait(upload.abort())))
    }
}

impl Bucket for S3 {
    fn find(&self, key: &str) -> io::Result<Option<Arc<dyn Object>>> {
        match self.network.wait(self.store.head(&path(key.trim_start_matches('/'))?)) {
            Err(Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(self.object(found.map_err(failed)?))),
        }
    }

    fn list(&self, folder: &str, visit: Visit<'_>) -> io::Result<()> {
        let mut objects = self.store.list(Some(&path(folder.trim_start_matches('/'))?));
        while let Some(found) = self.network.wait(objects.next()).transpose().map_err(failed)? {
            let key = unmarked_key(found.location.as_ref());
            if visit(&key, self.object(found)).is_break() {
                break;
            }
        }
        Ok(())
    }

    fn get(&self, key: &str) -> io::Result<Option<(Bytes, String)>> {
        let answer = match self.network.wait(self.store.get(&path(key)?)) {
            Err(Error::NotFound { .. }) => return Ok(None),
            answer => answer.map_err(failed)?,
        };
        let tag = answer.meta.e_tag.clone().unwrap_or_default();
        Ok(Some((self.network.wait(answer.bytes()).map_err(failed)?, tag)))
    }

    fn put(&self, key: &str, bytes: Bytes) -> io::Result<()> {
        self.network.wait(self.store.put(&path(key)?, bytes.into())).map(drop).map_err(failed)
    }

    fn put_if(&self, key: &str, bytes: Bytes, tag: Option<&str>) -> io::Result<Option<String>> {
        let mode = match tag {
            Some(tag) => PutMode::Update(UpdateVersion { e_tag: Some(tag.into()), version: None }),
            None => PutMode::Create,
        };
        let key = path(key)?;
        let put = |mode: PutMode| self.network.wait(self.store.put_opts(&key, bytes.clone().into(), mode.into()));
        let answer = match put(mode) {
            // `AWS_CONDITIONAL_PUT=disabled` says that the store has no conditions.
            Err(Error::NotImplemented { .. }) => put(PutMode::Overwrite),
            answer => answer,
        };
        match answer {
            Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(None),
            answer => Ok(Some(answer.map_err(failed)?.e_tag.unwrap_or_default())),
        }
    }

    fn upload(&self, key: &str, file: &File, may_appear: &dyn Fn() -> io::Result<()>) -> io::Result<()> {
        let size = file.metadata()?.len();
        if size > PART_BYTES {
            return self.upload_in_parts(&path(key)?, file, may_appear);
        }
        let bytes = read_exactly(file, 0, size as usize)?;
        may_appear()?;
        self.put(key, bytes.into())
    }

    fn copy(&self, from: &str, to: &str) -> io::Result<()> {
        self.network.wait(self.store.copy(&path(from)?, &path(to)?)).map_err(failed)
    }

    fn delete(&self, keys: &[String]) -> io::Result<()> {
        let paths = keys.iter().map(|key| path(key)).collect::<io::Result<Vec<_>>>()?;
        let deleted = self.store.delete_stream(stream::iter(paths).map(Ok).boxed());
        self.network.wait(deleted.try_for_each(async |_| Ok(()))).map_err(failed)
    }
}

struct S3Object {
    bucket: S3,
    found: ObjectMeta,
}

impl Object for S3Object {
    fn size(&self) -> u64 {
        self.found.size
    }

    fn version(&self) -> String {
        self.found.e_tag.clone().unwrap_or_else(|| self.found.last_modified.to_rfc3339())
    }

    fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        let S3 { store, network } = &self.bucket;
        check_key(&unmarked_key(self.found.location.as_ref()))?;
        let options =
            GetOptions { range: Some(range.clone().into()), if_match: self.found.e_tag.clone(), ..Default::default() };
        let answer = network.wait(store.get_opts(&self.found.location, options)).map_err(failed)?;
        // Not every store obeys If-Match.
        let tags = answer.meta.e_tag.as_ref().zip(self.found.e_tag.as_ref());
        if answer.meta.size != self.size()
            || tags.is_some_and(|(now, then)| now.trim_matches('"') != then.trim_matches('"'))
        {
            return Err(replaced());
        }
        let bytes = network.wait(answer.bytes()).map_err(failed)?;
        if bytes.len() as u64 == range.end - range.start { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}
