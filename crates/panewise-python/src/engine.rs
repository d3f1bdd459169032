//! The streaming engines.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use arrow::array::RecordBatch;
use panewise::Output;
use panewise::dolphindb::{self, Message, Sink, TimeSeriesEngineBuilder};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3_arrow::{PyArray, PyRecordBatch, PyRecordBatchReader, PySchema};

use crate::job::{Function, Job, aggregate};
use crate::table::Table;
use crate::{JobError, raised};

/// Rows pushed between two looks at Ctrl-C.
const SLICE: usize = 1 << 16;

/// Runs `work` on what `lock` holds, without the interpreter lock.
fn detached<S: Send, T: Send>(
    py: Python<'_>,
    lock: &Mutex<S>,
    work: impl FnOnce(&mut S) -> panewise::Result<T> + Send,
) -> PyResult<T> {
    py.detach(|| work(&mut lock.lock().unwrap_or_else(PoisonError::into_inner))).map_err(raised)
}

fn each_slice(
    py: Python<'_>,
    data: PyRecordBatchReader,
    mut push: impl FnMut(&RecordBatch) -> PyResult<()>,
) -> PyResult<()> {
    let mut reader = data.into_reader()?;
    while let Some(batch) = py.detach(|| reader.next()).transpose().map_err(raised)? {
        for start in (0..batch.num_rows()).step_by(SLICE) {
            py.check_signals()?;
            push(&batch.slice(start, SLICE.min(batch.num_rows() - start)))?;
        }
    }
    Ok(())
}

#[pyclass(frozen, module = "panewise._panewise")]
pub struct Engine(Mutex<panewise::Engine>);

impl Engine {
    fn windows(
        &self,
        py: Python<'_>,
        step: impl FnOnce(&mut panewise::Engine) -> panewise::Result<Output<'_>> + Send,
    ) -> PyResult<Table> {
        detached(py, &self.0, |engine| {
            Ok(Table { schema: engine.output_schema(), batches: step(engine)?.collect::<Result<_, _>>()? })
        })
    }
}

#[pymethods]
impl Engine {
    #[new]
    fn new(py: Python<'_>, job: &Job, schema: PySchema, threads: usize, snapshot: Option<&[u8]>) -> PyResult<Self> {
        let builder = panewise::Engine::builder(&job.0, schema.into_inner()).threads(threads);
        py.detach(|| snapshot.map_or_else(|| builder.clone().build(), |bytes| builder.clone().restore(bytes)))
            .map(Mutex::new)
            .map(Self)
            .map_err(raised)
    }

    /// Gives the late rows. The windows wait for `output`, so that an interrupt loses none.
    fn push(&self, py: Python<'_>, data: PyRecordBatchReader) -> PyResult<Table> {
        let mut late = Table { schema: data.schema_ref()?, batches: vec![] };
        each_slice(py, data, |batch| {
            let rows =
                detached(py, &self.0, |engine| Ok(engine.push(batch)?.take_late().map(|late| late.batch().clone())))?;
            late.batches.extend(rows);
            Ok(())
        })?;
        Ok(late)
    }

    fn output(&self, py: Python<'_>) -> PyResult<Table> {
        self.windows(py, |engine| Ok(engine.output()))
    }

    /// One bounded batch of the windows that wait.
    fn next_output(&self, py: Python<'_>) -> PyResult<Option<Table>> {
        detached(py, &self.0, |engine| Ok(engine.output().next().transpose()?.map(Table::of)))
    }

    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, &self.0, |engine| engine.flush().map(drop))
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
        detached(py, &self.0, |engine| engine.advance_clock(ticks).map(drop))
    }

    fn set_first_time(&self, py: Python<'_>, ticks: i64) -> PyResult<()> {
        detached(py, &self.0, |engine| {
            engine.set_first_time(ticks);
            Ok(())
        })
    }

    fn parse_time(&self, py: Python<'_>, text: &str) -> PyResult<i64> {
        detached(py, &self.0, |engine| engine.parse_time(text))
    }

    fn event_times(&self, py: Python<'_>, batch: PyRecordBatch) -> PyResult<PyArray> {
        let times = detached(py, &self.0, |engine| engine.preparer().event_times(&batch.into_inner()))?;
        Ok(PyArray::from_array_ref(std::sync::Arc::new(times)))
    }

    fn keys(&self, py: Python<'_>, batch: PyRecordBatch) -> PyResult<Vec<PyArray>> {
        let keys = detached(py, &self.0, |engine| engine.preparer().keys(&batch.into_inner()))?;
        Ok(keys.into_iter().map(PyArray::from_array_ref).collect())
    }

    fn snapshot(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        let mut bytes = vec![];
        detached(py, &self.0, |engine| engine.snapshot(&mut bytes)).map(|()| bytes)
    }

    fn warnings(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        detached(py, &self.0, |engine| Ok(engine.warnings()))
    }

    fn stats(&self, py: Python<'_>) -> PyResult<HashMap<&'static str, u64>> {
        let stats = detached(py, &self.0, |engine| Ok(engine.stats()))?;
        let names = ["rows", "late_rows", "skipped_rows", "windows", "keys_held"];
        Ok(names
            .into_iter()
            .zip([stats.rows, stats.late_rows, stats.skipped_rows, stats.windows, stats.keys_held])
            .collect())
    }
}

#[pyclass(frozen, module = "panewise._panewise")]
pub struct TimeSeriesEngine(Mutex<dolphindb::TimeSeriesEngine>);

fn set(builder: TimeSeriesEngineBuilder, name: &str, value: &Bound<'_, PyAny>) -> PyResult<TimeSeriesEngineBuilder> {
    macro_rules! plain {
        ($($parameter:ident)*) => {$(
            if name == stringify!($parameter) {
                return Ok(builder.$parameter(value.extract()?));
            }
        )*};
    }
    plain!(use_system_time use_window_start_time msg_as_table output_elapsed_microseconds accepted_delay force_trigger_time update_time round_time);
    plain!(key_purge_freq_in_sec key_purge_filter garbage_size snapshot_dir snapshot_interval_in_msg_count parallelism);
    Ok(match name {
        "time_col" => builder.time_col(value.extract::<Vec<String>>()?),
        "key_col" => builder.key_col(value.extract::<Vec<String>>()?),
        "fill" => builder.fill(value.extract::<Vec<String>>()?),
        "closed" => builder.closed(&value.extract::<String>()?),
        "sub_window" => value.extract().map(|(start, end)| builder.sub_window(start..end))?,
        "functions" => value
            .extract::<Vec<Function>>()?
            .into_iter()
            .map(aggregate)
            .fold(builder, |builder, function| builder.aggregate_function(function)),
        "outputs" => {
            builder.outputs(value.extract::<Vec<(PySchema, Py<PyAny>)>>()?.into_iter().map(|(schema, write)| {
                Sink::new(schema.into_inner(), move |batch| {
                    Ok(Python::attach(|py| write.call1(py, (Table::of(batch),)).map(drop))?)
                })
            }))
        }
        "output_handler" => {
            let handler = value.clone().unbind();
            builder.output_handler(move |message| {
                let call = |py: Python<'_>| match message {
                    Message::Table(batch) => handler.call1(py, (Table::of(batch),)).map(drop),
                    Message::Columns(columns) => handler
                        .call1(py, (columns.into_iter().map(PyArray::from_array_ref).collect::<Vec<_>>(),))
                        .map(drop),
                    _ => Ok(()),
                };
                Ok(Python::attach(call)?)
            })
        }
        _ => return Err(JobError::new_err(format!("TimeSeriesEngine has no parameter {name}"))),
    })
}

#[pymethods]
impl TimeSeriesEngine {
    #[new]
    fn new(
        name: &str,
        schema: PySchema,
        sizes: Vec<u64>,
        step: u64,
        metrics: Vec<Vec<String>>,
        parameters: &Bound<'_, PyDict>,
    ) -> PyResult<Self> {
        let builder = dolphindb::TimeSeriesEngine::create(name, schema.into_inner(), sizes, step, metrics);
        let builder = parameters
            .iter()
            .try_fold(builder, |builder, (name, value)| set(builder, &name.extract::<String>()?, &value))?;
        parameters.py().detach(|| builder.submit()).map(Mutex::new).map(Self).map_err(raised)
    }

    fn append(&self, py: Python<'_>, data: PyRecordBatchReader) -> PyResult<()> {
        each_slice(py, data, |batch| detached(py, &self.0, |engine| engine.append(batch)))
    }

    fn tick(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, &self.0, dolphindb::TimeSeriesEngine::tick)
    }

    fn late_rows(&self, py: Python<'_>) -> PyResult<u64> {
        detached(py, &self.0, |engine| Ok(engine.late_rows()))
    }

    fn stat<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (stat, fields) = (detached(py, &self.0, |engine| Ok(engine.stat()))?, PyDict::new(py));
        macro_rules! copy {
            ($($field:ident)*) => {$(fields.set_item(stringify!($field), stat.$field)?;)*};
        }
        copy!(name num_groups num_rows num_late_rows metrics memory_used garbage_size last_error snapshot_row snapshot_time);
        Ok(fields)
    }
}
