//! The streaming engine.

use std::collections::HashMap;

use arrow::array::{RecordBatch, RecordBatchReader, UInt64Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::SchemaRef;
use panewise::Output;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;
use pyo3_arrow::{PyArray, PyRecordBatch, PySchema};

use crate::conform::conform;
use crate::frame::Frame;
use crate::guarded::Guarded;
use crate::job::Job;
use crate::raised;
use crate::rows::{RowReader, RowWriter};
use crate::table::Table;

/// Rows pushed between two looks at Ctrl-C.
const SLICE: usize = 1 << 16;

pub fn each_slice(py: Python<'_>, data: Frame, mut push: impl FnMut(&RecordBatch) -> PyResult<()>) -> PyResult<()> {
    data.each(py, |batch| {
        (0..batch.num_rows()).step_by(SLICE).try_for_each(|start| {
            py.check_signals()?;
            push(&batch.slice(start, SLICE.min(batch.num_rows() - start)))
        })
    })
}

/// The windows, the places of the late rows, and why the first of those is refused.
type Answer<'py> = (Option<Vec<Bound<'py, PyDict>>>, Vec<usize>, Option<String>);

#[pyclass(frozen, module = "panewise._panewise")]
pub struct Engine {
    engine: Guarded<panewise::Engine>,
    schema: SchemaRef,
    /// The columns of `schema` that the job reads.
    read: Vec<usize>,
    /// They are made with the first dict, since a zone may be one that Python lacks.
    dicts: PyOnceLock<(RowReader, RowWriter)>,
}

impl Engine {
    fn windows(
        &self,
        py: Python<'_>,
        step: impl FnOnce(&mut panewise::Engine) -> panewise::Result<Output<'_>> + Send,
    ) -> PyResult<Table> {
        self.engine.try_with(py, |engine| {
            Ok(Table { schema: engine.output_schema(), batches: step(engine)?.collect::<Result<_, _>>()? })
        })
    }
}

#[pymethods]
impl Engine {
    #[new]
    #[pyo3(signature = (job, schema, threads, snapshot, is_changed=false))]
    fn new(
        py: Python<'_>,
        job: &Job,
        schema: PySchema,
        threads: usize,
        snapshot: Option<&[u8]>,
        is_changed: bool,
    ) -> PyResult<Self> {
        let schema = schema.into_inner();
        let builder = panewise::Engine::builder(job.job(), schema.clone()).threads(threads);
        let engine = py.detach(|| match snapshot {
            None => builder.build(),
            Some(bytes) if is_changed => builder.restore_changed(bytes),
            Some(bytes) => builder.restore(bytes),
        });
        let engine = Guarded::new(engine.map_err(raised)?, job.callbacks().clone(), threads > 1);
        let read = job.job().columns(&schema).map_err(raised)?;
        Ok(Self { engine, dicts: PyOnceLock::new(), read, schema })
    }

    /// The names of its input's columns, but for those that hold only nulls.
    fn column_names(&self) -> Vec<String> {
        let fields = self.schema.fields().iter().filter(|field| !field.data_type().is_null());
        fields.map(|field| field.name().clone()).collect()
    }

    /// Gives the late rows, and why the first is refused if the job has not agreed to drop them. The windows wait
    /// for `output`, so that an interrupt or a refusal loses none.
    fn push(&self, py: Python<'_>, data: &Bound<'_, PyAny>) -> PyResult<(Table, Option<String>)> {
        let data = Frame::of(data)?;
        let mut dropped = Table { schema: data.schema(), batches: vec![] };
        let mut refusal = None;
        each_slice(py, data, |batch| {
            self.engine.try_with(py, |engine| {
                let Some(late) = engine.push(&conform(batch, &self.schema, &self.read)?)?.take_late() else {
                    return Ok(());
                };
                if refusal.is_none() {
                    refusal = late.refusal().map(|(_, error)| error.to_string());
                }
                let rows = UInt64Array::from_iter_values(late.positions().iter().map(|&row| row as u64));
                dropped.batches.push(take_record_batch(batch, &rows)?);
                Ok(())
            })
        })?;
        Ok((dropped, refusal))
    }

    /// Gives the windows, unless rows were late. Then it gives their places and what [`Self::push`] does, and the
    /// windows wait.
    fn push_rows<'py>(&self, py: Python<'py>, rows: Vec<Bound<'py, PyDict>>) -> PyResult<Answer<'py>> {
        let (reader, writer) = self.dicts.get_or_try_init(py, || {
            let output = self.engine.with(py, |engine| engine.output_schema())?;
            PyResult::Ok((RowReader::new(py, &self.schema, &self.read)?, RowWriter::new(py, output.fields())?))
        })?;
        let batch = reader.batch(&rows)?;
        let (windows, late, refusal) = self.engine.try_with(py, |engine| {
            let mut output = engine.push(&batch)?;
            Ok(match output.take_late() {
                Some(late) => (None, late.positions().to_vec(), late.refusal().map(|(_, error)| error.to_string())),
                None => (Some(output.collect::<Result<Vec<_>, _>>()?), vec![], None),
            })
        })?;
        Ok((windows.map(|windows| writer.dicts(py, &windows)).transpose()?, late, refusal))
    }

    fn check_live(&self, py: Python<'_>) -> PyResult<()> {
        self.engine.try_with(py, |engine| engine.check_live())
    }

    fn output(&self, py: Python<'_>) -> PyResult<Table> {
        self.windows(py, |engine| Ok(engine.output()))
    }

    /// One bounded batch of the windows that wait.
    fn next_output(&self, py: Python<'_>) -> PyResult<Option<Table>> {
        self.engine.try_with(py, |engine| Ok(engine.output().next().transpose()?.map(Table::of)))
    }

    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        self.engine.try_with(py, |engine| engine.flush().map(drop))
    }

    fn tick(&self, py: Python<'_>) -> PyResult<Table> {
        self.windows(py, panewise::Engine::tick)
    }

    fn advance_watermark(&self, py: Python<'_>, ticks: i64) -> PyResult<Table> {
        self.windows(py, |engine| engine.advance_watermark(ticks))
    }

    fn purge_keys(&self, py: Python<'_>, filter: &str) -> PyResult<Table> {
        self.windows(py, |engine| engine.purge_keys(filter))
    }

    fn advance_clock(&self, py: Python<'_>, ticks: i64) -> PyResult<()> {
        self.engine.try_with(py, |engine| engine.advance_clock(ticks).map(drop))
    }

    fn set_first_time(&self, py: Python<'_>, ticks: i64) -> PyResult<()> {
        self.engine.try_with(py, |engine| {
            engine.set_first_time(ticks);
            Ok(())
        })
    }

    fn parse_time(&self, py: Python<'_>, text: &str) -> PyResult<i64> {
        self.engine.try_with(py, |engine| engine.parse_time(text))
    }

    fn event_times(&self, py: Python<'_>, batch: PyRecordBatch) -> PyResult<PyArray> {
        let times = self.engine.try_with(py, |engine| engine.preparer().event_times(&batch.into_inner()))?;
        Ok(PyArray::from_array_ref(std::sync::Arc::new(times)))
    }

    fn keys(&self, py: Python<'_>, batch: PyRecordBatch) -> PyResult<Vec<PyArray>> {
        let keys = self.engine.try_with(py, |engine| engine.preparer().keys(&batch.into_inner()))?;
        Ok(keys.into_iter().map(PyArray::from_array_ref).collect())
    }

    fn snapshot(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        let mut bytes = vec![];
        self.engine.try_with(py, |engine| engine.snapshot(&mut bytes)).map(|()| bytes)
    }

    fn stats(&self, py: Python<'_>) -> PyResult<HashMap<&'static str, u64>> {
        let stats = self.engine.try_with(py, |engine| Ok(engine.stats()))?;
        Ok(HashMap::from([
            ("rows", stats.rows),
            ("late_rows", stats.late_rows),
            ("skipped_rows", stats.skipped_rows),
            ("duplicate_rows", stats.duplicate_rows),
            ("unmatched_rows", stats.unmatched_rows),
            ("windows", stats.windows),
            ("keys_held", stats.keys_held),
        ]))
    }
}
