//! Each stage of a replay on its own, on one thread.
#![allow(clippy::unwrap_used, missing_docs)]

mod data;

use arrow::array::RecordBatchIterator;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use panewise::Engine;
use panewise_io::{Run, Source};

const ROWS: i64 = 1 << 20;

fn stages(criterion: &mut Criterion) {
    let input = data::rows(0..ROWS, |row| row, |row| row * 7919 % 1000);
    let folder = tempfile::tempdir().unwrap();
    let (batches, path): (Vec<_>, _) = (
        (0..ROWS as usize).step_by(1 << 15).map(|at| input.slice(at, 1 << 15)).collect(),
        folder.path().join("in.parquet"),
    );
    let mut writer =
        parquet::arrow::ArrowWriter::try_new(std::fs::File::create(&path).unwrap(), input.schema(), None).unwrap();
    writer.write(&input).and_then(|()| writer.close()).unwrap();
    let bars = data::job("size=1m; metric=first(x); metric=max(x); metric=avg(x)");
    let mut group = criterion.benchmark_group("stages");
    group.throughput(Throughput::Elements(ROWS as u64)).sample_size(20);

    group.bench_function("decode", |bench| bench.iter(|| Source::paths([&path]).scan(&bars, Some(1), drop).unwrap()));
    for shards in [1, 8] {
        let preparer = Engine::builder(&bars, input.schema()).shards(shards).build().unwrap().preparer();
        group.bench_function(format!("prepare for {shards} shards"), |bench| {
            bench.iter(|| batches.iter().for_each(|batch| drop(preparer.prepare(batch).unwrap())))
        });
    }
    for options in [
        "size=1m; metric=avg(x)",
        "size=10m; step=10s; metric=std(x)",
        "size=10m; step=1m; metric=med(x)",
        "gap=5s; clock=stream; metric=sum(x)",
    ] {
        let engine = || Engine::new(&data::job(options), input.schema()).unwrap();
        let run = |mut engine: Engine| batches.iter().map(|batch| engine.push(batch).unwrap().count()).sum::<usize>();
        group.bench_function(format!("engine, {options}"), |bench| {
            bench.iter_batched(engine, run, criterion::BatchSize::PerIteration)
        });
    }
    // One window for each row, so that encoding is most of the work.
    let copy = data::job("size=1s; metric=last(x)");
    group.bench_function("close and encode", |bench| {
        let source = || Source::reader(RecordBatchIterator::new([Ok(input.clone())], input.schema()));
        bench
            .iter(|| Run::new(&copy, source()).threads(1).output(folder.path().join("out.parquet")).execute().unwrap());
    });
}

criterion_group!(benches, stages);
criterion_main!(benches);
