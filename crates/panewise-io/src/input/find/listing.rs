//! All the files of a source, in the order in which they are read.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use arrow::datatypes::Field;
use panewise_core::internal::{Rules, message};

use super::choose::chosen;
use super::entry::{DeltaTable, Entry, Finds, Found, Search};
use super::order::natural_order;
use super::{bucket, local};
use crate::error::refuse;
use crate::input::location::{Location, Stream};
use crate::input::source::Source;
use crate::remote::{self, Address, without_secrets};
use crate::{Error, Result};

#[derive(Default)]
pub(crate) struct Listing {
    /// Those of probes come last.
    pub entries: Vec<Entry>,
    pub tables: Vec<DeltaTable>,
    /// The columns that those say they have, among the events and among the probes.
    pub declared: [Vec<Field>; 2],
    /// The paths, globs and URLs that were searched, without their labels.
    pub arguments: Vec<OsString>,
    /// Whether files that an earlier run has read were taken out.
    pub is_partial: bool,
}

impl Listing {
    pub fn of(source: &Source, search: &Search<'_>) -> Result<Self> {
        if [&source.paths, &source.probes].iter().all(|paths| paths.iter().any(|path| path == "-")) {
            refuse!("standard input cannot give both the events and the probes; tell them apart in it with --at");
        }
        let mut listing = Self::default();
        // For each entry, whether its argument has any partitions to choose among.
        let mut has_choice = vec![];
        let events = source.paths.iter().map(|path| (path, false));
        for (argument, is_probe) in events.chain(source.probes.iter().map(|path| (path, true))) {
            let (label, argument) = split_label(argument, Path::new(""));
            let Finds { mut groups, tables } = find(&argument, search)?;
            listing.arguments.push(argument);
            groups.sort_by(|(a, _), (b, _)| natural_order(a, b));
            groups.dedup_by(|(a, _), (b, _)| a == b);
            let entries = groups.into_iter().flat_map(|(_, entries)| entries);
            listing.entries.extend(entries.map(|entry| Entry { label: label.clone(), is_probe, ..entry }));
            let is_partitioned = listing.entries[has_choice.len()..].iter().any(|entry| !entry.partitions.is_empty());
            has_choice.resize(listing.entries.len(), is_partitioned);
            let declared = tables.iter().flat_map(|table| &table.columns).map(|field| Field::clone(field));
            listing.declared[usize::from(is_probe)].extend(declared);
            listing.tables.extend(tables);
        }
        if let Some(condition) = &source.partitions {
            listing.choose(condition, source, &has_choice)?;
        }
        Ok(listing)
    }

    /// The files that `are_chosen`, to be opened by themselves.
    pub fn only(&self, are_chosen: &[bool]) -> Self {
        let chosen = self.entries.iter().zip(are_chosen).filter(|(_, is_chosen)| **is_chosen);
        Self {
            entries: chosen.filter_map(|(entry, _)| entry.again()).collect(),
            declared: self.declared.clone(),
            is_partial: are_chosen.contains(&false),
            ..Self::default()
        }
    }

    /// Whether it is one pipe, or topics alone. A checkpoint then has no files to recognise.
    pub fn is_stream(&self) -> bool {
        match &self.entries[..] {
            [] => false,
            [Entry { found: Found::Pipe(_), .. }] => true,
            entries => entries.iter().all(|entry| matches!(entry.found, Found::Topic)),
        }
    }

    /// Applies `condition` to each side whose folders have all of its columns.
    fn choose(&mut self, condition: &str, source: &Source, has_choice: &[bool]) -> Result<()> {
        let stated = source.stated_types()?;
        let rules = Rules::default().with_stated_text(&source.stated_text()?);
        let mut are_kept = vec![true; self.entries.len()];
        let mut refusal =
            message!("--partitions chooses among name=value folders, and the input has none; use --where for rows");
        let mut has_chosen = false;
        for (is_probe, declared) in [(true, &self.declared[1]), (false, &self.declared[0])] {
            let is_candidate = |index: &usize| has_choice[*index] && self.entries[*index].is_probe == is_probe;
            let indices: Vec<_> = (0..self.entries.len()).filter(is_candidate).collect();
            let candidates: Vec<_> = indices.iter().map(|&index| &self.entries[index]).collect();
            let Some(first) = candidates.first() else { continue };
            let stated = stated.iter().rev().map(|(name, kind)| Field::new(name, kind.clone(), true));
            let typed: Vec<_> = stated.chain(declared.iter().cloned()).collect();
            let answers = match chosen(condition, &candidates, &typed, &rules) {
                Err(Error::Options(lack)) if lack.has_unknown_column() => {
                    refusal = lack;
                    continue;
                }
                answers => answers?,
            };
            if !answers.contains(&true) {
                let detail = format!("it chooses no folder, of which the first has {}; check it", first.name);
                return Err(Error::of_option(message!("--partitions"), detail));
            }
            has_chosen = true;
            for (index, is_kept) in indices.into_iter().zip(answers) {
                are_kept[index] = is_kept;
            }
        }
        if !has_chosen {
            refuse!("{refusal}");
        }
        let mut are_kept = are_kept.into_iter();
        self.entries.retain(|_| are_kept.next() == Some(true));
        Ok(())
    }
}

/// The label of an input, if it has one, and its path, which is relative to `folder`. `day=1/part.parquet` is a path if
/// there is such a path, and otherwise a label and a path.
///
/// ```
/// let (label, path) = panewise_io::split_label("nyse=trades.csv".as_ref(), "jobs".as_ref());
/// assert_eq!((label.as_deref(), path.to_str()), (Some("nyse"), Some("trades.csv")));
/// ```
pub fn split_label(argument: &OsStr, folder: &Path) -> (Option<String>, OsString) {
    let text = argument.to_string_lossy();
    let is_label = |label: &str| !label.is_empty() && label.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    let whole = folder.join(argument);
    let exists =
        || whole.exists() || glob::glob(&whole.to_string_lossy()).is_ok_and(|mut paths| paths.next().is_some());
    match text.split_once('=').filter(|(label, _)| is_label(label) && !exists()) {
        Some((label, path)) => (Some(label.into()), path.into()),
        None => (None, argument.into()),
    }
}

fn find(argument: &OsStr, search: &Search<'_>) -> Result<Finds> {
    let text = argument.to_string_lossy();
    let shown = without_secrets(&text);
    let failed = |error: std::io::Error| Error::reading(&shown, &error);
    let mut finds = Finds::default();
    match Address::of(&text) {
        Address::Local if text == "-" => {
            finds.add_file("standard input".into(), Found::Pipe(Stream::spawn(std::io::stdin()).map_err(failed)?));
        }
        Address::Local => finds = local::find(argument.as_ref(), search)?,
        Address::S3 { site, key } => finds = bucket::find(site, key, search)?,
        Address::Http => {
            let page = remote::open_http(&text).map_err(failed)?;
            let entry = Entry::new(page.name, Found::Stored(Location::Remote(page.object)));
            finds.groups.push((entry.name.clone(), vec![Entry { identity: Some(page.identity), ..entry }]));
        }
        Address::Kafka if shown != text => {
            refuse!("{shown} was given with a user or a query, which a topic does not take; use --kafka-config")
        }
        Address::Kafka => finds.add_file(shown.clone(), Found::Topic),
        Address::Other { scheme } => refuse!(
            "{scheme}:// is not supported; give a path, a signed https:// URL, or s3:// with AWS_ENDPOINT for a store that speaks S3"
        ),
    }
    if finds.groups.is_empty() {
        let advice = "there are no files here; check the path (names that begin with _ or . are passed over)";
        return Err(Error::input(&shown, advice));
    }
    Ok(finds)
}
