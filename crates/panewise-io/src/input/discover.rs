//! From what the user typed to a list of inputs, in natural order.

use std::cmp::Ordering;
use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use super::location::{Location, Stream};
use super::remote::{Remote, is_url};
use crate::{Error, Result};

pub(super) enum Found {
    Stored(Location),
    Pipe(Stream),
}

pub(super) struct Entry {
    pub name: String,
    pub label: Option<String>,
    pub found: Found,
}

/// Markers and scratch files. A partition such as `_day=1` is not one.
pub(super) fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

pub(super) fn expand(argument: &OsStr) -> Result<Vec<Entry>> {
    let text = argument.to_string_lossy();
    let is_label = |label: &str| !label.is_empty() && label.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    let whole = expand_path(argument);
    // `day=1/part.parquet` is a path if there is such a path, and otherwise a label and a path.
    match (text.split_once('=').filter(|(label, _)| is_label(label)), whole) {
        (Some((label, path)), Err(_)) => Ok(expand_path(path.as_ref())?
            .into_iter()
            .map(|entry| Entry { label: Some(label.into()), ..entry })
            .collect()),
        (_, whole) => whole,
    }
}

fn expand_path(argument: &OsStr) -> Result<Vec<Entry>> {
    let (text, path) = (argument.to_string_lossy(), Path::new(argument));
    let failed = |error: std::io::Error| {
        Error::input(text.split_once('?').filter(|_| is_url(&text)).map_or(&*text, |(url, _)| url), error)
    };
    let entry = |name: String, found| Entry { name, label: None, found };
    if text == "-" {
        return Ok(vec![entry("standard input".into(), Found::Pipe(Stream::spawn(std::io::stdin()).map_err(failed)?))]);
    }
    let mut entries = vec![];
    if is_url(&text) {
        entries.extend(
            Remote::find(&text)
                .map_err(failed)?
                .into_iter()
                .map(|(name, remote)| entry(name, Found::Stored(Location::Remote(remote)))),
        );
    } else {
        let roots: Vec<PathBuf> = match path.metadata() {
            Ok(found) if !found.is_file() && !found.is_dir() => {
                return Ok(vec![entry(
                    text.to_string(),
                    Found::Pipe(File::open(path).and_then(Stream::spawn).map_err(failed)?),
                )]);
            }
            Ok(_) => vec![path.into()],
            Err(_) if text.contains(['*', '?', '[']) => matches(&text)?,
            Err(error) => return Err(failed(error)),
        };
        for root in roots {
            let walk = walkdir::WalkDir::new(root).follow_links(true).into_iter();
            for file in walk.filter_entry(|file| file.depth() == 0 || !is_hidden(&file.file_name().to_string_lossy())) {
                let file = file.map_err(|error| Error::input(&text, error))?;
                if file.file_type().is_file() {
                    entries.push(entry(
                        file.path().display().to_string(),
                        Found::Stored(Location::file(file.into_path())),
                    ));
                }
            }
        }
    }
    if entries.is_empty() {
        return Err(Error::input(
            &text,
            "there are no files here; check the path (names that begin with _ or . are passed over)",
        ));
    }
    entries.sort_by(|a, b| natural_order(&a.name, &b.name));
    entries.dedup_by(|a, b| a.name == b.name);
    Ok(entries)
}

fn matches(pattern: &str) -> Result<Vec<PathBuf>> {
    let paths = glob::glob(pattern).map_err(|error| Error::Options(format!("{pattern:?} is not a glob: {error}")))?;
    let paths = paths.collect::<Result<Vec<_>, _>>().map_err(|error| Error::input(pattern, error))?;
    // A hidden name counts only where the pattern asks for one.
    let hidden = |path: &Path| path.iter().filter(|part| is_hidden(&part.to_string_lossy()) && *part != ".").count();
    Ok(paths.into_iter().filter(|path| hidden(path) <= hidden(Path::new(pattern))).collect())
}

/// Compares runs of digits as numbers: `part-2` comes before `part-10`.
pub(super) fn natural_order(a: &str, b: &str) -> Ordering {
    fn runs(name: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
        name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|run| {
            let digits = &run[run.iter().take_while(|digit| **digit == b'0').count()..];
            if run[0].is_ascii_digit() { (b'0', digits.len(), digits) } else { (run[0], 0, run) }
        })
    }
    runs(a).cmp(runs(b)).then_with(|| a.cmp(b))
}

/// The `name=value` folders of a path.
pub(super) fn partitions(name: &str) -> Vec<(String, Option<String>)> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let folders = name
        .rsplit(['/', std::path::MAIN_SEPARATOR])
        .skip(1)
        .filter_map(|folder| folder.split_once('='))
        .filter(|(name, _)| !name.is_empty());
    let mut found: Vec<_> = folders
        .map(|(name, value)| {
            (decode(name), (!["__HIVE_DEFAULT_PARTITION__", "NULL"].contains(&value)).then(|| decode(value)))
        })
        .collect();
    found.reverse();
    found
}

/// A file's name without its folders and extensions, and its format's extension.
pub(super) fn stem_and_extension(name: &str) -> (&str, &str) {
    let file = name.rsplit(['/', std::path::MAIN_SEPARATOR]).next().unwrap_or(name);
    let file = [".gz", ".gzip", ".zst", ".zstd"].iter().find_map(|suffix| file.strip_suffix(suffix)).unwrap_or(file);
    file.rsplit_once('.').unwrap_or((file, ""))
}
