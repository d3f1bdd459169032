//! Reading: from paths to one sequence of batches with one schema.
//!
//! ```text
//! options    what the user and the job say about the columns, and about `streaming`
//! find/      the files, unopened
//! opened     each as a `table` of its format: `parquet/`, `ipc`, `text/` or `topic/`. What is `logged` of it comes first
//! dataset    all of them, with the `columns` that they have between them, unless their `differences` are refused
//! stretch    pieces that can be decoded apart, in turn or by `merge` and `probes`
//! scan       decoded ahead on the pool, each batch with its `origin`
//! ```

mod ahead;
mod bad;
mod batches;
mod columns;
mod dataset;
mod differences;
mod find;
mod ipc;
mod local;
mod location;
mod logged;
mod lookup;
mod merge;
mod opened;
mod options;
mod origin;
mod parquet;
mod probes;
mod prune;
mod scan;
mod silence;
mod source;
mod streaming;
mod stretch;
mod table;
mod text;
#[cfg_attr(not(feature = "kafka"), path = "topic/absent.rs")]
mod topic;
mod types;
mod width;

pub(crate) use bad::{BadCount, BadLine, BadLines, mark_rows, with_marks, without_marks};
pub use batches::Batches;
pub(crate) use dataset::Dataset;
pub use find::split_label;
pub(crate) use find::{DeltaTable, Entry, Found, Listing, Purpose, Search, Standing};
pub(crate) use location::{Location, Peeked, Stream};
pub(crate) use merge::{in_order, in_turn};
pub(crate) use options::{ReadOptions, Wanted};
pub(crate) use origin::{MessageAddress, Origin, Spot};
pub(crate) use probes::merged_with_probes;
pub(crate) use prune::Pruning;
pub(crate) use scan::{Polled, Scan, Scanned, Weighed};
pub use source::Source;
pub(crate) use streaming::{Host, Offsets, PositionColumns, SavedOffsets};
pub(crate) use stretch::{Screen, Selection};
pub(crate) use table::{Decoded, Format, Piece, Pieces, Request, Table};
pub(crate) use topic::TopicTable;
pub use types::parse_type;
pub(crate) use types::{convert, holds, same_name, unite, unpacked, with_leaves};
pub(crate) use width::{BATCH_SIZE, BatchSize};
