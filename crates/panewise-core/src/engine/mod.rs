//! The engine: batches in, closed windows out. `docs/architecture.md` follows a batch through it.
//!
//! ```text
//! prepare          no state: it has `select` filter, read times, arguments and keys, and partition them into a `slice`
//! graph            the stages, and the rows that pass between them
//!   windowing      a stage's clock and watermark
//!     spill/       in front of the executor, for state that does not fit in memory
//!     executor     the counts, and a shard for each range of keys
//!       backlog    before the shards, for threshold bars that go by event time
//!       router     where each row's state lives, and when that is finished
//!         sieve    which rows are duplicates
//!         store/   open panes, sessions or bars
//!         outlet/  complete ones in closing order; overlap and fill
//!       calculator the aggregates' states, and the output's columns
//!       rolling/   the same two halves for a job with a window for each row
//!   over/          what spans the keys of a window
//! ```

mod agenda;
mod backlog;
mod between;
mod block;
mod builder;
mod calculator;
mod carried;
mod chunk;
mod closed;
mod executor;
mod explain;
mod facade;
mod filler;
mod forget;
mod graph;
mod halves;
mod heartbeat;
mod late;
mod lines;
mod memory;
mod open;
mod outlet;
mod output;
mod over;
mod prepare;
mod relay;
mod rolling;
mod round;
mod router;
mod select;
mod shard;
mod sieve;
mod slice;
mod slicer;
mod slots;
mod snapshot;
mod spill;
mod stage;
mod stats;
mod store;
mod stream;
mod windowing;

pub use builder::EngineBuilder;
pub use facade::Engine;
pub use late::{Furthest, LateRows, furthest_late_row};
pub use memory::Memory;
pub use open::OpenWindow;
pub use output::Output;
pub use prepare::{Prepared, Preparer, latest_row, show_keys, times_of_all};
pub use shard::MOST_LAG;
pub(crate) use stats::LeftOut;
pub use stats::Stats;
