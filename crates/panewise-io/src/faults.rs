//! A hook before each step that changes what is stored, by which tests fail a run at any point.

use std::io;
use std::sync::Arc;

#[derive(Clone, Default)]
pub(crate) struct Faults(pub Option<Arc<dyn Fn() -> io::Result<()> + Send + Sync>>);

impl Faults {
    pub fn step<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if let Some(hook) = &self.0 {
            hook()?;
        }
        work()
    }
}
