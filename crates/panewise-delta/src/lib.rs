//! An internal part of Panewise, with no stable API: what `delta_kernel` says of a Delta table.
//!
//! The kernel's engine is generic, so it is compiled in the crate that calls it. It never sees a table's rows. In a
//! crate of its own it can be built without optimisation, which is much quicker.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow_schema::Schema;
use bytes::Bytes;
use delta_kernel::engine::arrow_conversion::TryFromKernel;
pub use delta_kernel::scan::state::ScanFile;
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::{Engine, KernelResult, KernelResultIteratorStatic, Snapshot, SnapshotRef};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use object_store::ObjectStore;
use tokio::runtime::Handle;
use url::Url;

/// Why a table cannot be read.
pub type Failure = Box<dyn std::error::Error>;

/// A table at its latest version.
pub struct Table {
    engine: Box<dyn Engine>,
    snapshot: SnapshotRef,
}

impl Table {
    /// Reads the log under `root`. The requests run on `runtime`.
    pub fn open(root: &Url, store: Arc<dyn ObjectStore>, runtime: Handle) -> Result<Self, Failure> {
        let executor = Arc::new(TokioMultiThreadExecutor::new(runtime));
        let engine = Box::new(DefaultEngineBuilder::new(store).with_task_executor(executor).build());
        let snapshot = Snapshot::builder_for(root).build(&*engine)?;
        if snapshot.table_configuration().column_mapping_mode() != ColumnMappingMode::None {
            return Err("it uses column mapping, which is not supported; copy it to a table without".into());
        }
        Ok(Self { engine, snapshot })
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

    /// The columns whose values are in the log, and not in the files.
    pub fn partition_columns(&self) -> &[String] {
        self.snapshot.table_configuration().logical_partition_columns()
    }

    /// Its data files. `on_file` is called as each is found.
    pub fn files(&self, on_file: &dyn Fn()) -> Result<Vec<ScanFile>, Failure> {
        let mut files = vec![];
        for metadata in self.snapshot.clone().scan_builder().build()?.scan_metadata(&*self.engine)? {
            for file in metadata?.visit_scan_files(vec![], Vec::<ScanFile>::push)? {
                if file.dv_info.has_vector() {
                    let cure = "apply them with REORG TABLE … APPLY (PURGE)";
                    return Err(format!("it has deletion vectors, which are not supported; {cure}").into());
                }
                on_file();
                files.push(file);
            }
        }
        Ok(files)
    }

    /// The text of each of these commits. It fails if the log no longer has one.
    pub fn commits(&self, versions: RangeInclusive<u64>) -> KernelResult<KernelResultIteratorStatic<Bytes>> {
        let commit = |version| Ok((self.snapshot.table_root().join(&format!("_delta_log/{version:020}.json"))?, None));
        self.engine.storage_handler().read_files(versions.map(commit).collect::<KernelResult<_>>()?)
    }
}
