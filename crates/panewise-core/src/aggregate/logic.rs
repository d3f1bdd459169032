//! DataFusion's logical and bitwise aggregates. They merge exactly, so they need not keep rows.

use std::ops::{BitAnd, BitOr, BitXor};

use arrow_array::ArrayRef;
use arrow_array::types::Int64Type;
use arrow_schema::DataType;

use super::columns::integers_of;
use super::fold::{Fold, plain_columns};
use super::folded::folded;
use super::function::{Family, Function, Setup, Stat};
use super::records::States;
use super::state::{Aggregate, Rows};
use crate::Result;
use crate::value::Codec;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("bool_and", "x", "Whether all values are true", |call| call.compared(&AND, Stat::Only))
        .standing_in_for(is_boolean),
    Function::new("bool_or", "x", "Whether any value is true", |call| call.compared(&OR, Stat::Only))
        .standing_in_for(is_boolean),
    Function::new("bit_and", "x", "The bitwise and of integers", |call| call.compared(&AND, Stat::Only))
        .standing_in_for(DataType::is_integer),
    Function::new("bit_or", "x", "The bitwise or of integers", |call| call.compared(&OR, Stat::Only))
        .standing_in_for(DataType::is_integer),
    Function::new("bit_xor", "x", "The bitwise exclusive or of integers", |call| call.compared(&XOR, Stat::Only))
        .standing_in_for(DataType::is_integer),
];

fn is_boolean(kind: &DataType) -> bool {
    *kind == DataType::Boolean
}

static AND: Family = Family::new("and", 1, |setup| build(i64::bitand, setup)).commutative();
static OR: Family = Family::new("or", 1, |setup| build(i64::bitor, setup)).commutative();
static XOR: Family = Family::new("xor", 1, |setup| build(i64::bitxor, setup)).commutative();

fn build(combine: impl Fn(i64, i64) -> i64 + Send + 'static, setup: &Setup) -> Box<dyn Aggregate> {
    let codec = setup.args[0].clone();
    let flipped = if codec.kind == DataType::UInt64 { i64::MIN } else { 0 };
    folded(Logic { codec, flipped, combine }, setup)
}

struct Logic<C> {
    codec: Codec,
    /// The bits that the codec flips to keep the order of unsigned values. They must be flipped back.
    flipped: i64,
    combine: C,
}

#[derive(Clone, Default)]
struct Combined {
    n: i64,
    bits: i64,
}

impl<C: Fn(i64, i64) -> i64 + Send + 'static> Fold for Logic<C> {
    type State = Combined;

    fn add(&self, mut states: States<'_, Combined>, rows: &Rows<'_>) {
        states.update(rows.slots, integers_of(&rows.args[0]), |state, &word| {
            *state = self.merge(state, &Combined { n: 1, bits: word ^ self.flipped });
        });
    }

    #[inline]
    fn merge(&self, a: &Combined, b: &Combined) -> Combined {
        match (a.n, b.n) {
            (0, _) => b.clone(),
            (_, 0) => a.clone(),
            _ => Combined { n: a.n + b.n, bits: (self.combine)(a.bits, b.bits) },
        }
    }

    fn finish(&self, _: Stat, windows: &[Combined]) -> Result<ArrayRef> {
        let words: Vec<_> = windows.iter().map(|state| (state.n > 0).then_some(state.bits ^ self.flipped)).collect();
        self.codec.decode_values(words.iter().map(Option::as_ref))
    }

    plain_columns!("n" => n: Int64Type, "bits" => bits: Int64Type);
}
