//! Mangled text must give rows or an error, never a panic, and the same rows from a pipe as from a file.
//! `PANEWISE_FUZZ_SECONDS` makes it run on.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{Array, RecordBatch};
use arrow::compute::concat_batches;

use super::{TextTable, decide_types};
use crate::input::{BatchSize, Location, Piece, ReadOptions, Request, Stream, Table, Wanted};
use crate::{Result, Source};

const SEEDS: [&str; 7] = [
    "ts,k,v\n2024-03-04T09:30:01.5+01:00,\"a\nb\",1.5\n2024-03-04 09:31Z,007,NA\n",
    "Title;;\r\n\r\nts;k;v\r\n13.01.2024 9:30;é;1.234,5\r\n;;\r\n14.01.2024 10:00;b;-7\r\n",
    "d\tt\tok\nMar 4, 2024\t9:30:01 PM\ttrue\n1/2/24\t23:59:59,999\tFALSE\n",
    "{\"ts\":1,\"k\":\"a\\u00e9\",\"o\":{\"v\":[1]}}\n{\"TS\":2.5e3,\"k\":null}\n",
    "[ {\"ts\": \"2024-03-04 24:00\", \"v\": NaN},\n {\"ts\": \"a\\\"}\", \"v\": [1, {}]} ]",
    "# note, \"\nts k  v\n240304093001 'a b' 1\n2024-03-04T09:30 Europe/Vienna \"c\\\"\" 2\n",
    "1,2024-10-27 02:30:00 CET,\"x\"\"\"\n2,24/08/05 07:15:00,120 CEST,y\\,\n",
];

const OPTIONS: [(&str, &str); 15] = [
    ("no_header", "true"),
    ("columns", "ts,k,v"),
    ("skip_lines", "1"),
    ("comment", "#"),
    ("delimiter", "spaces"),
    ("quote", "none"),
    ("quote", "'"),
    ("escape", "\\"),
    ("pad_rows", "true"),
    ("on_error", "skip"),
    ("encoding", "shift_jis"),
    ("null", "1"),
    ("time_format", "%y/%m/%d %H:%M:%S,%f %Z"),
    ("time_format", "%Y-%m-%d %H:%M"),
    ("type", "v=decimal(9,2)"),
];

fn read(source: &Source, open: impl FnOnce(&Arc<ReadOptions>) -> Result<TextTable>) -> Result<Option<RecordBatch>> {
    let options = Arc::new(ReadOptions::new(source, Wanted::default())?);
    let table = open(&options)?;
    decide_types(&[&table], &options)?;
    if table.is_stored() {
        table.settle(&|_| true)?;
    }
    let request = Request {
        columns: (0..table.schema().fields().len()).collect(),
        kinds: table.schema().fields().iter().map(|field| field.data_type().clone()).collect(),
        packed: vec![],
        batch_size: BatchSize::of_rows(7),
        skip: 0,
        pruning: None,
    };
    let mut batches = vec![];
    for piece in table.pieces(&request)? {
        if let Piece::Rows(own) = piece? {
            batches.extend(own.collect::<Result<Vec<_>>>()?);
        }
    }
    let Some(first) = batches.first() else { return Ok(None) };
    let all = concat_batches(first.schema_ref(), &batches)?;
    // A pipe has a column for a JSON member whose type is stated, since that may yet come.
    let has_values = |&column: &usize| all.column(column).logical_null_count() < all.num_rows();
    Ok(Some(all.project(&(0..all.num_columns()).filter(has_values).collect::<Vec<_>>())?))
}

#[test]
fn fuzz_text_sniffing() {
    let started = Instant::now();
    let seconds = std::env::var("PANEWISE_FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let file = tempfile::NamedTempFile::new().unwrap();
    let alphabet = b"\",;\t\r\n{}:.-+/ 0199eTZ\0\xFF\xFE\xEF\xC3\x1A\\'#[]|N";
    let mut with_rows = 0;
    for seed in (0..).take_while(|seed| *seed < 3000 || started.elapsed().as_secs() < seconds) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bytes = SEEDS[rng.usize(..SEEDS.len())].as_bytes().to_vec();
        for _ in 0..rng.usize(1..8) {
            let at = rng.usize(..=bytes.len());
            let end = bytes.len().min(at + [0, 1, 1, 5, 99][rng.usize(..5)]);
            let length = rng.usize(..3);
            bytes.splice(at..end, (0..length).map(|_| alphabet[rng.usize(..alphabet.len())]));
        }
        std::os::unix::fs::FileExt::write_all_at(file.as_file(), &bytes, 0)
            .and_then(|()| file.as_file().set_len(bytes.len() as u64))
            .unwrap();
        let options: Vec<_> = OPTIONS.into_iter().filter(|_| rng.u8(..7) == 0).collect();
        let source = options.iter().fold(Source::default(), |source, (name, value)| source.set(name, *value).unwrap());
        let stored = |options: &_| TextTable::stored("fuzz", Location::file(file.path().into()), None, options);
        let pipe = Stream::spawn(std::io::Cursor::new(bytes.clone())).unwrap();
        let piped = |options: &_| TextTable::piped("fuzz", pipe, None, options);
        let outcomes = catch_unwind(AssertUnwindSafe(|| (read(&source, stored).ok(), read(&source, piped).ok())));
        let case = format!("seed {seed}, {options:?}: {}", bytes.escape_ascii());
        let (from_file, from_pipe) = outcomes.expect(&case);
        assert_eq!(from_file, from_pipe, "{case}");
        with_rows += usize::from(from_file.flatten().is_some());
    }
    assert!(with_rows > 500, "{with_rows}");
}
