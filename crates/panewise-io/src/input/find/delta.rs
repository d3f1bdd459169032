//! The files of a Delta table, as its log gives them. Our own reader reads them.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use hashbrown::HashSet;
use object_store::local::LocalFileSystem;
use panewise_delta::{Failure, ScanFile, Table};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::Url;

use super::entry::{DeltaTable, Entry, Finds, Found, Search, Standing};
use super::order::natural_order;
use crate::input::location::Location;
use crate::layout::partitions;
use crate::remote::Address;
use crate::remote::network::Network;
use crate::remote::s3::{S3, plain_message};
use crate::{Error, Result};

/// A data file, as the log adds or removes it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LoggedFile {
    /// A URL, usually relative to the table's root.
    path: String,
    #[serde(default)]
    size: Option<u64>,
    #[serde(default)]
    modification_time: i64,
    #[serde(default)]
    partition_values: Option<HashMap<String, Option<String>>>,
    /// False if its rows only move between files, as in a compaction.
    data_change: bool,
}

impl From<ScanFile> for LoggedFile {
    fn from(file: ScanFile) -> Self {
        let partition_values = file.partition_values.into_iter().map(|(name, value)| (name, Some(value)));
        Self {
            path: file.path,
            size: file.size.try_into().ok(),
            modification_time: file.modification_time,
            partition_values: Some(partition_values.collect()),
            data_change: true,
        }
    }
}

/// One line of a commit.
#[derive(Deserialize)]
struct Action {
    add: Option<LoggedFile>,
    remove: Option<LoggedFile>,
}

fn decoded(path: &str) -> String {
    percent_decode_str(path).decode_utf8_lossy().into()
}

struct Log {
    /// As the user gave it, without a last slash.
    root: String,
    url: Url,
    bucket: Option<S3>,
    table: Table,
    /// The table's requests run on it.
    _network: Arc<Network>,
}

pub(super) fn read(root: &str, search: &Search<'_>, finds: &mut Finds) -> Result<()> {
    let read = std::panic::AssertUnwindSafe(|| Log::open(root.trim_end_matches('/'))?.files(search));
    let outcome = std::panic::catch_unwind(read).unwrap_or_else(|_| Err("its log is damaged".into()));
    let failed = |error: Failure| {
        Error::input(root, format_args!("the Delta table cannot be read: {}", plain_message(&error.to_string())))
    };
    let (table, entries) = outcome.map_err(failed)?;
    finds.groups.push((root.into(), entries));
    finds.tables.push(table);
    Ok(())
}

impl Log {
    fn open(root: &str) -> Result<Self, Failure> {
        let (url, bucket) = match Address::of(root) {
            Address::S3 { site, key } => {
                let mut url = Url::parse(site)?;
                let names = key.split('/').filter(|name| !name.is_empty());
                url.path_segments_mut().map_err(|()| "it has no bucket")?.extend(names).push("");
                (url, Some(S3::open(site)?))
            }
            _ => (Url::from_directory_path(Path::new(root).canonicalize()?).map_err(|()| "it is no folder")?, None),
        };
        let store = bucket.as_ref().map_or(Arc::new(LocalFileSystem::new()) as _, S3::store);
        let network = Network::shared()?;
        let table = Table::open(&url, store, network.handle().clone())?;
        Ok(Self { root: root.into(), url, bucket, table, _network: network })
    }

    /// The files that these commits appended, even if they have been compacted since. `None` if a commit
    /// rewrote rows, or the log no longer has it.
    fn appended(&self, versions: RangeInclusive<u64>) -> Option<Vec<LoggedFile>> {
        let mut appended = HashMap::new();
        for bytes in self.table.commits(versions).ok()? {
            let actions: Result<Vec<Action>, _> =
                serde_json::Deserializer::from_slice(&bytes.ok()?).into_iter().collect();
            let (added, removed): (Vec<_>, Vec<_>) =
                actions.ok()?.into_iter().map(|each| (each.add, each.remove)).unzip();
            let changing = |files: Vec<Option<LoggedFile>>| files.into_iter().flatten().filter(|file| file.data_change);
            let removed: Vec<_> = changing(removed).collect();
            for file in changing(added) {
                removed.is_empty().then(|| appended.insert(decoded(&file.path), file))?;
            }
            removed.iter().for_each(|file| drop(appended.remove(&decoded(&file.path))));
        }
        Some(appended.into_values().collect())
    }

    fn entry(&self, file: LoggedFile, standing: Standing) -> Result<Entry, Failure> {
        let url = self.url.join(&file.path)?;
        let location = match &self.bucket {
            Some(bucket) if url.host() == self.url.host() => {
                let size = file.size.ok_or("its log lacks the size of a file")?;
                Location::Remote(bucket.immutable(decoded(url.path()).trim_start_matches('/'), size)?)
            }
            None if let Ok(path) = url.to_file_path() => Location::file(path),
            _ => return Err("it is a shallow clone with files in another store, which is not supported".into()),
        };
        let mut values = file.partition_values.unwrap_or_default();
        // The protocol writes a null as empty text, or leaves it out.
        let constant = |name: &String| (name.clone(), values.remove(name).flatten().filter(|value| !value.is_empty()));
        let own = self.table.partition_columns().iter().map(constant);
        Ok(Entry {
            identity: Some(self.identity(&file.path)),
            partitions: partitions(&format!("{}/", self.root)).into_iter().chain(own).collect(),
            standing,
            ..Entry::new(format!("{}/{}", self.root, decoded(&file.path)), Found::Stored(location))
        })
    }

    /// A table keeps its id when it is moved, and never changes a file.
    fn identity(&self, path: &str) -> String {
        format!("{}{}/{}", DeltaTable::SCHEME, self.table.id(), decoded(path))
    }

    fn files(&self, search: &Search<'_>) -> Result<(DeltaTable, Vec<Entry>), Failure> {
        let current = self.table.files(search.on_file)?;
        let table = DeltaTable {
            id: self.table.id().into(),
            version: self.table.version(),
            columns: self.table.schema()?.fields,
            files: current.iter().map(|file| self.identity(&file.path)).collect(),
        };
        let read = search.versions.get(&table.id).filter(|read| **read <= table.version);
        let appended = read.and_then(|read| self.appended(read + 1..=table.version));
        let others = if appended.is_some() { Standing::Repeated } else { Standing::Unknown };
        let files = appended.into_iter().flatten().map(|file| (file, Standing::Appended));
        let mut seen = HashSet::new();
        let mut entries = vec![];
        for (file, standing) in files.chain(current.into_iter().map(|file| (file.into(), others))) {
            if seen.insert(decoded(&file.path)) {
                let written = file.modification_time;
                let entry = self.entry(file, standing)?;
                let values: Vec<_> = entry.partitions.iter().map(|(_, value)| value.as_deref().unwrap_or("")).collect();
                entries.push((values.join("/"), written, entry));
            }
        }
        // The names of files are random, so within a partition they go in the order in which they were written.
        entries.sort_by(|a, b| {
            natural_order(&a.0, &b.0).then(a.1.cmp(&b.1)).then_with(|| natural_order(&a.2.name, &b.2.name))
        });
        Ok((table, entries.into_iter().map(|(.., entry)| entry).collect()))
    }
}
