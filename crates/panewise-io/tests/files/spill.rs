//! A run that comes to its memory limit under an unbounded lateness.

use std::fs;

use panewise_io::{Run, Source};

use crate::{Folder, assert_fails, job};

const JOB: &str = "time=t; time_unit=s; key=k; where=t is not null; size=20s; step=10s; lateness=unbounded; metric=sum(v); metric=med(v)";

#[test]
fn it_starts_over_and_writes_nothing_twice() {
    let (folder, mut rng) = (Folder::new(), fastrand::Rng::with_seed(1));
    for file in 0..3 {
        let line = |row| match row % 1000 {
            7 => ",a,1.5\n".into(),
            9 => "a bad line\n".into(),
            _ => format!("{},k{},{:.6}\n", rng.u32(..90_000), rng.u32(..300), rng.f64()),
        };
        folder.write(&format!("in/{file}.csv"), format!("t,k,v\n{}", (0..10_000).map(line).collect::<String>()));
    }
    let run = |name: &str, sorts| {
        let [windows, late, bad] = ["", "-late", "-bad"].map(|stream| folder.path(&format!("{name}{stream}.csv")));
        let run = Run::new(&job(JOB), Source::paths([folder.path("in")]).on_error("skip")).sort(sorts).batch_size(2000);
        (run.output(&windows).late_output(&late).bad_output(&bad), [windows, late, bad])
    };
    let outcome = |(run, files): (Run, [std::path::PathBuf; 3])| {
        let summary = run.execute().unwrap();
        (summary.stats, summary.bad_rows, files.map(|file| fs::read(file).unwrap()))
    };
    for sorts in [false, true] {
        let expected = outcome(run("whole", sorts));
        assert_eq!((expected.0.skipped_rows, expected.1), (30, 30));
        let (limited, files) = run("limited", sorts);
        let limited = if sorts { limited } else { limited.checkpoint(folder.path("state")).checkpoint_rows(1500) };
        assert!(outcome((limited.memory_limit(600_000), files)) == expected, "sorts: {sorts}");
    }
    assert_fails(run("open", false).0.memory_limit(600_000).no_flush(true).execute(), &["--memory-limit"]);
}
