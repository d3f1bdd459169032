//! A table at its latest version.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::datatypes::{Fields, Schema};
use arrow::json::ArrayWriter;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::engine::arrow_conversion::TryFromKernel;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::engine_data::FilteredEngineData;
use delta_kernel::scan::state::ScanFile;
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::{Engine, SnapshotRef};
use serde::Deserialize;

use crate::Failure;
use crate::file::{Action, DataFile, actions_in};

/// A table at its latest version.
pub struct Table {
    engine: Arc<dyn Engine>,
    pub(crate) snapshot: SnapshotRef,
    /// The logical and the physical name of each column whose values are in the log, and not in the files.
    partition_columns: Vec<(String, String)>,
}

/// What the kernel's visitor of a scan leaves out.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Scanned {
    deletion_vector: Option<DeletionVectorDescriptor>,
}

impl Table {
    pub(crate) fn new(engine: Arc<dyn Engine>, snapshot: SnapshotRef) -> Result<Self, Failure> {
        let configuration = snapshot.table_configuration();
        let schema = snapshot.schema();
        let mut partition_columns = vec![];
        for name in configuration.logical_partition_columns() {
            let field = schema.field(name).ok_or_else(|| format!("it has no column {name} to be partitioned by"))?;
            partition_columns.push((name.clone(), field.physical_name(configuration.column_mapping_mode()).into()));
        }
        Ok(Self { engine, snapshot, partition_columns })
    }

    /// What the table is known by, wherever it is moved.
    pub fn id(&self) -> &str {
        self.snapshot.table_configuration().metadata().id()
    }

    /// The number of its last commit.
    pub fn version(&self) -> u64 {
        self.snapshot.version()
    }

    /// All of its columns, those that partition it included.
    pub fn schema(&self) -> Result<Schema, Failure> {
        Ok(Schema::try_from_kernel(self.snapshot.schema().as_ref())?)
    }

    /// The columns that are in its files: as the table names them, and as the files do.
    pub fn stored_columns(&self) -> Result<(Fields, Fields), Failure> {
        let mode = self.snapshot.table_configuration().column_mapping_mode();
        let logical = self.schema()?;
        let physical = Schema::try_from_kernel(&self.snapshot.schema().make_physical(mode)?)?;
        let is_stored =
            |&index: &usize| !self.partition_columns.iter().any(|(name, _)| name == logical.field(index).name());
        let stored: Vec<_> = (0..logical.fields().len()).filter(is_stored).collect();
        Ok((logical.project(&stored)?.fields, physical.project(&stored)?.fields))
    }

    /// Whether a file's columns are known by their field ids, and not by their names.
    pub fn finds_columns_by_id(&self) -> bool {
        self.snapshot.table_configuration().column_mapping_mode() == ColumnMappingMode::Id
    }

    /// The name and the value of each column that partitions the table.
    pub fn partition_of(&self, file: &DataFile) -> Vec<(String, Option<String>)> {
        // The protocol writes a null as empty text, or leaves it out.
        let value = |physical| file.partition_values.as_ref()?.get(physical)?.clone().filter(|value| !value.is_empty());
        self.partition_columns.iter().map(|(name, physical)| (name.clone(), value(physical))).collect()
    }

    /// Its data files. `on_file` is called as each is found.
    pub fn files(&self, on_file: &dyn Fn()) -> Result<Vec<DataFile>, Failure> {
        let mut files = vec![];
        for metadata in self.snapshot.clone().scan_builder().build()?.scan_metadata(&*self.engine)? {
            let metadata = metadata?;
            let visited = metadata.visit_scan_files(vec![], Vec::<ScanFile>::push)?;
            let mut vectors = vec![];
            if visited.iter().any(|file| file.dv_info.has_vector()) {
                vectors = vectors_in(&*ArrowEngineData::try_from_engine_data(
                    metadata.scan_files.apply_selection_vector()?,
                )?)?;
            }
            let mut vectors = vectors.into_iter();
            for file in visited {
                on_file();
                let mut deletion_vector = None;
                if file.dv_info.has_vector() {
                    deletion_vector = Some(vectors.next().ok_or("a deletion vector is not described")?);
                }
                files.push(DataFile {
                    path: file.path,
                    size: file.size.try_into().ok(),
                    modification_time: file.modification_time,
                    partition_values: Some(
                        file.partition_values.into_iter().map(|(name, value)| (name, Some(value))).collect(),
                    ),
                    deletion_vector,
                });
            }
        }
        Ok(files)
    }

    /// The log's entries of the files whose paths `are_wanted`, as a transaction takes them to remove the files.
    pub(crate) fn entries(&self, are_wanted: &dyn Fn(&str) -> bool) -> Result<Vec<FilteredEngineData>, Failure> {
        let mut entries = vec![];
        for metadata in self.snapshot.clone().scan_builder().build()?.scan_metadata(&*self.engine)? {
            let metadata = metadata?;
            let files = metadata.visit_scan_files(vec![], Vec::<ScanFile>::push)?;
            let chosen = files.iter().map(|file| are_wanted(&file.path)).collect();
            entries.push(FilteredEngineData::try_new(metadata.scan_files.apply_selection_vector()?, chosen)?);
        }
        Ok(entries)
    }

    /// The version that `application` gave its last commit.
    pub fn last_commit_of(&self, application: &str) -> Result<Option<i64>, Failure> {
        Ok(self.snapshot.get_app_id_version(application, &*self.engine)?)
    }

    /// The numbers of the rows that a vector deletes, from 0 and in order.
    pub fn deleted_rows(&self, vector: &DeletionVectorDescriptor) -> Result<Vec<u64>, Failure> {
        Ok(vector.row_indexes(self.engine.storage_handler(), self.snapshot.table_root())?)
    }

    /// What each of these commits did. It fails if the log no longer has one.
    pub fn commits(
        &self,
        versions: RangeInclusive<u64>,
    ) -> Result<impl Iterator<Item = Result<Vec<Action>, Failure>>, Failure> {
        let commit = |version| Ok((self.snapshot.table_root().join(&format!("_delta_log/{version:020}.json"))?, None));
        let commits = versions.map(commit).collect::<Result<_, Failure>>()?;
        Ok(self.engine.storage_handler().read_files(commits)?.map(|commit| actions_in(&commit?)))
    }
}

/// The deletion vectors of those rows of a scan that have one. The kernel builds them only from JSON.
fn vectors_in(scanned: &ArrowEngineData) -> Result<Vec<DeletionVectorDescriptor>, Failure> {
    let rows = scanned.record_batch();
    let mut json = ArrayWriter::new(vec![]);
    json.write(&rows.project(&[rows.schema().index_of("deletionVector")?])?)?;
    json.finish()?;
    let rows: Vec<Scanned> = serde_json::from_slice(&json.into_inner())?;
    Ok(rows.into_iter().filter_map(|row| row.deletion_vector).collect())
}
