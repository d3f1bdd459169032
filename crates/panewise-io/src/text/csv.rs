//! Delimited text: finding its delimiter and header, and reading its records.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

use super::bytes::count_lines;
use super::number::{self, Mark};
use super::time::{self, DateOrder};

/// The records of some text, one at a time. Those with nothing in any cell are passed over.
pub(super) struct Records<'a> {
    reader: Reader,
    text: &'a [u8],
    /// Where the current record starts and ends in `text`.
    start: usize,
    pub end: usize,
    cells: Vec<u8>,
    ends: Vec<usize>,
    pub len: usize,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a [u8], delimiter: u8) -> Self {
        Self {
            reader: ReaderBuilder::new().delimiter(delimiter).build(),
            text,
            start: 0,
            end: 0,
            cells: vec![0; 1024],
            ends: vec![0; 64],
            len: 0,
        }
    }

    /// False at the end.
    #[inline]
    pub fn advance(&mut self) -> bool {
        let mut written = 0;
        (self.start, self.len) = (self.end, 0);
        loop {
            let (result, read, bytes, cells) =
                self.reader.read_record(&self.text[self.end..], &mut self.cells[written..], &mut self.ends[self.len..]);
            (self.end, written, self.len) = (self.end + read, written + bytes, self.len + cells);
            match result {
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => self.cells.resize(self.cells.len() * 2, 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(self.ends.len() * 2, 0),
                // 0x1A is the end-of-file mark of DOS.
                ReadRecordResult::Record if matches!(self.cells[..written].trim_ascii(), [] | [0x1A]) => {
                    (self.start, self.len, written) = (self.end, 0, 0)
                }
                ReadRecordResult::Record => return true,
                ReadRecordResult::End => return false,
            }
        }
    }

    #[inline]
    pub fn cell(&self, index: usize) -> &[u8] {
        &self.cells[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }

    /// The number of cells up to the last that has something in it.
    pub fn width(&self) -> usize {
        (0..self.len).rfind(|&index| !self.cell(index).trim_ascii().is_empty()).map_or(0, |last| last + 1)
    }

    /// Where the current record's first character is.
    pub fn offset(&self) -> usize {
        self.start + self.text[self.start..].iter().take_while(|byte| b"\r\n".contains(byte)).count()
    }
}

#[derive(Clone, Debug)]
pub(super) struct Header {
    pub delimiter: u8,
    pub names: Vec<String>,
    /// How many records come before the data, the header included.
    pub records: usize,
    /// The delimiter is followed by a space, which is no part of the cell.
    pub spaced: bool,
}

impl Header {
    /// Where the data starts in the text that the header was found in, and after how many lines.
    pub fn skip(&self, text: &[u8]) -> (usize, u64) {
        let mut records = Records::new(text, self.delimiter);
        for _ in 0..self.records {
            records.advance();
        }
        let end =
            records.end + usize::from(text[..records.end].ends_with(b"\r") && text[records.end..].starts_with(b"\n"));
        (end, count_lines(&text[..end]))
    }
}

fn is_name(cell: &[u8]) -> bool {
    let cell = cell.trim_ascii();
    let is_number = cell.iter().any(u8::is_ascii_digit)
        && [Mark::Point, Mark::Comma].iter().any(|&mark| number::float(cell, mark).is_some());
    !cell.is_empty()
        && !is_number
        && [DateOrder::DayFirst, DateOrder::MonthFirst].iter().all(|&order| time::parse(cell, order).is_none())
}

/// The header under one delimiter, and how well the text fits it.
fn try_delimiter(text: &[u8], delimiter: u8) -> Option<(Header, (bool, usize, usize))> {
    let (mut records, mut rows) = (Records::new(text, delimiter), vec![]);
    while rows.len() < 200 && records.advance() {
        let cells = (0..records.width()).map(|index| records.cell(index).to_vec()).collect::<Vec<_>>();
        rows.push((cells, records.len));
    }
    // Titles have fewer names than the header, and so have rows of data, with their times and numbers.
    let names = |cells: &[Vec<u8>]| cells.iter().filter(|cell| is_name(cell)).count();
    let fitting = |at: usize| {
        rows[at + 1..].iter().filter(|(cells, len)| (cells.len()..=*len).contains(&rows[at].0.len())).count()
    };
    let is_plausible = |at: &usize| 2 * fitting(*at) >= rows.len() - at - 1 && (at + 1 < rows.len() || *at == 0);
    let best = |candidates: &mut dyn Iterator<Item = usize>| {
        candidates.min_by_key(|&at| std::cmp::Reverse(names(&rows[at].0)))
    };
    let first_data = rows
        .iter()
        .position(|(cells, _)| cells.len() > 2 && names(cells) < cells.iter().filter(|cell| !cell.is_empty()).count());
    let limit = rows.len().min(50);
    let at = best(
        &mut (0..limit)
            .filter(is_plausible)
            .filter(|at| first_data.is_none_or(|data| *at <= data || names(&rows[*at].0) == rows[*at].0.len())),
    );
    let at = at.or_else(|| best(&mut (0..limit)))?;
    let cells = &rows[at].0;
    let spaced = cells.len() > 1
        && rows[at..].iter().all(|(cells, _)| cells.iter().skip(1).all(|cell| cell.is_empty() || cell[0] == b' '));
    let score =
        (cells.len() > 1, (100 * fitting(at)).checked_div(rows.len() - at - 1).unwrap_or(100) / 25, names(cells));
    let names = cells.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()).collect();
    Some((Header { delimiter, names, records: at + 1, spaced }, score))
}

/// Finds the header among title rows, and the delimiter unless it is `stated`. `None` if there is no record.
pub(super) fn sniff(text: &[u8], stated: Option<u8>, prefers_tabs: bool) -> Option<Header> {
    let announced = text.get(..5).filter(|start| start[..4].eq_ignore_ascii_case(b"sep=")).map(|start| start[4]);
    let all = if prefers_tabs { *b"\t,;|" } else { *b",;\t|" };
    let candidates = stated.or(announced).map_or(all.to_vec(), |delimiter| vec![delimiter]);
    let headers = candidates.into_iter().filter_map(|delimiter| try_delimiter(text, delimiter));
    headers.min_by_key(|(_, score)| std::cmp::Reverse(*score)).map(|(header, _)| header)
}
