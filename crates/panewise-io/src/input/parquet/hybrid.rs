//! Parquet's mix of repeated and bit-packed runs, which holds dictionary indices and null flags.

use std::ops::Range;

/// Bytes that must follow the runs, so that eight values can be read without a test for each.
pub(super) const PADDING: usize = 40;

#[inline]
pub(super) fn little_endian(bytes: &[u8]) -> usize {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

pub(super) fn varint(input: &mut &[u8]) -> Option<u32> {
    let length = input.iter().take(5).position(|byte| byte & 0x80 == 0)? + 1;
    let groups = input.split_off(..length)?.iter().rev();
    groups.fold(0_u64, |number, byte| number << 7 | u64::from(byte & 0x7F)).try_into().ok()
}

/// A place in a sequence of runs, within a page that the caller holds.
#[derive(Default)]
pub(super) struct Hybrid {
    /// The runs that have not been started.
    rest: Range<usize>,
    width: usize,
    /// How many values the current run still has.
    left: usize,
    /// The value of a repeated run.
    repeated: Option<u32>,
    /// Where the next value of a packed run begins.
    bit: usize,
}

impl Hybrid {
    pub fn new(runs: Range<usize>, width: u8) -> Option<Self> {
        (width <= 32).then(|| Self { rest: runs, width: width.into(), ..Self::default() })
    }

    fn start_run(&mut self, page: &[u8]) -> Option<()> {
        let mut rest = page.get(self.rest.clone())?;
        let header = varint(&mut rest)? as usize;
        if header & 1 == 0 || self.width == 0 {
            self.repeated = Some(little_endian(rest.split_off(..self.width.div_ceil(8))?) as u32);
            self.left = (header >> 1).checked_mul(if header & 1 == 0 { 1 } else { 8 })?;
        } else {
            // Some writers leave out the bytes of the last run that hold no value.
            let bytes = (header >> 1).saturating_mul(self.width).min(rest.len());
            self.repeated = None;
            self.left = bytes * 8 / self.width;
            self.bit = (self.rest.end - rest.len()) * 8;
            rest = &rest[bytes..];
        }
        self.rest.start = self.rest.end - rest.len();
        Some(())
    }

    /// Passes over the next `count` values if one run repeats `value` for all of them.
    pub fn skip_repeated(&mut self, page: &[u8], value: u32, count: usize) -> Option<bool> {
        if self.left == 0 {
            self.start_run(page)?;
        }
        let is_so = self.repeated == Some(value) && self.left >= count;
        self.left -= if is_so { count } else { 0 };
        Some(is_so)
    }

    /// Fills `values` with the next ones. `None` if there are too few.
    pub fn read(&mut self, page: &[u8], mut values: &mut [u32]) -> Option<()> {
        while !values.is_empty() {
            if self.left == 0 {
                self.start_run(page)?;
            }
            let run = values.split_off_mut(..self.left.min(values.len()))?;
            self.left -= run.len();
            match self.repeated {
                Some(value) => run.fill(value),
                None => self.unpack(page, run)?,
            }
        }
        Some(())
    }

    fn unpack(&mut self, page: &[u8], mut values: &mut [u32]) -> Option<()> {
        macro_rules! by_width {
            ($groups:ident: $($width:literal)*) => {
                match self.width {
                    $($width => unpack_groups::<$width>(page.get(self.bit / 8..)?, $groups)?,)*
                    _ => return None,
                }
            };
        }
        while !values.is_empty() {
            let count = if self.bit.is_multiple_of(8) && values.len() >= 8 {
                let (groups, _) = values.as_chunks_mut();
                by_width!(groups: 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
                values.len() / 8 * 8
            } else {
                values[0] = bits(page, self.bit, self.width)?;
                1
            };
            self.bit += count * self.width;
            values = &mut values[count..];
        }
        Some(())
    }
}

#[inline(always)]
fn bits(bytes: &[u8], from: usize, width: usize) -> Option<u32> {
    let word = u64::from_le_bytes(*bytes.get(from / 8..)?.first_chunk()?);
    Some((word >> (from % 8) & ((1 << width) - 1)) as u32)
}

fn unpack_groups<const WIDTH: usize>(mut bytes: &[u8], groups: &mut [[u32; 8]]) -> Option<()> {
    for group in groups {
        let packed = bytes.first_chunk::<PADDING>()?;
        *group = std::array::from_fn(|index| bits(packed, index * WIDTH, WIDTH).unwrap_or_default());
        bytes = &bytes[WIDTH..];
    }
    Some(())
}
