//! Objects behind `s3://` and `https://`. Only `http`, `network`, `s3` and `transport` need the feature `remote`.

#[cfg(feature = "delta")]
pub(crate) mod delta;
#[cfg(feature = "remote")]
mod http;
#[cfg(feature = "remote")]
pub(crate) mod network;
#[cfg(feature = "remote")]
pub(crate) mod s3;
mod seam;
#[cfg(feature = "remote")]
mod transport;
mod urls;

#[cfg(not(feature = "remote"))]
pub(crate) use absent::{bucket, open_http};
#[cfg(feature = "remote")]
pub(crate) use http::open as open_http;
#[cfg(feature = "remote")]
pub(crate) use s3::bucket;
#[cfg(test)]
pub(crate) use seam::Visit;
pub(crate) use seam::{Bucket, Object, check_key};
pub(crate) use urls::{Address, is_topic, without_secrets};

#[cfg(not(feature = "remote"))]
mod absent {
    use std::io;
    use std::sync::Arc;

    use super::seam::{Bucket, Page};

    const LEFT_OUT: &str = "this build cannot reach URLs; build it with the cargo feature remote, or use local files";

    pub(crate) fn bucket(_site: &str) -> io::Result<Arc<dyn Bucket>> {
        Err(io::Error::other(LEFT_OUT))
    }

    pub(crate) fn open_http(_url: &str) -> io::Result<Page> {
        Err(io::Error::other(LEFT_OUT))
    }
}
