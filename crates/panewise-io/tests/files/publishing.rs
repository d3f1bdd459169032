//! Two runs, a failure half-way, and a folder with a history.

use std::fs;
use std::sync::mpsc::channel;

use panewise_io::{Error, Overwrite, Run, Source};

use crate::{Folder, assert_fails, job, rows_of, rows_of_parts};

const JOB: &str = "time=t; time_unit=s; size=1d; label=start; metric=sum(v)";
const DAY: &str = "cast(window_start as date) as day";

/// One row on each of these days from 1970, in a file that is named after the first.
fn add_days(folder: &Folder, days: &[u64], value: u64) {
    let rows: String = days.iter().map(|day| format!("{},{value}\n", day * 86_400)).collect();
    folder.write(&format!("in/{}.csv", days[0]), format!("t,v\n{rows}"));
}

fn run(folder: &Folder, options: &str, output: &str) -> Run {
    Run::new(&job(&format!("{JOB}; {options}")), Source::paths([folder.path("in")]))
        .output(folder.path(output))
        .format("csv")
}

fn night(folder: &Folder) -> Run {
    run(folder, "", "out/").checkpoint(folder.path("state")).no_flush(true)
}

fn sums(folder: &Folder) -> String {
    let rows = rows_of_parts(&folder.path("out"));
    rows.split('|').filter_map(|row| Some(row.rsplit_once(',')?.1)).collect::<Vec<_>>().join(" ")
}

fn names(folder: &Folder) -> Vec<String> {
    let entries =
        walkdir::WalkDir::new(folder.path("")).sort_by_file_name().min_depth(1).into_iter().map(Result::unwrap);
    entries.map(|entry| entry.file_name().display().to_string()).collect()
}

#[test]
fn a_second_run_is_told_to_try_again_whatever_it_calls_the_output() {
    for (output, exists, is_checkpointed) in [
        ("out.csv", false, false),
        ("out.csv", false, true),
        ("out/", false, false),
        ("out/", true, false),
        ("out/", false, true),
    ] {
        let folder = Folder::new();
        add_days(&folder, &[0, 1], 5);
        if exists {
            fs::create_dir(folder.path("out")).unwrap();
        }
        let mut second = Some(run(&folder, "", &format!("in/../{output}")).overwrite(true));
        let (sender, outcomes) = channel();
        let first = run(&folder, "", output).on_progress(move |progress| {
            if let Some(second) = second.take_if(|_| progress.is_read) {
                sender.send(std::thread::spawn(|| second.execute()).join().unwrap()).unwrap();
            }
        });
        let first = if is_checkpointed { first.checkpoint(folder.path("state")) } else { first };
        first.execute().unwrap();
        assert!(matches!(outcomes.recv().unwrap(), Err(Error::Busy(_))), "{output}");
        assert_eq!(rows_of_parts(&folder.path(output)), "1970-01-01T00:00:00Z,5|1970-01-02T00:00:00Z,5");
        assert!(!names(&folder).iter().any(|name| name.starts_with('.')), "{:?}", names(&folder));
    }
}

#[test]
fn repairing_one_day_keeps_the_others() {
    for is_checkpointed in [false, true] {
        let folder = Folder::new();
        add_days(&folder, &[0, 1, 2], 1);
        run(&folder, "", "out/").partition_by(DAY).execute().unwrap();
        add_days(&folder, &[0, 1, 2], 7);
        let repair = || {
            let run = run(&folder, "from=1970-01-02; until=1970-01-03", "out/");
            if is_checkpointed { run.checkpoint(folder.path("state")).checkpoint_rows(1) } else { run }
        };
        assert_fails(
            repair().partition_by(DAY).overwrite(true).execute(),
            &["day=1970-01-01", "--overwrite=partitions"],
        );
        assert_fails(
            repair().partition_by("1 as n").overwrite(Overwrite::Partitions).execute(),
            &["not partitioned as"],
        );
        assert_eq!(sums(&folder), "1 1 1");
        repair().partition_by(DAY).overwrite(Overwrite::Partitions).execute().unwrap();
        assert_eq!(sums(&folder), "1 7 1");
        let all = run(&folder, "from=1970-01-03", "out/").partition_by(DAY).overwrite(Overwrite::All);
        all.execute().unwrap();
        assert_eq!(sums(&folder), "7");
    }
}

#[test]
fn a_night_after_a_back_fill_is_refused() {
    let folder = Folder::new();
    add_days(&folder, &[0, 1], 1);
    night(&folder).execute().unwrap();
    add_days(&folder, &[2], 2);
    run(&folder, "", "out/").overwrite(true).execute().unwrap();
    assert_fails(night(&folder).overwrite(true).execute(), &["did not write", "part-000000.csv", "empty checkpoint"]);
    assert_eq!(sums(&folder), "1 1 2");
    fs::remove_dir_all(folder.path("state")).unwrap();
    night(&folder).overwrite(true).execute().unwrap();
    assert_eq!(sums(&folder), "1 1");
}

#[test]
fn a_checkpoint_that_was_put_back_is_refused() {
    let folder = Folder::new();
    add_days(&folder, &[0, 1], 1);
    night(&folder).execute().unwrap();
    for file in fs::read_dir(folder.path("state")).unwrap().map(Result::unwrap) {
        folder.write(&format!("backup/{}", file.file_name().display()), fs::read(file.path()).unwrap());
    }
    add_days(&folder, &[2], 2);
    night(&folder).execute().unwrap();
    assert_fails(night(&folder).checkpoint(folder.path("backup")).execute(), &["wrote later", "restore its newest"]);
    assert_eq!(sums(&folder), "1 1");
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_under_the_stats_leaves_the_old_output() {
    let folder = Folder::new();
    add_days(&folder, &[0], 1);
    let old = [folder.write("out.csv", "v\nold\n"), folder.write("out/old.csv", "v\nold\n")];
    let before = names(&folder);
    for output in ["out.csv", "out/"] {
        assert_fails(run(&folder, "", output).overwrite(true).stats("/dev/full").execute(), &["/dev/full"]);
    }
    assert_eq!((old.map(|file| rows_of(&file)), names(&folder)), (["old", "old"].map(String::from), before));
}

/// The files are those of a run that was killed after its commit, with one of two parts in place.
#[test]
fn an_unfinished_commit_is_not_read_and_is_finished_by_the_next_run() {
    let folder = Folder::new();
    add_days(&folder, &[0], 1);
    let record = r#"{"version":1,"id":"a1","parts":["k=a/new.csv","k=b/new.csv"],"removed":["k=c/old.csv"]}"#;
    folder.write("out/.panewise/commit", record);
    folder.write("out/.panewise/lock", "");
    folder.write("out/.panewise/staged/a1-1", "t,v\n0,20\n");
    folder.write("out/k=a/new.csv", "t,v\n0,10\n");
    folder.write("out/k=c/old.csv", "t,v\n0,99\n");
    let read = || Run::new(&job(JOB), Source::paths([folder.path("out")])).output(folder.path("read.csv")).execute();
    assert!(matches!(read(), Err(Error::Busy(message)) if message.contains("middle of a commit")));
    assert_fails(run(&folder, "", "out/").execute(), &["other data"]);
    read().unwrap();
    assert_eq!(rows_of(&folder.path("read.csv")), "1970-01-01T00:00:00Z,30");
    assert!(!folder.path("out/.panewise").exists() && !folder.path("out/k=c").exists());

    folder.write("out/.panewise/commit", record.replace("k=c/old.csv", "../in/0.csv"));
    assert_fails(run(&folder, "", "out/").execute(), &["commit is damaged"]);
    assert!(folder.path("in/0.csv").exists());
}

#[test]
fn an_output_that_a_glob_would_match_is_refused_and_one_beside_it_is_not() {
    let folder = Folder::new();
    add_days(&folder, &[0], 1);
    let run =
        |output| Run::new(&job(JOB), Source::paths([folder.path("in/*.csv")])).output(folder.path(output)).execute();
    assert_fails(run("in/bars.csv"), &["the next run would read"]);
    for output in ["in/bars.parquet", "in/_bars.csv", "in/bars/"] {
        assert_eq!(run(output).unwrap().stats.windows, 1);
    }
}
