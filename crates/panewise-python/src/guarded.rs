//! State that Python threads share, and the two ways in which waiting for it would never end.

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;

use crate::Error;
use crate::callbacks::Callbacks;

pub struct Guarded<S> {
    /// `None` only while it is dropped.
    state: Option<Mutex<S>>,
    callbacks: Arc<Callbacks>,
    /// The process whose threads it needs, if it has any. A fork does not copy threads.
    process: Option<u32>,
}

impl<S> Guarded<S> {
    pub fn new(state: S, callbacks: Arc<Callbacks>, has_threads: bool) -> Self {
        Self { state: Some(Mutex::new(state)), callbacks, process: has_threads.then(std::process::id) }
    }

    pub fn callbacks(&self) -> &Arc<Callbacks> {
        &self.callbacks
    }

    pub fn is_forked(&self) -> bool {
        self.process.is_some_and(|process| process != std::process::id())
    }

    /// Runs `work` on the state, without the interpreter lock.
    pub fn with<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&mut S) -> T + Send) -> PyResult<T>
    where
        S: Send,
    {
        let Some(state) = self.state.as_ref().filter(|_| !self.is_forked()) else {
            return Err(Error::new_err(
                "this was made before a fork, which does not copy its threads; make it in the child, or give threads=1 to an engine",
            ));
        };
        if self.callbacks.is_calling() {
            return Err(Error::new_err(
                "an engine cannot be used from within its own function or handler; use it once that has returned",
            ));
        }
        Ok(py.detach(|| work(&mut state.lock().unwrap_or_else(PoisonError::into_inner))))
    }

    /// The same, for work that can fail.
    pub fn try_with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut S) -> panewise::Result<T> + Send,
    ) -> PyResult<T>
    where
        S: Send,
    {
        self.with(py, work)?.map_err(|error| self.callbacks.raised(error))
    }
}

impl<S> Drop for Guarded<S> {
    fn drop(&mut self) {
        // Its threads may have held locks at the fork, which dropping it would wait for.
        if self.is_forked() {
            std::mem::forget(self.state.take());
        }
    }
}
