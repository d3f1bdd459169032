//! Results, handed over by Arrow's C stream interface.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use panewise_io::TableText;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyType};
use pyo3_arrow::PyTable;
use pyo3_arrow::ffi::to_schema_pycapsule;

use crate::raised;
use crate::rows::RowWriter;

/// The rows that are printed.
const SHOWN: usize = 10;

/// What pickle asks for: a constructor, its arguments, and the attributes to set afterwards.
type Pickled<'py> = (Bound<'py, PyAny>, (Vec<u8>,), Bound<'py, PyDict>);

/// Rows in Arrow's layout. `pyarrow.table(t)`, `polars.DataFrame(t)` and DuckDB take it without a copy.
#[pyclass(frozen, dict, module = "panewise")]
pub struct Table {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

impl Table {
    pub fn of(batch: RecordBatch) -> Self {
        Self { schema: batch.schema(), batches: vec![batch] }
    }

    /// The cells of the rows that are printed.
    fn head(&self) -> PyResult<Vec<Vec<String>>> {
        let mut rows = vec![];
        for batch in &self.batches {
            let shown = batch.slice(0, batch.num_rows().min(SHOWN - rows.len()));
            rows.extend(TableText::cells(shown.columns()).map_err(raised)?);
        }
        Ok(rows)
    }

    fn to_stream(&self) -> Result<Vec<u8>, ArrowError> {
        let mut writer = StreamWriter::try_new(vec![], &self.schema)?;
        self.batches.iter().try_for_each(|batch| writer.write(batch))?;
        writer.into_inner()
    }
}

fn html_row(tag: &str, cells: impl IntoIterator<Item = String>) -> String {
    let escaped = |text: String| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let cells: String = cells.into_iter().map(|text| format!("<{tag}>{}</{tag}>", escaped(text))).collect();
    format!("<tr>{cells}</tr>")
}

fn converted<'py>(table: &Bound<'py, Table>, function: &str) -> PyResult<Bound<'py, PyAny>> {
    table.py().import("panewise._results")?.call_method1(function, (table,))
}

#[pymethods]
impl Table {
    /// The rows keep their own types, as the protocol allows. Whoever asked for others casts them by its own rules.
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        drop(requested_schema);
        Bound::new(py, PyTable::try_new(self.batches.clone(), self.schema.clone())?)?.call_method0("__arrow_c_stream__")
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

    /// The counts of the run that made it, if that was one of `aggregate`.
    #[getter]
    fn stats<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        converted(this, "stats_of")
    }

    /// The rows as dicts of Python's own values.
    fn to_dicts<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        RowWriter::new(py, self.schema.fields())?.dicts(py, &self.batches)
    }

    /// The rows as a `pyarrow.Table`, without a copy.
    fn to_arrow<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        converted(this, "to_arrow")
    }

    /// The rows as a Polars frame. A key that was categorical is so again.
    fn to_polars<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        converted(this, "to_polars")
    }

    /// The rows as a pandas frame. A key that was categorical is so again.
    fn to_pandas<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        converted(this, "to_pandas")
    }

    #[classmethod]
    fn _from_stream(_: &Bound<'_, PyType>, bytes: &[u8]) -> PyResult<Self> {
        let reader = StreamReader::try_new(bytes, None).map_err(raised)?;
        Ok(Self { schema: reader.schema(), batches: reader.collect::<Result<_, _>>().map_err(raised)? })
    }

    /// A pickle holds an Arrow IPC stream, and what is known of the keys.
    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Pickled<'py>> {
        let bytes = this.get().to_stream().map_err(raised)?;
        Ok((this.get_type().getattr("_from_stream")?, (bytes,), this.getattr("__dict__")?.cast_into()?))
    }

    fn _repr_html_(&self) -> PyResult<String> {
        let rows: String = self.head()?.into_iter().map(|cells| html_row("td", cells)).collect();
        let count = self.__len__();
        let names = html_row("th", self.column_names());
        let shown = if count > SHOWN { format!(", of which the first {SHOWN} are shown") } else { String::new() };
        Ok(format!("<table><caption>{count} rows{shown}</caption><thead>{names}</thead><tbody>{rows}</tbody></table>"))
    }

    fn __repr__(&self) -> PyResult<String> {
        let lines = TableText::new(self.schema.clone()).lines(&self.head()?);
        let more = self.__len__().saturating_sub(SHOWN);
        let tail = if more > 0 { format!("\n… and {more} more") } else { String::new() };
        Ok(format!("panewise.Table of {} rows\n{}{tail}", self.__len__(), lines.trim_end()))
    }
}
