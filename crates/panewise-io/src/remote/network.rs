//! The thread that drives requests, and how long they are tried.

use std::io;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Handle, Runtime};

/// A server that sends nothing for this long has failed, for a passing cause.
pub(super) const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// A request that fails for a passing cause is tried again for this long after its first failure.
pub(super) const PATIENCE: Duration = Duration::from_secs(20);
pub(super) const FIRST_PAUSE: Duration = Duration::from_millis(100);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The pauses between the attempts at one request.
#[derive(Default)]
pub(super) struct Pauses {
    first_failure: Option<Instant>,
    last: Duration,
}

impl Pauses {
    /// How long to wait after a failure. `None` once attempts have failed for as long as `patience`.
    pub fn next(&mut self, patience: Duration) -> Option<Duration> {
        let first_failure = *self.first_failure.get_or_insert_with(Instant::now);
        self.last = (2 * self.last).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        (first_failure.elapsed() < patience).then_some(self.last)
    }
}

/// Does `work`, which waits for requests. A thread of a host's async runtime may not do that, so there another does.
pub(crate) fn blocking<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    if Handle::try_current().is_err() {
        return work();
    }
    std::thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

pub(super) fn replaced() -> io::Error {
    io::Error::other("it was replaced or changed during the run; run again")
}

/// It ends with the last object that needs it, so that no thread is left at a fork.
pub(crate) struct Network {
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
    handle: Handle,
    process: u32,
}

impl Network {
    pub fn shared() -> io::Result<Arc<Self>> {
        static CURRENT: Mutex<Weak<Network>> = Mutex::new(Weak::new());
        let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
        let process = std::process::id();
        if let Some(network) = current.upgrade().filter(|network| network.process == process) {
            return Ok(network);
        }
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let network = Arc::new(Self { handle: runtime.handle().clone(), runtime: Some(runtime), process });
        *current = Arc::downgrade(&network);
        Ok(network)
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    pub(super) fn wait<T: Send>(&self, request: impl Future<Output = T> + Send) -> T {
        blocking(|| self.handle().block_on(request))
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // Within a host's own runtime, waiting for the thread would panic.
        if let Some(runtime) = self.runtime.take_if(|_| Handle::try_current().is_ok()) {
            runtime.shutdown_background();
        }
    }
}
