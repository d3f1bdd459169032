//! Folders that are tables. Reading their files as they lie would count rows that were deleted or rewritten.

use panewise_core::internal::message;

#[cfg(feature = "delta")]
use super::delta::read as read_delta;
use super::entry::{Finds, Search};
use super::spark;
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
        TableFormat::SparkStream => spark::read(root, search, finds),
        other => Err(refused(root, format!("it is an {other}"))),
    }
}

/// For a file, a folder or a glob within the table at `root`.
pub(super) fn inside(format: TableFormat, root: &str, place: &str) -> Error {
    if matches!(format, TableFormat::Hudi | TableFormat::Iceberg) {
        return refused(place, format!("it is inside the {format} {root}"));
    }
    let cure = message!("give that folder, and choose among its partitions with --partitions");
    Error::advising(place, message!("it is inside the {format} {root}, whose log says which files count; {cure}"))
}

/// For a folder that a run of Panewise is changing.
pub(super) fn mid_commit(folder: &str) -> Error {
    Error::Busy(format!(
        "{folder} is in the middle of a commit, so it may have old parts and new ones; wait for the run that writes it \
         or, if that has failed, run it again"
    ))
}
