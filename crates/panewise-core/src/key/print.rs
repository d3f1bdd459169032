//! A key's *print*: a few words that stand for it in a table, so that finding it touches nothing else.

use std::hash::{BuildHasher, Hash};

use arrow_array::{Int64Array, LargeBinaryArray};

use crate::value::{Bytes, Value};

pub(super) trait Printed: Value {
    type Print: Copy + Default + Eq + Hash + Send;

    fn print(raw: &Self::Raw, hasher: &impl BuildHasher) -> Self::Print;
    /// The same as [`print`](Self::print) of a column's row.
    fn print_at(column: &Self::Column, row: usize, hasher: &impl BuildHasher) -> Self::Print;
    /// Whether no other key has this print.
    fn is_exact(print: Self::Print) -> bool;
}

impl Printed for i64 {
    type Print = Self;

    #[inline]
    fn print(raw: &Self, _: &impl BuildHasher) -> Self {
        *raw
    }

    #[inline]
    fn print_at(column: &Int64Array, row: usize, _: &impl BuildHasher) -> Self {
        column.values()[row]
    }

    #[inline]
    fn is_exact(_: Self) -> bool {
        true
    }
}

/// Up to 15 bytes and then their count, or for a longer key its hash and a count of 16.
#[derive(Clone, Copy, Default, Eq)]
pub(super) struct Text {
    low: u64,
    high: u64,
}

impl Text {
    const LONG: usize = 16;

    /// For each length, the bits of so many bytes. Shifting two words takes longer than looking this up.
    const MASKS: [u128; Self::LONG] = {
        let mut masks = [0; Self::LONG];
        let mut length = 0;
        while length < Self::LONG {
            masks[length] = !(u128::MAX << (8 * length));
            length += 1;
        }
        masks
    };

    /// The first `length` of `bytes`.
    #[inline]
    fn new(bytes: u128, length: usize) -> Self {
        let kept = bytes & Self::MASKS[length % Self::LONG];
        Self { low: kept as u64, high: (kept >> 64) as u64 | (length as u64) << 56 }
    }

    #[inline]
    fn of_long(hash: u64) -> Self {
        Self { low: hash, high: (Self::LONG as u64) << 56 }
    }
}

impl PartialEq for Text {
    /// Without a branch between the halves.
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        (self.low ^ other.low) | (self.high ^ other.high) == 0
    }
}

impl Hash for Text {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u128(u128::from(self.high) << 64 | u128::from(self.low));
    }
}

impl Printed for Bytes {
    type Print = Text;

    #[inline]
    fn print(raw: &[u8], hasher: &impl BuildHasher) -> Text {
        if raw.len() >= Text::LONG {
            return Text::of_long(hasher.hash_one(raw));
        }
        let mut padded = [0; Text::LONG];
        padded[..raw.len()].copy_from_slice(raw);
        Text::new(u128::from_le_bytes(padded), raw.len())
    }

    /// Reading on into the next rows' bytes saves a copy of uncertain length.
    #[inline(always)]
    fn print_at(column: &LargeBinaryArray, row: usize, hasher: &impl BuildHasher) -> Text {
        let start = column.value_offsets()[row] as usize;
        let length = column.value_offsets()[row + 1] as usize - start;
        match column.value_data().get(start..).and_then(<[u8]>::first_chunk) {
            Some(bytes) if length < Text::LONG => Text::new(u128::from_le_bytes(*bytes), length),
            _ => Self::print(column.value(row), hasher),
        }
    }

    #[inline]
    fn is_exact(print: Text) -> bool {
        print.high >> 56 < Text::LONG as u64
    }
}
