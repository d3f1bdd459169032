//! The files of a Delta table, as its log gives them. Our own reader reads them.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::Schema;
use delta_kernel::engine::arrow_conversion::TryFromKernel;
use delta_kernel::scan::state::ScanFile;
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::{Engine, Snapshot, SnapshotRef};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use hashbrown::HashSet;
use object_store::local::LocalFileSystem;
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

type Failure = Box<dyn std::error::Error>;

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
    engine: Box<dyn Engine>,
    snapshot: SnapshotRef,
    /// The engine's requests run on it.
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
        let executor = Arc::new(TokioMultiThreadExecutor::new(network.handle().clone()));
        let engine = Box::new(DefaultEngineBuilder::new(store).with_task_executor(executor).build());
        let snapshot = Snapshot::builder_for(&url).build(&*engine)?;
        if snapshot.table_configuration().column_mapping_mode() != ColumnMappingMode::None {
            return Err("it uses column mapping, which is not supported; copy it to a table without".into());
        }
        Ok(Self { root: root.into(), url, bucket, engine, snapshot, _network: network })
    }

    fn id(&self) -> &str {
        self.snapshot.table_configuration().metadata().id()
    }

    /// The files of the latest version.
    fn current(&self, search: &Search<'_>) -> Result<Vec<LoggedFile>, Failure> {
        let mut files = vec![];
        for metadata in self.snapshot.clone().scan_builder().build()?.scan_metadata(&*self.engine)? {
            for file in metadata?.visit_scan_files(vec![], Vec::<ScanFile>::push)? {
                if file.dv_info.has_vector() {
                    let cure = "apply them with REORG TABLE … APPLY (PURGE)";
                    return Err(format!("it has deletion vectors, which are not supported; {cure}").into());
                }
                (search.on_file)();
                files.push(LoggedFile {
                    path: file.path,
                    size: Some(file.size.try_into()?),
                    modification_time: file.modification_time,
                    partition_values: Some(
                        file.partition_values.into_iter().map(|(name, value)| (name, Some(value))).collect(),
                    ),
                    data_change: true,
                });
            }
        }
        Ok(files)
    }

    /// The files that these commits appended, even if they have been compacted since. `None` if a commit
    /// rewrote rows, or the log no longer has it.
    fn appended(&self, versions: RangeInclusive<u64>) -> Option<Vec<LoggedFile>> {
        let commit = |version| Some((self.url.join(&format!("_delta_log/{version:020}.json")).ok()?, None));
        let mut appended = HashMap::new();
        for bytes in self.engine.storage_handler().read_files(versions.map(commit).collect::<Option<_>>()?).ok()? {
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
        let own = self.snapshot.table_configuration().logical_partition_columns().iter().map(constant);
        Ok(Entry {
            identity: Some(self.identity(&file.path)),
            partitions: partitions(&format!("{}/", self.root)).into_iter().chain(own).collect(),
            standing,
            ..Entry::new(format!("{}/{}", self.root, decoded(&file.path)), Found::Stored(location))
        })
    }

    /// A table keeps its id when it is moved, and never changes a file.
    fn identity(&self, path: &str) -> String {
        format!("{}{}/{}", DeltaTable::SCHEME, self.id(), decoded(path))
    }

    fn files(&self, search: &Search<'_>) -> Result<(DeltaTable, Vec<Entry>), Failure> {
        let current = self.current(search)?;
        let table = DeltaTable {
            id: self.id().into(),
            version: self.snapshot.version(),
            columns: Schema::try_from_kernel(self.snapshot.schema().as_ref())?.fields,
            files: current.iter().map(|file| self.identity(&file.path)).collect(),
        };
        let read = search.versions.get(&table.id).filter(|read| **read <= table.version);
        let appended = read.and_then(|read| self.appended(read + 1..=table.version));
        let others = if appended.is_some() { Standing::Repeated } else { Standing::Unknown };
        let files = appended.into_iter().flatten().map(|file| (file, Standing::Appended));
        let mut seen = HashSet::new();
        let mut entries = vec![];
        for (file, standing) in files.chain(current.into_iter().map(|file| (file, others))) {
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
