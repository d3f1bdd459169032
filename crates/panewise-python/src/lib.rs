//! The native half of the Python package. `python/panewise` gives it types, defaults and docs.

mod callbacks;
mod conform;
mod dolphindb;
mod engine;
mod feed;
mod frame;
mod guarded;
mod job;
mod probes;
mod refresh;
mod run;
mod table;

use arrow::array::RecordBatchReader;
use panewise::host::Spelling;
use pyo3::exceptions::{PyException, PyKeyboardInterrupt, PyOSError};
use pyo3::prelude::*;

pyo3::create_exception!(panewise, Error, PyException, "The base of Panewise's own errors.");
pyo3::create_exception!(panewise, JobError, Error, "The job is wrong, or does not fit the data's schema.");
pyo3::create_exception!(panewise, DataError, Error, "The data cannot be read, or a metric failed on it.");
pyo3::create_exception!(panewise, SnapshotError, Error, "A snapshot is damaged, too new, or of another job.");

fn raised(error: impl Into<panewise_io::Error>) -> PyErr {
    use panewise_io::Error::{Broker, Busy, Engine, Interrupted, OutOfReach, Output};
    let error = error.into().spelled(Spelling::Python);
    let message = error.to_string();
    match error {
        _ if error.is_usage() => JobError::new_err(message),
        Interrupted => PyKeyboardInterrupt::new_err(message),
        Engine(panewise::Error::Snapshot(_)) => SnapshotError::new_err(message),
        Engine(panewise::Error::Unusable(_)) => Error::new_err(message),
        Busy(_) | OutOfReach(_) | Broker(_) | Output { .. } | Engine(panewise::Error::Io(_)) => {
            PyOSError::new_err(message)
        }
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

/// Runs the `panewise` command.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> u8 {
    py.detach(|| panewise_cli::main(arguments))
}

#[pymodule]
fn _panewise(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    for error in
        [py.get_type::<Error>(), py.get_type::<JobError>(), py.get_type::<DataError>(), py.get_type::<SnapshotError>()]
    {
        module.add(error.name()?, error)?;
    }
    module.add_class::<job::Job>()?;
    module.add_class::<table::Table>()?;
    module.add_class::<run::Run>()?;
    module.add_class::<probes::Probes>()?;
    module.add_class::<engine::Engine>()?;
    module.add_class::<dolphindb::TimeSeriesEngine>()?;
    module.add_function(wrap_pyfunction!(schema_of, module)?)?;
    module.add_function(wrap_pyfunction!(chained, module)?)?;
    module.add_function(wrap_pyfunction!(main, module)?)
}
