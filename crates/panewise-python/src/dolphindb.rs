//! DolphinDB's time-series engine.

use std::sync::{Arc, Mutex, PoisonError};

use panewise::dolphindb::{self, Message, Sink, Stat, TimeSeriesEngineBuilder};
use panewise::host::Timer;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use pyo3_arrow::{PyArray, PySchema};

use crate::callbacks::{Callbacks, Function};
use crate::engine::each_slice;
use crate::frame::Frame;
use crate::guarded::Guarded;
use crate::table::Table;
use crate::{JobError, raised};

#[pyclass(frozen, module = "panewise._panewise")]
pub struct TimeSeriesEngine {
    engine: Guarded<dolphindb::TimeSeriesEngine>,
    /// What a handler sees, since the engine is busy then: the counts before the current call, and the
    /// memory as it was last measured.
    earlier: Mutex<Stat>,
}

impl TimeSeriesEngine {
    /// Runs `work`, which may call the handlers.
    fn deliver(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut dolphindb::TimeSeriesEngine) -> panewise::Result<()> + Send,
    ) -> PyResult<()> {
        self.engine.try_with(py, |engine| {
            let mut counts = engine.counts();
            let mut earlier = self.earlier.lock().unwrap_or_else(PoisonError::into_inner);
            counts.memory_used = earlier.memory_used;
            *earlier = counts;
            drop(earlier);
            work(engine)
        })
    }
}

fn set(
    builder: TimeSeriesEngineBuilder,
    name: &str,
    value: &Bound<'_, PyAny>,
    callbacks: &Arc<Callbacks>,
) -> PyResult<TimeSeriesEngineBuilder> {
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
            .map(|function| callbacks.aggregate(function))
            .fold(builder, |builder, function| builder.aggregate_function(function)),
        "outputs" => {
            builder.outputs(value.extract::<Vec<(PySchema, Py<PyAny>)>>()?.into_iter().map(|(schema, write)| {
                let callbacks = callbacks.clone();
                Sink::new(schema.into_inner(), move |batch| {
                    callbacks.call(|py| write.call1(py, (Table::of(batch),)).map(drop))
                })
            }))
        }
        "output_handler" => {
            let handler = value.clone().unbind();
            let callbacks = callbacks.clone();
            builder.output_handler(move |message| {
                let call = |py: Python<'_>| match message {
                    Message::Table(batch) => handler.call1(py, (Table::of(batch),)).map(drop),
                    Message::Columns(columns) => handler
                        .call1(py, (columns.into_iter().map(PyArray::from_array_ref).collect::<Vec<_>>(),))
                        .map(drop),
                    _ => Ok(()),
                };
                callbacks.call(call)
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
        let callbacks = Arc::default();
        let builder = parameters
            .iter()
            .try_fold(builder, |builder, (name, value)| set(builder, &name.extract::<String>()?, &value, &callbacks))?;
        let has_threads = parameters.get_item("parallelism")?.map_or(Ok(1), |threads| threads.extract::<usize>())? > 1;
        let engine = parameters.py().detach(|| builder.submit()).map_err(raised)?;
        Ok(Self { earlier: Mutex::new(engine.stat()), engine: Guarded::new(engine, callbacks, has_threads) })
    }

    fn append(&self, py: Python<'_>, data: &Bound<'_, PyAny>) -> PyResult<()> {
        each_slice(py, Frame::of(data)?, |batch| self.deliver(py, |engine| engine.append(batch)))
    }

    /// Ticks until `wait`, which is given the seconds to wait for, returns true.
    fn tick_until(&self, py: Python<'_>, wait: &Bound<'_, PyAny>) -> PyResult<()> {
        let mut timer = Timer::default();
        while !wait.call1((timer.patience().as_secs_f64(),))?.is_truthy()? {
            if timer.take_due() {
                self.deliver(py, dolphindb::TimeSeriesEngine::tick)?;
            }
        }
        Ok(())
    }

    fn late_rows(&self, py: Python<'_>) -> PyResult<u64> {
        self.engine.try_with(py, |engine| Ok(engine.late_rows()))
    }

    fn stat<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let earlier = || self.earlier.lock().unwrap_or_else(PoisonError::into_inner);
        if !self.engine.callbacks().is_calling() {
            let stat = self.engine.with(py, |engine| engine.stat())?;
            *earlier() = stat;
        }
        let stat = earlier().clone();
        let fields = PyDict::new(py);
        macro_rules! copy {
            ($($field:ident)*) => {$(fields.set_item(stringify!($field), stat.$field)?;)*};
        }
        copy!(name num_groups num_rows num_late_rows metrics memory_used garbage_size last_error snapshot_row snapshot_time);
        Ok(fields)
    }
}
