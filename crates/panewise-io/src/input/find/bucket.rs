//! Objects, prefixes and globs on S3, which give the files that they would on a disk.

use panewise_core::internal::message;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::ops::ControlFlow;
use std::path::Path;

use glob::{MatchOptions, Pattern};

use super::entry::{Finds, Found, Search};
use super::tables;
use crate::input::location::Location;
use crate::layout::{TableFormat, below, folders_of, is_visible};
use crate::publish::folder_mid_commit;
use crate::remote::{self, Bucket, without_secrets};
use crate::{Error, Result};

/// Whether an object or a folder has just this name. As on a disk, it is then no glob.
fn is_literal(bucket: &dyn Bucket, key: &str) -> bool {
    let mut is_folder = false;
    // A store may refuse such a name, or its policy a listing of it.
    drop(bucket.list(key, &mut |_, _| {
        is_folder = true;
        ControlFlow::Break(())
    }));
    is_folder || bucket.find(key).is_ok_and(|object| object.is_some())
}

/// `site` is `s3://bucket`.
pub(super) fn find(site: &str, key: &str, search: &Search<'_>) -> Result<Finds> {
    let url = |key: &str| format!("{site}/{key}");
    let shown = without_secrets(&url(key));
    let failed = |error: std::io::Error| Error::reading(&shown, &error);
    let bucket = remote::bucket(site).map_err(failed)?;
    let mut finds = Finds::default();
    let key = key.trim_start_matches('/');
    let wildcard = key.find(['*', '?', '[']).filter(|_| !is_literal(&*bucket, key.trim_end_matches('/')));
    let (folder, pattern) = match wildcard {
        None => (key.trim_end_matches('/'), None),
        Some(at) => {
            let pattern = Pattern::new(key.trim_end_matches('/'));
            let pattern = pattern.map_err(|error| Error::Options(message!("{shown:?} is not a glob: {error}")))?;
            (folders_of(&key[..at]).last().unwrap_or_default(), Some(pattern))
        }
    };
    let may_be_object = pattern.is_none() && !key.is_empty() && folder == key;
    let (mut single, denied) = match may_be_object.then(|| bucket.find(key)) {
        // That is how a policy for one prefix says that an object is not there.
        Some(Err(error)) if error.kind() == ErrorKind::PermissionDenied => (None, Some(error)),
        found => (found.transpose().map_err(failed)?.flatten(), None),
    };
    // Some tools mark a folder with an empty object of its name.
    if let Some(object) = single.take_if(|object| object.size() > 0) {
        if let Some((format, root)) = TableFormat::around_key(&*bucket, key).map_err(failed)? {
            return Err(tables::inside(format, &url(root), &shown));
        }
        finds.add_file(url(key), Found::Stored(Location::Remote(object)));
        return Ok(finds);
    }
    if pattern.is_none() && TableFormat::Delta.is_at(&*bucket, folder).map_err(failed)? {
        return tables::read(TableFormat::Delta, &url(folder), search, &mut finds).map(|()| finds);
    }

    let mut objects = vec![];
    let mut roots = BTreeMap::new();
    let mut visit = |key: &str, object| {
        (search.on_file)();
        if let Some((format, root)) = TableFormat::marked_by(key).filter(|(_, root)| root.len() >= folder.len()) {
            let known = roots.entry(root.to_owned()).or_insert(format);
            *known = format.min(*known);
        }
        objects.push((key.to_owned(), object));
        ControlFlow::Continue(())
    };
    bucket.list(folder, &mut visit).map_err(failed)?;
    if let Some(error) = denied.filter(|_| objects.is_empty()) {
        return Err(failed(error));
    }
    if let Some((format, root)) = TableFormat::around_key(&*bucket, folder).map_err(failed)? {
        return Err(tables::inside(format, &url(root), &shown));
    }

    let options = MatchOptions { require_literal_separator: true, ..Default::default() };
    let is_match = |key: &str| pattern.as_ref().is_none_or(|pattern| pattern.matches_with(key, options));
    let is_chosen = |key: &str| {
        let mut enclosing = folders_of(key).filter(|above| above.len() > folder.len());
        is_visible(below(folder, key)) && (is_match(key) || enclosing.any(is_match))
    };
    let is_whole = |root: &str| is_chosen(root) && (pattern.is_none() || root != folder);
    for (root, format) in roots.iter().filter(|(root, _)| is_whole(root)) {
        tables::read(*format, &url(root), search, &mut finds)?;
    }
    for (key, _) in &objects {
        if let Some(changing) = folder_mid_commit(&*bucket, key).map_err(failed)?
            && objects.iter().any(|(other, _)| Path::new(other).starts_with(changing) && is_chosen(other))
        {
            return Err(tables::mid_commit(&url(changing)));
        }
    }
    for (key, object) in objects.into_iter().filter(|(key, object)| object.size() > 0 && is_chosen(key)) {
        match folders_of(&key).find_map(|above| roots.get_key_value(above)) {
            None => finds.add_file(url(&key), Found::Stored(Location::Remote(object))),
            Some((root, _)) if is_whole(root) => {}
            Some((root, format)) => return Err(tables::inside(*format, &url(root), &shown)),
        }
    }
    if let Some(empty) = single.filter(|_| finds.groups.is_empty()) {
        finds.add_file(url(key), Found::Stored(Location::Remote(empty)));
    }
    Ok(finds)
}
