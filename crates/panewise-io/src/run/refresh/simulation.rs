//! One seed picks a job and a history of additions, corrections, deletions, compactions and crashes. After each
//! refresh that finishes, the folders must have the rows of a full run.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow::array::ArrayRef;
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use arrow::util::display::array_value_to_string;
use fastrand::Rng;
use panewise::{Job, JobBuilder};

use crate::faults::Faults;
use crate::publish::LEDGER;
use crate::{Error, Run, Source, Summary};

/// Four days before New York's clocks go back.
const START: i64 = 1_730_246_400;
const DAY: i64 = 86_400;
const DAYS: i64 = 12;

/// Each can be any stage. It makes `x` from `x`.
const SHAPES: [&str; 22] = [
    "size=1h; metric=sum(x) as x",
    "size=1d; closed=right; metric=first(x) as x",
    "size=2d; step=6h; metric=sum(x) as x; metric=med(x) as m",
    "size=1d; tz=America/New_York; metric=last(x) as x",
    "size=8h; tz=America/New_York; closed=right; metric=sum(x) as x",
    "size=1mo; metric=sum(x) as x",
    "size=1d; step=6h; cumulative=true; metric=max(x) as x",
    "size=1d; hours=22:00-06:00; metric=sum(x) as x",
    "size=6h; hold=30h; metric=increase(x) as x; metric=before(x) as b",
    "size=6h; metric=before(x) as x",
    "size=6h; fill=ffill; metric=sum(x) as x",
    "size=7h; origin=first-row; metric=sum(x) as x",
    "size=12h; dedupe=x; metric=count(*) as x",
    "size=12h; dedupe=x; dedupe_for=1d; metric=count(*) as x",
    "size=1d; metric=sum(x) - max(sum(x)) over () as x",
    "gap=9h; metric=sum(x) as x",
    "weight=1; threshold=3; metric=sum(x) as x",
    "rolling=-30h..20h; metric=sum(x) as x",
    "rolling=-50h..-26h; metric=count(*) as x",
    "rolling=1d; hold=1d; metric=before(x) as x",
    "rolling=3rows; metric=sum(x) as x",
    "rolling=unbounded; metric=last(x) + count(*) as x",
];

fn stage(builder: JobBuilder, options: &str) -> JobBuilder {
    let pairs = options.split("; ").filter_map(|pair| pair.split_once('='));
    pairs.fold(builder, |builder, (name, value)| builder.set(name, value).unwrap())
}

struct History {
    rng: Rng,
    folder: PathBuf,
    job: Job,
    has_probes: bool,
    has_early_output: bool,
    is_partitioned: bool,
    is_merged: bool,
    is_sorted: bool,
    is_table: bool,
    files_made: usize,
}

impl History {
    fn new(seed: u64, folder: &Path) -> Self {
        let mut rng = Rng::with_seed(seed);
        let shape = SHAPES[rng.usize(..SHAPES.len())];
        let mut job = stage(Job::builder().name("first").time("t").time_unit("s").key("k"), shape);
        let later_stages = [0, 0, 1, 1, 2][rng.usize(..5)];
        let has_early_output = later_stages > 0 && rng.bool();
        if has_early_output {
            job = job.with_output();
        }
        if later_stages == 0 && !shape.contains("rolling") && rng.bool() {
            job = job.label("end");
        }
        for _ in 0..later_stages {
            let later = stage(Job::builder(), SHAPES[rng.usize(..SHAPES.len())]);
            job = job.then(if rng.u8(..4) == 0 { later.set("no_key", true).unwrap() } else { later });
        }
        Self {
            folder: folder.into(),
            job: job.build().unwrap(),
            has_probes: shape.contains("rolling") && rng.bool(),
            has_early_output,
            is_partitioned: rng.u8(..3) == 0,
            is_merged: rng.u8(..5) == 0,
            is_sorted: rng.u8(..5) == 0,
            is_table: cfg!(feature = "delta") && seed.is_multiple_of(9),
            files_made: 0,
            rng,
        }
    }

    /// Times are whole hours, so that many lie on an edge, or tie.
    fn rows(&mut self, day: i64) -> String {
        let hours = 24 * [1, 1, 1, 3][self.rng.usize(..4)];
        let mut text = String::from("t,k,x\n");
        for _ in 0..self.rng.usize(1..12) {
            let time = START + day * DAY + self.rng.i64(0..=hours) * 3600;
            writeln!(text, "{time},k{},{}", self.rng.u8(..3), self.rng.u8(..9)).unwrap();
        }
        text
    }

    fn add(&mut self, side: &str, text: String) {
        self.files_made += 1;
        fs::create_dir_all(self.folder.join(side)).unwrap();
        fs::write(self.folder.join(format!("{side}/{}-{}.csv", self.rng.u8(..), self.files_made)), text).unwrap();
    }

    fn change(&mut self) {
        let side = if self.has_probes && self.rng.bool() { "probes" } else { "in" };
        let mut files: Vec<_> = self.folder.join(side).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        files.sort();
        self.rng.shuffle(&mut files);
        let day = self.rng.i64(-1..=DAYS);
        let rows = self.rows(day);
        match self.rng.u8(..4) {
            0 => self.add(side, rows),
            1 => fs::write(&files[0], rows).unwrap(),
            2 => fs::remove_file(&files[0]).unwrap(),
            _ => {
                let [one, other] = [0, 1].map(|file| fs::read_to_string(&files[file]).unwrap());
                self.add(side, one + other.split_once('\n').unwrap().1);
                files[..2].iter().for_each(|file| fs::remove_file(file).unwrap());
            }
        }
    }

    fn run(&mut self, job: &Job, name: &str) -> Run {
        let source = Source::paths([self.folder.join("in")]);
        let source = if self.has_probes { source.probes(self.folder.join("probes")) } else { source };
        let source = if self.is_merged { source.merge_by("t") } else { source };
        let format = if self.is_table && name == "refreshed" { "delta" } else { "parquet" };
        let mut run = Run::new(job, source).output(self.folder.join(format!("{name}/last/"))).format(format);
        if self.has_early_output {
            run = run.stage_output("first", self.folder.join(format!("{name}/first/")));
        }
        if self.is_partitioned {
            run = run.partition_by("x % 2 as odd");
        }
        run.sort(self.is_sorted).threads(self.rng.usize(1..3)).batch_size(self.rng.usize(1..40))
    }

    /// The second is how often it crashed first. The input may change again after a crash.
    fn refresh(&mut self) -> (Summary, usize) {
        let job = self.job.clone();
        for crashes in 0.. {
            let steps = AtomicI64::new(if self.rng.u8(..3) == 0 { self.rng.i64(0..30) } else { i64::MAX });
            let step = move || match steps.fetch_sub(1, Ordering::SeqCst) {
                1.. => Ok(()),
                _ => Err(std::io::ErrorKind::StorageFull.into()),
            };
            match self.run(&job, "refreshed").refresh(true).faults(Faults(Some(Arc::new(step)))).execute() {
                Ok(summary) => return (summary, crashes),
                Err(Error::Output { .. }) if crashes == 0 && self.rng.bool() => self.change(),
                Err(Error::Output { .. }) => {}
                Err(error) => panic!("{error}"),
            }
        }
        unreachable!()
    }

    /// Times are given in microseconds, as a table has them.
    fn rows_of(&self, name: &str) -> Vec<String> {
        let mut rows = vec![];
        for output in
            ["first", "last"].map(|output| self.folder.join(name).join(output)).iter().filter(|output| output.exists())
        {
            let is_table = output.join("_delta_log").exists();
            if !is_table && output.read_dir().unwrap().all(|entry| entry.unwrap().file_name() == LEDGER) {
                continue;
            }
            for batch in Source::paths([output]).read(None, Some(1)).unwrap() {
                let batch = batch.unwrap();
                let plain = |column: &ArrayRef| match column.data_type() {
                    DataType::Timestamp(..) => cast(column, &DataType::Timestamp(TimeUnit::Microsecond, None)).unwrap(),
                    _ => column.clone(),
                };
                let columns: Vec<_> = batch.columns().iter().map(plain).collect();
                for row in 0..batch.num_rows() {
                    let cells: Vec<_> =
                        columns.iter().map(|column| array_value_to_string(column, row).unwrap()).collect();
                    rows.push(format!("{:?} {}", output.file_name(), cells.join(" ")));
                }
            }
        }
        rows.sort();
        rows
    }
}

/// Those of every other seed, from `first` on.
fn run_histories(first: u64) {
    let cases: u64 = std::env::var("PANEWISE_CASES").map_or(200, |cases| cases.parse().unwrap());
    let (mut crashes, mut partial) = (0, 0);
    for seed in (first..cases).step_by(2) {
        let folder = tempfile::tempdir().unwrap();
        let mut history = History::new(seed, folder.path());
        for name in ["refreshed", "full"] {
            fs::create_dir(folder.path().join(name)).unwrap();
        }
        for (day, side) in (0..DAYS).flat_map(|day| [(day, "in"), (day, "probes")]) {
            let rows = history.rows(day);
            history.add(side, rows);
        }
        let whole = history.job.for_unordered_input().unwrap();
        for night in 0..4 {
            let (summary, crashed) = history.refresh();
            assert_eq!(summary.notes, [""; 0], "seed {seed}");
            crashes += crashed as u64;
            partial += u64::from(summary.refreshed.is_some_and(|done| (1..8).contains(&done.files_read)));
            history.run(&whole, "full").overwrite(true).execute().unwrap();
            assert_eq!(history.rows_of("refreshed"), history.rows_of("full"), "seed {seed}, night {night}");
            history.change();
        }
    }
    assert!(crashes > cases / 8 && partial > cases / 8, "{crashes} crashes, {partial} partial refreshes");
}

#[test]
fn a_refreshed_folder_equals_a_full_run_under_even_seeds() {
    run_histories(0);
}

#[test]
fn a_refreshed_folder_equals_a_full_run_under_odd_seeds() {
    run_histories(1);
}
