//! DolphinDB's time-series engine: its parameters, defaults and output layout, on the one engine.
//!
//! ```
//! use std::sync::{Arc, mpsc};
//! use panewise::arrow::array::{ArrayRef, Int64Array, RecordBatch, TimestampMillisecondArray};
//! use panewise::dolphindb::{Message, TimeSeriesEngine};
//!
//! let trades = RecordBatch::try_from_iter([
//!     ("time", Arc::new(TimestampMillisecondArray::from(vec![1_785, 10_263, 72_457])) as ArrayRef),
//!     ("volume", Arc::new(Int64Array::from(vec![10, 28, 5]))),
//! ])?;
//! let (sender, bars) = mpsc::channel();
//! let mut engine = TimeSeriesEngine::create("bars", trades.schema(), [60_000], 60_000, [["sum(volume) as total"]])
//!     .time_col(["time"])
//!     .output_handler(move |message| Ok(sender.send(message)?))
//!     .msg_as_table(true)
//!     .submit()?;
//! engine.append(&trades)?;
//! assert!(matches!(bars.try_recv(), Ok(Message::Table(bar)) if bar.num_rows() == 1));
//! # Ok::<(), panewise::Error>(())
//! ```

mod builder;
mod sink;

use std::io::BufWriter;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::RecordBatch;
pub use builder::TimeSeriesEngineBuilder;
use sink::Delivery;
pub use sink::{Message, Sink};

use crate::live::{Clock, Driven};
use crate::{Engine, Result};

/// An engine with DolphinDB's parameters. It never flushes by itself.
///
/// Under `use_system_time`, `update_time` or `key_purge_freq_in_sec`, work also falls due while no
/// rows arrive: call [`tick`](Self::tick), or hand the engine to a [`Driver`](crate::live::Driver).
pub struct TimeSeriesEngine {
    engine: Engine,
    delivery: Delivery,
    clock: Arc<dyn Clock>,
    reports_each_batch: bool,
    purge: Option<Purge>,
    /// The file, and the rows between snapshots.
    snapshots: Option<(PathBuf, u64)>,
    stat: Stat,
}

struct Purge {
    every_millis: i64,
    filter: Option<String>,
    last: i64,
}

/// The state of a [`TimeSeriesEngine`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stat {
    /// The engine's name.
    pub name: String,
    /// Keys held.
    pub num_groups: u64,
    /// Rows taken in.
    pub num_rows: u64,
    /// Rows discarded as late.
    pub num_late_rows: u64,
    /// The names of the metrics.
    pub metrics: Vec<String>,
    /// Bytes of state.
    pub memory_used: usize,
    /// The `garbage_size` that was given.
    pub garbage_size: usize,
    /// The last failure.
    pub last_error: Option<String>,
    /// How many rows the latest snapshot holds: after a restart, the row to resume from.
    pub snapshot_row: Option<u64>,
    /// When that snapshot was taken, in milliseconds since 1970 UTC.
    pub snapshot_time: Option<i64>,
}

impl TimeSeriesEngine {
    /// The kind of engine.
    pub fn engine_type(&self) -> &'static str {
        "TimeSeriesEngine"
    }

    /// Its counts, memory, last error and snapshot position.
    pub fn stat(&self) -> Stat {
        Stat { memory_used: self.engine.memory().total(), ..self.counts() }
    }

    /// [`stat`](Self::stat) without its walk over the state, so `memory_used` is 0.
    pub fn counts(&self) -> Stat {
        let stats = self.engine.stats();
        Stat { num_groups: stats.keys_held, num_rows: stats.rows, num_late_rows: stats.late_rows, ..self.stat.clone() }
    }

    /// The rows discarded as late. Unlike [`stat`](Self::stat), it does not walk the state.
    pub fn late_rows(&self) -> u64 {
        self.engine.stats().late_rows
    }

    /// Takes in rows, and delivers the windows that they close.
    pub fn append(&mut self, batch: &RecordBatch) -> Result<()> {
        self.noting_errors(|this| {
            this.delivery.send(this.engine.push(batch)?)?;
            if this.reports_each_batch {
                this.delivery.send(this.engine.report_changes(i64::MAX)?)?;
            }
            this.purge_if_due()?;
            this.snapshot_if_due()
        })
    }

    /// Delivers what is due by the wall clock.
    pub fn tick(&mut self) -> Result<()> {
        self.noting_errors(|this| {
            this.delivery.send(this.engine.tick()?)?;
            this.purge_if_due()
        })
    }

    fn noting_errors(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        work(self).inspect_err(|error| self.stat.last_error = Some(error.to_string()))
    }

    fn purge_if_due(&mut self) -> Result<()> {
        let now = self.clock.now_millis();
        let Some(purge) = self.purge.as_mut().filter(|purge| now.saturating_sub(purge.last) >= purge.every_millis)
        else {
            return Ok(());
        };
        purge.last = now;
        self.delivery.send(match &purge.filter {
            Some(filter) => self.engine.purge_keys(filter)?,
            None => self.engine.purge_idle_keys()?,
        })
    }

    fn snapshot_if_due(&mut self) -> Result<()> {
        let rows = self.engine.stats().rows;
        let due = self.snapshots.as_ref().filter(|(_, every)| rows - self.stat.snapshot_row.unwrap_or(0) >= *every);
        let Some((path, folder)) = due.and_then(|(path, _)| Some((path, path.parent()?))) else { return Ok(()) };
        let file = tempfile::NamedTempFile::new_in(folder)?;
        self.engine.snapshot(BufWriter::new(&file))?;
        file.as_file().sync_all()?;
        file.persist(path).map_err(|failure| failure.error)?;
        #[cfg(unix)]
        std::fs::File::open(folder)?.sync_all()?;
        self.stat.snapshot_row = Some(rows);
        self.stat.snapshot_time = Some(self.clock.now_millis());
        Ok(())
    }
}

impl Driven for TimeSeriesEngine {
    fn append(&mut self, batch: &RecordBatch) -> Result<()> {
        self.append(batch)
    }

    fn tick(&mut self) -> Result<()> {
        self.tick()
    }
}
