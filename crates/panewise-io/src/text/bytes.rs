//! From a file's bytes to chunks of whole records in UTF-8.

use std::borrow::Cow;
use std::io::{self, Cursor, Read};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr, memchr_iter, memrchr2};

use crate::{Error, Result};

pub(super) type Bytes = Box<dyn Read + Send>;

const CHUNK: usize = 1 << 20;
/// The longest line, or quoted cell.
pub(super) const LONGEST_RECORD: usize = 16 << 20;

/// Reads the first bytes and puts them back.
fn peek(mut bytes: Bytes, length: u64) -> io::Result<(Vec<u8>, Bytes)> {
    let mut head = vec![];
    bytes.by_ref().take(length).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(bytes))))
}

/// Decompresses, and decodes what is not ASCII-compatible or has a stated encoding.
pub(super) fn decoded(bytes: Bytes, stated: Option<&'static Encoding>) -> io::Result<Bytes> {
    let (head, bytes) = peek(bytes, 4)?;
    let bytes: Bytes = match head[..] {
        [0x1F, 0x8B, ..] => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
        [0x28, 0xB5, 0x2F, 0xFD] | [0x50..=0x5F, 0x2A, 0x4D, 0x18] => Box::new(zstd::Decoder::new(bytes)?),
        [b'P', b'K', 3, 4] => {
            return Err(io::Error::other("it is a zip archive or a workbook; unpack it, or save it as CSV"));
        }
        _ => bytes,
    };
    let (head, mut bytes) = peek(bytes, 4)?;
    let encoding = match head[..] {
        [0xFF, 0xFE, 0, 0] | [0, 0, 0xFE, 0xFF] => return Err(io::Error::other("it is UTF-32; save it as UTF-8")),
        [0xEF, 0xBB, 0xBF, ..] => return bytes.read_exact(&mut [0; 3]).map(|()| bytes),
        [0xFF, 0xFE, ..] | [1..=255, 0, 1..=255, 0] => Some(UTF_16LE),
        [0xFE, 0xFF, ..] | [0, 1..=255, 0, 1..=255] => Some(UTF_16BE),
        _ => stated.filter(|encoding| *encoding != UTF_8),
    };
    Ok(match encoding {
        Some(encoding) => {
            Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).strip_bom(true).build(bytes))
        }
        None => bytes,
    })
}

/// Whole records, and the number of the line that they start on.
pub(super) struct Chunk {
    pub bytes: Vec<u8>,
    pub line: u64,
}

pub(super) fn count_lines(bytes: &[u8]) -> u64 {
    match memchr_iter(b'\n', bytes).count() {
        0 => memchr_iter(b'\r', bytes).count() as u64,
        lines => lines as u64,
    }
}

/// Whether `bytes` has a character that only UTF-8 would spell so.
pub(super) fn has_utf8(bytes: &[u8]) -> bool {
    bytes.utf8_chunks().any(|chunk| !chunk.valid().is_ascii())
}

/// `bytes` as UTF-8. What is not is Windows-1252, unless the file is `known_utf8`: then it is damaged,
/// and the error is the offset of the fault.
pub(super) fn as_utf8(bytes: &[u8], known_utf8: bool) -> Result<Cow<'_, str>, usize> {
    match std::str::from_utf8(bytes) {
        Ok(text) => Ok(text.into()),
        Err(fault) => {
            // A little Windows-1252 happens to be valid UTF-8, so it takes more of one than the other.
            let (valid, invalid) = bytes.utf8_chunks().fold((0, 0), |(valid, invalid), chunk| {
                (valid + chunk.valid().chars().filter(|c| !c.is_ascii()).count(), invalid + chunk.invalid().len())
            });
            if known_utf8 || valid * 10 > invalid {
                Err(fault.valid_up_to())
            } else {
                Ok(WINDOWS_1252.decode_without_bom_handling(bytes).0)
            }
        }
    }
}

/// The end of the last whole record, and where a quote opens that `bytes` does not close.
pub(super) fn last_boundary(bytes: &[u8], delimiter: Option<u8>) -> (usize, Option<usize>) {
    let (mut boundary, mut outside) = (0, 0);
    let mut pass = |from: usize, to: usize| {
        boundary = memrchr2(b'\n', b'\r', &bytes[from..to]).map_or(boundary, |at| from + at + 1)
    };
    let mut open = None;
    while let Some(quote) = delimiter.and_then(|_| memchr(b'"', &bytes[outside..])).map(|at| outside + at) {
        pass(outside, quote);
        outside = quote + 1;
        // Only a quote that begins a cell opens one; `5" disk` is plain text.
        if quote > 0 && ![delimiter, Some(b'\n'), Some(b'\r')].contains(&Some(bytes[quote - 1])) {
            continue;
        }
        open = Some(quote);
        while open.is_some() {
            outside = memchr(b'"', &bytes[outside..]).map_or(bytes.len() + 1, |at| outside + at + 1);
            match bytes.get(outside..) {
                None => return (boundary, open),
                Some([b'"', ..]) => outside += 1,
                Some(_) => open = None,
            }
        }
    }
    pass(outside, bytes.len());
    (boundary, open)
}

/// Cuts a stream into chunks, which can then be parsed in parallel.
pub(super) struct Chunks {
    pub name: String,
    pub bytes: Option<Bytes>,
    /// `None` where records are lines, whatever their quotes.
    pub delimiter: Option<u8>,
    /// A live stream's records are passed on as they come.
    pub is_live: bool,
    pub rest: Chunk,
}

impl Chunks {
    fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        let place =
            |rest: &Chunk, at: usize| format!("{}, line {}", self.name, rest.line + count_lines(&rest.bytes[..at]));
        while let Some(source) = &mut self.bytes {
            let (held, bytes) = (self.rest.bytes.len(), &mut self.rest.bytes);
            let read = if self.is_live {
                bytes.resize(held + (1 << 16).max(held), 0);
                source.read(&mut bytes[held..]).inspect(|read| bytes.truncate(held + read))
            } else {
                bytes.reserve(CHUNK);
                source.take(CHUNK as u64).read_to_end(bytes)
            };
            let at_end = read.map_err(|error| {
                Error::input(place(&self.rest, held), format_args!("{error}; the file may be damaged or cut short"))
            })? == 0;
            let (mut end, open) = last_boundary(&self.rest.bytes, self.delimiter);
            if let Some(quote) = open.filter(|_| at_end) {
                return Err(Error::input(
                    place(&self.rest, quote),
                    "a quote opens here and never closes; close it, or check that the file is whole",
                ));
            }
            if at_end {
                (end, self.bytes) = (self.rest.bytes.len(), None);
            } else if self.rest.bytes.len() - end > LONGEST_RECORD {
                return Err(Error::input(
                    place(&self.rest, end),
                    "the line is longer than 16 MiB; look for an unclosed quote, or give --input-format",
                ));
            }
            if end > 0 {
                let rest = self.rest.bytes.split_off(end);
                let rest = Chunk { bytes: rest, line: self.rest.line + count_lines(&self.rest.bytes) };
                return Ok(Some(std::mem::replace(&mut self.rest, rest)));
            }
        }
        Ok(None)
    }
}

impl Iterator for Chunks {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_chunk().inspect_err(|_| self.bytes = None).transpose()
    }
}
