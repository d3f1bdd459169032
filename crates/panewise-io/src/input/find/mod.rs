//! From what the user typed to the files to read. None of them is opened.
//!
//! `local` and `bucket` walk folders and globs, `tables` decides what to do at a table's folder, `delta` and
//! `spark` ask its log, `history` follows what a table did since a checkpoint, and `listing`
//! puts the arguments together and applies `--partitions`.

mod bucket;
mod choose;
#[cfg(feature = "delta")]
mod delta;
mod entry;
#[cfg(feature = "delta")]
mod history;
mod listing;
mod local;
mod order;
mod spark;
mod tables;

pub(super) use choose::constant_type;
pub(crate) use entry::{DeltaTable, Entry, Found, Purpose, Search, Standing};
pub(crate) use listing::Listing;
pub use listing::split_label;
