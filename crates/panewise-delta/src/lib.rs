//! An internal part of Panewise, with no stable API: reading and adding to a Delta table's log, through `delta_kernel`.
//!
//! The kernel's engine is generic, so it is compiled in the crate that calls it. It never sees a table's rows. In a
//! crate of its own it can be built without optimisation, which is much quicker.

mod commit;
mod file;
mod log;
mod table;

pub use commit::{Commit, NewFile, Shape};
pub use file::{Action, DataFile};
pub use log::Log;
pub use table::Table;

/// Why a table cannot be read or written.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;
