//! The nightly job, and what a checkpoint refuses.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StructArray};
use panewise_io::{Run, Source};

use crate::{Folder, assert_fails, job, rows_of, rows_of_parts};

const JOB: &str =
    "time=t; time_unit=s; key=k; size=3d; step=10h; lateness=2h; fill=ffill; metric=avg(v); metric=med(v)";

fn add_day(folder: &Folder, day: u64) {
    let mut rng = fastrand::Rng::with_seed(day);
    let rows = (0..24)
        .map(|hour| format!("{},k{},{:.4}\n", (day * 24 + hour) * 3600 + rng.u64(..20_000), rng.u8(..4), rng.f64()));
    folder.write(&format!("in/day-{day}.csv"), rows.fold("t,k,v\n".to_owned(), |text, row| text + &row));
}

fn night(folder: &Folder, options: &str, output: &str) -> Run {
    Run::new(&job(options), Source::paths([folder.path("in")]))
        .checkpoint(folder.path("state"))
        .no_flush(true)
        .output(folder.path(output))
}

#[test]
fn thirty_nights_give_the_rows_of_one_run() {
    let (folder, mut nights) = (Folder::new(), vec![]);
    for day in 0..30 {
        add_day(&folder, day);
        assert_eq!(night(&folder, JOB, &format!("{day}.csv")).no_flush(day < 29).execute().unwrap().stats.rows, 24);
        nights.push(rows_of(&folder.path(&format!("{day}.csv"))));
    }
    assert_eq!(nights.join("|"), folder.run(JOB, Source::paths([folder.path("in")])).unwrap());
}

#[test]
fn thirty_nights_into_one_folder_give_them_too_though_the_input_is_moved() {
    let folder = Folder::new();
    let mut input = "in";
    for day in 0..30 {
        if day == 11 {
            fs::create_dir(folder.path("moved")).unwrap();
            for file in fs::read_dir(folder.path("in")).unwrap().map(Result::unwrap) {
                fs::copy(file.path(), folder.path("moved").join(file.file_name())).unwrap();
            }
            input = "moved";
        }
        add_day(&folder, day);
        let name = format!("day-{day}.csv");
        fs::rename(folder.path("in").join(&name), folder.path(input).join(&name)).unwrap();
        let run = Run::new(&job(JOB), Source::paths([folder.path(input)])).checkpoint(folder.path("state"));
        let run = run.output(folder.path("out/")).format("csv").no_flush(day < 29);
        assert_eq!(run.execute().unwrap().stats.rows, 24);
    }
    assert_eq!(rows_of_parts(&folder.path("out")), folder.run(JOB, Source::paths([folder.path("moved")])).unwrap());
}

/// Each folder was left after a night over `first.csv`, which is beside them.
#[test]
fn checkpoint_folders_of_every_format_still_open() {
    let saved = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/checkpoints");
    for version in ["v1", "v2", "v3", "v4", "v5"] {
        let folder = Folder::new();
        for file in fs::read_dir(saved.join(version)).unwrap().map(Result::unwrap) {
            folder.write(&format!("state/{}", file.file_name().display()), fs::read(file.path()).unwrap());
        }
        // The file has moved since, and must be known all the same.
        let first = folder.write("in/a/first.csv", fs::read(saved.join("first.csv")).unwrap());
        add_day(&folder, 2);
        let first = folder.finish(Run::new(&job(JOB), Source::paths([first])).no_flush(true)).unwrap();
        night(&folder, JOB, "second.csv").no_flush(false).execute().unwrap();
        let whole = folder.run(JOB, Source::paths([folder.path("in")])).unwrap();
        assert_eq!([first, rows_of(&folder.path("second.csv"))].join("|"), whole, "{version}");
    }
}

#[test]
fn what_would_lose_or_repeat_rows_is_refused() {
    let folder = Folder::new();
    add_day(&folder, 0);
    night(&folder, JOB, "0.csv").execute().unwrap();
    let first = rows_of(&folder.path("0.csv"));
    for output in ["0.csv", "1.csv"] {
        assert!(night(&folder, JOB, output).execute().unwrap().notes[0].contains("nothing was changed"));
    }
    add_day(&folder, 1);
    assert_fails(night(&folder, JOB, "0.csv").execute(), &["output of a finished run"]);
    assert_fails(night(&folder, &JOB.replace("3d", "4d"), "1.csv").execute(), &["size was 3d"]);
    let lock = fs::File::open(folder.path("state/lock")).unwrap();
    lock.lock().unwrap();
    assert_fails(night(&folder, JOB, "1.csv").execute(), &["in use"]);
    drop(lock);
    assert_fails(night(&folder, JOB, "1.csv").memory_limit(1).execute(), &["--memory-limit"]);
    folder.write("in/day-0.csv", "t,k,v\n1,a,1.5\n");
    assert_fails(night(&folder, JOB, "1.csv").execute(), &["day-0.csv", "has changed"]);
    assert!(rows_of(&folder.path("0.csv")) == first && !folder.path("1.csv").exists());
}

#[test]
fn a_damaged_checkpoint_falls_back_to_the_one_before() {
    let folder = Folder::new();
    add_day(&folder, 0);
    night(&folder, JOB, "0.csv").execute().unwrap();
    let paths = fs::read_dir(folder.path("state")).unwrap().map(|entry| entry.unwrap().path());
    let newest = paths.filter(|path| path.to_string_lossy().contains("checkpoint-")).max().unwrap();
    fs::write(&newest, &fs::read(&newest).unwrap()[..99]).unwrap();
    add_day(&folder, 1);
    assert!(night(&folder, JOB, "1.csv").no_flush(false).execute().unwrap().notes[0].contains("damaged"));
    let both = [rows_of(&folder.path("0.csv")), rows_of(&folder.path("1.csv"))].join("|");
    assert_eq!(both, folder.run(JOB, Source::paths([folder.path("in")])).unwrap());
}

#[test]
fn a_struct_may_gain_lose_and_move_fields_between_files_and_nights() {
    let options =
        "time=t; time_unit=s; size=1h; label=end; metric=sum(m.a); metric=sum(deltas(m.a)); metric=increase(m.a)";
    let folder = Folder::new();
    let days: [&[(&str, i64)]; 4] =
        [&[("a", 1), ("b", 90)], &[("b", 80), ("a", 2)], &[("b", 70)], &[("c", 60), ("a", 8)]];
    for (day, fields) in (0..).zip(days) {
        let column = |value: i64| Arc::new(Int64Array::from(vec![value])) as ArrayRef;
        let fields =
            StructArray::try_from(fields.iter().map(|&(name, value)| (name, column(value))).collect::<Vec<_>>());
        let batch = RecordBatch::try_from_iter([("t", column(day)), ("m", Arc::new(fields.unwrap()))]).unwrap();
        folder.write(&format!("in/{day}.parquet"), crate::parquet(&batch, 10));
        night(&folder, options, &format!("{day}.csv")).no_flush(day < 3).execute().unwrap();
    }
    assert_eq!(rows_of(&folder.path("3.csv")), "1970-01-01T01:00:00Z,11,1,7");
    assert_eq!(folder.run(options, Source::paths([folder.path("in")])).unwrap(), "1970-01-01T01:00:00Z,11,1,7");
}
