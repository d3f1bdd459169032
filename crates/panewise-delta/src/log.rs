//! The place of a table's log, whether or not there is one yet.

use std::sync::Arc;

use delta_kernel::{Engine, KernelError, Snapshot};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use object_store::ObjectStore;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use tokio::runtime::Handle;
use url::Url;

use crate::{Failure, Table};

/// The place of a table's log, whether or not there is one yet.
pub struct Log {
    pub(crate) root: Url,
    pub(crate) engine: Arc<dyn Engine>,
}

/// The kernel's engine takes a `%` in a listed path for an escape. So a root that has one is kept from it, and the
/// table seems to be all of the store.
fn without_escapes(root: &Url, store: Arc<dyn ObjectStore>) -> Result<(Url, Arc<dyn ObjectStore>), Failure> {
    if !root.path().contains("%25") {
        return Ok((root.clone(), store));
    }
    Ok((root.join("/")?, Arc::new(PrefixStore::new(store, Path::from_url_path(root.path())?))))
}

impl Log {
    /// That under `root`, which ends in a slash. The requests run on `runtime`.
    pub fn at(root: &Url, store: Arc<dyn ObjectStore>, runtime: Handle) -> Result<Self, Failure> {
        let (root, store) = without_escapes(root, store)?;
        let executor = Arc::new(TokioMultiThreadExecutor::new(runtime));
        Ok(Self { root, engine: Arc::new(DefaultEngineBuilder::new(store).with_task_executor(executor).build()) })
    }

    /// The table at its latest version, if there is one.
    pub fn table(&self) -> Result<Option<Table>, Failure> {
        match Snapshot::builder_for(&self.root).build(&*self.engine) {
            Ok(snapshot) => Table::new(self.engine.clone(), snapshot).map(Some),
            Err(KernelError::EmptyLog) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}
