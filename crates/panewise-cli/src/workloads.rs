//! The standard workloads of `panewise bench`, and their generated data.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use fastrand::Rng;
use panewise::Job;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;

/// 2024-03-04T09:30:00, and six and a half hours.
const OPENING: i64 = 1_709_544_600_000_000;
const TRADING_DAY: i64 = 23_400_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Data {
    /// Trades of 1,000 symbols of Zipf popularity, in time order.
    Ticks,
    /// The same, each up to five seconds out of order.
    Shuffled,
    /// About seven clicks for each visit, with one user for every 20 rows.
    Clicks,
}

pub struct Workload {
    pub name: &'static str,
    pub data: Data,
    options: &'static [(&'static str, &'static str)],
    metrics: &'static [&'static str],
}

const BARS: &[&str] = &["first(price)", "max(price)", "min(price)", "last(price)", "sum(qty)", "wavg(price, qty)"];
const TOTALS: &[&str] = &["count(*)", "sum(qty)"];

pub const WORKLOADS: &[Workload] = &[
    Workload { name: "bars", data: Data::Ticks, options: &[("size", "1m")], metrics: BARS },
    Workload {
        name: "hop",
        data: Data::Ticks,
        options: &[("size", "1h"), ("step", "10s")],
        metrics: &["count(*)", "avg(price)", "std(price)", "min(price)", "max(price)"],
    },
    Workload {
        name: "quantiles",
        data: Data::Ticks,
        options: &[("size", "15m"), ("step", "1m")],
        metrics: &["med(price)", "quantile(price, 0.99)"],
    },
    Workload { name: "disorder", data: Data::Shuffled, options: &[("size", "1m"), ("lateness", "5s")], metrics: BARS },
    Workload {
        name: "many-keys",
        data: Data::Clicks,
        options: &[("size", "10m"), ("clock", "stream")],
        metrics: TOTALS,
    },
    Workload { name: "sessions", data: Data::Clicks, options: &[("gap", "15m"), ("clock", "stream")], metrics: TOTALS },
    Workload {
        name: "rolling",
        data: Data::Ticks,
        options: &[("rolling", "1h")],
        metrics: &["avg(price)", "std(price)", "max(price)"],
    },
    Workload { name: "rolling-median", data: Data::Ticks, options: &[("rolling", "1h")], metrics: &["med(price)"] },
    // In the joins, a quarter of the ticks stand for trades and the rest for quotes.
    Workload {
        name: "as-of",
        data: Data::Ticks,
        options: &[("rolling", "unbounded"), ("at", "qty <= 250")],
        metrics: &["price", "last(price)"],
    },
    Workload {
        name: "window-join",
        data: Data::Ticks,
        options: &[("rolling", "-1s..1s"), ("at", "qty <= 250")],
        metrics: &["avg(price)", "min(price)", "max(price)"],
    },
];

impl Workload {
    pub fn job(&self) -> panewise::Result<Job> {
        let job = crate::job::builder().time("ts").key("key").set_all("metric", self.metrics.iter().copied())?;
        self.options.iter().try_fold(job, |job, &(name, value)| job.set(name, value))?.build()
    }
}

impl Data {
    fn batch(self, rows: std::ops::Range<usize>, total: usize, rng: &mut Rng) -> Result<RecordBatch, ParquetError> {
        let due = rows.clone().map(|row| (row as i128 * i128::from(TRADING_DAY) / total as i128) as i64);
        let times: Vec<_> =
            due.map(|time| OPENING + time - if self == Self::Shuffled { rng.i64(0..5_000_000) } else { 0 }).collect();
        let symbols: Vec<_> = rows.clone().map(|_| 1001_f64.powf(rng.f64()) as usize - 1).collect();
        let keys: ArrayRef = if self == Self::Clicks {
            // Visits begin at a steady rate and last ten minutes.
            let (users, going_on) = ((total / 20).max(1), (total * 3 / 20 / 39).max(1));
            Arc::new(Int64Array::from_iter_values(
                rows.clone().map(|row| ((row * 3 / 20 + rng.usize(..going_on)) % users * 7919) as i64),
            ))
        } else {
            let names: Vec<_> = (0..1000).map(|symbol| format!("S{symbol:07}")).collect();
            Arc::new(StringArray::from_iter_values(symbols.iter().map(|&symbol| &names[symbol.min(999)])))
        };
        let prices = symbols
            .iter()
            .map(|symbol| ((1000 + symbol * 7919 % 49_000) as f64 * (0.997 + 0.006 * rng.f64())).round() / 100.0);
        let prices: ArrayRef = Arc::new(Float64Array::from_iter_values(prices));
        let quantities: ArrayRef = Arc::new(Int64Array::from_iter_values(rows.map(|_| rng.i64(1..1000))));
        let times: ArrayRef = Arc::new(TimestampMicrosecondArray::from(times));
        Ok(RecordBatch::try_from_iter([("ts", times), ("key", keys), ("price", prices), ("qty", quantities)])?)
    }

    pub fn write(self, path: &Path, rows: usize) -> Result<(), ParquetError> {
        const BATCH: usize = 1 << 16;
        let (mut rng, properties) =
            (Rng::with_seed(1), WriterProperties::builder().set_compression(Compression::SNAPPY).build());
        let mut writer =
            ArrowWriter::try_new(File::create(path)?, self.batch(0..0, 1, &mut rng)?.schema(), Some(properties))?;
        (0..rows)
            .step_by(BATCH)
            .try_for_each(|start| writer.write(&self.batch(start..rows.min(start + BATCH), rows, &mut rng)?))?;
        writer.close().map(drop)
    }
}
