//! Text as people save it.

use std::io::Write;

use panewise_io::{Run, Source};

use crate::{Folder, assert_fails, job, rows_of};

const JOB: &str = "time=ts; key=k; size=1h; label=end; metric=sum(v)";
const CLEAN: &str = "ts,k,v\n2024-01-02T09:30:00,007,1234.5\n2024-01-13T14:00:01,é,2\n2024-01-13T14:00:02,é,\n";
const EXPECTED: &str = "2024-01-02T10:00:00,007,1234.5|2024-01-13T15:00:00,é,2.0";

fn read(bytes: impl AsRef<[u8]>, options: &[(&str, &str)]) -> panewise_io::Result<String> {
    let folder = Folder::new();
    let source = options
        .iter()
        .fold(Source::paths([folder.write("data", bytes)]), |source, (name, value)| source.set(name, *value).unwrap());
    folder.run(JOB, source)
}

#[test]
fn every_way_of_saving_gives_the_same_rows() {
    let mut gzip = flate2::write::GzEncoder::new(vec![], flate2::Compression::fast());
    gzip.write_all(CLEAN.as_bytes()).unwrap();
    let gzip = gzip.finish().unwrap();
    let mut long_zstd = zstd::Encoder::new(vec![], 1).unwrap();
    long_zstd.window_log(28).unwrap();
    long_zstd.write_all(CLEAN.as_bytes()).unwrap();
    let forms: Vec<Vec<u8>> = vec![
        CLEAN.into(),
        format!("\u{feff}{CLEAN}").into(),
        CLEAN.replace('\n', "\r\n").into(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace(',', "\t").trim_end_matches('\n').into(),
        CLEAN.replace(',', ", ").into(),
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        [&gzip[..], &[0; 700]].concat(),
        gzip,
        long_zstd.finish().unwrap(),
        zstd::encode_all(CLEAN.as_bytes(), 1).unwrap(),
        CLEAN.replace(',', ";").replace("1234.5", "1.234,5").into(),
        CLEAN.replace("1234.5", "\"1,234.5\"").replace(",\n", ",NA\n").into(),
        format!("Report,,\nMade on 2 May\n\n{}\n,,\n", CLEAN.replace("ts,k,v\n", " TS , K ,V\n\n")).into(),
        CLEAN.replace('\n', ",\"two\nlines, \"\"quoted\"\"\"\n").into(),
        CLEAN.replace("2024-01-02T", "02/01/2024 ").replace("2024-01-13T", "13/01/2024 ").into(),
        "ts,k,v\n1/2/24 9:30 AM,007,1234.5\n1/13/24 2:00:01 PM,é,2\n".into(),
        "ts,k,v\n02-Jan-2024 09:30,007,1234.5\n\"Jan 13, 2024 14:00\",é,2\n".into(),
        "{\"ts\":\"2024-01-02 09:30\",\"k\":\"007\",\"v\":1234.5}\n\n{\"v\":2,\"k\":\"\\u00e9\",\"ts\":\"2024-01-13 14:00\",\"more\":{\"a\":[1]}}".into(),
    ];
    for form in forms {
        assert_eq!(read(&form, &[]).unwrap_or_else(|error| error.to_string()), EXPECTED, "{}", form.escape_ascii());
    }
    assert_eq!(
        read("ts,k,v\n2024-01-02T10:30:00+01:00,a,1\n2024-01-02T09:40:00Z,a,1\n", &[]).unwrap(),
        "2024-01-02T10:00:00Z,a,2"
    );
}

#[test]
fn another_encoding_is_stated_and_matters_only_in_the_cells_that_are_read() {
    let utf16: Vec<u8> = CLEAN.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let legacy = encoding_rs::WINDOWS_1252.encode(CLEAN).0.into_owned();
    for (bytes, name) in [(utf16, "utf-16be"), (legacy, "windows-1252")] {
        assert_fails(read(&bytes, &[]), &["--encoding"]);
        assert_eq!(read(&bytes, &[("encoding", name)]).unwrap(), EXPECTED);
    }
    assert_eq!(read(format!("\u{feff}{CLEAN}"), &[("encoding", "windows-1252")]).unwrap(), EXPECTED);
    let one_row = "2024-01-02T10:00:00,\u{fffd},1";
    assert_eq!(read(b"ts,k,v,note\n2024-01-02 09:30,\xEF\xBF\xBD,1,caf\xE9\n", &[]).unwrap(), one_row);
    let json = |key: &[u8]| [br#"{"ts": "2024-01-02 09:30", "v": 1, "k": "a", ""#, key, b"\": \"caf\xE9\"}"].concat();
    assert_eq!(read(json(b"note"), &[]).unwrap(), "2024-01-02T10:00:00,a,1");
    assert_fails(read(b"{\"ts\": \"2024-01-02 09:30\", \"v\": 1, \"k\": \"caf\xE9\"}", &[]), &["line 1", "--encoding"]);
}

#[test]
fn a_code_far_down_makes_the_column_text() {
    let folder = Folder::new();
    let path = folder.write("late.csv", format!("ts,zip\n{}9,02134\n", "1,10001\n".repeat(30_000)));
    let run = |metric: &str| {
        folder.run(&format!("time=ts; time_unit=s; size=1h; label=end; metric={metric}"), Source::paths([&path]))
    };
    assert_eq!(run("last(zip)").unwrap(), "1970-01-01T01:00:00Z,02134");
    assert_eq!(run("last(zip) + 0").unwrap(), "1970-01-01T01:00:00Z,2134");
}

#[test]
fn each_row_that_a_quote_swallowed_is_read_or_counted() {
    let folder = Folder::new();
    let text = "ts,v,note\n1,1,rain\n2,2,\"\n3,4,dry\n4,8,\"\n5,16,dry\n";
    let source = Source::paths([folder.write("ditto.csv", text)]).on_error("skip");
    let run = Run::new(&job("time=ts; time_unit=s; size=1h; label=end; metric=sum(v)"), source);
    let summary = run.output(folder.path("out.csv")).execute().unwrap();
    assert_eq!((summary.stats.rows, summary.bad_rows), (5, 2));
    assert_eq!(rows_of(&folder.path("out.csv")), "1970-01-01T01:00:00Z,21");
}

#[test]
fn what_is_ambiguous_or_wrong_names_its_line_and_the_flag_that_settles_it() {
    for (text, words, option, expected) in [
        (
            "ts,k,v\n01/02/2024 09:30,a,1\n",
            ["line 2", "--time-format"],
            ("time_format", "%d/%m/%Y %H:%M"),
            "2024-02-01T10:00:00,a,1",
        ),
        (
            "ts;k;v\n2024-02-01 09:30;a;1,234\n",
            ["line 2", "--decimal"],
            ("decimal", "comma"),
            "2024-02-01T10:00:00,a,1.234",
        ),
        (
            "ts,k,v\n2024-02-01 09:30,a,1\n2024-02-01 09:31,a,-\n",
            ["line 3", "--null"],
            ("null", "-"),
            "2024-02-01T10:00:00,a,1",
        ),
    ] {
        assert_fails(read(text, &[]), &words);
        assert_eq!(read(text, &[option]).unwrap(), expected);
    }
    assert_eq!(
        read(CLEAN, &[("type", "v=decimal(9, 2)")]).unwrap(),
        "2024-01-02T10:00:00,007,1234.50|2024-01-13T15:00:00,é,2.00"
    );
    assert_fails(read(format!("{CLEAN}2024-01-14T00:00:00,a\n"), &[]), &["line 5", "2 cells"]);
    assert_fails(read(format!("{CLEAN}2024-01-14T00:00:00,\"a,1\n"), &[]), &["line 5", "never closes"]);
    assert_fails(read(format!("{CLEAN}2024-01-14T00:00:00Z,a,1\n"), &[]), &["line 5", "some have an offset"]);
    assert_fails(read("{\"ts\":\"2024-01-01T10:00:00\",\"k\":1,\"v\":1}\n{\"ts\":", &[]), &["line 2", "JSON object"]);
    assert!(
        read(CLEAN, &[("type", "ts=timestamp[ms,Europe/Berlin]")]).unwrap().starts_with("2024-01-02T10:00:00+01:00")
    );
    assert_eq!(read("ts,k,v\n", &[]).unwrap(), "");
    assert_fails(read(vec![b'x'; 17 << 20], &[]), &["16 MiB"]);
}

#[test]
fn a_first_fraction_far_down_makes_the_column_float() {
    let (folder, options) = (Folder::new(), "time=ts; time_unit=s; size=1h; label=end; metric=sum(v)");
    let path = folder.write("late.csv", format!("ts,v\n{}9,0.5\n", "1,1\n".repeat(200_000)));
    assert_eq!(folder.run(options, Source::paths([&path])).unwrap(), "1970-01-01T01:00:00Z,200000.5");
    // What goes to a callback cannot be taken back, so there the types are settled first.
    let (sender, kinds) = std::sync::mpsc::channel();
    let note = move |batch: arrow::array::RecordBatch| {
        sender.send(batch.column(1).data_type().to_string()).map_err(std::io::Error::other)
    };
    Run::new(&job(options), Source::paths([path])).on_windows(note).execute().unwrap();
    assert_eq!(kinds.iter().collect::<Vec<_>>(), ["Float64"]);
    let word = folder.write("word.csv", format!("ts,v\n{}9,oops\n", "1,1\n".repeat(30_000)));
    assert_fails(folder.run(options, Source::paths([word])), &["line 30002", "oops"]);
    let member = folder.write("member.jsonl", format!("{}{{\"ts\":2,\"v\":3}}\n", "{\"ts\":1}\n".repeat(10_000)));
    assert_eq!(folder.run(options, Source::paths([member])).unwrap(), "1970-01-01T01:00:00Z,3");
}

#[test]
fn bad_lines_keep_their_place_through_merges_and_checkpoints() {
    let folder = Folder::new();
    let write = |name: &str, first: usize| {
        let line = |row: usize| if row % 100 == 99 { "no row\n".into() } else { format!("{},1\n", first + 2 * row) };
        folder.write(name, format!("ts,v\n{}", (0..300).map(line).collect::<String>()))
    };
    let source = Source::paths([write("a.csv", 0), write("b.csv", 1)]).on_error("skip").merge_by("ts");
    let run = Run::new(&job("time=ts; time_unit=s; size=1h; label=end; metric=sum(v)"), source)
        .batch_size(16)
        .checkpoint(folder.path("state"))
        .checkpoint_rows(50)
        .bad_output(folder.path("bad.csv"))
        .output(folder.path("out.csv"));
    let summary = run.execute().unwrap();
    assert_eq!((summary.stats.rows, summary.bad_rows), (600, 6));
    assert_eq!(rows_of(&folder.path("out.csv")), "1970-01-01T01:00:00Z,594");
    let saved = rows_of(&folder.path("bad.csv"));
    for place in ["a.csv,101,", "a.csv,201,", "a.csv,301,", "b.csv,101,", "b.csv,201,", "b.csv,301,"] {
        assert_eq!(saved.matches(place).count(), 1, "{saved}");
    }
}

#[test]
fn keys_cannot_run_as_formulas() {
    let folder = Folder::new();
    let source = Source::paths([folder.write("keys.csv", "ts,k,v\n2024-01-01 00:00,=1+1,-1\n2024-01-01 00:00,-5,1\n")]);
    assert_eq!(folder.run(JOB, source.clone()).unwrap(), "2024-01-01T01:00:00,'=1+1,-1|2024-01-01T01:00:00,-5,1");
    assert!(folder.finish(Run::new(&job(JOB), source).raw_text(true)).unwrap().contains(",=1+1,"));
}

#[test]
fn other_text_is_written_as_it_is() {
    let folder = Folder::new();
    let keys = ["@alice", "-", "+49 30 123", "-1e-5", "", "a,\\\"b", "-2+3", "@SUM(A1)", "+cmd|x", "\\tx"];
    let lines = keys.map(|key| format!("{{\"ts\": 1, \"k\": \"{key}\"}}\n")).concat();
    let source = Source::paths([folder.write("keys.jsonl", lines + "{\"ts\": 1}")]);
    let rows = folder.run("time=ts; time_unit=s; rolling=1rows; metric=k", source).unwrap();
    let written = r#"@alice|-|+49 30 123|-1e-5|""|"a,""b"|'-2+3|'@SUM(A1)|'+cmd|x|'\tx|"#.replace("\\t", "\t");
    assert_eq!(rows.replace("1970-01-01T00:00:01Z,", ""), written);
}
