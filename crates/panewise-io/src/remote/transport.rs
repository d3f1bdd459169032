//! What lies between S3's client and the network. It times silence where the client would time a whole transfer,
//! and keeps a key that the client cannot hold from failing the listing that it is in.

use std::error::Error;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use tokio::time::{sleep, timeout};

use super::network::{LONGEST_SILENCE, PATIENCE, Pauses};

/// A server is silent while it is being sent something, so an upload has a second more for each so many bytes.
const SLOWEST_UPLOAD: usize = 32 << 10;

/// In a listing, this begins each part of a key that is empty, `.` or `..`. It is for private use, as are the
/// characters from `CONTROLS` on, which stand for the control characters.
const MARK: char = '\u{10FFFD}';
const CONTROLS: u32 = 0x10_0000;

/// The cause of a listing that the store's policy does not allow, which the client does not tell from others.
#[derive(Debug, thiserror::Error)]
#[error("listing it is not allowed (403 Forbidden) {0}")]
pub(super) struct Denied(String);

impl Denied {
    pub fn is_cause_of(error: &(dyn Error + 'static)) -> bool {
        std::iter::successors(Some(error), |&error| error.source()).any(|cause| cause.is::<Self>())
    }
}

#[derive(Debug)]
pub(super) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = ReqwestConnector::default().connect(&options.clone().with_timeout_disabled())?;
        Ok(HttpClient::new(Transport { client }))
    }
}

#[derive(Debug)]
struct Transport {
    client: HttpClient,
}

enum Failure {
    /// The server fell silent or broke off. The client would not try again, as its own patience is spent by then.
    Cut(HttpError),
    Other(HttpError),
}

impl Transport {
    /// The answer, without its body, and all of the body.
    async fn attempt(&self, request: HttpRequest) -> Result<(HttpResponse, Bytes), Failure> {
        let silent = |_| Failure::Cut(HttpError::new_boxed(HttpErrorKind::Timeout, "the server fell silent".into()));
        let sending = Duration::from_secs((request.body().content_length() / SLOWEST_UPLOAD) as u64);
        let answer = timeout(LONGEST_SILENCE + sending, self.client.execute(request)).await.map_err(silent)?;
        let (head, body) = answer.map_err(Failure::Other)?.into_parts();
        let mut body = body.bytes_stream();
        let mut chunks = vec![];
        while let Some(chunk) = timeout(LONGEST_SILENCE, body.next()).await.map_err(silent)? {
            chunks.push(chunk.map_err(Failure::Cut)?);
        }
        Ok((HttpResponse::from_parts(head, Bytes::new().into()), chunks.concat().into()))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let mut pauses = Pauses::default();
        let (answer, mut body) = loop {
            match self.attempt(request.clone()).await {
                Ok(whole) => break whole,
                Err(Failure::Cut(error)) => sleep(pauses.next(PATIENCE).ok_or(error)?).await,
                Err(Failure::Other(error)) => return Err(error),
            }
        };
        if request.uri().query().is_some_and(|query| query.contains("list-type=2")) {
            let text = String::from_utf8_lossy(&body);
            if answer.status() == 403 {
                return Err(HttpError::new(HttpErrorKind::Unknown, Denied(text.into())));
            }
            body = with_keys_marked(&text).into();
        }
        Ok(answer.map(|_| body.into()))
    }
}

fn with_keys_marked(listing: &str) -> String {
    let mut marked = String::with_capacity(listing.len());
    for piece in listing.split_inclusive("<Key>") {
        match piece.split_once("</Key>") {
            Some((key, rest)) => marked.extend([&marked_key(key), "</Key>", rest]),
            None => marked.push_str(piece),
        }
    }
    marked
}

/// `key` is as XML has it.
fn marked_key(key: &str) -> String {
    let mut plain = key.to_owned();
    for control in (0..0x20).chain([0x7F]).filter(|_| key.contains("&#")) {
        for reference in [format!("&#{control};"), format!("&#x{control:x};"), format!("&#x{control:X};")] {
            plain = plain.replace(&reference, &char::from(control).to_string());
        }
    }
    let stand_in = |c: char| char::from_u32(CONTROLS + u32::from(c)).filter(|_| c.is_ascii_control()).unwrap_or(c);
    let plain: String = plain.chars().map(stand_in).collect();
    let mark = |name: &str| if matches!(name, "" | "." | "..") { format!("{MARK}{name}") } else { name.into() };
    plain.split('/').map(mark).collect::<Vec<_>>().join("/")
}

/// The key that a listed one stands for.
pub(super) fn unmarked_key(listed: &str) -> String {
    let control = |c: char| char::from_u32(u32::from(c).checked_sub(CONTROLS)?).filter(char::is_ascii_control);
    listed.chars().filter(|c| *c != MARK).map(|c| control(c).unwrap_or(c)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_key_passes_through_the_client() {
        for (listed, key) in
            [("a/b", "a/b"), ("/a//../b/", "/a//../b/"), ("Icon&#13;", "Icon\r"), ("a&#x1;\t", "a\x01\t")]
        {
            let path = object_store::path::Path::parse(marked_key(listed));
            assert_eq!(path.ok().map(|path| unmarked_key(path.as_ref())).as_deref(), Some(key));
        }
    }
}
