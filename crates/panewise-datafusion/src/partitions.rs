//! Reading a bounded input's partitions side by side, and ahead of the engine.
//!
//! Each partition gathers its share of the next step while the engine is at the last one. Handing over
//! single batches would wake a thread for each, and leave the partitions idle during a step.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::JoinSet;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use panewise_core::internal::most_bytes;

/// How much some batches hold.
#[derive(Clone, Copy, Default)]
pub(crate) struct Amount {
    pub rows: usize,
    pub bytes: usize,
}

impl Amount {
    pub fn add(&mut self, more: Self) {
        self.rows += more.rows;
        self.bytes += more.bytes;
    }

    /// Whether it has as many rows as `enough`, or as many bytes.
    pub fn reaches(self, enough: Self) -> bool {
        self.rows >= enough.rows || self.bytes >= enough.bytes
    }
}

/// Consecutive batches of one partition.
#[derive(Default)]
pub(crate) struct Share {
    pub batches: Vec<RecordBatch>,
    pub amount: Amount,
}

struct Gathered {
    share: Share,
    /// `None` if the partition has ended.
    rest: Option<SendableRecordBatchStream>,
}

/// Dropping it stops the reading.
pub(crate) struct Partitions {
    /// Nothing is read before the query is polled.
    unstarted: Vec<SendableRecordBatchStream>,
    gathering: JoinSet<Result<Gathered>>,
    /// What a share has, unless it is a partition's last.
    enough: Amount,
}

impl Partitions {
    /// One share of each of `streams` makes a `step`.
    pub fn new(streams: Vec<SendableRecordBatchStream>, step: Amount) -> Self {
        let count = streams.len().max(1);
        let enough = Amount { rows: step.rows.div_ceil(count), bytes: step.bytes.div_ceil(count) };
        Self { unstarted: streams, gathering: JoinSet::new(), enough }
    }

    /// The share that was ready first, or `None` once all partitions have ended.
    pub async fn next(&mut self) -> Result<Option<Share>> {
        for stream in self.unstarted.drain(..) {
            self.gathering.spawn(gather(stream, self.enough));
        }
        let Some(joined) = self.gathering.join_next().await else { return Ok(None) };
        let Gathered { share, rest } = joined.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??;
        if let Some(rest) = rest {
            self.gathering.spawn(gather(rest, self.enough));
        }
        Ok(Some(share))
    }
}

async fn gather(mut stream: SendableRecordBatchStream, enough: Amount) -> Result<Gathered> {
    let mut share = Share::default();
    while !share.amount.reaches(enough) {
        let Some(batch) = stream.try_next().await? else { return Ok(Gathered { share, rest: None }) };
        share.amount.add(Amount { rows: batch.num_rows(), bytes: most_bytes(&batch) });
        share.batches.push(batch);
    }
    Ok(Gathered { share, rest: Some(stream) })
}
