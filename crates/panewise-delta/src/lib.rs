//! An internal part of Panewise, with no stable API: what `delta_kernel` says of a Delta table.
//!
//! The kernel's engine is generic, so it is compiled in the crate that calls it. It never sees a table's rows. In a
//! crate of its own it can be built without optimisation, which is much quicker.

mod file;
mod table;

pub use file::{Action, DataFile};
pub use table::Table;

/// Why a table cannot be read.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;
