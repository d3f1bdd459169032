//! Kafka topics as inputs.
//!
//! ```text
//! open     connects, finds where to start, and learns the columns
//! table    a partition's messages as rows
//! merge    all partitions of a side, in order of event time
//! ```

mod merge;
mod open;
mod table;

pub(super) use merge::merged;
pub(super) use open::open;
pub(crate) use table::TopicTable;
