//! Numbers as people write them: `1234.5`, `1,234.5`, `1.234,5`, `1 234,5`.

use std::borrow::Cow;

/// The decimal mark. The other one of the two may separate thousands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mark {
    Point,
    Comma,
}

pub(super) const MARKS: [Mark; 2] = [Mark::Point, Mark::Comma];

/// `cell` with its thousands joined and a point for its mark, if its grouping is regular.
pub(super) fn normalise(cell: &[u8], mark: Mark) -> Option<Cow<'_, [u8]>> {
    let (decimal, grouping) = if mark == Mark::Point { ('.', ',') } else { (',', '.') };
    if cell
        .iter()
        .all(|&byte| byte.is_ascii_alphanumeric() || b"+-".contains(&byte) || (byte == b'.' && mark == Mark::Point))
    {
        return Some(cell.into());
    }
    let text = std::str::from_utf8(cell).ok()?;
    let (sign, digits) = text
        .strip_prefix(['-', '\u{2212}'])
        .map_or(("", text.strip_prefix('+').unwrap_or(text)), |digits| ("-", digits));
    let (whole, fraction) =
        digits.split_once(decimal).map_or((digits, None), |(whole, fraction)| (whole, Some(fraction)));
    let groups: Vec<_> = whole.split([grouping, ' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}']).collect();
    if let [first, middle @ .., last] = &groups[..] {
        // Two digits in the middle are the Indian way: 12,34,567.
        let regular = (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && last.len() == 3
            && middle.iter().all(|group| (2..=3).contains(&group.len()));
        (regular && groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()))).then_some(())?;
    }
    Some(
        format!("{sign}{}{}{}", groups.concat(), fraction.map_or("", |_| "."), fraction.unwrap_or_default())
            .into_bytes()
            .into(),
    )
}

/// Digits, with a sign if need be.
#[inline]
pub(super) fn plain_integer(cell: &[u8]) -> Option<i64> {
    let (negative, digits) = match cell {
        [b'-', digits @ ..] => (true, digits),
        [b'+', digits @ ..] => (false, digits),
        digits => (false, digits),
    };
    if digits.is_empty() || digits.len() > 18 {
        return std::str::from_utf8(cell).ok()?.parse().ok();
    }
    let size =
        digits.iter().try_fold(0, |size, digit| digit.is_ascii_digit().then(|| size * 10 + i64::from(digit - b'0')))?;
    Some(if negative { -size } else { size })
}

#[inline]
pub(super) fn integer(cell: &[u8], mark: Mark) -> Option<i64> {
    plain_integer(cell).or_else(|| plain_integer(&normalise(cell, mark)?))
}

/// Whether `cell` is a whole number that a float changes, as it does a long serial number.
#[inline]
pub(super) fn is_rounded(cell: &[u8], value: f64) -> bool {
    let digits = cell.strip_prefix(b"-").unwrap_or(cell);
    digits.len() > 15 && digits.iter().all(u8::is_ascii_digit) && format!("{:.0}", value.abs()).as_bytes() != digits
}

/// Whether no other cell could be written for the same number with fewer characters, but for `1.0` and `1`.
pub(super) fn is_shortest(cell: &[u8]) -> bool {
    let ends_in_zero = cell.ends_with(b"0") && !cell.ends_with(b".0") && cell.contains(&b'.');
    !ends_in_zero && !cell.iter().any(|byte| b"+eE".contains(byte))
}

/// Whether its digits are a name, as those of `007` and of the address `10.100.200.123` are.
#[inline]
pub(super) fn is_code(cell: &[u8]) -> bool {
    let is_zero_padded = matches!(cell, [b'0', b'0'..=b'9', ..]) && cell.iter().all(u8::is_ascii_digit);
    is_zero_padded || (cell.len() > 12 && cell.split(|byte| *byte == b'.').count() == 4 && !cell.contains(&b','))
}

#[inline]
pub(super) fn float(cell: &[u8], mark: Mark) -> Option<f64> {
    if mark == Mark::Point
        && let Ok(plain) = fast_float2::parse(cell)
    {
        return Some(plain);
    }
    fast_float2::parse(normalise(cell, mark)?).ok()
}

pub(super) fn boolean(cell: &[u8]) -> Option<bool> {
    [(&b"true"[..], true), (b"false", false)]
        .into_iter()
        .find(|(word, _)| cell.eq_ignore_ascii_case(word))
        .map(|(_, value)| value)
}
