//! A file behind an HTTP URL. Only GET is used, because a presigned URL allows nothing else.

use std::error::Error;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{
    ACCEPT_ENCODING, CONTENT_RANGE, ETAG, HeaderMap, HeaderName, HeaderValue, IF_MATCH, LAST_MODIFIED, RANGE,
};
use reqwest::{Client, Response, StatusCode};
use twox_hash::XxHash3_128;
use url::{Position, Url};

use super::network::{LONGEST_SILENCE, Network, PATIENCE, Pauses, replaced};
use super::seam::{Object, Page};
use crate::disk::read_exactly;
use crate::error::Unanswered;

/// A server that has never answered is more likely misspelt than busy.
const FIRST_CONTACT: Duration = Duration::from_secs(1);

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
    let mut pauses = Pauses::default();
    loop {
        let (error, patience) = match attempt() {
            Ok(value) => return Ok(value),
            Err(Failure::Unreached(error)) => (error, unreached),
            Err(Failure::Passing(error)) => (error, PATIENCE),
            Err(Failure::Lasting(error)) => return Err(error),
        };
        std::thread::sleep(pauses.next(patience).ok_or_else(|| io::Error::other(Unanswered(error.to_string())))?);
    }
}

fn header(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

fn version(response: &Response) -> String {
    header(response, ETAG).or(header(response, LAST_MODIFIED)).unwrap_or_default().into()
}

/// Where a partial answer starts, and the size of the whole file if the server tells it.
fn start_and_size(response: &Response) -> Option<(u64, Option<u64>)> {
    let (range, size) = header(response, CONTENT_RANGE)?.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, size.parse().ok()))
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
            (StatusCode::PARTIAL_CONTENT, Some((_, Some(size)))) => {
                let version = version(&response);
                return Ok(Arc::new(Ranged { server: self.clone(), size, version, whole: Mutex::default() }));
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
        Ok(Arc::new(Downloaded::of(response).await?))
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
        // Without this a server may compress, and its ranges would be those of other bytes.
        .default_headers(HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_static("identity"))]))
        .connect_timeout(LONGEST_SILENCE)
        .read_timeout(LONGEST_SILENCE);
    let server = Server { client: client.build().map_err(io::Error::other)?, url, network: Network::shared()? };
    let object = patiently(FIRST_CONTACT, || server.network.wait(server.open()))?;
    Ok(Page { name, identity, object })
}

/// On a server that gave a range. It may still answer any request with less than was asked for, or with the whole.
struct Ranged {
    server: Server,
    size: u64,
    version: String,
    /// Once the whole has come, no more requests are made.
    whole: Mutex<Option<Arc<Downloaded>>>,
}

impl Ranged {
    fn whole(&self) -> Option<Arc<Downloaded>> {
        self.whole.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The first bytes of `range`, and at least one.
    async fn get(&self, range: Range<u64>) -> Result<Bytes, Failure> {
        if let Some(whole) = self.whole() {
            return whole.read(range).map_err(Failure::Lasting);
        }
        let Server { client, url, .. } = &self.server;
        let mut request = client.get(url.clone()).header(RANGE, format!("bytes={}-{}", range.start, range.end - 1));
        // A date or a weak tag never matches, so those are only compared with the answer's.
        if self.version.starts_with('"') {
            request = request.header(IF_MATCH, &self.version);
        }
        let response = request.send().await?;
        match response.status() {
            StatusCode::OK | StatusCode::PARTIAL_CONTENT if version(&response) != self.version => {
                Err(Failure::Lasting(replaced()))
            }
            StatusCode::OK => self.keep_whole(response).await?.read(range).map_err(Failure::Lasting),
            StatusCode::PARTIAL_CONTENT => self.part_of(response, range).await,
            StatusCode::RANGE_NOT_SATISFIABLE => Err(Failure::Lasting(replaced())),
            status => Err(refusal(status)),
        }
    }

    async fn keep_whole(&self, response: Response) -> Result<Arc<Downloaded>, Failure> {
        let whole = Arc::new(Downloaded::of(response).await?);
        if whole.size != self.size {
            return Err(Failure::Lasting(replaced()));
        }
        *self.whole.lock().unwrap_or_else(PoisonError::into_inner) = Some(whole.clone());
        Ok(whole)
    }

    async fn part_of(&self, response: Response, range: Range<u64>) -> Result<Bytes, Failure> {
        let misplaced =
            || Failure::Passing(io::Error::other("the server answered with other bytes than were asked for"));
        let (start, size) = start_and_size(&response).ok_or_else(misplaced)?;
        if size.is_some_and(|size| size != self.size) {
            return Err(Failure::Lasting(replaced()));
        }
        let bytes = response.bytes().await?;
        let end = range.end.min(start.saturating_add(bytes.len() as u64));
        if !(start..end).contains(&range.start) {
            return Err(misplaced());
        }
        Ok(bytes.slice((range.start - start) as usize..(end - start) as usize))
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
        let mut pieces = vec![];
        let mut start = range.start;
        while start < range.end {
            let piece = patiently(PATIENCE, || self.server.network.wait(self.get(start..range.end)))?;
            start += piece.len() as u64;
            pieces.push(piece);
        }
        Ok(if let [only] = &pieces[..] { only.clone() } else { pieces.concat().into() })
    }
}

/// A temporary copy, from a server that gives only whole files.
struct Downloaded {
    file: File,
    size: u64,
    version: String,
}

impl Downloaded {
    async fn of(mut response: Response) -> Result<Self, Failure> {
        let no_room = |error| Failure::Lasting(io::Error::other(format!("it cannot be saved: {error}; set TMPDIR")));
        let mut copy = Self { file: tempfile::tempfile().map_err(no_room)?, size: 0, version: version(&response) };
        while let Some(bytes) = response.chunk().await? {
            copy.file.write_all(&bytes).map_err(no_room)?;
            copy.size += bytes.len() as u64;
        }
        Ok(copy)
    }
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
