//! Folders, drifting schemas, merging, pruning, and Parquet's corners.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use panewise_io::{Run, Source};
use parquet::data_type::{Int96, Int96Type};
use parquet::file::writer::SerializedFileWriter;

use crate::{Folder, assert_fails, job, parquet};

const SUM: &str = "time=t; time_unit=s; size=1h; label=end; lateness=unbounded";

fn numbers(columns: &[(&str, &str, &[i64])]) -> RecordBatch {
    let column = |kind: &str, values: &[i64]| cast(&Int64Array::from(values.to_vec()), &kind.parse().unwrap()).unwrap();
    RecordBatch::try_from_iter(columns.iter().map(|(name, kind, values)| (*name, column(kind, values)))).unwrap()
}

#[test]
fn a_spark_folder_whose_schema_drifted() {
    let folder = Folder::new();
    folder
        .write("in/site=a%2Fb/part-10.parquet", parquet(&numbers(&[("v", "Float32", &[3]), ("T", "Int64", &[1])]), 9));
    folder.write(
        "in/site=a%2Fb/part-2.parquet",
        parquet(&numbers(&[("t", "Int32", &[1]), ("v", "Int8", &[2]), ("w", "Int8", &[5])]), 9),
    );
    folder.write("in/site=a%2Fb/part-3.parquet", "");
    folder.write("in/site=__HIVE_DEFAULT_PARTITION__/0.csv", "t,v\n1,7\n");
    for name in ["in/_SUCCESS", "in/.part.crc", "in/_temporary/0.csv"] {
        folder.write(name, "junk\0\0");
    }
    let options = format!("{SUM}; key=site; metric=first(v); metric=last(v); metric=count(w)");
    for input in ["in", "in/*/*"] {
        let rows = folder.run(&options, Source::paths([folder.path(input)])).unwrap();
        assert_eq!(rows, "1970-01-01T01:00:00Z,,7.0,7.0,0|1970-01-01T01:00:00Z,a/b,2.0,3.0,1");
    }
    folder.write("in/z.parquet", parquet(&numbers(&[("t", "Int64", &[1]), ("v", "Utf8", &[1])]), 9));
    assert_fails(folder.run(&options, Source::paths([folder.path("in")])), &["z.parquet", "--type v="]);
    folder.write("in/z.parquet", parquet(&numbers(&[("t", "Int64", &[1]), ("v", "Int64", &[(1 << 53) + 1])]), 9));
    assert_fails(folder.run(&options, Source::paths([folder.path("in")])), &["z.parquet", "would change"]);
}

#[test]
fn merging_many_files_takes_the_least_row_and_the_earlier_file() {
    let (folder, mut rng) = (Folder::new(), fastrand::Rng::with_seed(3));
    let mut files: Vec<Vec<i64>> =
        (0..1100).map(|_| (0..rng.i64(0..4)).map(|row| row * 9 + rng.i64(0..20)).collect()).collect();
    for (index, times) in files.iter().enumerate() {
        folder.write(
            &format!("in/{index}.csv"),
            times.iter().fold("t,v\n".into(), |text: String, time| format!("{text}{time},1\n")),
        );
    }
    let mut expected = vec![];
    while let Some((_, index)) =
        files.iter().enumerate().filter_map(|(index, times)| Some((*times.first()?, index))).min()
    {
        expected.push(format!("{index}:{}", files[index].remove(0)));
    }
    let source = Source::paths([folder.path("in")]).merge_by("t").source_column("src");
    let rows =
        folder.run("time=v; time_unit=s; size=1h; label=end; metric=string_agg(src || ':' || t, ' ')", source).unwrap();
    assert_eq!(rows, format!("1970-01-01T01:00:00Z,{}", expected.join(" ")));
}

#[test]
fn row_groups_outside_the_range_are_counted_but_never_decoded() {
    let folder = Folder::new();
    let mut bytes = parquet(&numbers(&[("t", "Int64", &Vec::from_iter(0..3000))]), 3);
    bytes[4..30].fill(0xFF);
    let source = Source::paths([folder.write("in.parquet", bytes)]);
    let ranged = job(&format!(
        "{SUM}; size=100s; from=100; until=2000; having=window_end < '1970-01-01T00:05:00Z'; metric=count(*)"
    ));
    let stats = Run::new(&ranged, source.clone()).output(folder.path("out.csv")).execute().unwrap().stats;
    assert_eq!((stats.rows, stats.skipped_rows), (3000, 1100));
    assert_fails(folder.run(&format!("{SUM}; metric=count(*)"), source), &["in.parquet, row group"]);
    assert_eq!(crate::rows_of(&folder.path("out.csv")), "1970-01-01T00:03:20Z,100");
    assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 2);
}

#[test]
fn keys_and_decimals_in_every_layout() {
    let (folder, times) = (Folder::new(), vec![1; 100_000]);
    for (key, value, rows) in [
        ("LargeUtf8", "Decimal128(5, 2)", 2),
        ("Utf8View", "Decimal128(15, 2)", 100_000),
        ("Binary", "Decimal128(30, 2)", 2),
    ] {
        let batch =
            numbers(&[("t", "Int64", &times[..rows]), ("k", key, &times[..rows]), ("v", value, &times[..rows])]);
        let output = folder
            .run(
                &format!("{SUM}; key=k; metric=sum(v)"),
                Source::paths([folder.write("in.parquet", parquet(&batch, rows))]),
            )
            .unwrap();
        assert!(output.ends_with(&format!(",{rows}.00")) && !output.contains('|'), "{output}");
    }
}

#[test]
fn int96_reaches_past_2262() {
    let schema = Arc::new(parquet::schema::parser::parse_message_type("message m { required int96 t; }").unwrap());
    let (mut file, mut value) = (SerializedFileWriter::new(vec![], schema, Arc::default()).unwrap(), Int96::new());
    value.set_data(0, 0, 2_816_788);
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<Int96Type>().write_batch(&[value], None, None).unwrap();
    column.close().and_then(|()| group.close()).unwrap();
    let folder = Folder::new();
    let source = Source::paths([folder.write("in.parquet", file.into_inner().unwrap())]);
    assert_eq!(folder.run("time=t; size=1d; label=start; metric=count(*)", source).unwrap(), "3000-01-01T00:00:00Z,1");
}

#[test]
fn every_output_format_reads_back_and_a_cut_file_is_an_error() {
    let (folder, again) = (Folder::new(), "time=window_start; size=1d; label=end; metric=sum(n)");
    let source = Source::paths([folder.write("in.csv", "t,v\n1,1\n4000,2\n")]);
    for extension in ["parquet", "arrow", "arrows", "csv", "tsv", "jsonl"] {
        let path = folder.path(&format!("windows.{extension}"));
        Run::new(&job("time=t; time_unit=s; size=1h; metric=sum(v) as n"), source.clone())
            .output(&path)
            .execute()
            .unwrap();
        assert_eq!(folder.run(again, Source::paths([&path])).unwrap(), "1970-01-02T00:00:00Z,3", "{extension}");
        let bytes = std::fs::read(&path).unwrap();
        std::fs::write(&path, &bytes[..bytes.len() - 27]).unwrap();
        assert_fails(folder.run(again, Source::paths([&path])), &["windows."]);
    }
}

#[test]
fn an_input_is_never_overwritten_and_a_full_disk_is_an_error() {
    let (folder, job) = (Folder::new(), job(&format!("{SUM}; metric=count(*)")));
    let source = Source::paths([folder.write("in.csv", "t,v\n1,1\n")]);
    assert_fails(Run::new(&job, source.clone()).output(folder.path("./in.csv")).execute(), &["is an input"]);
    if cfg!(target_os = "linux") {
        assert_fails(
            Run::new(&job, source).output("/dev/full").format("parquet").execute(),
            &["cannot write /dev/full", "No space"],
        );
    }
}

const COUNT: &str = "time=t; time_unit=s; size=1h; label=end; metric=count(*)";

#[test]
fn partitions_that_are_not_chosen_are_not_opened() {
    let folder = Folder::new();
    folder.write("in/day=2024-03-01/n=9/1.parquet", "PAR1 damaged");
    folder.write("in/day=2024-03-02/n=9/1.csv", "t\n1\n");
    folder.write("in/day=2024-03-02/n=10/1.csv", "t\n2\n3\n");
    let run = |condition: &str| folder.run(COUNT, Source::paths([folder.path("in")]).partitions(condition));
    assert_eq!(run("day > '2024-03-01'").unwrap(), "1970-01-01T01:00:00Z,3");
    assert_eq!(run("n > 9").unwrap(), "1970-01-01T01:00:00Z,2");
    assert_fails(run("t > 1"), &["--partitions", "day"]);
    assert_fails(run("n"), &["true or false"]);
    assert_fails(run("n > 10"), &["chooses no folder"]);
}

#[test]
fn tables_that_cannot_be_read_exactly_are_refused_by_name() {
    let folder = Folder::new();
    for file in [
        "ice/data/p=1/1.csv",
        "ice/metadata/v1.metadata.json",
        "lake/hudi/p=1/1.csv",
        "lake/hudi/.hoodie/x",
        "ice/a/1.csv",
    ] {
        folder.write(file, "t\n1\n");
    }
    let run = |input: &str| folder.run(COUNT, Source::paths([folder.path(input)]));
    ["ice", "ice/data", "ice/data/p=1", "ice/data/*/*.csv", "ice/[ad]*", "ice/data/p=1/1.csv"]
        .into_iter()
        .for_each(|input| assert_fails(run(input), &["Iceberg"]));
    ["lake", "lake/hudi/p=1", "lake/*"].into_iter().for_each(|input| assert_fails(run(input), &["Hudi"]));
    assert_eq!(run("ice/a").unwrap().split('|').count(), 1);
}

#[test]
fn a_spark_stream_is_read_by_its_log() {
    let folder = Folder::new();
    let batch = |names: &[&str]| {
        let line = |name: &&str| format!("\n{{\"path\":\"file:/moved/since/k=a%20b/{name}.csv\",\"action\":\"add\"}}");
        "v1".to_owned() + &names.iter().map(line).collect::<String>()
    };
    for (name, rows) in [("first", 1), ("second", 2), ("third", 4), ("failed", 8)] {
        folder.write(&format!("sink/k=a b/{name}.csv"), "t\n".to_owned() + &"1\n".repeat(rows));
    }
    folder.write("sink/_spark_metadata/8", batch(&["first"]));
    folder.write("sink/_spark_metadata/9.compact", batch(&["first", "second"]));
    folder.write("sink/_spark_metadata/10", batch(&["third"]));
    let run = |input: &str| folder.run(&format!("{COUNT}; key=k"), Source::paths([folder.path(input)]));
    assert_eq!(run("sink").unwrap(), "1970-01-01T01:00:00Z,a b,7");
    assert_fails(run("sink/*/*.csv"), &["whose log says which files count"]);
    folder.write("sink/_spark_metadata/12", batch(&[]));
    assert_fails(run("sink"), &["lacks batch 11"]);
    folder.write("sink/_spark_metadata/11", batch(&["lost"]));
    assert_fails(run("sink"), &["lost.csv, which is not there"]);
}

#[test]
fn only_the_fields_of_a_struct_that_are_read_need_agree() {
    let folder = Folder::new();
    let number = || Arc::new(Int64Array::from(vec![1])) as ArrayRef;
    let nested = Arc::new(StructArray::try_from(vec![("c", number())]).unwrap());
    for (file, other) in [number(), Arc::new(StringArray::from(vec!["x"])), nested].into_iter().enumerate() {
        let fields = Arc::new(StructArray::try_from(vec![("a", number()), ("b", other)]).unwrap());
        let batch = RecordBatch::try_from_iter([("t", number()), ("m", fields as ArrayRef)]).unwrap();
        folder.write(&format!("in/{file}.parquet"), crate::parquet(&batch, 10));
    }
    let run = |metric: &str| folder.run(&COUNT.replace("count(*)", metric), Source::paths([folder.path("in")]));
    assert_eq!(run("sum(m.a)").unwrap(), "1970-01-01T01:00:00Z,3");
    ["max(m.b)", "first(m)"]
        .into_iter()
        .for_each(|metric| assert_fails(run(metric), &["1.parquet", "the column m is"]));
}
