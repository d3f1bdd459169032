//! A file behind an HTTP URL. Only GET is used, because a presigned URL allows nothing else.

use std::error::Error;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use reqwest::header::{CONTENT_RANGE, ETAG, HeaderName, IF_MATCH, LAST_MODIFIED, RANGE};
use reqwest::{Client, Response, StatusCode};
use twox_hash::XxHash3_128;
use url::{Position, Url};

use super::network::{FIRST_PAUSE, LONGEST_PAUSE, Network, PATIENCE, replaced};
use super::seam::{Object, Page};
use crate::disk::read_exactly;

/// A server that has never answered is more likely misspelt than busy.
const FIRST_CONTACT: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// The parameters with which Azure, CloudFront and older S3 sign a URL. They change each time that it is signed.
const SIGNING: &str = "sig sv se st sp sr spr sip si ss srt skoid sktid skt ske sks skv \
    signature expires policy key-pair-id awsaccesskeyid googleaccessid token access_token";

fn is_signing(parameter: &str) -> bool {
    let parameter = parameter.to_lowercase();
    parameter.starts_with("x-amz-")
        || parameter.starts_with("x-goog-")
        || SIGNING.split(' ').any(|name| name == parameter)
}

enum Failure {
    /// Nothing answered.
    Unreached(io::Error),
    /// Trying again may help.
    Passing(io::Error),
    Lasting(io::Error),
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let kind = match () {
            () if error.is_connect() => Self::Unreached,
            () if error.is_builder() || error.is_redirect() => Self::Lasting,
            () => Self::Passing,
        };
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
        kind(io::Error::other(causes.last().map(ToString::to_string).unwrap_or_default()))
    }
}

/// The body of a refusal is not shown, because it may repeat the signature.
fn refusal(status: StatusCode) -> Failure {
    let answer = |advice| io::Error::other(format!("the server answered {status}; {advice}"));
    match status.as_u16() {
        412 => Failure::Lasting(replaced()),
        408 | 429 | 500.. => Failure::Passing(answer("try again later")),
        401 | 403 => Failure::Lasting(answer("check the credentials, and that a signed URL has not expired")),
        _ => Failure::Lasting(answer("check the URL")),
    }
}

/// Repeats `attempt` while its failures may pass. `unreached` is how long a server may stay out of reach.
fn patiently<T>(unreached: Duration, attempt: impl Fn() -> Result<T, Failure>) -> io::Result<T> {
    let started = Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(Failure::Unreached(_)) if started.elapsed() < unreached => {}
            Err(Failure::Passing(_)) if started.elapsed() < PATIENCE => {}
            Err(Failure::Unreached(error) | Failure::Passing(error) | Failure::Lasting(error)) => return Err(error),
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}

fn header(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

fn version(response: &Response) -> String {
    header(response, ETAG).or(header(response, LAST_MODIFIED)).unwrap_or_default().into()
}

/// Where a partial answer starts, and the size of the whole file.
fn start_and_size(response: &Response) -> Option<(u64, u64)> {
    let (range, size) = header(response, CONTENT_RANGE)?.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, size.parse().ok()?))
}

#[derive(Clone)]
struct Server {
    client: Client,
    url: Url,
    network: Arc<Network>,
}

impl Server {
    async fn open(&self) -> Result<Arc<dyn Object>, Failure> {
        let mut response = self.client.get(self.url.clone()).header(RANGE, "bytes=0-0").send().await?;
        match (response.status(), start_and_size(&response)) {
            (StatusCode::PARTIAL_CONTENT, Some((_, size))) => {
                return Ok(Arc::new(Ranged { server: self.clone(), size, version: version(&response) }));
            }
            // The file is of unknown length, or empty.
            (StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE, _) => {
                response = self.client.get(self.url.clone()).send().await?;
            }
            _ => {}
        }
        if response.status() != StatusCode::OK {
            return Err(refusal(response.status()));
        }
        let no_room = |error| Failure::Lasting(io::Error::other(format!("it cannot be saved: {error}; set TMPDIR")));
        let mut copy =
            Downloaded { file: tempfile::tempfile().map_err(no_room)?, size: 0, version: version(&response) };
        while let Some(bytes) = response.chunk().await? {
            copy.file.write_all(&bytes).map_err(no_room)?;
            copy.size += bytes.len() as u64;
        }
        Ok(Arc::new(copy))
    }
}

pub(crate) fn open(text: &str) -> io::Result<Page> {
    let url = Url::parse(text).map_err(io::Error::other)?;
    let name = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath]);
    let query: Vec<_> = url.query_pairs().filter(|(parameter, _)| !is_signing(parameter)).collect();
    let identity = match query.is_empty() {
        true => name.clone(),
        false => format!("{name}?{:032x}", XxHash3_128::oneshot(&serde_json::to_vec(&query)?)),
    };
    let client = Client::builder()
        .user_agent(concat!("panewise/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(LONGEST_SILENCE)
        .read_timeout(LONGEST_SILENCE);
    let server = Server { client: client.build().map_err(io::Error::other)?, url, network: Network::shared()? };
    let object = patiently(FIRST_CONTACT, || server.network.wait(server.open()))?;
    Ok(Page { name, identity, object })
}

/// On a server that gives ranges.
struct Ranged {
    server: Server,
    size: u64,
    version: String,
}

impl Ranged {
    async fn get(&self, range: &Range<u64>) -> Result<Bytes, Failure> {
        let Server { client, url, .. } = &self.server;
        let mut request = client.get(url.clone()).header(RANGE, format!("bytes={}-{}", range.start, range.end - 1));
        // A date or a weak tag never matches, so those are only compared with the answer's.
        if self.version.starts_with('"') {
            request = request.header(IF_MATCH, &self.version);
        }
        let response = request.send().await?;
        let is_whole = response.status() == StatusCode::OK && *range == (0..self.size);
        if !response.status().is_success() && response.status() != StatusCode::RANGE_NOT_SATISFIABLE {
            return Err(refusal(response.status()));
        }
        let is_wanted = is_whole || start_and_size(&response) == Some((range.start, self.size));
        if !is_wanted || version(&response) != self.version {
            return Err(Failure::Lasting(replaced()));
        }
        let bytes = response.bytes().await?;
        match bytes.len() as u64 == range.end - range.start {
            true => Ok(bytes),
            false => Err(Failure::Passing(io::Error::other("the server's answer has the wrong length"))),
        }
    }
}

impl Object for Ranged {
    fn size(&self) -> u64 {
        self.size
    }

    fn version(&self) -> String {
        self.version.clone()
    }

    fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        patiently(PATIENCE, || self.server.network.wait(self.get(&range)))
    }
}

/// A temporary copy, from a server that gives only whole files.
struct Downloaded {
    file: File,
    size: u64,
    version: String,
}

impl Object for Downloaded {
    fn size(&self) -> u64 {
        self.size
    }

    fn version(&self) -> String {
        self.version.clone()
    }

    fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        read_exactly(&self.file, range.start, (range.end - range.start) as usize).map(Into::into)
    }
}
