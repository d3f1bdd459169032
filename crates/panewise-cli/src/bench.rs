//! `panewise bench`: the throughput of a whole run, of the engine alone, and of the decoding and encoding that
//! any engine would have to do.

use std::path::Path;
use std::sync::mpsc::channel;
use std::time::Instant;

use arrow::array::{RecordBatch, RecordBatchIterator};
use arrow::datatypes::SchemaRef;
use panewise::{Engine, Job};
use panewise_core::internal::message;
use panewise_io::{Error, Result, Run, Source, Summary, encode_parquet, write_file};
use serde::Serialize;

use crate::arguments::BenchArguments;
use crate::usage::{peak_memory, reset_peak_memory, thread_seconds};
use crate::workloads::{WORKLOADS, Workload};

/// The engine is measured on at most this much of the input, which it holds in memory.
const MOST_HELD: usize = 2 << 30;

#[derive(Clone, Copy, Serialize)]
struct Rate {
    seconds: f64,
    rows_per_second: f64,
    /// Of the columns that the job reads, as Arrow holds them.
    bytes_per_second: f64,
}

#[derive(Serialize)]
struct Measurement {
    workload: &'static str,
    threads: usize,
    rows: u64,
    windows: u64,
    decode: Rate,
    engine: Rate,
    whole: Rate,
    /// Of the output alone, as Parquet.
    encode_seconds: f64,
    /// Decoding and then encoding, with no engine between them.
    floor_seconds: f64,
    /// The share of the busy time of a whole run that each stage takes.
    shares: Shares,
    /// Of the whole run. It and the next are `None` where the system does not tell.
    peak_memory_bytes: Option<u64>,
    /// The part of the engine's processor time that no other thread can share. `None` for one thread.
    serial_seconds: Option<f64>,
    /// That, as a share of the time of a whole run on one thread.
    serial_share: Option<f64>,
}

#[derive(Serialize)]
struct Shares {
    decode: f64,
    prepare: f64,
    engine: f64,
    encode: f64,
}

struct Subject {
    name: &'static str,
    job: Job,
    source: Source,
}

struct Whole {
    threads: usize,
    seconds: f64,
    summary: Summary,
    peak_memory_bytes: Option<u64>,
}

pub fn bench(arguments: &BenchArguments) -> Result<()> {
    let scratch = tempfile::tempdir().map_err(|error| Error::output("a temporary folder", error))?;
    let subjects = subjects(arguments, scratch.path())?;
    let cores = std::thread::available_parallelism().map_or(1, Into::into);
    let doubling = (0..).map(|power| 1 << power).take_while(|threads| *threads < cores).chain([cores]);
    let counts = if arguments.threads.is_empty() { doubling.collect() } else { arguments.threads.clone() };
    // Whole runs come first, before any input is held in memory.
    let whole = |subject: &Subject, threads: usize| {
        reset_peak_memory();
        let output = scratch.path().join("output.parquet");
        let run = || {
            let mut run = Run::new(&subject.job, subject.source.clone()).threads(threads).output(&output);
            run = arguments.job.file().into_iter().fold(run, Run::also_reads);
            run = arguments.json.iter().filter(|path| path.as_os_str() != "-").fold(run, Run::also_writes);
            run.execute()
        };
        let (seconds, summary) = median(arguments.runs, run)?;
        Ok(Whole { threads, seconds, summary, peak_memory_bytes: peak_memory() })
    };
    let wholes = subjects.iter().map(|subject| {
        let wholes = counts.iter().map(|&threads| whole(subject, threads)).collect::<Result<Vec<_>>>()?;
        let alone = wholes.iter().find(|whole| whole.threads == 1).map(|whole| Ok(whole.seconds));
        Ok((alone.unwrap_or_else(|| whole(subject, 1).map(|whole| whole.seconds))?, wholes))
    });
    let mut measurements = vec![];
    for (subject, (alone, wholes)) in subjects.iter().zip(wholes.collect::<Result<Vec<_>>>()?) {
        measurements.extend(measure(subject, wholes, alone, arguments.runs)?);
    }
    let json = format!("{:#}\n", serde_json::json!(measurements));
    match &arguments.json {
        Some(path) if path.as_os_str() == "-" => crate::print(&json),
        path => path
            .iter()
            .try_for_each(|path| write_file(path, json.as_bytes()))
            .and_then(|()| crate::print(&table(&measurements))),
    }
}

/// The job that was given, or the chosen workloads with their data written into `scratch`.
fn subjects(arguments: &BenchArguments, scratch: &Path) -> Result<Vec<Subject>> {
    if !arguments.input.inputs.is_empty() {
        if !arguments.job.stage_outputs().is_empty() {
            return Err(Error::Options(
                "bench measures a job with one output; leave out those of the earlier stages".into(),
            ));
        }
        let source = arguments.input.source();
        return Ok(vec![Subject { name: "job", job: source.with_lookups(&arguments.job.build()?)?, source }]);
    }
    let known: Vec<_> = WORKLOADS.iter().map(|known| known.name).collect();
    if let Some(name) = arguments.workload.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(Error::Options(message!("--workload {name:?} is not known; use {}", known.join(", "))));
    }
    let is_chosen =
        |name: &str| arguments.workload.is_empty() || arguments.workload.iter().any(|chosen| chosen == name);
    let subject = |workload: &Workload| {
        let path = scratch.join(format!("{:?}.parquet", workload.data));
        if !path.exists() {
            let written = workload.data.write(&path, arguments.rows);
            written.map_err(|error| Error::output(path.display(), std::io::Error::other(error)))?;
        }
        Ok(Subject { name: workload.name, job: workload.job()?, source: Source::paths([path]) })
    };
    WORKLOADS.iter().filter(|workload| is_chosen(workload.name)).map(subject).collect()
}

/// The median time of `runs` runs, and what the last gave.
fn median<T>(runs: u32, mut work: impl FnMut() -> Result<T>) -> Result<(f64, T)> {
    let mut seconds = vec![];
    loop {
        let started = Instant::now();
        let outcome = work()?;
        seconds.push(started.elapsed().as_secs_f64());
        if seconds.len() >= runs as usize {
            seconds.sort_by(f64::total_cmp);
            return Ok((seconds[seconds.len() / 2], outcome));
        }
    }
}

fn bytes_of(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum()
}

/// `alone` is the seconds of a whole run on one thread.
fn measure(
    Subject { name, job, source }: &Subject,
    wholes: Vec<Whole>,
    alone: f64,
    runs: u32,
) -> Result<Vec<Measurement>> {
    let mut held = vec![];
    let mut bytes = 0;
    let schema = source.scan(job, None, |batch| {
        bytes += bytes_of(&batch);
        if bytes <= MOST_HELD {
            held.push(batch);
        }
    })?;
    let held_batches = || Source::reader(RecordBatchIterator::new(held.clone().into_iter().map(Ok), schema.clone()));
    let (sender, windows) = channel();
    Run::new(job, held_batches())
        .on_windows(move |batch| sender.send(batch).map_err(std::io::Error::other))
        .execute()?;
    let windows: Vec<_> = windows.try_iter().collect();
    let measurement = |Whole { threads, seconds, summary, peak_memory_bytes }| {
        let Summary { stats, stages, .. } = summary;
        let rate = |seconds: f64, rows: u64| {
            let rows_per_second = rows as f64 / seconds;
            Rate {
                seconds,
                rows_per_second,
                bytes_per_second: rows_per_second * bytes as f64 / stats.rows.max(1) as f64,
            }
        };
        let (decoding, _) = median(runs, || source.scan(job, Some(threads), drop))?;
        let compute = || Run::new(job, held_batches()).threads(threads).on_windows(|_| Ok(())).execute();
        let (computing, computed) = median(runs, compute)?;
        let (encoding, ()) = median(runs, || encode_parquet(&windows, threads))?;
        let busy = [stages.decode, stages.prepare, stages.engine, stages.encode].map(|stage| stage.as_secs_f64());
        let [decode, prepare, engine, encode] = busy.map(|stage| stage / busy.iter().sum::<f64>());
        let serial_seconds = serial_seconds(job, &schema, &held, threads)?;
        // Only some of a large input is held.
        let held_share = computed.stats.rows.max(1) as f64 / stats.rows.max(1) as f64;
        Ok(Measurement {
            workload: name,
            threads,
            rows: stats.rows,
            windows: stats.windows,
            decode: rate(decoding, stats.rows),
            engine: rate(computing, computed.stats.rows),
            whole: rate(seconds, stats.rows),
            encode_seconds: encoding / held_share,
            floor_seconds: decoding + encoding / held_share,
            shares: Shares { decode, prepare, engine, encode },
            peak_memory_bytes,
            serial_seconds,
            serial_share: serial_seconds.map(|serial| serial / held_share / alone),
        })
    };
    wholes.into_iter().map(measurement).collect()
}

/// Under a pool, the shards work on its threads. What is left for the caller's is serial: moving the
/// clock, counting, and dividing the output among the threads that merge it.
fn serial_seconds(job: &Job, schema: &SchemaRef, batches: &[RecordBatch], threads: usize) -> Result<Option<f64>> {
    if threads == 1 {
        return Ok(None);
    }
    let mut engine = Engine::builder(job, schema.clone()).threads(threads).build()?;
    let preparer = engine.preparer();
    let mut serial = vec![];
    let since = |before: Option<f64>| Some(thread_seconds()? - before?);
    // A run, too, hands the engine a few batches for each thread at once.
    for batches in batches.chunks(4 * threads) {
        let prepared = batches.iter().map(|batch| preparer.prepare(batch)).collect::<Result<Vec<_>, _>>()?;
        let before = thread_seconds();
        engine.push_all(prepared)?.try_for_each(|windows| windows.map(drop))?;
        serial.push(since(before));
    }
    let before = thread_seconds();
    engine.flush()?.try_for_each(|windows| windows.map(drop))?;
    Ok(serial.into_iter().chain([since(before)]).sum())
}

fn table(measurements: &[Measurement]) -> String {
    let rate = |rate: Rate| format!("{:>8.1} {:>6.0}", rate.rows_per_second / 1e6, rate.bytes_per_second / 1e6);
    let mut lines = vec![
        format!(
            "{:22}  {:>15}  {:>15}  {:>15}  {:>7}  {:>14}  {:>28}  {:>5}  {:>14}",
            "", "decode alone", "engine alone", "whole run", "", "floor", "share of the whole, %", "peak", "serial"
        ),
        format!(
            "{:14} threads  {1}  {1}  {1}  seconds  seconds  times  decode prepare engine encode    MiB  seconds      %",
            "workload", " Mrows/s   MB/s"
        ),
    ];
    for each in measurements {
        let [decode, prepare, engine, encode] =
            [each.shares.decode, each.shares.prepare, each.shares.engine, each.shares.encode]
                .map(|share| 100.0 * share);
        let rates = [each.decode, each.engine, each.whole].map(rate).join("  ");
        let peak = each.peak_memory_bytes.map_or("-".into(), |bytes| (bytes >> 20).to_string());
        let serial = each.serial_seconds.map_or("-".into(), |seconds| format!("{seconds:.3}"));
        let share = each.serial_share.map_or("-".into(), |share| format!("{:.1}", 100.0 * share));
        lines.push(format!(
            "{:14} {:>7}  {rates}  {:>7.3}  {:>7.3} {:>6.2}  {decode:>6.0} {prepare:>7.0} {engine:>6.0} {encode:>6.0}  {peak:>5}  {serial:>7} {share:>6}",
            each.workload, each.threads, each.whole.seconds, each.floor_seconds, each.whole.seconds / each.floor_seconds
        ));
    }
    lines.join("\n")
}
