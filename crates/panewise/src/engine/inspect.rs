//! Looking into an engine: its plan, its memory and its open windows.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::Engine;
use super::state::Key;
use crate::plan::Windows;
use crate::window::Window;
use crate::{Error, Result, format_duration};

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
    /// All of it.
    pub fn total(&self) -> usize {
        self.keys + self.metrics.iter().map(|(_, bytes)| bytes).sum::<usize>()
    }
}

/// A window that holds rows and has not closed for every key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpenWindow {
    /// Its bounds.
    pub window: Window,
    /// The shards, each a range of the keys' hashes, in which it is open.
    pub slots: Vec<usize>,
}

impl OpenWindow {
    /// Its units of state: the window in each of its slots.
    pub fn partitions(&self) -> impl Iterator<Item = (Window, usize)> {
        self.slots.iter().map(|&slot| (self.window, slot))
    }
}

fn mebibytes(bytes: usize) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

impl Engine {
    /// Measures the state. This walks all of it.
    pub fn memory(&self) -> Memory {
        let shards = || self.lanes.iter().map(|lane| &lane.shard);
        let keys = shards().map(|shard| {
            shard.table.bytes()
                + shard.timers.bytes()
                + shard.recent.bytes()
                + shard.sealed.bytes()
                + shard.keys.capacity() * (size_of::<Key>() + size_of::<i64>())
                + shard.keys.iter().map(Key::heap_bytes).sum::<usize>()
        });
        let states = self.plan().metrics.states.plans.iter().enumerate();
        let metrics = states.map(|(index, state)| {
            (state.places.join(", "), shards().map(|shard| shard.slots.aggregates[index].bytes()).sum())
        });
        Memory { keys: keys.sum(), metrics: metrics.collect() }
    }

    /// Measures often enough to catch growth, and seldom enough to cost a constant for each row.
    pub(super) fn watch_memory(&mut self) -> Result<()> {
        if self.memory_limit.is_none() && !self.tracks_memory {
            return Ok(());
        }
        let (measured_at, bytes) = self.measured;
        let entries: usize = self.lanes.iter().map(|lane| lane.shard.slots.limit() + lane.shard.keys.len()).sum();
        if self.stats.rows - measured_at < (entries.max(bytes / 64) / 8) as u64 {
            return Ok(());
        }
        let memory = self.memory();
        self.measured = (self.stats.rows, memory.total());
        let Some(limit) = self.memory_limit.filter(|limit| memory.total() > *limit) else { return Ok(()) };
        let (plan, keys) = (self.plan(), self.stats().keys_held);
        let (holder, bytes) = memory.metrics.iter().max_by_key(|(_, bytes)| *bytes).cloned().unwrap_or_default();
        let cure = match plan.windows {
            Windows::Bars { .. } => "a lower --threshold ends bars sooner",
            _ if plan.rule.key_lag.or(plan.rule.stream_lag).is_none() => {
                "under --lateness unbounded no window closes; give --lateness a duration"
            }
            _ if plan.rule.stream_lag.is_none() && keys > 1000 => {
                "a key's own clock keeps quiet keys for ever; --clock stream or --force-trigger frees them"
            }
            Windows::Sessions { .. } => "a shorter --gap or --lateness closes sessions sooner",
            Windows::Grid(_) => "a shorter --size or --lateness, or a longer --step, keeps fewer panes open",
        };
        Err(Error::MemoryLimit(format!(
            "the state takes {}, over the --memory-limit of {}: {keys} keys and their open windows hold {}, and {holder} holds {}. Raise the limit, or bound the state: {cure}",
            mebibytes(memory.total()),
            mebibytes(limit),
            mebibytes(memory.keys),
            mebibytes(bytes),
        )))
    }

    /// The open windows, in order of start. This walks all keys.
    pub fn open_windows(&mut self) -> Vec<OpenWindow> {
        let mut found = BTreeMap::<Window, Vec<usize>>::new();
        for (slot, lane) in self.lanes.iter_mut().enumerate() {
            let mut note = |window| match found.entry(window).or_default() {
                slots if slots.last() == Some(&slot) => {}
                slots => slots.push(slot),
            };
            for key in &lane.shard.keys {
                let Some(grid) = &mut lane.shard.grid else {
                    key.open.iter().for_each(|(session, _)| note(session));
                    continue;
                };
                let mut next = key.trail.as_ref().and_then(|trail| trail.next);
                for (start, _) in key.panes_from(i64::MIN, &lane.shard.sealed) {
                    let first = grid.pane(start).first;
                    let mut window = next.filter(|next| next.closing_order(first).is_gt()).unwrap_or(first);
                    while window.start <= start {
                        note(window);
                        window = grid.next(window);
                    }
                    next = Some(window);
                }
            }
        }
        found.into_iter().map(|(window, slots)| OpenWindow { window, slots }).collect()
    }

    /// The open window that ends first. This walks all keys.
    pub fn next_window_to_close(&mut self) -> Option<OpenWindow> {
        self.open_windows().into_iter().min_by(|a, b| a.window.closing_order(b.window))
    }

    /// The plan in words: the output's columns, the panes, and what each metric keeps.
    pub fn explain(&self) -> String {
        let (plan, mut text) = (self.plan(), String::from("Output\n"));
        let width = plan.output.fields().iter().map(|field| field.name().chars().count()).max().unwrap_or(0).min(60);
        // Writing to a string cannot fail.
        let mut line = |line: std::fmt::Arguments<'_>| writeln!(text, "{line}").unwrap_or_default();
        plan.output
            .fields()
            .iter()
            .for_each(|field| line(format_args!("  {:width$}  {}", field.name(), field.data_type())));
        let windows = match &plan.windows {
            Windows::Grid(grid) => grid.describe(),
            Windows::Sessions { gap } => format!(
                "sessions, gap {}; one pane for each",
                format_duration(i128::from(*gap) * i128::from(plan.axis.tick))
            ),
            Windows::Bars { .. } => "threshold bars; one pane for each".into(),
        };
        line(format_args!("Windows\n  {windows}\nMetrics"));
        for (place, is_full) in plan.metrics.kinds() {
            line(format_args!(
                "  {place}: {}",
                if is_full { "full (keeps each window's rows)" } else { "incremental" }
            ));
        }
        line(format_args!("State in each pane"));
        plan.metrics
            .states
            .plans
            .iter()
            .for_each(|state| line(format_args!("  {}: {}", state.name(), state.places.join(", "))));
        let read: Vec<_> =
            plan.columns_read().into_iter().map(|index| plan.input.field(index).name().as_str()).collect();
        line(format_args!("Columns read\n  {}", read.join(", ")));
        text
    }
}
