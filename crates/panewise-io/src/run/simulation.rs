//! One seed picks the job, the data, batch cuts, threads, and where the disk fails. A run that fails
//! leaves the folder as a crash would, and the attempt that finishes must write the same as a run that
//! never failed. In between, a folder must hold only whole parts, and no row twice.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow::array::RecordBatchReader;
use arrow::json::LineDelimitedWriter;
use fastrand::Rng;
use panewise::Job;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use walkdir::{DirEntry, WalkDir};

use super::Run;
use crate::faults::Faults;
use crate::{Error, Overwrite, Source};

const SHAPES: [&[(&str, &str)]; 8] = [
    &[("size", "10s"), ("fill", "ffill"), ("origin", "first-row")],
    &[("size", "30s"), ("step", "4s"), ("clock", "stream")],
    &[("size", "20s"), ("update", "5s"), ("force_trigger", "30s")],
    &[("size", "1m"), ("step", "15s"), ("hours", "00:00-00:02,00:03-01:00")],
    &[("gap", "4s"), ("from", "20")],
    &[("weight", "1"), ("threshold", "7")],
    &[("rolling", "-6s..2s")],
    &[("rolling", "4rows")],
];

fn to_parquet(csv: &Path, group_rows: usize) {
    let batches = Source::paths([csv]).read(None, Some(1)).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows)).build();
    let file = fs::File::create(csv.with_extension("parquet")).unwrap();
    let mut writer = ArrowWriter::try_new(file, batches.schema(), Some(properties)).unwrap();
    for batch in batches {
        writer.write(&batch.unwrap()).unwrap();
    }
    writer.close().unwrap();
    fs::remove_file(csv).unwrap();
}

/// The bytes of a file, or for each partition of a folder the rows of its parts. Reading a torn part fails.
fn contents(output: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    if output.is_file() {
        return [(PathBuf::new(), fs::read(output).unwrap())].into();
    }
    let mut found = BTreeMap::<_, Vec<u8>>::new();
    let walk = WalkDir::new(output).sort_by_file_name().into_iter();
    for part in walk.filter_entry(|entry| entry.file_name() != "stale.csv").flatten().map(DirEntry::into_path) {
        let partition = part.parent().unwrap().strip_prefix(output).unwrap_or(Path::new("")).to_owned();
        let bytes = match part.extension().and_then(|extension| extension.to_str()) {
            None => continue,
            Some("jsonl") => fs::read(&part).unwrap(),
            Some("csv") => fs::read_to_string(&part).unwrap().split_once('\n').unwrap().1.into(),
            Some(_) => {
                let mut writer = LineDelimitedWriter::new(vec![]);
                Source::paths([&part])
                    .read(None, Some(1))
                    .unwrap()
                    .for_each(|batch| writer.write(&batch.unwrap()).unwrap());
                writer.into_inner()
            }
        };
        found.entry(partition).or_default().extend(bytes);
    }
    found.retain(|_, rows| !rows.is_empty());
    found
}

fn simulate(seed: u64, folder: &Path) -> usize {
    let rng = &mut Rng::with_seed(seed);
    let job = Job::builder()
        .time("t")
        .time_unit("s")
        .key("k")
        .lateness("3s")
        .set_all("metric", ["sum(x)", "std(x)", "med(x)", "max(deltas(x))"]);
    let job = SHAPES[rng.usize(..SHAPES.len())]
        .iter()
        .fold(job.unwrap(), |job, (name, value)| job.set(name, *value).unwrap())
        .build()
        .unwrap();
    let inputs = folder.join("in");
    let mut time = 0;
    let probes = folder.join("probes");
    let has_probes = job.is_rolling() && rng.bool();
    for folder in [&inputs, &probes] {
        fs::create_dir(folder).unwrap();
    }
    for file in 0..if has_probes { 5 } else { 3 } {
        if file == 3 {
            time = 0;
        }
        let mut text = String::from("t,k,x\n");
        for _ in 0..rng.usize(1..90) {
            time += rng.i64(0..3);
            writeln!(text, "{},k{},{:.5}", time - rng.i64(0..12), rng.u8(..5), rng.f64()).unwrap();
        }
        let path = if file < 3 { &inputs } else { &probes }.join(format!("{file}.csv"));
        fs::write(&path, text).unwrap();
        if rng.bool() {
            to_parquet(&path, rng.usize(1..50));
        }
    }
    let merges = rng.bool();
    let extension = ["parquet", "arrow", "arrows", "csv", "jsonl"][rng.usize(..5)];
    let [has_folder, has_late_folder, sorts] = [rng.bool(), rng.bool(), rng.u8(..4) == 0];
    let is_partitioned = has_folder && rng.bool();
    let outputs = |name: &str| {
        let path =
            |name: String, is_folder| folder.join(name + &if is_folder { "/".into() } else { format!(".{extension}") });
        [path(name.into(), has_folder), path(format!("{name}-late"), has_late_folder)]
    };
    let run = |name: &str, rng: &mut Rng| {
        let [output, late] = outputs(name);
        let source = Source::paths([&inputs]);
        let source = if has_probes { source.probes(&probes) } else { source };
        let source = if merges { source.merge_by("t") } else { source };
        let run = Run::new(&job, source)
            .output(output)
            .late_output(late)
            .format(extension)
            .sort(sorts)
            .overwrite(Overwrite::All);
        let run = if is_partitioned { run.partition_by("k") } else { run };
        run.threads(rng.usize(1..5)).batch_size(rng.usize(1..40))
    };
    if has_folder {
        fs::create_dir(folder.join("crashed")).unwrap();
        fs::write(folder.join("crashed/stale.csv"), "k\n").unwrap();
    }
    let expected = run("plain", rng).execute().unwrap().stats;
    let wanted = outputs("plain").map(|path| contents(&path));
    let mut crashes = 0;
    loop {
        let mut attempt = run("crashed", rng).checkpoint(folder.join("state")).checkpoint_rows(rng.u64(10..60));
        let steps = AtomicI64::new(rng.i64(0..40 + crashes as i64));
        attempt = attempt.faults(Faults(Some(Arc::new(move || {
            if steps.fetch_sub(1, Ordering::SeqCst) > 0 { Ok(()) } else { Err(std::io::ErrorKind::StorageFull.into()) }
        }))));
        match attempt.execute() {
            Ok(summary) => {
                assert!(summary.stats == expected || summary.notes[0].contains("nothing was changed"), "seed {seed}");
                break;
            }
            Err(error) => assert!(
                matches!(error, Error::Output { .. } | Error::Input { .. }) && error.to_string().contains("storage"),
                "seed {seed}: {error}"
            ),
        }
        crashes += 1;
        let is_old_output_gone = has_folder && !folder.join("crashed/stale.csv").exists();
        assert!(!is_old_output_gone || contents(&outputs("crashed")[0]) == wanted[0], "seed {seed}: it went too early");
        for (path, wanted) in outputs("crashed").iter().zip(&wanted) {
            let is_start = |(partition, rows): (&PathBuf, &Vec<u8>)| wanted[partition].starts_with(rows);
            assert!(contents(path).iter().all(is_start), "seed {seed}: a part is there twice, or too early");
        }
    }
    assert!(outputs("crashed").map(|path| contents(&path)) == wanted, "seed {seed}");
    assert!(!folder.join("crashed/stale.csv").exists(), "seed {seed}");
    crashes
}

#[test]
fn crashes_change_nothing() {
    let cases = std::env::var("PANEWISE_CASES").map_or(40, |cases| cases.parse().unwrap());
    let crashes: usize = (0..cases).map(|seed| simulate(seed, tempfile::tempdir().unwrap().path())).sum();
    assert!(crashes as u64 > cases);
}
