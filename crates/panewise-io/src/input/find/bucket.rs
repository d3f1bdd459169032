//! Objects, prefixes and globs on S3, which give the files that they would on a disk.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use glob::{MatchOptions, Pattern};

use super::entry::{Finds, Found, Search};
use super::tables;
use crate::input::location::Location;
use crate::layout::{TableFormat, is_visible};
use crate::remote::{self, Bucket, without_secrets};
use crate::{Error, Result};

/// The folders above a key, outermost first, beginning with the bucket's own.
fn folders_of(key: &str) -> impl Iterator<Item = &str> {
    std::iter::once("").chain(key.match_indices('/').map(|(at, _)| &key[..at]))
}

/// What follows `folder` in `key`.
fn below<'a>(folder: &str, key: &'a str) -> &'a str {
    key.get(folder.len()..).unwrap_or_default().trim_start_matches('/')
}

/// The format of the table at `folder`, among `formats`. A folder that may not be listed is taken to be none.
fn table_at(bucket: &dyn Bucket, folder: &str, mut formats: impl Iterator<Item = TableFormat>) -> Option<TableFormat> {
    formats.find(|format| {
        let mut is_proved = false;
        let marker = format!("{folder}/{}", format.marker());
        let listed = bucket.list(marker.trim_start_matches('/'), &mut |key, _| {
            is_proved = TableFormat::marked_by(key) == Some((*format, folder));
            if is_proved { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        listed.is_ok() && is_proved
    })
}

fn table_around<'a>(bucket: &dyn Bucket, key: &'a str) -> Option<(TableFormat, &'a str)> {
    folders_of(key).filter(|_| !key.is_empty()).find_map(|root| {
        let name = below(root, key).split('/').next()?;
        let formats = TableFormat::ALL.into_iter().filter(|format| format.may_hold_data(name));
        Some((table_at(bucket, root, formats)?, root))
    })
}

/// `site` is `s3://bucket`.
pub(super) fn find(site: &str, key: &str, search: &Search<'_>) -> Result<Finds> {
    let url = |key: &str| format!("{site}/{key}");
    let shown = without_secrets(&url(key));
    let failed = |error| Error::input(&shown, error);
    let bucket = remote::bucket(site).map_err(failed)?;
    let mut finds = Finds::default();
    let (folder, pattern) = match key.find(['*', '?', '[']) {
        None => (key.trim_end_matches('/'), None),
        Some(at) => {
            let pattern = Pattern::new(key.trim_end_matches('/'));
            let pattern = pattern.map_err(|error| Error::Options(format!("{shown:?} is not a glob: {error}")))?;
            (folders_of(&key[..at]).last().unwrap_or_default(), Some(pattern))
        }
    };
    let may_be_object = pattern.is_none() && !key.is_empty() && folder == key;
    let mut single = if may_be_object { bucket.find(key).map_err(failed)? } else { None };
    // Some tools mark a folder with an empty object of its name.
    if let Some(object) = single.take_if(|object| object.size() > 0) {
        if let Some((format, root)) = table_around(&*bucket, key) {
            return Err(tables::inside(format, &url(root), &shown));
        }
        finds.add_file(url(key), Found::Stored(Location::Remote(object)));
        return Ok(finds);
    }
    if pattern.is_none() && table_at(&*bucket, folder, [TableFormat::Delta].into_iter()).is_some() {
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
    if let Some((format, root)) = table_around(&*bucket, folder) {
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
