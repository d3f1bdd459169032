//! Random tables, written in random dialects and cut anywhere. Every line must be accounted for.

use fastrand::Rng;
use panewise_io::{Run, Source};

use crate::{Folder, job};

const JOB: &str = "time=ts; time_unit=s; key=k; size=1s; label=start; metric=sum(v) as v";
const START: usize = 1_700_000_000;
const PLAIN_TEXTS: [&str; 5] = ["a", "007", "é", "Zoë", "x_y"];
const AWKWARD_TEXTS: [&str; 7] = ["a b", "a,b;c|d", "say \"hi\"", "it's", "two\nlines", "back\\slash", "tab\there"];

#[derive(Debug)]
struct Dialect {
    /// `None` for runs of blanks.
    delimiter: Option<char>,
    quote: Option<char>,
    escapes: bool,
    has_header: bool,
    notes: usize,
    has_comments: bool,
    pads_rows: bool,
    skips_bad_lines: bool,
    ending: &'static str,
}

struct Row {
    key: &'static str,
    value: i64,
    /// Where it starts in the file, and where its last cell ends.
    start: usize,
    end: usize,
    line: usize,
}

impl Dialect {
    fn random(rng: &mut Rng) -> Self {
        let quote = rng.choice([Some('"'), Some('"'), Some('\''), None]).unwrap();
        Self {
            delimiter: rng.choice([Some(','), Some(';'), Some('\t'), Some('|'), None]).unwrap(),
            quote,
            escapes: quote.is_some() && rng.u8(..3) == 0,
            has_header: rng.u8(..3) > 0,
            notes: rng.choice([0, 0, 1, 60]).unwrap(),
            has_comments: rng.bool(),
            pads_rows: rng.u8(..3) == 0,
            skips_bad_lines: rng.bool(),
            ending: rng.choice(["\n", "\r\n", "\r"]).unwrap(),
        }
    }

    fn state(&self, source: Source) -> Source {
        let source = source
            .delimiter(self.delimiter.map_or("spaces".into(), String::from))
            .quote(self.quote.map_or("none".into(), String::from))
            .skip_lines(self.notes as u64)
            .pad_rows(self.pads_rows)
            .on_error(if self.skips_bad_lines { "skip" } else { "fail" });
        let source = if self.escapes { source.escape("\\") } else { source };
        let source = if self.has_comments { source.comment("#") } else { source };
        if self.has_header { source } else { source.columns(["ts", "k", "v", "note"]) }
    }

    fn text(&self, rng: &mut Rng) -> &'static str {
        let texts: &[&str] = if self.quote.is_some() && rng.bool() { &AWKWARD_TEXTS } else { &PLAIN_TEXTS };
        texts[rng.usize(..texts.len())]
    }

    fn cell(&self, text: &str, rng: &mut Rng) -> String {
        let Some(quote) = self.quote.filter(|_| AWKWARD_TEXTS.contains(&text) || rng.u8(..5) == 0) else {
            return text.into();
        };
        let inside = if self.escapes {
            text.replace('\\', "\\\\").replace(quote, &format!("\\{quote}"))
        } else {
            text.replace(quote, &format!("{quote}{quote}"))
        };
        format!("{quote}{inside}{quote}")
    }

    fn record(&self, cells: &[&str], rng: &mut Rng) -> String {
        let between = self.delimiter.map_or(" ".repeat(rng.usize(1..4)), String::from);
        cells.iter().map(|text| self.cell(text, rng)).collect::<Vec<_>>().join(&between)
    }

    fn write(&self, count: usize, rng: &mut Rng) -> (String, Vec<Row>) {
        let header = self.record(&["ts", "k", "v", "note"], rng) + self.ending;
        let mut file = format!("1,2;\"3{}", self.ending).repeat(self.notes);
        let mut line = self.notes + 1;
        let mut rows = vec![];
        for index in 0..count {
            let before = match rng.u8(..8) {
                _ if index == 0 && self.has_header => header.clone(),
                0 => self.ending.into(),
                1 if self.has_comments => format!("# a \"note, {index}{}", self.ending),
                2 if self.has_header => header.clone(),
                _ => String::new(),
            };
            line += usize::from(!before.is_empty());
            file += &before;
            let key = self.text(rng);
            let value = rng.i64(-99..1000);
            let cells = [&(START + index).to_string(), key, &value.to_string(), self.text(rng)];
            let width = if self.pads_rows && rng.bool() { 3 } else { 4 };
            let record = self.record(&cells[..width], rng);
            rows.push(Row { key, value, start: file.len(), end: file.len() + record.len(), line });
            line += 1 + record.matches('\n').count();
            file += &(record + self.ending);
        }
        (file, rows)
    }
}

/// The key and the value of each window in order of time, and the count of bad lines.
fn read(bytes: &[u8], dialect: &Dialect) -> panewise_io::Result<(Vec<(String, i64)>, u64)> {
    let folder = Folder::new();
    let source = dialect.state(Source::paths([folder.write("data", bytes)]));
    let summary = Run::new(&job(JOB), source).sort(true).threads(1).output(folder.path("out.jsonl")).execute()?;
    let window = |line| {
        let window: serde_json::Value = serde_json::from_str(line).unwrap();
        (window["k"].as_str().unwrap_or_default().to_owned(), window["v"].as_i64().unwrap_or_default())
    };
    Ok((std::fs::read_to_string(folder.path("out.jsonl")).unwrap().lines().map(window).collect(), summary.bad_rows))
}

#[test]
fn every_line_is_a_row_or_is_named() {
    for seed in 0..std::env::var("PANEWISE_CASES").map_or(150, |cases| cases.parse().unwrap()) {
        let mut rng = Rng::with_seed(seed);
        let dialect = Dialect::random(&mut rng);
        // The long ones are parsed in several chunks.
        let count = if seed % 100 == 0 { 50_000 } else { rng.usize(3..40) };
        let (file, rows) = dialect.write(count, &mut rng);
        let clean: Vec<_> = rows.iter().map(|row| (row.key.to_owned(), row.value)).collect();
        let whole = read(file.as_bytes(), &dialect).map_err(|error| error.to_string());
        assert!(whole == Ok((clean.clone(), 0)), "seed {seed}, {dialect:?}: {:?}\n{file:.2000}", whole.err());

        let cut_row = rng.usize(2..count);
        let Row { start, end, line, .. } = rows[cut_row];
        let cut = rng.usize(start + 1..=end);
        let context =
            format!("seed {seed}, {dialect:?}, cut at {:?}", file.as_bytes()[start..cut].escape_ascii().to_string());
        // A row cut short can be a row of a time long past, which is then late for no key.
        match read(&file.as_bytes()[..cut], &dialect) {
            Ok((mut found, bad_lines)) => {
                // Where a quote never closes, each line after it is counted on its own.
                let lines = file.as_bytes()[start..cut].split(|byte| *byte == b'\n').count();
                let counted = found.len() + bad_lines as usize;
                assert!((cut_row + 1..=cut_row + lines).contains(&counted), "{context}: {counted}");
                assert!(bad_lines == 0 || dialect.skips_bad_lines, "{context}");
                // Only padding lets a row lose part of a cell that is read.
                if bad_lines == 0 && dialect.pads_rows {
                    let is_first = cut - start < START.to_string().len();
                    found.remove(if is_first { 0 } else { cut_row });
                }
                assert!(found == clean[..found.len()], "{context}");
            }
            Err(error) => {
                let names = |place: String| error.to_string().contains(&place);
                assert!(names(format!("line {line}")) || names(format!("row {}", cut_row + 1)), "{context}: {error}");
            }
        }
    }
}
