//! One seed picks the job, the data, batch cuts, threads, and where the disk fails. A run that fails
//! leaves the folder as a crash would, and the attempt that finishes must write the same bytes as a
//! run that never failed.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow::array::RecordBatchReader;
use fastrand::Rng;
use panewise::Job;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use super::Run;
use super::settings::Faults;
use crate::{Error, Source};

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
    batches.for_each(|batch| writer.write(&batch.unwrap()).unwrap());
    writer.close().unwrap();
    fs::remove_file(csv).unwrap();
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
    let (inputs, mut time) = (folder.join("in"), 0);
    let (probes, has_probes) = (folder.join("probes"), !job.get("rolling").is_empty() && rng.bool());
    [&inputs, &probes].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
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
    let (merges, extension) = (rng.bool(), ["parquet", "arrow", "arrows", "csv", "jsonl"][rng.usize(..5)]);
    let files = |name: &str| [name, &format!("{name}-late")].map(|name| folder.join(name).with_extension(extension));
    let run = |name: &str, rng: &mut Rng| {
        let ([output, late], source) = (files(name), Source::paths([&inputs]));
        let source = if has_probes { source.probes(&probes) } else { source };
        let source = if merges { source.merge_by("t") } else { source };
        Run::new(&job, source).output(output).late_output(late).threads(rng.usize(1..5)).batch_size(rng.usize(1..40))
    };
    let expected = run("plain", rng).execute().unwrap().stats;
    let mut crashes = 0;
    loop {
        let (mut attempt, steps) = (
            run("crashed", rng).checkpoint(folder.join("state")).checkpoint_rows(rng.u64(10..60)),
            AtomicI64::new(rng.i64(0..40 + crashes as i64)),
        );
        attempt = attempt.faults(Faults(Some(Arc::new(move || {
            if steps.fetch_sub(1, Ordering::SeqCst) > 0 { Ok(()) } else { Err(std::io::ErrorKind::StorageFull.into()) }
        }))));
        match attempt.execute() {
            Ok(summary) => {
                assert!(
                    summary.stats == expected || summary.warnings[0].contains("nothing was changed"),
                    "seed {seed}"
                );
                break;
            }
            Err(error) => assert!(
                matches!(error, Error::Output { .. } | Error::Input { .. }) && error.to_string().contains("storage"),
                "seed {seed}: {error}"
            ),
        }
        crashes += 1;
    }
    assert!(
        files("crashed").map(|path| fs::read(path).unwrap()) == files("plain").map(|path| fs::read(path).unwrap()),
        "seed {seed}"
    );
    crashes
}

#[test]
fn crashes_change_nothing() {
    let cases = std::env::var("PANEWISE_CASES").map_or(40, |cases| cases.parse().unwrap());
    let crashes: usize = (0..cases).map(|seed| simulate(seed, tempfile::tempdir().unwrap().path())).sum();
    assert!(crashes as u64 > cases);
}
