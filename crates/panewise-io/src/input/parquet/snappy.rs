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

/// For the tag of a copy with one or two bytes of offset: its length, the offset's bits that the
/// tag holds, and a mask for those that follow. Other tags have a length that fits no word.
const COPIES: [(u8, u16, u16); 256] = {
    let mut table = [(u8::MAX, 0, 0); 256];
    let mut tag = 0;
    while tag < 256 {
        match tag & 3 {
            1 => table[tag] = (4 + (tag >> 2 & 7) as u8, (tag as u16 >> 5) << 8, 0xFF),
            2 => table[tag] = (1 + (tag >> 2) as u8, 0, 0xFFFF),
            _ => {}
        }
        tag += 1;
    }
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
    let Some((last_read, last_at)) = input.len().checked_sub(10).zip(output.len().checked_sub(8)) else {
        return (0, at);
    };
    let mut read = 0;
    let word = |bytes: &[u8], at: usize| u64::from_le_bytes(*bytes[at..at + 8].first_chunk().unwrap_or(&[0; 8]));
    while read <= last_read && at <= last_at {
        let head = word(input, read);
        // The tag of a literal of up to four bytes, which leaves room in `head` for the copy.
        if head & 0xF3 != 0 {
            break;
        }
        // The literal's bytes and bits beyond its first byte.
        let more = usize::from(head as u8 >> 2);
        let more_bits = 2 * (head as u8);
        let copy = head >> 16 >> more_bits;
        let (length, high, mask) = COPIES[usize::from(copy as u8)];
        let offset = usize::from(high | (copy >> 8) as u16 & mask);
        if more + usize::from(length) != 7 || offset < 8 || offset > at {
            break;
        }
        let copied = u64::MAX << 8 << more_bits;
        let value = word(output, at - offset) & copied | head >> 8 & !copied;
        output[at..at + 8].copy_from_slice(&value.to_le_bytes());
        // The next pair waits for this, so it is worked out for all four literals at once, and then chosen.
        let steps = (word(input, read + 2) as u32 & 0x0303_0303) + 0x0605_0403;
        read += usize::from(steps.wrapping_shr(more_bits.into()) as u8);
        at += 8;
    }
    (read, at)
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
