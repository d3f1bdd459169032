//! Writing: one sink for each format, behind one trait, into a file, a folder of parts or a topic.

mod delta;
mod format;
mod parquet;
mod partition;
mod parts;
mod preview;
mod sink;
mod sort;
mod spans;
mod table;
mod text;
mod times;
#[cfg_attr(not(feature = "kafka"), path = "no_topic.rs")]
mod topic;

#[cfg(feature = "delta")]
pub(crate) use delta::read_shape;
pub(crate) use delta::{SHAPE, table_columns};
pub(crate) use format::{Format, sink};
pub(crate) use parquet::compression;
pub use parquet::encode_parquet;
pub(crate) use partition::Partitioning;
pub(crate) use parts::{Naming, Parts};
pub(crate) use sink::{Bytes, Callback, Sent, Sink, Style, TopicPlan, buffered, io_error};
pub(crate) use sort::{Sorted, sorter};
pub(crate) use spans::{Ranges, Spans};
pub use table::{TableText, printable};
pub(crate) use topic::{check_topic, topic_sink};
