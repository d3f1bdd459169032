//! Aggregates: flat state indexed by slot, and one typed loop over a block of rows.
//!
//! A *slot* holds the state of one pane or session of one key. Every window kind reaches every
//! aggregate through [`Aggregate`], or in a rolling job its [`Roller`]. A family of functions that share state is one
//! file, which describes its functions, and one line in [`catalog`].

pub(crate) mod catalog;
pub(crate) mod columns;
mod counts;
pub(crate) mod decay;
mod ema;
mod ends;
mod extremes;
mod float_range;
mod fold;
mod folded;
pub(crate) mod full;
pub(crate) mod function;
mod held;
mod kept;
mod logic;
mod moments;
mod moves;
mod multiset;
pub(crate) mod own;
mod pairs;
mod position;
mod quantile;
mod ranks;
mod records;
mod rolled;
mod sketch;
mod sliding;
mod sorted;
mod state;
mod sums;
mod tally;

pub(crate) use moves::{Change, Frame, KeySlots, Merge, Moves, Scan, Slot, Turnover, bytes_in_use};
pub(crate) use records::{Packer, sampled_span};
pub(crate) use state::{
    Aggregate, BLOCK, Between, Closing, FIRST_SLOT, Framed, Join, NOWHERE, Pane, PaneIndex, Roller, RowKind, Rows,
    Saved, Step, TRASH,
};
