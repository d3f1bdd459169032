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
    /// The trades in no order at all.
    Unordered,
    /// The clicks, with each user's number as text.
    NamedClicks,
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
        name: "unordered",
        data: Data::Unordered,
        options: &[("size", "1m"), ("lateness", "unbounded")],
        metrics: BARS,
    },
    Workload {
        name: "many-keys",
        data: Data::Clicks,
        options: &[("size", "10m"), ("clock", "stream")],
        metrics: TOTALS,
    },
    Workload { name: "many-names", data: Data::NamedClicks, options: &[("size", "10m")], metrics: TOTALS },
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
        let time = |row: usize| {
            let due = (row as i128 * i128::from(TRADING_DAY) / total as i128) as i64;
            match self {
                Self::Shuffled => due - rng.i64(0..5_000_000),
                Self::Unordered => rng.i64(0..TRADING_DAY),
                Self::Ticks | Self::Clicks | Self::NamedClicks => due,
            }
        };
        let times: Vec<_> = rows.clone().map(time).map(|time| OPENING + time).collect();
        let symbols: Vec<_> = rows.clone().map(|_| 1001_f64.powf(rng.f64()) as usize - 1).collect();
        // Visits begin at a steady rate and last ten minutes.
        let going_on = (total * 3 / 20 / 39).max(1);
        let users = rows.clone().map(|row| (row * 3 / 20 + rng.usize(..going_on)) % (total / 20).max(1));
        let keys: ArrayRef = match self {
            Self::Clicks => Arc::new(Int64Array::from_iter_values(users.map(|user| user as i64 * 7919))),
            Self::NamedClicks => Arc::new(StringArray::from_iter_values(users.map(|user| format!("user-{user:07}")))),
            Self::Ticks | Self::Shuffled | Self::Unordered => {
                let names: Vec<_> = (0..1000).map(|symbol| format!("S{symbol:07}")).collect();
                Arc::new(StringArray::from_iter_values(symbols.iter().map(|&symbol| &names[symbol.min(999)])))
            }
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
        let mut rng = Rng::with_seed(1);
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let mut writer =
            ArrowWriter::try_new(File::create(path)?, self.batch(0..0, 1, &mut rng)?.schema(), Some(properties))?;
        (0..rows)
            .step_by(BATCH)
            .try_for_each(|start| writer.write(&self.batch(start..rows.min(start + BATCH), rows, &mut rng)?))?;
        writer.close().map(drop)
    }
}
