//! The files that a Spark stream has committed. Its folder also has those of batches that failed and ran again.
//!
//! `_spark_metadata` has a file for each batch, named by its number. Every so often one is named `N.compact`, and
//! has the entries of all batches up to its own. Each has the line `v1`, and then a line of JSON for each data file.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::ControlFlow;

use hashbrown::HashMap;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use walkdir::WalkDir;

use super::entry::{Finds, Found, Search};
use crate::input::location::Location;
use crate::layout::{TableFormat, below};
use crate::remote::{self, Address};
use crate::{Error, Result};

#[derive(Deserialize)]
struct LoggedFile {
    /// A full URL, which is no longer true once the folder has been moved.
    path: String,
    action: String,
}

/// By their paths below the root.
type Files = HashMap<String, Location>;

pub(super) fn read(root: &str, search: &Search<'_>, finds: &mut Finds) -> Result<()> {
    let root = root.trim_end_matches('/');
    let failed = |error| Error::input(root, format_args!("the log of this Spark stream cannot be read: {error}"));
    let files = files_below(root, search).map_err(failed)?;
    for url in committed(&files).map_err(failed)? {
        let path = percent_decode_str(&url).decode_utf8_lossy();
        let mut endings = path.match_indices('/').map(|(slash, _)| &path[slash + 1..]);
        let Some((name, location)) = endings.find_map(|ending| files.get_key_value(ending)) else {
            let cure = "restore it, or copy the files that count to another folder";
            return Err(Error::input(
                root,
                format_args!("the log of this Spark stream has {path}, which is not there; {cure}"),
            ));
        };
        finds.add_file(format!("{root}/{name}"), Found::Stored(location.clone()));
    }
    Ok(())
}

fn files_below(root: &str, search: &Search<'_>) -> io::Result<Files> {
    let mut files = Files::new();
    if let Address::S3 { site, key: folder } = Address::of(root) {
        remote::bucket(site)?.list(folder, &mut |key, object| {
            files.insert(below(folder, key).into(), Location::Remote(object));
            ControlFlow::Continue(())
        })?;
        return Ok(files);
    }
    for entry in WalkDir::new(root).follow_links(true) {
        let path = entry?.into_path();
        (search.on_file)();
        let name = path.strip_prefix(root).unwrap_or(&path).to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
        files.insert(name, Location::file(path));
    }
    Ok(files)
}

/// The URLs of the data files that count.
fn committed(files: &Files) -> io::Result<Vec<String>> {
    let mut batches = BTreeMap::new();
    let mut first = 0;
    for (name, location) in files {
        let Some(name) = name.strip_prefix(TableFormat::SparkStream.marker()).and_then(|name| name.strip_prefix('/'))
        else {
            continue;
        };
        let compacted = name.strip_suffix(".compact");
        let Ok(number) = compacted.unwrap_or(name).parse::<u64>() else { continue };
        if compacted.is_some() {
            first = first.max(number);
        }
        batches.insert(number, location);
    }
    let mut urls = BTreeMap::new();
    for number in first..=batches.keys().last().copied().unwrap_or(0) {
        let batch = batches.get(&number).ok_or_else(|| io::Error::other(format!("it lacks batch {number}")))?;
        let mut text = String::new();
        batch.reader()?.read_to_string(&mut text)?;
        let mut lines = text.lines();
        if lines.next() != Some("v1") {
            return Err(io::Error::other(format!("batch {number} is not of version 1")));
        }
        for line in lines {
            let file: LoggedFile = serde_json::from_str(line)?;
            urls.insert(file.path, file.action == "add");
        }
    }
    Ok(urls.into_iter().filter_map(|(url, is_added)| is_added.then_some(url)).collect())
}
