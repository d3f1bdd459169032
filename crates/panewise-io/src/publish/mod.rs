//! Publishing: one protocol for every output, on a disk or on S3, a Delta `table` too, with or without a checkpoint.
//!
//! ```text
//! take     a `lock` on a disk, or a `lease` on S3. What a killed run left is finished or removed
//! write    the encoders of `output` fill local files that no reader looks at
//! stage    all is stored and synced where the output is, under hidden names. A refusal comes no later
//! commit   one step that happens whole or not at all: a rename, a put, or the record of a folder's change
//! apply    for a `folder`: the parts get their names, and only then are the replaced ones removed
//! ```
//!
//! Up to the commit a failure leaves the old output. After it, whoever takes the output next applies the rest.

mod bucket;
mod disk;
mod file;
mod folder;
mod lease;
mod lock;
#[cfg(test)]
mod memory;
mod policy;
mod scratch;
#[cfg(test)]
mod simulation;
mod store;
#[cfg(feature = "delta")]
mod table;

pub use file::write_file;
pub(crate) use file::{descriptor, is_replaced, stage_file, take_file};
pub(crate) use folder::{Folder, STAGED, WholeFolder, is_folder, parts_in};
pub(crate) use lease::random_id;
pub(crate) use lock::try_lock;
pub use policy::Overwrite;
pub(crate) use policy::{Commit, Policy, Replacing};
pub(crate) use store::{LEDGER, folder_mid_commit, is_mid_commit_on_disk};

use crate::Result;

/// An output that this run has taken: the seam that a new kind of output goes behind.
///
/// A run stages all of its outputs before it commits any. One that is dropped without a commit stays as it was.
pub(crate) trait Destination: Send {
    /// Stores and syncs what has been written so far, where no reader sees it.
    fn stage(&mut self) -> Result<()>;

    /// Puts what was staged in the place of the old output.
    fn commit(self: Box<Self>) -> Result<()>;
}
