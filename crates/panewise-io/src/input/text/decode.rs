//! From a file's bytes to UTF-8.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::GzDecoder;

use crate::input::ReadOptions;

pub(super) type Bytes = Box<dyn BufRead + Send>;

fn buffered(bytes: impl Read + Send + 'static) -> Bytes {
    Box::new(BufReader::with_capacity(64 << 10, bytes))
}

/// Reads the first four bytes and puts them back.
fn peek(mut bytes: Bytes) -> io::Result<(Vec<u8>, Bytes)> {
    let mut head = vec![];
    bytes.by_ref().take(4).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(bytes))))
}

/// An input's text, without the lines that `--skip-lines` leaves out.
pub(super) struct Decoded {
    pub text: Bytes,
    /// Whether it was not UTF-8. Bytes that did not fit have then become U+FFFD, and otherwise they are as they were.
    pub is_transcoded: bool,
}

pub(super) fn decoded(bytes: impl Read + Send + 'static, options: &ReadOptions) -> io::Result<Decoded> {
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
    let (head, bytes) = peek(bytes)?;
    let stated = options.text().encoding;
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.encoding(stated).bom_override(true).strip_bom(true).utf8_passthru(stated.is_none());
    let mut text = buffered(decoder.build(bytes));
    for _ in 0..options.text().skip_lines.unwrap_or(0) {
        if !skip_line(&mut text)? {
            break;
        }
    }
    let is_utf16 = matches!(head[..], [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]);
    Ok(Decoded { text, is_transcoded: stated.is_some() || is_utf16 })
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
