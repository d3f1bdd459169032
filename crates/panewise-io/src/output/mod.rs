//! Writing: one sink for each format, behind one trait, into a file or a folder of parts.

mod column_orders;
mod file;
mod folder;
mod format;
mod parquet;
mod partition;
mod parts;
mod preview;
mod row_group;
mod sink;
mod sort;
mod table;
mod text;
mod times;

pub use file::write_file;
pub(crate) use file::{Target, descriptor, is_replaced, resolved, sync_folder, write_whole};
pub(crate) use folder::{Folder, is_folder};
pub(crate) use format::{Format, sink};
pub(crate) use parquet::compression;
pub use parquet::encode_parquet;
pub(crate) use partition::Partitioning;
pub(crate) use parts::{PartNames, Parts};
pub(crate) use sink::{Callback, Sink, Style, io_error};
pub(crate) use sort::{Sorted, Sorter};
pub use table::printable;
