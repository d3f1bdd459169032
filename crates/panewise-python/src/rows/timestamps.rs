//! Python's `datetime` as ticks, and back. Every event has one, so this is not left to Python code.

use chrono::{DateTime, Datelike, Timelike};
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDateTime, PyDelta, PyInt, PyTzInfo};

const SECOND: i128 = 1_000_000_000;

pub struct Timestamps {
    /// In nanoseconds.
    tick: i128,
    /// `None` for wall-clock times.
    zone: Option<Py<PyAny>>,
    epoch: Py<PyDateTime>,
}

impl Timestamps {
    pub fn new(py: Python<'_>, tick: i64, zone: Option<&str>) -> PyResult<Self> {
        let zone = zone.map(|name| py.import("panewise._values")?.call_method1("zone", (name,))).transpose()?;
        let utc = PyTzInfo::utc(py)?;
        let epoch = PyDateTime::new(py, 1970, 1, 1, 0, 0, 0, 0, zone.is_some().then_some(&*utc))?;
        Ok(Self { tick: tick.into(), zone: zone.map(Bound::unbind), epoch: epoch.unbind() })
    }

    /// An integer is a count of ticks already.
    pub fn ticks(&self, value: &Bound<'_, PyAny>) -> PyResult<i128> {
        let py = value.py();
        if value.is_exact_instance_of::<PyInt>() {
            return value.extract();
        }
        if !value.is_instance_of::<PyDateTime>() {
            return Err(PyTypeError::new_err("give a datetime, or an integer in that unit"));
        }
        // Python refuses to subtract a time that has a zone from one that has none.
        let span = value.sub(&self.epoch).map_err(|_| {
            PyValueError::new_err(match self.zone {
                Some(_) => "it has no zone; give it a tzinfo",
                None => "it has a zone; build the engine with a type such as \"timestamp[us, UTC]\"",
            })
        })?;
        let part = |name| span.getattr(name)?.extract::<i64>().map(i128::from);
        let seconds = part(intern!(py, "days"))? * 86_400 + part(intern!(py, "seconds"))?;
        let mut nanoseconds = seconds * SECOND + part(intern!(py, "microseconds"))? * 1000;
        if !span.is_exact_instance_of::<PyDelta>() && span.hasattr("nanoseconds")? {
            nanoseconds += part(intern!(py, "nanoseconds"))?;
        }
        if nanoseconds % self.tick != 0 {
            return Err(PyValueError::new_err("it is finer than that unit; round it, or give the engine a finer unit"));
        }
        Ok(nanoseconds / self.tick)
    }

    pub fn value<'py>(&self, py: Python<'py>, ticks: i128) -> PyResult<Bound<'py, PyAny>> {
        let nanoseconds = ticks * self.tick;
        let moment = if nanoseconds % 1000 == 0 {
            self.moment(py, nanoseconds / 1000)?.into_any()
        } else {
            // Python's own times end at the microsecond.
            py.import("pandas")?.call_method1("Timedelta", (nanoseconds, "ns"))?.add(&self.epoch)?
        };
        match &self.zone {
            Some(zone) => moment.call_method1(intern!(py, "astimezone"), (zone,)),
            None => Ok(moment),
        }
    }

    fn moment<'py>(&self, py: Python<'py>, microseconds: i128) -> PyResult<Bound<'py, PyDateTime>> {
        let time = microseconds.try_into().ok().and_then(DateTime::from_timestamp_micros);
        let time =
            time.ok_or_else(|| PyOverflowError::new_err("a time is beyond the years of a datetime"))?.naive_utc();
        let utc = PyTzInfo::utc(py)?;
        let [month, day, hour, minute, second] =
            [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(|part| part as u8);
        let zone = self.zone.is_some().then_some(&*utc);
        PyDateTime::new(py, time.year(), month, day, hour, minute, second, time.nanosecond() / 1000, zone)
    }
}
