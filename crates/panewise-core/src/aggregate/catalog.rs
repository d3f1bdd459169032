//! The list of the built-in aggregates.

use super::function::Function;
use super::{ema, ends, extremes, held, logic, moments, pairs, position, sketch, sorted, sums};

const FAMILIES: &[&[Function]] = &[
    sums::FUNCTIONS,
    extremes::FUNCTIONS,
    ends::FUNCTIONS,
    position::FUNCTIONS,
    moments::FUNCTIONS,
    pairs::FUNCTIONS,
    sorted::FUNCTIONS,
    logic::FUNCTIONS,
    sketch::FUNCTIONS,
    ema::FUNCTIONS,
    held::FUNCTIONS,
];

pub(crate) fn functions() -> impl Iterator<Item = &'static Function> {
    FAMILIES.iter().copied().flatten()
}

/// The built-in function that a lower-case name means.
pub(crate) fn find(name: &str) -> Option<&'static Function> {
    functions().find(|function| function.names().any(|known| known == name))
}
