//! Measuring the state, and keeping it within a limit.

use super::shard::Shard;
use crate::plan::{Plan, Windows};
use crate::{Error, Result, message};

const REMEMBERED: &str = "the list of rows that may have duplicates";

/// The bytes that an engine's state takes, by what holds them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Memory {
    /// The keys, and their lists of open panes.
    pub keys: usize,
    /// The aggregates' state, by the metrics that use it.
    pub metrics: Vec<(String, usize)>,
}

impl Memory {
    pub(super) fn of(shards: &[Shard], plan: &Plan) -> Self {
        let state = |index: usize| shards.iter().map(|shard| shard.state_bytes(index)).sum();
        let states = plan.metrics.states.plans.iter().enumerate();
        let mut metrics: Vec<_> = states.map(|(index, plan)| (plan.users(), state(index))).collect();
        if plan.dedupe.is_some() {
            let bytes = shards.iter().map(|shard| shard.ledger().sieve_bytes()).sum();
            metrics.push((REMEMBERED.into(), bytes));
        }
        Self { keys: shards.iter().map(Shard::key_bytes).sum(), metrics }
    }

    /// All of it.
    pub fn total(&self) -> usize {
        self.keys + self.metrics.iter().map(|(_, bytes)| bytes).sum::<usize>()
    }
}

/// Decides when the state is measured. Measuring walks all of it, so that is done only once it may
/// have grown by an eighth, which costs a constant for each row.
pub(super) struct Watch {
    limit: Option<usize>,
    /// The bytes when last measured.
    bytes: usize,
    most_bytes: usize,
    /// What other stages take of the limit.
    elsewhere: usize,
    /// How much the state may have grown since.
    growth: usize,
    /// The rows since, and what each of those before added: a new key takes many times what is usual.
    rows: usize,
    last_bytes_per_row: usize,
    bytes_per_row: usize,
    /// Closing an overlapping window builds merged states, and a search tree for each order statistic.
    bytes_per_window: usize,
}

impl Watch {
    pub fn new(plan: &Plan, limit: Option<usize>) -> Self {
        let bytes_per_row = 32 * (1 + plan.metrics.states.plans.len());
        let bytes_per_window =
            if plan.overlaps() || plan.rolling().is_some() { 128 * plan.metrics.calls.len() } else { 0 };
        Self {
            limit,
            bytes: 0,
            most_bytes: 0,
            elsewhere: 0,
            growth: 0,
            rows: 0,
            last_bytes_per_row: 0,
            bytes_per_row,
            bytes_per_window,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn most_bytes(&self) -> usize {
        self.most_bytes
    }

    pub fn set_elsewhere(&mut self, bytes: usize) {
        self.elsewhere = bytes;
    }

    pub fn has_limit(&self) -> bool {
        self.limit.is_some()
    }

    /// `bytes` are those of the rows' arguments, which the state may keep.
    pub fn note_rows(&mut self, rows: usize, bytes: usize) {
        self.rows += rows;
        self.growth += (rows * self.bytes_per_row + bytes).max(rows.saturating_mul(self.last_bytes_per_row));
    }

    pub fn note_windows(&mut self, windows: usize) {
        self.growth += windows * self.bytes_per_window;
    }

    pub fn is_due(&self) -> bool {
        self.growth > self.bytes / 8
    }

    /// Takes a measurement of a state that has `keys` keys, and fails if it is over the limit.
    pub fn record(&mut self, memory: &Memory, keys: u64, plan: &Plan) -> Result<()> {
        let grown = memory.total().saturating_sub(self.bytes);
        self.last_bytes_per_row = grown.checked_div(std::mem::take(&mut self.rows)).unwrap_or(self.last_bytes_per_row);
        self.bytes = memory.total();
        self.most_bytes = self.most_bytes.max(self.bytes);
        self.growth = 0;
        let Some(limit) = self.limit.filter(|limit| self.bytes + self.elsewhere > *limit) else { return Ok(()) };
        let (holder, bytes) = memory.metrics.iter().max_by_key(|(_, bytes)| *bytes).cloned().unwrap_or_default();
        let cure = match plan.windows {
            _ if self.elsewhere > self.bytes => message!("most of it is in the other stages"),
            _ if plan.dedupe.as_ref().is_some_and(|dedupe| dedupe.within > 0) && holder == REMEMBERED => {
                message!("a shorter --dedupe-for remembers fewer rows")
            }
            _ if plan.sorts_rows() => {
                message!("bars by event time keep every row; for rows that are in order, give `--lateness 0`")
            }
            Windows::Bars { .. } => message!("a lower --threshold ends bars sooner"),
            _ if plan.rule.key_lag.or(plan.rule.stream_lag).is_none() && !plan.role.follows_source => {
                message!("under `--lateness unbounded` no window closes; give --lateness a duration")
            }
            _ if plan.rule.key_lag.is_some() && plan.rule.stream_lag.is_none() && keys > 1000 => {
                message!("a key's own clock keeps quiet keys for ever; `--clock stream` or --force-trigger frees them")
            }
            Windows::Rolling(_) => message!("a shorter --rolling or --lateness keeps fewer rows"),
            Windows::Sessions { .. } => message!("a shorter --gap or --lateness closes sessions sooner"),
            Windows::Grid(_) => message!("a shorter --size or --lateness, or a longer --step, keeps fewer panes open"),
        };
        let owners = if keys == 1 { "one key and its".into() } else { format!("{keys} keys and their") };
        Err(Error::MemoryLimit(message!(
            "the state takes {}, over the --memory-limit of {}: {owners} open windows hold {}, and {holder} holds {}. Raise the limit, or bound the state: {cure}",
            in_units(self.bytes + self.elsewhere),
            in_units(limit),
            in_units(memory.keys),
            in_units(bytes),
        )))
    }
}

fn in_units(bytes: usize) -> String {
    let kibibytes = bytes as f64 / 1024.0;
    if kibibytes < 1024.0 { format!("{kibibytes:.1} KiB") } else { format!("{:.1} MiB", kibibytes / 1024.0) }
}
