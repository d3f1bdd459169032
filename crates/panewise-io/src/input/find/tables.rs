//! Folders that are tables. Reading their files as they lie would count rows that were deleted or rewritten.

#[cfg(feature = "delta")]
use super::delta::read as read_delta;
use super::entry::{Finds, Search};
use crate::layout::TableFormat;
use crate::{Error, Result};

#[cfg(not(feature = "delta"))]
fn read_delta(root: &str, _: &Search<'_>, _: &mut Finds) -> Result<()> {
    Err(Error::input(root, "it is a Delta table; build with the cargo feature delta, or export it to Parquet"))
}

fn refused(place: &str, what: String) -> Error {
    let cause = "Panewise cannot tell which of its files are current; export it to Parquet or Delta";
    Error::input(place, format_args!("{what}, and {cause}"))
}

/// Adds the files of the table at `root`, a path or an `s3://` URL.
pub(super) fn read(format: TableFormat, root: &str, search: &Search<'_>, finds: &mut Finds) -> Result<()> {
    match format {
        TableFormat::Delta => read_delta(root, search, finds),
        other => Err(refused(root, format!("it is an Apache {other:?} table"))),
    }
}

/// For a file, a folder or a glob within the table at `root`.
pub(super) fn inside(format: TableFormat, root: &str, place: &str) -> Error {
    if format != TableFormat::Delta {
        return refused(place, format!("it is inside the Apache {format:?} table {root}"));
    }
    let cure = "give that folder, and choose among its partitions with --partitions";
    Error::input(place, format_args!("it is inside the Delta table {root}, whose log says which files count; {cure}"))
}
