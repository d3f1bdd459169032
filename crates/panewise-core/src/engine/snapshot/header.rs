//! The first section of a stage's snapshot: its job, its counts and its clocks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::engine::stats::Stats;
use crate::plan::Plan;

/// Each option that affects results, with its values.
pub(super) type Identity = BTreeMap<String, Vec<String>>;

const PROBES: &str = "probes";
const APART: &str = "an input of their own";

pub(super) fn identity(plan: &Plan) -> Identity {
    let mut identity = plan.job.identity().clone();
    if plan.probes.is_some() {
        identity.insert(PROBES.into(), vec![APART.into()]);
    }
    identity
}

/// One call of an aggregate.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct SavedCall {
    /// It is the same in any job that has the call.
    pub text: String,
    /// If it was added to a job that was under way, the stream's clock then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub added_at: Option<i64>,
}

/// One range of a rolling job.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SavedRange {
    pub text: String,
    pub merges: bool,
}

pub(super) fn ranges(plan: &Plan) -> Vec<SavedRange> {
    plan.metrics.ranges().map(|(range, reach)| SavedRange { text: range.to_string(), merges: reach.merges }).collect()
}

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub job: Identity,
    /// For each metric, the number of the state of each of its calls. Version 1 lacks it.
    #[serde(default)]
    pub states: Vec<Vec<usize>>,
    /// Those calls, one after another, and the ranges in the order of their cursors. Both came with version 5.
    #[serde(default)]
    pub calls: Vec<SavedCall>,
    #[serde(default)]
    pub ranges: Vec<SavedRange>,
    /// The names of the metrics that `columns(…)` stood for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub selected: Vec<String>,
    /// Nanoseconds in a tick.
    pub tick: i64,
    pub stats: Stats,
    pub clock: Option<i64>,
    pub watermark: Option<i64>,
    /// The furthest watermark of any key when the lateness was last raised.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_watermark: Option<i64>,
    pub first_time: Option<i64>,
    /// How many sections of each kind come before the tables of keys and panes, in this order: tables of rows that wait
    /// for the end, of rows that duplicates are told by, of rows that wait for other keys, and later stages' snapshots.
    #[serde(default)]
    pub backlog: usize,
    #[serde(default)]
    pub remembered: usize,
    #[serde(default)]
    pub held: usize,
    #[serde(default)]
    pub later: usize,
    #[serde(default)]
    pub source: Option<usize>,
    #[serde(default)]
    pub grouped_rows: u64,
}

impl Header {
    /// Before version 4, two sides were one table with a column that told them apart.
    pub fn part_the_sides(&mut self) {
        if self.job.get("at").is_some_and(|at| at == &["_is_probe"]) {
            self.job.remove("at");
            self.job.insert(PROBES.into(), vec![APART.into()]);
        }
    }
}
