//! The native half of the Python package. `python/panewise` gives it types, defaults and docs.

mod allocator;
mod callbacks;
mod conform;
mod dolphindb;
mod engine;
mod feed;
mod frame;
mod guarded;
mod job;
mod probes;
mod request;
mod rows;
mod run;
mod settings;
mod shared;
mod table;
mod watcher;

use arrow::array::RecordBatchReader;
use panewise::host::Spelling;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;

pyo3::import_exception!(panewise._errors, Error);
pyo3::import_exception!(panewise._errors, JobError);
pyo3::import_exception!(panewise._errors, DataError);
pyo3::import_exception!(panewise._errors, SnapshotError);
pyo3::import_exception!(panewise._errors, StorageError);
pyo3::import_exception!(panewise._errors, TryAgainError);

fn raised(error: impl Into<panewise_io::Error>) -> PyErr {
    use panewise_io::Error::{Broker, Engine, Interrupted, Output};
    let error = error.into().spelled(Spelling::Python);
    let message = error.to_string();
    match error {
        _ if error.is_passing() => TryAgainError::new_err(message),
        _ if error.is_usage() => JobError::new_err(message),
        Interrupted => PyKeyboardInterrupt::new_err(message),
        Engine(panewise::Error::Snapshot(_)) => SnapshotError::new_err(message),
        Engine(panewise::Error::Unusable(_)) => Error::new_err(message),
        Broker(_) | Output { .. } | Engine(panewise::Error::Io(_)) => StorageError::new_err(message),
        _ => DataError::new_err(message),
    }
}

/// A table without rows that has the columns of `data`, which is not read.
#[pyfunction]
fn schema_of(data: &Bound<'_, PyAny>) -> PyResult<table::Table> {
    Ok(table::Table { schema: frame::Frame::of(data)?.schema(), batches: vec![] })
}

/// The rows of `first` and then of `others`, which have its columns, without a copy.
#[pyfunction]
#[pyo3(signature = (first, *others))]
fn chained(first: &Bound<'_, PyAny>, others: Vec<Bound<'_, PyAny>>) -> PyResult<table::Table> {
    let first_frame = frame::Frame::of(first)?;
    let mut table = table::Table { schema: first_frame.schema(), batches: vec![] };
    for frame in std::iter::once(Ok(first_frame)).chain(others.iter().map(frame::Frame::of)) {
        frame?.each(first.py(), |batch| {
            table.batches.push(batch);
            Ok(())
        })?;
    }
    Ok(table)
}

/// Whether one of `paths` is a topic.
#[pyfunction]
fn has_topics(paths: Vec<std::path::PathBuf>) -> bool {
    panewise_io::Source::paths(paths).has_topics()
}

/// Runs the `panewise` command.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> u8 {
    allocator::use_system();
    py.detach(|| panewise_cli::main(arguments))
}

#[pymodule]
fn _panewise(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<job::Job>()?;
    module.add_class::<table::Table>()?;
    module.add_class::<run::Delivery>()?;
    module.add_class::<run::Run>()?;
    module.add_class::<probes::Probes>()?;
    module.add_class::<engine::Engine>()?;
    module.add_class::<dolphindb::TimeSeriesEngine>()?;
    module.add_function(wrap_pyfunction!(job::read_job_file, module)?)?;
    module.add_function(wrap_pyfunction!(request::explain, module)?)?;
    module.add_function(wrap_pyfunction!(rows::declared_schema, module)?)?;
    module.add_function(wrap_pyfunction!(schema_of, module)?)?;
    module.add_function(wrap_pyfunction!(chained, module)?)?;
    module.add_function(wrap_pyfunction!(has_topics, module)?)?;
    module.add_function(wrap_pyfunction!(main, module)?)
}
