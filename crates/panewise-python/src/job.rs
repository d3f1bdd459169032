//! Options and Python functions, as a job.

use panewise::datafusion_common::ScalarValue;
use panewise::datafusion_expr::AggregateUDF;
use panewise::{BoxedError, aggregate_fn};
use pyo3::prelude::*;
use pyo3_arrow::{PyArray, PyField, PySchema};

use crate::raised;

/// A name, the result's type, and a function from columns to an array of one value.
pub type Function = (String, PyField, Py<PyAny>);

pub fn aggregate((name, result, function): Function) -> AggregateUDF {
    aggregate_fn(&name, result.into_inner().data_type().clone(), move |columns| -> Result<_, BoxedError> {
        let columns: Vec<_> = columns.iter().cloned().map(PyArray::from_array_ref).collect();
        let value = Python::attach(|py| function.call1(py, (columns,))?.extract::<PyArray>(py));
        Ok(ScalarValue::try_from_array(value.map_err(|error| error.to_string())?.array(), 0)?)
    })
}

#[pyclass(frozen, module = "panewise._panewise")]
pub struct Job(pub panewise::Job);

#[pymethods]
impl Job {
    #[new]
    fn new(options: Vec<(String, Vec<String>)>, functions: Vec<Function>, unordered: bool) -> PyResult<Self> {
        let builder = functions
            .into_iter()
            .map(aggregate)
            .fold(panewise::Job::builder(), |job, function| job.aggregate_function(function));
        let job = options
            .iter()
            .try_fold(builder, |job, (name, values)| job.set_all(name, values))
            .and_then(|job| job.build());
        job.and_then(|job| if unordered { job.for_unordered_input() } else { Ok(job) }).map(Self).map_err(raised)
    }

    fn get(&self, option: &str) -> Vec<String> {
        self.0.get(option).into()
    }

    fn columns(&self, schema: PySchema) -> PyResult<Vec<usize>> {
        self.0.columns(&schema.into_inner()).map_err(raised)
    }
}
