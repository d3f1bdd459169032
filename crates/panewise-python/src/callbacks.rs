//! Calling the user's Python functions from within the engine.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use panewise::datafusion_common::ScalarValue;
use panewise::datafusion_expr::AggregateUDF;
use panewise::{BoxedError, aggregate_fn};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyFloat;
use pyo3_arrow::{PyArray, PyField};

use crate::raised;

/// A name, the result's type, and a function from columns to a float or to an array of one value.
pub type Function = (String, PyField, Py<PyAny>);

thread_local! {
    /// Those whose functions this thread is in the middle of.
    static CALLING: RefCell<Vec<Arc<Callbacks>>> = const { RefCell::new(vec![]) };
}

/// What the functions of one job have in common.
#[derive(Default)]
pub struct Callbacks {
    is_stopped: AtomicBool,
    /// A `KeyboardInterrupt` or `SystemExit` that one of them raised. It is no fault of the data.
    interruption: Mutex<Option<PyErr>>,
}

impl Callbacks {
    /// Runs `call` with the interpreter lock, unless the job has been stopped or interrupted.
    pub fn call<T>(self: &Arc<Self>, call: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T, BoxedError> {
        let interruption = || self.interruption.lock().unwrap_or_else(PoisonError::into_inner);
        if self.is_stopped.load(Ordering::Relaxed) || interruption().is_some() {
            return Err("interrupted".into());
        }
        let attached = Python::try_attach(|py| {
            CALLING.with_borrow_mut(|calling| calling.push(self.clone()));
            let outcome = call(py);
            CALLING.with_borrow_mut(Vec::pop);
            outcome.map_err(|error| {
                let message = error.to_string();
                if !error.is_instance_of::<PyException>(py) {
                    *interruption() = Some(error);
                }
                message.into()
            })
        });
        attached.unwrap_or_else(|| Err("the interpreter is shutting down".into()))
    }

    /// Whether this thread is within one of the functions.
    pub fn is_calling(self: &Arc<Self>) -> bool {
        CALLING.with_borrow(|calling| calling.iter().any(|other| Arc::ptr_eq(other, self)))
    }

    /// No function is called after this.
    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }

    /// The exception for a failure of the job.
    pub fn raised(&self, error: impl Into<panewise_io::Error>) -> PyErr {
        let interruption = self.interruption.lock().unwrap_or_else(PoisonError::into_inner).take();
        interruption.unwrap_or_else(|| raised(error))
    }

    pub fn aggregate(self: &Arc<Self>, (name, result, function): Function) -> AggregateUDF {
        let callbacks = self.clone();
        aggregate_fn(&name, result.into_inner().data_type().clone(), move |columns| -> Result<_, BoxedError> {
            let columns: Vec<_> = columns.iter().cloned().map(PyArray::from_array_ref).collect();
            let value = callbacks.call(|py| {
                let value = function.bind(py).call1((columns,))?;
                Ok(match value.cast::<PyFloat>() {
                    Ok(float) => Ok(ScalarValue::from(float.value())),
                    Err(_) => ScalarValue::try_from_array(value.extract::<PyArray>()?.array(), 0),
                })
            });
            Ok(value??)
        })
    }
}
