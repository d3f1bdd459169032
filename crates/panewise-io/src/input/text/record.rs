//! A stretch of text that is one row, or that is none.

use memchr::{memchr, memchr_iter, memchr2};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// Line endings, a comment, a byte-order mark, or what stands between JSON objects.
    Blank,
    /// Its cells can be taken as they stand.
    Plain,
    /// It has quotes or escapes.
    Quoted,
    /// A quote or a brace opens in it, and does not close as it should.
    Unclosed,
}

/// The record at the start of some text. It has no line ending, unless it is blank.
#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    pub length: usize,
    pub kind: Kind,
}

/// Whether more may follow some text.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TextEnd {
    Open,
    Final,
}

impl Record {
    /// Up to the first line ending from `from` on. `None` if that has not come yet.
    #[inline]
    pub fn to_line_end(text: &[u8], from: usize, kind: Kind, ending: TextEnd) -> Option<Self> {
        let end = memchr2(b'\n', b'\r', &text[from..]).map(|at| from + at);
        end.or((ending == TextEnd::Final).then_some(text.len())).map(|length| Self { length, kind })
    }
}

/// How many lines end in `bytes`, with LF, CR LF or CR.
pub(super) fn count_lines(bytes: &[u8]) -> u64 {
    let lone_returns = match memchr(b'\r', bytes) {
        None => 0,
        Some(_) => memchr_iter(b'\r', bytes).filter(|at| bytes.get(at + 1) != Some(&b'\n')).count(),
    };
    (memchr_iter(b'\n', bytes).count() + lone_returns) as u64
}
