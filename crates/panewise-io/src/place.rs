//! Where a path or a URL leads, however it is spelled. Every comparison of two locations is made here.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use crate::layout::is_visible;
use crate::remote::{Address, without_secrets};

#[derive(Clone, Debug)]
pub(crate) enum Place {
    /// A full path without links.
    Local(PathBuf),
    /// An object or a prefix on S3. The key has no empty parts.
    Object { bucket: String, key: String },
    /// Any other URL, without its secrets.
    Elsewhere(String),
}

impl Place {
    /// It need not exist.
    pub fn of(path: impl AsRef<Path>) -> Self {
        let text = path.as_ref().to_string_lossy();
        match Address::of(&text) {
            Address::Local => Self::Local(resolved(path.as_ref())),
            Address::S3 { site, key } => Self::object(site.split_once("://").unwrap_or_default().1, key),
            Address::Http => Self::behind_url(&without_secrets(&text)),
            Address::Kafka | Address::Other { .. } => Self::Elsewhere(without_secrets(&text)),
        }
    }

    fn object(bucket: &str, key: &str) -> Self {
        let names: Vec<_> = key.split('/').filter(|name| !name.is_empty()).collect();
        Self::Object { bucket: bucket.into(), key: names.join("/") }
    }

    /// An HTTP URL may be another name of an object, at Amazon or at the store that the settings name.
    fn behind_url(url: &str) -> Self {
        let address = url.split_once("://").unwrap_or_default().1;
        let (host, path) = address.split_once('/').unwrap_or((address, ""));
        let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
        let mut endpoints = std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("AWS_ENDPOINT"));
        let is_endpoint = endpoints.any(|(_, endpoint)| endpoint.to_string_lossy().split('/').nth(2) == Some(host));
        let is_amazon = host.ends_with(".amazonaws.com");
        match (host.rsplit_once(".s3"), path.split_once('/')) {
            (Some((bucket, _)), _) if is_amazon => Self::object(bucket, &path),
            (_, Some((bucket, key))) if is_amazon || is_endpoint => Self::object(bucket, key),
            _ => Self::Elsewhere(url.into()),
        }
    }

    /// The path to this place from `outer`, if it lies there. It is empty if they are the same.
    pub fn below(&self, outer: &Self) -> Option<&Path> {
        match (self, outer) {
            (Self::Local(path), Self::Local(outer)) => {
                path.strip_prefix(outer).ok().or_else(|| below_other_name(path, outer))
            }
            (Self::Object { bucket, key }, Self::Object { bucket: outer_bucket, key: outer_key }) => {
                Path::new(key).strip_prefix(outer_key).ok().filter(|_| bucket.eq_ignore_ascii_case(outer_bucket))
            }
            (Self::Elsewhere(url), Self::Elsewhere(outer)) => (url == outer).then_some(Path::new("")),
            _ => None,
        }
    }

    pub fn is(&self, other: &Self) -> bool {
        self.below(other).is_some_and(|path| path.as_os_str().is_empty())
    }

    /// Whether a reader of `outer` would come to this place, or is given it.
    pub fn is_seen_in(&self, outer: &Self) -> bool {
        self.below(outer).is_some_and(is_visible)
    }

    /// What is remote is taken to exist, so that no request is needed.
    pub fn may_exist(&self) -> bool {
        match self {
            Self::Local(path) => path.exists(),
            Self::Object { .. } | Self::Elsewhere(_) => true,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Object { bucket, key } => {
                write!(f, "{}/{key}", without_secrets(&format!("s3://{bucket}/")).trim_end_matches('/'))
            }
            Self::Elsewhere(url) => url.fmt(f),
        }
    }
}

/// A second mount, or a disk that ignores case, gives one folder two full paths.
fn below_other_name<'a>(path: &'a Path, outer: &Path) -> Option<&'a Path> {
    let outer = file_id(outer)?;
    let same = path.ancestors().find(|above| file_id(above) == Some(outer))?;
    path.strip_prefix(same).ok()
}

fn file_id(path: &Path) -> Option<(u64, u64)> {
    crate::disk::file_id(&path.metadata().ok()?)
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The full path of a local file, through any links, whether or not it exists yet.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    if let Ok(found) = path.canonicalize() {
        return found;
    }
    let mut full = PathBuf::new();
    for component in std::path::absolute(path).unwrap_or_else(|_| path.into()).components() {
        if component == Component::ParentDir {
            full.pop();
        } else {
            full.push(component);
            full = full.canonicalize().unwrap_or(full);
        }
    }
    full
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_is_known_by_any_of_its_names() {
        let folder = Place::of("s3://lake.eu/a b/");
        for name in [
            "s3a://lake.eu/a b/1.csv",
            "S3://lake.eu//a b/1.csv",
            "https://lake.eu.s3.eu-west-1.amazonaws.com/a%20b/1.csv?X-Amz-Signature=1",
            "https://s3.amazonaws.com/lake.eu/a%20b/1.csv",
        ] {
            assert_eq!(Place::of(name).below(&folder), Some(Path::new("1.csv")), "{name}");
        }
        for name in ["s3://lake.eu/a bc/1.csv", "s3://lake/a b/1.csv", "https://example.com/lake.eu/a%20b/1.csv"] {
            assert_eq!(Place::of(name).below(&folder), None, "{name}");
        }
    }

    #[cfg(unix)]
    #[test]
    fn a_path_is_known_through_links_and_folders_that_are_not_there() -> std::io::Result<()> {
        let root = tempfile::tempdir()?;
        std::fs::create_dir(root.path().join("real"))?;
        std::os::unix::fs::symlink("real", root.path().join("link"))?;
        let place = |name| Place::of(root.path().join(name));
        for name in ["link/new/", "./real/./new", "none/../link/new", "real/new/deeper/.."] {
            assert!(place(name).is(&place("real/new")), "{name}");
        }
        assert!(!place("real/_hidden/new").is_seen_in(&place("link")));
        Ok(())
    }
}
