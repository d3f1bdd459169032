//! From a file's bytes to UTF-8.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::GzDecoder;
use panewise::readers::Warnings;

use super::options::ReadOptions;

pub(super) type Bytes = Box<dyn BufRead + Send>;

/// How much of a line is looked at to tell its encoding.
const LONGEST_LOOK: usize = 64 << 10;

fn buffered(bytes: impl Read + Send + 'static) -> Bytes {
    Box::new(BufReader::with_capacity(64 << 10, bytes))
}

/// Reads the first four bytes and puts them back.
fn peek(mut bytes: Bytes) -> io::Result<(Vec<u8>, Bytes)> {
    let mut head = vec![];
    bytes.by_ref().take(4).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(bytes))))
}

fn transcoded(bytes: Bytes, encoding: &'static Encoding) -> Bytes {
    buffered(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).strip_bom(true).build(bytes))
}

/// The text of the input called `name`, without the lines that `--skip-lines` leaves out.
pub(super) fn decoded(name: &str, bytes: impl Read + Send + 'static, options: &ReadOptions) -> io::Result<Bytes> {
    let (head, bytes) = peek(buffered(bytes))?;
    let bytes = match head[..] {
        [0x1F, 0x8B, ..] => buffered(Gzip(Some(GzDecoder::new(bytes)))),
        [0x28, 0xB5, 0x2F, 0xFD] | [0x50..=0x5F, 0x2A, 0x4D, 0x18] => {
            let mut decoder = zstd::Decoder::with_buffer(bytes)?;
            // As much as `zstd --long` can ask for.
            decoder.window_log_max(usize::BITS.min(32) - 1)?;
            buffered(decoder)
        }
        [b'P', b'K', 3, 4] => {
            return Err(io::Error::other("it is a zip archive or a workbook; unpack it, or save it as CSV"));
        }
        _ => bytes,
    };
    let (head, mut bytes) = peek(bytes)?;
    let own = match head[..] {
        [0xFF, 0xFE, 0, 0] | [0, 0, 0xFE, 0xFF] => return Err(io::Error::other("it is UTF-32; save it as UTF-8")),
        [0xEF, 0xBB, 0xBF, ..] => bytes.read_exact(&mut [0; 3]).map(|()| Some(UTF_8))?,
        [0xFF, 0xFE, ..] | [1..=255, 0, 1..=255, 0] => Some(UTF_16LE),
        [0xFE, 0xFF, ..] | [0, 1..=255, 0, 1..=255] => Some(UTF_16BE),
        _ => None,
    };
    if let Some((own, _)) = own.zip(options.encoding()).filter(|(own, stated)| own != stated) {
        let message =
            || format!("{name} begins as only {} does, so it was read as that in spite of --encoding", own.name());
        options.warnings().note("encoding overruled", message);
    }
    let mut text = match own.or(options.encoding()) {
        Some(encoding) if encoding == UTF_8 => bytes,
        Some(encoding) => transcoded(bytes, encoding),
        None => buffered(Unlabelled { bytes, undecided: Some((name.into(), options.warnings().clone())) }),
    };
    for _ in 0..options.skip_lines().unwrap_or(0) {
        if !skip_line(&mut text)? {
            break;
        }
    }
    Ok(text)
}

/// Passes over the bytes for which `test` holds, and gives the next one, if there is any.
fn skip_while(bytes: &mut Bytes, test: impl Fn(u8) -> bool) -> io::Result<Option<u8>> {
    loop {
        let buffer = bytes.fill_buf()?;
        let count = buffer.iter().take_while(|byte| test(**byte)).count();
        if count == 0 {
            return Ok(buffer.first().copied());
        }
        bytes.consume(count);
    }
}

/// False at the end of the text.
fn skip_line(text: &mut Bytes) -> io::Result<bool> {
    let Some(ending) = skip_while(text, |byte| byte != b'\n' && byte != b'\r')? else { return Ok(false) };
    text.consume(1);
    if ending == b'\r' && text.fill_buf()?.starts_with(b"\n") {
        text.consume(1);
    }
    Ok(true)
}

/// Gzip members, one after another. Tapes and block devices pad the last with zeros.
struct Gzip(Option<GzDecoder<Bytes>>);

impl Read for Gzip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            match member.read(buffer)? {
                0 if !buffer.is_empty() => {
                    let has_more = skip_while(member.get_mut(), |byte| byte == 0)?.is_some();
                    self.0 = self.0.take().filter(|_| has_more).map(|member| GzDecoder::new(member.into_inner()));
                }
                read => return Ok(read),
            }
        }
        Ok(0)
    }
}

/// Text of no stated encoding. Its first line that is not ASCII decides, so timing plays no part: if
/// that is UTF-8, all is, and otherwise all is Windows-1252.
struct Unlabelled {
    bytes: Bytes,
    /// The input's name and where to warn, until that line has come.
    undecided: Option<(String, Warnings)>,
}

impl Read for Unlabelled {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some((name, warnings)) = &self.undecided else { return self.bytes.read(buffer) };
        let waiting = self.bytes.fill_buf()?;
        let ascii = Encoding::ascii_valid_up_to(waiting);
        if ascii > 0 || waiting.is_empty() {
            return self.bytes.by_ref().take(ascii as u64).read(buffer);
        }
        let mut line = vec![];
        self.bytes.by_ref().take(LONGEST_LOOK as u64).read_until(b'\n', &mut line)?;
        let is_utf8 = std::str::from_utf8(&line)
            .err()
            .is_none_or(|fault| fault.error_len().is_none() && line.len() == LONGEST_LOOK);
        let rest = Box::new(Cursor::new(line).chain(std::mem::replace(&mut self.bytes, Box::new(io::empty()))));
        if !is_utf8 {
            let message =
                || format!("{name} is not UTF-8, so it was read as Windows-1252; if it is not that, give --encoding");
            warnings.note("encoding assumed", message);
        }
        self.bytes = if is_utf8 { rest } else { transcoded(rest, WINDOWS_1252) };
        self.undecided = None;
        self.bytes.read(buffer)
    }
}
