//! Output to a folder of parts.

use std::fs;

use panewise_io::{Overwrite, Run, Source};

use crate::{Folder, assert_fails, job, rows_of_parts};

const JOB: &str = "time=t; time_unit=s; key=k; size=1h; label=end; lateness=unbounded; metric=sum(v) as s";

fn run(folder: &Folder, output: &str) -> Run {
    Run::new(&job(JOB), Source::paths([folder.path("in")])).output(folder.path(output)).format("csv")
}

#[test]
fn a_key_is_never_a_path_and_reads_back_as_it_was() {
    let folder = Folder::new();
    let keys = ["../../up", "/root", "a=b", "50%", "NULL", "é ü", "a\\b", ".", "a\nb"];
    let row = |key: serde_json::Value| serde_json::json!({"t": 1, "k": key, "v": 2}).to_string() + "\n";
    let rows: String = keys.into_iter().map(Into::into).chain([serde_json::Value::Null]).map(row).collect();
    folder.write("in/1.jsonl", rows);
    run(&folder, "deep/out/").format("parquet").partition_by("k").execute().unwrap();
    assert_eq!(fs::read_dir(folder.path("deep")).unwrap().count(), 1);
    assert_eq!(fs::read_dir(folder.path("deep/out")).unwrap().count(), keys.len() + 1);

    let again = job("time=window_end; key=k; size=1d; label=end; metric=sum(s)");
    let read_back = folder.finish(Run::new(&again, Source::paths([folder.path("deep/out")])).sort(true)).unwrap();
    let direct = Run::new(&job(&JOB.replace("1h", "1d")), Source::paths([folder.path("in")]));
    assert_eq!(read_back, folder.finish(direct.sort(true)).unwrap());
}

#[test]
fn text_that_no_folder_can_name_is_refused_with_a_way_that_works() {
    for key in ["", "__HIVE_DEFAULT_PARTITION__"] {
        let folder = Folder::new();
        folder.write("in/1.jsonl", serde_json::json!({"t": 1, "k": key, "v": 2}).to_string());
        let cure = format!("nullif(k, '{key}') as part");
        assert_fails(run(&folder, "out/").partition_by("k").execute(), &[&cure]);
        run(&folder, "out/").partition_by(cure).execute().unwrap();
        assert!(folder.path("out/part=__HIVE_DEFAULT_PARTITION__").is_dir());
    }
}

#[test]
fn other_data_is_refused_or_overwritten_only_by_a_run_that_succeeds() {
    let folder = Folder::new();
    folder.write("in/1.csv", "t,k,v\n1,a,2\n");
    let (old, marker) = (folder.write("out/k=z/old.csv", "s\n9\n"), folder.write("out/_SUCCESS", ""));
    assert_fails(run(&folder, "out/").execute(), &["old.csv", "--overwrite"]);
    let bad = folder.write("in/2.csv", "t,k,v\n1,a,2,3\n");
    assert_fails(run(&folder, "out/").overwrite(true).execute(), &["2.csv"]);
    assert!(old.exists());
    fs::remove_file(bad).unwrap();
    run(&folder, "out/").overwrite(true).execute().unwrap();
    fs::remove_file(marker).unwrap();
    assert_eq!(rows_of_parts(&folder.path("out")), "1970-01-01T01:00:00Z,a,2");
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 2);
}

#[test]
fn what_would_mix_or_lose_data_is_refused() {
    let folder = Folder::new();
    folder.write("in/1.csv", format!("t,k,v\n1,{},2\n", "k".repeat(300)));
    folder.write("table/_delta_log/00000000000000000000.json", "{}");
    folder.write("table/p=1/1.parquet", "");
    for (run, words) in [
        (run(&folder, "in/").overwrite(true), "is an input"),
        (run(&folder, "in/bars/"), "would read its parts"),
        (run(&folder, "table/").overwrite(true), "Delta table"),
        (run(&folder, "table/p=1/").overwrite(true), "Delta table"),
        (run(&folder, "table/new/"), "Delta table"),
        (run(&folder, "table/new.csv"), "Delta table"),
        (run(&folder, "table/_delta_log/new/"), "Delta table"),
        (run(&folder, "in/bars.csv"), "would read its parts"),
        (run(&folder, "none/../in/").overwrite(true), "is an input"),
        (run(&folder, "out/").checkpoint(folder.path("in/state")), "would read its parts"),
        (run(&folder, "state/parts-1/").checkpoint(folder.path("state")), "a file of the checkpoint"),
        (run(&folder, "out/").overwrite(Overwrite::Partitions), "give --partition-by"),
        (run(&folder, "in/1.csv/"), "is a file"),
        (run(&folder, "out/").checkpoint(folder.path("out/state")), "taken for a part"),
        (run(&folder, "out/").checkpoint("s3://bucket/state"), "must be local"),
        (run(&folder, "out/").output("gs://bucket/out/"), "cannot be written"),
        (run(&folder, "out.csv").partition_by("k"), "ends in /"),
        (run(&folder, "out/").partition_by("s + 1"), "needs a name"),
        (run(&folder, "out/").partition_by("s + 1 as k"), "already"),
        (run(&folder, "out/").partition_by("nothing as x"), "nothing"),
        (run(&folder, "out/").partition_by("k"), "255 bytes"),
    ] {
        assert_fails(run.execute(), &[words]);
    }
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 2);
}

/// Enough rows that they are sorted through temporary files.
#[test]
fn each_partition_gets_one_part_with_its_rows_in_order() {
    let folder = Folder::new();
    let long = "x".repeat(500);
    let rows: String = (0..80_000).map(|row| format!("{},{long}{},{row}\n", row * 3600, row % 7)).collect();
    folder.write("in/1.csv", format!("t,k,v\n{rows}"));
    run(&folder, "out/").partition_by("s % 300 as p").execute().unwrap();
    for partition in 0..300 {
        let path = folder.path(&format!("out/p={partition}"));
        let sums: Vec<i64> =
            rows_of_parts(&path).split('|').map(|row| row.rsplit(',').next().unwrap().parse().unwrap()).collect();
        assert_eq!((sums, fs::read_dir(path).unwrap().count()), ((partition..80_000).step_by(300).collect(), 1));
    }
}

#[test]
fn a_result_without_rows_still_has_its_columns() {
    let folder = Folder::new();
    folder.write("in/1.csv", "t,k,v\n1,a,2\n");
    run(&folder, "out/").no_flush(true).execute().unwrap();
    assert_eq!(fs::read_to_string(folder.path("out/part-000000.csv")).unwrap(), "window_end,k,s\n");
}
