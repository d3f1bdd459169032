//! Integers in as few bits as they need: places in a dictionary, and differences between neighbours.

/// Values are packed this many at a time, which fills whole words at any width.
const RUN: usize = 64;

/// Differences share their least one within a block, and their width within a run.
const RUNS_IN_BLOCK: usize = 4;
const BLOCK: usize = RUNS_IN_BLOCK * RUN;

pub(super) fn push_varint(mut number: u64, page: &mut Vec<u8>) {
    while number >= 0x80 {
        page.push(number as u8 | 0x80);
        number >>= 7;
    }
    page.push(number as u8);
}

fn push_zigzag(number: i64, page: &mut Vec<u8>) {
    push_varint((number << 1 ^ number >> 63) as u64, page);
}

/// Begins a run of `count` packed values, in Parquet's mix of repeated and packed runs.
pub(super) fn push_packed_header(count: usize, page: &mut Vec<u8>) {
    push_varint((count.div_ceil(8) as u64) << 1 | 1, page);
}

/// The bits that a place takes, in a dictionary of `entries`.
pub(super) fn width_of_places(entries: usize) -> u32 {
    entries.max(2).next_power_of_two().ilog2()
}

/// The values of a page whose encoding is `RLE_DICTIONARY`.
pub(super) fn push_places(places: &[u32], width: u32, page: &mut Vec<u8>) {
    page.push(width as u8);
    push_packed_header(places.len(), page);
    let end = page.len() + places.len().div_ceil(8) * width as usize;
    for places in places.chunks(RUN) {
        let mut run = [0; RUN];
        for (wide, &place) in run.iter_mut().zip(places) {
            *wide = place.into();
        }
        push_run(&run, width, page);
    }
    page.truncate(end);
}

/// The values of a page whose encoding is `DELTA_BINARY_PACKED`.
pub(super) fn push_differences(values: &[i64], page: &mut Vec<u8>) {
    for count in [BLOCK, RUNS_IN_BLOCK, values.len()] {
        push_varint(count as u64, page);
    }
    push_zigzag(values.first().copied().unwrap_or(0), page);
    let mut block = [0; BLOCK];
    for (later, earlier) in values.get(1..).unwrap_or_default().chunks(BLOCK).zip(values.chunks(BLOCK)) {
        let mut least = i64::MAX;
        for ((difference, &later), &earlier) in block.iter_mut().zip(later).zip(earlier) {
            *difference = later.wrapping_sub(earlier);
            least = least.min(*difference);
        }
        block[later.len()..].fill(least);
        push_zigzag(least, page);
        let widths = page.len();
        page.extend([0; RUNS_IN_BLOCK]);
        for (number, run) in block.as_chunks::<RUN>().0.iter().enumerate() {
            let run: [u64; RUN] = std::array::from_fn(|at| run[at].wrapping_sub(least) as u64);
            let width = u64::BITS - run.iter().fold(0, |bits, value| bits | value).leading_zeros();
            page[widths + number] = width as u8;
            push_run(&run, width, page);
        }
    }
}

fn push_run(run: &[u64; RUN], width: u32, page: &mut Vec<u8>) {
    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                $($width => push_run_of::<$width>(run, page),)*
                _ => {}
            }
        };
    }
    by_width!(
        1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32
        33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63 64
    );
}

/// Eight values take `WIDTH` bytes. They are stored as whole words, whose surplus the next eight overwrite.
fn push_run_of<const WIDTH: usize>(run: &[u64; RUN], page: &mut Vec<u8>) {
    let start = page.len();
    page.resize(start + 8 * WIDTH + 8, 0);
    let bytes = &mut page[start..][..8 * WIDTH + 8];
    for (number, eight) in run.as_chunks::<8>().0.iter().enumerate() {
        let mut words = [0_u64; 9];
        for (index, &value) in eight.iter().enumerate() {
            let bit = index * WIDTH;
            let shifted = u128::from(value) << (bit % 64);
            words[bit / 64] |= shifted as u64;
            if bit % 64 + WIDTH > 64 {
                words[bit / 64 + 1] |= (shifted >> 64) as u64;
            }
        }
        for (index, word) in words[..WIDTH.div_ceil(8)].iter().enumerate() {
            bytes[number * WIDTH + 8 * index..][..8].copy_from_slice(&word.to_le_bytes());
        }
    }
    page.truncate(start + 8 * WIDTH);
}
