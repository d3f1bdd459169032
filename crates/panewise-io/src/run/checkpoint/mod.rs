//! The checkpoint folder: where a run has got to, saved so that it survives a crash at any moment.
//! `docs/checkpoints.md` has the layout.

mod files;
mod fingerprint;
mod folders;
mod keeper;
mod known;
mod manifest;
mod spool;

pub(super) use files::is_checkpoint_file;
pub(super) use fingerprint::Fingerprint;
pub(super) use keeper::{Beginning, Checkpoints, Save};
pub(super) use known::{Missing, Whereabouts};
pub(super) use manifest::{Ending, Tally, Times};
