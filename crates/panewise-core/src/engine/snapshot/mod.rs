//! Saving and loading all state, as tables of keys and of panes that say nothing of stores, shards
//! or slots. `docs/checkpoints.md` has the format.

mod cells;
mod container;
mod fit;
mod header;
mod remembered;
mod rolling;
mod states;
mod table;
mod version1;
mod version2;
mod version3;
mod whole;

pub(super) use fit::Leeway;
pub(super) use version2::has_elapsed_hours;
pub(super) use whole::{Besides, load, save};
