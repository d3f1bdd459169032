//! One commit to a table's log, of files that are in place already.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use arrow::array::{
    ArrayRef, BooleanArray, Int64Array, MapBuilder, MapFieldNames, RecordBatch, StringArray, StringBuilder, StructArray,
};
use arrow::datatypes::SchemaRef;
use delta_kernel::committer::FileSystemCommitter;
use delta_kernel::engine::arrow_conversion::TryFromArrow;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::expressions::ColumnName;
use delta_kernel::schema::StructType;
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::transaction::create_table::{CreateTableTransaction, create_table};
use delta_kernel::transaction::data_layout::DataLayout;
use delta_kernel::transaction::{CommitResult, Transaction, UpdateTableOperation};
use delta_kernel_default_engine::stats::collect_stats;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{Failure, Log, Table};

const ENGINE_INFO: &str = concat!("Panewise/", env!("CARGO_PKG_VERSION"));
/// The log is summed up after this many commits, so that opening a table does not slow down with its age.
const COMMITS_IN_A_CHECKPOINT: u64 = 100;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'=').remove(b'-').remove(b'_').remove(b'.');

/// A table's columns.
pub struct Shape {
    /// All of them.
    pub schema: SchemaRef,
    /// Those whose values are in the log, and not in the files.
    pub partition_columns: Vec<String>,
}

impl Shape {
    fn columns(&self) -> Result<StructType, Failure> {
        Ok(StructType::try_from_arrow(self.schema.as_ref())?)
    }
}

/// A Parquet file that a commit adds.
pub struct NewFile {
    /// Its path within the table, as a file system spells it.
    pub name: String,
    /// In bytes.
    pub size: u64,
    /// By the names of the columns, as the protocol spells them.
    pub partition_values: Vec<(String, Option<String>)>,
    /// How many it has.
    pub rows: i64,
    /// How many nulls each column has, where that is known.
    pub nulls: Vec<(String, i64)>,
    /// For some columns, values of which the least and the greatest bound all others.
    pub extremes: Option<RecordBatch>,
}

/// What a commit does.
pub struct Commit<'a> {
    /// That of the table, which is made if there is none.
    pub shape: &'a Shape,
    /// The files that come.
    pub added: Vec<NewFile>,
    /// The [`path`](crate::DataFile::path) of each file that goes.
    pub removed: HashSet<String>,
    /// The application and its version, by which [`Table::last_commit_of`] tells whether it has happened.
    pub id: (&'a str, i64),
}

impl Log {
    /// Fails if files of this `shape` cannot go into `table` or, without one, into a new table.
    pub fn check(&self, table: Option<&Table>, shape: &Shape) -> Result<(), Failure> {
        let Some(table) = table else { return self.creation(shape).map(drop) };
        let configuration = table.snapshot.table_configuration();
        let describe = |columns: &StructType, partitions: &[String]| {
            let columns: Vec<_> =
                columns.fields().map(|field| format!("{} {}", field.name(), field.data_type())).collect();
            format!("({}) partitioned by ({})", columns.join(", "), partitions.join(", "))
        };
        let own = describe(&table.snapshot.schema(), configuration.logical_partition_columns());
        let new = describe(&shape.columns()?, &shape.partition_columns);
        if own != new {
            return Err(
                format!("its columns are {own}, and the run's are {new}; remove the table, or choose another").into()
            );
        }
        if configuration.column_mapping_mode() != ColumnMappingMode::None {
            return Err("it has column mapping, which Panewise does not write; choose another table".into());
        }
        self.update(table).map(drop)
    }

    fn creation(&self, shape: &Shape) -> Result<CreateTableTransaction, Failure> {
        let mut builder = create_table(&self.root, Arc::new(shape.columns()?), ENGINE_INFO, true);
        if !shape.partition_columns.is_empty() {
            builder = builder.with_data_layout(DataLayout::partitioned(&shape.partition_columns));
        }
        Ok(builder.build(&*self.engine, Box::new(FileSystemCommitter::new()))?)
    }

    fn update(&self, table: &Table) -> Result<Transaction, Failure> {
        let builder = table.snapshot.clone().update_table(UpdateTableOperation::Write, ENGINE_INFO, true);
        Ok(builder.build(&*self.engine, Box::new(FileSystemCommitter::new()))?)
    }

    /// Commits the version after that of `table`, or the first. It is false if that version exists by now.
    pub fn commit(&self, table: Option<&Table>, commit: &Commit<'_>) -> Result<bool, Failure> {
        let Some(table) = table else { return self.finish(self.creation(commit.shape)?, commit) };
        let mut transaction = self.update(table)?;
        if !commit.removed.is_empty() {
            for entries in table.entries(&|path| commit.removed.contains(path))? {
                transaction.remove_files(entries);
            }
        }
        self.finish(transaction, commit)
    }

    fn finish<S>(&self, transaction: Transaction<S>, commit: &Commit<'_>) -> Result<bool, Failure> {
        let (application, version) = commit.id;
        let mut transaction = transaction.with_transaction_id(application.into(), version);
        let (columns, wanted) = (commit.shape.columns()?, transaction.stats_columns());
        for file in &commit.added {
            transaction.add_files(Box::new(ArrowEngineData::new(file.action(&columns, &wanted)?)));
        }
        let committed = match transaction.commit(&*self.engine)? {
            CommitResult::Committed(committed) => committed,
            CommitResult::Conflicted(_) => return Ok(false),
            CommitResult::Retryable(failed) => return Err(failed.error.into()),
        };
        let is_due = committed.commit_version() % COMMITS_IN_A_CHECKPOINT == COMMITS_IN_A_CHECKPOINT - 1;
        if let Some(snapshot) = committed.post_commit_snapshot().filter(|_| is_due) {
            // The table is whole without one.
            drop(snapshot.checkpoint(&*self.engine, None));
        }
        Ok(true)
    }
}

fn number(value: i64) -> ArrayRef {
    Arc::new(Int64Array::from(vec![value]))
}

fn record<'a>(fields: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> Result<ArrayRef, Failure> {
    Ok(Arc::new(StructArray::try_from(Vec::from_iter(fields))?))
}

impl NewFile {
    /// Its row for the kernel, with statistics of those of the `columns` that are `wanted`.
    fn action(&self, columns: &StructType, wanted: &[ColumnName]) -> Result<RecordBatch, Failure> {
        let names = MapFieldNames { entry: "key_value".into(), key: "key".into(), value: "value".into() };
        let mut partition = MapBuilder::new(Some(names), StringBuilder::new(), StringBuilder::new());
        for (name, value) in &self.partition_values {
            partition.keys().append_value(name);
            partition.values().append_option(value.as_ref());
        }
        partition.append(true)?;
        let path = utf8_percent_encode(&self.name, ESCAPED).to_string();
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis();
        Ok(RecordBatch::try_from_iter_with_nullable([
            ("path", Arc::new(StringArray::from(vec![path])) as ArrayRef, false),
            ("partitionValues", Arc::new(partition.finish()), false),
            ("size", number(self.size.try_into()?), false),
            ("modificationTime", number(now.try_into()?), false),
            ("stats", self.statistics(columns, wanted)?, true),
        ])?)
    }

    fn statistics(&self, columns: &StructType, wanted: &[ColumnName]) -> Result<ArrayRef, Failure> {
        let mut fields = vec![("numRecords", number(self.rows))];
        let nulls = self.nulls.iter().filter(|(name, _)| wanted.contains(&ColumnName::new([name])));
        let nulls: Vec<_> = nulls.map(|(name, count)| (name.as_str(), number(*count))).collect();
        if !nulls.is_empty() {
            fields.push(("nullCount", record(nulls)?));
        }
        if let Some(extremes) = &self.extremes {
            // It shortens long texts as the protocol asks.
            let collected = collect_stats(extremes, wanted, columns)?;
            let bound = |name| Some((name, collected.column_by_name(name)?.clone()));
            fields.extend(["minValues", "maxValues"].into_iter().filter_map(bound));
        }
        fields.push(("tightBounds", Arc::new(BooleanArray::from(vec![true]))));
        record(fields)
    }
}
