//! Aggregates: flat state indexed by slot, and one typed loop over a block of rows.
//!
//! A *slot* holds the state of one pane or session of one key. Every window kind reaches every
//! aggregate through [`Aggregate`]. A family of functions that share state is one file, which
//! describes its functions, and one line in [`catalog`].

pub(crate) mod catalog;
pub(crate) mod columns;
mod counts;
mod ends;
mod extremes;
mod fold;
pub(crate) mod full;
pub(crate) mod function;
mod logic;
mod moments;
mod pairs;
mod position;
mod quantile;
mod ranks;
mod sketch;
mod sliding;
mod sorted;
mod state;
mod sums;

pub(crate) use state::{Aggregate, BLOCK, Closing, FIRST_SLOT, Pane, Place, Rows, Slot, Step, TRASH};
