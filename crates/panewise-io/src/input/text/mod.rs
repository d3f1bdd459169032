//! CSV, TSV and JSON, as people save them.
//!
//! ```text
//! decode    bytes to UTF-8
//! syntax    where a record ends; `dialect` for delimited text, `json` for JSON
//! chunks    runs of whole records, which are parsed in parallel
//! sniff     the layout, from the first bytes; `header` finds the header among titles
//! rows      a chunk's records as cells, or as lines that cannot be read
//! infer     what a column's cells have shown; `decide` turns that into a `reading` of them
//! keys      whether the two sides of a join spell their keys alike
//! parse     a chunk to a batch; `column` reads the cells
//! table     all of it, behind the seam for formats, or for the `messages` of a topic
//! ```
//!
//! Types are inferred from a file's first rows. A later cell that needs a wider type widens the
//! column; any other misfit is an error that names its line.

mod chunks;
mod column;
mod decide;
mod decode;
mod dialect;
#[cfg(all(test, unix))]
mod fuzz;
mod header;
mod infer;
mod json;
mod keys;
mod layout;
#[cfg(feature = "kafka")]
mod messages;
mod number;
mod options;
mod parse;
mod reading;
mod record;
mod rows;
mod sniff;
mod syntax;
mod table;
mod time_format;
mod typed;

pub(crate) use keys::check_keys;
pub(crate) use options::TextOptions;
#[cfg(feature = "kafka")]
pub(super) use table::PATIENCE;
pub(crate) use table::{TextTable, decide_types};
pub(crate) use time_format::TimeFormat;
pub(crate) use typed::{formatted_type, read_as_stated};
