//! `Run::refresh`, besides its simulation.

use std::fs;

use panewise_io::{Error, Run, Source, Summary};

use crate::{Folder, job, rows_of_parts};

const DAILY: &str = "time=t; size=1d; label=start; metric=sum(x)";
const LEDGER: &str = "out/_panewise_refresh";

fn write_day(folder: &Folder, day: u32, value: &str) {
    folder.write(
        &format!("in/{day}.csv"),
        format!("t,x\n2024-03-{day:02}T01:00:00,{value}\n2024-03-{day:02}T23:00:00,1\n"),
    );
}

fn month() -> Folder {
    let folder = Folder::new();
    (1..=30).for_each(|day| write_day(&folder, day, "1"));
    folder
}

fn run(folder: &Folder, options: &str) -> Run {
    Run::new(&job(options), Source::paths([folder.path("in")])).output(folder.path("out/")).format("csv").refresh(true)
}

/// It must give the rows of a full run.
fn refresh(folder: &Folder, options: &str, run: Run) -> Summary {
    let summary = run.execute().unwrap();
    let full = Run::new(&job(&format!("{options}; lateness=unbounded")), Source::paths([folder.path("in")]));
    assert_eq!(rows_of_parts(&folder.path("out")), folder.finish(full).unwrap());
    summary
}

fn files_read(folder: &Folder, options: &str) -> u64 {
    refresh(folder, options, run(folder, options)).refreshed.unwrap().files_read
}

fn a_part(folder: &Folder) -> std::path::PathBuf {
    let paths = folder.path("out").read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some()).min().unwrap()
}

#[test]
fn only_what_a_change_reaches_is_read() {
    let folder = month();
    assert_eq!([files_read(&folder, DAILY), files_read(&folder, DAILY)], [30, 0]);
    write_day(&folder, 15, "70");
    let done = refresh(&folder, DAILY, run(&folder, DAILY)).refreshed.unwrap();
    assert_eq!((done.files_read, done.spans_replaced), (5, 3));
}

#[test]
fn explain_tells_what_would_be_done_and_does_none_of_it() {
    let folder = month();
    files_read(&folder, DAILY);
    assert!(run(&folder, DAILY).explain().unwrap().contains("Nothing has changed"));
    write_day(&folder, 15, "70");
    let text = run(&folder, DAILY).explain().unwrap();
    for line in ["Changed: ", "from 2024-03-13T00:00:00 until 2024-03-16T00:00:00", "3 replaced, 27 kept"] {
        assert!(text.contains(line), "{text}");
    }
    assert_eq!(files_read(&folder, DAILY), 5);
}

#[test]
fn a_type_that_widens_or_narrows_is_that_of_a_full_run() {
    let folder = month();
    files_read(&folder, DAILY);
    write_day(&folder, 15, "0.5");
    let summary = refresh(&folder, DAILY, run(&folder, DAILY));
    assert!(summary.notes[0].contains("x Float64, where all had x Int64"), "{:?}", summary.notes);
    fs::remove_file(folder.path("in/15.csv")).unwrap();
    assert_eq!(files_read(&folder, DAILY), 29);
}

#[test]
fn na_stays_text_where_a_file_that_is_not_reached_has_words() {
    let folder = Folder::new();
    (2..=30).for_each(|day| write_day(&folder, day, "007"));
    let ids = "time=t; size=1d; label=start; metric=nunique(x)";
    folder.write("in/1.csv", "t,x\n2024-03-01T01:00:00,some\n2024-03-01T23:00:00,words\n");
    files_read(&folder, ids);
    folder.write("in/15.csv", "t,x\n2024-03-15T01:00:00,007\n2024-03-15T23:00:00,NA\n");
    assert_eq!(files_read(&folder, ids), 30);
}

#[test]
fn another_job_or_look_up_table_computes_everything() {
    let folder = month();
    files_read(&folder, DAILY);
    assert_eq!(files_read(&folder, &format!("{DAILY}; where=x > 0")), 30);
    let looked_up = format!("{DAILY}; lookup={}; on=x; metric=max(weight)", folder.path("weights.csv").display());
    for (weight, read) in [(2, 30), (2, 0), (3, 30)] {
        folder.write("weights.csv", format!("x,weight\n1,{weight}\n"));
        assert_eq!(files_read(&folder, &looked_up), read);
    }
}

#[test]
fn a_lost_part_comes_back_and_a_foreign_one_is_refused() {
    let folder = month();
    files_read(&folder, DAILY);
    fs::remove_file(a_part(&folder)).unwrap();
    assert_eq!(files_read(&folder, DAILY), 4);
    fs::copy(a_part(&folder), folder.path("out/copy.csv")).unwrap();
    assert!(run(&folder, DAILY).execute().unwrap_err().to_string().contains("no refresh wrote, such as copy.csv"));
    refresh(&folder, DAILY, run(&folder, DAILY).overwrite(true));
}

#[test]
fn a_lost_or_damaged_ledger_is_refused_until_all_is_computed_again() {
    let folder = month();
    files_read(&folder, DAILY);
    let text = fs::read_to_string(folder.path(LEDGER)).unwrap();
    for damaged in
        [Some(text.replace("\"least\":17", "\"least\":16")), Some(text.replace("refresh 1", "refresh 9")), None]
    {
        match damaged {
            Some(text) => drop(folder.write(LEDGER, text)),
            None => fs::remove_file(folder.path(LEDGER)).unwrap(),
        }
        assert!(run(&folder, DAILY).execute().unwrap_err().to_string().contains("give --overwrite"));
        assert_eq!(refresh(&folder, DAILY, run(&folder, DAILY).overwrite(true)).refreshed.unwrap().files_read, 30);
    }
}

#[test]
fn a_folder_without_rows_has_one_part_for_its_columns() {
    let folder = month();
    let large = format!("{DAILY}; where=x > 5");
    for (value, rows) in [("1", 0), ("9", 1), ("1", 0)] {
        write_day(&folder, 15, value);
        files_read(&folder, &large);
        assert_eq!(folder.path("out").read_dir().unwrap().count(), 2);
        assert_eq!(fs::read_to_string(a_part(&folder)).unwrap().lines().count(), 1 + rows);
    }
}

#[test]
fn a_bad_new_file_fails_and_leaves_the_output() {
    let folder = month();
    files_read(&folder, DAILY);
    let before = rows_of_parts(&folder.path("out"));
    folder.write("in/31.csv", "t,x\n2024-03-31T00:00:00,1\n2024-03-31T00:00:00,1,2,3\n");
    assert!(run(&folder, DAILY).execute().unwrap_err().to_string().contains("31.csv"));
    assert_eq!(rows_of_parts(&folder.path("out")), before);
}

#[test]
fn a_file_that_changes_during_the_run_stops_it() {
    let folder = month();
    let path = folder.path("in/1.csv");
    let rewrite = move |progress: panewise_io::Progress| {
        if progress.is_read {
            fs::write(&path, "t,x\n2024-01-01T00:00:00,1\n").unwrap();
        }
    };
    assert!(matches!(run(&folder, DAILY).on_progress(rewrite).execute(), Err(Error::Busy(_))));
    assert!(!folder.path("out").exists());
}

#[test]
fn what_cannot_equal_a_full_run_is_refused() {
    let folder = month();
    for (run, way_out) in [
        (run(&folder, DAILY).output(folder.path("out.csv")), "ends in /"),
        (run(&folder, DAILY).checkpoint(folder.path("state")), "leave out --checkpoint"),
        (run(&folder, DAILY).no_flush(true), "leave out --no-flush"),
        (run(&folder, &format!("{DAILY}; lateness=1h")), "leave out --lateness"),
    ] {
        let error = run.execute().unwrap_err();
        assert!(error.is_usage() && error.to_string().contains(way_out), "{error}");
    }
}

#[test]
fn a_folder_of_version_1_is_still_refreshed() {
    let folder = month();
    let fixture = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/refreshed/v1");
    for file in fixture.read_dir().unwrap().map(Result::unwrap) {
        folder.write(&format!("out/{}", file.file_name().display()), fs::read(file.path()).unwrap());
    }
    // Parts that the ledger did not account for would be refused.
    assert_eq!(files_read(&folder, DAILY), 30);
}
