//! The files of a Delta table, as its log gives them. Our own reader reads them.

use std::ops::RangeInclusive;
use std::sync::Arc;

use hashbrown::HashSet;
use panewise_delta::{Action, DataFile, Failure, Table};
use percent_encoding::percent_decode_str;

use super::entry::{DeltaTable, Entry, Finds, Found, Search, Standing};
use super::history::{Files, History};
use super::order::natural_order;
use crate::input::location::Location;
use crate::input::logged::{Logged, LoggedColumns};
use crate::layout::partitions;
use crate::remote::delta::{TableSite, asking};
use crate::{Error, Result};

struct Log {
    /// As the user gave it, without a last slash.
    root: String,
    table: Table,
    columns: Arc<LoggedColumns>,
    site: TableSite,
}

pub(super) fn read(root: &str, search: &Search<'_>, finds: &mut Finds) -> Result<()> {
    let read = asking(|| Arc::new(Log::open(root.trim_end_matches('/'))?).files(search));
    let (table, entries) =
        read.map_err(|cause| Error::input(root, format_args!("the Delta table cannot be read: {cause}")))?;
    finds.groups.push((root.into(), entries));
    finds.tables.push(table);
    Ok(())
}

impl Log {
    fn open(root: &str) -> Result<Self, Failure> {
        let site = TableSite::of(root)?;
        let table = site.log.table()?.ok_or("its log has no commit")?;
        let (logical, physical) = table.stored_columns()?;
        let columns = Arc::new(LoggedColumns::new(&logical, physical, table.finds_columns_by_id()));
        Ok(Self { root: root.into(), table, columns, site })
    }

    /// `None` if the log no longer has all of these commits.
    fn history(&self, versions: RangeInclusive<u64>) -> Option<History> {
        let mut history = History::default();
        for actions in self.table.commits(versions).ok()? {
            let mut moving = Files::default();
            let mut changing = Files::default();
            for Action { file, is_added, changes_rows } in actions.ok()? {
                let files = if changes_rows { &mut changing } else { &mut moving };
                if is_added { files.added.push(file) } else { files.removed.push(file) }
            }
            history.compact(moving);
            history.change(changing);
        }
        Some(history)
    }

    /// A table never changes a file. With other rows deleted from it, it is another one.
    fn identity(&self, key: &str) -> String {
        DeltaTable::prefix(self.table.id()) + key
    }

    fn entry(self: &Arc<Self>, file: &DataFile, standing: Standing) -> Result<Entry, Failure> {
        let url = self.site.url.join(&file.path)?;
        let location = match &self.site.bucket {
            Some(bucket) if url.host() == self.site.url.host() => {
                let size = file.size.ok_or("its log lacks the size of a file")?;
                let key = percent_decode_str(url.path()).decode_utf8_lossy();
                Location::Remote(bucket.immutable(key.trim_start_matches('/'), size)?)
            }
            None if let Ok(path) = url.to_file_path() => Location::file(path),
            _ => return Err("it is a shallow clone with files in another store, which is not supported".into()),
        };
        let mut logged = Logged { columns: self.columns.clone(), deleted_rows: None };
        if let Some(vector) = file.deletion_vector.clone() {
            let log = self.clone();
            logged.deleted_rows = Some(Arc::new(move || asking(|| log.table.deleted_rows(&vector))));
        }
        Ok(Entry {
            identity: Some(self.identity(&file.key())),
            partitions: [partitions(&format!("{}/", self.root)), self.table.partition_of(file)].concat(),
            standing,
            logged: Some(logged),
            ..Entry::new(format!("{}/{}", self.root, file.name()), Found::Stored(location))
        })
    }

    fn files(self: Arc<Self>, search: &Search<'_>) -> Result<(DeltaTable, Vec<Entry>), Failure> {
        let current = self.table.files(search.on_file)?;
        let version = self.table.version();
        let read = search.versions.get(self.table.id()).filter(|read| **read <= version);
        let history = read.and_then(|read| self.history(read + 1..=version));
        let table = DeltaTable {
            id: self.table.id().into(),
            version,
            columns: self.table.schema()?.fields,
            files: current.iter().map(|file| self.identity(&file.key())).collect(),
            deleted: history.as_ref().map(|history| history.deleted().map(|key| self.identity(key)).collect()),
        };
        let mut files = vec![];
        match history.as_ref().and_then(|history| Some((history, history.appended()?))) {
            Some((history, appended)) => {
                files.extend(appended.map(|file| (file, Standing::Appended)));
                for file in &current {
                    let sources = history.sources(file).map(|key| self.identity(key)).collect();
                    files.push((file, Standing::Repeated { sources }));
                }
            }
            None => files.extend(current.iter().map(|file| (file, Standing::Unknown))),
        }
        let mut seen = HashSet::new();
        let mut entries = vec![];
        for (file, standing) in files.into_iter().filter(|(file, _)| seen.insert(file.key())) {
            let entry = self.entry(file, standing)?;
            let values: Vec<_> = entry.partitions.iter().map(|(_, value)| value.as_deref().unwrap_or("")).collect();
            entries.push((values.join("/"), file.modification_time, entry));
        }
        // The names of files are random, so within a partition they go in the order in which they were written.
        entries.sort_by(|a, b| {
            natural_order(&a.0, &b.0).then(a.1.cmp(&b.1)).then_with(|| natural_order(&a.2.name, &b.2.name))
        });
        Ok((table, entries.into_iter().map(|(.., entry)| entry).collect()))
    }
}
