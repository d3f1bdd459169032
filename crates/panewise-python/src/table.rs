//! Results, handed over by Arrow's C stream interface.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::util::pretty::pretty_format_batches_with_schema;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use pyo3_arrow::PyTable;
use pyo3_arrow::ffi::to_schema_pycapsule;

use crate::raised;

/// Rows in Arrow's layout. `pyarrow.table(t)`, `polars.DataFrame(t)` and DuckDB take it without a copy.
#[pyclass(frozen, module = "panewise")]
pub struct Table {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

impl Table {
    pub fn of(batch: RecordBatch) -> Self {
        Self { schema: batch.schema(), batches: vec![batch] }
    }
}

#[pymethods]
impl Table {
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let table = Bound::new(py, PyTable::try_new(self.batches.clone(), self.schema.clone())?)?;
        table.call_method1("__arrow_c_stream__", (requested_schema,))
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        Ok(to_schema_pycapsule(py, self.schema.as_ref())?)
    }

    fn __len__(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    /// The names of the columns.
    #[getter]
    fn column_names(&self) -> Vec<String> {
        self.schema.fields().iter().map(|field| field.name().clone()).collect()
    }

    fn __repr__(&self) -> PyResult<String> {
        const SHOWN: usize = 10;
        let rows = self.batches.iter().flat_map(|batch| (0..batch.num_rows()).map(|row| batch.slice(row, 1)));
        let head = pretty_format_batches_with_schema(self.schema.clone(), &rows.take(SHOWN).collect::<Vec<_>>())
            .map_err(raised)?
            .to_string();
        let (lines, more): (Vec<_>, _) =
            (head.lines().map(panewise_io::printable).collect(), self.__len__().saturating_sub(SHOWN));
        let tail = if more > 0 { format!("\n… and {more} more") } else { String::new() };
        Ok(format!("panewise.Table of {} rows\n{}{tail}", self.__len__(), lines.join("\n")))
    }
}
