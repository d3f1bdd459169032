//! Putting rows in order: one stable merge, and a sort that is built on it.
//!
//! ```text
//! chunk    a batch in the order of its keys, which can be of any type
//! range    chunks, cut into ranges of keys that are merged each on its own
//! merge    sequences of chunks that are still arriving, as one sequence
//! sorter   batches in any order, in memory or through files
//! row_key  the key of any columns
//! dealt    a plain list, by numbers that are spread evenly
//! ```
//!
//! Rows with equal keys always keep their order: that of their sequences, and then their own.

mod chunk;
mod dealt;
mod merge;
mod range;
mod row_key;
mod sorter;
#[cfg(test)]
mod tests;

pub(crate) use chunk::sorted_places;
pub use chunk::{Chunk, Key};
pub(crate) use dealt::sorted_by_number;
pub use merge::{FAN_IN, Lane, Merge, take_ready};
pub use range::KeyRange;
pub use row_key::{RowKey, RowKeys};
pub use sorter::Sorter;
