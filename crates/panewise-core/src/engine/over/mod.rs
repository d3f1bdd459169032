//! `over (…)`: what is computed from the rows of all keys of one window, after the shards' output has been merged.

mod calls;
mod groups;
mod sorted;

pub(super) use groups::Groups;
