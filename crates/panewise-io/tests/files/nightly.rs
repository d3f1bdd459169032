//! A nightly job whose files move, are compacted, or do not change.

use std::fs;

use panewise_io::{Run, Source};

use crate::{Folder, assert_fails, job, rows_of_parts};

const JOB: &str = "time=t; time_unit=s; size=1d; label=end; lateness=0; metric=count(*)";

fn night_of(folder: &Folder, options: &str, source: Source) -> Run {
    let run = Run::new(&job(options), source).checkpoint(folder.path("state"));
    run.output(folder.path("out/")).format("csv").no_flush(true)
}

fn night(folder: &Folder, input: &str) -> Run {
    night_of(folder, JOB, Source::paths([folder.path(input)]))
}

#[test]
fn a_compaction_is_refused_until_a_flag_says_what_it_is() {
    for (skips, count) in [(true, 5), (false, 8)] {
        let folder = Folder::new();
        let old = [folder.write("in/1.csv", "t\n1\n2\n"), folder.write("in/2.csv", "t\n3\n")];
        night(&folder, "in").execute().unwrap();
        old.iter().for_each(|file| fs::remove_file(file).unwrap());
        folder.write("in/all.csv", "t\n1\n2\n3\n4\n");
        assert_fails(night(&folder, "in").execute(), &["all.csv", "1.csv", "2.csv", "--accept-rewritten"]);
        let stats = night(&folder, "in").skip_rewritten(skips).accept_rewritten(!skips).execute().unwrap().stats;
        assert_eq!((stats.rows, stats.skipped_rows), (4, if skips { 3 } else { 0 }));
        folder.write("in/straggler.csv", "t\n2\n");
        night(&folder, "in").no_flush(false).execute().unwrap();
        assert_eq!(rows_of_parts(&folder.path("out")), format!("1970-01-02T00:00:00Z,{count}"));
    }
}

#[test]
fn files_that_are_left_out_or_expire_are_no_compaction() {
    let folder = Folder::new();
    let first = folder.write("a/1.csv", "t\n1\n5\n");
    night(&folder, "a").execute().unwrap();
    folder.write("b/1.csv", "t\n3\n6\n");
    assert_eq!(night(&folder, "b").execute().unwrap().stats.rows, 2);
    fs::remove_file(first).unwrap();
    folder.write("b/2.csv", "t\n7\n");
    assert_eq!(night(&folder, "b").execute().unwrap().stats.rows, 1);
}

#[test]
fn the_same_bytes_are_new_rows_in_another_partition_or_beside_their_twin() {
    let folder = Folder::new();
    let rows = |input| {
        let source = Source::paths([folder.path(input)]);
        night_of(&folder, "time=day; size=1w; lateness=1w; metric=sum(v)", source).execute().unwrap().stats.rows
    };
    folder.write("day=2024-03-01/1.csv", "v\n1\n");
    assert_eq!(rows("day=2024-03-01"), 1);
    folder.write("day=2024-03-02/1.csv", "v\n1\n");
    assert_eq!(rows("day=2024-03-02"), 1);
    folder.write("day=2024-03-02/2.csv", "v\n1\n");
    assert_eq!(rows("day=2024-03-02"), 1);
}

#[test]
fn a_night_with_nothing_new_changes_nothing() {
    let folder = Folder::new();
    folder.write("in/1.csv", "t\n1\n90000\n");
    let stamps = || {
        let entries = walkdir::WalkDir::new(folder.path("")).sort_by_file_name().into_iter().map(Result::unwrap);
        entries
            .map(|entry| (entry.path().to_owned(), entry.metadata().unwrap().modified().unwrap()))
            .collect::<Vec<_>>()
    };
    night(&folder, "in").stats(folder.path("stats.json")).execute().unwrap();
    let before = stamps();
    let summary = night(&folder, "in").stats(folder.path("stats.json")).execute().unwrap();
    assert_eq!((summary.stats.rows, summary.stats.keys_held, stamps()), (0, 1, before));
}

#[test]
fn a_folder_takes_parts_only_from_its_own_checkpoint_and_in_one_layout() {
    let folder = Folder::new();
    folder.write("in/1.csv", "t\n1\n90000\n");
    night(&folder, "in").overwrite(true).execute().unwrap();
    folder.write("in/2.csv", "t\n180000\n");
    assert_fails(night(&folder, "in").checkpoint(folder.path("other")).execute(), &["--overwrite"]);
    assert_fails(night(&folder, "in").format("parquet").execute(), &["--format csv"]);
    night(&folder, "in").overwrite(true).execute().unwrap();
    assert_eq!(rows_of_parts(&folder.path("out")), "1970-01-02T00:00:00Z,1|1970-01-03T00:00:00Z,1");
}

#[test]
fn an_earlier_night_tells_how_to_read_a_date() {
    let folder = Folder::new();
    let run =
        || night_of(&folder, "time=t; size=1mo; label=start; metric=count(*)", Source::paths([folder.path("in")]));
    folder.write("in/1.csv", "t\n31/01/2024\n");
    run().execute().unwrap();
    folder.write("in/2.csv", "t\n01/02/2024\n");
    run().no_flush(false).execute().unwrap();
    assert_eq!(rows_of_parts(&folder.path("out")), "2024-01-01,1|2024-02-01,1");
}

#[test]
fn too_many_late_rows_commit_nothing() {
    let folder = Folder::new();
    folder.write("in/1.csv", "t\n1\n4102444800\n2\n3\n");
    let words = ["--max-late", "2 of 4 rows", "set to 2100-01-01T00:00:00Z by", "1.csv, row 2"];
    assert_fails(night(&folder, "in").max_late(0.49).execute(), &words);
    assert!(!folder.path("out").exists());
    let source = Source::paths([folder.path("in")]).on_error("skip");
    let run = night_of(&folder, JOB, source).max_late(0.0).max_future(std::time::Duration::from_secs(60));
    let summary = run.no_flush(false).execute().unwrap();
    assert!(summary.warnings[0].contains("1.csv, row 2: its time, 2100") && summary.bad_rows == 1, "{summary:?}");
    assert_eq!(rows_of_parts(&folder.path("out")), "1970-01-02T00:00:00Z,3");
}
