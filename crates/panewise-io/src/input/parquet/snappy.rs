//! Snappy decompression for pages of 8-byte numbers.
//!
//! Neighbouring times share their high bytes, so Snappy stores each as a few literal bytes and a
//! short copy. A general decoder makes two overlapping stores of that, and the next copy then waits
//! for both to reach the cache. This one puts the word together in a register and stores it once.
//!
//! Against the `snap` crate, it takes 16% off a whole run of the `bars` workload.

use super::hybrid::{little_endian, varint};

/// Bytes after the output, so that a short piece can be moved at a fixed size.
pub(super) const SLACK: usize = 64;

/// No element gives more than 64 bytes for 3.
const GREATEST_RATIO: usize = 22;

/// How the tag of a copy gives its offset: the bits that the tag holds, and a mask for those that follow it. Only the
/// tags of seven bytes have an entry, and all others give an offset of 0.
const OFFSETS: [(u32, u32); 256] = {
    let mut table = [(0, 0); 256];
    let mut high = 0;
    while high < 8 {
        table[high << 5 | (7 - 4) << 2 | 1] = ((high as u32) << 8, 0xFF);
        high += 1;
    }
    table[(7 - 1) << 2 | 2] = (0, 0xFFFF);
    table
};

/// Decompresses `input` to `output[start..]`, growing it as needed, and gives where the result ends.
/// `None` if the input is damaged.
pub(super) fn decompress(mut input: &[u8], output: &mut Vec<u8>, start: usize) -> Option<usize> {
    let length = usize::try_from(varint(&mut input)?).ok()?;
    (length / GREATEST_RATIO <= input.len()).then_some(())?;
    output.resize(output.len().max(start + length + SLACK), 0);
    let output = &mut output[start..start + length + SLACK];
    let mut at = 0;
    while at < length && !input.is_empty() {
        let read;
        (read, at) = words(input, output, at);
        input = &input[read..];
        if at < length {
            at = element(&mut input, output, at)?;
        }
    }
    (at == length && input.is_empty()).then_some(start + length)
}

/// Decodes pairs of a literal and a copy for as long as each makes one word. Gives the bytes read,
/// and the new place in the output.
#[inline(always)]
fn words(input: &[u8], output: &mut [u8], mut at: usize) -> (usize, usize) {
    let word = |bytes: &[u8]| bytes.first_chunk().copied().map(u64::from_le_bytes);
    let mut rest = input;
    while let Some(pair) = rest.first_chunk::<16>()
        && let Some((earlier, [own, ..])) = output.split_at_mut_checked(at).map(|(a, b)| (a, b.as_chunks_mut().0))
    {
        // The tag of a literal of up to four bytes. It is four times the count of those beyond the first.
        let tag = pair[0];
        if tag & 0xF3 != 0 {
            break;
        }
        let more_bits = 2 * tag;
        let copy = word(&pair[2..]).unwrap_or(0) >> more_bits;
        // Both tags have their length in the same bits, so the sum is the tag of a copy that is that much longer.
        let (high, mask) = OFFSETS[usize::from((copy as u8).wrapping_add(tag))];
        let offset = (high | (copy >> 8) as u32 & mask) as usize;
        let Some(source) = earlier.get(at.wrapping_sub(offset)..).and_then(word) else { break };
        let copied = u64::MAX << 8 << more_bits;
        *own = (source & copied | word(&pair[1..]).unwrap_or(0) & !copied).to_le_bytes();
        // The kind of a copy is also the count of its offset's bytes.
        rest = &rest[3 + usize::from(tag >> 2)..][copy as usize & 3..];
        at += 8;
    }
    (input.len() - rest.len(), at)
}

/// Any one literal or copy.
#[inline(always)]
fn element(input: &mut &[u8], output: &mut [u8], at: usize) -> Option<usize> {
    let tag = usize::from(*input.split_off_first()?);
    let mut number = |bytes: usize| input.split_off(..bytes).map(little_endian);
    let (length, offset) = match tag & 3 {
        0 => {
            let length = if tag >> 2 < 60 { tag >> 2 } else { number((tag >> 2) - 59)? }.checked_add(1)?;
            match input.first_chunk::<16>().filter(|_| length <= 16) {
                Some(short) => *output.get_mut(at..)?.first_chunk_mut()? = *short,
                None => output.get_mut(at..)?.get_mut(..length)?.copy_from_slice(input.get(..length)?),
            }
            *input = input.get(length..)?;
            return Some(at + length);
        }
        1 => (4 + (tag >> 2 & 7), tag >> 5 << 8 | number(1)?),
        2 => (1 + (tag >> 2), number(2)?),
        _ => (1 + (tag >> 2), number(4)?),
    };
    let span = output.get_mut(at.checked_sub(offset).filter(|_| offset > 0)?..at + SLACK)?;
    match offset {
        16.. => (0..length).step_by(16).for_each(|from| span.copy_within(from..from + 16, from + offset)),
        8.. => (0..length).step_by(8).for_each(|from| span.copy_within(from..from + 8, from + offset)),
        4.. => (0..length).step_by(4).for_each(|from| span.copy_within(from..from + 4, from + offset)),
        _ => (0..length).for_each(|from| span[from + offset] = span[from]),
    }
    Some(at + length)
}

#[cfg(test)]
mod tests {
    use super::decompress;

    fn sample(random: &mut fastrand::Rng) -> Vec<u8> {
        let mut number = random.u64(..);
        let spread = 1 << random.u32(..40);
        let width = [1, 3, 4, 8, 8, 8][random.usize(..6)];
        let drifts = random.bool();
        let word = |_| {
            let value = number.wrapping_add(random.u64(..spread));
            number = if drifts { value } else { number };
            value.to_le_bytes().into_iter().take(width)
        };
        (0..spread.ilog2() * 100).flat_map(word).collect()
    }

    #[test]
    fn agrees_with_the_snap_crate_on_whole_and_damaged_input() {
        let mut output = vec![];
        for seed in 0..1500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut packed = snap::raw::Encoder::new().compress_vec(&sample(&mut random)).expect("it is small");
            for _ in 0..4 {
                let theirs = snap::raw::Decoder::new().decompress_vec(&packed).ok();
                let ours = decompress(&packed, &mut output, 3).map(|end| output[3..end].to_vec());
                assert_eq!(ours, theirs, "seed {seed}");
                // The length stays, or the other decoder would allocate whatever it says.
                let Some(byte) = packed.len().checked_sub(3).filter(|rest| *rest > 0) else { break };
                packed[3 + random.usize(..byte)] = random.u8(..);
            }
        }
    }

    #[test]
    fn a_length_that_the_input_cannot_give_is_refused_before_allocating() {
        let mut output = vec![];
        assert_eq!(decompress(&[0xFF, 0xFF, 0xFF, 0xFF, 0x0F, 0, 1], &mut output, 0), None);
        assert!(output.is_empty());
    }
}
