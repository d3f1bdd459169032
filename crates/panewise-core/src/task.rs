//! Threads whose handles may be dropped at any time.
//!
//! Dropping a [`JoinHandle`] detaches its thread. glibc's `pthread_detach` reads the thread's record after it has let
//! go of it (its bug 19951), so the process can crash if the thread ends at that moment. A run drops its handles just
//! as its threads end. So a thread is detached only while it is kept from ending, and is joined otherwise.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, JoinHandle};

/// The stack of a thread that evaluates expressions, which may be deep.
const STACK_BYTES: usize = 8 << 20;

/// Work on a thread of its own, which goes on if this is dropped.
pub struct Task<T> {
    /// `None` once it is being joined.
    handle: Option<JoinHandle<T>>,
    gate: Arc<Gate>,
}

/// Whether a thread has done its work. It cannot end while this is locked.
#[derive(Default)]
struct Gate(Mutex<bool>);

impl Gate {
    fn lock(&self) -> MutexGuard<'_, bool> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Takes a thread through its gate, whether its work returns or panics.
struct Leaving(Arc<Gate>);

impl Drop for Leaving {
    fn drop(&mut self) {
        *self.0.lock() = true;
    }
}

impl<T: Send + 'static> Task<T> {
    /// Starts `work` on a new thread of this name.
    #[expect(clippy::disallowed_methods, reason = "this is what the others use instead")]
    pub fn spawn(name: &str, work: impl FnOnce() -> T + Send + 'static) -> io::Result<Self> {
        let gate = Arc::<Gate>::default();
        let leaving = Leaving(gate.clone());
        let handle = Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(move || {
            let _leaving = leaving;
            work()
        })?;
        Ok(Self { handle: Some(handle), gate })
    }
}

impl<T> Task<T> {
    /// Whether the work has returned or panicked.
    pub fn is_finished(&self) -> bool {
        self.handle.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Waits for the thread to end, and gives what the work returned. `None` if it panicked.
    pub fn join(mut self) -> Option<T> {
        self.handle.take()?.join().ok()
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        let Some(handle) = self.handle.take() else { return };
        let has_left = self.gate.lock();
        if *has_left {
            drop(handle.join());
        } else {
            drop(handle);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::OnceCell;
    use std::sync::mpsc::{Sender, channel};
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_thread_that_is_ending_is_joined_and_not_detached() {
        /// Draws out the end of its thread, and says when that begins and when it is over.
        struct SlowEnd(Sender<&'static str>);
        impl Drop for SlowEnd {
            fn drop(&mut self) {
                self.0.send("ending").unwrap();
                std::thread::sleep(Duration::from_millis(50));
                self.0.send("ended").unwrap();
            }
        }
        thread_local!(static END: OnceCell<SlowEnd> = const { OnceCell::new() });

        let (sender, news) = channel();
        let task = Task::spawn("test", || END.with(|end| drop(end.set(SlowEnd(sender))))).unwrap();
        assert_eq!(news.recv(), Ok("ending"));
        drop(task);
        assert_eq!(news.try_recv(), Ok("ended"));
    }

    #[test]
    fn work_goes_on_after_its_task_is_dropped() {
        let (ask, questions) = channel();
        let (answer, answers) = channel();
        drop(Task::spawn("test", move || answer.send(questions.recv().unwrap_or(0) + 1)).unwrap());
        ask.send(1).unwrap();
        assert_eq!(answers.recv(), Ok(2));
    }
}
